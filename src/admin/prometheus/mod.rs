//! `GET /metrics`: the status, for Prometheus. Every label is a name from the config or a word in the program.

mod sheet;

use super::consumers::ConsumerStatus;
use super::problems::Severity;
use super::status::{self, SourceStatus, Status};
use super::{Admin, ApiError, Caller};
use crate::deliver::{Condition, DestinationStatus};
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use jiff::Timestamp;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, prometheus_text};
use prometheus_client::registry::Registry;
use sheet::Sheet;
use std::fmt;
use std::sync::Arc;

/// Read the Prometheus metrics.
#[utoipa::path(get, path = "/metrics", operation_id = "getMetrics",
    responses((status = 200, content_type = "text/plain")))]
pub(super) async fn get(admin: State<Arc<Admin>>, caller: Caller) -> Result<impl IntoResponse, ApiError> {
    let status = status::collect(&admin, &caller).await?;
    let mut registry = Registry::with_prefix("hooklog");
    let mut text = String::new();
    registry.register_collector(Box::new(status));
    prometheus_text::encode(&mut text, &registry).map_err(ApiError::unavailable)?;
    Ok(([(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text))
}

impl Collector for Status {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let mut sheet = Sheet(encoder);
        let parts = [problems, server, tls, deliveries, storage, consumers, destinations];
        parts.iter().try_for_each(|part| part(&mut sheet, self))
    }
}

fn problems(sheet: &mut Sheet, status: &Status) -> fmt::Result {
    let each = status.problems.iter().map(|problem| {
        let subject = problem.subject.as_deref().unwrap_or_default();
        ([("severity", problem.severity.as_str()), ("kind", &*problem.kind), ("subject", subject)], 1.0)
    });
    sheet.gauges("problem", "1 for each entry in the list of problems.", each)?;
    let counts = [Severity::Critical, Severity::Warning].map(|severity| {
        let count = status.problems.iter().filter(|problem| problem.severity == severity).count();
        ([("severity", severity.as_str())], count as f64)
    });
    sheet.gauges("problems", "How many entries the list of problems has.", counts)
}

fn server(sheet: &mut Sheet, status: &Status) -> fmt::Result {
    sheet.gauges("build_info", "Always 1.", [([("version", &*status.version)], 1.0)])?;
    sheet.gauge("uptime_seconds", "Time since the server started.", status.uptime_seconds as f64)?;
    sheet.gauge("healthy", "1 while events can be stored.", status.healthy.into())?;
    let connections = status.connections_by_shard.iter().sum::<usize>();
    sheet.gauge("connections", "Open connections of senders.", connections as f64)?;
    let is_refused = status.last_reload.as_ref().is_some_and(|reload| reload.error.is_some());
    sheet.gauge("reload_failed", "1 if the last reload was refused.", is_refused.into())?;
    let dropped = [([], crate::logging::dropped_lines())];
    sheet.counters("dropped_log_lines", "Lines of the server's own log that came too fast.", dropped)
}

fn tls(sheet: &mut Sheet, status: &Status) -> fmt::Result {
    let handshakes = status.tls_handshakes.iter().map(|(outcome, &count)| ([("outcome", &**outcome)], count));
    sheet.counters("tls_handshakes", "TLS handshakes of senders, by outcome.", handshakes)?;
    let failures = status.tls_failures_by_reason.iter().map(|(reason, &count)| ([("reason", &**reason)], count));
    sheet.counters("tls_failures", "Failed TLS handshakes, by cause.", failures)?;
    let expiries = status.certificates.iter().map(|certificate| {
        ([("certificate", &*certificate.origin)], certificate.expires_at.map_or(0.0, |end| end.as_second() as f64))
    });
    sheet.gauges("certificate_expiry_timestamp_seconds", "When it expires; 0 until it is issued.", expiries)?;
    let starts = status.certificates.iter().map(|certificate| {
        ([("certificate", &*certificate.origin)], certificate.valid_from.map_or(0.0, |start| start.as_second() as f64))
    });
    sheet.gauges("certificate_start_timestamp_seconds", "When it became valid; 0 until it is issued.", starts)
}

fn deliveries(sheet: &mut Sheet, status: &Status) -> fmt::Result {
    let outcomes = status.sources.iter().flat_map(|source| {
        let &SourceStatus { accepted, duplicate, rejected, unavailable, .. } = source;
        [("accepted", accepted), ("duplicate", duplicate), ("rejected", rejected), ("unavailable", unavailable)]
            .map(|(outcome, count)| ([("source", &*source.name), ("outcome", outcome)], count))
    });
    sheet.counters("deliveries", "Deliveries by source and outcome.", outcomes)?;
    let rejects = status.sources.iter().flat_map(|source| {
        source
            .rejected_by_reason
            .iter()
            .map(|(reason, &count)| ([("source", &*source.name), ("reason", &**reason)], count))
    });
    sheet.counters("rejects", "Rejected deliveries by source and reason.", rejects)?;
    let kept = status.sources.iter().map(|source| ([("source", &*source.name)], source.rejects.kept as f64));
    sheet.gauges("rejects_kept", "Rejected deliveries that can still be retried.", kept)?;
    let not_kept = status.sources.iter().map(|source| ([("source", &*source.name)], source.rejects.not_kept));
    sheet.counters("rejects_not_kept", "Rejected deliveries for which there was no room.", not_kept)?;
    let refusals = status.refused_by_reason.iter().map(|(reason, &count)| ([("reason", &**reason)], count));
    sheet.counters("refused_requests", "Requests turned away before their signature was looked at.", refusals)?;
    let silences = status.sources.iter().map(|source| {
        let age = |time| Timestamp::now().duration_since(time).as_secs_f64().max(0.0);
        ([("source", &*source.name)], source.last_verified_at.map_or(status.uptime_seconds as f64, age))
    });
    let help = "Time since the source's last verified delivery, or since the start if none is known.";
    sheet.gauges("source_last_event_age_seconds", help, silences)?;
    sheet.histogram("ack_duration_seconds", "From a whole verified request to its reply.", &status.ack_us, 1e6)
}

fn storage(
    sheet: &mut Sheet,
    Status { log, compaction, disk, index, id_filter, durable_offset, .. }: &Status,
) -> fmt::Result {
    sheet.histogram("sync_duration_seconds", "Of each synced write to the log.", &log.sync_us, 1e6)?;
    sheet.histogram("batch_events", "Events in each synced write.", &log.batch_events, 1.0)?;
    sheet.gauge("log_first_offset", "The oldest event that is retained.", log.first_offset as f64)?;
    sheet.gauge("log_last_offset", "The newest durable event.", *durable_offset as f64)?;
    sheet.gauge("log_bytes", "The size of the log.", log.bytes as f64)?;
    sheet.gauge("compaction_backlog_bytes", "Closed segments not yet compacted.", compaction.backlog_bytes as f64)?;
    sheet.gauges("index_bytes", "The size of the index.", index.map(|index| ([], index.bytes as f64)))?;
    sheet.gauges("index_keys", "An estimate of the keys on disk.", index.map(|index| ([], index.keys as f64)))?;
    sheet.gauge("id_filter_bytes", "The memory of the filter over stored ids.", id_filter.bytes as f64)?;
    sheet.gauge("id_filter_lookup_ratio", "The share of new events that it lets through.", id_filter.lookup_share)?;
    sheet.gauge("disk_available_bytes", "Free space for the data folder.", disk.available_bytes as f64)?;
    sheet.gauge("disk_reserve_bytes", "No event is stored while less is free.", disk.reserve_bytes as f64)?;
    sheet.gauge("disk_size_bytes", "The size of the data folder's file system.", disk.total_bytes as f64)
}

fn consumers(sheet: &mut Sheet, status: &Status) -> fmt::Result {
    let each = |value: fn(&ConsumerStatus) -> f64| {
        status.consumers.iter().map(move |consumer| ([("consumer", &*consumer.name)], value(consumer)))
    };
    sheet.gauges("consumer_lag_events", "Events past the consumer's cursor.", each(|it| it.lag as f64))?;
    sheet.gauges("consumer_lag_seconds", "The age of the oldest of those events.", each(|it| it.lag_seconds))?;
    sheet.gauges(
        "consumer_broken",
        "1 if the consumer cannot read from its cursor.",
        each(|it| it.problem.is_some().into()),
    )
}

fn destinations(sheet: &mut Sheet, status: &Status) -> fmt::Result {
    let each = |value: fn(&DestinationStatus) -> f64| {
        status.destinations.iter().map(move |it| ([("destination", &*it.name)], value(it)))
    };
    let up = each(|it| matches!(it.state, Condition::Ok | Condition::Failing | Condition::Paused).into());
    sheet.gauges("destination_up", "0 if the destination is down, halted or gone from the config.", up)?;
    sheet.gauges("destination_lag_events", "Events that are still to be sent.", each(|it| it.lag as f64))?;
    sheet.gauges(
        "destination_lag_seconds",
        "The age of the oldest of those events.",
        each(|it| it.lag_seconds as f64),
    )?;
    sheet.gauges("destination_dead_letters", "Events that wait for an operator.", each(|it| it.dead_letters as f64))?;
    let attempts = status.destinations.iter().flat_map(|it| {
        [("delivered", it.activity.delivered), ("failed", it.activity.failed_attempts)]
            .map(|(outcome, count)| ([("destination", &*it.name), ("outcome", outcome)], count))
    });
    sheet.counters("destination_attempts", "Attempts to send an event, by outcome.", attempts)
}
