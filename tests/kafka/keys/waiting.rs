//! Many records of one partition that wait at once, each with a key of its own.

use std::ops::Range;

use rig::{Delivery, Kafka, Record, Sidecar, Topic, unique, wait_for, wait_until};
use serde_json::{Value, json};

use super::app::App;
use crate::samples::{backlog, offsets, patient};

const SNAPSHOTS: &str = "pillion_snapshots_total";

/// Puts one record in `period` off for an hour.
fn put_off(period: i64) -> impl Fn(&Delivery) -> Option<Value> + Copy {
    move |record| (record.offset % period == 0).then(|| json!({"delay_ms": 3_600_000}))
}

fn new_app() -> App {
    App::new(json!({"max_records": 2_000}))
}

#[test]
fn a_thousand_wait_while_the_rest_flow_and_status_names_the_overflow_topic_at_the_limit() {
    let group = backlog(1, 100_000);
    let (mut sidecar, app) = (patient(&group).start(), new_app());
    app.work_up_to(99_000, &sidecar, put_off(100));
    sidecar.restart();

    group.topic.produce(more(&group.topic, 100_000..200_000));
    app.work_until(&sidecar, put_off(10), || {
        limit(&sidecar)["code"] == "metadata_full"
    });
    let message = wait_for("the limit lasts", || {
        let limit = limit(&sidecar);
        (limit["code"] == "metadata_full").then(|| limit["message"].to_string())
    });
    assert!(message.contains("commit.overflow_topic"), "{message}");
    let code = [("code", "metadata_full")];
    assert_eq!(sidecar.metric("pillion_partition_limited", &code), 1.0);
    assert!(app.acks() < 189_000);
    sidecar.wait_for_log("no room for every retry delay");

    // The remedy that it names works.
    sidecar.set("commit.overflow_topic", Kafka::shared().topic(1).name);
    sidecar.restart();
    app.work_up_to(189_000, &sidecar, put_off(10));
    assert_eq!(app.ledger.repeats().len(), 0);
}

#[test]
fn with_an_overflow_topic_100_000_wait_and_a_restart_repeats_none() {
    let (group, overflow) = (backlog(1, 200_000), Kafka::shared().topic(3));
    let settings = patient(&group).set("commit.overflow_topic", &overflow.name);
    let (mut sidecar, app) = (settings.start(), new_app());
    app.work_until(&sidecar, put_off(2), || app.acks() + app.nacks() == 200_000);
    assert_eq!(sidecar.status().partitions[0].backlog, Some(100_000));

    sidecar.restart();
    group.topic.produce(more(&group.topic, 200_000..200_010));
    assert_eq!(offsets(&sidecar.take(10)), Vec::from_iter(200_000..200_010));
    assert_eq!(sidecar.status().partitions[0].backlog, Some(100_010));
    assert_eq!(sidecar.metric(SNAPSHOTS, &[("outcome", "lost")]), 0.0);
}

#[test]
fn a_lost_snapshot_is_counted_and_costs_duplicates_but_no_record() {
    let (group, overflow) = (backlog(1, 40_000), Kafka::shared().topic(1));
    let settings = patient(&group).set("commit.overflow_topic", &overflow.name);
    let (mut sidecar, app) = (settings.start(), new_app());
    app.work_up_to(20_000, &sidecar, put_off(2));
    sidecar.stop();

    overflow.delete_records(0, overflow.log_ends()[0]);
    sidecar.restart();
    new_app().finish(&sidecar, &group);
    assert_eq!(sidecar.metric(SNAPSHOTS, &[("outcome", "lost")]), 1.0);
    sidecar.wait_for_log("cannot read the snapshot");
}

#[test]
fn a_missing_overflow_topic_is_named_repeats_nothing_and_works_once_it_is_made() {
    let group = backlog(1, 60_000);
    let overflow = Kafka::shared().topic_named(&unique("overflow"));
    let settings = patient(&group).set("commit.overflow_topic", &overflow.name);
    let (mut sidecar, app) = (settings.start(), new_app());
    let is_failing = |sidecar: &Sidecar| limit(sidecar)["code"] == "overflow_failing";
    app.work_until(&sidecar, put_off(2), || is_failing(&sidecar));
    wait_until("status names the topic", || {
        limit(&sidecar)["message"]
            .to_string()
            .contains(&overflow.name)
    });
    sidecar.restart();

    overflow.create(1, &[("cleanup.policy", "compact")]);
    app.work_up_to(30_000, &sidecar, put_off(2));
    assert_eq!(app.ledger.repeats().len(), 0);
}

fn more(topic: &Topic, offsets: Range<usize>) -> impl Iterator<Item = Record> {
    topic.numbered(offsets.end).skip(offsets.start)
}

fn limit(sidecar: &Sidecar) -> Value {
    let owned = sidecar.status().partitions.pop();
    owned.map_or(Value::Null, |partition| partition.limited_by)
}
