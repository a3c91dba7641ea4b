//! Stuck keys with a backlog many times the buffer.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rig::{Delivery, Kafka, Record, Sidecar, unique, wait_for_eq, wait_until};
use serde_json::json;

use super::app::{App, key_of, refuse_stuck};
use crate::samples::{kibibyte, patient};

const RECORDS: usize = 60_000;
const HEALTHY: usize = RECORDS / 10 * 7;
const REREAD: &str = "pillion_records_reread_total";
const BUFFER: usize = 4 << 20;

#[test]
fn a_stuck_key_with_a_third_of_the_log_holds_up_no_other_through_a_restart_and_recovers_in_order() {
    others_flow_past(1);
}

#[test]
fn two_hundred_stuck_keys_do_the_same() {
    others_flow_past(200);
}

fn others_flow_past(stuck_keys: usize) {
    let topic = Kafka::shared().topic(1);
    let producer = topic.kafka.producer(&[("batch.size", "65536")]);
    let records = (0..RECORDS).map(|n| Record::new(key_of(n, stuck_keys), kibibyte()));
    producer.send(&topic, records);
    let group = topic.group();
    let mut sidecar = patient(&group)
        .set("delivery.buffer", BUFFER)
        .set("retry.max_delay", "2s")
        .start();
    let app = App::new(json!({"max_records": 500}));
    let refuse = |record: &Delivery| {
        if record.offset % 1_000 == 9 {
            assert_buffer_is_bounded(&sidecar);
        }
        refuse_stuck(record)
    };

    app.work_up_to(HEALTHY / 2, &sidecar, refuse);
    let reread = sidecar.metric(REREAD, &[]);
    sidecar.restart();
    app.work_up_to(HEALTHY, &sidecar, refuse_stuck);
    assert_buffer_is_bounded(&sidecar);
    assert!(sidecar.metric("pillion_lanes_parked", &[]) > 0.0);
    assert_eq!(group.committed(), [0]);

    app.finish(&sidecar, &group);
    app.ledger.assert_key_order();
    assert_eq!(sidecar.metric("pillion_lanes_parked", &[]), 0.0);
    let reread = reread + sidecar.metric(REREAD, &[]);
    assert!(reread <= 2.0 * RECORDS as f64, "{reread} were read again");
}

fn assert_buffer_is_bounded(sidecar: &Sidecar) {
    let bytes = sidecar.metric("pillion_buffer_bytes", &[]) as usize;
    assert!(bytes <= BUFFER + (128 << 10), "the buffer holds {bytes}");
}

#[test]
fn eleven_partitions_stuck_on_large_records_do_not_stop_the_twelfth() {
    const EACH: usize = 16;
    let topic = Kafka::shared().topic(12);
    let record =
        |key: String, partition| Record::new(key, "x".repeat(500_000)).partition(partition);
    let stuck = (0..11 * EACH).map(|n| record(format!("stuck-{}", n % 7), n as i32 % 11));
    topic.produce(stuck);
    let group = topic.group();
    let sidecar = patient(&group).set("retry.max_delay", "2s").start();
    let app = App::new(json!({}));
    app.work_until(&sidecar, refuse_stuck, || app.nacks() >= 11 * 7);

    // More than the buffer holds.
    topic.produce((0..80).map(|n| record(format!("key-{}", n % 9), 11)));
    app.work_up_to(80, &sidecar, refuse_stuck);
    app.finish(&sidecar, &group);
    app.ledger.assert_key_order();
}

#[test]
fn status_and_metrics_name_the_stuck_keys_and_count_only_unsettled_records() {
    const HOUR: Duration = Duration::from_secs(3_600);
    let topic = Kafka::shared().topic_named(&unique("topic"));
    topic.create(1, &[("retention.ms", &(HOUR * 10).as_millis().to_string())]);
    let written = (SystemTime::now() - HOUR * 8).duration_since(UNIX_EPOCH);
    let written = written.unwrap().as_millis() as i64;
    topic.produce((0..20_000).map(|n| Record::new(key_of(n, 2), kibibyte()).timestamp(written)));
    let group = topic.group();
    let mut sidecar = patient(&group).set("delivery.buffer", BUFFER).start();
    let app = App::new(json!({"max_records": 500}));
    let put_off = |record: &Delivery| {
        refuse_stuck(record).map(|_| json!({"reason": "frozen", "delay_ms": 3_600_000}))
    };
    app.work_up_to(14_000, &sidecar, put_off);

    let assert_stuck_keys_show = |sidecar: &Sidecar| {
        let gauge = |name: &str| sidecar.metric(&format!("pillion_partition_{name}"), &[]);
        wait_for_eq("the keys", [json!("stuck-0"), json!("stuck-1")], || {
            let lanes = sidecar
                .status()
                .partitions
                .into_iter()
                .flat_map(|it| it.lanes);
            Vec::from_iter(lanes.map(|lane| lane["key"].clone()))
        });
        wait_for_eq("the lag", Some(20_000), || {
            sidecar.status().partitions[0].lag
        });
        assert_eq!([gauge("backlog"), gauge("held_up")], [6_000.0; 2]);
        wait_until("retention is four fifths used", || {
            (0.8..0.81).contains(&gauge("retention_used"))
        });
        let partition = sidecar.status().partitions.remove(0);
        let lane = &partition.lanes[1];
        assert_eq!(partition.backlog, Some(6_000));
        assert_eq!([&lane["offset"], &lane["records"]], [10, 3_000]);
        assert_eq!(
            [&lane["waits_for"], &lane["parked"]],
            [&json!("retry"), &json!(true)]
        );
        let table = sidecar.cli(&["status"]).ok();
        assert!(
            table.contains("stuck-0") && table.contains("stuck-1"),
            "{table}"
        );
    };
    assert_stuck_keys_show(&sidecar);
    assert_eq!(sidecar.status().partitions[0].lanes[0]["reason"], "frozen");
    sidecar.restart();
    assert_stuck_keys_show(&sidecar);

    // With no worker, what the other keys get is a backlog that the stuck ones do not hide.
    topic.produce(topic.numbered(700));
    wait_for_eq("the backlog that is not held up", 700.0, || {
        let metrics = sidecar.metrics();
        metrics.sum("pillion_partition_backlog", &[])
            - metrics.sum("pillion_partition_held_up", &[])
    });
}

#[test]
fn retention_that_overtakes_a_parked_key_is_counted_and_the_rest_of_the_key_comes() {
    let topic = Kafka::shared().topic(1);
    topic.produce((0..20_000).map(|n| Record::new(key_of(n, 1), kibibyte())));
    let group = topic.group();
    let sidecar = patient(&group)
        .set("delivery.buffer", BUFFER)
        .set("retry.max_delay", "2s")
        .start();
    let app = App::new(json!({"max_records": 500, "max_per_lane": 50}));
    app.work_up_to(14_000, &sidecar, refuse_stuck);

    topic.delete_records(0, 10_000);
    let accept = |_: &Delivery| None;
    app.work_until(&sidecar, accept, || group.committed() == [20_000]);
    assert_eq!(app.ledger.missing(&topic, &topic.read()), 0);
    assert_eq!(app.ledger.repeats(), []);
    app.ledger.assert_key_order();
    assert_eq!(sidecar.metric("pillion_offset_resets_total", &[]), 1.0);
}
