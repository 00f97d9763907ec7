//! What a destination has done lately, as counters and log lines.

use super::schedule::SendSummary;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::fmt::Display;
use std::sync::Arc;

/// All but `last_delivered_at` start again with the server.
#[derive(Clone, Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Activity {
    pub delivered: u64,
    pub failed_attempts: u64,
    pub last_delivered_at: Option<Timestamp>,
    pub last_error: Option<Arc<str>>,
    pub last_error_at: Option<Timestamp>,
    pub down_since: Option<Timestamp>,
}

impl Activity {
    pub(super) fn note_send(&mut self, destination: &str, summary: SendSummary, is_down: bool, now: Timestamp) {
        self.delivered += summary.delivered;
        self.failed_attempts += summary.failed;
        if summary.delivered > 0 {
            self.last_delivered_at = Some(now);
        }
        if summary.last_error.is_some() {
            self.last_error = summary.last_error;
            self.last_error_at = Some(now);
        }
        let error = self.last_error.as_deref().unwrap_or_default();
        for offset in summary.dead_letters {
            tracing::error!(destination, offset, error, "an event is now a dead letter");
        }
        if let Some(offset) = summary.went_back_to {
            let from = offset + 1;
            tracing::warn!(
                destination,
                from,
                "a destination has lost events that it had confirmed; sending them again"
            );
        }
        if summary.was_emptied {
            tracing::warn!(destination, "a destination has no cursor for this node, so it is new or was restored");
        }
        match (self.down_since, is_down) {
            (None, true) => tracing::warn!(destination, error, "a destination is down; its events wait in the log"),
            (Some(_), false) => tracing::info!(destination, "a destination is up again"),
            _ => {}
        }
        self.down_since = is_down.then(|| self.down_since.unwrap_or(now));
    }

    /// Returns the error's text.
    pub(super) fn note_disk_error(&mut self, destination: &str, error: &dyn Display) -> Arc<str> {
        let error: Arc<str> = error.to_string().into();
        if self.last_error.as_ref() != Some(&error) {
            tracing::error!(destination, %error, "a destination cannot use the disk; trying again");
        }
        self.last_error = Some(error.clone());
        self.last_error_at = Some(Timestamp::now());
        error
    }
}
