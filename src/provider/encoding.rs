//! How signatures and secrets are written as text.

use super::blocks::has_any;
use super::digest::sha256;
use base64::Engine;
use base64::alphabet;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode, utf8_percent_encode};
use ring::digest;
use serde::{Deserialize, Serialize};

/// Reads a key as the providers' libraries do, which ignore spare bits in the last character.
const KEY_BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// How a signature is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Encoding {
    #[default]
    Hex,
    HexUpper,
    Base64,
    Base64url,
    /// The hex text, in base64.
    Base64Hex,
    /// Base64, percent-encoded.
    Base64Percent,
    /// As it is, for a token.
    Text,
}

impl Encoding {
    /// Appends the decoded bytes. Hex may be in either case, and base64 may lack its padding.
    pub fn decode(self, text: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let unpadded = text.strip_suffix(b"==").or(text.strip_suffix(b"=")).unwrap_or(text);
        match self {
            Self::Hex | Self::HexUpper => decode_hex(text, out),
            Self::Base64 => STANDARD_NO_PAD.decode_vec(unpadded, out).ok(),
            Self::Base64url => URL_SAFE_NO_PAD.decode_vec(unpadded, out).ok(),
            Self::Base64Hex => Self::Hex.decode(&STANDARD_NO_PAD.decode(unpadded).ok()?, out),
            Self::Base64Percent => Self::Base64.decode(&Vec::from_iter(percent_decode(text)), out),
            Self::Text => {
                out.extend_from_slice(text);
                Some(())
            }
        }
    }

    pub fn decoded(self, text: &[u8]) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        self.decode(text, &mut bytes)?;
        Some(bytes)
    }

    pub fn encode(self, bytes: &[u8]) -> String {
        match self {
            Self::Hex => hex::encode(bytes),
            Self::HexUpper => hex::encode_upper(bytes),
            Self::Base64 => STANDARD.encode(bytes),
            Self::Base64url => URL_SAFE_NO_PAD.encode(bytes),
            Self::Base64Hex => STANDARD.encode(hex::encode(bytes)),
            Self::Base64Percent => utf8_percent_encode(&STANDARD.encode(bytes), NON_ALPHANUMERIC).to_string(),
            Self::Text => String::from_utf8_lossy(bytes).into_owned(),
        }
    }
}

/// `hex::decode` branches on each digit, which for random digits costs 4 ns each. This compiles to vector instructions.
fn decode_hex(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (pairs, []) = text.as_chunks() else { return None };
    let value = |digit: u8| (digit & 0xF) + 9 * (digit >> 6);
    (!has_any(text, |byte| !byte.is_ascii_hexdigit()))
        .then(|| out.extend(pairs.iter().map(|&[high, low]| value(high) << 4 | value(low))))
}

/// How a secret's text becomes key bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum KeyEncoding {
    #[default]
    Text,
    Hex,
    Base64,
    Base64url,
    /// The SHA-1 of the text.
    Sha1,
    /// The SHA-256 of the text.
    Sha256,
    /// The text with HTML's special-character entities decoded.
    Html,
}

impl KeyEncoding {
    /// Fails with what is wrong with the secret.
    pub fn decode(self, text: &str) -> Result<Vec<u8>, &'static str> {
        let encoded = text.trim().as_bytes();
        let decoded = match self {
            Self::Text => Ok(text.into()),
            Self::Hex => hex::decode(encoded).map_err(|error| match error {
                hex::FromHexError::OddLength if encoded.iter().all(u8::is_ascii_hexdigit) => {
                    "has an odd number of hex digits, so a part of it is missing"
                }
                _ => "is not hex, as this provider's keys are",
            }),
            Self::Base64 => KEY_BASE64.decode(encoded).map_err(|_| "is not base64, as this provider's keys are"),
            Self::Base64url => {
                Encoding::Base64url.decoded(encoded).ok_or("is not base64url, as this provider's keys are")
            }
            Self::Sha1 => Ok(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, text.as_bytes()).as_ref().into()),
            Self::Sha256 => Ok(sha256(&[text.as_bytes()]).into()),
            Self::Html => {
                let entities = [("&lt;", "<"), ("&gt;", ">"), ("&quot;", "\""), ("&#039;", "'"), ("&amp;", "&")];
                Ok(entities.iter().fold(text.to_owned(), |text, (entity, plain)| text.replace(entity, plain)).into())
            }
        };
        decoded
            .map_err(|problem| if text.contains(['"', '\'']) { "has quotes, which are no part of it" } else { problem })
    }
}

#[cfg(test)]
mod tests {
    use super::Encoding;

    #[test]
    fn hex_is_decoded_as_the_hex_crate_does_it() {
        let pairs = (0..=u16::MAX).map(|pair| pair.to_be_bytes().to_vec());
        for text in pairs.chain([Vec::new(), b"abc".into(), b"0123456789abcdefABCDEF".repeat(9)]) {
            assert_eq!(Encoding::Hex.decoded(&text), hex::decode(&text).ok(), "{text:?}");
        }
    }
}
