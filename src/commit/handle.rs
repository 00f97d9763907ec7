//! How the rest of the server reaches the committer and the log's writer.

use super::threads::{Input, Shared};
use super::{Batch, ReplyTo};
use crate::dedup::{Index, IndexError, Seen};
use crate::log::{Clock, Key, Moment, View};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{SyncSender, TrySendError};
use std::time::Duration;
use tokio::sync::{oneshot, watch};

/// Submits deliveries to a running server's log, and tells how far that log is durable. It is cheap to clone.
#[derive(Clone)]
pub struct Handle {
    pub(super) inputs: SyncSender<Input>,
    pub(super) shared: Arc<Shared>,
}

/// The filter that spares most new events a lookup in the index.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
pub struct FilterStatus {
    pub bytes: u64,
    /// An estimate of the share of new events that are looked up all the same. It grows once the filter has all the
    /// memory that `limits.id_filter` allows.
    pub lookup_share: f64,
}

#[derive(Debug, thiserror::Error)]
#[error("the committer is overloaded or has stopped")]
pub struct Stopped;

impl Handle {
    /// Never blocks. Gives the batch back if the queue is full. Batches may be answered in any order.
    pub fn submit(&self, mut batch: Batch, reply_to: &ReplyTo) -> Result<(), Box<Batch>> {
        batch.reply_to = Some(reply_to.clone());
        match self.inputs.try_send(Input::Batch(batch)) {
            Err(TrySendError::Full(Input::Batch(batch)) | TrySendError::Disconnected(Input::Batch(batch))) => {
                Err(Box::new(batch))
            }
            _ => Ok(()),
        }
    }

    /// Ends once the committer's thread and the writer's have both come round their loops.
    pub async fn ping(&self) -> Result<(), Stopped> {
        let (ping, answer) = oneshot::channel();
        self.inputs.try_send(Input::Ping(ping)).map_err(|_| Stopped)?;
        answer.await.map_err(|_| Stopped)
    }

    /// All that is known of these keys, in no order. It misses no event that was durable when it was called, and may
    /// name one that is not durable yet. It reads the index on the caller's thread, and waits for no write.
    pub fn find(&self, keys: &[Key]) -> Result<Vec<Option<Seen>>, IndexError> {
        // Keys move from memory to the store, so asking in this order cannot miss one on its way.
        let mut found = {
            let state = self.shared.state.lock();
            Vec::from_iter(keys.iter().map(|&key| state.committer.recent(key)))
        };
        found.extend(self.index().with_store(&|| self.log_state(), |store| store.get(keys))?);
        Ok(found)
    }

    /// Whether each key would make an event a duplicate now. It blocks as [`Self::find`] does.
    pub fn are_live(&self, keys: &[Key]) -> Result<Vec<bool>, IndexError> {
        let found = self.find(keys)?;
        let (view, now) = self.log_state();
        let is_live = |seen: &Option<Seen>| {
            seen.is_some_and(|seen| !seen.expiry.has_passed(now) && view.manifest.lost_around(seen.offset).is_none())
        };
        let (recent, stored) = found.split_at(keys.len());
        Ok(recent.iter().zip(stored).map(|(recent, stored)| is_live(recent) || is_live(stored)).collect())
    }

    /// Moves the recent keys to the index now. [`Index::covered_offset`] shows when they are there.
    pub fn flush_index(&self) {
        self.shared.state.lock().committer.hurry_index_flush();
        self.shared.wake_writer.notify_one();
    }

    /// Asks the threads to answer what they have, close the log and end.
    pub fn stop(&self) {
        let _ = self.inputs.try_send(Input::Stop);
    }

    /// The durable log. It moves before the verdicts of a write go out.
    pub fn view(&self) -> View {
        self.shared.view.borrow().clone()
    }

    /// Clone the view out of the borrow at once: the log's writer waits for it.
    pub fn watch_view(&self) -> watch::Receiver<View> {
        self.shared.view.subscribe()
    }

    pub fn index(&self) -> &Arc<Index> {
        &self.shared.index
    }

    pub fn filter_status(&self) -> FilterStatus {
        *self.shared.filter_status.lock()
    }

    /// Why the index takes no new keys, if it does not. They wait in memory meanwhile, up to a limit.
    pub fn indexer_trouble(&self) -> Option<String> {
        self.shared.indexer_trouble.lock().clone()
    }

    pub fn clock(&self) -> Clock {
        self.shared.clock
    }

    /// What [`Index::with_store`] needs to rebuild.
    pub fn log_state(&self) -> (View, Moment) {
        (self.view(), self.shared.clock.now())
    }

    /// Why new events cannot be stored, if they cannot.
    pub fn trouble(&self) -> Option<String> {
        let shared = &self.shared;
        let silent_ms = shared.clock.running_ms().saturating_sub(shared.heartbeat_ms.load(Ordering::Relaxed));
        if Duration::from_millis(silent_ms) > shared.stalled_after {
            return Some(format!("a write to the disk has not ended after {} s", silent_ms / 1000));
        }
        let trouble = shared.trouble.lock().clone();
        trouble.or_else(|| shared.lookup_trouble.lock().clone())
    }
}
