//! What one request can cost. Time is measured in bench/; these check the limits that bound it.

use super::*;
use ring::signature::{Ed25519KeyPair, KeyPair};

fn peak_mib(server: &Server) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.process.id())).unwrap();
    status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse::<usize>().unwrap() >> 10
}

#[test]
fn a_batch_past_the_item_limit_is_stored_whole_in_little_memory() {
    let server = Server::start(&preset("gocardless"));
    let batch = |items: Vec<String>| {
        let body = format!(r#"{{"events":[{}]}}"#, items.join(","));
        post("gocardless", &body).header("Webhook-Signature", hex_mac(&body))
    };
    let before = peak_mib(&server);
    let huge = batch(vec!["1".to_owned(); 1_000_000]);
    assert_eq!(server.send(&huge).verdict(), "accepted");
    assert!(peak_mib(&server) - before < 50, "{before} MiB became {}", peak_mib(&server));
    assert_eq!(body_of(&server.events()[0]), huge.body);

    assert_eq!(server.send(&batch((0..10_000).map(|id| format!(r#"{{"id":{id}}}"#)).collect())).verdict(), "accepted");
    assert_eq!(server.run(&["read", "--from", "10001"]).json_lines()[0]["id"], "9999");
}

#[test]
fn a_large_body_is_hashed_for_its_first_ed25519_signature_alone() {
    let key = Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap();
    let server = Server::start(&preset_with("standard-webhooks", &format!("whpk_{}", base64(key.public_key())), ""));
    let delivery = |id: &str, bytes: usize, wrong_ones: usize| {
        let body = "x".repeat(bytes);
        let time = now();
        let entry = |text: &str| format!("v1a,{} ", base64(key.sign(text.as_bytes())));
        let list = entry("other").repeat(wrong_ones) + &entry(&format!("{id}.{time}.{body}"));
        post("standard-webhooks", body)
            .header("Webhook-Id", id)
            .header("Webhook-Timestamp", time)
            .header("Webhook-Signature", list)
    };
    let sent = [delivery("1", 20_000, 15), delivery("2", 2 << 20, 0), delivery("3", 2 << 20, 1)];
    assert_eq!(verdicts(&server, &sent), ["accepted", "accepted", "401 signature_mismatch"]);
}

#[test]
fn a_large_braintree_notification_is_accepted() {
    let server = Server::start(&preset("braintree"));
    let xml = format!("<notification><kind>disbursement</kind>{}</notification>", "<id>7</id>".repeat(120_000));
    assert_eq!(server.send(&braintree(&xml, 1)).verdict(), "accepted");
}

#[test]
fn a_form_of_more_fields_than_the_limit_is_not_sorted() {
    let url = "https://example.com/in";
    let server = Server::start(&preset_with("twilio", KEY, &format!("signed_url = '{url}'")));
    let names = Vec::from_iter((0..4097).map(|number| format!("{number:04}")));
    let fields = Vec::from_iter(names.iter().map(|name| (&**name, "")));
    let statuses = [4096, 4097].map(|count| server.send(&twilio(SHA1, "/hooks/twilio", url, &fields[..count])).status);
    assert_eq!(statuses, [200, 401]);
}

#[test]
fn a_large_form_is_hashed_for_two_spellings_of_its_url_alone() {
    let server = Server::start(&preset_with("twilio", KEY, "signed_url = 'https://example.com/in'"));
    let statuses = |bytes: usize| {
        ["https://example.com/in?a=b+c", "https://example.com:443/in?a=b+c", "https://example.com/in?a=b%20c"]
            .map(|url| server.send(&twilio(SHA1, "/hooks/twilio?a=b+c", url, &[("Body", &"x".repeat(bytes))])).status)
    };
    assert_eq!(statuses(20_000), [200, 200, 200]);
    assert_eq!(statuses(500_000), [200, 200, 401]);
}
