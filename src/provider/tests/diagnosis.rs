//! Each cause is named when it is the cause, and only then. The senders here sign by hand.

use super::*;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine};
use ring::hmac;
use std::io::Write;

const KEY: &str = "whsec_c2VjcmV0LWtleS1tYXRlcmlhbC0x";
const LIVE_KEY: &str = "whsec_bGl2ZS1rZXktbWF0ZXJpYWwtMjIy";
const TIME: &str = "1800000000";
const BODY: &str = r#"{"id":"evt_1","amount":1.0,"note":"café – a/b <i>","list":[1,{}],"big":12345678901234567890}"#;
const INDENTED: &str = "{\n  \"id\": \"evt_1\",\n  \"amount\": 1.0,\n  \"note\": \"café – a/b <i>\",\n  \"list\": [\n    \
                        1,\n    {}\n  ],\n  \"big\": 12345678901234567890\n}";

fn mac(algorithm: hmac::Algorithm, key: impl AsRef<[u8]>, message: impl AsRef<[u8]>) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(algorithm, key.as_ref()), message.as_ref()).as_ref().into()
}

fn hex_mac(key: impl AsRef<[u8]>, message: impl AsRef<[u8]>) -> String {
    hex::encode(mac(hmac::HMAC_SHA256, key, message))
}

/// Stripe's header for `signed`, on a request with the body `sent`.
fn stripe(key: impl AsRef<[u8]>, time: &str, signed: impl AsRef<[u8]>, sent: impl AsRef<[u8]>) -> OwnedRequest {
    let signature = hex_mac(key, [time.as_bytes(), b".", signed.as_ref()].concat());
    request(&[("Stripe-Signature", &format!("t={time},v1={signature}"))], sent)
}

fn stripe_over(message: String) -> OwnedRequest {
    request(&[("Stripe-Signature", &format!("t={TIME},v1={}", hex_mac(KEY, message)))], BODY)
}

fn github(signature: String) -> OwnedRequest {
    request(&[("X-Hub-Signature-256", &signature)], BODY)
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Beside a source `live`. Whatever the outcome, it must be safe to publish.
fn diagnose_with(verifier: &Verifier, request: &OwnedRequest, effort: Effort) -> Diagnosis {
    let live = with_secret("stripe", LIVE_KEY);
    let diagnosis = request.with_borrowed(|request| {
        let others = vec![("live", &live)];
        Case { request: *request, verifier, others, now_ms: NOW_MS, gzipped: None }.diagnose(effort)
    });
    let json = serde_json::to_string(&diagnosis).unwrap();
    assert_eq!(serde_json::from_str::<Diagnosis>(&json).unwrap(), diagnosis);
    let output = format!("{diagnosis}{json}");
    assert!(!output.contains(|c: char| c.is_control() && c != '\n'), "{output:?}");
    let mut private = Vec::from([&KEY[6..], &LIVE_KEY[6..], SECRET].map(String::from));
    let mut resigned = request.clone();
    if verifier.signer().sign(&mut resigned, NOW_MS).is_ok() {
        let is_signature = |name: &str| name.to_lowercase().contains("sig") && !name.ends_with("Timestamp");
        let signatures = resigned.headers.iter().filter(|(name, _)| is_signature(name));
        let signatures = signatures.map(|(_, value)| String::from_utf8_lossy(value).into_owned());
        private.extend(signatures.map(|value| value[value.len().saturating_sub(20)..].to_owned()));
    }
    private.iter().for_each(|text| assert!(!output.contains(text), "{text} is in {output}"));
    diagnosis
}

fn diagnose(verifier: &Verifier, request: &OwnedRequest) -> Diagnosis {
    diagnose_with(verifier, request, Effort::Normal)
}

#[track_caller]
fn assert_causes(verifier: &Verifier, request: OwnedRequest, expected: &str) -> String {
    let diagnosis = diagnose(verifier, &request);
    let mut causes = Vec::from_iter(diagnosis.causes.iter().map(Cause::to_string));
    causes.sort();
    assert_eq!((diagnosis.verdict, &*causes.join(" ")), (Decision::Reject, expected), "{diagnosis}");
    assert_eq!(diagnosis.remaining.is_empty(), !expected.is_empty(), "{diagnosis}");
    diagnosis.to_string()
}

#[track_caller]
fn assert_stripe(request: OwnedRequest, expected: &str) -> String {
    assert_causes(&with_secret("stripe", KEY), request, expected)
}

#[test]
fn every_presets_sample_is_accepted_and_its_forgery_is_not_explained_away() {
    for name in preset_names() {
        let verifier = verifier(name);
        let mut request = signed_sample(&verifier, "one");
        let diagnosis = diagnose(&verifier, &request);
        assert_eq!((diagnosis.verdict, diagnosis.reason, diagnosis.causes), (Decision::Accept, None, vec![]), "{name}");
        verifier.signer().forge(&mut request, NOW_MS).unwrap();
        let diagnosis = diagnose_with(&verifier, &request, Effort::Quick);
        assert_eq!((diagnosis.reason.as_deref(), diagnosis.causes), (Some("signature_mismatch"), vec![]), "{name}");
    }
}

#[test]
fn the_steps_show_the_bytes_the_key_and_the_age() {
    let text = diagnose(&with_secret("stripe", KEY), &stripe(KEY, "1799999990", "{}", "{}")).to_string();
    for part in [
        "2 bytes, SHA-256 44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a",
        r#"header:Stripe-Signature, HMAC-SHA256 in hex after "v1=": 1 found"#,
        r#""1799999990", 10 s old"#,
        r#""{timestamp}.{body}", here "1799999990." + the body: 13 bytes"#,
        "literal:1: the whole secret, as text",
    ] {
        assert!(text.contains(part), "{part} is not in {text}");
    }
}

#[test]
fn key_encoding() {
    for key in [KEY[6..].into(), BASE64_STANDARD.decode(&KEY[6..]).unwrap()] {
        assert_stripe(stripe(key, TIME, BODY, BODY), "key_encoding");
    }
    assert_causes(&with_secret("stripe", &KEY[6..]), stripe(KEY, TIME, BODY, BODY), "key_encoding");
    assert_causes(&verifier("stripe"), stripe(hex::decode(SECRET).unwrap(), TIME, BODY, BODY), "key_encoding");

    let signature = BASE64_STANDARD.encode(mac(hmac::HMAC_SHA256, KEY, format!("m1.{TIME}.{BODY}")));
    let headers = [("svix-id", "m1"), ("svix-timestamp", TIME), ("svix-signature", &format!("v1,{signature}"))];
    assert_causes(&with_secret("standard-webhooks", KEY), request(&headers, BODY), "key_encoding");

    let body = r#"{"notificationItems":[{"NotificationRequestItem":{"additionalData":{"hmacSignature":"?"}}}]}"#;
    let body = body.replace('?', &BASE64_STANDARD.encode(mac(hmac::HMAC_SHA256, SECRET, ":::::::")));
    assert_causes(&verifier("adyen"), request(&[], body), "key_encoding");
}

#[test]
fn secret_whitespace() {
    for key in [format!("{KEY}\n"), format!("{KEY}\r\n"), format!(" {KEY}")] {
        assert_stripe(stripe(&key, TIME, BODY, BODY), "secret_whitespace");
        assert_causes(&with_secret("stripe", &key), stripe(KEY, TIME, BODY, BODY), "secret_whitespace");
    }
}

#[test]
fn other_source_secret() {
    assert!(assert_stripe(stripe(LIVE_KEY, TIME, BODY, BODY), "other_source_secret").contains("`live`"));
}

#[test]
fn wrong_provider() {
    let text = assert_stripe(github(format!("sha256={}", hex_mac(KEY, BODY))), "wrong_provider");
    assert!(text.contains(r#"provider = "github""#), "{text}");
    assert_causes(&verifier("stripe"), signed_sample(&verifier("adyen"), "one"), "wrong_provider");
}

#[test]
fn digest_encoding_signature_prefix_and_algorithm() {
    let source = with_secret("github", KEY);
    let digest = mac(hmac::HMAC_SHA256, KEY, BODY);
    for text in [BASE64_STANDARD.encode(&digest), BASE64_URL_SAFE.encode(&digest)] {
        assert_causes(&source, github(format!("sha256={text}")), "digest_encoding");
    }
    assert_causes(&source, github(format!("sha256={}", BASE64_STANDARD.encode(hex_mac(KEY, BODY)))), "digest_encoding");
    for prefix in ["", "v1=", "SHA256=", "sha256=sha256=", "HMAC "] {
        assert_causes(&source, github(format!("{prefix}{}", hex_mac(KEY, BODY))), "signature_prefix");
    }
    for algorithm in [hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, hmac::HMAC_SHA512] {
        assert_causes(&source, github(format!("sha256={}", hex::encode(mac(algorithm, KEY, BODY)))), "algorithm");
    }
}

#[test]
fn signed_string() {
    for before in ["", TIME, "1800000000:", "1800000000.0.", "2027-01-15T08:00:00Z."] {
        assert_stripe(stripe_over(format!("{before}{BODY}")), "signed_string");
    }
    assert!(assert_stripe(stripe_over(format!("{BODY}.{TIME}")), "signed_string").contains("{body}.{timestamp}"));
    let signature = format!("v0={}", hex_mac(KEY, format!("{TIME}:{BODY}")));
    let slack = request(&[("X-Slack-Signature", &signature), ("X-Slack-Request-Timestamp", TIME)], BODY);
    assert_causes(&with_secret("slack", KEY), slack, "signed_string");
}

#[test]
fn timestamp_unit() {
    for time in ["1800000000123", "1800000000.5", "1800000000000000", "2027-01-15T08:00:00Z"] {
        assert_stripe(stripe(KEY, time, BODY, BODY), "timestamp_unit");
    }
    assert_stripe(stripe_over(format!("{TIME}000.{BODY}")), "timestamp_unit");
}

#[test]
fn clock_skew() {
    assert!(assert_stripe(stripe(KEY, "1799996400", BODY, BODY), "clock_skew").contains("3600 s (1h) old"));
    assert!(assert_stripe(stripe(KEY, "1800000301", BODY, BODY), "clock_skew").contains("301 s (5m 1s) in the future"));
    for time in ["1", "5000000000", "-9223372036854775808"] {
        assert_stripe(stripe(KEY, time, BODY, BODY), "clock_skew");
    }
}

#[test]
fn json_reserialized() {
    let sorted = r#"{"amount":1.0,"big":12345678901234567890,"id":"evt_1","list":[1,{}],"note":"café – a/b <i>"}"#;
    let ascii = BODY.replace('é', "\\u00e9").replace('–', "\\u2013");
    let python = ascii.replace(',', ", ").replace(':', ": ");
    let go = BODY.replace('<', "\\u003c").replace('>', "\\u003e");
    for other in [INDENTED, &python, &ascii.replace('/', "\\/"), &go, sorted] {
        assert_stripe(stripe(KEY, TIME, other, BODY), "json_reserialized");
        if other != sorted {
            assert_stripe(stripe(KEY, TIME, BODY, other), "json_reserialized");
        }
    }
}

#[test]
fn trailing_newline_bom_line_endings_charset_and_base64_body() {
    let mojibake = String::from_iter(BODY.bytes().map(char::from));
    let windows_1252 =
        blanker::replace(&blanker::replace(BODY.as_bytes(), "é".as_bytes(), b"\xE9"), "–".as_bytes(), b"\x96");
    for (one, other, cause) in [
        (BODY, format!("{BODY}\n").into(), "trailing_newline"),
        (BODY, format!("{BODY}\r\n").into(), "trailing_newline"),
        (BODY, format!("\u{feff}{BODY}").into(), "bom"),
        (INDENTED, INDENTED.replace('\n', "\r\n").into(), "line_endings"),
        (BODY, mojibake.into(), "charset"),
        (BODY, windows_1252, "charset"),
        (BODY, BODY.encode_utf16().flat_map(u16::to_le_bytes).collect(), "charset"),
        (BODY, BASE64_STANDARD.encode(BODY).into(), "base64_body"),
    ] {
        assert_stripe(stripe(KEY, TIME, one, &other), cause);
        assert_stripe(stripe(KEY, TIME, &other, one), cause);
    }
}

#[test]
fn gzip_and_truncated() {
    assert_stripe(stripe(KEY, TIME, BODY, gzip(BODY.as_bytes())), "gzip");
    assert_stripe(stripe(KEY, TIME, BODY, &BODY[..20]), "truncated");
    let mut form = stripe(KEY, TIME, "a=1&b=2", "a=1");
    form.headers.push(("Content-Length".into(), "7".into()));
    assert_stripe(form, "truncated");
}

#[test]
fn signed_url() {
    for url in [&URL.replace("https", "http"), &format!("{URL}/"), "https://tunnel.example.net/hooks/in"] {
        let signature = BASE64_STANDARD.encode(mac(hmac::HMAC_SHA256, KEY, format!("{url}{BODY}")));
        let request = request(&[("X-Square-HmacSha256-Signature", &signature), ("Host", "tunnel.example.net")], BODY);
        assert!(assert_causes(&with_secret("square", KEY), request, "signed_url").contains(&format!("{url:?}")));
    }
}

#[test]
fn pairs() {
    let newline = format!("{BODY}\n");
    assert_stripe(stripe(&KEY[6..], TIME, BODY, &newline), "key_encoding trailing_newline");
    assert_stripe(stripe(format!("{LIVE_KEY}\n"), TIME, BODY, BODY), "other_source_secret secret_whitespace");
    assert_stripe(stripe(LIVE_KEY, TIME, INDENTED, BODY), "json_reserialized other_source_secret");
    assert_stripe(stripe(KEY, TIME, &newline, INDENTED), "json_reserialized trailing_newline");
    assert_stripe(stripe(KEY, TIME, BODY, BASE64_STANDARD.encode(gzip(BODY.as_bytes()))), "base64_body gzip");
    assert_stripe(stripe(KEY, "1799990000000", BODY, BODY), "clock_skew timestamp_unit");
    assert_stripe(stripe(KEY, "1799990000", BODY, &newline), "clock_skew trailing_newline");
    let source = with_secret("github", KEY);
    assert_causes(&source, stripe(LIVE_KEY, TIME, BODY, BODY), "other_source_secret wrong_provider");
    let sha1 = hex::encode(mac(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, KEY, BODY));
    assert_causes(&source, github(format!("sha1={sha1}")), "algorithm signature_prefix");
    assert_causes(&source, github(hex_mac(KEY, INDENTED)), "json_reserialized signature_prefix");
}

#[test]
fn when_nothing_fits_it_says_what_remains() {
    let rounded = BODY.replace("1.0", "1").replace("67890", "67000");
    for request in [stripe("another key", TIME, BODY, BODY), stripe(KEY, TIME, BODY, rounded)] {
        let text = assert_stripe(request, "");
        assert!(text.contains("No known cause makes") && text.contains("wrong secret") && text.contains("1.0 to 1"));
    }
    assert_stripe(stripe("another key", "1700000000", "{}", "{}"), "");
    assert!(assert_stripe(request(&[], BODY), "").contains("There is no header:Stripe-Signature"));
    assert!(assert_stripe(github(format!("sha256={}", hex_mac("another key", BODY))), "").contains("github"));

    let old = Secret { until: Some(NOW_MS / 1000), ..secret(KEY) };
    let rotated = Verifier::new(preset("stripe").unwrap(), &[secret(SECRET), old], options()).unwrap();
    assert!(assert_causes(&rotated, stripe(KEY, TIME, "{}", "{}"), "").contains("past its `until`"));

    let repeated = with_replaced(&signed_sample(&verifier("adyen"), "one"), r#""true""#, r#""true","success":"false""#);
    assert!(diagnose_with(&verifier("adyen"), &repeated, Effort::Quick).remaining[0].contains("repeats a key"));
}

#[test]
fn a_secret_or_an_escape_that_the_sender_sent_is_not_repeated() {
    let source = with_secret("standard-webhooks", KEY);
    let id = format!("\u{1b}[2J{KEY} {LIVE_KEY}");
    let headers = [("webhook-id", &*id), ("webhook-timestamp", TIME), ("webhook-signature", &format!("v1,{KEY}"))];
    assert!(assert_causes(&source, request(&headers, KEY), "").contains("<secret> <secret>"));
    assert_stripe(request(&[("Stripe-Signature", &format!("t={KEY},v1={KEY}"))], "{}"), "");
    assert_causes(
        &verifier("flutterwave"),
        request(&[("verif-hash", &format!("Key {SECRET}"))], "{}"),
        "signature_prefix",
    );
}

#[test]
fn a_large_body_stops_at_the_budget_and_says_so() {
    let source = with_secret("stripe", KEY);
    let body = "x".repeat(2 << 20);
    let diagnosis = diagnose_with(&source, &stripe("another key", TIME, &body, &body), Effort::Quick);
    assert!(diagnosis.cut_short && diagnosis.to_string().contains("time to try"));
    assert_eq!(diagnose_with(&source, &stripe(KEY, "1", &body, &body), Effort::Quick).causes, [Cause::ClockSkew]);
}
