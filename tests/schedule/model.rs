//! What really happened, against which each send and each state of the ledger is checked.

use super::log::{Config, Effect, Event, Log};
use super::remote::Remote;
use anyhow::{bail, ensure};
use hooklog::cursors::{Disposition, only};
use hooklog::deliver::schedule::{Ledger, Schedule, SendSummary};
use hooklog::deliver::{FailureKind, OutboundBatch, SendResult};
use rangemap::RangeMap;
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Instant;

/// How often each thing happened.
pub type Counts = BTreeMap<&'static str, u64>;

/// The safety half of the proof. It knows nothing of how the schedule works, only what went in and out.
pub struct Model {
    pub counts: Counts,
    /// Each send and result, if it is `Some`.
    pub trace: Option<Vec<String>>,
    pub events: Vec<History>,
    /// Goes up with each outage.
    pub outage_number: u32,
    pub has_gone_back: bool,
    /// An operator has given up what was queued up to here, because it had been pruned.
    pub lost_through: u64,
    start: u64,
    started: Instant,
    sends_in_flight: usize,
    has_hung: bool,
    has_throttled: bool,
    held_until: Option<Instant>,
    largest_event_bytes: usize,
}

/// All that has happened to one event.
#[derive(Clone, Default)]
pub struct History {
    /// When each attempt began.
    pub sent_at: Vec<Instant>,
    /// Some filter that was in force while it was in the log left it out.
    pub was_excluded: bool,
    pub was_discarded: bool,
    was_erased: bool,
    was_replayed: bool,
    has_failed: bool,
    is_in_flight: bool,
    /// The schedule has heard that it was delivered, and nothing since gives it cause to send it again.
    is_acknowledged: bool,
    not_before: Option<Instant>,
    /// The first and the last outage in which it was sent.
    outages: Option<(u32, u32)>,
}

impl Model {
    pub fn new(start: u64, started: Instant) -> Self {
        Self {
            counts: Counts::new(),
            trace: None,
            events: Vec::new(),
            outage_number: 0,
            has_gone_back: false,
            lost_through: 0,
            start,
            started,
            sends_in_flight: 0,
            has_hung: false,
            has_throttled: false,
            held_until: None,
            largest_event_bytes: 0,
        }
    }

    pub fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }

    pub fn say(&mut self, now: Instant, line: impl FnOnce() -> String) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!("{:>10.4} {}", (now - self.started).as_secs_f64(), line()));
        }
    }

    pub fn history(&self, offset: u64) -> &History {
        &self.events[offset as usize - 1]
    }

    fn history_mut(&mut self, offset: u64) -> &mut History {
        &mut self.events[offset as usize - 1]
    }

    pub fn note_event(&mut self, event: &Event, config: &Config) {
        self.events.resize(self.events.len().max(event.offset as usize), History::default());
        self.history_mut(event.offset).was_excluded |= !config.takes(event);
        self.largest_event_bytes = self.largest_event_bytes.max(event.bytes);
    }

    pub fn note_config(&mut self, config: &Config, log: &Log) {
        log.events.iter().for_each(|event| self.note_event(event, config));
    }

    pub fn note_crash(&mut self) {
        self.sends_in_flight = 0;
        self.has_hung = false;
        self.held_until = None;
        for history in &mut self.events {
            history.is_in_flight = false;
            history.is_acknowledged = false;
            history.not_before = None;
        }
    }

    pub fn note_waits_ended(&mut self, offsets: &[u64]) {
        self.held_until = None;
        offsets.iter().for_each(|&offset| self.history_mut(offset).not_before = None);
    }

    pub fn note_discard(&mut self, offset: u64) {
        let history = self.history_mut(offset);
        history.was_discarded = true;
        history.not_before = None;
    }

    pub fn note_erasure(&mut self, offset: u64) {
        self.history_mut(offset).was_erased = true;
    }

    pub fn note_replay(&mut self, offsets: Range<u64>, ledger: &Ledger) {
        for offset in offsets.filter(|&offset| !ledger.is_queued(offset)) {
            let history = self.history_mut(offset);
            history.was_replayed = true;
            history.is_acknowledged = false;
            history.not_before = None;
        }
    }

    pub fn check_send(
        &mut self,
        batch: &OutboundBatch<Event>,
        ledger: &Ledger,
        config: &Config,
        log: &Log,
        remote: &Remote,
        now: Instant,
    ) -> anyhow::Result<()> {
        self.say(now, || format!("send {:?}", Vec::from_iter(batch.events.iter().map(|event| event.offset))));
        ensure!(!ledger.cursor().paused, "a paused destination sends");
        ensure!(self.held_until.is_none_or(|until| until <= now), "the destination's Retry-After is not obeyed");
        ensure!(batch.pin.is_some() || batch.events.len() <= config.policy.batch, "a batch is too large");
        if self.sends_in_flight >= config.policy.concurrency {
            ensure!(self.has_hung, "`concurrency` is exceeded");
            self.count("send beside overdue ones");
        }
        self.sends_in_flight += 1;
        self.count("send");
        for event in batch.events.iter().map(|event| log.get(event.offset)) {
            let offset = event.offset;
            let history = self.history(offset);
            ensure!(!event.is_erased, "offset {offset} is sent after it was erased");
            ensure!(config.takes(event), "offset {offset} is sent though the filter leaves it out");
            ensure!(offset >= self.start || history.was_replayed, "offset {offset} is from before the start");
            ensure!(!history.is_in_flight, "offset {offset} is in flight twice");
            ensure!(!history.is_acknowledged, "offset {offset} is sent again without cause");
            ensure!(history.not_before.is_none_or(|at| at <= now), "the Retry-After of offset {offset} is not obeyed");
            if ledger.cursor().owed.contains(&offset) && !remote.ever_stored.contains(&offset) {
                self.check_order(event, batch, config, log, remote)?;
            }
            let outage = remote.outage.map(|_| self.outage_number);
            let history = self.history_mut(offset);
            history.is_in_flight = true;
            history.sent_at.push(now);
            if let Some(outage) = outage {
                history.outages = Some((history.outages.map_or(outage, |(first, _)| first), outage));
            }
        }
        Ok(())
    }

    /// Each earlier event with the key must have been delivered or left out, or be in a send that keeps their order.
    fn check_order(
        &self,
        event: &Event,
        batch: &OutboundBatch<Event>,
        config: &Config,
        log: &Log,
        remote: &Remote,
    ) -> anyhow::Result<()> {
        let Some(key) = config.key_of(event) else { return Ok(()) };
        let earlier = log.events[..event.offset as usize - 1].iter().filter(|other| config.key_of(other) == Some(key));
        for other in earlier.rev().take_while(|other| !self.history(other.offset).is_acknowledged).take(100) {
            let goes_first = (config.policy.pins_sends || config.policy.sends_runs)
                && batch.events.binary_search_by_key(&other.offset, |event| event.offset).is_ok();
            let is_settled = goes_first || remote.ever_stored.contains(&other.offset) || self.may_be_left_out(other);
            ensure!(is_settled, "offset {} overtakes {}, which has the same key", event.offset, other.offset);
        }
        Ok(())
    }

    pub fn may_be_left_out(&self, event: &Event) -> bool {
        let history = self.history(event.offset);
        history.was_excluded
            || history.was_discarded
            || event.is_erased
            || event.offset < self.start
            || event.offset <= self.lost_through
    }

    pub fn check_objects(&self, batch: &OutboundBatch<Event>, remote: &Remote) -> anyhow::Result<()> {
        for offset in batch.events.iter().map(|event| event.offset).filter(|_| batch.pin.is_some()) {
            let copies = remote.objects.values().filter(|object| object.contains(&offset)).count();
            ensure!(copies <= 1 || self.history(offset).was_replayed, "offset {offset} is in {copies} objects");
        }
        Ok(())
    }

    pub fn note_result(&mut self, batch: &OutboundBatch<Event>, result: &SendResult, now: Instant) {
        self.say(now, || format!("  {}.. gets {result:?}", batch.events[0].offset));
        self.sends_in_flight -= 1;
        batch.events.iter().for_each(|event| self.history_mut(event.offset).is_in_flight = false);
        let (SendResult::Each(outcomes) | SendResult::Stored(outcomes, _)) = result else {
            return self.count("remote cursor moved");
        };
        for (event, outcome) in batch.events.iter().zip(outcomes) {
            let Err(failure) = outcome else {
                self.history_mut(event.offset).is_acknowledged = true;
                continue;
            };
            if failure.kind == FailureKind::HeldBack {
                self.count("held back in a run");
                continue;
            }
            self.has_hung |= failure.kind == FailureKind::Unanswered;
            let asked_until = failure.retry_after.map(|wait| now + wait);
            let history = self.history_mut(event.offset);
            let is_first = !std::mem::replace(&mut history.has_failed, true);
            // An event that has left the queue meanwhile takes its answer with it.
            if history.was_discarded || history.was_excluded || history.was_erased {
                self.has_throttled |= failure.kind == FailureKind::Throttled;
                continue;
            }
            history.not_before = asked_until;
            // Until a throttle has come, nothing can suggest that it is about one event.
            if failure.kind == FailureKind::Throttled && !std::mem::replace(&mut self.has_throttled, true) && is_first {
                self.held_until = asked_until;
            }
        }
    }

    pub fn check_summary(&mut self, summary: &SendSummary, log: &Log) -> anyhow::Result<()> {
        if summary.was_emptied {
            self.count("emptied");
            self.lost_through = log.pruned;
        }
        if summary.went_back_to.is_some() {
            self.count("went back");
            self.events.iter_mut().for_each(|history| history.is_acknowledged = false);
        }
        for &offset in &summary.dead_letters {
            self.count("dead letter");
            let effect = log.get(offset).effect;
            let met_two_outages = self.history(offset).outages.is_some_and(|(first, last)| first != last);
            let is_bad = !matches!(effect, Effect::Accepted);
            ensure!(is_bad || met_two_outages, "an outage has made offset {offset} a dead letter");
        }
        Ok(())
    }

    /// Every retained event must be queued, be a dead letter, or have a disposition that is true.
    pub fn check_ledger(
        &mut self,
        ledger: &Ledger,
        archive: &RangeMap<u64, Disposition>,
        log: &Log,
        remote: &Remote,
    ) -> anyhow::Result<()> {
        let first_dead_letter = ledger.undelivered().dead_letters.keys().next();
        let is_kept = first_dead_letter.is_none_or(|&offset| offset > log.pruned);
        ensure!(is_kept || self.has_gone_back, "the event of a dead letter was pruned");
        for event in log.retained() {
            let offset = event.offset;
            let history = self.history(offset);
            if ledger.is_queued(offset) || ledger.is_dead(offset) {
                continue;
            }
            let was_stored = remote.ever_stored.contains(&offset);
            let disposition = ledger.cursor().dispositions.get(&offset).or(archive.get(&offset));
            let is_true = match disposition {
                Some(Disposition::Delivered) => was_stored,
                Some(_) if history.is_acknowledged => false,
                Some(Disposition::Filtered) => history.was_excluded,
                Some(Disposition::BeforeStart) => offset < self.start,
                Some(Disposition::Discarded) => history.was_discarded,
                Some(Disposition::Erased) => event.is_erased,
                Some(Disposition::Lost) => offset <= self.lost_through,
                Some(Disposition::DeadLetter) => history.has_failed && (was_stored || self.may_be_left_out(event)),
                None => bail!("offset {offset} is not accounted for"),
            };
            ensure!(is_true, "offset {offset} is reported as {disposition:?}");
            let is_confirmed = ledger.confirms(&only(offset)) == Some(true);
            let is_unwanted = history.was_excluded || event.is_erased || offset < self.start;
            ensure!(!is_confirmed || was_stored || is_unwanted, "offset {offset} is confirmed to its sender too soon");
        }
        Ok(())
    }

    pub fn check_memory(&self, schedule: &Schedule<Event>, in_flight: usize, byte_limit: usize) -> anyhow::Result<()> {
        let held = schedule.body_bytes();
        // Each of three lanes may have one event beyond the limit, and a read ends with the event that crosses it.
        let slack = 4 * self.largest_event_bytes;
        let is_pinned = schedule.ledger().cursor().pinned.is_some();
        ensure!(held <= (byte_limit + slack) * if is_pinned { 2 } else { 1 }, "bodies take {held} bytes");
        ensure!(!schedule.is_down() || is_pinned || held <= in_flight + slack, "it holds {held} bytes while down");
        Ok(())
    }
}
