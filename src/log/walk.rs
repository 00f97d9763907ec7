//! Goes through every byte of one segment, of either kind, and tells what is intact from what is not.

use super::aligned::is_blank;
use super::compacted::section::{SectionDecoder, SectionHeader, SectionKind};
use super::disk::is_bad_sector;
use super::frame::{FrameHeader, Salt};
use super::record::Record;
use super::scan::Scanner;
use super::{AlignedBuf, BLOCK_BYTES, Disk, Lost, Manifest, ReadBlocks, Segment};
use crate::background;
use pollster::block_on;
use std::io;
use std::ops::Range;
use std::sync::Arc;

/// One frame or section, or the damage up to the next. A segment's stretches have all of its bytes between them.
pub(super) struct Stretch<'a> {
    pub position: u64,
    /// As they are in the file.
    pub bytes: &'a [u8],
    pub header: Header,
    /// Those with an intact head, each with its delivery if that is intact too.
    pub records: Vec<(Record<'a>, Option<&'a [u8]>)>,
    /// Whether every byte is as it was written.
    pub is_sound: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Header {
    Frame(FrameHeader),
    Section(SectionHeader),
    Damaged,
}

/// What is wrong with one segment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    pub segment: Segment,
    /// Frames or sections that are not as they were written.
    pub bytes: Vec<Range<u64>>,
    /// Where the file ends, if that is too soon; 0 if it is missing.
    pub cut_at: Option<u64>,
    /// Events that cannot be read. There are none if only a frame's header, padding or an index was hit.
    pub offsets: Vec<Lost>,
}

impl<'a> Stretch<'a> {
    /// The records that are whole, each with its delivery.
    pub fn intact_records(&self) -> impl Iterator<Item = (&Record<'a>, &'a [u8])> {
        self.records.iter().filter_map(|(record, delivery)| Some((record, (*delivery)?)))
    }
}

pub(super) fn walk(
    disk: &Arc<dyn Disk>,
    manifest: &Manifest,
    segment: &Segment,
    mut visit: impl FnMut(&Stretch) -> io::Result<()>,
) -> io::Result<Option<Damage>> {
    let salt = manifest.salt(segment.epoch);
    let mut scanner = Scanner::new(Salvage(disk.clone()));
    scanner.open(segment.file_name(), salt, segment.bytes);
    let mut decoder = SectionDecoder::default();
    let mut damage = Damage { segment: *segment, bytes: Vec::new(), cut_at: None, offsets: Vec::new() };
    let mut position = 0;
    let mut next_offset = segment.first_offset;
    let mut unread = Vec::new();
    while position < segment.bytes && damage.cut_at.is_none() {
        let part = match segment.compacted {
            Some(_) => read_section(&mut scanner, &mut decoder, salt, position..segment.bytes)?,
            None => read_frame(&mut scanner, salt, position)?,
        };
        let mut records = Vec::new();
        let mut intact_bytes = 0;
        for record in Record::find_all(salt.record_mark(), part.records) {
            if record.first_offset < next_offset || record.next_offset() > segment.next_offset {
                continue;
            }
            background::pace();
            let delivery = record.delivery();
            if delivery.is_some() {
                unread.extend(Some(next_offset..record.first_offset).filter(|gap| !gap.is_empty()));
                next_offset = record.next_offset();
                intact_bytes += record.encoded_bytes();
            }
            records.push((record, delivery));
        }
        let is_sound = part.sound_record_bytes == Some(intact_bytes);

        let reached = position + part.bytes.len() as u64;
        damage.cut_at = (reached < part.end).then_some(reached);
        match damage.bytes.last_mut() {
            _ if is_sound || part.bytes.is_empty() => {}
            Some(last) if last.end == position => last.end = reached,
            _ => damage.bytes.push(position..reached),
        }
        visit(&Stretch { position, bytes: part.bytes, header: part.header, records, is_sound })?;
        position = part.end;
    }
    unread.push(next_offset..segment.next_offset);
    let unread = unread.into_iter().flat_map(|offsets| manifest.not_lost(offsets));
    damage.offsets = unread.map(|offsets| Lost { first: offsets.start, last: offsets.end - 1 }).collect();
    Ok((damage.cut_at.is_some() || !damage.bytes.is_empty() || !damage.offsets.is_empty()).then_some(damage))
}

/// A stretch whose records have not been checked yet.
struct Part<'a> {
    /// Where it should end. `bytes` ends sooner if the file does.
    end: u64,
    bytes: &'a [u8],
    header: Header,
    records: &'a [u8],
    /// How many bytes of records it should have; `None` if something else about it is damaged.
    sound_record_bytes: Option<usize>,
}

fn read_frame(scanner: &mut Scanner<Salvage>, salt: Salt, position: u64) -> io::Result<Part<'_>> {
    let end = block_on(scanner.stretch_end(position))?;
    let bytes = block_on(scanner.load(position, end))?;
    let header = FrameHeader::decode(bytes).filter(|header| header.salt == salt);
    let well_padded = header.filter(|header| bytes.get(header.records_end()..).is_some_and(is_blank));
    Ok(Part {
        end,
        bytes,
        header: header.map_or(Header::Damaged, Header::Frame),
        records: bytes,
        sound_record_bytes: well_padded.map(|header| header.records_length as usize),
    })
}

/// Reads the first section of `rest`, which is the rest of the segment.
fn read_section<'a>(
    scanner: &'a mut Scanner<Salvage>,
    decoder: &'a mut SectionDecoder,
    salt: Salt,
    rest: Range<u64>,
) -> io::Result<Part<'a>> {
    let header = match block_on(scanner.find_section(salt, rest.start))? {
        Some((start, header)) if start == rest.start => header,
        later => {
            let end = later.map_or(rest.end, |(start, _)| start);
            let bytes = block_on(scanner.load_unaligned(rest.start..end))?;
            return Ok(Part { end, bytes, header: Header::Damaged, records: &[], sound_record_bytes: None });
        }
    };
    let kind = header.label.kind;
    let section_end = rest.start + header.section_bytes();
    // The padding counts as part of the directory.
    let end = if kind == SectionKind::Directory { rest.end } else { section_end.min(rest.end) };
    let bytes = block_on(scanner.load_unaligned(rest.start..end))?;
    let content = decoder.decode(bytes);
    let records = content.filter(|_| kind == SectionKind::Block).unwrap_or_default();
    let is_sound = content.is_some()
        && is_blank(&bytes[header.section_bytes() as usize..])
        && (kind == SectionKind::Directory || end < rest.end);
    let sound_record_bytes = is_sound.then_some(records.len());
    Ok(Part { end, bytes, header: Header::Section(header), records, sound_record_bytes })
}

/// Reads a missing file as an empty one, and a bad sector's block as zeroes.
pub(super) struct Salvage(pub Arc<dyn Disk>);

impl ReadBlocks for Salvage {
    /// Upkeep reads beside a running server, whose writes wait behind a larger read.
    const READ_BYTES: u64 = 512 << 10;

    async fn read_blocks(&self, name: &str, position: u64, mut buffer: AlignedBuf) -> io::Result<AlignedBuf> {
        let wanted = buffer.len();
        match self.0.read_at(name, position, &mut buffer) {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::NotFound => buffer.set_len(0),
            Err(_) => {
                let end = self.0.length(name)?.min(position + wanted as u64);
                let mut block = AlignedBuf::default();
                buffer.set_len(0);
                for position in (position..end).step_by(BLOCK_BYTES) {
                    block.set_len(BLOCK_BYTES);
                    match self.0.read_at(name, position, &mut block) {
                        Err(error) if is_bad_sector(&error) => block.fill(0),
                        result => result?,
                    }
                    buffer.grow(block.len()).copy_from_slice(&block);
                }
            }
        }
        Ok(buffer)
    }
}
