//! Two nodes behind HAProxy lose a node with its disk while their engine is in trouble, and no event.

use super::engines::{Nats, Postgres, haproxy};
use super::*;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

const SENDERS: usize = 8;
const MAX_EVENTS_PER_SENDER: usize = 5000;
const EVENTS_PER_PHASE: usize = 80;

/// Returns the ids that were acknowledged, sorted. `break_engine` leaves it unable to confirm, at least for a while.
fn survive<E>(engine: &mut E, url: &str, break_engine: fn(&mut E), mend_engine: fn(&mut E)) -> Vec<String> {
    let config = source("billing", "stripe") + "ack_after = \"engine\"\n" + &destination("engine", url);
    let mut nodes = Vec::from([(); 2].map(|()| Server::start(&format!("shards = 1\n{config}"))));
    let site = Site::empty();
    let (_haproxy, port) = haproxy(&site, &nodes);
    let acknowledged = Mutex::new(Vec::new());
    let is_over = AtomicBool::new(false);
    let is_acknowledged = |id: &str| {
        let reply = Connection::open(([127, 0, 0, 1], port).into())
            .and_then(|mut connection| connection.try_send(&stripe("/hooks/billing", event(id))));
        reply.is_ok_and(|reply| reply.status == 200)
    };
    let send = |sender: usize| {
        for number in (0..MAX_EVENTS_PER_SENDER).take_while(|_| !is_over.load(SeqCst)) {
            let id = format!("{sender}-{number}");
            wait_until("the event is acknowledged", || is_acknowledged(&id));
            // Every other event is sent again, as if the reply had been lost. The rest have one chance to survive.
            if number % 2 == 0 {
                wait_until("its copy is acknowledged", || is_acknowledged(&id));
            }
            acknowledged.lock().unwrap().push(id);
        }
    };
    let go_on = || {
        let enough = acknowledged.lock().unwrap().len() + EVENTS_PER_PHASE;
        wait_until("more events are acknowledged", || acknowledged.lock().unwrap().len() >= enough);
    };
    std::thread::scope(|scope| {
        (0..SENDERS).for_each(|sender| drop(scope.spawn(move || send(sender))));
        go_on();
        break_engine(engine);
        let has_unconfirmed = |node: &Server| {
            let state = state_of(node, "engine");
            state["state"] != "ok" && state["lag"] != 0
        };
        let doomed = wait_for("a node has events that exist nowhere else", || nodes.iter().position(has_unconfirmed));
        let data_dir = nodes[doomed].data_dir();
        nodes[doomed].kill();
        drop(nodes.remove(doomed));
        assert!(!data_dir.exists());
        mend_engine(engine);
        go_on();
        is_over.store(true, SeqCst);
    });
    settle(&nodes[0], "engine");
    sorted(acknowledged.into_inner().unwrap())
}

fn sorted(mut ids: Vec<String>) -> Vec<String> {
    ids.sort();
    ids
}

#[test]
fn with_postgresql_restarting() {
    let mut postgres = Postgres::start();
    let url = postgres.url();
    let acknowledged = survive(&mut postgres, &url, Postgres::crash, Postgres::restart);
    assert_eq!(sorted(postgres.query("SELECT id FROM hooklog_inbox")), acknowledged);
}

#[test]
fn with_the_jetstream_leader_killed() {
    let mut nats = Nats::start(3, "");
    nats.create_stream(|_| {});
    let url = nats.url();
    let findings = Site::new(&(source("billing", "stripe") + &destination("bus", &url))).run(&["check"]).stdout;
    assert_contains(findings, "the stream HOOKLOG has 3 replicas");
    let acknowledged = survive(&mut nats, &url, |nats| nats.kill(nats.leader()), |_| {});
    let stored = nats.messages().into_iter().map(|message| message.headers.get("Hooklog-Id").unwrap().to_string());
    assert_eq!(sorted(stored.collect()), acknowledged);
}
