//! What a shard does with a request: parse it, verify it, and find its id.

use crate::fixture::{self, NOW_MS, USUAL_BYTES};
use criterion::Criterion;
use flate2::{Compression, write::GzEncoder};
use hooklog::http::{BufferPool, Decoder, Handler, Refusal, ReplyOptions, Request};
use hooklog::provider::{Found, Outcome, json_value};
use std::hint::black_box;
use std::io::Write;

/// A usual TCP segment.
const SEGMENT_BYTES: usize = 1448;
const HEX_SECRET: &str = "00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff";

/// Passes each whole request to a closure.
pub struct EachRequest<F>(pub F);

impl<F: FnMut(&Request)> Handler for EachRequest<F> {
    type Route = ();

    fn on_head(&mut self, _: &Request) -> Result<((), usize), Refusal> {
        Ok(((), 1 << 20))
    }

    fn on_continue(&mut self) {}

    fn on_request(&mut self, (): (), request: &Request, _: Option<&[u8]>, _: ReplyOptions) {
        self.0(request);
    }

    fn on_refusal(&mut self, refusal: Refusal, _: ReplyOptions) {
        panic!("{refusal:?}");
    }
}

pub fn http(criterion: &mut Criterion) {
    let body = fixture::event(USUAL_BYTES);
    let mut head = Vec::new();
    fixture::signed(&fixture::verifier("stripe", HEX_SECRET), "evt_1").write_head("localhost", &mut head);
    let wire = |framing: String, body: &[u8]| [&head, framing.as_bytes(), b"\r\n\r\n", body].concat();

    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    gzip.write_all(body.as_bytes()).unwrap();
    let gzip = gzip.finish().unwrap();
    let plain = wire(format!("Content-Length: {}", body.len()), body.as_bytes());
    let chunked =
        wire("Transfer-Encoding: chunked".into(), format!("{:x}\r\n{body}\r\n0\r\n\r\n", body.len()).as_bytes());
    let gzip = wire(format!("Content-Encoding: gzip\r\nContent-Length: {}", gzip.len()), &gzip);

    let mut decoder = Decoder::default();
    let mut pool = BufferPool::default();
    for (name, wire, read_bytes) in [
        ("whole", &plain, usize::MAX),
        ("split", &plain, SEGMENT_BYTES),
        ("chunked", &chunked, usize::MAX),
        ("gzip", &gzip, usize::MAX),
    ] {
        criterion.bench_function(&format!("http/{name}"), |bencher| {
            bencher.iter(|| {
                let mut length = 0;
                let mut handler = EachRequest(|request: &Request| length = request.body.len());
                wire.chunks(read_bytes).for_each(|read| decoder.feed(read, &mut pool, &mut handler));
                assert_eq!(length, body.len());
            });
        });
    }
}

pub fn schemes(criterion: &mut Criterion) {
    for (kind, provider, secret) in [
        ("hmac-sha256", "stripe", HEX_SECRET),
        ("hmac-sha256, unsigned id", "github", HEX_SECRET),
        ("hmac-sha512, body hash", "paystack", HEX_SECRET),
        ("json fields", "adyen", HEX_SECRET),
        ("form fields", "twilio", HEX_SECRET),
        ("token", "flutterwave", HEX_SECRET),
        ("ed25519", "standard-webhooks", "whsk_AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8="),
        ("rsa", "wise", include_str!("../../tests/keys/signer.key")),
    ] {
        let verifier = fixture::verifier(provider, secret);
        let mut found = Found::default();
        fixture::signed(&verifier, "evt_1").with_borrowed(|request| {
            criterion.bench_function(&format!("scheme/{kind}"), |bencher| {
                bencher.iter(|| {
                    assert!(matches!(verifier.examine(request, NOW_MS, &mut found), Outcome::Verified { .. }))
                });
            });
        });
    }
}

pub fn ids(criterion: &mut Criterion) {
    let body = fixture::event(USUAL_BYTES);
    for (name, pointer) in [("first field", "/id"), ("nested field", "/data/object/id"), ("last field", "/type")] {
        criterion.bench_function(&format!("id/{name}"), |bencher| {
            bencher.iter(|| json_value(black_box(body.as_bytes()), pointer).unwrap());
        });
    }
    criterion.bench_function("id/key", |bencher| bencher.iter(|| fixture::key(black_box(u64::MAX))));
}
