//! What an operator does, while the same faults go on.

use super::compressed::holds_text;
use super::disk::FakeDisk;
use super::model::bytes_of;
use super::world::World;
use anyhow::{Context, Result, ensure};
use hooklog::log::upkeep::{Backup, Diagnosis, RedactError, RedactSelection, Upkeep, Workers, WriterAccess, snapshot};
use hooklog::log::{Manifest, ManifestError, Moment, RecoveryError, Segment, Writer};
use std::io;
use std::time::Duration;

/// Below this, pruning may have to remove a segment before it has written its keys.
const ROOM_FOR_KEYS: u64 = 64 << 10;

/// Reaches the writer between two commits, as the server's upkeep thread does.
pub struct Between<'a> {
    world: &'a mut World,
    /// Whether new deliveries come in between.
    is_busy: bool,
    outcome: Result<()>,
}

impl WriterAccess for Between<'_> {
    fn with_writer<T>(&mut self, task: impl FnOnce(&mut Writer, Moment) -> T) -> io::Result<T> {
        self.let_the_server_run();
        if self.outcome.is_err() || self.world.has_crashed() {
            return Err(io::Error::other("the server has ended"));
        }
        let now = self.world.now;
        let value = task(&mut self.world.server().writer, now);
        // A roll may then save the manifest before upkeep has saved its own edit.
        if self.is_busy {
            self.let_the_server_run();
        }
        Ok(value)
    }

    fn give_way(&mut self, _: Duration) {
        if self.is_busy && self.world.rng.u8(..4) == 0 {
            self.let_the_server_run();
        }
    }
}

impl Between<'_> {
    /// It leaves no write under way, but may leave a frame staged.
    fn let_the_server_run(&mut self) {
        let world = &mut *self.world;
        if self.outcome.is_ok() && !world.has_crashed() {
            self.outcome = match self.is_busy {
                true if world.rng.u8(..4) == 0 => world.end_write().and_then(|()| world.send()),
                true => world.send().and_then(|()| world.commit()),
                false => world.commit(),
            };
        }
    }
}

impl World {
    pub fn upkeep<T>(&mut self, is_busy: bool, work: impl FnOnce(&mut Upkeep<Between>) -> T) -> Result<T> {
        let mut upkeep = Upkeep { disk: self.disk.shared(), access: Between { world: self, is_busy, outcome: Ok(()) } };
        let value = work(&mut upkeep);
        upkeep.access.outcome.map(|()| value)
    }

    pub fn prune(&mut self) -> Result<()> {
        self.commit()?;
        let view = self.view();
        let Some(&oldest) = view.retained().next().filter(|_| !self.has_crashed()) else { return Ok(()) };
        let is_busy = self.rng.bool();
        self.model.may_be_pruned_before = self.model.may_be_pruned_before.max(oldest.next_offset);
        if self.disk.state().available_bytes() < ROOM_FOR_KEYS {
            // The one moment at which a fault costs keys, which the docs state.
            self.without_faults(|world| world.upkeep(false, |upkeep| upkeep.prune_oldest(oldest.next_offset)))??;
            ensure!(self.view().retained().next() != Some(&oldest), "a full disk was not pruned");
            self.count("prune without room");
        } else {
            let _ = self.upkeep(is_busy, |upkeep| {
                upkeep.prune_oldest(oldest.next_offset).and_then(|_| upkeep.drop_expired_keys())
            })?;
            self.count(if self.has_crashed() { "crash in a prune" } else { "prune" });
        }
        Ok(())
    }

    pub fn redact(&mut self) -> Result<()> {
        self.commit()?;
        let retained = self.model.log.range(self.view().manifest.retained_from..);
        let Some(name) = self.rng.choice(Vec::from_iter(retained.map(|(_, logged)| logged.name))) else {
            return Ok(());
        };
        let mut offsets = Vec::from_iter(self.model.log.iter().filter(|(_, one)| one.name == name).map(|(&at, _)| at));
        self.model.may_be_redacted.extend(&offsets);
        let selection = match self.rng.bool() {
            true => RedactSelection { ids: [name.to_string()].into(), ..RedactSelection::default() },
            false => RedactSelection { containing: Some(bytes_of(name)), ..RedactSelection::default() },
        };
        let redact = |upkeep: &mut Upkeep<Between>| {
            let plan = upkeep.plan_redaction(&selection, false)?;
            upkeep.redact(&plan, |_, _| None).map(|()| plan.summary())
        };
        let redaction = match self.upkeep(false, redact)? {
            Err(RedactError::Io(_) | RedactError::NeedsRoom(_)) => {
                self.count_if(self.has_crashed(), "crash in a redaction");
                return Ok(());
            }
            redaction => redaction?,
        };
        let start = self.view().manifest.retained_from;
        let model = &mut self.model;
        offsets.retain(|at| *at >= start && !model.lost.contains(at));
        let is_done = |at: &u64| redaction.offsets.contains(at) || selection.containing.is_some();
        ensure!(offsets.iter().all(is_done), "{:?} were redacted, and not {offsets:?}", redaction.offsets);
        model.must_be_redacted.extend(offsets);
        self.count("redaction");

        let after_power_cut = FakeDisk::new(self.rng.u64(..));
        let state = &mut *after_power_cut.state();
        state.files = self.disk.state().files.clone();
        state.cut_power();
        // An id that is nowhere in the log gives no cause to touch set-aside files.
        let is_idle = redaction.offsets.is_empty() && selection.containing.is_none();
        let holds_it = |(_, bytes): &(_, &Vec<u8>)| holds_text(bytes, &bytes_of(name));
        let holder = state.files.all().find(holds_it).map(|(file, _)| file);
        ensure!(holder.is_none() || is_idle, "event {name} is still in {holder:?}");
        Ok(())
    }

    pub fn back_up(&mut self) -> Result<()> {
        self.commit()?;
        let source = self.disk.reliable();
        let durable_offset = self.model.end;
        let mut model = self.model.clone();
        self.send()?;
        self.commit()?;
        let Some(on_disk) = Manifest::load(&*source)?.filter(|_| !self.has_crashed()) else { return Ok(()) };
        if on_disk != *self.view().manifest {
            return Ok(());
        }
        let manifest = snapshot(&source, durable_offset)?;
        let target = FakeDisk::new(self.rng.u64(..));
        let mut backup = Backup::begin(&source, &target)?;
        let damage = backup.copy(&manifest, Workers::ONE)?;
        backup.finish(&manifest)?;
        ensure!(damage.is_empty(), "the backup met {damage:?}");
        if manifest.next_offset - 1 > durable_offset {
            model = self.model.clone();
        }
        target.state().cut_power();
        self.backup = Some((std::mem::take(&mut target.state().files), model));
        Ok(())
    }

    /// The index stays, though it may be ahead of the restored log.
    pub fn restore(&mut self) -> Result<()> {
        let Some((files, model)) = self.backup.take() else { return Ok(()) };
        let position = self.view().position_of(self.model.end).unwrap();
        self.dropped.extend((position.offset > model.end).then_some(position));
        self.crash();
        self.disk.state().files = files;
        self.model = model;
        self.count("restore");
        self.boot()
    }

    /// Harms one segment of a stopped server, and repairs the log.
    pub fn damage_and_repair(&mut self) -> Result<()> {
        self.commit()?;
        let view = self.view();
        let disk = self.disk.reliable();
        let victims = Vec::from_iter(view.retained().copied());
        let is_saved = Manifest::load(&*disk)?.as_ref() == Some(&view.manifest) && !self.has_crashed();
        let Some(victim) = self.rng.choice(victims).filter(|_| is_saved) else { return Ok(()) };
        self.crash();
        self.disk.state().foreign_bytes = 0;
        self.disk.state().cut_power();
        // What a crash left of a rewrite could stand in for the victim.
        let is_twin = |name: &String| Segment::parse_name(name).is_some_and(|(at, _)| at == victim.first_offset);
        let has_twin = disk.list()?.into_iter().filter(is_twin).count() > 1;
        if has_twin || Manifest::load(&*disk)?.as_ref() != Some(&view.manifest) {
            return self.boot();
        }

        let name = victim.file_name();
        let at = self.rng.usize(..victim.bytes as usize);
        // A flipped bit in the last, unsealed write cannot be told from a torn one.
        let harm = self.rng.u8(u8::from(Some(victim) == view.active)..3);
        match harm {
            0 => self.disk.state().files.bytes_mut(&name)[at] ^= 1 << self.rng.u8(..8),
            1 => self.disk.state().files.bytes_mut(&name).truncate(at),
            _ => disk.remove(&name).and_then(|()| disk.sync_folder())?,
        }
        self.trace(format!("  harm {harm} to {name} at {at}"));
        let diagnosis = Diagnosis::begin(&disk)?.check(&disk, Workers::ONE)?;
        let named = Vec::from_iter(diagnosis.damage.iter().map(|damage| damage.segment.file_name()));
        ensure!(named == [name], "fsck finds fault with {named:?}");

        self.repair()?;
        let lost = Manifest::load(&*disk)?.context("the manifest is gone")?.lost;
        let known = lost.iter().flat_map(|lost| self.model.log.range(lost.first..=lost.last));
        let newly = Vec::from_iter(known.filter(|(at, _)| !self.model.lost.contains(at)));
        let Segment { first_offset, next_offset, .. } = victim;
        ensure!(newly.iter().all(|(at, _)| (first_offset..next_offset).contains(at)), "{lost:?} reach beyond the harm");
        // A segment this small is compacted into one block, which one bit may cost.
        let is_one_delivery = newly.iter().all(|(_, one)| one.delivery == newly[0].1.delivery);
        ensure!(harm > 0 || is_one_delivery || victim.compacted.is_some(), "one bit cost {lost:?}");
        let newly = Vec::from_iter(newly.into_iter().map(|(&at, _)| at));
        self.model.lose(newly);
        // A log from before a repair comes back without the index from after it.
        self.backup = None;
        self.boot()
    }

    fn repair(&mut self) -> Result<()> {
        for _ in 0..3 {
            if self.rng.bool() {
                self.doom()?;
            }
            if self.try_repair()? {
                return Ok(());
            }
            self.count_if(self.has_crashed(), "crash in a repair");
            self.crash();
        }
        ensure!(self.without_faults(Self::try_repair)?, "a repair fails on a sound disk");
        Ok(())
    }

    fn try_repair(&mut self) -> Result<bool> {
        let disk = self.disk.shared();
        let diagnosis = match Diagnosis::begin(&disk).and_then(|begun| begun.check(&disk, Workers::ONE)) {
            Err(RecoveryError::Io(_) | RecoveryError::Manifest(ManifestError::Io(_))) => return Ok(false),
            diagnosis => diagnosis?,
        };
        let is_done = diagnosis.repair(&disk).is_ok() && !self.has_crashed();
        self.count_if(is_done, "repair");
        Ok(is_done)
    }
}
