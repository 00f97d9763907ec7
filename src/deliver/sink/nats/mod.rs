//! A JetStream stream. A whole batch is published before its first acknowledgement is awaited.

mod check;

pub(in crate::deliver) use check::inspect;

use super::{describe, metadata, tls};
use crate::config::{Destination, Nats, NatsLogin};
use crate::deliver::batch::{FailureKind, Outcome, SendResult};
use crate::deliver::outbound::OutboundEvent;
use crate::event::headers_json;
use crate::log::Delivery;
use anyhow::{Context as _, anyhow, ensure};
use async_nats::connection::State;
use async_nats::header::NATS_MESSAGE_ID;
use async_nats::jetstream::context::{ContextBuilder, PublishError, PublishErrorKind};
use async_nats::jetstream::{self, Context, ErrorCode};
use async_nats::{ConnectOptions, HeaderMap, HeaderName};
use humantime::format_duration;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Mutex;
use tokio::time::timeout;

/// Three unanswered pings make the client try another server.
const PING_EVERY: Duration = Duration::from_secs(2);

/// A destination's link to NATS. Once connected, the client reconnects by itself, also to servers that it has learnt
/// of from the cluster.
#[derive(Default)]
pub(super) struct Session {
    context: Mutex<Option<Context>>,
}

impl Session {
    pub async fn send(
        &self,
        events: &[Arc<OutboundEvent>],
        target: &Nats,
        destination: &Destination,
    ) -> anyhow::Result<SendResult> {
        let context = self.context(events, target, destination).await?;
        ensure!(context.client().connection_state() == State::Connected, "the connection is lost; reconnecting");
        let mut outcomes = Vec::with_capacity(events.len());
        let publish_all = async {
            let mut published = Vec::with_capacity(events.len());
            for event in events {
                let delivery = event.delivery();
                let subject = subject(target, delivery.source);
                let headers = headers(event, &delivery);
                published.push(context.publish_with_headers(subject, headers, event.share(delivery.body)).await);
            }
            for (event, published) in events.iter().zip(published) {
                outcomes.push(match async { published?.await }.await {
                    // A cluster knows an id, under this number, before it has stored that id's message.
                    Ok(ack) if ack.sequence == 0 => {
                        Err(FailureKind::Throttled.because("an earlier copy is not stored yet"))
                    }
                    Ok(_) => Ok(()),
                    Err(error) => outcome_of(error, event, target),
                });
            }
        };
        if timeout(destination.timeout, publish_all).await.is_err() {
            let error = format!("no acknowledgement in {}", format_duration(destination.timeout));
            outcomes.resize(events.len(), Err(FailureKind::Throttled.because(error)));
        }
        Ok(SendResult::Each(outcomes))
    }

    /// A server tells its `max_payload` only to a new connection, and a reload may have raised it since. So a batch
    /// with an event that seems too large gets a new connection, and sends under way finish on the old one.
    async fn context(
        &self,
        events: &[Arc<OutboundEvent>],
        target: &Nats,
        destination: &Destination,
    ) -> anyhow::Result<Context> {
        let mut current = self.context.lock().await;
        let all_fit = |max_payload| events.iter().all(|event| fits(event, max_payload));
        match &*current {
            Some(context) if all_fit(context.client().max_payload()) => Ok(context.clone()),
            _ => Ok(current.insert(connect(target, destination).await?).clone()),
        }
    }
}

/// Whether the event's message, with its headers, is within `max_payload`.
fn fits(event: &OutboundEvent, max_payload: usize) -> bool {
    // Escaping makes a byte six at most, and our own headers hold a few texts of bounded length.
    if event.bytes() * 6 + (16 << 10) <= max_payload {
        return true;
    }
    let delivery = event.delivery();
    let headers = headers(event, &delivery);
    let lines = headers.iter().map(|(name, values)| format!("{name}: {}\r\n", values[0]).len());
    "NATS/1.0\r\n\r\n".len() + lines.sum::<usize>() + delivery.body.len() <= max_payload
}

async fn connect(target: &Nats, destination: &Destination) -> anyhow::Result<Context> {
    let options = match &target.login {
        NatsLogin::None => ConnectOptions::new(),
        NatsLogin::Password { user, password } => {
            ConnectOptions::with_user_and_password(user.clone(), password.clone())
        }
        NatsLogin::Token(token) => ConnectOptions::with_token(token.clone()),
        NatsLogin::Credentials(seed) if seed.starts_with("SU") => ConnectOptions::with_nkey(seed.clone()),
        NatsLogin::Credentials(text) => ConnectOptions::with_credentials(text)
            .map_err(|_| anyhow!("`credentials` is neither a .creds file nor a user's NKey seed"))?,
    };
    let mut options = options.name("hooklog").ping_interval(PING_EVERY);
    // A server may ask for TLS even where the URL does not. The client then uses the system's authorities.
    crate::http::crypto_provider();
    if target.uses_tls {
        options = options.require_tls(true).tls_client_config(tls::client_config(&destination.tls, true)?);
    }
    let client = options.connect(&target.servers).await.context("cannot connect")?;
    let in_flight = destination.policy.concurrency * destination.policy.batch;
    // Acknowledgements that were given up on count until they time out, hence the room for twice as many.
    let builder = ContextBuilder::new().timeout(destination.timeout).ack_timeout(destination.timeout);
    Ok(builder.max_ack_inflight(2 * in_flight).build(client))
}

fn subject(target: &Nats, source: &str) -> String {
    [&target.subject, ".", source].concat()
}

/// Some servers find their own headers by searching the whole block, so a sender's text must never spell `Nats-`.
fn headers(event: &OutboundEvent, delivery: &Delivery) -> HeaderMap {
    let escape = |text: String, escaped| if text.contains('N') { text.replace("Nats-", escaped) } else { text };
    let mut headers = HeaderMap::new();
    headers.insert(NATS_MESSAGE_ID, event.key());
    metadata::each_header(event, delivery, |name, value| {
        headers.insert(HeaderName::from_static(name), escape(value.into(), "%4Eats-"));
    });
    headers.insert(HeaderName::from_static("Hooklog-Headers"), escape(headers_json(delivery), "\\u004Eats-"));
    headers
}

fn outcome_of(error: PublishError, event: &OutboundEvent, target: &Nats) -> Outcome {
    let code = error.source().and_then(|source| source.downcast_ref()).map(jetstream::Error::error_code);
    let too_large = |limit| {
        let bytes = event.delivery().body.len();
        Err(FailureKind::Unsendable
            .because(format!("the event, of {bytes} bytes and its headers, is larger than {limit}")))
    };
    match (error.kind(), code) {
        (PublishErrorKind::MaxPayloadExceeded, _) => too_large("the server's max_payload"),
        (_, Some(ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM)) => too_large("the stream's max_msg_size"),
        (_, Some(ErrorCode::STREAM_HEADER_EXCEEDS_MAXIMUM)) => too_large("JetStream allows for headers"),
        (PublishErrorKind::StreamNotFound, _) => {
            let subject = subject(target, event.delivery().source);
            Err(FailureKind::Failed
                .because(format!("no stream takes {subject}, or it has no leader; see `hooklog check`")))
        }
        _ => Err(FailureKind::Throttled.because(describe(error))),
    }
}
