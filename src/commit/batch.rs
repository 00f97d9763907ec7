//! Deliveries on their way to the committer, and verdicts on their way back.

use crate::log::{Delivery, Encoded, Entry, Key};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

/// Chosen by whoever submits a delivery, and returned with its verdict.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ticket {
    pub connection: u64,
    pub sequence: u32,
    /// The memory that the submitter has set aside until the verdict.
    pub held_bytes: u32,
}

/// An offset here is durable. For a delivery with several events it is the greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Accepted {
        offset: u64,
    },
    /// The offset is the original's.
    Duplicate {
        offset: u64,
    },
    /// It may or may not be stored. The sender must try again.
    Unavailable,
}

impl Verdict {
    /// `None` if the delivery was turned away.
    pub fn offset(self) -> Option<u64> {
        match self {
            Self::Accepted { offset } | Self::Duplicate { offset } => Some(offset),
            Self::Unavailable => None,
        }
    }
}

/// The key that an earlier release gave an event, where today's rules give it another.
///
/// It is looked up, so that a retry of an event stored before an upgrade is still a duplicate, but it is never stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FormerKey {
    pub key: Key,
    /// Distinct events can share this key, so it counts only if the event's signed bytes had been seen by then too.
    pub needs_signed_bytes: bool,
}

/// Takes a batch back. It runs on the committer's thread or on the log writer's, so it must not block.
pub type ReplyTo = Arc<dyn Fn(Batch) + Send + Sync>;

/// Every delivery gets one verdict. Those that must wait for the index get theirs later, in a batch that is split off.
#[derive(Default)]
pub struct Batch {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
    /// One for each entry.
    former_keys: Vec<Option<FormerKey>>,
    submissions: Vec<Submission>,
    pub(super) verdicts: Vec<(Ticket, Verdict)>,
    pub(super) item_offsets: Vec<(Ticket, u64)>,
    pub(super) reply_to: Option<ReplyTo>,
    pub(super) keeps_order: bool,
    split_off: bool,
}

struct Submission {
    ticket: Ticket,
    bytes: Range<usize>,
    entries: Range<usize>,
    crc: u32,
    received_at_us: i64,
    ttl: Duration,
}

#[derive(Clone, Copy)]
pub(super) struct Submitted<'a> {
    pub ticket: Ticket,
    pub delivery: Encoded<'a>,
    pub entries: &'a [Entry],
    pub former_keys: &'a [Option<FormerKey>],
    pub ttl: Duration,
}

impl Batch {
    /// The committer fills in each entry's expiry and `repeat_of`.
    pub fn push(&mut self, ticket: Ticket, delivery: &Delivery, entries: &[Entry], ttl: Duration) {
        assert!(!entries.is_empty());
        let start = self.bytes.len();
        delivery.encode(&mut self.bytes);
        let crc = crc32fast::hash(&self.bytes[start..]);
        self.finish_push(ticket, start, entries, crc, delivery.received_at_us, ttl);
    }

    /// Takes one for each entry of the delivery that was pushed last.
    pub fn set_former_keys(&mut self, keys: &[Option<FormerKey>]) {
        let start = self.former_keys.len() - keys.len();
        self.former_keys[start..].copy_from_slice(keys);
    }

    /// Has its new events numbered in the order in which they were pushed: if one must wait for the index, all do.
    pub fn keep_order(&mut self) {
        self.keeps_order = true;
    }

    pub fn len(&self) -> usize {
        self.submissions.len()
    }

    pub fn is_empty(&self) -> bool {
        self.submissions.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn capacity_bytes(&self) -> usize {
        self.bytes.capacity()
    }

    pub fn verdicts(&self) -> &[(Ticket, Verdict)] {
        &self.verdicts
    }

    /// Each delivery's ticket and encoded bytes.
    pub fn deliveries(&self) -> impl Iterator<Item = (Ticket, &[u8])> {
        self.submitted().map(|submitted| (submitted.ticket, submitted.delivery.bytes))
    }

    /// For whatever stands in for the committer.
    pub fn push_verdict(&mut self, ticket: Ticket, verdict: Verdict) {
        self.verdicts.push((ticket, verdict));
    }

    /// For a delivery with several events, the offset of each or of its original.
    pub fn item_offsets(&self, ticket: Ticket) -> impl Iterator<Item = u64> {
        self.item_offsets.iter().filter(move |(other, _)| *other == ticket).map(|&(_, offset)| offset)
    }

    /// False for the batch that was submitted, which comes back exactly once.
    pub fn is_split_off(&self) -> bool {
        self.split_off
    }

    /// Keeps the buffers.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.entries.clear();
        self.former_keys.clear();
        self.submissions.clear();
        self.verdicts.clear();
        self.item_offsets.clear();
        self.keeps_order = false;
        self.split_off = false;
    }

    pub(super) fn submitted(&self) -> impl Iterator<Item = Submitted<'_>> {
        self.submissions.iter().map(|submission| Submitted {
            ticket: submission.ticket,
            delivery: Encoded {
                bytes: &self.bytes[submission.bytes.clone()],
                crc: submission.crc,
                received_at_us: submission.received_at_us,
            },
            entries: &self.entries[submission.entries.clone()],
            former_keys: &self.former_keys[submission.entries.clone()],
            ttl: submission.ttl,
        })
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = Key> {
        keys_of(&self.entries, &self.former_keys)
    }

    /// An empty batch that goes back to the same submitter.
    pub(super) fn split(&self) -> Self {
        Self { reply_to: self.reply_to.clone(), split_off: true, ..Self::default() }
    }

    pub(super) fn push_copy(&mut self, Submitted { ticket, delivery, entries, former_keys, ttl }: Submitted) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(delivery.bytes);
        self.finish_push(ticket, start, entries, delivery.crc, delivery.received_at_us, ttl);
        self.set_former_keys(former_keys);
    }

    fn finish_push(&mut self, ticket: Ticket, start: usize, entries: &[Entry], crc: u32, at_us: i64, ttl: Duration) {
        let bytes = start..self.bytes.len();
        let first_entry = self.entries.len();
        self.entries.extend_from_slice(entries);
        self.former_keys.resize(self.entries.len(), None);
        let entries = first_entry..self.entries.len();
        self.submissions.push(Submission { ticket, bytes, entries, crc, received_at_us: at_us, ttl });
    }
}

impl Submitted<'_> {
    pub fn keys(&self) -> impl Iterator<Item = Key> {
        keys_of(self.entries, self.former_keys)
    }
}

fn keys_of(entries: &[Entry], former_keys: &[Option<FormerKey>]) -> impl Iterator<Item = Key> {
    let own = entries.iter().flat_map(|entry| [entry.key, entry.signed_key]).flatten();
    let former = former_keys.iter().flatten();
    own.chain(
        former
            .flat_map(|former| [Some(former.key), former.needs_signed_bytes.then(|| former.key.handled_mark())])
            .flatten(),
    )
}
