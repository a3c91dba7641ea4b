//! A broker's quota.

use std::io::{Read, Write};
use std::net::TcpStream;

use bytes::BufMut;
use rig::{Kafka, PATIENCE, unique, wait_for_eq};
use serde_json::json;

use crate::samples::kibibyte;

#[test]
fn status_names_a_quota_that_holds_the_fetches_back() {
    let topic = Kafka::shared().topic(3);
    // More than the quota lets through in the time that a test may wait.
    let producer = topic.kafka.producer(&[("batch.size", "16384")]);
    let records = topic.numbered(6_000);
    producer.send(&topic, records.map(|record| record.value(kibibyte())));
    let pod = unique("app");
    limit_fetch_rate(&topic.kafka, &format!("pillion-test.{pod}"), 30_000.0);
    let sidecar = topic.group().sidecar().pod(&pod).start();

    sidecar.consume(1);
    wait_for_eq("what limits each partition", ["throttled"; 3], || {
        // Records that wait for the app would be a limit too.
        while let Some(receipt) = sidecar.receive(json!({"wait_ms": 100})).receipt {
            sidecar.ack([receipt]);
        }
        let partitions = sidecar.status().partitions.into_iter();
        let codes = partitions.map(|partition| partition.limited_by["code"].clone());
        codes.collect::<Vec<_>>()
    });
}

/// Sends AlterClientQuotas v0: librdkafka lacks it, and Kafka's tool moves between versions.
fn limit_fetch_rate(kafka: &Kafka, client_id: &str, bytes_per_second: f64) {
    let string = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let one = 1_i32.to_be_bytes().to_vec();
    let entity = [one.clone(), string("client-id"), string(client_id)].concat();

    // API key, version, correlation id, client id.
    let mut request = [vec![0, 49, 0, 0], one.clone(), string("test")].concat();
    request.extend([one.clone(), entity, one, string("consumer_byte_rate")].concat());
    request.put_f64(bytes_per_second);
    // Neither a removal nor a trial.
    request.put_bytes(0, 2);

    let first_broker = kafka.brokers().split(',').next().unwrap();
    let mut broker = TcpStream::connect(first_broker).unwrap();
    broker.set_read_timeout(Some(PATIENCE)).unwrap();
    let length = (request.len() as u32).to_be_bytes();
    broker.write_all(&[&length, &request[..]].concat()).unwrap();
    // Length, correlation id, throttle time, the number of entries, and the first one's error.
    let mut reply = [0; 18];
    broker.read_exact(&mut reply).unwrap();
    assert_eq!(reply[16..], [0, 0], "the broker refused the quota");
}
