//! The events that the stages work on.

use hooklog::commit::{Batch, Ticket};
use hooklog::http::OwnedRequest;
use hooklog::log::{self, Delivery, Entry, Item, Key};
use hooklog::provider::{Options, Secret, Verifier, preset};
use std::net::Ipv4Addr;
use std::time::Duration;

#[path = "../yardstick/event.rs"]
mod event;
pub use event::event;

pub const USUAL_BYTES: usize = 2048;
pub const NOW_MS: i64 = 1_800_000_000_000;
pub const BATCH_EVENTS: u64 = 100;
pub const TTL: Duration = Duration::from_hours(35 * 24);

pub fn verifier(provider: &str, secret: &str) -> Verifier {
    let secret = Secret { text: secret.into(), label: "bench".into(), until: None };
    let options = Options { signed_url: Some("https://example.com/hooks".into()), ..Options::default() };
    Verifier::new(preset(provider).unwrap(), &[secret], options).unwrap()
}

pub fn signed(verifier: &Verifier, id: &str) -> OwnedRequest {
    let mut request = OwnedRequest::default();
    verifier.sampler().sample(id, USUAL_BYTES, &mut request);
    verifier.signer().sign(&mut request, NOW_MS).unwrap();
    request
}

pub fn key(number: u64) -> Key {
    Key::of_id("stripe", itoa::Buffer::new().format(number))
}

/// Adds distinct verified events to `batch`, numbered from `first`.
pub fn fill(batch: &mut Batch, first: u64, body: &str) {
    let mut headers = Vec::new();
    let mut items = Vec::new();
    log::encode_header("Content-Type", b"application/json; charset=utf-8", &mut headers);
    log::encode_header("Stripe-Signature", &[b'0'; 80], &mut headers);
    let item_at = log::encode_item(&Item { id: Some("evt_1"), body: 0..body.len(), redacted: false }, &mut items);
    let delivery = Delivery {
        received_at_us: NOW_MS * 1000,
        peer: Ipv4Addr::LOCALHOST.into(),
        source: "stripe",
        provider: "stripe",
        verified_by: "bench",
        type_locator: "/type",
        method: "POST",
        target: "/hooks/stripe",
        headers: &headers,
        items: &items,
        body: body.as_bytes(),
    };
    for number in first..first + BATCH_EVENTS {
        batch.push(Ticket::default(), &delivery, &[Entry { key: Some(key(number)), item_at, ..Entry::default() }], TTL);
    }
}
