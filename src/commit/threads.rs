//! Runs the committer and the log's writer for a server.
//!
//! | Thread | Does | Waits for |
//! |---|---|---|
//! | `committer` | Decides each batch, and fills the next frame | Input, or room in that frame |
//! | `log-writer` | Writes frames, rolls segments, and sends the verdicts that a write has made true | The disk |
//! | `log-spares` | Writes zeroes into the next segment's file | The disk |
//!
//! The first two share the [`Committer`] under one lock, which neither holds during any I/O. So the writer starts on the
//! next frame the moment that the last is durable, without waiting for another thread.
//!
//! The channels here are the standard library's. Crossbeam's spin and yield before they sleep, which takes several per
//! cent of a core that these threads share with a shard.

use super::{Batch, Committer, FilterStatus, Handle, Notice, indexing};
use crate::dedup::{FilterLimits, Index, IndexFlush};
use crate::log::{Clock, Key, Moment, Spares, View, WriteError, Writer};
use crate::metrics::Metrics;
use parking_lot::{Condvar, Mutex, MutexGuard};
use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};
use tokio::sync::{oneshot, watch};

/// Each submitter keeps few batches in flight, so this is room for hundreds of shards.
const QUEUED_INPUTS: usize = 4096;
/// A write takes all that has arrived, until it is this large.
const FULL_FRAME_BYTES: usize = 4 << 20;
/// Batches that arrive together go into one write. A stream of them must not keep an idle writer waiting.
const MAX_INPUTS_PER_WAKE: usize = 32;
const IDLE_TICK: Duration = Duration::from_millis(250);

pub struct Parts {
    pub committer: Committer,
    pub writer: Writer,
    pub index: Arc<Index>,
    pub filter_limits: FilterLimits,
    pub clock: Clock,
    pub metrics: Arc<Metrics>,
    /// A write that takes longer makes the server unhealthy.
    pub stalled_after: Duration,
}

pub(super) enum Input {
    Batch(Batch),
    Notice(Notice),
    Ping(oneshot::Sender<()>),
    Stop,
}

type WriterTask = Box<dyn FnOnce(&mut Writer, Moment) + Send>;

pub(super) struct Shared {
    pub state: Mutex<State>,
    pub wake_writer: Condvar,
    frame_taken: Condvar,
    pub clock: Clock,
    pub index: Arc<Index>,
    pub filter_status: Mutex<FilterStatus>,
    pub view: watch::Sender<View>,
    pub trouble: Mutex<Option<String>>,
    pub lookup_trouble: Mutex<Option<String>>,
    pub indexer_trouble: Mutex<Option<String>>,
    /// The running time at which the writer last came round its loop.
    pub heartbeat_ms: AtomicU64,
    pub stalled_after: Duration,
}

pub(super) struct State {
    pub committer: Committer,
    tasks: VecDeque<WriterTask>,
    is_stopping: bool,
    has_stopped: bool,
}

impl Shared {
    /// Once the writer has stopped, the task is dropped instead.
    pub fn run_between_writes(&self, task: WriterTask) {
        let mut state = self.state.lock();
        if !state.has_stopped {
            state.tasks.push_back(task);
            self.wake_writer.notify_one();
        }
    }
}

/// The writer's thread ends after [`Handle::stop`], with the outcome of closing the log.
pub fn spawn(parts: Parts) -> io::Result<(Handle, JoinHandle<Result<(), WriteError>>)> {
    let Parts { mut committer, mut writer, index, filter_limits, clock, metrics, stalled_after } = parts;
    // The first segment is opened now, so that the server is never seen healthy on a disk that takes no writes.
    committer.write_now(&mut writer, clock.now());
    let trouble = committer.trouble();
    let shared = Arc::new(Shared {
        state: Mutex::new(State { committer, tasks: VecDeque::new(), is_stopping: false, has_stopped: false }),
        wake_writer: Condvar::new(),
        frame_taken: Condvar::new(),
        clock,
        index,
        filter_status: Mutex::default(),
        view: watch::Sender::new(writer.view()),
        trouble: None.into(),
        lookup_trouble: None.into(),
        indexer_trouble: None.into(),
        heartbeat_ms: clock.running_ms().into(),
        stalled_after: stalled_after.max(4 * IDLE_TICK),
    });
    let (sender, inputs) = sync_channel(QUEUED_INPUTS);
    let handle = Handle { inputs: sender, shared: shared.clone() };
    let outputs = Outputs {
        lookups: indexing::spawn_lookups(handle.clone())?,
        flushes: indexing::spawn_indexer(handle.clone(), filter_limits)?,
        answered: Vec::new(),
    };

    let deciding = Deciding { shared: shared.clone(), outputs: outputs.another() };
    Builder::new().name("committer".into()).spawn(move || deciding.run(inputs))?;
    let wake_spares = spawn_spares(writer.spares().clone())?;
    let mut writing =
        Writing { writer, shared, outputs, metrics, inputs: handle.inputs.clone(), wake_spares, trouble: None };
    writing.report(trouble);
    Ok((handle, Builder::new().name("log-writer".into()).spawn(move || writing.run())?))
}

/// Where the committer's output goes, from whichever thread has caused it.
struct Outputs {
    lookups: SyncSender<Vec<Key>>,
    flushes: SyncSender<Arc<IndexFlush>>,
    answered: Vec<Batch>,
}

impl Outputs {
    fn another(&self) -> Self {
        Self { lookups: self.lookups.clone(), flushes: self.flushes.clone(), answered: Vec::new() }
    }

    /// One round of lookups and one flush are out at most, so neither send waits.
    fn collect(&mut self, committer: &mut Committer, now: Moment) {
        if let Some(keys) = committer.poll_lookups() {
            self.lookups.send(keys).expect("the lookup thread runs while this one does");
        }
        if let Some(flush) = committer.poll_index_flush(now) {
            self.flushes.send(flush).expect("the indexer runs while this one does");
        }
        self.answered.extend(std::iter::from_fn(|| committer.poll_answered()));
    }

    /// Runs without the lock, as it wakes other threads.
    fn reply(&mut self) {
        for mut batch in self.answered.drain(..) {
            if let Some(reply_to) = batch.reply_to.take() {
                reply_to(batch);
            }
        }
    }
}

/// The `committer` thread.
struct Deciding {
    shared: Arc<Shared>,
    outputs: Outputs,
}

impl Deciding {
    fn run(mut self, inputs: Receiver<Input>) {
        let shared = &*self.shared;
        let mut taken_since_wake = 0;
        let mut next = None;
        while let Some(input) = next.take().or_else(|| inputs.recv().ok()) {
            let mut state = shared.state.lock();
            while state.committer.staged_bytes() >= FULL_FRAME_BYTES {
                shared.wake_writer.notify_one();
                shared.frame_taken.wait(&mut state);
            }
            if state.has_stopped {
                return;
            }
            let now = shared.clock.now();
            match input {
                Input::Batch(batch) => state.committer.handle_batch(batch, now),
                Input::Notice(notice) => state.committer.handle_notice(notice, now),
                Input::Ping(ping) => state.tasks.push_back(Box::new(|_, _| _ = ping.send(()))),
                Input::Stop => state.is_stopping = true,
            }
            self.outputs.collect(&mut state.committer, now);
            let writer_has_work = state.committer.staged_bytes() > 0 || !state.tasks.is_empty() || state.is_stopping;
            drop(state);

            taken_since_wake += 1;
            next = inputs.try_recv().ok();
            if writer_has_work && (next.is_none() || taken_since_wake >= MAX_INPUTS_PER_WAKE) {
                shared.wake_writer.notify_one();
                taken_since_wake = 0;
            }
            self.outputs.reply();
        }
    }
}

/// The `log-writer` thread.
struct Writing {
    writer: Writer,
    shared: Arc<Shared>,
    outputs: Outputs,
    metrics: Arc<Metrics>,
    inputs: SyncSender<Input>,
    wake_spares: SyncSender<()>,
    /// As it was last reported.
    trouble: Option<String>,
}

impl Writing {
    fn run(mut self) -> Result<(), WriteError> {
        let shared = self.shared.clone();
        let mut state = shared.state.lock();
        while !(state.is_stopping && state.committer.is_idle()) {
            self.take_turn(&mut state);
        }
        state.has_stopped = true;
        state.tasks.clear();
        drop(state);
        // The committer's thread ends at its next input.
        let _ = self.inputs.try_send(Input::Stop);
        self.outputs.reply();
        let closed = self.writer.close(shared.clock.running_ms());
        self.writer.spares().remove_all();
        closed
    }

    /// Runs one task and one write, as far as there are any, and otherwise waits.
    fn take_turn(&mut self, state: &mut MutexGuard<State>) {
        if let Some(task) = state.tasks.pop_front() {
            MutexGuard::unlocked(state, || {
                self.outputs.reply();
                task(&mut self.writer, self.shared.clock.now());
                self.publish_view();
            });
        }
        let now = self.shared.clock.now();
        self.shared.heartbeat_ms.store(now.running_ms, Ordering::Relaxed);
        let frame = state.committer.poll_write(&self.writer, now);
        self.shared.frame_taken.notify_one();
        self.outputs.collect(&mut state.committer, now);
        self.report(state.committer.trouble());

        if let Some(mut frame) = frame {
            let result = MutexGuard::unlocked(state, || {
                self.outputs.reply();
                let started = Instant::now();
                let result = self.writer.write(&mut frame, now.running_ms);
                if result.is_ok() && !frame.is_empty() {
                    self.metrics.commits.record(frame.event_count().into(), started.elapsed());
                }
                self.publish_view();
                if self.writer.poll_wants_zeroes() {
                    let _ = self.wake_spares.try_send(());
                }
                result
            });
            let now = self.shared.clock.now();
            state.committer.handle_written(frame, result, &self.writer, now);
            self.report(state.committer.trouble());
        } else if !self.outputs.answered.is_empty() {
            MutexGuard::unlocked(state, || self.outputs.reply());
        } else if state.tasks.is_empty() && !(state.is_stopping && state.committer.is_idle()) {
            self.shared.wake_writer.wait_for(state, IDLE_TICK);
        }
    }

    fn publish_view(&self) {
        let view = self.writer.view();
        self.shared.view.send_if_modified(|published| {
            let changed = published.active != view.active || !Arc::ptr_eq(&published.manifest, &view.manifest);
            *published = view;
            changed
        });
    }

    fn report(&mut self, trouble: Option<String>) {
        if trouble == self.trouble {
            return;
        }
        match &trouble {
            Some(reason) => tracing::error!(reason, "cannot store events; senders get 503"),
            None => tracing::info!("storing events again"),
        }
        self.shared.trouble.lock().clone_from(&trouble);
        self.trouble = trouble;
    }
}

/// The thread keeps the usual priority, because a roll waits for the write that it has under way.
fn spawn_spares(spares: Arc<Spares>) -> io::Result<SyncSender<()>> {
    let (wake, woken) = sync_channel(1);
    Builder::new().name("log-spares".into()).spawn(move || {
        for () in woken {
            let mut started = Instant::now();
            while spares.fill_some() {
                // On a disk that is short of bandwidth, this leaves most of it to the frames.
                std::thread::sleep(started.elapsed());
                started = Instant::now();
            }
        }
    })?;
    Ok(wake)
}
