//! Writing to Kafka through the sidecar.

use std::collections::{HashMap, HashSet};
use std::fs::File;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rig::{Kafka, Output, RawBatch, Reply, Scratch, Topic, java_tool};
use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use crate::samples::{noise, odd_records, patient};

#[test]
fn keys_land_on_the_partitions_that_the_java_producer_picks() {
    let kafka = Kafka::shared();
    let (theirs, ours) = (kafka.topic(7), kafka.topic(7));
    // The hash reads four bytes at a time, and Java's bytes are signed.
    let awkward = [
        "",
        "a",
        "ab",
        "abc",
        "abcd",
        "\u{e9}",
        "a\u{e9}",
        "\u{1f6f5}\u{e9}",
    ]
    .map(str::to_owned);
    let keys: Vec<String> = (0..300)
        .map(|n| format!("customer-{n}"))
        .chain(awkward)
        .collect();
    produce_from_java(&theirs, &keys);

    let sidecar = patient(&theirs.group())
        .set("produce.topics", &ours.name)
        .start();
    let records: Value = keys
        .iter()
        .map(|key| json!({"topic": ours.name, "key": key, "value": "v"}))
        .collect();
    let reply: Value = sidecar
        .post("/v1/produce", json!({"records": records}))
        .ok();

    let (expected, stored) = (positions(&theirs), positions(&ours));
    assert_eq!(
        expected
            .values()
            .map(|at| at.0)
            .collect::<HashSet<_>>()
            .len(),
        7
    );
    for (index, key) in keys.iter().enumerate() {
        let (partition, offset) = stored[key];
        assert_eq!(partition, expected[key].0, "the partition of {key:?}");
        assert_eq!(
            reply["records"][index],
            json!({"partition": partition, "offset": offset})
        );
    }
}

#[test]
fn what_is_received_can_be_produced_again_unchanged() {
    let kafka = Kafka::shared();
    let source = kafka.topic(1);
    source.produce(odd_records());

    for format in ["text", "json", "base64"] {
        let copy = kafka.topic(1);
        let sidecar = patient(&source.group())
            .set("delivery.key_format", format)
            .set("delivery.value_format", format)
            .set("produce.topics", &copy.name)
            .start();
        let batch = sidecar.post("/v1/receive", json!({"min_records": odd_records().len()}));

        let request = sidecar.http.post(sidecar.url("/v1/produce"));
        Reply::to(request.body(readdress(&batch, &copy)))
            .unwrap()
            .ok::<Value>();
        let mut expected = source.read();
        if format == "json" {
            // Space around an embedded document cannot be told from the envelope's own.
            let padded = expected
                .iter_mut()
                .find(|stored| stored.record.key.as_deref() == Some(b"spaces"));
            padded.unwrap().record.value = Some(b"[1,\n2]".to_vec());
        }
        assert_eq!(copy.read(), expected, "as {format}");
    }
}

#[test]
fn a_record_that_the_broker_refuses_gets_its_own_error() {
    let kafka = Kafka::shared();
    let (topic, small) = (kafka.topic(1), kafka.topic(1));
    small.configure(&[("max.message.bytes", "1000")]);
    let sidecar = patient(&topic.group())
        .set("produce.topics", "^topic-.*")
        .start();
    let records = json!([
        {"topic": "topic-that-is-missing", "value": "v"},
        {"topic": topic.name, "partition": 1, "value": "v"},
        {"topic": small.name, "value": STANDARD.encode(noise(2_000)), "value_encoding": "base64"},
        {"topic": topic.name, "value": "v"},
    ]);

    let reply: Value = sidecar
        .post("/v1/produce", json!({"records": records}))
        .ok();
    for (index, remedy) in ["create it", "no such partition", "max.message.bytes"]
        .iter()
        .enumerate()
    {
        let message = reply["records"][index]["error"]["message"].to_string();
        assert!(message.contains(remedy), "record {index} of {reply}");
    }
    assert_eq!(reply["records"][3], json!({"partition": 0, "offset": 0}));
    assert_eq!((topic.log_ends(), small.log_ends()), (vec![1], vec![0]));
    assert_eq!(sidecar.metric("pillion_records_produced_total", &[]), 1.0);
}

/// A produce request with a batch's records. Parsing their fields would rewrite embedded JSON.
fn readdress(batch: &Reply, topic: &Topic) -> String {
    let mut batch: RawBatch = batch.ok();
    for record in &mut batch.records {
        record.insert("topic".to_owned(), to_raw_value(&topic.name).unwrap());
    }
    serde_json::to_string(&batch).unwrap()
}

fn produce_from_java(topic: &Topic, keys: &[String]) {
    let scratch = Scratch::create();
    let lines: String = keys.iter().map(|key| format!("{key}\tv\n")).collect();
    let mut producer = java_tool("org.apache.kafka.tools.ConsoleProducer");
    producer
        .args([
            "--bootstrap-server",
            topic.kafka.brokers(),
            "--topic",
            &topic.name,
        ])
        .args(["--reader-property", "parse.key=true"])
        .stdin(File::open(scratch.write("records", lines)).unwrap());
    Output::of(&mut producer).ok();
}

/// Each key's partition and offset.
fn positions(topic: &Topic) -> HashMap<String, (i32, i64)> {
    let entries = topic.read().into_iter().map(|stored| {
        (
            String::from_utf8(stored.record.key.unwrap()).unwrap(),
            (stored.partition, stored.offset),
        )
    });
    entries.collect()
}
