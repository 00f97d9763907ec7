//! Deliveries that wait for the index, while those of other connections go on.
//!
//! One round of lookups is out at a time. A copy that arrives meanwhile waits for a later round or finds its key
//! among the recent ones, and the recent keys are never dropped during a round. So whatever was committed after the
//! index answered is still in view when the round's deliveries are decided.

use super::{Batch, Ticket};
use crate::dedup::Seen;
use crate::log::Key;
use hashbrown::{HashMap, HashSet};

/// A round's new deliveries go into one write, however many have piled up behind a slow index.
const FULL_ROUND_BYTES: usize = 4 << 20;

/// What the index has of a round's keys.
pub(super) type Indexed = HashMap<Key, Seen>;

#[derive(Default)]
pub(super) struct Lookups {
    waiting: Vec<Batch>,
    /// Its batches, and the keys that were asked for.
    round: Option<(Vec<Batch>, Vec<Key>)>,
    /// Those that have a delivery here. Two shards can use one number, which only makes a delivery wait without need.
    connections: HashSet<u64>,
}

impl Lookups {
    pub fn wait(&mut self, batch: Batch) {
        self.waiting.push(batch);
    }

    /// Whether this delivery must wait: for a lookup of its own, or behind an earlier one of its connection, so that
    /// pipelined deliveries keep their order.
    pub fn detains(&mut self, ticket: Ticket, needs_lookup: bool) -> bool {
        if needs_lookup {
            self.connections.insert(ticket.connection);
        }
        self.connections.contains(&ticket.connection)
    }

    pub fn is_round_out(&self) -> bool {
        self.round.is_some()
    }

    pub fn is_idle(&self) -> bool {
        self.round.is_none() && self.waiting.is_empty()
    }

    pub fn begin_round(&mut self, needs_lookup: impl Fn(Key) -> bool) -> Option<Vec<Key>> {
        if self.round.is_some() || self.waiting.is_empty() {
            return None;
        }
        let mut bytes = 0;
        let has_room = |batch: &&Batch| {
            bytes += batch.bytes();
            bytes - batch.bytes() < FULL_ROUND_BYTES
        };
        let count = self.waiting.iter().take_while(has_room).count();
        let batches = Vec::from_iter(self.waiting.drain(..count));
        let keys = Vec::from_iter(batches.iter().flat_map(Batch::keys).filter(|&key| needs_lookup(key)));
        self.round = Some((batches, keys.clone()));
        Some(keys)
    }

    /// `answers` are in the order of the round's keys.
    pub fn end_round(&mut self, answers: Option<Vec<Option<Seen>>>) -> (Vec<Batch>, Option<Indexed>) {
        let (batches, keys) = self.round.take().expect("answers come only for a round that is out");
        self.connections.clear();
        self.connections
            .extend(self.waiting.iter().flat_map(Batch::submitted).map(|waiting| waiting.ticket.connection));
        let found =
            answers.map(|answers| keys.into_iter().zip(answers).filter_map(|(key, seen)| Some((key, seen?))).collect());
        (batches, found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commit::batch::Submitted;
    use crate::log::{Encoded, Entry};
    use std::time::Duration;

    #[test]
    fn a_backlog_goes_out_in_order_and_in_rounds_that_fit_a_write() {
        let mut lookups = Lookups::default();
        let keys = ["a", "b", "c", "d"].map(|id| Key::of_id("s", id));
        for (key, halves) in keys.into_iter().zip([1, 1, 3, 1]) {
            let mut batch = Batch::default();
            let bytes = vec![0; halves * FULL_ROUND_BYTES / 2];
            batch.push_copy(Submitted {
                ticket: Ticket::default(),
                delivery: Encoded { bytes: &bytes, crc: 0, received_at_us: 0 },
                entries: &[Entry { key: Some(key), ..Entry::default() }],
                former_keys: &[None],
                ttl: Duration::ZERO,
            });
            lookups.wait(batch);
        }
        for round in [&keys[..2], &keys[2..3], &keys[3..]] {
            assert_eq!(lookups.begin_round(|_| true).unwrap(), round);
            lookups.end_round(None);
        }
        assert!(lookups.is_idle());
    }

    #[test]
    fn a_delivery_waits_behind_an_earlier_one_of_its_own_connection_only() {
        let mut lookups = Lookups::default();
        let on = |connection| Ticket { connection, ..Ticket::default() };
        assert!(lookups.detains(on(1), true));
        lookups.wait(Batch::default());
        lookups.begin_round(|_| true);
        assert!(lookups.detains(on(1), false) && !lookups.detains(on(2), false));
        lookups.end_round(None);
        assert!(!lookups.detains(on(1), false));
    }
}
