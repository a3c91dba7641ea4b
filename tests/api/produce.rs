//! `POST /v1/produce`.

use std::sync::mpsc;
use std::thread;

use rig::{Embedded, Record};
use serde_json::{Value, json};

use crate::wire::{assert_error, serving, without_broker};

#[test]
fn each_record_gets_its_place_or_its_error() {
    let broker = Embedded::start(1);
    let sidecar = broker.sidecar().set("produce.topics", "^orders$").start();
    let header = json!({"name": "AP8=", "name_encoding": "base64", "value": null});
    let records = json!([
        {"topic": "orders", "key": "k", "value": "v", "headers": [header], "timestamp": 5},
        {"topic": "orders", "partition": 7},
        {"topic": "orders", "value": "/w==", "value_encoding": "base64", "timestamp": -1},
    ]);

    let reply: Value = sidecar
        .post("/v1/produce", json!({"records": records}))
        .ok();
    assert_eq!(reply["records"][0], json!({"partition": 0, "offset": 0}));
    assert_eq!(reply["records"][1]["error"]["code"], "unknown_partition");
    assert_eq!(reply["records"][2], json!({"partition": 0, "offset": 1}));
    let stored = sidecar.take(2);
    assert_eq!(
        stored[0].record(),
        Record::new("k", "v").null_header(b"\0\xff")
    );
    assert_eq!(stored[0].timestamp, Some(5));
    assert_eq!(stored[1].record(), Record::default().value(b"\xff"));
    assert_eq!(sidecar.metric("pillion_records_produced_total", &[]), 2.0);
}

#[test]
fn one_wrong_record_keeps_the_whole_request_from_being_written() {
    let broker = Embedded::start(1);
    let sidecar = broker.sidecar().set("produce.topics", "orders").start();
    let with = |wrong: Value| {
        let records = json!({"records": [{"topic": "orders"}, wrong]});
        sidecar.post("/v1/produce", records)
    };

    assert_error(&with(json!({"topic": "payroll"})), 403, "topic_not_allowed");
    for wrong in [
        json!({"topic": "orders", "value": {"not": "text"}}),
        json!({"topic": "orders", "key": "!", "key_encoding": "base64"}),
        json!({"topic": "orders", "key": "00", "key_encoding": "hex"}),
        json!({"topic": "orders", "headers": {"a": "map"}}),
        json!({"topic": "orders", "timestamp": -2}),
        json!({"topic": "orders", "vaule": ""}),
    ] {
        let message = assert_error(&with(wrong), 400, "bad_request");
        assert!(message.starts_with("records[1]"), "{message}");
    }
    assert_eq!(broker.topic.log_ends(), [0]);
}

#[test]
fn by_default_the_app_may_write_nowhere() {
    let sidecar = serving(without_broker());
    let reply = sidecar.post("/v1/produce", json!({"records": [{"topic": "orders"}]}));
    assert_error(&reply, 403, "topic_not_allowed");
}

#[test]
fn a_full_queue_is_a_503() {
    let sidecar = serving(without_broker().set("produce.topics", "orders"));
    // With its bookkeeping, this is more than half of the queue. With no broker, it stays there.
    let records = json!({"records": vec![json!({"topic": "orders"}); 40_000]});
    let (sender, replies) = mpsc::channel();
    for _ in 0..2 {
        let (api, records, sender) = (sidecar.api.clone(), records.clone(), sender.clone());
        thread::spawn(move || _ = sender.send(api.try_post("/v1/produce", records).ok()));
    }
    assert_error(&replies.recv().unwrap().unwrap(), 503, "queue_full");
}

#[test]
fn a_timestamp_of_zero_is_refused_since_it_would_become_the_current_time() {
    let broker = Embedded::start(1);
    let sidecar = broker.sidecar().set("produce.topics", "orders").start();
    let at = |timestamp| json!({"records": [{"topic": "orders", "timestamp": timestamp}]});
    let message = assert_error(&sidecar.post("/v1/produce", at(0)), 400, "bad_request");
    assert!(message.starts_with("records[0].timestamp"), "{message}");
    assert_eq!(sidecar.post("/v1/produce", at(1)).status, 200);
    assert_eq!(sidecar.take(1)[0].timestamp, Some(1));
}
