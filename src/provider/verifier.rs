//! Decides whether a request is authentic.

use super::attempt::Attempt;
use super::blanker::Blanker;
use super::fetched::{CertificateError, FetchedKeys};
use super::found::Found;
use super::handshake::Handshake;
use super::identity::Identity;
use super::key::PreparedKey;
use super::keyring::{Keyring, SetupError};
use super::locator::locate;
use super::options::{Options, Secret};
use super::outcome::{Outcome, Reason};
use super::proof::Proof;
use super::sampler::Sampler;
use super::scheme::Scheme;
use super::signer::{SignError, Signer};
use crate::http::{OwnedRequest, Reply, Request};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};

/// Judges the requests to one source, and finds the events in those that are authentic.
///
/// Every shard shares it. Beside the source's scheme and keys it holds what the source has learnt while running: the
/// keys that were fetched, when each secret last matched, and how often an identity's field was missing.
pub struct Verifier {
    pub(super) keyring: Keyring,
    /// Present if keys are fetched, as none is pinned.
    pub(super) fetched: Option<FetchedKeys>,
    reply: Option<Reply>,
    labels: Vec<String>,
    /// For each label, in Unix seconds; 0 for never.
    last_matched: Vec<AtomicI64>,
    identity_fallbacks: AtomicU64,
}

/// When a secret last matched, so that an operator knows when an old one can go.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct SecretStatus {
    /// As in an event's `verified_by`.
    pub label: String,
    /// From when it verifies nothing: its `until`, or the expiry of its certificate.
    pub until: Option<Timestamp>,
    /// To the second, and since the server started.
    pub last_matched_at: Option<Timestamp>,
}

#[derive(Debug, thiserror::Error)]
#[error("its identity depends on {0}, which it lacks")]
pub struct Unidentifiable(String);

impl Verifier {
    pub fn new(scheme: Scheme, secrets: &[Secret], options: Options) -> Result<Self, SetupError> {
        let keyring = Keyring::new(scheme, secrets, options)?;
        let common = keyring.scheme.common();
        let fetched = secrets.is_empty().then(FetchedKeys::default);
        let mut labels = Vec::from_iter(secrets.iter().map(|secret| secret.label.clone()));
        labels.extend(fetched.is_some().then(|| FetchedKeys::label(common)));
        Ok(Self {
            reply: common.reply.as_ref().map(|reply| reply.fill("", "")),
            last_matched: labels.iter().map(|_| AtomicI64::default()).collect(),
            identity_fallbacks: AtomicU64::default(),
            keyring,
            fetched,
            labels,
        })
    }

    pub fn signer(&self) -> Signer<'_> {
        Signer(&self.keyring)
    }

    pub fn sampler(&self) -> Sampler<'_> {
        Sampler(&self.keyring.scheme)
    }

    pub fn blanker(&self) -> Blanker<'_> {
        Blanker(&self.keyring)
    }

    /// The proof in the header of this name, or without one, in the query or the body.
    pub fn proof<'a>(&'a self, header: Option<&'a str>) -> Proof<'a> {
        Proof { keyring: &self.keyring, header }
    }

    /// Whether senders bring a token that only its issuer can make, so that a blanked one is gone for good.
    pub fn takes_issued_tokens(&self) -> bool {
        let common = self.keyring.scheme.common();
        common.is_bearer() && common.algorithm.is_asymmetric()
    }

    pub fn provider(&self) -> &str {
        &self.keyring.scheme.name
    }

    pub fn options(&self) -> &Options {
        &self.keyring.options
    }

    pub fn secret_labels(&self) -> &[String] {
        &self.labels
    }

    /// What `event_type` needs to find the type of this source's events.
    pub fn type_locator(&self) -> &str {
        &self.keyring.scheme.common().type_locator
    }

    /// Whether any of its events are known by fields, and not all by a hash or by nothing.
    pub fn has_ids(&self) -> bool {
        let mut identities = self.keyring.scheme.variants.iter().flat_map(|variant| variant.identities());
        identities.any(|identity| matches!(identity, Identity::Fields(_)))
    }

    /// Signs an event that may have no signature to renew, such as one that was imported.
    pub fn sign_stored(&self, request: &mut OwnedRequest, id: Option<&str>, now_ms: i64) -> Result<(), SignError> {
        self.signer().sign_again(request, now_ms).or_else(|_| {
            self.sampler().complete(id.unwrap_or("none"), request);
            self.signer().sign(request, now_ms)
        })
    }

    /// Whether the index knows this source's events by their ids. If not, an id counts only together with a body.
    pub fn keys_by_id_alone(&self) -> bool {
        self.keyring.scheme.variants.iter().all(|variant| {
            !variant
                .identities()
                .any(|identity| matches!(identity, Identity::Fields(places) if variant.has_unsigned_id(places)))
        })
    }

    /// Whether an event or a handshake may come by this method.
    pub fn allows_method(&self, method: &str) -> bool {
        self.brings_events(method) || self.handshakes().iter().any(|handshake| handshake.method.as_str() == method)
    }

    /// What the provider must be told about a stored event, if not the usual JSON.
    pub fn required_reply(&self) -> Option<&Reply> {
        self.reply.as_ref()
    }

    /// Whether the reply would be shown to a person, as it is for Slack's commands and interactions.
    pub fn shows_reply(&self, request: &Request) -> bool {
        self.keyring.scheme.common().empty_reply_when.as_ref().is_some_and(|when| when.holds(request))
    }

    /// After `Verified`, `found` holds at least one event.
    pub fn examine(&self, request: &Request, now_ms: i64, found: &mut Found) -> Outcome {
        found.start(request);
        if let Some(handshake) = self.handshake_for(request, false) {
            let keys = self.keyring.variants().flat_map(|(_, prepared)| prepared.live_keys(now_ms));
            return self.answer(handshake, request, keys.min_by_key(|timed| timed.secret).map(|timed| &timed.key));
        }
        let fetched = self.fetched.as_ref().map(|keys| keys.keys_for(self.keyring.scheme.common(), request, now_ms));
        let fetched = match fetched.transpose() {
            Ok(keys) => keys.unwrap_or_default(),
            Err(outcome) => return outcome,
        };
        let mut furthest = Reason::SignatureMissing;
        for (variant, prepared) in self.keyring.variants() {
            let attempt = Attempt {
                variant,
                prepared,
                fetched: &fetched,
                decryption_keys: &self.keyring.decryption_keys,
                options: self.options(),
                now_ms,
                checks_time: true,
            };
            let secret = match attempt.verify(request, found) {
                Ok(secret) => secret,
                Err(failure) => {
                    furthest = furthest.max(failure.reason());
                    continue;
                }
            };
            if let Some(handshake) = self.handshake_for(request, true) {
                found.clear();
                return self.answer(handshake, request, prepared.key_of(secret).map(|timed| &timed.key));
            }
            if !self.brings_events(request.method) {
                break;
            }
            if let Cow::Owned(body) = self.blanker().body(found.body(request.body)) {
                found.rewritten_body = Some(body);
            }
            found.identify(variant, request);
            return Outcome::Verified { secret };
        }
        found.clear();
        Outcome::Rejected(furthest)
    }

    /// Finds the events that a request would bring if it were authentic, as `examine` does. Nothing is verified.
    ///
    /// It fails with what the request lacks, if the events' identity depends on that. `found` has them even then.
    pub fn identify(&self, request: &Request, found: &mut Found) -> Result<(), Unidentifiable> {
        let scheme = &self.keyring.scheme;
        let suited = || scheme.variants.iter().filter(|variant| variant.would_sign(request));
        let used = suited().find(|variant| variant.signs_items() || variant.signature.get(request).is_some());
        // An exported event is one item, without the batch that it came in.
        let of_item = || scheme.variants.iter().find(|it| it.signs_items() && it.signature.is_filled(request));
        let variant = used.or_else(of_item).or_else(|| suited().next()).unwrap_or(scheme.common());
        found.identify_unverified(variant, request, self.options()).map_err(Unidentifiable)
    }

    /// The id and the type that the first event of a request claims. Nothing has been verified.
    pub fn claimed_id_and_type(&self, request: &Request) -> (Option<String>, Option<String>) {
        let mut found = Found::default();
        _ = self.identify(request, &mut found);
        let Some(item) = found.items().next() else { return (None, None) };
        let kind = locate(self.type_locator(), &Request { body: &request.body[item.body], ..*request });
        (item.id.map(str::to_owned), kind)
    }

    fn brings_events(&self, method: &str) -> bool {
        method == "POST" || (method == "GET" && self.keyring.scheme.common().allow_get)
    }

    fn handshakes(&self) -> &[Handshake] {
        &self.keyring.scheme.common().handshakes
    }

    fn handshake_for(&self, request: &Request, signed: bool) -> Option<&Handshake> {
        self.handshakes().iter().find(|handshake| handshake.signed == signed && handshake.matches(request))
    }

    fn answer(&self, handshake: &Handshake, request: &Request, key: Option<&PreparedKey>) -> Outcome {
        let reply = handshake.reply(request, key, self.options());
        reply.map_or(Outcome::Rejected(Reason::SignatureMismatch), Outcome::Handshake)
    }

    /// Whether `examine` can answer `NeedsCertificate`.
    pub fn fetches_certificates(&self) -> bool {
        self.fetched.is_some()
    }

    /// Whether no sender can have made this URL up: it is in the config, or has served keys before.
    pub fn is_known_key_url(&self, url: &str) -> bool {
        self.keyring.scheme.common().jwks_url.as_deref() == Some(url)
            || self.fetched.as_ref().is_some_and(|keys| keys.has(url))
    }

    /// Remembers what was fetched, over verified HTTPS, from the URL in a `NeedsCertificate`.
    pub fn add_certificate(&self, url: &str, content: &[u8], now_ms: i64) -> Result<(), CertificateError> {
        self.fetched.as_ref().map_or(Ok(()), |keys| keys.add(self.keyring.scheme.common(), url, content, now_ms))
    }

    /// Counts a delivery that has verified. It writes at most once a second, so that shards do not contend, unless an
    /// identity's field is missing.
    pub fn note_delivery(&self, secret: usize, found: &Found, now_ms: i64) {
        let last = &self.last_matched[secret];
        if last.load(Relaxed) < now_ms / 1000 {
            last.fetch_max(now_ms / 1000, Relaxed);
        }
        let fallbacks = found.items().filter(|item| item.lacks_id_field).count();
        if fallbacks > 0 {
            self.identity_fallbacks.fetch_add(fallbacks as u64, Relaxed);
        }
    }

    /// How many events lacked a field of their identity, since the server started or the identity was changed.
    pub fn identity_fallbacks(&self) -> u64 {
        self.identity_fallbacks.load(Relaxed)
    }

    pub fn secret_statuses(&self) -> Vec<SecretStatus> {
        let time = |seconds: i64| Timestamp::from_second(seconds).ok().filter(|_| seconds > 0);
        let statuses = self.labels.iter().zip(&self.last_matched).enumerate();
        Vec::from_iter(statuses.map(|(index, (label, last))| SecretStatus {
            label: label.clone(),
            until: self.keyring.variants().find_map(|(_, prepared)| prepared.key_of(index)?.until).and_then(time),
            last_matched_at: time(last.load(Relaxed)),
        }))
    }

    /// Takes over what the same source learnt before a reload. A secret is known by its text, wherever it now stands.
    pub fn inherit(&self, earlier: &Self) {
        fn text_of(verifier: &Verifier, index: usize) -> Option<&String> {
            verifier.keyring.secrets.get(index).map(|secret| &secret.text)
        }
        for (index, last) in self.last_matched.iter().enumerate() {
            let is_same = |&other: &usize| text_of(earlier, other) == text_of(self, index);
            if let Some(other) = (0..earlier.last_matched.len()).find(is_same) {
                last.store(earlier.last_matched[other].load(Relaxed), Relaxed);
            }
        }
        let common = self.keyring.scheme.common();
        let earlier_common = earlier.keyring.scheme.common();
        if let (Some(keys), Some(known)) = (&self.fetched, &earlier.fetched)
            && common.algorithm == earlier_common.algorithm
        {
            keys.copy_from(known);
        }
        if common.identities().eq(earlier_common.identities()) {
            self.identity_fallbacks.store(earlier.identity_fallbacks(), Relaxed);
        }
    }
}

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Verifier").field("provider", &self.provider()).field("secrets", &self.labels).finish()
    }
}
