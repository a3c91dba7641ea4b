//! Acks past an unsettled record ride in the commit's metadata.

use std::collections::HashSet;

use serde_json::json;

use crate::rig::{Cluster, Delivery, Group, Record, Settings, Sidecar, wait_until};
use crate::samples::{backlog, offsets, patient};

const ACKED: usize = 50_000;

#[test]
fn after_a_restart_only_the_unacked_record_comes_again() {
    let group = backlog(1, 1 + ACKED);
    let mut sidecar = ack_all_but_the_first(patient(&group));
    sidecar.restart();
    assert_eq!(group.committed(), [0]);

    sidecar.ack([take_only_the_first(&group, &sidecar)]);
    group.wait_for_log_ends();
}

#[test]
fn acks_past_a_gap_follow_the_partition_to_another_pod_and_through_its_restarts() {
    let group = backlog(1, 1 + ACKED);
    let mut leaver = ack_all_but_the_first(patient(&group).set("member.on_stop", "leave"));
    let mut heir = patient(&group).pod("app-1").start();
    leaver.stop();
    heir.wait_until_owning(1);

    // Once before it has lent anything, and once after it has made commits of its own.
    heir.restart();
    take_only_the_first(&group, &heir);
    heir.restart();
    assert_eq!(group.committed(), [0]);

    heir.ack([take_only_the_first(&group, &heir)]);
    group.wait_for_log_ends();
}

#[test]
fn a_low_metadata_limit_costs_duplicates_but_no_commit_and_no_record() {
    let cluster = Cluster::builder()
        .property("offset.metadata.max.bytes", 128)
        .start();
    let topic = cluster.topic(1);
    topic.produce(topic.numbered(1_000));
    let group = topic.group();
    let mut sidecar = patient(&group).start();
    let (acked, unacked): (Vec<_>, Vec<_>) = sidecar
        .take(1_000)
        .into_iter()
        .partition(|record| record.offset < 10 || record.offset % 2 == 1);

    sidecar.ack(&acked);
    group.wait_for_committed(&[10]);
    sidecar.restart();

    let mut again = HashSet::new();
    wait_until("everything is committed", || {
        let batch = sidecar.receive(json!({"max_records": 1_000, "wait_ms": 100}));
        again.extend(offsets(&batch.records));
        sidecar.ack(&batch.receipt);
        group.committed() == [1_000]
    });
    assert!(
        unacked.iter().all(|record| again.contains(&record.offset)),
        "a record was lost"
    );
    assert!(
        !again.contains(&11),
        "the acks nearest to the commit point fit, and are kept"
    );
}

#[test]
fn another_clients_metadata_is_ignored() {
    let group = backlog(1, 5);
    group.commit(0, 2, "host=billing-7;3-4");
    let sidecar = patient(&group).start();
    assert_eq!(offsets(&sidecar.take(3)), [2, 3, 4]);
}

fn ack_all_but_the_first(settings: Settings) -> Sidecar {
    let sidecar = settings.start();
    assert_eq!(offsets(&sidecar.take(1)), [0]);
    sidecar.consume(ACKED);
    sidecar
}

/// Records come oldest first, so if a new one follows offset 0, nothing between them came again.
fn take_only_the_first(group: &Group, sidecar: &Sidecar) -> Delivery {
    let end = group.topic.log_ends()[0];
    group.topic.produce([Record::new("newest", "")]);
    let mut taken = sidecar.take(2);
    assert_eq!(offsets(&taken), [0, end]);
    sidecar.ack_and_commit(taken.pop());
    taken.remove(0)
}
