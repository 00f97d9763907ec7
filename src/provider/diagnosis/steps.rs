//! How a request was checked, and what is left to suspect when no known cause fits.

use super::guess::Trial;
use super::search::presets_by_header;
use super::timing::{age_in_words, age_seconds, unit_in_words};
use super::{Case, Step, entries, signed_unit, timestamp, word};
use crate::http::Request;
use crate::provider::attempt::Attempt;
use crate::provider::digest::sha256;
use crate::provider::encoding::KeyEncoding;
use crate::provider::jws::{self, Jws, JwsForm};
use crate::provider::key::{Algorithm, without_prefixes};
use crate::provider::locator::locate;
use crate::provider::options::meaning_of;
use crate::provider::outcome::Failure;
use crate::provider::place::Place;
use crate::provider::scheme::MAX_PARTLY_SIGNED_BYTES;
use crate::provider::signatures::{Signatures, compact_jws};
use crate::provider::template::{Inputs, Message, Part};
use crate::provider::timestamp::TimestampPlace;
use crate::provider::{Found, Outcome, Reason, Secret, Variant};
use jiff::Timestamp;

const WRONG_SECRET: &str = "A wrong secret: test against live, another endpoint's, the one that a provider's CLI \
                            prints for itself (`stripe listen`), or a rotation in progress. Or the request is forged.";
const REWRITTEN: &str = "If that secret verifies other deliveries: a body rewritten beyond repair on the way, such as \
                         1.0 to 1, a big integer rounded, or keys put in another order.";

impl Case<'_> {
    pub(super) fn steps(&self, closest: &Trial, outcome: &Outcome, found: &Found) -> Vec<Step> {
        let variant = &*closest.variant;
        let body = self.request.body;
        let mut steps = vec![Step::new("provider", self.verifier.provider())];
        steps.push(Step::new("body", format!("{} bytes, SHA-256 {}", body.len(), hex::encode(sha256(&[body])))));
        if let Outcome::Handshake(_) = outcome {
            steps.push(Step::new("handshake", "the provider is testing the endpoint; this is answered, not stored"));
            return steps;
        }
        steps.push(Step::new("signature", self.signature_step(variant)));
        steps.extend(self.timestamp_step(variant).map(|detail| Step::new("timestamp", detail)));
        let url = self.verifier.keyring.options.signed_url.as_ref().filter(|_| variant.signs_url());
        steps.extend(url.map(|url| Step::new("url", format!("{}, from signed_url", self.quote_url(url)))));
        steps.push(Step::new("signed", self.signed_step(variant)));
        steps.extend(
            self.verifier.keyring.secrets.iter().map(|secret| Step::new("key", self.key_step(variant, secret))),
        );
        match outcome {
            Outcome::Verified { secret } => {
                steps.push(Step::new("matched", self.verifier.secret_labels()[*secret].escape_debug().to_string()));
                let ids = Vec::from_iter(found.items().map(|item| item.id));
                let id = ids[0].map_or("none, so every delivery is stored".into(), |id| self.quote(id.as_bytes()));
                let more = if ids.len() > 1 { format!(", the first of {} events", ids.len()) } else { String::new() };
                steps.push(Step::new("identity", id + &more));
            }
            Outcome::NeedsCertificate(url) => {
                steps.push(Step::new(
                    "key",
                    format!(
                        "the {} at {}, which is not at hand",
                        if variant.jws.is_some() { "key set" } else { "certificate" },
                        self.quote_url(url)
                    ),
                ));
            }
            _ => {}
        }
        steps
    }

    fn signature_step(&self, variant: &Variant) -> String {
        if variant.jws.is_some() {
            let found = match compact_jws(variant, &self.request)
                .and_then(|text| Jws::parse(&text, variant.algorithm).map(drop))
            {
                Ok(()) => "1 found",
                Err(Failure::NoSignature) => "absent",
                Err(_) => "present, but not in that form",
            };
            let algorithm = jws::name_of(variant.algorithm).unwrap_or_default();
            return format!("{}, a JSON Web Signature with {algorithm}: {found}", variant.signature);
        }
        let form = match variant.algorithm {
            Algorithm::Token => "the secret itself".to_owned(),
            Algorithm::Aes256Gcm => format!("the tag of AES-256-GCM in {}", word(variant.encoding)),
            hash if hash.hmac().is_some() => {
                format!("HMAC-{} in {}", word(hash).to_uppercase(), word(variant.encoding))
            }
            algorithm => format!("{} in {}", word(algorithm), word(variant.encoding)),
        };
        let prefix = if variant.prefix.is_empty() { String::new() } else { format!(" after {:?}", variant.prefix) };
        let mut signatures = Signatures::default();
        let found = match signatures.read(variant, &signed_unit(variant, &self.request)) {
            Ok(_) => format!("{} found", signatures.iter().len()),
            Err(Failure::NoSignature) => "absent".into(),
            Err(_) if variant.algorithm == Algorithm::Token => "present, but not in that form".into(),
            Err(_) => {
                let lengths = entries(variant, &self.request).into_iter().take(4).map(|entry| entry.len().to_string());
                format!("present, but not in that form (entries of {} bytes)", Vec::from_iter(lengths).join(", "))
            }
        };
        format!("{}, {form}{prefix}: {found}", variant.signature)
    }

    fn timestamp_step(&self, variant: &Variant) -> Option<String> {
        let place = match variant.timestamp.as_ref()? {
            TimestampPlace::Entry(prefix) => format!("{prefix:?} in the signature"),
            TimestampPlace::Own(place) => place.to_string(),
        };
        let found = match (timestamp(variant, &self.request), age_seconds(self, variant)) {
            (None, _) => "absent".into(),
            (Some(_), None) => "present, but not in that form".into(),
            (Some(sent), Some(age)) => {
                let tolerance = self.verifier.keyring.options.tolerance.as_secs();
                format!("{}, {}; the tolerance is {tolerance} s", self.quote(&sent), age_in_words(age))
            }
        };
        Some(format!("{place}, in {}: {found}", unit_in_words(variant.timestamp_unit)))
    }

    fn signed_step(&self, variant: &Variant) -> String {
        let request = signed_unit(variant, &self.request);
        let template = format!("{:?}", variant.signed.to_string());
        let sent = timestamp(variant, &self.request).unwrap_or_default();
        let mut message = Message::default();
        if variant.signed.parts.is_empty() {
            let covered = match variant.jws {
                _ if variant.signs_body() => "the body",
                Some(_) if variant.has_event_in_token() => "the token's payload, which is the event",
                Some(_) => "the token's claims, and nothing of the body",
                None => "nothing",
            };
            return covered.into();
        } else if self.is_too_large(variant) {
            return format!("{template}, of a body that is too large to look into");
        }
        let inputs =
            Inputs { request: &request, fields: None, timestamp: &sent, options: &self.verifier.keyring.options };
        match variant.signed.fill(inputs, &mut message) {
            Ok(()) => {}
            Err(Failure::Absent(place)) => return format!("{template}, but {place} is absent"),
            Err(Failure::Misshapen { place, expected }) => return format!("{template}, but {place} is not {expected}"),
            Err(_) => return format!("{template}, but the source lacks a setting"),
        }
        let chunks @ [before, _, after] = message.signed_bytes(request.body).chunks;
        let length: usize = chunks.iter().map(|chunk| chunk.len()).sum();
        let summary = format!("{length} bytes, SHA-256 {}", hex::encode(sha256(&chunks)));
        // Fields of the body and the URL can be personal or secret.
        let is_private = |part: &Part| match part {
            Part::Literal(_) | Part::Body | Part::Setting(_) | Part::Crc32 => false,
            Part::Timestamp => age_seconds(self, variant).is_none(),
            Part::Value(Place::Header(name), _) => self.verifier.blanker().is_credential_header(name),
            _ => true,
        };
        if variant.signed.has(is_private) || variant.signed.parts == [Part::Body] {
            return format!("{template}: {summary}");
        }
        let quoted = |text: &[u8]| (!text.is_empty()).then(|| self.quote(text));
        let pieces = [quoted(before), variant.signs_body().then(|| "the body".into()), quoted(after)];
        format!("{template}, here {}: {summary}", Vec::from_iter(pieces.into_iter().flatten()).join(" + "))
    }

    fn key_step(&self, variant: &Variant, secret: &Secret) -> String {
        let prefix = &secret.text[..secret.text.len() - without_prefixes(&secret.text, &variant.key_prefix.0).len()];
        let part = if prefix.is_empty() { "the whole secret".into() } else { format!("what follows {prefix:?}") };
        let how = match variant.key_encoding {
            _ if variant.certificate_chain.is_some() => "a root certificate or a public key".into(),
            _ if variant.algorithm.is_asymmetric() => "a public key".into(),
            KeyEncoding::Text => format!("{part}, as text"),
            KeyEncoding::Sha1 => format!("the SHA-1 of {part}"),
            KeyEncoding::Sha256 => format!("the SHA-256 of {part}"),
            encoding => format!("{part}, decoded from {}", word(encoding)),
        };
        let end = secret.until.and_then(|until| Timestamp::from_second(until).ok()).map(|until| {
            format!("; {} {until}", if until.as_millisecond() <= self.now_ms { "ended" } else { "until" })
        });
        format!("{}: {how}{}", secret.label.escape_debug(), end.unwrap_or_default())
    }

    fn is_too_large(&self, variant: &Variant) -> bool {
        variant.parses_body() && self.request.body.len() > MAX_PARTLY_SIGNED_BYTES
    }

    pub(super) fn remaining(&self, closest: &Trial, reason: Reason, ended: Option<Secret>) -> Vec<String> {
        let variant = &*closest.variant;
        let request = &self.request;
        if let Some(secret) = ended {
            let label = secret.label.escape_debug();
            return vec![format!("{label} signed it, but is past its `until`. Extend that, or finish the rotation.")];
        }
        if let Some(words) = self.failure(closest).and_then(|failure| self.failure_in_words(variant, failure)) {
            return vec![words];
        }
        if self.verifier.keyring.scheme.needs_verify_token() && request.method != "POST" {
            return vec!["This is a handshake, and its token is not the source's `verify_token`.".into()];
        }
        let mut remaining = match reason {
            Reason::SignatureMissing => vec![format!(
                "There is no {}. The webhook may have no secret at the provider, a proxy may drop it, or the sender \
                 is someone else.",
                variant.signature
            )],
            Reason::SignatureMalformed if variant.certificate_url.is_some() => {
                vec!["The certificate's URL is absent, or is not on one of PayPal's API hosts.".into()]
            }
            _ => vec![WRONG_SECRET.into(), REWRITTEN.into()],
        };
        if reason == Reason::SignatureMismatch {
            let is_inflated = self.gzipped.is_none() && request.header("content-encoding").is_some();
            let more = [
                (variant.signs_url(), "A `signed_url` that is not the URL which the provider has."),
                (variant.signed.parts.contains(&Part::Path), "A path that a proxy has changed: set `signed_url`."),
                (is_inflated, "A signature over the gzipped bytes, which were inflated on arrival."),
            ];
            remaining.extend(more.iter().filter(|(applies, _)| *applies).map(|(_, text)| (*text).to_owned()));
            remaining
                .extend(variant.signed.settings().map(|name| format!("A `{name}` that is not {}.", meaning_of(name))));
        }
        let lookalikes = Vec::from_iter(presets_by_header(request));
        if reason == Reason::SignatureMissing && !lookalikes.is_empty() {
            let providers = lookalikes.join(" or ");
            remaining.push(format!("It has the signature header of {providers}, but no secret here verifies that."));
        }
        remaining
    }

    /// Why the closest variant refuses the request.
    fn failure(&self, closest: &Trial) -> Option<Failure> {
        let keyring = &self.verifier.keyring;
        let fetched = self
            .verifier
            .fetched
            .as_ref()
            .and_then(|keys| keys.keys_for(keyring.scheme.common(), &self.request, self.now_ms).ok());
        let attempt = Attempt {
            variant: &closest.variant,
            prepared: &closest.keys,
            fetched: fetched.as_deref().unwrap_or_default(),
            decryption_keys: &keyring.decryption_keys,
            options: &keyring.options,
            now_ms: self.now_ms,
            checks_time: true,
        };
        attempt.verify(&self.request, &mut Found::default()).err()
    }

    /// `None` for a failure that has many possible causes.
    fn failure_in_words(&self, variant: &Variant, failure: Failure) -> Option<String> {
        Some(match failure {
            Failure::NoSignature | Failure::Mismatch | Failure::Stale => return None,
            Failure::TooLarge => {
                "Where only some fields are signed, a body may have at most 1 MiB, and a form 4,096 fields.".into()
            }
            Failure::UnreadableSignature => {
                "The signature is not in this provider's form: something on the way changed it, or it is another's."
                    .into()
            }
            Failure::UnreadableTimestamp => "The timestamp is absent or unreadable: a proxy may drop it.".into(),
            Failure::Absent(place) => format!("There is no {place}, which is signed: a proxy may drop it."),
            Failure::Ambiguous => {
                "Only some fields are signed, and the request repeats a key or is not plain JSON, so a \
                                   consumer could read a value that was not verified."
                    .into()
            }
            Failure::Misshapen { place, expected } => format!(
                "{place} is signed, and the provider always makes it {expected}. Here it is not, so someone may have \
                 changed its meaning and kept the signature."
            ),
            Failure::Unset(setting) => {
                format!("This kind of signature needs `{setting}`: set it to {}.", meaning_of(setting))
            }
            Failure::ForeignAlgorithm => format!(
                "The token's header names another algorithm than {}, or a critical extension. hooklog takes the \
                 algorithm from the config alone.",
                jws::name_of(variant.algorithm).unwrap_or_default()
            ),
            Failure::UntrustedChain => {
                "The token's certificates do not lead to a root in `secrets`, were not valid when it \
                                        was signed, or are not the provider's signing certificates."
                    .into()
            }
            Failure::Unmet(locator) => {
                let claims = compact_jws(variant, &self.request).ok().and_then(|token| jws::payload_of(&token));
                let in_claims = claims
                    .filter(|_| variant.jws == Some(JwsForm::Token))
                    .and_then(|body| locate(&locator, &Request { body: &body, ..self.request }));
                let found = in_claims.or_else(|| locate(&locator, &self.request));
                let found = found.map_or("absent".into(), |value| self.quote(value.as_bytes()));
                let place = locator.split('|').next().unwrap_or_default().trim_start_matches("text:");
                format!(
                    "The signature holds, but {place} is {found}, which is not what this source requires. It is \
                     another customer's or another environment's event, or the source's setting is wrong."
                )
            }
            Failure::Undecryptable => "The signature holds, but no key in `decryption_keys` opens the event.".into(),
            Failure::Expired => {
                "The token is past its `exp`, or before its `nbf`. Check both clocks (`timedatectl`). For a \
                                 request that was saved earlier, give `explain` its arrival time with --at."
                    .into()
            }
        })
    }
}
