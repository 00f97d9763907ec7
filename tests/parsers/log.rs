//! The input is a log to write and damage to do to it: flags, a count of faults, five bytes for each, then the bodies.

use fastrand::Rng;
use hooklog::log::{self, AlignedBuf, BLOCK_BYTES, Delivery, Disk, DiskFile, Encoded, Entry, Item, Key, Progress};
use hooklog::log::{ReadError, Reader, Space, View, Writer, WriterOptions};
use std::collections::BTreeMap;
use std::io;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

const SEGMENT_BYTES: u64 = 6 * BLOCK_BYTES as u64;
const MAX_BODIES: usize = 12;

pub fn check(input: &[u8]) {
    if let Some(delivery) = Delivery::decode(input) {
        _ = (delivery.header_pairs().count(), delivery.item(0));
        let mut again = Vec::new();
        delivery.encode(&mut again);
        assert_eq!(Delivery::decode(&again), Some(delivery));
    }
    let &[flags, faults, ref rest @ ..] = input else { return };
    let Some((faults, bodies)) = rest.split_at_checked(usize::from(faults % 4) * 5) else { return };
    let is_closed = flags & 1 == 0;
    let memory = Memory::default();
    let disk: Arc<dyn Disk> = Arc::new(memory.clone());
    // A body's first byte says how often it is repeated, so that short inputs give frames of several blocks.
    let long = |body: &[u8]| body.repeat(body.first().map_or(0, |&times| usize::from(times) / 4 + 1));
    let bodies = Vec::from_iter(bodies.splitn(MAX_BODIES, |&byte| byte == b'\n').map(long));
    write(&disk, &bodies, is_closed);
    faults.chunks_exact(5).for_each(|fault| memory.damage(fault));

    let Ok(recovered) = log::recover(&disk, 1) else { return assert!(!faults.is_empty()) };
    let view = recovered.view();
    // Only a clean stop records the end. Without it, a last write that has vanished leaves no trace.
    assert!(view.durable_offset() == bodies.len() as u64 || !(is_closed || faults.is_empty()));
    for from in [1, u64::from(flags / 2) % bodies.len() as u64 + 1] {
        let damaged = read(&disk, &view, from, &bodies);
        assert!(damaged == 0 || !faults.is_empty());
    }
}

fn write(disk: &Arc<dyn Disk>, bodies: &[Vec<u8>], closes: bool) {
    let options = WriterOptions { random: Box::new(|| 0x1234_5678_9abc_def0), ..WriterOptions::new(SEGMENT_BYTES) };
    let mut writer = Writer::new(disk.clone(), log::recover(disk, 0x0fed_cba9_8765_4321).unwrap(), options);
    let mut frame = writer.next_frame();
    for (offset, body) in (1..).zip(bodies) {
        let mut items = Vec::new();
        let mut bytes = Vec::new();
        log::encode_item(&Item { id: Some("id"), body: 0..body.len(), redacted: false }, &mut items);
        delivery(&items, body).encode(&mut bytes);
        frame.push(&[entry(offset)], &Encoded { bytes: &bytes, crc: crc32fast::hash(&bytes), received_at_us: 1 });
        if body.len() % 2 == 0 {
            writer.write(&mut frame.take(None), 0).unwrap();
        }
    }
    writer.write(&mut frame.take(None), 0).unwrap();
    if closes {
        writer.close(0).unwrap();
    }
}

/// Every offset must come with its own bytes, or be named in an error. Gives the number of errors.
fn read(disk: &Arc<dyn Disk>, view: &View, from: u64, bodies: &[Vec<u8>]) -> usize {
    let mut reader = Reader::new(disk.clone(), from);
    let mut expected = from;
    let mut errors = 0;
    while expected <= view.durable_offset() {
        let before = expected;
        let progress = pollster::block_on(reader.advance(view, |event| {
            let ((stored, item), body) = (event.content.unwrap(), &bodies[expected as usize - 1]);
            assert_eq!((event.offset, event.entry), (expected, entry(expected)));
            assert_eq!((stored, item.id, item.body), (delivery(stored.items, body), Some("id"), 0..body.len()));
            expected += 1;
            ControlFlow::Continue(())
        }));
        match progress {
            Ok(Progress::Advanced) => {}
            Err(ReadError::Damaged { first, last, .. }) if first == expected => {
                (expected, errors) = (last + 1, errors + 1);
                reader.seek(expected);
            }
            other => panic!("{other:?} at offset {expected}"),
        }
        assert!(expected > before);
    }
    errors
}

fn entry(offset: u64) -> Entry {
    Entry { key: Some(Key::of_id("source", &offset.to_string())), repeat_of: Some(offset), ..Entry::default() }
}

fn delivery<'a>(items: &'a [u8], body: &'a [u8]) -> Delivery<'a> {
    Delivery {
        received_at_us: 1,
        peer: [192, 0, 2, 1].into(),
        source: "source",
        provider: "provider",
        verified_by: "secret",
        type_locator: "/type",
        method: "POST",
        target: "/",
        headers: b"a:b\n",
        items,
        body,
    }
}

pub fn example(rng: &mut Rng) -> Vec<u8> {
    let mut input = Vec::from_iter((0..rng.usize(20..400)).map(|_| if rng.u8(..40) == 0 { b'\n' } else { rng.u8(..) }));
    if rng.u8(..10) == 0 {
        delivery(&input.split_off(10), &std::mem::take(&mut input)).encode(&mut input);
    }
    input
}

#[derive(Clone, Default)]
struct Memory(Arc<Mutex<BTreeMap<String, Vec<u8>>>>);

impl Memory {
    fn damage(&self, fault: &[u8]) {
        let [kind, file, block, at, value] = [0, 1, 2, 3, 4].map(|index| usize::from(fault[index]));
        let mut files = self.0.lock().unwrap();
        let file = file % files.len();
        let bytes = files.values_mut().nth(file).unwrap();
        let blocks = bytes.len().div_ceil(BLOCK_BYTES).max(1);
        let start = block % blocks * BLOCK_BYTES;
        let other = value % blocks * BLOCK_BYTES;
        let length = BLOCK_BYTES.min(bytes.len() - start.max(other));
        match kind % 4 {
            0 => bytes.iter_mut().skip(start + at + (kind / 32) * 256).take(1).for_each(|byte| *byte ^= value as u8),
            1 => bytes.iter_mut().skip(start + at).take(value * 32).for_each(|byte| *byte = 0),
            2 => bytes.copy_within(other..other + length, start),
            _ => bytes.truncate(start + at),
        }
    }

    fn with_file<T>(&self, name: &str, use_file: impl FnOnce(&mut Vec<u8>) -> T) -> io::Result<T> {
        self.0.lock().unwrap().get_mut(name).map(use_file).ok_or(io::ErrorKind::NotFound.into())
    }
}

impl Disk for Memory {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.0.lock().unwrap().keys().cloned().collect())
    }

    fn length(&self, name: &str) -> io::Result<u64> {
        self.with_file(name, |bytes| bytes.len() as u64)
    }

    fn space(&self) -> io::Result<Space> {
        Ok(Space { available_bytes: 1 << 40, total_bytes: 1 << 40 })
    }

    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        self.with_file(name, |bytes| bytes.clone())
    }

    fn read_at(&self, name: &str, position: u64, buffer: &mut AlignedBuf) -> io::Result<()> {
        self.with_file(name, |bytes| {
            let rest = bytes.get(position as usize..).unwrap_or_default();
            let length = rest.len().min(buffer.len());
            buffer.set_len(length);
            buffer.copy_from_slice(&rest[..length]);
        })
    }

    fn write(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        self.0.lock().unwrap().insert(name.into(), bytes.into());
        Ok(())
    }

    fn write_at(&self, name: &str, position: u64, blocks: &[u8]) -> io::Result<()> {
        self.with_file(name, |bytes| {
            let end = position as usize + blocks.len();
            bytes.resize(bytes.len().max(end), 0);
            bytes[position as usize..end].copy_from_slice(blocks);
        })
    }

    fn allocate(&self, name: &str, bytes: u64) -> io::Result<Box<dyn DiskFile>> {
        self.write(name, &vec![0; bytes as usize])?;
        Ok(Box::new(MemoryFile(self.clone(), name.into())))
    }

    fn reopen(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(MemoryFile(self.clone(), name.into())))
    }

    fn truncate(&self, name: &str, length: u64) -> io::Result<()> {
        self.with_file(name, |bytes| bytes.truncate(length as usize))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.write(to, &self.read(from)?).and_then(|()| self.remove(from))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.0.lock().unwrap().remove(name).map(drop).ok_or(io::ErrorKind::NotFound.into())
    }

    fn overwrite(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        self.write(name, bytes)
    }

    fn shred(&self, name: &str) -> io::Result<()> {
        self.remove(name)
    }

    fn sync(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn sync_folder(&self) -> io::Result<()> {
        Ok(())
    }
}

struct MemoryFile(Memory, String);

impl DiskFile for MemoryFile {
    fn write_durably(&mut self, position: u64, blocks: &[u8]) -> io::Result<()> {
        self.0.with_file(&self.1, |bytes| bytes[position as usize..][..blocks.len()].copy_from_slice(blocks))
    }
}
