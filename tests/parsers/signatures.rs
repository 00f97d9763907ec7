//! The input is an edit to a genuine delivery: the provider, the header, where to cut, how much, and what to put there.

use super::providers::{NOW_MS, VERIFIERS, examine, sample};
use fastrand::Rng;
use hooklog::http::OwnedRequest;
use std::sync::LazyLock;

struct Case {
    genuine: OwnedRequest,
    /// The same signature on another event's body, if the scheme can tell.
    forged_body: Option<Vec<u8>>,
}

static CASES: LazyLock<Vec<Case>> = LazyLock::new(|| {
    let cases = VERIFIERS.iter().map(|verifier| {
        let mut genuine = sample(verifier, "evt_1");
        verifier.signer().sign(&mut genuine, NOW_MS).unwrap();
        assert!(examine(verifier, &genuine).is_ok());
        let forged = OwnedRequest { body: sample(verifier, "evt_2").body, ..genuine.clone() };
        Case { forged_body: examine(verifier, &forged).is_err().then_some(forged.body), genuine }
    });
    cases.collect()
});

pub fn check(input: &[u8]) {
    let &[provider, place, at, cut, ref text @ ..] = input else { return };
    let provider = usize::from(provider) % CASES.len();
    let verifier = &VERIFIERS[provider];
    let case = &CASES[provider];
    let edit = |old: &[u8]| {
        let at = old.len().min(at.into());
        [&old[..at], text, &old[old.len().min(at + usize::from(cut))..]].concat()
    };
    let mut request = case.genuine.clone();
    // Signatures come last, and some are in the query. The top bit repeats the header instead of changing it.
    match request.headers.iter_mut().nth_back(usize::from(place % 4)) {
        Some((name, value)) if place >= 128 => {
            let repeated = (name.clone(), edit(value));
            request.headers.insert(0, repeated);
        }
        Some((_, value)) => *value = edit(value),
        None => request.target = String::from_utf8_lossy(&edit(request.target.as_bytes())).into(),
    }
    _ = examine(verifier, &request);
    if let Some(body) = &case.forged_body {
        request.body.clone_from(body);
        assert!(examine(verifier, &request).is_err(), "{}: {request:?}", verifier.provider());
    }
}

pub fn example(rng: &mut Rng) -> Vec<u8> {
    let words = [",", ";", " ", "=", "t=", "ts=", "v1=", "v1,", "v1a,", "h1=", "sha256=", "-", "9223372036854775807"];
    let mut input = vec![rng.u8(..), rng.u8(..2) | rng.u8(..2) << 7, rng.u8(..90), rng.u8(..3).pow(5)];
    for _ in 0..rng.usize(..6) {
        let signature = "0a".repeat(rng.choice([20, 32, 43, 64]).unwrap());
        input.extend(if rng.u8(..4) == 0 { &signature } else { rng.choice(words).unwrap() }.bytes());
    }
    input
}
