//! The consumers under examples/, and the OpenAPI document, against a real server.

use crate::access::{self, ADMIN, CONSUME, READ, admin_url};
use crate::monitoring::silent_destination;
use crate::pull::{fill, filled, offsets};
use crate::support::*;
use std::net::TcpListener;
use std::process::Command;

fn program(path: &str, url: &str) -> Command {
    let mut command = Command::new(format!("{}/{path}", env!("CARGO_MANIFEST_DIR")));
    command.envs([("HOOKLOG_URL", url), ("HOOKLOG_TOKEN", CONSUME), ("no_proxy", "*")]);
    command
}

fn billing_offsets(last: u64) -> Vec<u64> {
    (1..=last).filter(|offset| offset % 3 != 0).collect()
}

#[test]
fn the_named_consumers_go_on_where_they_committed() {
    for example in ["examples/consumer.mjs", "examples/consumer.sh"] {
        let server = filled(0);
        let mut seen = Vec::new();
        for numbers in [1..=5, 6..=10] {
            let next = numbers.end() + 1;
            let consumer =
                Process::spawn(program(example, &admin_url(&server)).arg("mine").env("TMPDIR", server.path("")));
            fill(&server, numbers);
            wait_until("it commits", || server.admin(&Request::get("/v1/consumers/mine")).json()["next"] == next);
            seen.extend(offsets(&consumer.stdout()));
        }
        assert_eq!(seen, billing_offsets(10), "{example}");
        let refused = Process::run(program(example, &admin_url(&server)).env("HOOKLOG_TOKEN", "wrong"));
        assert_contains(refused.failure(), "unauthorized");
    }
}

#[test]
fn the_sqlite_consumer_applies_each_event_once_when_killed_and_run_twice() {
    let server = filled(0);
    let url = admin_url(&server);
    let database = server.path("ledger.db");
    let start = || Process::spawn(program("examples/exactly_once.py", &url).arg(&database));
    let ids = || {
        let script = "import sqlite3, sys\nfor (id,) in sqlite3.connect(sys.argv[1], 60).execute('SELECT id FROM ledger'): print(id)";
        let printed = Process::run(Command::new("python3").args(["-c", script]).arg(&database)).stdout;
        Vec::from_iter(printed.lines().map(|id| id.trim_start_matches("evt_").parse::<u64>().unwrap()))
    };
    let mut steady = start();
    for first in [1, 31, 61] {
        let _doomed = start();
        fill(&server, first..=first + 9);
        wait_until("it has caught up", || ids().contains(&(first + 9)));
        fill(&server, first + 10..=first + 29);
    }
    wait_until("it has all", || ids().contains(&89));
    assert!(steady.is_running());
    assert_eq!(ids(), billing_offsets(90));

    server.send(&stripe("/hooks/billing", b"\xff"));
    let script = "import sqlite3, sys\nprint(sqlite3.connect(sys.argv[1], 60).execute('SELECT body FROM ledger').fetchall()[-1])";
    let newest = || Process::run(Command::new("python3").args(["-c", script]).arg(&database)).stdout;
    wait_until("it has a body that is no text", || newest().contains(r"b'\xff'"));
}

#[test]
fn the_server_does_what_its_openapi_document_says() {
    let sink = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = Server::start(&(access::config("") + &silent_destination(&sink)));
    fill(&server, 1..=4);
    server.send(&github("/hooks/code", "binary", b"\xff"));
    server.send(&stripe("/hooks/billing", event("forged")).header("Stripe-Signature", "t=1,v1=00"));
    wait_until("the reject is kept", || server.status()["sources"][0]["rejects"]["kept"] == 1);
    let mut check = program(".deps/venv/bin/python", &admin_url(&server));
    check.args([concat!(env!("CARGO_MANIFEST_DIR"), "/tests/openapi/check.py"), ADMIN, READ, CONSUME]);
    Process::run(&mut check).success();
}
