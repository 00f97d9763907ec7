//! Upkeep of the index and the log gives way to whatever a sender is waiting for.

use rustix::process::{getpid, getpriority_process, setpriority_process};
use std::time::{Duration, Instant};

/// Leaves a tenth of a saturated core, which is several times what it takes to keep up with that core.
const NICER_BY: i32 = 10;
/// Reading the clock costs as much as a key does.
const KEYS_PER_CLOCK_READ: u32 = 64;
const WORK_BETWEEN_PAUSES: Duration = Duration::from_micros(250);
/// The kernel's timer slack makes it about 50 µs.
const PAUSE: Duration = Duration::from_micros(1);

/// For the calling thread, for good. Only latency is at stake, so a refusal is ignored.
pub fn lower_priority() {
    let _ = getpriority_process(Some(getpid())).and_then(|usual| setpriority_process(None, usual + NICER_BY));
}

/// Leaves the core to other threads now and then, during a long pass over keys.
///
/// A lower priority shrinks a thread's share of a core, but not its time slice. A shard that wakes on the same core
/// would wait for the rest of that slice, which is several milliseconds. A yield would forfeit the whole slice, and so
/// starve the index on a saturated core. A short sleep does neither.
pub(super) struct Pacer {
    keys: u32,
    working_since: Instant,
}

impl Pacer {
    pub fn new() -> Self {
        Self { keys: 0, working_since: Instant::now() }
    }

    pub fn after_key(&mut self) {
        self.keys = (self.keys + 1) % KEYS_PER_CLOCK_READ;
        if self.keys == 0 && self.working_since.elapsed() >= WORK_BETWEEN_PAUSES {
            std::thread::sleep(PAUSE);
            self.working_since = Instant::now();
        }
    }
}
