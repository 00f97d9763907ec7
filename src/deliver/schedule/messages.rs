//! What the schedule asks its driver to do, and what the driver reports back.

use super::key_order::KeyHash;
use super::slots::Attempt;
use crate::cursors::Disposition;
use crate::deliver::batch::OutboundBatch;
use jiff::Timestamp;
use rangemap::RangeSet;
use std::ops::Range;
use std::sync::Arc;

/// What the schedule needs to know of an event that it holds in memory.
pub trait Sendable {
    fn offset(&self) -> u64;
    /// The memory that it takes.
    fn bytes(&self) -> usize;
    fn label(&self) -> EventLabel;
}

/// What tells an operator which event this is.
#[derive(Clone, Debug, Default)]
pub struct EventLabel {
    pub source: String,
    pub id: Option<String>,
    pub kind: Option<String>,
}

/// Asks the driver to look at these offsets, in order, and to report a [`Found`] for each.
///
/// The driver may stop early. It should do so once it has found `max_events` events, or has loaded `max_bytes`.
#[derive(Debug)]
pub struct ReadRequest {
    pub offsets: RangeSet<u64>,
    pub max_events: usize,
    /// `None` if no bodies are wanted.
    pub max_bytes: Option<usize>,
    /// Whether it is only to learn which keys the dead letters hold. An unreadable one may then be passed over.
    pub is_for_dead_letters: bool,
    pub(super) generation: u64,
}

/// What a read found.
#[derive(Debug)]
pub enum Found<E> {
    /// An event that the destination takes. It has a key only if the destination is ordered.
    Event { offset: u64, key: Option<KeyHash>, received_at: Timestamp, loaded: Option<Arc<E>> },
    /// Offsets that are filtered, erased or lost.
    LeftOut(Range<u64>, Disposition),
}

/// Asks the driver to give a batch to the sink, and to bring this back with the result.
pub struct SendRequest<E> {
    pub batch: OutboundBatch<E>,
    pub(super) attempt: Attempt,
}

/// What came of one send, for logs and counters.
#[derive(Debug, Default)]
pub struct SendSummary {
    pub delivered: u64,
    pub failed: u64,
    pub last_error: Option<Arc<str>>,
    pub dead_letters: Vec<u64>,
    /// The destination has lost events that it had confirmed, and its remote cursor is back at this offset.
    pub went_back_to: Option<u64>,
    /// It has lost its remote cursor altogether.
    pub was_emptied: bool,
}

/// An ordering key whose events cannot go on.
#[derive(Clone, Copy, Debug)]
pub struct HeldKey<'a> {
    /// The dead letter or failing event that holds it.
    pub held_by: u64,
    pub waiting: &'a RangeSet<u64>,
    pub waiting_count: u64,
}
