//! Reading the log: through the API, as a stream, and with `read`.

use crate::access::{self, CONSUME, READ, admin_address, send_as, with_token};
use crate::support::*;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::Stdio;

/// Sends `evt_FIRST` to `evt_LAST`, one write each. Every third goes to `code`, and the rest to `billing`.
pub fn fill(server: &Server, numbers: std::ops::RangeInclusive<u64>) {
    let mut connection = server.connect();
    for number in numbers {
        let id = format!("evt_{number}");
        let request =
            if number % 3 == 0 { github("/hooks/code", &id, event(&id)) } else { stripe("/hooks/billing", event(&id)) };
        assert_eq!(connection.send(&request).verdict(), "accepted");
    }
}

pub fn filled(events: u64) -> Server {
    let server = Server::start(&format!("segment_size = \"64KiB\"\n{}", access::config("")));
    fill(&server, 1..=events);
    server
}

#[track_caller]
pub fn offsets(lines: &str) -> Vec<u64> {
    lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["offset"].as_u64().unwrap()).collect()
}

/// A page's offsets, and where to go on.
#[track_caller]
pub fn page(response: &Response) -> (Vec<u64>, u64) {
    assert_eq!(response.status, 200, "{}", response.text());
    (offsets(&response.text()), response.header("hooklog-next").unwrap().parse().unwrap())
}

pub fn error(response: &Response) -> String {
    format!("{} {}", response.status, response.json()["error"].as_str().unwrap())
}

fn get(server: &Server, query: &str) -> Response {
    server.admin(&Request::get(&format!("/v1/events{query}")))
}

#[track_caller]
fn read(server: &Server, arguments: &[&str]) -> Vec<u64> {
    offsets(&server.run(&[&["read"], arguments].concat()).success())
}

/// Zeroes the middle of the log, which only a scan would notice.
fn damage_a_middle_segment(server: &Server) {
    let mut files =
        Vec::from_iter(std::fs::read_dir(server.data_dir().join("log")).unwrap().map(|it| it.unwrap().path()));
    files.sort();
    std::fs::write(&files[1], vec![0; std::fs::metadata(&files[1]).unwrap().len() as usize]).unwrap();
}

#[test]
fn a_page_says_where_to_go_on_even_when_nothing_matched() {
    let server = filled(7);
    for (query, expected, next) in [
        ("", vec![1, 2, 3, 4, 5, 6, 7], 8),
        ("?from=2&limit=3", vec![2, 3, 4], 5),
        ("?from=2&before=4", vec![2, 3], 4),
        ("?source=code", vec![3, 6], 8),
        ("?source=code,billing&type=nothing,invoice.*&limit=3", vec![1, 2, 4], 5),
        ("?type=invoice", vec![], 8),
        ("?from=8", vec![], 8),
    ] {
        assert_eq!(page(&get(&server, query)), (expected, next), "{query}");
    }
    assert_eq!(get(&server, "").text(), server.run(&["read"]).success());
    assert_eq!(get(&server, "?limit=1&body=false").json().get("body"), None);
    assert_eq!(get(&server, "/1?body=false").json(), get(&server, "?limit=1&body=false").json());
}

#[test]
fn a_bad_query_or_cursor_is_an_error() {
    let server = filled(2);
    for query in ["?form=1", "?from=x", "?from=-1", "?wait=-1", "?wait=NaN", "?since=today", "?epoch=z", "/x"] {
        assert_eq!(error(&get(&server, query)), "400 bad_request", "{query}");
    }
    assert_eq!(error(&get(&server, "?from=4")), "409 beyond_end");
    assert_eq!(error(&get(&server, &format!("?from={}", u64::MAX))), "409 beyond_end");
    assert_eq!(error(&get(&server, "?from=2&epoch=0123456789abcdef")), "409 other_history");
}

#[test]
fn a_long_poll_ends_with_the_first_match_or_with_its_wait() {
    let server = filled(1);
    assert_eq!(page(&get(&server, "?from=2&wait=0.05")), (vec![], 2));
    let mut waiting = server.connect_admin();
    waiting.write(Request::get("/v1/events?from=2&source=code&wait=300").bytes());
    fill(&server, 2..=3);
    assert_eq!(page(&waiting.receive()), (vec![3], 4));
}

#[test]
fn paging_backwards_gives_each_event_once() {
    let server = filled(60);
    for (filter, limit, step) in [("", 7, 1), ("", 100, 1), ("&source=code", 1, 3), ("&source=code", 11, 3)] {
        let mut seen = vec![];
        let mut before = Some("61".to_owned());
        while let Some(offset) = before {
            let response = get(&server, &format!("?order=newest&limit={limit}&before={offset}{filter}"));
            assert!(page(&response).0.len() <= limit);
            seen.extend(page(&response).0);
            before = response.header("hooklog-before").map(str::to_owned);
        }
        assert_eq!(seen, Vec::from_iter((1..=60).rev().step_by(step)));
    }
    assert_eq!(page(&get(&server, "?order=newest&from=58")), (vec![60, 59, 58], 61));
    assert_eq!(read(&server, &["--last", "2", "--source", "code"]), [57, 60]);
    assert_eq!(read(&server, &["--last", "99", "--from", "58", "--limit", "2"]), [58, 59]);
    assert_eq!(read(&server, &["--last", "0"]), [0; 0]);
}

#[test]
fn large_events_are_spread_over_pages_in_both_directions() {
    let server = filled(0);
    for id in ["1", "2", "3", "4", "5"] {
        server.send(&github("/hooks/code", id, id.repeat(1_200_000)));
    }
    assert_eq!(page(&get(&server, "")), (vec![1, 2], 3));
    let newest = get(&server, "?order=newest");
    assert_eq!((page(&newest).0, newest.header("hooklog-before")), (vec![5, 4], Some("4")));
    assert_eq!(read(&server, &[]), [1, 2, 3, 4, 5]);
}

#[test]
fn a_long_backlog_is_the_same_from_the_api_and_from_the_files() {
    let server = Server::start(&access::config(""));
    let mut connection = server.connect();
    for number in 0..100 {
        connection.send(&github("/hooks/code", &number.to_string(), format!("{number:9}\n").repeat(25_000)));
    }
    let mut lines = String::new();
    let mut next = "1".to_owned();
    while next != "101" {
        let response = get(&server, &format!("?from={next}"));
        (lines, next) = (lines + &response.text(), response.header("hooklog-next").unwrap().to_owned());
    }
    assert!(lines.lines().count() == 100 && lines == server.run(&["read"]).success());
}

#[test]
fn an_id_or_a_time_is_found_without_a_scan_with_the_server_up_or_down() {
    let mut server = filled(50);
    server.admin(&Request::post("/v1/index/compact", ""));
    fill(&server, 51..=56);
    server.send(&github("/hooks/code", "evt_2", "the same id from another source"));
    let times = Vec::from_iter(server.events().iter().map(|event| event["received_at"].as_str().unwrap().to_owned()));
    assert_eq!(read(&server, &["--id", "evt_2"]), [2, 57]);
    // A server would still have the events in memory.
    server.stop();
    damage_a_middle_segment(&server);
    server.restart();
    for is_up in [true, false] {
        assert_eq!(read(&server, &["--id", "evt_47", "--source", "billing"]), [47]);
        assert_eq!(read(&server, &["--id", "evt_55", "--source", "billing"]), [55]);
        assert_eq!(read(&server, &["--id", "evt_99", "--source", "billing"]), [0; 0]);
        assert_eq!(read(&server, &["--since", &times[44], "--until", &times[47]]), [45, 46, 47]);
        assert_eq!(read(&server, &["--until", &times[2]]), [1, 2]);
        assert_contains(server.run(&["read", "--id", "evt_47", "--source", "billing", "--scan"]).failure(), "damaged");
        if is_up {
            server.stop();
        }
    }
}

#[test]
fn an_id_is_still_found_after_the_index_has_forgotten_it() {
    let server = Server::start(&(source("billing", "stripe") + "dedup_ttl = \"1s\""));
    fill(&server, 1..=2);
    wait_until("the keys are gone", || server.admin(&Request::post("/v1/index/compact", "")).json()["keys"] == 0);
    assert_eq!(read(&server, &["--id", "evt_2"]), [2]);
}

#[test]
fn one_event_and_its_exact_bytes_are_served_but_never_as_a_page() {
    let server = filled(0);
    let bodies: [&[u8]; 2] = [b"<script>\xff\0\r\n", "\"\\\u{1b}[2J\u{7f}\u{9b}\u{2028}\u{202e}é\n".as_bytes()];
    for (body, offset) in bodies.into_iter().zip(1..) {
        let mut request = github("/hooks/code", &format!("{offset}"), body).header("Content-Type", "text/html");
        request.headers.extend([("X-Twice".into(), "a".into()), ("x-twice".into(), "b\u{9b}".into())]);
        server.send(&request);
        let one = get(&server, &format!("/{offset}"));
        let exact = get(&server, &format!("/{offset}/body"));
        assert_eq!(one.json(), server.events()[offset - 1]);
        assert_eq!((&body_of(&one.json())[..], &exact.body[..]), (body, body));
        assert_eq!(one.json()["headers"]["x-twice"], "a, b\u{9b}");
        assert_eq!(exact.header("content-type"), Some("application/octet-stream"));
        assert_eq!(exact.header("x-content-type-options"), Some("nosniff"));
    }
    let printed = server.run(&["read"]).success().replace(['\n', 'é'], "");
    assert!(printed.bytes().all(|byte| (b' '..=b'~').contains(&byte)), "{printed:?}");
    assert_eq!([0, 3].map(|offset| error(&get(&server, &format!("/{offset}")))), ["404 not_found"; 2]);
}

#[test]
fn a_consume_token_sees_only_its_sources() {
    let server = filled(4);
    let address = admin_address(&server);
    let get = |query: &str| send_as(address, CONSUME, Request::get(&format!("/v1/events{query}")));
    for query in ["", "?source=", "?source=,", "?source=billing"] {
        assert_eq!(page(&get(query)), (vec![1, 2, 4], 5));
    }
    assert_eq!(page(&get("?id=evt_3")).0, [0; 0]);
    for query in ["?source=code", "?source=billing,code", "/3", "/3/body"] {
        assert_eq!(error(&get(query)), "403 forbidden", "{query}");
    }
    assert_eq!(get("/4/body").text(), event("evt_4"));
}

fn stream_request(query: &str) -> Request {
    Request::get(&format!("/v1/events{query}")).header("Accept", "text/event-stream")
}

/// Reads on until the stream has had `part`, and returns the offsets of its events and its last id.
fn stream_until<S: Read + Write>(connection: &mut Connection<S>, part: &str) -> (Vec<u64>, String) {
    let mut text = String::new();
    while !text.contains(part) {
        text += &String::from_utf8(connection.try_receive_chunk().unwrap().expect("the stream goes on")).unwrap();
    }
    let field = |name: &str| Vec::from_iter(text.lines().filter_map(|line| line.strip_prefix(name)));
    (offsets(&field("data: ").join("\n")), field("id: ").pop().unwrap().to_owned())
}

#[test]
fn a_stream_resumes_after_its_last_event_id() {
    let mut server = filled(4);
    let mut stream = server.connect_admin();
    stream.write(stream_request("?source=code").bytes());
    assert_eq!(stream.try_receive_head().unwrap().header("content-type"), Some("text/event-stream"));
    assert_eq!(stream_until(&mut stream, "id: 4-").0, [3]);
    fill(&server, 5..=6);
    let (events, last_id) = stream_until(&mut stream, "id: 6-");
    assert_eq!(events, [6]);

    server.stop();
    server.restart();
    fill(&server, 7..=12);
    let resume = |id: &str| server.admin(&stream_request("?source=code&from=1&limit=2").header("Last-Event-ID", id));
    for id in [&last_id, "6"] {
        assert_eq!(resume(id).text().matches("data: {\"offset\":").count(), 2);
        assert!(resume(id).text().starts_with("id: 9-"));
    }
    assert_eq!(error(&resume("6-0123456789abcdef")), "409 other_history");
    assert_eq!(error(&resume("six")), "400 bad_request");
}

#[test]
fn a_stream_gets_no_event_after_its_token_was_removed() {
    let server = filled(0);
    let mut stream = Connection::open(admin_address(&server)).unwrap();
    stream.write(with_token(READ, stream_request("")).bytes());
    stream.try_receive_head().unwrap();
    stream_until(&mut stream, "id: 0-");
    server.edit_config(READ, "the-next-token-0123456789");
    server.run(&["reload"]).success();
    fill(&server, 1..=1);
    assert!(stream.try_receive_chunk().unwrap().unwrap().starts_with(b"event: failure\ndata: {\"error\":\"unauth"));
    assert_eq!(stream.try_receive_chunk().unwrap(), None);
}

#[test]
fn following_outlasts_a_restart_and_ends_well_when_its_pipe_closes() {
    let mut server = filled(2);
    let mut follower = server.command(&["read", "--follow", "--last", "1"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    assert_eq!(offsets(&lines.next().unwrap().unwrap()), [2]);
    server.kill();
    server.restart();
    fill(&server, 3..=3);
    assert_eq!(offsets(&lines.next().unwrap().unwrap()), [3]);
    drop(lines);
    assert!(follower.wait().unwrap().success());
}

#[test]
fn a_source_that_the_config_lacks_is_named_and_its_old_events_stay_readable() {
    let mut server = filled(3);
    server.configure(&source("billing", "stripe"));
    server.stop();
    server.restart();
    for (sources, expected, unknown) in [
        ("billing", vec![1, 2], None),
        ("biling", vec![], Some("biling")),
        ("code,billing,%0A%C3%A9x", vec![1, 2, 3], Some("code,%C3%A9x")),
        ("a%0D%0Ab", vec![], Some("a%0D%0Ab")),
    ] {
        let response = get(&server, &format!("?source={sources}"));
        assert_eq!((page(&response).0, response.header("hooklog-unknown-sources")), (expected, unknown));
    }
    let streamed = server.admin(&stream_request("?source=code&limit=1"));
    assert_eq!(streamed.header("hooklog-unknown-sources"), Some("code"));

    server.stop();
    assert_eq!(server.run(&["read", "--source", "billing"]).stderr, "");
    let finished = server.run(&["read", "--source", "biling,code"]);
    assert_contains(&finished.stderr, "the config has no source `biling`, only billing");
    assert_eq!(offsets(&finished.success()), [3]);
}
