//! Handlers that fail, and a server that dies.

use super::*;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

#[test]
fn nothing_is_lost_across_kills() {
    let calls = AtomicUsize::new(0);
    let handler = Handler::start(move |_| status(if calls.fetch_add(1, SeqCst).is_multiple_of(7) { 500 } else { 200 }));
    let keys = format!("{QUICK}max_attempts = 1000\nrate = 2000");
    let mut server = Server::start(&format!("segment_size = \"64KiB\"\n{}", billing_to(&handler.url, &keys)));
    for round in 0..4 {
        post(&server, round * 400..(round + 1) * 400);
        wait_until("some of the round is delivered", || handler.accepted_ids().len() > round * 450 + 50);
        server.kill();
        server.restart();
    }
    assert_eq!(settle(&server, "app")["dead_letters"], 0);
    assert_eq!(BTreeSet::from_iter(handler.accepted_ids()), (0..1600).map(|id| id.to_string()).collect());
}

#[test]
fn a_clean_restart_sends_nothing_twice() {
    let handler = Handler::accepting();
    let mut server = Server::start(&billing_to(&handler.url, ""));
    post(&server, 0..50);
    settle(&server, "app");
    server.stop();
    server.restart();
    post(&server, [50]);
    settle(&server, "app");
    assert_eq!(handler.sorted_ids(), Vec::from_iter((0..=50).map(|id| id.to_string())));
}

#[test]
fn an_outage_is_probed_and_caught_up_and_makes_no_dead_letter() {
    let port = free_port();
    let is_up = Arc::new(AtomicBool::new(false));
    let server = Server::start(&billing_to(
        &format!("http://127.0.0.1:{port}/secret-path"),
        &format!("{QUICK}max_attempts = 2"),
    ));
    post(&server, 0..300);
    wait_for_state(&server, "app", "state", "down");
    let shown = server.run(&["status"]).success();
    assert_contains(&shown, "app: cannot connect: Connection refused");
    assert!(!(shown + &server.process.stderr()).contains("secret-path"));

    let up = is_up.clone();
    let handler = Handler::start_on(port, move |_| status(if up.load(SeqCst) { 200 } else { 500 }));
    // A handler that answers is down only once five events in a row have failed.
    wait_until("it has been probed five times", || handler.received().len() >= 5);
    assert_eq!(wait_for_state(&server, "app", "state", "down")["lag"], 300);
    assert!(handler.received().len() < 50);
    is_up.store(true, SeqCst);
    server.run(&["destinations", "retry", "app", "--all"]).success();
    let state = settle(&server, "app");
    assert_eq!((&state["state"], &state["dead_letters"], &state["delivered"]), (&json!("ok"), &json!(0), &json!(300)));
}

#[test]
fn retry_after_is_obeyed() {
    let calls = AtomicUsize::new(0);
    let handler = Handler::start(move |_| match calls.fetch_add(1, SeqCst) {
        0 => Some("429 Slow Down\r\nRetry-After: 1".into()),
        _ => status(200),
    });
    let server = Server::start(&billing_to(&handler.url, &format!("{QUICK}concurrency = 1")));
    post(&server, 0..2);
    settle(&server, "app");
    assert!(handler.received()[1].at - handler.received()[0].at >= Duration::from_secs(1));
}

#[test]
fn a_timeout_and_a_redirect_are_failures_and_the_redirect_is_not_followed() {
    let elsewhere = Handler::accepting();
    let location = format!("307 Moved\r\nLocation: {}", elsewhere.url);
    let handler = Handler::start(move |it| if it.id() == "hangs" { None } else { Some(location.clone()) });
    let server = Server::start(&billing_to(&handler.url, &format!("{QUICK}timeout = \"200ms\"")));
    post(&server, ["hangs", "moved"]);
    wait_until("both have failed, and are tried again", || {
        let shown = server.run(&["destinations", "show", "app"]).success();
        shown.contains("no answer in 200ms")
            && shown.contains("redirects are not followed")
            && handler.attempts("hangs").len() > 1
    });
    assert_eq!((&state_of(&server, "app")["lag"], elsewhere.received().len()), (&json!(2), 0));
}

#[test]
fn a_dead_letter_blocks_nothing_outlives_a_kill_and_can_be_retried_or_discarded() {
    let is_mended = Arc::new(AtomicBool::new(false));
    let mended = is_mended.clone();
    let handler =
        Handler::start(move |it| status(if it.id().starts_with("bad") && !mended.load(SeqCst) { 500 } else { 200 }));
    let mut server = Server::start(&billing_to(&handler.url, &format!("{QUICK}max_attempts = 3")));
    post(&server, ["bad1", "bad2", "bad3"]);
    wait_for_state(&server, "app", "failing", 3);
    post(&server, ["good"]);
    assert_eq!(settle(&server, "app")["dead_letters"], 3);
    assert_eq!(server.run(&["destinations", "discard", "app", "2"]).success(), "discarded 1 event\n");
    assert_contains(server.run(&["destinations", "discard", "app", "1", "4"]).failure(), "offset 4 is neither");
    assert_contains(server.process.stderr(), "discarded 1 events of the destination app: [2]");
    server.kill();
    server.restart();

    let letters = server.run(&["destinations", "dead-letters", "app", "--json"]).json_lines();
    assert_eq!(Vec::from_iter(letters.iter().map(|letter| letter["id"].clone())), ["bad1", "bad3"]);
    assert_eq!(letters[0]["error"], "HTTP 500 Internal Server Error");
    assert_eq!(letters[0]["attempts"], handler.attempts("bad1").len());
    assert_eq!(server.admin(&Request::get("/v1/destinations/app/dead-letters?limit=1")).json()["next"], 3);
    let standing = |offset| server.admin(&Request::get(&format!("/v1/events/{offset}/destinations"))).json();
    assert_eq!(
        [1, 2, 4].map(|offset| standing(offset)["destinations"][0]["state"].clone()),
        ["dead", "skipped", "delivered"]
    );

    let before = handler.attempts("bad1").len();
    server.run(&["destinations", "retry", "app", "1"]).success();
    assert_eq!((&settle(&server, "app")["dead_letters"], handler.attempts("bad1").len()), (&json!(2), before + 1));
    is_mended.store(true, SeqCst);
    assert_eq!(server.run(&["destinations", "retry", "app", "--all"]).success(), "retrying 2 events\n");
    assert_eq!(settle(&server, "app")["dead_letters"], 0);
    assert_eq!(handler.sorted_ids(), ["bad1", "bad3", "good"]);
}

#[test]
fn a_cursor_that_is_damaged_or_from_another_log_halts_its_destination_and_skips_nothing() {
    const CURSOR: &str = "data/cursors/destinations/app.state";
    let handler = Handler::accepting();
    let [mut other, mut server] = [(); 2].map(|()| Server::start(&billing_to(&handler.url, "")));
    post(&other, ["elsewhere"]);
    settle(&other, "app");
    other.stop();
    for (round, (cursor, cause)) in
        [(other.read(CURSOR), "restored or replaced"), ("junk".into(), "damaged")].iter().enumerate()
    {
        server.stop();
        server.write(CURSOR, cursor);
        server.restart();
        post(&server, [round]);
        assert_eq!(state_of(&server, "app")["state"], "halted");
        assert_contains(server.run(&["destinations"]).success(), cause);
        assert_contains(server.run(&["destinations", "pause", "app"]).failure(), "replay app --from OFFSET");
        server.run(&["destinations", "replay", "app", "--from", &(round + 1).to_string()]).success();
        assert_eq!(settle(&server, "app")["state"], "ok");
    }
    assert_eq!(handler.accepted_ids(), ["elsewhere", "0", "1"]);
}

#[test]
fn a_secret_that_has_run_out_is_an_outage() {
    let handler = Handler::accepting();
    let config = billing_to(&handler.url, "");
    let site = Site::new(&config.replace(&format!("\"{APP_SECRET}\""), r#"{ file = "app.key", until = 2001-01-01 }"#));
    site.write("app.key", APP_SECRET);
    let server = Server::start_in(site);
    post(&server, ["evt"]);
    assert_contains(wait_for_state(&server, "app", "state", "down").to_string(), "past its `until`");
    server.configure(&config);
    server.run(&["reload"]).success();
    assert_eq!((&settle(&server, "app")["dead_letters"], handler.accepted_ids()), (&json!(0), vec!["evt".into()]));
}
