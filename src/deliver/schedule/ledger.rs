//! The durable facts about one destination, and how much of them is saved.

use crate::cursors::{
    DeadLetter, DestinationCursor, Disposition, Failures, FilterInForce, PinnedSend, RemoteCursor, StartingPoint,
    Undelivered, only,
};
use crate::log::Position;
use jiff::Timestamp;
use rangemap::RangeSet;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

/// With this many, an event that keeps failing stays queued instead.
pub const MAX_DEAD_LETTERS: usize = 100_000;
/// With more ranges of dispositions than this, the short ones move from the cursor to the archive.
const MAX_RECENT_DISPOSITIONS: usize = 1024;
const SHORT_RANGE_OFFSETS: u64 = 1 << 16;
/// With more ranges of late events than this, those that have been pruned are forgotten.
const MAX_LATE_RANGES: usize = 10_000;

/// Accounts for every offset of the log at one destination: it is queued, is a dead letter, or has a disposition.
///
/// The ledger lives in memory and is saved in the background, so a crash takes it back by a moment and some events are
/// sent again. It counts its changes, to tell what has reached the disk.
#[derive(Default)]
pub struct Ledger {
    cursor: DestinationCursor,
    undelivered: Undelivered,
    changed: Versions,
    saved: Versions,
    /// The last version of the cursor that did more than pass over filtered events.
    significant_version: u64,
    /// Nothing may be sent until this version of the cursor is saved.
    required_version: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Versions {
    cursor: u64,
    undelivered: u64,
}

/// How soon unsaved changes should reach the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SaveUrgency {
    /// A crash would only make the destination look at some events again.
    Eventually,
    /// A crash would send some events again.
    Soon,
    /// Sending waits for it.
    Now,
}

/// What to save, in the order of its fields. A crash in between then sends a dead letter again, and loses nothing.
pub struct Snapshot {
    pub archived: Vec<(Range<u64>, Disposition)>,
    pub undelivered: Option<Undelivered>,
    pub cursor: DestinationCursor,
    versions: Versions,
}

impl Ledger {
    /// Owes the events from `start` on. `end` is the end of the log.
    pub fn new(ledger_id: u32, start: StartingPoint, end: Position) -> Self {
        let mut ledger = Self::default();
        *ledger.cursor_mut() = DestinationCursor { ledger_id, ..DestinationCursor::default() };
        ledger.extend_to(end);
        ledger.set_start(start);
        ledger
    }

    pub fn resume(mut cursor: DestinationCursor, undelivered: Undelivered) -> Self {
        // The first release kept what came before the start only as the first range that was skipped.
        let offset = undelivered.skipped.get(&1).map_or(1, |before| before.end);
        cursor.start.get_or_insert(StartingPoint { offset, ..StartingPoint::default() });
        Self { cursor, undelivered, ..Self::default() }
    }

    pub fn cursor(&self) -> &DestinationCursor {
        &self.cursor
    }

    pub fn undelivered(&self) -> &Undelivered {
        &self.undelivered
    }

    pub fn start(&self) -> StartingPoint {
        self.cursor.start.unwrap_or_default()
    }

    pub fn is_queued(&self, offset: u64) -> bool {
        offset > self.cursor.seen.offset || self.cursor.owed.contains(&offset) || self.cursor.replays.contains(&offset)
    }

    pub fn is_dead(&self, offset: u64) -> bool {
        self.undelivered.dead_letters.contains_key(&offset)
    }

    pub fn is_pinned(&self, offset: u64) -> bool {
        self.cursor.pinned.as_ref().is_some_and(|pinned| pinned.offsets.contains(&offset))
    }

    pub fn is_before_start(&self, offset: u64, received_at: Timestamp) -> bool {
        let start = self.start();
        (offset < start.offset || start.time.is_some_and(|time| received_at < time))
            && self.cursor.owed.contains(&offset)
            // A replay had delivered it, and the destination has lost it since.
            && !self.cursor.stored_late.contains_key(&offset)
    }

    /// Whether a sender may be told that the destination has these events, or is not meant to have them. It is `None`
    /// while some are still to be sent.
    pub fn confirms(&self, offsets: &Range<u64>) -> Option<bool> {
        if offsets.end > self.cursor.seen.offset + 1 || self.cursor.owed.overlaps(offsets) {
            return None;
        }
        let since_start = offsets.start.max(self.start().offset)..offsets.end;
        let is_given_up = self.undelivered.dead_letters.range(offsets.clone()).any(|(_, letter)| !letter.is_replay)
            || (!since_start.is_empty() && self.undelivered.skipped.overlaps(&since_start));
        if is_given_up { (!self.cursor.replays.overlaps(offsets)).then_some(false) } else { Some(true) }
    }

    /// How far a remote cursor may move once `sending`, which is sorted, is stored too.
    pub(super) fn finished_through(&self, sending: &[u64]) -> u64 {
        // After a crash, nothing would remember a dead letter that such a cursor had passed.
        if self.changed.undelivered != self.saved.undelivered {
            return self.cursor.stored.map_or(0, |stored| stored.position.offset);
        }
        let mut owed = self.cursor.owed.iter().cloned().flatten();
        owed.find(|offset| sending.binary_search(offset).is_err()).map_or(self.cursor.seen.offset, |offset| offset - 1)
    }

    pub(super) fn cursor_mut(&mut self) -> &mut DestinationCursor {
        self.changed.cursor += 1;
        self.significant_version = self.changed.cursor;
        &mut self.cursor
    }

    fn undelivered_mut(&mut self) -> &mut Undelivered {
        self.changed.undelivered += 1;
        &mut self.undelivered
    }

    pub(super) fn set_start(&mut self, start: StartingPoint) {
        self.cursor_mut().start = Some(start);
        let before = 1..start.offset.min(self.cursor.seen.offset + 1);
        let skipped = &mut self.undelivered_mut().skipped;
        if !before.is_empty() {
            skipped.insert(before.clone());
            self.leave_out(before, Disposition::BeforeStart);
        }
    }

    pub(super) fn set_filter(&mut self, fingerprint: u32, sources: BTreeSet<String>) {
        let earlier = self.cursor.filter;
        if earlier.is_none_or(|earlier| earlier.fingerprint != fingerprint) {
            let from_offset = earlier.map_or(0, |_| self.cursor.seen.offset + 1);
            self.cursor_mut().filter = Some(FilterInForce { fingerprint, from_offset });
        }
        if sources != self.undelivered.sources {
            self.undelivered_mut().sources = sources;
        }
    }

    pub(super) fn set_ordering_rules(&mut self, rules: BTreeMap<String, Vec<String>>) {
        if rules != self.undelivered.ordering_rules {
            self.undelivered_mut().ordering_rules = rules;
        }
    }

    /// Returns the new offsets. This needs no saving, since all after `seen` is owed anyway.
    pub(super) fn extend_to(&mut self, end: Position) -> Option<Range<u64>> {
        let new = Some(self.cursor.seen.offset + 1..end.offset + 1).filter(|new| !new.is_empty())?;
        self.cursor.owed.insert(new.clone());
        self.cursor.seen = end;
        Some(new)
    }

    /// Returns the offsets that were not queued already.
    pub(super) fn add_replay(&mut self, offsets: Range<u64>) -> RangeSet<u64> {
        let offsets = offsets.start..offsets.end.min(self.cursor.seen.offset + 1);
        if offsets.is_empty() {
            return RangeSet::new();
        }
        let cursor = self.cursor_mut();
        let mut added = RangeSet::new();
        cursor.owed.gaps(&offsets).for_each(|gap| added.extend(cursor.replays.gaps(&gap)));
        cursor.replays.extend(added.iter().cloned());
        added
    }

    /// Sending then waits until the ledger is saved.
    pub(super) fn pin(&mut self, send: PinnedSend) {
        self.cursor_mut().pinned = Some(send);
        self.required_version = self.changed.cursor;
    }

    pub(super) fn failures_mut(&mut self, offset: u64) -> &mut Failures {
        self.cursor_mut().failures.entry(offset).or_default()
    }

    pub(super) fn deliver(&mut self, offsets: Range<u64>) {
        let cursor = self.cursor_mut();
        if let Some(stored) = cursor.stored
            && (cursor.owed.gaps(&offsets).next().is_some() || cursor.stored_late.overlaps(&offsets))
        {
            cursor.stored_late.insert(offsets.clone(), stored.version);
        }
        cursor.dispositions.insert(offsets.clone(), Disposition::Delivered);
        self.take_dead_letters(&offsets);
        if self.undelivered.skipped.overlaps(&offsets) {
            self.undelivered_mut().skipped.remove(offsets.clone());
        }
        self.dequeue(offsets);
    }

    /// Gives up whatever is queued or dead among `offsets`. An event that was only to be replayed keeps the disposition
    /// that it had, which is still true.
    pub(super) fn leave_out(&mut self, offsets: Range<u64>, why: Disposition) {
        let owed = self.cursor.owed.overlapping(&offsets);
        let mut unsent = Vec::from_iter(owed.map(|owed| owed.start.max(offsets.start)..owed.end.min(offsets.end)));
        let letters = self.take_dead_letters(&offsets);
        unsent.extend(letters.iter().filter(|(_, letter)| !letter.is_replay).map(|&(offset, _)| only(offset)));
        for range in unsent {
            if matches!(why, Disposition::Discarded | Disposition::Lost) {
                self.undelivered_mut().skipped.insert(range.clone());
            }
            self.cursor.dispositions.insert(range, why);
        }
        self.changed.cursor += 1;
        if why != Disposition::Filtered || self.cursor.replays.overlaps(&offsets) {
            self.significant_version = self.changed.cursor;
        }
        self.dequeue(offsets);
    }

    /// Returns false, and changes nothing, if there are too many dead letters already.
    pub(super) fn add_dead_letter(&mut self, offset: u64, mut letter: DeadLetter) -> bool {
        let earlier = self.undelivered.dead_letters.get(&offset);
        if earlier.is_none() && self.undelivered.dead_letters.len() >= MAX_DEAD_LETTERS {
            return false;
        }
        letter.attempts += earlier.map_or(0, |earlier| earlier.attempts);
        letter.is_replay = !self.cursor.owed.contains(&offset) && earlier.is_none_or(|earlier| earlier.is_replay);
        self.undelivered_mut().dead_letters.insert(offset, Arc::new(letter));
        if self.cursor_mut().owed.contains(&offset) {
            self.cursor.dispositions.insert(only(offset), Disposition::DeadLetter);
        }
        self.dequeue(only(offset));
        true
    }

    /// Owes again all that a destination which has gone back to `theirs` may have lost.
    pub(super) fn go_back_to(&mut self, theirs: RemoteCursor) {
        let after = theirs.position.offset + 1..self.cursor.seen.offset + 1;
        let mut lost = RangeSet::from_iter((!after.is_empty()).then_some(after));
        let late = self.cursor.stored_late.iter().filter(|&(_, &version)| version > theirs.version);
        let late = Vec::from_iter(late.map(|(offsets, _)| offsets.clone()));
        lost.extend(late.iter().cloned());
        self.undelivered.skipped.iter().for_each(|skipped| lost.remove(skipped.clone()));
        let never_stored = self.undelivered.dead_letters.iter().filter(|(_, letter)| !letter.is_replay);
        never_stored.for_each(|(&offset, _)| lost.remove(only(offset)));

        let cursor = self.cursor_mut();
        cursor.stored_late.extend(late.into_iter().map(|offsets| (offsets, i64::MAX)));
        for offsets in lost {
            cursor.replays.remove(offsets.clone());
            cursor.owed.insert(offsets);
        }
        // The next transaction raises the remote version again, after which a crash would hide the loss.
        self.required_version = self.changed.cursor;
    }

    /// Only an operator knows whether a destination without a remote cursor is new or has lost everything. The next
    /// transaction gives it a cursor, so the doubt must be on disk first.
    pub(super) fn note_emptied(&mut self, now: Timestamp) {
        let cursor = self.cursor_mut();
        cursor.stored = None;
        cursor.stored_late.clear();
        cursor.emptied_at = Some(now);
        self.required_version = self.changed.cursor;
    }

    /// Forgets what is no longer worth knowing about the offsets that have been pruned.
    pub(super) fn forget_before(&mut self, retained_from: u64) {
        let pruned = 0..retained_from.max(1);
        self.cursor.dispositions.remove(pruned.clone());
        if self.cursor.stored_late.len() > MAX_LATE_RANGES {
            self.cursor.stored_late.remove(pruned);
        }
    }

    fn take_dead_letters(&mut self, offsets: &Range<u64>) -> Vec<(u64, Arc<DeadLetter>)> {
        if self.undelivered.dead_letters.range(offsets.clone()).next().is_none() {
            return Vec::new();
        }
        self.undelivered_mut().dead_letters.extract_if(offsets.clone(), |_, _| true).collect()
    }

    fn dequeue(&mut self, offsets: Range<u64>) {
        let cursor = &mut self.cursor;
        cursor.failures.extract_if(offsets.clone(), |_, _| true).for_each(drop);
        cursor.owed.remove(offsets.clone());
        cursor.replays.remove(offsets.clone());
        if let Some(pinned) = &mut cursor.pinned {
            pinned.offsets.remove(offsets);
            cursor.pinned.take_if(|pinned| pinned.offsets.is_empty());
        }
    }

    /// Changes whenever the ledger does.
    pub fn versions(&self) -> Versions {
        self.changed
    }

    /// `None` if everything is saved.
    pub fn save_urgency(&self) -> Option<SaveUrgency> {
        if self.saved.cursor < self.required_version {
            Some(SaveUrgency::Now)
        } else if self.saved.cursor < self.significant_version || self.saved.undelivered < self.changed.undelivered {
            Some(SaveUrgency::Soon)
        } else {
            (self.saved != self.changed).then_some(SaveUrgency::Eventually)
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        let mut cursor = self.cursor.clone();
        cursor.first_dead_letter = self.undelivered.dead_letters.keys().next().copied();
        let mut archived = Vec::new();
        if cursor.dispositions.len() > MAX_RECENT_DISPOSITIONS {
            let all = std::mem::take(&mut cursor.dispositions).into_iter();
            let long: Vec<_>;
            (archived, long) = all.partition(|(offsets, _)| offsets.end - offsets.start < SHORT_RANGE_OFFSETS);
            cursor.dispositions.extend(long);
        }
        let undelivered = (self.changed.undelivered != self.saved.undelivered).then(|| self.undelivered.clone());
        Snapshot { archived, undelivered, cursor, versions: self.changed }
    }

    pub(super) fn handle_saved(&mut self, snapshot: &Snapshot) {
        self.saved = snapshot.versions;
        let recent = &mut self.cursor.dispositions;
        for (offsets, archived) in &snapshot.archived {
            // One that has changed since the snapshot stays, to be archived later.
            if recent.overlapping(offsets).all(|(_, disposition)| disposition == archived) {
                recent.remove(offsets.clone());
            }
        }
    }
}
