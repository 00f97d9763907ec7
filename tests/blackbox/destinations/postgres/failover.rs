//! A database with a standby, a pooler in front of it, or a host that hangs.

use super::*;

/// Stops the standby once it has all that the primary has now.
fn freeze(standby: &mut Postgres, primary: &Postgres) {
    let end = primary.query("SELECT pg_current_wal_flush_lsn()").remove(0);
    wait_until("the standby has caught up", || {
        standby.query(&format!("SELECT pg_last_wal_replay_lsn() >= '{end}'")) == ["t"]
    });
    standby.crash();
}

fn fail_over(primary: &mut Postgres, standby: &mut Postgres, pool: &mut PgBouncer) {
    primary.crash();
    standby.restart();
    standby.query("SELECT pg_promote()");
    pool.switch_to(standby);
}

#[test]
fn behind_pgbouncer_a_failover_to_a_standby_that_was_behind_loses_no_row() {
    let mut primary = Postgres::start();
    let mut standby = primary.start_standby();
    let mut pool = PgBouncer::start(&primary);
    let server = Server::start(&(source("billing", "stripe") + &destination("inbox", &pool.url())));
    post(&server, 1..=2);
    settle(&server, "inbox");
    freeze(&mut standby, &primary);
    post(&server, 3..=4);
    settle(&server, "inbox");

    fail_over(&mut primary, &mut standby, &mut pool);
    assert_eq!(ids_in(&standby), ["1", "2"]);
    post(&server, [5]);
    settle(&server, "inbox");
    assert_eq!(ids_in(&standby), ["1", "2", "3", "4", "5"]);
}

#[test]
fn rows_that_went_in_while_the_cursor_stood_still_survive_a_failover_too() {
    let mut primary = Postgres::start();
    primary.query(&format!("{TABLES}; ALTER TABLE hooklog_inbox ADD CHECK (id <> 'bad')"));
    let mut standby = primary.start_standby();
    let mut pool = PgBouncer::start(&primary);
    let inbox = destination("inbox", &pool.url()) + "backoff = \"1h\"";
    let server = Server::start(&(source("billing", "stripe") + &inbox));
    let store = |postgres: &Postgres, id: &str| {
        post(&server, [id]);
        wait_until("it is stored", || ids_in(postgres).contains(&id.to_owned()));
        wait_for_state(&server, "inbox", "lag", 1);
    };
    post(&server, ["bad"]);
    wait_for_state(&server, "inbox", "failing", 1);
    store(&primary, "1");
    freeze(&mut standby, &primary);
    store(&primary, "2");
    assert_eq!(primary.query("SELECT log_offset FROM hooklog_inbox_cursors"), ["0"]);

    fail_over(&mut primary, &mut standby, &mut pool);
    store(&standby, "3");
    assert_eq!(ids_in(&standby), ["1", "2", "3"]);
}

#[test]
fn behind_pgbouncer_no_setting_reaches_the_pools_other_clients() {
    let postgres = Postgres::start_with(&[], "synchronous_commit = off\n");
    let pool = PgBouncer::start(&postgres);
    let settings = || pool.query("SELECT pg_backend_pid(), name, setting FROM pg_settings").success();
    let before = settings();
    let server = Server::start(&(source("billing", "stripe") + &destination("inbox", &pool.url())));
    assert_contains(server.run(&["check"]).stdout, "inbox: connected");
    post(&server, ["evt"]);
    settle(&server, "inbox");
    let after = settings();
    assert_eq!(Vec::from_iter(after.lines().filter(|line| !before.contains(line))), [""; 0]);
}

#[test]
fn no_reply_is_2xx_until_a_synchronous_standby_has_the_row() {
    let mut primary = Postgres::start();
    let mut standby = primary.start_standby();
    primary.query("ALTER SYSTEM SET synchronous_standby_names = walreceiver");
    primary.query("SELECT pg_reload_conf()");
    let billing = source("billing", "stripe") + "ack_after = \"inbox\"\n";
    let inbox = destination("inbox", &primary.url());
    let server = Server::start(&format!("[limits]\ncommit_timeout = \"300ms\"\n{billing}{inbox}"));
    let deliver = |id| server.send(&stripe("/hooks/billing", event(id))).status;
    wait_until("the first is acknowledged", || deliver("first") == 200);
    let assert_waits = |primary: &Postgres| {
        let waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
        wait_until("hooklog has tried", || primary.query(waiting) == ["1"] || state_of(&server, "inbox")["lag"] == 0);
        assert_eq!(deliver("second"), 503);
    };
    freeze(&mut standby, &primary);
    assert_eq!(deliver("second"), 503);
    assert_waits(&primary);

    // A restart makes the commit visible, though it is only on the primary.
    primary.crash();
    primary.restart();
    assert_eq!(ids_in(&primary), ["first", "second"]);
    assert_waits(&primary);

    // A commit whose wait is cancelled succeeds, with a warning.
    primary.query("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
    wait_for_state(&server, "inbox", "last_error", "the wait for a synchronous standby was cancelled");
    assert_waits(&primary);

    standby.restart();
    wait_until("the second is acknowledged", || deliver("second") == 200);
    primary.crash();
    standby.query("SELECT pg_promote()");
    assert_eq!(ids_in(&standby), ["first", "second"]);
}

#[test]
fn a_hung_host_and_a_standby_are_passed_over() {
    let primary = Postgres::start();
    let standby = primary.start_standby();
    // The kernel completes connections to it, and nothing answers them.
    let hung = TcpListener::bind("127.0.0.1:0").unwrap();
    let hosts = [hung.local_addr().unwrap().port(), standby.port, primary.port].map(|port| format!("127.0.0.1:{port}"));
    let url = format!("postgres://postgres@{}/postgres?connect_timeout=2", hosts.join(","));
    let server = Server::start(&(source("billing", "stripe") + &destination("inbox", &url) + "timeout = \"10s\""));
    post(&server, ["evt"]);
    settle(&server, "inbox");
    assert_eq!(ids_in(&primary), ["evt"]);
}

#[test]
fn a_failover_to_before_the_nodes_first_row_is_a_problem_until_a_replay() {
    let mut primary = Postgres::start();
    let mut standby = primary.start_standby();
    let mut pool = PgBouncer::start(&primary);
    freeze(&mut standby, &primary);
    let mut server = Server::start(&(source("billing", "stripe") + &destination("inbox", &pool.url())));
    post(&server, 1..=2);
    settle(&server, "inbox");

    fail_over(&mut primary, &mut standby, &mut pool);
    post(&server, [3]);
    settle(&server, "inbox");
    assert_eq!(ids_in(&standby), ["3"]);
    server.run(&["destinations", "replay", "inbox", "--from", "2"]).success();
    settle(&server, "inbox");
    server.kill();
    server.restart();
    assert_eq!(problems(&server), ["critical destination_emptied inbox"]);

    server.run(&["destinations", "replay", "inbox", "--from", "1"]).success();
    settle(&server, "inbox");
    assert_eq!(ids_in(&standby), ["1", "2", "3"]);
    assert_eq!(problems(&server), [""; 0]);
}

#[test]
fn a_new_database_that_is_filled_by_a_replay_is_no_problem() {
    let postgres = Postgres::start();
    let server = Server::start(&billing_to_inbox(&postgres, ""));
    post(&server, 1..=2);
    settle(&server, "inbox");
    postgres.query("TRUNCATE hooklog_inbox, hooklog_inbox_cursors");
    server.run(&["destinations", "replay", "inbox", "--from", "1"]).success();
    settle(&server, "inbox");
    assert_eq!(ids_in(&postgres), ["1", "2"]);
    assert_eq!(problems(&server), [""; 0]);
}

#[test]
fn what_an_emptied_database_may_lack_is_not_pruned_until_an_operator_decides() {
    let postgres = Postgres::start();
    let server = Server::start(&source("billing", "stripe"));
    let prune = || server.run(&["prune", "--before", "0s"]).success();
    let prune_until = |first_offset: u64| {
        wait_until("they are pruned", || {
            prune();
            server.status()["log"]["first_offset"] == first_offset
        });
    };
    post(&server, [1]);
    prune_until(2);
    post(&server, [2]);
    server.configure(&billing_to_inbox(&postgres, "start = \"new\""));
    server.run(&["reload"]).success();
    post(&server, [3]);
    server.run(&["destinations", "replay", "inbox", "--from", "2"]).success();
    settle(&server, "inbox");
    assert_eq!(ids_in(&postgres), ["2", "3"]);

    postgres.query("TRUNCATE hooklog_inbox, hooklog_inbox_cursors");
    post(&server, [4]);
    settle(&server, "inbox");
    server.run(&["destinations", "replay", "inbox", "--from", "3"]).success();
    settle(&server, "inbox");
    assert_contains(prune(), "held back by the emptied destination inbox, which needs offset 2");
    assert_eq!(server.status()["log"]["first_offset"], 2);

    server.run(&["destinations", "resume", "inbox"]).success();
    prune_until(5);
}

#[test]
fn a_database_that_has_lost_only_pruned_events_is_a_problem_too() {
    let postgres = Postgres::start();
    let server = Server::start(&billing_to_inbox(&postgres, ""));
    post(&server, 1..=2);
    settle(&server, "inbox");
    wait_until("they are pruned", || {
        server.run(&["prune", "--before", "0s"]);
        server.status()["log"]["first_offset"] == 3
    });
    postgres.query("TRUNCATE hooklog_inbox, hooklog_inbox_cursors");
    post(&server, [3]);
    settle(&server, "inbox");
    assert_eq!(problems(&server), ["critical destination_emptied inbox"]);
}
