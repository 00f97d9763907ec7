//! What the server tells systemd. Without systemd, all of it does nothing.

use crate::commit;
use crate::services::{Mail, Mailbox};
use sd_notify::NotifyState;
use std::sync::Arc;
use tokio::sync::oneshot;

const BEATS_PER_TIMEOUT: u32 = 6;

pub fn report_starting() {
    notify(&[NotifyState::Status("recovering the log and its index")]);
}

/// Also starts feeding the watchdog, if there is one.
pub fn report_ready(committer: &commit::Handle, shards: &[Arc<Mailbox>]) {
    notify(&[NotifyState::Ready, NotifyState::Status(&status(committer))]);
    let Some(timeout) = sd_notify::watchdog_enabled() else { return };
    let committer = committer.clone();
    let shards = shards.to_vec();
    tokio::spawn(async move {
        loop {
            if all_answer(&committer, &shards).await {
                notify(&[NotifyState::Watchdog, NotifyState::Status(&status(&committer))]);
            }
            tokio::time::sleep(timeout / BEATS_PER_TIMEOUT).await;
        }
    });
}

pub fn report_stopping() {
    notify(&[NotifyState::Stopping, NotifyState::Status("draining")]);
}

/// Waits for every loop to come round. One that turns senders away for a full disk does, as no restart would help it.
async fn all_answer(committer: &commit::Handle, shards: &[Arc<Mailbox>]) -> bool {
    for shard in shards {
        let (ping, answer) = oneshot::channel();
        shard.post(Mail::Ping(ping));
        if answer.await.is_err() {
            return false;
        }
    }
    committer.ping().await.is_ok()
}

fn status(committer: &commit::Handle) -> String {
    match committer.trouble() {
        // A line break would begin another assignment.
        Some(trouble) => format!("NOT STORING EVENTS: {}", trouble.replace('\n', " ")),
        None => format!("storing events; at offset {}", committer.view().durable_offset()),
    }
}

fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!(%error, "cannot notify systemd");
    }
}
