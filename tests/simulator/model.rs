//! What was sent, what was answered and what readers were shown, and the promises that tie them together.

use anyhow::{Context, Result, bail, ensure};
use hooklog::commit::Verdict;
use hooklog::log::{Disk, Entry, Epoch, Event, Key, Progress, Reader, View};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Arc;

/// One delivery. Its number is its place among all that were sent.
pub struct Sent {
    pub items: Vec<SentItem>,
    pub body: Vec<u8>,
    /// By a clock that never leaps or stops.
    pub at_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SentItem {
    /// Its bytes are `<NAME>`.
    pub name: u32,
    pub key: Option<Key>,
    pub signed_key: Option<Key>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Logged {
    pub epoch: Epoch,
    pub entry: Entry,
    pub delivery: usize,
    pub name: u32,
}

/// Once a reader could have seen an event, it must stay as it is.
#[derive(Clone, Default)]
pub struct Model {
    pub ttl_ms: u64,
    pub log: BTreeMap<u64, Logged>,
    pub end: u64,
    pub lost: BTreeSet<u64>,
    pub may_be_pruned_before: u64,
    pub may_be_redacted: BTreeSet<u64>,
    pub must_be_redacted: BTreeSet<u64>,
    /// The last offset that had each key, of either kind.
    pub latest: BTreeMap<Key, u64>,
}

/// What a pass of [`Model::observe`] came across.
#[derive(Default)]
pub struct Sightings {
    pub accepted_again: bool,
    pub repeat: bool,
}

impl Model {
    /// Reads from `from` to the end of the view. Events that it knows must be unchanged, and it learns the others.
    pub fn observe(
        &mut self,
        disk: Arc<dyn Disk>,
        view: &View,
        from: u64,
        sent: &[Sent],
        now_ms: u64,
    ) -> Result<Sightings> {
        let end = view.durable_offset();
        let retained_from = view.manifest.retained_from;
        ensure!(end >= self.end, "the log ended at offset {}, and now ends at {end}", self.end);
        ensure!(
            retained_from <= self.may_be_pruned_before.max(1),
            "offsets before {retained_from} were pruned unasked"
        );
        let mut reader = Reader::new(disk, from.max(retained_from));
        let mut sightings = Sightings::default();
        loop {
            let mut outcome = Ok(());
            let progress = pollster::block_on(reader.advance(view, |event| {
                let offset = event.offset;
                outcome = self.see(event, sent, now_ms, &mut sightings).with_context(|| format!("at offset {offset}"));
                if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            }))?;
            outcome?;
            match progress {
                Progress::Advanced => {}
                Progress::Gap(gap) => {
                    let mut known = self.log.range(gap.first..=gap.last);
                    ensure!(known.all(|(offset, _)| self.lost.contains(offset)), "no damage explains the gap {gap:?}");
                }
                Progress::CaughtUp => break,
            }
        }
        self.end = end;
        Ok(sightings)
    }

    fn see(&mut self, event: Event, sent: &[Sent], now_ms: u64, sightings: &mut Sightings) -> Result<()> {
        let Event { offset, epoch, entry, content } = event;
        let (delivery, item) = content.context("only its keys are left")?;
        let number = delivery.verified_by.parse::<usize>()?;
        let name = item.id.context("it has no id")?.parse()?;
        if item.redacted {
            ensure!(self.may_be_redacted.contains(&offset), "it was redacted unasked");
        } else {
            ensure!(!self.must_be_redacted.contains(&offset), "it is back after its redaction");
            ensure!(delivery.body[item.body] == *bytes_of(name).as_bytes(), "its bytes have changed");
            let is_exact = delivery.body == sent[number].body || delivery.all_items().any(|(_, item)| item.redacted);
            ensure!(is_exact, "its delivery's bytes have changed");
        }
        let logged = Logged { epoch, entry, delivery: number, name };
        if offset <= self.end {
            ensure!(self.log.get(&offset) == Some(&logged), "it was {:?}, and is {logged:?}", self.log.get(&offset));
            return Ok(());
        }

        let as_sent = SentItem { name, key: entry.key, signed_key: entry.signed_key };
        ensure!(sent[number].items.contains(&as_sent), "it was never sent");
        let last_with = |key: Option<Key>| self.latest.get(&key?).filter(|at| !self.lost.contains(at)).copied();
        let is_fresh = |at: &u64| now_ms < sent[self.log[at].delivery].at_ms + self.ttl_ms;
        if let Some(earlier) = last_with(entry.key).filter(is_fresh) {
            bail!("it doubles offset {earlier}, within its TTL");
        }
        let original =
            last_with(entry.signed_key).filter(is_fresh).map(|at| self.log[&at].entry.repeat_of.unwrap_or(at));
        if let Some(original) = original.filter(|original| !self.lost.contains(original)) {
            ensure!(entry.repeat_of.is_some(), "it is not marked as a repeat of offset {original}");
        }
        if let Some(original) = entry.repeat_of {
            let repeated = self.log.get(&original).map(|original| original.entry.signed_key);
            ensure!(repeated == Some(entry.signed_key), "it is no repeat of offset {original}");
        }
        sightings.accepted_again |= entry.key.is_some_and(|key| self.latest.contains_key(&key));
        sightings.repeat |= entry.repeat_of.is_some();
        self.latest.extend([entry.key, entry.signed_key].into_iter().flatten().map(|key| (key, offset)));
        self.log.insert(offset, logged);
        Ok(())
    }

    /// A 2xx means that every event in the delivery can be read, now.
    pub fn check_verdict(&self, number: usize, sent: &Sent, verdict: Verdict) -> Result<()> {
        let (Verdict::Accepted { offset } | Verdict::Duplicate { offset }) = verdict else { return Ok(()) };
        let named =
            self.log.get(&offset).filter(|_| !self.lost.contains(&offset)).context("that offset is not there")?;
        let is_its = match verdict {
            Verdict::Accepted { .. } => named.delivery == number,
            _ => sent.items.iter().any(|item| item.key.is_some() && item.key == named.entry.key),
        };
        ensure!(is_its, "that offset holds {named:?}");
        for item in &sent.items {
            let is_there = match item.key {
                Some(key) => self.latest.get(&key).is_some_and(|at| !self.lost.contains(at)),
                None => self.log.range(..=offset).rev().any(|(_, logged)| logged.name == item.name),
            };
            ensure!(is_there, "its event {} is not in the log", item.name);
        }
        Ok(())
    }

    /// Takes in what a repair gave up. The last event with each key is then the last that is left.
    pub fn lose(&mut self, offsets: impl IntoIterator<Item = u64>) {
        self.lost.extend(offsets);
        for (&offset, logged) in self.log.iter().filter(|(offset, _)| !self.lost.contains(offset)) {
            self.latest.extend(logged.entry.key.map(|key| (key, offset)));
        }
    }
}

pub fn bytes_of(name: u32) -> String {
    format!("<{name}>")
}
