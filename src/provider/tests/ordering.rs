use super::*;
use crate::log::{self, Delivery};
use serde_json::json;

fn key_of(keys: &OrderingKeys, provider: &str, request: &OwnedRequest) -> Option<String> {
    let mut headers = Vec::new();
    request.headers.iter().for_each(|(name, value)| log::encode_header(name, value, &mut headers));
    let delivery = Delivery {
        received_at_us: 0,
        peer: [127, 0, 0, 1].into(),
        source: "billing",
        provider,
        verified_by: "",
        type_locator: "",
        method: "POST",
        target: &request.target,
        headers: &headers,
        items: &[],
        body: &request.body,
    };
    keys.find(&delivery, &log::Item { id: None, body: 0..request.body.len(), redacted: false })
}

fn preset_key(provider: &str, body: serde_json::Value) -> Option<String> {
    key_of(&OrderingKeys::default(), provider, &request(&[], body.to_string()))
}

#[test]
fn a_stripe_payment_its_charge_and_its_refund_share_a_key() {
    let cases = [
        (json!({"id": "pi_1", "object": "payment_intent", "latest_charge": "ch_1"}), "pi_1"),
        (json!({"id": "ch_1", "object": "charge", "payment_intent": "pi_1"}), "pi_1"),
        (json!({"id": "re_1", "object": "refund", "charge": "ch_1", "payment_intent": "pi_1"}), "pi_1"),
        (json!({"id": "ch_2", "object": "charge", "payment_intent": null}), "ch_2"),
        (json!({"id": "re_2", "object": "refund", "charge": "ch_2", "payment_intent": null}), "ch_2"),
        (json!({"id": "in_1", "object": "invoice", "payment_intent": null, "subscription": null}), "in_1"),
        (json!({"id": "in_1", "object": "invoice", "payment_intent": "pi_2", "subscription": null}), "in_1"),
        (json!({"id": "in_2", "object": "invoice", "payment_intent": "pi_3", "subscription": "sub_1"}), "sub_1"),
        (
            json!({"id": "in_3", "object": "invoice", "parent": {"subscription_details": {"subscription": "sub_1"}}}),
            "sub_1",
        ),
        (json!({"id": "sub_1", "object": "subscription"}), "sub_1"),
    ];
    for (object, key) in cases {
        assert_eq!(preset_key("stripe", json!({"id": "evt_1", "data": {"object": object}})).as_deref(), Some(key));
    }
    assert_eq!(preset_key("stripe", json!({"id": "evt_1", "data": {"object": {"object": "balance"}}})), None);
}

#[test]
fn adyens_modifications_share_the_original_reference() {
    assert_eq!(preset_key("adyen", json!({"originalReference": "", "pspReference": "P1"})).unwrap(), "P1");
    assert_eq!(preset_key("adyen", json!({"originalReference": "P1", "pspReference": "P2"})).unwrap(), "P1");
}

#[test]
fn a_refund_or_a_dispute_has_the_key_of_its_payment() {
    for (provider, payment, later) in [
        ("xendit", json!({"data": {"id": "7"}}), json!({"data": {"id": "rfd", "payment_id": "7", "invoice_id": null}})),
        ("xendit", json!({"id": "7"}), json!({"data": {"id": "rfd", "payment_id": "ewc", "invoice_id": "7"}})),
        ("paypal", json!({"resource": {"id": "7"}}), json!({"resource": {"id": "sale", "parent_payment": "7"}})),
        ("antom", json!({"paymentId": "7"}), json!({"disputeId": "D", "paymentId": "7"})),
        (
            "cashfree",
            json!({"data": {"order": {"order_id": "7"}}}),
            json!({"data": {"refund": {"refund_id": "R", "order_id": "7"}}}),
        ),
        (
            "paystack",
            json!({"event": "charge.success", "data": {"id": 1, "reference": "7"}}),
            json!({"event": "charge.dispute.create", "data": {"id": 2, "transaction": {"reference": "7"}}}),
        ),
        (
            "paystack",
            json!({"event": "charge.success", "data": {"id": 1, "reference": "7"}}),
            json!({"event": "refund.processed", "data": {"transaction_reference": "7", "refund_reference": "R"}}),
        ),
        (
            "square",
            json!({"data": {"id": "7"}}),
            json!({"data": {"id": "D", "object": {"dispute": {"disputed_payment": {"payment_id": "7"}}}}}),
        ),
    ] {
        let keys = [&payment, &later].map(|body| preset_key(provider, body.clone()).unwrap());
        assert_eq!(keys, ["7", "7"], "{provider}: {later}");
    }
}

#[test]
fn a_sources_rule_replaces_the_presets_and_a_key_is_short_plain_text() {
    let rule = ["/order", "header:X-Order"].iter().map(|text| text.parse().unwrap()).collect();
    let keys = OrderingKeys::new([("billing".to_owned(), rule)]);
    let key = |headers: &[(&str, &str)], body: &str| key_of(&keys, "stripe", &request(headers, body));
    assert_eq!(key(&[], r#"{"order":7,"data":{"object":{"id":"pi_1"}}}"#).unwrap(), "7");
    assert_eq!(key(&[("x-order", "8")], "{}").unwrap(), "8");
    assert_eq!(key(&[], r#"{"data":{"object":{"id":"pi_1"}}}"#), None);
    assert!(key(&[], r#"{"order":"a\r\nb"}"#).unwrap().starts_with("id-sha256:"));
}
