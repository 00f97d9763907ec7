//! `GET /v1/history`: rates and latency over the last day, so that a chart has a past when it is opened.

use super::Admin;
use crate::metrics::Distribution;
use crate::services::Services;
use axum::Json;
use axum::extract::{Query, State};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::time::{MissedTickBehavior, interval};

const TICK: Duration = Duration::from_secs(2);

/// The counters as they stood at each tick, thinned with age to what the windows need: about 400 in all.
#[derive(Default)]
pub(super) struct History(Mutex<VecDeque<Sample>>);

struct Sample {
    tick: u64,
    taken: Instant,
    /// Accepted, duplicate, rejected and unavailable.
    deliveries: [u64; 4],
    ack_us: Distribution,
}

#[derive(Clone, Copy, Default, Deserialize, utoipa::ToSchema)]
enum Window {
    #[default]
    #[serde(rename = "5m")]
    Minutes,
    #[serde(rename = "1h")]
    Hour,
    #[serde(rename = "24h")]
    Day,
}

#[derive(Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
pub(super) struct Wish {
    /// Its points span 2 s, 30 s or 10 minutes.
    #[serde(default)]
    #[param(inline)]
    window: Window,
}

#[derive(Serialize, utoipa::ToSchema)]
pub(super) struct Points {
    points: Vec<Point>,
}

/// Deliveries per second over the `seconds` that end `at`.
#[derive(Serialize, utoipa::ToSchema)]
struct Point {
    at: Timestamp,
    seconds: f64,
    accepted: f64,
    duplicate: f64,
    rejected: f64,
    unavailable: f64,
    ack_p50_ms: Option<f64>,
    ack_p99_ms: Option<f64>,
}

/// Show rates and latency since the server started, oldest first.
#[utoipa::path(get, path = "/v1/history", operation_id = "getHistory",
    params(Wish), responses((status = 200, body = Points)))]
pub(super) async fn get(State(admin): State<Arc<Admin>>, Query(wish): Query<Wish>) -> Json<Points> {
    Json(Points { points: admin.history.points(wish.window) })
}

pub(super) async fn record(admin: Arc<Admin>) {
    let mut ticks = interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    for tick in 0.. {
        ticks.tick().await;
        admin.history.push(Sample::take(tick, &admin.services));
    }
}

impl History {
    fn push(&self, newest: Sample) {
        let mut samples = self.0.lock();
        let windows = [Window::Minutes, Window::Hour, Window::Day];
        samples.retain(|sample| windows.iter().any(|window| window.needs(sample.tick, newest.tick)));
        samples.push_back(newest);
    }

    fn points(&self, window: Window) -> Vec<Point> {
        let samples = self.0.lock();
        let newest = samples.back().map_or(0, |sample| sample.tick);
        let ends = Vec::from_iter(samples.iter().filter(|sample| window.needs(sample.tick, newest)));
        ends.windows(2).map(|pair| pair[1].since(pair[0])).collect()
    }
}

impl Window {
    fn needs(self, tick: u64, newest: u64) -> bool {
        let (ticks, ticks_per_point) = match self {
            Self::Minutes => (150, 1),
            Self::Hour => (1800, 15),
            Self::Day => (43_200, 300),
        };
        tick == newest || (newest - tick <= ticks && tick.is_multiple_of(ticks_per_point))
    }
}

impl Sample {
    fn take(tick: u64, services: &Services) -> Self {
        let mut deliveries = [0; 4];
        for counters in services.config().sources.iter().flat_map(|source| services.metrics.source(&source.name)) {
            let counts = [&counters.accepted, &counters.duplicate, &counters.rejected, &counters.unavailable];
            deliveries.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count.get());
        }
        Self { tick, taken: Instant::now(), deliveries, ack_us: services.metrics.ack_us() }
    }

    fn since(&self, earlier: &Self) -> Point {
        let seconds = (self.taken - earlier.taken).as_secs_f64();
        let acks = self.ack_us.clone().since(&earlier.ack_us);
        let [accepted, duplicate, rejected, unavailable] =
            std::array::from_fn(|kind| self.deliveries[kind].saturating_sub(earlier.deliveries[kind]) as f64 / seconds);
        let [ack_p50_ms, ack_p99_ms] = [0.5, 0.99].map(|share| Some(acks.quantile(share)? / 1000.0));
        // Counted back from now, so that points stay in order when the clock is set.
        let at = Timestamp::now().checked_sub(self.taken.elapsed()).unwrap_or_default();
        Point { at, seconds, accepted, duplicate, rejected, unavailable, ack_p50_ms, ack_p99_ms }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_days_each_window_spans_its_time_and_memory_is_bounded() {
        let history = History::default();
        let started = Instant::now();
        for tick in (0..100_000).filter(|tick| tick % 15 == 0 || *tick > 99_000) {
            let taken = started + TICK * tick as u32;
            let ack_us = Distribution::default();
            history.push(Sample { tick, taken, deliveries: [6 * tick, 0, 0, 0], ack_us });
        }
        assert!(history.0.lock().len() < 420);
        for (window, seconds) in [(Window::Minutes, 300.0), (Window::Hour, 3600.0), (Window::Day, 86_400.0)] {
            let points = history.points(window);
            assert!((seconds * 0.99..=seconds).contains(&points.iter().map(|point| point.seconds).sum::<f64>()));
            assert!(points.iter().all(|point| point.accepted == 3.0));
        }
    }
}
