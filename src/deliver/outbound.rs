//! An event on its way to one destination.

use super::settings::Settings;
use crate::config::{Signing, Target};
use crate::event::{LineOptions, LoadedEvent, write_json_line};
use crate::log::{Delivery, Entry, Item, Key, Position};
use bytes::Bytes;
use jiff::Timestamp;

/// An event as one destination is to get it.
///
/// It owns its bytes, because it may wait for hours while the buffer that it was read into is used again.
#[derive(Debug)]
pub struct OutboundEvent {
    pub position: Position,
    pub entry: Entry,
    pub id: Option<String>,
    pub kind: Option<String>,
    pub ordering_key: Option<String>,
    pub received_at: Timestamp,
    /// The event's line in `hooklog read`, for object storage. Other kinds have none, and have the body in `encoded`.
    pub line: Vec<u8>,
    /// A [`Delivery`] whose body is what the destination gets.
    encoded: Bytes,
}

impl OutboundEvent {
    /// `content` is the event's own, and `kind` its type.
    pub(super) fn new(
        event: &LoadedEvent,
        content: &(Delivery, Item),
        kind: Option<String>,
        settings: &Settings,
    ) -> Self {
        let (delivery, item) = content;
        let Settings { destination, config, ordering_keys } = settings;
        let body = &delivery.body[item.body.clone()];
        let mut line = Vec::new();
        let encoded = match &destination.target {
            Target::S3(_) => {
                // Escaping makes a JSON body about a fifth longer.
                line.reserve(body.len() * 5 / 4 + delivery.headers.len() + 1536);
                write_json_line(
                    event,
                    LineOptions { ordering_keys, with_body: true, with_headers: true, with_url_query: true },
                    &mut line,
                );
                encode(&Delivery { headers: Default::default(), target: "", ..*delivery }, &[])
            }
            Target::Http(http) if matches!(http.signing, Signing::Provider) => {
                let source = config.source(delivery.source);
                let envelope = source.and_then(|it| it.verifier.signer().envelope(delivery.body, item.body.clone()));
                encode(delivery, envelope.as_deref().unwrap_or(body))
            }
            _ => encode(delivery, body),
        };
        // A line has the ordering key already.
        let needs_ordering_key = line.is_empty() || destination.policy.is_ordered;
        Self {
            position: Position { epoch: event.epoch, offset: event.offset },
            entry: event.entry,
            id: item.id.map(str::to_owned),
            kind,
            ordering_key: needs_ordering_key.then(|| ordering_keys.find(delivery, item)).flatten(),
            received_at: Timestamp::from_microsecond(delivery.received_at_us).unwrap_or_default(),
            line,
            encoded,
        }
    }

    pub fn offset(&self) -> u64 {
        self.position.offset
    }

    pub fn delivery(&self) -> Delivery<'_> {
        Delivery::decode(&self.encoded).expect("it was encoded here")
    }

    /// A part of [`OutboundEvent::delivery`], without a copy.
    pub fn share(&self, part: &[u8]) -> Bytes {
        self.encoded.slice_ref(part)
    }

    /// The same on every attempt, and on every host if the event has an identity.
    pub fn key(&self) -> String {
        match self.entry.key {
            Some(key) => key_text(key),
            None => format!("{}-{}", self.position.epoch, self.position.offset),
        }
    }

    /// The same for events with the same signed bytes, on whichever hosts they arrived.
    pub fn signed_key(&self) -> Option<String> {
        self.entry.signed_key.map(key_text)
    }

    pub fn bytes(&self) -> usize {
        self.encoded.len() + self.line.len()
    }
}

fn encode(delivery: &Delivery, body: &[u8]) -> Bytes {
    let mut encoded = Vec::with_capacity(256 + delivery.target.len() + delivery.headers.len() + body.len());
    Delivery { body, items: &[], type_locator: "", ..*delivery }.encode(&mut encoded);
    encoded.into()
}

fn key_text(key: Key) -> String {
    let mut digits = vec![0; 32];
    hex::encode_to_slice(key.to_bytes(), &mut digits).expect("there are two digits for each byte");
    String::from_utf8(digits).expect("they are ASCII")
}
