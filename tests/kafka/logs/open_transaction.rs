//! A transaction that stays open holds back everything written after it.

use rig::{Kafka, Record, unique, wait_for_eq};
use serde_json::Value;

use super::{drain, runs, status_of, wait_until_limited};
use crate::samples::patient;

const BEHIND: i64 = 30_000;

#[test]
fn status_names_an_open_transaction_and_counts_the_records_behind_it() {
    let topic = Kafka::shared().topic(2);
    topic.produce(topic.numbered(20));
    let writer = topic.kafka.producer(&[
        ("transactional.id", &unique("writer")),
        ("transaction.timeout.ms", "600000"),
    ]);
    writer.begin();
    writer.send(&topic, [Record::new("open", "").partition(0)]);
    topic.produce((0..BEHIND).map(|n| Record::new(n.to_string(), "").partition(0)));
    let group = topic.group();
    let sidecar = patient(&group).start();
    sidecar.ack_and_commit(sidecar.take(20));

    wait_until_limited(&sidecar, &["open_transaction"]);
    wait_for_eq("the lag", Some(1 + BEHIND), || status_of(&sidecar, 0).lag);
    wait_for_eq("the lag metric", (1 + BEHIND) as f64, || {
        sidecar.metric("pillion_partition_lag", &[])
    });
    assert_eq!(status_of(&sidecar, 1).limited_by, Value::Null);

    writer.commit();
    let end = 10 + 1 + BEHIND;
    wait_for_eq("the end, past the marker", end + 1, || topic.log_ends()[0]);
    assert_eq!(runs(&drain(&sidecar, &group), 0), [(10, end)]);
    wait_for_eq("lag and limited_by", (Some(0), Value::Null), || {
        let status = status_of(&sidecar, 0);
        (status.lag, status.limited_by)
    });
}
