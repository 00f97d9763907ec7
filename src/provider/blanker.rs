//! Keeps credentials out of all that is stored or shown.

use super::form::form_value;
use super::json;
use super::key::{PreparedKey, without_prefixes};
use super::keyring::Keyring;
use super::place::{Place, with_query_value};
use std::borrow::Cow;

/// Blanked for every source, since a sender can be pointed at the wrong one. The last five hold a shared secret.
const CREDENTIAL_HEADERS: [&str; 8] = [
    "authorization",
    "cookie",
    "proxy-authorization",
    "flutterwave-signature",
    "verif-hash",
    "x-api-key",
    "x-callback-token",
    "x-gitlab-token",
];

/// A shorter secret, such as a placeholder, can turn up in a signature by chance.
const MIN_DISTINCT_SECRET_BYTES: usize = 12;

/// Knows which parts of a request hold one source's credentials, and what its secrets look like.
///
/// Its searches for secrets do not take constant time, so they are never part of a reply to a sender.
#[derive(Clone, Copy)]
pub struct Blanker<'a>(pub(super) &'a Keyring);

impl<'a> Blanker<'a> {
    /// Whether a header's value must be blanked before it is stored or shown.
    pub fn is_credential_header(self, name: &str) -> bool {
        CREDENTIAL_HEADERS.iter().any(|known| known.eq_ignore_ascii_case(name))
            || self.credential_places().any(|place| place.is_header(name))
    }

    /// The path and query, with the value of any credential emptied.
    pub fn target(self, target: &str) -> Cow<'_, str> {
        let Some((_, query)) = target.split_once('?') else { return target.into() };
        self.credential_places().fold(target.into(), |target, place| match place {
            Place::Query(name) if form_value(query.as_bytes(), name).is_some() => {
                with_query_value(&target, name, "").into()
            }
            _ => target,
        })
    }

    pub fn has_credential_in_body(self) -> bool {
        self.credential_places().any(Place::is_in_body)
    }

    /// The body with `""` and spaces in the place of any credential, so that its length stays the same.
    pub fn body(self, body: &[u8]) -> Cow<'_, [u8]> {
        let mut body = Cow::from(body);
        for place in self.credential_places() {
            if let Place::Json(pointer) = place
                && let Some(value) = json::find(&body, pointer).filter(|value| value.len() > 2)
            {
                let value = &mut body.to_mut()[value];
                value.fill(b' ');
                value[..2].fill(b'"');
            }
        }
        body
    }

    /// Whether a stored event of this source lacks what proved it, so that it cannot be verified again.
    pub fn alters_stored_proof(self) -> bool {
        let mut variants = self.0.scheme.variants.iter();
        variants.any(|variant| {
            variant.encrypted.is_some() || (variant.is_bearer() && !matches!(variant.signature, Place::Header(_)))
        })
    }

    /// Whether a value holds one of this source's secrets.
    pub fn reveals_secret(self, value: &[u8]) -> bool {
        self.secret_forms().iter().any(|secret| memchr::memmem::find(value, secret).is_some())
    }

    /// The value, with `<secret>` in the place of each of this source's secrets.
    pub fn without_secrets(self, value: &[u8]) -> Vec<u8> {
        self.secret_forms().iter().fold(value.to_vec(), |value, secret| replace(&value, secret, b"<secret>"))
    }

    /// The forms of this source's secrets that are too long to turn up by chance.
    pub fn distinct_secrets(self) -> impl Iterator<Item = Cow<'a, [u8]>> {
        self.secret_forms().into_iter().filter(|secret| secret.len() >= MIN_DISTINCT_SECRET_BYTES)
    }

    fn credential_places(self) -> impl Iterator<Item = &'a Place> {
        let scheme = &self.0.scheme;
        let bearers = scheme.variants.iter().filter(|variant| variant.is_bearer()).map(|variant| &variant.signature);
        bearers.chain(scheme.common().handshakes.iter().filter_map(|handshake| handshake.token.as_ref()))
    }

    /// Each secret as the config has it, then without its prefix, and as a token is sent.
    fn secret_forms(self) -> Vec<Cow<'a, [u8]>> {
        let Keyring { scheme, secrets, options, .. } = self.0;
        let all = secrets.iter().chain(&options.verify_token).chain(&options.decryption_keys);
        let bare = secrets.iter().map(|secret| without_prefixes(&secret.text, &scheme.common().key_prefix.0));
        let texts = all.map(|secret| &*secret.text).chain(bare).map(|text| Cow::from(text.as_bytes()));
        let tokens = self.0.variants().flat_map(|(variant, prepared)| {
            prepared.live_keys(i64::MIN).filter_map(|timed| match &timed.key {
                PreparedKey::Token(token) => Some(variant.encoding.encode(token).into_bytes().into()),
                _ => None,
            })
        });
        let mut forms = Vec::new();
        for form in texts.chain(tokens) {
            if !form.is_empty() && !forms.contains(&form) {
                forms.push(form);
            }
        }
        forms
    }
}

pub(super) fn replace(text: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut replaced = Vec::with_capacity(text.len());
    let mut copied = 0;
    for at in memchr::memmem::find_iter(text, old) {
        replaced.extend_from_slice(&text[copied..at]);
        replaced.extend_from_slice(new);
        copied = at + old.len();
    }
    replaced.extend_from_slice(&text[copied..]);
    replaced
}
