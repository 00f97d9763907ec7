//! The one seam between the log and the file system.

use super::AlignedBuf;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

const MAX_RESERVE_BYTES: u64 = 1 << 30;
const FREED_AT_ONCE_BYTES: u64 = 8 << 20;

/// A flat folder of files. Nothing is durable until it is synced: a file's bytes and length by [`Disk::sync`],
/// and its name by [`Disk::sync_folder`].
pub trait Disk: Send + Sync {
    fn list(&self) -> io::Result<Vec<String>>;
    fn length(&self, name: &str) -> io::Result<u64>;
    fn space(&self) -> io::Result<Space>;
    /// Reads a whole small file.
    fn read(&self, name: &str) -> io::Result<Vec<u8>>;
    /// Fills `buffer` from a block boundary, and shortens it where the file ends.
    fn read_at(&self, name: &str, position: u64, buffer: &mut AlignedBuf) -> io::Result<()>;
    /// Creates or replaces a whole small file.
    fn write(&self, name: &str, bytes: &[u8]) -> io::Result<()>;
    /// Writes whole blocks into a file that exists, and lengthens it if need be.
    fn write_at(&self, name: &str, position: u64, blocks: &[u8]) -> io::Result<()>;
    /// Creates or replaces a file of `bytes` zeroes, and reserves its space.
    fn allocate(&self, name: &str, bytes: u64) -> io::Result<Box<dyn DiskFile>>;
    /// Opens a file to write over it. A file that has another name is refused.
    fn reopen(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    /// Replaces a file's bytes with fewer, in the space that it has. A file that has another name is left alone.
    fn overwrite(&self, name: &str, bytes: &[u8]) -> io::Result<()>;
    fn truncate(&self, name: &str, bytes: u64) -> io::Result<()>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Removes a large file without holding up the log's writes, and so takes longer.
    fn remove_gently(&self, name: &str) -> io::Result<()> {
        self.remove(name)
    }
    /// Removes a file and overwrites it, so that its bytes do not live on in free space.
    fn shred(&self, name: &str) -> io::Result<()>;
    fn sync(&self, name: &str) -> io::Result<()>;
    fn sync_folder(&self) -> io::Result<()>;
}

pub trait DiskFile: Send {
    /// Writes whole blocks, and returns once they are durable. After an error any part of them may be.
    fn write_durably(&mut self, position: u64, blocks: &[u8]) -> io::Result<()>;
}

#[derive(Clone, Copy, Debug)]
pub struct Space {
    pub available_bytes: u64,
    pub total_bytes: u64,
}

impl Space {
    /// What ingestion leaves for the index, cursors, the manifest and pruning.
    pub fn reserve_bytes(self) -> u64 {
        (self.total_bytes / 20).min(MAX_RESERVE_BYTES)
    }

    /// What is left for events.
    pub fn room_bytes(self) -> u64 {
        self.available_bytes.saturating_sub(self.reserve_bytes())
    }
}

/// A direct read passes on the block layer's own code: `ENODATA` for a medium error, `EILSEQ` for a failed checksum.
pub(super) fn is_bad_sector(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EIO | libc::ENODATA | libc::EILSEQ))
        || error.kind() == io::ErrorKind::UnexpectedEof
}

/// [`Disk::read_at`] for readers, which may run on an event loop.
pub trait ReadBlocks {
    /// How much a sequential reader asks for at once.
    const READ_BYTES: u64 = 4 << 20;

    fn read_blocks(
        &self,
        name: &str,
        position: u64,
        buffer: AlignedBuf,
    ) -> impl Future<Output = io::Result<AlignedBuf>>;

    /// Says which durable bytes will probably be read next, so that the disk can work while the reader does.
    fn read_ahead(&self, _name: &str, _position: u64, _length: usize) {}
}

impl ReadBlocks for Arc<dyn Disk> {
    async fn read_blocks(&self, name: &str, position: u64, mut buffer: AlignedBuf) -> io::Result<AlignedBuf> {
        self.read_at(name, position, &mut buffer).map(|()| buffer)
    }
}

/// The real disk. Segments bypass the page cache in both directions, so a reader never meets a stale page.
#[derive(Clone, Debug)]
pub struct Folder {
    path: PathBuf,
}

impl Folder {
    /// Where a data folder keeps its log.
    pub fn of_log(data_dir: &Path) -> Self {
        Self::at(data_dir.join("log"))
    }

    pub fn at(path: PathBuf) -> Self {
        Self { path }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Creates the folder and its parents, privately and durably.
    pub fn create(&self) -> io::Result<()> {
        let path = std::path::absolute(&self.path)?;
        let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
        DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
        // The last two may come from a start that was killed before it had synced them.
        let parents = path.ancestors().skip(1).take(missing.max(2));
        parents.filter_map(|parent| File::open(parent).ok()).try_for_each(|parent| parent.sync_all())
    }

    /// A direct read is short at the end of the file, or before an error, which must not pass for the end.
    pub fn finish_read(file: &Path, position: u64, length: usize, buffer: &mut AlignedBuf) -> io::Result<()> {
        if length < buffer.len() && position + (length as u64) < fs::metadata(file)?.len() {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the disk returned less than was asked for"));
        }
        buffer.set_len(length);
        Ok(())
    }

    /// A file with another name is someone's backup, and must not be written over.
    fn open_unshared(&self, name: &str, flags: i32) -> io::Result<File> {
        let file = OpenOptions::new().write(true).custom_flags(flags).open(self.path.join(name))?;
        if file.metadata()?.nlink() > 1 {
            return Err(io::Error::other(format!("{name} has another hard link, which keeps its space; remove that")));
        }
        Ok(file)
    }

    fn replace(&self, name: &str, flags: i32) -> io::Result<File> {
        OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .custom_flags(flags)
            .open(self.path.join(name))
    }
}

/// Opened with `O_DIRECT | O_DSYNC`.
struct SyncedFile(File);

impl DiskFile for SyncedFile {
    fn write_durably(&mut self, position: u64, blocks: &[u8]) -> io::Result<()> {
        self.0.write_all_at(blocks, position)
    }
}

impl Disk for Folder {
    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn length(&self, name: &str) -> io::Result<u64> {
        Ok(fs::metadata(self.path.join(name))?.len())
    }

    fn space(&self) -> io::Result<Space> {
        let stats = rustix::fs::statvfs(&self.path)?;
        Ok(Space { available_bytes: stats.f_bavail * stats.f_frsize, total_bytes: stats.f_blocks * stats.f_frsize })
    }

    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        fs::read(self.path.join(name))
    }

    fn read_at(&self, name: &str, position: u64, buffer: &mut AlignedBuf) -> io::Result<()> {
        let path = self.path.join(name);
        let length =
            OpenOptions::new().read(true).custom_flags(libc::O_DIRECT).open(&path)?.read_at(buffer, position)?;
        Self::finish_read(&path, position, length, buffer)
    }

    fn write(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        self.replace(name, 0)?.write_all(bytes)
    }

    fn write_at(&self, name: &str, position: u64, blocks: &[u8]) -> io::Result<()> {
        let file = OpenOptions::new().write(true).custom_flags(libc::O_DIRECT).open(self.path.join(name))?;
        file.write_all_at(blocks, position)
    }

    fn allocate(&self, name: &str, bytes: u64) -> io::Result<Box<dyn DiskFile>> {
        let file = self.replace(name, libc::O_DIRECT | libc::O_DSYNC)?;
        if bytes > 0 {
            rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, bytes)?;
        }
        Ok(Box::new(SyncedFile(file)))
    }

    fn reopen(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(SyncedFile(self.open_unshared(name, libc::O_DIRECT | libc::O_DSYNC)?)))
    }

    fn overwrite(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let mut file = self.open_unshared(name, 0)?;
        file.write_all(bytes)?;
        file.set_len(bytes.len() as u64)
    }

    fn truncate(&self, name: &str, bytes: u64) -> io::Result<()> {
        OpenOptions::new().write(true).open(self.path.join(name))?.set_len(bytes)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    /// A disk that discards a whole segment at once does nothing else for tens of milliseconds.
    fn remove_gently(&self, name: &str) -> io::Result<()> {
        let file = OpenOptions::new().write(true).open(self.path.join(name));
        self.remove(name)?;
        // The rest only spreads out what closing the file would do. A file with another name is someone's backup.
        let Ok((metadata, file)) = file.and_then(|file| Ok((file.metadata()?, file))) else { return Ok(()) };
        let steps = if metadata.nlink() == 0 { metadata.len() / FREED_AT_ONCE_BYTES } else { 0 };
        for step in (0..steps).rev() {
            let started = Instant::now();
            let _ = file.set_len(step * FREED_AT_ONCE_BYTES);
            std::thread::sleep(2 * started.elapsed());
        }
        Ok(())
    }

    fn shred(&self, name: &str) -> io::Result<()> {
        let mut file = OpenOptions::new().write(true).open(self.path.join(name))?;
        // Unlinked first, so that a crash leaves no file of zeroes to be taken for damage.
        self.remove(name)?;
        // A file with another name is someone's backup.
        let metadata = file.metadata()?;
        if metadata.nlink() == 0 {
            let mut zeroes = io::BufReader::with_capacity(1 << 20, io::repeat(0).take(metadata.len()));
            io::copy(&mut zeroes, &mut file)?;
            file.sync_data()?;
        }
        Ok(())
    }

    fn sync(&self, name: &str) -> io::Result<()> {
        File::open(self.path.join(name))?.sync_all()
    }

    fn sync_folder(&self) -> io::Result<()> {
        File::open(&self.path)?.sync_all()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_with_another_name_keeps_its_bytes() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = Folder::at(scratch.path().into());
        let bytes = 3 * FREED_AT_ONCE_BYTES;
        File::create(folder.path.join("segment")).unwrap().set_len(bytes).unwrap();
        fs::hard_link(folder.path.join("segment"), folder.path.join("backup")).unwrap();
        assert!(folder.reopen("segment").is_err());
        folder.remove_gently("segment").unwrap();
        assert_eq!(folder.length("backup").unwrap(), bytes);
        folder.remove_gently("backup").unwrap();
        assert!(folder.list().unwrap().is_empty());
    }
}
