//! HTTP as senders speak it.

use crate::support::*;
use std::net::Shutdown;

const PATH: &str = "/hooks/billing";

fn start() -> Server {
    Server::start(&source("billing", "stripe"))
}

fn delivery(id: impl ToString) -> Request {
    stripe(PATH, event(&id.to_string()))
}

fn as_http_1_0(request: Request) -> String {
    String::from_utf8(request.bytes()).unwrap().replacen("HTTP/1.1", "HTTP/1.0", 1)
}

#[test]
fn a_connection_is_kept_or_closed_as_its_version_and_headers_ask() {
    let server = start();
    let mut connection = server.connect();
    assert_eq!(connection.send(&delivery(1)).header("connection"), None);
    connection.write(as_http_1_0(delivery(2).header("Connection", "Keep-Alive")));
    assert_eq!(connection.receive().header("connection"), Some("keep-alive"));
    assert_eq!(connection.send(&delivery(3).header("Connection", "close")).header("connection"), Some("close"));
    assert!(connection.is_closed());

    let mut connection = server.connect();
    connection.write(as_http_1_0(delivery(4).without("Host")));
    assert_eq!(connection.receive().verdict(), "accepted");
    assert!(connection.is_closed());
    assert_eq!(server.ids(), ["1", "2", "3", "4"]);
}

#[test]
fn pipelined_replies_keep_the_order_of_their_requests() {
    let server = start();
    // Only the first two of each round wait for the disk.
    let round = |id| {
        let forged = Request { body: "{}".into(), ..delivery(id) };
        let lost = stripe("/hooks/other", "{}");
        [delivery(id), delivery(id), forged, lost, Request::get(PATH), Request::get("/healthz")]
    };
    let verdicts =
        ["accepted", "duplicate", "401 signature_mismatch", "404 unknown_path", "405 method_not_allowed", "ok"];
    assert_eq!(server.connect().verdicts(&Vec::from_iter((0..500).flat_map(round))), verdicts.repeat(500));
    assert_eq!(server.events().len(), 500);
}

#[test]
fn the_signature_covers_the_body_without_its_chunks_or_gzip() {
    let server = start();
    let requests =
        [delivery(1).chunked(1), delivery(2).chunked(40), delivery(3).gzipped(), delivery(4).gzipped().chunked(9)];
    assert_eq!(server.connect().verdicts(&requests), ["accepted"; 4]);
    let signed_as_sent = stripe(PATH, delivery(5).gzipped().body).header("Content-Encoding", "gzip");
    assert_eq!(server.send(&signed_as_sent).verdict(), "401 signature_mismatch");
    assert_eq!(server.send(&delivery(6).header("Content-Encoding", "gzip")).verdict(), "400 bad_gzip");
    assert_eq!(Vec::from_iter(server.events().iter().map(body_of)), [1, 2, 3, 4].map(|id| delivery(id).body));
}

#[test]
fn a_sender_that_expects_continue_is_told_to_go_on_or_is_spared_its_upload() {
    let server = start();
    let mut connection = server.connect();
    let waiting = delivery(2).header("Expect", "100-continue");
    connection.write([delivery(1).bytes(), waiting.head()].concat());
    assert_eq!([connection.receive().status, connection.receive().status], [200, 100]);
    connection.write(&waiting.body);
    assert_eq!(connection.receive().verdict(), "accepted");
    connection.write(waiting.header("Content-Length", 1 << 30).head());
    assert_eq!(connection.receive().verdict(), "413 body_too_large");
}

#[test]
fn header_names_match_in_any_case() {
    let server = start();
    for (id, change) in [(1, str::to_lowercase as fn(&str) -> String), (2, str::to_uppercase)] {
        let mut request = delivery(id).gzipped().chunked(50);
        request.headers.iter_mut().for_each(|(name, _)| *name = change(name));
        assert_eq!(server.send(&request).verdict(), "accepted");
    }
}

#[test]
fn a_source_answers_on_its_own_paths_with_or_without_a_query_or_slash() {
    let server = Server::start(&(source("billing", "stripe") + r#"paths = ["/pay", "/v2/pay/"]"#));
    let targets = ["/pay", "/pay/", "/pay?a=/b", "/pay/?", "/v2/pay", "/v2/pay/?a=1&b"];
    for target in targets {
        assert_eq!(server.send(&stripe(target, event(target))).verdict(), "accepted", "{target}");
    }
    for target in [PATH, "/", "/payments", "/pay/x", "/v2?/pay"] {
        assert_eq!(server.send(&stripe(target, event(target))).verdict(), "404 unknown_path", "{target}");
    }
    assert_eq!(Vec::from_iter(server.events().iter().map(|event| event["path"].clone())), targets);
}

#[test]
fn a_request_may_be_split_at_any_byte() {
    let server = start();
    let mut connection = server.connect();
    let mut expected = Vec::new();
    for form in [|request| request, |request: Request| request.chunked(30)] {
        for at in 1..form(delivery(1000)).bytes().len() {
            let id = 1000 + expected.len();
            let probe = Request::get("/healthz").bytes();
            let bytes = form(delivery(id)).bytes();
            // The probe's reply shows that the server has read the first part by itself.
            connection.write([&probe, &bytes[..at]].concat());
            assert_eq!(connection.receive().verdict(), "ok");
            connection.write(&bytes[at..]);
            assert_eq!(connection.receive().verdict(), "accepted", "split at {at}");
            expected.push(delivery(id).body);
        }
    }
    assert!(Vec::from_iter(server.events().iter().map(body_of)) == expected);
}

#[test]
fn a_sender_that_half_closes_gets_its_replies_and_a_cut_request_is_not_stored() {
    let server = start();
    let mut connection = server.connect();
    let cut = delivery(3).bytes();
    connection.write([&delivery(1).bytes(), &delivery(2).bytes(), &cut[..cut.len() - 1]].concat());
    connection.socket().shutdown(Shutdown::Write).unwrap();
    assert_eq!([connection.receive().verdict(), connection.receive().verdict()], ["accepted"; 2]);
    assert!(connection.is_closed());
    assert_eq!(server.ids(), ["1", "2"]);
}

#[test]
fn bodies_from_nothing_to_max_body_are_stored() {
    let server = start();
    let sizes = [0, 1, 4095, 4096, 36 << 10, (64 << 10) + 1, 1 << 20, 25 << 20];
    let bodies = sizes.map(|bytes| b"0123456789abcdefg".repeat(bytes / 17 + 1)[..bytes].to_vec());
    for body in &bodies {
        assert_eq!(server.send(&stripe(PATH, body)).verdict(), "accepted");
    }
    assert_eq!(server.send(&stripe(PATH, vec![0; (25 << 20) + 1])).verdict(), "413 body_too_large");
    assert!(Vec::from_iter(server.events().iter().map(body_of)) == bodies);
}

#[test]
fn curl_is_understood() {
    let server = start();
    for (id, option) in
        ["--http1.0", "--http2", "-HTransfer-Encoding: chunked", "-HExpect: 100-continue"].iter().enumerate()
    {
        let request = delivery(id);
        let mut curl = std::process::Command::new("curl");
        curl.args(["-qsS", "--noproxy", "*", option, "--data-binary", &event(&id.to_string())]);
        curl.args(request.headers.iter().map(|(name, value)| format!("-H{name}: {value}")));
        assert_eq!(Process::run(curl.arg(format!("http://{}{PATH}", server.address))).json()["status"], "accepted");
    }
}

#[test]
fn a_delivery_needs_one_valid_host_and_a_health_check_needs_none() {
    let server = start();
    let mut twice = delivery(1);
    twice.headers.push(("host".into(), "other".into()));
    for request in [delivery(1).without("Host"), delivery(1).header("Host", "bad host"), twice] {
        let mut connection = server.connect();
        assert_eq!(connection.send(&request).verdict(), "400 bad_host");
        assert!(connection.is_closed());
    }
    for (method, target) in [("GET", "/healthz"), ("OPTIONS", "/healthz"), ("OPTIONS", "/"), ("OPTIONS", "*")] {
        assert_eq!(server.send(&Request::new(method, target, "").without("Host")).verdict(), "ok");
    }
    assert!(server.events().is_empty());
}

#[test]
fn replies_carry_the_date_and_405_names_the_methods_of_its_path() {
    let server = Server::start(
        &(source("billing", "stripe") + &source("calls", "twilio") + "signed_url = \"https://a.example/calls\""),
    );
    let date = httpdate::parse_http_date(server.send(&delivery(1)).header("date").unwrap()).unwrap();
    assert!(date.elapsed().unwrap() < PATIENCE);
    for (path, methods) in [(PATH, "POST"), ("/hooks/calls", "GET, POST"), ("/healthz", "GET, HEAD, OPTIONS")] {
        let reply = server.send(&Request::new("PUT", path, ""));
        assert_eq!((reply.status, reply.header("allow")), (405, Some(methods)));
    }
}

#[test]
fn a_refusal_counts_against_the_source_that_it_was_meant_for() {
    let server = Server::start(&(source("billing", "stripe") + "max_body = \"1KiB\"\n"));
    let large = stripe(PATH, [b'x'; 2000]);
    for request in [large.clone(), large.clone().chunked(100), large.gzipped()] {
        assert_eq!(server.send(&request).verdict(), "413 body_too_large");
    }
    assert_eq!(server.connect().verdicts(&[Request::get(PATH), stripe("/hooks/other", "{}")]).len(), 2);
    assert_eq!(server.status()["sources"][0]["rejected_by_reason"], serde_json::json!({ "body_too_large": 3 }));
}
