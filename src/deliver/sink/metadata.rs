//! What hooklog knows of an event, as the headers of a request or a message.

use crate::deliver::outbound::OutboundEvent;
use crate::log::Delivery;
use crate::provider::blocks::has_any;
use jiff::fmt::temporal::DateTimePrinter;
use percent_encoding::{CONTROLS, utf8_percent_encode};
use std::borrow::Cow;

/// Of an id, a type or a path in a header. Servers refuse long ones, and the body has the whole.
const MAX_TEXT_BYTES: usize = 2048;
const TIME_PRINTER: DateTimePrinter = DateTimePrinter::new().precision(Some(6));

/// Calls `add` with each name and value. A sender's text is percent-encoded where it is not plain ASCII.
pub(super) fn each_header(event: &OutboundEvent, delivery: &Delivery, mut add: impl FnMut(&'static str, &str)) {
    let mut digits = itoa::Buffer::new();
    add("Hooklog-Offset", digits.format(event.offset()));
    add("Hooklog-Epoch", &hex::encode(event.position.epoch.0.to_be_bytes()));
    add("Hooklog-Received-At", &TIME_PRINTER.timestamp_to_string(&event.received_at));
    for (name, text, max_bytes) in [
        ("Hooklog-Source", Some(delivery.source), MAX_TEXT_BYTES),
        ("Hooklog-Provider", Some(delivery.provider), MAX_TEXT_BYTES),
        // Without a body, the query is the event.
        ("Hooklog-Path", Some(delivery.target), if delivery.body.is_empty() { usize::MAX } else { MAX_TEXT_BYTES }),
        ("Hooklog-Id", event.id.as_deref(), MAX_TEXT_BYTES),
        ("Hooklog-Type", event.kind.as_deref(), MAX_TEXT_BYTES),
        ("Hooklog-Ordering-Key", event.ordering_key.as_deref(), MAX_TEXT_BYTES),
    ] {
        if let Some(encoded) = text.map(percent_encode).filter(|encoded| encoded.len() <= max_bytes) {
            add(name, &encoded);
        }
    }
    if let Some(original) = event.entry.repeat_of {
        add("Hooklog-Repeat-Of", digits.format(original));
    }
    if delivery.is_imported() {
        add("Hooklog-Imported", "true");
    }
    if let Some(key) = event.signed_key() {
        add("Hooklog-Signed-Key", &key);
    }
}

/// Nearly all text is plain, which a test without branches finds out much sooner than the encoder.
fn percent_encode(text: &str) -> Cow<'_, str> {
    let is_plain = !has_any(text.as_bytes(), |byte| !(b' '..=b'~').contains(&byte));
    if is_plain { text.into() } else { utf8_percent_encode(text, CONTROLS).into() }
}
