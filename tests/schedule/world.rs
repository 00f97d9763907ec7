//! One seed's run: random trouble, and then calm, in which everything must get through.

use super::bugs::Bug;
use super::log::{Config, Effect, Event, Log};
use super::remote::{Kind, Outage, Remote};
use super::server::Server;
use anyhow::ensure;
use hooklog::config::Policy;
use std::time::Duration;

const STEPS: usize = 40;
/// How many rounds of calm, of `CALM_ROUND` each, a destination gets to catch up.
const CALM_ROUNDS: usize = 200;
const CALM_ROUND: Duration = Duration::from_secs(5);

pub struct World {
    pub server: Server,
    random: fastrand::Rng,
    /// Of every 100 events.
    bad_events: u8,
}

impl World {
    pub fn new(seed: u64, bug: Option<Bug>) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let kind = [Kind::Handler, Kind::Handler, Kind::Database, Kind::ObjectStore, Kind::Topic][random.usize(..5)];
        let older_events = (1..=random.u64(..4)).map(|offset| Event { offset, ..Event::default() });
        let log = Log { events: older_events.collect(), pruned: 0 };
        let config = random_config(kind, &mut random);
        let mut server = Server::new(config, log, random.u64(1..6), Remote::of_kind(kind), random.u64(..));
        server.bug = bug;
        server.remote.hides_version = bug == Some(Bug::RemoteVersionHidden);
        server.latency = Duration::from_millis([0, 5, 50][random.usize(..3)]);
        server.byte_limit = [1, 3000, 1 << 20][random.usize(..3)];
        Self { server, bad_events: [0, 5, 15, 40][random.usize(..4)], random }
    }

    pub fn run(&mut self) -> anyhow::Result<()> {
        let config = self.server.config;
        self.note("start", config);
        for _ in 0..STEPS {
            self.step()?;
            let pause_ms = [0, 3, 20, 100, 600, 3000][self.random.usize(..6)];
            self.server.run(Duration::from_millis(self.random.u64(..=pause_ms)))?;
            self.server.check()?;
        }
        self.check_progress()
    }

    fn note(&mut self, what: &'static str, details: impl std::fmt::Debug) {
        self.server.model.count(what);
        self.server.model.say(self.server.now, || format!("{what} {details:?}"));
    }

    fn step(&mut self) -> anyhow::Result<()> {
        let retained = self.server.log.pruned + 1..self.server.log.end().offset + 1;
        let some_offset = self.random.choice(retained.start as usize..retained.end as usize).map(|at| at as u64);
        match self.random.u8(..100) {
            0..40 => (0..self.random.u8(1..5)).for_each(|_| self.append()),
            40..48 => self.begin_outage(),
            48..62 => self.end_outage(),
            62..70 => {
                if self.random.bool() {
                    self.server.run_into_save()?;
                }
                self.note("crash", ());
                self.server.crash();
            }
            70..75 => {
                let config = random_config(self.server.remote.kind, &mut self.random);
                self.note("reload", config);
                self.server.reload(config);
            }
            75..79 if let Some(first) = some_offset => {
                let offsets = first..retained.end.min(first + self.random.u64(1..8));
                self.note("replay", &offsets);
                self.server.replay(offsets);
            }
            79..84 if let Some(offset) = self.random.choice(self.server.dead_or_failing()) => {
                self.note("retry", offset);
                self.server.remote.is_mended = self.random.u8(..3) == 0;
                self.server.retry(&[offset]);
            }
            84..87 if let Some(offset) = self.random.choice(self.server.dead_or_failing()) => {
                self.note("discard", offset);
                self.server.discard(offset);
            }
            87..90 if let Some(offset) = some_offset => {
                self.note("erase", offset);
                self.server.erase(offset);
            }
            90..93 => {
                self.server.prune();
                self.note("prune", self.server.log.pruned);
            }
            93..95 => {
                let paused = !self.server.schedule.ledger().cursor().paused;
                self.note("pause or resume", paused);
                self.server.set_paused(paused);
            }
            95.. if self.server.remote.kind == Kind::Database => {
                let transactions = self.random.usize(1..5);
                self.note("failover", transactions);
                self.server.remote.go_back(transactions);
                self.server.model.has_gone_back = true;
            }
            _ => {}
        }
        Ok(())
    }

    fn append(&mut self) {
        let random = &mut self.random;
        let wait = random.bool().then(|| Duration::from_secs(random.u64(1..5)));
        let bad =
            [Effect::Fails, Effect::Fails, Effect::Refused, Effect::Hangs, Effect::Throttled(wait), Effect::TooLarge];
        let event = Event {
            effect: if random.u8(..100) < self.bad_events { bad[random.usize(..bad.len())] } else { Effect::Accepted },
            kind: random.u8(..8),
            keys: [3, 8].map(|keys| (random.u8(..5) > 0).then(|| random.u64(..keys))),
            bytes: [100, 1000][random.usize(..2)],
            ..Event::default()
        };
        let offset = self.server.append(event);
        self.note("event", *self.server.log.get(offset));
    }

    fn begin_outage(&mut self) {
        let (what, outage) = match self.random.u8(..12) {
            0..3 => ("outage: unreachable", Outage::Unreachable),
            3..6 => ("outage: errors", Outage::Errors),
            6..8 => ("outage: hangs", Outage::Hangs),
            8 => ("outage: throttles", Outage::Throttles(None)),
            9..11 => ("outage: throttles", Outage::Throttles(Some(Duration::from_secs(2)))),
            _ => ("outage: gone", Outage::Gone),
        };
        self.note(what, outage);
        self.server.model.outage_number += u32::from(self.server.remote.outage.replace(outage).is_none());
    }

    fn end_outage(&mut self) {
        if let Some(outage) = self.server.remote.outage.take() {
            self.note("outage ends", outage);
            if outage == Outage::Gone {
                self.server.set_paused(false);
            }
        }
    }

    /// The progress half of the proof. Until the bad events are mended, an operator only resumes, and refills a database
    /// that is listed as emptied.
    fn check_progress(&mut self) -> anyhow::Result<()> {
        self.note("calm", ());
        self.server.remote.outage = None;
        self.server.remote.is_mended = false;
        // An answer that is on its way may still pause it.
        self.server.run(self.server.latency)?;
        if self.server.schedule.ledger().cursor().paused {
            self.server.set_paused(false);
        }
        self.run_until_settled()?;
        if self.server.schedule.ledger().cursor().emptied_at.is_some() {
            self.note("refill", ());
            self.server.replay(self.server.log.pruned + 1..self.server.log.end().offset + 1);
            self.run_until_settled()?;
        }

        // The first Retry-After of a bad event holds up all others, and may have only just begun.
        self.server.run(CALM_ROUND)?;
        let policy = self.server.config.policy;
        let offset = self.server.append(Event::default());
        self.server.run(Duration::from_secs(1) + policy.linger)?;
        ensure!(self.server.remote.stored.contains(&offset), "a healthy event waits for over a second");

        self.note("mended", ());
        self.server.remote.is_mended = true;
        self.server.run(policy.timeout)?;
        self.server.retry(&self.server.dead_or_failing());
        self.run_until_settled()?;
        let cursor = self.server.schedule.ledger().cursor();
        ensure!(cursor.needs_from() > cursor.seen.offset && cursor.failures.is_empty(), "events are left: {cursor:?}");
        ensure!(self.server.schedule.bytes() == 0, "memory is left");
        for event in &self.server.log.events {
            let is_there = self.server.remote.stored.contains(&event.offset);
            ensure!(
                is_there || self.server.model.may_be_left_out(event),
                "the destination lacks offset {}",
                event.offset
            );
        }
        Ok(())
    }

    /// A healthy event arrives now and then, until nothing is queued that should not be.
    fn run_until_settled(&mut self) -> anyhow::Result<()> {
        for _ in 0..CALM_ROUNDS {
            self.server.append(Event::default());
            self.server.run(CALM_ROUND)?;
            if self.first_stuck_event().is_none() {
                return self.server.check();
            }
        }
        anyhow::bail!("offset {:?} makes no progress", self.first_stuck_event())
    }

    /// Only an event that the handler keeps throttling may stay queued, and those behind it or behind a dead letter.
    fn first_stuck_event(&mut self) -> Option<u64> {
        let Server { schedule, log, remote, config, model, now, .. } = &self.server;
        let ledger = schedule.ledger();
        let is_throttled = |event: &Event| {
            matches!(remote.effect_of(event), Effect::Throttled(_))
                && ledger.cursor().failures.contains_key(&event.offset)
        };
        let is_held = |event: &Event| {
            let holds =
                |other: &Event| is_throttled(other) || (ledger.is_dead(other.offset) && other.offset < event.offset);
            let key = config.key_of(event);
            // One that had its turn before a reload changed the keys is not held, but is still on its way.
            let is_being_tried = model
                .history(event.offset)
                .sent_at
                .last()
                .is_some_and(|&at| *now - at < CALM_ROUND + config.policy.timeout);
            key.is_some()
                && !is_being_tried
                && log.events.iter().any(|other| config.key_of(other) == key && holds(other))
        };
        let queued = ledger.cursor().owed.iter().chain(ledger.cursor().replays.iter()).cloned().flatten();
        let stuck = queued.map(|offset| log.get(offset)).find(|event| !is_throttled(event) && !is_held(event));
        let stuck = stuck.map(|event| event.offset);
        if stuck.is_none() && !schedule.held_keys().is_empty() {
            self.server.model.count("held key");
        }
        stuck
    }
}

/// The filter always takes kind 0.
fn random_config(kind: Kind, random: &mut fastrand::Rng) -> Config {
    let is_store = kind == Kind::ObjectStore;
    let is_ordered = random.bool() || (kind == Kind::Topic && random.bool());
    let policy = Policy {
        is_ordered,
        sends_runs: is_ordered && kind == Kind::Topic,
        timeout: Duration::from_secs(2),
        concurrency: if matches!(kind, Kind::Handler | Kind::Topic) { [1, 2, 3, 8][random.usize(..4)] } else { 1 },
        batch: if kind == Kind::Handler && random.bool() { 1 } else { random.usize(2..6) },
        batch_bytes: [1500, 1 << 20][random.usize(..2)],
        linger: Duration::from_millis(if is_store { 700 } else { 0 }),
        pins_sends: is_store,
        interval: Duration::from_millis(if random.u8(..6) == 0 { 50 } else { 0 }),
        max_attempts: random.u32(1..4),
        backoff: Duration::from_millis(500),
        max_backoff: Duration::from_secs(4),
    };
    Config {
        policy,
        excluded_kinds: if random.bool() { random.u8(..) & random.u8(..) & !1 } else { 0 },
        key_rule: random.usize(..2),
    }
}
