//! Providers' deliveries, each signed here as its provider documents it and without hooklog's own engine.

mod altered;
mod costs;
mod genuine;
mod handshakes;
mod identities;
mod presets;
mod recurring;
mod rejects;
mod tokens;
mod upgrade;

use crate::support::*;
use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac::{self, HMAC_SHA1_FOR_LEGACY_USE_ONLY as SHA1, HMAC_SHA256 as SHA256, HMAC_SHA512 as SHA512};
use ring::signature::{RSA_PKCS1_SHA256, RsaEncoding, RsaKeyPair};
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};

/// Valid as text, hex and base64.
const KEY: &str = "00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff";
const RSA_PUBLIC_KEY: &str = include_str!("../../keys/signer.pub");
const FORM: &str = "application/x-www-form-urlencoded";

/// A source that is named for its provider, with further keys.
fn preset_with(provider: &str, secret: &str, more: &str) -> String {
    format!("[sources.{provider}]\nprovider = '{provider}'\nsecrets = [{}]\n{more}\n", json!(secret))
}

fn preset(provider: &str) -> String {
    preset_with(provider, KEY, "")
}

fn post(provider: &str, body: impl AsRef<[u8]>) -> Request {
    Request::post(&format!("/hooks/{provider}"), body)
}

fn mac(algorithm: hmac::Algorithm, key: impl AsRef<[u8]>, text: impl AsRef<[u8]>) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(algorithm, key.as_ref()), text.as_ref()).as_ref().into()
}

fn hex_mac(text: impl AsRef<[u8]>) -> String {
    hex::encode(mac(SHA256, KEY, text))
}

fn base64_mac(text: impl AsRef<[u8]>) -> String {
    base64(mac(SHA256, KEY, text))
}

fn base64(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

fn hash(algorithm: &'static ring::digest::Algorithm, text: impl AsRef<[u8]>) -> Vec<u8> {
    ring::digest::digest(algorithm, text.as_ref()).as_ref().into()
}

fn sha256(text: impl AsRef<[u8]>) -> Vec<u8> {
    hash(&ring::digest::SHA256, text)
}

fn rsa_key() -> RsaKeyPair {
    let key = PrivateKeyDer::from_pem_slice(include_bytes!("../../keys/signer.key")).unwrap();
    RsaKeyPair::from_pkcs8(key.secret_der()).unwrap()
}

fn rsa(padding: &'static dyn RsaEncoding, text: impl AsRef<[u8]>) -> Vec<u8> {
    let mut signature = vec![0; 256];
    rsa_key().sign(padding, &ring::rand::SystemRandom::new(), text.as_ref(), &mut signature).unwrap();
    signature
}

fn form(fields: &[(&str, &str)]) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish()
}

/// A value as a provider signs it: a string's content, and nothing for an absent one.
fn text_at(value: &Value, pointer: &str) -> String {
    match value.pointer(pointer) {
        None | Some(Value::Null) => String::new(),
        Some(Value::String(text)) => text.clone(),
        Some(other) => other.to_string(),
    }
}

/// The value with these members replaced or added.
fn with(mut value: Value, changes: &[(&str, Value)]) -> Value {
    for (pointer, new) in changes {
        *pointer.split('/').skip(1).fold(&mut value, |value, name| &mut value[name]) = new.clone();
    }
    value
}

fn verdicts(server: &Server, requests: &[Request]) -> Vec<String> {
    requests.iter().map(|request| server.send(request).verdict()).collect()
}

fn field_of_each(server: &Server, name: &str) -> Vec<Value> {
    server.events().iter().map(|event| event[name].clone()).collect()
}

fn adyen_item(code: &str) -> Value {
    json!({
        "amount": {"currency": "EUR", "value": 1250}, "eventCode": code, "eventDate": "2026-03-01T10:00:00+01:00",
        "merchantAccountCode": "Shop", "merchantReference": "cart:7", "pspReference": "PSP7", "success": "true",
    })
}

fn adyen_signature(key: &str, item: &Value) -> Value {
    let fields = "pspReference originalReference merchantAccountCode merchantReference amount/value amount/currency \
                  eventCode success";
    let signed = Vec::from_iter(fields.split(' ').map(|name| text_at(item, &format!("/{name}")))).join(":");
    base64(mac(SHA256, hex::decode(key).unwrap(), signed)).into()
}

fn adyen_with(item: Value, signature: Value) -> Request {
    let item = with(item, &[("/additionalData/hmacSignature", signature)]);
    post("adyen", json!({"live": "false", "notificationItems": [{"NotificationRequestItem": item}]}).to_string())
}

fn adyen(item: Value) -> Request {
    let signature = adyen_signature(KEY, &item);
    adyen_with(item, signature)
}

fn adyen_platform(body: &str) -> Request {
    post("adyen", body).header("HmacSignature", base64(mac(SHA256, hex::decode(KEY).unwrap(), body)))
}

fn braintree(xml: &str, other_keys: usize) -> Request {
    let payload = base64(xml) + "\n";
    let signature = mac(SHA1, hash(&ring::digest::SHA1_FOR_LEGACY_USE_ONLY, KEY), &payload);
    let others = String::from_iter((0..other_keys).map(|number| format!("key{number}|{}&", "0".repeat(40))));
    let list = format!("{others}own|{}", hex::encode(signature));
    post("braintree", form(&[("bt_signature", &list), ("bt_payload", &payload)])).header("Content-Type", FORM)
}

fn flutterwave(body: &str) -> Request {
    post("flutterwave", body).header("Flutterwave-Signature", base64_mac(body))
}

fn github(id: &str, body: &str) -> Request {
    Signer { secret: KEY, time: 0 }.github("/hooks/github", id, body)
}

fn shopify(id: &str, body: &str) -> Request {
    Signer { secret: KEY, time: 0 }.shopify("/hooks/shopify", id, body)
}

fn mercadopago(kind: &str, action: &str, time: u64) -> Request {
    let body = json!({"id": 5, "type": kind, "action": action, "data": {"id": "77"}}).to_string();
    Request::post(&format!("/hooks/mercadopago?data.id=77&type={kind}"), body)
        .header("X-Request-Id", "req-1")
        .header("X-Signature", format!("ts={time},v1={}", hex_mac(format!("id:77;request-id:req-1;ts:{time};"))))
}

fn paymob_transaction() -> Value {
    json!({
        "amount_cents": 4500, "created_at": "2026-03-01T10:00:00.123456", "currency": "EGP", "error_occured": false,
        "has_parent_transaction": false, "id": 61, "integration_id": 72, "is_3d_secure": true, "is_auth": false,
        "is_capture": false, "is_refunded": false, "is_standalone_payment": true, "is_voided": false,
        "order": {"id": 83}, "owner": 94, "pending": true, "success": false,
        "source_data": {"pan": "1111", "sub_type": "Visa", "type": "card"},
    })
}

/// The callback `sent`, with the signature of the transaction `signed`.
fn paymob_with(sent: Value, signed: &Value) -> Request {
    let fields = "amount_cents created_at currency error_occured has_parent_transaction id integration_id is_3d_secure \
                  is_auth is_capture is_refunded is_standalone_payment is_voided order/id owner pending \
                  source_data/pan source_data/sub_type source_data/type success";
    let text = String::from_iter(fields.split(' ').map(|name| text_at(signed, &format!("/{name}"))));
    Request::post(&format!("/hooks/paymob?hmac={}", hex::encode(mac(SHA512, KEY, text))), sent.to_string())
}

fn paymob(transaction: Value) -> Request {
    paymob_with(json!({"type": "TRANSACTION", "obj": transaction}), &transaction)
}

fn paystack(body: &str) -> Request {
    post("paystack", body).header("X-Paystack-Signature", hex::encode(mac(SHA512, KEY, body)))
}

fn razorpay(id: &str, body: &str) -> Request {
    post("razorpay", body).header("X-Razorpay-Signature", hex_mac(body)).header("X-Razorpay-Event-Id", id)
}

fn standard_webhook(source: &str, sign: impl Fn(&str) -> String) -> Request {
    let body = r#"{"type":"order.paid","data":{"id":"ord_1"}}"#;
    let time = now();
    post(source, body)
        .header("Webhook-Id", "msg_1")
        .header("Webhook-Timestamp", time)
        .header("Webhook-Signature", sign(&format!("msg_1.{time}.{body}")))
}

/// `fields` must be sorted.
fn twilio(algorithm: hmac::Algorithm, target: &str, signed_url: &str, fields: &[(&str, &str)]) -> Request {
    let signed = fields.iter().fold(signed_url.to_owned(), |text, (name, value)| text + name + value);
    let signature = base64(mac(algorithm, KEY, signed));
    Request::post(target, form(fields)).header("Content-Type", FORM).header("X-Twilio-Signature", signature)
}

fn wise(body: &str) -> Request {
    post("wise", body).header("X-Signature-SHA256", base64(rsa(&RSA_PKCS1_SHA256, body)))
}

fn custom_source(identity: &str) -> String {
    preset_with("custom", KEY, &format!("signature = 'header:X-Signature'\nsigned = '{{body}}'\nidentity = {identity}"))
}

fn custom(body: &str) -> Request {
    post("custom", body).header("X-Signature", hex_mac(body))
}

/// These sources, and a destination that pushes their events to a handler in order.
fn pushing_to(url: &str, sources: &str) -> String {
    format!("{sources}[destinations.app]\nurl = '{url}'\nsecret = 'whsec_c2VjcmV0'\nconcurrency = 1\n")
}
