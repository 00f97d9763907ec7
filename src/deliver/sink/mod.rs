//! The kinds of destination. Each connects when it is first needed, and again after that fails.

mod http;
pub(super) mod kafka;
mod metadata;
pub(super) mod nats;
pub(super) mod postgres;
pub(super) mod s3;
mod tls;

pub use http::is_passed_on;

use super::batch::{FailureKind, OutboundBatch, Outcome, SendResult};
use super::settings::Settings;
use crate::config::Target;
use crate::log::{Manifest, View};
use ring::digest::{SHA256, digest};
use std::sync::Arc;
use std::time::Duration;

const MAX_ERROR_CHARACTERS: usize = 400;

/// Sends one destination's batches, under one version of its settings. A reload makes a new sink.
pub(super) struct Sink {
    pub settings: Settings,
    http: http::Session,
    postgres: postgres::Session,
    nats: nats::Session,
    kafka: kafka::Session,
    s3: s3::Session,
}

impl Sink {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            http: Default::default(),
            postgres: Default::default(),
            nats: Default::default(),
            kafka: Default::default(),
            s3: Default::default(),
        }
    }

    /// Always ends: each kind applies the destination's timeout.
    pub async fn send(&self, batch: &OutboundBatch, view: &View) -> SendResult {
        let destination = &self.settings.destination;
        let sent = match &destination.target {
            Target::Http(target) => self.http.send(&batch.events[0], target, &self.settings).await,
            // Boxed, as they are large and run once for many events.
            Target::Postgres(target) => Box::pin(self.postgres.send(batch, view, target, destination)).await,
            Target::Nats(target) => Box::pin(self.nats.send(&batch.events, target, destination)).await,
            Target::Kafka(target) => Box::pin(self.kafka.send(&batch.events, target, destination)).await,
            Target::S3(target) => Box::pin(self.s3.send(batch, view, target, destination)).await,
        };
        sent.unwrap_or_else(|error| SendResult::Each(all_unreachable(error, batch.events.len())))
    }
}

fn all_unreachable(error: anyhow::Error, count: usize) -> Vec<Outcome> {
    vec![Err(FailureKind::Unreachable.because(describe(error))); count]
}

/// What destinations call this node: a hash of its log's id, which itself is a secret.
pub fn node_name(manifest: &Manifest) -> String {
    hex::encode(&digest(&SHA256, &manifest.log_id.to_le_bytes()).as_ref()[..8])
}

async fn in_time<T>(limit: Duration, work: impl Future<Output = T>) -> anyhow::Result<T> {
    let answer = tokio::time::timeout(limit, work).await;
    answer.map_err(|_| anyhow::anyhow!("no answer in {}", humantime::format_duration(limit)))
}

/// An error with its causes, of bounded length.
pub(super) fn describe(error: impl Into<anyhow::Error>) -> Arc<str> {
    let mut text = String::new();
    for cause in error.into().chain().map(ToString::to_string) {
        // Some errors repeat their cause in their own text.
        if !text.contains(&cause) {
            text += if text.is_empty() { "" } else { ": " };
            text += &cause;
        }
    }
    String::from_iter(text.chars().take(MAX_ERROR_CHARACTERS)).into()
}
