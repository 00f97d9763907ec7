//! HTTPS: handshakes, certificates and their renewal.

use crate::lifecycle::begin_drain;
use crate::overload::connect_many;
use crate::pki::*;
use crate::support::*;
use rustls::HandshakeKind::{Full, Resumed};
use rustls::NamedGroup;
use rustls::version::{TLS12, TLS13};
use std::io::{Read, Write};
use std::net::SocketAddr;

fn start(config: &str) -> (Authority, Server, SocketAddr) {
    start_shards(2, config)
}

fn start_shards(shards: usize, config: &str) -> (Authority, Server, SocketAddr) {
    let ca = Authority::new("Test CA");
    let server = Server::start_in(ca.site(&format!("shards = {shards}\n{}{TLS}{config}", source("billing", "stripe"))));
    let address = tls_address(&server);
    (ca, server, address)
}

fn delivery(id: &str) -> Request {
    stripe("/hooks/billing", event(id))
}

#[test]
fn small_large_and_pipelined_deliveries_are_stored_exactly() {
    let (ca, server, address) = start("");
    let mut bodies = Vec::new();
    for version in [&TLS12, &TLS13] {
        let mut connection = TlsClient::new(&ca.pem(), version, None).connect(address);
        let sent = [0, 16_384, 3 << 20, 1].map(|bytes| Vec::from_iter((0..bytes + 16).map(|_| fastrand::u8(..))));
        connection.write(sent.each_ref().map(|body| stripe("/hooks/billing", body).bytes()).concat());
        assert_eq!([(); 4].map(|()| connection.receive().verdict()), ["accepted"; 4]);
        assert_eq!(connection.send(&Request::get("/healthz").header("Connection", "close")).status, 200);
        assert_eq!(connection.socket().read(&mut [0]).expect("close_notify"), 0);
        bodies.extend(sent);
    }
    assert!(server.events().iter().map(body_of).eq(bodies));
}

#[test]
fn sessions_resume_on_every_shard() {
    for version in [&TLS12, &TLS13] {
        let (ca, server, address) = start("");
        let client = TlsClient::new(&ca.pem(), version, None);
        let mut connections = [(); 4].map(|()| {
            let mut connection = client.connect(address);
            assert_eq!(connection.send(&delivery("1")).status, 200);
            connection
        });
        let kinds = connections.each_mut().map(|connection| connection.socket().conn.handshake_kind().unwrap());
        assert_eq!(kinds, [Full, Resumed, Resumed, Resumed]);
        let group = connections[0].socket().conn.negotiated_key_exchange_group().unwrap();
        let best = if *version == rustls::version::TLS13 { NamedGroup::X25519MLKEM768 } else { NamedGroup::X25519 };
        assert_eq!(group.name(), best);
        assert_eq!(server.status()["connections_by_shard"], json!([2, 2]));
    }
}

#[test]
fn the_certificate_is_chosen_by_name_and_a_reload_adds_one() {
    let (ca, server, address) = start("");
    let client = TlsClient::trusting(&ca.pem());
    assert!(client.try_connect(address, "pay.example.com").is_err());

    ca.issue("*.example.com").save(&server, "wild");
    server.edit_config("[tls]\n", "[tls]\ncertificates = [{ cert = \"wild.crt\", key = \"wild.key\" }]\n");
    assert_eq!(server.run(&["reload"]).success(), "reloaded\n  added: tls.certificates\n");
    for name in ["pay.example.com", "localhost"] {
        assert_eq!(client.try_connect(address, name).unwrap().send(&delivery(name)).verdict(), "accepted");
    }
    let error = client.try_connect(address, "example.org").err().unwrap().to_string();
    assert_contains(error, "only valid for DnsName(\"localhost\")");
}

#[test]
fn renewed_files_are_picked_up_once_both_fit() {
    let (old_ca, server, address) = start("");
    let mut kept = TlsClient::trusting(&old_ca.pem()).connect(address);
    let new_ca = Authority::new("Next CA");
    let renewed = new_ca.issue_until("localhost", 2095);

    server.write("server.crt", &renewed.cert);
    wait_until("status tells", || server.run(&["status"]).success().contains("the key does not belong"));
    assert_eq!(TlsClient::trusting(&old_ca.pem()).connect(address).send(&delivery("1")).verdict(), "accepted");
    assert_contains(server.run(&["reload"]).failure(), "tls.key: the key does not belong");

    server.write("server.key", format!("\u{feff}{}", renewed.key.replace('\n', "\r\n")));
    wait_until("it is served", || TlsClient::trusting(&new_ca.pem()).try_connect(address, "localhost").is_ok());
    let certificate = &server.status()["certificates"][0];
    assert_eq!((&certificate["expires_at"], &certificate["trouble"]), (&json!("2095-01-01T00:00:00Z"), &Value::Null));
    assert_eq!(kept.send(&delivery("2")).verdict(), "accepted");
}

#[test]
fn certificates_change_under_audited_load() {
    let (ca, server, address) = start("");
    let target = format!("https://localhost:{}", address.port());
    let load = ["bench", "billing", "--target", &target, "--ca", "ca.crt", "--json", "--timeout=60s", "--duration=60s"];
    let mut bench = Process::spawn(server.command(&load).args(["--new-connections", "--connections=4", "--rate=300"]));
    let stored = || server.admin(&Request::get("/v1/status")).json()["durable_offset"].as_u64().unwrap();
    for _ in 0..10 {
        let before = stored();
        ca.issue("localhost").save(&server, "server");
        assert_eq!(server.admin(&Request::post("/v1/reload", "")).json()["changed"], json!(["tls.cert", "tls.key"]));
        wait_until("more is stored", || stored() > before + 8);
    }
    bench.signal(Signal::INT);
    let report: Value = serde_json::from_str(&bench.wait().stdout).unwrap();
    assert_eq!((&report["passed"], &report["audit"]["stored_once"]), (&json!(true), &report["sent"]), "{report}");
}

#[test]
fn each_source_judges_client_certificates_by_its_own_authority() {
    let ca = Authority::new("Test CA");
    let bank = Authority::new("Bank");
    let shop = Authority::new("Shop");
    let site = ca.site(&format!(
        "{}{}client_ca = \"bank.crt\"\nclient_names = [\"hooks.bank.test\"]\n{}client_ca = \"shop.crt\"\n{TLS}",
        source("open", "stripe"),
        source("bank", "stripe"),
        source("shop", "stripe"),
    ));
    site.write("bank.crt", bank.pem());
    site.write("shop.crt", shop.pem());
    let server = Server::start_in(site);
    let address = tls_address(&server);
    let verdicts = |connection: &mut TlsConnection| {
        ["open", "bank", "shop"].map(|name| {
            let verdict = connection.send(&stripe(&format!("/hooks/{name}"), event("1"))).verdict();
            verdict.replace("duplicate", "accepted")
        })
    };
    let yes = "accepted";
    let missing = "403 certificate_missing";
    let no = "403 certificate_not_allowed";
    for (identity, expected) in [
        (None, [yes, missing, missing]),
        (Some(bank.issue("hooks.bank.test")), [yes, yes, no]),
        (Some(bank.issue("customer.test")), [yes, no, no]),
        (Some(bank.issue_until("hooks.bank.test", 2020)), [yes, no, no]),
        (Some(shop.issue("hooks.bank.test")), [yes, no, yes]),
        (Some(Authority::new("Bank").issue("hooks.bank.test")), [yes, no, no]),
    ] {
        for version in [&TLS12, &TLS13] {
            let client = TlsClient::new(&ca.pem(), version, identity.as_ref());
            assert_eq!(verdicts(&mut client.connect(address)), expected);
            assert_eq!(verdicts(&mut client.connect(address)), expected, "when resumed");
        }
    }
    assert_eq!(server.send(&stripe("/hooks/bank", event("1"))).verdict(), missing, "over plain HTTP");

    let mut connection = TlsClient::new(&ca.pem(), &TLS13, Some(&shop.issue("shop.test"))).connect(address);
    assert_eq!(verdicts(&mut connection), [yes, no, yes]);
    server.write("shop.crt", bank.pem());
    server.run(&["reload"]).success();
    assert_eq!(verdicts(&mut connection), [yes, no, no]);
}

#[test]
fn a_stalled_handshake_ends_and_an_idle_connection_is_closed_cleanly() {
    let (ca, server, address) = start("[limits]\nheader_timeout = \"1s\"\n");
    let [mut silent, mut trickling] = [(); 2].map(|()| Connection::open(address).unwrap());
    trickling.write([22, 3, 1, 0x3f, 0xff]);
    wait_until("the trickle is cut off", || {
        trickling.socket().write(&[1]).is_err() || {
            rustix::net::recv(trickling.socket(), &mut [0], rustix::net::RecvFlags::DONTWAIT).is_ok()
        }
    });
    assert!(silent.is_closed());

    server.edit_config("header_timeout = \"1s\"", "idle_timeout = \"200ms\"");
    server.run(&["reload"]).success();
    let mut idle = TlsClient::trusting(&ca.pem()).connect(address);
    assert_eq!(idle.socket().read(&mut [0]).expect("close_notify"), 0);
}

#[test]
fn unfinished_handshakes_stay_within_the_memory_limit() {
    let (ca, server, address) = start_shards(1, "[limits]\nbuffered = \"32MiB\"\nheader_timeout = \"1h\"\n");
    let record = [&[22, 3, 1, 0x40, 0][..], &[0; 16_000]].concat();
    let mut stalled = connect_many(address, 1000);
    stalled.iter_mut().for_each(|connection| connection.write(&record));
    assert_eq!(TlsClient::trusting(&ca.pem()).connect(address).send(&delivery("1")).verdict(), "accepted");
    wait_until("those that are left fit a quarter of the limit", || {
        server.status()["connections_by_shard"][0].as_u64().unwrap() * 16_000 < 8 << 20
    });
}

#[test]
fn pipelined_forgeries_are_shed_when_each_has_a_record_of_its_own() {
    let (ca, _server, address) = start_shards(1, "");
    let forged = |body: Vec<u8>| Request { body, ..delivery("forged") };
    let bomb = forged(vec![0; 25 << 20]).gzipped();
    let mut flooder = TlsClient::trusting(&ca.pem()).connect(address);
    wait_until("forgeries are no longer checked", || {
        flooder.send(&bomb);
        let stream = flooder.socket();
        (0..20).for_each(|_| stream.conn.writer().write_all(&forged(b"{}".into()).bytes()).unwrap());
        stream.flush().unwrap();
        Vec::from_iter((0..20).map(|_| flooder.receive().verdict())).contains(&"503 overloaded".into())
    });
}

#[test]
fn floods_of_failed_handshakes_and_refused_senders_leave_few_lines() {
    let (_, server, address) = start(&(source("shut", "stripe") + "allow = [\"192.0.2.7\"]\n"));
    for _ in 0..400 {
        let mut connection = Connection::open(address).unwrap();
        connection.write([22, 3, 1, 0, 4, 9, 0, 0, 0]);
        connection.socket().read_to_end(&mut Vec::new()).unwrap();
    }
    let refused = server.connect().verdicts(&vec![stripe("/hooks/shut", event("1")); 400]);
    assert_eq!(refused, ["403 address_not_allowed"; 400]);
    for words in ["a TLS handshake failed", "address_not_allowed"] {
        assert!((50..=200).contains(&server.process.stderr().matches(words).count()), "{words}");
    }
}

#[test]
fn plain_http_on_the_tls_port_is_told_so() {
    let (_, server, address) = start("");
    assert_eq!(Connection::open(address).unwrap().send(&delivery("1")).verdict(), "400 https_required");
    assert!(server.events().is_empty());
}

#[test]
fn a_drain_answers_a_request_whose_record_is_half_sent() {
    let (ca, mut server, address) = start_shards(1, "");
    let mut connection = TlsClient::trusting(&ca.pem()).connect(address);
    assert_eq!(connection.send(&delivery("1")).status, 200);
    let stream = connection.socket();
    let mut record = Vec::new();
    stream.conn.writer().write_all(&delivery("2").bytes()).unwrap();
    stream.conn.write_tls(&mut record).unwrap();
    let mut wire = Connection::over(stream.sock.try_clone().unwrap());
    wire.write(&record[..20]);
    begin_drain(&mut server, Signal::TERM);
    wire.write(&record[20..]);
    let reply = connection.receive();
    assert!(matches!(reply.status, 200 | 503) && reply.header("connection") == Some("close"), "{reply:?}");
    server.process.wait().success();
}

#[test]
fn a_new_listener_needs_a_restart() {
    let (ca, server, address) = start("");
    server.configure(&source("billing", "stripe"));
    assert_eq!(server.run(&["reload"]).success(), "reloaded\n  needs a restart: tls\n");
    assert_contains(server.run(&["status"]).success(), "A reload cannot change tls.");
    assert_eq!(TlsClient::trusting(&ca.pem()).connect(address).send(&delivery("1")).verdict(), "accepted");
}

#[test]
fn a_mistake_stops_the_start_and_names_the_remedy() {
    let billing = source("billing", "stripe");
    for (config, words) in [
        (TLS.replace("server.crt", "server.key"), "tls.cert: the file holds no whole certificate"),
        (TLS.replace("server.key", "server.crt"), "tls.key: the file holds no private key"),
        (TLS.replace("server.crt", "ca.crt"), "the key does not belong to the first certificate"),
        (TLS.replace("server.key", "absent.key"), "cannot read the file `absent.key`"),
        ("[tls]\nlisten = \"127.0.0.1:0\"".into(), "`cert` is missing"),
        ("client_ca = \"ca.crt\"".into(), "add a [tls] section"),
    ] {
        assert_contains(Authority::new("Test CA").site(&format!("{billing}{config}")).run(&["serve"]).failure(), words);
    }
}
