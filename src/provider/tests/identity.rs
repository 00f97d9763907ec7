//! Distinct events get distinct ids, and retries do not.

use super::*;

fn stripe_id(body: impl AsRef<[u8]>) -> String {
    let stripe = verifier("stripe");
    id_of(&stripe, &signed(&stripe, &[], body)).unwrap()
}

#[test]
fn the_id_is_the_one_at_the_top() {
    for (body, id) in [
        (&br#"{"data":{"id":"inner","s":"}\"]\\"},"list":[{"id":1}],"id":"outer"}"#[..], "outer"),
        (br#"{"id":123456789012345678901234567890}"#, "123456789012345678901234567890"),
        (br#"{"\u0069d" : "\u00e9"}"#, "é"),
        (b"\xEF\xBB\xBF\n{\"id\":\"a\",\"x\":\"\xFF\"}", "a"),
    ] {
        assert_eq!(stripe_id(body), id);
    }
    assert_eq!(stripe_id(format!(r#"{{"deep":{}{},"id":"a"}}"#, "[".repeat(100_000), "]".repeat(100_000))), "a");
}

#[test]
fn a_body_with_no_usable_id_is_keyed_by_its_hash() {
    let ids = [r#""""#, "null", "true", "{}", "[1]", r#""\ud800""#].map(|id| format!(r#"{{"id":{id}}}"#));
    for body in
        ids.iter().map(String::as_str).chain(["", "text", r#"{"data":{"id":1}}"#, r#"[{"id":1}]"#, r#"{"id":12"#])
    {
        assert_eq!(stripe_id(body), format!("sha256:{}", hex::encode(digest::sha256(&[body.as_bytes()]))), "{body}");
    }
}

#[test]
fn no_id_can_pass_for_another_event() {
    let with_id = |id: &str| stripe_id(serde_json::json!({ "id": id }).to_string());
    let long = "x".repeat(100_000);
    let mut ids = vec![stripe_id("text"), with_id(&format!("{long}1")), with_id(&format!("{long}2")), with_id("a\0")];
    ids.extend([with_id(&ids[0]), with_id(&ids[1]), stripe_id(b"{\"id\":\"\xFE\"}"), stripe_id(b"{\"id\":\"\xFF\"}")]);
    assert!(ids.iter().all(|id| id.len() < 100 && !id.contains('\0')));
    assert_eq!(std::collections::HashSet::<_>::from_iter(&ids).len(), ids.len());
}

#[test]
fn signed_bytes_are_indexed_exactly_where_the_signature_does_not_cover_the_identity() {
    let indexed = preset_names().filter(|name| {
        let verifier = verifier(name);
        found(&verifier, &signed_sample(&verifier, "one")).items().all(|item| item.signed_digest.is_some())
    });
    let expected = "adyen alipay coinbase-business dlocal github mercadopago midtrans modern-treasury nuvei paymob paypal payu-india revolut \
                    shopify twilio woocommerce";
    assert_eq!(Vec::from_iter(indexed).join(" "), expected);
}

#[test]
fn each_item_of_a_batch_is_an_event() {
    let gocardless = verifier("gocardless");
    let events = |body: &str| {
        let found = found(&gocardless, &signed(&gocardless, &[], body));
        Vec::from_iter(found.items().map(|item| (item.id.unwrap()[..3].to_owned(), body[item.body].to_owned())))
    };
    let items = [("EV1", r#"{"id":"EV1"}"#), ("EV2", r#"{"id":"EV2"}"#), ("sha", "7")];
    assert_eq!(
        events(r#"{"events":[ {"id":"EV1"} , {"id":"EV2"},7]}"#),
        items.map(|(id, body)| (id.into(), body.into()))
    );
    for whole in [r#"{"events":[]}"#, r#"{"events":{"id":"EV1"}}"#, r#"{"events":[{"id":"EV1"} {"id":"EV2"}]}"#] {
        assert_eq!(events(whole), [("sha".into(), whole.into())]);
    }
}

#[test]
fn a_field_that_changes_between_attempts_does_not_count() {
    let adyen = verifier("adyen");
    let id = |item: &str| {
        let body = format!(r#"{{"notificationItems":[{{"NotificationRequestItem":{item}}}]}}"#);
        id_of(&adyen, &signed(&adyen, &[], body))
    };
    let first = id(r#"{"pspReference":"1","eventDate":"a","more":{"eventDate":"a","list":[1,2]}}"#);
    assert_eq!(first, id(r#"{ "more": {"list": [1, 2], "eventDate": "a"}, "eventDate": "b", "pspReference": "1" }"#));
    assert_ne!(first, id(r#"{"pspReference":"1","eventDate":"a","more":{"eventDate":"b","list":[1,2]}}"#));
    assert_ne!(first, id(r#"{"pspReference":"1","eventDate":"a","more":{"eventDate":"a","list":[2,1]}}"#));
}

#[test]
fn an_encrypted_event_without_an_identity_repeats_only_the_same_plain_text() {
    let scheme = preset("hyperpay").unwrap().with_identity(&Identity::None).unwrap();
    let hyperpay = Verifier::new(scheme, &[secret(SECRET)], options()).unwrap();
    let digest_of =
        |plain: &str| found(&hyperpay, &signed(&hyperpay, &[], plain)).items().next().unwrap().signed_digest;
    // The index of version 0.2.0 holds this form.
    assert_eq!(digest_of("one"), Some(digest::sha256(&[&digest::sha256(&[b"one"])])));
    assert_ne!(digest_of("one"), digest_of("two"));
}
