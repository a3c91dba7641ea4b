//! The main job: receive, ack, commit.

use std::collections::HashSet;
use std::sync::Mutex;

use rig::{Kafka, Record, unique, wait_for_eq};
use serde_json::json;

use crate::samples::{backlog, offsets, patient};
use crate::workers::work;

#[test]
fn every_record_arrives_and_is_committed_when_four_workers_ack_in_random_order() {
    const RECORDS: usize = 100_000;
    let group = backlog(12, RECORDS);
    let sidecar = patient(&group).start();

    let arrived = Mutex::new(HashSet::new());
    let unanswered = Mutex::new(Vec::new());
    work(&sidecar, 4, json!({"max_records": 500}), |batch| {
        let mut arrived = arrived.lock().unwrap();
        for record in &batch.records {
            let n: i64 = record.value.as_str().unwrap().parse().unwrap();
            assert_eq!(record.position(), ((n % 12) as i32, n / 12));
            assert!(arrived.insert(n), "record {n} came twice");
        }
        let finished = arrived.len() == RECORDS;
        drop(arrived);

        // Each worker acks a random part of what all of them hold.
        let mut pool = unanswered.lock().unwrap();
        pool.extend(batch.records);
        fastrand::shuffle(&mut pool);
        let keep = pool.len() / 2;
        let chosen = pool.split_off(keep);
        drop(pool);
        sidecar.ack(chosen);
        finished
    });
    sidecar.ack(unanswered.into_inner().unwrap());

    group.wait_for_log_ends();
    assert_eq!(group.committed().iter().sum::<i64>(), RECORDS as i64);
    assert_eq!(
        sidecar.metric("pillion_records_acked_total", &[]),
        RECORDS as f64
    );
}

#[test]
fn lag_reaches_zero_past_transaction_markers_and_no_aborted_record_is_seen() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    let group = topic.group();
    let sidecar = patient(&group).start();
    let producer = kafka.producer(&[("transactional.id", &unique("writer"))]);
    let write = |value| {
        producer.begin();
        producer.send(&topic, vec![Record::default().value(value); 3]);
    };

    // Each transaction takes three offsets and one for its marker.
    for _ in 0..2 {
        write("committed");
        producer.commit();
        write("aborted");
        producer.abort();
    }

    assert_eq!(offsets(&sidecar.consume(6)), [0, 1, 2, 8, 9, 10]);
    group.wait_for_committed(&[16]);
    wait_for_eq("the lag", [0.0], || {
        sidecar.metrics().series("pillion_partition_lag", &[])
    });
    assert_eq!(sidecar.status().partitions[0].lag, Some(0));
    assert_eq!(sidecar.metric("pillion_records_delivered_total", &[]), 6.0);
}
