//! A bucket, read back with DuckDB. `make test-s3` runs these.

use super::engines::s3::{ACCESS_KEY_ID, S3, SECRET_ACCESS_KEY};
use super::*;
use crate::console::{ADMIN_SECTION, look};
use crate::pki::Authority;
use std::io::{BufRead, BufReader, Write};

const EVERY_OBJECT: &str = "'webhooks/*/*/*.jsonl.zst'";

/// A section with its own login and a loopback endpoint, so that nothing looks for credentials elsewhere.
fn archive(s3: &S3, name: &str, url: &str, secret: &str) -> String {
    let login = format!("access_key_id = \"{ACCESS_KEY_ID}\"\nsecret_access_key = \"{secret}\"\n");
    destination(name, url) + &s3.endpoint() + &login
}

fn two_sources_to_archive(s3: &S3, keys: &str) -> String {
    let sources = source("billing", "stripe") + &source("shop", "shopify");
    sources + &archive(s3, "archive", "s3://payments/webhooks/", SECRET_ACCESS_KEY) + keys + "\n"
}

/// For each id, an event of each source.
fn post_to_both(server: &Server, ids: std::ops::Range<usize>) {
    let both =
        ids.map(|id| id.to_string()).map(|id| [stripe("/hooks/billing", event(&id)), shopify("/hooks/shop", &id, &id)]);
    let requests = Vec::from_iter(both.flatten());
    assert_eq!(server.connect().verdicts(&requests), vec!["accepted"; requests.len()]);
}

fn object_names(s3: &S3) -> Vec<String> {
    let files = s3.query("SELECT file FROM glob('**') ORDER BY 1");
    files.iter().map(|row| row["file"].as_str().unwrap().to_owned()).collect()
}

/// Expects the bucket to hold each line of these nodes' `hooklog read` once, byte for byte, and no other.
#[track_caller]
fn assert_holds_once(s3: &S3, nodes: &[Server]) {
    let rows = s3.query(&format!("SELECT json::text AS line FROM read_ndjson_objects({EVERY_OBJECT})"));
    let mut stored = Vec::from_iter(rows.iter().map(|row| row["line"].as_str().unwrap()));
    let logs = String::from_iter(nodes.iter().map(|node| node.run(&["read"]).success()));
    let mut expected = Vec::from_iter(logs.lines());
    stored.sort_unstable();
    expected.sort_unstable();
    assert_eq!(stored.len(), expected.len());
    assert!(stored == expected, "{:?}", stored.iter().zip(&expected).find(|(stored, expected)| stored != expected));
}

#[test]
#[ignore = "needs MinIO and DuckDB: make test-s3"]
fn two_nodes_write_the_lines_of_read_by_day_and_source_and_the_documented_query_finds_them() {
    let s3 = S3::start();
    let nodes = [(); 2].map(|()| Server::start(&two_sources_to_archive(&s3, "object_age = \"200ms\"")));
    assert_contains(nodes[0].run(&["check"]).stdout, "objects can be written to s3://payments/webhooks");
    assert_eq!(object_names(&s3), [""; 0]);
    for (number, node) in nodes.iter().enumerate() {
        let charge = |id| json!({"id": format!("{number}-{id}"), "type": "charge.succeeded", "data": {"object": {"amount": 25}}});
        post_bodies(node, (0..20).map(|id| charge(id).to_string()));
        node.connect().verdicts(&[shopify("/hooks/shop", "odd", b"\0\xFF\r\n")]);
        settle(node, "archive");
    }
    assert_holds_once(&s3, &nodes);
    let misplaced = format!(
        "SELECT filename FROM read_ndjson_objects({EVERY_OBJECT}, hive_partitioning = true, filename = true)
         WHERE source <> (json ->> 'source') OR date::text <> left(json ->> 'received_at', 10)"
    );
    assert_eq!(s3.query(&misplaced), [Value::Null; 0]);

    let page = include_str!("../../../docs/s3.md");
    let query = page.split("```sql").nth(1).unwrap().split("```").next().unwrap();
    let row = s3.query(query).remove(0);
    assert_eq!((&row["type"], &row["events"]), (&json!("charge.succeeded"), &json!(40)));
    assert_eq!(row["amount"].as_f64(), Some(1000.0));
}

#[test]
#[ignore = "needs MinIO and DuckDB: make test-s3"]
fn events_wait_for_their_object_to_fill_unless_a_sender_waits_for_them() {
    let s3 = S3::start();
    let urgent = source("urgent", "stripe") + "ack_after = \"archive\"\n";
    let server =
        Server::start(&(urgent + &two_sources_to_archive(&s3, "object_age = \"1h\"\nobject_size = \"64KiB\"")));
    post(&server, 0..100);
    wait_until("an object is full", || {
        post(&server, [fastrand::u64(..)]);
        state_of(&server, "archive")["delivered"] != 0
    });
    post(&server, ["waits"]);
    assert_eq!(object_names(&s3).len(), 1);
    let bytes = s3.query(&format!("SELECT sum(strlen(json))::int AS bytes FROM read_ndjson_objects({EVERY_OBJECT})"));
    assert!((56_000..67_000).contains(&bytes[0]["bytes"].as_u64().unwrap()), "{bytes:?}");
    assert_ne!(state_of(&server, "archive")["lag"], 0);

    assert_eq!(server.send(&stripe("/hooks/urgent", event("now"))).verdict(), "accepted");
    assert_holds_once(&s3, &[server]);
}

#[test]
#[ignore = "needs MinIO and DuckDB: make test-s3"]
fn after_kills_each_event_is_in_exactly_one_object() {
    let s3 = S3::start();
    let mut server = Server::start(&two_sources_to_archive(&s3, "object_age = \"0s\"\nobject_size = \"8KiB\""));
    server.run(&["destinations", "pause", "archive"]).success();
    (0..10).for_each(|part| post_to_both(&server, part * 200..(part + 1) * 200));
    server.run(&["destinations", "resume", "archive"]).success();
    let mut kills = 0;
    for size in 9..29 {
        let state = wait_for("more is delivered", || {
            Some(state_of(&server, "archive")).filter(|state| state["delivered"] != 0 || state["lag"] == 0)
        });
        kills += usize::from(state["lag"] != 0);
        server.kill();
        // Batches that were cut anew would now end elsewhere.
        server.edit_config(&format!("\"{}KiB", size - 1), &format!("\"{size}KiB"));
        server.restart();
    }
    settle(&server, "archive");
    assert!(kills >= 3, "only {kills} kills came while events were being written");
    assert_holds_once(&s3, &[server]);
}

#[test]
#[ignore = "needs MinIO and DuckDB: make test-s3"]
fn an_upload_that_arrives_after_its_timeout_and_a_crash_doubles_nothing() {
    let mut s3 = S3::start();
    let mut server = Server::start(&two_sources_to_archive(&s3, "object_age = \"0s\"\ntimeout = \"300ms\""));
    s3.process.signal(Signal::STOP);
    post_to_both(&server, 0..10);
    wait_for_state(&server, "archive", "state", "down");
    post_to_both(&server, 10..20);
    server.kill();
    s3.process.signal(Signal::CONT);
    server.edit_config("300ms", "30s");
    server.restart();
    assert_eq!(settle(&server, "archive")["dead_letters"], 0);
    assert_holds_once(&s3, &[server]);
}

#[test]
#[ignore = "needs MinIO and DuckDB: make test-s3"]
fn the_usual_variables_log_in_and_a_wrong_secret_or_bucket_is_named() {
    let s3 = S3::start();
    let sections = [
        destination("archive", "s3://payments/webhooks") + &s3.endpoint(),
        archive(&s3, "guess", "s3://payments/other", "hunter3hunter3"),
        archive(&s3, "lost", "s3://missing", SECRET_ACCESS_KEY),
    ];
    let site = Site::new(&(source("billing", "stripe") + &sections.map(|it| it + "object_age = \"0s\"\n").concat()));
    let variables = [("AWS_ACCESS_KEY_ID", ACCESS_KEY_ID), ("AWS_SECRET_ACCESS_KEY", SECRET_ACCESS_KEY)];
    let [serve, mut check] = ["serve", "check"].map(|verb| {
        let mut command = site.command(&[verb]);
        command.envs(variables).env_remove("AWS_SESSION_TOKEN");
        command
    });
    let findings = Process::run(&mut check).stdout;
    let server = Server::start_with(serve, site);
    post(&server, ["evt"]);
    settle(&server, "archive");
    for (name, cause) in
        [("guess", "HTTP 403 Forbidden: SignatureDoesNotMatch"), ("lost", "HTTP 404 Not Found: NoSuchBucket")]
    {
        assert_eq!(wait_for_state(&server, name, "state", "down")["last_error"], cause);
        assert_contains(&findings, &format!("{name}: {cause}"));
    }
    assert!(!(server.status().to_string() + &findings + &server.process.stderr()).contains("hunter"));
    assert_holds_once(&s3, &[server]);
}

#[test]
#[ignore = "needs MinIO and DuckDB: make test-s3"]
fn the_console_shows_a_bucket_that_takes_events_and_one_that_refuses_the_login() {
    let s3 = S3::start();
    let quick = "object_age = \"200ms\"\n";
    let locked = archive(&s3, "locked", "s3://payments/other/", "a wrong secret") + quick + QUICK;
    let server = Server::start(&(two_sources_to_archive(&s3, quick) + &locked + ADMIN_SECTION));
    post(&server, ["evt_1"]);
    settle(&server, "archive");
    wait_for_state(&server, "locked", "state", "down");
    look(
        &server,
        &[["readers", "locked Down s3.*Last error.*archive Delivering s3"], ["events/1", "archiveDelivered"]],
    );
}

#[test]
#[ignore = "needs MinIO and DuckDB: make test-s3"]
fn a_role_logs_in_over_tls_and_a_certificate_that_is_not_trusted_is_named() {
    let authority = Authority::new("store");
    let s3 = S3::start_with(Some(&authority));
    let role = TcpListener::bind("127.0.0.1:0").unwrap();
    let role_url = format!("http://{}", role.local_addr().unwrap());
    std::thread::spawn(move || role.incoming().flatten().for_each(hand_out_credentials));
    let section = |name: &str| {
        let keys = format!("endpoint = \"https://localhost:{}\"\nobject_age = \"0s\"\n", s3.port);
        destination(name, &format!("s3://payments/{name}")) + &keys + &format!("ca = \"{name}.crt\"\n")
    };
    let site = Site::new(&(source("billing", "stripe") + &section("trusting") + &section("wary")));
    site.write("trusting.crt", authority.pem());
    site.write("wary.crt", Authority::new("another").pem());
    site.write("token", "pod-token");
    let mut serve = site.command(&["serve"]);
    serve.env_remove("AWS_ACCESS_KEY_ID").env_remove("AWS_SECRET_ACCESS_KEY");
    // With the second, not even a fault could send a request to a real metadata service.
    serve.env("AWS_CONTAINER_CREDENTIALS_FULL_URI", &role_url).env("AWS_METADATA_ENDPOINT", &role_url);
    serve.env("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", site.path("token"));
    let server = Server::start_with(serve, site);
    post(&server, ["evt"]);
    wait_for_state(&server, "trusting", "delivered", 1);
    let wary = wait_for_state(&server, "wary", "state", "down");
    assert_contains(wary["last_error"].as_str().unwrap(), "UnknownIssuer");
}

/// Answers as the agent that gives a container its role does.
fn hand_out_credentials(mut socket: std::net::TcpStream) {
    let mut head = BufReader::new(&socket).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let has_token = head.any(|line| line.eq_ignore_ascii_case("authorization: pod-token"));
    head.for_each(drop);
    let body = json!({
        "AccessKeyId": ACCESS_KEY_ID, "SecretAccessKey": SECRET_ACCESS_KEY, "Token": "",
        "Expiration": "2090-01-01T00:00:00Z",
    });
    let status = if has_token { "200 OK" } else { "403 Forbidden" };
    _ = write!(socket, "HTTP/1.1 {status}\r\nConnection: close\r\n\r\n{body}");
}
