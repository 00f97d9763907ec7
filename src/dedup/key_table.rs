//! Many keys in memory.

use super::Seen;
use crate::background;
use crate::log::Key;
use hashbrown::HashMap;

const PARTS: usize = 64;

/// A map from keys to what is known of them, cut into parts by the keys' first bits.
///
/// A single hash table would stop the committer for milliseconds each time that it grew. A part grows in microseconds,
/// and can be sorted by itself.
#[derive(Debug)]
pub struct KeyTable {
    parts: Box<[HashMap<Key, Seen>; PARTS]>,
    len: usize,
}

impl KeyTable {
    pub fn get(&self, key: Key) -> Option<Seen> {
        self.parts[part_of(key)].get(&key).copied()
    }

    pub fn insert(&mut self, key: Key, seen: Seen) -> Option<Seen> {
        let before = self.parts[part_of(key)].insert(key, seen);
        self.len += usize::from(before.is_none());
        before
    }

    pub(super) fn remove(&mut self, key: Key) -> Option<Seen> {
        self.parts[part_of(key)].remove(&key).inspect(|_| self.len -= 1)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Keeps the memory.
    pub(super) fn clear(&mut self) {
        self.parts.iter_mut().for_each(HashMap::clear);
        self.len = 0;
    }

    pub fn sorted(&self) -> Vec<(Key, Seen)> {
        let mut pairs = Vec::with_capacity(self.len);
        for part in self.parts.iter() {
            let start = pairs.len();
            pairs.extend(part.iter().map(|(&key, &seen)| (key, seen)).inspect(|_| background::pace_key()));
            pairs[start..].sort_unstable_by_key(|&(key, _)| key);
        }
        pairs
    }
}

fn part_of(key: Key) -> usize {
    (key.bits() >> (u128::BITS - PARTS.ilog2())) as usize
}

impl Default for KeyTable {
    fn default() -> Self {
        Self { parts: Box::new(std::array::from_fn(|_| HashMap::new())), len: 0 }
    }
}

impl Extend<(Key, Seen)> for KeyTable {
    fn extend<I: IntoIterator<Item = (Key, Seen)>>(&mut self, pairs: I) {
        pairs.into_iter().for_each(|(key, seen)| _ = self.insert(key, seen));
    }
}

impl FromIterator<(Key, Seen)> for KeyTable {
    fn from_iter<I: IntoIterator<Item = (Key, Seen)>>(pairs: I) -> Self {
        let mut table = Self::default();
        table.extend(pairs);
        table
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeMap;

    #[test]
    fn it_agrees_with_a_sorted_map() {
        let mut table = KeyTable::default();
        let mut model = BTreeMap::new();
        let mut random = fastrand::Rng::with_seed(1);
        for offset in 0..5000 {
            let key = Key::of_id("source", &random.u32(..1000).to_string());
            let seen = Seen { offset, expiry: Default::default() };
            match random.u8(..3) {
                0 => assert_eq!(table.remove(key), model.remove(&key)),
                _ => assert_eq!(table.insert(key, seen), model.insert(key, seen)),
            }
            assert_eq!((table.get(key), table.len()), (model.get(&key).copied(), model.len()));
        }
        assert_eq!(table.sorted(), Vec::from_iter(model));
    }
}
