//! Probes and metrics.

use rig::{Embedded, Record, Reply, wait_for_eq};
use serde_json::json;

use crate::wire::{serving, without_broker};

#[test]
fn with_no_broker_the_sidecar_is_live_but_not_ready() {
    let sidecar = serving(without_broker());
    let ready = sidecar.admin("/readyz");
    assert_eq!(ready.status, 503);
    assert!(ready.text.starts_with("joining"), "{ready:?}");
}

#[test]
fn a_broker_outage_does_not_turn_the_sidecar_unready() {
    let broker = Embedded::start(1);
    // Its own group, in case another test's broker gets the freed port.
    let sidecar = broker.sidecar().set("kafka.group", "outage").start();
    let is_connected = || sidecar.metric("pillion_brokers_connected", &[]) > 0.0;
    wait_for_eq("a connection", true, is_connected);
    // Not `broker_down`: it binds its port again, and aborts if another test's fork still holds it.
    drop(broker);
    wait_for_eq("no connection", false, is_connected);
    assert_eq!(sidecar.admin("/readyz").status, 200);
}

#[test]
fn what_alerts_use_exists_at_zero_before_anything_has_happened() {
    let metrics = serving(without_broker()).metrics();
    let series = r#"
        rebalances_total{kind="assign"} rebalances_total{kind="revoke"} rebalances_total{kind="lost"}
        rebalance_duration_seconds_count partitions_owned partitions_paused
        partitions_assigned_total partitions_revoked_total partitions_lost_total{reason="evicted"}
        partitions_lost_total{reason="fenced"} partitions_lost_total{reason="fatal"}
        commits_total commit_duration_seconds_count uncommitted_age_seconds
        commit_failures_total{reason="illegal_generation"} records_delivered_total{route="default",topic="orders"}
        records_acked_total{route="default",topic="orders"} records_dead_lettered_total{route="default",topic="orders"}
        records_retried_total{cause="nack",route="default",topic="orders"}
        records_retried_total{cause="expired",route="default",topic="orders"}
        records_retried_total{cause="unavailable",route="default",topic="orders"}
        receipts_refused_total{reason="stale"} receipts_refused_total{reason="expired"}
        receipts_refused_total{reason="out_of_order"} records_leased buffer_bytes brokers_connected
        member_fenced_total dead_letter_failures_total dead_letters_withheld
        offset_resets_total{topic="orders"}"#;
    for name in series.split_whitespace() {
        let line = format!("\npillion_{name} 0\n");
        assert!(metrics.text.contains(&line), "{name} in {}", metrics.text);
    }
    assert_eq!(
        metrics.sum("pillion_member_info", &[("state", "joining")]),
        1.0
    );
    assert_eq!(metrics.sum("pillion_build_info", &[]), 1.0);
}

#[test]
fn metrics_count_the_work_and_show_neither_records_nor_callers_paths() {
    let broker = Embedded::start(1);
    (broker.topic).produce(["a", "b"].map(|key| Record::new(key, "private")));
    let sidecar = broker.sidecar().start();
    let held = sidecar.take(2);
    sidecar.ack_and_commit(&held[..1]);
    sidecar.answer("nack", &held[1..], json!({"reason": "private"}));
    sidecar.get("/private");

    wait_for_eq("the lag", [1.0], || {
        sidecar.metrics().series("pillion_partition_lag", &[])
    });
    let metrics = sidecar.metrics();
    for (name, label, value) in [
        ("records_delivered_total", ("topic", "orders"), 2.0),
        ("records_acked_total", ("topic", "orders"), 1.0),
        ("records_retried_total", ("cause", "nack"), 1.0),
        ("http_requests_total", ("route", "/v1/ack"), 1.0),
        ("http_requests_total", ("route", "other"), 1.0),
    ] {
        assert_eq!(
            metrics.sum(&format!("pillion_{name}"), &[label]),
            value,
            "{name}"
        );
    }
    assert!(!metrics.text.contains("private"));
    let receive = format!("http://{}/v1/receive", sidecar.admin_address);
    assert_eq!(Reply::to(sidecar.http.post(receive)).unwrap().status, 404);
}

#[test]
fn a_group_name_stays_text_in_a_label() {
    let sidecar = serving(without_broker().set("kafka.group", r#"a"} 1 \"#));
    assert!(sidecar.metrics().text.contains(r#"group="a\"} 1 \\""#));
}
