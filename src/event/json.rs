//! The one JSON form of an event.

use super::escape::write_string;
use super::{LoadedEvent, Query};
use crate::http::{Header, Request};
use crate::log::{Delivery, Item};
use crate::provider::{self, OrderingKeys};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use std::io::Write;

/// Found when reading, because finding it would cost ingestion a pass over the body.
pub fn event_type(delivery: &Delivery, item: &Item) -> Option<String> {
    // Most providers have the type in a JSON body, and splitting the headers would cost more than finding it.
    let needs_headers = delivery.type_locator.contains(':');
    let headers = if needs_headers { headers_of(delivery) } else { Vec::new() };
    let body = &delivery.body[item.body.clone()];
    let request = Request { method: delivery.method, target: delivery.target, headers: &headers, body };
    provider::event_type(delivery.type_locator, &request)
}

/// What an event's line takes beside the event.
#[derive(Clone, Copy)]
pub struct LineOptions<'a> {
    pub ordering_keys: &'a OrderingKeys,
    pub with_body: bool,
    pub with_headers: bool,
    pub with_url_query: bool,
}

impl<'a> LineOptions<'a> {
    pub fn of(query: &Query, ordering_keys: &'a OrderingKeys) -> Self {
        Self {
            ordering_keys,
            with_body: query.body != Some(false),
            with_headers: query.headers != Some(false),
            with_url_query: !query.hides_url_query,
        }
    }
}

/// Writes nothing for an event of which only the keys are left. A vector takes any write, so no result here needs a look.
pub fn write_json_line(event: &LoadedEvent, options: LineOptions, out: &mut Vec<u8>) {
    let Some((delivery, item)) = &event.content else { return };
    let time = Timestamp::from_microsecond(delivery.received_at_us).unwrap_or_default();
    let mut epoch = [0; 16];
    let _ = hex::encode_to_slice(event.epoch.0.to_be_bytes(), &mut epoch);
    let mut digits = itoa::Buffer::new();
    for part in [br#"{"offset":"#, digits.format(event.offset).as_bytes(), br#","epoch":""#, &epoch] {
        out.extend_from_slice(part);
    }
    let _ = write!(out, r#"","received_at":"{time:.6}","peer":"{}""#, delivery.peer);
    write_field(r#","source":"#, Some(delivery.source), out);
    write_field(r#","provider":"#, Some(delivery.provider), out);
    write_field(r#","id":"#, item.id, out);
    write_field(r#","type":"#, event.kind(), out);
    write_field(r#","ordering_key":"#, options.ordering_keys.find(delivery, item).as_deref(), out);
    let path = if options.with_url_query { Some(delivery.target) } else { delivery.target.split('?').next() };
    write_field(r#","path":"#, path, out);
    out.extend_from_slice(br#","headers":"#);
    write_headers(&if options.with_headers { headers_of(delivery) } else { Vec::new() }, out);
    if delivery.is_imported() {
        out.extend_from_slice(br#","verified_by":null,"imported":true"#);
    } else {
        write_field(r#","verified_by":"#, Some(delivery.verified_by), out);
    }
    if let Some(original) = event.entry.repeat_of {
        let _ = write!(out, r#","repeat_of":{original}"#);
    }
    if item.redacted {
        out.extend_from_slice(br#","redacted":true"#);
    }
    if options.with_body {
        let body = &delivery.body[item.body.clone()];
        match str::from_utf8(body) {
            Ok(text) => write_field(r#","body":"#, Some(text), out),
            Err(_) => write_field(r#","body_base64":"#, Some(&BASE64_STANDARD.encode(body)), out),
        }
    }
    out.extend_from_slice(b"}\n");
}

/// The `headers` of an event's line.
pub fn headers_json(delivery: &Delivery) -> String {
    let mut json = Vec::with_capacity(delivery.headers.len() * 5 / 4);
    write_headers(&headers_of(delivery), &mut json);
    String::from_utf8(json).expect("only text was written")
}

fn headers_of<'a>(delivery: &Delivery<'a>) -> Vec<Header<'a>> {
    let mut headers = Vec::with_capacity(24);
    headers.extend(delivery.header_pairs().map(|(name, value)| Header { name, value }));
    headers
}

fn write_field(lead: &str, text: Option<&str>, out: &mut Vec<u8>) {
    out.extend_from_slice(lead.as_bytes());
    match text {
        Some(text) => write_string(text, out),
        None => out.extend_from_slice(b"null"),
    }
}

/// Names are in lower case, and the values of a repeated name are joined as HTTP joins them.
fn write_headers(headers: &[Header], out: &mut Vec<u8>) {
    out.push(b'{');
    for (index, header) in headers.iter().enumerate() {
        let is_namesake = |other: &&Header| other.name.eq_ignore_ascii_case(header.name);
        if headers[..index].iter().any(|other| is_namesake(&other)) {
            continue;
        }
        let name_at = out.len();
        write_field(if index == 0 { "" } else { "," }, Some(header.name), out);
        out[name_at..].make_ascii_lowercase();
        let mut value = str::from_utf8(header.value).map_or_else(|_| String::from_utf8_lossy(header.value), Into::into);
        for later in headers[index + 1..].iter().filter(is_namesake) {
            value.to_mut().extend([", ", &String::from_utf8_lossy(later.value)]);
        }
        write_field(":", Some(&value), out);
    }
    out.push(b'}');
}
