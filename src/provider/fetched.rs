//! The public keys that a source fetches instead of listing them: PayPal's certificates, and JSON Web Key Sets.
//!
//! This decides what to fetch and keeps what was fetched. A key is trusted because a fixed host served it over
//! verified HTTPS: a key set's URL is in the config, and a certificate's must be on one of PayPal's hosts.

use super::jws::Jws;
use super::key::PreparedKey;
use super::keyring::TimedKey;
use super::outcome::{Outcome, Reason};
use super::public_key::{PublicAlgorithm, PublicKey, der_of};
use super::scheme::Variant;
use super::signatures::{Signatures, compact_jws};
use crate::http::Request;
use parking_lot::RwLock;
use std::collections::VecDeque;
use std::sync::Arc;

const PAYPAL_HOSTS: [&str; 4] =
    ["api.paypal.com", "api-m.paypal.com", "api.sandbox.paypal.com", "api-m.sandbox.paypal.com"];
const PAYPAL_PATH: &str = "/v1/notifications/certs/";
const MAX_NAME_BYTES: usize = 128;
/// Of certificates, and of the keys in one set.
const MAX_KEYS: usize = 32;
/// A token that names no key is tried with the first of a set, which bounds what a forgery costs.
const MAX_TRIED_KEYS: usize = 4;
/// So that a key which its provider withdraws stops counting.
const CERTIFICATE_SECONDS: i64 = 24 * 60 * 60;
const KEY_SET_SECONDS: i64 = 60 * 60;
/// A token that names an unknown key has the set fetched again, but no more often than this.
const MIN_KEY_SET_AGE_SECONDS: i64 = 10;

#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
    #[error("it is not an RSA certificate in PEM form")]
    Unreadable,
    #[error("it has expired")]
    Expired,
    #[error("it is not a JSON Web Key Set with a key for this source's algorithm")]
    NoKey,
}

/// What has been fetched for one source, the newest first.
#[derive(Default)]
pub struct FetchedKeys(RwLock<VecDeque<Download>>);

#[derive(Clone)]
struct Download {
    url: String,
    at_seconds: i64,
    /// Each with its `kid`, if it has one.
    keys: Vec<(Option<String>, Arc<TimedKey>)>,
}

impl FetchedKeys {
    /// What an event's `verified_by` says of a fetched key.
    pub fn label(variant: &Variant) -> String {
        match variant.jwks_url.as_ref().and_then(|url| url.split('/').nth(2)) {
            Some(authority) => format!("jwks:{}", authority.rsplit('@').next().unwrap_or(authority)),
            None => "certificate:paypal".to_owned(),
        }
    }

    /// The keys that may have signed a request, or else what to do with the request.
    pub fn keys_for(&self, variant: &Variant, request: &Request, now_ms: i64) -> Result<Vec<Arc<TimedKey>>, Outcome> {
        let (url, kid) = wanted_key(variant, request).map_err(Outcome::Rejected)?;
        let downloads = self.0.read();
        let Some(download) = downloads.iter().find(|download| download.url == url) else {
            return Err(Outcome::NeedsCertificate(url));
        };
        let is_fresh = now_ms / 1000 - download.at_seconds < MIN_KEY_SET_AGE_SECONDS;
        let named = download.keys.iter().filter(|(name, _)| kid.is_none() || *name == kid);
        let keys = Vec::from_iter(named.take(MAX_TRIED_KEYS).map(|(_, key)| key.clone()));
        // The keys of one download expire together.
        match keys.first() {
            Some(key) if key.is_live(now_ms) => Ok(keys),
            None if is_fresh => Err(Outcome::Rejected(Reason::SignatureMismatch)),
            _ => Err(Outcome::NeedsCertificate(url)),
        }
    }

    pub fn has(&self, url: &str) -> bool {
        self.0.read().iter().any(|download| download.url == url)
    }

    pub fn copy_from(&self, other: &Self) {
        let downloads = other.0.read().clone();
        *self.0.write() = downloads;
    }

    pub fn add(&self, variant: &Variant, url: &str, content: &[u8], now_ms: i64) -> Result<(), CertificateError> {
        let now = now_ms / 1000;
        let timed = |key: PublicKey, until: i64| {
            Arc::new(TimedKey {
                key: PreparedKey::Public { key: key.into(), signs_digest: false },
                secret: 0,
                until: Some(until),
            })
        };
        let keys = match variant.jwks_url.as_ref().and(variant.algorithm.public(true)) {
            Some(algorithm) => {
                let keys = read_key_set(content, algorithm).ok_or(CertificateError::NoKey)?;
                keys.into_iter().map(|(kid, key)| (kid, timed(key, now + KEY_SET_SECONDS))).collect()
            }
            None => {
                let der = str::from_utf8(content).ok().and_then(der_of).ok_or(CertificateError::Unreadable)?;
                let key = PublicKey::from_certificate(PublicAlgorithm::RsaSha256, &der)
                    .ok_or(CertificateError::Unreadable)?;
                let not_after = key.not_after.filter(|&end| now < end).ok_or(CertificateError::Expired)?;
                vec![(None, timed(key, not_after.min(now + CERTIFICATE_SECONDS)))]
            }
        };
        let mut downloads = self.0.write();
        downloads.retain(|download| download.url != url);
        downloads.truncate(MAX_KEYS - 1);
        downloads.push_front(Download { url: url.to_owned(), at_seconds: now, keys });
        Ok(())
    }
}

/// The URL that has the request's key, and that key's name.
fn wanted_key(variant: &Variant, request: &Request) -> Result<(String, Option<String>), Reason> {
    if let Some(url) = &variant.jwks_url {
        let text = compact_jws(variant, request).map_err(|failure| failure.reason())?;
        let jws = Jws::parse(&text, variant.algorithm).map_err(|failure| failure.reason())?;
        return Ok((url.clone(), jws.header.kid));
    }
    Signatures::default().read(variant, request).map_err(|failure| failure.reason())?;
    let url = variant.certificate_url.as_ref().and_then(|place| place.get(request)).unwrap_or_default();
    let url = str::from_utf8(&url).ok().filter(|url| is_paypals(url)).ok_or(Reason::SignatureMalformed)?;
    Ok((url.to_owned(), None))
}

/// Passes over keys of other kinds. `None` if that leaves none.
fn read_key_set(json: &[u8], algorithm: PublicAlgorithm) -> Option<Vec<(Option<String>, PublicKey)>> {
    let set: serde_json::Value = serde_json::from_slice(json).ok()?;
    let signing_keys = set["keys"].as_array()?.iter().filter(|jwk| jwk["use"] != "enc");
    let keys = signing_keys
        .filter_map(|jwk| Some((jwk["kid"].as_str().map(str::to_owned), PublicKey::from_jwk(algorithm, jwk)?)));
    Some(Vec::from_iter(keys.take(MAX_KEYS))).filter(|keys| !keys.is_empty())
}

/// Matches the whole text, which leaves a URL parser nothing to read differently.
fn is_paypals(url: &str) -> bool {
    let name = PAYPAL_HOSTS
        .iter()
        .find_map(|host| url.strip_prefix("https://")?.strip_prefix(host)?.strip_prefix(PAYPAL_PATH));
    name.is_some_and(|name| {
        (1..=MAX_NAME_BYTES).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    })
}
