//! The inbox table.

mod connecting;
mod failover;
mod schema;
mod worker;

use super::engines::{PgBouncer, Postgres};
use super::*;
use crate::problems::problems;

const TABLES: &str = include_str!("../../../../src/deliver/sink/postgres/inbox.sql");

fn billing_to_inbox(postgres: &Postgres, keys: &str) -> String {
    source("billing", "stripe") + &destination("inbox", &postgres.url()) + keys + "\n"
}

fn ids_in(postgres: &Postgres) -> Vec<String> {
    postgres.query("SELECT id FROM hooklog_inbox ORDER BY id")
}

#[test]
fn two_nodes_give_each_event_one_exact_row() {
    let postgres = Postgres::start();
    let config =
        source("shop", "shopify") + &source("store", "woocommerce") + &billing_to_inbox(&postgres, "batch = 16");
    let nodes = [(); 2].map(|()| Server::start(&config));
    assert_contains(nodes[0].run(&["check"]).stdout, "the table hooklog_inbox will be created");
    std::thread::scope(|scope| {
        scope.spawn(|| post(&nodes[0], 0..200));
        post(&nodes[1], (100..300).rev());
    });
    let odd = b"\0\xFF'); DROP TABLE hooklog_inbox; --\r\n";
    nodes[0].connect().verdicts(&["w1", "w'2"].map(|id| shopify("/hooks/shop", id, odd)));
    post_bodies(&nodes[0], [r#"{"id":"zero","type":"a\u0000b"}"#.to_owned()]);
    for node in &nodes {
        node.keep_address();
        node.run(&["send", "store"]).success();
        assert_eq!(settle(node, "inbox")["failed_attempts"], 0);
    }

    let count = "SELECT source, count(*), count(DISTINCT id) FROM hooklog_inbox GROUP BY 1 ORDER BY 1";
    assert_eq!(postgres.query(count), ["billing|301|301", "shop|2|2", "store|2|0"]);
    let shop = "SELECT id, type, log_offset, repeat_of, encode(body, 'hex'), headers->>'x-shopify-topic'
                FROM hooklog_inbox WHERE source = 'shop' ORDER BY log_offset";
    let rest = format!("{}|orders/paid", hex::encode(odd));
    assert_eq!(
        postgres.query(shop),
        [format!("w1|orders/paid|201||{rest}"), format!("w'2|orders/paid|202|201|{rest}")]
    );
    let cursors = postgres.query("SELECT node, log_offset FROM hooklog_inbox_cursors ORDER BY 2");
    let name_of = |number: usize| nodes[number].status()["node"].as_str().unwrap().to_owned();
    assert_eq!(cursors, [name_of(1) + "|201", name_of(0) + "|204"]);
}

#[test]
fn the_cursor_in_the_database_decides_what_is_sent_and_a_refused_row_blocks_no_other() {
    const CURSOR: &str = "data/cursors/destinations/inbox.state";
    let postgres = Postgres::start();
    postgres.query("CREATE SCHEMA hooks");
    let keys = format!("table = \"hooks.Order\"\nmax_attempts = 2\n{QUICK}");
    let mut server = Server::start(&billing_to_inbox(&postgres, &keys));
    let ids = || postgres.query("SELECT id FROM hooks.order ORDER BY id");
    let stale = server.read(CURSOR);
    post(&server, 1..=3);
    settle(&server, "inbox");

    // A worker has deleted what it handled, and a crash has lost the last save here.
    postgres.query("DELETE FROM hooks.order");
    server.kill();
    server.write(CURSOR, stale);
    server.restart();
    post(&server, 4..=6);
    settle(&server, "inbox");
    assert_eq!(ids(), ["4", "5", "6"]);

    // The database goes back to a backup.
    postgres.query("DELETE FROM hooks.order WHERE id > '4'; UPDATE hooks.order_cursors SET log_offset = 4");
    postgres.query("SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE application_name = 'hooklog'");
    post(&server, [7]);
    settle(&server, "inbox");
    assert_eq!(ids(), ["4", "5", "6", "7"]);
    assert_contains(server.process.stderr(), "has lost events that it had confirmed");

    postgres.query("TRUNCATE hooks.order; ALTER TABLE hooks.order ADD CONSTRAINT picky CHECK (id <> 'bad')");
    post(&server, ["a", "bad", "c"]);
    let state = settle(&server, "inbox");
    assert_eq!((&state["dead_letters"], ids()), (&json!(1), vec!["a".into(), "c".into()]));
    assert!(state["last_error"].as_str().unwrap().ends_with("violates check constraint \"picky\" (SQLSTATE 23514)"));
    server.run(&["destinations", "replay", "inbox", "--from", "1", "--to", "2"]).success();
    settle(&server, "inbox");
    assert_eq!(ids(), ["1", "2", "a", "c"]);

    postgres.query("DROP TABLE hooks.order, hooks.order_cursors");
    post(&server, ["anew"]);
    settle(&server, "inbox");
    assert_eq!(ids(), ["anew"]);
    assert!(problems(&server).contains(&"critical destination_emptied inbox".into()));
    server.run(&["destinations", "resume", "inbox"]).success();
    assert_eq!(problems(&server), ["warning destination_dead_letters inbox"]);
}

#[test]
fn a_locked_table_does_not_use_up_the_databases_connections() {
    let postgres = Postgres::start_with(&[], "max_prepared_transactions = 1\n");
    postgres.query(TABLES);
    postgres.query("BEGIN; LOCK hooklog_inbox; PREPARE TRANSACTION 'migration'");
    let server = Server::start(&billing_to_inbox(&postgres, "timeout = \"500ms\""));
    post(&server, ["evt"]);
    wait_until("it has failed a few times", || state_of(&server, "inbox")["failed_attempts"].as_u64() >= Some(3));
    let sessions = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'hooklog'";
    wait_until("they have all ended", || postgres.query(sessions) == ["0"]);
    postgres.query("ROLLBACK PREPARED 'migration'");
    settle(&server, "inbox");
    assert_eq!(postgres.query("SELECT id FROM hooklog_inbox"), ["evt"]);
}

#[test]
fn a_destination_that_starts_over_does_not_follow_its_earlier_cursor() {
    let postgres = Postgres::start();
    postgres.query(TABLES);
    postgres.query("ALTER TABLE hooklog_inbox ADD CONSTRAINT picky CHECK (id <> 'bad')");
    let config = billing_to_inbox(&postgres, "max_attempts = 1");
    let mut server = Server::start(&config);
    let ids = || postgres.query("SELECT id FROM hooklog_inbox ORDER BY id");
    post(&server, ["bad"]);
    wait_for_state(&server, "inbox", "dead_letters", 1);
    // The cursor passes only a dead letter that is saved, which any action sees to.
    server.run(&["destinations", "resume", "inbox"]).success();
    post(&server, ["good"]);
    settle(&server, "inbox");
    assert_eq!(postgres.query("SELECT log_offset FROM hooklog_inbox_cursors"), ["2"]);

    server.configure(&source("billing", "stripe"));
    server.run(&["reload"]).success();
    server.run(&["destinations", "forget", "inbox"]).success();
    postgres.query("ALTER TABLE hooklog_inbox DROP CONSTRAINT picky");
    server.configure(&config);
    server.run(&["reload"]).success();
    settle(&server, "inbox");
    assert_eq!(ids(), ["bad", "good"]);

    postgres.query("TRUNCATE hooklog_inbox");
    server.stop();
    server.write("data/cursors/destinations/inbox.state", "damaged");
    server.restart();
    server.run(&["destinations", "replay", "inbox", "--from", "2"]).success();
    settle(&server, "inbox");
    assert_eq!(ids(), ["good"]);
}

#[test]
fn a_row_that_a_slow_worker_has_claimed_does_not_stall_another_nodes_batch() {
    let postgres = Postgres::start_with(&[], "max_prepared_transactions = 1\n");
    let nodes = [(); 2].map(|()| Server::start(&billing_to_inbox(&postgres, "timeout = \"4s\"")));
    post(&nodes[0], ["claimed"]);
    settle(&nodes[0], "inbox");
    postgres.query("BEGIN; UPDATE hooklog_inbox SET processed_at = now(); PREPARE TRANSACTION 'worker'");
    post(&nodes[1], ["claimed", "next"]);
    let state = wait_for("the batch has gone in or failed", || {
        Some(state_of(&nodes[1], "inbox")).filter(|state| state["lag"] == 0 || state["failed_attempts"] != 0)
    });
    assert_eq!(state["last_error"], Value::Null);
    assert_eq!(ids_in(&postgres), ["claimed", "next"]);
}
