//! Moves keys into the index, and keeps a filter over all that the index holds.

use super::filter::FilterPart;
use super::{Filter, Index, IndexError, IndexFlush};
use crate::background;
use crate::log::{Key, Moment, View};
use std::sync::Arc;

/// How large the filter is, and how it is built.
#[derive(Clone, Copy, Debug)]
pub struct FilterLimits {
    /// For the filter and for the part that is being built, together.
    pub max_bytes: u64,
    /// An empty index's filter has room for this many, so that a young log does not rebuild it often.
    pub min_keys: u64,
    /// A power of two.
    pub parts: usize,
    /// A part is built in steps of this many keys, so that flushes can come in between.
    pub keys_per_step: usize,
}

impl FilterLimits {
    pub fn new(max_bytes: u64) -> Self {
        Self { max_bytes, min_keys: 4 << 20, parts: 64, keys_per_step: 100_000 }
    }
}

/// The background half of deduplication. It gives the index each flush of recent keys, and adds them to the filter.
///
/// The filter is not stored. Each part is built by scanning the index, at every start and again once it holds a third
/// more keys than that scan found. A rebuild therefore always follows new keys, and it sheds those that have expired.
pub struct Indexer {
    index: Arc<Index>,
    limits: FilterLimits,
    filter: Filter,
    fills: Vec<Fill>,
    building: Option<Building>,
}

/// How full one part is.
#[derive(Clone, Copy, Default)]
struct Fill {
    keys: u64,
    /// 0 until it is built.
    rebuild_at_keys: u64,
}

struct Building {
    number: usize,
    part: FilterPart,
    keys: u64,
    /// Where the scan goes on.
    next_key: u128,
}

impl Indexer {
    pub fn new(index: Arc<Index>, limits: FilterLimits) -> Self {
        let fills = vec![Fill::default(); limits.parts];
        Self { index, limits, filter: Filter::unbuilt(limits.parts), fills, building: None }
    }

    /// Once this succeeds, the committer may drop the keys.
    pub fn ingest(&mut self, flush: &IndexFlush, log: &dyn Fn() -> (View, Moment)) -> Result<(), IndexError> {
        let pairs = flush.keys.sorted();
        self.index.with_store(log, |store| match store.position()?.offset < flush.position.offset {
            true => store.ingest(&pairs, flush.position),
            // A rebuild got further. Moving the position back would hide keys that a restored log does not have.
            false => Ok(()),
        })?;
        self.index.set_covered_offset(flush.position.offset);
        for &(key, _) in &pairs {
            let place = self.filter.place_of(key);
            if let Some(part) = self.filter.part(place.part) {
                part.insert(place);
                self.fills[place.part].keys += 1;
            }
            if let Some(building) = self.building.as_mut().filter(|building| building.number == place.part) {
                building.part.insert(place);
                // The scan will count the others.
                building.keys += u64::from(key.bits() < building.next_key);
            }
            background::pace_key();
        }
        Ok(())
    }

    /// Whether [`Self::build_filter`] has work to do.
    pub fn needs_filter(&self) -> bool {
        self.part_to_build().is_some()
    }

    /// The share of new keys that are looked up needlessly, by the parts that are built.
    pub fn passing_share(&self) -> f64 {
        let share_of = |(number, fill): (usize, &Fill)| Some(self.filter.part(number)?.passing_share(fill.keys));
        self.fills.iter().enumerate().filter_map(share_of).sum::<f64>() / self.fills.len() as f64
    }

    /// One step of building a part. When that ends it returns the new filter, which the committer must get before it
    /// hears of any later ingest.
    pub fn build_filter(&mut self, log: &dyn Fn() -> (View, Moment)) -> Result<Option<Arc<Filter>>, IndexError> {
        let Some(number) = self.part_to_build() else { return Ok(None) };
        let (first_key, last_key) = self.filter.range_of(number).into_inner();
        let from = self.building.as_ref().map_or(first_key, |building| building.next_key);
        let keys = self.index.with_store(log, |store| store.scan(from..=last_key, self.limits.keys_per_step))?;
        let stopped_at = keys.last().filter(|last| keys.len() == self.limits.keys_per_step && last.bits() < last_key);

        let mut building = self.building.take().unwrap_or_else(|| {
            let part = self.new_part(keys.len() as u64, stopped_at);
            Building { number, part, keys: 0, next_key: first_key }
        });
        for &key in &keys {
            building.part.insert(self.filter.place_of(key));
            background::pace_key();
        }
        building.keys += keys.len() as u64;
        if let Some(last) = stopped_at {
            self.building = Some(Building { next_key: last.bits() + 1, ..building });
            return Ok(None);
        }
        self.fills[number] = Fill { keys: building.keys, rebuild_at_keys: self.room_for(building.keys) };
        self.filter.set_part(number, building.part);
        Ok(Some(Arc::new(self.filter.clone())))
    }

    fn part_to_build(&self) -> Option<usize> {
        let under_way = self.building.as_ref().map(|building| building.number);
        under_way.or_else(|| self.fills.iter().position(|fill| fill.keys >= fill.rebuild_at_keys))
    }

    /// Keys are hashes, so how far into its range the first step of a scan got tells how many a part has. The store's
    /// own estimate would not do, as keys that were deleted lower it.
    fn new_part(&self, scanned: u64, stopped_at: Option<&Key>) -> FilterPart {
        let share_scanned = stopped_at.map_or(1.0, |&last| self.filter.place_of(last).within as f64 / u64::MAX as f64);
        let keys = (scanned as f64 / share_scanned.max(1e-6)) as u64;
        FilterPart::new(self.room_for(keys), self.limits.max_bytes / (self.limits.parts as u64 + 1))
    }

    fn room_for(&self, keys: u64) -> u64 {
        (keys + keys / 3 + 1).max(self.limits.min_keys / self.limits.parts as u64)
    }
}
