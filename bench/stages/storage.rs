//! The index, frames, and reading. Each figure is for one key or one event.

use crate::discarding::Discarding;
use crate::fixture::{self, BATCH_EVENTS, TTL, USUAL_BYTES};
use criterion::Criterion;
use hooklog::commit::{Batch, Committer, Notice, Tuning};
use hooklog::dedup::{Filter, KeyTable, Rocks, Seen, Store};
use hooklog::event::{LineOptions, LoadedEvent, write_json_line};
use hooklog::log::{
    self, AlignedBuf, Clock, Disk, Event, Expiry, Folder, Position, ReadBlocks, Reader, Writer, WriterOptions,
};
use std::hint::black_box;
use std::io;
use std::ops::ControlFlow;
use std::sync::{Arc, OnceLock};
use std::time::Instant;
use tempfile::TempDir;

const INDEX_KEYS: u64 = 2_000_000;
/// As many as one flush has.
const FILE_KEYS: u64 = 200_000;
const READ_EVENTS: u64 = 5000;

pub fn scratch() -> (TempDir, Folder) {
    let scratch = tempfile::tempdir_in("/var/tmp").unwrap();
    let folder = Folder::of_log(scratch.path());
    folder.create().unwrap();
    (scratch, folder)
}

pub fn empty_log(disk: &Arc<dyn Disk>) -> Writer {
    let options = WriterOptions::new(256 << 20);
    Writer::new(disk.clone(), log::recover(disk, log::random_id()).unwrap(), options)
}

/// Times `work`, which does `count` things at once, as that many iterations.
pub fn bench_each(criterion: &mut Criterion, name: &str, count: u64, mut work: impl FnMut()) {
    criterion.bench_function(name, |bencher| {
        bencher.iter_custom(|iterations| {
            let rounds = iterations.div_ceil(count);
            let started = Instant::now();
            (0..rounds).for_each(|_| work());
            started.elapsed().mul_f64(iterations as f64 / (rounds * count) as f64)
        });
    });
}

pub fn index(criterion: &mut Criterion) {
    let ((scratch, _), clock) = (scratch(), Clock::resume(0));
    let mut store = Rocks::in_data_dir(scratch.path(), clock);
    let expiry = Expiry::after(clock.now(), TTL);
    store.open().unwrap();
    let pairs = Vec::from_iter((0..2 * INDEX_KEYS).map(|offset| (fixture::key(offset), Seen { offset, expiry })));
    let (stored, absent) = pairs.split_at(INDEX_KEYS as usize);
    let ingest = |pairs: &[_]| {
        let mut sorted = Vec::from(pairs);
        sorted.sort_unstable_by_key(|&(key, _)| key);
        store.ingest(&sorted, Position::default()).unwrap();
    };
    stored.chunks(FILE_KEYS as usize).for_each(ingest);

    let filter = Filter::with_capacity(100_000_000);
    let mut keys = absent.iter().cycle();
    criterion.bench_function("index/filter for 100 million", |bencher| {
        bencher.iter(|| filter.may_contain(keys.next().unwrap().0));
    });
    for (name, pairs, is_stored) in [("index/lookup, stored", stored, true), ("index/lookup, absent", absent, false)] {
        let mut rounds = pairs.chunks(BATCH_EVENTS as usize).cycle();
        bench_each(criterion, name, BATCH_EVENTS, || {
            let keys = Vec::from_iter(rounds.next().unwrap().iter().map(|&(key, _)| key));
            assert!(store.get(&keys).unwrap().iter().all(|seen| seen.is_some() == is_stored));
        });
    }
    let mut files = absent.chunks(FILE_KEYS as usize).cycle();
    bench_each(criterion, "index/sort and ingest", FILE_KEYS, || ingest(files.next().unwrap()));
}

pub fn frames(criterion: &mut Criterion) {
    let body = fixture::event(USUAL_BYTES);
    let mut batch = Batch::default();
    bench_each(criterion, "frame/encode and checksum", BATCH_EVENTS, || {
        batch.clear();
        fixture::fill(&mut batch, 0, &body);
    });

    let (_scratch, folder) = scratch();
    let mut writer = empty_log(&(Arc::new(Discarding(folder)) as _));
    let delivery = log::Encoded { bytes: body.as_bytes(), crc: 0, received_at_us: 0 };
    let mut staged = writer.next_frame();
    let mut written = None;
    bench_each(criterion, "frame/assemble", BATCH_EVENTS, || {
        (0..BATCH_EVENTS).for_each(|_| staged.push(&[log::Entry::default()], &delivery));
        let frame = staged.take(written.take());
        writer.write(written.insert(frame), 0).unwrap();
    });
}

/// One segment, in memory.
struct Loaded<'a>(&'a [u8]);

impl ReadBlocks for Loaded<'_> {
    async fn read_blocks(&self, _: &str, position: u64, mut buffer: AlignedBuf) -> io::Result<AlignedBuf> {
        let rest = &self.0[position as usize..];
        let length = buffer.len().min(rest.len());
        buffer.set_len(length);
        buffer.copy_from_slice(&rest[..length]);
        Ok(buffer)
    }
}

pub fn reading(criterion: &mut Criterion) {
    let ((_scratch, folder), body, now) = (scratch(), fixture::event(USUAL_BYTES), Clock::resume(0).now());
    let disk: Arc<dyn Disk> = Arc::new(folder);
    let mut writer = empty_log(&disk);
    let mut committer = Committer::new(&writer, 0, KeyTable::default(), Tuning::default());
    committer.handle_notice(Notice::Filter(Filter::with_capacity(1).into()), now);
    for first in (0..READ_EVENTS).step_by(BATCH_EVENTS as usize) {
        let mut batch = Batch::default();
        fixture::fill(&mut batch, first, &body);
        committer.handle_batch(batch, now);
        committer.write_now(&mut writer, now);
    }
    let view = writer.view();
    let segment = disk.read(&view.active.unwrap().file_name()).unwrap();

    let mut bench = |name: &str, visit: &mut dyn FnMut(Event)| {
        bench_each(criterion, name, READ_EVENTS, || {
            let mut reader = Reader::new(Loaded(&segment), 1);
            while reader.next_offset() <= READ_EVENTS {
                let advanced = reader.advance(&view, |event| {
                    visit(event);
                    ControlFlow::Continue(())
                });
                pollster::block_on(advanced).unwrap();
            }
        });
    };
    bench("read/check and decode", &mut |event| _ = black_box(event));
    let mut line = Vec::new();
    let options =
        LineOptions { ordering_keys: &Default::default(), with_body: true, with_headers: true, with_url_query: true };
    bench("read/as a JSON line", &mut |event| {
        line.clear();
        write_json_line(&LoadedEvent::new(event, &OnceLock::new()), options, &mut line);
    });
}
