//! The input is what a connection receives.

use fastrand::Rng;
use hooklog::http::{BufferPool, Decoder, Handler, MAX_HEAD_BYTES, MAX_HEADER_COUNT};
use hooklog::http::{OwnedRequest, Phase, Refusal, ReplyOptions, Request, Response, parse_request};
use std::io::Write;

const MAX_BODY: usize = 2000;

#[derive(Debug, Default, PartialEq)]
struct Seen(Vec<(Result<OwnedRequest, Refusal>, ReplyOptions)>);

impl Handler for Seen {
    type Route = ();

    fn on_head(&mut self, head: &Request) -> Result<((), usize), Refusal> {
        if head.path() == "/missing" { Err(Refusal::UnknownPath) } else { Ok(((), MAX_BODY)) }
    }

    fn on_continue(&mut self) {}

    fn on_request(&mut self, (): (), request: &Request, _: Option<&[u8]>, options: ReplyOptions) {
        assert!(request.body.len() <= MAX_BODY);
        self.0.push((Ok(request.into()), options));
    }

    fn on_refusal(&mut self, refusal: Refusal, options: ReplyOptions) {
        self.0.push((Err(refusal), options));
    }
}

fn decode(stream: &[u8], largest_piece: usize) -> (Seen, Phase) {
    let mut decoder = Decoder::default();
    let mut pool = BufferPool::default();
    let mut seen = Seen::default();
    let mut rng = Rng::with_seed(stream.len() as u64);
    let mut rest = stream;
    while !rest.is_empty() {
        let piece = rest.split_off(..rng.usize(1..=largest_piece).min(rest.len())).unwrap();
        decoder.feed(piece, &mut pool, &mut seen);
        assert!(decoder.buffered_bytes() <= MAX_HEAD_BYTES + MAX_BODY);
    }
    (seen, decoder.phase())
}

pub fn check(input: &[u8]) {
    _ = (parse_request(input), Response::parse(input));
    // A head that arrives in pieces is judged once it ends, so let the last one end.
    let stream = [input, b"\r\n\r\n"].concat();
    let whole = decode(&stream, usize::MAX);
    assert_eq!(decode(&stream, 1), whole);
    assert_eq!(decode(&stream, 50), whole);

    let (Seen(seen), _) = whole;
    assert!(seen.iter().rev().skip(1).all(|(_, options)| options.keep_alive), "a request was read after the last");
    // Writing adds up to two headers.
    let has_room =
        |request: &OwnedRequest| request.headers.len() + 2 <= MAX_HEADER_COUNT && input.len() < MAX_HEAD_BYTES / 2;
    for request in seen.into_iter().filter_map(|(request, _)| request.ok()).filter(has_room) {
        let mut wire = Vec::new();
        request.write("host", &mut wire);
        let (Seen(again), _) = decode(&wire, usize::MAX);
        let [(Ok(again), _)] = &again[..] else { panic!("{request:?} came back as {again:?}") };
        assert_eq!((&again.method, &again.target, &again.body), (&request.method, &request.target, &request.body));
    }
}

pub fn example(rng: &mut Rng) -> Vec<u8> {
    let mut out = Vec::new();
    for _ in 0..rng.usize(1..4) {
        let line = ["POST /a?b HTTP/1.1", "POST /missing HTTP/1.1", "HEAD http://a/b HTTP/1.1", "POST / HTTP/1.0"];
        let header =
            ["Host: a", "Connection: keep-alive", "connection: te, close", "Expect: 100-continue", "A:\t\u{e9} "];
        write!(out, "{}\r\n{}\r\n", rng.choice(line).unwrap(), rng.choice(header).unwrap()).unwrap();
        let mut body = Vec::from_iter((0..rng.usize(..40)).map(|_| b"\r\n0a\xff"[rng.usize(..5)]));
        if rng.bool() {
            out.extend(b"Content-Encoding: gzip\r\n");
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(&body.repeat(rng.usize(1..80))).unwrap();
            body = encoder.finish().unwrap();
        }
        if rng.bool() {
            write!(out, "Content-Length: {}\r\n\r\n", body.len()).unwrap();
            out.extend(body);
        } else {
            out.extend(b"Transfer-Encoding: chunked\r\n\r\n");
            for chunk in body.chunks(rng.usize(1..40)) {
                write!(out, "{:x}{}\r\n", chunk.len(), rng.choice(["", " ;a=b"]).unwrap()).unwrap();
                out.extend([chunk, b"\r\n"].concat());
            }
            write!(out, "0\r\n{}\r\n", rng.choice(["", "Trailer: a\r\n"]).unwrap()).unwrap();
        }
    }
    out
}
