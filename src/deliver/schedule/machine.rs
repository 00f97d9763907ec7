//! The state machine of one destination.

use super::batcher::{Batcher, SendLimits};
use super::health::{FailedAttempt, Health};
use super::ledger::{Ledger, SaveUrgency, Snapshot};
use super::messages::{Found, HeldKey, ReadRequest, SendRequest, SendSummary, Sendable};
use super::pending::{Facts, Pending};
use super::read_plan::{MAX_WAITING_RANGES, ReadContext, may_prefetch};
use super::slots::{Attempt, Slots};
use super::window::Lane;
use crate::config::Policy;
use crate::cursors::{DeadLetter, Disposition, RemoteCursor, StartingPoint, count, only};
use crate::deliver::batch::{Failure, FailureKind, OutboundBatch, SendResult};
use crate::log::Position;
use jiff::Timestamp;
use rangemap::RangeSet;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, Instant};

/// The bodies that a destination would like to keep in memory, unless its batches need more.
const WANTED_BYTES: usize = 32 << 20;
/// Roughly what it takes to keep track of one event, or of one range of them.
const BOOKKEEPING_BYTES: usize = 64;

/// Gets every event of the log to one destination, or accounts for why not.
///
/// The driver tells it where the log ends, and then polls it for reads and sends, one read at a time. It saves
/// [`Ledger::snapshot`] when [`Ledger::save_urgency`] asks, and polls again after any input and at
/// [`Schedule::next_timer`].
pub struct Schedule<E> {
    policy: Policy,
    ledger: Ledger,
    pending: Pending<E>,
    health: Health,
    slots: Slots,
    batcher: Batcher<E>,
    /// Owed offsets that the remote cursor has passed. They are read only to record whether they were filtered.
    already_stored: RangeSet<u64>,
}

/// Input.
impl<E: Sendable> Schedule<E> {
    pub fn new(ledger: Ledger, policy: Policy, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut pending = Pending::new(WANTED_BYTES);
        pending.restart(&ledger, &policy);
        Self {
            policy,
            ledger,
            pending,
            health: Health::new(random.u64(..)),
            slots: Slots::default(),
            batcher: Batcher::new(random.u64(..)),
            already_stored: RangeSet::new(),
        }
    }

    /// Call it whenever the policy, the filter or the ordering keys may have changed, after
    /// [`Schedule::handle_log_end`]. `filter` is the filter's fingerprint, and `sources` are those that it takes.
    pub fn handle_config(&mut self, policy: Policy, filter: u32, sources: BTreeSet<String>) {
        if policy.interval != self.policy.interval {
            self.slots.reset_rate();
        }
        self.policy = policy;
        self.ledger.set_filter(filter, sources);
        if !policy.pins_sends && self.ledger.cursor().pinned.is_some() {
            self.ledger.cursor_mut().pinned = None;
        }
        self.read_again();
    }

    /// Has the sources' own ordering rules saved with the ledger, for the day that a source leaves the config.
    pub fn handle_ordering_rules(&mut self, rules: BTreeMap<String, Vec<String>>) {
        self.ledger.set_ordering_rules(rules);
    }

    pub fn handle_log_end(&mut self, end: Position) {
        self.pending.plan.add(Lane::New, self.ledger.extend_to(end));
    }

    /// Events may have been erased, which must not then leave from memory either.
    pub fn handle_log_rewritten(&mut self, retained_from: u64) {
        self.ledger.forget_before(retained_from);
        self.unload_all();
    }

    /// Settles a provisional start. Nothing is read before that.
    pub fn handle_start_found(&mut self, offset: u64) {
        self.ledger.set_start(StartingPoint { offset, is_provisional: false, ..self.ledger.start() });
        self.read_again();
    }

    /// Sets how much memory bodies may take from now on.
    pub fn handle_byte_limit(&mut self, bytes: usize) {
        self.pending.byte_limit = bytes;
        if self.pending.window.prefetched_bytes() > bytes {
            self.pending.window.drop_prefetched(|_| true);
        }
    }

    /// Batches do not linger while a sender waits for its reply.
    pub fn handle_sender_waiting(&mut self, is_waiting: bool) {
        self.batcher.is_sender_waiting = is_waiting;
    }

    pub fn handle_saved(&mut self, snapshot: &Snapshot) {
        self.ledger.handle_saved(snapshot);
    }

    pub fn handle_read(&mut self, request: &ReadRequest, found: Vec<Found<E>>) {
        if !self.pending.plan.is_current(request) {
            return;
        }
        for found in found {
            match found {
                Found::LeftOut(offsets, Disposition::Filtered) if request.is_for_dead_letters => {
                    self.pending.plan.remove_dead_letters(offsets);
                }
                Found::LeftOut(offsets, why) => self.leave_out(offsets, why),
                Found::Event { offset, key, .. } if request.is_for_dead_letters => {
                    self.pending.plan.remove_dead_letters(only(offset));
                    if let Some(key) = key.filter(|_| self.ledger.is_dead(offset)) {
                        self.pending.order.add_dead_letter(key, offset);
                    }
                }
                Found::Event { offset, loaded, .. } if self.ledger.is_pinned(offset) => {
                    loaded.into_iter().for_each(|event| self.batcher.load_pinned(event));
                }
                Found::Event { offset, received_at, .. } if self.ledger.is_before_start(offset, received_at) => {
                    self.leave_out(only(offset), Disposition::BeforeStart);
                }
                Found::Event { offset, .. } if self.is_already_stored(offset) => self.deliver(only(offset)),
                Found::Event { offset, key, loaded, .. } => {
                    // Pinned sends go one at a time, whole and in the order of the log, so they need no keys.
                    let key = key.filter(|_| !self.policy.pins_sends);
                    let facts = Facts { ledger: &self.ledger, health: &self.health };
                    self.pending.handle_event(offset, key, loaded, facts);
                }
            }
        }
    }

    pub fn handle_sent(
        &mut self,
        send: SendRequest<E>,
        result: SendResult,
        now: Instant,
        wall: Timestamp,
    ) -> SendSummary {
        let SendRequest { batch, attempt } = send;
        let mut summary = SendSummary::default();
        let outcomes = match result {
            SendResult::Each(outcomes) => outcomes,
            SendResult::Stored(outcomes, cursor) => {
                self.ledger.cursor_mut().stored = Some(cursor);
                outcomes
            }
            SendResult::Moved(theirs) => {
                batch.events.iter().for_each(|event| _ = self.pending.end_send(event));
                summary.went_back_to = self.follow(theirs).then_some(theirs.position.offset);
                Vec::new()
            }
            SendResult::Emptied => {
                batch.events.iter().for_each(|event| _ = self.pending.end_send(event));
                summary.was_emptied = true;
                self.ledger.note_emptied(wall);
                self.already_stored.clear();
                self.read_again();
                Vec::new()
            }
        };
        let mut delivered = Vec::with_capacity(outcomes.len());
        for (event, _) in batch.events.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_ok()) {
            self.pending.end_send(event);
            delivered.push(event.offset());
        }
        if !delivered.is_empty() {
            summary.delivered = delivered.len() as u64;
            self.ledger.cursor_mut().last_delivered_at = Some(wall);
            self.slots.handle_accepted(attempt, now);
            delivered.chunk_by(|a, b| a + 1 == *b).for_each(|run| self.deliver(run[0]..run[run.len() - 1] + 1));
            self.health.handle_accepted().into_iter().for_each(|offset| self.pending.window.end_wait(offset));
        }
        for (event, outcome) in batch.events.iter().zip(&outcomes) {
            let Err(failure) = outcome else { continue };
            if failure.kind == FailureKind::HeldBack {
                self.pending.end_send(event);
                self.pending.requeue(event.offset(), Facts { ledger: &self.ledger, health: &self.health });
                continue;
            }
            summary.failed += 1;
            summary.last_error = Some(failure.error.clone());
            if self.fail(event, failure, attempt, now, wall) {
                summary.dead_letters.push(event.offset());
            }
        }
        self.health.end(attempt);
        self.slots.end(attempt);
        if summary.failed > 0 && self.is_stopped(now) {
            self.pending.plan.looks_further = self.health.is_doubtful() && !attempt.is_retry;
            self.unload_all();
        }
        summary
    }

    /// Returns whether the event became a dead letter.
    fn fail(&mut self, event: &E, failure: &Failure, attempt: Attempt, now: Instant, wall: Timestamp) -> bool {
        let offset = event.offset();
        let key = self.pending.end_send(event);
        match failure.kind {
            FailureKind::Gone => {
                let cursor = self.ledger.cursor_mut();
                cursor.paused = true;
                cursor.paused_because = Some(failure.error.clone());
            }
            // A pinned send must not lose an event, so none of its events is ever blamed.
            _ if failure.kind == FailureKind::Unreachable || self.ledger.is_pinned(offset) => {
                self.health.handle_unreachable(failure, attempt, now);
            }
            _ if !self.ledger.is_queued(offset) => {}
            _ => {
                if failure.kind == FailureKind::Unanswered {
                    self.slots.handle_unanswered(attempt, now);
                }
                let last_accepted = self.slots.last_accepted();
                let was_dead = self.ledger.is_dead(offset);
                let failed = FailedAttempt { offset, failure, attempt, last_accepted, was_dead, now, wall };
                let record = self.ledger.failures_mut(offset);
                if self.health.handle_failed(&failed, record, &self.policy) {
                    let label = event.label();
                    let letter = DeadLetter {
                        source: label.source,
                        id: label.id,
                        kind: label.kind,
                        attempts: record.attempts,
                        error: failure.error.clone(),
                        failed_at: wall,
                        is_replay: false,
                    };
                    if self.ledger.add_dead_letter(offset, letter) {
                        self.health.forget(only(offset));
                        let facts = Facts { ledger: &self.ledger, health: &self.health };
                        self.pending.finish_as_dead_letter(offset, key, &self.policy, facts);
                        return true;
                    }
                }
            }
        }
        self.pending.requeue(offset, Facts { ledger: &self.ledger, health: &self.health });
        false
    }

    /// A remote cursor is the truth. It is ahead after a crash here, and behind after a restore or a failover there.
    /// Returns whether it went back.
    fn follow(&mut self, theirs: RemoteCursor) -> bool {
        let ours = self.ledger.cursor_mut().stored.replace(theirs).unwrap_or_default();
        let went_back = theirs.version < ours.version || theirs.position.offset < ours.position.offset;
        let passed = ours.position.offset + 1..theirs.position.offset + 1;
        if went_back {
            self.already_stored.clear();
            self.ledger.go_back_to(theirs);
        } else if !passed.is_empty() {
            let undelivered = self.ledger.undelivered();
            let mut stored = &self.ledger.cursor().owed & &RangeSet::from_iter([passed]);
            // After a crash between the two files of a save, an event that was given up is still owed.
            undelivered.skipped.iter().for_each(|skipped| stored.remove(skipped.clone()));
            undelivered.dead_letters.keys().for_each(|&offset| stored.remove(only(offset)));
            self.already_stored.extend(stored);
        }
        self.read_again();
        went_back
    }

    fn is_already_stored(&self, offset: u64) -> bool {
        self.already_stored.contains(&offset) && self.ledger.cursor().filter.is_none_or(|it| offset >= it.from_offset)
    }

    fn deliver(&mut self, offsets: Range<u64>) {
        self.ledger.deliver(offsets.clone());
        self.finish(offsets);
    }

    /// Gives up whatever is queued or dead among these offsets.
    pub fn leave_out(&mut self, offsets: Range<u64>, why: Disposition) {
        self.ledger.leave_out(offsets.clone(), why);
        self.health.explain(&offsets);
        self.finish(offsets);
    }

    fn finish(&mut self, offsets: Range<u64>) {
        self.already_stored.remove(offsets.clone());
        self.health.forget(offsets.clone());
        self.pending.finish(offsets, Facts { ledger: &self.ledger, health: &self.health });
    }

    fn read_again(&mut self) {
        self.unload_all();
        self.pending.restart(&self.ledger, &self.policy);
    }

    fn unload_all(&mut self) {
        self.pending.unload_all();
        self.batcher.unload_pinned();
    }
}

/// An operator's actions. Discarding is [`Schedule::leave_out`].
impl<E: Sendable> Schedule<E> {
    pub fn set_paused(&mut self, paused: bool, now: Instant) {
        let cursor = self.ledger.cursor_mut();
        cursor.paused = paused;
        cursor.paused_because = None;
        self.health.end_waits(now);
        if paused {
            self.unload_all();
        }
    }

    /// An operator has decided that a destination which was emptied needs no more than is queued.
    pub fn dismiss_emptied(&mut self) {
        self.ledger.cursor_mut().emptied_at = None;
    }

    /// The same goes without saying once a replay has the whole log queued, whether it came first or second. Without a
    /// replay, the whole log is queued only because what the destination has lost was pruned.
    pub fn dismiss_emptied_if_all_queued(&mut self, retained_from: u64) {
        let cursor = self.ledger.cursor();
        let all = retained_from..cursor.seen.offset + 1;
        let is_refilling = cursor.emptied_at.is_some() && !cursor.replays.is_empty();
        if is_refilling && (&cursor.owed | &cursor.replays).gaps(&all).next().is_none() {
            self.dismiss_emptied();
        }
    }

    /// Gives dead letters one more attempt each, and ends the waits of failing events.
    pub fn retry(&mut self, offsets: &[u64], now: Instant) {
        for &offset in offsets {
            self.replay(only(offset));
            self.health.end_wait_of(offset);
            self.pending.window.end_wait(offset);
        }
        self.health.end_waits(now);
    }

    /// Returns how many offsets that adds to the queue.
    pub fn replay(&mut self, offsets: Range<u64>) -> u64 {
        let added = self.ledger.add_replay(offsets);
        let added_count = count(&added);
        self.pending.plan.add(Lane::Replay, added);
        added_count
    }

    /// Gives up what is queued before `offset`, because it cannot be read.
    pub fn skip_to(&mut self, offset: u64) {
        let cursor = self.ledger.cursor();
        for queued in (&cursor.owed | &cursor.replays).into_iter().take_while(|queued| queued.start < offset) {
            self.leave_out(queued.start..queued.end.min(offset), Disposition::Lost);
        }
    }
}

/// Output.
impl<E: Sendable> Schedule<E> {
    pub fn poll_read(&mut self, now: Instant) -> Option<ReadRequest> {
        if self.ledger.start().is_provisional {
            return None;
        }
        self.pending.window.end_due_waits(now);
        let may_send = !self.ledger.cursor().paused && self.health.allows_send(false, now);
        let context = ReadContext {
            policy: &self.policy,
            ledger: &self.ledger,
            window: &self.pending.window,
            order: &self.pending.order,
            health: &self.health,
            slots: &self.slots,
            pinned: if may_send && self.slots.in_flight() == 0 {
                self.batcher.unloaded_pinned(&self.ledger)
            } else {
                RangeSet::new()
            },
            is_stopped: self.is_stopped(now),
            may_prefetch: may_prefetch(&self.pending.window, self.pending.byte_limit),
            free_bytes: self.free_bytes(),
            now,
        };
        self.pending.plan.next(context)
    }

    pub fn poll_send(&mut self, now: Instant) -> Option<SendRequest<E>> {
        self.pending.window.end_due_waits(now);
        if self.ledger.cursor().paused || self.ledger.save_urgency() == Some(SaveUrgency::Now) {
            return None;
        }
        let has_free_bytes = self.free_bytes() > 0;
        let limits = SendLimits { policy: &self.policy, health: &self.health, slots: &self.slots, has_free_bytes, now };
        let (events, is_retry) = if self.policy.pins_sends {
            (self.batcher.take_pinned(&mut self.pending, &mut self.ledger, limits)?, false)
        } else {
            self.batcher.take(&mut self.pending, &self.ledger, limits)?
        };
        let offsets = Vec::from_iter(events.iter().map(|event| event.offset()));
        events.iter().for_each(|event| self.pending.begin_send(event));
        let attempt = self.slots.begin(events.len(), is_retry, &self.policy, now);
        self.health.begin(attempt);
        let cursor = self.ledger.cursor();
        let batch = OutboundBatch {
            events,
            pin: cursor.pinned.as_ref().map(|pinned| pinned.id),
            through: self.ledger.finished_through(&offsets),
            stored: cursor.stored,
            ledger_id: cursor.ledger_id,
        };
        Some(SendRequest { batch, attempt })
    }

    /// When to poll again, if nothing else happens.
    pub fn next_timer(&self, now: Instant) -> Option<Instant> {
        let own = [self.pending.window.next_due(), self.batcher.linger_ends(&self.policy)];
        let timers = own.into_iter().chain(self.health.timers()).chain(self.slots.timers(&self.policy, now));
        timers.flatten().filter(|&timer| timer > now).min()
    }

    fn is_stopped(&self, now: Instant) -> bool {
        self.ledger.cursor().paused || self.health.is_down() || self.health.held_for(now).is_some()
    }

    fn free_bytes(&self) -> usize {
        self.pending.byte_limit.saturating_sub(self.body_bytes())
    }

    pub fn body_bytes(&self) -> usize {
        self.pending.body_bytes() + self.batcher.pinned_bytes()
    }

    /// All the memory that it takes, roughly.
    pub fn bytes(&self) -> usize {
        self.body_bytes() + (self.pending.window.len() + self.pending.order.ranges()) * BOOKKEEPING_BYTES
    }

    /// The byte limit that would never hold it back: one batch in flight, and the next being gathered.
    pub fn wanted_bytes(&self) -> usize {
        WANTED_BYTES.max(self.policy.batch_bytes.saturating_mul(2))
    }

    /// Whether it needs to hear of new events at once.
    pub fn has_read_all(&self) -> bool {
        self.pending.plan.has_read_all()
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn sends_in_flight(&self) -> usize {
        self.slots.in_flight()
    }

    pub fn is_down(&self) -> bool {
        self.health.is_down()
    }

    /// What is left of a `Retry-After` that holds the whole destination.
    pub fn throttled_for(&self, now: Instant) -> Option<Duration> {
        self.health.held_for(now)
    }

    pub fn held_keys(&self) -> Vec<HeldKey<'_>> {
        self.pending.held_keys(&self.ledger)
    }

    pub fn has_too_many_waiting(&self) -> bool {
        self.pending.order.ranges() >= MAX_WAITING_RANGES
    }
}
