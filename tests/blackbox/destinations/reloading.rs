//! Changing destinations while deliveries arrive.

use super::*;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

/// Reloads with each config while four senders expect every delivery to be accepted. Returns their ids.
fn reload_under_load(server: &Server, configs: impl Iterator<Item = String>) -> BTreeSet<String> {
    let is_over = AtomicBool::new(false);
    let sent = AtomicUsize::new(0);
    let send = || {
        let mut connection = server.connect();
        while !is_over.load(SeqCst) && sent.load(SeqCst) < 20_000 {
            let delivery = stripe("/hooks/billing", event(&sent.fetch_add(1, SeqCst).to_string()));
            assert_eq!(connection.send(&delivery).verdict(), "accepted");
        }
    };
    std::thread::scope(|scope| {
        let senders = [(); 4].map(|()| scope.spawn(send));
        for config in configs {
            server.configure(&config);
            assert_eq!(server.admin(&Request::post("/v1/reload", "")).status, 200);
            let goal = sent.load(SeqCst) + 20;
            wait_until("events flow", || sent.load(SeqCst) > goal || senders.iter().any(|it| it.is_finished()));
        }
        is_over.store(true, SeqCst);
    });
    (0..sent.into_inner()).map(|id| id.to_string()).collect()
}

#[test]
fn a_destination_that_moves_under_load_misses_nothing() {
    let handlers = [Handler::accepting(), Handler::accepting()];
    let config = |round: usize| billing_to(&handlers[round % 2].url, "");
    let server = Server::start(&config(0));
    let sent = reload_under_load(&server, (1..=9).map(config));
    settle(&server, "app");
    assert_eq!(BTreeSet::from_iter(handlers.iter().flat_map(Handler::accepted_ids)), sent);
    post(&server, ["last"]);
    settle(&server, "app");
    assert_eq!(handlers.each_ref().map(|handler| handler.attempts("last").len()), [0, 1]);
}

#[test]
fn a_reload_that_adds_ack_after_with_its_destination_refuses_nothing() {
    let handler = Handler::accepting();
    let plain = format!("[limits]\ncommit_timeout = \"50s\"\n{}", source("billing", "stripe"));
    let config = |newest: usize| {
        let section = |number| destination(&format!("app{number}"), &handler.url) + "sign = \"none\"\n";
        format!("{plain}ack_after = \"app{newest}\"\n{}", (0..=newest).map(section).collect::<String>())
    };
    let server = Server::start(&plain);
    let sent = reload_under_load(&server, (0..4).map(config));
    settle(&server, "app3");
    assert_eq!(BTreeSet::from_iter(handler.accepted_ids()), sent);
}
