//! Who a sender is: proxies, allow-lists and basic auth.

use crate::pki::*;
use crate::support::*;
use base64::prelude::{BASE64_STANDARD, Engine};
use std::net::{SocketAddr, TcpListener};
use std::process::Command;

fn start(rest: &str) -> Server {
    Server::start(&(source("billing", "stripe") + rest))
}

fn delivery(id: &str) -> Request {
    stripe("/hooks/billing", event(id))
}

fn peers(server: &Server) -> Vec<Value> {
    server.events().iter().map(|event| event["peer"].clone()).collect()
}

fn send_as(server: &Server, client: &str, request: &Request) -> String {
    let (family, own) = if client.contains(':') { ("TCP6", "::1") } else { ("TCP4", "127.0.0.1") };
    let mut connection = server.connect();
    connection.write([format!("PROXY {family} {client} {own} 40000 443\r\n").into_bytes(), request.bytes()].concat());
    connection.receive().verdict()
}

#[test]
fn only_listed_proxies_are_believed() {
    let server = start("[proxy]\nprotocol_from = \"10.0.0.0/8\"\nforwarded_for_from = \"10.0.0.0/8\"\n");
    let forwarded = |id| delivery(id).header("X-Forwarded-For", "192.0.2.66, 203.0.113.7, 10.1.1.1");
    assert_eq!(send_as(&server, "203.0.113.7", &delivery("1")), "400 bad_syntax");
    assert_eq!(server.send(&forwarded("1")).verdict(), "accepted");

    server.edit_config("protocol_from = \"10.0.0.0/8\"", "protocol_from = \"127.0.0.1\"");
    server.run(&["reload"]).success();
    assert_eq!(server.send(&delivery("2")).verdict(), "400 bad_proxy_header");
    assert_eq!(send_as(&server, "2001:db8::7", &forwarded("2")), "accepted");
    assert_eq!(send_as(&server, "10.2.2.2", &forwarded("3")), "accepted");
    assert_eq!(peers(&server), ["127.0.0.1", "2001:db8::7", "203.0.113.7"]);
}

#[test]
fn haproxy_passes_addresses_on_in_each_way() {
    let ca = Authority::new("Test CA");
    let proxies = "[proxy]\nprotocol_from = \"127.0.0.2\"\nforwarded_for_from = \"127.0.0.3\"\n";
    let server = Server::start_in(ca.site(&(source("billing", "stripe") + TLS + proxies)));
    let plain = server.address;
    let tls = tls_address(&server);
    let fronts = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap()).map(|free| free.local_addr().unwrap());
    let [v1, v2, http]: [SocketAddr; 3] = fronts;
    let config = format!(
        "defaults\n timeout connect 60s\n timeout client 60s\n timeout server 60s\n\
         listen v1\n bind {v1}\n server s {plain} source 127.0.0.2 send-proxy\n\
         listen v2\n bind {v2}\n server s {tls} source 127.0.0.2 send-proxy-v2 proxy-v2-options crc32c\n\
         listen http\n bind {http}\n mode http\n option forwardfor\n server s {plain} source 127.0.0.3\n"
    );
    let _haproxy =
        Process::spawn(Command::new("/usr/sbin/haproxy").args(["-db", "-f"]).arg(server.write("proxy.cfg", config)));
    wait_until("HAProxy is up", || fronts.iter().all(|&front| Connection::open(front).is_ok()));

    let claiming = |id| delivery(id).header("X-Forwarded-For", "192.0.2.66");
    assert_eq!(Connection::open(v1).unwrap().send(&claiming("1")).verdict(), "accepted");
    assert_eq!(TlsClient::trusting(&ca.pem()).connect(v2).send(&claiming("2")).verdict(), "accepted");
    assert_eq!(Connection::open(http).unwrap().send(&claiming("3")).verdict(), "accepted");
    assert_eq!(peers(&server), ["127.0.0.1"; 3]);
}

#[test]
fn haproxy_follows_our_health_with_its_default_check() {
    let server = start("");
    let front = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let config = format!(
        "defaults\n mode http\n timeout connect 60s\n timeout client 60s\n timeout server 60s\n\
         listen front\n bind {front}\n option httpchk\n server s {} check inter 20ms rise 1 fall 1\n",
        server.address
    );
    server.run(&["healthz", "fail"]).success();
    let _haproxy =
        Process::spawn(Command::new("/usr/sbin/haproxy").args(["-db", "-f"]).arg(server.write("proxy.cfg", config)));
    let status = || Some(Connection::open(front).ok()?.try_send(&delivery("1")).ok()?.status);
    wait_until("HAProxy has marked us down", || status() == Some(503));
    server.run(&["healthz", "restore"]).success();
    wait_until("HAProxy has marked us up", || status() == Some(200));
}

#[test]
fn an_allow_list_takes_its_networks_and_its_file() {
    let allow = "allow = [\"2001:db8::/32\", { file = \"senders.txt\" }]\n[proxy]\nprotocol_from = \"127.0.0.1\"\n";
    let site = Site::new(&(source("other", "stripe") + &source("billing", "stripe") + allow));
    site.write("senders.txt", "\u{feff}# Theirs\r\n203.0.113.0/25\r\n");
    let server = Server::start_in(site);
    for (client, verdict) in [
        ("203.0.113.127", "accepted"),
        ("::ffff:203.0.113.1", "accepted"),
        ("2001:db8:1::1", "accepted"),
        ("203.0.113.128", "403 address_not_allowed"),
        ("2001:db9::1", "403 address_not_allowed"),
    ] {
        assert_eq!(send_as(&server, client, &delivery(client).header("X-Forwarded-For", "203.0.113.1")), verdict);
    }
    assert_eq!(send_as(&server, "203.0.113.1", &delivery("1").without("Stripe-Signature")), "401 signature_missing");
    assert_eq!(send_as(&server, "192.0.2.1", &stripe("/hooks/other", event("1"))), "accepted");
    assert_eq!(server.status()["sources"][1]["rejected"], 3);

    server.write("senders.txt", "203.0.113.128\nnonsense");
    assert_contains(server.run(&["reload"]).failure(), "line 2 of the file");
    server.write("senders.txt", "203.0.113.128");
    assert_contains(server.run(&["reload"]).success(), "changed: sources.billing.allow");
    assert_eq!(send_as(&server, "203.0.113.128", &delivery("2")), "accepted");
    assert_eq!(send_as(&server, "203.0.113.127", &delivery("3")), "403 address_not_allowed");
}

#[test]
fn basic_auth_is_asked_for_checked_and_never_kept() {
    let passwords = r#"["pass:wörd", "previous", { value = "lapsed", until = 2020-01-01 }]"#;
    let mut server = start(&format!("basic_auth = {{ user = \"adyen\", password = {passwords} }}\n"));
    let with = |login: &str| {
        delivery(&fastrand::u64(..).to_string())
            .header("Authorization", format!("basic {}", BASE64_STANDARD.encode(login)))
    };
    let asked = server.send(&delivery("1"));
    assert_eq!(asked.verdict(), "401 credentials_missing");
    assert!(asked.header("www-authenticate").unwrap().starts_with("Basic realm="));
    for (login, verdict) in [
        ("adyen:pass:wörd", "accepted"),
        ("adyen:previous", "accepted"),
        ("adyen:lapsed", "401 credentials_mismatch"),
        ("other:previous", "401 credentials_mismatch"),
        ("adyen:", "401 credentials_mismatch"),
    ] {
        assert_eq!(server.send(&with(login)).verdict(), verdict);
    }
    assert_eq!(server.send(&with("adyen:previous").without("Stripe-Signature")).verdict(), "401 signature_missing");
    assert_contains(server.run(&["send", "billing"]).success(), "accepted");
    let target = format!("--target=http://{}", server.address);
    assert_eq!(server.run(&["bench", "billing", &target, "--deliveries=10", "--json"]).json()["acknowledged"], 10);
    let printed = server.run(&["send", "billing", "--curl"]).success() + &server.end(Signal::TERM).stderr;

    for secret in ["previous", "pass:wörd"]
        .map(|password| [password.into(), BASE64_STANDARD.encode(format!("adyen:{password}"))])
        .concat()
    {
        assert!(!printed.contains(&secret));
        let search =
            Process::run(Command::new("grep").args(["-rqF", "--exclude-dir=index", &secret]).arg(server.data_dir()));
        assert_eq!(search.status.code(), Some(1), "{secret} is in the data folder");
    }
}
