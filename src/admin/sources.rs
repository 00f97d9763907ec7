//! `GET /v1/sources`: how each source is, a page at a time, since a server can have thousands.

use super::problems::{self, Problem};
use super::{Admin, ApiError, Caller};
use crate::config::{Source, SourceSet};
use crate::metrics::{ByReason, Counter, SourceCounters};
use crate::provider::SecretStatus;
use crate::rejects;
use crate::services::Services;
use axum::Json;
use axum::extract::{Query, State};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;

/// In the status, and on a page unless `limit` says otherwise.
const USUALLY_LISTED: usize = 100;
pub const MAX_LISTED: usize = 1000;

/// Deliveries since the server started.
#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct SourceStatus {
    pub name: String,
    pub provider: String,
    pub paths: Vec<String>,
    /// The kind of each of its problems.
    pub problems: Vec<String>,
    /// Whether `hooklog send` can sign for it.
    pub can_send: bool,
    pub accepted: u64,
    pub duplicate: u64,
    pub rejected: u64,
    pub rejected_by_reason: BTreeMap<String, u64>,
    /// When each of those reasons last came up.
    pub last_rejected_at: BTreeMap<String, Timestamp>,
    /// Deliveries that got 503.
    pub unavailable: u64,
    pub unavailable_by_reason: BTreeMap<String, u64>,
    pub last_unavailable_at: BTreeMap<String, Timestamp>,
    pub last_verified_at: Option<Timestamp>,
    /// Events that lacked a field of their identity, and so are known by the hash of their body.
    pub identity_fallbacks: u64,
    pub secrets: Vec<SecretStatus>,
    pub rejects: rejects::Usage,
}

/// All sources together.
#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct SourceSummary {
    pub count: usize,
    /// How many of them have a problem.
    pub in_trouble: usize,
    pub accepted: u64,
    pub duplicate: u64,
    pub rejected: u64,
    pub unavailable: u64,
    pub last_verified_at: Option<Timestamp>,
}

#[derive(Debug, Default, Serialize, Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
pub struct SourceQuery {
    /// Names, and patterns with `*`, separated by commas.
    #[serde(rename = "match")]
    pub patterns: Option<String>,
    /// Only those that have a problem.
    #[serde(default)]
    pub in_trouble: bool,
    /// The `next` of the page before.
    pub after: Option<String>,
    /// By default 100, and at most 1,000.
    pub limit: Option<usize>,
}

#[derive(Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct SourcePage {
    /// Whether the server can store events. Null from a server older than 0.2.2.
    pub healthy: Option<bool>,
    pub sources: Vec<SourceStatus>,
    /// The problems of the sources on this page.
    pub problems: Vec<Problem>,
    /// The `after` of the next page; null on the last.
    pub next: Option<String>,
    /// How many sources match, on all pages.
    pub total: usize,
}

/// List the sources that this token may see, by name.
#[utoipa::path(get, path = "/v1/sources", operation_id = "listSources", params(SourceQuery),
    responses((status = 200, body = SourcePage)))]
pub(super) async fn list(
    State(admin): State<Arc<Admin>>,
    caller: Caller,
    Query(query): Query<SourceQuery>,
) -> Result<Json<SourcePage>, ApiError> {
    let patterns = query.patterns.iter().flat_map(|list| list.split(',')).map(str::trim);
    let wanted = SourceSet::new(patterns.filter(|item| !item.is_empty()));
    wanted.items().iter().try_for_each(|item| SourceSet::check_item(item)).map_err(ApiError::bad_request)?;
    let config = admin.services.config();
    let status_of = |source: &Arc<Source>| SourceStatus::of(source, &admin.services);
    let mut matching = Vec::from_iter(config.sources.iter().filter(|source| {
        wanted.contains(&source.name)
            && caller.may_see(&source.name)
            && (!query.in_trouble || !status_of(source).problems.is_empty())
    }));
    matching.sort_unstable_by(|a, b| a.name.cmp(&b.name));

    let rest = &matching[matching.partition_point(|source| Some(&source.name) <= query.after.as_ref())..];
    let limit = query.limit.unwrap_or(USUALLY_LISTED).clamp(1, MAX_LISTED);
    let sources = Vec::from_iter(rest.iter().take(limit).map(|source| status_of(source)));
    Ok(Json(SourcePage {
        healthy: Some(admin.services.committer.trouble().is_none()),
        problems: sources.iter().flat_map(SourceStatus::find_problems).collect(),
        next: (rest.len() > limit).then(|| rest[limit - 1].name.clone()),
        total: matching.len(),
        sources,
    }))
}

/// Leaves a short list whole. Of a long one it keeps some that are in trouble, the critical ones first.
pub(super) fn shorten(sources: &mut Vec<SourceStatus>) {
    if sources.len() > USUALLY_LISTED {
        let worst = |source: &SourceStatus| source.find_problems().iter().map(|problem| problem.severity).min();
        sources.retain(|source| !source.problems.is_empty());
        sources.sort_by_cached_key(worst);
        sources.truncate(USUALLY_LISTED);
    }
}

impl SourceSummary {
    pub(super) fn of(sources: &[SourceStatus]) -> Self {
        let sum = |count: fn(&SourceStatus) -> u64| sources.iter().map(count).sum();
        Self {
            count: sources.len(),
            in_trouble: sources.iter().filter(|source| !source.problems.is_empty()).count(),
            accepted: sum(|source| source.accepted),
            duplicate: sum(|source| source.duplicate),
            rejected: sum(|source| source.rejected),
            unavailable: sum(|source| source.unavailable),
            last_verified_at: sources.iter().filter_map(|source| source.last_verified_at).max(),
        }
    }
}

impl SourceStatus {
    pub(super) fn of(source: &Source, Services { metrics, rejects, .. }: &Services) -> Self {
        let shards = metrics.source(&source.name);
        let each = |counter: fn(&SourceCounters) -> &Counter| shards.iter().map(move |shard| counter(shard).get());
        let last_verified_us = each(|counters| &counters.last_verified_us).max().filter(|&at| at > 0);
        let mut status = Self {
            problems: Vec::new(),
            can_send: source.verifier.signer().can_sign(Timestamp::now().as_millisecond()),
            name: source.name.clone(),
            provider: source.verifier.provider().to_owned(),
            paths: source.paths.clone(),
            rejects: rejects.usage(source),
            accepted: each(|counters| &counters.accepted).sum(),
            duplicate: each(|counters| &counters.duplicate).sum(),
            rejected: each(|counters| &counters.rejected).sum(),
            rejected_by_reason: ByReason::sum(shards.iter().map(|shard| &shard.rejected_by_reason)),
            unavailable: each(|counters| &counters.unavailable).sum(),
            last_rejected_at: ByReason::last_times(shards.iter().map(|shard| &shard.rejected_by_reason)),
            unavailable_by_reason: ByReason::sum(shards.iter().map(|shard| &shard.unavailable_by_reason)),
            last_unavailable_at: ByReason::last_times(shards.iter().map(|shard| &shard.unavailable_by_reason)),
            identity_fallbacks: source.verifier.identity_fallbacks(),
            secrets: source.verifier.secret_statuses(),
            last_verified_at: last_verified_us.and_then(|at| Timestamp::from_microsecond(at as i64).ok()),
        };
        status.problems = status.find_problems().into_iter().map(|problem| problem.kind).collect();
        status
    }

    fn find_problems(&self) -> Vec<Problem> {
        problems::of_source(self, Timestamp::now())
    }
}
