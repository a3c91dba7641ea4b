//! Batches that are far larger unpacked than on the wire.

use std::time::Duration;

use rig::{Group, Kafka, Record, Sidecar, Topic, holds_for, wait_for, wait_until};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::{append, wait_until_limited};
use crate::samples::{kibibyte, patient};

const MEMORY_MAX_MB: usize = 128;
/// Padded records to a megabyte.
const PER_MB: usize = 100;

#[test]
fn memory_stays_bounded_when_every_partition_unpacks_330_fold() {
    let topic = Kafka::shared().topic(4);
    (0..4).for_each(|partition| append_padded(&topic, partition, 80, 1));
    assert_memory_is_bounded(&topic.group());
}

#[test]
fn memory_stays_bounded_when_one_partition_among_plain_ones_does() {
    let topic = Kafka::shared().topic(4);
    let plain = |record: Record| record.value(kibibyte());
    let others = topic.numbered(40_000).filter(|it| it.partition != Some(2));
    topic.produce(others.map(plain));
    append_padded(&topic, 2, 200, 1);
    assert_memory_is_bounded(&topic.group());
}

#[test]
fn a_batch_that_unpacks_to_70_mb_is_delivered() {
    let group = one_huge_batch();
    consume_all(&patient(&group).start(), &group);
}

#[test]
fn a_batch_that_unpacks_past_the_limit_names_the_setting() {
    let group = one_huge_batch();
    let sidecar = patient(&group)
        .set("kafka.properties.receive_message_max_bytes", 20_000_000)
        .start();
    sidecar.consume(20);

    let limit = wait_until_limited(&sidecar, &["batch_too_large"]);
    let message = limit["message"].as_str().unwrap();
    assert!(message.contains("receive.message.max.bytes"), "{message}");
    append(&group.topic, 1, 10..20, |n| n.to_string());
    sidecar.ack_and_commit(sidecar.take(10));
    assert_eq!(group.committed(), [10, 20]);
}

/// Partition 0 has the batch between two small ones. Partition 1 has a small one.
fn one_huge_batch() -> Group {
    let topic = Kafka::shared().topic(2);
    (0..2).for_each(|partition| append(&topic, partition, 0..10, |n| n.to_string()));
    append_padded(&topic, 0, 70, 70);
    let end = topic.log_ends()[0];
    append(&topic, 0, end..end + 10, |n| n.to_string());
    topic.group()
}

/// Appends JSON padded with spaces, which zstd packs about 330 to 1. Sizes are unpacked.
fn append_padded(topic: &Topic, partition: i32, total_mb: usize, batch_mb: usize) {
    let producer = topic.kafka.producer(&[
        ("compression.type", "zstd"),
        ("batch.num.messages", &(batch_mb * PER_MB).to_string()),
        ("batch.size", "100000000"),
        ("message.max.bytes", "100000000"),
        ("linger.ms", "60000"),
    ]);
    let padding = " ".repeat(1_000_000 / PER_MB);
    let record = |n| {
        let value = format!(r#"{{"id":"{:032x}"{padding}}}"#, fastrand::u128(..));
        Record::new(format!("padded-{n}"), value).partition(partition)
    };
    producer.send(topic, (0..total_mb * PER_MB).map(record));
}

fn assert_memory_is_bounded(group: &Group) {
    let sidecar = patient(group).start();
    let is_bounded = |when| {
        let peak = sidecar.peak_mb();
        assert!(peak < MEMORY_MAX_MB, "{peak} MB {when}");
        true
    };
    wait_until("records are buffered", || {
        sidecar.metric("pillion_buffer_bytes", &[]) > 0.0
    });
    holds_for(Duration::from_secs(3), "the bound", || {
        is_bounded("with no app")
    });
    consume_all(&sidecar, group);
    is_bounded("once all is consumed");
}

/// Keeps no value, since there are hundreds of megabytes of them.
fn consume_all(sidecar: &Sidecar, group: &Group) {
    #[derive(Deserialize)]
    struct Counted {
        receipt: Option<String>,
        records: Vec<IgnoredAny>,
    }
    let total = group.topic.log_ends().iter().sum::<i64>() as usize;
    let mut count = 0;
    while count < total {
        let batch = wait_for(&format!("record {} of {total}", count + 1), || {
            let request = json!({"max_records": 1_000, "wait_ms": 1_000});
            let batch: Counted = sidecar.post("/v1/receive", request).ok();
            batch.receipt.is_some().then_some(batch)
        });
        sidecar.ack(batch.receipt);
        count += batch.records.len();
    }
    assert_eq!(count, total);
    group.wait_for_log_ends();
}
