//! librdkafka's callbacks. They only queue events, so the member's loop decides in program order.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, TopicPartitionList};
use serde::Deserialize;

use super::errors::code_of;
use super::offsets::ids_of;
use super::security::{Diagnoses, Diagnosis};
use crate::hub::lock;
use crate::record::PartitionId;

pub enum Event {
    Assign(Vec<PartitionId>),
    Revoke {
        partitions: Vec<PartitionId>,
        lost: bool,
    },
    Committed(Result<(), RDKafkaErrorCode>),
    Error(RDKafkaErrorCode, String),
    /// The offset was outside the log, and reading resumes at its start.
    OffsetReset(PartitionId),
    BrokersConnected(usize),
    /// A callback ran with nothing to report. The queue may hold more.
    Nothing,
}

#[derive(Default)]
pub struct Context {
    events: Mutex<VecDeque<Event>>,
    closing: AtomicBool,
    diagnoses: Mutex<Diagnoses>,
}

impl Context {
    pub fn next_event(&self) -> Option<Event> {
        lock(&self.events).pop_front()
    }

    /// From now on rebalances are answered in the callback. A close would otherwise wait for ever.
    pub fn begin_closing(&self) {
        self.closing.store(true, Ordering::SeqCst);
    }

    /// Why the last connection failed. A request that needed it only times out.
    pub fn diagnosis(&self) -> Option<Diagnosis> {
        lock(&self.diagnoses).last.clone()
    }

    fn cannot_connect(&self, diagnosis: Diagnosis) {
        let news = lock(&self.diagnoses).note(diagnosis);
        let error = |cause| Event::Error(RDKafkaErrorCode::BrokerTransportFailure, cause);
        self.push(news.map_or(Event::Nothing, error));
    }

    fn push(&self, event: Event) {
        lock(&self.events).push_back(event);
    }
}

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        if let Some(diagnosis) = log(level, facility, message) {
            return self.cannot_connect(diagnosis);
        }
        let reset = (facility == "OFFSET")
            .then(|| reset_partition(message))
            .flatten();
        self.push(reset.map_or(Event::Nothing, Event::OffsetReset));
    }

    fn stats_raw(&self, json: &[u8]) {
        #[derive(Deserialize)]
        struct Statistics {
            brokers: BTreeMap<String, Broker>,
        }
        #[derive(Deserialize)]
        struct Broker {
            nodename: String,
            state: String,
        }
        // The coordinator's connection is listed apart from its broker's, under the same address.
        let count = serde_json::from_slice(json).map(|statistics: Statistics| {
            let up = statistics
                .brokers
                .values()
                .filter(|broker| broker.state == "UP");
            up.map(|broker| &broker.nodename)
                .filter(|name| !name.is_empty())
                .collect::<BTreeSet<_>>()
                .len()
        });
        self.push(count.map_or(Event::Nothing, Event::BrokersConnected));
    }

    fn error(&self, error: KafkaError, reason: &str) {
        match Diagnosis::of(reason) {
            Some(diagnosis) => self.cannot_connect(diagnosis),
            None => self.push(Event::Error(code_of(&error), reason.to_owned())),
        }
    }
}

impl ConsumerContext for Context {
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        kind: RDKafkaRespErr,
        list: &mut TopicPartitionList,
    ) {
        if self.closing.load(Ordering::SeqCst) {
            let _ = unassign(consumer, list);
        } else if kind == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            self.push(Event::Assign(ids_of(list)));
        } else {
            self.push(Event::Revoke {
                partitions: ids_of(list),
                lost: consumer.assignment_lost(),
            });
        }
    }

    fn commit_callback(&self, result: KafkaResult<()>, _: &TopicPartitionList) {
        self.push(Event::Committed(result.map_err(|error| code_of(&error))));
    }
}

/// Answers an assign event, in the form that the group's protocol takes.
pub fn assign(consumer: &BaseConsumer<Context>, list: &TopicPartitionList) -> KafkaResult<()> {
    match consumer.rebalance_protocol() {
        RebalanceProtocol::Cooperative => consumer.incremental_assign(list),
        _ => consumer.assign(list),
    }
}

/// Answers a revoke event.
pub fn unassign(consumer: &BaseConsumer<Context>, list: &TopicPartitionList) -> KafkaResult<()> {
    match consumer.rebalance_protocol() {
        RebalanceProtocol::Cooperative => consumer.incremental_unassign(list),
        _ => consumer.unassign(),
    }
}

/// Passes on a line of librdkafka's log. A failure to connect is returned, to be told in plain words.
pub fn log(level: RDKafkaLogLevel, facility: &str, message: &str) -> Option<Diagnosis> {
    // Begins with the name of librdkafka's thread.
    let detail = message
        .split_once("]: ")
        .filter(|_| message.starts_with("[thrd:"))
        .map_or(message, |(_, rest)| rest);
    let is_failure = facility == "FAIL" && !matches!(level, RDKafkaLogLevel::Debug);
    let diagnosis = is_failure.then(|| Diagnosis::of(detail)).flatten();
    match level {
        // Raw settings go to consumers and producers alike, and each remarks on the other's.
        _ if facility == "CONFWARN" || diagnosis.is_some() => {
            tracing::debug!(facility, detail, "librdkafka")
        }
        RDKafkaLogLevel::Debug | RDKafkaLogLevel::Info => {
            tracing::debug!(facility, detail, "librdkafka")
        }
        RDKafkaLogLevel::Notice => tracing::info!(facility, detail, "librdkafka"),
        _ => tracing::warn!(facility, detail, "librdkafka"),
    }
    diagnosis
}

/// Reads `[thrd:main]: orders [3]: offset reset (at ...`, the only sign of a reset that there is.
fn reset_partition(message: &str) -> Option<PartitionId> {
    let (before, _) = message.split_once("]: offset reset")?;
    let (topic, number) = before.rsplit_once(" [")?;
    Some(PartitionId::new(
        topic.rsplit(' ').next()?,
        number.parse().ok()?,
    ))
}
