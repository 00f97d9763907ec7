//! One server and its senders. A step is one thing that one of the server's threads would do, in any order.

use super::Mutation;
use super::disk::{FakeDisk, Files};
use super::model::{Model, Sent, SentItem, bytes_of};
use super::store::FakeStore;
use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use hooklog::commit::{Batch, Committer, Notice, Ticket, Tuning, Verdict};
use hooklog::dedup::{Index, IndexFlush, Indexer};
use hooklog::log::{Delivery, Entry, Item, Key, Moment, Position, StagedFrame, View, WriteError, Writer, encode_item};
use std::collections::{BTreeSet, VecDeque};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

const STEPS: usize = 300;

type Step = fn(&mut World) -> Result<()>;

/// Each with its name and how often it comes up. A seed scales each weight, and leaves some rare steps out.
const KINDS_OF_STEP: &[(&str, u32, Step)] = &[
    ("send", 60, World::send),
    ("commit", 20, World::commit),
    ("begin a write", 50, World::begin_write),
    ("end a write", 40, World::end_write),
    ("fill a spare", 25, World::fill_spare),
    ("look up", 30, World::look_up),
    ("index", 25, World::index),
    ("notify", 50, World::notify),
    ("wait", 15, World::wait),
    ("leap", 2, World::leap),
    ("doom", 8, World::doom),
    ("stop", 2, World::stop),
    ("fill or free", 2, World::fill_or_free),
    ("upset the index", 3, World::upset_index),
    ("prune", 3, World::prune),
    ("compact", 8, World::compact),
    ("redact", 1, World::redact),
    ("back up", 1, World::back_up),
    ("restore", 1, World::restore),
    ("damage", 1, World::damage_and_repair),
];

pub struct World {
    pub rng: Rng,
    pub disk: FakeDisk,
    pub store: FakeStore,
    pub tuning: Tuning,
    pub segment_bytes: u64,
    pub now: Moment,
    pub true_ms: u64,
    pub server: Option<Server>,
    pub model: Model,
    pub sent: Vec<Sent>,
    next_name: u32,
    /// Answers that have not been held against the log yet.
    verdicts: Vec<(usize, Verdict)>,
    pub backup: Option<(Files, Model)>,
    /// Readers' positions in histories that a restore dropped.
    pub dropped: Vec<Position>,
}

/// All that a crash takes with it.
pub struct Server {
    pub committer: Committer,
    pub writer: Writer,
    /// The frame that has left the committer, and whose write has not ended.
    pub in_flight: Option<StagedFrame>,
    pub index: Arc<Index>,
    pub indexer: Indexer,
    pub lookup: Option<Vec<Key>>,
    pub flush: Option<Arc<IndexFlush>>,
    /// From the lookup thread and from the indexer, each in its own order.
    pub notices: [VecDeque<Notice>; 2],
    pub unanswered: BTreeSet<usize>,
}

impl World {
    pub fn new(seed: u64, mutation: Option<Mutation>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let disk = FakeDisk::new(rng.u64(..));
        disk.state().mutation = mutation;
        disk.state().failure_chance = [0.0, 0.005, 0.02, 0.05][rng.usize(..4)];
        Self {
            store: FakeStore::new(&disk),
            disk,
            tuning: Tuning {
                flush_keys: rng.usize(1..20),
                flush_after_ms: rng.u64(1000..60_000),
                max_waiting_keys: rng.usize(20..100),
                ..Tuning::default()
            },
            segment_bytes: 4096 * rng.u64(3..16),
            now: Moment { wall_ms: 1_800_000_000_000, running_ms: 0 },
            true_ms: 0,
            server: None,
            model: Model { ttl_ms: [3000, 20_000, 1 << 30, 1 << 30][rng.usize(..4)], ..Model::default() },
            sent: Vec::new(),
            next_name: 0,
            verdicts: Vec::new(),
            backup: None,
            dropped: Vec::new(),
            rng,
        }
    }

    pub fn run(&mut self) -> Result<()> {
        let weights = Vec::from_iter(
            KINDS_OF_STEP.iter().map(|&(_, weight, _)| weight * self.rng.u32(u32::from(weight > 10)..4)),
        );
        self.boot()?;
        for _ in 0..STEPS {
            let mut lot = self.rng.u32(..weights.iter().sum::<u32>());
            let drawn = weights.iter().position(|&weight| lot.checked_sub(weight).map(|rest| lot = rest).is_none());
            let (name, _, step) = KINDS_OF_STEP[drawn.unwrap()];
            self.trace(name.to_owned());
            step(self).context(name)?;
            if self.has_crashed() {
                self.crash();
                self.boot()?;
            }
        }
        self.settle().context("once the faults had ended")
    }

    /// A new event, or a copy of one that is probably still on its way, or of any.
    fn choose_item(&mut self) -> SentItem {
        let earlier = match self.rng.u8(..10) {
            0..3 => self.sent.len().checked_sub(self.rng.usize(1..4)),
            3..5 => self.rng.choice(0..self.sent.len()),
            _ => None,
        };
        let copy = earlier.and_then(|number| self.rng.choice(&self.sent[number].items)).copied();
        copy.filter(|copy| copy.key.is_some()).unwrap_or_else(|| {
            self.next_name += 1;
            let key = (self.rng.u8(..12) > 0).then(|| key_of(self.next_name));
            let signed_key = (self.rng.u8(..4) == 0).then(|| Key::of_signed_bytes("s", &[self.rng.u8(..6); 32]));
            SentItem { name: self.next_name, key, signed_key }
        })
    }

    pub fn send(&mut self) -> Result<()> {
        let mut batch = Batch::default();
        for _ in 0..self.rng.usize(1..3) {
            let count = if self.rng.u8(..5) == 0 { self.rng.usize(2..4) } else { 1 };
            let items = Vec::from_iter((0..count).map(|_| self.choose_item()));
            self.add(items, &mut batch);
        }
        self.submit(batch);
        self.take_outputs()
    }

    pub fn add(&mut self, items: Vec<SentItem>, batch: &mut Batch) {
        let number = self.sent.len();
        let length = if self.rng.u8(..8) == 0 { self.rng.usize(..7000) } else { self.rng.usize(1..300) };
        let mut body = vec![b'a' + (number % 26) as u8; length + 1];
        let mut encoded = Vec::new();
        let entries = Vec::from_iter(items.iter().map(|&SentItem { name, key, signed_key }| {
            let start = body.len();
            body.extend(bytes_of(name).bytes());
            let item = Item { id: Some(&name.to_string()), body: start..body.len(), redacted: false };
            Entry { key, signed_key, item_at: encode_item(&item, &mut encoded), ..Entry::default() }
        }));
        let delivery = Delivery {
            received_at_us: self.now.wall_ms * 1000,
            peer: Ipv4Addr::LOCALHOST.into(),
            source: "s",
            provider: "p",
            verified_by: &number.to_string(),
            type_locator: "",
            method: "POST",
            target: "/",
            headers: b"",
            items: &encoded,
            body: &body,
        };
        let ticket = Ticket { connection: number as u64, ..Ticket::default() };
        batch.push(ticket, &delivery, &entries, Duration::from_millis(self.model.ttl_ms));
        self.trace(format!("  delivery {number}: {:?}", Vec::from_iter(items.iter().map(|item| item.name))));
        self.server().unanswered.insert(number);
        self.sent.push(Sent { items, body, at_ms: self.true_ms });
    }

    pub fn submit(&mut self, batch: Batch) {
        let now = self.now;
        self.count_if(self.server.as_ref().unwrap().in_flight.is_some(), "decision during a write");
        self.server().committer.handle_batch(batch, now);
    }

    /// Ends the write that is under way, and then writes all that is staged.
    pub fn commit(&mut self) -> Result<()> {
        self.end_write()?;
        self.begin_write()?;
        self.end_write()
    }

    fn begin_write(&mut self) -> Result<()> {
        let now = self.now;
        let server = self.server();
        if server.in_flight.is_none() {
            server.in_flight = server.committer.poll_write(&server.writer, now);
        }
        self.take_outputs()
    }

    pub fn end_write(&mut self) -> Result<()> {
        let Some(mut frame) = self.server().in_flight.take() else { return Ok(()) };
        let segments_before = self.view().manifest.segments.len();
        let was_dead = self.has_crashed();
        let ignores_failure = self.disk.state().mutation == Some(Mutation::IgnoredFailure);
        let server = self.server.as_mut().unwrap();
        let mut result = server.writer.write(&mut frame, self.now.running_ms);
        let fails_next_frame = result.is_err() && server.committer.staged_bytes() > 0;
        let is_full = matches!(result, Err(WriteError::DiskFull { .. }));
        if ignores_failure {
            result = Ok(());
        }
        server.committer.handle_written(frame, result, &server.writer, self.now);

        self.count_if(fails_next_frame, "failed write with a frame behind it");
        self.count_if(is_full, "full disk");
        self.count_if(self.has_crashed() && !was_dead, "crash in a commit");
        self.count_if(self.view().manifest.segments.len() > segments_before, "roll");
        self.take_outputs()
    }

    fn fill_spare(&mut self) -> Result<()> {
        let has_filled = self.server().writer.spares().fill_some();
        self.count_if(has_filled, "zeroes written ahead");
        self.count_if(self.has_crashed(), "crash in filling a spare");
        Ok(())
    }

    /// What each of the server's two threads does whenever it has given the committer an input.
    fn take_outputs(&mut self) -> Result<()> {
        let mutation = self.disk.state().mutation;
        let answered_early = self.disk.state().answered_early;
        let crashed = self.has_crashed();
        let server = self.server.as_mut().unwrap();
        server.lookup = server.committer.poll_lookups().or(server.lookup.take());
        while let Some(batch) = server.committer.poll_answered() {
            for &(ticket, verdict) in batch.verdicts() {
                ensure!(server.unanswered.remove(&(ticket.connection as usize)), "{ticket:?} was answered twice");
                let is_duplicate = matches!(verdict, Verdict::Duplicate { .. });
                if !crashed || answered_early && is_duplicate == (mutation == Some(Mutation::EarlyDuplicate)) {
                    self.verdicts.push((ticket.connection as usize, verdict));
                }
            }
        }
        if crashed {
            return Ok(());
        }
        if let Some(flush) = server.committer.poll_index_flush(self.now) {
            server.flush = Some(flush);
            server.notices[1].extend((mutation == Some(Mutation::EarlyKeyDrop)).then_some(Notice::Ingested));
            let is_busy = server.in_flight.is_some() || server.committer.staged_bytes() > 0;
            self.count_if(is_busy, "index flush with events staged");
        }
        self.observe(self.model.end + 1)
    }

    /// Reads the log as a consumer would, and then holds the answers that have gone out against it.
    pub fn observe(&mut self, from: u64) -> Result<()> {
        let view = self.view();
        let known_end = self.model.end;
        let sightings = self.model.observe(self.disk.reliable(), &view, from, &self.sent, self.true_ms)?;
        self.count_if(sightings.accepted_again, "accepted again");
        self.count_if(sightings.repeat, "repeat");
        ensure!(self.dropped.iter().all(|&position| view.check(position).is_err()), "a dropped position passes");
        for (number, verdict) in std::mem::take(&mut self.verdicts) {
            self.trace(format!("  delivery {number} is {verdict:?}"));
            self.count(match verdict {
                Verdict::Accepted { .. } => "accepted",
                Verdict::Duplicate { offset } if offset > known_end => "duplicate of an event in the same write",
                Verdict::Duplicate { .. } => "duplicate",
                Verdict::Unavailable => "unavailable",
            });
            let checked = self.model.check_verdict(number, &self.sent[number], verdict);
            checked.with_context(|| format!("delivery {number} was answered {verdict:?}"))?;
        }
        Ok(())
    }

    pub fn look_up(&mut self) -> Result<()> {
        let log = (self.view(), self.now);
        let server = self.server();
        if let Some(keys) = server.lookup.take() {
            let answers = server.index.with_store(&|| log.clone(), |store| store.get(&keys));
            server.notices[0].push_back(Notice::LookedUp(answers.ok()));
            self.count("lookup");
        }
        Ok(())
    }

    pub fn index(&mut self) -> Result<()> {
        let drops_early = self.disk.state().mutation == Some(Mutation::EarlyKeyDrop);
        let log = (self.view(), self.now);
        let prefers_filter = self.rng.bool();
        let server = self.server();
        if server.indexer.needs_filter() && (prefers_filter || server.flush.is_none()) {
            let filter = server.indexer.build_filter(&|| log.clone());
            server.notices[1].extend(filter.ok().flatten().map(Notice::Filter));
        } else if let Some(flush) = &server.flush {
            if server.indexer.ingest(flush, &|| log.clone()).is_ok() {
                server.flush = None;
                server.notices[1].extend((!drops_early).then_some(Notice::Ingested));
            }
            self.count(if self.has_crashed() { "crash in an index flush" } else { "index flush" });
        }
        Ok(())
    }

    pub fn notify(&mut self) -> Result<()> {
        let now = self.now;
        let first = self.rng.usize(..2);
        let server = self.server();
        if let Some(notice) = server.notices[first].pop_front().or_else(|| server.notices[1 - first].pop_front()) {
            server.committer.handle_notice(notice, now);
        }
        self.take_outputs()
    }

    /// Time may pass during a write, too.
    pub fn wait(&mut self) -> Result<()> {
        if self.rng.u8(..4) > 0 {
            self.commit()?;
        }
        let ms = if self.rng.u8(..10) == 0 { self.rng.u64(..20_000) } else { self.rng.u64(..1200) };
        self.now = Moment { wall_ms: self.now.wall_ms + ms as i64, running_ms: self.now.running_ms + ms };
        self.true_ms += ms;
        Ok(())
    }

    fn leap(&mut self) -> Result<()> {
        let reach = [5000, 86_400_000, 100_000_000_000][self.rng.usize(..3)];
        let ms = self.rng.i64(-reach..reach);
        self.now.wall_ms += ms;
        self.count(if ms < 0 { "clock leaps back" } else { "clock leaps forward" });
        Ok(())
    }

    pub fn server(&mut self) -> &mut Server {
        self.server.as_mut().unwrap()
    }

    pub fn view(&self) -> View {
        self.server.as_ref().unwrap().writer.view()
    }

    pub fn has_crashed(&self) -> bool {
        self.disk.state().crashed
    }

    pub fn trace(&self, line: String) {
        if super::IS_REPLAY.get() {
            println!("{line}");
        }
        self.disk.state().history.trace.push(line);
    }

    pub fn count(&self, what: &'static str) {
        self.trace(format!("  ({what})"));
        self.disk.state().count(what);
    }

    pub fn count_if(&self, happened: bool, what: &'static str) {
        if happened {
            self.count(what);
        }
    }
}

pub fn key_of(name: u32) -> Key {
    Key::of_id("s", &name.to_string())
}
