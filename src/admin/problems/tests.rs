use super::*;
use crate::admin::CertificateStatus;
use crate::admin::status::DiskStatus;
use crate::admin::upkeep::{CompactionStatus, RetentionStatus};
use crate::commit::FilterStatus;
use serde_json::{Value, json};

#[test]
fn a_certificate_is_judged_by_the_share_of_its_life_that_is_left() {
    let at = |hours: i64| Timestamp::from_second(hours * 3600).ok();
    for (lifetime_hours, hours_left, expected) in [
        (160, 159, None),
        (160, 50, None),
        (160, 30, Some(Severity::Warning)),
        (160, 10, Some(Severity::Critical)),
        (90 * 24, 15 * 24, None),
        (90 * 24, 13 * 24, Some(Severity::Warning)),
        (90 * 24, 2 * 24, Some(Severity::Critical)),
        (90 * 24, -1, Some(Severity::Critical)),
    ] {
        let certificate = CertificateStatus {
            origin: "acme".into(),
            names: Vec::new(),
            valid_from: at(0),
            expires_at: at(lifetime_hours),
            trouble: None,
        };
        let problem = server::certificate(&certificate, at(lifetime_hours - hours_left).unwrap());
        assert_eq!(problem.map(|problem| problem.severity), expected, "{hours_left} of {lifetime_hours} hours");
    }
}

#[test]
fn a_compaction_backlog_is_a_problem_once_it_has_lasted_or_cannot_shrink() {
    let kinds = |behind_seconds, error: Option<&str>| {
        let status = CompactionStatus { behind_seconds, error: error.map(Into::into), ..CompactionStatus::default() };
        let mut found = Vec::new();
        server::compaction(&status, &mut found);
        Vec::from_iter(found.into_iter().map(|problem| problem.kind))
    };
    assert!(kinds(60, None).is_empty());
    assert_eq!(kinds(600, None), ["compaction_behind"]);
    assert_eq!(kinds(0, Some("No space left on device")), ["compaction_failing"]);
}

#[test]
fn the_id_filter_is_a_problem_once_many_new_events_pass_it() {
    let kind = |lookup_share| server::id_filter(FilterStatus { bytes: 1 << 20, lookup_share }).map(|found| found.kind);
    assert_eq!(kind(0.04), None);
    assert_eq!(kind(0.38).as_deref(), Some("id_filter_full"));
}

#[test]
fn a_small_disk_is_full_at_its_reserve() {
    let judge = |available_bytes, full_in_seconds| {
        let disk = DiskStatus { available_bytes, total_bytes: 1000, reserve_bytes: 50 };
        let problem = server::disk(&disk, &RetentionStatus { full_in_seconds, ..RetentionStatus::default() })?;
        Some(format!("{} {}", problem.severity.as_str(), problem.summary))
    };
    assert_eq!(judge(500, None), None);
    assert_eq!(judge(500, Some(3 * DAY)).unwrap(), "warning The disk fills in 3days");
    assert_eq!(judge(500, Some(HOUR)).unwrap(), "critical The disk fills in 1h");
    assert_eq!(judge(140, None).unwrap(), "warning The disk is nearly full");
    assert_eq!(judge(60, None).unwrap(), "critical The disk is nearly full");
    assert_eq!(judge(50, None).unwrap(), "critical The disk is full");
}

#[test]
fn thousands_of_one_kind_hide_no_other() {
    let many = (0..5000).map(|number| Problem::new(Severity::Critical, "many", "").about(&number.to_string()));
    let listed = shorten(many.chain([Problem::new(Severity::Critical, "other", "")]).collect());
    assert_eq!(listed.len(), MAX_OF_ONE_KIND + 2);
    assert_eq!(listed[MAX_OF_ONE_KIND].summary, "4980 more have the problem many");
    assert_eq!(listed[MAX_OF_ONE_KIND + 1].kind, "other");
}

/// The kinds of problem of a destination that is well but for these fields of its status.
fn destination_kinds(fields: Value) -> Vec<String> {
    let mut status = json!({
        "name": "app", "state": "ok", "throttled_seconds": 0, "lag": 0, "lag_seconds": 0, "linger_seconds": 0,
        "replaying": 0, "in_flight": 0, "failing": 0, "oldest_failing": [], "dead_letters": 0, "held_keys": 0,
        "held_events": 0, "ack_after": crate::deliver::AckAfterStatus::default(), "delivered": 0, "failed_attempts": 0,
    });
    status.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let mut found = Vec::new();
    readers::find_for_destination(&serde_json::from_value(status).unwrap(), Timestamp::UNIX_EPOCH, &mut found);
    Vec::from_iter(found.into_iter().map(|problem| problem.kind))
}

#[test]
fn a_destination_that_is_throttled_or_at_a_limit_is_a_problem() {
    assert!(destination_kinds(json!({})).is_empty());
    assert_eq!(destination_kinds(json!({ "throttled_seconds": 30, "failing": 1 })), ["destination_throttled"]);
    assert_eq!(destination_kinds(json!({ "full": "too many events wait" })), ["destination_full"]);
}

#[test]
fn the_time_that_a_batch_lingers_is_not_lag() {
    let kinds =
        |lag_seconds| destination_kinds(json!({ "lag": 1, "lag_seconds": lag_seconds, "linger_seconds": HOUR }));
    assert!(kinds(HOUR + MINUTE).is_empty());
    assert_eq!(kinds(HOUR + 5 * MINUTE), ["destination_behind"]);
}
