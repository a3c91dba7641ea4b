//! A commit that meets another log, another ordering or another release than its writer's.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rig::{Cluster, Delivery, Group, Kafka, Record, side_by_side, unique, wait_until};
use serde_json::json;

use super::app::{App, is_stuck, key_of, refuse_stuck};
use crate::samples::{offsets, patient};

#[test]
fn a_stuck_keys_later_records_come_when_its_first_is_compacted_away() {
    let builder = Cluster::builder().property("log.cleaner.backoff.ms", 100);
    let cluster = builder.start();
    let cases = [("whole hashes", 2), ("too many keys for whole hashes", 500)];
    side_by_side(cases, |stuck_keys| {
        let topic = cluster.topic(1);
        topic.produce((0..4_000).map(|n| match n % 2 {
            0 => Record::new(format!("stuck-{}", n / 2 % stuck_keys), n.to_string()),
            _ => Record::new(format!("key-{n}"), ""),
        }));
        let group = topic.group();
        let mut sidecar = patient(&group).set("retry.max_delay", "1s").start();
        let app = App::new(json!({"max_records": 1_000}));
        app.work_up_to(2_000, &sidecar, refuse_stuck);
        sidecar.stop();

        topic.configure(&[
            ("cleanup.policy", "compact"),
            ("segment.ms", "100"),
            ("min.cleanable.dirty.ratio", "0.01"),
        ]);
        wait_until("the first record is gone", || {
            topic.produce([Record::new(unique("roll"), "")]);
            topic.read()[0].offset > 0
        });
        sidecar.restart();
        let ends = topic.log_ends();
        app.work_until(&sidecar, |_: &Delivery| None, || group.committed() == ends);
        assert_eq!(app.ledger.missing(&topic, &topic.read()), 0);
        assert_eq!(app.ledger.repeats().len(), 0);
    });
}

#[test]
fn each_change_of_ordering_at_a_restart_loses_and_repeats_nothing() {
    let topic = Kafka::shared().topic(2);
    let record = |n: usize| Record::new(key_of(n / 2, 3), n.to_string()).partition(n as i32 % 2);
    topic.produce((0..20_000).map(record));
    let group = topic.group();
    let mut sidecar = patient(&group).start();
    let app = App::new(json!({"max_records": 100}));
    let orderings = [
        "key",
        "none",
        "partition",
        "key",
        "partition",
        "none",
        "key",
    ];
    for &[ordering, next] in orderings.array_windows() {
        let is_one_lane = ordering == "partition";
        let refuse = |record: &Delivery| {
            let fails = (is_stuck(record) && !is_one_lane) || fastrand::u8(..10) == 0;
            fails.then(|| json!({"delay_ms": if is_one_lane { 0 } else { 200 }}))
        };
        app.work_up_to(
            app.acks() + if is_one_lane { 200 } else { 1_000 },
            &sidecar,
            refuse,
        );
        sidecar.set("delivery.ordering", next);
        sidecar.restart();
    }
    app.finish(&sidecar, &group);
}

#[test]
fn a_mirror_resumes_at_the_offset_of_a_commit_copied_from_another_cluster() {
    let mirror = Cluster::builder().id("bWlycm9yLW9mLXRoZS1yaWc").start();
    let topic = Kafka::shared().topic(1);
    let copy = mirror.topic_named(&topic.name);
    copy.create(1, &[]);
    for topic in [&topic, &copy] {
        topic.produce(topic.numbered(100));
    }
    let group = topic.group();
    let mut sidecar = patient(&group).start();
    let mut taken = sidecar.take(100);
    taken.remove(60);
    sidecar.ack(taken);
    sidecar.stop();

    let commit = group.commits().remove(0).unwrap();
    let group = Group::new(copy, &group.name);
    group.commit(0, commit.offset, &commit.metadata);
    let sidecar = patient(&group).start();
    // A mirror's offsets need not be the source's, so what settled past the commit is not trusted.
    assert_eq!(offsets(&sidecar.consume(40)), Vec::from_iter(60..100));
    group.wait_for_log_ends();
    assert_eq!(sidecar.metric("pillion_offset_resets_total", &[]), 0.0);
}

/// Format 1 can have settled records behind an unsettled one of their key.
#[test]
fn a_commit_in_format_1_is_followed_exactly_through_restarts() {
    let topic = Kafka::shared().topic(1);
    topic.produce((0..8_000).map(|n| Record::new(key_of(n, 2), n.to_string())));
    let group = topic.group();
    // From 100 on, 1,400 times: two unsettled records, then three settled.
    let mut body = [vec![0; 16], [2, 3].repeat(1_400)].concat();
    let checksum = crc32fast::hash(&[&100_i64.to_be_bytes(), &body[..]].concat());
    body.extend(checksum.to_be_bytes());
    group.commit(
        0,
        100,
        &format!("pillion1:{}", URL_SAFE_NO_PAD.encode(body)),
    );
    let unsettled = Vec::from_iter((100..8_000).filter(|n| n % 5 < 2 || *n >= 7_100));

    let mut sidecar = patient(&group).start();
    let app = App::new(json!({"max_records": 50}));
    for count in [0, 500, 1_500] {
        app.work_up_to(count, &sidecar, |_: &Delivery| None);
        sidecar.restart();
    }
    app.work_until(
        &sidecar,
        |_: &Delivery| None,
        || group.committed() == [8_000],
    );
    let sightings = app.ledger.sightings();
    let mut acked = Vec::from_iter(sightings.iter().map(|it| it.record.offset));
    acked.sort_unstable();
    assert!(acked == unsettled, "{} of {}", acked.len(), unsettled.len());
    app.ledger.assert_key_order();
}
