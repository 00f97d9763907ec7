//! `hooklog explain`. The causes themselves are tested beside the diagnosis.

use crate::support::*;
use std::io::Write;

const PATH: &str = "/hooks/billing";
const THEN: Signer = Signer { secret: SECRET, time: 1_700_000_000 };

fn site() -> Site {
    Site::new(&(source("billing", "stripe") + "[sources.live]\nprovider = 'stripe'\nsecrets = ['whsec_the_live_one']"))
}

/// The verdict and the causes, which the exit code must agree with.
#[track_caller]
fn explain(site: &Site, arguments: &[&str]) -> String {
    let finished = site.run(&[&["explain", "--json"], arguments].concat());
    let json: Value = serde_json::from_str(&finished.stdout).unwrap_or_else(|_| panic!("{finished:?}"));
    assert_eq!(finished.status.code(), Some(i32::from(json["verdict"] == "reject")));
    let words = [&json["verdict"], &json["reason"]].into_iter().chain(json["causes"].as_array().unwrap());
    Vec::from_iter(words.filter_map(Value::as_str)).join(" ")
}

#[track_caller]
fn explain_raw(site: &Site, raw: impl AsRef<[u8]>) -> String {
    site.write("request.http", raw);
    explain(site, &["billing", "--request", "request.http", "--at", "1700000010"])
}

#[test]
fn a_saved_request_passes_at_its_own_time_however_the_file_was_saved() {
    let site = site();
    let raw = String::from_utf8(THEN.stripe(PATH, event("evt_1")).bytes()).unwrap();
    for file in [raw.replace("\r\n", "\n") + "\n", format!("\u{feff}{raw}\r\n"), raw] {
        assert_eq!(explain_raw(&site, file), "accept");
    }
    assert_eq!(explain(&site, &["billing", "--request", "request.http"]), "reject timestamp_stale clock_skew");
    assert_eq!(explain(&site, &["billing", "--request", "request.http", "--at", "2023-11-14T22:13:20Z"]), "accept");
}

#[test]
fn a_body_that_changed_is_explained_although_its_stated_length_is_wrong() {
    let site = site();
    let good = THEN.stripe(PATH, "{\n  \"id\": 1\n}").header("Content-Length", 13);
    for (body, cause) in
        [("{\r\n  \"id\": 1\r\n}", "line_endings"), ("{\"id\":1}", "json_reserialized"), ("{\n  \"i", "truncated")]
    {
        let changed = Request { body: body.into(), ..good.clone() };
        assert_eq!(explain_raw(&site, changed.bytes()), format!("reject signature_mismatch {cause}"));
    }
}

#[test]
fn a_signature_must_be_over_the_inflated_body() {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(event("evt_1").as_bytes()).unwrap();
    let site = site();
    let body = encoder.finish().unwrap();
    let wrong = THEN.stripe(PATH, &body).header("Content-Encoding", "gzip");
    assert_eq!(explain_raw(&site, wrong.bytes()), "reject signature_mismatch gzip");
    let right = Request { body, ..THEN.stripe(PATH, event("evt_1")).header("Content-Encoding", "gzip") };
    assert_eq!(explain_raw(&site, right.bytes()), "accept");
}

#[test]
fn a_body_goes_with_headers_from_flags_or_a_file() {
    let site = site();
    let request = stripe(PATH, event("evt_1"));
    let header = format!("Stripe-Signature: {}", request.headers.last().unwrap().1);
    site.write("body.json", &request.body);
    site.write("headers.txt", format!("\u{feff}POST / HTTP/1.1\r\nAccept: */*\r\n{}\r\n\r\n", header.to_lowercase()));
    assert_eq!(explain(&site, &["billing", "--body", "body.json", "-H", &header]), "accept");
    assert_eq!(explain(&site, &["billing", "--body", "body.json", "--headers", "headers.txt"]), "accept");
    for first_line in ["POST / HTTP/1.1", "Accept: */*"] {
        site.write("headers.txt", format!("{first_line}\r{header}\r"));
        assert_eq!(explain(&site, &["billing", "--body", "body.json", "--headers", "headers.txt"]), "accept");
    }
    site.write("request.http", format!("POST / HTTP/1.1\r{header}\r\r{{}}"));
    assert_contains(site.run(&["explain", "billing", "--request", "request.http"]).failure(), "a bare CR");
    assert_eq!(explain(&site, &["billing", "--body", "body.json"]), "reject signature_missing");
    assert_eq!(
        explain(&site, &["live", "--body", "body.json", "-H", &header]),
        "reject signature_mismatch other_source_secret"
    );
    site.write("body.json", event("evt_1") + "\n");
    assert_eq!(
        explain(&site, &["billing", "--body", "body.json", "-H", &header]),
        "reject signature_mismatch trailing_newline"
    );
    assert_contains(site.run(&["explain", "billing", "--request", "body.json"]).failure(), "not a raw HTTP request");
}

#[test]
fn the_text_can_go_into_a_support_ticket() {
    let site = site();
    let expected = THEN.stripe(PATH, event("evt_1")).headers.pop().unwrap().1;
    let request = Signer { secret: "another", ..THEN }.stripe("/elsewhere", event("evt_1"));
    site.write("request.http", request.header("Authorization", format!("Bearer {SECRET}")).bytes());
    let text = site.run(&["explain", "billing", "--request", "request.http", "--at", "1700000000"]).failure();
    for part in ["reject: signature_mismatch", "No known cause", "wrong secret", "path does not lead to this source"] {
        assert_contains(&text, part);
    }
    for private in [&SECRET[6..], "the_live_one", &expected[expected.len() - 16..]] {
        assert!(!text.contains(private), "{text}");
    }
}

#[test]
fn a_stored_event_is_verified_again_with_the_server_up_or_down() {
    let mut server = Server::start(&source("bank", "gocardless"));
    server.write("batch.json", r#"{"events":[{"id":"EV1"},{"id":"EV2"}]}"#);
    server.run(&["send", "bank", "batch.json"]).success();
    for is_up in [true, false] {
        assert_eq!(explain(&server, &["--offset", "2"]), "accept");
        for absent in ["0", "3"] {
            assert_contains(server.run(&["explain", "--offset", absent]).failure(), "no event at offset");
        }
        if is_up {
            server.stop();
        }
    }
    server.edit_config(SECRET, "another secret");
    assert_eq!(explain(&server, &["bank", "--offset", "1"]), "reject signature_mismatch");
}
