//! URL-encoded forms and queries.

use crate::http::Request;
use std::borrow::Cow;

/// A decoded name and value.
type Field<'a> = (Cow<'a, [u8]>, Cow<'a, [u8]>);

/// No more are searched or sorted, so that a form of tiny fields costs no more than any other.
const MAX_FIELDS: usize = 4096;

pub fn is_form(request: &Request) -> bool {
    const FORM: &[u8] = b"application/x-www-form-urlencoded";
    let kind = request.header("content-type").and_then(|kind| kind.get(..FORM.len()));
    kind.is_some_and(|kind| kind.eq_ignore_ascii_case(FORM))
}

/// The first value of a field. No other value is decoded.
pub fn form_value<'a>(form: &'a [u8], name: &str) -> Option<Cow<'a, [u8]>> {
    let pair = pairs(form).take(MAX_FIELDS).find(|pair| is_named(pair, name))?;
    Some(decode(split(pair).1))
}

pub fn is_repeated(form: &[u8], name: &str) -> bool {
    pairs(form).filter(|pair| is_named(pair, name)).nth(1).is_some()
}

/// The form with this field last, and with no other of its name.
pub fn with_form_value(form: &[u8], name: &str, value: &str) -> Vec<u8> {
    let new = form_urlencoded::Serializer::new(String::new()).append_pair(name, value).finish();
    let others = pairs(form).filter(|pair| !pair.is_empty() && !is_named(pair, name));
    Vec::from_iter(others.chain([new.as_bytes()])).join(&b'&')
}

/// Every field, decoded and sorted by name and then by value. `None` if there are too many.
pub fn sorted_fields(form: &[u8]) -> Option<Vec<Field<'_>>> {
    let encoded = pairs(form).filter(|pair| !pair.is_empty()).take(MAX_FIELDS + 1).map(split);
    let mut fields = Vec::from_iter(encoded.map(|(name, value)| (decode(name), decode(value))));
    if fields.len() > MAX_FIELDS {
        return None;
    }
    fields.sort_unstable();
    Some(fields)
}

fn pairs(form: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr::memchr_iter(b'&', form)
        .chain([form.len()])
        .map(move |end| &form[std::mem::replace(&mut start, end + 1)..end])
}

fn split(pair: &[u8]) -> (&[u8], &[u8]) {
    memchr::memchr(b'=', pair).map_or((pair, &[]), |at| (&pair[..at], &pair[at + 1..]))
}

fn is_named(pair: &[u8], name: &str) -> bool {
    // A letter or a digit stands for itself, so the first one rules out most fields with no decoding.
    if pair.first().is_some_and(|first| first.is_ascii_alphanumeric() && name.as_bytes().first() != Some(first)) {
        return false;
    }
    // Percent-encoding makes a name at most three times as long.
    let head = &pair[..pair.len().min(3 * name.len() + 1)];
    let (key, _) = split(head);
    key.len() >= name.len() && *decode(key) == *name.as_bytes()
}

/// As in any form parser, bytes that are not UTF-8 become U+FFFD.
fn decode(encoded: &[u8]) -> Cow<'_, [u8]> {
    let mut decoded = Vec::new();
    let mut copied = 0;
    for at in memchr::memchr2_iter(b'%', b'+', encoded) {
        let mut byte = [b' '];
        let is_plus = encoded[at] == b'+';
        if is_plus || encoded.get(at + 1..at + 3).is_some_and(|digits| hex::decode_to_slice(digits, &mut byte).is_ok())
        {
            decoded.reserve(encoded.len() - copied);
            decoded.extend_from_slice(&encoded[copied..at]);
            decoded.push(byte[0]);
            copied = at + if is_plus { 1 } else { 3 };
        }
    }
    let bytes: Cow<[u8]> = if copied == 0 {
        encoded.into()
    } else {
        decoded.extend_from_slice(&encoded[copied..]);
        decoded.into()
    };
    if str::from_utf8(&bytes).is_ok() {
        bytes
    } else {
        String::from_utf8_lossy(&bytes).into_owned().into_bytes().into()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn values_are_those_that_a_full_parser_finds() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = ["a", "a", "b", "=", "=", "&", "%", "%61", "%2", "+", "%FF", "%C3%A9", "%26"];
        for _ in 0..20_000 {
            let form = String::from_iter((0..random.usize(..9)).filter_map(|_| random.choice(pieces)));
            let expected = form_urlencoded::parse(form.as_bytes()).find(|(name, _)| name == "a");
            let found = super::form_value(form.as_bytes(), "a");
            assert_eq!(found.as_deref(), expected.as_ref().map(|(_, value)| value.as_bytes()), "{form}");

            let mut expected = Vec::from_iter(form_urlencoded::parse(form.as_bytes()));
            expected.sort();
            let expected = expected.iter().map(|(name, value)| (name.as_bytes().into(), value.as_bytes().into()));
            assert_eq!(super::sorted_fields(form.as_bytes()), Some(expected.collect()), "{form}");
        }
    }
}
