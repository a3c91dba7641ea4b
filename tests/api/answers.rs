//! Ack, nack, reject and extend.

use std::time::Duration;

use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use rig::{Embedded, Record, Refusal, wait_until};
use serde_json::json;

use crate::wire::assert_error;

/// Well-formed, and from no process of these tests.
pub const FOREIGN_RECEIPT: &str = "0123456789ab-1";

fn refusal(receipt: &str, reason: &str) -> Refusal {
    Refusal {
        receipt: receipt.into(),
        reason: reason.into(),
    }
}

#[test]
fn a_batch_receipt_stands_for_the_records_with_no_answer_and_repeats_are_harmless() {
    let broker = Embedded::with_backlog(3);
    let sidecar = broker.sidecar().start();
    let batch = sidecar.receive(json!({"min_records": 3}));

    let nack = json!({"delay_ms": 0, "reason": "\u{e9}".repeat(1_000)});
    assert_eq!(sidecar.answer("nack", &batch.records[1..2], nack), []);
    sidecar.ack(&batch.receipt);
    sidecar.ack(&batch.receipt);
    broker.wait_for_committed(&[1]);
    let oldest = &sidecar.status().partitions[0].oldest;
    assert_eq!(oldest["reason"], "\u{e9}".repeat(256), "cut at 512 bytes");

    let again = sidecar.take(1);
    assert_eq!((again[0].offset, again[0].attempt), (1, 2));
    sidecar.ack_and_commit(&again);
    sidecar.ack_and_commit(&again);
    sidecar.ack_and_commit([""; 0]);
    assert_eq!(broker.committed(), [3]);
}

#[test]
fn every_answer_refuses_a_receipt_from_another_ownership_as_stale() {
    let broker = Embedded::start(1);
    let sidecar = broker.sidecar().set("dead_letter.topic", "dlq").start();
    let stale = [refusal(FOREIGN_RECEIPT, "stale")];

    for call in ["ack", "nack", "reject", "extend"] {
        assert_eq!(sidecar.answer(call, [FOREIGN_RECEIPT], json!({})), stale);
    }
    let batch = sidecar.receive(json!({"ack": [FOREIGN_RECEIPT], "wait_ms": 0}));
    assert_eq!(batch.refused, stale);
    let reply = sidecar.answer_reply("ack", [FOREIGN_RECEIPT], json!({"wait_for_commit": true}));
    assert_error(&reply, 409, "refused");
    assert_eq!(reply.json()["refused"][0]["reason"], "stale");
}

#[test]
fn an_ack_behind_a_record_that_went_back_is_out_of_order() {
    let broker = Embedded::start(1);
    broker.topic.produce(vec![Record::new("one", "lane"); 2]);
    let sidecar = broker.sidecar().start();
    let run = sidecar.receive(json!({"max_per_lane": 2, "min_records": 2}));

    sidecar.nack(&run.records[..1]);
    assert_eq!(
        sidecar.answer("ack", &run.records[1..], json!({})),
        [refusal(&run.records[1].receipt, "out_of_order")]
    );
}

#[test]
fn extend_sets_the_end_of_a_lease_until_it_has_expired() {
    let broker = Embedded::with_backlog(1);
    let sidecar = broker.sidecar().set("retry.min_delay", "0s").start();
    let first = sidecar.next_batch(json!({"lease_ms": 600_000}));
    let extend =
        |lease_ms: u32| sidecar.answer("extend", &first.receipt, json!({"lease_ms": lease_ms}));

    assert_eq!(extend(600_000), []);
    sidecar.assert_idle(Duration::from_millis(100));
    assert_eq!(extend(1), []);
    assert_eq!(sidecar.take(1)[0].attempt, 2);
    assert_eq!(extend(600_000)[0].reason, "expired");

    sidecar.ack_and_commit(&first.receipt);
    assert_eq!(broker.committed(), [1], "a late ack still settles");
}

#[test]
fn a_nack_keeps_its_delay_and_unavailable_is_no_failure() {
    let broker = Embedded::with_backlog(1);
    let sidecar = (broker.sidecar().set("dead_letter.topic", "dlq"))
        .set("dead_letter.max_failures", 1)
        .start();

    for (attempt, delay_ms) in [(1, 0), (2, 0), (3, 600_000)] {
        let held = sidecar.take(1);
        assert_eq!(held[0].attempt, attempt);
        let nack = json!({"unavailable": true, "delay_ms": delay_ms});
        assert_eq!(sidecar.answer("nack", &held, nack), []);
    }
    sidecar.assert_idle(Duration::from_millis(100));
    let status = sidecar.status();
    assert_eq!(status.partitions[0].limited_by["code"], "retrying");
    assert_eq!(broker.committed(), [0]);
}

#[test]
fn reject_writes_a_dead_letter() {
    let broker = Embedded::with_backlog(1);
    let sidecar = (broker.sidecar())
        .set("dead_letter.topic", "{topic}.{group}.dlq")
        .start();

    let reject = json!({"reason": "no such customer"});
    assert_eq!(sidecar.answer("reject", sidecar.take(1), reject), []);
    broker.wait_for_committed(&[1]);
    let letters = broker.topic.kafka.topic_named("orders.billing.dlq").read();
    let reason = letters[0].record.header_text("pillion.reason");
    assert_eq!((letters.len(), reason), (1, Some("no such customer")));
}

#[test]
fn reject_with_nowhere_to_write_changes_nothing() {
    let broker = Embedded::with_backlog(1);
    let sidecar = broker.sidecar().start();

    let reply = sidecar.answer_reply("reject", sidecar.take(1), json!({}));
    assert_error(&reply, 409, "no_dead_letter_topic");
    assert_eq!(sidecar.status().partitions[0].leased, 1);
}

#[test]
fn a_refused_commit_fails_a_waiting_ack_and_is_retried() {
    let broker = Embedded::with_backlog(1);
    let sidecar = broker.sidecar().start();
    let held = sidecar.take(1);
    let denied = RDKafkaRespErr::RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED;
    (broker.controls()).request_errors(RDKafkaApiKey::OffsetCommit, &[denied; 1_000]);

    let reply = sidecar.answer_reply("ack", &held, json!({"wait_for_commit": true}));
    let message = assert_error(&reply, 503, "commit_failed");
    assert!(
        message.to_lowercase().contains("authorization"),
        "{message}"
    );
    let commit_error = || sidecar.get("/v1/status").json()["commit_error"].take();
    assert!(commit_error().is_string());

    (broker.controls()).clear_request_errors(RDKafkaApiKey::OffsetCommit);
    broker.wait_for_committed(&[1]);
    wait_until("status shows no error", || commit_error().is_null());
}
