//! Keeping the index true to the log, in the cases that the seeded runs leave out.

use crate::rig::Rig;
use crate::simulate::store::FakeStore;
use hooklog::dedup::{Filter, FilterLimits, Index, IndexFlush, Indexer, KeyTable, Seen};
use hooklog::log::{Disk, Expiry, Key, Moment, Position};
use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

/// Starts on `store`, flushes the newest keys, and tells which of the events it then knows.
fn known_after_start(rig: &Rig, store: &FakeStore) -> Vec<u64> {
    let (index, keys) = open(rig, store);
    let flush = IndexFlush { keys, position: rig.view().end() };
    Indexer::new(index, FilterLimits::new(0)).ingest(&flush, &|| (rig.view(), Moment::default())).unwrap();
    known(rig, store)
}

fn open(rig: &Rig, store: &FakeStore) -> (Arc<Index>, KeyTable) {
    let (index, keys) =
        Index::open(Box::new(store.clone()), rig.disk.shared(), &rig.view(), Moment::default()).unwrap();
    (Arc::new(index), keys)
}

fn known(rig: &Rig, store: &FakeStore) -> Vec<u64> {
    let is_known = |offset: &u64| store.state().content.keys.contains_key(&Key::of_id("s", &offset.to_string()));
    (1..=rig.view().durable_offset()).filter(is_known).collect()
}

#[test]
fn a_segment_that_is_restored_gets_its_keys_back() {
    let mut rig = Rig::with_events(7);
    let store = FakeStore::new(&rig.disk);
    let file = rig.file_of(4);
    let files = rig.files();
    rig.disk.remove(&file).unwrap();
    assert_eq!(known_after_start(&rig, &store), [1, 2, 3, 7]);
    rig.disk.write(&file, &files[&file]).unwrap();
    rig.append(1);
    assert_eq!(known_after_start(&rig, &store), [1, 2, 3, 4, 5, 6, 7, 8]);
    assert!(open(&rig, &store).1.is_empty(), "the next start reads it all again");
}

#[test]
fn a_rebuild_follows_a_segment_that_is_pruned_under_it() {
    let mut rig = Rig::with_events(7);
    let store = FakeStore::new(&rig.disk);
    let ((index, _), stale) = (open(&rig, &store), Cell::new(Some(rig.view())));
    rig.upkeep.prune_oldest(u64::MAX).unwrap();
    store.state().is_damaged = true;
    let log = || (stale.take().unwrap_or_else(|| rig.view()), Moment::default());
    index.with_store(&log, |store| store.get(&[])).unwrap();
    assert_eq!(known(&rig, &store), [1, 2, 3, 4, 5, 6, 7]);
}

#[test]
fn a_deleted_store_is_never_taken_for_whole_wherever_its_mending_fails() {
    for failing_operation in 1..20 {
        let rig = Rig::with_events(2);
        let store = FakeStore::new(&rig.disk);
        known_after_start(&rig, &store);
        let (index, _) = open(&rig, &store);
        let look_up =
            || index.with_store(&|| (rig.view(), Moment::default()), |store| store.get(&[Key::of_id("s", "1")]));
        store.state().is_deleted = true;
        rig.disk.state().crash_in = Some(failing_operation);
        let _ = look_up();
        rig.disk.state().crash_in = None;
        rig.disk.state().crashed = false;
        assert!(look_up().unwrap()[0].is_some(), "after operation {failing_operation} failed");
    }
}

#[test]
fn a_late_flush_does_not_hide_how_far_a_rebuild_got() {
    let mut rig = Rig::with_events(2);
    let store = FakeStore::new(&rig.disk);
    let ((index, keys), position) = (open(&rig, &store), rig.view().end());
    rig.append(3);
    store.state().is_damaged = true;
    Indexer::new(index, FilterLimits::new(0))
        .ingest(&IndexFlush { keys, position }, &|| (rig.view(), Moment::default()))
        .unwrap();
    assert_eq!(store.state().content.position, rig.view().end());
}

fn numbered_keys(source: &str, numbers: Range<u64>) -> impl Iterator<Item = Key> {
    numbers.map(move |number| Key::of_id(source, &number.to_string()))
}

/// Flushes `count` keys, a thousand at a time, and builds whatever is due after each flush. Returns the last filter, and
/// how many steps of building that took in all.
fn grow_index(limits: FilterLimits, count: u64) -> (Arc<Filter>, u64) {
    let rig = Rig::with_events(0);
    let log = || (rig.view(), Moment::default());
    let mut indexer = Indexer::new(open(&rig, &FakeStore::new(&rig.disk)).0, limits);
    let mut filter = None;
    let mut steps = 0;
    for offset in (1000..=count).step_by(1000) {
        let seen = Seen { offset, expiry: Expiry::default() };
        let keys = numbered_keys("held", offset - 1000..offset).map(|key| (key, seen)).collect();
        indexer.ingest(&IndexFlush { keys, position: Position { offset, ..Position::default() } }, &log).unwrap();
        while indexer.needs_filter() {
            steps += 1;
            assert!(steps < 1000, "the filter is rebuilt for ever");
            filter = indexer.build_filter(&log).unwrap().or(filter);
            assert!(filter.as_ref().is_none_or(|filter| filter.bytes() <= limits.max_bytes));
        }
    }
    let filter = filter.unwrap();
    assert!(numbered_keys("held", 0..count).all(|key| filter.may_contain(key)));
    (filter, steps)
}

fn passing_share(filter: &Filter) -> f64 {
    numbered_keys("new", 0..10_000).filter(|&key| filter.may_contain(key)).count() as f64 / 10_000.0
}

/// The fake store says that it has no keys, as RocksDB may after many have expired.
#[test]
fn the_filter_fits_the_keys_whatever_the_store_estimates() {
    let limits = FilterLimits { max_bytes: 1 << 20, min_keys: 100, parts: 2, keys_per_step: 1000 };
    let (filter, steps) = grow_index(limits, 12_000);
    assert!(passing_share(&filter) < 0.005, "{}", passing_share(&filter));
    assert!(filter.bytes() < 12_000 * 3 && steps < 60, "{} bytes, {steps} steps", filter.bytes());
}

#[test]
fn past_its_budget_the_filter_passes_more_keys_and_takes_no_more_memory() {
    let limits = FilterLimits { max_bytes: 9000, min_keys: 100, parts: 2, keys_per_step: 1000 };
    let (filter, steps) = grow_index(limits, 12_000);
    assert!((0.05..0.25).contains(&passing_share(&filter)), "{}", passing_share(&filter));
    assert!(steps < 60, "{steps} steps");
}
