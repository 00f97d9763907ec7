//! Upkeep of the index and the log gives way to whatever a sender is waiting for.
//!
//! A lower priority shrinks a thread's share of a core, but not its time slice. That holds even for the idle class. A
//! shard on the same core would wait for the rest of that slice, which is several milliseconds. A yield does not help:
//! some kernels run the same thread again, and others take the whole slice from it, which starves the index on a
//! saturated core. So a background thread ends its turn with a short sleep.

use rustix::process::{getpid, getpriority_process, setpriority_process};
use rustix::thread::set_current_timer_slack;
use std::cell::Cell;
use std::num::NonZeroU64;
use std::time::{Duration, Instant};

/// Leaves a tenth of a saturated core, which is several times what it takes to keep up with that core.
const NICER_BY: i32 = 10;
/// Reading the clock costs as much as a key does.
const KEYS_PER_CLOCK_READ: u32 = 64;
const WORK_BETWEEN_PAUSES: Duration = Duration::from_micros(400);
/// Any sleep hands the core over. On a core that nobody else wants, this much time is lost.
const PAUSE: Duration = Duration::from_micros(10);

thread_local! {
    /// `None` unless this is a background thread.
    static WORKING_SINCE: Cell<Option<Instant>> = const { Cell::new(None) };
    static KEYS: Cell<u32> = const { Cell::new(0) };
}

/// Makes the calling thread a background thread, for good. Only latency is at stake, so a refusal is ignored.
pub fn enter() {
    let _ = getpriority_process(Some(getpid())).and_then(|usual| setpriority_process(None, usual + NICER_BY));
    // The usual slack would add 50 µs to each pause.
    let _ = set_current_timer_slack(Some(NonZeroU64::MIN));
    WORKING_SINCE.set(Some(Instant::now()));
}

/// Long work calls this after each small step. On any but a background thread it does nothing, so a command that has the
/// data folder to itself runs at full speed.
pub fn pace() {
    if WORKING_SINCE.get().is_some_and(|since| since.elapsed() >= WORK_BETWEEN_PAUSES) {
        std::thread::sleep(PAUSE);
        WORKING_SINCE.set(Some(Instant::now()));
    }
}

/// [`pace`] for a step as small as one key.
pub fn pace_key() {
    KEYS.set((KEYS.get() + 1) % KEYS_PER_CLOCK_READ);
    if KEYS.get() == 0 {
        pace();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sleeps_so_far() -> u64 {
        let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
        let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:")).unwrap();
        count.trim().parse().unwrap()
    }

    /// Each turn does enough work for one pause.
    fn sleeps_in(turns: u64) -> u64 {
        let before = sleeps_so_far();
        for _ in 0..turns {
            let started = Instant::now();
            while started.elapsed() < WORK_BETWEEN_PAUSES {}
            (0..KEYS_PER_CLOCK_READ).for_each(|_| pace_key());
        }
        sleeps_so_far() - before
    }

    #[test]
    fn only_a_background_thread_gives_up_its_core() {
        let work = || {
            assert!(sleeps_in(40) < 10);
            enter();
            assert!(sleeps_in(40) >= 10);
        };
        std::thread::spawn(work).join().unwrap();
    }
}
