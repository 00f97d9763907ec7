//! `hooklog bench`.

use crate::support::*;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::time::Duration;

const RSA_KEY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/keys/signer.key");

/// `options` are split at spaces.
fn bench(site: &Site, options: &str) -> Finished {
    site.run(&Vec::from_iter(["bench", "--json", "--quiet", "--connections=8"].into_iter().chain(options.split(' '))))
}

fn is_empty(site: &Site) -> bool {
    site.path(".").read_dir().unwrap().next().is_none()
}

fn count(report: &Value, kind: &str) -> u64 {
    report["latency_us"][kind]["count"].as_u64().unwrap_or(0)
}

/// The URL of a server that stores nothing, and says 200 to every request after `delay`.
fn yes_server(delay: Duration) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let serve = move |socket| {
        let mut socket = BufReader::<std::net::TcpStream>::new(socket);
        let mut length = 0;
        let mut line = String::new();
        while socket.read_line(&mut line).is_ok_and(|bytes| bytes > 0) {
            if let Some(stated) = line.strip_prefix("Content-Length: ") {
                length = stated.trim().parse().unwrap();
            } else if line == "\r\n" && socket.read_exact(&mut vec![0; length]).is_ok() {
                std::thread::sleep(delay);
                _ = socket.get_mut().write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n");
            }
            line.clear();
        }
    };
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|it| drop(std::thread::spawn(move || serve(it))))
    });
    url
}

#[test]
fn a_mixed_run_needs_no_config_times_each_kind_apart_and_leaves_nothing() {
    let site = Site::empty();
    let mix = "--duplicates=20% --old-duplicates=0.2 --preload=50 --forgeries=20%";
    let report = bench(&site, &format!("--scratch-dir=. -n 600 --threads=3 --sources=7 {mix}")).json();
    let [new, duplicate, old, forgery] = ["new", "duplicate", "old_duplicate", "forgery"].map(|it| count(&report, it));
    assert_eq!(new + duplicate + old + forgery, 600, "{report}");
    assert!([duplicate, old, forgery].iter().all(|count| (60..180).contains(count)), "{report}");
    assert_eq!([&report["events"], &report["audit"]["stored_once"]], [new; 2]);
    assert_eq!(report["forgeries_refused"], forgery);
    assert!(report["server_cpu_us_per_reply"].is_number());
    assert!(is_empty(&site));
}

#[test]
fn a_configured_source_is_copied_to_a_scratch_server_unless_a_target_is_named() {
    let server = Server::start(&(source("billing", "stripe") + r#"basic_auth = { user = "a", password = "b" }"#));
    assert_eq!(bench(&server, "billing -n 20").json()["audit"]["stored_once"], 20);
    assert_eq!(server.status()["durable_offset"], 0);
    let target = format!("--target=http://{}", server.address);
    assert_eq!(bench(&server, &format!("billing -n 20 --body-size=700 {target}")).json()["audit"]["stored_once"], 20);
    assert_eq!(Vec::from_iter(server.events().iter().map(|event| body_of(event).len())), [700; 20]);
}

#[test]
fn bodies_arrive_gzipped_chunked_large_and_on_new_connections() {
    let server = Server::start(&source("billing", "stripe"));
    let options = "-n 9 --gzip --chunked=100 --new-connections --body-size=1MiB";
    bench(&server, &format!("billing --target=http://{} {options}", server.address)).success();
    bench(&server, &format!("billing --target=http://{} -n 1 --body-size=1MiB", server.address)).success();
    let events = server.events();
    assert!(events.len() == 10 && events.iter().all(|event| body_of(event).len() == 1 << 20));
    let sent = ["content-encoding", "transfer-encoding", "connection"].map(|name| &events[0]["headers"][name]);
    assert_eq!(sent, ["gzip", "chunked", "close"]);
}

#[test]
fn varied_events_differ_in_their_details_and_a_share_of_them_ends_its_connection() {
    let server = Server::start(&source("billing", "stripe"));
    let options =
        format!("billing --target=http://{} -n 200 --vary --new-connections=30% --duplicates=10%", server.address);
    assert_eq!(bench(&server, &options).json()["passed"], true);
    let events = server.events();
    let object = |event| serde_json::from_slice::<Value>(&body_of(event)).unwrap()["data"].to_string();
    assert!(std::collections::HashSet::<_>::from_iter(events.iter().map(object)).len() == events.len());
    let closing = events.iter().filter(|event| event["headers"]["connection"] == "close").count();
    assert!((10..120).contains(&closing), "{closing}");
}

#[test]
fn it_speaks_tls_on_kept_and_new_connections() {
    let site = Site::empty();
    for options in ["-n 40", "-n 40 --post-quantum", "-n 40 --new-connections --body-size=300KB"] {
        let report = bench(&site, &format!("--tls {options}")).json();
        assert!(report["target"].as_str().unwrap().starts_with("https://"));
        assert_eq!(report["audit"]["stored_once"], 40, "{report}");
    }
}

#[test]
fn payloads_go_to_every_source_under_new_ids() {
    let server = Server::start(&(source("billing", "stripe") + &source("code", "github")));
    server.write("payloads", "{\"id\":\"a\",\"n\":1.0}\r\n{\n \"n\":2}\r\n");
    let options = format!("--all-sources --target=http://{} -n 8 --payloads=payloads", server.address);
    assert_eq!(bench(&server, &options).json()["audit"]["stored_once"], 8);
    let events = server.events();
    for (source, kept) in [("billing", "\"n\":1.0}"), ("billing", "\n \"n\":2}"), ("code", "{\"id\":\"a\",\"n\":1.0}")]
    {
        let is_match = |event: &&Value| event["source"] == source && body_of(event).ends_with(kept.as_bytes());
        assert_eq!(events.iter().filter(is_match).count(), 2, "{source} {kept}");
    }
}

#[test]
fn schemes_that_sign_items_envelopes_urls_or_with_a_private_key_pass_the_audit() {
    let site = Site::empty();
    site.write("signer.key", std::fs::read(RSA_KEY).unwrap());
    for provider in ["adyen", "braintree", "twilio", "wise --key=signer.key"] {
        let report = bench(&site, &format!("-n 60 --duplicates=25% --forgeries=25% --provider {provider}")).json();
        assert_eq!(report["audit"]["stored_once"], count(&report, "new"), "{provider}");
        assert!(count(&report, "forgery") > 0, "{provider}");
    }
}

#[test]
fn a_server_that_breaks_its_promises_fails_the_run() {
    let server = Server::start(&source("billing", "stripe"));
    let said = bench(&server, &format!("billing -n 80 --forgeries=50% --target={}", yes_server(Duration::ZERO)));
    let report: Value = serde_json::from_str(&said.failure()).unwrap();
    assert_eq!(report["audit"]["missing"].as_u64().unwrap() + report["forgeries_accepted"].as_u64().unwrap(), 80);
    assert_contains(report["faults"].to_string(), "acknowledged events missing from the log");

    let old = format!("billing -n 40 --old-duplicates=100% --preload=10 --target=http://{}", server.address);
    assert_contains(bench(&server, &format!("{old} --skip-preload")).failure(), "old duplicates stored as new");
    bench(&server, &old).success();
    bench(&server, &format!("{old} --skip-preload")).success();
}

#[test]
fn at_a_fixed_rate_the_wait_for_a_connection_counts() {
    let site = Site::new(&source("billing", "stripe"));
    let slow = yes_server(Duration::from_millis(30));
    let options = ["billing", "--json", "--no-audit", "-n=10", "--connections=1", "--rate=1000", "--target", &slow];
    let report = site.run(&[&["bench"], &options[..]].concat()).json();
    assert!(report["latency_us"]["new"]["max"].as_u64().unwrap() >= 290_000, "{report}");
}

#[test]
fn however_a_run_is_ended_its_scratch_server_goes_too() {
    for signal in [Signal::INT, Signal::KILL] {
        let site = Site::empty();
        let mut bench = Process::spawn(&mut site.command(&["bench", "--scratch-dir=.", "--rate=50", "-d=5m"]));
        wait_until("it shows progress", || bench.stderr().contains("replies/s"));
        bench.signal(signal);
        let finished = bench.wait();
        if signal == Signal::INT {
            assert_eq!(finished.status.code(), Some(130));
            assert_contains(finished.stdout, "in the log exactly once, 0 missing");
        }
        wait_until("the folder is gone", || is_empty(&site));
    }
}

#[test]
fn a_run_that_cannot_work_says_why() {
    let site = Site::new(&source("billing", "stripe"));
    for (options, cause) in [
        ("--provider=strpie", "did you mean `stripe`"),
        ("--provider=wise", "--key"),
        ("--provider=revolut --duplicates=1%", "no identity"),
        ("--duplicates=60% --forgeries=60%", "more than 100%"),
        ("biling", "use one of billing"),
        ("billing --target=http://127.0.0.1:0", "--no-audit"),
        ("billing --target=127.0.0.1:0 --no-audit", "must be a URL"),
        ("--scratch-dir=missing", "--scratch-dir"),
    ] {
        assert_contains(bench(&site, options).failure(), cause);
    }
}
