//! The server under a supervisor. The test plays systemd: it holds the sockets and reads the notifications.

use crate::pki::*;
use crate::support::*;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

const WATCHDOG: Duration = Duration::from_millis(120);

fn hold_a_port() -> (TcpListener, SocketAddr) {
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

/// `hooklog serve` with `socket` as descriptor 3.
fn activated(site: &Site, socket: &TcpListener) -> Command {
    let mut serve =
        site.command_under(&["sh", "-c", r#"LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 <&-"#, "sh"], &["serve"]);
    serve.stdin(OwnedFd::from(socket.try_clone().unwrap()));
    serve
}

#[test]
fn restarts_under_load_refuse_reset_and_lose_nothing() {
    let (socket, address) = hold_a_port();
    let site = Site::new(&format!("listen = \"{address}\"\n{}", source("billing", "stripe")));
    restart_under_load(site, &socket, || Connection::open(address));
}

#[test]
fn restarts_under_tls_load_refuse_reset_and_lose_nothing() {
    let ((socket, address), ca) = (hold_a_port(), Authority::new("Test"));
    let site = ca.site(&(source("billing", "stripe") + &TLS.replace("127.0.0.1:0", &address.to_string())));
    let client = TlsClient::trusting(&ca.pem());
    restart_under_load(site, &socket, || client.try_connect(address, "localhost"));
}

fn restart_under_load<S: Read + Write>(
    site: Site,
    socket: &TcpListener,
    connect: impl Fn() -> io::Result<Connection<S>> + Sync,
) {
    let mut server = Server::start_with(activated(&site, socket), site);
    let sent = AtomicUsize::new(0);
    let done = AtomicBool::new(false);

    // Nothing is retried: any error, or any reply but `accepted`, ends the sender.
    let send = |keeps_alive: bool, pause_ms: u64| -> io::Result<()> {
        let mut kept = None;
        while !done.load(SeqCst) && sent.load(SeqCst) < 200_000 {
            let mut connection = kept.take().map_or_else(&connect, Ok)?;
            let response =
                connection.try_send(&stripe("/hooks/billing", event(&sent.fetch_add(1, SeqCst).to_string())))?;
            if response.verdict() != "accepted" {
                return Err(io::Error::other(response.verdict()));
            }
            kept = (keeps_alive && response.header("connection") != Some("close")).then_some(connection);
            std::thread::sleep(Duration::from_millis(pause_ms));
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let habits = [(true, 0), (true, 300), (false, 0)].repeat(3).into_iter();
        let senders = Vec::from_iter(habits.map(|(keeps, pause_ms)| scope.spawn(move || send(keeps, pause_ms))));
        let _stop_senders = SetOnDrop(&done);
        let let_events_flow = || {
            let goal = sent.load(SeqCst) + 100;
            wait_until("events flow", || sent.load(SeqCst) > goal || senders.iter().any(|it| it.is_finished()));
        };
        for shards in [(2, 1), (1, 3), (3, 2)].map(|(old, new)| [old, new].map(|count| format!("shards = {count}"))) {
            let_events_flow();
            server.stop();
            server.edit_config(&shards[0], &shards[1]);
            server.restart_with(activated(&server, socket));
        }
        let_events_flow();
        done.store(true, SeqCst);
        senders.into_iter().for_each(|sender| sender.join().unwrap().unwrap());
    });

    let mut stored = Vec::from_iter(server.ids().iter().map(|id| id.parse::<usize>().unwrap()));
    stored.sort_unstable();
    assert!(stored.len() > 400 && stored.into_iter().eq(0..sent.load(SeqCst)));
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[test]
fn a_sender_who_comes_while_no_server_runs_is_served_by_the_next() {
    let (socket, address) = hold_a_port();
    let site = Site::new(&format!("listen = \"{address}\"\n{}", source("billing", "stripe")));
    let mut server = Server::start_with(activated(&site, &socket), site);
    server.stop();
    let mut waiting = Connection::open(address).unwrap();
    waiting.write(stripe("/hooks/billing", event("evt_1")).bytes());
    server.restart_with(activated(&server, &socket));
    assert_eq!(waiting.receive().verdict(), "accepted");
}

#[test]
fn the_config_says_which_socket_is_the_admin_api() {
    let (socket, address) = hold_a_port();
    let admin = format!("[admin]\nlisten = \"{address}\"\ntoken = \"{SECRET}\"\n");
    let site = Site::new(&(admin + &source("billing", "stripe")));
    let server = Server::start_with(activated(&site, &socket), site);
    let status = Request::get("/v1/status").header("Authorization", format!("Bearer {SECRET}"));
    assert_eq!(Connection::open(address).unwrap().send(&status).json()["healthy"], true);
    assert_eq!(server.send(&stripe("/hooks/billing", event("evt_1"))).verdict(), "accepted");
}

#[test]
fn the_config_says_which_socket_speaks_tls() {
    let (socket, address) = hold_a_port();
    let tls = format!("[tls]\nlisten = \"{address}\"\ncert = \"server.crt\"\nkey = \"server.key\"\n");
    let site = Authority::new("Test").site(&(source("billing", "stripe") + &tls));
    let server = Server::start_with(activated(&site, &socket), site);
    let mut connection = TlsClient::trusting(&server.read("ca.crt")).connect(address);
    assert_eq!(connection.send(&stripe("/hooks/billing", event("evt_1"))).verdict(), "accepted");
}

#[test]
fn a_socket_that_the_config_does_not_name_is_reported() {
    let (socket, address) = hold_a_port();
    let site = Site::new(&source("billing", "stripe"));
    let server = Server::start_with(activated(&site, &socket), site);
    let warning = format!("systemd holds {address}, which the config does not listen on");
    wait_until("it warns", || server.process.stderr().contains(&warning));
}

struct Notifications(UnixDatagram);

impl Notifications {
    fn from(serve: &mut Command, site: &Site) -> Self {
        serve.env("NOTIFY_SOCKET", site.path("notify")).env("WATCHDOG_USEC", WATCHDOG.as_micros().to_string());
        Self(UnixDatagram::bind(site.path("notify")).unwrap())
    }

    fn next_within(&self, patience: Duration) -> Option<String> {
        let mut message = [0; 1024];
        self.0.set_read_timeout(Some(patience)).unwrap();
        self.0.recv(&mut message).ok().map(|length| String::from_utf8_lossy(&message[..length]).into_owned())
    }

    fn expect(&self, line: &str) {
        wait_until(line, || self.next_within(PATIENCE).unwrap().lines().any(|said| said == line));
    }
}

#[test]
fn the_server_reports_that_it_is_ready_alive_and_stopping() {
    let site = Site::new(&source("billing", "stripe"));
    let mut serve = site.command(&["serve"]);
    let notifications = Notifications::from(&mut serve, &site);
    let mut process = Process::spawn(&mut serve);
    notifications.expect("READY=1");
    notifications.expect("WATCHDOG=1");
    let mut send = Process::spawn(&mut site.command(&["send", "billing"]));
    notifications.expect("STATUS=storing events; at offset 1");
    // Unread notifications would fill the socket and hold the server up.
    wait_until("it is sent", || notifications.next_within(WATCHDOG).is_some() && !send.is_running());
    process.signal(Signal::TERM);
    notifications.expect("STOPPING=1");
    process.wait().success();
}

#[test]
fn the_watchdog_starves_when_any_shard_or_the_committer_hangs() {
    // The shell becomes strace, as only a parent may trace on many hosts, and holds the named thread in its next call.
    let hang = r#"setpriv --pdeathsig KILL "$@" &
        until [ -s thread ]; do sleep 0.02; done
        task=$(dirname "$(grep -lxFf thread /proc/$!/task/*/comm)")
        exec strace -qq -o /dev/null -e inject=all:delay_enter=600s -p "${task##*/}""#;
    for thread in ["shard-0", "shard-1", "committer", "log-writer"] {
        let site = Site::new(&source("billing", "stripe"));
        let mut serve = site.command_under(&["sh", "-c", hang, "sh"], &["serve"]);
        let notifications = Notifications::from(&mut serve, &site);
        let mut process = Process::spawn(&mut serve);
        (0..3).for_each(|_| notifications.expect("WATCHDOG=1"));
        site.write("thread", thread);
        wait_until("the watchdog starves", || notifications.next_within(8 * WATCHDOG).is_none());
        // The control plane still answers, so the silence is not that of a dead server.
        assert!(process.is_running() && site.run(&["status", "--json"]).stdout.contains("durable_offset"));
    }
}

#[test]
fn the_unit_is_hardened() {
    let unit = concat!(env!("CARGO_MANIFEST_DIR"), "/systemd/hooklog.service");
    // The threshold is in tenths.
    Process::run(Command::new("systemd-analyze").args(["security", "--offline=true", "--threshold=20", unit]))
        .success();
}
