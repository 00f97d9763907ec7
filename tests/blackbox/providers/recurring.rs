//! Which events may come twice with the same bytes and still be two events. Each shape is that of a published sample.

use super::tokens::jws;
use super::*;

/// How many events two equal requests leave in the log.
const DISTINCT: usize = 2;
const RETRIED: usize = 1;

#[track_caller]
fn assert_stored(source: &str, cases: &[(Request, usize)]) {
    let server = Server::start(source);
    for (request, expected) in cases {
        let shown = format!("{} {}", request.target, String::from_utf8_lossy(&request.body));
        let before = server.events().len();
        assert_eq!([server.send(request).status, server.send(request).status], [200, 200], "{shown}");
        assert_eq!(server.events().len() - before, *expected, "{shown}");
    }
}

#[test]
fn a_dlocal_chargeback_can_reach_a_status_twice() {
    let server = Server::start(&preset_with("dlocal", KEY, "login = 'shop'"));
    let sent = [("DISPUTE_RECEIVED", 0), ("INQUIRY", 1), ("DISPUTE_RECEIVED", 2), ("DISPUTE_RECEIVED", 2)];
    let start = now() as i64;
    let sent = sent.map(|(status, later)| {
        let body = json!({"id": "CHAR7", "payment_id": "D-7", "created_date": "2026-03-01", "status": status});
        let date = jiff::Timestamp::from_second(start + later).unwrap();
        let signature = format!("V2-HMAC-SHA256, Signature: {}", hex_mac(format!("shop{date}{body}")));
        post("dlocal", body.to_string()).header("X-Date", date).header("Authorization", signature)
    });
    assert_eq!(verdicts(&server, &sent), ["accepted"; 4]);
    assert_eq!(field_of_each(&server, "repeat_of"), [Value::Null, Value::Null, Value::Null, json!(3)]);
}

#[test]
fn antoms_updates_dispute_steps_and_invoices_recur() {
    let antom = |body: Value| {
        let signature = base64(rsa(&RSA_PKCS1_SHA256, format!("POST /hooks/antom\nC1.T1.{body}")));
        let request = post("antom", body.to_string()).header("Client-Id", "C1").header("Request-Time", "T1");
        request.header("Signature", form(&[("signature", &signature)]))
    };
    let subscription = |kind: &str| antom(json!({"subscriptionId": "S7", "subscriptionNotificationType": kind}));
    let dispute = |kind: &str| antom(json!({"disputeId": "D7", "paymentId": "P7", "disputeNotificationType": kind}));
    assert_stored(
        &preset_with("antom", RSA_PUBLIC_KEY, "client_id = 'C1'"),
        &[
            (subscription("UPDATE"), DISTINCT),
            (subscription("CREATE"), RETRIED),
            (dispute("DEFENSE_DUE_ALERT"), DISTINCT),
            (dispute("DEFENSE_SUPPLIED"), DISTINCT),
            (dispute("DISPUTE_CREATED"), RETRIED),
            (antom(json!({"invoiceId": "I7", "invoiceStatus": "OPEN"})), DISTINCT),
            (antom(json!({"notifyType": "PAYMENT_RESULT", "paymentId": "P7"})), RETRIED),
        ],
    );
}

#[test]
fn coinbase_business_events_are_told_apart_by_their_header_where_there_is_one() {
    let body = r#"{"id":"checkout7","eventType":"checkout.payment.failed"}"#;
    let time = now();
    let signature = format!("t={time},v0={},h=x-event-id,v1=00", hex_mac(format!("{time}.{body}")));
    let signed_in = |header: &str| post("coinbase-business", body).header(header, &signature);
    assert_stored(
        &preset("coinbase-business"),
        &[
            (signed_in("X-Hook0-Signature").header("X-Event-Id", "E1"), RETRIED),
            (signed_in("X-Webhook-Signature").header("X-Event-Id", "E2"), RETRIED),
            (signed_in("X-Hook0-Signature"), DISTINCT),
        ],
    );
}

#[test]
fn a_flutterwave_customer_can_cancel_one_plan_twice() {
    let cancelled = r#"{"event":"subscription.cancelled","data":{"status":"deactivated","plan":{"id":7}}}"#;
    let charged = r#"{"event":"charge.completed","data":{"id":7,"status":"successful"}}"#;
    let by_token = |body: &str| post("flutterwave", body).header("Verif-Hash", KEY);
    assert_stored(
        &preset("flutterwave"),
        &[(by_token(cancelled), DISTINCT), (flutterwave(cancelled), DISTINCT), (by_token(charged), RETRIED)],
    );
}

#[test]
fn a_mercado_pago_notice_that_only_names_a_resource_recurs() {
    let time = now();
    let notice = Request::post("/hooks/mercadopago?topic=payment&id=7", r#"{"resource":"7","topic":"payment"}"#)
        .header("X-Request-Id", "req-1")
        .header("X-Signature", format!("ts={time},v1={}", hex_mac(format!("request-id:req-1;ts:{time};"))));
    let event = mercadopago("payment", "payment.updated", time);
    assert_stored(&preset("mercadopago"), &[(notice, DISTINCT), (event, RETRIED)]);
}

#[test]
fn midtrans_tells_partial_refunds_apart_only_where_it_lists_them() {
    let midtrans = |status: &str, refunds: Value| {
        let signature = hex::encode(hash(&ring::digest::SHA512, format!("o-720015000.00{KEY}")));
        let body = json!({
            "order_id": "o-7", "status_code": "200", "gross_amount": "15000.00", "transaction_status": status,
            "refunds": refunds, "signature_key": signature,
        });
        post("midtrans", body.to_string())
    };
    assert_stored(
        &preset("midtrans"),
        &[
            (midtrans("partial_refund", Value::Null), DISTINCT),
            (midtrans("partial_chargeback", Value::Null), DISTINCT),
            (midtrans("partial_refund", json!([{"refund_chargeback_id": 1}])), RETRIED),
            (midtrans("settlement", Value::Null), RETRIED),
        ],
    );
}

#[test]
fn a_paystack_refund_or_invoice_can_stall_twice() {
    let refund =
        |kind: &str| paystack(&json!({"event": kind, "data": {"id": 7, "refund_reference": "R7"}}).to_string());
    assert_stored(
        &preset("paystack"),
        &[
            (refund("refund.needs-attention"), DISTINCT),
            (refund("refund.processing"), DISTINCT),
            (refund("refund.processed"), RETRIED),
            (paystack(r#"{"event":"invoice.payment_failed","data":{"invoice_code":"INV_7"}}"#), DISTINCT),
        ],
    );
}

#[test]
fn any_razorpay_event_without_a_time_is_told_apart_by_its_header() {
    let server = Server::start(&preset("razorpay"));
    let timeless = r#"{"event":"subscription.activated","payload":{"subscription":{"entity":{"id":"sub_7"}}}}"#;
    let timed = r#"{"event":"subscription.activated","created_at":1700000000}"#;
    let sent = [("E1", timeless), ("E2", timeless), ("E1", timeless), ("E3", timed), ("E4", timed)];
    let sent = sent.map(|(id, body)| razorpay(id, body));
    assert_eq!(verdicts(&server, &sent), ["accepted", "accepted", "duplicate", "accepted", "duplicate"]);
}

#[test]
fn tamaras_steps_recur_unless_they_have_an_id_or_come_once() {
    let token = jws(json!({"alg": "HS256"}), r#"{"iss":"Tamara"}"#, |text| mac(SHA256, KEY, text));
    let tamara = |kind: &str, data: Value| {
        let body = json!({"order_id": "7", "event_type": kind, "data": data});
        post("tamara", body.to_string()).header("Authorization", format!("Bearer {token}"))
    };
    assert_stored(
        &preset("tamara"),
        &[
            (tamara("order_canceled", json!({})), DISTINCT),
            (tamara("order_declined", json!({})), DISTINCT),
            (tamara("order_updated", json!({})), DISTINCT),
            (tamara("order_approved", json!({})), RETRIED),
            (tamara("order_captured", json!({"capture_id": "C7"})), RETRIED),
            (tamara("order_refunded", json!({"refund_id": "R7", "capture_id": "C7"})), RETRIED),
        ],
    );
}

#[test]
fn a_twilio_key_press_recurs_when_it_comes_by_get() {
    let url = "https://example.com/in";
    let by_get = |query: &str| {
        let signature = base64(mac(SHA1, KEY, format!("{url}?{query}")));
        Request::get(&format!("/hooks/twilio?{query}")).header("X-Twilio-Signature", signature)
    };
    assert_stored(
        &preset_with("twilio", KEY, &format!("signed_url = '{url}'")),
        &[
            (by_get("CallSid=CA7&CallStatus=in-progress&Digits=1"), DISTINCT),
            (by_get("CallSid=CA7&CallStatus=in-progress&SequenceNumber=2"), RETRIED),
        ],
    );
}

#[test]
fn a_wise_state_without_a_time_recurs() {
    let state = wise(r#"{"event_type":"transfers#state-change","data":{"current_state":"processing"},"sent_at":"1"}"#);
    assert_stored(&preset_with("wise", RSA_PUBLIC_KEY, ""), &[(state, DISTINCT)]);
}
