//! What must hold for every preset, and the handshakes and oddities of some.

use super::*;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use proptest::prelude::*;

const FORM: (&str, &str) = ("Content-Type", "application/x-www-form-urlencoded");

fn type_of(verifier: &Verifier, request: &OwnedRequest) -> Option<String> {
    let found = found(verifier, request);
    let body = found.body(&request.body)[found.items().next().unwrap().body].to_vec();
    OwnedRequest { body, ..request.clone() }.with_borrowed(|event| event_type(verifier.type_locator(), event))
}

#[test]
fn every_preset_obeys_the_rules_for_custom_schemes() {
    for name in preset_names() {
        preset(name).unwrap().variants.iter().for_each(|variant| assert_eq!(variant.check(), Ok(()), "{name}"));
    }
}

#[test]
fn samples_verify_have_a_type_and_are_distinct_events() {
    for name in preset_names() {
        let verifier = verifier(name);
        let first = signed_sample(&verifier, "one");
        let second = signed_sample(&verifier, "two");
        assert!(type_of(&verifier, &first).is_some(), "{name}");
        let mut renamed = request(&[], "");
        verifier.sampler().sample("one", 0, &mut renamed);
        verifier.sampler().set_id("three", &mut renamed);
        verifier.signer().sign(&mut renamed, NOW_MS).unwrap();
        let [first, second, renamed] = [first, second, renamed].map(|request| id_of(&verifier, &request));
        match name {
            "dlocal" | "revolut" | "woocommerce" => assert_eq!(first, None),
            _ => assert!(first != second && first != renamed, "{name}"),
        }
    }
}

#[test]
fn a_sample_has_the_size_asked_for() {
    let mut request = OwnedRequest::default();
    verifier("stripe").sampler().sample("evt_1", 2048, &mut request);
    assert_eq!(request.body.len(), 2048);
}

#[test]
fn unsigned_altered_wrongly_keyed_and_old_deliveries_are_refused() {
    for name in preset_names() {
        let verifier = verifier(name);
        let mut unsigned = request(&[], "");
        verifier.sampler().sample("one", 0, &mut unsigned);
        // Apple's event is inside its signature's envelope.
        assert_eq!(outcome(&verifier, &unsigned), if name == "apple" { MALFORMED } else { MISSING }, "{name}");

        let good = signed_sample(&verifier, "UNIQUE");
        let common = verifier.keyring.scheme.common();
        let altered = match name {
            "mercadopago" => OwnedRequest { target: good.target.replace("UNIQUE", "UNIQUF"), ..good.clone() },
            "paymob" => with_replaced(&good, "2000", "2001"),
            "braintree" => with_replaced(&good, "bt_payload=P", "bt_payload=Q"),
            "hyperpay" => OwnedRequest { body: [b"00", &good.body[..]].concat(), ..good.clone() },
            "apple" => {
                let other = String::from_utf8(signed_sample(&verifier, "UNIQUF").body).unwrap();
                let payload = |body: &str| body.split('.').nth(1).unwrap().to_owned();
                with_replaced(&good, &payload(str::from_utf8(&good.body).unwrap()), &payload(&other))
            }
            _ => with_replaced(&good, "UNIQUE", "UNIQUF"),
        };
        // A token says who sent a request, and nothing of its body.
        assert_eq!(outcome(&verifier, &altered), if common.is_bearer() { VERIFIED } else { MISMATCH }, "{name}");
        if verifier.keyring.scheme.has_shared_secret() {
            let other = verifier.keyring.scheme.secret_from(&SECRET.replace('0', "1"));
            assert_eq!(outcome(&with_secret(name, &other), &good), MISMATCH, "{name}");
        }
        if common.timestamp.is_some() {
            for (seconds, expected) in [(-301, STALE), (-300, VERIFIED), (300, VERIFIED), (301, STALE)] {
                let mut request = good.clone();
                verifier.signer().sign(&mut request, NOW_MS + seconds * 1000).unwrap();
                assert_eq!(outcome(&verifier, &request), expected, "{name} {seconds}");
            }
        }
    }
}

#[test]
fn a_stored_event_can_be_signed_again() {
    for name in preset_names() {
        let verifier = verifier(name);
        let good = signed_sample(&verifier, "one");
        let mut stored = OwnedRequest { body: found(&verifier, &good).body(&good.body).into(), ..good.clone() };
        verifier.signer().sign_again(&mut stored, NOW_MS).unwrap();
        assert_eq!(id_of(&verifier, &stored), id_of(&verifier, &good), "{name}");
    }
}

#[test]
fn slack_challenge_is_answered_only_when_signed() {
    let slack = verifier("slack");
    let body = r#"{"token":"x","challenge":"a\"b","type":"url_verification"}"#;
    let Outcome::Handshake(answer) = outcome(&slack, &signed(&slack, &[], body)) else { panic!() };
    assert_eq!(&*answer.body, br#"{"challenge":"a\"b"}"#);
    assert_eq!(outcome(&slack, &request(&[], body)), MISSING);
}

#[test]
fn slack_ssl_check_is_answered_unsigned_but_no_event_passes_for_one() {
    let slack = verifier("slack");
    assert!(matches!(outcome(&slack, &request(&[FORM], "ssl_check=1&token=x")), Outcome::Handshake(_)));
    assert_eq!(outcome(&slack, &signed(&slack, &[], r#"{"event":{"text":"&ssl_check=1&"}}"#)), VERIFIED);
    assert_eq!(outcome(&slack, &signed(&slack, &[FORM], "command=%2Fpay&ssl_check=1")), VERIFIED);
}

#[test]
fn slack_forms_have_a_type_and_an_empty_reply() {
    let slack = verifier("slack");
    for (body, kind) in [("command=%2Fpay&text=a", "/pay"), ("payload=%7B%22type%22%3A%22shortcut%22%7D", "shortcut")] {
        let request = signed(&slack, &[FORM], body);
        assert_eq!(type_of(&slack, &request).unwrap(), kind);
        assert!(request.with_borrowed(|request| slack.shows_reply(request)));
    }
}

#[test]
fn types_join_their_parts() {
    for (name, kind) in
        [("github", "issues.opened"), ("gocardless", "payments.confirmed"), ("braintree", "subscription_went_active")]
    {
        assert_eq!(type_of(&verifier(name), &signed_sample(&verifier(name), "one")).unwrap(), kind);
    }
}

#[test]
fn woocommerce_ping_is_answered_and_entities_in_its_secret_are_decoded() {
    let shop = with_secret("woocommerce", "a&amp;b&lt;");
    assert!(matches!(
        outcome(&shop, &request(&[], "webhook_id=12")),
        Outcome::Handshake(crate::http::Reply { status: 200, .. })
    ));
    let sender = custom("signature = 'header:X-WC-Webhook-Signature'\nsigned = '{body}'\nencoding = 'base64'", "a&b<");
    assert_eq!(outcome(&shop, &signed(&sender, &[], "{}")), VERIFIED);
}

#[test]
fn braintree_never_signs_a_challenge_and_accepts_a_lost_final_newline() {
    let braintree = verifier("braintree");
    let challenge = OwnedRequest { target: "/?bt_challenge=20f9f8ed05f77439fe95".into(), ..request(&[], "") };
    assert_eq!(outcome(&braintree, &challenge), MISSING);
    let good = signed_sample(&braintree, "one");
    assert_eq!(id_of(&braintree, &with_replaced(&good, "%0A", "")), id_of(&braintree, &good));
    assert_eq!(outcome(&braintree, &with_replaced(&good, "bt_signature=", "bt_signature=old%7C00%26")), VERIFIED);
}

#[test]
fn flutterwave_takes_its_secret_as_a_token_and_has_it_blanked() {
    let flutterwave = verifier("flutterwave");
    for name in ["verif-hash", "flutterwave-signature"] {
        let found = found(&flutterwave, &request(&[(name, SECRET)], "{}"));
        assert_eq!(found.items().next().unwrap().signed_digest, None);
        assert_eq!(outcome(&flutterwave, &request(&[(name, &SECRET[1..])], "{}")), MISMATCH);
        assert!(
            flutterwave.blanker().is_credential_header(name) && verifier("stripe").blanker().is_credential_header(name)
        );
    }
}

#[test]
fn standard_webhooks_verifies_ed25519_and_a_public_key_signs_nothing() {
    use ring::signature::{Ed25519KeyPair, KeyPair};
    let public = STANDARD.encode(Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap().public_key());
    let receiver = with_secret("standard-webhooks", &format!("whpk_{public}"));
    let mut good = signed_sample(&with_secret("standard-webhooks", &format!("whsk_{}", STANDARD.encode([7; 32]))), "m");
    assert!(header(&good, "webhook-signature").starts_with("v1a,"));
    assert_eq!(outcome(&receiver, &good), VERIFIED);
    assert_eq!(outcome(&receiver, &signed_sample(&with_secret("standard-webhooks", &public), "m")), MISMATCH);
    assert!(matches!(receiver.signer().sign(&mut good, NOW_MS), Err(SignError::NoSigningKey)));
}

#[test]
fn paypal_asks_only_for_paypals_certificates_and_forgets_them_after_a_day() {
    let receiver = Verifier::new(preset("paypal").unwrap(), &[], options()).unwrap();
    let naming = |url: &str| signed(&verifier("paypal"), &[("PayPal-Cert-Url", url)], r#"{"id":"WH-1"}"#);
    for url in [
        "http://api.paypal.com/v1/notifications/certs/CERT-1",
        "https://api.paypal.com.example.com/v1/notifications/certs/CERT-1",
        "https://api.paypal.com@example.com/v1/notifications/certs/CERT-1",
        "https://www.paypal.com/v1/notifications/certs/CERT-1",
        "https://api.paypal.com/v1/notifications/certs/../../x",
        "https://api.paypal.com/v1/notifications/certs/CERT-1?x",
    ] {
        assert_eq!(outcome(&receiver, &naming(url)), MALFORMED, "{url}");
    }
    let url = "https://api.paypal.com/v1/notifications/certs/CERT-1";
    let needs = Outcome::NeedsCertificate(url.into());
    assert_eq!(outcome(&receiver, &naming(url)), needs);
    assert!(matches!(receiver.add_certificate(url, RSA_KEY.as_bytes(), NOW_MS), Err(CertificateError::Unreadable)));
    let pem = RSA_CERTIFICATE.as_bytes();
    assert!(matches!(receiver.add_certificate(url, pem, NOW_MS * 5), Err(CertificateError::Expired)));
    receiver.add_certificate(url, pem, NOW_MS - 86_400_000).unwrap();
    assert_eq!(outcome(&receiver, &naming(url)), needs);
    receiver.add_certificate(url, pem, NOW_MS).unwrap();
    assert_eq!(outcome(&receiver, &naming(url)), VERIFIED);
    assert_eq!(outcome(&with_secret("paypal", RSA_CERTIFICATE), &naming("")), VERIFIED);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(40))]

    #[test]
    fn no_damage_to_a_request_panics(edits in prop::collection::vec((any::<usize>(), "[]\\[{}\",:\\\\=&é ]?"), 1..6)) {
        for name in preset_names().filter(|name| preset(name).unwrap().has_shared_secret()) {
            let verifier = verifier(name);
            let mut request = signed_sample(&verifier, "one");
            for (at, text) in &edits {
                let at = at % request.body.len();
                request.body.splice(at..=at, text.bytes());
            }
            outcome(&verifier, &request);
            if verifier.signer().sign(&mut request, NOW_MS).is_ok() && verifier.keyring.scheme.common().signs_body() {
                prop_assert_eq!(outcome(&verifier, &request), VERIFIED, "{}", name);
                type_of(&verifier, &request);
            }
        }
    }
}
