//! A Kafka topic.

mod check;
mod producer;
mod runs;

pub(in crate::deliver) use check::inspect;

use super::{all_unreachable, metadata};
use crate::config::{Destination, Kafka};
use crate::deliver::batch::{Failure, FailureKind, Outcome, SendResult};
use crate::deliver::outbound::OutboundEvent;
use crate::event::headers_json;
use humantime::format_duration;
use producer::{Producer, client_config};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{DeliveryFuture, FutureRecord};
use runs::{Runs, held_back};
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long the client gets to hand back the records of a producer that is abandoned.
const TIMEOUT_SLACK: Duration = Duration::from_secs(5);
const CHECK_PRODUCER_EVERY: Duration = Duration::from_millis(50);

/// A destination's link to its cluster.
///
/// A broker refuses a whole batch of records for the sake of one, and also a batch that is too large as a whole. The
/// batching producer then stops for good, so that no later record passes those. What it leaves goes through a second
/// producer that sends each record by itself, so that only a record that is at fault fails.
#[derive(Default)]
pub(super) struct Session {
    batching: ProducerSlot,
    one_by_one: ProducerSlot,
}

impl Session {
    pub async fn send(
        &self,
        events: &[Arc<OutboundEvent>],
        target: &Kafka,
        destination: &Destination,
    ) -> anyhow::Result<SendResult> {
        let keys = events.iter().map(|event| event.ordering_key.as_deref().filter(|_| destination.policy.sends_runs));
        let mut runs = Runs::new(keys);
        let chosen = |places: &[usize]| Vec::from_iter(places.iter().map(|&place| &*events[place]));

        // A broker refuses a record that follows a gap only if it knows the producer. So each run's first goes ahead.
        let producer = self.batching.get(Batching::On, target, destination).await?;
        for most_of_a_run in [1, usize::MAX] {
            let places = runs.next(most_of_a_run);
            let outcomes = self.batching.produce(&producer, &chosen(&places), target, destination).await;
            let is_settled = |outcome: &Outcome| outcome.as_ref().err().is_none_or(is_outage);
            let is_complete = outcomes.iter().all(is_settled);
            runs.settle(places.into_iter().zip(outcomes).filter(|(_, outcome)| is_settled(outcome)));
            if !is_complete {
                break;
            }
        }
        while let places @ [_, ..] = &*runs.next(1) {
            // The others are delivered, and must not be sent again whatever becomes of these.
            let outcomes = match self.one_by_one.get(Batching::Off, target, destination).await {
                Ok(producer) => self.one_by_one.produce(&producer, &chosen(places), target, destination).await,
                Err(error) => all_unreachable(error, places.len()),
            };
            runs.settle(places.iter().copied().zip(outcomes));
        }
        Ok(SendResult::Each(runs.into_outcomes()))
    }
}

fn is_outage(failure: &Failure) -> bool {
    failure.kind == FailureKind::Unreachable
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Batching {
    On,
    Off,
}

/// A producer that is made when it is first needed, and again after a fatal error or a timeout.
#[derive(Default)]
struct ProducerSlot {
    producer: RefCell<Option<Rc<Producer>>>,
    /// False at first and after an outage. A send then asks for the topic first, which fails quickly and names the cause.
    has_topic: Cell<bool>,
}

impl ProducerSlot {
    async fn get(&self, batching: Batching, target: &Kafka, destination: &Destination) -> anyhow::Result<Rc<Producer>> {
        let producer = match self.producer.take().filter(|producer| producer.is_usable()) {
            Some(producer) => producer,
            None => {
                let mut config = client_config(target, destination)?;
                match batching {
                    Batching::On => config.set("enable.gapless.guarantee", "true"),
                    Batching::Off => config.set("batch.num.messages", "1"),
                };
                Producer::new(&config)?.into()
            }
        };
        self.producer.replace(Some(producer.clone()));
        if !self.has_topic.get() {
            producer.find_topic(&target.topic, destination.timeout).await?;
            self.has_topic.set(true);
        }
        Ok(producer)
    }

    /// Hands over all the events before it waits for the first.
    async fn produce(
        &self,
        producer: &Producer,
        events: &[&OutboundEvent],
        target: &Kafka,
        destination: &Destination,
    ) -> Vec<Outcome> {
        let mut queued = Vec::with_capacity(events.len());
        for event in events {
            // No record may pass one that the client has refused.
            let is_stopped = producer.is_abandoned() || queued.last().is_some_and(Result::is_err);
            queued.push(if is_stopped { Err(KafkaError::Canceled) } else { enqueue(producer, event, &target.topic) });
        }
        let deadline = Instant::now() + destination.timeout;
        let mut outcomes = Vec::with_capacity(events.len());
        let acknowledge_all = async {
            for (event, queued) in events.iter().zip(queued) {
                let acknowledged = acknowledgement(queued).await;
                outcomes.push(acknowledged.or_else(|error| outcome_of(&error, event, producer, destination)));
            }
        };
        tokio::select! {
            () = acknowledge_all => {}
            () = supervise(producer, deadline) => {}
        }
        outcomes.resize_with(events.len(), || Err(timed_out(producer, destination)));
        if outcomes.iter().any(|outcome| outcome.as_ref().is_err_and(is_outage)) {
            self.has_topic.set(false);
        }
        outcomes
    }
}

/// Makes the producer hand back the records that it will never deliver. Ends only if it does not.
async fn supervise(producer: &Producer, deadline: Instant) {
    while Instant::now() < deadline + TIMEOUT_SLACK {
        tokio::time::sleep(CHECK_PRODUCER_EVERY).await;
        if Instant::now() >= deadline {
            producer.abandon();
        } else if producer.fatal_error().is_some() {
            producer.fail_queued();
        }
    }
}

/// The record gets the time at which it is produced. With the time of receipt, the topic's retention could delete a
/// replayed event before anyone has read it.
fn enqueue(producer: &Producer, event: &OutboundEvent, topic: &str) -> Result<DeliveryFuture, KafkaError> {
    let delivery = event.delivery();
    let key = event.key();
    // Each insertion takes the headers and gives them back.
    let mut headers = Some(OwnedHeaders::new_with_capacity(16));
    let mut add = |key, value: &str| headers = headers.take().map(|all| all.insert(Header { key, value: Some(value) }));
    add("Hooklog-Key", &key);
    metadata::each_header(event, &delivery, &mut add);
    add("Hooklog-Headers", &headers_json(&delivery));
    // An event's copies share a partition either way, so that one consumer sees them all.
    let record = FutureRecord::to(topic).key(event.ordering_key.as_ref().unwrap_or(&key));
    producer.client().send_result(FutureRecord { headers, ..record.payload(delivery.body) }).map_err(|(error, _)| error)
}

async fn acknowledgement(queued: Result<DeliveryFuture, KafkaError>) -> Result<(), KafkaError> {
    queued?.await.map_err(|_| KafkaError::Canceled)?.map(drop).map_err(|(error, _)| error)
}

fn outcome_of(error: &KafkaError, event: &OutboundEvent, producer: &Producer, destination: &Destination) -> Outcome {
    use RDKafkaErrorCode::{
        Fatal, InvalidRecord, MessageBatchTooLarge, MessageSizeTooLarge, OutOfOrderSequenceNumber, PurgeQueue,
    };
    Err(match error.rdkafka_error_code() {
        Some(MessageSizeTooLarge | MessageBatchTooLarge) => FailureKind::Unsendable.because(format!(
            "the event, of {} bytes and its headers, is larger than the topic's max.message.bytes",
            event.delivery().body.len()
        )),
        Some(code @ InvalidRecord) => FailureKind::Refused.because(code.to_string()),
        _ if producer.is_abandoned() => timed_out(producer, destination),
        Some(PurgeQueue | Fatal | OutOfOrderSequenceNumber) if producer.has_stopped_at_gap() => held_back(),
        Some(code) => FailureKind::Unreachable.because(producer.fatal_error().unwrap_or_else(|| code.to_string())),
        None if *error == KafkaError::Canceled => held_back(),
        None => FailureKind::Unreachable.because(error.to_string()),
    })
}

fn timed_out(producer: &Producer, destination: &Destination) -> Failure {
    let cause = producer.connection_error().unwrap_or_else(|| "see `hooklog check`".into());
    FailureKind::Unreachable.because(format!("no acknowledgement in {}; {cause}", format_duration(destination.timeout)))
}
