//! The recipe for the bytes that a signature covers.

use super::form::sorted_fields;
use super::format::{Format, JsonType};
use super::json;
use super::key::SignedBytes;
use super::options::{Options, setting_named};
use super::outcome::Failure;
use super::place::Place;
use super::signed_url::{path_of, usual_url};
use super::strict_json::Row;
use crate::http::Request;
use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Template {
    pub parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    Literal(String),
    Body,
    Timestamp,
    Value(Place, Format),
    /// One of the source's settings, by name.
    Setting(&'static str),
    /// Where a plain hash has the secret.
    Secret,
    /// The configured `signed_url`, exactly.
    Url,
    /// `signed_url` with the query of the request, in any of several spellings.
    RequestUrl,
    /// The path of `signed_url` if there is one, since a proxy may have changed the request's own.
    Path,
    /// Each distinct form field's name and value, sorted, with no separators.
    SortedForm,
    /// The form's fields as sorted `name=value` pairs joined by `&`, less `sign` and `sign_type`.
    SortedPairs,
    /// The CRC-32 of the body, in decimal.
    Crc32,
    /// Dropped unless all of its values are present.
    Optional(Vec<Part>),
}

/// What a template is filled from.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub request: &'a Request<'a>,
    /// The JSON fields that have been read already.
    pub fields: Option<Row<'a>>,
    pub timestamp: &'a [u8],
    pub options: &'a Options,
}

/// A filled template. Neither the body nor the secret is copied into it: it only notes where they belong.
#[derive(Debug, Default)]
pub struct Message {
    pub text: Vec<u8>,
    body_at: Option<usize>,
    secret_at: usize,
    /// The start and the length of `{request_url}` in `text`.
    url: (usize, usize),
}

impl Message {
    pub fn clear(&mut self) {
        self.text.clear();
        self.body_at = None;
    }

    pub fn signed_bytes<'a>(&'a self, body: &'a [u8]) -> SignedBytes<'a> {
        let chunks = match self.body_at {
            Some(at) => [&self.text[..at], body, &self.text[at..]],
            None => [&self.text[..], &[], &[]],
        };
        SignedBytes { chunks, secret_at: self.secret_at }
    }

    /// Puts another spelling in the place of `{request_url}`.
    pub fn respell_url(&mut self, url: &str) {
        let (start, length) = self.url;
        self.text.splice(start..start + length, url.bytes());
        self.url = (start, url.len());
        let moved = |at: usize| if at >= start + length { at + url.len() - length } else { at };
        self.body_at = self.body_at.map(moved);
        self.secret_at = moved(self.secret_at);
    }
}

impl Template {
    /// An absent field is signed as empty text, but an absent header is a failure.
    pub fn fill(&self, inputs: Inputs, message: &mut Message) -> Result<(), Failure> {
        message.clear();
        self.parts.iter().try_for_each(|part| part.fill(inputs, message))
    }

    pub fn has(&self, wanted: impl Fn(&Part) -> bool) -> bool {
        self.leaves().any(wanted)
    }

    pub fn places(&self) -> impl Iterator<Item = &Place> {
        self.leaves().filter_map(Part::place)
    }

    pub fn settings(&self) -> impl Iterator<Item = &'static str> {
        self.leaves().filter_map(|part| if let Part::Setting(name) = part { Some(*name) } else { None })
    }

    fn leaves(&self) -> impl Iterator<Item = &Part> {
        self.parts.iter().flat_map(|part| match part {
            Part::Optional(parts) => parts,
            part => std::slice::from_ref(part),
        })
    }
}

impl Part {
    fn place(&self) -> Option<&Place> {
        if let Self::Value(place, _) = self { Some(place) } else { None }
    }

    fn fill(&self, inputs: Inputs, message: &mut Message) -> Result<(), Failure> {
        let Inputs { request, timestamp, options, .. } = inputs;
        let signed_url = options.signed_url.as_deref().unwrap_or_default();
        let text = &mut message.text;
        match self {
            Self::Literal(literal) => text.extend_from_slice(literal.as_bytes()),
            Self::Body => message.body_at = Some(text.len()),
            Self::Secret => message.secret_at = text.len() + message.body_at.map_or(0, |_| request.body.len()),
            Self::Timestamp => text.extend_from_slice(timestamp),
            Self::Value(place, format) => write_value(place, *format, inputs, text)?,
            Self::Setting(name) => {
                text.extend_from_slice(options.settings.get(*name).ok_or(Failure::Unset(name))?.as_bytes())
            }
            Self::Url => text.extend_from_slice(signed_url.as_bytes()),
            Self::RequestUrl => {
                let start = text.len();
                usual_url(signed_url, request).iter().for_each(|piece| text.extend_from_slice(piece.as_bytes()));
                message.url = (start, text.len() - start);
            }
            Self::Path => text.extend_from_slice(path_of(signed_url).unwrap_or(request.path()).as_bytes()),
            Self::Crc32 => text.extend_from_slice(itoa::Buffer::new().format(crc32fast::hash(request.body)).as_bytes()),
            Self::SortedForm => {
                let mut fields = sorted_fields(request.body).ok_or(Failure::TooLarge)?;
                fields.dedup();
                for (name, value) in &fields {
                    text.extend_from_slice(name);
                    text.extend_from_slice(value);
                }
            }
            Self::SortedPairs => {
                let fields = sorted_fields(request.body).ok_or(Failure::TooLarge)?;
                // Otherwise text inside one value could pass for a second field of a name that counts.
                if fields.windows(2).any(|pair| pair[0].0 == pair[1].0) {
                    return Err(Failure::Ambiguous);
                }
                let signed = fields.iter().filter(|(name, _)| !matches!(&**name, b"sign" | b"sign_type"));
                for (index, (name, value)) in signed.enumerate() {
                    text.extend((index > 0).then_some(b'&'));
                    text.extend_from_slice(name);
                    text.push(b'=');
                    text.extend_from_slice(value);
                }
            }
            Self::Optional(parts) => {
                if parts.iter().filter_map(Part::place).all(|place| place.is_filled(request)) {
                    parts.iter().try_for_each(|part| part.fill(inputs, message))?;
                }
            }
        }
        Ok(())
    }
}

fn write_value(place: &Place, format: Format, inputs: Inputs, text: &mut Vec<u8>) -> Result<(), Failure> {
    let misshapen = || Failure::Misshapen { place: place.to_string(), expected: format.description() };
    let (value, json_type): (Cow<[u8]>, _) = match place {
        Place::Json(pointer) => {
            let body = inputs.request.body;
            let written = inputs.fields.and_then(|fields| fields.written(pointer));
            match written.or_else(|| Some(&body[json::find(body, pointer)?])) {
                None | Some(b"" | b"null") => return Ok(()),
                Some(written) => (json::scalar(written).ok_or_else(misshapen)?, Some(JsonType::of(written))),
            }
        }
        Place::Header(_) => (place.get(inputs.request).ok_or_else(|| Failure::Absent(place.to_string()))?, None),
        _ => (place.get(inputs.request).unwrap_or_default(), None),
    };
    format.write(&value, json_type, text).ok_or_else(misshapen)
}

impl FromStr for Template {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let template = Self { parts: parse(&mut { text }, false)? };
        for (name, part) in [("body", Part::Body), ("secret", Part::Secret), ("request_url", Part::RequestUrl)] {
            if template.leaves().filter(|other| **other == part).count() > 1 {
                return Err(format!("{{{name}}} may appear only once"));
            }
        }
        Ok(template)
    }
}
super::deserialize_from_str!(Template);

fn parse(rest: &mut &str, in_optional: bool) -> Result<Vec<Part>, String> {
    let mut parts = Vec::new();
    loop {
        let (part, length) = match rest.as_bytes() {
            [] if in_optional => return Err("a \"{?\" is not closed".into()),
            [] => return Ok(parts),
            [b'}', ..] if in_optional => return Ok(parts),
            [b'{', b'{', ..] | [b'}', b'}', ..] => (Part::Literal(rest[..1].to_owned()), 2),
            [b'}', ..] => return Err("a \"}\" closes nothing: write \"}}\" for a literal brace".into()),
            [b'{', b'?', ..] if !in_optional => {
                *rest = &rest[2..];
                let inner = parse(rest, true)?;
                if inner.contains(&Part::Body) || inner.contains(&Part::Secret) {
                    return Err("neither {body} nor {secret} can be optional".into());
                }
                (Part::Optional(inner), 1)
            }
            [b'{', ..] => {
                let end = rest.find('}').ok_or("a \"{\" is not closed: write \"{{\" for a literal brace")?;
                (placeholder(&rest[1..end])?, end + 1)
            }
            _ => {
                let end = rest.find(['{', '}']).unwrap_or(rest.len());
                (Part::Literal(rest[..end].to_owned()), end)
            }
        };
        parts.push(part);
        *rest = &rest[length..];
    }
}

/// The first name of a part is the one that is shown.
const NAMED_PARTS: [(&str, Part); 10] = [
    ("body", Part::Body),
    ("timestamp", Part::Timestamp),
    ("t", Part::Timestamp),
    ("secret", Part::Secret),
    ("url", Part::Url),
    ("request_url", Part::RequestUrl),
    ("path", Part::Path),
    ("crc32", Part::Crc32),
    ("sorted_form", Part::SortedForm),
    ("sorted_pairs", Part::SortedPairs),
];

fn placeholder(name: &str) -> Result<Part, String> {
    if let Some((_, part)) = NAMED_PARTS.into_iter().find(|(known, _)| *known == name) {
        return Ok(part);
    }
    if let Some(setting) = setting_named(name) {
        return Ok(Part::Setting(setting));
    }
    match name.split_once(':').and_then(|(format, place)| Some((Format::named(format)?, place))) {
        Some((format, place)) => Ok(Part::Value(place.parse()?, format)),
        None => name.parse().map(|place| Part::Value(place, Format::Any)).map_err(|_| {
            format!(
                "{{{name}}} is unknown: use {{body}}, {{timestamp}}, {{url}}, {{header:NAME}}, {{query:NAME}}, \
                 {{form:NAME}} or a JSON pointer such as {{/id}}"
            )
        }),
    }
}

/// As a config has it.
impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.parts.iter().try_for_each(|part| match part {
            Part::Literal(text) => f.write_str(&text.replace('{', "{{").replace('}', "}}")),
            Part::Value(place, format) => match format.name() {
                Some(format) => write!(f, "{{{format}:{place}}}"),
                None => write!(f, "{{{place}}}"),
            },
            Part::Setting(name) => write!(f, "{{{name}}}"),
            Part::Optional(parts) => write!(f, "{{?{}}}", Self { parts: parts.clone() }),
            part => write!(f, "{{{}}}", NAMED_PARTS.iter().find(|(_, known)| known == part).ok_or(fmt::Error)?.0),
        })
    }
}
