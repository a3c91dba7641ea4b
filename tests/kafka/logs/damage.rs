//! Bytes that change on the broker's disk. Partition 0 is damaged and partition 1 is healthy.

use std::ops::RangeInclusive;
use std::time::Duration;

use rig::{
    Cluster, Delivery, Group, Segment, Sidecar, StoredBatch, side_by_side, wait_for_eq, wait_until,
};
use serde_json::{Value, json};

use super::{append, drain, runs, status_of, wait_until_limited};
use crate::samples::patient;

/// The first offset of the damaged batch. Each batch has ten records.
const BAD: i64 = 30;
const END: i64 = 100;

const DAMAGED: &[&str] = &["damaged"];
const EITHER: &[&str] = &["damaged", "unreadable"];

/// The broker finds a batch by walking from an entry of its index, and cannot walk past a wrong
/// length or offset. The next entry is at the last offset of the next batch.
const BY_THE_NEXT_INDEX_ENTRY: RangeInclusive<i64> = BAD + 10..=BAD + 19;

type Case = fn(Scene);

#[test]
fn nothing_at_or_past_damage_is_lent_until_it_is_skipped_or_mended() {
    let cases: [(_, Case); 7] = [
        ("value", a_changed_value),
        ("two values", two_damaged_batches_around_a_good_one),
        ("mended", a_value_that_is_mended),
        ("long", a_length_past_the_end_of_the_file),
        ("short", a_length_too_small_for_a_batch),
        ("magic", an_unknown_magic_byte),
        ("offset", a_base_offset_past_the_end_of_the_log),
    ];
    let cluster = Cluster::builder().start();
    side_by_side(cases, |case| case(Scene::new(&cluster)));
}

/// Here the broker raises no error: it serves the next segment, as if the rest were compacted.
#[test]
fn a_bad_length_in_a_closed_segment_is_not_taken_for_a_gap() {
    let cluster = Cluster::builder().start();
    let scene = Scene::new(&cluster);
    let topic = &scene.group.topic;
    topic.configure(&[("segment.ms", "1")]);
    append(topic, 0, END..END + 10, value);
    topic.configure(&[("segment.ms", "3600000")]);
    assert_eq!(cluster.segment(topic, 0, END).batches().len(), 1);
    scene.set_field(StoredBatch::LENGTH, &[0x01]);

    let sidecar = scene.read_up_to_the_damage(EITHER);
    let resumed_at = scene.skip(&sidecar, BAD);
    assert!(
        BY_THE_NEXT_INDEX_ENTRY.contains(&resumed_at),
        "resumed at {resumed_at}"
    );
    assert_eq!(
        intact(&drain(&sidecar, &scene.group)),
        [(resumed_at, END + 10)]
    );
}

fn a_changed_value(scene: Scene) {
    scene.set_first_digit(BAD + 5, b'9');
    scene.stops_and_is_skipped(DAMAGED, BAD + 10..=BAD + 10);
}

fn two_damaged_batches_around_a_good_one(scene: Scene) {
    scene.set_first_digit(BAD, b'9');
    scene.set_first_digit(BAD + 29, b'9');
    let sidecar = scene.read_up_to_the_damage(DAMAGED);
    assert_eq!(scene.skip(&sidecar, BAD), BAD + 10);

    let between = sidecar.take(10);
    assert_eq!(intact(&between), [(BAD + 10, BAD + 20)]);
    sidecar.ack_and_commit(between);
    scene.assert_stopped_at(&sidecar, BAD + 20, DAMAGED);
    assert_eq!(scene.skip(&sidecar, BAD + 20), BAD + 30);
    scene.assert_the_rest_comes(sidecar, BAD + 30);
}

fn a_value_that_is_mended(scene: Scene) {
    scene.set_first_digit(BAD + 5, b'9');
    let mut sidecar = scene.read_up_to_the_damage(DAMAGED);
    sidecar.restart();
    scene.assert_stopped_at(&sidecar, BAD, DAMAGED);

    scene.set_first_digit(BAD + 5, b'0');
    assert_eq!(intact(&drain(&sidecar, &scene.group)), [(BAD, END)]);
    assert_no_longer_limited(&sidecar);
}

fn a_length_past_the_end_of_the_file(scene: Scene) {
    scene.set_field(StoredBatch::LENGTH, &[0x01]);
    scene.stops_and_is_skipped(EITHER, BY_THE_NEXT_INDEX_ENTRY);
}

fn a_length_too_small_for_a_batch(scene: Scene) {
    scene.set_field(StoredBatch::LENGTH, &5_i32.to_be_bytes());
    scene.stops_and_is_skipped(EITHER, BY_THE_NEXT_INDEX_ENTRY);
}

fn an_unknown_magic_byte(scene: Scene) {
    scene.set_field(StoredBatch::MAGIC, &[7]);
    scene.stops_and_is_skipped(DAMAGED, BAD + 10..=BAD + 10);
}

/// The checksum does not cover the base offset.
fn a_base_offset_past_the_end_of_the_log(scene: Scene) {
    scene.set_field(StoredBatch::BASE_OFFSET + 1, &[0x01]);
    scene.stops_and_is_skipped(EITHER, BY_THE_NEXT_INDEX_ENTRY);
}

/// Long enough for every batch to get an entry in the broker's index.
fn value(offset: i64) -> String {
    format!("amount={offset:04}{:500}", "")
}

/// The runs of partition 0, once every record has been checked against what was produced.
#[track_caller]
fn intact(deliveries: &[Delivery]) -> Vec<(i64, i64)> {
    for record in deliveries {
        let (came, sent) = (record.value.as_str().unwrap(), value(record.offset));
        assert_eq!(came.trim(), sent.trim(), "at {:?}", record.position());
    }
    runs(deliveries, 0)
}

#[track_caller]
fn assert_no_longer_limited(sidecar: &Sidecar) {
    wait_for_eq("limited_by", Value::Null, || {
        status_of(sidecar, 0).limited_by
    });
    let gauges = sidecar
        .metrics()
        .series("pillion_partition_limited", &[("partition", "0")]);
    assert!(!gauges.contains(&1.0), "the gauge is still raised");
}

struct Scene {
    group: Group,
    segment: Segment,
}

impl Scene {
    fn new(cluster: &Cluster) -> Self {
        let topic = cluster.topic(2);
        append(&topic, 0, 0..END, value);
        append(&topic, 1, 0..10, value);
        let segment = cluster.segment(&topic, 0, 0);
        assert_eq!(segment.batches().len(), 10);
        Self {
            group: topic.group(),
            segment,
        }
    }

    fn set_field(&self, field: usize, bytes: &[u8]) {
        self.segment
            .overwrite(self.segment.batch_at(BAD).position + field, bytes);
    }

    /// Changes the first digit of a record's amount.
    fn set_first_digit(&self, offset: i64, digit: u8) {
        let others = format!("{offset:03} ");
        let found = memchr::memmem::find(&self.segment.bytes(), others.as_bytes());
        self.segment
            .overwrite(found.expect("the record") - 1, &[digit]);
    }

    fn stops_and_is_skipped(&self, codes: &[&str], resumes: RangeInclusive<i64>) {
        let sidecar = self.read_up_to_the_damage(codes);
        let resumed_at = self.skip(&sidecar, BAD);
        assert!(resumes.contains(&resumed_at), "resumed at {resumed_at}");
        self.assert_the_rest_comes(sidecar, resumed_at);
    }

    fn read_up_to_the_damage(&self, codes: &[&str]) -> Sidecar {
        let sidecar = patient(&self.group).start();
        let mut lent = sidecar.take(BAD as usize + 10);
        lent.extend(sidecar.receive(json!({"wait_ms": 500})).records);
        assert_eq!(intact(&lent), [(0, BAD)], "what was lent of partition 0");

        let skip = json!({"topic": self.group.topic.name, "partition": 0, "offset": BAD});
        let too_soon = sidecar.post("/v1/skip", skip);
        assert_eq!((too_soon.status, &*too_soon.code()), (409, "not_held"));

        sidecar.ack_and_commit(lent);
        self.assert_stopped_at(&sidecar, BAD, codes);
        sidecar
    }

    /// Partition 0 stands at `offset` and says why, while partition 1 flows.
    fn assert_stopped_at(&self, sidecar: &Sidecar, offset: i64, codes: &[&str]) {
        let topic = &self.group.topic;
        let limit = wait_until_limited(sidecar, codes);
        assert_eq!(limit["offset"], offset, "{limit}");
        assert!(limit["message"].as_str().is_some_and(|it| !it.is_empty()));
        wait_until("the metrics name the cause", || {
            let metrics = sidecar.metrics();
            codes.iter().any(|&code| {
                let labels = [("topic", &*topic.name), ("partition", "0"), ("code", code)];
                let errors = metrics.series("pillion_fetch_errors_total", &[("reason", code)]);
                metrics.series("pillion_partition_limited", &labels) == [1.0]
                    && errors.iter().sum::<f64>() > 0.0
            })
        });

        let end = topic.log_ends()[1];
        append(topic, 1, end..end + 10, value);
        let healthy = sidecar.take(10);
        assert_eq!(runs(&healthy, 1), [(end, end + 10)]);
        sidecar.ack_and_commit(healthy);
        sidecar.assert_idle(Duration::from_secs(1));
        assert_eq!(self.group.committed(), [offset, end + 10]);
    }

    /// Returns where reading resumed.
    fn skip(&self, sidecar: &Sidecar, offset: i64) -> i64 {
        let topic = &self.group.topic.name;
        let command = format!("skip --topic {topic} --partition 0 --offset {offset}");
        let printed = sidecar.cli(&command.split(' ').collect::<Vec<_>>()).ok();
        let reply: Value = serde_json::from_str(&printed).expect("JSON");
        assert_eq!(reply["dead_lettered"], false);
        let resumed_at = reply["resumed_at"].as_i64().expect("resumed_at");
        assert_eq!(self.group.committed()[0], resumed_at);
        resumed_at
    }

    /// To this process and, since it acks none of them, to the next.
    fn assert_the_rest_comes(&self, mut sidecar: Sidecar, from: i64) {
        assert_eq!(intact(&sidecar.take((END - from) as usize)), [(from, END)]);
        sidecar.restart();
        assert_eq!(intact(&drain(&sidecar, &self.group)), [(from, END)]);
        assert_no_longer_limited(&sidecar);
    }
}
