//! Logs that are cut short, damaged, tightly packed or held up: nothing is lost, altered or
//! stalled in silence.

mod compressed;
mod damage;
mod open_transaction;
mod truncation;

use std::ops::Range;

use rig::{Delivery, Group, PartitionStatus, Record, Sidecar, Topic, wait_for, wait_until};
use serde_json::{Value, json};

/// Appends the records at `offsets` in batches of ten, each with a key of its own.
fn append(topic: &Topic, partition: i32, offsets: Range<i64>, value: impl Fn(i64) -> String) {
    // A new producer, since one that outlived a truncation would be out of sequence.
    let settings = [("batch.num.messages", "10"), ("linger.ms", "10000")];
    let record = |n| Record::new(format!("key-{n}"), value(n)).partition(partition);
    let producer = topic.kafka.producer(&settings);
    producer.send(topic, offsets.map(record));
}

/// Receives and acks until the whole topic is committed. Sorted by partition and offset.
#[track_caller]
fn drain(sidecar: &Sidecar, group: &Group) -> Vec<Delivery> {
    let (ends, mut all) = (group.topic.log_ends(), Vec::new());
    wait_until("the whole topic is committed", || {
        let batch = sidecar.receive(json!({"max_records": 5_000, "wait_ms": 200}));
        if !batch.records.is_empty() {
            sidecar.ack(&batch.receipt);
        }
        all.extend(batch.records);
        group.committed() == ends
    });
    all.sort_by_key(Delivery::position);
    all
}

/// One partition's offsets as runs, which keep a failure readable. A repeat starts a new run.
fn runs(deliveries: &[Delivery], partition: i32) -> Vec<(i64, i64)> {
    let mut runs: Vec<(i64, i64)> = Vec::new();
    for record in deliveries.iter().filter(|it| it.partition == partition) {
        match runs.last_mut() {
            Some((_, end)) if *end == record.offset => *end += 1,
            _ => runs.push((record.offset, record.offset + 1)),
        }
    }
    runs
}

#[track_caller]
fn status_of(sidecar: &Sidecar, partition: i32) -> PartitionStatus {
    wait_for("the partition is owned", || {
        let mut owned = sidecar.status().partitions.into_iter();
        owned.find(|owned| owned.partition == partition)
    })
}

/// Waits until one of `codes` limits partition 0, and returns its `limited_by`.
#[track_caller]
fn wait_until_limited(sidecar: &Sidecar, codes: &[&str]) -> Value {
    let mut shown = Value::Null;
    wait_for(&format!("partition 0 is limited by {codes:?}"), || {
        let limit = status_of(sidecar, 0).limited_by;
        if limit != shown {
            println!("limited by {limit}");
            shown = limit.clone();
        }
        let found = codes.iter().any(|&code| limit["code"] == code);
        found.then_some(limit)
    })
}
