//! What costs a member its partitions, and what does not.

use std::time::Duration;

use rig::{Cluster, Delivery, Kafka, Record, Sidecar, Signal, holds_for, wait_until};
use serde_json::json;

use super::fleet::{Fleet, Protocol, QUIET, SHORT_SESSION, count};

for_each_protocol!(
    a_pod_frozen_past_its_session_counts_the_loss_and_rewinds_nobody,
    a_stuck_app_costs_no_membership_and_holds_up_no_revoke,
);

fn a_pod_frozen_past_its_session_counts_the_loss_and_rewinds_nobody(protocol: Protocol) {
    let topic = Kafka::shared().topic(2);
    let group = topic.group();
    let member = protocol.member(&group, SHORT_SESSION);
    let (frozen, peer) = (member.clone().start(), member.pod("app-1").start());
    peer.wait_until_owning(1);
    frozen.wait_until_owning(1);
    topic.produce(topic.numbered(20));
    let leased = frozen.take(10);
    let lost_before = count(&frozen, "partitions_lost");

    frozen.signal(Signal::Stop);
    peer.consume(20);
    group.wait_for_committed(&[10, 10]);
    frozen.signal(Signal::Cont);
    // Whether or not the sidecar knows of its loss yet, this must not become a commit of 1.
    frozen.answer("ack", &leased[..1], json!({}));

    wait_until("the loss is counted", || {
        count(&frozen, "partitions_lost") == lost_before + 1
    });
    assert!(frozen.metric("pillion_rebalances_total", &[("kind", "lost")]) >= 1.0);
    frozen.wait_until_owning(1);
    assert_stale(&frozen, &leased[1..]);
    holds_for(QUIET, "the commits stay", || group.committed() == [10, 10]);
    assert_eq!(count(&frozen, "member_fenced"), 0);
    topic.produce(topic.numbered(2));
    frozen.consume(1);
}

fn a_stuck_app_costs_no_membership_and_holds_up_no_revoke(protocol: Protocol) {
    // What `max.poll.interval.ms` comes to with this `revoke_timeout`.
    const POLL_INTERVAL: Duration = Duration::from_secs(11);
    let topic = Kafka::shared().topic(2);
    let member = protocol
        .member(&topic.group(), SHORT_SESSION)
        .set("member.revoke_timeout", "1s")
        .set("delivery.lease", "10m")
        .set("delivery.buffer", "1MiB");
    let large = |record: Record| record.value([b'x'; 10_000]);
    topic.produce(topic.numbered(2));
    let stuck = member.clone().start();
    let leased = stuck.take(2);
    topic.produce(topic.numbered(400).map(large));

    holds_for(POLL_INTERVAL + QUIET, "the member keeps its seat", || {
        count(&stuck, "rebalances") == 1 && stuck.admin("/readyz").status == 200
    });

    let peer = member.pod("app-1").start();
    let moved = peer.take(1).remove(0);
    assert_eq!(moved.offset, 0, "the unanswered record comes again");
    assert_stale(&stuck, &leased[moved.partition as usize..][..1]);
    assert_eq!(count(&stuck, "partitions_lost"), 0);
    assert_eq!(count(&stuck, "commit_failures"), 0);
}

#[test]
fn a_broker_outage_longer_than_the_session_leaves_members_ready_and_unfenced() {
    let mut cluster = Cluster::builder().start();
    let topic = cluster.topic(2);
    let mut fleets = Protocol::ALL.map(|protocol| Fleet::on(&topic, protocol, SHORT_SESSION));
    fleets.iter_mut().for_each(|fleet| fleet.scale_up_to(1));
    let load = fleets[0].load();
    fleets.iter().for_each(Fleet::wait_until_flowing);

    // Under load, so each member has a commit waiting for the coordinator.
    cluster.kill(1);
    holds_for(SHORT_SESSION + QUIET, "every member is ready", || {
        let mut sidecars = fleets.iter().map(|fleet| &fleet.pods[0].sidecar);
        sidecars.all(|sidecar| sidecar.admin("/readyz").status == 200)
    });
    cluster.restart(1);

    fleets.iter().for_each(Fleet::wait_until_flowing);
    load.stop();
    for fleet in &fleets {
        fleet.wait_until_consumed(&topic);
        assert_eq!(fleet.count("member_fenced"), 0);
    }
}

#[track_caller]
fn assert_stale(sidecar: &Sidecar, deliveries: &[Delivery]) {
    let refused = sidecar.answer("ack", deliveries, json!({}));
    let reasons: Vec<_> = refused.iter().map(|refusal| &refusal.reason).collect();
    assert_eq!(reasons, vec!["stale"; deliveries.len()]);
}
