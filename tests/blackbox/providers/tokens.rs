//! JSON Web Signatures: their claims, their key sets and their certificate chains.

use super::*;
use crate::paypal::StandIn;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, CustomExtension, DnType, IsCa, PublicKeyData};
use ring::rand::SystemRandom;
use ring::signature::{self, EcdsaKeyPair, EcdsaSigningAlgorithm};

const ECDSA_KEY: &str = include_str!("../../keys/ecdsa.key");
const AUDIENCE: &str = "https://example.com/in";

pub fn jws(header: Value, payload: &str, sign: impl Fn(&str) -> Vec<u8>) -> String {
    let signed = [&header.to_string(), payload].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".");
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(sign(&signed)))
}

pub fn rs256(kid: &str, claims: &Value) -> String {
    jws(json!({"alg": "RS256", "kid": kid}), &claims.to_string(), |text| rsa(&RSA_PKCS1_SHA256, text))
}

pub fn es256(header: Value, claims: &Value) -> String {
    let sign = |text: &str| ecdsa(&signature::ECDSA_P256_SHA256_FIXED_SIGNING, text);
    jws(with(header, &[("/alg", json!("ES256"))]), &claims.to_string(), sign)
}

pub fn ecdsa_der(text: &str) -> Vec<u8> {
    ecdsa(&signature::ECDSA_P256_SHA256_ASN1_SIGNING, text)
}

fn ecdsa(algorithm: &'static EcdsaSigningAlgorithm, text: &str) -> Vec<u8> {
    let der = PrivateKeyDer::from_pem_slice(ECDSA_KEY.as_bytes()).unwrap();
    let key = EcdsaKeyPair::from_pkcs8(algorithm, der.secret_der(), &SystemRandom::new()).unwrap();
    key.sign(&SystemRandom::new(), text.as_bytes()).unwrap().as_ref().into()
}

/// In bare base64, as SendGrid shows it.
pub fn ecdsa_public_key() -> String {
    base64(rcgen::KeyPair::from_pem(ECDSA_KEY).unwrap().subject_public_key_info())
}

fn google_claims() -> Value {
    json!({
        "iss": "https://accounts.google.com", "aud": AUDIENCE, "email": "push@example.com", "email_verified": true,
        "exp": now() + 3600,
    })
}

fn push(id: &str, token: &str) -> Request {
    post("google-play", json!({"message": {"messageId": id}}).to_string())
        .header("Authorization", format!("Bearer {token}"))
}

/// Google's key set has the test key under the name `k1`.
fn google(_path: &str) -> (&'static str, String) {
    let key = signature::RsaPublicKeyComponents::<Vec<u8>>::from(rsa_key().public());
    let [n, e] = [key.n, key.e].map(|number| BASE64_URL_SAFE_NO_PAD.encode(number));
    let other = json!({"kid": "k0", "kty": "EC", "crv": "P-521"});
    ("200 OK", json!({"keys": [other, {"kid": "k1", "kty": "RSA", "use": "sig", "n": n, "e": e}]}).to_string())
}

fn google_source() -> String {
    format!(
        "[sources.google-play]\nprovider = 'google-play'\naudience = '{AUDIENCE}'\nservice_account = 'push@example.com'\n"
    )
}

#[test]
fn a_key_set_is_fetched_once_from_its_fixed_url_whatever_a_token_names() {
    let host = StandIn::start_as("www.googleapis.com", google);
    let server = host.server_for(&google_source(), "");
    let genuine = rs256("k1", &google_claims());
    let elsewhere = json!({"alg": "RS256", "kid": "k1", "jku": "https://www.googleapis.com/other"});
    let sent = [
        push("1", &genuine),
        push("1", &genuine),
        push("2", &jws(elsewhere, &google_claims().to_string(), |_| vec![1; 256])),
        push("3", &rs256("unknown", &google_claims())),
    ];
    assert_eq!(verdicts(&server, &sent), ["accepted", "duplicate", "401 signature_mismatch", "401 signature_mismatch"]);
    assert_eq!(host.asked.lock()[..2], ["CONNECT www.googleapis.com:443 HTTP/1.1", "GET /oauth2/v3/certs HTTP/1.1"]);
    assert!(host.asked.lock().iter().all(|line| !line.contains("other")));
    assert_eq!(server.events()[0]["verified_by"], "jwks:www.googleapis.com");
}

#[test]
fn a_token_that_names_no_key_is_tried_with_the_first_four_of_the_set() {
    fn after_other_keys<const OTHERS: usize>(path: &str) -> (&'static str, String) {
        let own = serde_json::from_str::<Value>(&google(path).1).unwrap()["keys"][1].take();
        let other = with(own.clone(), &[("/kid", json!("k2")), ("/e", json!("AQAD"))]);
        ("200 OK", json!({"keys": ([vec![other; OTHERS], vec![own]].concat())}).to_string())
    }
    let unnamed = jws(json!({"alg": "RS256"}), &google_claims().to_string(), |text| rsa(&RSA_PKCS1_SHA256, text));
    let sent = [push("1", &unnamed), push("2", &rs256("k1", &google_claims()))];
    let [fourth, fifth] = [after_other_keys::<3>, after_other_keys::<4>].map(|key_set| {
        verdicts(&StandIn::start_as("www.googleapis.com", key_set).server_for(&google_source(), ""), &sent)
    });
    assert_eq!(fourth, ["accepted", "accepted"]);
    assert_eq!(fifth, ["401 signature_mismatch", "accepted"]);
}

#[test]
fn a_gzipped_forgery_that_waited_for_the_key_set_is_kept_at_its_size_on_the_wire() {
    let host = StandIn::start_as("www.googleapis.com", google);
    let server = host.server_for(&google_source(), "");
    let forgery = push(&"1".repeat(500_000), &rs256("unknown", &google_claims())).gzipped();
    assert_eq!(server.send(&forgery).status, 401);
    let kept = crate::rejects::listing(&server)["sources"][0]["bytes"].as_u64().unwrap();
    assert!((1..8000).contains(&kept), "{kept}");
}

#[test]
fn without_its_key_set_a_source_answers_503() {
    let host = StandIn::start_as("www.googleapis.com", |_| ("200 OK", "<html>".into()));
    assert_eq!(host.server_for(&google_source(), "").send(&push("1", &rs256("k1", &google_claims()))).status, 503);
}

#[test]
fn a_token_needs_the_configured_algorithm_every_claim_and_time_to_live() {
    let server = Server::start(&format!("{}secrets = [{}]", google_source(), json!(RSA_PUBLIC_KEY)));
    let changed = |pointer: &str, value: Value| rs256("k1", &with(google_claims(), &[(pointer, value)]));
    let claims = google_claims().to_string();
    for (token, verdict) in [
        (jws(json!({"alg": "none"}), &claims, |_| Vec::new()), "401 signature_malformed"),
        (jws(json!({"alg": "HS256"}), &claims, |text| mac(SHA256, RSA_PUBLIC_KEY, text)), "401 signature_malformed"),
        (
            jws(json!({"alg": "RS256", "crit": ["b64"]}), &claims, |text| rsa(&RSA_PKCS1_SHA256, text)),
            "401 signature_malformed",
        ),
        (changed("/email_verified", json!(false)), "401 signature_mismatch"),
        (changed("/iss", json!("https://example.com")), "401 signature_mismatch"),
        (changed("/aud", Value::Null), "401 signature_mismatch"),
        (changed("/exp", json!(now() - 3600)), "401 timestamp_stale"),
        (changed("/nbf", json!(now() + 3600)), "401 timestamp_stale"),
        (changed("/aud", json!(["other", AUDIENCE])), "accepted"),
    ] {
        assert_eq!(server.send(&push("1", &token)).verdict(), verdict, "{token}");
    }
}

#[test]
fn a_custom_source_takes_any_issuers_bearer_tokens_but_only_with_a_claim_of_its_own() {
    let source = "[sources.custom]\nprovider = 'custom'\nsignature = 'header:Authorization'\nprefix = 'Bearer '\njws = 'token'\n\
                  algorithm = 'rsa-sha256'\njwks_url = 'https://login.example.com/keys'\n";
    for claims in ["", "claims = { '/iss' = 'https://accounts.google.com' }"] {
        assert_contains(Site::new(&format!("{source}{claims}")).run(&["check"]).failure(), "name yours in `claims`");
    }
    let with_login = source.replace("https://", "https://user:hunter2@") + "claims = { '/aud' = 'ours' }";
    let refusal = Site::new(&with_login).run(&["check"]).failure();
    assert!(refusal.contains("may not hold a login") && !refusal.contains("hunter2"), "{refusal}");
    let host = StandIn::start_as("login.example.com", google);
    let server = host.server_for(source, &format!("claims = {{ '/aud' = '{AUDIENCE}' }}"));
    let request = post("custom", "{}").header("Authorization", format!("Bearer {}", rs256("k1", &google_claims())));
    assert_eq!(server.send(&request).verdict(), "accepted");
}

/// A root, an intermediate and a leaf for the test key, as Apple has them. Returns the root's PEM and the `x5c`.
fn apple_chain(issuer_mark: u64, leaf_mark: u64, leaf_last_year: i32) -> (String, Value) {
    let params = |name: &str, mark: &[u64], is_ca: bool| {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = if is_ca { IsCa::Ca(BasicConstraints::Unconstrained) } else { IsCa::ExplicitNoCa };
        let oid = [&[1, 2, 840, 113_635, 100, 6], mark].concat();
        params.custom_extensions.push(CustomExtension::from_oid_content(&oid, vec![5, 0]));
        params
    };
    let p384 = || rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap();
    let root = CertifiedIssuer::self_signed(params("Root", &[0], true), p384()).unwrap();
    let issuer = CertifiedIssuer::signed_by(params("Issuer", &[2, issuer_mark], true), p384(), &root).unwrap();
    let mut leaf = params("Leaf", &[11, leaf_mark], false);
    leaf.not_after = rcgen::date_time_ymd(leaf_last_year, 1, 1);
    let leaf = leaf.signed_by(&rcgen::KeyPair::from_pem(ECDSA_KEY).unwrap(), &issuer).unwrap();
    (root.pem(), json!([leaf.der(), issuer.der(), root.der()].map(base64)))
}

#[test]
fn apples_chain_must_lead_to_the_configured_root_through_its_marked_certificates() {
    let chains = [apple_chain(1, 1, 2090), apple_chain(9, 1, 2090), apple_chain(1, 9, 2090), apple_chain(1, 1, 2020)];
    let roots = json!(Vec::from_iter(chains.iter().map(|(root, _)| root)));
    let server =
        Server::start(&format!("[sources.apple]\nprovider = 'apple'\nbundle_id = 'com.example'\nsecrets = {roots}"));
    let notification = |x5c: &Value, environment: &str| {
        let data = json!({"bundleId": "com.example", "environment": environment});
        let claims = json!({"notificationUUID": "n1", "signedDate": now() * 1000, "data": data});
        post("apple", json!({"signedPayload": es256(json!({"x5c": x5c}), &claims)}).to_string())
    };
    let strangers = apple_chain(1, 1, 2090).1;
    let mut refused = Vec::from_iter(chains[1..].iter().map(|(_, x5c)| notification(x5c, "Production")));
    refused.extend([
        notification(&json!([]), "Production"),
        notification(&strangers, "Production"),
        notification(&chains[0].1, "Sandbox"),
    ]);
    assert_eq!(verdicts(&server, &refused), ["401 signature_mismatch"; 6]);
    for (request, cause) in [(&refused[4], "do not lead to a root"), (&refused[5], "\"Sandbox\"")] {
        server.write("request", request.bytes());
        assert_contains(server.run(&["explain", "apple", "--request", "request"]).stdout, cause);
    }

    let genuine = notification(&chains[0].1, "Production");
    let mut doubled = genuine.clone();
    doubled.body.splice(genuine.body.len() - 1.., *br#","signedPayload":"other"}"#);
    assert_eq!(verdicts(&server, &[doubled, genuine]), ["401 signature_malformed", "accepted"]);
}
