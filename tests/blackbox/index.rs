//! The index is only ever a copy of what the log knows.

use crate::fsck::{config, delivery, files, filled, hand_over, remove_index, send_each};
use crate::problems::problems;
use crate::support::*;
use std::fs;
use std::path::Path;

fn corrupt_index(site: &Site, is_victim: fn(&Path) -> bool) {
    let victims = Vec::from_iter(files(&site.data_dir().join("index")).into_iter().filter(|(path, _)| is_victim(path)));
    assert!(!victims.is_empty());
    for (path, mut bytes) in victims {
        bytes.iter_mut().take(200).for_each(|byte| *byte ^= 0x55);
        fs::write(path, bytes).unwrap();
    }
}

#[test]
fn a_deleted_index_is_rebuilt_with_progress_shown() {
    let mut server = Server::start(&config(""));
    let deliveries = Vec::from_iter((1..=1500).map(delivery));
    assert_eq!(server.connect().verdicts(&deliveries), ["accepted"; 1500]);
    hand_over(&server);
    server.stop();
    remove_index(&server);
    server.restart();
    assert_contains(server.process.stderr(), "rebuilding the index from the log");
    assert_contains(server.process.stderr(), "indexed ");
    assert_eq!(server.connect().verdicts(&deliveries), ["duplicate"; 1500]);
}

#[test]
fn a_corrupt_index_is_rebuilt() {
    let keys = |path: &Path| path.extension().is_some_and(|extension| extension == "sst");
    for is_victim in [keys, |path: &Path| path.ends_with("CURRENT"), |_: &Path| true] {
        let mut server = filled(20, "");
        hand_over(&server);
        server.stop();
        corrupt_index(&server, is_victim);
        server.restart();
        send_each(&server, 1..=20, "duplicate");
        send_each(&server, 21..=21, "accepted");
        assert_contains(server.process.stderr(), "discarding the index");
    }
}

#[test]
fn an_index_that_is_ahead_of_the_log_is_not_trusted() {
    let mut server = filled(5, "");
    server.run(&["backup", "earlier"]).success();
    send_each(&server, 6..=10, "accepted");
    hand_over(&server);
    server.stop();
    fs::remove_dir_all(server.data_dir().join("log")).unwrap();
    fs::rename(server.path("earlier/log"), server.data_dir().join("log")).unwrap();
    server.restart();
    assert_contains(server.process.stderr(), "discarding the index");
    send_each(&server, 6..=10, "accepted");
    send_each(&server, 1..=10, "duplicate");
}

#[test]
fn another_logs_index_is_not_trusted() {
    let mut server = filled(10, "");
    let mut other = Server::start(&config(""));
    send_each(&other, 11..=15, "accepted");
    hand_over(&other);
    [&mut server, &mut other].into_iter().for_each(Server::stop);
    remove_index(&server);
    fs::rename(other.data_dir().join("index"), server.data_dir().join("index")).unwrap();
    server.restart();
    send_each(&server, 1..=10, "duplicate");
    send_each(&server, 11..=15, "accepted");
}

#[test]
fn healthz_fails_while_lookups_do_and_recovers_without_a_delivery() {
    let server = Server::start(&config(""));
    let deliveries = Vec::from_iter((1..=1500).map(delivery));
    assert_eq!(server.connect().verdicts(&deliveries), ["accepted"; 1500]);
    hand_over(&server);
    let health = || server.send(&Request::get("/healthz")).status;
    assert_eq!(health(), 200);

    // A file in the folder's place keeps the index from being rebuilt.
    let index = server.data_dir().join("index");
    let aside = server.path("aside");
    fs::rename(&index, &aside).unwrap();
    fs::write(&index, "").unwrap();
    for (path, bytes) in files(&aside) {
        fs::write(path, vec![0x55; bytes.len()]).unwrap();
    }
    let mut connection = server.connect();
    wait_until("a lookup fails", || deliveries.iter().any(|delivery| connection.send(delivery).status == 503));
    assert_eq!(health(), 503);
    assert_contains(server.run(&["status"]).failure(), "the index cannot be used");

    fs::remove_file(index).unwrap();
    wait_until("it is healthy", || health() == 200);
    assert_eq!(server.connect().verdicts(&deliveries), ["duplicate"; 1500]);
}

#[test]
fn an_index_that_takes_no_new_ids_is_a_problem_until_it_does() {
    let mut server = filled(20, "");
    server.kill();
    // A folder in the place of its draft makes each flush fail, and one is due at the start.
    let draft = server.data_dir().join("index/incoming.tmp");
    fs::create_dir(&draft).unwrap();
    server.restart();
    wait_until("a flush has failed", || server.process.stderr().contains("trying again"));
    wait_until("it is listed", || problems(&server) == ["critical index_failing"]);
    send_each(&server, 1..=20, "duplicate");

    fs::remove_dir(draft).unwrap();
    wait_until("it is not listed", || problems(&server).is_empty());
}

#[test]
fn a_filter_that_is_held_to_its_budget_misses_no_duplicate() {
    let mut server = Server::start(&config("[limits]\nid_filter = \"1MiB\""));
    let stored = Vec::from_iter((1..=600).step_by(2).map(delivery));
    assert_eq!(server.connect().verdicts(&stored), ["accepted"; 300]);
    hand_over(&server);
    server.stop();
    server.restart();
    let filter_bytes = || server.status()["id_filter"]["bytes"].as_u64().unwrap();
    wait_until("the filter is built", || filter_bytes() > 1_020_000);
    let all = Vec::from_iter((1..=600).map(delivery));
    assert_eq!(server.connect().verdicts(&all), ["duplicate", "accepted"].repeat(300));
    assert!(filter_bytes() <= 1 << 20);
}
