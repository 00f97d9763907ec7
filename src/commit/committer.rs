//! Decides each delivery, and gives out its verdict once that is durable.

use super::batch::Submitted;
use super::lookups::{Indexed, Lookups};
use super::pipeline::Pipeline;
use super::{Batch, FormerKey, Ticket, Verdict};
use crate::dedup::{Filter, IndexFlush, KeyTable, Recent, Seen};
use crate::log::{Entry, Expiry, Key, Lost, Moment, StagedFrame, WriteError, Writer};
use std::hint::black_box;
use std::sync::Arc;

/// When work is done. None of it bears on what is promised.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// Recent keys go to the index at whichever of these three comes first. They bound the catch-up after a crash.
    pub flush_keys: usize,
    pub flush_log_bytes: u64,
    pub flush_after_ms: u64,
    /// With this many keys waiting for a stuck index, new events are turned away.
    pub max_waiting_keys: usize,
    pub seal_after_idle_ms: u64,
    /// How often a disk that has failed is tried again.
    pub retry_disk_after_ms: u64,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            // Just fits hash tables of 2^18 slots in all.
            flush_keys: 220_000,
            flush_log_bytes: 640 << 20,
            flush_after_ms: 600_000,
            max_waiting_keys: 3_500_000,
            seal_after_idle_ms: 1000,
            retry_disk_after_ms: 250,
        }
    }
}

/// News from the index.
pub enum Notice {
    /// Answers [`Committer::poll_lookups`], key by key. `None` if the index failed.
    LookedUp(Option<Vec<Option<Seen>>>),
    /// Answers [`Committer::poll_index_flush`].
    Ingested,
    Filter(Arc<Filter>),
}

/// Tells new events from copies, and numbers the new ones. A retry can land on any shard, so only one place can do that.
///
/// It does no I/O and reads no clock: input enters by `handle_*`, and output leaves by `poll_*`. It goes on deciding
/// while a frame is being written, and a key counts as seen from the moment that its event is staged.
pub struct Committer {
    pipeline: Pipeline,
    /// Only a repair adds to these, and no server runs then.
    lost: Vec<Lost>,
    tuning: Tuning,
    recent: Recent,
    filter: Arc<Filter>,
    lookups: Lookups,
    /// The index has the keys that were flushed, but a round of lookups may have missed them.
    ingested: bool,
    unindexed: Unindexed,
    new_entries: Vec<Entry>,
    /// For the batch that is being decided.
    item_offsets: Vec<(Ticket, u64)>,
}

/// The part of the log that has not been flushed.
struct Unindexed {
    after_offset: u64,
    log_bytes: u64,
    due_ms: u64,
}

impl Committer {
    /// The index has all keys up to `covered_offset`, and `newest` has the rest.
    pub fn new(writer: &Writer, covered_offset: u64, newest: KeyTable, tuning: Tuning) -> Self {
        Self {
            pipeline: Pipeline::new(writer),
            lost: writer.manifest().lost.clone(),
            tuning,
            recent: Recent::new(newest),
            filter: Arc::new(Filter::unbuilt(1)),
            lookups: Lookups::default(),
            ingested: false,
            unindexed: Unindexed { after_offset: covered_offset, log_bytes: 0, due_ms: 0 },
            new_entries: Vec::new(),
            item_offsets: Vec::new(),
        }
    }

    pub fn handle_batch(&mut self, mut batch: Batch, now: Moment) {
        self.warm(&batch);
        if batch.keeps_order && batch.keys().any(|key| self.needs_lookup(key)) {
            return self.lookups.wait(batch);
        }
        let mut verdicts = std::mem::take(&mut batch.verdicts);
        let mut must_wait = None;
        for submitted in batch.submitted() {
            let needs_lookup = submitted.keys().any(|key| self.needs_lookup(key));
            if self.lookups.detains(submitted.ticket, needs_lookup) {
                must_wait.get_or_insert_with(|| batch.split()).push_copy(submitted);
            } else {
                verdicts.push((submitted.ticket, self.decide(submitted, None, now)));
            }
        }
        batch.verdicts = verdicts;
        batch.item_offsets.append(&mut self.item_offsets);
        self.pipeline.hold(batch);
        must_wait.into_iter().for_each(|split| self.lookups.wait(split));
    }

    pub fn handle_notice(&mut self, notice: Notice, now: Moment) {
        match notice {
            Notice::Filter(filter) => self.filter = filter,
            Notice::Ingested => self.ingested = true,
            Notice::LookedUp(answers) => {
                let (batches, found) = self.lookups.end_round(answers);
                for mut batch in batches {
                    let verdicts = batch.submitted().map(|submitted| match &found {
                        Some(found) => (submitted.ticket, self.decide(submitted, Some(found), now)),
                        None => (submitted.ticket, Verdict::Unavailable),
                    });
                    batch.verdicts = verdicts.collect();
                    batch.item_offsets.append(&mut self.item_offsets);
                    self.pipeline.hold(batch);
                }
            }
        }
        if self.ingested && !self.lookups.is_round_out() {
            self.ingested = false;
            self.recent.end_flush();
        }
    }

    /// Each key misses the cache twice. In a loop that does nothing else, those misses overlap.
    fn warm(&self, batch: &Batch) {
        for key in batch.keys() {
            black_box((self.filter.may_contain(key), self.recent.get(key)));
        }
    }

    fn needs_lookup(&self, key: Key) -> bool {
        self.filter.may_contain(key) && self.recent.get(key).is_none()
    }

    /// Stages the delivery if any of its events is new. `found` is what the index has of its keys.
    fn decide(&mut self, submitted: Submitted, found: Option<&Indexed>, now: Moment) -> Verdict {
        let expiry = Expiry::after(now, submitted.ttl);
        let first_offset = self.pipeline.staged.next_offset();
        let index_is_stuck = self.index_is_stuck();
        let mut latest_original = 0;
        let several = Some(submitted.ticket).filter(|_| submitted.entries.len() > 1);
        self.new_entries.clear();
        for (entry, former) in submitted.entries.iter().zip(submitted.former_keys) {
            let original = self.live_offset(entry.key, found, now);
            if let Some(original) = original.or_else(|| self.former_offset((*former)?, entry, found, now)) {
                latest_original = latest_original.max(original);
                self.item_offsets.extend(several.zip(Some(original)));
                continue;
            }
            if index_is_stuck {
                return Verdict::Unavailable;
            }
            let entry = Entry { expiry, repeat_of: self.live_offset(entry.signed_key, found, now), ..*entry };
            let offset = first_offset + self.new_entries.len() as u64;
            Seen::keys_of(offset, &entry).for_each(|(key, seen)| self.recent.stage(key, seen));
            self.new_entries.push(entry);
            self.item_offsets.extend(several.zip(Some(offset)));
        }
        if self.new_entries.is_empty() {
            return Verdict::Duplicate { offset: latest_original };
        }
        self.pipeline.staged.push(&self.new_entries, &submitted.delivery);
        Verdict::Accepted { offset: self.pipeline.staged.next_offset() - 1 }
    }

    /// The original of this event, if an earlier release stored it or an import marked its id as handled.
    fn former_offset(&self, former: FormerKey, entry: &Entry, found: Option<&Indexed>, now: Moment) -> Option<u64> {
        let offset = self.live_offset(Some(former.key), found, now)?;
        let is_same = !former.needs_signed_bytes
            || self.live_offset(Some(former.key.handled_mark()), found, now).is_some()
            || self.live_offset(entry.signed_key, found, now)? <= offset;
        is_same.then_some(offset)
    }

    /// The event that has this key, unless it has expired or was lost.
    fn live_offset(&self, key: Option<Key>, found: Option<&Indexed>, now: Moment) -> Option<u64> {
        let key = key?;
        let seen = self.recent.get(key).or_else(|| found?.get(&key).copied())?;
        let is_lost = self.lost.iter().any(|lost| (lost.first..=lost.last).contains(&seen.offset));
        (!is_lost && !seen.expiry.has_passed(now)).then_some(seen.offset)
    }

    /// The next frame for `writer`, if one is due. [`Self::handle_written`] must follow before this is called again.
    pub fn poll_write(&mut self, writer: &Writer, now: Moment) -> Option<StagedFrame> {
        // Upkeep writes a seal when it closes a segment, and that write can fail too.
        if !writer.can_write(&self.pipeline.staged) {
            self.start_afresh(writer);
        }
        self.unindexed.log_bytes += self.staged_bytes() as u64;
        self.recent.begin_write();
        self.pipeline.begin_write(writer, &self.tuning, now.running_ms)
    }

    pub fn handle_written(&mut self, frame: StagedFrame, result: Result<(), WriteError>, writer: &Writer, now: Moment) {
        let is_durable = result.is_ok();
        self.pipeline.end_write(frame, result, writer, now.running_ms);
        if is_durable {
            self.recent.keep_written();
        } else {
            self.start_afresh(writer);
        }
    }

    /// Both of the above and the write between them, for a caller that has nothing else to do meanwhile.
    pub fn write_now(&mut self, writer: &mut Writer, now: Moment) {
        if let Some(mut frame) = self.poll_write(writer, now) {
            let result = writer.write(&mut frame, now.running_ms);
            self.handle_written(frame, result, writer, now);
        }
    }

    fn start_afresh(&mut self, writer: &Writer) {
        self.recent.forget_undurable();
        self.pipeline.start_afresh(writer);
    }

    /// The size of the next write; 0 if no event is staged.
    pub fn staged_bytes(&self) -> usize {
        if self.pipeline.staged.is_empty() { 0 } else { self.pipeline.staged.bytes() }
    }

    pub fn poll_answered(&mut self) -> Option<Batch> {
        self.pipeline.poll_answered()
    }

    pub fn poll_lookups(&mut self) -> Option<Vec<Key>> {
        self.lookups.begin_round(|key| self.filter.may_contain(key))
    }

    pub fn poll_index_flush(&mut self, now: Moment) -> Option<Arc<IndexFlush>> {
        let is_due = self.recent.waiting() >= self.tuning.flush_keys
            || self.unindexed.log_bytes >= self.tuning.flush_log_bytes
            || now.running_ms >= self.unindexed.due_ms;
        if !is_due || self.recent.is_flushing() {
            return None;
        }
        let position = self.pipeline.durable();
        let is_news = position.offset > self.unindexed.after_offset;
        let due_ms = now.running_ms + self.tuning.flush_after_ms;
        self.unindexed = Unindexed { after_offset: position.offset, log_bytes: 0, due_ms };
        is_news.then(|| self.recent.begin_flush(position))
    }

    /// Makes the next flush due now.
    pub fn hurry_index_flush(&mut self) {
        self.unindexed.due_ms = 0;
    }

    /// What is known of a key that the index may not have yet.
    pub fn recent(&self, key: Key) -> Option<Seen> {
        self.recent.get(key)
    }

    /// Why new events cannot be stored, if they cannot.
    pub fn trouble(&self) -> Option<String> {
        let stuck = self.index_is_stuck().then(|| "the index has fallen too far behind the log".to_owned());
        self.pipeline.trouble().map(WriteError::to_string).or(stuck)
    }

    fn index_is_stuck(&self) -> bool {
        self.recent.waiting() >= self.tuning.max_waiting_keys
    }

    /// Whether every delivery has its verdict.
    pub fn is_idle(&self) -> bool {
        self.pipeline.is_idle() && self.lookups.is_idle()
    }
}
