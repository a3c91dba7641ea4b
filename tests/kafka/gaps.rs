//! Acks past an unsettled record ride in the commit's metadata.

use rig::{Cluster, Delivery, Group, Record, Settings, Sidecar};
use serde_json::json;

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
fn a_low_metadata_limit_lends_less_at_once_and_repeats_nothing() {
    let cluster = Cluster::builder()
        .property("offset.metadata.max.bytes", 128)
        .start();
    let topic = cluster.topic(1);
    topic.produce(topic.numbered(2_000));
    let group = topic.group();
    let mut sidecar = patient(&group).start();

    let mut acked = Vec::new();
    for _ in 0..3 {
        let mut taken = sidecar.next_batch(json!({"max_records": 2_000})).records;
        taken.retain(|_| fastrand::bool());
        sidecar.ack_and_commit(&taken);
        acked.extend(offsets(&taken));
        sidecar.restart();
    }
    acked.extend(offsets(&sidecar.consume(2_000 - acked.len())));
    acked.sort_unstable();
    assert_eq!(acked, Vec::from_iter(0..2_000));
    group.wait_for_log_ends();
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
