//! `max_rate` and `delay` on the wall clock. A busy machine can only make them slower, so only the
//! other side is checked here. The simulator and the benchmark have this one.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use rig::{Kafka, Port, Record, wait_for_eq, wait_until};
use serde_json::json;

use crate::samples::{backlog, kibibyte, patient};
use crate::webhook::{Answer, Webhook};

fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

#[test]
fn an_outage_saves_up_less_than_a_seconds_worth_of_the_rate() {
    const RATE: f64 = 200.0;
    let (group, port, arrivals) = (
        backlog(3, 2_000),
        Port::claim(),
        Arc::new(Mutex::new(Vec::new())),
    );
    let sidecar = (group.sidecar().set("delivery.max_rate", RATE))
        .set("push.url", Webhook::url(&port))
        .start();
    wait_until("the app has been down for seconds", || {
        sidecar.metric("pillion_records_delivered_total", &[]) > 40.0
    });

    let (noted, up_at) = (arrivals.clone(), Instant::now());
    let _app = Webhook::start(&port, move |_| {
        noted.lock().unwrap().push(Instant::now());
        Answer::Ok
    });
    wait_for_eq("the limit", "max_rate", || {
        sidecar.status().partitions[0].limited_by["code"].clone()
    });
    group.wait_for_log_ends();
    let arrivals = arrivals.lock().unwrap();
    for (count, at) in (1..).zip(&*arrivals) {
        let seconds = (*at - up_at).as_secs_f64();
        assert!(
            f64::from(count) <= RATE * (seconds + 0.5),
            "{count} in {seconds} s"
        );
    }
    assert!(arrivals[1_999] - arrivals[0] > Duration::from_secs(9));
}

#[test]
fn no_record_comes_before_its_delay_and_a_long_one_on_a_busy_topic_stays_within_the_buffer() {
    const BUFFER: usize = 4 << 20;
    const DELAY_MS: i64 = 3_600_000;
    let topic = Kafka::shared().topic(4);
    let record =
        |n: i64, at| Record::new(format!("key-{}", n * n % 5_003), kibibyte()).timestamp(at);
    // Out of order by up to a second, and due over the next twelve. Then ten buffers that are not.
    let start = now_ms() - DELAY_MS + 3_000;
    topic.produce([Record::new("wrong clock", "").timestamp(now_ms() + DELAY_MS / 2)]);
    topic.produce((0..16_000).map(|n| record(n, start + n / 2 + n * 7_919 % 1_000)));
    topic.produce((0..40_000).map(|n| record(n, now_ms())));
    let group = topic.group();
    let mut sidecar = (patient(&group).set("delivery.delay", "1h"))
        .set("delivery.buffer", BUFFER)
        .start();

    for _ in 0..2 {
        let mut count = 0;
        while count < 8_000 {
            let batch = sidecar
                .next_batch(json!({"max_records": (8_000 - count).min(500), "max_per_lane": 5}));
            let now = now_ms();
            assert!(
                batch
                    .records
                    .iter()
                    .all(|it| it.timestamp.unwrap() + DELAY_MS <= now)
            );
            count += batch.records.len();
            sidecar.ack(batch.receipt);
            assert!(sidecar.metric("pillion_buffer_bytes", &[]) < BUFFER as f64);
        }
        sidecar.restart();
    }
    sidecar.assert_idle(Duration::from_secs(1));
    wait_for_eq("the limits", ["delay"; 4].map(|it| json!(it)), || {
        Vec::from_iter(
            sidecar
                .status()
                .partitions
                .iter()
                .map(|it| it.limited_by["code"].clone()),
        )
    });
    assert!(sidecar.metric("pillion_buffer_bytes", &[]) < BUFFER as f64);
    wait_for_eq("all of the backlog is held up", [40_001.0; 2], || {
        ["backlog", "held_up"].map(|it| sidecar.metric(&format!("pillion_partition_{it}"), &[]))
    });
}
