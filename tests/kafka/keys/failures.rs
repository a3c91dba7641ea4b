//! What a record is charged, and that the count outlives its pod.

use std::time::{Duration, Instant};

use rig::{Delivery, Kafka, Record, Sidecar, wait_for, wait_until};
use serde_json::json;

use super::app::App;
use crate::samples::{backlog, offsets, origins, patient};
use crate::workers::work;

#[test]
fn failures_and_listed_delays_outlive_a_restart_and_a_move() {
    let group = backlog(1, 100);
    let settings = patient(&group).set("retry.delays", "200ms, 3s, 1h");
    let mut first = settings.clone().start();
    let mut taken = first.take(100);
    let bad = taken.remove(40);
    first.ack(taken);
    assert_eq!(bad.failures, 0);
    let fail = |sidecar: &Sidecar, record: Delivery| {
        let before = Instant::now();
        assert_eq!(sidecar.answer("nack", [record], json!({})), []);
        before
    };
    let take_again = |sidecar: &Sidecar, failed_at: Instant, delay_ms, failures| {
        let record = sidecar.take(1).remove(0);
        assert_eq!((record.offset, record.failures), (40, failures));
        assert!(failed_at.elapsed() >= Duration::from_millis(delay_ms));
        record
    };

    let bad = take_again(&first, fail(&first, bad), 200, 1);
    let failed_at = fail(&first, bad);
    first.set("member.on_stop", "leave");
    first.restart();
    fail(&first, take_again(&first, failed_at, 3_000, 2));

    first.stop();
    let heir = settings.pod("app-1").start();
    let lane = wait_for("the lane", || heir.status().partitions.pop()?.lanes.pop());
    assert_eq!([&lane["offset"], &lane["failures"]], [40, 3]);
    let wait = lane["retry_in_ms"].as_u64().unwrap();
    assert!((3_400_000..3_601_000).contains(&wait), "{lane}");
    group.topic.produce([Record::new("later", "")]);
    assert_eq!(offsets(&heir.take(1)), [100]);
}

#[test]
fn a_record_that_kills_the_pod_is_dead_lettered_alone() {
    const MAX_FAILURES: usize = 3;
    const KILLER: (i32, i64) = (1, 1_234);
    let kafka = Kafka::shared();
    let (topic, dead_letters) = (kafka.topic(3), kafka.topic(1));
    topic.produce((0..9_000).map(|n| Record::new((n % 200).to_string(), "").partition(n % 3)));
    let group = topic.group();
    let mut sidecar = patient(&group)
        .set("dead_letter.topic", &dead_letters.name)
        .set("dead_letter.max_failures", MAX_FAILURES)
        .start();

    let (app, mut deaths) = (App::new(json!({})), 0);
    let mut step = || {
        let batch = sidecar.receive(json!({"wait_ms": 200}));
        if batch.records.iter().any(|it| it.position() == KILLER) {
            deaths += 1;
            assert!(deaths <= MAX_FAILURES + 5, "{deaths} deaths");
            sidecar.kill();
            sidecar.restart();
        } else if batch.receipt.is_some() {
            app.accept(&batch.records);
            sidecar.ack(&batch.receipt);
        }
        batch.receipt.is_some()
    };
    wait_until("everything is committed", || {
        while step() {}
        group.committed() == [3_000; 3]
    });
    println!("{deaths} deaths");
    assert_eq!(origins(&dead_letters), [KILLER.1]);
    assert_eq!(app.ledger.missing(&topic, &topic.read()), 1);
}

#[test]
fn one_crash_charges_nobody_and_slows_nothing() {
    let group = backlog(2, 2_000);
    let mut sidecar = patient(&group).start();
    sidecar.take(2_000);
    sidecar.kill();
    sidecar.restart();

    let request = json!({"min_records": 2_000, "max_records": 2_000, "wait_ms": 60_000});
    let again = sidecar.receive(request).records;
    assert_eq!(again.len(), 2_000);
    assert!(again.iter().all(|record| record.failures == 0));
}

/// With a back-off at each of the 13 halvings, the last good rows would take over ten minutes.
#[test]
fn the_good_rows_of_a_batch_that_is_nacked_whole_land_without_backing_off() {
    let group = backlog(1, 5_000);
    let sidecar = patient(&group).set("retry.max_delay", "10m").start();
    let app = App::new(json!({}));
    let whole = json!({"min_records": 5_000, "max_records": 5_000, "wait_ms": 60_000});
    assert_eq!(
        sidecar.answer("nack", sidecar.receive(whole).receipt, json!({})),
        []
    );

    work(&sidecar, 1, json!({"max_records": 5_000}), |batch| {
        assert!(
            batch
                .records
                .iter()
                .all(|it| it.failures == 0 || it.offset == 3_210)
        );
        if batch.records.iter().any(|record| record.offset == 3_210) {
            assert_eq!(sidecar.answer("nack", batch.receipt, json!({})), []);
        } else {
            app.accept(&batch.records);
            sidecar.ack(batch.receipt);
        }
        app.acks() == 4_999
    });
    group.wait_for_committed(&[3_210]);
}
