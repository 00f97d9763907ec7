//! One genuine delivery for each preset.

use super::tokens::{ecdsa_der, ecdsa_public_key, es256, jws, rs256};
use super::*;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::signature::{Ed25519KeyPair, KeyPair, RSA_PKCS1_SHA512};

const URL: &str = "https://example.com/in";
const LOGIN: &str = "ann:a long password";
const AES_KEY: &str = "thirty-two characters for a key.";

/// A source and a delivery to it, in which `MARK` is signed wherever the scheme signs anything of the event.
struct Case {
    provider: &'static str,
    secret: String,
    settings: String,
    request: Request,
    /// The event's id, type and ordering key. `#` stands for a hash, and `-` for none.
    expected: &'static str,
}

fn case(provider: &'static str, request: Request, expected: &'static str) -> Case {
    Case { provider, secret: KEY.into(), settings: String::new(), request, expected }
}

impl Case {
    fn keyed_by(self, secret: impl Into<String>) -> Self {
        Self { secret: secret.into(), ..self }
    }

    fn with(self, settings: impl Into<String>) -> Self {
        Self { settings: settings.into(), ..self }
    }
}

/// A delivery whose one header is made from its body.
fn signed(
    provider: &'static str,
    body: Value,
    header: &str,
    sign: impl Fn(&str) -> String,
    expected: &'static str,
) -> Case {
    let body = body.to_string();
    case(provider, post(provider, &body).header(header, sign(&body)), expected)
}

/// The same, with a second header.
fn timed(mut case: Case, header: &str, time: impl ToString) -> Case {
    case.request = case.request.header(header, time);
    case
}

fn post_form(provider: &str, fields: &[(&str, &str)]) -> Request {
    post(provider, form(fields)).header("Content-Type", FORM)
}

fn sha512_hex(text: &str) -> String {
    hex::encode(hash(&ring::digest::SHA512, text))
}

/// The ciphertext with its tag.
fn encrypt(key: &[u8], nonce: &[u8; 12], data: &str, plain: &str) -> Vec<u8> {
    let key = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, key).unwrap());
    let mut bytes = plain.as_bytes().to_vec();
    key.seal_in_place_append_tag(Nonce::assume_unique_for_key(*nonce), Aad::from(data), &mut bytes).unwrap();
    bytes
}

fn hmacs_of_the_body() -> Vec<Case> {
    let hex = |body: &str| hex_mac(body);
    let labelled = |body: &str| format!("sha256={}", hex_mac(body));
    let in_base64 = |body: &str| base64_mac(body);
    let sha512 = |body: &str| format!("sha512={}", hex::encode_upper(mac(SHA512, KEY, body)));
    let whatsapp = json!({"object": "whatsapp_business_account", "entry": [{"changes": [{"field": "messages", "value": {"messages": [{"from": "155", "id": "MARK"}]}}]}]});
    vec![
        signed(
            "authorizenet",
            json!({"notificationId": "MARK", "eventType": "a.b", "payload": {"id": "7"}}),
            "X-ANET-Signature",
            sha512,
            "MARK a.b 7",
        ),
        signed(
            "btcpay",
            json!({"deliveryId": "2", "originalDeliveryId": "MARK", "type": "InvoiceSettled", "invoiceId": "7"}),
            "BTCPay-Sig",
            labelled,
            "MARK InvoiceSettled 7",
        ),
        signed(
            "checkout",
            json!({"id": "MARK", "type": "payment_captured", "data": {"id": "pay_7"}}),
            "Cko-Signature",
            hex,
            "MARK payment_captured pay_7",
        ),
        signed(
            "coinbase-commerce",
            json!({"event": {"id": "MARK", "type": "charge:created", "data": {"code": "7"}}}),
            "X-CC-Webhook-Signature",
            hex,
            "MARK charge:created 7",
        ),
        case(
            "flutterwave",
            flutterwave(r#"{"id":"MARK","type":"charge.completed","data":{"id":"7"}}"#),
            "MARK charge.completed 7",
        ),
        case("github", github("g1", r#"{"ref":"MARK","repository":{"node_id":"R_7"}}"#), "g1 push R_7"),
        signed(
            "gocardless",
            json!({"events": [{"id": "MARK", "resource_type": "payments", "action": "paid_out", "links": {"payment": "PM7"}}]}),
            "Webhook-Signature",
            hex,
            "MARK payments.paid_out PM7",
        ),
        signed(
            "klarna",
            json!({"metadata": {"event_id": "MARK", "event_type": "a.b"}, "payload": {"payment_request_id": "7"}}),
            "Klarna-Signature",
            hex,
            "MARK a.b 7",
        ),
        signed(
            "lemonsqueezy",
            json!({"meta": {"event_name": "order_created"}, "data": {"id": "MARK"}}),
            "X-Signature",
            hex,
            "# order_created MARK",
        ),
        signed("meta", whatsapp, "X-Hub-Signature-256", labelled, "# whatsapp_business_account.messages 155")
            .with("verify_token = 'chosen'"),
        timed(
            signed(
                "modern-treasury",
                json!({"event": "created", "data": {"id": "MARK", "object": "return"}}),
                "X-Signature",
                hex,
                "w1 return.created MARK",
            ),
            "X-Webhook-ID",
            "w1",
        ),
        signed(
            "mollie",
            json!({"id": "MARK", "type": "payment-link.paid", "entityId": "pl_7"}),
            "X-Mollie-Signature",
            labelled,
            "MARK payment-link.paid pl_7",
        ),
        case(
            "paystack",
            paystack(r#"{"event":"charge.success","data":{"id":1,"reference":"MARK"}}"#),
            "# charge.success MARK",
        ),
        signed(
            "paytabs",
            json!({"tran_ref": "MARK", "tran_type": "Sale", "cart_id": "7", "payment_result": {"response_status": "A"}}),
            "Signature",
            hex,
            "# Sale.A 7",
        ),
        case(
            "razorpay",
            razorpay(
                "e",
                r#"{"event":"refund.created","payload":{"refund":{"entity":{"payment_id":"MARK"}}},"created_at":1}"#,
            ),
            "# refund.created MARK",
        ),
        case("shopify", shopify("w1", r#"{"id":7,"note":"MARK"}"#), "w1 orders/paid 7"),
        signed(
            "square",
            json!({"event_id": "MARK", "type": "payment.updated", "data": {"id": "7"}}),
            "X-Square-HmacSha256-Signature",
            |body| base64_mac(format!("{URL}{body}")),
            "MARK payment.updated 7",
        )
        .with(format!("signed_url = '{URL}'")),
        signed(
            "typeform",
            json!({"event_id": "MARK", "event_type": "form_response", "form_response": {"token": "7"}}),
            "Typeform-Signature",
            |body| format!("sha256={}", base64_mac(body)),
            "MARK form_response 7",
        ),
        timed(
            signed("woocommerce", json!({"id": "MARK"}), "X-WC-Webhook-Signature", in_base64, "- order.created MARK"),
            "X-WC-Webhook-Topic",
            "order.created",
        ),
        signed(
            "worldline",
            json!({"id": "MARK", "type": "payment.paid", "payment": {"id": "7"}}),
            "X-GCS-Signature",
            in_base64,
            "MARK payment.paid 7",
        ),
        signed(
            "worldpay",
            json!({"eventId": "MARK", "eventDetails": {"classification": "payment", "type": "settled", "transactionReference": "7"}}),
            "Event-Signature",
            |body| format!("3/SHA256/{},12/SHA256/{}", hex_mac("old"), hex_mac(body)),
            "MARK payment.settled 7",
        ),
    ]
}

fn hmacs_with_a_time() -> Vec<Case> {
    let time = now();
    let ms = time * 1000 + 7;
    let date = jiff::Timestamp::from_millisecond(ms as i64).unwrap();
    let decoded = BASE64_STANDARD.decode(KEY).unwrap();
    let standard = |provider, key: &[u8]| {
        let sign = |body: &str| format!("v1,{}", base64(mac(SHA256, key, format!("msg_1.{time}.{body}"))));
        let case = signed(
            provider,
            json!({"type": "order.paid", "data": {"id": "MARK"}}),
            "Webhook-Signature",
            sign,
            "msg_1 order.paid MARK",
        );
        timed(timed(case, "Webhook-Timestamp", time), "Webhook-Id", "msg_1")
    };
    let signer = Signer { secret: KEY, time };
    vec![
        timed(
            signed(
                "airwallex",
                json!({"id": "MARK", "name": "refund.settled", "data": {"object": {"payment_intent_id": "7"}}}),
                "X-Signature",
                |body| hex_mac(format!("{ms}{body}")),
                "MARK refund.settled 7",
            ),
            "X-Timestamp",
            ms,
        ),
        timed(
            signed(
                "cashfree",
                json!({"type": "PAYMENT_SUCCESS_WEBHOOK", "data": {"order": {"order_id": "MARK"}}}),
                "X-Webhook-Signature",
                |body| base64_mac(format!("{ms}{body}")),
                "# PAYMENT_SUCCESS_WEBHOOK MARK",
            ),
            "X-Webhook-Timestamp",
            ms,
        ),
        timed(
            signed(
                "coinbase-business",
                json!({"id": "MARK", "eventType": "checkout.payment.success"}),
                "X-Hook0-Signature",
                |body| format!("t={time},v0={},h=x-event-id,v1=00", hex_mac(format!("{time}.{body}"))),
                "e1 checkout.payment.success MARK",
            ),
            "X-Event-Id",
            "e1",
        ),
        signed(
            "cybersource",
            json!({"notificationId": "MARK", "eventType": "a.b", "payloads": [{"data": {"id": "7"}}]}),
            "V-C-Signature",
            |body| format!("t={ms};keyId=k1;sig={}", base64(mac(SHA256, &decoded, format!("{ms}.{body}")))),
            "MARK a.b 7",
        ),
        timed(
            signed(
                "dlocal",
                json!({"id": "MARK", "status": "PAID"}),
                "Authorization",
                |body| format!("V2-HMAC-SHA256, Signature: {}", hex_mac(format!("shop{date}{body}"))),
                "- PAID MARK",
            ),
            "X-Date",
            date,
        )
        .with("login = 'shop'"),
        case("mercadopago", mercadopago("payment", "payment.created", time), "# payment.created 77"),
        signed(
            "paddle",
            json!({"event_id": "MARK", "event_type": "adjustment.created", "data": {"id": "adj", "transaction_id": "txn_7"}}),
            "Paddle-Signature",
            |body| format!("ts={time};h1={}", hex_mac(format!("{time}:{body}"))),
            "MARK adjustment.created txn_7",
        ),
        standard("polar", KEY.as_bytes()),
        signed(
            "recurly",
            json!({"id": "MARK", "object_type": "payment", "event_type": "failed", "uuid": "7"}),
            "Recurly-Signature",
            |body| format!("{ms},{},{}", hex_mac("old"), hex_mac(format!("{ms}.{body}"))),
            "MARK payment.failed 7",
        ),
        timed(
            signed(
                "revolut",
                json!({"event": "ORDER_COMPLETED", "order_id": "MARK"}),
                "Revolut-Signature",
                |body| format!("v1={}", hex_mac(format!("v1.{ms}.{body}"))),
                "- ORDER_COMPLETED MARK",
            ),
            "Revolut-Request-Timestamp",
            ms,
        ),
        case(
            "slack",
            signer.slack("/hooks/slack", r#"{"event_id":"MARK","event":{"type":"message","channel":"C7"}}"#),
            "MARK message C7",
        ),
        standard("standard-webhooks", &decoded),
        case(
            "stripe",
            signer.stripe(
                "/hooks/stripe",
                r#"{"id":"MARK","type":"charge.updated","data":{"object":{"payment_intent":"pi_7"}}}"#,
            ),
            "MARK charge.updated pi_7",
        ),
        timed(
            signed(
                "zoom",
                json!({"event": "meeting.ended", "payload": {"object": {"uuid": "MARK"}}}),
                "X-Zm-Signature",
                |body| format!("v0={}", hex_mac(format!("v0:{time}:{body}"))),
                "# meeting.ended MARK",
            ),
            "X-Zm-Request-Timestamp",
            time,
        ),
    ]
}

fn chosen_fields() -> Vec<Case> {
    let midtrans = json!({
        "order_id": "MARK", "status_code": "200", "gross_amount": "15000.00", "transaction_status": "settlement",
        "signature_key": sha512_hex(&format!("MARK20015000.00{KEY}")),
    });
    let nuvei_checksum = hex::encode(sha256(format!("{KEY}12.50EUR2026-03-01.10:00:0071APPROVEDMARK")));
    let nuvei = [
        ("totalAmount", "12.50"),
        ("currency", "EUR"),
        ("responseTimeStamp", "2026-03-01.10:00:00"),
        ("PPP_TransactionID", "71"),
        ("Status", "APPROVED"),
        ("productId", "MARK"),
        ("transactionType", "Sale"),
        ("advanceResponseChecksum", &nuvei_checksum),
    ];
    let payu_hash = sha512_hex(&format!("1.50|{KEY}|success||||||||||u1|a@example.com|Ann B|Tea|12.50|MARK|K1"));
    let payu = [
        ("additionalCharges", "1.50"),
        ("status", "success"),
        ("udf1", "u1"),
        ("email", "a@example.com"),
        ("firstname", "Ann B"),
        ("productinfo", "Tea"),
        ("amount", "12.50"),
        ("txnid", "MARK"),
        ("key", "K1"),
        ("hash", &payu_hash),
    ];
    let md5 = |body: &str| {
        let digest = <md5::Md5 as md5::Digest>::digest(format!("{body}{KEY}"));
        format!("sender=checkout;signature={};algorithm=MD5;content=DOCUMENT", hex::encode(digest))
    };
    vec![
        case("adyen", adyen(with(adyen_item("CAPTURE"), &[("/originalReference", json!("MARK"))])), "# CAPTURE MARK"),
        case("braintree", braintree("<notification><kind>check</kind><id>7</id></notification>", 0), "# check 7"),
        case("midtrans", post("midtrans", midtrans.to_string()), "# settlement MARK"),
        case("nuvei", post_form("nuvei", &nuvei), "# Sale.APPROVED 71"),
        case(
            "paymob",
            paymob(with(paymob_transaction(), &[("/source_data/sub_type", json!("MARK"))])),
            "# TRANSACTION 83",
        ),
        signed(
            "payu-europe",
            json!({"order": {"orderId": "MARK", "status": "COMPLETED"}}),
            "OpenPayu-Signature",
            md5,
            "# order.COMPLETED MARK",
        ),
        case("payu-india", post_form("payu-india", &payu), "# success MARK"),
        case(
            "twilio",
            twilio(SHA1, "/hooks/twilio", URL, &[("MessageSid", "MARK"), ("MessageStatus", "sent")]),
            "# sent MARK",
        )
        .with(format!("signed_url = '{URL}'")),
    ]
}

fn public_keys() -> Vec<Case> {
    let time = now();
    let date = jiff::Timestamp::from_second(time as i64).unwrap();
    let rsa_base64 = |text: &str| base64(rsa(&RSA_PKCS1_SHA256, text));
    let alipay_sign =
        rsa_base64("app_id=A1&notify_id=MARK&out_trade_no=7&subject=茶 & more&trade_status=TRADE_SUCCESS");
    let alipay = [
        ("trade_status", "TRADE_SUCCESS"),
        ("notify_id", "MARK"),
        ("sign_type", "RSA2"),
        ("sign", &alipay_sign),
        ("app_id", "A1"),
        ("subject", "茶 & more"),
        ("out_trade_no", "7"),
    ];
    let antom = |body: &str| {
        let signature = rsa_base64(&format!("POST /hooks/antom\nC1.{date}.{body}"));
        format!("algorithm=RSA256,keyVersion=1,{}", form(&[("signature", &signature)]))
    };
    let antom = signed(
        "antom",
        json!({"notifyType": "PAYMENT_RESULT", "paymentId": "MARK"}),
        "Signature",
        antom,
        "# PAYMENT_RESULT MARK",
    );
    let paypal = |body: &str| rsa_base64(&format!("T1|{date}|W1|{}", crc32fast::hash(body.as_bytes())));
    let paypal = signed(
        "paypal",
        json!({"id": "MARK", "event_type": "A.B", "resource": {"id": "7"}}),
        "PayPal-Transmission-Sig",
        paypal,
        "MARK A.B 7",
    );
    let resource = json!({
        "ciphertext": base64(encrypt(AES_KEY.as_bytes(), b"twelve bytes", "transaction", r#"{"out_trade_no":"7"}"#)),
        "nonce": "twelve bytes", "associated_data": "transaction",
    });
    let wechat = signed(
        "wechat-pay",
        json!({"id": "MARK", "event_type": "TRANSACTION.SUCCESS", "resource": resource}),
        "Wechatpay-Signature",
        |body| rsa_base64(&format!("{time}\nN1\n{body}\n")),
        "MARK TRANSACTION.SUCCESS 7",
    );
    let detached = |body: &str| {
        let token = jws(json!({"alg": "RS512"}), body, |text| rsa(&RSA_PKCS1_SHA512, text));
        format!("{}..{}", token.split('.').next().unwrap(), token.rsplit('.').next().unwrap())
    };
    let purchase =
        base64(json!({"subscriptionNotification": {"notificationType": 2, "purchaseToken": "7"}}).to_string());
    let google_claims = json!({"iss": "accounts.google.com", "aud": URL, "email": "push@example.com", "email_verified": true, "exp": time + 60});
    let mut by_rsa = vec![
        case("alipay", post_form("alipay", &alipay), "MARK TRADE_SUCCESS 7").with("app_id = 'A1'"),
        timed(timed(antom, "Client-Id", "C1"), "Request-Time", date).with("client_id = 'C1'"),
        signed(
            "fireblocks",
            json!({"id": "MARK", "workspaceId": "W1", "eventType": "a.b", "resourceId": "7"}),
            "Fireblocks-Webhook-Signature",
            detached,
            "MARK a.b 7",
        )
        .with("workspace_id = 'W1'"),
        signed(
            "google-play",
            json!({"message": {"messageId": "1", "data": purchase}}),
            "Authorization",
            |_| format!("Bearer {}", rs256("k1", &google_claims)),
            "1 subscription.2 7",
        )
        .with(format!("audience = '{URL}'\nservice_account = 'push@example.com'")),
        timed(timed(paypal, "PayPal-Transmission-Id", "T1"), "PayPal-Transmission-Time", date)
            .with("webhook_id = 'W1'"),
        timed(timed(wechat, "Wechatpay-Nonce", "N1"), "Wechatpay-Timestamp", time)
            .with(format!("decryption_keys = ['{AES_KEY}']")),
        case("wise", wise(r#"{"event_type":"a#b","data":{"occurred_at":"MARK","resource":{"id":7}}}"#), "# a#b 7"),
    ];
    by_rsa.iter_mut().for_each(|case| case.secret = RSA_PUBLIC_KEY.into());

    let discord_key = Ed25519KeyPair::from_seed_unchecked(&[5; 32]).unwrap();
    let discord = |body: &str| hex::encode(discord_key.sign(format!("{time}{body}").as_bytes()));
    let discord = signed(
        "discord",
        json!({"type": 1, "event": {"type": "ENTITLEMENT_CREATE", "data": {"user_id": "MARK"}}}),
        "X-Signature-Ed25519",
        discord,
        "# ENTITLEMENT_CREATE MARK",
    );
    let sendgrid = |body: &str| base64(ecdsa_der(&format!("{time}{body}")));
    let sendgrid = signed(
        "sendgrid",
        json!([{"sg_event_id": "MARK", "event": "open", "sg_message_id": "7"}]),
        "X-Twilio-Email-Event-Webhook-Signature",
        sendgrid,
        "MARK open 7",
    );
    let transaction = es256(json!({}), &json!({"originalTransactionId": "7"}));
    let notification = json!({
        "notificationUUID": "n1", "notificationType": "DID_RENEW", "subtype": "BILLING_RECOVERY", "signedDate": time * 1000,
        "data": {"bundleId": "com.example", "environment": "Production", "signedTransactionInfo": transaction},
    });
    let apple = post("apple", json!({"signedPayload": es256(json!({}), &notification)}).to_string());
    by_rsa.extend([
        case("apple", apple, "n1 DID_RENEW.BILLING_RECOVERY 7")
            .keyed_by(ecdsa_public_key())
            .with("bundle_id = 'com.example'"),
        timed(discord, "X-Signature-Timestamp", time).keyed_by(hex::encode(discord_key.public_key())),
        timed(sendgrid, "X-Twilio-Email-Event-Webhook-Timestamp", time).keyed_by(ecdsa_public_key()),
    ]);
    by_rsa
}

fn tokens_and_ciphers() -> Vec<Case> {
    let sealed = encrypt(
        &hex::decode(KEY).unwrap(),
        &[3; 12],
        "",
        r#"{"type":"PAYMENT","payload":{"id":"7","paymentType":"DB"}}"#,
    );
    let (ciphertext, tag) = sealed.split_at(sealed.len() - 16);
    let hyperpay = post("hyperpay", hex::encode_upper(ciphertext))
        .header("X-Initialization-Vector", hex::encode_upper([3; 12]))
        .header("X-Authentication-Tag", hex::encode_upper(tag));
    let token = jws(json!({"alg": "HS256"}), &json!({"iss": "Tamara", "exp": now() + 900}).to_string(), |text| {
        mac(SHA256, KEY, text)
    });
    let tamara = Request::post(
        &format!("/hooks/tamara?tamaraToken={token}"),
        r#"{"order_id":"7","event_type":"order_approved"}"#,
    );
    let moyasar = json!({"id": "e1", "type": "payment_paid", "secret_token": KEY, "data": {"id": "7"}});
    vec![
        signed(
            "chargebee",
            json!({"id": "ev_1", "event_type": "invoice_updated", "content": {"invoice": {"id": "7"}}}),
            "Authorization",
            |_| format!("Basic {}", base64(LOGIN)),
            "ev_1 invoice_updated 7",
        )
        .keyed_by(LOGIN),
        case("hyperpay", hyperpay, "# PAYMENT.DB 7"),
        case("moyasar", post("moyasar", moyasar.to_string()), "e1 payment_paid 7"),
        signed(
            "phonepe",
            json!({"event": "pg.refund.completed", "payload": {"originalMerchantOrderId": "7"}}),
            "Authorization",
            |_| hex::encode(sha256(LOGIN)),
            "# pg.refund.completed 7",
        )
        .keyed_by(LOGIN),
        case("tamara", tamara, "# order_approved 7"),
        signed("xendit", json!({"id": "7", "status": "PAID"}), "X-Callback-Token", |_| KEY.into(), "# PAID 7"),
    ]
}

fn cases() -> Vec<Case> {
    let groups = [hmacs_of_the_body(), hmacs_with_a_time(), chosen_fields(), public_keys(), tokens_and_ciphers()];
    let mut cases = Vec::from_iter(groups.into_iter().flatten());
    cases.sort_by_key(|case| case.provider);
    cases
}

fn start(cases: &[Case], secret_of: impl Fn(&Case) -> String) -> Server {
    Server::start(&String::from_iter(
        cases.iter().map(|case| preset_with(case.provider, &secret_of(case), &case.settings)),
    ))
}

#[test]
fn each_is_stored_once_with_its_id_type_and_ordering_key_and_is_refused_if_altered() {
    let cases = cases();
    assert_eq!(
        Vec::from_iter(cases.iter().map(|case| case.provider)),
        Vec::from_iter(hooklog::provider::preset_names())
    );
    let server = start(&cases, |case| case.secret.clone());
    for Case { provider, request, expected, .. } in &cases {
        for _ in 0..if expected.starts_with('-') { 1 } else { 2 } {
            let reply = server.send(request);
            assert!(matches!(reply.status, 200 | 204), "{provider}: {}", reply.text());
        }
        let altered = String::from_utf8_lossy(&request.body).replace("MARK", "MASK").into_bytes();
        if altered != request.body {
            let verdict = server.send(&Request { body: altered, ..request.clone() }).verdict();
            assert_eq!(verdict, "401 signature_mismatch", "{provider}");
        }
    }
    let events = server.events();
    assert_eq!(events.len(), cases.len());
    for (event, case) in events.iter().zip(&cases) {
        let shown = ["id", "type", "ordering_key"].map(|name| event[name].as_str().unwrap_or("-"));
        let shown = shown.map(|text| if text.starts_with("sha256:") { "#" } else { text });
        assert_eq!(shown.join(" "), case.expected, "{}", case.provider);
    }
    let stored = server.run(&["read"]).success();
    for secret in [KEY, &base64(LOGIN), &hex::encode(sha256(LOGIN)), "tamaraToken=e", "Bearer "] {
        assert!(!stored.contains(secret), "{secret}");
    }
}

#[test]
fn each_is_refused_under_another_secret_and_no_reject_keeps_a_token() {
    let cases = Vec::from_iter(cases().into_iter().filter(|case| [KEY, LOGIN].contains(&&*case.secret)));
    let server = start(&cases, |case| case.secret.replace(['0', 'g'], "1"));
    for case in &cases {
        assert_eq!(server.send(&case.request).verdict(), "401 signature_mismatch", "{}", case.provider);
    }
    let kept = || server.status()["sources"].as_array().unwrap().iter().all(|source| source["rejects"]["kept"] == 1);
    wait_until("every reject is kept", kept);
    for (path, bytes) in crate::fsck::files(&server.data_dir().join("rejects")) {
        let text = String::from_utf8_lossy(&bytes);
        assert!(
            [KEY, &base64(LOGIN), "tamaraToken=e"].iter().all(|secret| !text.contains(secret)),
            "{}",
            path.display()
        );
    }
}

#[test]
fn readers_get_the_plain_text_of_an_encrypted_event_and_a_wrong_key_opens_nothing() {
    let cases = Vec::from_iter(cases().into_iter().filter(|case| matches!(case.provider, "hyperpay" | "wechat-pay")));
    let server = start(&cases, |case| case.secret.clone());
    server.edit_config("thirty-two", "thirty-one");
    server.run(&["reload"]).success();
    assert_eq!(server.send(&cases[1].request).verdict(), "401 signature_mismatch");
    server.write("request", cases[1].request.bytes());
    assert_contains(
        server.run(&["explain", "wechat-pay", "--request", "request"]).stdout,
        "no key in `decryption_keys`",
    );

    server.edit_config("thirty-one", "thirty-two");
    server.run(&["reload"]).success();
    cases.iter().for_each(|case| _ = server.send(&case.request));
    let bodies =
        Vec::from_iter(server.events().iter().map(|event| serde_json::from_slice::<Value>(&body_of(event)).unwrap()));
    assert_eq!(bodies[0]["payload"]["id"], "7");
    assert_eq!(bodies[1]["resource"]["plaintext"], json!({"out_trade_no": "7"}));
}

#[test]
fn another_customers_event_is_refused_although_its_signature_holds() {
    for (provider, ours, theirs) in [
        ("alipay", "A1", "A2"),
        ("antom", "C1", "C2"),
        ("apple", "com.example", "com.other"),
        ("fireblocks", "W1", "W2"),
        ("google-play", "push@", "other@"),
        ("google-play", "/in", "/other"),
    ] {
        let case = cases().into_iter().find(|case| case.provider == provider).unwrap();
        let site = Site::new(&preset_with(provider, &case.secret, &case.settings.replace(ours, theirs)));
        site.write("request", case.request.bytes());
        assert_contains(site.run(&["explain", provider, "--request", "request"]).stdout, "another customer's");
        assert_contains(
            Site::new(&preset_with(provider, &case.secret, "")).run(&["check"]).failure(),
            "each event is yours",
        );
    }
}

#[test]
fn a_pending_midtrans_payment_cannot_claim_to_be_paid() {
    let server = Server::start(&preset("midtrans"));
    let statuses = [("settlement", "accept"), ("capture", "accept"), ("capture", "challenge"), ("pending", "accept")];
    let sent = statuses.map(|(status, fraud_status)| {
        let body = json!({
            "order_id": "o-7", "status_code": "201", "gross_amount": "15000.00", "transaction_status": status,
            "fraud_status": fraud_status, "signature_key": sha512_hex(&format!("o-720115000.00{KEY}")),
        });
        post("midtrans", body.to_string())
    });
    assert_eq!(verdicts(&server, &sent), ["401 signature_mismatch", "401 signature_mismatch", "accepted", "accepted"]);
}

#[test]
fn a_subscription_that_changes_twice_in_the_same_way_is_two_events() {
    let antom_source = preset_with("antom", RSA_PUBLIC_KEY, "client_id = 'C1'");
    let server = Server::start(&(preset_with("phonepe", LOGIN, "") + &antom_source));
    let phonepe = |name: &str, kind: &str| {
        let body = json!({name: kind, "payload": {"subscriptionId": "S7", "pauseStartDate": null}});
        post("phonepe", body.to_string()).header("Authorization", hex::encode(sha256(LOGIN)))
    };
    let change = r#"{"subscriptionId":"S7","subscriptionNotificationType":"CHANGE"}"#;
    let signature = base64(rsa(&RSA_PKCS1_SHA256, format!("POST /hooks/antom\nC1.T1.{change}")));
    let antom = post("antom", change).header("Client-Id", "C1").header("Request-Time", "T1");
    let antom = antom.header("Signature", form(&[("signature", &signature)]));
    for (request, copies) in [
        (phonepe("event", "subscription.unpaused"), 2),
        (phonepe("type", "SUBSCRIPTION_PAUSED"), 2),
        (phonepe("event", "subscription.revoked"), 1),
        (antom, 2),
    ] {
        let before = server.events().len();
        assert_eq!([server.send(&request).status, server.send(&request).status], [200, 200]);
        assert_eq!(server.events().len() - before, copies, "{}", String::from_utf8_lossy(&request.body));
    }
    assert!(field_of_each(&server, "ordering_key").iter().all(|key| key == "S7"));
}
