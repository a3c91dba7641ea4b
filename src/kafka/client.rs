//! One librdkafka consumer, with its data queue.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::anyhow;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaResult;

use super::context::Context;
use super::ffi::DataQueue;
use super::{Shared, properties};
use crate::config::{Kafka, Protocol};

/// The longest that the Kafka thread waits for one answer from a broker.
pub const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

pub type Native = BaseConsumer<Context>;

pub struct Client {
    pub records: DataQueue<Context>,
    pub consumer: Arc<Native>,
    /// The credentials that it was built with.
    pub security_generation: u64,
}

impl Client {
    /// It joins nothing until [`Client::subscribe`].
    pub fn new(shared: &Shared) -> anyhow::Result<Self> {
        let security_generation = shared.security.generation();
        let mut consumer: Native = properties::consumer(&shared.config, &shared.security)
            .create_with_context(Context::default())
            .map_err(|error| {
                anyhow!(
                    "cannot make the Kafka client: {}",
                    properties::describe_refusal(error)
                )
            })?;
        let waker = || {
            let hub = shared.hub.clone();
            move || hub.wake_kafka()
        };
        consumer.set_nonempty_callback(waker());
        let consumer = Arc::new(consumer);
        shared.security.enrol(&consumer);
        Ok(Self {
            records: DataQueue::new(consumer.clone(), Box::new(waker())),
            consumer,
            security_generation,
        })
    }

    pub fn subscribe(&self, kafka: &Kafka) -> KafkaResult<()> {
        // Under KIP-848 the broker matches a pattern against the whole name.
        let patterns = kafka.topics.patterns().map(|pattern| match kafka.protocol {
            Protocol::Classic => pattern.to_owned(),
            Protocol::Consumer => format!("^({pattern}).*"),
        });
        let topics: Vec<String> = kafka
            .topics
            .names()
            .iter()
            .cloned()
            .chain(patterns)
            .collect();
        self.consumer
            .subscribe(&topics.iter().map(String::as_str).collect::<Vec<_>>())
    }

    /// Closes, waiting no longer than `limit`: with a commit outstanding and the brokers down,
    /// librdkafka takes most of a minute. A static member keeps its seat.
    pub fn close(self, limit: Duration) {
        self.consumer.context().begin_closing();
        let (closing, closed) = mpsc::channel::<()>();
        std::thread::spawn(move || {
            let Self {
                records, consumer, ..
            } = self;
            drop(records);
            // The watcher may hold it until its current lookup ends.
            while Arc::strong_count(&consumer) > 1 {
                std::thread::sleep(Duration::from_millis(2));
            }
            drop((consumer, closing));
        });
        let _ = closed.recv_timeout(limit);
    }
}
