//! A disk that promises no more than POSIX does, and fails on a seed's word.
//!
//! A power cut keeps any subset of the sectors and of the folder's changes that were not synced. An operation that
//! fails, or that a crash interrupts, may have happened wholly, in part or not at all.

use super::{History, Mutation};
use fastrand::Rng;
use hooklog::log::{AlignedBuf, Disk, DiskFile, Space};
use parking_lot::{Mutex, MutexGuard};
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

pub const TOTAL_BYTES: u64 = 8 << 20;
const SECTOR_BYTES: usize = 512;

#[derive(Clone)]
pub struct FakeDisk {
    state: Arc<Mutex<State>>,
    is_reliable: bool,
}

#[derive(Default)]
pub struct State {
    rng: Rng,
    pub history: History,
    pub mutation: Option<Mutation>,
    pub failure_chance: f32,
    /// The process dies in the middle of the operation that counts this down to 0.
    pub crash_in: Option<u32>,
    /// The operation that counts this down to 0 fails, and the process goes on.
    pub fail_in: Option<u32>,
    /// Nothing has any effect, until the next boot.
    pub crashed: bool,
    /// The write that the crash interrupted was reported as done.
    pub answered_early: bool,
    /// Taken by other programs.
    pub foreign_bytes: u64,
    /// A file, a position in it, and the error of every read that reaches it.
    pub bad_sector: Option<(String, u64, i32)>,
    /// By all but the durable writes.
    pub written_bytes: u64,
    pub files: Files,
}

#[derive(Clone, Default)]
pub struct Files {
    inodes: Vec<Inode>,
    names: BTreeMap<String, usize>,
    synced_names: BTreeMap<String, usize>,
    /// Each takes one name away, gives one to an inode, or does both at once.
    unsynced_changes: Vec<NameChange>,
}

type NameChange = (Option<String>, Option<(String, usize)>);

#[derive(Clone, Default)]
struct Inode {
    bytes: Vec<u8>,
    /// What was last synced, if that differs.
    synced: Option<Vec<u8>>,
    is_buffered: bool,
    /// Linux drops the dirty pages of a sync that failed, so a second sync succeeds without writing them.
    lost_its_pages: bool,
    /// What [`Mutation::LateZeroes`] has yet to write.
    late_zeroes: Option<Range<usize>>,
    is_shredded: bool,
}

impl FakeDisk {
    pub fn new(seed: u64) -> Self {
        Self {
            state: Arc::new(Mutex::new(State { rng: Rng::with_seed(seed), ..State::default() })),
            is_reliable: false,
        }
    }

    pub fn shared(&self) -> Arc<dyn Disk> {
        Arc::new(self.clone())
    }

    /// The same files without the faults, for those who watch.
    pub fn reliable(&self) -> Arc<dyn Disk> {
        Arc::new(Self { is_reliable: true, ..self.clone() })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Whether the next operation succeeds; an error if the process is dead already.
    pub fn attempt(&self) -> io::Result<bool> {
        let state = &mut *self.state();
        if self.is_reliable {
            return Ok(true);
        }
        if state.crashed {
            return Err(fault());
        }
        state.crash_in = state.crash_in.map(|left| left - 1);
        state.crashed = state.crash_in.take_if(|left| *left == 0).is_some();
        state.fail_in = state.fail_in.map(|left| left - 1);
        let is_chosen = state.fail_in.take_if(|left| *left == 0).is_some();
        Ok(!state.crashed && !is_chosen && state.rng.f32() >= state.failure_chance)
    }

    fn look<T>(&self, at: impl FnOnce(&mut State) -> io::Result<T>) -> io::Result<T> {
        if self.attempt()? { at(&mut self.state()) } else { Err(fault()) }
    }

    /// `apply` is told whether to do all of it.
    fn change<T>(&self, apply: impl FnOnce(&mut State, bool) -> io::Result<T>) -> io::Result<T> {
        let succeeds = self.attempt()?;
        let state = &mut *self.state();
        if succeeds {
            return apply(state, true);
        }
        if state.rng.u8(..4) > 0 {
            let is_whole = state.rng.u8(..3) == 0;
            apply(state, is_whole)?;
        }
        Err(fault())
    }
}

impl State {
    pub fn count(&mut self, what: &'static str) {
        *self.history.counts.entry(what).or_default() += 1;
    }

    pub fn available_bytes(&self) -> u64 {
        TOTAL_BYTES
            .saturating_sub(self.foreign_bytes + self.files.all().map(|(_, bytes)| bytes.len() as u64).sum::<u64>())
    }

    pub fn cut_power(&mut self) {
        let files = &mut self.files;
        let rng = &mut self.rng;
        for change in files.unsynced_changes.drain(..).filter(|_| rng.bool()) {
            apply(&mut files.synced_names, change);
        }
        files.names = files.synced_names.clone();
        for inode in &mut files.inodes {
            let Some(mut kept) = inode.synced.take() else { continue };
            let share = [0.0, 0.5, 0.9, 1.0][rng.usize(..4)];
            if rng.f32() < share {
                kept.resize(inode.bytes.len(), 0);
            }
            for (old, new) in kept.chunks_mut(SECTOR_BYTES).zip(inode.bytes.chunks(SECTOR_BYTES)) {
                let length = old.len().min(new.len());
                if rng.f32() < share {
                    old[..length].copy_from_slice(&new[..length]);
                }
            }
            *inode = Inode { bytes: kept, ..Inode::default() };
        }
    }

    fn needs_room(&mut self, bytes: usize) -> io::Result<()> {
        if bytes as u64 <= self.available_bytes() { Ok(()) } else { Err(io::ErrorKind::StorageFull.into()) }
    }

    /// Creates or empties a file, and then fills it as far as there is room.
    fn replace(&mut self, name: &str, bytes: Vec<u8>, is_buffered: bool) -> io::Result<usize> {
        let files = &mut self.files;
        if !files.names.contains_key(name) {
            files.inodes.push(Inode::default());
            files.change_names((None, Some((name.to_owned(), files.inodes.len() - 1))));
        }
        let number = files.names[name];
        let inode = &mut files.inodes[number];
        inode.unsynced().clear();
        (inode.is_buffered, inode.lost_its_pages) = (is_buffered, false);
        self.needs_room(bytes.len())?;
        self.files.inodes[number].bytes = bytes;
        Ok(number)
    }
}

impl Files {
    pub fn all(&self) -> impl Iterator<Item = (&String, &Vec<u8>)> {
        self.names.iter().map(|(name, &number)| (name, &self.inodes[number].bytes))
    }

    /// What every file holds, and what removed files have left in the disk's free space.
    pub fn all_with_free_space(&self) -> impl Iterator<Item = &Vec<u8>> {
        self.inodes.iter().filter(|inode| !inode.is_shredded).map(|inode| &inode.bytes)
    }

    /// For doing damage.
    pub fn bytes_mut(&mut self, name: &str) -> &mut Vec<u8> {
        &mut self.inode(name).unwrap().bytes
    }

    fn inode(&mut self, name: &str) -> io::Result<&mut Inode> {
        let number = self.number(name)?;
        Ok(&mut self.inodes[number])
    }

    fn number(&self, name: &str) -> io::Result<usize> {
        self.names.get(name).copied().ok_or(io::ErrorKind::NotFound.into())
    }

    fn change_names(&mut self, change: NameChange) {
        apply(&mut self.names, change.clone());
        self.unsynced_changes.push(change);
    }
}

impl Inode {
    fn unsynced(&mut self) -> &mut Vec<u8> {
        self.synced.get_or_insert_with(|| self.bytes.clone());
        &mut self.bytes
    }
}

impl Disk for FakeDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        self.look(|state| Ok(state.files.names.keys().cloned().collect()))
    }

    fn length(&self, name: &str) -> io::Result<u64> {
        self.look(|state| Ok(state.files.inode(name)?.bytes.len() as u64))
    }

    fn space(&self) -> io::Result<Space> {
        self.look(|state| Ok(Space { available_bytes: state.available_bytes(), total_bytes: TOTAL_BYTES }))
    }

    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        self.look(|state| Ok(state.files.inode(name)?.bytes.clone()))
    }

    fn read_at(&self, name: &str, position: u64, buffer: &mut AlignedBuf) -> io::Result<()> {
        self.look(|state| {
            if let Some((file, at, code)) = &state.bad_sector
                && file == name
                && (position..position + buffer.len() as u64).contains(at)
            {
                return Err(io::Error::from_raw_os_error(*code));
            }
            let rest = state.files.inode(name)?.bytes.get(position as usize..).unwrap_or_default();
            let length = buffer.len().min(rest.len());
            buffer.set_len(length);
            buffer.copy_from_slice(&rest[..length]);
            Ok(())
        })
    }

    fn write(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        self.change(|state, is_whole| {
            let length = if is_whole { bytes.len() } else { state.rng.usize(..=bytes.len()) };
            state.written_bytes += length as u64;
            state.replace(name, bytes[..length].to_vec(), true).map(drop)
        })
    }

    fn write_at(&self, name: &str, position: u64, blocks: &[u8]) -> io::Result<()> {
        self.change(|state, is_whole| {
            let start = position as usize;
            let length = if is_whole { blocks.len() } else { state.rng.usize(..=blocks.len()) };
            state.written_bytes += length as u64;
            let old_length = state.files.inode(name)?.bytes.len();
            state.needs_room((start + length).saturating_sub(old_length))?;
            let mutation = state.mutation.filter(|_| blocks.first() == Some(&0));
            let inode = state.files.inode(name)?;
            if mutation == Some(Mutation::LateZeroes) {
                inode.late_zeroes.get_or_insert(start..start + length);
            }
            let bytes = inode.unsynced();
            bytes.resize(old_length.max(start + length), 0);
            if mutation != Some(Mutation::NoZeroes) {
                bytes[start..][..length].copy_from_slice(&blocks[..length]);
            }
            Ok(())
        })
    }

    fn allocate(&self, name: &str, bytes: u64) -> io::Result<Box<dyn DiskFile>> {
        let zeroes = |is_whole| vec![0; if is_whole { bytes as usize } else { 0 }];
        let number = self.change(|state, is_whole| state.replace(name, zeroes(is_whole), false))?;
        Ok(Box::new(FakeFile { disk: self.clone(), number }))
    }

    fn reopen(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        let number = self.look(|state| state.files.number(name))?;
        self.state().count("recycled file");
        Ok(Box::new(FakeFile { disk: self.clone(), number }))
    }

    fn overwrite(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        self.change(|state, _| state.files.inode(name).map(|inode| *inode.unsynced() = bytes.to_vec()))
    }

    fn truncate(&self, name: &str, bytes: u64) -> io::Result<()> {
        self.change(|state, _| state.files.inode(name).map(|inode| inode.unsynced().resize(bytes as usize, 0)))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        if from.starts_with("spare") {
            self.state().count("roll into a spare file");
        }
        self.change(|State { files, .. }, _| {
            files.number(from).map(|number| files.change_names((Some(from.into()), Some((to.into(), number)))))
        })
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.change(|State { files, .. }, _| files.number(name).map(|_| files.change_names((Some(name.into()), None))))
    }

    fn shred(&self, name: &str) -> io::Result<()> {
        let number = self.state().files.number(name);
        self.remove(name)?;
        self.state().files.inodes[number?].is_shredded = true;
        Ok(())
    }

    fn sync(&self, name: &str) -> io::Result<()> {
        self.change(|state, is_whole| {
            let is_skipped = state.mutation == Some(Mutation::NoFileSync);
            let crashed = state.crashed;
            let inode = state.files.inode(name)?;
            inode.lost_its_pages |= !is_whole && !crashed && inode.is_buffered;
            inode.synced.take_if(|_| is_whole && !is_skipped && !inode.lost_its_pages);
            if !is_whole && !crashed {
                state.count("failed sync");
            }
            Ok(())
        })
    }

    fn sync_folder(&self) -> io::Result<()> {
        self.change(|State { files, mutation, .. }, is_whole| {
            if is_whole && *mutation != Some(Mutation::NoFolderSync) {
                files.unsynced_changes.drain(..).for_each(|change| apply(&mut files.synced_names, change));
            }
            Ok(())
        })
    }
}

struct FakeFile {
    disk: FakeDisk,
    number: usize,
}

impl DiskFile for FakeFile {
    fn write_durably(&mut self, position: u64, blocks: &[u8]) -> io::Result<()> {
        let succeeds = self.disk.attempt()?;
        let state = &mut *self.disk.state();
        let start = position as usize;
        let end = position as usize + blocks.len();
        let length = state.files.inodes[self.number].bytes.len().max(end);
        state.needs_room(length - state.files.inodes[self.number].bytes.len())?;
        let inode = &mut state.files.inodes[self.number];
        let rng = &mut state.rng;
        if succeeds && state.mutation != Some(Mutation::NoWriteSync) {
            for bytes in inode.synced.iter_mut().chain([&mut inode.bytes]) {
                bytes.resize(bytes.len().max(end), 0);
                bytes[start..end].copy_from_slice(blocks);
            }
            if let Some(late) = inode.late_zeroes.take() {
                inode.bytes[late].fill(0);
            }
            return Ok(());
        }

        let bytes = inode.unsynced();
        let is_short = !succeeds && rng.u8(..3) == 0;
        bytes.resize(length, 0);
        let reach = if is_short { rng.usize(..blocks.len() / SECTOR_BYTES) } else { usize::MAX };
        let share = if succeeds || is_short || rng.bool() { 1.0 } else { rng.f32() };
        let sectors = bytes[start..end].chunks_mut(SECTOR_BYTES).zip(blocks.chunks(SECTOR_BYTES)).take(reach);
        sectors.filter(|_| rng.f32() < share).for_each(|(old, new)| old.copy_from_slice(new));
        state.answered_early =
            state.crashed && matches!(state.mutation, Some(Mutation::EarlyAcceptance | Mutation::EarlyDuplicate));
        if succeeds || state.answered_early {
            return Ok(());
        }
        state.count(if is_short { "short write" } else { "failed write" });
        Err(fault())
    }
}

fn apply(names: &mut BTreeMap<String, usize>, (removed, added): NameChange) {
    removed.map(|name| names.remove(&name));
    names.extend(added);
}

fn fault() -> io::Error {
    io::Error::other("a simulated fault")
}
