//! Compaction in a running server, and the commands that meet compacted segments.

#[path = "../simulator/compressed.rs"]
mod compressed;

use crate::fsck::{damage_event, delivery, files, filled, offsets, remove_index, send_each};
use crate::support::*;
use std::fs;
use std::path::Path;

const PERSON: &str = "ada.lovelace@example.com";

fn config(more: &str) -> String {
    format!("segment_size = \"64KiB\"\n{}{more}", source("billing", "stripe"))
}

fn compaction_status(server: &Server) -> Value {
    server.admin(&Request::get("/v1/status")).json()["compaction"].clone()
}

fn wait_until_compacted(server: &Server) {
    wait_until("the backlog is compacted", || {
        let status = compaction_status(server);
        status["backlog_segments"] == 0 && status["compacted_bytes"] != 0
    });
}

/// Whether `text` is in any file below `folder`, or in any zstd frame in one.
pub fn is_anywhere_in(folder: &Path, text: &str) -> bool {
    files(folder).values().any(|file| compressed::holds_text(file, text))
}

fn post(server: &Server, source: &str, id: &str, note: &str) {
    let request = stripe(&format!("/hooks/{source}"), json!({ "id": id, "note": note }).to_string());
    assert_eq!(server.send(&request).verdict(), "accepted");
}

fn redacted_offsets(site: &Site) -> Vec<u64> {
    offsets(&Vec::from_iter(site.events().into_iter().filter(|event| event["redacted"] == true)))
}

#[test]
fn closed_segments_are_compacted_by_default_and_every_event_and_key_stays() {
    let mut server = Server::start(&config("[compaction]\nenabled = false\n"));
    send_each(&server, 1..=60, "accepted");
    let events = server.events();
    let status = compaction_status(&server);
    assert!(status["backlog_segments"].as_u64().unwrap() >= 3 && status["compacted_bytes"] == 0, "{status}");

    server.configure(&config(""));
    server.run(&["reload"]).success();
    wait_until_compacted(&server);
    assert!(
        compaction_status(&server)["compacted_bytes"].as_u64().unwrap() * 8 < status["backlog_bytes"].as_u64().unwrap()
    );
    assert_contains(server.run(&["status"]).success(), "of events compacted to");
    assert_eq!(server.events(), events);
    assert_eq!(server.admin(&Request::get("/v1/events/17")).json(), events[16]);
    server.run(&["fsck"]).success();

    server.kill();
    assert_eq!(server.events(), events);
    remove_index(&server);
    server.restart();
    send_each(&server, 1..=60, "duplicate");
}

#[test]
fn a_quiet_servers_segment_is_closed_by_age_and_compacted() {
    let server = Server::start(&(source("billing", "stripe") + "[compaction]\nclose_after = \"1s\"\n"));
    send_each(&server, 1..=12, "accepted");
    wait_until("the events take less than 1 KB each", || server.status()["log"]["bytes"].as_u64().unwrap() < 12_000);
    send_each(&server, 13..=13, "accepted");
    assert_eq!(offsets(&server.events()), Vec::from_iter(1..=13));
}

/// Indexed for each item, these headers would be 300 MB of escapes, and would hold all upkeep up meanwhile.
#[test]
fn the_headers_of_a_batch_are_indexed_once_for_all_of_its_items() {
    let server = Server::start(&(source("debits", "gocardless") + "[compaction]\nclose_after = \"1s\"\n"));
    let ids = Vec::from_iter((0..5000).map(|number| format!("EV{number}")));
    let request = crate::redact::batch(&Vec::from_iter(ids.iter().map(String::as_str)));
    assert_eq!(server.send(&request.header("X-Note", "%252541 ".repeat(7500) + "shared")).status, 200);
    wait_until_compacted(&server);
    assert_contains(server.admin(&Request::get("/v1/events?search=shared&limit=1")).text(), "EV0");
}

#[test]
fn a_follower_and_a_backup_miss_nothing_while_segments_are_compacted_under_them() {
    let server = Server::start(&config(""));
    let follower = Process::spawn(&mut server.command(&["read", "--follow", "--from", "1"]));
    std::thread::scope(|scope| {
        let sender = scope.spawn(|| {
            for round in 0..8 {
                send_each(&server, round * 40 + 1..=round * 40 + 40, "accepted");
                server.run(&["compact"]).success();
            }
        });
        while !sender.is_finished() {
            server.run(&["backup", "copy"]).success();
            server.run(&["read"]).success();
        }
    });
    wait_until("the follower has every event", || follower.stdout().lines().count() == 320);
    assert_eq!(follower.stdout(), server.run(&["read"]).success());
    server.run(&["backup", "copy"]).success();
    assert_contains(server.run(&["fsck", "copy"]).success(), "offsets 1 to 320");
}

#[test]
fn compact_works_with_the_server_down_and_leaves_a_damaged_segment_for_repair() {
    let mut server = filled(40, "");
    server.stop();
    let file = damage_event(&server, 20);
    assert_contains(server.run(&["compact"]).failure(), &format!("{file} is damaged"));

    server.configure(&config(""));
    server.restart();
    wait_until("the damage is listed", || compaction_status(&server)["damaged_segments"] == json!([file]));
    assert_eq!(crate::problems::problems(&server), [format!("critical segment_damaged {file}")]);
    assert_eq!(compaction_status(&server)["backlog_segments"], 1);
    server.stop();
    assert_contains(server.run(&["fsck", "--repair"]).success(), "giving up offset 20");
    assert_contains(server.run(&["compact"]).success(), "compacted 1 segment, from ");
    assert_eq!(server.run(&["compact"]).success(), "nothing to compact\n");
    assert_eq!(server.events().len(), 39);
}

#[test]
fn a_compacted_segment_that_is_missing_or_that_a_reader_finds_damaged_is_a_problem() {
    let mut server = filled(40, "");
    server.stop();
    server.run(&["compact"]).success();
    let log = server.data_dir().join("log");
    let names = fs::read_dir(&log).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names = Vec::from_iter(names.filter(|name| name.ends_with(".seg")));
    names.sort();
    let mut bytes = fs::read(log.join(&names[0])).unwrap();
    bytes[100] ^= 1;
    fs::write(log.join(&names[0]), bytes).unwrap();
    fs::remove_file(log.join(&names[1])).unwrap();

    server.restart();
    let expected = [0, 1].map(|place| format!("critical segment_damaged {}", names[place]));
    wait_until("the missing one is listed", || crate::problems::problems(&server).contains(&expected[1]));
    assert_eq!(server.admin(&Request::get("/v1/events/1")).status, 500);
    assert_eq!(crate::problems::problems(&server), expected);
}

#[test]
fn an_erased_value_is_in_no_block_and_an_updated_backup_loses_it_too() {
    let server = Server::start(&config(""));
    send_each(&server, 1..=20, "accepted");
    post(&server, "billing", "evt_ada", PERSON);
    send_each(&server, 22..=60, "accepted");
    server.run(&["compact"]).success();
    server.run(&["backup", "copy"]).success();
    assert!(is_anywhere_in(&server.data_dir(), PERSON) && is_anywhere_in(&server.path("copy"), PERSON));

    assert_eq!(server.run(&["redact", "--containing", PERSON]).success(), "redacted 1 event: offset 21\n");
    assert_eq!(server.run(&["redact", "--id", "evt_50."]).success(), "redacted 1 event: offset 50\n");
    assert!(!is_anywhere_in(&server.data_dir(), PERSON));
    assert_contains(server.run(&["backup", "copy"]).success(), "copied and verified 8.0 KiB");
    assert!(!is_anywhere_in(&server.path("copy"), PERSON));

    let restored = Site::new(&config(""));
    fs::rename(server.path("copy"), restored.data_dir()).unwrap();
    assert_eq!(restored.events(), server.events());
    assert_eq!(redacted_offsets(&restored), [21, 50]);
}

#[test]
fn all_of_a_source_is_erased_with_its_rejects_and_nothing_else() {
    let server = Server::start(&config(&source("tenant", "stripe")));
    for number in 0..20 {
        post(&server, "tenant", &format!("t{number}"), PERSON);
        post(&server, "billing", &format!("b{number}"), "kept");
    }
    assert_eq!(server.send(&Request::post("/hooks/tenant", PERSON)).status, 401);
    assert_eq!(server.send(&Request::post("/hooks/billing", "a stranger")).status, 401);
    wait_until("the rejects are on disk", || is_anywhere_in(&server.data_dir(), "a stranger"));
    assert_eq!(server.run(&["redact", "--all"]).status.code(), Some(2));
    assert_eq!(server.admin(&Request::post("/v1/redact", r#"{"events":{"all":true}}"#)).status, 400);
    assert_contains(
        server.run(&["redact", "--source", "tenant", "--all", "--dry-run"]).success(),
        "would redact 20 events",
    );
    assert_contains(server.run(&["redact", "--source", "tenant", "--all"]).success(), "redacted 20 events");

    assert_eq!(redacted_offsets(&server), Vec::from_iter((1..40).step_by(2)));
    assert!(!is_anywhere_in(&server.data_dir(), PERSON) && is_anywhere_in(&server.data_dir(), "a stranger"));
    assert_contains(server.process.stderr(), r#"redacted all 20 events of the source "tenant""#);
    server.run(&["redact", "--source", "nobody", "--all"]).failure();
}

#[test]
fn a_source_with_a_shorter_age_loses_its_events_once_no_reader_needs_them() {
    let brief = source("brief", "stripe") + "retention = { max_age = \"1s\" }\n";
    let server = Server::start(&config(&brief));
    server.run(&["consumers", "create", "ledger", "--from", "1"]).success();
    post(&server, "brief", "first", PERSON);
    post(&server, "billing", "second", "kept");
    wait_until("the consumer holds it back", || server.status()["retention"]["held_back_by"][0]["name"] == "ledger");
    assert_eq!(redacted_offsets(&server), [] as [u64; 0]);
    assert_eq!(crate::problems::problems(&server), ["warning retention_stuck"]);

    server.run(&["consumers", "delete", "ledger"]).success();
    wait_until("it is erased", || !is_anywhere_in(&server.data_dir(), PERSON));
    assert_eq!(redacted_offsets(&server), [1]);
    assert_contains(body_of(&server.events()[1]), "kept");
    let again = stripe("/hooks/brief", json!({ "id": "first" }).to_string());
    assert_eq!(server.send(&again).verdict(), "duplicate");
}

#[test]
fn a_source_with_a_longer_age_outlives_the_shared_limit() {
    let audited = source("audited", "stripe") + "retention = { max_age = \"7y\" }\n";
    let mut server = Server::start(&config(&(audited + "[retention]\nmax_age = \"1s\"\n")));
    assert_eq!(server.send(&delivery(1)).verdict(), "accepted");
    wait_until("a segment without that source is pruned", || server.status()["log"]["first_offset"] == 2);
    post(&server, "audited", "second", "kept");
    post(&server, "billing", "third", PERSON);
    wait_until("the other source's event is erased", || redacted_offsets(&server) == [3]);

    server.stop();
    assert_eq!(server.run(&["prune"]).success(), "nothing to prune\n");
    assert_contains(body_of(&server.events()[0]), "kept");
}
