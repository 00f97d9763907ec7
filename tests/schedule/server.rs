//! Drives a schedule as the server's tasks do, on a clock that leaps from one happening to the next.

use super::bugs::Bug;
use super::log::{Config, Event, Log};
use super::model::Model;
use super::remote::Remote;
use anyhow::ensure;
use hooklog::cursors::{DestinationCursor, Disposition, StartingPoint, Undelivered, only};
use hooklog::deliver::SendResult;
use hooklog::deliver::schedule::{Found, Ledger, ReadRequest, SaveUrgency, Schedule, SendRequest, Snapshot};
use jiff::Timestamp;
use rangemap::RangeMap;
use std::collections::BTreeSet;
use std::ops::Range;
use std::time::{Duration, Instant};

/// So much work without any time passing is a loop.
const MAX_STEPS_PER_INSTANT: usize = 100_000;

/// One destination of a server, with all that surrounds it. Every send and result passes the [`Model`].
pub struct Server {
    pub schedule: Schedule<Event>,
    pub config: Config,
    pub log: Log,
    pub remote: Remote,
    pub model: Model,
    pub disk: Disk,
    pub now: Instant,
    /// The longest that a read, a send or the writing of a file takes.
    pub latency: Duration,
    pub byte_limit: usize,
    pub bug: Option<Bug>,
    pub random: fastrand::Rng,
    started: Instant,
    read: Option<Read>,
    sends: Vec<(Instant, SendRequest<Event>, SendResult)>,
    save: Option<Save>,
    last_save: Instant,
}

#[derive(Default)]
pub struct Disk {
    pub cursor: DestinationCursor,
    pub undelivered: Undelivered,
    pub archive: RangeMap<u64, Disposition>,
}

struct Read {
    ends: Instant,
    request: ReadRequest,
    /// As of when the read began. `None` if its events were pruned.
    found: Option<Vec<Found<Event>>>,
}

/// A save writes one file after the other, and a crash may come in between.
struct Save {
    snapshot: Snapshot,
    next_file_at: Instant,
    has_written_one: bool,
}

impl Server {
    /// The destination is new, and starts at this offset of `log`.
    pub fn new(config: Config, log: Log, start: u64, remote: Remote, seed: u64) -> Self {
        let now = Instant::now();
        let ledger = Ledger::new(1, StartingPoint { offset: start, ..StartingPoint::default() }, log.end());
        let mut server = Self {
            schedule: Schedule::new(ledger, config.policy, seed),
            config,
            log,
            remote,
            model: Model::new(start, now),
            disk: Disk::default(),
            now,
            latency: Duration::from_millis(2),
            byte_limit: 32 << 20,
            bug: None,
            random: fastrand::Rng::with_seed(seed),
            started: now,
            read: None,
            sends: Vec::new(),
            save: None,
            last_save: now,
        };
        server.reload(config);
        server
    }

    /// Returns its offset.
    pub fn append(&mut self, event: Event) -> u64 {
        let offset = self.log.end().offset + 1;
        self.log.events.push(Event { offset, ..event });
        self.model.note_event(self.log.get(offset), &self.config);
        self.schedule.handle_log_end(self.log.end());
        offset
    }

    pub fn elapsed(&self) -> Duration {
        self.now - self.started
    }

    pub fn run(&mut self, time: Duration) -> anyhow::Result<()> {
        let until = self.now + time;
        let mut steps = 0;
        loop {
            self.poll()?;
            let timer = self.schedule.next_timer(self.now).filter(|_| self.bug != Some(Bug::TimersIgnored));
            let read_ends = self.read.as_ref().map(|read| read.ends);
            let save_step = self.save.as_ref().map(|save| save.next_file_at).or(self.save_due());
            let send_ends = self.sends.iter().map(|send| send.0);
            let Some(next) = send_ends.chain(timer).chain(read_ends).chain(save_step).min().filter(|&at| at <= until)
            else {
                self.now = until;
                return Ok(());
            };
            steps = if next > self.now { 0 } else { steps + 1 };
            ensure!(steps < MAX_STEPS_PER_INSTANT, "the schedule spins");
            self.now = self.now.max(next);
            self.complete()?;
        }
    }

    fn delay(&mut self) -> Instant {
        self.now + Duration::from_micros(self.random.u64(..=self.latency.as_micros() as u64))
    }

    /// Starts whatever the schedule asks for.
    fn poll(&mut self) -> anyhow::Result<()> {
        self.schedule.handle_byte_limit(self.byte_limit);
        while let Some(request) = self.schedule.poll_send(self.now) {
            let ledger = self.schedule.ledger();
            self.model.check_send(&request.batch, ledger, &self.config, &self.log, &self.remote, self.now)?;
            let (result, hangs) = self.remote.receive(&request.batch, &self.config);
            self.model.check_objects(&request.batch, &self.remote)?;
            let ends = if hangs { self.now + self.config.policy.timeout } else { self.delay() };
            self.sends.push((ends, request, result));
        }
        if self.read.is_none()
            && let Some(request) = self.schedule.poll_read(self.now)
        {
            let most = if self.random.u8(..4) == 0 { self.random.usize(1..8) } else { usize::MAX };
            let mut found = self.log.read(&request, &self.config, most);
            Bug::distort_read(self.bug, &request, &mut found);
            self.read = Some(Read { ends: self.delay(), request, found });
        }
        if self.save.is_none() && self.save_due().is_some_and(|due| due <= self.now) {
            let snapshot = self.schedule.ledger().snapshot();
            if self.bug == Some(Bug::SavedTooEarly) {
                self.schedule.handle_saved(&snapshot);
            }
            self.save = Some(Save { snapshot, next_file_at: self.delay(), has_written_one: false });
        }
        Ok(())
    }

    fn save_due(&self) -> Option<Instant> {
        let pause_ms = match self.schedule.ledger().save_urgency()? {
            SaveUrgency::Now => 0,
            SaveUrgency::Soon => 1000,
            SaveUrgency::Eventually => 5000,
        };
        Some(self.last_save + Duration::from_millis(pause_ms))
    }

    /// Ends whatever is due.
    fn complete(&mut self) -> anyhow::Result<()> {
        let now = self.now;
        while let Some(place) = self.sends.iter().position(|send| send.0 <= now) {
            let (_, request, mut result) = self.sends.remove(place);
            self.model.note_result(&request.batch, &result, now);
            Bug::distort_result(self.bug, &mut result);
            let summary = self.schedule.handle_sent(request, result, now, Timestamp::UNIX_EPOCH + self.elapsed());
            if summary.was_emptied {
                self.schedule.dismiss_emptied_if_all_queued(self.log.pruned + 1);
            }
            if self.bug == Some(Bug::EmptiedUntold) {
                self.schedule.dismiss_emptied();
            }
            self.model.check_summary(&summary, &self.log)?;
        }
        match self.read.take_if(|read| read.ends <= now) {
            Some(Read { request, found: Some(found), .. }) => self.schedule.handle_read(&request, found),
            Some(Read { request, .. }) => self.handle_pruned(&request)?,
            None => {}
        }
        if self.save.as_ref().is_some_and(|save| save.next_file_at <= now) {
            self.write_next_file();
        }
        Ok(())
    }

    /// The server would halt, and an operator would have it go on.
    fn handle_pruned(&mut self, request: &ReadRequest) -> anyhow::Result<()> {
        ensure!(self.model.has_gone_back, "pruning took {:?}, which the destination needs", request.offsets);
        self.model.count("halt");
        self.model.lost_through = self.log.pruned;
        self.schedule.skip_to(self.log.pruned + 1);
        self.save_now();
        Ok(())
    }

    fn write_next_file(&mut self) {
        let Some(mut save) = self.save.take() else { return };
        if save.has_written_one == (self.bug == Some(Bug::CursorSavedFirst)) {
            self.disk.archive.extend(save.snapshot.archived.iter().cloned());
            if let Some(undelivered) = &save.snapshot.undelivered {
                self.disk.undelivered = undelivered.clone();
            }
        } else {
            self.disk.cursor = save.snapshot.cursor.clone();
        }
        if std::mem::replace(&mut save.has_written_one, true) {
            self.schedule.handle_saved(&save.snapshot);
            self.last_save = self.now;
        } else {
            self.save = Some(Save { next_file_at: self.delay(), ..save });
        }
    }

    /// As each action of an operator does before it returns.
    fn save_now(&mut self) {
        while self.save.is_some() {
            self.write_next_file();
        }
        self.save =
            Some(Save { snapshot: self.schedule.ledger().snapshot(), next_file_at: self.now, has_written_one: false });
        self.write_next_file();
        self.write_next_file();
    }

    /// Runs until a save has written one of its files, if that comes soon.
    pub fn run_into_save(&mut self) -> anyhow::Result<()> {
        for _ in 0..4 {
            let next = match &self.save {
                Some(save) if save.has_written_one => break,
                Some(save) => Some(save.next_file_at),
                None => self.save_due(),
            };
            self.run(next.map_or(Duration::ZERO, |next| next.saturating_duration_since(self.now)))?;
        }
        Ok(())
    }

    pub fn crash(&mut self) {
        if self.save.take().is_some_and(|save| save.has_written_one && save.snapshot.undelivered.is_some()) {
            self.model.count("crash between two files");
        }
        self.read = None;
        self.sends.clear();
        let ledger = Ledger::resume(self.disk.cursor.clone(), self.disk.undelivered.clone());
        self.schedule = Schedule::new(ledger, self.config.policy, self.random.u64(..));
        self.schedule.handle_log_end(self.log.end());
        self.model.note_crash();
    }

    pub fn reload(&mut self, config: Config) {
        self.config = config;
        self.model.note_config(&config, &self.log);
        if self.bug != Some(Bug::ReloadUntold) {
            self.schedule.handle_config(config.policy, config.excluded_kinds.into(), BTreeSet::new());
        }
        self.save_now();
    }

    pub fn set_paused(&mut self, paused: bool) {
        self.model.note_waits_ended(&[]);
        self.schedule.set_paused(paused, self.now);
        self.save_now();
    }

    pub fn dead_letters(&self) -> Vec<u64> {
        self.schedule.ledger().undelivered().dead_letters.keys().copied().collect()
    }

    pub fn dead_or_failing(&self) -> Vec<u64> {
        let failing = self.schedule.ledger().cursor().failures.keys().copied();
        Vec::from_iter(failing.chain(self.dead_letters()).collect::<BTreeSet<_>>())
    }

    pub fn retry(&mut self, offsets: &[u64]) {
        self.model.note_waits_ended(offsets);
        self.schedule.retry(offsets, self.now);
        self.save_now();
    }

    pub fn discard(&mut self, offset: u64) {
        self.model.note_discard(offset);
        self.schedule.leave_out(only(offset), Disposition::Discarded);
        self.save_now();
    }

    pub fn replay(&mut self, offsets: Range<u64>) {
        self.model.note_replay(offsets.clone(), self.schedule.ledger());
        self.schedule.replay(offsets);
        if self.schedule.ledger().cursor().emptied_at.is_some() {
            self.model.lost_through = self.log.pruned;
        }
        self.schedule.dismiss_emptied_if_all_queued(self.log.pruned + 1);
        self.save_now();
    }

    /// As `redact --force` does.
    pub fn erase(&mut self, offset: u64) {
        self.log.events[offset as usize - 1].is_erased = true;
        self.model.note_erasure(offset);
        if self.bug != Some(Bug::ErasureUntold) {
            self.schedule.handle_log_rewritten(self.log.pruned + 1);
        }
    }

    /// Takes all that the saved cursor does not hold.
    pub fn prune(&mut self) {
        let dead_letter = self.disk.cursor.first_dead_letter.filter(|_| self.bug != Some(Bug::DeadLettersPruned));
        let needs_from = dead_letter.into_iter().fold(self.disk.cursor.needs_from(), u64::min);
        self.log.pruned = self.log.pruned.max(needs_from - 1);
        self.schedule.handle_log_rewritten(self.log.pruned + 1);
    }

    pub fn check(&mut self) -> anyhow::Result<()> {
        self.model.check_ledger(self.schedule.ledger(), &self.disk.archive, &self.log, &self.remote)?;
        let in_flight = self.sends.iter().flat_map(|send| &send.1.batch.events).map(|event| event.bytes).sum();
        self.model.check_memory(&self.schedule, in_flight, self.byte_limit)
    }
}
