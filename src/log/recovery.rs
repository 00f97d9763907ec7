//! Finds where the log ends. It changes nothing; the writer acts on what it finds.
//!
//! The table under "Recovery" in docs/format.md lists each case and its outcome.

use super::aligned::is_blank;
use super::disk::is_bad_sector;
use super::frame::FrameHeader;
use super::scan::Scanner;
use super::survey::{first_block, salt_at_start, survey};
use super::{AlignedBuf, BLOCK_BYTES, Disk, Manifest, ManifestError, Segment, Spares, View};
use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::sync::Arc;

const BLOCK: u64 = BLOCK_BYTES as u64;

#[derive(Debug)]
pub struct Recovered {
    /// Every segment is closed. This may differ from the manifest on disk.
    pub manifest: Manifest,
    pub torn_tail: Option<TornTail>,
    pub missing: Vec<Segment>,
    /// Files to remove once `manifest` is durable.
    pub(super) leftovers: Vec<String>,
}

/// The bytes of a write that no later frame vouches for, and that is not whole.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TornTail {
    pub file: String,
    pub bytes: Range<u64>,
}

#[derive(Debug, thiserror::Error)]
pub enum RecoveryError {
    #[error(transparent)]
    Manifest(#[from] ManifestError),
    #[error(
        "the last segment, {file}, is missing, cut short or unreadable, so events after offset {last_offset} may be \
         lost; restore it from a backup, or run `hooklog fsck --repair`"
    )]
    EndUnknown { file: String, last_offset: u64 },
    #[error(
        "the segment {0} holds events, but no manifest lists it; run `hooklog fsck --repair` to rebuild the manifest"
    )]
    Unlisted(String),
    #[error("cannot read the log: {0}")]
    Io(#[from] io::Error),
}

impl Recovered {
    pub fn view(&self) -> View {
        View { manifest: Arc::new(self.manifest.clone()), active: None }
    }
}

/// The caller holds the data folder's lock. `new_log_id` is used only if there is no log yet.
pub fn recover(disk: &Arc<dyn Disk>, new_log_id: u64) -> Result<Recovered, RecoveryError> {
    // What a killed process wrote can be read long before it is durable.
    disk.sync_folder()?;
    recover_from(disk, Manifest::load(&**disk)?.unwrap_or_else(|| Manifest::new(new_log_id)))
}

pub(super) fn recover_from(disk: &Arc<dyn Disk>, mut manifest: Manifest) -> Result<Recovered, RecoveryError> {
    let files = BTreeSet::from_iter(disk.list()?);
    let is_missing = |segment: &Segment| !files.contains(&segment.file_name());
    let numbered = Vec::from_iter(files.iter().filter_map(|name| Some((name, Segment::parse_name(name)?))));
    if let Some((newest, _)) = numbered.last() {
        // If it cannot be read, that is either damage or about to be reported.
        first_block(&**disk, newest).map_or(Ok(()), |block| refuse_newer(&block))?;
    }

    let absent = Vec::from_iter(manifest.segments.iter().chain(&manifest.open).copied().filter(is_missing));
    for listed in absent {
        let same_start = numbered.iter().filter(|(_, (first_offset, _))| *first_offset == listed.first_offset);
        let newer = same_start.map(|(_, (_, number))| *number).filter(|&number| number > listed.file_number);
        adopt_if_pruned(disk, &mut manifest, listed, newer.collect())?;
    }

    let mut torn_tail = None;
    if let Some(open) = manifest.open {
        let end_unknown = RecoveryError::EndUnknown { file: open.file_name(), last_offset: open.first_offset - 1 };
        if is_missing(&open) {
            return Err(end_unknown);
        }
        disk.sync(&open.file_name())?;
        let written;
        (written, torn_tail) = match pollster::block_on(find_end(disk, &manifest, open)) {
            Err(RecoveryError::Io(error)) if is_bad_sector(&error) => return Err(end_unknown),
            found => found?,
        };
        manifest.close(written);
    }

    let listed = BTreeSet::from_iter(manifest.segments.iter().map(Segment::file_name));
    let is_scratch = |name: &&String| Segment::is_draft_name(name) || Spares::is_spare_name(name);
    let mut leftovers = Vec::from_iter(files.iter().filter(is_scratch).cloned());
    for &(name, (first_offset, file_number)) in numbered.iter().filter(|(name, _)| !listed.contains(*name)) {
        let block = first_block(&**disk, name)?;
        refuse_newer(&block)?;
        let salt = salt_at_start(&block);
        let is_ours = salt.is_none_or(|salt| salt.log_id == manifest.log_id);
        let is_superseded = match manifest.segments.iter().find(|listed| listed.first_offset == first_offset) {
            // It holds only the write whose failure ended its epoch.
            Some(listed) if file_number < listed.file_number && salt != Some(manifest.salt(listed.epoch)) => true,
            Some(listed) => !is_missing(listed),
            None => file_number < manifest.next_file_number,
        };
        if !(is_blank(&block) || is_ours && is_superseded) {
            return Err(RecoveryError::Unlisted(name.clone()));
        }
        leftovers.push(name.clone());
    }
    // So that no new file gets the name of one that is about to be removed.
    let numbers = numbered.iter().map(|(_, (_, file_number))| file_number.saturating_add(1));
    manifest.next_file_number = numbers.fold(manifest.next_file_number, u64::max);
    let missing = manifest.segments.iter().copied().filter(is_missing).collect();
    Ok(Recovered { manifest, torn_tail, missing, leftovers })
}

pub(super) fn refuse_newer(block: &[u8]) -> Result<(), ManifestError> {
    FrameHeader::newer_version(block).map_or(Ok(()), |version| Err(ManifestError::Newer(version)))
}

/// On a full disk, pruning removes a segment before the manifest can be saved.
///
/// Only the newest file of keys counts. An earlier run that crashed while it pruned may have left one with fewer events.
fn adopt_if_pruned(
    disk: &Arc<dyn Disk>,
    manifest: &mut Manifest,
    listed: Segment,
    newer: BTreeSet<u64>,
) -> io::Result<()> {
    for file_number in newer.into_iter().rev() {
        let found = survey(disk, manifest.log_id, Segment { file_number, ..listed }, u64::MAX)?;
        if found.keys_until.is_some() {
            if manifest.open == Some(listed) {
                manifest.close(found);
            }
            manifest.replace(Segment { next_offset: found.next_offset.max(listed.next_offset), ..found });
            break;
        }
    }
    Ok(())
}

async fn find_end(
    disk: &Arc<dyn Disk>,
    manifest: &Manifest,
    open: Segment,
) -> Result<(Segment, Option<TornTail>), RecoveryError> {
    let file = open.file_name();
    let mut scanner = Scanner::new(disk.clone());
    let length = disk.length(&file)?;
    scanner.open(file.clone(), manifest.salt(open.epoch), length);

    // One pass finds the last frame, and the last byte that was ever written.
    let mut position = 0;
    let mut written_end = 0;
    let mut last = None;
    while position < length {
        if let Some((_, header)) = scanner.find_header(position, position + BLOCK).await? {
            last = Some((position, header));
            position += header.frame_bytes();
            written_end = position.min(length);
        } else {
            if !is_blank(scanner.load(position, position + BLOCK).await?) {
                written_end = (position + BLOCK).min(length);
            }
            position += BLOCK;
        }
    }

    let mut written = Segment { bytes: 0, ..open };
    if let Some((start, header)) = last {
        let end = start + header.frame_bytes();
        // No write begins until the one before it is durable.
        let was_durable = written_end > end || header.is_whole(scanner.load(start, end).await?);
        (written.next_offset, written.bytes) = match was_durable {
            true => (header.next_offset(), end),
            false => (header.durable_offset + 1, start),
        };
        (written.received, written.running_ms) = (header.received, header.running_ms);
    }
    if length < open.bytes && length < written_end + BLOCK {
        return Err(RecoveryError::EndUnknown { file, last_offset: written.next_offset - 1 });
    }
    let torn_tail = (written_end > written.bytes).then_some(TornTail { file, bytes: written.bytes..written_end });
    Ok((written, torn_tail))
}

impl TornTail {
    pub fn set_aside_name(&self) -> String {
        Segment::set_aside_name(&self.file, "torn", self.bytes.start)
    }

    /// Keeps a durable copy of the bytes beside the segment.
    pub(super) fn set_aside(&self, disk: &dyn Disk) -> io::Result<()> {
        let mut bytes = AlignedBuf::default();
        bytes.set_len((self.bytes.end - self.bytes.start).next_multiple_of(BLOCK) as usize);
        match disk.read_at(&self.file, self.bytes.start, &mut bytes) {
            // It was pruned from a disk that had no room for the copy.
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            result => result?,
        }
        disk.write(&self.set_aside_name(), &bytes)?;
        disk.sync(&self.set_aside_name())?;
        disk.sync_folder()
    }
}
