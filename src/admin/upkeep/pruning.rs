//! `POST /v1/prune`, and retention, which does the same by itself.

use super::{CHECK_EVERY, RETRY_AFTER, run};
use crate::admin::{Admin, ApiError, Caller, blocking};
use crate::config::Config;
use crate::cursors::{self, Holder, HoldersLock};
use crate::event::event_type;
use crate::log::Segment;
use crate::log::upkeep::{ExpirySchedule, Retention, RetentionPolicy, SegmentExpiry, Upkeep, WriterAccess};
use axum::Json;
use axum::extract::State;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::fmt::{self, Display};
use std::path::Path;
use std::sync::Arc;

/// With neither limit, those of the config apply.
#[derive(Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PruneRequest {
    pub before: Option<Timestamp>,
    pub keep_bytes: Option<u64>,
    pub dry_run: bool,
}

/// What was pruned, or would be: the offsets from `first_offset` until `retained_from`.
#[derive(Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Pruning {
    pub first_offset: u64,
    pub retained_from: u64,
    pub segments: usize,
    /// Events past their source's `max_age` that were erased from segments which other sources still need.
    pub expired_events: u64,
    /// In a dry run, that of the pruned segments alone, before the room that their keys keep.
    pub freed_bytes: u64,
    /// Readers that still need the next segment that is due.
    pub held_back_by: Vec<Holder>,
}

impl PruneRequest {
    /// `configured` is called only if the request names no limit.
    pub fn carry_out(
        &self,
        upkeep: &mut Upkeep<impl WriterAccess>,
        data_dir: &Path,
        configured: impl FnOnce() -> Result<RetentionPolicy, ApiError>,
        caller: &Caller,
    ) -> Result<Pruning, ApiError> {
        let received_before_us = self.before.map(Timestamp::as_microsecond);
        let asked = Retention { max_age: None, max_bytes: self.keep_bytes, received_before_us };
        let policy = if asked == Retention::default() { configured()? } else { asked.into() };
        if policy == RetentionPolicy::default() {
            let problem = "the config has no [retention], so say what to prune: a time, or a size to keep";
            return Err(ApiError::bad_request(problem));
        }
        let pruner = Pruner { upkeep, data_dir, policy: &policy, dry_run: self.dry_run, done: Pruning::default() };
        pruner.run(&mut ExpirySchedule::default(), |what| caller.record(what))
    }
}

/// One pass of a retention policy over the log.
struct Pruner<'a, K> {
    upkeep: &'a mut Upkeep<K>,
    data_dir: &'a Path,
    policy: &'a RetentionPolicy,
    dry_run: bool,
    done: Pruning,
}

impl<K: WriterAccess> Pruner<'_, K> {
    /// `report` is told what went, even if an error follows.
    fn run(mut self, schedule: &mut ExpirySchedule, report: impl Fn(fmt::Arguments)) -> Result<Pruning, ApiError> {
        let outcome = self.prune_due().and_then(|()| self.apply_source_ages(schedule)).and_then(|()| self.drop_keys());
        let Pruning { first_offset, retained_from, expired_events, .. } = self.done;
        if !self.dry_run && retained_from > first_offset {
            report(format_args!("pruned offsets {first_offset} to {}", retained_from - 1));
        }
        if !self.dry_run && expired_events > 0 {
            report(format_args!("erased {expired_events} events that had passed their source's max_age"));
        }
        outcome.map(|()| self.done)
    }

    fn prune_due(&mut self) -> Result<(), ApiError> {
        let (view, now) = self.upkeep.state().map_err(failed)?;
        self.done.first_offset = view.manifest.retained_from;
        self.done.retained_from = view.manifest.retained_from;
        for segment in self.policy.for_whole_segments().due(&view, now) {
            let Some(_lock) = self.lock_unless_needed(&segment)? else { break };
            if !self.prune(&segment)? {
                break;
            }
        }
        Ok(())
    }

    fn apply_source_ages(&mut self, schedule: &mut ExpirySchedule) -> Result<(), ApiError> {
        let (view, now) = self.upkeep.state().map_err(failed)?;
        schedule.keep_only(&view);
        let mut is_held_back = false;
        for segment in schedule.to_examine(self.policy, &view, now) {
            if segment.first_offset < self.done.retained_from {
                continue;
            }
            let is_oldest = view.segment_from(self.done.retained_from) == Some(&segment);
            let examined =
                self.upkeep.examine_expiry(&view.manifest, (&segment, is_oldest), (self.policy, now), schedule);
            let expiry = examined.map_err(failed)?;
            if expiry == SegmentExpiry::Keep || is_held_back {
                continue;
            }
            let Some(_lock) = self.lock_unless_needed(&segment)? else {
                is_held_back = true;
                continue;
            };
            if let SegmentExpiry::Erase { sources, events } = expiry {
                if !self.dry_run {
                    let erased = self.upkeep.erase_sources(&view.manifest, &segment, sources, event_type);
                    self.done.freed_bytes += erased.map_err(failed)?;
                }
                self.done.expired_events += events;
            } else {
                self.prune(&segment)?;
            }
        }
        Ok(())
    }

    fn drop_keys(&mut self) -> Result<(), ApiError> {
        if !self.dry_run {
            self.done.freed_bytes += self.upkeep.drop_expired_keys().map_err(failed)?;
        }
        Ok(())
    }

    /// Keeps readers from moving back into `segment`; `None` if one still needs it.
    fn lock_unless_needed(&mut self, segment: &Segment) -> Result<Option<HoldersLock>, ApiError> {
        let lock = HoldersLock::acquire(self.data_dir)?;
        let holders = cursors::holders_of(self.data_dir, self.done.retained_from..segment.next_offset)?;
        if holders.is_empty() {
            return Ok(Some(lock));
        }
        self.done.held_back_by = holders;
        Ok(None)
    }

    /// Returns false if events have been added to the segment since it was found due.
    fn prune(&mut self, oldest: &Segment) -> Result<bool, ApiError> {
        let freed_bytes = match self.dry_run {
            true => Some(oldest.bytes),
            false => self.upkeep.prune_oldest(oldest.next_offset).map_err(failed)?,
        };
        let Some(freed_bytes) = freed_bytes else { return Ok(false) };
        self.done.retained_from = oldest.next_offset;
        self.done.segments += 1;
        self.done.freed_bytes += freed_bytes;
        Ok(true)
    }
}

fn failed(error: impl Display) -> ApiError {
    ApiError::unavailable(format!("cannot prune the log: {error}"))
}

/// Remove old segments that no reader needs.
#[utoipa::path(post, path = "/v1/prune", operation_id = "prune",
    request_body = Option<PruneRequest>, responses((status = 200, body = Pruning)))]
pub async fn post_prune(
    State(admin): State<Arc<Admin>>,
    caller: Caller,
    request: Option<Json<PruneRequest>>,
) -> Result<Json<Pruning>, ApiError> {
    let config = admin.services.config();
    let Json(request) = request.unwrap_or_default();
    let job = run(&admin, move |upkeep| {
        request.carry_out(upkeep, &config.data_dir, || Ok(config.retention_policy()), &caller)
    });
    job.await.map(Json)
}

/// What background retention has found out.
#[derive(Clone, Default)]
pub(super) struct RetentionState {
    /// Why it failed, until it next succeeds.
    pub error: Option<String>,
    /// The end of the last segment in which some source's events have passed its own age.
    pub expiry_due_before: Option<u64>,
}

/// Runs as long as the server does.
pub async fn apply_retention(admin: Arc<Admin>) {
    let mut applied = AppliedPolicy::of(admin.services.config());
    loop {
        tokio::time::sleep(CHECK_EVERY).await;
        let config = admin.services.config();
        if !Arc::ptr_eq(&config, &applied.config) {
            applied = AppliedPolicy::of(config);
        }
        let error = apply_once(&admin, applied.clone()).await.err();
        admin.upkeep.retention.lock().error = error.as_ref().map(ToString::to_string);
        if let Some(error) = error {
            tracing::error!("retention is not applied: {error}");
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }
}

/// One config's retention policy, with what has been learnt of the log under it.
struct AppliedPolicy {
    config: Arc<Config>,
    policy: RetentionPolicy,
    schedule: Mutex<ExpirySchedule>,
}

impl AppliedPolicy {
    fn of(config: Arc<Config>) -> Arc<Self> {
        Arc::new(Self { policy: config.retention_policy(), config, schedule: Mutex::default() })
    }
}

async fn apply_once(admin: &Admin, applied: Arc<AppliedPolicy>) -> Result<(), ApiError> {
    let (view, now) = admin.services.committer.log_state();
    let wants_roll = applied.policy.wants_roll(&view, now);
    let has_expired_keys = view.segments().filter_map(|segment| segment.keys_until).any(|at| at.has_passed(now));
    let (mut due, unexamined): (Vec<_>, Vec<_>) = {
        let schedule = applied.schedule.lock();
        schedule.to_examine(&applied.policy, &view, now).into_iter().partition(|segment| schedule.has_examined(segment))
    };
    admin.upkeep.retention.lock().expiry_due_before = due.last().map(|segment| segment.next_offset);
    due.extend(applied.policy.for_whole_segments().due(&view, now));
    // The job waits for those who hold a view.
    drop(view);

    if !wants_roll && !has_expired_keys && unexamined.is_empty() {
        // A job that readers would hold back must not interrupt the compactor.
        let Some(first_end) = due.iter().map(|segment| segment.next_offset).min() else { return Ok(()) };
        let data_dir = applied.config.data_dir.clone();
        let holders = blocking(move || cursors::holders(&data_dir)).await?;
        if holders.iter().any(|holder| holder.needs_from < first_end) {
            return Ok(());
        }
    }
    let job = run(admin, move |upkeep| {
        let AppliedPolicy { config, policy, schedule } = &*applied;
        let pruner = Pruner { upkeep, data_dir: &config.data_dir, policy, dry_run: false, done: Pruning::default() };
        pruner.run(&mut schedule.lock(), |what| tracing::info!("retention {what}"))?;
        if wants_roll { upkeep.roll().map(drop).map_err(ApiError::unavailable) } else { Ok(()) }
    });
    job.await
}
