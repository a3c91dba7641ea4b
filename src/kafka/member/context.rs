//! librdkafka's callbacks. They only queue signals, so the member's loop decides in program order.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, TopicPartitionList};

use super::statistics::Statistics;
use crate::group::Event;
use crate::kafka::client::{NotCommitted, Plain, code_of};
use crate::kafka::ffi::group::Identity;
use crate::kafka::ffi::list;
use crate::plumbing::lock;

pub type Native = BaseConsumer<Context>;

/// From a callback, or from a look-up.
pub enum Signal {
    Event(Event),
    Committed(Result<(), NotCommitted>),
    Error(RDKafkaErrorCode, String),
    /// Something to log, and to give as the reason while the member is out of its group.
    Trouble(String),
    BrokersConnected(usize),
    /// A callback ran with nothing to report. librdkafka's queue may hold more.
    Nothing,
}

#[derive(Default)]
pub struct Signals(Mutex<VecDeque<Signal>>);

impl Signals {
    pub fn push(&self, signal: Signal) {
        lock(&self.0).push_back(signal);
    }
}

#[derive(Default)]
pub struct Context {
    signals: Arc<Signals>,
    /// Who the member was when a revoke came, until that is answered.
    revoked_as: Mutex<Option<Arc<Identity>>>,
    is_closing: AtomicBool,
    coordinator: Mutex<Option<i32>>,
    pub plain: Plain,
}

impl Context {
    pub fn push(&self, signal: Signal) {
        self.signals.push(signal);
    }

    pub fn signals(&self) -> Arc<Signals> {
        self.signals.clone()
    }

    pub fn revoked_as(&self) -> Option<Arc<Identity>> {
        lock(&self.revoked_as).clone()
    }

    pub fn next_signal(&self) -> Option<Signal> {
        lock(&self.signals.0).pop_front()
    }

    /// The broker that librdkafka took for the coordinator at its last statistics.
    pub fn coordinator(&self) -> Option<i32> {
        *lock(&self.coordinator)
    }

    /// From now on rebalances are answered in the callback. A close would otherwise wait for ever.
    pub fn begin_closing(&self) {
        self.is_closing.store(true, Ordering::SeqCst);
    }
}

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        let cannot_connect = self.plain.note_log(level, facility, message);
        self.push(cannot_connect.map_or(Signal::Nothing, Signal::Trouble));
    }

    fn stats_raw(&self, json: &[u8]) {
        let Ok(statistics) = serde_json::from_slice::<Statistics>(json) else {
            return self.push(Signal::Nothing);
        };
        *lock(&self.coordinator) = statistics.coordinator();
        self.push(Signal::BrokersConnected(statistics.brokers_connected()));
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.push(match self.plain.note_error(reason) {
            Ok(cannot_connect) => cannot_connect.map_or(Signal::Nothing, Signal::Trouble),
            Err(_) => Signal::Error(code_of(&error), reason.to_owned()),
        });
    }
}

impl ConsumerContext for Context {
    fn rebalance(&self, consumer: &Native, kind: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let partitions = list::elements(list).map(|element| element.id).collect();
        if self.is_closing.load(Ordering::SeqCst) {
            let _ = answer_revoke(consumer);
        } else if kind == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            lock(&self.revoked_as).take();
            self.push(Signal::Event(Event::Assign(partitions)));
        } else {
            *lock(&self.revoked_as) = Identity::of(consumer).map(Arc::new);
            let is_lost = consumer.assignment_lost();
            self.push(Signal::Event(Event::Revoke {
                partitions,
                is_lost,
            }));
        }
    }

    fn commit_callback(&self, result: KafkaResult<()>, _: &TopicPartitionList) {
        self.push(Signal::Committed(
            result.map_err(|error| NotCommitted::Kafka(code_of(&error))),
        ));
    }
}

/// librdkafka keeps what the group has given the member apart from what it is told to fetch. So an
/// answer names no partition, and this client can never fetch one.
pub fn answer_assign(consumer: &Native) -> KafkaResult<()> {
    match consumer.rebalance_protocol() {
        RebalanceProtocol::Cooperative => consumer.incremental_assign(&TopicPartitionList::new()),
        _ => consumer.assign(&TopicPartitionList::new()),
    }
}

pub fn answer_revoke(consumer: &Native) -> KafkaResult<()> {
    lock(&consumer.context().revoked_as).take();
    match consumer.rebalance_protocol() {
        RebalanceProtocol::Cooperative => consumer.incremental_unassign(&TopicPartitionList::new()),
        _ => consumer.unassign(),
    }
}
