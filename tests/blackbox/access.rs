//! Who may use the admin API on TCP.

use crate::support::*;
use std::net::SocketAddr;
use std::process::Command;

pub const ADMIN: &str = "admin-token-0123456789";
pub const READ: &str = "read-token-0123456789";
pub const CONSUME: &str = "consume-token-0123456789";

/// The sources `billing` and `code`, and a token of each role. [`CONSUME`] sees only `billing`.
pub fn config(admin_keys: &str) -> String {
    let sources = source("billing", "stripe") + &source("code", "github");
    format!(
        r#"{sources}
        [admin]
        listen = "127.0.0.1:0"
        token = "{ADMIN}"
        {admin_keys}
        [admin.tokens.viewer]
        token = "{READ}"
        role = "read"
        [admin.tokens.ledger]
        token = "{CONSUME}"
        role = "consume"
        sources = ["billing"]
        "#
    )
}

pub fn admin_url(server: &Server) -> String {
    server.admin(&Request::get("/v1/status")).json()["admin_urls"][0].as_str().unwrap().into()
}

pub fn admin_address(server: &Server) -> SocketAddr {
    admin_url(server).split_once("://").unwrap().1.parse().unwrap()
}

pub fn with_token(token: &str, request: Request) -> Request {
    request.header("Authorization", format!("Bearer {token}"))
}

pub fn send_as(address: SocketAddr, token: &str, request: Request) -> Response {
    Connection::open(address).unwrap().send(&with_token(token, request))
}

#[test]
fn each_role_gets_only_its_own_routes() {
    let server = Server::start(&config(""));
    let address = admin_address(&server);
    let codes = |request: Request| {
        [ADMIN, READ, CONSUME, "", &ADMIN[1..], &format!("{ADMIN}0")]
            .map(|token| send_as(address, token, request.clone()).status)
    };
    assert_eq!(codes(Request::get("/v1/status")), [200, 200, 403, 401, 401, 401]);
    assert_eq!(codes(Request::post("/v1/index/compact", "")), [200, 403, 403, 401, 401, 401]);

    let refusal = Connection::open(address).unwrap().send(&Request::get("/v1/events"));
    assert_eq!((refusal.status, refusal.header("www-authenticate")), (401, Some("Bearer")));
    assert_eq!(refusal.json()["error"], "unauthorized");
    assert_eq!(server.admin(&Request::post("/v1/status", "")).json()["error"], "method_not_allowed");
    assert!(!server.process.stderr().contains("0123456789"));
}

#[test]
fn an_action_is_logged_with_who_asked() {
    let server = Server::start(&config(""));
    send_as(admin_address(&server), ADMIN, Request::post("/v1/index/compact", ""));
    server.admin(&Request::post("/v1/index/compact", ""));
    assert_contains(server.process.stderr(), "token admin from 127.0.0.1");
    assert_contains(server.process.stderr(), &format!("pid {}", std::process::id()));
}

#[test]
fn tokens_follow_a_reload_even_on_an_open_connection() {
    let server = Server::start(&config(""));
    let mut connection = Connection::open(admin_address(&server)).unwrap();
    let mut code = |token| connection.send(&with_token(token, Request::get("/v1/status"))).status;
    assert_eq!([code(READ), code("the-next-token-0123456789")], [200, 401]);
    server.edit_config(READ, "the-next-token-0123456789");
    server.run(&["reload"]).success();
    assert_eq!([code(READ), code("the-next-token-0123456789")], [401, 200]);
}

#[test]
fn a_token_past_its_date_is_refused() {
    let site = Site::new(&config(""));
    site.edit_config(&format!("\"{READ}\""), &format!("{{ value = \"{READ}\", until = 2020-01-01 }}"));
    let server = Server::start_in(site);
    assert_eq!(send_as(admin_address(&server), READ, Request::get("/v1/status")).status, 401);
}

#[test]
fn an_unsafe_or_unclear_section_stops_the_start() {
    let named = |keys: &str| format!("[admin.tokens.a]\ntoken = \"{READ}\"\n{keys}");
    for (section, complaint) in [
        ("listen = \"127.0.0.1:0\"".into(), "only with a token"),
        ("token = \"short\"".into(), "at least 16"),
        (format!("token = \"{ADMIN}\"\ncert = \"cert.pem\""), "`key` is missing"),
        (named("role = \"consume\""), "`sources` is missing"),
        (named("role = \"admin\"\nsources = [\"billing\"]"), "sees every source"),
        (named("role = \"admin\"\ndeny = [\"bodies\"]"), "remove `deny`"),
        (named("role = \"read\"\ndeny = [\"header\"]"), "did you mean `headers`"),
        (named("role = \"reed\""), "did you mean `read`"),
        (format!("token = \"{READ}\"\n{}", named("role = \"read\"")), "has the same token"),
    ] {
        let site = Site::new(&format!("{}[admin]\n{section}", source("billing", "stripe")));
        assert_contains(site.run(&["serve"]).failure(), complaint);
    }
}

#[test]
fn idle_strangers_make_way_and_callers_are_bounded() {
    let server = Server::start(&config("connections = 4"));
    let address = admin_address(&server);
    let status = with_token(READ, Request::get("/v1/status"));
    let mut strangers = [(); 4].map(|()| Connection::open(address).unwrap());
    let mut callers = [(); 4].map(|()| {
        let mut caller = Connection::open(address).unwrap();
        assert_eq!(caller.send(&status).status, 200);
        caller
    });
    assert!(strangers.iter_mut().all(Connection::is_closed));
    assert_eq!(Connection::open(address).unwrap().send(&status).status, 200);
    assert!(callers[0].is_closed());
    assert!(callers[1..].iter_mut().all(|caller| caller.send(&status).status == 200));
}

#[test]
fn curl_reaches_it_over_tls() {
    let site = Site::new(&config("cert = \"cert.pem\"\nkey = \"key.pem\""));
    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let certificate = site.write("cert.pem", pair.cert.pem());
    site.write("key.pem", pair.signing_key.serialize_pem());
    let server = Server::start_in(site);
    let url = admin_url(&server) + "/v1/status";
    assert!(url.starts_with("https://"));
    let mut curl = Command::new("curl");
    curl.args(["-fsS", "--noproxy", "*", "--oauth2-bearer", READ, &url, "--cacert"]).arg(certificate);
    assert_eq!(Process::run(&mut curl).json()["healthy"], true);
}
