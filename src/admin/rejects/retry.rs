//! `POST /v1/rejects/retry` and `/discard`: the two ways in which a reject leaves before its time.

use super::causes::{NOT_EXAMINED, passes};
use super::certificates::Certificates;
use super::filter::Chosen;
use super::{Job, RejectFilter};
use crate::admin::{Admin, ApiError, Caller};
use crate::admit::{Admission, Admitter, Arrival};
use crate::commit::{Batch, PendingBatch, Ticket, Verdict};
use crate::config::Source;
use crate::rejects::{Head, Reject};
use axum::Json;
use axum::extract::{Query, State};
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::sync::Arc;

/// No larger than a shard's, and one at a time, so that live deliveries never wait long behind a retry.
const FULL_BATCH_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Mode {
    /// Count, and change nothing.
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Retried {
    pub selected: u64,
    /// With today's secrets. Outside a dry run, it is the sum of the next four.
    pub verified: u64,
    pub accepted: u64,
    pub duplicate: u64,
    /// They are no events, so they are only removed.
    pub handshakes: u64,
    /// The log could not take them now. They are still kept.
    pub unavailable: u64,
    pub still_refused: u64,
}

#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Discarded {
    pub selected: u64,
    /// Only in a dry run: how many of them a retry would store, as they verify with today's secrets.
    pub verified: Option<u64>,
}

/// Verify rejects with today's secrets, and store those that pass.
#[utoipa::path(post, path = "/v1/rejects/retry", operation_id = "retryRejects",
    params(Mode), responses((status = 200, body = Retried)))]
pub(in crate::admin) async fn retry(
    State(admin): State<Arc<Admin>>,
    caller: Caller,
    Query(mode): Query<Mode>,
    Json(filter): Json<RejectFilter>,
) -> Result<Json<Retried>, ApiError> {
    Job::run(admin, caller, move |job| {
        let mut counts = Retried::default();
        let outcome = filter.choose(job)?.iter().try_for_each(|(name, heads)| {
            counts.selected += heads.len() as u64;
            match job.config.source(name) {
                Some(source) => Retry::new(job, source, mode, &mut counts).run(heads),
                None => Ok(()),
            }
        });
        counts.still_refused = counts.selected - counts.verified;
        if !mode.dry_run {
            let Retried { selected, accepted, duplicate, .. } = counts;
            job.caller.record(format_args!(
                "retried {selected} rejects matching {filter}: {accepted} accepted, {duplicate} duplicate"
            ));
        }
        outcome.map(|()| Json(counts))
    })
    .await
}

/// Delete rejects.
#[utoipa::path(post, path = "/v1/rejects/discard", operation_id = "discardRejects",
    params(Mode), responses((status = 200, body = Discarded)))]
pub(in crate::admin) async fn discard(
    State(admin): State<Arc<Admin>>,
    caller: Caller,
    Query(mode): Query<Mode>,
    Json(filter): Json<RejectFilter>,
) -> Result<Json<Discarded>, ApiError> {
    Job::run(admin, caller, move |job| {
        if filter.cause.as_deref() == Some(NOT_EXAMINED) {
            return Err(ApiError::bad_request(
                "rejects that are not examined yet may be genuine: list them again first",
            ));
        }
        let found = filter.choose(job)?;
        let selected = found.iter().map(|(_, heads)| heads.len() as u64).sum();
        if !mode.dry_run {
            job.caller.record(format_args!("discarded {selected} rejects matching {filter}"));
            for (source, heads) in &found {
                remove(&job.admin, source, &heads.iter().map(|head| head.id).collect())?;
            }
        }
        let verified = mode.dry_run.then(|| count_passing(job, &found)).transpose()?;
        Ok(Json(Discarded { selected, verified }))
    })
    .await
}

fn count_passing(job: &Job, chosen: &Chosen) -> Result<u64, ApiError> {
    let mut count = 0;
    for (source, heads) in chosen.iter().filter_map(|(name, heads)| Some((job.config.source(name)?, heads))) {
        let mut certificates = Certificates::default();
        for head in heads {
            job.check_caller()?;
            if let Some(Ok(reject)) = job.store().read(&source.name, head.id) {
                count += u64::from(certificates.fetch_for(&source.verifier, &reject) && passes(source, reject));
            }
        }
    }
    Ok(count)
}

fn remove(admin: &Admin, source: &str, ids: &HashSet<u64>) -> Result<(), ApiError> {
    let removed = admin.services.rejects.remove(source, ids);
    removed.map_err(|error| ApiError::unavailable(format!("cannot remove rejects of {source} from the disk: {error}")))
}

/// One source's retry. A reject is removed only once its event is durable.
struct Retry<'a> {
    job: &'a Job,
    source: &'a Source,
    mode: Mode,
    counts: &'a mut Retried,
    admitter: Admitter,
    certificates: Certificates,
    batch: Batch,
    settled: HashSet<u64>,
}

impl<'a> Retry<'a> {
    fn new(job: &'a Job, source: &'a Source, mode: Mode, counts: &'a mut Retried) -> Self {
        let (admitter, certificates, batch, settled) = Default::default();
        Self { job, source, mode, counts, admitter, certificates, batch, settled }
    }

    fn run(mut self, heads: &[Head]) -> Result<(), ApiError> {
        // What is admitted before the caller leaves is still stored and removed.
        for head in heads.iter().take_while(|_| self.job.check_caller().is_ok()) {
            if let Some(Ok(reject)) = self.job.store().read(&self.source.name, head.id)
                && self.certificates.fetch_for(&self.source.verifier, &reject)
            {
                self.admit(reject);
            }
            if self.batch.bytes() >= FULL_BATCH_BYTES {
                self.commit();
            }
        }
        self.commit();
        remove(&self.job.admin, &self.source.name, &self.settled)
    }

    fn admit(&mut self, mut reject: Reject) {
        let Head { id, peer, received_at_us, .. } = reject.head;
        // The ticket only has to lead back to the reject.
        let arrival = Arrival { peer, received_at_us };
        let ticket = Ticket { connection: id, ..Ticket::default() };
        self.admitter.stand_in_id = Some(format!("reject {id}"));
        reject.restore(&self.source.verifier);
        let admission = reject
            .request
            .with_borrowed(|request| self.admitter.admit(self.source, request, arrival, ticket, &mut self.batch));
        self.counts.verified += u64::from(matches!(admission, Admission::Queued { .. } | Admission::Answered(_)));
        if matches!(admission, Admission::Answered(_)) && !self.mode.dry_run {
            self.counts.handshakes += 1;
            self.settled.insert(id);
        }
    }

    fn commit(&mut self) {
        let batch = std::mem::take(&mut self.batch);
        if self.mode.dry_run || batch.is_empty() {
            return;
        }
        let services = &self.job.admin.services;
        let submitted = batch.len() as u64;
        // After one refusal the rest are only counted, which keeps the order of arrival and bounds the wait.
        let verdicts = match self.counts.unavailable {
            0 => PendingBatch::submit(batch, &services.committer, services.config().limits.commit_timeout).wait(),
            _ => Vec::new(),
        };
        self.counts.unavailable += submitted;
        for (ticket, verdict) in verdicts {
            match verdict {
                Verdict::Accepted { .. } => self.counts.accepted += 1,
                Verdict::Duplicate { .. } => self.counts.duplicate += 1,
                Verdict::Unavailable => continue,
            }
            self.counts.unavailable -= 1;
            self.settled.insert(ticket.connection);
        }
    }
}
