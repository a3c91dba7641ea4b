//! A lease that runs out, and one that is kept alive.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::samples::{backlog, patient};

#[test]
fn a_record_whose_lease_expires_comes_again() {
    let group = backlog(1, 1);
    let sidecar = patient(&group).set("retry.min_delay", "10ms").start();
    sidecar.next_batch(json!({"lease_ms": 200}));

    let again = sidecar.consume(1);
    assert_eq!((again[0].offset, again[0].attempt), (0, 2));
    assert_eq!(
        sidecar.metric("pillion_records_retried_total", &[("cause", "expired")]),
        1.0
    );
    group.wait_for_log_ends();
}

#[test]
fn a_lease_extended_across_five_lease_lengths_is_delivered_once() {
    let lease = Duration::from_millis(1_500);
    let length = json!({"lease_ms": lease.as_millis()});
    let group = backlog(1, 1);
    let sidecar = patient(&group).set("retry.min_delay", "10ms").start();
    let batch = sidecar.next_batch(length.clone());

    let start = Instant::now();
    while start.elapsed() < lease * 5 {
        assert_eq!(sidecar.answer("extend", &batch.receipt, length.clone()), []);
        sidecar.assert_idle(lease / 8);
    }

    sidecar.ack_and_commit(&batch.receipt);
    assert_eq!(group.committed(), [1]);
    assert_eq!(sidecar.metric("pillion_records_delivered_total", &[]), 1.0);
}
