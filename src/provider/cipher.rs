//! Bodies that are encrypted with AES-256-GCM, wholly or in one field.

use super::encoding::Encoding;
use super::json;
use super::place::Place;
use crate::http::{OwnedRequest, Request};
use ring::aead::{Aad, LessSafeKey, NONCE_LEN, Nonce};
use ring::rand::{SecureRandom, SystemRandom};
use serde::Deserialize;

/// In a stored body, the plain text stands under this key, beside where the ciphertext was.
const PLAIN_KEY: &str = "plaintext";

/// Where the parts of an encrypted body are.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Encryption {
    /// A JSON pointer. Without one, the whole body is the ciphertext.
    pub ciphertext: Option<String>,
    /// Of the ciphertext.
    #[serde(default)]
    encoding: Encoding,
    nonce: Place,
    #[serde(default)]
    nonce_encoding: Encoding,
    associated_data: Option<Place>,
}

impl Encryption {
    /// The plain text. `tag` is empty where the ciphertext ends in it.
    pub fn open(&self, key: &LessSafeKey, request: &Request, tag: &[u8]) -> Option<Vec<u8>> {
        let nonce = self.nonce_encoding.decoded(&self.nonce.get(request)?)?;
        let nonce = Nonce::try_assume_unique_for_key(&nonce).ok()?;
        let mut bytes = self.sealed_bytes(request.body, tag)?;
        let length = key.open_in_place(nonce, Aad::from(self.associated_data(request)), &mut bytes).ok()?.len();
        bytes.truncate(length);
        Some(bytes)
    }

    /// The body with its ciphertext emptied and the plain text added, as JSON if it is JSON.
    pub fn with_plain_text(&self, body: &[u8], plain: Vec<u8>) -> Option<Vec<u8>> {
        let plain = String::from_utf8(plain).ok()?;
        let value = if json::is_valid(plain.as_bytes()) { plain } else { serde_json::to_string(&plain).ok()? };
        let mut body = body.to_vec();
        json::set(&mut body, self.ciphertext.as_ref()?, "")?;
        json::set_raw(&mut body, &self.plain_pointer()?, value)?;
        Some(body)
    }

    /// Encrypts the whole body, and returns the tag.
    pub fn seal_body(&self, key: &LessSafeKey, request: &mut OwnedRequest) -> Option<Vec<u8>> {
        let mut bytes = std::mem::take(&mut request.body);
        if self.ciphertext.is_some() {
            request.body = b"{}".into();
        }
        let tag = self.seal(key, request, &mut bytes)?;
        self.put_ciphertext(request, &bytes)?;
        Some(tag)
    }

    /// Undoes [`Self::with_plain_text`], under a new nonce. A body without plain text is left as it is.
    pub fn seal_field(&self, key: &LessSafeKey, request: &mut OwnedRequest) -> Option<()> {
        let Some(mut bytes) = json::take(&mut request.body, &self.plain_pointer()?) else { return Some(()) };
        let mut tag = self.seal(key, request, &mut bytes)?;
        bytes.append(&mut tag);
        self.put_ciphertext(request, &bytes)
    }

    fn seal(&self, key: &LessSafeKey, request: &mut OwnedRequest, bytes: &mut [u8]) -> Option<Vec<u8>> {
        let mut nonce = [0; NONCE_LEN];
        SystemRandom::new().fill(&mut nonce).ok()?;
        if self.nonce_encoding == Encoding::Text {
            nonce = *Encoding::Base64url.encode(&nonce).as_bytes().first_chunk()?;
        }
        self.nonce.set(request, &self.nonce_encoding.encode(&nonce))?;
        let data = Aad::from(request.with_borrowed(|request| self.associated_data(request)));
        Some(key.seal_in_place_separate_tag(Nonce::assume_unique_for_key(nonce), data, bytes).ok()?.as_ref().into())
    }

    fn put_ciphertext(&self, request: &mut OwnedRequest, bytes: &[u8]) -> Option<()> {
        let text = self.encoding.encode(bytes);
        match &self.ciphertext {
            Some(pointer) => json::set(&mut request.body, pointer, &text)?,
            None => request.body = text.into(),
        }
        Some(())
    }

    /// The decoded ciphertext, followed by the tag.
    fn sealed_bytes(&self, body: &[u8], tag: &[u8]) -> Option<Vec<u8>> {
        let text = match &self.ciphertext {
            Some(pointer) => json::json_value(body, pointer)?,
            None => body.trim_ascii().into(),
        };
        let mut bytes = Vec::with_capacity(text.len() + tag.len());
        self.encoding.decode(&text, &mut bytes)?;
        bytes.extend_from_slice(tag);
        Some(bytes)
    }

    fn associated_data(&self, request: &Request) -> Vec<u8> {
        self.associated_data.as_ref().and_then(|place| place.get(request)).unwrap_or_default().into_owned()
    }

    fn plain_pointer(&self) -> Option<String> {
        Some(format!("{}/{PLAIN_KEY}", self.ciphertext.as_ref()?.rsplit_once('/')?.0))
    }
}
