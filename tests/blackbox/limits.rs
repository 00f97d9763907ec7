//! Each limit on one request or connection is a clear refusal, and spares whatever is within it.

use crate::support::*;
use base64::prelude::{BASE64_STANDARD, Engine};
use std::io::{ErrorKind, Write};
use std::time::{Duration, Instant};

const PATH: &str = "/hooks/billing";

fn start(limits: &str, source_keys: &str) -> Server {
    Server::start(&format!("shards = 1\n[limits]\n{limits}\n{}{source_keys}", source("billing", "stripe")))
}

fn delivery(id: &str) -> Request {
    stripe(PATH, event(id))
}

/// The verdict on bytes after which the server must close the connection, whatever follows them.
#[track_caller]
fn fatal(server: &Server, bytes: impl AsRef<[u8]>) -> String {
    let mut connection = server.connect();
    connection.write([bytes.as_ref(), &delivery("smuggled").bytes()].concat());
    let reply = connection.receive();
    assert!(reply.header("connection") == Some("close") && connection.is_closed());
    reply.verdict()
}

#[test]
fn a_head_may_have_64_kib_and_256_headers() {
    let server = start("", "");
    let of_bytes = |bytes: usize| {
        let request = delivery("long").header("X-Pad", "");
        request.clone().header("X-Pad", "x".repeat(bytes - request.head().len()))
    };
    // It has four of its own.
    let of_headers = |count| (4..count).fold(delivery("many"), |request, n: u32| request.header(&format!("X-{n}"), n));
    assert_eq!(server.connect().verdicts(&[of_bytes(64 << 10), of_headers(256)]), ["accepted"; 2]);
    assert_eq!(fatal(&server, of_bytes((64 << 10) + 1).bytes()), "431 headers_too_large");
    assert_eq!(fatal(&server, of_headers(257).bytes()), "431 headers_too_large");
}

#[test]
fn max_body_holds_as_counted_as_chunked_and_before_and_after_gzip() {
    let server = start("", "max_body = 1000");
    let forms: [fn(Request) -> Request; 3] = [|request| request, |request| request.chunked(100), Request::gzipped];
    for (form, filler) in forms.into_iter().zip(b"abc") {
        let verdict = |bytes| server.send(&form(stripe(PATH, vec![*filler; bytes]))).verdict();
        assert_eq!([verdict(1000), verdict(1001)], ["accepted", "413 body_too_large"]);
    }
    let noise = Vec::from_iter((0..1000).map(|_| fastrand::u8(..)));
    assert_eq!(server.send(&stripe(PATH, noise).gzipped()).verdict(), "413 body_too_large");
    assert_eq!(server.events().len(), 3);
}

#[test]
fn doubtful_framing_gets_400_and_a_close() {
    let server = start("", "");
    let chunked = "Transfer-Encoding: chunked\r\n\r\n";
    for (rest, reason) in [
        (format!("Content-Length: 5\r\n{chunked}0\r\n\r\n"), "conflicting_lengths"),
        ("Content-Length: 0\r\nContent-Length: 9\r\n\r\n".into(), "conflicting_lengths"),
        ("Content-Length: -1\r\n\r\n".into(), "bad_length"),
        ("Transfer-Encoding: identity\r\n\r\n".into(), "unsupported_coding"),
        ("No colon\r\n\r\n".into(), "bad_syntax"),
        (format!("{chunked}1\nx\r\n0\r\n\r\n"), "bad_chunk"),
        (format!("{chunked}1;{}\r\nx\r\n0\r\n\r\n", "e".repeat(64 << 10)), "chunk_framing_too_large"),
        (format!("{chunked}0\r\n{}\r\n", "A: b\r\n".repeat(11_000)), "chunk_framing_too_large"),
    ] {
        assert_eq!(fatal(&server, format!("POST {PATH} HTTP/1.1\r\nHost: a\r\n{rest}")), format!("400 {reason}"));
    }
    assert!(server.events().is_empty());
}

#[test]
fn a_header_may_offer_16_signatures() {
    let server = start("", "");
    let genuine = delivery("evt_1");
    let with_others = |count| {
        let list = format!("v1={},", "0".repeat(64)).repeat(count) + &genuine.headers.last().unwrap().1;
        genuine.clone().header("Stripe-Signature", list)
    };
    assert_eq!(server.connect().verdicts(&[15, 16].map(with_others)), ["accepted", "401 signature_malformed"]);
}

#[test]
fn json_that_is_parsed_before_it_is_verified_may_be_128_deep_and_1_mib_long() {
    let server = Server::start("[sources.pay]\nprovider = \"adyen\"\nsecrets = [\"00ff\"]");
    let signature = BASE64_STANDARD.encode(hmac_sha256([0, 255], &[b"1::::::AUTHORISATION:true"]));
    let verdict = |unsigned: String| {
        let fields = r#""pspReference":"1","eventCode":"AUTHORISATION","success":"true""#;
        let item = format!(r#"{{"extra":{unsigned},{fields},"additionalData":{{"hmacSignature":"{signature}"}}}}"#);
        let body = format!(r#"{{"notificationItems":[{{"NotificationRequestItem":{item}}}]}}"#);
        server.send(&Request::post("/hooks/pay", body)).status
    };
    // The item itself is four deep.
    let nested = |depth: usize| verdict("[".repeat(depth - 4) + &"]".repeat(depth - 4));
    assert_eq!([nested(128), nested(129), nested(200_000)], [200, 401, 401]);
    let long = |bytes| verdict(format!("{:?}", "x".repeat(bytes)));
    assert_eq!([long(1_000_000), long(1 << 20)], [200, 401]);
}

#[test]
fn a_trickle_does_not_put_off_the_deadline_of_a_head_or_a_body() {
    for (limit, start_of_request) in [
        ("header_timeout", format!("POST {PATH} HTTP/1.1\r\nX-Slow: ").into_bytes()),
        ("body_timeout", delivery("").header("Content-Length", 1 << 20).head()),
    ] {
        let server = start(&format!("{limit} = \"400ms\""), "");
        let mut connection = server.connect();
        let started = Instant::now();
        connection.write(start_of_request);
        let mut trickle = connection.socket().try_clone().unwrap();
        std::thread::spawn(move || {
            while trickle.write_all(b"x").is_ok() {
                std::thread::sleep(Duration::from_millis(10));
            }
        });
        assert_eq!(connection.receive().verdict(), "408 timeout");
        assert!(started.elapsed() >= Duration::from_millis(390) && connection.is_closed());
    }
}

#[test]
fn an_idle_connection_is_closed() {
    let server = start("idle_timeout = \"1s\"", "");
    let mut unused = server.connect();
    let mut used = server.connect();
    assert_eq!(used.send(&delivery("evt_1")).verdict(), "accepted");
    assert!(unused.is_closed() && used.is_closed());
}

#[test]
fn a_sender_that_does_not_read_is_cut_off() {
    let server = start("send_timeout = \"300ms\"", "");
    let mut connection = server.connect();
    let requests = b"GET /healthz HTTP/1.1\r\n\r\n".repeat(1000);
    let error = (0..4000).find_map(|_| connection.socket().write_all(&requests).err()).expect("it is cut off");
    assert!(matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::BrokenPipe), "{error}");
    assert_eq!(server.send(&delivery("evt_1")).verdict(), "accepted");
}

#[test]
fn a_refusal_reaches_a_sender_that_reads_only_after_its_upload() {
    let server = start("", "max_body = \"1MiB\"");
    let body = vec![b'x'; 20 << 20];
    let upload = Request::post(PATH, &body);
    assert_eq!(server.send(&upload).verdict(), "413 body_too_large");
    assert_eq!(server.send(&upload.chunked(50_000)).verdict(), "413 body_too_large");
    assert_eq!(server.send(&Request::post("/nowhere", &body)).verdict(), "404 unknown_path");
}

#[test]
fn at_the_limit_of_connections_the_longest_idle_makes_way() {
    let server = start("connections = 10", "");
    let mut idle = Vec::from_iter((0..30).map(|_| server.connect()));
    assert_eq!(server.send(&delivery("evt_1")).verdict(), "accepted");
    assert!(idle[..10].iter_mut().all(Connection::is_closed));
    assert!(server.status()["connections_by_shard"][0].as_u64().unwrap() <= 10);
}
