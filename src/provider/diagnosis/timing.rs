//! What is wrong with the timestamp of a request whose signature holds.

use super::guess::Trial;
use super::{Case, Cause, Finding, timestamp};
use crate::provider::Variant;
use crate::provider::timestamp::TimeUnit;
use std::time::Duration;

/// A timestamp is taken to be in another unit only if that puts it this close to now.
const PLAUSIBLE_MS: u64 = 10 * 365 * 24 * 60 * 60 * 1000;

pub fn age_seconds(case: &Case, variant: &Variant) -> Option<i64> {
    let sent_ms = variant.timestamp_unit.parse_ms(&timestamp(variant, &case.request)?)?;
    Some(case.now_ms / 1000 - sent_ms / 1000)
}

/// Such as `90 s (1m 30s) old`.
pub fn age_in_words(seconds: i64) -> String {
    let long = humantime::format_duration(Duration::from_secs(seconds.unsigned_abs())).to_string();
    let rough = Vec::from_iter(long.split(' ').take(2)).join(" ");
    let rough = if seconds.unsigned_abs() < 60 { String::new() } else { format!(" ({rough})") };
    format!("{} s{rough} {}", seconds.unsigned_abs(), if seconds < 0 { "in the future" } else { "old" })
}

pub fn add_findings(case: &Case, trial: &Trial, findings: &mut Vec<Finding>) {
    let mut add = |cause: Cause, detail: String, fix: String| {
        if findings.iter().all(|finding| finding.cause != cause) {
            findings.push(Finding { cause, detail, fix });
        }
    };
    let request = crate::http::Request { body: &trial.body, ..case.request };
    let Some(sent) = timestamp(&trial.variant, &request).filter(|sent| !sent.is_empty()) else {
        if trial.variant.timestamp.is_some() {
            let fix = "Make the sender send a timestamp and sign it.";
            add(Cause::SignedString, "No timestamp is sent, and none is signed.".into(), fix.into());
        }
        return;
    };
    let is_plausible = |ms: &i64| ms.abs_diff(case.now_ms) < PLAUSIBLE_MS;
    let mut sent_ms = trial.variant.timestamp_unit.parse_ms(&sent);
    if !sent_ms.is_some_and(|ms| is_plausible(&ms))
        && let Some((unit, setting, ms)) = readings(&sent).find(|(.., ms)| is_plausible(ms))
    {
        let fix = match setting {
            Some(setting) => case.fix_by_setting(&format!("timestamp_unit = \"{setting}\"")),
            None => format!("Make the sender write it in {}.", unit_in_words(trial.variant.timestamp_unit)),
        };
        let detail = format!("The timestamp is in {unit}, not {}.", unit_in_words(trial.variant.timestamp_unit));
        add(Cause::TimestampUnit, detail, fix);
        sent_ms = Some(ms);
    }
    if let Some(sent_ms) = sent_ms.filter(|&ms| !trial.options.tolerates(ms, case.now_ms)) {
        let age = age_in_words(case.now_ms / 1000 - sent_ms / 1000);
        let tolerance = trial.options.tolerance.as_secs();
        let fix = "Check both clocks (`timedatectl`). If something on the way holds deliveries back, raise \
                   `tolerance`. For a request that was saved earlier, give `explain` its arrival time with --at.";
        add(Cause::ClockSkew, format!("The timestamp is {age}, and the tolerance is {tolerance} s."), fix.into());
    }
}

pub fn unit_in_words(unit: TimeUnit) -> &'static str {
    match unit {
        TimeUnit::S => "whole seconds",
        TimeUnit::Ms => "milliseconds",
        TimeUnit::Auto => "whole seconds or milliseconds",
        TimeUnit::Rfc3339 => "RFC 3339",
    }
}

/// Each unit that the text could be in, the `timestamp_unit` for it if there is one, and the time in milliseconds.
fn readings(sent: &[u8]) -> impl Iterator<Item = (&'static str, Option<&'static str>, i64)> {
    let number = str::from_utf8(sent).ok().and_then(|text| text.parse::<f64>().ok());
    let scaled = |ms_per_unit: f64| number.map(|number| (number * ms_per_unit) as i64);
    let known = [(TimeUnit::S, "s"), (TimeUnit::Ms, "ms"), (TimeUnit::Rfc3339, "rfc3339")];
    let known = known.map(|(unit, setting)| (unit_in_words(unit), Some(setting), unit.parse_ms(sent)));
    let others = [("seconds with a fraction", 1e3), ("microseconds", 1e-3), ("nanoseconds", 1e-6)];
    let others = others.map(|(unit, ms_per_unit)| (unit, None, scaled(ms_per_unit)));
    known.into_iter().chain(others).filter_map(|(unit, setting, ms)| Some((unit, setting, ms?)))
}
