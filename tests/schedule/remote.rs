//! A made-up destination, of each kind that the schedule treats differently.

use super::log::{Config, Effect, Event};
use hooklog::cursors::RemoteCursor;
use hooklog::deliver::{Failure, FailureKind, OutboundBatch, Outcome, SendResult};
use hooklog::log::Position;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// It answers for each event, as an HTTP handler or NATS does.
    #[default]
    Handler,
    /// It keeps a remote cursor, and can go back in time.
    Database,
    /// It writes each pinned send as one object.
    ObjectStore,
    /// It takes runs, and holds back what follows a failure in its key, as the Kafka sink does.
    Topic,
}

/// Trouble that has nothing to do with any event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    Unreachable,
    Errors,
    /// All but a handler take the events all the same.
    Hangs,
    Throttles(Option<Duration>),
    Gone,
}

#[derive(Default)]
pub struct Remote {
    pub kind: Kind,
    pub outage: Option<Outage>,
    /// Once set, no event is bad any more.
    pub is_mended: bool,
    /// The events that it has now.
    pub stored: BTreeSet<u64>,
    /// Those too that it has lost since.
    pub ever_stored: BTreeSet<u64>,
    pub objects: BTreeMap<u64, Vec<u64>>,
    /// A planted bug.
    pub hides_version: bool,
    cursor: RemoteCursor,
    /// For each transaction, the cursor before it and the rows that it added.
    transactions: Vec<(RemoteCursor, Vec<u64>)>,
    last_version: i64,
}

impl Remote {
    pub fn of_kind(kind: Kind) -> Self {
        Self { kind, ..Self::default() }
    }

    /// Returns the answer, and whether it comes only with the timeout.
    pub fn receive(&mut self, batch: &OutboundBatch<Event>, config: &Config) -> (SendResult, bool) {
        let all = |failure: Failure| SendResult::Each(vec![Err(failure); batch.events.len()]);
        match (self.kind, self.outage) {
            (_, None) => {
                let hangs = batch.events.iter().any(|event| self.effect_of(event) == Effect::Hangs);
                (self.store(batch, config), hangs)
            }
            (Kind::Database | Kind::ObjectStore | Kind::Topic, Some(Outage::Hangs)) => {
                self.store(batch, config);
                (all(failure(FailureKind::Unreachable, None)), true)
            }
            (Kind::Database | Kind::ObjectStore | Kind::Topic, _) | (_, Some(Outage::Unreachable)) => {
                (all(failure(FailureKind::Unreachable, None)), false)
            }
            (_, Some(Outage::Errors)) => (all(failure(FailureKind::Failed, None)), false),
            (_, Some(Outage::Hangs)) => (all(failure(FailureKind::Unanswered, None)), true),
            (_, Some(Outage::Throttles(wait))) => (all(failure(FailureKind::Throttled, wait)), false),
            (_, Some(Outage::Gone)) => (all(failure(FailureKind::Gone, None)), false),
        }
    }

    pub fn effect_of(&self, event: &Event) -> Effect {
        match self.kind {
            _ if self.is_mended || event.effect == Effect::Accepted => Effect::Accepted,
            Kind::Handler => event.effect,
            Kind::Topic if event.effect == Effect::TooLarge => Effect::TooLarge,
            Kind::Database | Kind::Topic => Effect::Refused,
            Kind::ObjectStore => Effect::Accepted,
        }
    }

    fn outcome(&self, event: &Event) -> Outcome {
        Err(match self.effect_of(event) {
            Effect::Accepted => return Ok(()),
            Effect::Fails => failure(FailureKind::Failed, None),
            Effect::Refused => failure(FailureKind::Refused, None),
            Effect::Hangs => failure(FailureKind::Unanswered, None),
            Effect::Throttled(wait) => failure(FailureKind::Throttled, wait),
            Effect::TooLarge => failure(FailureKind::Unsendable, None),
        })
    }

    fn store(&mut self, batch: &OutboundBatch<Event>, config: &Config) -> SendResult {
        if self.kind == Kind::Database && batch.stored.unwrap_or_default() != self.cursor {
            return if self.cursor == RemoteCursor::default() {
                SendResult::Emptied
            } else {
                SendResult::Moved(self.cursor)
            };
        }
        let mut failed_keys = BTreeSet::new();
        let outcomes = Vec::from_iter(batch.events.iter().map(|event| {
            let key = config.key_of(event).filter(|_| self.kind == Kind::Topic);
            if key.is_some_and(|key| failed_keys.contains(&key)) {
                return Err(failure(FailureKind::HeldBack, None));
            }
            self.outcome(event).inspect_err(|_| failed_keys.extend(key))
        }));
        let accepted = batch.events.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_ok());
        let accepted = Vec::from_iter(accepted.map(|(event, _)| event.offset));
        self.ever_stored.extend(&accepted);
        let added = Vec::from_iter(accepted.iter().copied().filter(|&offset| self.stored.insert(offset)));
        if let Some(pin) = batch.pin {
            self.objects.insert(pin.random, accepted);
        }
        if self.kind != Kind::Database {
            return SendResult::Each(outcomes);
        }
        self.transactions.push((self.cursor, added));
        self.last_version += i64::from(!self.hides_version);
        self.cursor.version = self.last_version;
        if outcomes.iter().all(Result::is_ok) {
            self.cursor.position = Position { offset: batch.through, ..Position::default() };
        }
        SendResult::Stored(outcomes, self.cursor)
    }

    /// Undoes the latest transactions, as a failover to a standby that lags does.
    pub fn go_back(&mut self, transactions: usize) {
        let kept = self.transactions.len().saturating_sub(transactions);
        for (cursor, rows) in self.transactions.drain(kept..).rev() {
            self.cursor = cursor;
            rows.iter().for_each(|row| _ = self.stored.remove(row));
        }
    }
}

fn failure(kind: FailureKind, retry_after: Option<Duration>) -> Failure {
    Failure { retry_after, ..kind.because("") }
}
