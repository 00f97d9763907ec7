//! How a destination is, for operators.

use super::ack_after::AckAfterStatus;
use super::activity::Activity;
use super::destination::{Destination, State};
use super::schedule::{MAX_DEAD_LETTERS, MAX_FAILING_EVENTS};
use super::sink::node_name;
use crate::config::Target;
use crate::cursors::count;
use crate::log::wall_us;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::Instant;

const MAX_LISTED_FAILING: usize = 20;

#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct DestinationStatus {
    pub name: String,
    /// Such as `http` or `postgres`. This and the address are absent once it is removed from the config.
    pub kind: Option<String>,
    pub address: Option<String>,
    /// What this host is called at the destination, as in an inbox's `node` column. HTTP has no use for it.
    pub node: Option<String>,
    pub state: Condition,
    /// Why it is halted, and what to do.
    pub halted: Option<String>,
    /// The destination's answer, if it was that and not an operator that paused it.
    pub paused_because: Option<Arc<str>>,
    /// When its database was found to have lost this node's cursor, unless a full replay or a resume has followed.
    pub emptied_at: Option<Timestamp>,
    /// The limit that it has reached, and what to do.
    pub full: Option<String>,
    /// Why it cannot read the log or save its cursor at present. It tries again each second.
    pub disk_error: Option<Arc<str>>,
    /// What is left of a `Retry-After` that holds the whole destination.
    pub throttled_seconds: u64,
    /// Offsets that are still to be sent or passed over.
    pub lag: u64,
    /// The age of the oldest of them, as of about a second ago.
    pub lag_seconds: u64,
    /// How long it holds events on purpose, to fill a batch.
    pub linger_seconds: u64,
    /// Offsets that are still to be replayed.
    pub replaying: u64,
    pub in_flight: usize,
    /// Events that have failed and will be tried again.
    pub failing: usize,
    /// When the first of them began to fail.
    pub failing_since: Option<Timestamp>,
    pub oldest_failing: Vec<Failing>,
    pub dead_letters: usize,
    /// Ordering keys whose events wait behind a dead letter or a failing event.
    pub held_keys: usize,
    /// The events that wait so. They are part of `lag`.
    pub held_events: u64,
    pub ack_after: AckAfterStatus,
    #[serde(flatten)]
    pub activity: Activity,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Condition {
    Ok,
    /// Some event has failed and waits for another attempt, or waits behind a dead letter.
    Failing,
    /// It accepts nothing, and is being probed.
    Down,
    Paused,
    Halted,
    /// It has left the config, and still has a cursor.
    Removed,
}

#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Failing {
    pub offset: u64,
    pub attempts: u32,
    pub error: Arc<str>,
}

impl Destination {
    pub fn status(&self) -> DestinationStatus {
        let (state, view) = self.lock();
        let schedule = &state.schedule;
        let ledger = schedule.ledger();
        let cursor = ledger.cursor();
        let target = state.settings.as_ref().map(|settings| &settings.destination.target);
        let (presumed_dead, failing): (Vec<_>, Vec<_>) =
            cursor.failures.iter().partition(|&(&offset, failed)| failed.is_presumed_dead && !ledger.is_dead(offset));
        let presumed_replays = presumed_dead.iter().filter(|(offset, _)| cursor.replays.contains(offset)).count();
        let held = schedule.held_keys();
        let throttled_for = schedule.throttled_for(Instant::now());
        DestinationStatus {
            name: self.name.clone(),
            kind: target.map(|target| target.kind().into()),
            address: target.map(Target::address),
            node: target.filter(|target| !matches!(target, Target::Http(_))).map(|_| node_name(&view.manifest)),
            state: match target {
                None => Condition::Removed,
                _ if state.halted.is_some() => Condition::Halted,
                _ if cursor.paused => Condition::Paused,
                _ if schedule.is_down() => Condition::Down,
                _ if !failing.is_empty() || !held.is_empty() => Condition::Failing,
                _ => Condition::Ok,
            },
            halted: state.halted.clone(),
            paused_because: cursor.paused_because.clone(),
            emptied_at: cursor.emptied_at,
            full: limit_reached(&state),
            disk_error: state.read_error.clone().or_else(|| state.save_error.clone()),
            throttled_seconds: throttled_for.map_or(0, |left| left.as_secs_f64().ceil() as u64),
            lag: count(&cursor.owed) - (presumed_dead.len() - presumed_replays) as u64,
            lag_seconds: lag_seconds(&state),
            linger_seconds: state.settings.as_ref().map_or(0, |settings| settings.destination.policy.linger.as_secs()),
            replaying: count(&cursor.replays) - presumed_replays as u64,
            in_flight: schedule.sends_in_flight(),
            failing: failing.len(),
            failing_since: failing.iter().filter_map(|(_, failed)| failed.first_failed_at).min(),
            oldest_failing: Vec::from_iter(failing.iter().take(MAX_LISTED_FAILING).map(|&(&offset, failed)| Failing {
                offset,
                attempts: failed.attempts,
                error: failed.error.clone(),
            })),
            dead_letters: ledger.undelivered().dead_letters.len() + presumed_dead.len(),
            held_keys: held.len(),
            held_events: held.iter().map(|key| key.waiting_count).sum(),
            ack_after: state.senders.status(),
            activity: state.activity.clone(),
        }
    }
}

fn lag_seconds(state: &State) -> u64 {
    let oldest = state.oldest_owed.filter(|known| state.first_owed().is_some_and(|offset| offset <= known.log_end));
    oldest.map_or(0, |oldest| (wall_us().saturating_sub(oldest.received_at_us) / 1_000_000).max(0) as u64)
}

fn limit_reached(state: &State) -> Option<String> {
    let ledger = state.schedule.ledger();
    if ledger.cursor().failures.len() >= MAX_FAILING_EVENTS {
        Some(format!("{MAX_FAILING_EVENTS} events are failing, so later ones wait: mend the handler, or discard some"))
    } else if state.schedule.has_too_many_waiting() {
        Some("too many events wait behind others with their key, so later ones wait too: retry or discard those".into())
    } else if ledger.undelivered().dead_letters.len() >= MAX_DEAD_LETTERS {
        Some(format!(
            "it has {MAX_DEAD_LETTERS} dead letters, so further bad events keep failing: retry or discard some"
        ))
    } else {
        None
    }
}
