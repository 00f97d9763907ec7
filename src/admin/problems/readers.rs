//! The problems of destinations and consumers: events that are not moving.

use super::{MINUTE, Problem, Severity, counted, roughly, seconds_since};
use crate::admin::consumers::ConsumerStatus;
use crate::deliver::{Condition, DestinationStatus};
use jiff::Timestamp;

/// A refusal through `ack_after` is listed for this long.
const REFUSAL_SECONDS: u64 = 5 * MINUTE;
const BEHIND_SECONDS: u64 = 5 * MINUTE;

pub(super) fn find_for_destination(destination: &DestinationStatus, now: Timestamp, found: &mut Vec<Problem>) {
    let problems = [
        condition(destination, now),
        emptied(destination),
        dead_letters(destination),
        held_events(destination),
        full(destination),
        disk_error(destination),
        ack_after(destination, now),
    ];
    found.extend(problems.into_iter().flatten().map(|problem| problem.about(&destination.name)));
}

fn condition(destination: &DestinationStatus, now: Timestamp) -> Option<Problem> {
    let DestinationStatus { name, lag, lag_seconds, activity, .. } = destination;
    let waiting = format!("{} waiting.", counted(*lag, "event is", "events are"));
    let last_error = activity.last_error.as_deref().unwrap_or("none");
    let problem = |severity, kind, state: &str| Problem::new(severity, kind, format!("{name} {state}"));
    Some(match destination.state {
        Condition::Halted => problem(Severity::Critical, "destination_halted", "is halted")
            .because(destination.halted.as_ref().unwrap_or(&waiting))
            .remedy("It sends nothing until an operator has done as the cause says."),
        Condition::Down => {
            let since = activity.down_since.map_or(0, |since| seconds_since(Some(since), now));
            problem(Severity::Critical, "destination_down", "is down")
                .because(format!("It has taken nothing for {}. {waiting} Last error: {last_error}", roughly(since)))
                .remedy("Bring it back. Sending resumes by itself, and nothing is lost.")
        }
        Condition::Paused if let Some(answer) = &destination.paused_because => {
            problem(Severity::Critical, "destination_gone", "wants no more events")
                .because(format!("It answered {answer}, and so is paused. {waiting}"))
                .remedy(format!("Correct its `url` or its handler, and run `hooklog destinations resume {name}`."))
        }
        Condition::Paused => problem(Severity::Warning, "destination_paused", "is paused")
            .because(waiting)
            .remedy(format!("Run `hooklog destinations resume {name}`.")),
        Condition::Removed => problem(Severity::Warning, "destination_removed", "has left the config")
            .because("Its cursor still holds the log back.")
            .remedy(format!("Add it again, or run `hooklog destinations forget {name}`.")),
        _ if destination.throttled_seconds > 0 => problem(Severity::Warning, "destination_throttled", "is throttled")
            .because(format!("Its Retry-After has {} left. {waiting}", roughly(destination.throttled_seconds)))
            .remedy("Raise its limit, or set `rate` below it. Sending resumes by itself."),
        _ if destination.failing > 0 => {
            let state = format!("is failing on {}", counted(destination.failing as u64, "event", "events"));
            problem(Severity::Warning, "destination_failing", &state)
                .because(format!("Last error: {last_error}"))
                .remedy("Fix the handler, or discard those events. They are tried again meanwhile.")
        }
        // The age of a held event says nothing of the destination's speed, and is a problem of its own.
        _ if *lag_seconds >= BEHIND_SECONDS + destination.linger_seconds && destination.held_events == 0 => {
            problem(Severity::Warning, "destination_behind", &format!("is {} behind", roughly(*lag_seconds)))
                .because(waiting)
                .remedy("Make it faster, or raise its `concurrency`.")
        }
        _ => return None,
    })
}

fn emptied(DestinationStatus { name, emptied_at, .. }: &DestinationStatus) -> Option<Problem> {
    emptied_at.map(|at| {
        Problem::new(Severity::Critical, "destination_emptied", format!("{name} may lack events that it had confirmed"))
            .because(format!("At {at:.0} its database had no cursor for this node, so it is new or was restored."))
            .remedy(format!(
                "To send earlier events again, run `hooklog destinations replay {name} --from OFFSET`. Once it has \
                 all that it needs, run `hooklog destinations resume {name}`. Until then, nothing is pruned."
            ))
    })
}

fn dead_letters(DestinationStatus { name, dead_letters, .. }: &DestinationStatus) -> Option<Problem> {
    (*dead_letters > 0).then(|| {
        let summary = format!("{name} has {}", counted(*dead_letters as u64, "dead letter", "dead letters"));
        Problem::new(Severity::Warning, "destination_dead_letters", summary)
            .because("They failed too often, and are not sent again without an operator.")
            .remedy(format!("`hooklog destinations dead-letters {name}` lists them. Retry or discard each."))
    })
}

fn held_events(DestinationStatus { name, held_keys, held_events, .. }: &DestinationStatus) -> Option<Problem> {
    (*held_events > 0).then(|| {
        let keys = counted(*held_keys as u64, "ordering key", "ordering keys");
        let summary = format!("{name} holds back {}", counted(*held_events, "event", "events"));
        Problem::new(Severity::Warning, "destination_holding", summary)
            .because(format!("For {keys}, an earlier event is failing or is a dead letter."))
            .remedy(format!(
                "`hooklog destinations dead-letters {name}` and `failing {name}` list those. Retry or discard each."
            ))
    })
}

fn full(DestinationStatus { name, full, .. }: &DestinationStatus) -> Option<Problem> {
    full.as_ref().map(|limit| {
        Problem::new(Severity::Critical, "destination_full", format!("{name} has reached a limit"))
            .because(limit)
            .remedy(format!("See `hooklog destinations show {name}`. Nothing is lost."))
    })
}

fn disk_error(DestinationStatus { name, disk_error, .. }: &DestinationStatus) -> Option<Problem> {
    disk_error.as_deref().map(|error| {
        Problem::new(Severity::Critical, "destination_disk", format!("{name} cannot read the log or save its place"))
            .because(error)
            .remedy("Free or mend the disk. It tries again each second.")
    })
}

fn ack_after(DestinationStatus { name, ack_after, .. }: &DestinationStatus, now: Timestamp) -> Option<Problem> {
    let refused_at = ack_after.last_refused_at.filter(|&at| seconds_since(Some(at), now) < REFUSAL_SECONDS)?;
    let is_stuck = ack_after.last_confirmed_at.is_none_or(|confirmed_at| confirmed_at < refused_at);
    let severity = if is_stuck { Severity::Critical } else { Severity::Warning };
    let problem = Problem::new(severity, "destination_unconfirmed", format!("senders that wait for {name} get 503"))
        .because(ack_after.last_refusal.as_deref().unwrap_or_default())
        .remedy("Have the destination take those events, or remove `ack_after`. They are stored here meanwhile.");
    Some(problem)
}

pub(super) fn find_for_consumer(consumer: &ConsumerStatus, found: &mut Vec<Problem>) {
    let name = &consumer.name;
    let lag_seconds = consumer.lag_seconds as u64;
    let problem = if let Some(error) = &consumer.problem {
        Problem::new(Severity::Critical, "consumer_broken", format!("{name} cannot read"))
            .because(error.to_string())
            .remedy(format!("Move it with `hooklog consumers rewind {name}`, or delete it."))
    } else if lag_seconds >= BEHIND_SECONDS {
        Problem::new(Severity::Warning, "consumer_behind", format!("{name} is {} behind", roughly(lag_seconds)))
            .because(format!("{} waiting.", counted(consumer.lag, "event is", "events are")))
            .remedy("Check that its worker runs and commits, or delete it if nothing uses it.")
    } else {
        return;
    };
    found.push(problem.about(name));
}
