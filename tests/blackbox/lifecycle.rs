//! Starting, stopping and being killed.

use crate::support::*;
use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

fn config(keys: &str) -> String {
    format!("{keys}\n{}", source("billing", "stripe"))
}

fn delivery(id: &str) -> Request {
    stripe("/hooks/billing", event(id))
}

/// Sends on several connections until the server is gone, which `end` sees to. Gives the ids that got 200, and those
/// that got no reply.
fn under_load(server: &mut Server, round: usize, end: impl FnOnce(&mut Server)) -> (Vec<String>, Vec<String>) {
    let connections = Vec::from_iter((0..16).map(|_| server.connect()));
    let sent = AtomicUsize::new(0);
    let send = |mut connection: Connection| {
        let mut acknowledged = Vec::new();
        loop {
            let id = format!("{round}-{}", sent.fetch_add(1, Relaxed));
            match connection.try_send(&delivery(&id)) {
                Ok(reply) if reply.status == 200 => acknowledged.push(id),
                Ok(reply) => assert_eq!(reply.status, 503),
                Err(_) => return (acknowledged, id),
            }
        }
    };
    std::thread::scope(|scope| {
        let senders = Vec::from_iter(connections.into_iter().map(|connection| scope.spawn(|| send(connection))));
        wait_until("the load is on", || sent.load(Relaxed) > 300);
        end(server);
        let (acknowledged, unanswered): (Vec<_>, _) = senders.into_iter().map(|sender| sender.join().unwrap()).unzip();
        (acknowledged.concat(), unanswered)
    })
}

/// Returns once the server's one shard is draining.
pub fn begin_drain(server: &mut Server, signal: Signal) {
    let mut probe = server.connect();
    let health = Request::get("/healthz");
    assert_eq!(probe.send(&health).status, 200);
    server.process.signal(signal);
    wait_until("it drains", || probe.send(&health).header("connection") == Some("close"));
}

#[test]
fn kill_9_under_load_loses_nothing_whatever_the_next_number_of_shards() {
    let mut server = Server::start(&config(""));
    let mut sent = BTreeSet::new();
    for shards in [5, 1, 3] {
        let (acknowledged, unanswered) = under_load(&mut server, shards, Server::kill);
        server.configure(&config(&format!("shards = {shards}")));
        server.restart();
        assert_eq!(server.status()["shards"], shards);
        let resend = |ids: &[String]| server.connect().verdicts(&Vec::from_iter(ids.iter().map(|id| delivery(id))));
        assert_eq!(resend(&acknowledged), vec!["duplicate"; acknowledged.len()]);
        assert!(resend(&unanswered).iter().all(|verdict| verdict == "accepted" || verdict == "duplicate"));
        sent.extend(acknowledged.into_iter().chain(unanswered));
    }
    let mut stored = server.ids();
    stored.sort();
    assert_eq!(stored, Vec::from_iter(sent));
}

#[test]
fn a_drain_answers_everything_that_it_stores() {
    for signal in [Signal::TERM, Signal::INT] {
        let mut server = Server::start(&config(""));
        let (acknowledged, unanswered) = under_load(&mut server, 0, |server| drop(server.end(signal).success()));
        let stored = BTreeSet::from_iter(server.ids());
        assert!(acknowledged.iter().all(|id| stored.contains(id)));
        assert!(unanswered.iter().all(|id| !stored.contains(id)));
    }
}

#[test]
fn a_drain_finishes_an_upload_and_does_not_wait_for_idle_or_stalled_senders() {
    for signal in [Signal::TERM, Signal::INT] {
        let mut server = Server::start(&config("shards = 1"));
        let upload = delivery("evt_1").header("Expect", "100-continue");
        let [mut idle, mut stalled, mut uploading] = [(); 3].map(|()| server.connect());
        for connection in [&mut stalled, &mut uploading] {
            connection.write(upload.head());
            assert_eq!(connection.receive().status, 100);
        }
        begin_drain(&mut server, signal);
        uploading.write(&upload.body);
        let reply = uploading.receive();
        assert_eq!((&*reply.verdict(), reply.header("connection")), ("accepted", Some("close")));
        assert!(idle.is_closed());
        assert_eq!(stalled.receive().status, 503);
        server.process.wait().success();
        assert_eq!(server.ids(), ["evt_1"]);
    }
}

#[test]
fn a_drain_answers_one_more_request_on_a_connection_that_was_idle() {
    let mut server = Server::start(&config("shards = 1"));
    let mut kept = server.connect();
    assert_eq!(kept.send(&delivery("evt_1")).verdict(), "accepted");
    // Longer than a whole drain.
    std::thread::sleep(Duration::from_secs(2));
    begin_drain(&mut server, Signal::TERM);
    let reply = kept.send(&delivery("evt_2"));
    assert_eq!((&*reply.verdict(), reply.header("connection")), ("accepted", Some("close")));
    server.process.wait().success();
}

#[test]
fn a_second_server_is_refused_the_folder_and_leaves_the_first_alone() {
    let server = Server::start(&config(""));
    assert_contains(server.run(&["serve"]).failure(), "in use by another hooklog process");
    assert_eq!(server.send(&delivery("evt_1")).verdict(), "accepted");
    assert_eq!(server.status()["pid"], server.process.id());
}

#[test]
fn it_runs_without_root_in_8_mib_of_locked_memory() {
    let site = Site::new(&config("shards = 64"));
    let mut wrapper = vec!["prlimit", "--memlock=8388608"];
    if rustix::process::geteuid().is_root() {
        // The one capability lets it reach the binary, wherever root has built that.
        wrapper.extend(["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]);
        wrapper.extend(["--inh-caps=+dac_override", "--ambient-caps=+dac_override"]);
    }
    let server = Server::start_with(site.command_under(&wrapper, &["serve"]), site);
    assert_eq!(server.send(&delivery("evt_1")).verdict(), "accepted");
    assert_eq!(server.ids(), ["evt_1"]);
    assert_ne!(server.data_dir().join("log").metadata().unwrap().uid(), 0);
}

#[test]
fn the_data_folder_may_have_a_long_path() {
    let mut server = Server::start(&config(&format!("data_dir = {:?}", format!("{} é/", "d".repeat(200)).repeat(15))));
    assert_eq!(server.send(&delivery("evt_1")).verdict(), "accepted");
    assert_eq!(server.admin(&Request::post("/v1/index/compact", "")).json()["keys"], 1);
    assert_eq!(server.ids(), ["evt_1"]);
    server.kill();
    server.restart();
    assert_eq!(server.send(&delivery("evt_1")).verdict(), "duplicate");
}
