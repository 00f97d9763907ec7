//! A JetStream stream.

use super::engines::Nats;
use super::*;
use crate::pki::Authority;
use async_nats::jetstream::stream::{Config, DiscardPolicy, RetentionPolicy};
use futures_util::StreamExt;
use std::time::Duration;

#[test]
fn two_nodes_publish_each_event_once_under_its_sources_subject() {
    let nats = Nats::start(1, "");
    let config = source("billing", "stripe") + &source("shop", "shopify") + &destination("bus", &nats.url()) + QUICK;
    let nodes = [(); 2].map(|()| Server::start(&config));
    assert_contains(nodes[0].run(&["check"]).stdout, "nats stream add HOOKLOG");
    post(&nodes[0], 0..200);
    assert_contains(wait_for_state(&nodes[0], "bus", "state", "down").to_string(), "no stream takes hooklog.billing");
    nats.create_stream(|_| {});
    post(&nodes[1], 100..300);
    // A server that searches for its own headers would find these.
    let odd = b"\0\xFF\r\n";
    let topic = "Nats-Expected-Stream: other";
    let hostile = |id| shopify("/hooks/shop", id, odd).header("X-Shopify-Topic", topic).header("Nats-Msg-Id", "same");
    nodes[0].connect().verdicts(&["w1", "w2"].map(hostile));
    nodes.iter().for_each(|node| assert_eq!(settle(node, "bus")["dead_letters"], 0));

    let messages = nats.messages();
    let with_id = |id: &str| {
        let found = Vec::from_iter(messages.iter().filter(|it| it.headers.get("Hooklog-Id").unwrap().as_str() == id));
        assert_eq!(found.len(), 1, "{id}");
        found[0]
    };
    assert_eq!(messages.len(), 302);
    assert!((0..300).map(|id| id.to_string()).all(|id| with_id(&id).payload == event(&id)));
    let second = with_id("w2");
    let header = |name| with_id("w2").headers.get(name).unwrap().as_str();
    assert_eq!((second.subject.as_str(), &*second.payload), ("hooklog.shop", &odd[..]));
    assert_eq!((header("Hooklog-Repeat-Of"), header("Hooklog-Offset")), ("201", "202"));
    assert_eq!(serde_json::from_str::<Value>(header("Hooklog-Headers")).unwrap()["x-shopify-topic"], topic);
}

#[test]
fn an_event_above_a_size_limit_is_a_dead_letter_and_check_finds_a_weak_stream() {
    let nats = Nats::start(1, "max_payload: 8192");
    nats.create_stream(|stream| (stream.max_message_size, stream.duplicate_window) = (4096, Duration::from_secs(120)));
    let server = Server::start(&(source("billing", "stripe") + &destination("bus", &nats.url())));
    post_bodies(
        &server,
        [9000, 5000, 10].map(|size| json!({"id": size.to_string(), "pad": "x".repeat(size)}).to_string()),
    );
    assert_eq!(settle(&server, "bus")["delivered"], 1);
    let letters = server.run(&["destinations", "dead-letters", "bus"]).success();
    assert_contains(&letters, "larger than the server's max_payload");
    assert_contains(&letters, "larger than the stream's max_msg_size");

    let findings = server.run(&["check"]).stdout;
    assert_contains(&findings, "the stream HOOKLOG has a duplicate window of 2m");
    assert_contains(&findings, "the stream HOOKLOG has a replica count of 1");
}

#[test]
fn tls_is_verified_a_password_logs_in_and_a_restart_is_survived() {
    let authority = Authority::new("ours");
    let site = authority.site("");
    let [ca, cert, key] = ["ca.crt", "server.crt", "server.key"].map(|name| site.path(name));
    let mut nats = Nats::start(
        1,
        &format!(
            "tls {{ cert_file: {cert:?}, key_file: {key:?}, timeout: 20 }}\nauthorization {{ user: me, password: hunter2, timeout: 20 }}"
        ),
    );
    nats.options = Box::new(move || {
        let options = async_nats::ConnectOptions::with_user_and_password("me".into(), "hunter2".into());
        options.add_root_certificates(ca.clone()).tls_server_name("localhost")
    });
    nats.create_stream(|_| {});
    let to = |name, keys: &str| destination(name, &format!("tls://me@localhost:{}", nats.ports[0])) + keys + "\n";
    let sections = [
        to("bus", "ca = \"ca.crt\"\npassword = { file = \"password\" }"),
        to("distrust", "ca = \"other.crt\"\npassword = \"hunter2\""),
        to("guess", "ca = \"ca.crt\"\npassword = \"hunter3\""),
    ];
    site.configure(&(source("billing", "stripe") + &sections.concat()));
    site.write("other.crt", Authority::new("theirs").pem());
    site.write("password", "hunter2\n");
    let server = Server::start_in(site);
    post(&server, ["before"]);
    settle(&server, "bus");
    for (name, cause) in [("distrust", "invalid peer certificate"), ("guess", "authorization violation")] {
        assert_contains(wait_for_state(&server, name, "state", "down").to_string(), cause);
    }
    nats.kill(0);
    post(&server, ["during"]);
    wait_for_state(&server, "bus", "state", "down");
    nats.restart(0);
    settle(&server, "bus");
    assert_eq!(nats.messages().len(), 2);
    assert!(!(server.status().to_string() + &server.process.stderr()).contains("hunter"));
}

#[test]
fn a_token_or_an_nkey_logs_in() {
    let (seed, public) = (
        "SUACSSL3UAHUDXKFSNVUZRF5UHPMWZ6BFDTJ7M6USDXIEDNPPQYYYCU3VY",
        "UDXU4RCSJNZOIQHZNWXHXORDPRTGNJAHAHFRGZNEEJCPQTT2M7NLCNF4",
    );
    for (access, login) in [
        ("token: hunter2".to_owned(), "token = \"hunter2\"".to_owned()),
        (format!("users: [{{ nkey: {public} }}]"), format!("credentials = \"{seed}\"")),
    ] {
        let nats = Nats::start(1, &format!("authorization {{ {access}, timeout: 20 }}"));
        let check = |login: &str| {
            Site::new(&(source("billing", "stripe") + &destination("bus", &nats.url()) + login)).run(&["check"]).stdout
        };
        assert_contains(check(&login), "no stream takes hooklog.billing");
        assert_contains(check(""), "authorization violation");
    }
}

#[test]
fn being_the_duplicate_of_a_message_that_is_not_stored_yet_confirms_nothing() {
    let nats = Nats::start(1, "");
    let server = Server::start(&(source("billing", "stripe") + &destination("bus", &nats.url()) + QUICK));
    post(&server, ["evt"]);
    // This stands in for the stream.
    let answer = async {
        hooklog::http::crypto_provider();
        let client = async_nats::connect(nats.url()).await.unwrap();
        let mut published = client.subscribe("hooklog.billing").await.unwrap();
        while state_of(&server, "bus")["last_error"] != "an earlier copy is not stored yet" {
            assert_eq!(state_of(&server, "bus")["lag"], 1);
            if let Ok(Some(message)) = tokio::time::timeout(Duration::from_millis(20), published.next()).await {
                let ack = r#"{"stream":"HOOKLOG","seq":0,"duplicate":true}"#;
                client.publish(message.reply.unwrap(), ack.into()).await.unwrap();
            }
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(PATIENCE, answer).await }).unwrap();
    drop(runtime);
    nats.create_stream(|_| {});
    settle(&server, "bus");
    assert_eq!(nats.messages().len(), 1);
}

#[test]
fn a_max_payload_that_a_reload_has_raised_lets_a_dead_letter_through() {
    let mut nats = Nats::start(1, "max_payload: 8192");
    nats.create_stream(|_| {});
    let server = Server::start(&(source("billing", "stripe") + &destination("bus", &nats.url())));
    post_bodies(&server, [json!({"id": "large", "pad": "x".repeat(9000)}).to_string()]);
    wait_for_state(&server, "bus", "dead_letters", 1);
    nats.reload(0, "8192", "65536");
    server.run(&["destinations", "retry", "bus", "--all"]).success();
    assert_eq!(settle(&server, "bus")["dead_letters"], 0);
    assert_eq!(nats.messages().len(), 1);
}

#[test]
fn check_finds_a_stream_that_drops_or_forgets_messages() {
    type Change = fn(&mut Config);
    let nats = Nats::start(1, "");
    let streams: [(&str, Change, &str); 7] = [
        ("interest", |stream| stream.retention = RetentionPolicy::Interest, "has interest retention"),
        ("queue", |stream| stream.retention = RetentionPolicy::WorkQueue, "is a work queue"),
        ("count", |stream| stream.max_messages = 1000, "drops its oldest messages"),
        ("bytes", |stream| stream.max_bytes = 1 << 20, "drops its oldest messages"),
        ("last", |stream| stream.max_messages_per_subject = 1, "keeps only the last 1 messages"),
        ("mute", |stream| stream.no_ack = true, "acknowledges nothing"),
        (
            "brief",
            |stream| (stream.max_age, stream.duplicate_window) = (Duration::from_hours(1), Duration::from_hours(1)),
            "drops messages and their ids after 1h",
        ),
    ];
    let mut config = source("billing", "stripe") + &destination("bus", &nats.url());
    nats.create_stream(|stream| (stream.max_bytes, stream.discard) = (1 << 20, DiscardPolicy::New));
    for (name, change, _) in streams {
        nats.create_stream(|stream| {
            stream.name = name.into();
            stream.subjects = vec![format!("{name}.>")];
            change(stream);
        });
        config += &format!("{}subject = \"{name}\"\n", destination(name, &nats.url()));
    }
    let findings = Site::new(&config).run(&["check"]).stdout;
    for (name, _, problem) in streams {
        assert_contains(&findings, &format!("the stream {name} {problem}"));
    }
    assert!(!findings.contains("the stream HOOKLOG drops"), "{findings}");
}
