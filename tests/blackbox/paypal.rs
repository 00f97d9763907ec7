//! PayPal's certificate. Every source here that could fetch one names a stand-in on loopback as its proxy, and the
//! stand-in answers by itself, so nothing reaches PayPal.

use crate::support::*;
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;

const CERTIFICATE: &str = include_str!("../keys/signer.crt");
const CERTS: &str = "https://api.paypal.com/v1/notifications/certs";
const SOURCE: &str = "[sources.paypal]\nprovider = 'paypal'\nwebhook_id = 'WEBHOOK1'\n";

fn delivery(id: &str, url: &str) -> Request {
    delivery_at(id, url, now())
}

fn delivery_at(id: &str, url: &str, time: u64) -> Request {
    let key = PrivateKeyDer::from_pem_slice(include_bytes!("../keys/signer.key")).unwrap();
    let key = RsaKeyPair::from_pkcs8(key.secret_der()).unwrap();
    let body = event(id);
    let time = jiff::Timestamp::from_second(time as i64).unwrap();
    let mut signature = [0; 256];
    let signed = format!("T1|{time}|WEBHOOK1|{}", crc32fast::hash(body.as_bytes()));
    key.sign(&RSA_PKCS1_SHA256, &ring::rand::SystemRandom::new(), signed.as_bytes(), &mut signature).unwrap();
    Request::post("/hooks/paypal", body)
        .header("PayPal-Transmission-Id", "T1")
        .header("PayPal-Transmission-Time", time)
        .header("PayPal-Transmission-Sig", BASE64_STANDARD.encode(signature))
        .header("PayPal-Cert-Url", url)
}

/// The status and the body of the reply to a request line.
type Pages = fn(&str) -> (&'static str, String);

/// A proxy that plays the host itself. Its TLS certificate is good for that host alone.
pub struct StandIn {
    address: SocketAddr,
    /// Each CONNECT and GET line. Holding the lock stalls the stand-in.
    pub asked: Arc<Mutex<Vec<String>>>,
    tls_certificate: String,
}

impl StandIn {
    fn start() -> Self {
        Self::start_as("api.paypal.com", certificates)
    }

    pub fn start_as(host: &str, pages: Pages) -> Self {
        let identity = rcgen::generate_simple_self_signed([host.to_owned()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        let tls = rustls::ServerConfig::builder_with_provider(hooklog::http::crypto_provider().clone());
        let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let tls = Arc::new(tls.with_single_cert(vec![identity.cert.der().clone()], key).unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let asked = Arc::new(Mutex::default());
        let address = listener.local_addr().unwrap();
        let record = asked.clone();
        std::thread::spawn(move || {
            listener.incoming().for_each(|socket| _ = serve(socket.unwrap(), &tls, &record, pages))
        });
        Self { address, asked, tls_certificate: identity.cert.pem() }
    }

    fn server(&self, more: &str) -> Server {
        self.server_for(SOURCE, more)
    }

    pub fn server_for(&self, source: &str, more: &str) -> Server {
        let site = Site::new(&format!("{source}certificate_proxy = 'http://{}'\n{more}", self.address));
        site.write("roots.pem", &self.tls_certificate);
        Server::start_with(trusting(&site, &["serve"]), site)
    }

    fn fetches(&self) -> usize {
        self.asked.lock().iter().filter(|line| line.starts_with("GET")).count()
    }
}

fn trusting(site: &Site, arguments: &[&str]) -> Command {
    let mut command = site.command(arguments);
    command.env("SSL_CERT_FILE", site.path("roots.pem"));
    command
}

fn certificates(request_line: &str) -> (&'static str, String) {
    match request_line.split(['/', ' ']).nth(5).unwrap() {
        "CERT-1" => ("200 OK", CERTIFICATE.to_owned()),
        "MOVED" => ("302 Found\r\nLocation: CERT-1", CERTIFICATE.to_owned()),
        "JUNK" => ("200 OK", "<html>".to_owned()),
        "HUGE" => ("200 OK", CERTIFICATE.repeat(100)),
        _ => ("404 Not Found", String::new()),
    }
}

fn serve(
    mut socket: TcpStream,
    tls: &Arc<rustls::ServerConfig>,
    asked: &Mutex<Vec<String>>,
    pages: Pages,
) -> io::Result<()> {
    let first_line = |stream: &mut dyn Read| {
        let head: Vec<_> = BufReader::new(stream).lines().map_while(Result::ok).take_while(|l| !l.is_empty()).collect();
        let line = head.into_iter().next().ok_or(io::ErrorKind::UnexpectedEof)?;
        io::Result::Ok(asked.lock().push_mut(line).clone())
    };
    first_line(&mut socket)?;
    socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    let mut stream = rustls::StreamOwned::new(rustls::ServerConnection::new(tls.clone()).unwrap(), socket);
    let (status, body) = pages(&first_line(&mut stream)?);
    write!(stream, "HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{body}", body.len())?;
    stream.flush()
}

#[test]
fn the_certificate_is_fetched_once_while_other_deliveries_go_on() {
    let paypal = StandIn::start();
    let url = format!("{CERTS}/CERT-1");
    let server = paypal.server(&source("billing", "stripe"));
    let deliveries = ["WH-1", "WH-2", "WH-3"].map(|id| delivery(id, &url).bytes());
    let stall = paypal.asked.lock();
    let waiting = deliveries.map(|delivery| {
        let mut connection = server.connect();
        connection.write(delivery);
        connection
    });
    assert_eq!(server.send(&stripe("/hooks/billing", event("evt_1"))).verdict(), "accepted");
    drop(stall);
    assert_eq!(waiting.map(|mut connection| connection.receive().verdict()), ["accepted"; 3]);

    server.run(&["reload"]).success();
    assert_eq!(server.send(&delivery("WH-1", &url)).verdict(), "duplicate");
    let altered = Request { body: event("WH-5").into(), ..delivery("WH-4", &url) };
    assert_eq!(server.send(&altered).verdict(), "401 signature_mismatch");
    let asked = ["CONNECT api.paypal.com:443 HTTP/1.1", "GET /v1/notifications/certs/CERT-1 HTTP/1.1"];
    assert_eq!(*paypal.asked.lock(), asked);
    assert_eq!(server.events()[3]["verified_by"], "certificate:paypal");
    assert_contains(Process::run(&mut trusting(&server, &["explain", "--offset", "4"])).success(), "\naccept");
}

#[test]
fn a_failed_fetch_is_a_503_and_another_host_is_never_asked() {
    let paypal = StandIn::start();
    let server = paypal.server("");
    for url in [format!("https://{}/v1/notifications/certs/CERT-1", paypal.address), CERTS.replace("https", "http")] {
        assert_eq!(server.send(&delivery("WH-1", &url)).verdict(), "401 signature_malformed");
    }
    assert!(paypal.asked.lock().is_empty());

    let unproven_host = format!("{}/CERT-1", CERTS.replace("api.", "api.sandbox."));
    for url in ["ABSENT", "MOVED", "JUNK", "HUGE"].map(|name| format!("{CERTS}/{name}")).iter().chain([&unproven_host])
    {
        let response = server.send(&delivery("WH-1", url));
        assert_eq!((response.status, response.header("retry-after").is_some()), (503, true), "{url}");
        wait_until("the failure is logged", || server.process.stderr().contains(&format!("the certificate {url}")));
    }
    assert_eq!((paypal.fetches(), server.events().len()), (4, 0));
    assert_eq!(server.send(&delivery("WH-1", &format!("{CERTS}/CERT-1"))).verdict(), "accepted");
}

#[test]
fn a_held_reply_has_a_deadline_and_few_fetches_run_at_once() {
    let paypal = StandIn::start();
    let server = paypal.server("[limits]\ncommit_timeout = '200ms'");
    let request = delivery("WH-1", "");
    let mut connection = server.connect();
    let naming = |number| request.clone().header("PayPal-Cert-Url", format!("{CERTS}/MADE-UP-{number}")).bytes();
    let stall = paypal.asked.lock();
    connection.write((0..12).flat_map(naming).collect::<Vec<_>>());
    assert_eq!([(); 12].map(|()| connection.receive().status), [503; 12]);
    drop(stall);
    wait_until("every fetch has failed", || server.process.stderr().matches("cannot fetch").count() >= 8);
    assert!(!server.process.stderr().contains("MADE-UP-8"));
}

#[test]
fn one_senders_made_up_certificates_keep_out_neither_another_sender_nor_a_key_set() {
    let paypal = StandIn::start();
    let server = paypal.server(&format!(
        "[sources.play]\nprovider = 'google-play'\naudience = 'a'\nservice_account = 's'\n\
         certificate_proxy = 'http://{}'\n[proxy]\nforwarded_for_from = '127.0.0.1'",
        paypal.address
    ));
    let from = |sender: &str, request: Request| request.header("X-Forwarded-For", sender).bytes();
    let naming = |name: &str| delivery("WH-1", &format!("{CERTS}/{name}"));
    let made_up = |number| from(&format!("2001:db8::{number}"), naming(&format!("MADE-UP-{number}")));
    let token = format!("Bearer {}.e30.AA", BASE64_STANDARD.encode(r#"{"alg":"RS256"}"#));
    let mut sent = Vec::from_iter((1..=40).map(made_up));
    sent.push(from("2001:db8::1", Request::post("/hooks/play", "{}").header("Authorization", token)));
    sent.push(from("192.0.2.7", naming("CERT-1")));

    let mut connection = server.connect();
    connection.write(sent.concat());
    let statuses = Vec::from_iter(sent.iter().map(|_| connection.receive().status));
    assert_eq!(statuses, [vec![503; 41], vec![200]].concat());
    assert!(paypal.asked.lock().iter().any(|line| line.starts_with("CONNECT www.googleapis.com")));
}

#[test]
fn a_pinned_certificate_needs_no_fetch_and_a_retry_may_keep_its_first_time() {
    let paypal = StandIn::start();
    let server = paypal.server(&format!("secrets = ['''{CERTIFICATE}''']"));
    let aged = |days: u64| server.send(&delivery_at("WH-1", &format!("{CERTS}/ABSENT"), now() - days * 86_400));
    assert_eq!([aged(5).verdict(), aged(3).verdict()], ["401 timestamp_stale", "accepted"]);
    assert!(paypal.asked.lock().is_empty());
    assert_contains(server.run(&["send", "paypal"]).failure(), "public key");
    assert!(server.status()["sources"][0]["secrets"][0]["until"].is_string());
}

#[test]
fn a_reject_is_recovered_after_a_restart_has_emptied_the_cache() {
    let paypal = StandIn::start();
    let mut server = paypal.server("");
    server.edit_config("WEBHOOK1", "ANOTHER");
    server.run(&["reload"]).success();
    assert_eq!(server.send(&delivery("WH-1", &format!("{CERTS}/CERT-1"))).verdict(), "401 signature_mismatch");
    server.edit_config("ANOTHER", "WEBHOOK1");
    for (action, answer) in [("list", "verifies_now"), ("retry", "1 accepted")] {
        server.stop();
        server.restart_with(trusting(&server, &["serve"]));
        assert_contains(server.run(&["rejects", action]).success(), answer);
    }
    assert_eq!((&server.events()[0]["id"], paypal.fetches()), (&json!("WH-1"), 3));
}
