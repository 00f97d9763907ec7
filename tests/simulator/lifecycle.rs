//! Starts, stops and crashes, and what befalls the disk and the index meanwhile.

use super::disk::TOTAL_BYTES;
use super::store::Content;
use super::world::{Server, World, key_of};
use anyhow::{Result, bail, ensure};
use hooklog::commit::{Batch, Committer};
use hooklog::dedup::{FilterLimits, Index, IndexError, Indexer, Seen, StoreError};
use hooklog::log::upkeep::{Diagnosis, Workers};
use hooklog::log::{
    Epoch, Expiry, ManifestError, ManifestStore, Position, ReadError, RecoveryError, Writer, WriterOptions, recover,
};
use std::sync::Arc;

/// After this many starts in a row have failed, the next meets no fault.
const UNLUCKY_STARTS: usize = 6;

impl World {
    /// Starts the server, as often as it takes, and reads the whole log.
    pub fn boot(&mut self) -> Result<()> {
        for _ in 0..UNLUCKY_STARTS {
            if self.rng.u8(..4) == 0 {
                self.doom()?;
            }
            if self.start()? {
                return self.observe(1);
            }
            self.count_if(self.has_crashed(), "crash in recovery");
            self.crash();
        }
        ensure!(self.without_faults(Self::start)?, "the server does not start on a sound disk");
        self.observe(1)
    }

    /// False if a fault got in the way. No fault may make it refuse the log.
    fn start(&mut self) -> Result<bool> {
        self.trace("start".into());
        let disk = self.disk.shared();
        let recovered = match recover(&disk, self.rng.u64(..)) {
            Err(RecoveryError::Io(_) | RecoveryError::Manifest(ManifestError::Io(_))) => return Ok(false),
            recovered => recovered?,
        };
        ensure!(recovered.missing.is_empty(), "segments are missing: {:?}", recovered.missing);
        self.count_if(recovered.torn_tail.is_some(), "torn tail");
        self.now.running_ms = recovered.manifest.running_ms;
        let (index, newest) = match Index::open(Box::new(self.store.clone()), disk.clone(), &recovered.view(), self.now)
        {
            Err(IndexError::Store(StoreError::Failed(_)) | IndexError::Log(ReadError::Io { .. })) => return Ok(false),
            opened => opened?,
        };
        let index = Arc::new(index);
        let mut epochs = self.rng.fork();
        let options = WriterOptions {
            segment_bytes: self.segment_bytes,
            random: Box::new(move || epochs.u64(..)),
            manifest_store: ManifestStore::with_head_of([0, 2, 16][self.rng.usize(..3)]),
        };
        let mut writer = Writer::new(disk, recovered, options);
        let mut committer = Committer::new(&writer, index.covered_offset(), newest, self.tuning);
        // `read` shows what recovery finds, without writing anything.
        if self.rng.bool() {
            committer.write_now(&mut writer, self.now);
        }
        let filter_limits = FilterLimits {
            max_bytes: [0, 1 << 20][self.rng.usize(..2)],
            min_keys: 16,
            parts: 1 << self.rng.u8(..3),
            keys_per_step: self.rng.usize(2..20),
        };
        self.server = Some(Server {
            committer,
            writer,
            in_flight: None,
            indexer: Indexer::new(index.clone(), filter_limits),
            index,
            lookup: None,
            flush: None,
            notices: Default::default(),
            unanswered: Default::default(),
        });
        Ok(!self.has_crashed())
    }

    /// The process will die in one of its next few operations.
    pub fn doom(&mut self) -> Result<()> {
        let reach = [2, 8, 30][self.rng.usize(..3)];
        self.disk.state().crash_in = Some(self.rng.u32(1..=reach));
        Ok(())
    }

    pub fn stop(&mut self) -> Result<()> {
        self.commit()?;
        if self.rng.bool() {
            let running_ms = self.now.running_ms;
            let is_clean = self.server().writer.close(running_ms).is_ok();
            self.count_if(is_clean, "clean stop");
        }
        self.disk.state().crashed = true;
        Ok(())
    }

    /// Ends the process, and perhaps the power.
    pub fn crash(&mut self) {
        self.server = None;
        let is_power_cut = self.rng.u8(..3) > 0;
        self.count(if is_power_cut { "power cut" } else { "kill" });
        {
            let state = &mut *self.disk.state();
            (state.crashed, state.crash_in, state.answered_early) = (false, None, false);
            if is_power_cut {
                state.cut_power();
            }
        }
        let down_ms = self.rng.u64(..2000);
        (self.now.wall_ms, self.true_ms) = (self.now.wall_ms + down_ms as i64, self.true_ms + down_ms);

        let store = self.store.clone();
        let store = &mut *store.state();
        let lot = self.rng.u8(..12);
        if lot < 3 && !store.earlier.is_empty() {
            store.earlier.truncate(self.rng.usize(1..=store.earlier.len()));
            store.content = store.earlier.pop().unwrap();
            self.count("index updates lost");
        } else if lot == 3 {
            let seen = Seen { offset: 1, expiry: Expiry { wall_seconds: u32::MAX, running_seconds: u32::MAX } };
            let position = Position { epoch: Epoch(self.rng.u64(..)), offset: self.rng.u64(1..self.model.end + 5) };
            let names = self.sent.len() as u32 / 2..self.sent.len() as u32 / 2 + 20;
            store.content = Content { keys: names.map(|name| (key_of(name), seen)).collect(), position };
            self.count("index of another log");
        }
    }

    pub fn without_faults<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let failure_chance = std::mem::take(&mut self.disk.state().failure_chance);
        self.disk.state().crash_in = None;
        let outcome = work(self);
        self.disk.state().failure_chance = failure_chance;
        outcome
    }

    /// Another program takes all but a little of the disk, or every last byte, or gives it back.
    pub fn fill_or_free(&mut self) -> Result<()> {
        let left = [0, TOTAL_BYTES / 20, TOTAL_BYTES / 20 + self.rng.u64(..150_000)][self.rng.usize(..3)];
        let state = &mut *self.disk.state();
        state.foreign_bytes = match state.foreign_bytes {
            // Root can go on into the blocks that are kept for it, and then freeing some gives others none.
            0 if self.rng.u8(..8) == 0 => TOTAL_BYTES,
            0 => state.available_bytes().saturating_sub(left),
            _ => 0,
        };
        Ok(())
    }

    pub fn upset_index(&mut self) -> Result<()> {
        let lot = self.rng.u8(..4);
        let now = self.now;
        self.count_if(lot < 2, "index damaged");
        let store = &mut *self.store.state();
        match lot {
            0 => store.is_damaged = true,
            1 => store.is_deleted = true,
            _ => store.content.keys.retain(|_, seen| !seen.expiry.has_passed(now)),
        }
        Ok(())
    }

    /// With the faults over and no restart, senders retry and all get their 2xx. Then it all survives a power cut.
    pub fn settle(&mut self) -> Result<()> {
        {
            let state = &mut *self.disk.state();
            (state.failure_chance, state.crash_in, state.foreign_bytes) = (0.0, None, 0);
        }
        self.drain()?;
        // A lookup mends one fault of the index, and fails if it then meets a second.
        let log = (self.view(), self.now);
        let _ = self.server().index.with_store(&|| log.clone(), |store| store.get(&[]));
        let mut retries = Vec::from_iter(self.sent.iter().flat_map(|sent| &sent.items).copied());
        retries.retain(|item| item.key.is_some());
        retries.sort_by_key(|item| item.name);
        retries.dedup();
        for few in retries.chunks(8) {
            let mut batch = Batch::default();
            self.add(few.to_vec(), &mut batch);
            self.submit(batch);
            let refused = |world: &Self| world.disk.state().history.counts.get("unavailable").copied();
            let refused_before = refused(self);
            self.drain()?;
            ensure!(refused(self) == refused_before, "a delivery was turned away");
        }
        self.disk.state().cut_power();
        let diagnosis = Diagnosis::begin(&self.disk.reliable())?.check(&self.disk.reliable(), Workers::ONE)?;
        ensure!(diagnosis.is_sound(), "fsck finds fault: {diagnosis:?}");
        self.model.observe(self.disk.reliable(), &diagnosis.log.view(), 1, &self.sent, self.true_ms).map(drop)
    }

    fn drain(&mut self) -> Result<()> {
        for _ in 0..200 {
            self.commit()?;
            let server = self.server();
            if server.unanswered.is_empty() && server.flush.is_none() && server.notices.iter().all(|n| n.is_empty()) {
                return Ok(());
            }
            [Self::look_up, Self::index, Self::notify, Self::notify].into_iter().try_for_each(|step| step(self))?;
        }
        bail!("deliveries {:?} never got an answer", self.server().unanswered)
    }
}
