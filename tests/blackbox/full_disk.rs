//! A full disk: a small tmpfs that only the test's own namespace has mounted.

use crate::console::{ADMIN_SECTION, look};
use crate::fsck::{config, delivery, hand_over, offsets, send_each};
use crate::support::*;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

struct SmallDisk {
    path: PathBuf,
    /// Keeps the mount, which others reach through its `/proc` entry, and which ends with it.
    _holder: Process,
    _site: Site,
}

impl SmallDisk {
    fn mount() -> Self {
        let site = Site::empty();
        let script = r#"mount -t tmpfs -o size=6m tmpfs "$0" && echo mounted && exec cat"#;
        let mut unshare = Command::new("unshare");
        unshare.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(site.path("")).stdin(Stdio::piped());
        let mut holder = Process::spawn(&mut unshare);
        wait_until("the tmpfs is mounted", || {
            assert!(holder.is_running(), "cannot mount a tmpfs in a user namespace");
            holder.stdout().contains("mounted")
        });
        Self {
            path: format!("/proc/{}/root{}", holder.id(), site.path("").display()).into(),
            _holder: holder,
            _site: site,
        }
    }

    fn serve(&self) -> Server {
        Server::start(&format!("data_dir = {:?}\n{}", self.path.join("data"), config("")))
    }

    /// As another program would, to the last block.
    fn fill(&self) {
        let mut file = File::options().create(true).append(true).open(self.path.join("filler")).unwrap();
        assert!((0..10_000).any(|_| file.write_all(&[1; 4096]).is_err()));
    }

    fn free(&self) {
        fs::remove_file(self.path.join("filler")).unwrap();
    }
}

/// Sends from `first` on, and returns the event that was turned away.
fn send_until_refused(server: &Server, first: u64) -> u64 {
    let mut connection = server.connect();
    let (number, refusal) = (first..2000)
        .map(|number| (number, connection.send(&delivery(number))))
        .find(|(_, response)| response.verdict() != "accepted")
        .unwrap();
    assert_eq!((refusal.status, refusal.header("retry-after").is_some()), (503, true));
    number
}

fn health(server: &Server) -> u16 {
    server.send(&Request::get("/healthz")).status
}

#[test]
fn a_full_disk_turns_events_away_unmarked_and_the_server_resumes_by_itself() {
    let disk = SmallDisk::mount();
    let server = disk.serve();
    send_each(&server, 1..=20, "accepted");
    hand_over(&server);
    disk.fill();
    let refused = send_until_refused(&server, 21);
    assert_eq!((server.send(&delivery(refused)).status, health(&server)), (503, 503));
    for arguments in [&["status"][..], &["status", "--source", "*"], &["status", "--in-trouble"]] {
        assert_contains(server.run(arguments).failure(), "NOT STORING EVENTS");
    }
    assert_eq!(offsets(&server.events()), Vec::from_iter(1..refused));
    send_each(&server, 1..=refused - 1, "duplicate");

    disk.free();
    wait_until("it is healthy again", || health(&server) == 200);
    send_each(&server, refused..=refused + 20, "accepted");
    assert_eq!(offsets(&server.events()), Vec::from_iter(1..=refused + 20));
    server.run(&["fsck"]).success();
}

#[test]
fn a_server_starts_on_a_full_disk_and_keeps_its_index() {
    let disk = SmallDisk::mount();
    let mut server = disk.serve();
    send_each(&server, 1..=20, "accepted");
    hand_over(&server);
    send_each(&server, 21..=25, "accepted");
    server.kill();
    disk.fill();
    server.restart();
    assert_eq!((server.send(&delivery(26)).status, health(&server)), (503, 503));
    send_each(&server, 1..=25, "duplicate");

    disk.free();
    wait_until("it is healthy again", || health(&server) == 200);
    send_each(&server, 26..=26, "accepted");
    hand_over(&server);
    assert!(!server.process.stderr().contains("discarding the index"));
}

#[test]
fn a_log_that_fills_its_disk_leaves_room_for_cursors_and_is_pruned() {
    let disk = SmallDisk::mount();
    let server = disk.serve();
    let refused = send_until_refused(&server, 1);
    assert!(refused > 1000);
    server.run(&["consumers", "create", "ledger", "--from", "end"]).success();
    assert_contains(server.run(&["prune", "--keep", "1MiB"]).success(), "pruned offsets 1 to ");
    wait_until("it is healthy again", || health(&server) == 200);
    send_each(&server, refused..=refused, "accepted");
}

#[test]
fn prune_needs_no_room_at_all_and_keeps_every_key() {
    for is_running in [true, false] {
        let disk = SmallDisk::mount();
        let mut server = disk.serve();
        send_each(&server, 1..=60, "accepted");
        if !is_running {
            server.kill();
        }
        disk.fill();
        assert_contains(server.run(&["prune", "--before", "0s"]).success(), "pruned offsets 1 to 60");
        if is_running {
            server.kill();
        }
        server.run(&["fsck"]).success();
        disk.free();
        server.restart();
        send_each(&server, 1..=60, "duplicate");
    }
}

#[test]
fn prune_gives_up_no_segment_whose_space_a_hard_link_keeps() {
    let disk = SmallDisk::mount();
    let mut server = disk.serve();
    send_each(&server, 1..=20, "accepted");
    server.stop();
    fs::hard_link(disk.path.join("data/log/00000000000000000001-1.seg"), disk.path.join("linked")).unwrap();
    disk.fill();
    assert_contains(server.run(&["prune", "--before", "0s"]).failure(), "has another hard link");
    assert_eq!(server.events().len(), 20);

    fs::remove_file(disk.path.join("linked")).unwrap();
    assert_contains(server.run(&["prune", "--before", "0s"]).success(), "pruned offsets 1 to 20");
}

#[test]
fn the_console_shows_a_full_disk() {
    let disk = SmallDisk::mount();
    let server = Server::start(&format!("data_dir = {:?}\n{}{ADMIN_SECTION}", disk.path.join("data"), config("")));
    send_each(&server, 1..=3, "accepted");
    disk.fill();
    send_until_refused(&server, 4);
    look(
        &server,
        &[["", "Not storing events.*Events are not being stored.*The disk is full"], ["events/3", "Event 3"]],
    );
}

#[test]
fn an_erasure_works_within_the_reserve_and_says_what_it_needs_without_it() {
    let disk = SmallDisk::mount();
    let server = disk.serve();
    send_until_refused(&server, 1);
    assert_eq!(server.run(&["redact", "--id", "evt_3."]).success(), "redacted 1 event: offset 3\n");

    disk.fill();
    assert_contains(server.run(&["redact", "4"]).failure(), "KiB free on the disk");
    disk.free();
    assert_eq!(server.run(&["redact", "4"]).success(), "redacted 1 event: offset 4\n");
}
