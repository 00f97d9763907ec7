//! What is kept of a destination.
//!
//! Fields that the first release did not write have defaults, so that its files open unchanged.

use super::{Disposition, Holder, StateError, StateFolder};
use crate::log::Position;
use jiff::Timestamp;
use rangemap::{RangeMap, RangeSet};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

/// What a destination is still to be sent. Events finish out of order, so this is more than one offset.
///
/// An offset is *queued* while it is owed or is to be replayed. The file is saved several times a second while events
/// flow, so what is large and changes seldom is in [`Undelivered`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DestinationCursor {
    /// Random, and new whenever the destination starts over. It marks the remote cursor, because one from before has
    /// passed dead letters that nothing here remembers.
    pub ledger_id: u32,
    #[serde(default)]
    pub start: Option<StartingPoint>,
    /// Everything after it is owed too.
    pub seen: Position,
    pub owed: RangeSet<u64>,
    /// What an operator asked to have sent again. No offset is both here and in `owed`.
    pub replays: RangeSet<u64>,
    /// The queued events that have failed.
    pub failures: BTreeMap<u64, Failures>,
    /// What became of the offsets that are no longer owed. Older parts move to the
    /// [`DispositionArchive`](super::DispositionArchive), which counts only where this has nothing.
    #[serde(default)]
    pub dispositions: RangeMap<u64, Disposition>,
    #[serde(default)]
    pub pinned: Option<PinnedSend>,
    pub paused: bool,
    /// The destination's answer, if it was that and not an operator that paused it.
    #[serde(default)]
    pub paused_because: Option<Arc<str>>,
    #[serde(default)]
    pub last_delivered_at: Option<Timestamp>,
    /// The remote cursor, if the destination is of a kind that holds one.
    pub stored: Option<RemoteCursor>,
    /// Events that were stored after the remote cursor may have passed them, with the version that stored them. The
    /// remote cursor's position alone would not show that a restored database lacks them.
    #[serde(default)]
    pub stored_late: RangeMap<u64, i64>,
    /// When the destination was found to have lost its remote cursor, unless an operator has seen to that since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub emptied_at: Option<Timestamp>,
    #[serde(default)]
    pub filter: Option<FilterInForce>,
    /// Saves whoever prunes from reading every dead letter.
    pub first_dead_letter: Option<u64>,
}

/// Where a destination began. Earlier events are sent only by a replay.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StartingPoint {
    pub offset: u64,
    pub time: Option<Timestamp>,
    /// Set until `offset` has been moved on to the first event at `time`, and past whatever was being pruned.
    pub is_provisional: bool,
}

/// Says since when the destination has had its present filter. A remote cursor may have passed an earlier event because
/// an earlier filter left it out, so it does not prove that the destination has that event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FilterInForce {
    pub fingerprint: u32,
    pub from_offset: u64,
}

/// A cursor that the destination keeps itself, in the same transactions as the events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RemoteCursor {
    /// The destination has every event up to here that it is owed.
    #[serde(flatten)]
    pub position: Position,
    /// Goes up with every transaction, also one that leaves `position` alone, so that a database which has gone back in
    /// time is always noticed. It is 0 where it is not known.
    #[serde(default)]
    pub version: i64,
}

/// A send that is repeated unchanged until it is delivered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PinnedSend {
    pub id: PinId,
    /// Its events that are still queued. It is never empty.
    pub offsets: RangeSet<u64>,
}

/// Names a pinned send. The name and the send's offsets are on disk before its first attempt, and every attempt has
/// the same name and events, also after a crash. So a sink that writes under this name overwrites its own earlier try.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PinId {
    pub first_offset: u64,
    /// Keeps apart the sends of two nodes, of a replay, and of a log that was restored.
    pub random: u64,
}

/// The failed attempts of one event that is still being tried.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failures {
    pub attempts: u32,
    /// The attempts that count towards `max_attempts`. The first always does.
    pub strikes: u32,
    /// Of the last attempt.
    pub error: Arc<str>,
    #[serde(default)]
    pub first_failed_at: Option<Timestamp>,
    #[serde(default)]
    pub last_failed_at: Option<Timestamp>,
    /// It has failed for long with no other event to compare it with. It is shown as a dead letter, but is still tried.
    #[serde(default)]
    pub is_presumed_dead: bool,
}

/// The events that a destination has given up, and the sources that it takes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Undelivered {
    pub dead_letters: BTreeMap<u64, Arc<DeadLetter>>,
    /// Discarded, lost to damage, or from before the destination began.
    pub skipped: RangeSet<u64>,
    /// The sources that it takes, and those that it took when they left the config, whose events it still drains.
    #[serde(default)]
    pub sources: BTreeSet<String>,
    /// The `ordering_key` of each of those that has its own, so that its events stay in order while they drain.
    #[serde(default)]
    pub ordering_rules: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeadLetter {
    pub source: String,
    pub id: Option<String>,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub attempts: u32,
    pub error: Arc<str>,
    pub failed_at: Timestamp,
    /// Only a replay failed, so discarding this leaves the event's earlier disposition in place.
    #[serde(default)]
    pub is_replay: bool,
}

impl DestinationCursor {
    pub fn folder(data_dir: &Path) -> StateFolder {
        StateFolder::new(data_dir, "destinations")
    }

    /// The oldest offset that is still to be sent.
    pub fn needs_from(&self) -> u64 {
        let firsts = [&self.owed, &self.replays].into_iter().filter_map(RangeSet::first);
        firsts.map(|range| range.start).fold(self.seen.offset + 1, u64::min)
    }

    /// Those of `offsets` that are queued or are dead letters.
    pub fn unfinished_among(&self, undelivered: &Undelivered, offsets: &RangeSet<u64>) -> RangeSet<u64> {
        let mut unfinished = &self.owed | &self.replays;
        unfinished.insert(self.seen.offset + 1..u64::MAX);
        unfinished.extend(undelivered.dead_letters.keys().map(|&offset| only(offset)));
        &unfinished & offsets
    }

    pub(super) fn holders(data_dir: &Path) -> Result<Vec<Holder>, StateError> {
        let mut holders = Vec::new();
        for (name, cursor) in Self::folder(data_dir).load_all::<Self>()? {
            let holder = |kind: &str, needs_from| Holder { kind: kind.into(), name: name.clone(), needs_from };
            holders.push(holder("destination", cursor.needs_from()));
            holders.extend(cursor.first_dead_letter.map(|offset| holder("dead letter", offset)));
            // It may lack any event, as a replay may have sent it those from before its start too.
            holders.extend(cursor.emptied_at.map(|_| holder("emptied destination", 1)));
        }
        Ok(holders)
    }
}

impl Undelivered {
    pub const FOLDER_NAME: &str = "dead-letters";

    pub fn folder(data_dir: &Path) -> StateFolder {
        StateFolder::new(data_dir, Self::FOLDER_NAME)
    }
}

impl fmt::Display for PinId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:020}-{:016x}", self.first_offset, self.random)
    }
}

/// The range that holds just this offset.
pub fn only(offset: u64) -> Range<u64> {
    offset..offset + 1
}

/// How many offsets the set holds.
pub fn count(offsets: &RangeSet<u64>) -> u64 {
    offsets.iter().map(|range| range.end - range.start).sum()
}
