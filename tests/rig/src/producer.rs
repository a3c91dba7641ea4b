//! Writing records, and knowing that the broker has them.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{
    BaseRecord, DeliveryResult, Producer as _, ProducerContext, ThreadedProducer,
};
use rdkafka::{ClientConfig, ClientContext};

use super::{PATIENCE, Record, Topic, headers};

/// Passes each write's result to the call that made it.
struct Reports;

impl ClientContext for Reports {}

impl ProducerContext for Reports {
    type DeliveryOpaque = Arc<mpsc::Sender<KafkaResult<()>>>;

    fn delivery(&self, result: &DeliveryResult<'_>, caller: Self::DeliveryOpaque) {
        let _ = caller.send(
            result
                .as_ref()
                .map(drop)
                .map_err(|(error, _)| error.clone()),
        );
    }
}

/// An idempotent producer, so each record is stored once and in order.
pub struct Producer(ThreadedProducer<Reports>);

impl Producer {
    pub(super) fn new(mut config: ClientConfig, settings: &[(&str, &str)]) -> Self {
        config.set("enable.idempotence", "true");
        for &(key, value) in settings {
            config.set(key, value);
        }
        let producer: ThreadedProducer<_> = config
            .create_with_context(Reports)
            .expect("create a producer");
        if config.get("transactional.id").is_some() {
            producer
                .init_transactions(PATIENCE)
                .expect("set up transactions");
        }
        Self(producer)
    }

    /// Writes the records and waits until the broker has confirmed them all.
    pub fn send(&self, topic: &Topic, records: impl IntoIterator<Item = Record>) {
        let (reports, results) = mpsc::channel();
        let reports = Arc::new(reports);
        let mut sent = 0;
        for record in records {
            let mut message = BaseRecord::with_opaque_to(&topic.name, Arc::clone(&reports));
            message.key = record.key.as_deref();
            message.payload = record.value.as_deref();
            message.partition = record.partition;
            message.timestamp = record.timestamp;
            message.headers = (!record.headers.is_empty()).then(|| headers::owned(&record.headers));
            while let Err((error, returned)) = self.0.send(message) {
                assert_eq!(
                    error,
                    KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull)
                );
                std::thread::sleep(Duration::from_millis(5));
                message = returned;
            }
            sent += 1;
        }
        for _ in 0..sent {
            results
                .recv_timeout(PATIENCE)
                .expect("hear from the broker")
                .expect("produce a record");
        }
    }

    /// Begins a transaction. The producer needs a `transactional.id`.
    pub fn begin(&self) {
        self.0.begin_transaction().expect("begin a transaction");
    }

    pub fn commit(&self) {
        self.0
            .commit_transaction(PATIENCE)
            .expect("commit the transaction");
    }

    pub fn abort(&self) {
        self.0
            .abort_transaction(PATIENCE)
            .expect("abort the transaction");
    }
}
