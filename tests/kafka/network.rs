//! Brokers that are far, slow or sparing: the records still come, and status gives the true cause.

mod slow_fetches;
mod throttling;

use std::time::Duration;

use rig::{Kafka, Proxy, Record, unique};

use crate::samples::backlog;

#[test]
fn a_record_that_takes_many_seconds_to_arrive_is_fetched_once() {
    const SIZE: usize = 20_000_000;
    let kafka = Kafka::shared();
    let limit = (2 * SIZE).to_string();
    let topic = kafka.topic_named(&unique("topic"));
    topic.create(3, &[("max.message.bytes", &limit)]);
    let huge = Record::new("huge", vec![b'x'; SIZE]);
    topic.produce(topic.numbered(30));
    let producer = kafka.producer(&[("message.max.bytes", &limit)]);
    producer.send(&topic, [huge.clone().partition(1)]);
    topic.produce(topic.numbered(30));

    let proxy = Proxy::to(&kafka);
    proxy.limit_bandwidth(2_500_000);
    let group = topic.group();
    let settings = group.sidecar().set("kafka.brokers", proxy.address());
    let sidecar = settings.start();

    let deliveries = sidecar.consume(61);
    let delivered = deliveries.iter().find(|d| d.position() == (1, 10));
    assert!(delivered.unwrap().record() == huge, "the record changed");
    group.wait_for_log_ends();
    let times = proxy.reply_bytes() as f64 / SIZE as f64;
    assert!((1.0..1.5).contains(&times), "fetched {times:.1} times");
}

#[test]
fn records_come_from_tiered_storage_that_takes_the_fetch_wait_as_its_deadline() {
    let group = backlog(3, 300);
    let proxy = Proxy::to(&group.topic.kafka);
    proxy.read_remotely(Duration::from_millis(400));
    let settings = group.sidecar().set("kafka.brokers", proxy.address());
    let sidecar = settings.start();

    sidecar.consume(300);
    // Also once it has caught up, and has had replies with nothing to read.
    group.wait_for_log_ends();
    group.topic.produce(group.topic.numbered(30));
    sidecar.consume(30);
}
