//! Creating the inbox, and upgrading that of the first release.

use super::*;

const FIRST_RELEASE: &str = include_str!("inbox-v1.sql");
const OLD_ROW: &str =
    "INSERT INTO hooklog_inbox VALUES ('k', 'billing', 'stripe', '0', 't', now(), '/', '{}', 'old', 'n', 1)";

fn post_charge(server: &Server, id: &str) {
    let charge = json!({"id": id, "data": {"object": {"id": "ch_1", "payment_intent": "pi_1"}}});
    post_bodies(server, [charge.to_string()]);
    settle(server, "inbox");
}

fn ordering_keys(postgres: &Postgres) -> Vec<String> {
    postgres.query("SELECT id, ordering_key FROM hooklog_inbox ORDER BY id")
}

/// Its columns and its indexes.
fn shape(postgres: &Postgres) -> Vec<String> {
    postgres.query(
        "SELECT concat_ws(' ', attnum, attname, atttypid, attcollation) FROM pg_attribute
         WHERE attrelid = 'hooklog_inbox'::regclass
         UNION ALL SELECT indexdef FROM pg_indexes WHERE tablename = 'hooklog_inbox' ORDER BY 1",
    )
}

fn as_writer(postgres: &Postgres) -> String {
    source("billing", "stripe") + &destination("inbox", &postgres.url().replace("postgres@", "writer@"))
}

#[test]
fn an_inbox_of_the_first_release_becomes_what_a_new_one_is_and_keeps_its_rows() {
    let postgres = Postgres::start();
    postgres.query(TABLES);
    let new = shape(&postgres);
    assert_contains(new.concat(), "USING btree (id)");
    assert_contains(include_str!("../../../../docs/postgres.md"), TABLES);
    postgres.query(&format!("DROP TABLE hooklog_inbox, hooklog_inbox_cursors; {FIRST_RELEASE}; {OLD_ROW}"));

    let nodes = [(); 2].map(|()| Server::start(&billing_to_inbox(&postgres, "")));
    assert_contains(nodes[0].run(&["check"]).stdout, "will be upgraded with the next event");
    std::thread::scope(|scope| {
        scope.spawn(|| post_charge(&nodes[0], "1"));
        post_charge(&nodes[1], "2");
    });
    assert_eq!(ordering_keys(&postgres), ["0|", "1|pi_1", "2|pi_1"]);
    assert_eq!(shape(&postgres), new);
    assert_contains(nodes[0].run(&["check"]).stdout, "the table hooklog_inbox exists");
    // A node that is not upgraded yet names only the columns that it knows.
    postgres.query(&OLD_ROW.replace("'k'", "'other'"));
}

#[test]
fn a_role_that_may_not_alter_the_inbox_goes_on_and_uses_the_column_once_its_owner_has_added_it() {
    let postgres = Postgres::start();
    postgres.query(&format!(
        "{FIRST_RELEASE}; CREATE ROLE writer LOGIN; GRANT INSERT, SELECT (key) ON hooklog_inbox TO writer;
         GRANT INSERT, SELECT, UPDATE ON hooklog_inbox_cursors TO writer"
    ));
    let server = Server::start(&as_writer(&postgres));
    post_charge(&server, "1");
    assert_contains(server.process.stderr(), "the inbox's owner should upgrade it");

    let findings = server.run(&["check"]).stdout;
    assert_contains(&findings, "the table hooklog_inbox gets no ordering keys");
    let statements = Vec::from_iter(findings.lines().filter(|line| line.ends_with(';')));
    assert_eq!(statements.len(), 3, "{findings}");
    statements.iter().for_each(|statement| drop(postgres.query(statement)));
    post_charge(&server, "2");
    assert_eq!(ordering_keys(&postgres), ["1|", "2|pi_1"]);
    assert_eq!(state_of(&server, "inbox")["failed_attempts"], 0);
    assert_contains(server.run(&["check"]).stdout, "the table hooklog_inbox exists");
}

#[test]
fn an_upgrade_that_cannot_get_its_lock_holds_up_no_event() {
    let postgres = Postgres::start_with(&[], "max_prepared_transactions = 1\n");
    postgres.query(FIRST_RELEASE);
    postgres.query("BEGIN; SELECT FROM hooklog_inbox; PREPARE TRANSACTION 'report'");
    let server = Server::start(&billing_to_inbox(&postgres, ""));
    post_charge(&server, "1");
    assert_eq!(ids_in(&postgres), ["1"]);
    assert_contains(server.process.stderr(), "cannot upgrade the inbox now");
}

#[test]
fn check_finds_a_role_that_cannot_create_or_fill_the_inbox_and_leaves_nothing_behind() {
    let postgres = Postgres::start();
    postgres.query("CREATE ROLE writer LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC");
    let site = Site::new(&as_writer(&postgres));
    let assert_finds = |text: &str| assert_contains(site.run(&["check"]).stdout, text);
    assert_finds("this role cannot create the table hooklog_inbox: permission denied for schema public");
    postgres.query("GRANT CREATE ON SCHEMA public TO writer");
    assert_finds("the table hooklog_inbox will be created");
    assert_eq!(postgres.query("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'"), ["0"]);

    postgres.query(&format!("{TABLES}; GRANT INSERT, SELECT (key) ON hooklog_inbox TO writer"));
    assert_finds("cannot write to the table hooklog_inbox: permission denied for table hooklog_inbox_cursors");
    postgres.query("GRANT INSERT, SELECT, UPDATE ON hooklog_inbox_cursors TO writer");
    assert_finds("the table hooklog_inbox exists");
    assert_eq!(postgres.query("SELECT count(*) FROM hooklog_inbox_cursors"), ["0"]);
    postgres.query("ALTER TABLE hooklog_inbox SET UNLOGGED");
    assert_finds("is unlogged");
}

#[test]
fn bodies_are_compressed_with_lz4_unless_the_operator_has_chosen() {
    for (setting, method) in [("", "lz4"), ("default_toast_compression = pglz\n", "pglz")] {
        let postgres = Postgres::start_with(&[], setting);
        let server = Server::start(&billing_to_inbox(&postgres, ""));
        post_bodies(&server, [json!({"id": "large", "note": "again ".repeat(1000)}).to_string()]);
        settle(&server, "inbox");
        assert_eq!(postgres.query("SELECT pg_column_compression(body) FROM hooklog_inbox"), [method]);
    }
}
