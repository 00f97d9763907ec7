//! `hooklog backup`, and restoring from it.

use crate::fsck::{config, damage_event, delivery, files, filled, offsets, send_each};
use crate::support::*;
use std::fs;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

fn restored(from: &Site, backup: &str) -> Server {
    let site = Site::new(&config(""));
    fs::rename(from.path(backup), site.data_dir()).unwrap();
    Server::start_in(site)
}

/// Runs `work` while events go on arriving, and tells it how many are acknowledged.
fn under_load(server: &Server, work: impl FnOnce(&dyn Fn() -> u64)) {
    let acknowledged = AtomicU64::new(0);
    let is_done = AtomicBool::new(false);
    let mut connection = server.connect();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for number in (1..20_000).take_while(|_| !is_done.load(SeqCst)) {
                assert_eq!(connection.send(&delivery(number)).verdict(), "accepted");
                acknowledged.store(number, SeqCst);
            }
        });
        wait_until("there are several segments", || acknowledged.load(SeqCst) > 50);
        work(&|| acknowledged.load(SeqCst));
        is_done.store(true, SeqCst);
    });
}

#[test]
fn a_busy_servers_backup_has_the_same_events_and_the_same_duplicates() {
    let server = Server::start(&config(""));
    let mut at_least = 0;
    under_load(&server, |acknowledged| {
        at_least = acknowledged();
        assert_contains(server.run(&["backup", "copy"]).success(), "copied and verified offsets 1 to ");
    });
    server.run(&["fsck", "copy"]).success();
    let copy = restored(&server, "copy");
    let events = copy.events();
    let end = copy.status()["durable_offset"].as_u64().unwrap();
    assert!(end >= at_least);
    assert_eq!(events, server.events()[..end as usize]);
    send_each(&copy, 1..=end, "duplicate");
    send_each(&copy, end + 1..=end + 1, "accepted");
}

#[test]
fn a_reader_in_the_history_that_a_restore_dropped_is_told() {
    let mut server = filled(5, "");
    server.run(&["consumers", "create", "ledger", "--from", "4"]).success();
    server.kill();
    server.run(&["backup", "copy"]).success();
    server.restart();
    send_each(&server, 6..=8, "accepted");
    let events = server.events();
    let after = |offset: usize| {
        Request::get(&format!("/v1/events?from={}&epoch={}", offset + 1, events[offset - 1]["epoch"].as_str().unwrap()))
    };

    let copy = restored(&server, "copy");
    assert_eq!(copy.admin(&after(7)).json()["error"], "beyond_end");
    send_each(&copy, 11..=20, "accepted");
    assert_eq!(copy.admin(&after(7)).json()["error"], "other_history");
    assert_eq!(copy.admin(&after(5)).status, 200);
    assert_eq!(copy.admin(&Request::get("/v1/consumers/ledger")).json()["next"], 4);
}

#[test]
fn a_backup_is_whole_though_segments_are_replaced_under_it() {
    let server = filled(60, "");
    std::thread::scope(|scope| {
        scope.spawn(|| (1..=60).step_by(6).for_each(|at| drop(server.run(&["redact", &at.to_string()]).success())));
        for name in ["a", "b", "c", "d"] {
            server.run(&["backup", name]).success();
            server.run(&["fsck"]).success();
        }
    });
    for name in ["a", "b", "c", "d"] {
        assert_contains(server.run(&["fsck", name]).success(), "offsets 1 to 60");
    }
    assert_eq!(offsets(&restored(&server, "b").events()), Vec::from_iter(1..=60));
}

#[test]
fn a_backup_overwrites_nothing_else_and_does_not_hide_damage() {
    let mut server = filled(3, "");
    server.stop();
    server.run(&["backup", "copy"]).success();
    assert_contains(server.run(&["backup", "."]).failure(), "is not empty");
    let other = filled(5, "");
    assert_contains(other.run(&["backup", server.path("copy").to_str().unwrap()]).failure(), "a backup of another log");
    assert_contains(server.run(&["backup", "data"]).failure(), "is not empty");
    let file = damage_event(&server, 2);
    assert_contains(server.run(&["backup", "second"]).failure(), "offset 2 cannot be read");

    fs::copy(server.path("copy/log").join(&file), server.data_dir().join("log").join(&file)).unwrap();
    assert_eq!(offsets(&server.events()), [1, 2, 3]);
}

#[test]
fn an_update_copies_only_what_changed_and_follows_pruning_and_cursors() {
    let server = filled(40, "");
    server.run(&["consumers", "create", "gone", "--from", "40"]).success();
    server.run(&["backup", "copy"]).success();
    let inodes = || Vec::from_iter(files(&server.path("copy/log")).keys().map(|path| path.metadata().unwrap().ino()));
    let first_segments = inodes()[..2].to_vec();
    send_each(&server, 41..=50, "accepted");
    server.run(&["consumers", "delete", "gone"]).success();
    server.run(&["consumers", "create", "ledger", "--from", "45"]).success();
    assert_contains(server.run(&["backup", "copy"]).success(), "updated copy to offsets 1 to 50");
    assert_eq!(inodes()[..2], first_segments);

    server.run(&["prune", "--keep", "100KiB"]).success();
    server.run(&["backup", "copy"]).success();
    let copy = restored(&server, "copy");
    assert_eq!(copy.events(), server.events());
    assert_eq!(copy.run(&["consumers", "--json"]).json()["name"], "ledger");
    send_each(&copy, 1..=50, "duplicate");
}

#[test]
fn an_update_never_destroys_the_only_copy_of_an_event() {
    let mut server = filled(3, "");
    server.run(&["backup", "earlier"]).success();
    send_each(&server, 4..=5, "accepted");
    server.run(&["backup", "copy"]).success();
    let behind = restored(&server, "earlier");
    let refusal = behind.run(&["backup", server.path("copy").to_str().unwrap()]).failure();
    assert_contains(refusal, "has events that this log does not");

    send_each(&server, 6..=6, "accepted");
    server.stop();
    damage_event(&server, 2);
    assert_contains(server.run(&["backup", "copy"]).failure(), "was left as it was");
    server.run(&["fsck", "--repair"]).success();
    assert_contains(server.run(&["backup", "copy"]).failure(), "it still has the offsets 2 to 2");
    assert_eq!(offsets(&restored(&server, "copy").events()), [1, 2, 3, 4, 5]);
}

#[test]
fn a_dead_letter_that_is_saved_while_its_cursor_is_copied_is_in_the_backup() {
    let mut server = filled(1, "");
    server.stop();
    // The backup waits at this pipe.
    let cursor = server.data_dir().join("cursors/destinations/app.state");
    fs::create_dir_all(cursor.parent().unwrap()).unwrap();
    Process::run(Command::new("mkfifo").arg(&cursor)).success();
    let mut backup = Process::spawn(&mut server.command(&["backup", "copy"]));
    let open = || fs::File::options().write(true).custom_flags(libc::O_NONBLOCK).open(&cursor).ok();
    let pipe = wait_for("the backup reads the cursor", open);
    fs::create_dir(server.data_dir().join("cursors/dead-letters")).unwrap();
    server.write("data/cursors/dead-letters/app.state", "a letter");
    drop(pipe);
    backup.wait().success();
    assert_eq!(server.read("copy/cursors/dead-letters/app.state"), "a letter");
}
