//! The bare loop as a transformer: consume, produce and commit, one transaction at a time.

use std::time::Duration;
use std::{iter, thread};

use anyhow::{Context, Result};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message};

use crate::app::App;

/// As many as Pillion's eight workers have in hand.
const RECORDS_PER_TRANSACTION: usize = 800;
const TIMEOUT: Duration = Duration::from_secs(30);

pub fn run(app: &App, consumer: &BaseConsumer, brokers: &str, topic: &str) -> Result<()> {
    let producer: BaseProducer = ClientConfig::new()
        .set("bootstrap.servers", brokers)
        .set("transactional.id", topic)
        .set("partitioner", "murmur2_random")
        // By default a transaction that meets the markers of the one before waits 100 ms.
        .set("retry.backoff.ms", "2")
        .set("linger.ms", "0")
        .create()?;
    producer.init_transactions(TIMEOUT)?;
    loop {
        let messages = iter::from_fn(|| consumer.poll(Duration::from_millis(100)))
            .take(RECORDS_PER_TRANSACTION)
            .collect::<Result<Vec<_>, _>>()?;
        if messages.is_empty() {
            continue;
        }
        let group = consumer.group_metadata().context("not in a group")?;
        producer.begin_transaction()?;
        producer.send_offsets_to_transaction(&consumer.position()?, &group, TIMEOUT)?;
        for message in &messages {
            let output = BaseRecord::to(topic)
                .key(message.key().unwrap_or_default())
                .payload(message.payload().unwrap_or_default());
            producer.send(output).map_err(|(error, _)| error)?;
        }
        await_reports(&producer);
        producer.commit_transaction(TIMEOUT)?;
        app.count(messages.len() as u64);
    }
}

/// rust-rdkafka's commit flushes first, and its flush can sleep for 100 ms. A write that failed
/// fails the commit.
fn await_reports(producer: &BaseProducer) {
    while let waiting @ 1.. = producer.in_flight_count() {
        producer.poll(Duration::ZERO);
        if producer.in_flight_count() == waiting {
            thread::sleep(Duration::from_micros(100));
        }
    }
}
