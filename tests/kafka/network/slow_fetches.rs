//! Fetch replies that take longer than any look-up would wait.

use std::thread;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rig::{Kafka, Proxy, Topic, unique, wait_until};
use serde_json::json;

use crate::samples::kibibyte;

const ROUND_TRIP: Duration = Duration::from_secs(8);
const PARTITIONS: i32 = 4;
/// A plain consumer gets 1 MiB a partition from each reply, so this outlasts the test.
const BACKLOG: usize = PARTITIONS as usize * 6_000;

#[test]
fn slow_fetch_replies_bring_as_much_as_they_bring_a_plain_consumer() {
    let topic = Kafka::shared().topic(PARTITIONS);
    // A fetch returns whole batches, so small ones leave its size to the consumer.
    let producer = topic.kafka.producer(&[("batch.size", "16384")]);
    let records = topic.numbered(BACKLOG);
    producer.send(&topic, records.map(|record| record.value(kibibyte())));

    thread::scope(|scope| {
        let plain = scope.spawn(|| plain_consumer(&topic));
        let (ours, plain) = (sidecar(&topic), plain.join().unwrap());
        println!("the sidecar: {ours:?}; a plain consumer: {plain:?}");
        assert!(plain.under_way > 0 && plain.in_all < BACKLOG, "{plain:?}");
        assert!(
            ours.in_all == BACKLOG || ours.under_way * 10 >= plain.under_way * 9,
            "the sidecar got {ours:?}, and a plain consumer {plain:?}"
        );
    });
}

#[derive(Debug)]
struct Records {
    /// In the two round trips after the first two.
    under_way: usize,
    in_all: usize,
}

fn sidecar(topic: &Topic) -> Records {
    let proxy = slow_proxy(topic);
    let member = topic.group().sidecar();
    let sidecar = member.set("kafka.brokers", proxy.address()).start();
    measure(&proxy, || {
        for partition in sidecar.status().partitions {
            assert_ne!(partition.limited_by["code"], "buffer", "{partition:?}");
        }
        let batch = sidecar.receive(json!({"max_records": 5_000, "wait_ms": 200}));
        if let Some(receipt) = batch.receipt {
            sidecar.ack([receipt]);
        }
        batch.records.len()
    })
}

fn plain_consumer(topic: &Topic) -> Records {
    let proxy = slow_proxy(topic);
    let mut config = Kafka::at(&proxy.address().to_string()).config();
    config
        .set("group.id", unique("plain"))
        .set("enable.auto.commit", "false")
        .set("auto.offset.reset", "earliest");
    let consumer: BaseConsumer = config.create().unwrap();
    consumer.subscribe(&[&topic.name]).unwrap();
    measure(&proxy, || {
        let poll = || consumer.poll(Duration::from_millis(200))?.ok();
        std::iter::from_fn(poll).count()
    })
}

fn slow_proxy(topic: &Topic) -> Proxy {
    let proxy = Proxy::to(&topic.kafka);
    proxy.delay_fetches(ROUND_TRIP);
    proxy
}

/// `consume` takes what has come, and says how many records that was.
fn measure(proxy: &Proxy, mut consume: impl FnMut() -> usize) -> Records {
    let mut in_all = 0;
    wait_until("two Fetch replies", || {
        in_all += consume();
        proxy.fetch_replies() >= 2
    });
    // Counts are taken midway between replies, where a busy machine does not change them.
    let start = Instant::now() + ROUND_TRIP / 2;
    let [before, after] = [start, start + 2 * ROUND_TRIP].map(|until| {
        while Instant::now() < until && in_all < BACKLOG {
            in_all += consume();
        }
        in_all
    });
    Records {
        under_way: after - before,
        in_all,
    }
}
