//! Pausing, replaying, and changing destinations while the server runs.

use super::*;

#[test]
fn a_pause_outlives_a_kill() {
    let handler = Handler::accepting();
    let mut server = Server::start(&billing_to(&handler.url, ""));
    assert_eq!(server.run(&["destinations", "pause", "app"]).success(), "paused app\n");
    post(&server, 0..3);
    server.kill();
    server.restart();
    let listed = server.run(&["destinations", "--json"]).json();
    assert_eq!((&listed["state"], &listed["lag"], handler.received().len()), (&json!("paused"), &json!(3), 0));
    assert_eq!(server.admin(&Request::get("/v1/events/1/destinations")).json()["destinations"][0]["state"], "pending");
    server.run(&["destinations", "resume", "app"]).success();
    assert_eq!(settle(&server, "app")["delivered"], 3);
    assert_contains(server.run(&["destinations", "pause", "ap"]).failure(), "the server has app");
}

#[test]
fn a_replay_goes_by_offsets_or_by_time_and_outlives_a_kill() {
    let handler = Handler::accepting();
    let mut server = Server::start(&billing_to(&handler.url, "concurrency = 1"));
    (1..=6).for_each(|id| post(&server, [id]));
    settle(&server, "app");
    let time = |offset: usize| server.events()[offset - 1]["received_at"].as_str().unwrap().to_owned();
    let second = time(2);
    let fifth = time(5);
    for (range, ids) in [
        (&["--from", "3", "--to", "4"][..], &["3", "4"][..]),
        (&["--since", &second, "--until", &fifth], &["2", "3", "4"]),
        (&["--since", &fifth], &["5", "6"]),
        (&["--since", "2999-01-01"], &[]),
    ] {
        let before = handler.accepted_ids().len();
        server.run(&["destinations", "pause", "app"]).success();
        assert_eq!(
            server.run(&[&["destinations", "replay", "app", "--json"], range].concat()).json()["count"],
            ids.len()
        );
        server.kill();
        server.restart();
        server.run(&["destinations", "resume", "app"]).success();
        settle(&server, "app");
        assert_eq!(handler.accepted_ids()[before..], *ids, "{range:?}");
    }
    assert_contains(server.run(&["destinations", "replay", "app", "--from", "99"]).failure(), "beyond the end");
    for body in ["{}", r#"{"from":3,"to":2}"#, r#"{"form":1}"#, "["] {
        assert_eq!(server.admin(&Request::post("/v1/destinations/app/replay", body)).json()["error"], "bad_request");
    }
    assert_eq!(server.admin(&Request::post("/v1/destinations/app/discard", "{}")).status, 400);
}

#[test]
fn reloads_add_move_and_remove_destinations_and_a_removed_one_keeps_its_place() {
    let first = Handler::accepting();
    let second = Handler::accepting();
    let late = Handler::accepting();
    let mut server = Server::start(&source("billing", "stripe"));
    post(&server, [1]);
    let only_new = destination("late", &late.url) + "sign = \"none\"\nstart = \"new\"\n";
    reload(&server, &(billing_to(&first.url, "") + &only_new));
    settle(&server, "late");
    post(&server, [2]);
    ["app", "late"].iter().for_each(|name| drop(settle(&server, name)));
    assert_eq!((first.sorted_ids(), late.sorted_ids()), (vec!["1".into(), "2".into()], vec!["2".into()]));
    assert_contains(server.run(&["destinations", "forget", "app"]).failure(), "the config still has");

    reload(&server, &source("billing", "stripe"));
    wait_for_state(&server, "app", "state", "removed");
    post(&server, [3]);
    server.stop();
    server.restart();
    assert_contains(server.run(&["status"]).success(), "holds the log back until `hooklog destinations forget late`");
    server.run(&["destinations", "forget", "late"]).success();
    assert!(!server.path("data/cursors/destinations/late.state").exists());

    reload(&server, &billing_to(&second.url, ""));
    settle(&server, "app");
    assert_eq!((first.received().len(), second.sorted_ids()), (2, vec!["3".into()]));
    assert_eq!(server.status()["destinations"].as_array().unwrap().len(), 1);
}

#[test]
fn what_is_owed_and_dead_letters_are_kept_from_pruning() {
    let handler = Handler::start(|it| status(if it.id() == "1" { 422 } else { 200 }));
    let server = Server::start(&format!("segment_size = \"64KiB\"\n{}", billing_to(&handler.url, "max_attempts = 1")));
    let first_after_pruning = || {
        server.run(&["prune", "--before", "0s"]).success();
        server.status()["log"]["first_offset"].as_u64().unwrap()
    };
    server.run(&["destinations", "pause", "app"]).success();
    (1..=6).for_each(|id| post_bodies(&server, [json!({"id": id.to_string(), "pad": "x".repeat(40_000)}).to_string()]));
    assert_eq!(first_after_pruning(), 1);
    server.run(&["destinations", "resume", "app"]).success();
    assert_eq!(settle(&server, "app")["dead_letters"], 1);
    // An action saves the cursor.
    server.run(&["destinations", "resume", "app"]).success();
    assert_eq!(first_after_pruning(), 1);
    server.run(&["destinations", "discard", "app", "1"]).success();
    assert!(first_after_pruning() > 1);
    assert_contains(server.run(&["destinations", "replay", "app", "--from", "1"]).failure(), "offset 1 was pruned");
}

#[test]
fn an_event_that_is_erased_while_it_waits_is_never_sent() {
    let port = free_port();
    let server = Server::start(&billing_to(&format!("http://127.0.0.1:{port}/"), ""));
    post(&server, ["erased", "kept"]);
    wait_for_state(&server, "app", "state", "down");
    server.run(&["redact", "1", "--force"]).success();
    let handler = Handler::start_on(port, |_| status(200));
    settle(&server, "app");
    assert_eq!(handler.accepted_ids(), ["kept"]);
}

#[test]
fn a_source_and_the_filter_that_takes_it_arrive_together_even_behind_a_slow_reload() {
    let handler = Handler::accepting();
    let config = |sources: &str| billing_to(&handler.url, &format!("sources = [{sources}]"));
    let server = Server::start(&config("'billing'"));
    // A new destination waits for this lock, as it would for a long pruning.
    let _pruning = hooklog::cursors::HoldersLock::acquire(&server.data_dir()).unwrap();
    let late = destination("late", &handler.url) + "sign = \"none\"\nsources = \"billing\"\n";
    for config in [config("'billing'") + &late, config("'billing', 'shop'") + &late + &source("shop", "shopify")] {
        server.configure(&config);
        server.run(&["reload"]).success();
    }
    assert_eq!(server.send(&shopify("/hooks/shop", "w1", "{}")).verdict(), "accepted");
    settle(&server, "app");
    assert_eq!(handler.accepted_ids(), ["w1"]);
}

#[test]
fn an_action_that_cannot_be_saved_yet_is_audited_and_says_that_it_is_in_effect() {
    let handler = Handler::start(|_| status(422));
    let mut server = Server::start(&billing_to(&handler.url, "max_attempts = 1"));
    for id in ["bad", "worse"] {
        post(&server, [id]);
        settle(&server, "app");
    }
    let obstacle = server.path("data/cursors/destinations/app.tmp");
    wait_until("no draft can be written", || std::fs::create_dir(&obstacle).is_ok());
    for (action, line) in [
        (&["pause", "app"][..], "paused the destination app"),
        (&["discard", "app", "1"], "discarded 1 events of the destination app: [1]"),
        (&["retry", "app", "2"], "retried 1 events of the destination app: [2]"),
        (&["replay", "app", "--from", "1"], "replayed offsets 1 to 2 to the destination app"),
    ] {
        assert_contains(server.run(&[&["destinations"], action].concat()).failure(), "the change is in effect");
        wait_until(line, || server.process.stderr().contains(line));
    }
    assert!(crate::problems::problems(&server).contains(&"critical destination_disk app".into()));
    std::fs::remove_dir(obstacle).unwrap();
    wait_until("it is saved", || server.read("data/cursors/destinations/app.state").contains("\"paused\":true"));
    server.kill();
    server.restart();
    let state = state_of(&server, "app");
    assert_eq!((&state["dead_letters"], &state["replaying"]), (&json!(1), &json!(2)));
}

#[test]
fn a_dead_letters_type_cannot_steer_a_terminal() {
    let handler = Handler::start(|_| status(422));
    let server = Server::start(&billing_to(&handler.url, "max_attempts = 1"));
    let kind = "\u{1b}[2J\u{9b}2J\u{202e}";
    post_bodies(&server, [json!({ "id": "evt", "type": kind }).to_string()]);
    wait_for_state(&server, "app", "dead_letters", 1);
    let [table, json] = [&[][..], &["--json"]]
        .map(|flag| server.run(&[&["destinations", "dead-letters", "app"], flag].concat()).success());
    assert!(![&table, &json].iter().any(|text| text.contains(['\u{1b}', '\u{9b}', '\u{202e}'])));
    assert_eq!(serde_json::from_str::<Value>(&json).unwrap()["type"], kind);
}
