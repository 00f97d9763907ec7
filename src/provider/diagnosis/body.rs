//! Guesses at what happened to the body after it was signed. Each rewrite turns the body that arrived into one that
//! the sender may have had.

use super::guess::{Guess, Trial};
use super::{Case, Cause, Finding, layout};
use crate::http::Request;
use crate::provider::Variant;
use crate::provider::blanker::replace;
use crate::provider::encoding::Encoding;
use crate::provider::json::BOM;
use std::io::Read;

const MAX_INFLATED_BYTES: u64 = 8 << 20;
/// What Windows-1252 has at 0x80 to 0x9F, where Latin-1 has control characters.
const WINDOWS_1252: &str = "€\u{81}‚ƒ„…†‡ˆ‰Š‹Œ\u{8d}Ž\u{8f}\u{90}‘’“”•–—˜™š›œ\u{9d}žŸ";

type Rewrite = fn(&[u8]) -> Option<Vec<u8>>;

const REWRITES: &[(Cause, &str, Rewrite)] = &[
    (Cause::TrailingNewline, "A final newline was added after signing.", |body| {
        Some(body.strip_suffix(b"\r\n").or(body.strip_suffix(b"\n"))?.into())
    }),
    (Cause::TrailingNewline, "White space was added at the end after signing.", |body| {
        Some(body.trim_ascii_end().into())
    }),
    (Cause::TrailingNewline, "The signed body ends in a newline, which is gone.", |body| Some([body, b"\n"].concat())),
    (Cause::TrailingNewline, "The signed body ends in CRLF, which is gone.", |body| Some([body, b"\r\n"].concat())),
    (Cause::LineEndings, "Its LF line endings became CRLF.", |body| Some(replace(body, b"\r\n", b"\n"))),
    (Cause::LineEndings, "Its CRLF line endings became LF.", |body| {
        Some(replace(&replace(body, b"\r\n", b"\n"), b"\n", b"\r\n"))
    }),
    (Cause::Bom, "A byte order mark was added after signing.", |body| Some(body.strip_prefix(BOM)?.into())),
    (Cause::Bom, "The signed body starts with a byte order mark, which is gone.", |body| Some([BOM, body].concat())),
    (Cause::Base64Body, "The body was put into base64 after signing.", from_base64),
    (Cause::Base64Body, "The sender signs the body's base64, not the body.", |body| {
        Some(Encoding::Base64.encode(body).into())
    }),
    (Cause::Gzip, "The body was gzipped after signing, and has no Content-Encoding to say so.", inflate),
    (Cause::Charset, "It was signed as UTF-8 and arrived as Latin-1.", |body| decode(body, "")),
    (Cause::Charset, "It was signed as UTF-8 and arrived as Windows-1252.", |body| decode(body, WINDOWS_1252)),
    (Cause::Charset, "The signed bytes were read as Latin-1 and written as UTF-8.", |body| encode(body, "")),
    (Cause::Charset, "The signed bytes were read as Windows-1252 and written as UTF-8.", |body| {
        encode(body, WINDOWS_1252)
    }),
    (Cause::Charset, "It was signed as ASCII, with ? for every other character.", |body| {
        Some(str::from_utf8(body).ok().filter(|text| !text.is_ascii())?.replace(|c: char| !c.is_ascii(), "?").into())
    }),
    (Cause::Charset, "It was signed as UTF-8 and arrived as UTF-16.", from_utf16),
    (Cause::Charset, "It was signed as UTF-16 and arrived as UTF-8.", |body| {
        Some(str::from_utf8(body).ok()?.encode_utf16().flat_map(u16::to_le_bytes).collect())
    }),
];

pub fn guesses<'a>(case: &'a Case, variant: &Variant) -> Vec<Guess<'a>> {
    if variant.signed.parts.is_empty() {
        return Vec::new();
    }
    let mut guesses = Vec::from_iter(REWRITES.iter().map(|&(cause, detail, rewrite)| guess(cause, detail, rewrite)));
    if let Some(gzipped) = case.gzipped {
        let detail = "The sender signs the gzipped bytes, but hooklog verifies the body after inflating it.";
        guesses.push(guess(Cause::Gzip, detail, |_| Some(gzipped.into())));
    }
    guesses.extend(layout::all().map(|layout| {
        let detail = format!("The JSON was parsed and written again. As signed, it {layout}.");
        guess(Cause::JsonReserialized, &detail, move |body| layout.apply(body))
    }));
    guesses
}

fn guess<'a>(cause: Cause, detail: &str, rewrite: impl Fn(&[u8]) -> Option<Vec<u8>> + 'a) -> Guess<'a> {
    Guess::new(cause, detail, fix(cause), move |trial| {
        let body = rewrite(&trial.body).filter(|body| *body != *trial.body)?;
        Some(Trial { body: body.into(), ..trial.clone() })
    })
}

fn fix(cause: Cause) -> &'static str {
    match cause {
        Cause::TrailingNewline => {
            "Pass the body on untouched. Editors and `echo` add a newline; `$(...)` and `curl -d` remove one, so use \
             `curl --data-binary`."
        }
        Cause::LineEndings => "Treat the body as bytes. Text mode on Windows, Git's autocrlf and editors change these.",
        Cause::Bom | Cause::Charset => "Treat the body as bytes all the way from signing to here, and never as text.",
        Cause::Base64Body => {
            "Sign and send the raw body. A gateway may encode it on the way (AWS's `isBase64Encoded`): decode it there."
        }
        Cause::Gzip => "Sign the body before compressing it, and send it with `Content-Encoding: gzip`.",
        Cause::Truncated => {
            "Look for a size limit in a proxy or a capture tool, or a Content-Length that counts characters, not bytes."
        }
        _ => "Make whatever sits between the signer and hooklog (a framework, gateway or tunnel) pass on the raw body.",
    }
}

/// What is lost cannot be put back, so this one cause rests on the request's own evidence.
pub fn truncation(request: &Request) -> Option<Finding> {
    let body = request.body;
    let found = request.body.len();
    let is_unfinished_json = || {
        matches!(body.trim_ascii_start(), [b'{' | b'[', ..])
            && serde_json::from_slice::<serde::de::IgnoredAny>(body).is_err_and(|error| error.is_eof())
    };
    let is_whole_json = || crate::provider::json::is_valid(body);
    let detail = match request.stated_length() {
        Some(stated) if stated > found && !is_whole_json() => {
            format!("Content-Length is {stated}, but the body has only {found} bytes.")
        }
        _ if is_unfinished_json() => format!("The body stops in the middle of its JSON, after {found} bytes."),
        _ => return None,
    };
    Some(Finding { cause: Cause::Truncated, detail, fix: fix(Cause::Truncated).into() })
}

fn from_base64(body: &[u8]) -> Option<Vec<u8>> {
    let text = Vec::from_iter(body.iter().copied().filter(|&byte| !byte.is_ascii_whitespace() && byte != b'"'));
    [Encoding::Base64, Encoding::Base64url].iter().find_map(|encoding| {
        let mut bytes = Vec::new();
        encoding.decode(&text, &mut bytes).map(|()| bytes)
    })
}

fn inflate(body: &[u8]) -> Option<Vec<u8>> {
    let mut inflated = Vec::new();
    flate2::bufread::GzDecoder::new(body).take(MAX_INFLATED_BYTES).read_to_end(&mut inflated).ok()?;
    Some(inflated)
}

/// One byte a character, to UTF-8. `from_0x80` lists where the charset differs from Latin-1.
fn decode(body: &[u8], from_0x80: &str) -> Option<Vec<u8>> {
    let listed = |byte: u8| from_0x80.chars().nth(byte.checked_sub(0x80)?.into());
    let characters = body.iter().map(|&byte| listed(byte).unwrap_or(byte.into()));
    (!body.is_ascii()).then(|| String::from_iter(characters).into())
}

fn encode(body: &[u8], from_0x80: &str) -> Option<Vec<u8>> {
    let listed = |character: char| Some(0x80 + from_0x80.chars().position(|other| other == character)? as u8);
    let text = str::from_utf8(body).ok().filter(|text| !text.is_ascii())?;
    text.chars().map(|character| u8::try_from(character).ok().or_else(|| listed(character))).collect()
}

fn from_utf16(body: &[u8]) -> Option<Vec<u8>> {
    let unit = match body {
        [0xFF, 0xFE, ..] | [_, 0, ..] => u16::from_le_bytes,
        [0xFE, 0xFF, ..] | [0, ..] => u16::from_be_bytes,
        _ => return None,
    };
    let units = Vec::from_iter(body.as_chunks().0.iter().map(|&pair| unit(pair)));
    Some(String::from_utf16(&units).ok()?.trim_start_matches('\u{feff}').into())
}
