//! Says why a request passes or fails.
//!
//! A cause is named only if undoing it makes the real engine verify the signature, or, for a body that was cut short,
//! if the request itself shows it. Nothing here holds a key or a signature, and a sender's text is escaped.
//! It is for operators: never show it to a sender.

mod body;
mod guess;
mod keys;
mod layout;
mod report;
mod search;
mod signature;
mod signed;
mod steps;
mod timing;

pub use report::{Cause, Decision, Diagnosis, Finding, Step};
pub use search::Effort;

use super::found::Found;
use super::json;
use super::outcome::{Outcome, Reason};
use super::scheme::Variant;
use super::signatures::for_each_entry;
use super::strict_json::MAX_BATCH_ITEMS;
use super::timestamp::TimestampPlace;
use super::verifier::Verifier;
use crate::http::Request;
use search::Search;

const MAX_QUOTED_BYTES: usize = 120;

/// One request, and all that its diagnosis may draw on.
pub struct Case<'a> {
    pub request: Request<'a>,
    pub verifier: &'a Verifier,
    /// The other sources, by name, whose secrets and schemes are tried too.
    pub others: Vec<(&'a str, &'a Verifier)>,
    /// When the request arrived.
    pub now_ms: i64,
    /// The body before its `Content-Encoding` was removed, where that is still known.
    pub gzipped: Option<&'a [u8]>,
}

impl Case<'_> {
    pub fn diagnose(&self, effort: Effort) -> Diagnosis {
        let mut found = Found::default();
        let outcome = self.verifier.examine(&self.request, self.now_ms, &mut found);
        let mut search = Search::new(self, effort);
        let closest = search.closest_start();
        let (verdict, reason) = match &outcome {
            Outcome::Verified { .. } | Outcome::Handshake(_) => (Decision::Accept, None),
            Outcome::Rejected(reason) => (Decision::Reject, Some(reason.as_str().to_owned())),
            Outcome::NeedsCertificate(_) => (Decision::Reject, Some("certificate_unavailable".to_owned())),
        };
        let mut findings = Vec::new();
        let mut remaining = Vec::new();
        if let Outcome::Rejected(reason) = outcome {
            if let Some((trial, undone)) = search.run() {
                findings = undone;
                timing::add_findings(self, &trial, &mut findings);
            } else if reason == Reason::SignatureMismatch
                || closest.variant.signature.is_in_body()
                || closest.keys.parses_body
            {
                findings.extend(body::truncation(&self.request));
            } else {
                findings.extend(signature::github_sha1_alone(self));
            }
            if findings.is_empty() {
                remaining = self.remaining(&closest, reason, search.ended_secret());
            }
        }
        Diagnosis {
            verdict,
            reason,
            causes: findings.iter().map(|finding| finding.cause).collect(),
            findings,
            remaining,
            cut_short: search.is_cut_short,
            age_seconds: timing::age_seconds(self, &closest.variant),
            steps: self.steps(&closest, &outcome, &found),
        }
    }

    /// A sender's text: short, printable and free of every source's secrets.
    fn quote(&self, text: &[u8]) -> String {
        let verifiers = self.others.iter().map(|(_, verifier)| *verifier).chain([self.verifier]);
        let text = verifiers.fold(text.to_vec(), |text, verifier| verifier.blanker().without_secrets(&text));
        match text.split_at_checked(MAX_QUOTED_BYTES) {
            Some((shown, [_, ..])) => format!("\"{}\"...", shown.escape_ascii()),
            _ => format!("\"{}\"", text.escape_ascii()),
        }
    }

    /// A URL's credentials and query can be secrets of their own.
    fn quote_url(&self, url: &str) -> String {
        let (base, query) = url.split_once('?').map_or((url, ""), |(base, _)| (base, "?..."));
        let (scheme, rest) = base.split_once("://").unwrap_or_default();
        let host_at = rest.split('/').next().and_then(|authority| authority.rfind('@')).map_or(0, |at| at + 1);
        self.quote(format!("{scheme}://{}{query}", &rest[host_at..]).as_bytes())
    }

    /// The fix for a sender whose scheme differs by this setting.
    fn fix_by_setting(&self, setting: &str) -> String {
        match self.verifier.provider() {
            "custom" => format!("Set {setting} in the source, or correct the sender."),
            provider => format!(
                "{provider} does not sign this way. Correct the sender, or describe its scheme with \
                 provider = \"custom\" and {setting}."
            ),
        }
    }
}

/// What one signature covers: the first item where each is signed, or else the whole request.
fn signed_unit<'a>(variant: &Variant, request: &Request<'a>) -> Request<'a> {
    let batch = variant.batch.as_ref().filter(|_| variant.signs_items());
    match batch.and_then(|batch| json::batch_items(request.body, batch, MAX_BATCH_ITEMS)) {
        Some(items) => Request { body: &request.body[items[0].clone()], ..*request },
        None => *request,
    }
}

/// The entries of the signature list, as sent.
fn entries(variant: &Variant, request: &Request) -> Vec<Vec<u8>> {
    let mut entries = Vec::new();
    for_each_entry(variant, &signed_unit(variant, request), |entry| entries.push(entry.into_owned()));
    entries
}

/// The timestamp as sent, even where no signature can be read.
fn timestamp(variant: &Variant, request: &Request) -> Option<Vec<u8>> {
    match variant.timestamp.as_ref()? {
        TimestampPlace::Own(place) => Some(place.get(&signed_unit(variant, request))?.into_owned()),
        TimestampPlace::Entry(prefix) => {
            entries(variant, request).iter().find_map(|entry| Some(entry.strip_prefix(prefix.as_bytes())?.to_vec()))
        }
    }
}

/// A value's word in the config and in JSON.
fn word(value: impl serde::Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|value| Some(value.as_str()?.to_owned())).unwrap_or_default()
}
