//! Checks one request against one variant of a scheme.

use super::cipher::Encryption;
use super::digest::sha256;
use super::form;
use super::found::{Event, Found};
use super::json;
use super::jws::{self, Jws, JwsForm};
use super::key::{Algorithm, PreparedKey};
use super::keyring::{Prepared, TimedKey};
use super::options::Options;
use super::outcome::Failure;
use super::place::Place;
use super::scheme::{MAX_PARTLY_SIGNED_BYTES, Variant};
use super::signatures::{Signatures, compact_jws};
use super::signed_url::url_spellings;
use super::strict_json::Row;
use super::template::{Inputs, Message, Part};
use super::timestamp::{TimeUnit, TimestampPlace};
use crate::http::Request;
use std::sync::Arc;

/// Each further spelling of a signed URL has the signed bytes hashed anew. Only as many are tried as fit into this much
/// hashing, and always the first.
const MAX_RESPELLED_BYTES: usize = 128 << 10;

/// One variant, tried on one request. Each way of verifying returns the index of the secret that matched.
pub struct Attempt<'a> {
    pub variant: &'a Variant,
    pub prepared: &'a Prepared,
    /// The fetched keys that may have signed the request.
    pub fetched: &'a [Arc<TimedKey>],
    pub decryption_keys: &'a [TimedKey],
    pub options: &'a Options,
    pub now_ms: i64,
    /// Off only in a diagnosis, which looks at the timestamp apart.
    pub checks_time: bool,
}

impl Attempt<'_> {
    /// Leaves in `found` what [`Found::identify`] needs.
    pub fn verify(&self, request: &Request, found: &mut Found) -> Result<usize, Failure> {
        let variant = self.variant;
        found.clear();
        if self.prepared.parses_body && request.body.len() > MAX_PARTLY_SIGNED_BYTES {
            return Err(Failure::TooLarge);
        }
        if !variant.is_for(request) {
            return Err(Failure::NoSignature);
        }
        if variant.signs_items() {
            return self.verify_items(request, found);
        }
        let secret = match (variant.jws, &variant.encrypted) {
            (Some(form), _) => self.verify_jws(form, request, found)?,
            (_, Some(encryption)) if variant.algorithm == Algorithm::Aes256Gcm => {
                return self.open_body(encryption, request, found);
            }
            _ => {
                let timestamp = found.signatures.read(variant, request)?;
                let fields = match &self.prepared.reader {
                    Some(reader) => reader.read(request.body, &mut found.fields).ok_or(Failure::Ambiguous)?.next(),
                    None => None,
                };
                self.verify_signature(request, fields, &timestamp, &found.signatures, &mut found.message)?
            }
        };
        if let Some(encryption) = &variant.encrypted {
            let plain = live_ciphers(self.decryption_keys.iter(), self.now_ms)
                .find_map(|(_, key)| encryption.open(key, request, &[]));
            let body = plain.and_then(|plain| encryption.with_plain_text(request.body, plain));
            found.rewritten_body = Some(body.ok_or(Failure::Undecryptable)?);
        }
        Ok(secret)
    }

    /// Every item must verify.
    fn verify_items(&self, request: &Request, found: &mut Found) -> Result<usize, Failure> {
        let Found { events, message, signatures, fields, .. } = found;
        let list = self.variant.batch.as_ref().and_then(|batch| batch.split_once("/*"));
        let has_list = list.is_some_and(|(list, _)| json::locate(request.body, list).is_some());
        let reader = self.prepared.reader.as_ref().filter(|_| has_list).ok_or(Failure::NoSignature)?;
        let mut secret = Err(Failure::NoSignature);
        for row in reader.read(request.body, fields).ok_or(Failure::Ambiguous)? {
            let item = Request { body: &request.body[row.item()], ..*request };
            let timestamp = signatures.read(self.variant, &item)?;
            secret = Ok(self.verify_signature(&item, Some(row), &timestamp, signatures, message)?);
            events.push(Event::signed_item(row.item(), sha256(&message.signed_bytes(item.body).chunks)));
        }
        secret
    }

    /// Checks the signature, then what it vouches for, then the time. Leaves the signed bytes in `message`.
    fn verify_signature(
        &self,
        request: &Request,
        fields: Option<Row>,
        timestamp: &[u8],
        signatures: &Signatures,
        message: &mut Message,
    ) -> Result<usize, Failure> {
        let variant = self.variant;
        let sent_ms = self.sent_ms(timestamp)?;
        // This comes first, or each of Twilio's forms would be tried as JSON under every spelling of its URL.
        let sent_digest = variant.body_digest.as_ref().map(|place| place.get(request).ok_or(Failure::Mismatch));
        let sent_digest = sent_digest.transpose()?;
        let inputs = Inputs { request, fields, timestamp, options: self.options };
        let mut matched = None;
        for template in variant.templates() {
            if matched.is_none() {
                template.fill(inputs, message)?;
                matched = self.matching_secret(request, signatures, message);
            }
        }
        if matched.is_none() && variant.signed.parts.contains(&Part::RequestUrl) {
            let spellings = url_spellings(self.options.signed_url.as_deref().unwrap_or_default(), request);
            let signed_bytes: usize = message.signed_bytes(request.body).chunks.map(<[u8]>::len).iter().sum();
            matched = spellings.iter().take((MAX_RESPELLED_BYTES / signed_bytes.max(1)).max(1)).find_map(|url| {
                message.respell_url(url);
                self.matching_secret(request, signatures, message)
            });
        }
        let secret = matched.ok_or(Failure::Mismatch)?;
        if sent_digest.is_some_and(|sent| !sent.eq_ignore_ascii_case(hex::encode(sha256(&[request.body])).as_bytes())) {
            return Err(Failure::Mismatch);
        }
        if self.is_ambiguous(request) {
            return Err(Failure::Ambiguous);
        }
        variant.require.check(request, self.options)?;
        self.check_time(sent_ms)?;
        Ok(secret)
    }

    fn matching_secret(&self, request: &Request, signatures: &Signatures, message: &mut Message) -> Option<usize> {
        let signed = message.signed_bytes(request.body);
        if !self.variant.may_lose_newline {
            return self.keys().find(|timed| timed.key.verifies(signed, signatures.iter())).map(|timed| timed.secret);
        }
        let verifies =
            |timed: &TimedKey| Some((timed.secret, timed.key.verifies_with_newline(signed, signatures.iter())?));
        let (secret, has_newline) = self.keys().find_map(verifies)?;
        message.text.extend(has_newline.then_some(b'\n'));
        Some(secret)
    }

    fn verify_jws(&self, form: JwsForm, request: &Request, found: &mut Found) -> Result<usize, Failure> {
        let variant = self.variant;
        let text = compact_jws(variant, request)?;
        if let Some(reader) = &self.prepared.reader {
            reader.read(request.body, &mut found.fields).map(drop).ok_or(Failure::Ambiguous)?;
        }
        let jws = Jws::parse(&text, variant.algorithm)?;
        let timestamp =
            if let Some(TimestampPlace::Own(place)) = &variant.timestamp { place.get(request) } else { None };
        let sent_ms = self.sent_ms(&timestamp.unwrap_or_default())?;
        jws.write_signed_bytes(form, request.body, &mut found.message.text);
        let signed = &found.message.text[..];

        let mut has_trusted_key = false;
        let matched = self.keys().find(|timed| match (&timed.key, &variant.certificate_chain) {
            (PreparedKey::Root(root), Some(rule)) => {
                let key = variant
                    .algorithm
                    .public(true)
                    .and_then(|algorithm| jws.certified_key(root, rule, algorithm, sent_ms));
                has_trusted_key |= key.is_some();
                key.is_some_and(|key| key.verifies(signed, &jws.signature))
            }
            (key, _) => {
                has_trusted_key = true;
                key.verifies(signed.into(), [&jws.signature[..]].into_iter())
            }
        });
        let is_untrusted = variant.certificate_chain.is_some() && !has_trusted_key;
        let matched = matched.ok_or(if is_untrusted { Failure::UntrustedChain } else { Failure::Mismatch })?;
        if self.is_ambiguous(request) {
            return Err(Failure::Ambiguous);
        }
        variant.require.check(request, self.options)?;
        if form == JwsForm::Token {
            let claims = jws.payload().ok_or(Failure::UnreadableSignature)?;
            variant.claims.check(&Request { body: &claims, ..*request }, self.options)?;
            if self.checks_time && !jws::is_current(&claims, self.now_ms, self.options.tolerance) {
                return Err(Failure::Expired);
            }
        }
        self.check_time(sent_ms)?;
        Ok(matched.secret)
    }

    /// For a body that is encrypted and not signed, where only the holder of the key could have made the tag.
    fn open_body(&self, encryption: &Encryption, request: &Request, found: &mut Found) -> Result<usize, Failure> {
        found.signatures.read(self.variant, request)?;
        let tag = found.signatures.iter().next().unwrap_or_default();
        let mut keys = live_ciphers(self.keys(), self.now_ms);
        let (secret, plain) = keys
            .find_map(|(secret, key)| Some((secret, encryption.open(key, request, tag)?)))
            .ok_or(Failure::Mismatch)?;
        self.variant.require.check(&Request { body: &plain, ..*request }, self.options)?;
        found.rewritten_body = Some(plain);
        Ok(secret)
    }

    fn keys(&self) -> impl Iterator<Item = &TimedKey> {
        self.prepared.live_keys(self.now_ms).chain(self.fetched.iter().map(Arc::as_ref))
    }

    fn sent_ms(&self, timestamp: &[u8]) -> Result<i64, Failure> {
        let sent_ms = self.variant.timestamp.as_ref().map(|_| self.variant.timestamp_unit.parse_ms(timestamp));
        match sent_ms {
            Some(None) if self.checks_time => Err(Failure::UnreadableTimestamp),
            sent_ms => Ok(sent_ms.flatten().unwrap_or(self.now_ms)),
        }
    }

    fn check_time(&self, sent_ms: i64) -> Result<(), Failure> {
        if !self.checks_time || self.options.tolerates(sent_ms, self.now_ms) { Ok(()) } else { Err(Failure::Stale) }
    }

    /// Whether a consumer could read, for something that is signed, another value than the one that was verified.
    fn is_ambiguous(&self, request: &Request) -> bool {
        let variant = self.variant;
        if variant.signs_body() {
            // Milliseconds would pass as seconds if their last three digits moved into the body.
            return variant.timestamp_unit == TimeUnit::Auto
                && request.body.first().is_some_and(u8::is_ascii_digit)
                && variant.signed.parts.windows(2).any(|pair| pair == [Part::Timestamp, Part::Body]);
        }
        let is_repeated = |place: &Place| match place {
            Place::Header(name) => request.header_values(name).count() > 1,
            Place::Query(name) => form::is_repeated(request.query().unwrap_or("").as_bytes(), name),
            Place::Form(name) => form::is_repeated(request.body, name),
            Place::Json(_) | Place::Nested(_) => false,
        };
        variant.signed.places().chain(variant.when.iter().flat_map(|when| when.places())).any(is_repeated)
    }
}

fn live_ciphers<'a>(
    keys: impl Iterator<Item = &'a TimedKey>,
    now_ms: i64,
) -> impl Iterator<Item = (usize, &'a ring::aead::LessSafeKey)> {
    keys.filter(move |timed| timed.is_live(now_ms)).filter_map(|timed| Some((timed.secret, timed.key.as_cipher()?)))
}
