//! No partition starves another, and the buffer stays bounded.

use std::collections::HashSet;
use std::thread::sleep;
use std::time::Duration;

use rig::{Kafka, Record, wait_until};
use serde_json::json;

use crate::samples::{kibibyte, patient};

const BUFFER: usize = 4 << 20;
/// The record that crosses the limit is kept, and a full buffer can still open a lease.
const OVERSHOOT: usize = 32 << 10;

#[test]
fn a_deep_backlog_behind_one_unacked_key_does_not_stop_the_other_partitions() {
    others_flow_past(|_| "one key".to_owned());
}

#[test]
fn a_deep_backlog_that_is_taken_and_never_acked_does_not_stop_the_other_partitions() {
    others_flow_past(|n| format!("key-{n}"));
}

/// Partition 0 holds five buffers' worth of records with these keys, and none is ever answered.
fn others_flow_past(key: fn(usize) -> String) {
    let topic = Kafka::shared().topic(4);
    topic.produce((0..20_000).map(|n| Record::new(key(n), kibibyte()).partition(0)));
    let group = topic.group();
    let sidecar = patient(&group).set("delivery.buffer", BUFFER).start();
    let buffered = || sidecar.metric("pillion_buffer_bytes", &[]) as usize;
    wait_until("partition 0 has filled its part of the buffer", || {
        buffered() > BUFFER / 16
    });

    // Together the rounds are larger than the buffer too.
    for round in 1..=2 {
        topic.produce((0..3_000).map(|n| Record::default().value(kibibyte()).partition(1 + n % 3)));
        wait_until("the other partitions are committed", || {
            let mut records = sidecar
                .receive(json!({"max_records": 1_000, "wait_ms": 200}))
                .records;
            records.retain(|record| record.partition != 0);
            if !records.is_empty() {
                sidecar.ack(records);
            }
            assert!(buffered() <= BUFFER + OVERSHOOT, "the buffer is overfull");
            group.committed() == [0, round * 1_000, round * 1_000, round * 1_000]
        });
    }
}

#[test]
fn a_slow_app_advances_all_of_64_backlogged_partitions() {
    const RECORDS: usize = 64 * 1_000;
    let topic = Kafka::shared().topic(64);
    // A fetch returns whole batches, so small ones leave the turns to the sidecar.
    let producer = topic.kafka.producer(&[("batch.size", "65536")]);
    producer.send(
        &topic,
        topic
            .numbered(RECORDS)
            .map(|record| record.value(kibibyte())),
    );
    let group = topic.group();
    let sidecar = patient(&group).set("delivery.buffer", BUFFER).start();

    let mut served = HashSet::new();
    let mut consumed = 0;
    while served.len() < 64 {
        assert!(
            consumed < RECORDS / 4,
            "a quarter of the backlog came from {} partitions",
            served.len()
        );
        let batch = sidecar.next_batch(json!({"max_records": 100}));
        sleep(Duration::from_millis(20));
        sidecar.ack(&batch.receipt);
        served.extend(batch.records.iter().map(|record| record.partition));
        consumed += batch.records.len();
    }
    wait_until("every partition has a commit", || {
        !group.committed().contains(&0)
    });
}
