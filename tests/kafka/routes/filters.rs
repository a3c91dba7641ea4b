//! A filter on real logs.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use rig::{Delivery, Kafka, Port, Record};
use serde_json::json;

use crate::keys::app::{App, key_of, refuse_stuck};
use crate::samples::{kibibyte, patient};
use crate::webhook::{Answer, Webhook};

const FILTER: &str = r#"header("type") == "refund""#;

fn typed(record: Record, is_refund: bool) -> Record {
    record.header("type", if is_refund { "refund" } else { "order" })
}

#[test]
fn a_header_filter_that_keeps_two_in_a_hundred_makes_exactly_those_calls_and_commits_to_the_end() {
    let (topic, port, calls) = (
        Kafka::shared().topic(3),
        Port::claim(),
        Arc::new(Mutex::new(Vec::new())),
    );
    let record = |n: usize| {
        typed(
            Record::new(format!("key-{}", n % 997), n.to_string()),
            n % 50 == 7,
        )
    };
    topic.produce((0..100_000).map(record));
    let (group, noted) = (topic.group(), calls.clone());
    let _app = Webhook::start(&port, move |batch| {
        let number = |it: &Delivery| it.value.as_str().unwrap().parse::<usize>().unwrap();
        noted
            .lock()
            .unwrap()
            .extend(batch.records.iter().map(number));
        Answer::Ok
    });
    let sidecar = (group.sidecar().set("delivery.filter", FILTER))
        .set("push.url", Webhook::url(&port))
        .start();
    group.wait_for_log_ends();
    // Nothing of this is wanted, and it is committed all the same.
    topic.produce((0..7).map(record));
    group.wait_for_log_ends();

    let mut calls = calls.lock().unwrap();
    calls.sort_unstable();
    assert!(calls.iter().copied().eq((7..100_000).step_by(50)));
    assert_eq!(
        sidecar.metric("pillion_records_filtered_total", &[]),
        98_007.0
    );
}

#[test]
fn a_parked_key_is_filtered_again_when_it_is_read_again_after_a_restart() {
    let topic = Kafka::shared().topic(1);
    topic.produce((0..30_000).map(|n| typed(Record::new(key_of(n, 2), kibibyte()), n % 3 > 0)));
    let group = topic.group();
    let mut sidecar = (patient(&group).set("delivery.filter", FILTER))
        .set("delivery.buffer", "2MiB")
        .set("retry.max_delay", "1s")
        .start();
    let app = App::new(json!({"max_records": 500, "max_per_lane": 20}));
    app.work_up_to(10_000, &sidecar, refuse_stuck);
    assert!(sidecar.metric("pillion_lanes_parked", &[]) > 0.0);
    sidecar.restart();
    app.work_until(
        &sidecar,
        |_: &Delivery| None,
        || group.committed() == [30_000],
    );

    let offsets = BTreeSet::from_iter(app.ledger.sightings().iter().map(|it| it.record.offset));
    assert!(offsets.into_iter().eq((0..30_000).filter(|n| n % 3 > 0)));
    assert_eq!(app.ledger.repeats(), []);
    app.ledger.assert_key_order();
}
