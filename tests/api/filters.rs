//! What a filter sees of a record, and what becomes of one that it cannot judge.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rig::{Embedded, Group, Record, Sidecar, side_by_side, unique, wait_until};
use serde_json::json;

use crate::config::assert_mistakes;
use crate::schemas::{avro, framed, start_with, unknown};
use crate::wire::without_broker;

/// Acks until all is committed, and returns the offsets that came.
fn drain(group: &Group, sidecar: &Sidecar) -> Vec<i64> {
    let mut offsets = Vec::new();
    wait_until("the end is committed", || {
        let batch = sidecar.receive(json!({"wait_ms": 100, "max_per_lane": 9}));
        offsets.extend(batch.records.iter().map(|it| it.offset));
        sidecar.ack(batch.receipt);
        group.committed() == group.topic.log_ends()
    });
    offsets.sort_unstable();
    offsets
}

#[test]
fn what_is_false_is_passed_over_and_what_cannot_be_judged_is_delivered() {
    let cases: [(&str, &[i64], f64); 9] = [
        (r#"header("type") == "refund""#, &[0, 1, 3], 0.0),
        (
            r#"header("type") == "refund" && value.amount > 100"#,
            &[0, 3],
            1.0,
        ),
        (
            r#"header("type") == null || key.startsWith("vip-")"#,
            &[1, 4, 5],
            0.0,
        ),
        (r#"key != null && key.matches("^[a-c]$")"#, &[0, 2, 3], 0.0),
        ("value.amount == 7.0", &[1, 3, 4, 5], 3.0),
        (
            "value != null && has(value.tags) && value.tags.exists(t, t == 'eu')",
            &[2, 3],
            1.0,
        ),
        ("value == null || size(value) == 0", &[3, 4, 5], 1.0),
        (
            r#"topic == "orders" && partition == 0 && timestamp < 2000"#,
            &[2],
            0.0,
        ),
        ("dyn(partition)", &[0, 1, 2, 3, 4, 5], 6.0),
    ];
    side_by_side(
        cases.map(|case| (case.0, case)),
        |(filter, delivered, errors)| {
            let broker = Embedded::start(1);
            broker.topic.produce([
                Record::new("a", r#"{"amount": 100.5}"#).header("type", "refund"),
                Record::new("vip-1", r#"{"amount": 7}"#)
                    .header("type", "x")
                    .header("type", "refund"),
                (Record::new("b", r#"{"amount": 900, "t\u0061gs": ["eu"]}"#)
                    .header("type", b"\xff"))
                .timestamp(1_000),
                Record::new("c", "not JSON").header("type", "refund"),
                Record::default().key("tombstone"),
                Record::default().value("{}").null_header("type"),
            ]);
            let sidecar = (broker.sidecar().set("delivery.filter", filter))
                .set("delivery.value_format", "json")
                .start();
            assert_eq!(drain(&broker, &sidecar), delivered);
            let count = |name| sidecar.metric(name, &[("route", "default")]);
            assert_eq!(
                count("pillion_records_filtered_total"),
                6.0 - delivered.len() as f64
            );
            assert_eq!(count("pillion_filter_errors_total"), errors);
            assert!(!sidecar.log().contains("not JSON"));
        },
    );
}

#[test]
fn a_filter_on_the_value_waits_for_its_schema_and_one_on_headers_asks_for_none() {
    let broker = Embedded::start(1);
    let amounts = (0..40).map(|n| framed(1, &[2 * n]).header("keep", "yes"));
    broker
        .topic
        .produce(amounts.chain([framed(2, &[0]), framed(3, &[0]).header("keep", "yes")]));
    let filter = r#"header("keep") == "yes" && value.amount % 10 == 9"#;
    let is_up = Arc::new(AtomicBool::new(false));
    let registry_is_up = is_up.clone();
    let (sidecar, requests) = start_with(
        broker.sidecar().set("delivery.filter", filter),
        move |target| match (registry_is_up.load(Relaxed), target.contains("/1?")) {
            (false, _) => ("500", json!({})),
            (true, true) => avro(&[("amount", "int")]),
            (true, false) => unknown(),
        },
    );
    wait_until("the registry has failed", || {
        assert!(sidecar.receive(json!({"wait_ms": 50})).records.is_empty());
        sidecar.metric("pillion_schema_registry_failures_total", &[]) > 0.0
    });

    is_up.store(true, Relaxed);
    assert_eq!(drain(&broker, &sidecar), [9, 19, 29, 39, 41]);
    assert_eq!(sidecar.metric("pillion_records_filtered_total", &[]), 37.0);
    assert!(
        requests
            .lock()
            .unwrap()
            .iter()
            .all(|(it, _)| !it.contains("/2?"))
    );
}

#[test]
fn check_refuses_an_expression_that_could_never_work() {
    let (deep, long) = (
        format!("{}true{}", "(".repeat(500), ")".repeat(500)),
        "1+".repeat(2_000) + "1 > 0",
    );
    for (filter, cause) in [
        ("key = 'a'", "at line 1 column 5"),
        ("key = 'a'", "compare with =="),
        ("header('n') == 5", "compares text with a number"),
        (
            "key == 'a' || partition in [1, '0']",
            "compares a number with text",
        ),
        ("[1].all(n, value > 5)", "compares text with a number"),
        ("header('type')", "must give true or false"),
        ("kye == 'a'", "knows no \"kye\""),
        ("header('type') == refund", "text needs quotes"),
        ("key.lower() == 'a'", "no function \"lower\""),
        ("header(key) == 'a'", "a name in quotes"),
        ("key.matches('(')", "a bad pattern"),
        ("value.amount > 1", "set delivery.value_format"),
        (&deep, "is not CEL"),
        (&long, "is not CEL"),
        (&"true && ".repeat(600), "longer than 4 KiB"),
    ] {
        let output = without_broker()
            .set("delivery.filter", filter)
            .cli(&["check"]);
        assert_mistakes(output, &[("delivery.filter", cause)]);
    }
}

#[test]
fn a_record_that_would_keep_the_filter_busy_or_fill_memory_is_delivered() {
    let broker = Embedded::start(1);
    let record = |a: usize, pattern: &str| {
        Record::new(
            "k",
            json!({"a": vec![1; a], "b": vec![2; 90_000], "pattern": pattern}).to_string(),
        )
    };
    broker.topic.produce([
        record(0, "x"),
        record(90_000, "x"),
        record(0, "(a{1000}){100}"),
    ]);
    for search in ["value.b.exists(y, x == y)", "x in value.b"] {
        let filter = format!("value.a.exists(x, {search}) || key.matches(value.pattern)");
        let group = Group::new(broker.topic.clone(), &unique("group"));
        let sidecar = (group.sidecar().set("delivery.filter", filter))
            .set("delivery.value_format", "json")
            .start();
        assert_eq!(drain(&group, &sidecar), [1, 2]);
    }
}
