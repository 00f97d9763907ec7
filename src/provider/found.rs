//! The events of a verified delivery, each with the identity that tells it from its retries.

use super::digest::{push_content_id, sha256};
use super::identity::{FieldValues, FormerRule, Identity, hash_except};
use super::json;
use super::key::Algorithm;
use super::options::Options;
use super::place::Place;
use super::scheme::{MAX_PARTLY_SIGNED_BYTES, Variant};
use super::signatures::Signatures;
use super::strict_json::{FieldTable, MAX_BATCH_ITEMS};
use super::template::{Inputs, Message, Part};
use crate::http::Request;
use std::ops::Range;

/// Scratch space that one unusual request has grown past this is given back.
const MAX_KEPT_BYTES: usize = 64 << 10;

/// The events of one delivery.
///
/// Reuse it: it also holds the scratch space of `Verifier::examine`, so that a usual delivery allocates nothing.
#[derive(Debug, Default)]
pub struct Found {
    pub(super) events: Vec<Event>,
    ids: String,
    /// The body to store, if it is not the one that arrived.
    pub(super) rewritten_body: Option<Vec<u8>>,
    pub(super) message: Message,
    pub(super) signatures: Signatures,
    pub(super) fields: FieldTable,
    last_body_bytes: usize,
}

/// An [`Item`] whose id is a range of `Found::ids`.
#[derive(Debug, Default)]
pub(super) struct Event {
    id: Option<Range<usize>>,
    body: Range<usize>,
    signed_digest: Option<[u8; 32]>,
    body_digest: Option<[u8; 32]>,
    former: Option<FormerIdentity>,
    lacks_id_field: bool,
}

impl Event {
    /// An item of a batch that has a signature of its own.
    pub fn signed_item(body: Range<usize>, signed_digest: [u8; 32]) -> Self {
        Self { body, signed_digest: Some(signed_digest), ..Self::default() }
    }
}

/// One event of a delivery.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item<'a> {
    /// The event id, or `sha256:<hex>` for a hash. `None` is never deduplicated.
    pub id: Option<&'a str>,
    /// The event's bytes in [`Found::body`].
    pub body: Range<usize>,
    /// SHA-256 of the signed bytes, where the signature does not cover the identity.
    pub signed_digest: Option<[u8; 32]>,
    /// SHA-256 of the event's bytes, where the id is not signed and so makes a duplicate only together with them.
    pub body_digest: Option<[u8; 32]>,
    pub former: Option<FormerIdentity>,
    /// Whether a field of its identity is missing, so that the hash of its body stands in.
    pub lacks_id_field: bool,
}

impl<'a> Item<'a> {
    /// An event whose id was found earlier.
    pub fn known_by(id: Option<&'a str>, body: Range<usize>) -> Self {
        Self { id, body, signed_digest: None, body_digest: None, former: None, lacks_id_field: false }
    }
}

/// How the first release knew an event, where today's rules differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FormerIdentity {
    /// By its unsigned id alone. If every attempt has the same signed bytes, those tell the id's events apart.
    Id { has_fixed_signed_bytes: bool },
    /// By the SHA-256 of its body.
    Body([u8; 32]),
    /// By more than its signed bytes, which were indexed beside its id.
    SignedBytes,
}

impl FormerIdentity {
    /// The id of an event that was known by this hash.
    pub fn id_of(digest: &[u8; 32]) -> String {
        let mut id = String::new();
        push_content_id(digest, &mut id);
        id
    }
}

impl Found {
    pub fn items(&self) -> impl ExactSizeIterator<Item = Item<'_>> {
        self.events.iter().map(|event| Item {
            id: event.id.clone().map(|range| &self.ids[range]),
            body: event.body.clone(),
            signed_digest: event.signed_digest,
            body_digest: event.body_digest,
            former: event.former,
            lacks_id_field: event.lacks_id_field,
        })
    }

    /// The body to store: the one that `arrived`, unless it was encrypted or held a secret.
    pub fn body<'a>(&'a self, arrived: &'a [u8]) -> &'a [u8] {
        self.rewritten_body.as_deref().unwrap_or(arrived)
    }

    /// Forgets the last request, and gives back the memory that a large one took.
    pub(super) fn start(&mut self, request: &Request) {
        if self.last_body_bytes > MAX_KEPT_BYTES || self.events.capacity() * size_of::<Event>() > MAX_KEPT_BYTES {
            *self = Self::default();
        }
        self.last_body_bytes = request.body.len();
        self.clear();
    }

    pub(super) fn clear(&mut self) {
        self.events.clear();
        self.ids.clear();
        self.message.clear();
        self.rewritten_body = None;
    }

    /// As [`Self::identify`], for a request that has not been through verification. Fails with what it lacks.
    pub(super) fn identify_unverified(
        &mut self,
        variant: &Variant,
        request: &Request,
        options: &Options,
    ) -> Result<(), String> {
        self.start(request);
        let fill = |request: &Request, message: &mut Message| {
            let inputs = Inputs { request, fields: None, timestamp: &[], options };
            let is_too_large = variant.parses_body() && request.body.len() > MAX_PARTLY_SIGNED_BYTES;
            variant.timestamp.is_none()
                && variant.jws.is_none()
                && !is_too_large
                && variant.signed.fill(inputs, message).is_ok()
        };
        let mut has_signed_bytes = fill(request, &mut self.message);
        let batch = variant.batch.as_ref().filter(|_| variant.signs_items());
        for item in batch.and_then(|batch| json::batch_items(request.body, batch, MAX_BATCH_ITEMS)).unwrap_or_default()
        {
            let body = &request.body[item.clone()];
            has_signed_bytes &= fill(&Request { body, ..*request }, &mut self.message);
            self.events.push(Event::signed_item(item, sha256(&self.message.signed_bytes(body).chunks)));
        }
        self.identify(variant, request);
        if !has_signed_bytes {
            self.events.iter_mut().for_each(|event| event.signed_digest = None);
        }
        let is_absent = |place: &&Place| !place.is_in_body() && !place.is_filled(request);
        let lacking = variant.identities().find_map(|identity| match identity {
            Identity::Fields(places) if self.events.iter().any(|event| event.lacks_id_field) => {
                places.iter().find(is_absent).map(Place::to_string)
            }
            Identity::QueryAndBody => variant
                .signed
                .places()
                .filter(|place| matches!(place, Place::Query(_)))
                .find(is_absent)
                .map(Place::to_string),
            Identity::Signed if !has_signed_bytes => Some("all that is signed".to_owned()),
            _ => None,
        });
        lacking.map_or(Ok(()), Err)
    }

    /// Splits a delivery into its events, unless that has been done item by item, and identifies each.
    pub(super) fn identify(&mut self, variant: &Variant, request: &Request) {
        let Self { events, ids, message, rewritten_body, .. } = self;
        let body = rewritten_body.as_deref().unwrap_or(request.body);
        if events.is_empty() {
            let items = variant.batch.as_ref().and_then(|batch| json::batch_items(body, batch, MAX_BATCH_ITEMS));
            match items.filter(|_| json::is_valid(body)) {
                Some(items) => events.extend(items.into_iter().map(|body| Event { body, ..Event::default() })),
                None => events.push(Event { body: 0..body.len(), ..Event::default() }),
            }
        }
        for (index, event) in events.iter_mut().enumerate() {
            let item = Request { body: &body[event.body.clone()], ..*request };
            let case = variant.identity_cases.iter().find(|case| case.when.holds(&item));
            let identity = case.map_or(&variant.identity, |case| &case.identity);
            let was = case.and_then(|case| case.was);
            let is_indexed = !variant.signs_identity(identity) || was == Some(FormerRule::Signed);
            // The items of a batch that share one signature are not repeats of each other.
            if index == 0 && event.signed_digest.is_none() && (is_indexed || *identity == Identity::Signed) {
                event.signed_digest = Some(match variant.algorithm {
                    // The plain text is what is the same in a replay. Stored events have the hash of its hash.
                    Algorithm::Aes256Gcm => sha256(&[&sha256(&[body])]),
                    _ => sha256(&message.signed_bytes(request.body).chunks),
                });
            }
            event.identify(variant, identity, &item, ids);
            event.signed_digest = event.signed_digest.filter(|_| is_indexed);
            match was {
                Some(FormerRule::Body) if !event.lacks_id_field => {
                    event.former = Some(FormerIdentity::Body(event.body_digest.unwrap_or_else(|| sha256(&[item.body]))))
                }
                Some(FormerRule::Signed) => event.former = Some(FormerIdentity::SignedBytes),
                _ => {}
            }
        }
    }
}

impl Event {
    fn identify(&mut self, variant: &Variant, identity: &Identity, item: &Request, ids: &mut String) {
        let start = ids.len();
        let is_all_that_is_signed =
            variant.signed.parts == [Part::Body] && variant.batch.is_none() && variant.encrypted.is_none();
        let known_digest = self.signed_digest.filter(|_| is_all_that_is_signed);
        let body_digest = || known_digest.unwrap_or_else(|| sha256(&[item.body]));
        match identity {
            Identity::None => return,
            Identity::Fields(places) => match FieldValues::read(places, item) {
                Some(values) => {
                    values.push_id(ids);
                    if variant.has_unsigned_id(places) {
                        self.body_digest = Some(body_digest());
                        self.former = Some(FormerIdentity::Id { has_fixed_signed_bytes: is_all_that_is_signed });
                    }
                    // The first release took a boolean for a missing field.
                    if values.has_boolean {
                        self.former = Some(FormerIdentity::Body(body_digest()));
                    }
                }
                None => {
                    self.lacks_id_field = true;
                    push_content_id(&body_digest(), ids);
                }
            },
            Identity::Body => push_content_id(&body_digest(), ids),
            Identity::BodyExcept(pointers) => push_content_id(&hash_except(item.body, pointers), ids),
            Identity::QueryAndBody => {
                push_content_id(&sha256(&[item.query().unwrap_or("").as_bytes(), b"\n", item.body]), ids)
            }
            Identity::Signed => push_content_id(&self.signed_digest.unwrap_or_else(body_digest), ids),
        }
        self.id = Some(start..ids.len());
    }
}
