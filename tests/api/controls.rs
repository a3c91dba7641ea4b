//! The operator's calls.

use std::time::Duration;

use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use rig::{Embedded, Record, wait_until};
use serde_json::{Value, json};

use crate::wire::{assert_error, serving, without_broker};

#[test]
fn a_paused_partition_lends_nothing_until_it_is_resumed() {
    let broker = Embedded::start(2);
    broker.topic.produce(broker.topic.numbered(2));
    let sidecar = broker.sidecar().start();
    let first = json!({"topic": "orders", "partition": 0});

    let reply = sidecar.post("/v1/pause", first.clone());
    assert_eq!(reply.json(), json!({"paused": [first]}));
    assert_eq!(sidecar.take(1)[0].partition, 1);
    sidecar.assert_idle(Duration::from_millis(100));
    assert_eq!(sidecar.status().partitions[0].limited_by["code"], "paused");

    let reply = sidecar.post("/v1/resume", json!({}));
    assert_eq!(reply.json(), json!({"paused": []}));
    assert_eq!(sidecar.take(1)[0].partition, 0);
}

#[test]
fn a_topic_outside_the_subscription_is_refused() {
    let sidecar = serving(without_broker());
    for (call, body) in [
        ("pause", json!({"topic": "order"})),
        ("resume", json!({"topic": ""})),
        ("seek", json!({"topic": "^orders", "to": 0})),
        ("skip", json!({"topic": "a\0", "partition": 0, "offset": 0})),
    ] {
        let reply = sidecar.post(&format!("/v1/{call}"), body);
        assert_error(&reply, 409, "not_subscribed");
    }
}

#[test]
fn a_seek_is_committed_before_its_reply_and_makes_receipts_stale() {
    let broker = Embedded::with_backlog(3);
    let sidecar = broker.sidecar().start();
    let held = sidecar.take(3);
    sidecar.ack_and_commit(&held[..2]);
    let seek = |to: Value| sidecar.post("/v1/seek", json!({"topic": "orders", "to": to}));

    let moved = json!({"topic": "orders", "partition": 0, "from": 2, "to": 1});
    assert_eq!(
        seek(json!(1)).json(),
        json!({"moved": [moved], "owned_elsewhere": []})
    );
    assert_eq!(broker.committed(), [1]);
    let refused = sidecar.answer("ack", &held[2..], json!({}));
    assert_eq!(refused[0].reason, "stale");
    assert_eq!(sidecar.take(2)[0].offset, 1);

    for (to, offset) in [("latest", 3), ("earliest", 0), ("2999-01-01T00:00:00Z", 3)] {
        assert_eq!(seek(json!(to)).json()["moved"][0]["to"], offset, "{to}");
    }
    assert_error(&seek(json!(4)), 409, "out_of_range");
    let no_such = json!({"topic": "orders", "partition": 1, "to": 0});
    assert_error(&sidecar.post("/v1/seek", no_such), 409, "not_owned");
    assert_eq!(broker.committed(), [3]);
}

#[test]
fn a_seek_with_no_broker_is_a_503() {
    let sidecar = serving(without_broker());
    let reply = sidecar.post("/v1/seek", json!({"topic": "orders", "to": 0}));
    assert_error(&reply, 503, "broker_unavailable");
}

#[test]
fn a_skip_settles_one_held_record_that_is_first_in_its_lane() {
    let broker = Embedded::start(1);
    broker.topic.produce(vec![Record::new("one", "lane"); 2]);
    let sidecar = broker.sidecar().start();
    wait_until("both are read", || sidecar.status().partitions[0].held == 2);
    let skip = |partition: i32, offset: i64| {
        let record = json!({"topic": "orders", "partition": partition, "offset": offset});
        sidecar.post("/v1/skip", record)
    };

    assert_error(&skip(1, 0), 409, "not_owned");
    assert_error(&skip(0, 2), 409, "not_held");
    assert!(assert_error(&skip(0, 1), 409, "not_held").contains("offset 0 comes first"));
    assert_eq!(skip(0, 0).json(), json!({"dead_lettered": false}));
    assert_eq!(broker.committed(), [1]);
    assert_eq!(sidecar.take(1)[0].offset, 1);
}

#[test]
fn a_skip_whose_dead_letter_fails_needs_discard() {
    let broker = Embedded::with_backlog(1);
    let sidecar = broker.sidecar().set("dead_letter.topic", "dlq").start();
    sidecar.take(1);
    let denied = RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED;
    (broker.controls()).request_errors(RDKafkaApiKey::Produce, &[denied; 100]);

    let mut skip = json!({"topic": "orders", "partition": 0, "offset": 0});
    let reply = sidecar.post("/v1/skip", skip.clone());
    assert_error(&reply, 503, "dead_letter_failed");
    assert_eq!(broker.committed(), [0]);

    skip["discard"] = true.into();
    assert_eq!(
        sidecar.post("/v1/skip", skip).json()["dead_lettered"],
        false
    );
    assert_eq!(broker.committed(), [1]);
}

#[test]
fn a_member_that_left_stays_out_until_it_is_resumed() {
    let broker = Embedded::with_backlog(2);
    // Under the classic protocol, the embedded broker is slow to let a member back in.
    let mut sidecar = broker.sidecar().set("kafka.protocol", "consumer").start();
    sidecar.consume(1);

    sidecar.post("/v1/leave", json!({})).ok::<Value>();
    assert_eq!(broker.committed(), [1]);
    assert_eq!(sidecar.status().state, "left");
    assert_eq!(sidecar.owned(), [0; 0]);
    assert_eq!(sidecar.admin("/livez").status, 200);

    sidecar.post("/v1/resume", json!({})).ok::<Value>();
    sidecar.wait_until_ready();
    assert_eq!(sidecar.take(1)[0].offset, 1);
}
