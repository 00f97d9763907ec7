//! What an operator can do to a destination.

use super::destination::{Destination, State};
use super::outbound::OutboundEvent;
use super::schedule::{Ledger, Schedule};
use crate::cursors::{Disposition, HoldersLock, StateError, only};
use std::ops::Range;
use std::time::Instant;

/// The dead letters and failing events that an operator means.
pub enum EventChoice {
    All,
    Offsets(Vec<u64>),
}

#[derive(Debug, thiserror::Error)]
pub enum ActionError {
    #[error("the destination is halted: {0}")]
    Halted(String),
    #[error("offset {0} is neither a dead letter nor a failing event of this destination; nothing was changed")]
    NotFailing(u64),
    #[error("offset {offset} was pruned; the log now starts at offset {retained_from}")]
    Pruned { offset: u64, retained_from: u64 },
    #[error("offset {offset} is beyond the end of the log, which is {end}")]
    BeyondEnd { offset: u64, end: u64 },
    #[error("the config still has this destination: remove it there and reload first")]
    Configured,
    #[error("the change is in effect, but a restart would undo it until it is saved, which is tried each second: {0}")]
    Unsaved(StateError),
    #[error(transparent)]
    State(#[from] StateError),
}

/// These block until the change is on disk. They call `record` as soon as it is in effect, which it stays even if the
/// save fails.
impl Destination {
    pub fn set_paused(&self, paused: bool, record: impl FnOnce(())) -> Result<(), ActionError> {
        self.change(record, |schedule| {
            // To resume after a pause says nothing of the earlier events.
            if !paused && !schedule.ledger().cursor().paused {
                schedule.dismiss_emptied();
            }
            schedule.set_paused(paused, Instant::now());
            Ok(())
        })
    }

    /// Returns how many dead letters and failing events will be tried now.
    pub fn retry(&self, choice: EventChoice, record: impl FnOnce(u64)) -> Result<u64, ActionError> {
        self.change(record, |schedule| {
            let offsets = choice.offsets(schedule.ledger(), true)?;
            schedule.retry(&offsets, Instant::now());
            Ok(offsets.len() as u64)
        })
    }

    /// An event that is only failing, which may be an outage's doing, must be named to be discarded.
    pub fn discard(&self, choice: EventChoice, record: impl FnOnce(u64)) -> Result<u64, ActionError> {
        self.change(record, |schedule| {
            let offsets = choice.offsets(schedule.ledger(), false)?;
            offsets.iter().for_each(|&offset| schedule.leave_out(only(offset), Disposition::Discarded));
            Ok(offsets.len() as u64)
        })
    }

    /// Returns how many offsets will be looked at again. The ranges are in order, and the last may have no end.
    ///
    /// A halted destination needs a replay that reaches the end of the log, and gives up what comes before it.
    pub fn replay(&self, ranges: &[Range<u64>], record: impl FnOnce(u64)) -> Result<u64, ActionError> {
        let _no_pruning = HoldersLock::acquire(&self.environment.data_dir)?;
        let (mut state, view) = self.lock();
        let retained_from = view.manifest.retained_from;
        let end = view.durable_offset();
        let offset = ranges.first().map_or(end + 1, |first| first.start);
        let count = match state.halted.clone() {
            _ if offset < retained_from => return Err(ActionError::Pruned { offset, retained_from }),
            _ if offset > end + 1 => return Err(ActionError::BeyondEnd { offset, end }),
            Some(why) if ranges.last().is_none_or(|last| last.end <= end) => return Err(ActionError::Halted(why)),
            Some(_) => {
                state.go_on_from(&self.name, offset, &view);
                end + 1 - offset
            }
            None => ranges.iter().map(|offsets| state.schedule.replay(offsets.clone())).sum(),
        };
        state.schedule.dismiss_emptied_if_all_queued(retained_from);
        drop(state);
        self.publish(count, record)
    }

    fn change<T: Copy>(
        &self,
        record: impl FnOnce(T),
        change: impl FnOnce(&mut Schedule<OutboundEvent>) -> Result<T, ActionError>,
    ) -> Result<T, ActionError> {
        let result = match &mut *self.lock().0 {
            State { halted: Some(why), is_ledger_sound: false, .. } => Err(ActionError::Halted(why.clone())),
            state => change(&mut state.schedule),
        }?;
        self.publish(result, record)
    }

    fn publish<T: Copy>(&self, result: T, record: impl FnOnce(T)) -> Result<T, ActionError> {
        record(result);
        self.wake_all();
        self.save().map(|()| result).map_err(ActionError::Unsaved)
    }
}

impl EventChoice {
    /// Sorted.
    fn offsets(self, ledger: &Ledger, all_includes_failing: bool) -> Result<Vec<u64>, ActionError> {
        let failures = &ledger.cursor().failures;
        let mut offsets = match self {
            Self::Offsets(offsets) => offsets,
            Self::All => {
                let failing = failures.iter().filter(|(_, failed)| all_includes_failing || failed.is_presumed_dead);
                ledger.undelivered().dead_letters.keys().chain(failing.map(|(offset, _)| offset)).copied().collect()
            }
        };
        offsets.sort_unstable();
        offsets.dedup();
        match offsets.iter().find(|&offset| !ledger.is_dead(*offset) && !failures.contains_key(offset)) {
            Some(&offset) => Err(ActionError::NotFailing(offset)),
            None => Ok(offsets),
        }
    }
}
