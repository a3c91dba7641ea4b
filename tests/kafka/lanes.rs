//! A lane is on lease to one batch at a time, and its records succeed in offset order.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::thread::sleep;
use std::time::Duration;

use rig::{Delivery, Kafka, Record};
use serde_json::json;

use crate::samples::patient;
use crate::workers::work;

const KEYS: usize = 200;

#[test]
fn under_key_ordering_keys_run_in_parallel_and_each_in_order() {
    let seen = run("key", 1, 5_000, |record| record.key.to_string());
    assert_eq!(seen.succeeded.len(), KEYS);
    assert!(
        seen.batches_peak >= 5,
        "only {} workers were busy at once",
        seen.batches_peak
    );
}

#[test]
fn under_partition_ordering_partitions_run_in_parallel_and_each_in_order() {
    let seen = run("partition", 4, 600, |record| record.partition.to_string());
    assert!(
        (2..=4).contains(&seen.batches_peak),
        "{} batches at once",
        seen.batches_peak
    );
}

#[test]
fn with_no_ordering_one_key_runs_in_parallel_but_no_record_is_on_lease_twice() {
    run("none", 1, 2_000, |record| record.offset.to_string());

    let topic = Kafka::shared().topic(1);
    topic.produce(vec![Record::new("one key", ""); 10]);
    let sidecar = patient(&topic.group())
        .set("delivery.ordering", "none")
        .start();
    sidecar.take(10);
    assert_eq!(sidecar.status().partitions[0].leased, 10);
}

#[derive(Default)]
struct Seen {
    on_lease: HashSet<String>,
    batches: usize,
    batches_peak: usize,
    /// Each lane's last offset to succeed.
    succeeded: HashMap<String, i64>,
    successes: usize,
}

/// Works through `count` records with 20 workers that nack one delivery in 20.
fn run(ordering: &str, partitions: i32, count: usize, lane: fn(&Delivery) -> String) -> Seen {
    let topic = Kafka::shared().topic(partitions);
    let records = topic.numbered(count).enumerate();
    topic.produce(records.map(|(n, record)| record.key(format!("key-{}", n % KEYS))));
    let group = topic.group();
    let sidecar = patient(&group).set("delivery.ordering", ordering).start();

    let seen = Mutex::new(Seen::default());
    work(&sidecar, 20, json!({"max_records": 20}), |batch| {
        seen.lock().unwrap().begin(batch.records.iter().map(lane));
        sleep(Duration::from_millis(fastrand::u64(1..10)));
        let (failed, done): (Vec<_>, Vec<_>) =
            batch.records.iter().partition(|_| fastrand::u8(..20) == 0);
        // Noted before answering: from the answer on, another worker may rightly get the lane.
        let successes = seen.lock().unwrap().end(&failed, &done, lane);
        if !failed.is_empty() {
            sidecar.nack(failed);
        }
        if !done.is_empty() {
            sidecar.ack(done);
        }
        successes == count
    });

    group.wait_for_log_ends();
    assert!(sidecar.metric("pillion_records_retried_total", &[("cause", "nack")]) > 0.0);
    seen.into_inner().unwrap()
}

impl Seen {
    fn begin(&mut self, lanes: impl Iterator<Item = String>) {
        for lane in lanes {
            assert!(
                self.on_lease.insert(lane.clone()),
                "lane {lane} is on lease twice"
            );
        }
        self.batches += 1;
        self.batches_peak = self.batches_peak.max(self.batches);
    }

    fn end(
        &mut self,
        failed: &[&Delivery],
        done: &[&Delivery],
        lane: fn(&Delivery) -> String,
    ) -> usize {
        for record in failed.iter().chain(done) {
            self.on_lease.remove(&lane(record));
        }
        for record in done {
            let before = self.succeeded.insert(lane(record), record.offset);
            assert!(
                before < Some(record.offset),
                "{record:?} succeeded after offset {before:?}"
            );
        }
        self.batches -= 1;
        self.successes += done.len();
        self.successes
    }
}
