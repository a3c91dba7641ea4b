//! What is committed, and what a restart makes of it.

use std::time::Duration;

use rig::{Cluster, Delivery, wait_until};
use serde_json::json;

use crate::samples::{backlog, offsets, patient};

#[test]
fn a_kill_leaves_the_commit_at_the_first_unacked_record_which_comes_again() {
    let group = backlog(1, 3);
    let mut sidecar = patient(&group).start();
    let taken = sidecar.take(3);
    sidecar.ack_and_commit([&taken[0], &taken[2]]);

    sidecar.kill();
    assert_eq!(group.committed(), [1]);

    sidecar.restart();
    assert_eq!(offsets(&sidecar.consume(1)), [1]);
    group.wait_for_committed(&[3]);
}

#[test]
fn a_restarted_pod_gets_its_partitions_back_and_its_peer_sees_no_rebalance() {
    let group = backlog(6, 0);
    // With no commit on a timer, only the one made while stopping saves the acks.
    let mut pod = patient(&group).set("commit.interval", "1m").start();
    let peer = patient(&group).pod("app-1").start();
    peer.wait_until_owning(3);
    pod.wait_until_owning(3);
    let owned = pod.owned();
    let rebalances = peer.metric("pillion_rebalances_total", &[]);
    group.topic.produce(group.topic.numbered(600));
    pod.consume(300);

    pod.stop();
    peer.consume(300);
    pod.restart();

    pod.wait_until_owning(3);
    assert_eq!(pod.owned(), owned);
    group.topic.produce(group.topic.numbered(6));
    let next = pod.take(3);
    let positions: Vec<_> = next.iter().map(Delivery::position).collect();
    assert_eq!(
        positions,
        owned
            .iter()
            .map(|&partition| (partition, 100))
            .collect::<Vec<_>>()
    );
    // The peer would hear of a rebalance at its next heartbeat, within a second.
    pod.assert_idle(Duration::from_millis(2_500));
    peer.consume(3);
    pod.ack_and_commit(&next);
    group.wait_for_log_ends();
    assert_eq!(peer.metric("pillion_rebalances_total", &[]), rebalances);
    assert_eq!(peer.metric("pillion_commit_failures_total", &[]), 0.0);
}

#[test]
fn a_commit_that_the_broker_refuses_is_counted_reported_and_retried() {
    let cluster = Cluster::builder()
        .property(
            "authorizer.class.name",
            "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        )
        .property("allow.everyone.if.no.acl.found", true)
        .start();
    let topic = cluster.topic(1);
    topic.produce(topic.numbered(2));
    let group = topic.group();
    let sidecar = patient(&group).start();
    let taken = sidecar.take(2);
    sidecar.ack_and_commit([&taken[0]]);

    // A commit needs Read, and once a topic has an ACL, whatever it does not allow is denied.
    let acl =
        |args: &[&str]| cluster.tool("AclCommand", &[args, &["--topic", &topic.name]].concat());
    acl(&[
        "--add",
        "--allow-principal",
        "User:*",
        "--operation",
        "Describe",
    ]);
    let bystander = topic.group();
    wait_until("the ACL is in force", || {
        bystander.try_commit(0, 0, "").is_err()
    });

    let reply = sidecar.answer_reply("ack", [&taken[1]], json!({"wait_for_commit": true}));
    assert_eq!(reply.status, 503, "{reply:?}");
    assert!(
        reply.text.to_lowercase().contains("authoriz"),
        "no cause in {reply:?}"
    );
    let reason = [("reason", "topic_authorization_failed")];
    assert!(sidecar.metric("pillion_commit_failures_total", &reason) >= 1.0);
    assert_eq!(group.committed(), [1]);

    acl(&["--remove", "--force"]);
    group.wait_for_committed(&[2]);
    sidecar.ack_and_commit([&taken[1]]);
    assert_eq!(sidecar.metric("pillion_partitions_lost_total", &[]), 0.0);
}
