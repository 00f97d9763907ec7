//! Verified deliveries between a shard and the committer.

use super::Backend;
use crate::commit::{Batch, Ticket};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

/// More than the committer can be writing and have queued at once, so it never waits for this bound.
const MAX_BATCHES_IN_FLIGHT: usize = 16;
/// It holds all that a busy shard gathers of usual events. A second batch would miss the write that the first begins.
const FULL_BATCH_BYTES: usize = 512 << 10;
const MAX_SPARE_BATCH_BYTES: usize = 2 * FULL_BATCH_BYTES;
/// Other shards learn of our deliveries in steps of this size, which keeps the cores from contending for the total.
const MAX_UNPUBLISHED_BYTES: usize = 64 << 10;

/// One shard's verified deliveries that have no verdict yet, and its use of the memory that all shards share for them.
///
/// When that memory runs out the outbox [is full](Self::is_full), and the shard stops receiving, which slows a burst to
/// the disk's pace. If no verdict then comes for `commit_timeout`, it [is stalled](Self::is_stalled): the shard reads
/// on, and answers 503.
pub(super) struct Outbox {
    /// Only the last one is still being filled.
    unsent: VecDeque<Batch>,
    spare: Vec<Batch>,
    in_flight: usize,
    was_turned_away: bool,
    held_bytes: usize,
    /// Our part of `total_bytes`.
    published_bytes: usize,
    /// Over all shards.
    total_bytes: Arc<AtomicUsize>,
    capacity_bytes: usize,
    /// When the outbox was first seen to have no room, since a batch last came back.
    waiting_since_ms: Option<u64>,
    is_stalled: bool,
}

impl Outbox {
    pub fn new(total_bytes: Arc<AtomicUsize>) -> Self {
        Self {
            unsent: VecDeque::new(),
            spare: Vec::new(),
            in_flight: 0,
            was_turned_away: false,
            held_bytes: 0,
            published_bytes: 0,
            total_bytes,
            capacity_bytes: 0,
            waiting_since_ms: None,
            is_stalled: false,
        }
    }

    pub fn set_capacity(&mut self, bytes: usize) {
        self.capacity_bytes = bytes;
    }

    /// A shard that holds nothing always has room. So no shard can starve another, and one that has to wait is always
    /// woken by a verdict of its own.
    fn has_room(&self) -> bool {
        self.held_bytes == 0
            || self.total_bytes.load(Relaxed) - self.published_bytes + self.held_bytes <= self.capacity_bytes
    }

    /// Whether further deliveries must wait.
    pub fn is_full(&self) -> bool {
        !self.has_room() && !self.is_stalled
    }

    /// Whether further deliveries must be turned away.
    pub fn is_stalled(&self) -> bool {
        self.is_stalled
    }

    pub fn handle_time(&mut self, now_ms: u64, patience: Duration) {
        self.waiting_since_ms = (!self.has_room()).then(|| self.waiting_since_ms.unwrap_or(now_ms));
        self.is_stalled =
            self.waiting_since_ms.is_some_and(|since_ms| Duration::from_millis(now_ms - since_ms) >= patience);
    }

    /// The batch that takes the next delivery.
    pub fn open_batch(&mut self) -> &mut Batch {
        if self.unsent.back().is_none_or(|batch| batch.bytes() >= FULL_BATCH_BYTES) {
            self.unsent.push_back(self.spare.pop().unwrap_or_default());
        }
        self.unsent.back_mut().expect("one was just pushed")
    }

    pub fn hold(&mut self, ticket: Ticket) {
        self.held_bytes += ticket.held_bytes as usize;
        if self.held_bytes >= self.published_bytes + MAX_UNPUBLISHED_BYTES {
            self.publish();
        }
    }

    pub fn release(&mut self, ticket: Ticket) {
        self.held_bytes -= ticket.held_bytes as usize;
    }

    fn publish(&mut self) {
        // The addition wraps round when our part has shrunk.
        self.total_bytes.fetch_add(self.held_bytes.wrapping_sub(self.published_bytes), Relaxed);
        self.published_bytes = self.held_bytes;
    }

    /// Submits what has gathered, and says whether there was anything. What finds no room waits for a later turn.
    pub fn flush(&mut self, backend: &mut dyn Backend) -> bool {
        let in_flight_before = self.in_flight;
        self.was_turned_away = false;
        while self.in_flight < MAX_BATCHES_IN_FLIGHT
            && let Some(batch) = self.unsent.pop_front_if(|batch| !batch.is_empty())
        {
            if let Err(batch) = backend.submit(batch) {
                self.unsent.push_front(*batch);
                self.was_turned_away = true;
                break;
            }
            self.in_flight += 1;
        }
        self.in_flight > in_flight_before
    }

    /// Whether the committer's queue was full at the last flush.
    pub fn was_turned_away(&self) -> bool {
        self.was_turned_away
    }

    /// Call this once the batch's tickets have been released.
    pub fn take_back(&mut self, mut batch: Batch) {
        self.publish();
        self.waiting_since_ms = None;
        self.is_stalled = false;
        self.in_flight -= usize::from(!batch.is_split_off());
        if self.spare.len() < MAX_BATCHES_IN_FLIGHT && batch.capacity_bytes() <= MAX_SPARE_BATCH_BYTES {
            batch.clear();
            self.spare.push(batch);
        }
    }
}
