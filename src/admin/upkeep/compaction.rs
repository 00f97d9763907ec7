//! The background compactor, its part of `status`, and `POST /v1/compact`.

use super::{CHECK_EVERY, RETRY_AFTER, run};
use crate::admin::{Admin, ApiError};
use crate::background;
use crate::event::event_type;
use crate::log::upkeep::{CompactError, Compaction, Upkeep, WriterAccess};
use crate::log::{Disk, Segment, View};
use crate::uring::run_only_when_idle;
use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A compactor that keeps up has no more segments than this waiting.
const USUAL_BACKLOG_SEGMENTS: usize = 2;
/// A smaller segment takes milliseconds, which no sender notices, so it does not wait for an idle processor.
const SMALL_SEGMENT_BYTES: u64 = 1 << 20;

/// What the background compactor has found out.
#[derive(Default)]
pub(super) struct CompactorState {
    /// Why the last attempt failed.
    error: Option<String>,
    /// The files that were missing at the start, or that it could not read. They are skipped.
    damaged: BTreeSet<String>,
    /// Since when the backlog has been longer than is usual.
    behind_since: Option<Instant>,
}

#[derive(Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct CompactionStatus {
    pub enabled: bool,
    /// Closed segments that are not yet compacted.
    pub backlog_segments: usize,
    pub backlog_bytes: u64,
    /// For how long more than two segments have been waiting; 0 if compaction keeps up.
    pub behind_seconds: u64,
    /// The size of the compacted segments, and that of their records before compression.
    pub compacted_bytes: u64,
    pub record_bytes: u64,
    /// Why the last attempt failed. It is tried again every 30 s.
    pub error: Option<String>,
    /// Segments that are left as they are until they are repaired or restored.
    pub damaged_segments: Vec<String>,
}

/// What `compact` did.
#[derive(Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct CompactionOutcome {
    pub segments: usize,
    pub bytes_before: u64,
    pub bytes_after: u64,
}

pub fn status(admin: &Admin, view: &View) -> CompactionStatus {
    let state = admin.upkeep.compactor.lock();
    let enabled = admin.services.config().compaction.enabled;
    let compacted = || view.retained().filter_map(|segment| Some((segment.bytes, segment.compacted?)));
    let mut damaged = admin.log.damaged_files();
    damaged.extend(state.damaged.iter().cloned());
    let is_listed = |name: &String| {
        let segment = Segment::parse_name(name).and_then(|(first_offset, _)| view.segment_from(first_offset));
        segment.is_some_and(|segment| segment.file_name() == *name)
    };
    CompactionStatus {
        enabled,
        backlog_segments: view.compaction_backlog().count(),
        backlog_bytes: view.compaction_backlog().map(|segment| segment.bytes).sum(),
        behind_seconds: state.behind_since.filter(|_| enabled).map_or(0, |since| since.elapsed().as_secs()),
        compacted_bytes: compacted().map(|(bytes, _)| bytes).sum(),
        record_bytes: compacted().map(|(_, compacted)| compacted.record_bytes).sum(),
        error: state.error.clone().filter(|_| enabled && view.compaction_backlog().next().is_some()),
        damaged_segments: damaged.into_iter().filter(is_listed).collect(),
    }
}

/// Close the segment that is being written, and compact every segment now.
#[utoipa::path(post, path = "/v1/compact", operation_id = "compact", responses((status = 200, body = CompactionOutcome)))]
pub async fn post_compact(State(admin): State<Arc<Admin>>) -> Result<Json<CompactionOutcome>, ApiError> {
    run(&admin, compact_everything).await.map(Json)
}

/// A damaged segment is an error, once the others are done.
pub fn compact_everything(upkeep: &mut Upkeep<impl WriterAccess>) -> Result<CompactionOutcome, ApiError> {
    let view = upkeep.roll().map_err(|error| ApiError::unavailable(CompactError::Io(error)))?;
    let mut outcome = CompactionOutcome::default();
    let mut damage = None;
    for old in view.compaction_backlog() {
        match upkeep.compact(old, |compaction| compaction.write(event_type, || Ok(()))) {
            Ok(None) => {}
            Ok(Some(successor)) => {
                outcome.segments += 1;
                outcome.bytes_before += old.bytes;
                outcome.bytes_after += successor.bytes;
            }
            Err(error @ CompactError::Damaged(_)) => damage = Some(error),
            Err(error) => return Err(ApiError::unavailable(error)),
        }
    }
    damage.map_or(Ok(outcome), |error| Err(ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "damaged", error)))
}

pub async fn compact_in_background(admin: Arc<Admin>) {
    note_missing_files(&admin);
    let compact = async {
        loop {
            tokio::time::sleep(compact_next(&admin).await).await;
        }
    };
    // Compacting one segment can take long, so the open segment and the backlog are watched beside it.
    let watch = async {
        let mut open_segment = None;
        loop {
            tokio::time::sleep(CHECK_EVERY).await;
            note_backlog(&admin);
            close_if_old(&admin, &mut open_segment).await;
        }
    };
    tokio::join!(compact, watch);
}

/// Compacts the oldest segment that is waiting, and returns how long to wait before the next.
async fn compact_next(admin: &Arc<Admin>) -> Duration {
    let Some((old, is_urgent)) = next_segment(admin) else { return CHECK_EVERY };
    let shared = admin.clone();
    let job = run(admin, move |upkeep| {
        let is_interrupted = || shared.upkeep.is_another_overdue();
        Ok(upkeep.compact(&old, |compaction| write_in_background(compaction, is_urgent, &is_interrupted)))
    });
    let outcome = job.await.unwrap_or_else(|error| Err(io::Error::other(error.to_string()).into()));
    let mut state = admin.upkeep.compactor.lock();
    state.error = None;
    match outcome {
        Ok(_) => {}
        Err(CompactError::Io(error)) if error.kind() == io::ErrorKind::Interrupted => {}
        Err(error @ CompactError::Damaged(_)) => {
            tracing::error!("{error}");
            state.damaged.insert(old.file_name());
        }
        Err(error) => {
            tracing::error!("{error}");
            state.error = Some(error.to_string());
            return RETRY_AFTER;
        }
    }
    Duration::ZERO
}

/// Also says whether the segment should be compacted even if senders need the processor.
fn next_segment(admin: &Admin) -> Option<(Segment, bool)> {
    if !admin.services.config().compaction.enabled {
        return None;
    }
    let view = admin.services.committer.view();
    let state = admin.upkeep.compactor.lock();
    let old = *view.compaction_backlog().find(|segment| !state.damaged.contains(&segment.file_name()))?;
    let backlog_bytes: u64 = view.compaction_backlog().map(|segment| segment.bytes).sum();
    let is_disk_short = admin.log_folder.space().is_ok_and(|space| space.room_bytes() < backlog_bytes);
    Some((old, is_disk_short || old.bytes < SMALL_SEGMENT_BYTES))
}

/// The work has a thread of its own, as a thread cannot take back the priority that it has given up.
fn write_in_background(
    compaction: &Compaction,
    is_urgent: bool,
    is_interrupted: &(dyn Fn() -> bool + Sync),
) -> Result<Segment, CompactError> {
    let write = || {
        background::enter();
        if !is_urgent {
            run_only_when_idle();
        }
        compaction.write(event_type, || if is_interrupted() { Err(io::ErrorKind::Interrupted.into()) } else { Ok(()) })
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().name("compactor".into()).spawn_scoped(scope, write)?;
        thread.join().expect("the compactor does not panic")
    })
}

/// Nothing else would notice that a compacted segment has gone, until somebody needs one of its events.
fn note_missing_files(admin: &Admin) {
    let view = admin.services.committer.view();
    let Ok(files) = admin.log_folder.list().map(BTreeSet::from_iter) else { return };
    let missing = view.manifest.segments.iter().map(Segment::file_name).filter(|name| !files.contains(name));
    admin.upkeep.compactor.lock().damaged.extend(missing);
}

fn note_backlog(admin: &Admin) {
    let view = admin.services.committer.view();
    let mut state = admin.upkeep.compactor.lock();
    let waiting = view.compaction_backlog().filter(|segment| !state.damaged.contains(&segment.file_name()));
    let is_behind = waiting.count() > USUAL_BACKLOG_SEGMENTS;
    state.behind_since = is_behind.then(|| state.behind_since.unwrap_or_else(Instant::now));
}

/// Closes a quiet server's segment, so that it can be compacted. `open_segment` is the file number of the segment that
/// is being written, and when it was first seen to have events.
async fn close_if_old(admin: &Admin, open_segment: &mut Option<(u64, Instant)>) {
    let settings = admin.services.config().compaction;
    let Some(active) = admin.services.committer.view().active.filter(|active| !active.is_empty()) else { return };
    open_segment.take_if(|(file_number, _)| *file_number != active.file_number);
    let (_, since) = *open_segment.get_or_insert((active.file_number, Instant::now()));
    if settings.enabled
        && since.elapsed() >= settings.close_after
        && let Err(error) = run(admin, |upkeep| upkeep.roll().map(drop).map_err(ApiError::unavailable)).await
    {
        tracing::error!("cannot close the segment that is being written: {error}");
        tokio::time::sleep(RETRY_AFTER).await;
    }
}
