//! An app, or the whole pod, that goes silent.

use std::time::Duration;

use rig::{Record, Signal, holds_for, wait_for_eq, wait_until};
use serde_json::json;

use crate::samples::{assert_stale, backlog, kibibyte, patient};

#[test]
fn an_app_silent_for_three_poll_intervals_keeps_its_partitions() {
    // The revoke timeout plus ten seconds.
    let max_poll_interval = Duration::from_millis(10_500);
    let group = backlog(2, 2);
    let sidecar = patient(&group)
        .set("kafka.session_timeout", "10s")
        .set("member.revoke_timeout", "500ms")
        .set("delivery.buffer", "1MiB")
        .start();
    let taken = sidecar.take(2);
    let rebalances = sidecar.metric("pillion_rebalances_total", &[]);

    // The first round fills every buffer, so the later ones raise the lag with fetching stopped.
    for round in 1..=3 {
        let records = (0..8_000).map(|n| Record::default().value(kibibyte()).partition(n % 2));
        group.topic.produce(records);
        holds_for(max_poll_interval, "no rebalance", || {
            sidecar.metric("pillion_rebalances_total", &[]) == rebalances
        });
        wait_for_eq("the lag", f64::from(2 + round * 8_000), || {
            sidecar.metric("pillion_partition_lag", &[])
        });
    }

    sidecar.ack_and_commit(&taken);
    assert_eq!(group.committed(), [1, 1]);
    assert_eq!(sidecar.owned(), [0, 1]);
    assert_eq!(sidecar.metric("pillion_partitions_lost_total", &[]), 0.0);
    assert_eq!(sidecar.metric("pillion_commit_failures_total", &[]), 0.0);
}

#[test]
fn a_pod_frozen_past_its_session_loses_its_partitions_and_rewinds_nothing() {
    let group = backlog(2, 20);
    let settings = patient(&group).set("kafka.session_timeout", "6s");
    let mut frozen = settings.clone().set("commit.interval", "1m").start();
    let taken = frozen.take(20);
    frozen.ack_and_commit([&taken[0]]);
    // This ack is not committed yet. Committing it after the thaw would rewind the heir.
    frozen.ack([&taken[1]]);
    frozen.signal(Signal::Stop);

    let heir = settings.pod("app-1").start();
    heir.wait_until_owning(2);
    heir.consume(20 - group.committed()[0] as usize);
    group.wait_for_committed(&[10, 10]);

    frozen.signal(Signal::Cont);
    let at_once = frozen.answer_reply("ack", [&taken[2]], json!({"wait_for_commit": true}));
    assert!(matches!(at_once.status, 409 | 503), "{at_once:?}");
    wait_for_eq("the partitions lost", 2.0, || {
        frozen.metric("pillion_partitions_lost_total", &[])
    });
    assert_eq!(
        frozen.metric("pillion_rebalances_total", &[("kind", "lost")]),
        1.0
    );
    assert_stale(&frozen, &taken[3..]);

    wait_until("the thawed pod has its share again", || {
        assert_eq!(group.committed(), [10, 10]);
        frozen.owned().len() == 1
    });
    assert_stale(&frozen, &taken[3..]);
    frozen.assert_idle(Duration::from_millis(500));
    frozen.stop();
    assert_eq!(group.committed(), [10, 10]);
}
