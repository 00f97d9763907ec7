//! How values are spread, in fixed buckets.

use super::Counter;
use serde::{Deserialize, Serialize};

/// Microseconds.
#[rustfmt::skip]
const LATENCY_BOUNDS: &[u64] = &[
    100, 150, 200, 300, 500, 750, 1_000, 1_500, 2_000, 3_000, 5_000, 7_500, 10_000, 15_000, 25_000, 50_000, 100_000,
    250_000, 500_000, 1_000_000, 2_500_000, 5_000_000, 10_000_000,
];
const SIZE_BOUNDS: &[u64] = &[1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096];

/// Only one thread may add to it.
#[derive(Debug)]
pub struct Histogram {
    bounds: &'static [u64],
    counts: [Counter; LATENCY_BOUNDS.len() + 1],
    sum: Counter,
}

/// A copy of a [`Histogram`], or of several added up.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Distribution {
    /// The greatest value of each bucket.
    pub bounds: Vec<u64>,
    /// For each bucket, and last for all greater values.
    pub counts: Vec<u64>,
    pub sum: u64,
}

impl Histogram {
    pub fn of_microseconds() -> Self {
        Self { bounds: LATENCY_BOUNDS, counts: Default::default(), sum: Counter::default() }
    }

    pub fn of_sizes() -> Self {
        Self { bounds: SIZE_BOUNDS, ..Self::of_microseconds() }
    }

    pub fn add(&self, value: u64) {
        self.counts[self.bounds.partition_point(|&bound| bound < value)].add(1);
        self.sum.add(value);
    }

    pub fn get(&self) -> Distribution {
        let counts = self.counts[..=self.bounds.len()].iter().map(Counter::get).collect();
        Distribution { bounds: self.bounds.to_vec(), counts, sum: self.sum.get() }
    }
}

impl Distribution {
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub fn plus(self, other: &Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    /// What was added after `earlier` was copied.
    pub fn since(self, earlier: &Self) -> Self {
        self.combine(earlier, u64::saturating_sub)
    }

    /// An estimate of the value that `share` of all values do not exceed, as Prometheus makes it.
    pub fn quantile(&self, share: f64) -> Option<f64> {
        let mut rank = share * self.count() as f64;
        let mut lower = 0.0;
        for (&bound, &count) in self.bounds.iter().zip(&self.counts) {
            if count > 0 && rank <= count as f64 {
                return Some(lower + (bound as f64 - lower) * rank / count as f64);
            }
            (rank, lower) = (rank - count as f64, bound as f64);
        }
        (self.count() > 0).then_some(lower)
    }

    fn combine(mut self, other: &Self, operation: fn(u64, u64) -> u64) -> Self {
        self.counts.iter_mut().zip(&other.counts).for_each(|(ours, &theirs)| *ours = operation(*ours, theirs));
        Self { sum: operation(self.sum, other.sum), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_belongs_to_its_bucket_and_quantiles_lie_within_theirs() {
        let histogram = Histogram::of_sizes();
        assert_eq!(histogram.get().quantile(0.5), None);
        [1, 3, 4, 5000].into_iter().for_each(|value| histogram.add(value));
        let earlier = histogram.get();
        assert_eq!((&earlier.counts[..3], earlier.counts.last(), earlier.sum), (&[1, 0, 2][..], Some(&1), 5008));
        assert_eq!([0.5, 0.99].map(|share| earlier.quantile(share)), [Some(3.0), Some(4096.0)]);
        histogram.add(7);
        assert_eq!(histogram.get().since(&earlier).quantile(0.5), Some(6.0));
    }
}
