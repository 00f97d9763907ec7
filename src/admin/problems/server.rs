//! The problems of the server as a whole: its storage, its config, its certificates and its listeners.

use super::sources::remedy_for;
use super::{DAY, HOUR, MINUTE, Problem, Severity, roughly, seconds_since};
use crate::admin::CertificateStatus;
use crate::admin::status::{DiskStatus, Status};
use crate::admin::upkeep::{CompactionStatus, RetentionStatus};
use crate::commit::FilterStatus;
use crate::http::tls::HandshakeFailure;
use bytesize::ByteSize;
use jiff::Timestamp;

/// Refusals that come before a request has a source, and that a wrong set-up gives to every sender.
const LISTENER_REFUSALS: [&str; 5] =
    ["bad_proxy_header", "https_required", "bad_host", "headers_too_large", "overloaded"];
const HANDSHAKE_FAILURES: [HandshakeFailure; 6] = [
    HandshakeFailure::OldVersion,
    HandshakeFailure::NoCipher,
    HandshakeFailure::NoKeyExchange,
    HandshakeFailure::NeedsRsa,
    HandshakeFailure::NoCertificate,
    HandshakeFailure::Untrusted,
];
const MAX_QUOTED_PATHS: usize = 3;

pub(super) fn find(status: &Status, now: Timestamp, found: &mut Vec<Problem>) {
    found.extend(storage(status));
    found.extend(id_filter(status.id_filter));
    found.extend(disk(&status.disk, &status.retention));
    found.extend(retention(status));
    compaction(&status.compaction, found);
    config(status, found);
    found.extend(status.certificates.iter().filter_map(|status| certificate(status, now)));
    found.extend(unknown_paths(status, now));
    listeners(status, now, found);
}

fn storage(status: &Status) -> Option<Problem> {
    if let Some(trouble) = &status.trouble {
        let problem = Problem::new(Severity::Critical, "storage_failing", "Events are not being stored");
        let remedy = "Free some space or mend the disk. The server resumes by itself.";
        return Some(problem.because(format!("Senders get 503: {trouble}")).remedy(remedy));
    }
    if let Some(trouble) = &status.index_trouble {
        let problem = Problem::new(Severity::Critical, "index_failing", "The index takes no new ids");
        let cause = format!("They wait in memory, and once there are too many, senders get 503: {trouble}");
        return Some(problem.because(cause).remedy("Free some space or mend the disk. It is tried again each second."));
    }
    status.index.is_none().then(|| {
        Problem::new(Severity::Warning, "index_rebuilding", "The index is being rebuilt")
            .because("Deliveries that may be duplicates wait for it, and can get 503.")
            .remedy("Wait. The server's log shows the progress.")
    })
}

pub(super) fn id_filter(FilterStatus { bytes, lookup_share }: FilterStatus) -> Option<Problem> {
    (lookup_share > 0.25).then(|| {
        let share = lookup_share * 100.0;
        Problem::new(Severity::Warning, "id_filter_full", "The id filter is too small for the ids that are stored")
            .because(format!("At {}, it leaves {share:.0}% of new events to be looked up on disk.", ByteSize(bytes)))
            .remedy("Raise `limits.id_filter` and restart, or shorten `dedup_ttl`. Only speed is at stake.")
    })
}

pub(super) fn disk(disk: &DiskStatus, retention: &RetentionStatus) -> Option<Problem> {
    // Ingestion stops at the reserve, so only what is free above it counts.
    let room_bytes = disk.available_bytes.saturating_sub(disk.reserve_bytes);
    let share = room_bytes as f64 / disk.total_bytes as f64;
    let seconds = if room_bytes == 0 { 0 } else { retention.full_in_seconds.unwrap_or(u64::MAX) };
    let summary = match seconds {
        0 => "The disk is full".into(),
        _ if seconds <= 7 * DAY => format!("The disk fills in {}", roughly(seconds)),
        _ if share < 0.1 => "The disk is nearly full".into(),
        _ => return None,
    };
    let remedy = if retention.held_back_by.is_empty() {
        "Add space, set `[retention]`, or run `hooklog prune`."
    } else {
        "Add space, or see to the readers that hold retention back."
    };
    let problem = Problem::new(Severity::critical_if(seconds < DAY || share < 0.02), "disk_low", summary);
    let cause =
        format!("{} is free, and events stop at {}.", ByteSize(disk.available_bytes), ByteSize(disk.reserve_bytes));
    Some(problem.because(cause).remedy(remedy))
}

fn retention(Status { retention, .. }: &Status) -> Option<Problem> {
    let stuck = Problem::new(Severity::Warning, "retention_stuck", "Retention has stopped");
    if let Some(trouble) = &retention.trouble {
        return Some(stuck.because(trouble).remedy("Run `hooklog fsck`, and look at the server's log."));
    }
    let holder = retention.held_back_by.first()?;
    let cause =
        format!("The {} {} still needs offset {}, which is due to go.", holder.kind, holder.name, holder.needs_from);
    let remedy = "Let it catch up or delete it. For a destination, see to its own problems and dead letters.";
    Some(stuck.because(cause).remedy(remedy))
}

pub(super) fn compaction(status: &CompactionStatus, found: &mut Vec<Problem>) {
    let backlog = ByteSize(status.backlog_bytes);
    if let Some(error) = &status.error {
        let problem = Problem::new(Severity::Warning, "compaction_failing", format!("{backlog} cannot be compacted"));
        found.push(problem.because(error).remedy("Free some space or mend the disk. It is tried again by itself."));
    } else if status.behind_seconds >= 5 * MINUTE {
        let problem = Problem::new(Severity::Warning, "compaction_behind", format!("{backlog} waits to be compacted"));
        let cause = format!(
            "Compaction uses only idle processor time, and has been behind for {}. Meanwhile the log takes about ten \
             times the disk, and searches are slow.",
            roughly(status.behind_seconds)
        );
        found.push(
            problem.because(cause).remedy("Wait if it is shrinking. Otherwise add a core, or run `hooklog compact`."),
        );
    }
    found.extend(status.damaged_segments.iter().map(|file| {
        Problem::new(Severity::Critical, "segment_damaged", "A segment of the log is damaged")
            .about(file)
            .because("Its file is missing, or a reader or compaction could not read all of it.")
            .remedy("Run `hooklog fsck`. Then stop the server, and restore that file or run `hooklog fsck --repair`.")
    }));
}

fn config(status: &Status, found: &mut Vec<Problem>) {
    found.extend(status.healthz_failed.then(|| {
        Problem::new(Severity::Warning, "healthz_failed", "The health check is failed on purpose")
            .because("An operator ran `hooklog healthz fail`, so balancers send nothing here.")
            .remedy("Run `hooklog healthz restore`.")
    }));
    found.extend(status.broken_files.iter().map(|broken| {
        let is_refusing = broken.paths_unknown || !broken.unavailable_paths.is_empty();
        let summary = format!("The config file {} is not loaded", broken.file);
        Problem::new(Severity::critical_if(is_refusing), "config_file_broken", summary)
            .about(&broken.file)
            .because(format!("{broken}."))
            .remedy("Fix the file and run `hooklog reload`. A restart before that makes its sources answer 503.")
    }));
    let Some(reload) = &status.last_reload else { return };
    found.extend(reload.error.as_ref().map(|error| {
        Problem::new(Severity::Warning, "reload_refused", "The last reload was refused")
            .because(error)
            .remedy("Fix the config and run `hooklog reload`. Until then a restart will fail.")
    }));
    found.extend((!reload.needs_restart.is_empty()).then(|| {
        Problem::new(Severity::Warning, "restart_needed", "Some settings wait for a restart")
            .because(format!("A reload cannot change {}.", reload.needs_restart.join(", ")))
            .remedy("Restart the server.")
    }));
}

/// Certificates are renewed with a third of their life left. The limits are shares of that life, so that one which
/// lasts only six days is not a problem from its first minute.
pub(super) fn certificate(certificate: &CertificateStatus, now: Timestamp) -> Option<Problem> {
    let left = certificate.expires_at.map_or(0, |end| seconds_since(Some(now), end));
    let lifetime = certificate.expires_at.map_or(0, |end| seconds_since(certificate.valid_from, end));
    if left > (lifetime / 5).min(14 * DAY) && certificate.trouble.is_none() {
        return None;
    }
    let summary = match certificate.expires_at {
        None => "A certificate is not issued yet".into(),
        Some(_) if left == 0 => "A certificate has expired".into(),
        Some(_) => format!("A certificate expires in {}", roughly(left)),
    };
    let cause = certificate.trouble.as_deref().unwrap_or("it has not been renewed");
    let remedy = match &*certificate.origin {
        "acme" => "Check that its names lead to this host on port 443. `hooklog reload` then orders again.",
        _ => "Replace its files. The server picks them up by itself.",
    };
    let severity = Severity::critical_if(left <= (lifetime / 10).min(3 * DAY));
    let problem = Problem::new(severity, "certificate_expiring", summary).about(&certificate.origin);
    Some(problem.because(format!("{}: {cause}", certificate.origin)).remedy(remedy))
}

/// A scanner tries each path once and signs nothing. A provider with a wrong URL signs, or comes back.
fn unknown_paths(status: &Status, now: Timestamp) -> Option<Problem> {
    let recent = status.unknown_paths.iter().filter(|seen| {
        let age = seconds_since(Timestamp::from_microsecond(seen.last_us).ok(), now);
        age < HOUR && (seen.signed > 0 || seen.deliveries >= 3)
    });
    let quoted =
        Vec::from_iter(recent.take(MAX_QUOTED_PATHS).map(|seen| format!("{} to \"{}\"", seen.deliveries, seen.path)));
    (!quoted.is_empty()).then(|| {
        Problem::new(Severity::Warning, "unknown_path", "Deliveries go to a path that no source has")
            .because(format!("They got 404, and are not kept: {}.", quoted.join(", ")))
            .remedy("Correct the URL at the provider, or add the path to a source's `paths`.")
    })
}

/// Scanners cause these too, so they count only while no delivery gets through.
fn listeners(status: &Status, now: Timestamp, found: &mut Vec<Problem>) {
    let last_verified_at = status.sources.iter().filter_map(|source| source.last_verified_at).max();
    let lately = |count: Option<&u64>, last_at: Option<&Timestamp>| {
        let last_at = last_at.copied();
        let is_silent = last_verified_at < last_at && seconds_since(last_verified_at, now) > MINUTE;
        count.copied().filter(|&count| count >= 3 && seconds_since(last_at, now) < 15 * MINUTE && is_silent)
    };
    for reason in LISTENER_REFUSALS {
        found.extend(lately(status.refused_by_reason.get(reason), status.last_refused_at.get(reason)).map(|count| {
            Problem::new(Severity::Warning, "listener_refusing", "Requests are turned away unread")
                .about(reason)
                .because(format!("{count} were turned away as `{reason}`, and none has passed since."))
                .remedy(remedy_for(reason))
        }));
    }
    for failure in HANDSHAKE_FAILURES {
        let reason = failure.reason();
        let count = lately(status.tls_failures_by_reason.get(reason), status.last_tls_failure_at.get(reason));
        let (cause, remedy) = failure.explanation().split_once(": ").unwrap_or_default();
        found.extend(count.map(|count| {
            Problem::new(Severity::Warning, "tls_failing", "TLS handshakes fail")
                .about(reason)
                .because(format!("{count} failed because {cause}, and no delivery has passed since."))
                .remedy(format!("If the sender is genuine: {remedy}."))
        }));
    }
}
