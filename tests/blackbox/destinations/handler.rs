//! An HTTP handler that records what it gets and answers as a test says.

use crate::support::*;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Instant;

/// Returns the status line's end and any headers, as [`status`] does, or `None` to leave the request unanswered.
type Script = dyn Fn(&Received) -> Option<String> + Send + Sync;

pub struct Handler {
    pub url: String,
    address: SocketAddr,
    shared: Arc<Shared>,
}

struct Shared {
    script: Box<Script>,
    received: Mutex<Vec<Received>>,
    is_closed: AtomicBool,
}

#[derive(Clone, Debug)]
pub struct Received {
    pub request: Request,
    pub at: Instant,
    pub was_accepted: bool,
}

pub fn status(code: u16) -> Option<String> {
    Some(format!("{code} X"))
}

impl Handler {
    pub fn accepting() -> Self {
        Self::start(|_| status(200))
    }

    pub fn start(script: impl Fn(&Received) -> Option<String> + Send + Sync + 'static) -> Self {
        Self::start_on(0, script)
    }

    pub fn start_on(port: u16, script: impl Fn(&Received) -> Option<String> + Send + Sync + 'static) -> Self {
        Self::start_over(port, |socket| socket, script)
    }

    /// `wrap` may add TLS.
    pub fn start_over<S: Read + Write + Send + 'static>(
        port: u16,
        wrap: impl Fn(TcpStream) -> S + Send + 'static,
        script: impl Fn(&Received) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
        let address = listener.local_addr().unwrap();
        let shared = Arc::new(Shared { script: Box::new(script), received: Mutex::default(), is_closed: false.into() });
        let serving = shared.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming().take_while(|_| !serving.is_closed.load(SeqCst)) {
                let socket = wrap(socket.unwrap());
                let shared = serving.clone();
                std::thread::spawn(move || serve(BufReader::new(socket), &shared));
            }
        });
        Self { url: format!("http://{address}/in"), address, shared }
    }

    /// In the order in which they were answered.
    pub fn received(&self) -> Vec<Received> {
        self.shared.received.lock().unwrap().clone()
    }

    pub fn attempts(&self, id: &str) -> Vec<Received> {
        self.received().into_iter().filter(|received| received.id() == id).collect()
    }

    pub fn accepted_ids(&self) -> Vec<String> {
        self.received().iter().filter(|received| received.was_accepted).map(|received| received.id().into()).collect()
    }

    pub fn sorted_ids(&self) -> Vec<String> {
        let mut ids = self.accepted_ids();
        ids.sort_by_key(|id| (id.len(), id.clone()));
        ids
    }
}

impl Drop for Handler {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, SeqCst);
        _ = TcpStream::connect(self.address);
    }
}

impl Received {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.request.headers.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_str())
    }

    pub fn id(&self) -> &str {
        self.header("hooklog-id").unwrap_or_default()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.request.body).unwrap()
    }
}

fn serve(mut socket: BufReader<impl Read + Write>, shared: &Shared) -> io::Result<()> {
    loop {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            if socket.read_until(b'\n', &mut head)? == 0 {
                return Ok(());
            }
        }
        let mut headers = [httparse::EMPTY_HEADER; 128];
        let mut parsed = httparse::Request::new(&mut headers);
        parsed.parse(&head).unwrap();
        let owned =
            |header: &httparse::Header| (header.name.to_lowercase(), String::from_utf8_lossy(header.value).into());
        let method = parsed.method.unwrap().into();
        let target = parsed.path.unwrap().into();
        let request = Request { method, target, headers: parsed.headers.iter().map(owned).collect(), body: vec![] };
        let mut received = Received { request, at: Instant::now(), was_accepted: false };
        received.request.body = vec![0; received.header("content-length").map_or(0, |length| length.parse().unwrap())];
        socket.read_exact(&mut received.request.body)?;

        let answer = (shared.script)(&received);
        received.was_accepted = answer.as_ref().is_some_and(|answer| answer.starts_with('2'));
        shared.received.lock().unwrap().push(received);
        if let Some(answer) = answer {
            socket.get_mut().write_all(format!("HTTP/1.1 {answer}\r\nContent-Length: 7\r\n\r\nprivate").as_bytes())?;
        }
    }
}
