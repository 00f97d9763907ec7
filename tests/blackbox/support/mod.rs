//! What every test shares. Nothing here uses hooklog's own code.
//!
//! ```ignore
//! let mut server = Server::start(&source("billing", "stripe"));
//! assert_eq!(server.send(&stripe("/hooks/billing", event("evt_1"))).verdict(), "accepted");
//! server.kill();
//! server.restart();
//! assert_eq!(server.events()[0]["id"], "evt_1");
//! ```
#![allow(dead_code, unused_imports, reason = "a toolbox")]

mod client;
mod process;
mod server;
mod signing;
mod site;

pub use client::{Connection, Request, Response};
pub use process::{Finished, Process};
pub use rustix::process::Signal;
pub use serde_json::{Value, json};
pub use server::Server;
pub use signing::*;
pub use site::{Site, body_of, source};

use std::time::{Duration, Instant};

/// How long anything may take on a slow, busy machine before a test gives up.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `probe` has a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    let mut pause = Duration::from_millis(1);
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(50));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Takes bytes or text on the left, and shows it on failure.
#[track_caller]
pub fn assert_contains(text: impl AsRef<[u8]>, part: &str) {
    let text = String::from_utf8_lossy(text.as_ref());
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
