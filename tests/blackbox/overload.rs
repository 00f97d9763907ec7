//! Too much at once, from strangers, from genuine senders, or for the disk. `make bench` times the same floods.

use crate::support::*;
use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::net::SendFlags;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::fs::{self, File};
use std::io::Write;
use std::net::{Shutdown, SocketAddr};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

const PATH: &str = "/hooks/billing";
const MIB: usize = 1 << 20;

fn config(keys: &str) -> String {
    format!("{keys}\n{}", source("billing", "stripe"))
}

fn delivery(id: impl ToString, padding_bytes: usize) -> Request {
    stripe(PATH, event(&id.to_string()) + &" ".repeat(padding_bytes))
}

pub fn peak_memory_mib(server: &Server) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", server.process.id())).unwrap();
    status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse::<usize>().unwrap() >> 10
}

pub fn cpu_ms(server: &Server) -> u64 {
    let stat = fs::read_to_string(format!("/proc/{}/stat", server.process.id())).unwrap();
    stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap() * 10).sum()
}

pub fn connect_many(address: SocketAddr, count: usize) -> Vec<Connection> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    (0..count).map(|_| Connection::open(address).unwrap()).collect()
}

#[test]
fn senders_are_served_in_512_mib_beside_10_000_idlers_and_100_unsigned_uploads() {
    let server = Server::start(&config("[limits]\nheader_timeout = \"5m\""));
    let mut idlers = connect_many(server.address, 10_000);
    idlers.iter_mut().step_by(2).for_each(|idler| idler.write(format!("POST {PATH} HTTP/1.1\r\nX-Slow: ")));
    let upload = Request::post(PATH, vec![0; 25 * MIB]).bytes();
    let uploaders = connect_many(server.address, 100);
    let refused = AtomicUsize::new(0);
    std::thread::scope(|scope| {
        let sockets = Vec::from_iter(uploaders.into_iter().map(|mut uploader| {
            let socket = uploader.socket().try_clone().unwrap();
            let all_but_one_byte = &upload[..upload.len() - 1];
            let refused = &refused;
            scope.spawn(move || {
                let reply = uploader.socket().write_all(all_but_one_byte).and_then(|()| uploader.try_receive());
                refused.fetch_add(usize::from(reply.is_ok_and(|reply| reply.status == 503)), Relaxed);
            });
            socket
        }));
        let mut sent = 0;
        wait_until("more than 512 MiB of stalled uploads have been refused", || {
            idlers.iter_mut().step_by(2).skip(sent % 10).step_by(10).for_each(|idler| idler.write("x"));
            let padding_bytes = if sent % 20 == 10 { MIB } else { 0 };
            assert_eq!(server.send(&delivery(sent, padding_bytes)).verdict(), "accepted");
            sent += 1;
            refused.load(Relaxed) * 25 > 512
        });
        sockets.iter().for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    });
    let open = server.status()["connections_by_shard"].clone();
    assert!(open[0].as_u64().unwrap() + open[1].as_u64().unwrap() >= 10_000, "{open}");
    assert!(peak_memory_mib(&server) < 512, "{} MiB", peak_memory_mib(&server));
}

#[test]
fn unfinished_heads_are_dropped_before_they_pass_the_memory_limit() {
    let server = Server::start(&config("shards = 1\n[limits]\nbuffered = \"32MiB\"\nheader_timeout = \"5m\""));
    let mut hoarders = connect_many(server.address, 2000);
    let before = peak_memory_mib(&server);
    let mut genuine = server.connect();
    let request = delivery(1, 0).bytes();
    genuine.write(&request[..100]);
    let head = format!("POST {PATH} HTTP/1.1\r\nX-Long: {}", "x".repeat(60_000));
    hoarders.iter_mut().for_each(|hoarder| hoarder.write(&head));
    let has_reply = |hoarder: &&mut Connection| hoarder.has_input();
    wait_until("most are refused", || hoarders.iter_mut().filter(has_reply).count() > 1700);
    assert_eq!(hoarders.iter_mut().find(has_reply).unwrap().receive().header("retry-after"), Some("5"));
    genuine.write(&request[100..]);
    assert_eq!(genuine.receive().verdict(), "accepted");
    assert!(peak_memory_mib(&server) - before < 64, "{before} to {} MiB", peak_memory_mib(&server));
}

#[test]
fn a_verified_burst_far_larger_than_the_memory_limit_is_stored_whole() {
    let server = Server::start(&config("[limits]\nbuffered = \"16MiB\"\ncommit_timeout = \"1m\""));
    let uploads = (0..40).map(|id| vec![delivery(id, 2 * MIB)]);
    let pipelines = (0..10).map(|lane| Vec::from_iter((0..200).map(|id| delivery(format!("{lane}-{id}"), 20_000))));
    let bursts = Vec::from_iter(uploads.chain(pipelines));
    std::thread::scope(|scope| {
        for requests in &bursts {
            let mut connection = server.connect();
            scope.spawn(move || assert_eq!(connection.verdicts(requests), vec!["accepted"; requests.len()]));
        }
    });
    assert_eq!(server.status()["durable_offset"], 2040);
}

/// Holds all the room for uploads of a server with `buffered = "16MiB"`, and gains nothing.
fn stalled_upload(server: &Server) -> Connection {
    let mut connection = server.connect();
    connection.write(&delivery("stalled", 7 * MIB).bytes()[..64 << 10]);
    // One shard reads in the order of arrival.
    assert_eq!(server.send(&Request::get("/healthz")).status, 200);
    connection
}

#[test]
fn uploads_on_kept_alive_connections_wait_for_room_like_any_other() {
    let mut server = Server::start(&config("shards = 1\n[limits]\nbuffered = \"16MiB\"\ncommit_timeout = \"1m\""));
    let health = Request::get("/healthz");
    let mut connections = connect_many(server.address, 30);
    connections.iter_mut().for_each(|connection| assert_eq!(connection.send(&health).status, 200));
    let uploads = Vec::from_iter((0..30).map(|id| delivery(id, 2 * MIB).bytes()));
    let (mut stalled, _waiting) = (stalled_upload(&server), stalled_upload(&server));
    std::thread::scope(|scope| {
        for (connection, upload) in connections.iter_mut().zip(&uploads) {
            // So that the shard finds a full socket, as a busy one does.
            server.process.signal(Signal::STOP);
            let written = rustix::net::send(connection.socket(), &upload[..MIB], SendFlags::DONTWAIT).unwrap();
            server.process.signal(Signal::CONT);
            // Each then comes in a turn of its own, with all the shard's receive buffers free.
            assert_eq!(server.send(&health).status, 200);
            scope.spawn(move || {
                connection.write(&upload[written..]);
                assert_eq!(connection.receive().verdict(), "accepted");
            });
        }
    });
    assert_eq!(stalled.receive().status, 503);
}

#[test]
fn an_upload_that_runs_out_of_time_after_a_wait_for_room_gets_503() {
    let server = Server::start(&config("shards = 1\n[limits]\nbuffered = \"16MiB\"\nbody_timeout = \"3s\""));
    let (_first, mut second) = (stalled_upload(&server), stalled_upload(&server));
    assert_eq!(second.receive().status, 503);
}

#[test]
fn senders_are_served_beside_more_endless_pipelines_than_there_are_receive_buffers() {
    let server = Server::start(&config("shards = 1"));
    let pipeline = Request::post(PATH, vec![0; 4000]).bytes().repeat(100);
    let flooders = connect_many(server.address, 150);
    let flooding = AtomicUsize::new(0);
    let verdicts = std::thread::scope(|scope| {
        let sockets = Vec::from_iter(flooders.into_iter().map(|mut flooder| {
            let [socket, mut reader] = [(); 2].map(|()| flooder.socket().try_clone().unwrap());
            let pipeline = &pipeline;
            let flooding = &flooding;
            scope.spawn(move || std::io::copy(&mut reader, &mut std::io::sink()));
            scope.spawn(move || {
                flooding.fetch_add(1, Relaxed);
                while flooder.socket().write_all(pipeline).is_ok() {}
            });
            socket
        }));
        wait_until("all flood", || flooding.load(Relaxed) == sockets.len());
        let verdicts = scope.spawn(|| Vec::from_iter((0..10).map(|id| server.send(&delivery(id, 0)).verdict()))).join();
        sockets.iter().for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
        verdicts
    });
    assert_eq!(verdicts.unwrap(), ["accepted"; 10]);
}

#[test]
fn a_flood_of_gzip_bombs_and_pipelined_forgeries_is_shed_while_senders_are_served() {
    // A debug build on a busy host needs longer than the default to inflate and verify 64 MiB.
    let server = Server::start(&config("shards = 1\n[limits]\ncommit_timeout = \"1m\""));
    let forged = |body: Vec<u8>| Request { body, ..delivery("forged", 0) };
    let bomb = forged(vec![0; 25 * MIB]).gzipped();
    let mut flooder = server.connect();
    wait_until("bombs are no longer inflated", || flooder.send(&bomb).verdict() == "503 overloaded");
    let pipeline = [vec![bomb; 2], vec![forged(b"{}".into()); 50]].concat();
    wait_until("forgeries are no longer checked", || flooder.verdicts(&pipeline).last().unwrap() == "503 overloaded");
    assert_eq!(server.connect().verdicts(&[delivery(1, 0), delivery(2, 500).gzipped()]), ["accepted"; 2]);
    assert_eq!(server.send(&forged(b"{}".into())).verdict(), "401 signature_mismatch");

    // Once the flood is over, genuine bodies may inflate as far as they like, however many there are.
    let large = delivery(3, 5 * MIB).gzipped();
    wait_until("the flood is forgotten", || server.send(&large).verdict() == "accepted");
    assert_eq!(server.connect().verdicts(&vec![large; 30]), ["duplicate"; 30]);
}

#[test]
fn a_stalled_disk_gives_503_in_bounded_memory_and_loses_nothing() {
    let keys = "shards = 1\nsegment_size = \"64KiB\"\n[limits]\nbuffered = \"16MiB\"\ncommit_timeout = \"500ms\"";
    let server = Server::start(&config(keys));
    let health = || server.send(&Request::get("/healthz")).status;
    wait_until("the first is stored", || server.send(&delivery("first", 0)).status == 200);
    // The next segment needs a new manifest, and opening a pipe in its place blocks.
    let pipe = server.data_dir().join("log/manifest.tmp");
    mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();
    let stuck = delivery("stuck", 100_000);
    let reply = server.send(&stuck);
    assert_eq!((reply.status, reply.header("retry-after")), (503, Some("5")));
    wait_until("it is unhealthy", || health() == 503);

    let before = peak_memory_mib(&server);
    let mut connection = server.connect();
    for round in 0..6 {
        let flood = Vec::from_iter((0..1000).map(|id| delivery(format!("{round}-{id}"), 20_000)));
        assert!(connection.verdicts(&flood).iter().all(|verdict| verdict.starts_with("503")));
    }
    assert!(peak_memory_mib(&server) - before < 48, "{before} to {} MiB", peak_memory_mib(&server));
    assert_eq!(server.ids(), ["first"]);

    let both_ends = File::options().read(true).write(true).open(&pipe).unwrap();
    fs::remove_file(&pipe).unwrap();
    wait_until("it stores again", || server.send(&stuck).status == 200 && health() == 200);
    drop(both_ends);
    assert_eq!(server.ids().iter().filter(|id| *id == "stuck").count(), 1);
}

#[test]
fn out_of_descriptors_it_neither_spins_nor_dies() {
    let site = Site::new(&config("shards = 1"));
    let server = Server::start_with(site.command_under(&["prlimit", "--nofile=200"], &["serve"]), site);
    assert_eq!(server.send(&delivery(1, 0)).verdict(), "accepted");
    let idlers = connect_many(server.address, 400);
    // Connections are accepted in order, so by its first reply no idler is still queued.
    let mut established = server.connect();
    assert_eq!(established.send(&delivery(2, 0)).verdict(), "accepted");
    let open_files = || (0..200).flat_map(|fd| fs::read_link(format!("/proc/{}/fd/{fd}", server.process.id()))).count();
    wait_until("idlers have made way", || open_files() < 190);

    // Senders cannot keep the last descriptors, but the admin socket can.
    let hoard = Vec::from_iter((0..200).map(|_| server.connect_admin()));
    wait_until("none is left", || open_files() == 200);
    let mut late = server.connect();
    let before = cpu_ms(&server);
    late.write(delivery(3, 0).bytes());
    std::thread::sleep(Duration::from_secs(1));
    assert!(cpu_ms(&server) - before < 150);
    assert_contains(server.process.stderr(), "Too many open files");
    assert_eq!(established.send(&delivery(4, 0)).verdict(), "accepted");
    drop((hoard, idlers));
    assert_eq!(late.receive().verdict(), "accepted");
}

#[test]
fn health_checks_are_answered_while_a_stalled_disk_holds_senders_back() {
    let keys = "shards = 1\nsegment_size = \"64KiB\"\n[limits]\nbuffered = \"4MiB\"\ncommit_timeout = \"1h\"";
    let server = Server::start(&config(keys));
    assert_eq!(server.send(&delivery("first", 0)).verdict(), "accepted");
    // The next segment needs a new manifest, and opening a pipe in its place blocks.
    let pipe = server.data_dir().join("log/manifest.tmp");
    mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();
    let mut sender = server.connect();
    sender.write(delivery("fills the outbox", 1_200_000).bytes());
    wait_until("the sender is held back", || {
        assert_eq!(server.send(&Request::get("/healthz")).status, 200);
        let verified = |status: Value| status["sources"][0]["last_verified_at"].clone();
        let before = verified(server.status());
        sender.write(delivery("small", 0).bytes());
        assert_eq!(server.send(&Request::get("/healthz")).status, 200);
        before == verified(server.status())
    });
    let mut late = server.connect();
    late.write(delivery("late", 0).bytes());
    assert_eq!(server.send(&Request::get("/healthz")).status, 200);

    let _both_ends = File::options().read(true).write(true).open(&pipe).unwrap();
    fs::remove_file(&pipe).unwrap();
    assert!([200, 503].contains(&late.receive().status));
    wait_until("it stores again", || late.send(&delivery("late", 0)).status == 200);
}
