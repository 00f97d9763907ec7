//! Rejects whose proof is a token, which is never kept.

use super::tokens::{jws, rs256};
use super::*;
use crate::rejects::{listing, on_disk};
use std::io::Read;

const WRONG: &str = "ann:the wrong secret";
const RIGHT: &str = "ann:the right secret";

#[test]
fn a_spell_with_a_wrong_secret_loses_nothing_wherever_the_token_is() {
    let providers = ["chargebee", "moyasar", "tamara"];
    let server = Server::start(&providers.map(|provider| preset_with(provider, WRONG, "")).concat());
    let token = |key: &str| jws(json!({"alg": "HS256"}), r#"{"iss":"Tamara"}"#, |text| mac(SHA256, key, text));
    let moyasar = |id: &str, key: &str| post("moyasar", format!(r#"{{"secret_token":"{key}","id":"{id}"}}"#));
    let approved = |id: &str| json!({"order_id": id, "event_type": "order_approved"}).to_string();
    let sent = |key: &str| {
        [
            post("chargebee", r#"{"id":"1"}"#).header("Authorization", format!("Basic {}", base64(key))),
            moyasar("2", key),
            moyasar("3", key).gzipped(),
            post("tamara", approved("4")).header("Authorization", format!("Bearer {}", token(key))),
            Request::post(&format!("/hooks/tamara?tamaraToken={}", token(key)), approved("5")),
        ]
    };
    assert_eq!(verdicts(&server, &[sent(RIGHT), sent("a guess")].concat()), ["401 signature_mismatch"; 10]);
    for group in listing(&server)["groups"].as_array().unwrap().iter().filter(|it| it["cause"] != "not_examined") {
        assert_contains(group["remaining"].to_string(), "A wrong secret");
    }
    let kept = String::from_utf8_lossy(&providers.map(|provider| on_disk(&server, provider)).concat()).into_owned();
    assert!(!kept.contains(RIGHT) && !kept.contains(token(RIGHT).rsplit('.').next().unwrap()));

    server.configure(&providers.map(|provider| preset_with(provider, RIGHT, "")).concat());
    server.run(&["reload"]).success();
    for group in listing(&server)["groups"].as_array().unwrap() {
        for member in group["newest"].as_array().unwrap() {
            let shown = server.run(&["rejects", "show", &member["id"].to_string(), "--json"]).success();
            for secret in [RIGHT, &base64(RIGHT), &token(RIGHT).rsplit('.').next().unwrap()[..12]] {
                assert!(!shown.contains(secret), "{shown}");
            }
        }
    }
    let retried: Value = serde_json::from_str(&server.run(&["rejects", "retry", "--json"]).stdout).unwrap();
    assert_eq!([&retried["accepted"], &retried["still_refused"]], [5, 5]);
    assert_eq!(body_of(&server.events()[2]), format!(r#"{{"secret_token":""{:20},"id":"3"}}"#, "").into_bytes());
    assert_eq!(verdicts(&server, &sent(RIGHT)), ["duplicate"; 5]);
}

#[test]
fn a_secret_in_a_gzipped_reject_does_not_reach_the_disk() {
    let server = Server::start(&(preset("moyasar") + &preset("github")));
    server.send(&post("github", format!(r#"{{"secret_token":"{KEY}"}}"#)).gzipped());
    server.send(&post("github", format!("{KEY}{}", " ".repeat(500_000))).gzipped());
    let sources = listing(&server)["sources"].clone();
    let kept = on_disk(&server, "github");
    let mut inflated = String::new();
    let start = memchr::memmem::find(&kept, b"\x1f\x8b\x08").unwrap();
    flate2::read::GzDecoder::new(&kept[start..]).read_to_string(&mut inflated).unwrap();
    assert_eq!(inflated, r#"{"secret_token":"<secret>"}"#);
    let github = sources.as_array().unwrap().iter().find(|usage| usage["source"] == "github").unwrap();
    assert_eq!([&github["kept"], &github["not_kept"]], [1, 1]);
}

#[test]
fn a_reject_with_an_issuers_token_says_why_it_cannot_be_examined() {
    let server = Server::start(&preset_with("google-play", RSA_PUBLIC_KEY, "audience = 'a'\nservice_account = 's'"));
    let token = rs256("k1", &json!({"aud": "another"}));
    server.send(&post("google-play", "{}").header("Authorization", format!("Bearer {token}")));
    assert_contains(server.run(&["rejects", "show"]).success(), "Compare `audience`");
}
