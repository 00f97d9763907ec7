//! The seam in front of RocksDB.

use super::StoreError;
use crate::log::{Entry, Expiry, Key, Position};
use std::ops::RangeInclusive;

/// Ends a store's background work, from any thread and whatever else is using the store.
pub type Interrupt = Box<dyn Fn() + Send + Sync>;

/// What is known of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seen {
    pub offset: u64,
    pub expiry: Expiry,
}

impl Seen {
    /// What the event at `offset` adds to the index. Its signed bytes keep pointing at the first event that had them.
    pub fn keys_of(offset: u64, entry: &Entry) -> impl Iterator<Item = (Key, Self)> + use<> {
        let pair = |key: Option<Key>, offset| key.map(|key| (key, Self { offset, expiry: entry.expiry }));
        pair(entry.key, offset).into_iter().chain(pair(entry.signed_key, entry.repeat_of.unwrap_or(offset)))
    }
}

#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
pub struct StoreSize {
    /// An estimate, which includes expired keys that are not compacted away yet.
    pub keys: u64,
    pub bytes: u64,
}

/// A sorted, durable map. It may keep a key after it has expired.
pub trait Store: Send + Sync {
    /// Opens the store, or opens it again to get over an error.
    fn open(&mut self) -> Result<(), StoreError>;
    fn close(&mut self);
    fn interrupter(&self) -> Interrupt {
        Box::new(|| ())
    }
    /// Leaves the store open and empty.
    fn reset(&mut self) -> Result<(), StoreError>;
    /// The end of the part of the log whose keys are all here.
    fn position(&self) -> Result<Position, StoreError>;
    fn get(&self, keys: &[Key]) -> Result<Vec<Option<Seen>>, StoreError>;
    /// Adds the keys and moves the position, both or neither.
    fn ingest(&self, sorted: &[(Key, Seen)], position: Position) -> Result<(), StoreError>;
    /// How many keys a catch-up gathers in memory for one ingest.
    fn keys_per_ingest(&self) -> usize {
        900_000
    }
    /// The first `count` keys whose bits lie in `range`, in order.
    fn scan(&self, range: RangeInclusive<u128>, count: usize) -> Result<Vec<Key>, StoreError>;
    /// Frees the space of expired keys now.
    fn compact(&self) -> Result<(), StoreError>;
    fn size(&self) -> StoreSize;
}
