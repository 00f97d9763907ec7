//! The index on RocksDB. Keys arrive only as sorted files, so there is no memtable to flush and no WAL.
//!
//! ```text
//! key [16]           ->  offset u64 | wall_expiry u32 | running_expiry u32
//! "position of v1"   ->  epoch u64 | offset u64
//! ```

use super::{Interrupt, Seen, Store, StoreError, StoreSize};
use crate::background;
use crate::log::{Clock, Epoch, Expiry, Key, Moment, Position};
use bytes::{Buf, BufMut};
use parking_lot::Mutex;
use rocksdb::compaction_filter::{CompactionFilter, Decision};
use rocksdb::compaction_filter_factory::{CompactionFilterContext, CompactionFilterFactory};
use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, BottommostLevelCompaction, Cache, CompactOptions, DB, DBCompactionStyle,
    DBCompressionType, ErrorKind, IngestExternalFileOptions, LogLevel, Options, ReadOptions, SstFileWriter,
    UniversalCompactOptions, WaitForCompactOptions, properties,
};
use std::ffi::CStr;
use std::io;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

const FOLDER_NAME: &str = "index";
/// Its length sets it apart from every event's key.
const POSITION_KEY: &[u8] = b"position of v1";
const DRAFT_NAME: &str = "incoming.tmp";
const CACHE_BYTES: usize = 32 << 20;
/// How long an expired key's space stays in use at most, while the server runs.
const COMPACT_EVERY_SECONDS: u64 = 24 * 3600;

/// The [`Store`] of a real server, in the data folder's `index/`.
pub struct Rocks {
    folder: PathBuf,
    options: Options,
    db: Option<Arc<DB>>,
    /// The same database, for an [`Interrupt`].
    interruptible: Arc<Mutex<Weak<DB>>>,
}

impl Rocks {
    pub fn in_data_dir(data_dir: &Path, clock: Clock) -> Self {
        Self { folder: data_dir.join(FOLDER_NAME), options: options(clock), db: None, interruptible: Arc::default() }
    }

    /// The position that the index covers and what it has of `keys`, without changing or locking it.
    pub fn peek(data_dir: &Path, keys: &[Key]) -> Result<(Position, Vec<Option<Seen>>), StoreError> {
        let mut rocks = Self::in_data_dir(data_dir, Clock::resume(0));
        rocks.options.create_if_missing(false);
        rocks.db = Some(DB::open_for_read_only(&rocks.options, &rocks.folder, false)?.into());
        Ok((rocks.position()?, rocks.get(keys)?))
    }

    /// Durably, so that the next start rebuilds it. No server may run.
    pub fn remove_from(data_dir: &Path) -> io::Result<()> {
        remove_folder(&data_dir.join(FOLDER_NAME))?;
        std::fs::File::open(data_dir)?.sync_all()
    }

    /// Waits until no compaction is running or due.
    pub fn settle(&self) -> Result<(), StoreError> {
        Ok(self.db()?.wait_for_compact(&WaitForCompactOptions::default())?)
    }

    fn db(&self) -> Result<&DB, StoreError> {
        self.db.as_deref().ok_or_else(|| StoreError::Failed("it is not open".into()))
    }
}

/// RocksDB refuses a folder that has lost any of its files, so a crash in here leads to another reset.
fn remove_folder(folder: &Path) -> io::Result<()> {
    match std::fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

fn options(clock: Clock) -> Options {
    let mut table = BlockBasedOptions::default();
    table.set_bloom_filter(10.0, false);
    // Partitions that live in the cache keep memory flat however many keys there are.
    table.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
    table.set_partition_filters(true);
    // Most entries of the index then hold only their difference from the one before, which makes it 2.5 times smaller.
    table.set_index_block_restart_interval(16);
    table.set_cache_index_and_filter_blocks(true);
    table.set_block_cache(&Cache::new_lru_cache(CACHE_BYTES));

    // A lookup asks every sorted run. This keeps about 7 of them, and rewrites each of 300 million keys 4 or 5 times.
    let mut universal = UniversalCompactOptions::default();
    universal.set_size_ratio(50);
    universal.set_min_merge_width(4);
    universal.set_max_size_amplification_percent(1000);

    let mut options = Options::default();
    options.create_if_missing(true);
    options.set_block_based_table_factory(&table);
    options.set_compression_type(DBCompressionType::None);
    options.set_compaction_style(DBCompactionStyle::Universal);
    options.set_universal_compaction_options(&universal);
    options.set_level_zero_file_num_compaction_trigger(12);
    // Merging the largest runs takes minutes. If 24 runs pile up meanwhile, a second thread merges the new ones.
    options.set_max_background_jobs(3);
    options.set_level_zero_slowdown_writes_trigger(200);
    options.set_level_zero_stop_writes_trigger(400);
    options.set_target_file_size_base(256 << 20);
    options.set_compaction_filter_factory(DropExpiredFactory(clock));
    options.set_periodic_compaction_seconds(COMPACT_EVERY_SECONDS);
    // Trickled out, a large file does not hold up the log's synced writes.
    options.set_bytes_per_sync(1 << 20);
    // The default holds 4 MiB for a file that stays small.
    options.set_manifest_preallocation_size(16 << 10);
    options.set_log_level(LogLevel::Warn);
    options.set_keep_log_file_num(2);
    options.set_max_log_file_size(1 << 20);
    options.set_stats_dump_period_sec(0);
    options
}

impl Store for Rocks {
    fn open(&mut self) -> Result<(), StoreError> {
        self.close();
        // Opening writes a little. On a full disk the keys can still be read, and the next ingest opens it again.
        let db = DB::open(&self.options, &self.folder).or_else(|error| match error.kind() {
            ErrorKind::IOError => DB::open_for_read_only(&self.options, &self.folder, false).map_err(|_| error),
            _ => Err(error),
        });
        *self.interruptible.lock() = Arc::downgrade(self.db.insert(db?.into()));
        Ok(())
    }

    fn close(&mut self) {
        self.db = None;
    }

    fn interrupter(&self) -> Interrupt {
        let db = self.interruptible.clone();
        Box::new(move || {
            if let Some(db) = db.lock().upgrade() {
                db.cancel_all_background_work(false);
            }
        })
    }

    fn reset(&mut self) -> Result<(), StoreError> {
        self.close();
        remove_folder(&self.folder).map_err(|error| StoreError::Failed(error.to_string()))?;
        self.open()
    }

    fn position(&self) -> Result<Position, StoreError> {
        let Some(value) = self.db()?.get_pinned(POSITION_KEY)? else { return Ok(Position::default()) };
        let mut value = &checked_value(&value)?[..];
        Ok(Position { epoch: Epoch(value.get_u64_le()), offset: value.get_u64_le() })
    }

    fn get(&self, keys: &[Key]) -> Result<Vec<Option<Seen>>, StoreError> {
        let db = self.db()?;
        let get = |key: &Key| db.get_pinned(key.to_bytes())?.map(|value| checked_value(&value).map(decode)).transpose();
        keys.iter().map(get).collect()
    }

    fn ingest(&self, sorted: &[(Key, Seen)], position: Position) -> Result<(), StoreError> {
        // A crash can leave the draft as a second name of a live file, which writing to it would destroy.
        let draft = self.folder.join(DRAFT_NAME);
        let _ = std::fs::remove_file(&draft);

        let mut file = SstFileWriter::create(&self.options);
        file.open(&draft)?;
        let (before, after) = sorted.split_at(sorted.partition_point(|(key, _)| &key.to_bytes()[..] < POSITION_KEY));
        put_all(&mut file, before)?;
        file.put(POSITION_KEY, [position.epoch.0.to_le_bytes(), position.offset.to_le_bytes()].as_flattened())?;
        put_all(&mut file, after)?;
        file.finish()?;

        let mut how = IngestExternalFileOptions::default();
        how.set_move_files(true);
        Ok(self.db()?.ingest_external_file_opts(&how, vec![&draft])?)
    }

    fn scan(&self, range: RangeInclusive<u128>, count: usize) -> Result<Vec<Key>, StoreError> {
        let mut how = ReadOptions::default();
        how.fill_cache(false);
        // With a byte more it sorts just after the last key. Without a bound, deleted keys past it would be walked.
        how.set_iterate_upper_bound([&range.end().to_be_bytes()[..], &[0]].concat());
        let mut cursor = self.db()?.raw_iterator_opt(how);
        let mut keys = Vec::new();
        cursor.seek(range.start().to_be_bytes());
        while let Some(bytes) = cursor.key().filter(|_| keys.len() < count) {
            keys.extend(bytes.try_into().ok().and_then(Key::from_bytes));
            cursor.next();
            background::pace_key();
        }
        cursor.status()?;
        Ok(keys)
    }

    fn compact(&self) -> Result<(), StoreError> {
        let mut how = CompactOptions::default();
        how.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
        self.db()?.compact_range_opt(None::<&[u8]>, None::<&[u8]>, &how);
        Ok(())
    }

    fn size(&self) -> StoreSize {
        let property = |name| self.db.as_ref().and_then(|db| db.property_int_value(name).ok()?).unwrap_or(0);
        StoreSize {
            keys: property(properties::ESTIMATE_NUM_KEYS).saturating_sub(1),
            bytes: property(properties::TOTAL_SST_FILES_SIZE),
        }
    }
}

fn put_all(file: &mut SstFileWriter, pairs: &[(Key, Seen)]) -> Result<(), rocksdb::Error> {
    for (key, seen) in pairs {
        file.put(key.to_bytes(), encode(seen))?;
        background::pace_key();
    }
    Ok(())
}

fn encode(seen: &Seen) -> [u8; 16] {
    let mut value = [0; 16];
    let mut rest = &mut value[..];
    rest.put_u64_le(seen.offset);
    rest.put_u32_le(seen.expiry.wall_seconds);
    rest.put_u32_le(seen.expiry.running_seconds);
    value
}

fn decode(value: &[u8; 16]) -> Seen {
    let mut rest = &value[..];
    let offset = rest.get_u64_le();
    Seen { offset, expiry: Expiry { wall_seconds: rest.get_u32_le(), running_seconds: rest.get_u32_le() } }
}

fn checked_value(value: &[u8]) -> Result<&[u8; 16], StoreError> {
    value.try_into().map_err(|_| StoreError::Damaged("a value has the wrong length".into()))
}

impl From<rocksdb::Error> for StoreError {
    fn from(error: rocksdb::Error) -> Self {
        match error.kind() {
            ErrorKind::Corruption => Self::Damaged(error.into_string()),
            _ => Self::Failed(error.into_string()),
        }
    }
}

/// Reads the clocks once for each compaction, not once for each key.
struct DropExpiredFactory(Clock);

impl CompactionFilterFactory for DropExpiredFactory {
    type Filter = DropExpired;

    fn create(&mut self, _: CompactionFilterContext) -> DropExpired {
        // This is the only code of ours that runs on RocksDB's threads.
        background::enter();
        DropExpired { now: self.0.now() }
    }

    fn name(&self) -> &CStr {
        c"hooklog.ttl"
    }
}

struct DropExpired {
    now: Moment,
}

impl CompactionFilter for DropExpired {
    fn filter(&mut self, _level: u32, key: &[u8], value: &[u8]) -> Decision {
        background::pace_key();
        match value.try_into() {
            Ok(value) if key != POSITION_KEY && decode(value).expiry.has_passed(self.now) => Decision::Remove,
            _ => Decision::Keep,
        }
    }

    fn name(&self) -> &CStr {
        c"hooklog.ttl"
    }
}
