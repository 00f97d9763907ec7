//! Writes JSON again as the common serialisers would. Numbers stay as they are: what a parser did to them is unknown.

use crate::provider::json::{scalar, skip_space, string_end};
use std::fmt;
use std::io::Write;

const MAX_DEPTH: usize = 64;
/// Indenting makes real JSON two or three times as large, and a forger's over a hundred times.
const MAX_GROWTH: usize = 6;
const MAX_GROWTH_OF_ANY_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
pub struct Layout {
    spacing: Spacing,
    escapes: Escapes,
    sorts_keys: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Spacing {
    Compact,
    /// Python's default.
    Spaced,
    Indented(&'static str),
}

#[derive(Clone, Copy, PartialEq)]
enum Escapes {
    Unchanged,
    /// JavaScript's.
    Fewest,
    /// Python's.
    NonAscii,
    Slashes,
    /// PHP's.
    NonAsciiAndSlashes,
    /// Go's and Rails'.
    Html,
}

/// The likeliest first.
pub fn all() -> impl Iterator<Item = Layout> {
    use {Escapes::*, Spacing::*};
    let spacings = [Compact, Indented("  "), Spaced, Indented("    "), Indented("\t")];
    [false, true].into_iter().flat_map(move |sorts_keys| {
        let escapes = [Unchanged, Fewest, NonAscii, Slashes, NonAsciiAndSlashes, Html].into_iter();
        escapes.flat_map(move |escapes| spacings.map(|spacing| Layout { spacing, escapes, sorts_keys }))
    })
}

impl Layout {
    /// `None` if this is not JSON, or has nothing on which this layout differs from an earlier one.
    pub fn apply(self, json: &[u8]) -> Option<Vec<u8>> {
        let has = |byte: u8| memchr::memchr(byte, json).is_some();
        let could_differ = match self.escapes {
            Escapes::Unchanged => true,
            Escapes::Fewest => has(b'\\'),
            Escapes::NonAscii => has(b'\\') || !json.is_ascii(),
            Escapes::Slashes => has(b'/'),
            Escapes::NonAsciiAndSlashes => has(b'/') && (has(b'\\') || !json.is_ascii()),
            Escapes::Html => memchr::memchr3(b'<', b'>', b'&', json).is_some(),
        };
        let json = Some(json.trim_ascii()).filter(|json| could_differ && matches!(json, [b'{' | b'[', ..]))?;
        let mut out = Vec::with_capacity(json.len());
        (self.write_value(json, 0, 0, &mut out)? == json.len()).then_some(out)
    }

    /// Returns where the value ends.
    fn write_value(self, json: &[u8], at: usize, depth: usize, out: &mut Vec<u8>) -> Option<usize> {
        let end = match json.get(at)? {
            b'{' | b'[' if depth < MAX_DEPTH => return self.write_container(json, at, depth, out),
            b'"' => string_end(json, at)?,
            _ => {
                at + json[at..].iter().position(|byte| b",:{}[] \t\r\n".contains(byte)).filter(|&length| length > 0)?
            }
        };
        match &json[at..end] {
            string @ [b'"', ..] if self.escapes != Escapes::Unchanged => self.write_string(string, out)?,
            token => out.extend_from_slice(token),
        }
        Some(end)
    }

    fn write_container(self, json: &[u8], start: usize, depth: usize, out: &mut Vec<u8>) -> Option<usize> {
        let (is_object, mut at) = (json[start] == b'{', skip_space(json, start + 1));
        let closer = if is_object { b'}' } else { b']' };
        let after = |at: usize, mark: u8| (*json.get(at)? == mark).then(|| skip_space(json, at + 1));
        let comma: &[u8] = if self.spacing == Spacing::Spaced { b", " } else { b"," };
        out.push(json[start]);
        let first_at = out.len();
        let mut members = Vec::new();
        while *json.get(at)? != closer {
            if out.len() > first_at {
                at = after(at, b',')?;
                out.extend_from_slice(comma);
            }
            let member_at = out.len();
            self.start_line(depth + 1, out);
            if is_object {
                at = after(skip_space(json, self.write_value(json, at, depth + 1, out)?), b':')?;
                out.extend_from_slice(if self.spacing == Spacing::Compact { b":" } else { b": " });
            }
            at = skip_space(json, self.write_value(json, at, depth + 1, out)?);
            if out.len() > json.len() * MAX_GROWTH + MAX_GROWTH_OF_ANY_BYTES {
                return None;
            }
            if is_object && self.sorts_keys {
                members.push(member_at..out.len());
            }
        }
        if members.len() > 1 {
            let mut sorted = Vec::from_iter(members.into_iter().map(|member| &out[member]));
            sorted.sort();
            let sorted = sorted.join(comma);
            out[first_at..].copy_from_slice(&sorted);
        }
        if out.len() > first_at {
            self.start_line(depth, out);
        }
        out.push(closer);
        Some(at + 1)
    }

    fn start_line(self, depth: usize, out: &mut Vec<u8>) {
        if let Spacing::Indented(indent) = self.spacing {
            out.push(b'\n');
            (0..depth).for_each(|_| out.extend_from_slice(indent.as_bytes()));
        }
    }

    fn write_string(self, string: &[u8], out: &mut Vec<u8>) -> Option<()> {
        use Escapes::*;
        for character in serde_json::to_string(str::from_utf8(&scalar(string)?).ok()?).ok()?.chars() {
            match (self.escapes, character) {
                (Slashes | NonAsciiAndSlashes, '/') => out.extend_from_slice(b"\\/"),
                (NonAscii | NonAsciiAndSlashes, '\u{80}'..) | (Html, '<' | '>' | '&' | '\u{2028}' | '\u{2029}') => {
                    character.encode_utf16(&mut [0; 2]).iter().for_each(|unit| _ = write!(out, "\\u{unit:04x}"));
                }
                _ => out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
            }
        }
        Some(())
    }
}

/// Follows "it".
impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.spacing {
            Spacing::Compact => f.write_str("has no spaces"),
            Spacing::Spaced => f.write_str("has a space after each comma and colon"),
            Spacing::Indented("\t") => f.write_str("is indented by tabs"),
            Spacing::Indented(indent) => write!(f, "is indented by {} spaces", indent.len()),
        }?;
        f.write_str(match self.escapes {
            Escapes::Unchanged => "",
            Escapes::Fewest => " and escapes only what it must",
            Escapes::NonAscii => " and escapes all but ASCII",
            Escapes::Slashes => " and escapes slashes",
            Escapes::NonAsciiAndSlashes => " and escapes slashes and all but ASCII",
            Escapes::Html => " and escapes <, > and &",
        })?;
        f.write_str(if self.sorts_keys { ", with its keys sorted" } else { "" })
    }
}
