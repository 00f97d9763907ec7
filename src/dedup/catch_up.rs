//! Reads the keys that the store lacks from the log.

use super::{IndexError, KeyTable, Seen, Store};
use crate::log::{Disk, Expiry, Key, Moment, Position, Progress, ReadError, Reader, View};
use std::ops::ControlFlow;
use std::sync::Arc;

/// Progress is logged for each tenth, within these bounds.
const MIN_EVENTS_PER_REPORT: u64 = 1000;
const MAX_EVENTS_PER_REPORT: u64 = 1_000_000;

const FOREVER: Expiry = Expiry { wall_seconds: u32::MAX, running_seconds: u32::MAX };

/// Holds the first offset that damage kept a catch-up from reading, or 0. The next one starts there, so a segment that
/// is restored gets its keys back. No source has an empty name, so no event has this key.
fn unread_key() -> Key {
    Key::of_id("", "unread")
}

/// Ingests all but the last few keys, which it returns with the position that they reach.
pub(super) fn catch_up(
    store: &dyn Store,
    disk: &Arc<dyn Disk>,
    log: &dyn Fn() -> (View, Moment),
) -> Result<(KeyTable, Position), IndexError> {
    let (mut view, now) = log();
    let covered = store.position()?;
    let unread = store.get(&[unread_key()])?[0].map(|seen| seen.offset).filter(|&offset| offset > 0);
    let start = unread.unwrap_or(u64::MAX).min(covered.offset + 1);
    let mut reader = Reader::new(disk.clone(), start).including_pruned();
    let mut keys = KeyTable::default();
    let mut progress_log = ProgressLog::begin(start, view.durable_offset());
    let mut met_damage = false;
    loop {
        let progress = pollster::block_on(reader.advance(&view, |event| {
            keys.extend(Seen::keys_of(event.offset, &event.entry).filter(|(_, seen)| !seen.expiry.has_passed(now)));
            ControlFlow::Continue(())
        }));
        match progress {
            Ok(Progress::CaughtUp) => break,
            Ok(Progress::Advanced | Progress::Gap(_)) => {}
            Err(error @ ReadError::Damaged { first, last, .. }) => {
                let (fresh, _) = log();
                let file_in = |view: &View| view.segment_from(first).map(|segment| segment.file_number);
                if file_in(&fresh) != file_in(&view) {
                    // Not damage: the segment was pruned or redacted meanwhile.
                    view = fresh;
                    continue;
                }
                // No reader can have these events, so it is right to accept them again.
                tracing::error!("{error}");
                if !std::mem::replace(&mut met_damage, true) {
                    keys.insert(unread_key(), Seen { offset: first, expiry: FOREVER });
                }
                reader.seek(last + 1);
            }
            Err(error) => return Err(error.into()),
        }
        let offset = reader.next_offset() - 1;
        progress_log.reach(offset);
        if keys.len() >= store.keys_per_ingest() {
            let position = view.position_of(offset.max(covered.offset)).expect("it lies within this view");
            store.ingest(&keys.sorted(), position)?;
            keys.clear();
        }
    }
    if unread.is_some() && !met_damage {
        keys.insert(unread_key(), Seen { offset: 0, expiry: FOREVER });
    }
    Ok((keys, view.end()))
}

struct ProgressLog {
    covered: u64,
    events: u64,
    reported: u64,
}

impl ProgressLog {
    fn begin(start: u64, end: u64) -> Self {
        let events = (end + 1).saturating_sub(start);
        if events > 0 {
            let task = if start == 1 { "rebuilding the index from the log" } else { "catching the index up" };
            tracing::info!(events, "{task}");
        }
        Self { covered: start - 1, events, reported: 0 }
    }

    fn reach(&mut self, offset: u64) {
        let done = (offset - self.covered).min(self.events);
        if done - self.reported >= (self.events / 10).clamp(MIN_EVENTS_PER_REPORT, MAX_EVENTS_PER_REPORT) {
            self.reported = done;
            tracing::info!(events = done, of = self.events, "indexed {}%", done * 100 / self.events);
        }
    }
}
