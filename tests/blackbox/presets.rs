//! Every preset on a real server. `send` signs here; `make sdk-check` holds it to the providers' own code.

use crate::support::*;
use hooklog::provider::{KeyKind, preset, preset_names};

/// Valid as text, hex and base64.
const KEY: &str = "00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff";

/// A source of each name, with that provider, and with a private key where the provider's is public.
fn start<'a>(providers: impl IntoIterator<Item = &'a str>) -> Server {
    let site = Site::new(&String::from_iter(providers.into_iter().map(|name| {
        let scheme = preset(name).unwrap();
        let secret = match scheme.key_kind() {
            KeyKind::Shared => &scheme.secret_from(KEY),
            KeyKind::Rsa => include_str!("../keys/signer.key"),
            KeyKind::Ecdsa => include_str!("../keys/ecdsa.key"),
            KeyKind::Ed25519 => include_str!("../keys/ed25519.key"),
        };
        let more =
            String::from_iter(scheme.placeholder_settings().iter().map(|(key, value)| format!("{key} = '{value}'\n")));
        format!("[sources.{name}]\nprovider = '{name}'\nsecrets = [{}]\n{more}", json!(secret))
    })));
    let server = Server::start_in(site);
    server.keep_address();
    server
}

/// `extra` is a header, or a query that starts with `?`.
#[track_caller]
fn send(server: &Server, provider: &str, body: &str, extra: &str) -> String {
    server.write("body", body);
    let url = format!("http://{}/hooks/{provider}{extra}", server.address);
    let extra: &[&str] = match extra.bytes().next() {
        None => &[],
        Some(b'?') => &["--url", &url],
        Some(_) => &["-H", extra],
    };
    server.run(&[&["send", provider, "body"], extra].concat()).success()
}

fn count_from(events: &[Value], source: &str) -> usize {
    events.iter().filter(|event| event["source"] == source).count()
}

fn bodies(server: &Server) -> Vec<String> {
    server.events().iter().map(|event| event["body"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn each_accepts_an_event_drops_its_retry_refuses_a_forgery_and_replies_as_required() {
    let server = start(preset_names());
    for name in preset_names() {
        let replies = match name {
            "adyen" => ["[accepted]"; 2],
            "alipay" => ["success"; 2],
            "antom" => [r#"{"result":{"resultCode":"SUCCESS","resultStatus":"S","resultMessage":"success"}}"#; 2],
            "discord" | "wechat-pay" => [""; 2],
            "twilio" => ["<Response/>"; 2],
            "dlocal" | "revolut" | "woocommerce" => [r#"{"status":"accepted"}"#; 2],
            _ => [r#"{"status":"accepted"}"#, r#"{"status":"duplicate"}"#],
        };
        for reply in replies {
            let status = if reply.is_empty() { 204 } else { 200 };
            assert_eq!(server.run(&["send", name, "--id", "one"]).success(), format!("{status} {reply}\n"), "{name}");
        }
        assert_contains(server.run(&["send", name, "--forge"]).success(), "signature_mismatch");
    }
    let events = server.events();
    for name in preset_names() {
        assert_eq!(
            count_from(&events, name),
            1 + usize::from(matches!(name, "dlocal" | "revolut" | "woocommerce")),
            "{name}"
        );
    }
    assert!(events.iter().all(|event| event["type"].is_string() && event["provider"] == event["source"]));
}

/// A provider, a body, and what goes beside it, as in [`send`]. `$E` tells two events apart, which share the id that
/// looks like theirs, and `$A` tells two attempts apart.
const TRAPS: &[(&str, &str, &str)] = &[
    (
        "adyen",
        r#"{"notificationItems":[{"NotificationRequestItem":{"pspReference":"P1","eventCode":"CHARGEBACK","reason":"$E","eventDate":"$A"}}]}"#,
        "",
    ),
    ("adyen", r#"{"type":"balancePlatform.transfer.updated","data":{"id":"T1","sequenceNumber":$E}}"#, ""),
    ("authorizenet", r#"{"notificationId":"N$E","payload":{"id":"60001"},"eventDate":"$A"}"#, ""),
    ("braintree", "<notification><kind>kind_$E</kind><subject><id>S1</id></subject></notification>", ""),
    ("cashfree", r#"{"data":{"order":{"order_id":"O1"},"payment":{"cf_payment_id":7}},"type":"TYPE_$E"}"#, ""),
    ("coinbase-commerce", r#"{"id":$A,"attempt_number":$A,"event":{"id":"E$E","data":{"code":"C1"}}}"#, ""),
    ("flutterwave", r#"{"id":"wbk_$E","data":{"id":"chg_1"},"timestamp":$A}"#, ""),
    ("github", r#"{"action":"created"}"#, "X-GitHub-Delivery: $E"),
    ("gocardless", r#"{"events":[{"id":"EV$E","links":{"payment":"PM1"}}],"meta":{"webhook_id":"WB$A"}}"#, ""),
    ("lemonsqueezy", r#"{"meta":{"webhook_id":"W1"},"data":{"id":"1","attributes":{"status":"$E"}}}"#, ""),
    ("mercadopago", r#"{"id":$E,"action":"payment.updated","data":{"id":"9"}}"#, "?data.id=9&type=payment"),
    ("mollie", r#"{"id":"event_$E","entityId":"pl_1"}"#, ""),
    ("paddle", r#"{"event_id":"evt_$E","notification_id":"ntf_$A","data":{"id":"txn_1"}}"#, ""),
    ("paymob", r#"{"type":"TRANSACTION","obj":{"id":7,"is_refunded":true,"refunded_amount_cents":$E00}}"#, ""),
    ("paystack", r#"{"event":"event.$E","data":{"id":7}}"#, ""),
    ("razorpay", r#"{"event":"payment.$E","payload":{"payment":{"entity":{"id":"pay_1"}}},"created_at":1}"#, ""),
    ("shopify", r#"{"id":7}"#, "X-Shopify-Webhook-Id: $E"),
    ("twilio", "MessageSid=SM1&MessageStatus=status$E", "I-Twilio-Idempotency-Token: $A"),
    (
        "wise",
        r#"{"data":{"resource":{"id":7},"current_state":"$E","occurred_at":"1"},"sent_at":"$A"}"#,
        "X-Delivery-Id: $A",
    ),
];

#[test]
fn two_events_that_share_the_obvious_id_are_both_stored_and_a_retry_is_not() {
    let server = start(preset_names().filter(|name| TRAPS.iter().any(|trap| trap.0 == *name)));
    for (provider, body, extra) in TRAPS {
        for (event, attempt) in [("1", "1"), ("2", "1"), ("1", "2")] {
            let [body, extra] = [body, extra].map(|text| text.replace("$E", event).replace("$A", attempt));
            send(&server, provider, &body, &extra);
        }
    }
    let events = server.events();
    for (provider, ..) in TRAPS {
        assert_eq!(count_from(&events, provider), 2 * TRAPS.iter().filter(|trap| trap.0 == *provider).count());
    }
    // These second events have the signed bytes of the first, as a replay would.
    let marked = events.iter().filter(|event| event["repeat_of"].is_u64()).map(|event| &event["source"]);
    let marked = Vec::from_iter(marked.filter(|source| *source != "mercadopago"));
    assert_eq!(marked, ["adyen", "github", "paymob", "shopify"]);
}

#[test]
fn shopify_deliveries_of_one_action_and_older_flutterwave_events_of_one_charge_are_all_stored() {
    let server = start(["shopify", "flutterwave"]);
    for (event, verdict) in [("1", "accepted"), ("2", "accepted"), ("1", "duplicate")] {
        let order = Signer { secret: KEY, time: 0 }.shopify("/hooks/shopify", event, r#"{"id":7}"#);
        assert_eq!(server.send(&order.header("X-Shopify-Event-Id", "ACTION")).verdict(), verdict);
        let charge = Request::post("/hooks/flutterwave", format!(r#"{{"id":7,"data":{{"id":7,"status":{event}}}}}"#));
        assert_eq!(server.send(&charge.header("verif-hash", KEY)).verdict(), verdict);
    }
    assert!(!server.run(&["read"]).success().contains(KEY));
}

#[test]
fn where_distinct_events_can_be_identical_each_is_stored_and_marked() {
    let server = start(["revolut", "woocommerce"]);
    for _ in 0..2 {
        send(&server, "woocommerce", r#"{"id":7}"#, "X-WC-Webhook-Delivery-ID: same-second");
        send(&server, "revolut", r#"{"event":"ORDER_PAYMENT_DECLINED","order_id":"O1"}"#, "");
    }
    let events = server.events();
    assert_eq!((events.len(), &events[2]["repeat_of"], &events[2]["id"]), (4, &json!(1), &Value::Null));
}

#[test]
fn each_new_item_of_a_batch_is_an_event() {
    let server = start(["gocardless"]);
    assert_contains(send(&server, "gocardless", r#"{"events":[{"id":"EV1"}, {"id": "EV2"}]}"#, ""), "accepted");
    assert_contains(
        send(&server, "gocardless", r#"{"events":[{"id":"EV1"},{"id":"EV3"},{"id":"EV3"}]}"#, ""),
        "accepted",
    );
    assert_contains(send(&server, "gocardless", r#"{"events":[{"id":"EV3"},{"id":"EV2"}]}"#, ""), "duplicate");
    assert_eq!(bodies(&server), [r#"{"id":"EV1"}"#, r#"{"id": "EV2"}"#, r#"{"id":"EV3"}"#]);
}

#[test]
fn an_adyen_batch_with_one_bad_item_or_a_repeated_key_is_refused_whole() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let item = |reference: &str| {
        let mac = hmac_sha256(hex::decode(KEY).unwrap(), &[format!("{reference}:::::::false").as_bytes()]);
        let signature = json!({ "hmacSignature": BASE64_STANDARD.encode(mac) });
        format!(r#"{{"additionalData":{signature},"pspReference":"{reference}","success":"false"}}"#)
    };
    let server = start(["adyen"]);
    let post = |second: &str| {
        let items = [&item("P1"), second].map(|item| format!(r#"{{"NotificationRequestItem":{item}}}"#));
        server.send(&Request::post("/hooks/adyen", format!(r#"{{"notificationItems":[{}]}}"#, items.join(","))))
    };
    assert_eq!(post(&item("P2").replace("false", "true")).verdict(), "401 signature_mismatch");
    assert_eq!(post("{}").verdict(), "401 signature_missing");
    let repeated = item("P2").replace(r#""false""#, r#""false","success":"true""#);
    assert_eq!(post(&repeated).verdict(), "401 signature_malformed");
    assert!(server.events().is_empty());
    assert_eq!(post(&item("P2")).text(), "[accepted]");
    assert_eq!(bodies(&server), [item("P1"), item("P2")]);
}

#[test]
fn handshakes_are_answered_and_never_stored_and_none_is_signed_for_a_stranger() {
    let server = start(["slack", "woocommerce", "braintree"]);
    assert_eq!(server.send(&Request::post("/hooks/woocommerce", "webhook_id=12")).status, 200);
    let challenge = r#"{"type":"url_verification","challenge":"abc"}"#;
    assert_eq!(send(&server, "slack", challenge, ""), "200 {\"challenge\":\"abc\"}\n");
    assert_eq!(server.send(&Request::get("/hooks/braintree?bt_challenge=20f9f8ed05f77439fe95")).status, 405);
    assert!(server.events().is_empty());
}

#[test]
fn a_slack_command_gets_an_empty_reply_as_its_user_would_see_any_other() {
    let server = start(["slack"]);
    for _ in 0..2 {
        assert_eq!(send(&server, "slack", "command=%2Fpay&trigger_id=1", ""), "200 \n");
    }
    assert_eq!(bodies(&server).len(), 1);
}

#[test]
fn typeforms_final_newline_is_part_of_the_body_and_none_is_added() {
    let server = start(["typeform"]);
    let sent = ["{\"event_id\":\"1\"}\n", "{\"event_id\":\"2\"}"];
    for body in sent {
        let mac = hmac_sha256(KEY, &[body.as_bytes()]);
        let signature = format!("sha256={}", base64::Engine::encode(&base64::prelude::BASE64_STANDARD, mac));
        let post =
            |body: &str| server.send(&Request::post("/hooks/typeform", body).header("Typeform-Signature", &signature));
        let other = body.strip_suffix('\n').map_or(format!("{body}\n"), str::to_owned);
        assert_eq!([post(&other).verdict(), post(body).verdict()], ["401 signature_mismatch", "accepted"]);
    }
    assert_eq!(bodies(&server), sent);
}
