//! Finds values in JSON without parsing the rest of it: no allocation, no recursion, and byte ranges for results.
//!
//! The search does not validate what it skips. Where a signature covers only some fields, `strict_json` does.

use super::blocks::{BLOCK, bits_where, has_any};
use std::borrow::Cow;
use std::ops::Range;

pub const BOM: &[u8] = b"\xEF\xBB\xBF";

/// The plain value at a pointer: see [`scalar`].
pub fn json_value<'a>(json: &'a [u8], pointer: &str) -> Option<Cow<'a, [u8]>> {
    scalar(&json[find(json, pointer)?])
}

/// The value at an RFC 6901 pointer. Reading stops at the end of that value.
pub fn find(json: &[u8], pointer: &str) -> Option<Range<usize>> {
    let start = locate(json, pointer)?;
    Some(start..value_end(json, start)?)
}

/// Where the value at a pointer starts.
pub fn locate(json: &[u8], pointer: &str) -> Option<usize> {
    let mut at = skip_space(json, if json.starts_with(BOM) { BOM.len() } else { 0 });
    for segment in pointer.split('/').skip(1) {
        let mut children = Children::of(json, at)?;
        at = if children.is_object {
            let name = unescape_segment(segment);
            children.find(|child| child.name().is_some_and(|key| *key == *name.as_bytes()))?.start
        } else {
            children.nth(segment.parse().ok()?)?.start
        };
    }
    Some(at)
}

pub fn unescape_segment(segment: &str) -> Cow<'_, str> {
    if segment.contains('~') { segment.replace("~1", "/").replace("~0", "~").into() } else { segment.into() }
}

/// A string's content, or a number or boolean as written. `None` for null, an object or an array.
pub fn scalar(value: &[u8]) -> Option<Cow<'_, [u8]>> {
    match value {
        [b'"', text @ .., b'"'] if !text.contains(&b'\\') => Some(text.into()),
        [b'"', ..] => serde_json::from_slice::<String>(value).ok().map(|text| text.into_bytes().into()),
        [b'-' | b'0'..=b'9', ..] | b"true" | b"false" => Some(value.into()),
        _ => None,
    }
}

/// Sets the value at a pointer, adding the objects that are missing on the way to it.
///
/// The text becomes a string, unless it is a whole number that replaces a number.
pub fn set(json: &mut Vec<u8>, pointer: &str, text: &str) -> Option<()> {
    let stays_number =
        is_number_at(json, pointer) && text.parse::<u64>().is_ok_and(|number| number.to_string() == text);
    set_raw(json, pointer, if stays_number { text.to_owned() } else { serde_json::to_string(text).ok()? })
}

pub fn is_number_at(json: &[u8], pointer: &str) -> bool {
    locate(json, pointer).and_then(|at| json.get(at)).is_some_and(u8::is_ascii_digit)
}

/// As [`set`], for a value that is JSON already.
pub fn set_raw(json: &mut Vec<u8>, pointer: &str, value: String) -> Option<()> {
    if let Some(old) = find(json, pointer) {
        json.splice(old, value.bytes());
        return Some(());
    }
    let (parent, name) = pointer.rsplit_once('/')?;
    let member = format!("{}:{value}", serde_json::to_string(&unescape_segment(name)).ok()?);
    match locate(json, parent).filter(|&at| json.get(at) == Some(&b'{')) {
        Some(at) => {
            let comma = if json.get(skip_space(json, at + 1)) == Some(&b'}') { "" } else { "," };
            json.splice(at + 1..at + 1, member.bytes().chain(comma.bytes()));
            Some(())
        }
        None if parent.is_empty() => None,
        None => set_raw(json, parent, format!("{{{member}}}")),
    }
}

/// Removes the first member of an object, if it is the one at this pointer, and returns its value as written.
///
/// This undoes a [`set`] that added the member.
pub fn take(json: &mut Vec<u8>, pointer: &str) -> Option<Vec<u8>> {
    let parent = locate(json, pointer.rsplit_once('/')?.0)?;
    let value = find(json, pointer).filter(|value| {
        Children::of(json, parent)
            .and_then(|mut members| members.next())
            .is_some_and(|first| first.start == value.start)
    })?;
    let after = skip_space(json, value.end);
    let taken = json[value].to_vec();
    json.drain(parent + 1..after + usize::from(json.get(after) == Some(&b',')));
    Some(taken)
}

pub fn is_valid(json: &[u8]) -> bool {
    serde_json::from_slice::<serde::de::IgnoredAny>(json.strip_prefix(BOM).unwrap_or(json)).is_ok()
}

/// Where the items of a batch are, given a pointer with a `*` for each, such as `/events/*`.
///
/// `None` if there is no item or more than `max_items`, or if anything else is among them.
pub fn batch_items(json: &[u8], batch: &str, max_items: usize) -> Option<Vec<Range<usize>>> {
    let (list, within) = batch.split_once("/*")?;
    let elements = Children::of(json, locate(json, list)?).filter(|children| !children.is_object)?;
    let items = elements.take(max_items.saturating_add(1)).map(|element| {
        let item = find(&json[element.start..], within)?;
        Some(element.start + item.start..element.start + item.end)
    });
    items.collect::<Option<Vec<_>>>().filter(|items| (1..=max_items).contains(&items.len()))
}

/// The members of an object or the elements of an array. A value is skipped only when the next one is asked for.
pub struct Children<'a> {
    json: &'a [u8],
    at: usize,
    started: bool,
    pub is_object: bool,
}

pub struct Child<'a> {
    /// With its quotes; empty in an array.
    pub key: &'a [u8],
    pub start: usize,
}

impl<'a> Child<'a> {
    pub fn name(&self) -> Option<Cow<'a, [u8]>> {
        scalar(self.key)
    }
}

impl<'a> Children<'a> {
    pub fn of(json: &'a [u8], at: usize) -> Option<Self> {
        let opener = *json.get(at).filter(|byte| matches!(byte, b'{' | b'['))?;
        Some(Self { json, at, started: false, is_object: opener == b'{' })
    }
}

impl<'a> Iterator for Children<'a> {
    type Item = Child<'a>;

    fn next(&mut self) -> Option<Child<'a>> {
        let json = self.json;
        let mut at = self.at;
        if self.started {
            at = skip_space(json, value_end(json, at)?);
            json.get(at).filter(|&&byte| byte == b',')?;
        }
        at = skip_space(json, at + 1);
        let mut key = &json[..0];
        if self.is_object {
            json.get(at).filter(|&&byte| byte == b'"')?;
            key = &json[at..string_end(json, at)?];
            at = skip_space(json, at + key.len());
            json.get(at).filter(|&&byte| byte == b':')?;
            at = skip_space(json, at + 1);
        }
        json.get(at).filter(|&&byte| byte != b']')?;
        (self.at, self.started) = (at, true);
        Some(Child { key, start: at })
    }
}

pub fn value_end(json: &[u8], start: usize) -> Option<usize> {
    match json.get(start)? {
        b'"' => string_end(json, start),
        b'{' | b'[' => container_end(json, start),
        _ => {
            let length = json[start..].iter().position(|byte| b",}] \t\r\n".contains(byte))?;
            (length > 0).then_some(start + length)
        }
    }
}

/// Readers skip most of each body to find its type, so this takes a block at a time where there is no backslash.
fn container_end(json: &[u8], mut at: usize) -> Option<usize> {
    let mut depth = 0usize;
    let mut in_string = false;
    // Setting this bit makes `[` and `]` into `{` and `}`.
    let is_bracket = |byte: u8| (byte | 0x20 == b'{') | (byte | 0x20 == b'}');
    let mut is_last_bracket = |byte: u8| {
        depth = if byte | 0x20 == b'{' { depth + 1 } else { depth - 1 };
        depth == 0
    };
    while at < json.len() {
        if let Some(block) = json[at..].first_chunk().filter(|block| !has_any(*block, |byte| byte == b'\\')) {
            let quotes = bits_where(block, |byte| byte == b'"');
            let after_odd_quotes = [1, 2, 4, 8, 16, 32].iter().fold(quotes, |bits, shift| bits ^ (bits << shift));
            let in_strings = if in_string { !after_odd_quotes } else { after_odd_quotes };
            let mut brackets = bits_where(block, is_bracket) & !in_strings;
            while brackets != 0 {
                let place = brackets.trailing_zeros() as usize;
                if is_last_bracket(block[place]) {
                    return Some(at + place + 1);
                }
                brackets &= brackets - 1;
            }
            (at, in_string) = (at + BLOCK, in_strings >> (BLOCK - 1) == 1);
            continue;
        }
        let block_end = json.len().min(at + BLOCK);
        while at < block_end {
            match (json[at], in_string) {
                (b'"', _) => in_string = !in_string,
                (b'\\', true) => at += 1,
                (byte, false) if is_bracket(byte) && is_last_bracket(byte) => return Some(at + 1),
                _ => {}
            }
            at += 1;
        }
    }
    None
}

pub fn string_end(json: &[u8], start: usize) -> Option<usize> {
    let mut at = start + 1;
    loop {
        at += memchr::memchr2(b'"', b'\\', json.get(at..)?)?;
        if json[at] == b'"' {
            return Some(at + 1);
        }
        at += 2;
    }
}

pub fn skip_space(json: &[u8], mut at: usize) -> usize {
    while matches!(json.get(at), Some(b' ' | b'\t' | b'\r' | b'\n')) {
        at += 1;
    }
    at
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_container_ends_where_a_parser_says_wherever_its_blocks_fall() {
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..2000 {
            let alphabet = &['{', '}', '[', ']', 'a', 'é', '"', '\\'][..6 + round % 3];
            let mut value = serde_json::json!([]);
            for _ in 0..random.usize(1..8) {
                let text = String::from_iter((0..random.usize(..90)).filter_map(|_| random.choice(alphabet)));
                value =
                    if random.bool() { serde_json::json!({ text: value }) } else { serde_json::json!([value, text]) };
            }
            let json = value.to_string();
            assert_eq!(super::value_end(json.repeat(3).as_bytes(), 0), Some(json.len()), "{json}");
            assert_eq!(super::value_end(&json.as_bytes()[..json.len() - 1], 0), None, "{json}");
        }
    }
}
