//! The threads that wait for RocksDB, so that the committer never does.

use super::lookup_pool::{LookupPool, look_up};
use super::threads::Input;
use super::{Handle, Notice};
use crate::background;
use crate::dedup::{FilterLimits, IndexError, IndexFlush, Indexer};
use crate::log::Key;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, sync_channel};
use std::thread::{Builder, sleep};
use std::time::Duration;

const RETRY_AFTER: Duration = Duration::from_secs(1);

pub(super) fn spawn_lookups(handle: Handle) -> io::Result<SyncSender<Vec<Key>>> {
    let (sender, rounds) = sync_channel::<Vec<Key>>(1);
    let pool = LookupPool::spawn(handle.clone())?;
    Builder::new().name("index-lookups".into()).spawn(move || {
        for keys in rounds {
            let answers = pool.look_up(&keys).inspect_err(|error| raise_trouble(&handle, error, keys));
            let failed = answers.is_err();
            notify(&handle, Notice::LookedUp(answers.inspect_err(report).ok()));
            if failed {
                sleep(RETRY_AFTER);
            }
        }
    })?;
    Ok(sender)
}

/// The server is unhealthy until these keys can be looked up. A thread keeps trying them, because a balancer sends an
/// unhealthy server no deliveries that could show it has recovered.
fn raise_trouble(handle: &Handle, error: &IndexError, keys: Vec<Key>) {
    let mut trouble = handle.shared.lookup_trouble.lock();
    if trouble.is_some() {
        return;
    }
    let handle = handle.clone();
    let retrying = Builder::new().name("index-retry".into()).spawn(move || {
        until_done(|| look_up(&handle, &keys));
        *handle.shared.lookup_trouble.lock() = None;
        tracing::info!("the index answers again");
    });
    *trouble = retrying.is_ok().then(|| error.to_string());
}

pub(super) fn spawn_indexer(handle: Handle, limits: FilterLimits) -> io::Result<SyncSender<Arc<IndexFlush>>> {
    let (sender, flushes) = sync_channel(1);
    Builder::new().name("indexer".into()).spawn(move || run_indexer(&handle, limits, &flushes))?;
    Ok(sender)
}

fn run_indexer(handle: &Handle, limits: FilterLimits, flushes: &Receiver<Arc<IndexFlush>>) {
    background::enter();
    let mut indexer = Indexer::new(handle.index().clone(), limits);
    let log = || handle.log_state();
    loop {
        let next = match indexer.needs_filter() {
            true => flushes.try_recv(),
            false => flushes.recv().map_err(TryRecvError::from),
        };
        match next {
            Ok(flush) => {
                until_done(|| publish(handle, indexer.ingest(&flush, &log)));
                // Dropped first, so that the committer can use the table again.
                drop(flush);
                notify(handle, Notice::Ingested);
            }
            Err(TryRecvError::Empty) => {
                if let Some(filter) = until_done(|| publish(handle, indexer.build_filter(&log))) {
                    handle.shared.filter_status.lock().bytes = filter.bytes();
                    notify(handle, Notice::Filter(filter));
                }
            }
            Err(TryRecvError::Disconnected) => return,
        }
        handle.shared.filter_status.lock().lookup_share = indexer.passing_share();
    }
}

/// Shows operators how the indexer's latest step went. No flush gets past a step that keeps failing.
fn publish<T>(handle: &Handle, step: Result<T, IndexError>) -> Result<T, IndexError> {
    *handle.shared.indexer_trouble.lock() = step.as_ref().err().map(IndexError::to_string);
    step
}

fn until_done<T>(mut attempt: impl FnMut() -> Result<T, IndexError>) -> T {
    loop {
        match attempt().inspect_err(report) {
            Ok(value) => return value,
            Err(_) => sleep(RETRY_AFTER),
        }
    }
}

fn notify(handle: &Handle, notice: Notice) {
    // This fails only once the committer has ended.
    let _ = handle.inputs.send(Input::Notice(notice));
}

fn report(error: &IndexError) {
    tracing::error!("{error}; trying again");
}
