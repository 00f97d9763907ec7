//! Verify, deduplicate, store, read back.

use crate::support::*;
use std::sync::Barrier;

const PROVIDERS: [&str; 4] = ["stripe", "slack", "github", "shopify"];

/// One source for each provider, named after it. `keys` go into each.
fn all_providers(keys: &str) -> Server {
    Server::start(&PROVIDERS.map(|provider| source(provider, provider) + keys).concat())
}

/// `id` is used where the provider sends it in a header.
fn signed(signer: Signer, provider: &str, id: &str, body: impl AsRef<[u8]>) -> Request {
    let path = format!("/hooks/{provider}");
    match provider {
        "stripe" => signer.stripe(&path, body),
        "slack" => signer.slack(&path, body),
        "github" => signer.github(&path, id, body),
        _ => signer.shopify(&path, id, body),
    }
}

#[test]
fn each_provider_is_accepted_once_and_refused_when_changed_or_unsigned() {
    let server = all_providers("");
    for provider in PROVIDERS {
        let good = signed(Signer::default(), provider, "evt_1", event("evt_1"));
        let retry = signed(Signer { time: now() + 5, ..Signer::default() }, provider, "evt_1", event("evt_1"));
        let changed = Request { body: event("evt_1").replace("2000", "2001").into(), ..good.clone() };
        let signature_header = good.headers.last().unwrap().0.clone();
        let garbled = good.clone().header(&signature_header, "?");
        let unsigned = good.clone().without(&signature_header);
        assert_eq!(
            server.connect().verdicts(&[changed.clone(), garbled, unsigned, good, retry, changed]),
            [
                "401 signature_mismatch",
                "401 signature_malformed",
                "401 signature_missing",
                "accepted",
                "duplicate",
                "401 signature_mismatch"
            ],
            "{provider}"
        );
    }
    let stored = Vec::from_iter(server.events().iter().map(|it| json!([it["offset"], it["source"], it["id"]])));
    assert_eq!(stored, Vec::from_iter(PROVIDERS.iter().zip(1..).map(|(name, offset)| json!([offset, name, "evt_1"]))));
}

#[test]
fn a_timestamp_900_seconds_off_is_stale_but_only_under_a_good_signature() {
    let server = all_providers("");
    for (provider, time) in [("stripe", now() - 900), ("stripe", now() + 900), ("slack", now() - 900)] {
        let verdict = |secret| server.send(&signed(Signer { secret, time }, provider, "", event("evt_1"))).verdict();
        assert_eq!([verdict(SECRET), verdict("other")], ["401 timestamp_stale", "401 signature_mismatch"]);
    }
    assert!(server.events().is_empty());
}

#[test]
fn the_known_answers_verify() {
    let server = all_providers("tolerance = \"36500d\"\n");
    let post = |name: &str| Request::post(&format!("/hooks/{name}"), r#"{"id":42,"event":"user.created"}"#);
    let requests = [
        post("github")
            .header("X-Hub-Signature-256", "sha256=09dd9fef34ca68915e1ba93eb7515cbc33e7e753806767f81abc6409480c846b"),
        post("shopify").header("X-Shopify-Hmac-Sha256", "Cd2f7zTKaJFeG6k+t1FcvDPn51OAZ2f4GrxkCUgMhGs="),
        post("stripe").header(
            "Stripe-Signature",
            "t=1700000000,v1=4b56de5a58122bab8ebbadbed663fbc17d810096d57498f5b24a72f5123b2375",
        ),
        post("slack")
            .header("X-Slack-Request-Timestamp", 1_700_000_000)
            .header("X-Slack-Signature", "v0=3faf37337484c62dcd1a6c1ff308d1345c31291e4aac9b44554a99e8e35a1f9c"),
    ];
    assert_eq!(server.connect().verdicts(&requests), ["accepted"; 4]);
}

#[test]
fn any_secret_may_match_any_signature_and_the_timestamp_is_signed_as_written() {
    let server = Server::start("[sources.billing]\nprovider = \"stripe\"\nsecrets = [\"new\", \"old\"]");
    let time = format!("0{}", now());
    for (id, list) in [("1", "t=T,v1=other,v1=old"), ("2", "v1=new,v0=other,v1=other,t=T")] {
        let header = ["new", "old", "other"].iter().fold(list.replace('T', &time), |list, secret| {
            list.replace(secret, &hex::encode(hmac_sha256(secret, &[time.as_bytes(), b".", event(id).as_bytes()])))
        });
        let request = Request::post("/hooks/billing", event(id)).header("Stripe-Signature", header);
        assert_eq!(server.send(&request).verdict(), "accepted");
    }
    let events = server.events();
    assert_eq!([&events[0]["verified_by"], &events[1]["verified_by"]], ["literal:2", "literal:1"]);
}

#[test]
fn slacks_handshakes_are_answered_and_its_form_posts_are_stored() {
    let server = all_providers("");
    let as_form = |request: Request| request.header("Content-Type", "application/x-www-form-urlencoded");
    let challenge = r#"{"type":"url_verification","challenge":"abc"}"#;
    assert_eq!(server.send(&slack("/hooks/slack", challenge)).json()["challenge"], "abc");
    assert_eq!(server.send(&Request::post("/hooks/slack", challenge)).verdict(), "401 signature_missing");
    assert_eq!(server.send(&as_form(Request::post("/hooks/slack", "ssl_check=1&token=x"))).status, 200);
    let commands = ["command=%2Fpay&trigger_id=1", "command=%2Fpay&trigger_id=2"];
    for command in [commands[0], commands[1], commands[0]] {
        assert_eq!(server.send(&as_form(slack("/hooks/slack", command))).status, 200);
    }
    assert_eq!(Vec::from_iter(server.events().iter().map(body_of)), commands.map(str::as_bytes));
}

#[test]
fn bodies_that_a_parser_would_change_come_back_byte_for_byte() {
    let bodies: [&[u8]; 8] = [
        br#"{"id":"a", "n":[1.0,1e3,-0.0,12345678901234567890]}"#,
        "{\"id\":\"b\",\"text\":\"\\u00e9 \u{e9} \\/\"}".as_bytes(),
        b"{\"id\":\"c\"}\r\n\n",
        b"\xef\xbb\xbf{\"id\":\"d\"}",
        b"{\"id\":\"e\",\"text\":\"\xff\xc3\"}",
        b"not JSON\0\x1b",
        &[b'['; 100_000],
        b"",
    ];
    let mut server = all_providers("");
    for provider in PROVIDERS {
        for (id, body) in bodies.iter().enumerate() {
            assert_eq!(server.send(&signed(Signer::default(), provider, &id.to_string(), body)).verdict(), "accepted");
        }
    }
    let served = server.events();
    assert!(Vec::from_iter(served.iter().map(body_of)) == bodies.repeat(PROVIDERS.len()));
    server.stop();
    assert!(server.events() == served);
}

#[test]
fn the_id_is_the_schemes_own_with_every_digit_and_else_the_hash_of_the_body() {
    let server = all_providers("");
    let cases = [
        (r#"{"data":{"id":"pi_1"},"note":"\"id\":\"no\"","id":"evt_1"}"#, "evt_1"),
        (r#"{"data":{"id":"pi_1"},"id":"evt_2"}"#, "evt_2"),
        (r#"{"id":12345678901234567890}"#, "12345678901234567890"),
        (r#"{"id":12345678901234567891}"#, "12345678901234567891"),
        (r#"{"data":{"id":"pi_1"}}"#, "sha256:"),
        (r#"{"id":null,"n":1}"#, "sha256:"),
        (r#"{"id":null,"n":2}"#, "sha256:"),
        (r#"{"id":"","n":1}"#, "sha256:"),
        (r#"{"id":"","n":2}"#, "sha256:"),
    ];
    let requests = cases.map(|(body, _)| stripe("/hooks/stripe", body));
    assert_eq!(server.connect().verdicts(&requests), ["accepted"; 9]);
    assert_eq!(server.connect().verdicts(&requests), ["duplicate"; 9]);
    for (event, (_, id)) in server.events().iter().zip(cases) {
        assert_eq!(event["id"].as_str().unwrap().split_inclusive(':').next(), Some(id));
    }
}

#[test]
fn a_body_sent_again_under_a_new_unsigned_id_is_stored_with_repeat_of() {
    let server = all_providers("");
    for provider in ["github", "shopify"] {
        let requests = [("1", "{}"), ("2", "[]"), ("3", "{}")];
        let requests = requests.map(|(id, body)| signed(Signer::default(), provider, id, body));
        assert_eq!(server.connect().verdicts(&requests), ["accepted"; 3]);
    }
    let marks = Vec::from_iter(server.events().iter().map(|event| event["repeat_of"].as_u64()));
    assert_eq!(marks, [None, None, Some(1), None, None, Some(4)]);
}

#[test]
fn one_id_on_64_connections_at_once_is_stored_once() {
    const ROUNDS: usize = 10;
    let server = Server::start(&format!("shards = 4\n{}", source("billing", "stripe")));
    let mut connections = Vec::from_iter((0..64).map(|_| server.connect()));
    for round in 0..ROUNDS {
        let request = stripe("/hooks/billing", event(&round.to_string()));
        let start = Barrier::new(64);
        let mut verdicts: Vec<_> = std::thread::scope(|scope| {
            let senders = Vec::from_iter(connections.iter_mut().map(|connection| {
                scope.spawn(|| {
                    start.wait();
                    connection.send(&request).verdict()
                })
            }));
            senders.into_iter().map(|sender| sender.join().unwrap()).collect()
        });
        verdicts.sort();
        assert_eq!(verdicts, [&["accepted"][..], &["duplicate"; 63]].concat());
    }
    let by_shard = server.status()["connections_by_shard"].clone();
    assert!(by_shard.as_array().unwrap().iter().all(|count| count.as_u64() >= Some(8)), "{by_shard}");
    assert_eq!(server.events().len(), ROUNDS);
}

#[test]
fn an_id_is_accepted_again_after_its_ttl_and_compaction_frees_its_space() {
    let server = Server::start(&(source("kept", "stripe") + &source("brief", "stripe") + "dedup_ttl = \"1s\""));
    let events = |path, count| Vec::from_iter((0..count).map(|id: u32| stripe(path, event(&id.to_string()))));
    let compact = || server.admin(&Request::post("/v1/index/compact", "")).json();
    let kept = events("/hooks/kept", 200);
    let brief = events("/hooks/brief", 1000);
    assert_eq!(server.connect().verdicts(&kept), ["accepted"; 200]);
    let before = compact();
    assert_eq!(before["keys"], 200);
    assert_eq!(server.connect().verdicts(&brief), ["accepted"; 1000]);
    wait_until("the id has expired", || server.send(&brief[0]).verdict() == "accepted");
    let after = wait_for("the expired keys are gone", || Some(compact()).filter(|size| size["keys"] == 200));
    assert!(after["bytes"].as_u64().unwrap() < before["bytes"].as_u64().unwrap() * 5 / 4, "{before} {after}");
    assert_eq!(server.connect().verdicts(&kept), ["duplicate"; 200]);
    assert_eq!(server.status()["durable_offset"], 1201);
}
