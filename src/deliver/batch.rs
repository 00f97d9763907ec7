//! What the schedule gives a sink, and what the sink answers. Neither needs anything else of the other.

use super::outbound::OutboundEvent;
pub use crate::cursors::PinId;
use crate::cursors::RemoteCursor;
use std::sync::Arc;
use std::time::Duration;

/// The events of one send: one for HTTP, and up to `batch` for the other kinds.
///
/// A sink may deliver some and fail others, and only a pinned send must arrive whole. At an ordered destination, no two
/// share an ordering key unless the policy sends runs. The sink must then deliver a key's events in order, and none
/// after one that failed.
pub struct OutboundBatch<E = OutboundEvent> {
    /// In the order of the log, and never empty.
    pub events: Vec<Arc<E>>,
    /// Present if the destination's policy pins its sends.
    pub pin: Option<PinId>,
    /// With these events delivered, nothing up to this offset is owed. A remote cursor may move to it.
    pub through: u64,
    /// The remote cursor that the destination was last known to hold.
    pub stored: Option<RemoteCursor>,
    /// Marks the remote cursor. One with another mark is from before the destination started over, and means nothing.
    pub ledger_id: u32,
}

/// A sink's answer to one batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SendResult {
    /// An outcome for each event, in the batch's order.
    Each(Vec<Outcome>),
    /// The same, from a destination that now holds this remote cursor. It is at `through` only if all were delivered.
    Stored(Vec<Outcome>, RemoteCursor),
    /// Nothing was delivered, because the destination holds this remote cursor instead of `stored`.
    Moved(RemoteCursor),
    /// Nothing was delivered, because the destination has no remote cursor at all, though it once had `stored`.
    Emptied,
}

/// `Ok` means that the destination has the event durably.
pub type Outcome = Result<(), Failure>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub kind: FailureKind,
    /// For operators. It holds neither a secret nor any part of the event.
    pub error: Arc<str>,
    /// How long the destination asked us to wait.
    pub retry_after: Option<Duration>,
}

/// What a failure says about whose fault it is. The sink reports what it saw, and the schedule draws the conclusions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// The event cannot be to blame: no connection, a refused login, a bad certificate.
    Unreachable,
    /// The destination cannot take it now, as with HTTP 429. It never counts against the event.
    Throttled,
    /// The handler itself gave no answer: a timeout, a broken connection, or a gateway's 502, 503 or 504.
    Unanswered,
    /// The handler answered with an error that may be the event's fault or its own, as with HTTP 500.
    Failed,
    /// The destination says that the fault is the event's, as with HTTP 422.
    Refused,
    /// No retry can help, as when the event is larger than the destination allows.
    Unsendable,
    /// The destination wants no more events, as with HTTP 410. It is paused until an operator resumes it.
    Gone,
    /// The sink held it back, because an earlier event of its run failed. That says nothing of it or the destination.
    HeldBack,
}

impl FailureKind {
    pub fn because(self, error: impl Into<Arc<str>>) -> Failure {
        Failure { kind: self, error: error.into(), retry_after: None }
    }
}
