//! Opens the data folder: lock, recover the log, catch the index up, start the committer.

use crate::commit::{self, Committer, Parts, Tuning};
use crate::config::Config;
use crate::dedup::{FilterLimits, Index, Rocks};
use crate::log::{self, Clock, DataLock, Disk, Folder, Recovered, WriteError, Writer, WriterOptions};
use crate::metrics::Metrics;
use anyhow::{Context, ensure};
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

const LOCK_PATIENCE: Duration = Duration::from_secs(2);
/// Stopping does not wait longer for a stalled disk. The next start then recovers as after a crash.
const CLOSE_PATIENCE: Duration = Duration::from_secs(3);

pub struct LockedLog {
    lock: DataLock,
    disk: Arc<dyn Disk>,
    recovered: Recovered,
}

impl LockedLog {
    pub fn open(data_dir: &Path) -> anyhow::Result<Self> {
        let folder = Folder::of_log(data_dir);
        folder.create().with_context(|| {
            format!("cannot create {}; give this user the folder, or set another data_dir", folder.path().display())
        })?;
        let lock = DataLock::exclusive(data_dir, LOCK_PATIENCE)?;
        let disk: Arc<dyn Disk> = Arc::new(folder);
        let recovered = log::recover(&disk, log::random_id()).with_context(|| data_dir.display().to_string())?;
        if let Some(tail) = &recovered.torn_tail {
            let bytes = tail.bytes.end - tail.bytes.start;
            let file = tail.set_aside_name();
            tracing::warn!(bytes, file, "the log ends in a write that did not finish; setting it aside");
        }
        for segment in &recovered.missing {
            let file = segment.file_name();
            let first = segment.first_offset;
            let last = segment.next_offset - 1;
            tracing::error!(file, first, last, "a segment is missing; restore it, or run `hooklog fsck --repair`");
        }
        Ok(Self { lock, disk, recovered })
    }
}

pub struct Storage {
    committer: commit::Handle,
    thread: JoinHandle<Result<(), WriteError>>,
    lock: DataLock,
}

impl Storage {
    pub fn start(log: LockedLog, config: &Config, metrics: Arc<Metrics>) -> anyhow::Result<Self> {
        let LockedLog { lock, disk, recovered } = log;
        let clock = Clock::resume(recovered.manifest.running_ms);
        let store = Box::new(Rocks::in_data_dir(&config.data_dir, clock));
        let (index, newest) = Index::open(store, disk.clone(), &recovered.view(), clock.now())?;
        let writer = Writer::new(disk, recovered, WriterOptions::new(config.segment_bytes));
        let committer = Committer::new(&writer, index.covered_offset(), newest, Tuning::default());
        let (committer, thread) = commit::spawn(Parts {
            committer,
            writer,
            index: index.into(),
            filter_limits: FilterLimits::new(config.limits.id_filter_bytes),
            clock,
            metrics,
            stalled_after: config.limits.commit_timeout,
        })?;
        Ok(Self { committer, thread, lock })
    }

    pub fn committer(&self) -> &commit::Handle {
        &self.committer
    }

    pub fn stop(self) -> anyhow::Result<()> {
        // The kernel unlocks when the process ends, by which time no thread can write.
        std::mem::forget(self.lock);
        self.committer.stop();
        let started = Instant::now();
        while !self.thread.is_finished() {
            ensure!(started.elapsed() < CLOSE_PATIENCE, "the disk does not answer; stopping without sealing the log");
            std::thread::sleep(Duration::from_millis(1));
        }
        self.committer.index().close();
        self.thread.join().expect("the writer's panic ends the process").context("cannot seal the log")?;
        tracing::info!(offset = self.committer.view().durable_offset(), "stopped");
        Ok(())
    }
}
