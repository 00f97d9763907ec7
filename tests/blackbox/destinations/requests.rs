//! What a handler gets: which events, in which requests, how signed, how fast.

use super::*;
use crate::pki::{Authority, Identity};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

#[test]
fn a_request_has_the_exact_body_the_providers_headers_and_ours() {
    let handler = Handler::accepting();
    let url = handler.url.replace("//", "//me:p%40ss@");
    let keys = format!("secret = \"{APP_SECRET}\"\nheaders = {{ X-Tenant = \"ours\" }}\n");
    let server = Server::start(&(source("shop", "shopify") + &destination("app", &url) + &keys));
    let body = b"\xEF\xBB\xBF{ \"total\": 1.10 }\r\n\xFF";
    let mut hostile = shopify("/hooks/shop?a=b", "w2", body).header("X-Shopify-Topic", "orders/cr\u{e9}\u{e9}");
    for name in ["Hooklog-Offset", "Hooklog_Repeat_Of", "Webhook-Id", "X-Forwarded-Host", "Cookie", "X-Tenant"] {
        hostile = hostile.header(name, "theirs");
    }
    assert_eq!(server.connect().verdicts(&[shopify("/hooks/shop", "w1", body).gzipped(), hostile]), ["accepted"; 2]);
    settle(&server, "app");

    let [first, second] = ["w1", "w2"].map(|id| handler.attempts(id).remove(0));
    assert_eq!((&*first.request.method, &*second.request.target, &*first.request.body), ("POST", "/in", &body[..]));
    for (name, value) in [
        ("x-shopify-topic", Some("orders/paid")),
        ("content-type", Some("application/json")),
        ("content-encoding", None),
        ("authorization", Some("Basic bWU6cEBzcw==")),
        ("hooklog-source", Some("shop")),
        ("hooklog-offset", Some("1")),
        ("hooklog-repeat-of", None),
    ] {
        assert_eq!(first.header(name), value, "{name}");
    }
    assert_eq!(second.header("hooklog-repeat-of"), Some("1"));
    assert_eq!(second.header("hooklog-type"), Some("orders/cr%C3%A9%C3%A9"));
    assert_eq!(second.header("hooklog-path"), Some("/hooks/shop?a=b"));
    assert!(second.request.headers.iter().all(|(_, value)| value != "theirs"), "{second:?}");
    assert!(!server.run(&["status"]).success().contains("p%40ss"));
}

#[test]
fn a_request_has_the_ordering_key_and_nothing_that_a_proxy_in_front_of_hooklog_added() {
    let handler = Handler::accepting();
    let server = Server::start(&billing_to(&handler.url, ""));
    let refund = json!({"id": "evt", "data": {"object": {"id": "re_1", "payment_intent": "pi_1"}}});
    let mut request = stripe("/hooks/billing", refund.to_string()).header("Connection", "keep-alive, X-Hop ,x-other");
    for name in ["CF-Connecting-IP", "CF-Ray", "CDN-Loop", "True-Client-IP", "X-Envoy-Internal", "X-Hop", "X-Other"] {
        request = request.header(name, "theirs");
    }
    assert_eq!(server.send(&request.header("X-Hopeful", "kept")).verdict(), "accepted");
    settle(&server, "app");
    let received = handler.received().remove(0);
    assert!(received.request.headers.iter().all(|(_, value)| value != "theirs"), "{received:?}");
    assert_eq!([received.header("x-hopeful"), received.header("hooklog-ordering-key")], [Some("kept"), Some("pi_1")]);
}

#[test]
fn the_webhook_id_is_the_same_on_every_attempt_and_host_and_each_secret_signs() {
    let calls = AtomicUsize::new(0);
    let handler = Handler::start(move |_| status(if calls.fetch_add(1, SeqCst) == 0 { 500 } else { 200 }));
    let config = billing_to(&handler.url, QUICK).replace(&format!("\"{APP_SECRET}\""), r#"["b2xk", "whsec_bmV3"]"#);
    let hosts = [(); 2].map(|()| Server::start(&config));
    post(&hosts[0], ["evt"]);
    settle(&hosts[0], "app");
    post(&hosts[1], ["other", "evt"]);
    settle(&hosts[1], "app");

    let attempts = handler.attempts("evt");
    let other = handler.attempts("other").remove(0);
    let id = attempts[0].header("webhook-id").unwrap();
    assert_eq!(Vec::from_iter(attempts.iter().map(|attempt| attempt.header("webhook-id").unwrap())), [id; 3]);
    assert_ne!(other.header("webhook-id"), Some(id));
    let signed = format!("{id}.{}.{}", attempts[2].header("webhook-timestamp").unwrap(), event("evt"));
    let expected =
        ["old", "new"].map(|key| format!("v1,{}", BASE64_STANDARD.encode(hmac_sha256(key, &[signed.as_bytes()]))));
    assert_eq!(attempts[2].header("webhook-signature"), Some(&*expected.join(" ")));
}

#[test]
fn the_official_libraries_accept_an_event_that_was_signed_days_ago() {
    let handler = Process::spawn(python("tests/handlers/official.py").args([APP_SECRET, SECRET]));
    let port: u16 = wait_for("the handler listens", || handler.stdout().lines().next()?.parse().ok());
    let to = |name, path: &str, keys: &str| destination(name, &format!("http://127.0.0.1:{port}{path}")) + keys + "\n";
    let server = Server::start(
        &[
            source("billing", "stripe") + "tolerance = \"30d\"\n",
            to("standard", "/standard", &format!("secret = \"{APP_SECRET}\"")),
            to("stripe", "/stripe", "sign = \"provider\""),
            to("wrong-key", "/standard", "secret = \"d3Jvbmc=\""),
            to("stale", "/stripe", "sign = \"none\""),
        ]
        .concat(),
    );
    let days_ago = Signer { time: now() - 3 * 86_400, ..Signer::default() };
    let body = "{\n  \"id\": \"evt_1\", \"object\": \"event\", \"name\": \"Zo\u{eb}\"\n}";
    assert_eq!(server.send(&days_ago.stripe("/hooks/billing", body)).verdict(), "accepted");
    for name in ["standard", "stripe"] {
        settle(&server, name);
        assert_contains(handler.stdout(), &format!("/{name} evt_1\n"));
    }
    for name in ["wrong-key", "stale"] {
        wait_for_state(&server, name, "last_error", "HTTP 400 Bad Request");
    }
}

#[test]
fn the_documented_line_verifies_a_form_body() {
    let page = include_str!("../../../docs/http.md");
    let line = page.lines().find(|line| line.starts_with("standardwebhooks.Webhook")).unwrap();
    assert_contains(include_str!("../../handlers/official.py"), line);
    let handler = Process::spawn(python("tests/handlers/official.py").args([APP_SECRET, SECRET]));
    let port: u16 = wait_for("the handler listens", || handler.stdout().lines().next()?.parse().ok());
    let app = destination("app", &format!("http://127.0.0.1:{port}/standard"));
    let server = Server::start(&format!("{}{app}secret = \"{APP_SECRET}\"\n", source("code", "github")));
    assert_eq!(server.send(&github("/hooks/code", "form", "payload=%7B%7D")).verdict(), "accepted");
    settle(&server, "app");
    assert_contains(handler.stdout(), "/standard form\n");
}

#[test]
fn each_provider_with_a_shared_secret_is_signed_afresh_so_that_its_scheme_verifies() {
    let presets: toml::Table = include_str!("../../../src/provider/presets.toml").parse().unwrap();
    let with_public_keys = [
        "alipay",
        "antom",
        "apple",
        "discord",
        "fireblocks",
        "google-play",
        "paypal",
        "sendgrid",
        "wechat-pay",
        "wise",
    ];
    let providers = Vec::from_iter(presets.keys().filter(|name| !with_public_keys.contains(&name.as_str())));
    let section = |name: &&String, hex: &str| {
        let (user, setting) = match name.as_str() {
            "square" | "twilio" => ("", "signed_url = \"https://example.com/in\""),
            "dlocal" => ("", "login = \"ours\""),
            "meta" => ("", "verify_token = \"a token of our choice\""),
            "chargebee" | "phonepe" => ("user:", ""),
            _ => ("", ""),
        };
        format!("[sources.{name}]\nprovider = \"{name}\"\nsecrets = [\"{user}{}\"]\n{setting}\n", hex.repeat(32))
    };
    let sources = |hex| providers.iter().map(|name| section(name, hex)).collect::<String>();
    // The events are stored under one secret and pushed under another, so no old signature can pass.
    let mut first = Server::start(&sources("aa"));
    let second = Server::start(&sources("bb"));
    first.keep_address();
    providers.iter().for_each(|name| drop(first.run(&["send", name]).success()));
    first.stop();
    let to_second = |name: &&String| {
        destination(name, &format!("http://{}/hooks/{name}", second.address))
            + &format!("sign = \"provider\"\nsources = \"{name}\"\n")
    };
    first.configure(&(sources("bb") + &providers.iter().map(to_second).collect::<String>()));
    first.restart();
    providers.iter().for_each(|name| assert_eq!(settle(&first, name)["delivered"], 1, "{name}"));
    assert_eq!(second.events().len(), providers.len());
}

#[test]
fn a_batch_item_goes_alone_or_back_in_its_envelope() {
    let bare = Handler::accepting();
    let wrapped = Handler::accepting();
    let config = [
        source("debits", "gocardless"),
        destination("bare", &bare.url) + "sign = \"none\"\n",
        destination("wrapped", &wrapped.url) + "sign = \"provider\"\n",
    ];
    let server = Server::start(&config.concat());
    let sign = |body: &str| hex::encode(hmac_sha256(SECRET, &[body.as_bytes()]));
    let batch = r#"{"events": [ {"id":"EV1"}, {"id": "EV2"} ], "meta": {"webhook_id": "WB1"}}"#;
    assert_eq!(
        server.send(&Request::post("/hooks/debits", batch).header("Webhook-Signature", sign(batch))).status,
        200
    );
    ["bare", "wrapped"].iter().for_each(|name| drop(settle(&server, name)));

    assert_eq!(bare.attempts("EV2")[0].request.body, br#"{"id": "EV2"}"#);
    let (second, envelope) =
        (&wrapped.attempts("EV2")[0], r#"{"events": [{"id": "EV2"}], "meta": {"webhook_id": "WB1"}}"#);
    assert_eq!(
        (&*second.request.body, second.header("webhook-signature")),
        (envelope.as_bytes(), Some(&*sign(envelope)))
    );
    assert_eq!(wrapped.sorted_ids(), ["EV1", "EV2"]);
}

#[test]
fn filters_pick_by_source_type_repeat_and_field() {
    let cases = [
        ("sources = [\"shop\"]", &["w1", "w2"][..]),
        ("types = [\"invoice.*\", \"*.refunded\"]", &["a", "b"]),
        ("repeats = \"only\"", &["w2"]),
        ("repeats = \"Exclude\"", &["a", "b", "c", "w1"]),
        ("where = { \"/livemode\" = true }", &["a", "c"]),
        ("where = { \"/livemode\" = true, \"/account\" = [\"acct_2\", 7] }", &["c"]),
    ];
    let handlers = cases.map(|_| Handler::accepting());
    let sections = cases.iter().zip(&handlers).enumerate().map(|(number, ((filter, _), handler))| {
        destination(&format!("d{number}"), &handler.url) + &format!("sign = \"none\"\n{filter}\n")
    });
    let server =
        Server::start(&(source("billing", "stripe") + &source("shop", "shopify") + &String::from_iter(sections)));
    let bodies = [
        json!({"id": "a", "type": "invoice.paid", "livemode": true, "account": "acct_1"}),
        json!({"id": "b", "type": "charge.refunded", "livemode": false}),
        json!({"id": "c", "type": "x.invoice.paid", "livemode": true, "account": 7}),
    ];
    post_bodies(&server, bodies.map(|body| body.to_string()));
    server.connect().verdicts(&["w1", "w2"].map(|id| shopify("/hooks/shop", id, "not JSON")));
    for (number, ((filter, ids), handler)) in cases.iter().zip(&handlers).enumerate() {
        settle(&server, &format!("d{number}"));
        assert_eq!(handler.sorted_ids(), *ids, "{filter}");
    }
    let standings = server.admin(&Request::get("/v1/events/2/destinations")).json();
    let states = Vec::from_iter(standings["destinations"].as_array().unwrap().iter().map(|it| it["state"].clone()));
    assert_eq!(states, ["filtered", "delivered", "filtered", "delivered", "filtered", "filtered"]);
}

#[test]
fn concurrency_is_used_and_kept_to() {
    let inside = AtomicUsize::new(0);
    let most = Arc::new(AtomicUsize::new(0));
    let seen = most.clone();
    let handler = Handler::start(move |_| {
        seen.fetch_max(inside.fetch_add(1, SeqCst) + 1, SeqCst);
        wait_until("three requests are in flight", || seen.load(SeqCst) >= 3);
        inside.fetch_sub(1, SeqCst);
        status(200)
    });
    let server = Server::start(&billing_to(&handler.url, "concurrency = 3"));
    post(&server, 0..100);
    assert_eq!((settle(&server, "app")["delivered"].as_u64(), most.load(SeqCst)), (Some(100), 3));
}

#[test]
fn the_rate_cap_spaces_requests() {
    let handler = Handler::accepting();
    let server = Server::start(&billing_to(&handler.url, "rate = \"3000/m\""));
    let started = std::time::Instant::now();
    post(&server, 0..16);
    settle(&server, "app");
    assert!(handler.received()[15].at - started >= Duration::from_millis(290));
}

#[test]
fn order_by_holds_back_one_object_and_no_other() {
    let is_mended = Arc::new(AtomicBool::new(false));
    let mended = is_mended.clone();
    let handler = Handler::start(move |it| status(if it.id() == "3" && !mended.load(SeqCst) { 500 } else { 200 }));
    let keys = format!("{QUICK}order_by = \"/data/id\"\nmax_attempts = 1000000");
    let server = Server::start(&billing_to(&handler.url, &keys));
    post_bodies(&server, (0..60).map(|id| json!({"id": id.to_string(), "data": {"id": id % 3}}).to_string()));
    wait_for_state(&server, "app", "lag", 19);
    assert!(handler.attempts("6").is_empty());
    is_mended.store(true, SeqCst);
    settle(&server, "app");
    for object in 0..3 {
        let of_object =
            handler.received().into_iter().filter(|it| it.was_accepted && it.json()["data"]["id"] == object);
        let ids = Vec::from_iter(of_object.map(|it| it.id().parse::<u64>().unwrap()));
        assert_eq!(ids, Vec::from_iter((object..60).step_by(3)));
    }
}

/// Expects a handler with the certificate `own`, for `localhost`, to get events only under that name and with `ca`.
fn assert_https_is_verified(own: &Identity, ca: &str) {
    let chain = vec![CertificateDer::from_pem_slice(own.cert.as_bytes()).unwrap()];
    let tls = ServerConfig::builder_with_provider(hooklog::http::crypto_provider().clone());
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let tls =
        Arc::new(tls.with_single_cert(chain, PrivateKeyDer::from_pem_slice(own.key.as_bytes()).unwrap()).unwrap());
    let wrap = move |socket| StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), socket);
    let handler = Handler::start_over(0, wrap, |_| status(200));
    let to = |name, host: &str, keys: &str| {
        destination(name, &handler.url.replace("http://127.0.0.1", &format!("https://{host}")))
            + "sign = \"none\"\n"
            + keys
    };
    let sections = [
        to("app", "localhost", "ca = \"ca.crt\"\n"),
        to("other-name", "127.0.0.1", "ca = \"ca.crt\"\n"),
        to("other-ca", "localhost", "ca = \"other.crt\"\n"),
        to("system", "localhost", ""),
    ];
    let site = Site::new(&(source("billing", "stripe") + &sections.concat()));
    site.write("ca.crt", ca);
    site.write("other.crt", Authority::new("theirs").pem());
    let server = Server::start_in(site);
    post(&server, ["evt"]);
    settle(&server, "app");
    for name in ["other-name", "other-ca", "system"] {
        assert_contains(wait_for_state(&server, name, "state", "down").to_string(), "invalid peer certificate");
    }
    assert_eq!(handler.accepted_ids(), ["evt"]);
}

#[test]
fn https_is_verified_against_the_given_authority() {
    let authority = Authority::new("ours");
    assert_https_is_verified(&authority.issue("localhost"), &authority.pem());
}

#[test]
fn https_is_verified_against_the_handlers_own_self_signed_certificate() {
    let site = Site::empty();
    let line = "req -x509 -nodes -out own.crt -keyout own.key -subj /CN=app -addext subjectAltName=DNS:localhost";
    Process::run(Command::new("openssl").args(line.split(' ')).current_dir(site.path(""))).success();
    let own = Identity { cert: site.read("own.crt"), key: site.read("own.key") };
    assert_https_is_verified(&own, &own.cert);
}

#[test]
fn an_event_that_is_only_a_query_keeps_it_however_long() {
    let handler = Handler::accepting();
    let twilio = source("sms", "twilio") + "signed_url = \"https://example.com/in\"\n";
    let server = Server::start(&(twilio + &destination("app", &handler.url) + "sign = \"none\"\n"));
    let query = format!("?MessageSid=SM1&Body={}", "x".repeat(3000));
    let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, SECRET.as_bytes());
    let signature = BASE64_STANDARD.encode(ring::hmac::sign(&key, format!("https://example.com/in{query}").as_bytes()));
    let target = format!("/hooks/sms{query}");
    assert_eq!(server.send(&Request::get(&target).header("X-Twilio-Signature", signature)).status, 200);
    settle(&server, "app");
    assert_eq!(handler.received()[0].header("hooklog-path"), Some(&*target));
}

#[test]
fn a_connection_that_waits_for_a_slow_handler_has_tcp_keepalive() {
    /// How `/proc/net/tcp` names the keepalive timer.
    const KEEPALIVE_TIMER: &str = "02:";
    let handler = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = handler.local_addr().unwrap();
    let server = Server::start(&billing_to(&format!("http://{address}/in"), ""));
    post(&server, [1]);
    handler.set_nonblocking(true).unwrap();
    let (_unanswered, sender) = wait_for("it connects", || handler.accept().ok());
    let ports = [sender, address].map(|end| format!(":{:04X}", end.port()));
    wait_until("the sending end has its timer", || {
        let sockets = std::fs::read_to_string("/proc/net/tcp").unwrap();
        sockets.lines().map(|line| Vec::from_iter(line.split_whitespace())).any(|columns| {
            columns[1].ends_with(&ports[0])
                && columns[2].ends_with(&ports[1])
                && columns[5].starts_with(KEEPALIVE_TIMER)
        })
    });
}
