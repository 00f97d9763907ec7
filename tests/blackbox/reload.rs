//! Changing a running server: its config, and its answer to health checks.

use crate::support::*;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

fn keyed_source(name: &str, secrets: &str) -> String {
    format!("[sources.{name}]\nprovider = \"stripe\"\nsecrets = {secrets}\n")
}

fn signed_with(secret: &str, path: &str, id: &str) -> Request {
    Signer { secret, ..Signer::default() }.stripe(path, event(id))
}

#[test]
fn a_reload_adds_removes_and_changes_sources_and_says_which() {
    let server = Server::start(&(source("old", "stripe") + &source("kept", "stripe")));
    let mut connection = server.connect();
    assert_eq!(connection.send(&stripe("/hooks/kept", event("1"))).verdict(), "accepted");
    assert_eq!(server.run(&["reload"]).success(), "reloaded; nothing has changed\n");

    server.configure(&(keyed_source("kept", r#"["whsec_next"]"#) + &source("new", "github")));
    assert_eq!(
        server.run(&["reload"]).success(),
        "reloaded\n  added: sources.new\n  removed: sources.old\n  changed: sources.kept.secrets\n"
    );
    assert_eq!(connection.send(&stripe("/hooks/old", event("2"))).verdict(), "404 unknown_path");
    assert_eq!(connection.send(&stripe("/hooks/kept", event("2"))).verdict(), "401 signature_mismatch");
    assert_eq!(connection.send(&signed_with("whsec_next", "/hooks/kept", "1")).verdict(), "duplicate");
    assert_eq!(connection.send(&github("/hooks/new", "1", "{}")).verdict(), "accepted");
    assert_eq!(server.status()["sources"][0]["accepted"], 1, "counters outlast a reload");
    assert!(!server.process.stderr().contains("whsec_"));
}

#[test]
fn sighup_picks_up_a_secret_that_changed_only_in_its_file() {
    let site = Site::new(&keyed_source("billing", r#"[{ file = "billing.key" }]"#));
    site.write("billing.key", "whsec_first\n");
    let mut server = Server::start_in(site);
    server.write("billing.key", "whsec_second\n");
    server.process.signal(Signal::HUP);
    wait_until("the new secret verifies", || {
        server.send(&signed_with("whsec_second", "/hooks/billing", "1")).status == 200
    });
    wait_until("the change is logged", || server.process.stderr().contains("sources.billing.secrets"));
}

#[test]
fn a_bad_config_changes_nothing_and_says_why() {
    let mut server = Server::start(&source("billing", "stripe"));
    server.configure(&(source("fine", "stripe") + &keyed_source("broken", r#"[{ file = "absent.key" }]"#)));
    let message = server.run(&["reload"]).failure();
    assert_contains(&message, "the old config is still running");
    assert_contains(&message, "hooklog.toml:9: sources.broken.secrets.file: cannot read the file `absent.key`");
    assert_eq!(server.admin(&Request::post("/v1/reload", "")).json()["error"], "bad_config");

    server.write("hooklog.toml", "data_dir = ");
    assert_contains(server.run(&["reload"]).failure(), "not valid TOML");
    server.process.signal(Signal::HUP);
    wait_until("the error is logged", || server.process.stderr().contains("not valid TOML"));
    assert_eq!(server.send(&stripe("/hooks/billing", event("1"))).verdict(), "accepted");
    assert_eq!(server.send(&stripe("/hooks/fine", event("1"))).verdict(), "404 unknown_path");
}

#[test]
fn a_setting_that_needs_a_restart_says_so_until_it_gets_one() {
    let mut server = Server::start(&source("billing", "stripe"));
    server.configure(&format!("shards = 1\n{}max_body = 10\n", source("billing", "stripe")));
    let report = server.run(&["reload", "--json"]).json();
    assert_eq!((&report["added"], &report["changed"]), (&json!(["sources.billing.max_body"]), &json!([])));
    assert_eq!(report["needs_restart"], json!(["shards"]));
    assert_eq!(server.send(&stripe("/hooks/billing", event("1"))).verdict(), "413 body_too_large");
    assert_eq!(server.run(&["reload"]).success(), "reloaded\n  needs a restart: shards\n");
    assert_eq!(server.status()["shards"], 2);

    server.stop();
    server.restart();
    assert_eq!(server.run(&["reload"]).success(), "reloaded; nothing has changed\n");
}

#[test]
fn requests_that_are_half_read_stay_with_their_sources() {
    let server = Server::start(&(source("removed", "stripe") + &source("moved", "stripe")));
    let begun = ["removed", "moved"].map(|name| {
        let request = stripe(&format!("/hooks/{name}"), event(name)).header("Expect", "100-continue");
        let bytes = request.bytes();
        let mut connection = server.connect();
        connection.write(&bytes[..bytes.len() - request.body.len()]);
        assert_eq!(connection.receive().status, 100);
        (connection, request.body)
    });
    server.configure(&source("moved", "stripe"));
    server.run(&["reload"]).success();
    for (mut connection, body) in begun {
        connection.write(body);
        assert_eq!(connection.receive().verdict(), "accepted");
    }
    let sources = Vec::from_iter(server.events().iter().map(|event| [event["id"].clone(), event["source"].clone()]));
    assert_eq!(sources, [["removed", "removed"], ["moved", "moved"]]);
}

#[test]
fn reloads_under_load_refuse_lose_and_double_nothing() {
    const NAMES: [&str; 4] = ["a", "b", "c", "d"];
    let config = |round: usize| -> String {
        let secrets = format!(r#"["whsec_round_{round}", "{SECRET}"]"#);
        let shifted = (0..NAMES.len()).map(|place| keyed_source(NAMES[(place + round) % NAMES.len()], &secrets));
        source(&format!("passing{round}"), "github") + &shifted.collect::<String>()
    };
    let server = Server::start(&config(0));
    let is_over = AtomicBool::new(false);
    let answered = AtomicUsize::new(0);
    let send_until_over = |name: &str| {
        let mut connection = server.connect();
        let mut ids = Vec::new();
        while !is_over.load(SeqCst) && ids.len() < 100_000 {
            let id = format!("{name}-{}", ids.len());
            connection.write(stripe(&format!("/hooks/{name}"), event(&id)).bytes().repeat(2));
            assert_eq!([connection.receive().verdict(), connection.receive().verdict()], ["accepted", "duplicate"]);
            ids.push(format!("{name} {id}"));
            answered.fetch_add(1, SeqCst);
        }
        ids
    };
    let mut acknowledged = std::thread::scope(|scope| {
        let senders = NAMES.map(|name| scope.spawn(move || send_until_over(name)));
        for round in 1..=20 {
            let before = answered.load(SeqCst);
            server.configure(&config(round));
            assert_eq!(server.admin(&Request::post("/v1/reload", "")).status, 200);
            wait_until("more is answered", || answered.load(SeqCst) > before + 8);
        }
        is_over.store(true, SeqCst);
        senders.map(|sender| sender.join().unwrap()).concat()
    });
    let line = |event: &Value| format!("{} {}", event["source"].as_str().unwrap(), event["id"].as_str().unwrap());
    let mut stored = Vec::from_iter(server.events().iter().map(line));
    acknowledged.sort();
    stored.sort();
    assert_eq!(stored, acknowledged);
}

#[test]
fn a_failed_healthz_still_stores_and_is_undone_by_a_command_or_a_restart() {
    let mut server = Server::start(&source("billing", "stripe"));
    let health = |server: &Server| server.send(&Request::get("/healthz")).status;
    server.run(&["healthz", "fail"]).success();
    server.run(&["reload"]).success();
    assert_eq!(health(&server), 503);
    assert_eq!(server.send(&stripe("/hooks/billing", event("1"))).verdict(), "accepted");
    server.run(&["healthz", "restore"]).success();
    assert_eq!(health(&server), 200);

    server.run(&["healthz", "fail"]).success();
    server.stop();
    server.restart();
    assert_eq!(health(&server), 200);
}
