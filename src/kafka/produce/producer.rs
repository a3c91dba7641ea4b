//! Writing the app's records so that each fails only for its own fault, and in its key's order.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::Producer as _;
use tokio::time::timeout_at;

use super::client::{Clients, Failure, Placed, Room};
use super::limits::{Batching, KnownLimits, Limits};
use crate::engine::{NotWritten, Written};
use crate::kafka::lookup::topic_settings;
use crate::kafka::security::Security;
use crate::plumbing::Throttle;
use crate::record::Outgoing;

/// A write goes ahead without the topic's limits after this long.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Producer {
    clients: Clients,
    limits: KnownLimits,
    log: Throttle,
}

/// Nothing was sent.
pub enum SendError {
    QueueFull,
    NoProducer(String),
}

impl Producer {
    pub fn new(security: Arc<Security>) -> Self {
        Self {
            clients: Clients::new(security, &[]),
            limits: KnownLimits::default(),
            log: Throttle::default(),
        }
    }

    /// Queues all of the records or none, and waits for the broker's word on each.
    pub async fn send(&self, records: &[Outgoing]) -> Result<Vec<Placed>, SendError> {
        let room = self
            .clients
            .try_reserve(records)
            .ok_or(SendError::QueueFull)?;
        self.send_in(room, records)
            .await
            .map_err(SendError::NoProducer)
    }

    /// The outputs of an ack, outside a transaction. After an error some may have been written.
    pub async fn write(&self, outputs: &[Outgoing]) -> Written {
        let results = self
            .send_in(self.clients.reserve(outputs).await, outputs)
            .await;
        let results = results.map_err(|cause| NotWritten::Failed(cause.into()))?;
        let failures = results
            .iter()
            .zip(outputs)
            .filter_map(|(it, output)| Some((it.err()?, output)));
        match failures.min_by_key(|(failure, _)| !failure.is_lasting()) {
            None => Ok(results.into_iter().flatten().collect()),
            Some((failure, output)) if failure.is_lasting() => {
                Err(NotWritten::Refused(failure.explain(&output.topic)))
            }
            Some((failure, output)) => Err(NotWritten::Failed(failure.explain(&output.topic))),
        }
    }

    async fn send_in(&self, room: Room, records: &[Outgoing]) -> Result<Vec<Placed>, String> {
        let batched = self.batched(records).await;
        let mut results = self.clients.send_in(room.clone(), &batched).await?;
        if results.iter().all(Result::is_ok) {
            return Ok(results);
        }

        let suspects = take_suspects(&batched, &mut results);
        let alone = suspects
            .iter()
            .map(|&it| (&records[it], Batching::OneRecord));
        let again = self.clients.send_in(room, &Vec::from_iter(alone)).await;
        let mut mixed = BTreeSet::new();
        for (index, result) in suspects.into_iter().zip(again.unwrap_or_default()) {
            mixed.extend(result.is_ok().then_some(&*records[index].topic));
            results[index] = result;
        }
        let overtaken = records
            .iter()
            .zip(&results)
            .filter(|(_, it)| **it == Err(Failure::Overtaken));
        mixed.extend(overtaken.map(|(record, _)| &*record.topic));
        for topic in mixed {
            self.limits.distrust(topic);
            if self.log.allows() {
                tracing::warn!(
                    topic,
                    "a topic refused good records along with a bad one, so records go to it singly for a while; grant DescribeConfigs on it"
                );
            }
        }
        Ok(results)
    }

    async fn batched<'a>(&self, records: &'a [Outgoing]) -> Vec<(&'a Outgoing, Batching)> {
        let (mut known, mut batched) = (HashMap::new(), Vec::with_capacity(records.len()));
        let (now_ms, unknown) = (jiff::Timestamp::now().as_millisecond(), Limits::default());
        let until = tokio::time::Instant::now() + LOOKUP_TIMEOUT;
        for same_topic in records.chunk_by(|a, b| a.topic == b.topic) {
            let topic = &*same_topic[0].topic;
            if !known.contains_key(topic) {
                let lookup = self.limits.of(topic);
                let _ = timeout_at(until, lookup.get_or_try_init(|| self.look_up(topic))).await;
                known.insert(topic, lookup.get().cloned());
            }
            let limits = known[topic].as_ref().unwrap_or(&unknown);
            batched.extend(
                same_topic
                    .iter()
                    .map(|it| (it, limits.batching(&it.record, now_ms))),
            );
        }
        // Two producers keep no order between them, and the topic may take the record after all.
        let alone = batched.iter().filter(|it| it.1 == Batching::OneRecord);
        let lanes = HashSet::<_>::from_iter(alone.filter_map(|it| lane_of(it.0)));
        for (outgoing, batching) in batched.iter_mut().filter(|_| !lanes.is_empty()) {
            if lane_of(outgoing).is_some_and(|lane| lanes.contains(&lane)) {
                *batching = Batching::OneRecord;
            }
        }
        batched
    }

    /// An error is not remembered, so the next call asks again.
    async fn look_up(&self, topic: &str) -> Result<Limits, ()> {
        use RDKafkaErrorCode::{TopicAuthorizationFailed, UnsupportedFeature};
        let (native, topic) = (
            self.clients.native(Batching::default()).map_err(drop)?,
            topic.to_owned(),
        );
        let settings = tokio::task::spawn_blocking(move || topic_settings(native.client(), &topic));
        match settings.await.map_err(drop)? {
            Ok(settings) => Ok(Limits::of(&settings)),
            Err(KafkaError::AdminOp(TopicAuthorizationFailed | UnsupportedFeature)) => {
                Ok(Limits::default())
            }
            Err(_) => Err(()),
        }
    }
}

/// Records with the same one keep their order.
fn lane_of(outgoing: &Outgoing) -> Option<(&str, &[u8])> {
    Some((&outgoing.topic, outgoing.record.parts().key?))
}

/// The records that may have been refused for another's fault. One whose key has a later record
/// that was stored cannot be sent again, and is marked instead.
fn take_suspects(records: &[(&Outgoing, Batching)], results: &mut [Placed]) -> Vec<usize> {
    let is_suspect = |result: &Placed| result.is_err_and(Failure::may_be_anothers);
    let Some(first) = results.iter().position(is_suspect) else {
        return Vec::new();
    };
    let (mut stored_later, mut suspects) = (HashSet::new(), Vec::new());
    for (index, &(outgoing, batching)) in records.iter().enumerate().skip(first).rev() {
        let lane = lane_of(outgoing);
        let was_alone = batching.is_filled_by(&outgoing.record);
        match &mut results[index] {
            Ok(_) => stored_later.extend(lane),
            result if was_alone || !is_suspect(result) => {}
            result if lane.is_some_and(|it| stored_later.contains(&it)) => {
                *result = Err(Failure::Overtaken)
            }
            _ => suspects.push(index),
        }
    }
    suspects.reverse();
    suspects
}
