//! The keys that the index may not have yet.

use super::{KeyTable, Seen};
use crate::log::{Key, Position};
use std::sync::Arc;

/// Durable keys on their way to the index: all that the log holds up to `position`, since the last flush.
#[derive(Debug)]
pub struct IndexFlush {
    pub keys: KeyTable,
    pub position: Position,
}

/// The newest keys, in memory, so that a new event and its early retries never touch the index.
///
/// A key is added before its event is durable, and taken back if that write fails.
#[derive(Debug, Default)]
pub struct Recent {
    current: KeyTable,
    flushing: Option<Arc<IndexFlush>>,
    spare: KeyTable,
    /// For each key that is not durable yet, what `current` held before it.
    undo: Vec<(Key, Option<Seen>)>,
    /// How many of those are in the frame that is being written. The rest are in the next.
    being_written: usize,
}

impl Recent {
    pub fn new(keys: KeyTable) -> Self {
        Self { current: keys, ..Self::default() }
    }

    pub fn get(&self, key: Key) -> Option<Seen> {
        self.current.get(key).or_else(|| self.flushing.as_ref()?.keys.get(key))
    }

    /// How many keys wait for the next flush.
    pub fn waiting(&self) -> usize {
        self.current.len()
    }

    /// The key counts as seen at once, so that a copy in the same write finds it.
    pub fn stage(&mut self, key: Key, seen: Seen) {
        self.undo.push((key, self.current.insert(key, seen)));
    }

    pub fn begin_write(&mut self) {
        self.being_written = self.undo.len();
    }

    pub fn keep_written(&mut self) {
        self.undo.drain(..std::mem::take(&mut self.being_written));
    }

    pub fn forget_undurable(&mut self) {
        self.take_undurable();
        self.being_written = 0;
    }

    /// Returns them with the newest first.
    fn take_undurable(&mut self) -> Vec<(Key, Seen)> {
        let take_back = |(key, before)| {
            let staged = match before {
                Some(seen) => self.current.insert(key, seen),
                None => self.current.remove(key),
            };
            (key, staged.expect("it was inserted when it was staged"))
        };
        self.undo.drain(..).rev().map(take_back).collect()
    }

    pub fn is_flushing(&self) -> bool {
        self.flushing.is_some()
    }

    /// The keys stay visible here until [`Self::end_flush`].
    pub fn begin_flush(&mut self, position: Position) -> Arc<IndexFlush> {
        assert!(self.flushing.is_none());
        // The index must get only durable keys, so the others stay behind.
        let undurable = self.take_undurable();
        let keys = std::mem::replace(&mut self.current, std::mem::take(&mut self.spare));
        undurable.into_iter().rev().for_each(|(key, seen)| self.stage(key, seen));
        self.flushing.insert(Arc::new(IndexFlush { keys, position })).clone()
    }

    pub fn end_flush(&mut self) {
        if let Some(IndexFlush { mut keys, .. }) = self.flushing.take().and_then(Arc::into_inner) {
            keys.clear();
            self.spare = keys;
        }
    }
}
