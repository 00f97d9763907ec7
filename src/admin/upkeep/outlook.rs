//! The part of `status` that says who holds the log back, and when the disk will be full.

use crate::admin::{Admin, ApiError};
use crate::cursors::{self, Holder};
use crate::log::upkeep::Retention;
use crate::log::{Moment, Segment, Space, View};
use serde::{Deserialize, Serialize};

const SECONDS_PER_DAY: f64 = 86_400.0;
/// Growth is measured over this much running time, or a little more, in whole segments.
const GROWTH_WINDOW_MS: u64 = 86_400_000;
/// Over less than this, a single event would pass for a flood.
const MIN_GROWTH_WINDOW_MS: u64 = 600_000;

#[derive(Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct RetentionStatus {
    pub max_age_seconds: Option<u64>,
    pub max_bytes: Option<u64>,
    /// Readers that still need events which are due to be pruned, the furthest behind first.
    pub held_back_by: Vec<Holder>,
    /// Why retention is not being applied, other than for those readers.
    pub trouble: Option<String>,
    /// Absent while the log is too young to tell.
    pub growth_bytes_per_day: Option<u64>,
    /// Absent if the log is not known to grow, or retention will stop its growth in time.
    pub full_in_seconds: Option<u64>,
}

pub async fn status(admin: &Admin, space: Space) -> Result<RetentionStatus, ApiError> {
    let config = admin.services.config();
    let (view, now) = admin.services.committer.log_state();
    let limits = config.retention_policy().for_whole_segments();
    let background = admin.upkeep.retention.lock().clone();
    let max_age = config.retention.max_age;
    let is_compacting = config.compaction.enabled;
    let unknown_ages = config.broken_files().next().filter(|_| max_age.is_some()).map(|broken| {
        format!("max_age is not applied while {} is broken, as its sources may have longer ages", broken.file)
    });
    let holders = match limits.due(&view, now).last().map(|last| last.next_offset).max(background.expiry_due_before) {
        None => Ok(Vec::new()),
        Some(due_before) => {
            let due = view.manifest.retained_from..due_before;
            let finding = tokio::task::spawn_blocking(move || cursors::holders_of(&config.data_dir, due));
            finding.await.map_err(ApiError::unavailable)?
        }
    };
    let rate = (now.running_ms >= MIN_GROWTH_WINDOW_MS).then(|| bytes_per_second(&view, now, is_compacting));
    let in_effect = if holders.as_ref().is_ok_and(Vec::is_empty) { limits } else { Retention::default() };
    Ok(RetentionStatus {
        max_age_seconds: max_age.map(|age| age.as_secs()),
        max_bytes: limits.max_bytes,
        trouble: holders.as_ref().err().map(ToString::to_string).or(background.error).or(unknown_ages),
        held_back_by: holders.unwrap_or_default(),
        growth_bytes_per_day: rate.map(|rate| (rate * SECONDS_PER_DAY) as u64),
        full_in_seconds: rate.and_then(|rate| full_in_seconds(&view, space, rate, in_effect)),
    })
}

/// Taken from the log itself, so that it is right straight after a start.
fn bytes_per_second(view: &View, now: Moment, is_compacting: bool) -> f64 {
    let events = |segment: &Segment| segment.next_offset - segment.first_offset;
    // A segment that waits for compaction will shrink as the last one did.
    let model = view.retained().filter(|segment| is_compacting && segment.compacted.is_some()).last();
    let final_bytes = |segment: &Segment| match model.filter(|_| segment.compacted.is_none()) {
        Some(model) => segment.bytes.min(events(segment) * model.bytes.div_ceil(events(model))),
        None => segment.bytes,
    };
    let mut since_ms = 0;
    let mut bytes = 0;
    for (place, segment) in view.segments().filter(|segment| !segment.is_empty()).enumerate() {
        let is_start_unknown = place == 0 && segment.first_offset > 1;
        if is_start_unknown || segment.keys_until.is_some() || segment.running_ms + GROWTH_WINDOW_MS < now.running_ms {
            since_ms = segment.running_ms;
            bytes = 0;
        } else {
            bytes += final_bytes(segment);
        }
    }
    bytes as f64 * 1000.0 / now.running_ms.saturating_sub(since_ms).max(MIN_GROWTH_WINDOW_MS) as f64
}

fn full_in_seconds(view: &View, space: Space, rate: f64, limits: Retention) -> Option<u64> {
    let allocated = view.manifest.open.zip(view.active).map_or(0, |(open, active)| open.bytes - active.bytes);
    let room = space.room_bytes() + allocated;
    let levels_off = limits.ceiling_bytes(rate).is_some_and(|ceiling| ceiling < view.bytes() + room);
    (rate > 0.0 && !levels_off).then(|| (room as f64 / rate) as u64)
}
