//! What bounds a host with many cores: the one committer, and whatever shards share.

use crate::discarding::Discarding;
use crate::fixture::{self, BATCH_EVENTS, NOW_MS, USUAL_BYTES};
use crate::request::EachRequest;
use crate::storage::{empty_log, scratch};
use criterion::Criterion;
use crossbeam::channel::{Receiver, unbounded};
use hooklog::admit::{Admitter, Arrival};
use hooklog::commit::{self, Batch, Committer, Handle, Parts, ReplyTo, Ticket, Tuning, Verdict};
use hooklog::config::{Config, Source};
use hooklog::dedup::{FilterLimits, Index, Rocks};
use hooklog::http::{BufferPool, Decoder, Request};
use hooklog::log::{Clock, Disk};
use rustix::time::{ClockId, clock_gettime};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};
use tempfile::TempDir;

/// Events are made this many at a time, before the clock starts.
const READY_EVENTS: u64 = 5000;
const CONFIG: &str = r#"
data_dir = "unused"
listen = "127.0.0.1:0"
sources.stripe = { provider = "stripe", secrets = ["whsec_bench"] }
"#;

/// A server's committer, with its index, on a disk that takes no time.
struct Running {
    handle: Handle,
    next_number: AtomicU64,
    _scratch: TempDir,
}

impl Running {
    fn start() -> Self {
        let ((scratch, folder), clock) = (scratch(), Clock::resume(0));
        let disk: Arc<dyn Disk> = Arc::new(Discarding(folder));
        let writer = empty_log(&disk);
        let store = Box::new(Rocks::in_data_dir(scratch.path(), clock));
        let (index, newest) = Index::open(store, disk, &writer.view(), clock.now()).unwrap();
        let committer = Committer::new(&writer, 0, newest, Tuning::default());
        let index = index.into();
        let metrics = Arc::default();
        let stalled_after = Duration::from_secs(10);
        let (handle, _) = commit::spawn(Parts {
            committer,
            writer,
            index,
            filter_limits: FilterLimits::new(256 << 20),
            clock,
            metrics,
            stalled_after,
        })
        .unwrap();
        Self { handle, next_number: 0.into(), _scratch: scratch }
    }

    /// The first of `READY_EVENTS` unused numbers.
    fn take_numbers(&self) -> u64 {
        self.next_number.fetch_add(READY_EVENTS, Ordering::Relaxed)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.handle.stop();
        self.handle.index().close();
    }
}

struct Submitter<'a> {
    handle: &'a Handle,
    reply_to: ReplyTo,
    answered: Receiver<Batch>,
    spare: Vec<Batch>,
}

impl<'a> Submitter<'a> {
    fn new(handle: &'a Handle) -> Self {
        let (sender, answered) = unbounded();
        Self { handle, reply_to: Arc::new(move |batch| drop(sender.send(batch))), answered, spare: Vec::new() }
    }

    fn submit(&self, batch: Batch) {
        assert!(self.handle.submit(batch, &self.reply_to).is_ok());
    }

    fn wait_until_accepted(&mut self) {
        let mut waiting = READY_EVENTS as usize;
        while waiting > 0 {
            let mut batch = self.answered.recv().unwrap();
            assert!(batch.verdicts().iter().all(|(_, verdict)| matches!(verdict, Verdict::Accepted { .. })));
            waiting -= batch.verdicts().len();
            batch.clear();
            self.spare.push(batch);
        }
    }
}

/// The time for `events`, given that of a round of `READY_EVENTS`.
fn time_rounds(events: u64, round: impl FnMut(u64) -> Duration) -> Duration {
    let rounds = events.div_ceil(READY_EVENTS);
    (0..rounds).map(round).sum::<Duration>().mul_f64(events as f64 / (rounds * READY_EVENTS) as f64)
}

/// The time from handing over ready batches until their last verdict, for each event.
pub fn committer(criterion: &mut Criterion) {
    for bytes in [512, USUAL_BYTES] {
        let running = Running::start();
        let body = fixture::event(bytes);
        let mut submitter = Submitter::new(&running.handle);
        let mut round = |_| {
            let numbers = (running.take_numbers()..).take(READY_EVENTS as usize);
            let batches = Vec::from_iter(numbers.step_by(BATCH_EVENTS as usize).map(|first| {
                let mut batch = submitter.spare.pop().unwrap_or_default();
                fixture::fill(&mut batch, first, &body);
                batch
            }));
            let started = Instant::now();
            batches.into_iter().for_each(|batch| submitter.submit(batch));
            submitter.wait_until_accepted();
            started.elapsed()
        };
        criterion.bench_function(&format!("committer/{bytes} bytes"), |bencher| {
            bencher.iter_custom(|events| time_rounds(events, &mut round));
        });
    }
}

/// A shard's CPU time for each event, from request bytes to verdict. Shards with a committer each share nothing, so
/// what one committer adds to their figure is contention.
pub fn shards(criterion: &mut Criterion) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, CONFIG).unwrap();
    let config = Config::load(Some(file.path())).unwrap();
    for (name, shards, committers) in [("one", 1, 1), ("two, a committer each", 2, 2), ("two, one committer", 2, 1)] {
        let running = Vec::from_iter((0..committers).map(|_| Running::start()));
        let source = &*config.sources[0];
        criterion.bench_function(&format!("shards/{name}"), |bencher| {
            bencher.iter_custom(|events| {
                std::thread::scope(|scope| {
                    let committers = running.iter().cycle().take(shards);
                    let threads = Vec::from_iter(committers.map(|it| scope.spawn(move || shard(it, source, events))));
                    threads.into_iter().map(|thread| thread.join().unwrap()).sum::<Duration>() / shards as u32
                })
            });
        });
    }
}

fn shard(running: &Running, source: &Source, events: u64) -> Duration {
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let arrival = Arrival { peer: Ipv4Addr::LOCALHOST.into(), received_at_us: NOW_MS * 1000 };
    let mut submitter = Submitter::new(&running.handle);
    let mut admitter = Admitter::default();
    let mut decoder = Decoder::default();
    let mut pool = BufferPool::default();
    time_rounds(events, |_| {
        let requests = Vec::from_iter((running.take_numbers()..).take(READY_EVENTS as usize).map(|number| {
            let mut wire = Vec::new();
            fixture::signed(&source.verifier, &format!("evt_{number}")).write("localhost", &mut wire);
            wire
        }));
        let before = cpu_time();
        for requests in requests.chunks(BATCH_EVENTS as usize) {
            let mut batch = submitter.spare.pop().unwrap_or_default();
            let admit =
                |request: &Request| drop(admitter.admit(source, request, arrival, Ticket::default(), &mut batch));
            let mut handler = EachRequest(admit);
            requests.iter().for_each(|wire| decoder.feed(wire, &mut pool, &mut handler));
            assert_eq!(batch.len(), requests.len());
            submitter.submit(batch);
        }
        submitter.wait_until_accepted();
        cpu_time() - before
    })
}
