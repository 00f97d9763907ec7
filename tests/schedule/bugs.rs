//! Planted bugs, which show that the model can fail. They are in the wiring, so the server has no switch for them.

use super::log::Event;
use hooklog::deliver::schedule::{Found, ReadRequest};
use hooklog::deliver::{FailureKind, SendResult};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Bug {
    /// The cursor reaches the disk before the dead letters that it has passed.
    CursorSavedFirst,
    /// The schedule hears of a save when it begins.
    SavedTooEarly,
    /// Reads find no ordering keys.
    KeysDropped,
    /// Dead letters hold no keys after a restart or a reload.
    DeadLetterKeysDropped,
    /// A destination that cannot be reached is taken to have refused the event.
    OutageBlamedOnEvent,
    RetryAfterDropped,
    /// The schedule is not shown that a database has gone back unless its position has.
    RemoteVersionHidden,
    /// No operator hears of a database that has lost its remote cursor.
    EmptiedUntold,
    /// The schedule is polled only after input.
    TimersIgnored,
    DeadLettersPruned,
    /// The schedule is not told of a redaction.
    ErasureUntold,
    ReloadUntold,
}

impl Bug {
    pub fn distort_read(bug: Option<Self>, request: &ReadRequest, found: &mut Option<Vec<Found<Event>>>) {
        if bug == Some(Self::KeysDropped) || (bug == Some(Self::DeadLetterKeysDropped) && request.is_for_dead_letters) {
            for found in found.iter_mut().flatten() {
                if let Found::Event { key, .. } = found {
                    *key = None;
                }
            }
        }
    }

    pub fn distort_result(bug: Option<Self>, result: &mut SendResult) {
        let SendResult::Each(outcomes) = result else { return };
        for failure in outcomes.iter_mut().filter_map(|outcome| outcome.as_mut().err()) {
            match bug {
                Some(Self::OutageBlamedOnEvent) if failure.kind == FailureKind::Unreachable => {
                    failure.kind = FailureKind::Refused;
                }
                Some(Self::RetryAfterDropped) => failure.retry_after = None,
                _ => {}
            }
        }
    }
}
