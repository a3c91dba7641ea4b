//! A record that its topic refuses fails alone.

use std::thread;

use rig::{Cluster, Kafka, Sidecar, Topic, unique};
use serde_json::{Value, json};

use crate::denied_topic::allow_only_writing;
use crate::samples::patient;

fn topic_with(kafka: &Kafka, settings: &[(&str, &str)]) -> (Topic, Sidecar) {
    let topic = kafka.topic_named(&unique("topic"));
    topic.create(1, settings);
    let sidecar = patient(&kafka.topic(1).group())
        .set("produce.topics", &topic.name)
        .set("kafka.properties.batch_size", 500_000)
        .set("kafka.properties.batch_num_messages", 5_000);
    (topic, sidecar.start())
}

/// Each record's error code, or "".
fn produce(sidecar: &Sidecar, topic: &Topic, records: &[Value]) -> Vec<String> {
    let mut records = records.to_vec();
    (records.iter_mut()).for_each(|record| record["topic"] = json!(topic.name));
    let reply: Value = sidecar
        .post("/v1/produce", json!({"records": records}))
        .ok();
    let code = |placed: &Value| {
        placed["error"]["code"]
            .as_str()
            .unwrap_or_default()
            .to_owned()
    };
    reply["records"]
        .as_array()
        .unwrap()
        .iter()
        .map(code)
        .collect()
}

/// Its value begins with its number.
fn numbered(key: &str, number: usize, bytes: usize) -> Value {
    json!({"key": key, "value": format!("{number:06}{}", "x".repeat(bytes))})
}

fn stored_numbers(topic: &Topic, key: &str) -> Vec<usize> {
    let records = topic.read().into_iter().map(|stored| stored.record);
    let of_key = records.filter(|record| record.key.as_deref() == Some(key.as_bytes()));
    let number = |value: Vec<u8>| str::from_utf8(&value[..6]).unwrap().parse().unwrap();
    of_key.map(|record| number(record.value.unwrap())).collect()
}

/// Four callers at once each write a key in order, with `bad` in the middle.
fn assert_fails_alone(setting: (&str, &str), bytes: usize, bad: Value, code: &str) {
    let (topic, sidecar) = topic_with(&Kafka::shared(), &[setting]);
    thread::scope(|scope| {
        for key in ["a", "b", "c", "d"] {
            let (topic, sidecar, bad) = (&topic, &sidecar, bad.clone());
            scope.spawn(move || {
                let mut records =
                    Vec::from_iter((0..60).map(|n| numbered(key, n, bytes * (n % 3))));
                let mut expected = vec![""; 60];
                records.insert(30, bad);
                expected.insert(30, code);
                assert_eq!(produce(sidecar, topic, &records), expected);
                assert_eq!(stored_numbers(topic, key), Vec::from_iter(0..60));
            });
        }
    });
}

#[test]
fn a_record_that_is_too_large_fails_alone_and_keys_keep_their_order() {
    let bad = numbered("a", 0, 40_000);
    assert_fails_alone(
        ("max.message.bytes", "32768"),
        10_000,
        bad,
        "message_size_too_large",
    );
}

#[test]
fn a_keyless_record_for_a_compacted_topic_fails_alone() {
    let bad = json!({"value": "keyless"});
    assert_fails_alone(("cleanup.policy", "compact"), 10, bad, "invalid_record");
}

#[test]
fn a_record_with_a_timestamp_that_the_topic_refuses_fails_alone() {
    let bad = json!({"key": "a", "value": "old", "timestamp": 1});
    assert_fails_alone(
        ("message.timestamp.before.max.ms", "3600000"),
        10,
        bad,
        "invalid_timestamp",
    );
}

#[test]
fn where_the_limits_may_not_be_read_order_holds_and_the_first_refusal_teaches_them() {
    let authorizer = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
    let cluster = Cluster::builder()
        .property("authorizer.class.name", authorizer)
        .property("allow.everyone.if.no.acl.found", true)
        .start();
    let (topic, sidecar) = topic_with(&cluster, &[("max.message.bytes", "32768")]);
    allow_only_writing(&topic);

    let mut accepted = Vec::new();
    for round in 0..2 {
        let numbers = round * 100..round * 100 + 100;
        let records = Vec::from_iter(numbers.clone().map(|n| numbered("a", n, 20_000)));
        for (number, code) in numbers.zip(produce(&sidecar, &topic, &records)) {
            assert!(
                code.is_empty() || (round == 0 && code == "overtaken"),
                "{code}"
            );
            accepted.extend(code.is_empty().then_some(number));
        }
    }
    let rule = "--remove --force --topic";
    cluster.tool(
        "AclCommand",
        &Vec::from_iter(rule.split(' ').chain([&*topic.name])),
    );
    assert_eq!(stored_numbers(&topic, "a"), accepted);
    sidecar.wait_for_log("grant DescribeConfigs");
}
