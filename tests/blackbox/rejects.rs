//! Refused deliveries are kept within a budget, explained, and recovered.

use crate::pki::{Authority, TLS, tls_address};
use crate::support::*;
use std::fs;
use std::process::Command;

const WRONG: &str = "whsec_the_wrong_one";

/// A source whose secret is not the one that the test's senders use.
pub fn misconfigured(name: &str, provider: &str) -> String {
    source(name, provider).replace(SECRET, WRONG)
}

pub fn fix_secret(server: &Server) {
    server.edit_config(WRONG, SECRET);
    server.run(&["reload"]).success();
}

pub fn forgery(path: &str, body: impl AsRef<[u8]>) -> Request {
    Signer { secret: "a forger's guess", time: now() }.github(path, "forged", body)
}

pub fn listing(server: &Server) -> Value {
    server.run(&["rejects", "list", "--json"]).json()
}

/// Such as `code signature_mismatch unexplained 3`, newest first.
fn groups(server: &Server) -> Vec<String> {
    let line = |group: &Value| ["source", "reason", "cause", "count"].map(|key| group[key].to_string()).join(" ");
    wait_for("every reject is examined", || {
        let lines = listing(server)["groups"].as_array()?.iter().map(line).map(|it| it.replace('"', "")).collect();
        Some(lines).filter(|lines: &Vec<String>| !lines.concat().contains("not_examined"))
    })
}

fn retry(server: &Server, filter: &[&str]) -> Value {
    serde_json::from_str(&server.run(&[&["rejects", "retry", "--json"], filter].concat()).stdout).unwrap()
}

fn files(server: &Server, source: &str) -> Vec<std::path::PathBuf> {
    let paths = fs::read_dir(server.data_dir().join("rejects").join(source)).unwrap().map(|it| it.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "rejects")).collect()
}

pub fn on_disk(server: &Server, source: &str) -> Vec<u8> {
    files(server, source).iter().flat_map(|path| fs::read(path).unwrap()).collect()
}

fn holds(bytes: impl AsRef<[u8]>, text: &str) -> bool {
    memchr::memmem::find(bytes.as_ref(), text.as_bytes()).is_some()
}

#[test]
fn a_spell_with_a_wrong_secret_loses_nothing_across_a_restart() {
    let mut server = Server::start(&misconfigured("code", "github"));
    let bodies = [b"{\"n\": 1.0}\r\n".to_vec(), vec![0, 255, 27], vec![b'x'; 5 << 20], vec![]];
    for (index, body) in bodies.iter().enumerate().chain([(0, &bodies[0])]) {
        assert_eq!(server.send(&github("/hooks/code?a=b", &index.to_string(), body)).status, 401);
    }
    server.send(&forgery("/hooks/code", "{}"));
    server.stop();
    server.edit_config(WRONG, SECRET);
    let restarted_at = jiff::Timestamp::now();
    server.restart();

    assert_eq!(groups(&server), ["code signature_mismatch unexplained 1", "code signature_mismatch verifies_now 5"]);
    assert_contains(server.run(&["rejects", "list"]).success(), "hooklog rejects retry --source code");
    assert_contains(server.run(&["rejects", "retry", "--dry-run"]).failure(), "5 of 6 would pass");
    assert!(server.events().is_empty());

    assert_contains(server.run(&["rejects", "retry"]).failure(), "5 of 6 passed: 4 accepted, 1 duplicate");
    assert_contains(server.process.stderr(), "retried 6 rejects");
    let events = server.events();
    assert!(events.iter().map(body_of).eq(bodies));
    assert_eq!((&events[1]["id"], &events[1]["path"]), (&json!("1"), &json!("/hooks/code?a=b")));
    assert!(events[3]["received_at"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap() < restarted_at);
    assert_eq!(server.send(&github("/hooks/code", "1", [0, 255, 27])).verdict(), "duplicate");
    server.kill();
    server.restart();
    assert_eq!(groups(&server), ["code signature_mismatch unexplained 1"]);
}

#[test]
fn a_retry_judges_the_timestamp_by_the_arrival() {
    let server = Server::start(&(misconfigured("billing", "stripe") + "tolerance = \"2s\"\n"));
    let time = now() + 2;
    server.send(&Signer { secret: SECRET, time }.stripe("/hooks/billing", event("evt_fresh")));
    server.send(&Signer { secret: SECRET, time: time - 3600 }.stripe("/hooks/billing", event("evt_replayed")));
    fix_secret(&server);
    wait_until("both are stale by now", || now() > time + 2);
    assert_eq!(retry(&server, &[])["accepted"], 1);
    assert_eq!(server.events()[0]["id"], "evt_fresh");
    assert_eq!(groups(&server), ["billing signature_mismatch clock_skew 1"]);
}

#[test]
fn rejects_are_grouped_by_cause_and_chosen_by_source_and_time() {
    let server = Server::start(&(source("billing", "stripe") + &misconfigured("code", "github")));
    let mut with_newline = stripe("/hooks/billing", event("evt_1"));
    with_newline.body.push(b'\n');
    let mut with_both = with_newline.clone();
    with_both.body.splice(..0, "\u{feff}".bytes());
    for request in [&with_newline, &with_both, &with_newline, &Request::post("/hooks/billing", "{}")] {
        server.send(request);
    }
    assert_eq!(
        groups(&server),
        [
            "billing signature_missing unexplained 1",
            "billing signature_mismatch trailing_newline 2",
            "billing signature_mismatch bom+trailing_newline 1"
        ]
    );
    assert_contains(server.run(&["rejects", "show", "--reason", "signature_mismatch"]).success(), "trailing_newline: ");

    server.send(&github("/hooks/code", "early", "1"));
    let between = jiff::Timestamp::now().to_string();
    server.send(&github("/hooks/code", "late", "2"));
    fix_secret(&server);
    assert_eq!(retry(&server, &["--source", "billing"])["still_refused"], 4);
    assert_eq!(retry(&server, &["--source", "code", "--until", &between, "--dry-run"])["selected"], 1);
    server.run(&["rejects", "retry", "--since", &between]).success();
    assert_eq!(Vec::from_iter(server.events().iter().map(|event| &event["id"])), ["late"]);
    assert_contains(server.run(&["rejects", "retry", "--source", "cod"]).failure(), "there is no source \"cod\"");
    assert_contains(server.run(&["rejects", "show", "7"]).failure(), "no reject 7 is kept");
}

#[test]
fn a_flood_is_counted_stays_within_the_budget_and_pushes_nothing_out() {
    let config = misconfigured("code", "github") + "rejects = { size = \"64KiB\" }\n" + &source("other", "github");
    let mut server = Server::start(&config);
    let mut connection = server.connect();
    let mut flood = |request: Request| (0..300).for_each(|_| assert_eq!(connection.send(&request).status, 401));
    flood(Request::post("/hooks/code", [b'u'; 2000]));
    (0..10).for_each(|id| drop(server.send(&github("/hooks/code", &id.to_string(), [b'g'; 2000]))));
    flood(forgery("/hooks/code", [b'f'; 2000]));
    server.send(&forgery("/hooks/other", "{}"));
    server.stop();
    server.restart();

    let usage = listing(&server)["sources"].clone();
    let status = server.status();
    assert_eq!(usage[0]["kept"].as_u64().unwrap() + usage[0]["not_kept"].as_u64().unwrap(), 610);
    assert_eq!((&usage[1]["kept"], &usage[1]["not_kept"]), (&json!(1), &json!(0)));
    assert_eq!(status["sources"][0]["rejects"]["not_kept"], usage[0]["not_kept"]);
    assert!((60 << 10..=64 << 10).contains(&on_disk(&server, "code").len()));
    assert_contains(server.run(&["rejects", "list"]).success(), "NOT KEPT");
    fix_secret(&server);
    assert_eq!(retry(&server, &[])["accepted"], 10);

    assert_contains(server.run(&["rejects", "discard"]).failure(), "--all");
    server.run(&["rejects", "discard", "--all", "--dry-run"]).success();
    server.run(&["rejects", "discard", "--source", "code", "--reason", "signature_mismatch"]).success();
    let left = on_disk(&server, "code");
    assert!(holds(&left, "uuuu") && !holds(&left, "ffffffff") && !holds(&left, "gggggggg"));
    server.send(&forgery("/hooks/code", [b'f'; 2000]));
    assert_eq!(groups(&server)[0], "code signature_mismatch unexplained 1");
}

#[test]
fn rejects_go_when_they_are_old_and_a_size_of_zero_keeps_none() {
    let config = source("brief", "github") + "rejects = { age = \"1s\" }\n" + &source("none", "github");
    let server = Server::start(&(config + "rejects = { size = 0 }\n" + &source("usual", "github")));
    for name in ["brief", "none", "usual"] {
        server.send(&forgery(&format!("/hooks/{name}"), "{}"));
    }
    wait_until("the brief one has gone", || groups(&server) == ["usual signature_mismatch unexplained 1"]);
    assert!(files(&server, "brief").is_empty());
    let usage = &listing(&server)["sources"];
    assert_eq!((&usage[0]["source"], &usage[0]["not_kept"], &usage[1]["kept"]), (&json!("none"), &json!(1), &json!(1)));
}

#[test]
fn no_credential_is_kept_and_a_token_scheme_still_recovers() {
    let server = Server::start(&misconfigured("pay", "flutterwave"));
    let request = |body: &str| Request::post("/hooks/pay", event(body)).header("Authorization", "Basic aHVudGVyMg==");
    let signature = hmac_sha256(SECRET, &[event("signed").as_bytes()]);
    let signature = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, signature);
    server.send(&request("token").header("Verif-Hash", SECRET));
    server.send(&request("signed").header("Flutterwave-Signature", &signature));
    server.send(&request("forged").header("Verif-Hash", "a guess"));
    server.send(
        &Request::post(&format!("/hooks/pay?key={WRONG}"), "{}").header("X-Secret", WRONG).header("X-New", SECRET),
    );
    assert_eq!(listing(&server)["sources"][0]["kept"], 4);
    let kept = on_disk(&server, "pay");
    assert!(!holds(&kept, "aHVudGVyMg") && !holds(&kept, WRONG) && !holds(&kept, &signature));
    assert_eq!(memchr::memmem::find_iter(&kept, SECRET).count(), 1, "only where nothing marks it as a secret");

    fix_secret(&server);
    for member in listing(&server)["groups"].as_array().unwrap().iter().flat_map(|it| it["newest"].as_array().unwrap())
    {
        for form in [&[][..], &["--json"], &["--curl"], &["--raw"]] {
            let shown = server.run(&[&["rejects", "show", &member["id"].to_string()], form].concat()).success();
            assert!(!shown.contains(SECRET) && !shown.contains(&signature), "{shown}");
        }
    }
    assert_eq!(retry(&server, &[])["accepted"], 2);
    assert!(server.events().iter().map(body_of).eq([event("token"), event("signed")].map(String::into_bytes)));
    assert!(!server.run(&["read"]).success().contains(SECRET));
}

#[test]
fn show_escapes_a_senders_text_and_its_curl_command_sends_the_same_bytes() {
    let server = Server::start(&misconfigured("code", "github"));
    let body = b"\x1b[2J\x07'; touch pwned; '$(touch pwned)\n\xff\0%s";
    server.send(&github("/hooks/code", "one", body).header("X-Note", "`touch pwned` \u{9b}31m \u{202e}"));
    let shown = server.run(&["rejects", "show"]).success();
    assert_contains(&shown, "> \\u{1b}[2J");
    let json = server.run(&["rejects", "show", "--json"]).success();
    assert_contains(serde_json::from_str::<Value>(&json).unwrap()["headers"].to_string(), "\u{9b}31m \u{202e}");
    for text in [shown, json] {
        assert!(!text.contains(|it: char| (it.is_control() && it != '\n') || it == '\u{202e}'), "{text:?}");
    }

    let curl = server.run(&["rejects", "show", "--curl"]).success();
    fix_secret(&server);
    assert_contains(
        Process::run(Command::new("sh").args(["-c", &curl]).current_dir(server.path(""))).success(),
        "accepted",
    );
    assert_eq!(body_of(&server.events()[0]), body);
    assert!(!server.path("pwned").exists());
}

#[test]
fn the_curl_command_reaches_a_server_that_has_only_a_tls_listener() {
    let server = Server::start_in(Authority::new("ca").site(&format!("{TLS}{}", misconfigured("code", "github"))));
    server.send(&github("/hooks/code", "one", "{}"));
    fix_secret(&server);
    let url = format!("https://localhost:{}", tls_address(&server).port());
    server.edit_config("listen = \"127.0.0.1:0\"\n", "");
    for (options, verdict) in [(&[][..], "accepted"), (&["--url", &url, "--ca", "ca.crt"], "duplicate")] {
        let curl = server.run(&[&["rejects", "show", "--curl"], options].concat()).success();
        assert!(curl.contains("https://") && curl.contains("--insecure") == options.is_empty(), "{curl}");
        assert_contains(
            Process::run(Command::new("sh").args(["-c", &curl]).current_dir(server.path(""))).success(),
            verdict,
        );
    }
}

#[test]
fn another_sources_secret_is_not_kept_with_or_without_its_prefix() {
    const KEY: &str = "MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";
    let other = source("other", "standard-webhooks").replace(SECRET, &format!("whsec_{KEY}"));
    let server = Server::start(&(source("code", "github") + &other));
    server.send(&Request::post(&format!("/hooks/code?key=whsec_{KEY}"), "the body").header("X-Token", KEY));
    assert_eq!(listing(&server)["sources"][0]["kept"], 1);
    let kept = on_disk(&server, "code");
    assert!(holds(&kept, "the body") && !holds(&kept, KEY));
}

#[test]
fn a_handshake_that_now_passes_leaves_the_rejects_and_is_not_stored() {
    let server = Server::start(&misconfigured("chat", "slack"));
    assert_eq!(server.send(&slack("/hooks/chat", r#"{"type":"url_verification","challenge":"c"}"#)).status, 401);
    fix_secret(&server);
    assert_contains(server.run(&["rejects", "retry", "--dry-run"]).success(), "1 of 1 would pass");
    assert_contains(server.run(&["rejects", "retry"]).success(), "1 only tested the endpoint");
    assert!(groups(&server).is_empty() && server.events().is_empty());
}

#[test]
fn a_retry_that_is_repeated_after_a_crash_doubles_nothing_even_without_an_identity() {
    let mut server = Server::start(&misconfigured("shop", "woocommerce"));
    let signature = shopify("/", "", "{}").headers.pop().unwrap().1;
    (0..2).for_each(|_| {
        drop(server.send(&Request::post("/hooks/shop", "{}").header("X-WC-Webhook-Signature", &signature)))
    });
    fix_secret(&server);
    listing(&server);
    let before = Vec::from_iter(files(&server, "shop").into_iter().map(|path| (fs::read(&path).unwrap(), path)));
    assert_eq!(retry(&server, &[])["accepted"], 2);
    server.kill();
    before.iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());
    server.restart();
    assert_eq!(retry(&server, &[])["duplicate"], 2);
    assert_eq!(server.events().len(), 2);
}

#[test]
fn damage_costs_only_the_rejects_that_it_touches() {
    let mut server = Server::start(&misconfigured("code", "github"));
    for body in ["first", "flipped", "third", "torn"] {
        server.send(&github("/hooks/code", body, format!("<{body}>")));
    }
    server.stop();
    let path = files(&server, "code").remove(0);
    let mut bytes = on_disk(&server, "code");
    let at = memchr::memmem::find(&bytes, b"<flipped>").unwrap();
    bytes[at] ^= 1;
    fs::write(path, &bytes[..bytes.len() - 1]).unwrap();
    server.restart();
    server.send(&github("/hooks/code", "after", "<after>"));
    fix_secret(&server);
    assert_eq!(retry(&server, &[])["accepted"], 3);
    assert_eq!(groups(&server), ["code signature_mismatch unreadable 1"]);
    assert_contains(server.process.stderr(), "ends in bytes that cannot be read");
}

#[test]
fn rejects_are_searched_and_paged_with_what_each_claims() {
    let server = Server::start(&(misconfigured("billing", "stripe") + &source("code", "github")));
    let mut connection = server.connect();
    for number in 0..120 {
        let body = format!(r#"{{"id":"evt_{number}","type":"charge.failed","order":"ORD-{number}"}}"#);
        assert_eq!(connection.send(&stripe("/hooks/billing", body)).status, 401);
    }
    server.send(&forgery("/hooks/code", r#"{"order":"ord-17","name":"\u0645\u062d\u0645\u062f"}"#).gzipped());

    let found = server.run(&["rejects", "list", "--search", "Ord-17"]).success();
    assert!(found.contains("evt_17 ") && found.contains("charge.failed") && !found.contains("evt_117"), "{found}");
    let by_name = server.run(&["rejects", "list", "--search", "محمد", "--json"]).json();
    assert_eq!((&by_name["groups"][0]["source"], &by_name["groups"][1]), (&json!("code"), &Value::Null));
    assert_contains(server.run(&["rejects", "list", "--search", "ORD-999"]).success(), "no kept reject matches");
    assert_contains(server.run(&["rejects", "list", "--search", "?"]).failure(), "no letters or digits");

    let mut ids = Vec::new();
    let mut place = String::new();
    loop {
        let page = server.admin(&Request::get(&format!("/v1/rejects/deliveries?source=billing{place}"))).json();
        ids.extend(page["rejects"].as_array().unwrap().iter().map(|reject| reject["event_id"].clone()));
        let Some(before) = page["before"].as_u64() else { break };
        place = format!("&before={before}");
    }
    assert_eq!(ids, Vec::from_iter((0..120).rev().map(|number| json!(format!("evt_{number}")))));
}

#[test]
fn a_search_cannot_confirm_a_secret_that_arrived_before_the_config_had_it() {
    let server = Server::start(&misconfigured("code", "github"));
    server.send(&forgery("/hooks/code", "{}").header("X-New", SECRET));
    let matches = || server.run(&["rejects", "list", "--search", SECRET, "--json"]).json()["groups"] != json!([]);
    assert!(matches());
    fix_secret(&server);
    assert!(!matches());
}

#[test]
fn one_cause_is_discarded_alone_and_a_dry_run_counts_what_would_verify() {
    let server = Server::start(&misconfigured("code", "github"));
    (0..3).for_each(|id| drop(server.send(&github("/hooks/code", &id.to_string(), "{}"))));
    server.send(&forgery("/hooks/code", "{}"));
    fix_secret(&server);
    let dry_run = server.run(&["rejects", "discard", "--all", "--dry-run"]).success();
    assert_contains(dry_run, "4 would be discarded, of which 3 would verify now");
    assert_contains(server.run(&["rejects", "discard", "--cause", "not_examined"]).failure(), "may be genuine");
    groups(&server);
    assert_eq!(server.run(&["rejects", "discard", "--cause", "unexplained"]).success(), "1 discarded\n");
    assert_eq!(groups(&server), ["code signature_mismatch verifies_now 3"]);
}
