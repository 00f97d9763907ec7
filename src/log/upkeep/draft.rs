//! Writes a whole segment file, which gets its name only once it is durable.

use super::{is_full, unless_gone};
use crate::background;
use crate::log::compacted::SegmentBuilder;
use crate::log::frame::{FrameBuilder, Salt};
use crate::log::record::Record;
use crate::log::{AlignedBuf, BLOCK_BYTES, Disk, DiskFile, Encoded, Entry, Manifest, Segment, TimeRange, TypeOf};
use std::io;

/// A larger write would keep the disk from the log's own writes for longer.
const WRITE_BYTES: usize = 1 << 20;
/// A reader loads a whole frame for one event, and each frame wastes half a block.
const FRAME_BYTES: usize = 128 << 10;

/// For a successor whose events need no types: one that is in frames, or that holds only keys.
pub(super) const NO_TYPES: TypeOf = |_, _| None;

/// The bytes of a segment's file, written under a draft's name. Dropping it unfinished shreds the file.
pub(super) struct DraftFile<'a> {
    disk: &'a dyn Disk,
    segment: Segment,
    file: Option<Box<dyn DiskFile>>,
    written_bytes: u64,
    pending: AlignedBuf,
    /// The file whose space it takes over. Nothing is then written until the end.
    donor: Option<String>,
}

impl<'a> DraftFile<'a> {
    pub fn new(disk: &'a dyn Disk, segment: Segment) -> Self {
        Self { disk, segment, file: None, written_bytes: 0, pending: AlignedBuf::default(), donor: None }
    }

    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.pending.grow(bytes.len()).copy_from_slice(bytes);
        if self.pending.len() >= WRITE_BYTES && self.donor.is_none() { self.write_whole_blocks() } else { Ok(()) }
    }

    /// Pads the file to a whole number of blocks, and returns its length. Without any bytes there is no file.
    pub fn finish(mut self) -> io::Result<u64> {
        let padding = self.pending.len().wrapping_neg() % BLOCK_BYTES;
        self.pending.grow(padding).fill(0);
        if let Some(donor) = &self.donor {
            match self.disk.overwrite(donor, &self.pending) {
                Ok(()) => return self.publish(donor).map(|()| self.pending.len() as u64),
                // A file system that copies on write gives the space back only with the whole file.
                Err(error) if is_full(&error) => self.disk.remove(donor)?,
                missing => unless_gone(missing)?,
            }
        }
        self.write_whole_blocks()?;
        if self.file.is_some() {
            self.publish(&self.segment.draft_name())?;
        }
        Ok(self.written_bytes)
    }

    fn publish(&self, name: &str) -> io::Result<()> {
        self.disk.sync(name)?;
        self.disk.rename(name, &self.segment.file_name())?;
        self.disk.sync_folder()
    }

    fn write_whole_blocks(&mut self) -> io::Result<()> {
        let rest = self.pending.len() % BLOCK_BYTES;
        let length = self.pending.len() - rest;
        let file = match &mut self.file {
            _ if length == 0 => return Ok(()),
            Some(file) => file,
            None => self.file.insert(self.disk.allocate(&self.segment.draft_name(), 0)?),
        };
        file.write_durably(self.written_bytes, &self.pending[..length])?;
        self.written_bytes += length as u64;
        self.pending.copy_within(length.., 0);
        self.pending.set_len(rest);
        Ok(())
    }
}

impl Drop for DraftFile<'_> {
    fn drop(&mut self) {
        // A later erasure could not reach its bytes in free space. Recovery removes whatever this leaves.
        let _ = self.disk.shred(&self.segment.draft_name());
    }
}

/// Writes the records of a segment's successor: in blocks if its entry says that it is compacted, and otherwise in
/// frames. Offsets must rise, and may skip those that were lost.
pub(super) struct Draft<'a> {
    file: DraftFile<'a>,
    packing: Packing,
    received: TimeRange,
}

enum Packing {
    Frames(FramePacker),
    Blocks(Box<SegmentBuilder>),
}

impl<'a> Draft<'a> {
    pub fn new(disk: &'a dyn Disk, manifest: &Manifest, successor: Segment, type_of: TypeOf) -> Self {
        let salt = manifest.salt(successor.epoch);
        let packing = match successor.compacted {
            Some(_) => Packing::Blocks(Box::new(SegmentBuilder::new(salt, successor.running_ms, type_of))),
            None => Packing::Frames(FramePacker { salt, frame: FrameBuilder::new(), first_offset: 0 }),
        };
        Self { file: DraftFile::new(disk, successor), packing, received: TimeRange::EMPTY }
    }

    /// For a disk without any room: gathers it all in memory, and then takes over the file of `old`.
    pub fn in_place_of(mut self, old: &Segment) -> Self {
        self.file.donor = Some(old.file_name());
        self
    }

    /// Adds a record as it is. It keeps the checksum that `delivery` was given when it arrived.
    pub fn copy(&mut self, record: &Record, delivery: &[u8]) -> io::Result<()> {
        self.push(record.first_offset, &entries_of(record), delivery, record.delivery_crc)
    }

    /// Adds a record with `delivery` in the place of its own.
    pub fn push_changed(&mut self, record: &Record, delivery: &[u8]) -> io::Result<()> {
        self.push(record.first_offset, &entries_of(record), delivery, crc32fast::hash(delivery))
    }

    /// Adds a record without a delivery.
    pub fn push_keys(&mut self, first_offset: u64, entries: &[Entry]) -> io::Result<()> {
        self.push(first_offset, entries, &[], crc32fast::hash(&[]))
    }

    fn push(&mut self, first_offset: u64, entries: &[Entry], delivery: &[u8], crc: u32) -> io::Result<()> {
        background::pace();
        // A record that holds only keys has no time of its own.
        let stand_in_us = self.file.segment.received.latest_us;
        let received_at_us = delivery.first_chunk().map_or(stand_in_us, |&bytes| i64::from_le_bytes(bytes));
        let encoded = Encoded { bytes: delivery, crc, received_at_us };
        match &mut self.packing {
            Packing::Frames(packer) => {
                let follows = first_offset == packer.first_offset + u64::from(packer.frame.event_count());
                if !follows || packer.frame.frame_bytes() >= FRAME_BYTES {
                    packer.end_frame(&mut self.file, self.received)?;
                    packer.first_offset = first_offset;
                }
                packer.frame.push(packer.salt, first_offset, entries, &encoded);
            }
            Packing::Blocks(builder) => {
                builder.push(first_offset, entries, &encoded)?;
                self.file.append(builder.output())?;
                builder.output().clear();
            }
        }
        self.received = self.received.union(TimeRange { earliest_us: received_at_us, latest_us: received_at_us });
        Ok(())
    }

    /// `None` if it has no records.
    pub fn finish(mut self) -> io::Result<Option<Segment>> {
        let mut segment = Segment { received: self.received, ..self.file.segment };
        match &mut self.packing {
            Packing::Frames(packer) => packer.end_frame(&mut self.file, self.received)?,
            Packing::Blocks(builder) => {
                segment.compacted = Some(builder.finish()?);
                self.file.append(builder.output())?;
            }
        }
        segment.bytes = self.file.finish()?;
        Ok((segment.bytes > 0).then_some(segment))
    }
}

fn entries_of(record: &Record) -> Vec<Entry> {
    record.entries_from(0).map(|(_, entry)| entry).collect()
}

struct FramePacker {
    salt: Salt,
    frame: FrameBuilder,
    /// That of the frame that is being filled.
    first_offset: u64,
}

impl FramePacker {
    fn end_frame(&mut self, file: &mut DraftFile, received: TimeRange) -> io::Result<()> {
        if self.frame.event_count() > 0 {
            let (_, bytes) = self.frame.finish(self.salt, self.first_offset, received, file.segment.running_ms);
            file.append(bytes)?;
            self.frame.clear();
        }
        Ok(())
    }
}
