//! Skewed keys leave most of a partition's acks behind an unsettled record.

use std::thread;

use rig::{Delivery, Group, Kafka, Record, Settings, wait_until};
use serde_json::{Value, json};

use super::app::App;

const RECORDS: usize = 120_000;

#[test]
fn sigterm_repeats_nothing_of_skewed_keys_with_one_record_a_lane() {
    restarts(json!({"max_records": 10_000}), RECORDS / 4);
}

#[test]
fn sigterm_repeats_nothing_of_skewed_keys_in_runs() {
    restarts(json!({"max_records": 10_000, "max_per_lane": 200}), RECORDS);
}

fn restarts(request: Value, records: usize) {
    let group = skewed(records);
    let mut sidecar = settings(&group).start();
    let (app, api) = (App::new(request).waiting_for_commits(), sidecar.api.clone());
    for fifth in 1..=3 {
        thread::scope(|scope| {
            let work = scope.spawn(|| app.work_until(&api, nack_at_random, || false));
            wait_until("the app is under way", || {
                work.is_finished() || app.acks() >= fifth * records / 5
            });
            sidecar.stop();
        });
        sidecar.restart();
    }
    assert!(app.acks() < records, "the restarts came too late");
    app.finish(&sidecar, &group);
    app.ledger.assert_key_order();
}

#[test]
fn a_scale_up_repeats_nothing_of_skewed_keys() {
    let group = skewed(RECORDS);
    let request = json!({"max_records": 10_000, "max_per_lane": 20});
    let app = App::new(request).waiting_for_commits();
    let first = settings(&group).start();
    // The hottest key waits for the second pod, so that work remains however long that takes.
    let refuse = |record: &Delivery| match record.key == "key-1" && record.offset > 2_000 {
        true => Some(json!({"delay_ms": 20})),
        false => nack_at_random(record),
    };
    app.work_up_to(RECORDS / 5, &first, refuse);

    let mut second = settings(&group).pod("app-1").spawn();
    second.wait_until_live();
    app.work_until(&first, refuse, || second.owned().len() == 2);
    thread::scope(|scope| {
        for pod in [&first, &second] {
            scope.spawn(|| app.work_up_to(RECORDS, &pod.api, nack_at_random));
        }
    });
    assert!(second.metric("pillion_records_acked_total", &[]) > 0.0);
    app.finish(&first, &group);
    app.ledger.assert_key_order();
}

/// Zipf over 1,000 keys, on each of four partitions.
fn skewed(records: usize) -> Group {
    let topic = Kafka::shared().topic(4);
    let mut random = fastrand::Rng::with_seed(7);
    topic.produce((0..records as i32).map(|n| {
        let rank = 1_001_f64.powf(random.f64()) as u32;
        Record::new(format!("key-{rank}"), n.to_string()).partition(n % 4)
    }));
    topic.group()
}

fn settings(group: &Group) -> Settings {
    group.sidecar().set("delivery.lease", "10m")
}

fn nack_at_random(_: &Delivery) -> Option<Value> {
    (fastrand::u8(..20) == 0).then(|| json!({"delay_ms": 10 * fastrand::u8(..3)}))
}
