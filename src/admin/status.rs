//! `GET /v1/status`: how the server is.

pub use super::sources::SourceStatus;

use super::consumers::{self, ConsumerStatus};
use super::problems::{self, Problem};
use super::sources::{self, SourceSummary};
use super::{Admin, ApiError, Caller, CertificateStatus, certificates};
use crate::commit::FilterStatus;
use crate::config::BrokenFile;
use crate::dedup::StoreSize;
use crate::deliver::{DestinationStatus, node_name};
use crate::log::{Disk, Epoch};
use crate::metrics::{Distribution, UnknownPath};
use crate::services::LastReload;
use axum::Json;
use axum::extract::State;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Status {
    /// All that is wrong, the critical ones first.
    pub problems: Vec<Problem>,
    pub version: String,
    /// What destinations call this node, such as in the `node` column of a PostgreSQL inbox.
    pub node: String,
    pub pid: u32,
    pub uptime_seconds: u64,
    /// Whether events can be stored. Other things may be wrong all the same: see `problems`.
    pub healthy: bool,
    /// Why events cannot be stored.
    pub trouble: Option<String>,
    /// By `hooklog healthz fail`. Events are still stored.
    pub healthz_failed: bool,
    pub last_reload: Option<LastReload>,
    /// Included config files that could not be loaded.
    pub broken_files: Vec<BrokenFile>,
    #[schema(value_type = Vec<String>)]
    pub listen: Vec<SocketAddr>,
    #[schema(value_type = Vec<String>)]
    pub tls_listen: Vec<SocketAddr>,
    pub certificates: Vec<CertificateStatus>,
    /// Of the admin API on TCP.
    pub admin_urls: Vec<String>,
    pub shards: usize,
    pub connections_by_shard: Vec<usize>,
    /// How many were `full`, `resumed` and `failed`.
    pub tls_handshakes: BTreeMap<String, u64>,
    pub tls_failures_by_reason: BTreeMap<String, u64>,
    /// When each of those reasons last came up.
    pub last_tls_failure_at: BTreeMap<String, Timestamp>,
    /// Requests that were turned away before their signature was looked at.
    pub refused_by_reason: BTreeMap<String, u64>,
    /// When each of those reasons last came up.
    pub last_refused_at: BTreeMap<String, Timestamp>,
    /// A sample of the paths that were posted to and that no source has.
    pub unknown_paths: Vec<UnknownPath>,
    /// From a whole verified request to its reply.
    pub ack_us: Distribution,
    pub durable_offset: u64,
    /// Of the last event.
    pub epoch: Epoch,
    pub log: LogStatus,
    /// Absent during a rebuild. It does not count the newest keys, which are still in memory.
    pub index: Option<StoreSize>,
    /// Why the index takes no new keys.
    pub index_trouble: Option<String>,
    pub id_filter: FilterStatus,
    pub disk: DiskStatus,
    pub compaction: super::upkeep::CompactionStatus,
    pub retention: super::upkeep::RetentionStatus,
    pub source_summary: SourceSummary,
    /// Every source, up to 100. With more, it has only the first 100 that are in trouble: `/v1/sources` has them all.
    pub sources: Vec<SourceStatus>,
    pub consumers: Vec<ConsumerStatus>,
    pub destinations: Vec<DestinationStatus>,
}

#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct LogStatus {
    pub first_offset: u64,
    pub segments: usize,
    pub bytes: u64,
    /// Synced writes since the server started, with the events in them and the time that they took.
    pub writes: u64,
    pub written_events: u64,
    pub write_us: u64,
    pub sync_us: Distribution,
    pub batch_events: Distribution,
}

#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct DiskStatus {
    pub available_bytes: u64,
    pub total_bytes: u64,
    /// No event is stored while less than this is available.
    pub reserve_bytes: u64,
}

/// Show how the server is.
#[utoipa::path(get, path = "/v1/status", operation_id = "getStatus", responses((status = 200, body = Status)))]
pub(super) async fn get(State(admin): State<Arc<Admin>>, caller: Caller) -> Result<Json<Status>, ApiError> {
    let mut status = collect(&admin, &caller).await?;
    sources::shorten(&mut status.sources);
    Ok(Json(status))
}

/// The status with every source in it.
pub(super) async fn collect(admin: &Admin, caller: &Caller) -> Result<Status, ApiError> {
    let config = admin.services.config();
    let committer = &admin.services.committer;
    let metrics = &admin.services.metrics;
    let view = committer.view();
    let trouble = committer.trouble();
    let space = admin.log_folder.space().map_err(ApiError::unavailable)?;
    let sync_us = metrics.commits.sync_us.get();
    let batch_events = metrics.commits.batch_events.get();
    let sources = Vec::from_iter(config.sources.iter().map(|source| SourceStatus::of(source, &admin.services)));
    let mut status = Status {
        problems: Vec::new(),
        version: env!("CARGO_PKG_VERSION").into(),
        node: node_name(&view.manifest),
        pid: std::process::id(),
        uptime_seconds: admin.started.elapsed().as_secs(),
        healthy: trouble.is_none(),
        trouble,
        healthz_failed: admin.services.healthz_failed.load(Ordering::SeqCst),
        last_reload: admin.services.reloader.last(),
        broken_files: config.broken_files().cloned().collect(),
        listen: admin.listen.clone(),
        tls_listen: admin.tls_listen.clone(),
        certificates: certificates::list(&config),
        admin_urls: admin.urls(),
        shards: admin.shards.len(),
        connections_by_shard: admin.shards.iter().map(|shard| shard.connections()).collect(),
        tls_handshakes: BTreeMap::from([
            ("full".into(), metrics.tls(|tls| &tls.full)),
            ("resumed".into(), metrics.tls(|tls| &tls.resumed)),
            ("failed".into(), metrics.tls(|tls| &tls.failed)),
        ]),
        tls_failures_by_reason: metrics.tls_failures_by_reason(),
        last_tls_failure_at: metrics.last_tls_failure_at(),
        refused_by_reason: metrics.refused_by_reason(),
        last_refused_at: metrics.last_refused_at(),
        unknown_paths: metrics.unknown_paths(),
        ack_us: metrics.ack_us(),
        durable_offset: view.durable_offset(),
        epoch: view.end().epoch,
        log: LogStatus {
            first_offset: view.manifest.retained_from,
            segments: view.segments().count(),
            bytes: view.bytes(),
            writes: sync_us.count(),
            written_events: batch_events.sum,
            write_us: sync_us.sum,
            sync_us,
            batch_events,
        },
        index: committer.index().size(),
        index_trouble: committer.indexer_trouble(),
        id_filter: committer.filter_status(),
        disk: DiskStatus {
            available_bytes: space.available_bytes,
            total_bytes: space.total_bytes,
            reserve_bytes: space.reserve_bytes(),
        },
        source_summary: SourceSummary::of(&sources),
        sources,
        compaction: super::upkeep::compaction::status(admin, &view),
        retention: super::upkeep::status(admin, space).await?,
        consumers: consumers::statuses(admin, caller).await?,
        destinations: super::destinations::statuses(admin),
    };
    status.problems = problems::shorten(problems::find_all(&status, Timestamp::now()));
    Ok(status)
}
