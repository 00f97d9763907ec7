//! Named consumers and their cursors.

use crate::access::{CONSUME, READ, admin_address, send_as};
use crate::pull::{error, fill, filled, page};
use crate::support::*;
use std::fs;
use std::process::Command;

fn put(name: &str, body: Value) -> Request {
    Request::new("PUT", &format!("/v1/consumers/{name}"), body.to_string())
}

fn read(name: &str, query: &str) -> Request {
    Request::get(&format!("/v1/consumers/{name}/events{query}"))
}

/// What commits all of `page`.
fn whole(page: &Response) -> Value {
    let header = |name: &str| page.header(&format!("hooklog-{name}")).unwrap();
    json!({ "next": header("next").parse::<u64>().unwrap(), "epoch": header("epoch"), "fence": header("fence") })
}

fn commit(name: &str, body: &Value) -> Request {
    Request::post(&format!("/v1/consumers/{name}/commit"), body.to_string())
}

#[track_caller]
fn consumers(server: &Server, arguments: &[&str]) -> Value {
    server.run(&[&["consumers", "--json"], arguments].concat()).json()
}

#[test]
fn a_cursor_moves_only_by_a_commit_and_survives_a_kill() {
    let mut server = filled(5);
    assert_eq!(server.admin(&put("ledger", json!({ "types": ["invoice.*"] }))).status, 201);
    let [first, again] = [(); 2].map(|()| server.admin(&read("ledger", "?limit=2")));
    assert_eq!([page(&first), page(&again)], [(vec![1, 2], 3), (vec![1, 2], 3)]);
    assert_eq!(server.admin(&commit("ledger", &whole(&first))).json()["next"], 3);

    server.kill();
    server.restart();
    assert_eq!(server.admin(&Request::new("PUT", "/v1/consumers/ledger", "")).status, 200);
    assert_eq!(error(&server.admin(&put("ledger", json!({ "types": ["push"] })))), "409 other_filter");
    let rest = server.admin(&read("ledger", ""));
    assert_eq!(page(&rest), (vec![4, 5], 6));
    let behind = consumers(&server, &[]);
    assert_eq!((&behind["next"], &behind["lag"]), (&json!(3), &json!(3)));
    assert!(behind["lag_seconds"].as_f64().unwrap() > 0.0);
    server.admin(&commit("ledger", &whole(&rest)));
    assert_eq!(consumers(&server, &[])["lag_seconds"], 0.0);
}

#[test]
fn of_instances_that_race_to_commit_one_wins_and_the_rest_are_told() {
    let server = filled(8);
    consumers(&server, &["create", "ledger"]);
    let pages = Vec::from_iter((1..=8).map(|limit| whole(&server.admin(&read("ledger", &format!("?limit={limit}"))))));
    let mut instances = Vec::from_iter(pages.iter().map(|_| server.connect_admin()));
    instances.iter_mut().zip(&pages).for_each(|(instance, page)| instance.write(commit("ledger", page).bytes()));
    let (won, lost): (Vec<_>, Vec<_>) = instances.iter_mut().map(Connection::receive).partition(|it| it.status == 200);
    assert_eq!(Vec::from_iter(lost.iter().map(error)), ["409 cursor_moved"; 7]);
    assert_eq!(consumers(&server, &[])["next"], won[0].json()["next"]);
}

#[test]
fn a_rewind_is_exact_logged_and_not_undone_by_a_commit_in_flight() {
    let server = filled(40);
    assert_eq!(consumers(&server, &["create", "ledger", "--from", "30"])["next"], 30);
    let in_flight = whole(&server.admin(&read("ledger", "")));
    let time = server.events()[21]["received_at"].as_str().unwrap().to_owned();
    for (place, next) in [("7", 7), (&time, 22), ("end", 41), ("start", 1), ("1h", 1), ("2999-01-01", 41), ("30", 30)] {
        assert_eq!(consumers(&server, &["rewind", "ledger", place])["next"], next, "{place}");
    }
    assert_eq!(error(&server.admin(&commit("ledger", &in_flight))), "409 cursor_moved");
    assert_contains(server.process.stderr(), "rewound the consumer ledger from offset 30 to 7");
    assert_contains(server.run(&["consumers", "rewind", "ledger", "42"]).failure(), "beyond the end");
    server.run(&["consumers", "delete", "ledger"]).success();
    assert_contains(server.run(&["consumers"]).success(), "no consumers");
}

#[test]
fn a_wrong_commit_or_creation_changes_nothing() {
    let server = filled(4);
    consumers(&server, &["create", "ledger", "--from", "2"]);
    let right = whole(&server.admin(&read("ledger", "")));
    for (field, value, expected) in [
        ("next", json!(6), "409 beyond_end"),
        ("next", json!(1), "400 bad_request"),
        ("next", json!(0), "400 bad_request"),
        ("epoch", json!("0123456789abcdef"), "409 other_history"),
        ("fence", json!(null), "400 bad_request"),
    ] {
        let mut wrong = right.clone();
        wrong[field] = value;
        assert_eq!(error(&server.admin(&commit("ledger", &wrong))), expected, "{wrong}");
    }
    assert_eq!(error(&server.admin(&commit("other", &right))), "404 not_found");
    for request in [
        put("..%2Fx", json!({})),
        put("x", json!({ "sources": ["biling"] })),
        put("x", json!({ "source": "billing" })),
        put("x", json!({ "from": "yesterday" })),
    ] {
        assert_eq!(error(&server.admin(&request)), "400 bad_request");
    }
    assert_eq!(consumers(&server, &[])["next"], 2);
}

#[test]
fn a_cursor_that_outlives_its_history_is_an_error_until_it_is_rewound() {
    let mut server = filled(2);
    let log = server.data_dir().join("log");
    let backup = server.path("backup");
    server.stop();
    Process::run(Command::new("cp").arg("-a").args([&log, &backup])).success();
    server.restart();
    fill(&server, 3..=4);
    consumers(&server, &["create", "ledger", "--from", "end"]);
    server.stop();
    fs::remove_dir_all(&log).unwrap();
    fs::rename(&backup, &log).unwrap();
    server.restart();

    assert_eq!(error(&server.admin(&read("ledger", ""))), "409 beyond_end");
    fill(&server, 13..=16);
    assert_eq!(error(&server.admin(&read("ledger", ""))), "409 other_history");
    assert_contains(server.run(&["consumers"]).success(), "restored or replaced");
    consumers(&server, &["rewind", "ledger", "3"]);
    assert_eq!(page(&server.admin(&read("ledger", ""))), (vec![3, 4, 5, 6], 7));
}

#[test]
fn commits_that_are_saved_together_survive_a_kill_and_yield_to_later_changes() {
    let mut server = filled(0);
    let names = Vec::from_iter((10..40).map(|number| format!("c{number}")));
    let mut connections = Vec::from_iter(names.iter().map(|_| server.connect_admin()));
    for name in &names {
        server.admin(&put(name, json!({})));
    }
    let shared_file = server.data_dir().join("cursors/commits/consumers.state");
    let mut end = 0;
    wait_until("some commits have come together", || {
        end += 1;
        fill(&server, end..=end);
        let commits = Vec::from_iter(names.iter().map(|name| commit(name, &whole(&server.admin(&read(name, ""))))));
        connections.iter_mut().zip(&commits).for_each(|(connection, commit)| connection.write(commit.bytes()));
        assert!(connections.iter_mut().all(|connection| connection.receive().status == 200));
        fs::read_to_string(&shared_file).is_ok_and(|text| text.contains("c38") && text.contains("c39"))
    });
    let fence = whole(&server.admin(&read("c37", "")))["fence"].clone();
    consumers(&server, &["rewind", "c38", "start"]);
    server.run(&["consumers", "delete", "c39"]).success();
    consumers(&server, &["create", "c39"]);

    server.kill();
    server.restart();
    let listed = server.run(&["consumers", "--json"]).json_lines();
    let places = Vec::from_iter(listed.iter().map(|consumer| consumer["next"].as_u64().unwrap()));
    assert_eq!(places, [vec![end + 1; 28], vec![1; 2]].concat());
    assert_eq!(whole(&server.admin(&read("c37", "")))["fence"], fence);
    let holders = &server.run(&["prune", "--before", "0s", "--dry-run", "--json"]).json()["held_back_by"];
    assert_eq!(holders.as_array().unwrap().len(), 2, "{holders}");

    server.stop();
    fs::write(&shared_file, "?").unwrap();
    assert_contains(server.run(&["fsck"]).failure(), "consumers.state is damaged");
}

#[test]
fn a_damaged_cursor_is_reported_and_spares_the_others() {
    let server = filled(1);
    for name in ["a", "b"] {
        consumers(&server, &["create", name]);
    }
    let file = "data/cursors/consumers/a.state";
    server.write(file, server.read(file).replace("\"offset\":0", "\"offset\":1"));
    assert_eq!(error(&server.admin(&read("a", ""))), "500 damaged");
    assert_eq!(error(&server.admin(&put("a", json!({})))), "500 damaged");
    let listed = server.run(&["consumers", "--json"]).json_lines();
    assert_eq!([&listed[0]["problem"]["error"], &listed[1]["problem"]], [&json!("damaged"), &Value::Null]);
    server.run(&["consumers", "delete", "a"]).success();
}

#[test]
fn a_consume_token_reaches_only_consumers_of_its_sources() {
    let server = filled(3);
    let address = admin_address(&server);
    consumers(&server, &["create", "all"]);
    consumers(&server, &["create", "code", "--source", "code"]);
    assert_eq!(send_as(address, CONSUME, put("own", json!({ "sources": [] }))).json()["sources"], json!(["billing"]));
    let own = send_as(address, CONSUME, read("own", ""));
    assert_eq!(page(&own), (vec![1, 2], 4));
    assert_eq!(error(&send_as(address, READ, commit("own", &whole(&own)))), "403 forbidden");
    assert_eq!(send_as(address, CONSUME, commit("own", &whole(&own))).status, 200);
    assert_eq!(send_as(address, CONSUME, Request::get("/v1/consumers")).json().as_array().unwrap().len(), 1);

    for name in ["all", "code"] {
        let rewind = Request::post(&format!("/v1/consumers/{name}/rewind"), r#"{"to":"end"}"#);
        let page = whole(&server.admin(&read(name, "")));
        for request in [read(name, ""), put(name, json!({})), commit(name, &page), rewind] {
            assert_eq!(error(&send_as(address, CONSUME, request)), "403 forbidden");
        }
    }
    assert_eq!(error(&send_as(address, CONSUME, put("new", json!({ "sources": ["code"] })))), "403 forbidden");
}

#[test]
fn a_token_that_has_used_up_its_consumers_leaves_room_for_others() {
    let server = filled(1);
    let address = admin_address(&server);
    assert_eq!(send_as(address, CONSUME, put("0", json!({}))).status, 201);
    // Copies of its file stand in for 999 more requests, each of which would wait for the disk.
    let file = |number: usize| server.data_dir().join(format!("cursors/consumers/{number}.state"));
    (1..1000).for_each(|number| _ = fs::copy(file(0), file(number)).unwrap());
    assert_eq!(error(&send_as(address, CONSUME, put("more", json!({})))), "409 too_many");
    assert_eq!(server.admin(&put("other", json!({}))).status, 201);
}

#[test]
fn a_cursor_holds_pruning_back_and_cannot_be_put_into_what_is_pruned() {
    let server = filled(50);
    consumers(&server, &["create", "ledger", "--from", "30"]);
    let mut waiting = server.connect_admin();
    waiting.write(Request::get("/v1/events?from=51&wait=300").bytes());
    let pruned = server.admin(&Request::post("/v1/prune", r#"{"before":"2999-01-01T00:00:00Z"}"#)).json();
    let start = pruned["retained_from"].as_u64().unwrap();
    assert!((2..=30).contains(&start), "{pruned}");
    assert_eq!(page(&server.admin(&read("ledger", "?limit=1"))), (vec![30], 31));
    for place in ["1", "1h"] {
        assert_contains(server.run(&["consumers", "rewind", "ledger", place]).failure(), "pruned");
    }
    for target in ["/v1/events?from=1", "/v1/events/1", "/v1/events/1/body"] {
        assert_eq!(error(&server.admin(&Request::get(target))), "410 pruned");
    }
    assert_eq!(consumers(&server, &["rewind", "ledger", "start"])["next"], start);
}
