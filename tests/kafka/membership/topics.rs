//! Subscriptions and topics that change.

use std::time::{Duration, Instant};

use rig::{Group, Kafka, Settings, Topic, holds_for, unique, wait_for, wait_for_eq, wait_until};
use serde_json::json;

use super::fleet::{Fleet, HAND_OVER, LONG_SESSION, Protocol, QUIET, wait_until_draining};

const NOTICE: Duration = Duration::from_secs(60);

for_each_protocol!(
    a_changed_topic_list_takes_effect_in_a_rolling_restart,
    a_changed_topic_list_takes_effect_when_all_pods_restart_together,
    partitions_added_after_the_leader_restarted_are_read_from_their_start,
    partitions_added_while_every_pod_is_down_are_read_from_their_start,
    a_pattern_takes_in_matching_topics_as_they_appear,
    a_topic_is_read_once_it_exists_and_let_go_once_it_is_deleted,
    acks_for_a_deleted_topic_hold_up_no_revoke,
    partitions_added_during_a_revoke_rewind_nobody,
    a_topic_that_grows_all_through_its_rebalances_is_read_in_full,
);

fn a_changed_topic_list_takes_effect_in_a_rolling_restart(protocol: Protocol) {
    add_and_drop_a_topic(protocol, Fleet::restart_in_turn);
}

fn a_changed_topic_list_takes_effect_when_all_pods_restart_together(protocol: Protocol) {
    add_and_drop_a_topic(protocol, |fleet| fleet.restart_together(|_| ()));
}

fn add_and_drop_a_topic(protocol: Protocol, restart: fn(&mut Fleet)) {
    let mut fleet = Fleet::new(protocol, 2);
    let (kept, added) = (fleet.topic.clone(), Kafka::shared().topic(2));
    fleet.scale_up_to(2);
    let load = fleet.load();
    added.produce(added.numbered(10));

    fleet.set("kafka.topics", format!("{},{}", kept.name, added.name));
    restart(&mut fleet);
    fleet.wait_until_consumed(&added);
    wait_for_eq("each pod's share of both topics", [2, 2], || {
        let shares = fleet.pods.iter().map(|pod| pod.sidecar.owned().len());
        shares.collect::<Vec<_>>()
    });

    fleet.set("kafka.topics", &kept.name);
    restart(&mut fleet);
    added.produce(added.numbered(10));
    wait_for_eq("the dropped topic's partitions", [0; 0], || {
        fleet.shares(&added).concat()
    });
    let of_added = fleet.group.on(&added);
    holds_for(QUIET, "the dropped topic stays unread", || {
        of_added.committed() == [5, 5]
    });

    load.stop();
    fleet.assert_exactly_once();
}

fn partitions_added_after_the_leader_restarted_are_read_from_their_start(protocol: Protocol) {
    grow_a_topic(protocol, |fleet| {
        fleet.restart_in_turn();
        grow_and_fill(&fleet.topic);
    });
}

fn partitions_added_while_every_pod_is_down_are_read_from_their_start(protocol: Protocol) {
    grow_a_topic(protocol, |fleet| fleet.restart_together(grow_and_fill));
}

fn grow_and_fill(topic: &Topic) {
    topic.grow(6);
    topic.produce(topic.numbered(30));
}

fn grow_a_topic(protocol: Protocol, grow: fn(&mut Fleet)) {
    let mut fleet = Fleet::new(protocol, 3);
    // The setting under which a new partition's first records are at risk.
    fleet.set("kafka.start_from", "latest");
    fleet.scale_up_to(2);
    wait_until("the starting points are committed", || {
        fleet.group.commits().iter().all(Option::is_some)
    });

    grow(&mut fleet);
    let grown_at = Instant::now();
    fleet.assert_exactly_once();
    println!("{protocol:?}: read after {:.1?}", grown_at.elapsed());
    assert!(grown_at.elapsed() < NOTICE);
}

fn a_pattern_takes_in_matching_topics_as_they_appear(protocol: Protocol) {
    let prefix = unique("family");
    let filled = |suffix: &str| {
        let topic = Kafka::shared().topic_named(&format!("{prefix}{suffix}"));
        topic.create(2, &[]);
        topic.produce(topic.numbered(4));
        topic
    };
    let (first, stranger) = (filled(".first"), filled("-stranger"));
    let mut fleet = Fleet::on(&first, protocol, LONG_SESSION);
    fleet.set("kafka.topics", format!(r"^{prefix}\..*"));
    fleet.scale_up_to(2);
    fleet.wait_until_consumed(&first);

    fleet.wait_until_consumed(&filled(".second"));
    assert_eq!(fleet.shares(&stranger).concat(), [0; 0]);

    // A pattern must not look like a changed topic list.
    fleet.restart_in_turn();
    holds_for(QUIET, "a restart moves nothing", || {
        fleet.count("partitions_revoked") == 0
    });

    // Under KIP-848 a leave is itself a change of pattern.
    let stopped_at = Instant::now();
    fleet.pods[1].sidecar.cli(&["leave"]).ok();
    fleet.pods[0].sidecar.wait_until_owning(4);
    assert!(stopped_at.elapsed() < HAND_OVER);
    fleet.assert_exactly_once();
}

fn a_topic_is_read_once_it_exists_and_let_go_once_it_is_deleted(protocol: Protocol) {
    let mut fleet = Fleet::new(protocol, 1);
    let steady = fleet.topic.clone();
    let passing = Kafka::shared().topic_named(&unique("passing"));
    fleet.set("kafka.topics", format!("{},{}", steady.name, passing.name));
    fleet.scale_up_to(1);
    let load = fleet.load();
    fleet.wait_until_flowing();

    passing.create(2, &[]);
    passing.produce(passing.numbered(10));
    fleet.wait_until_consumed(&passing);

    passing.delete();
    wait_for_eq("the deleted topic's partitions", [0; 0], || {
        fleet.shares(&passing).concat()
    });
    fleet.wait_until_flowing();
    assert_eq!(fleet.pods[0].sidecar.admin("/readyz").status, 200);
    load.stop();
    fleet.wait_until_consumed(&steady);
}

fn acks_for_a_deleted_topic_hold_up_no_revoke(protocol: Protocol) {
    let (steady, doomed) = (Kafka::shared().topic(1), Kafka::shared().topic(1));
    doomed.produce(doomed.numbered(1));
    let sidecar = watchful(protocol, &steady.group(), "10m")
        .set("kafka.topics", format!("{},{}", steady.name, doomed.name))
        .start();
    let leased = sidecar.take(1);

    doomed.delete();
    sidecar.answer("ack", &leased, json!({}));
    sidecar.wait_until_owning(1);
    steady.produce(steady.numbered(1));
    sidecar.ack_and_commit(sidecar.take(1));
}

fn partitions_added_during_a_revoke_rewind_nobody(protocol: Protocol) {
    let topic = Kafka::shared().topic(2);
    topic.produce(topic.numbered(4));
    let group = topic.group();
    let member = watchful(protocol, &group, "8s");
    let growing = Kafka::shared().topic(1);
    let both = format!("{},{}", topic.name, growing.name);
    let slow = member.clone().set("kafka.topics", both).start();
    let leased = slow.take(4);
    let mut peer = member.pod("app-1").spawn();
    wait_until_draining(&slow);
    peer.wait_until_live();

    growing.grow(2);
    let partition = wait_for("a partition moves and is committed", || {
        let batch = peer.receive(json!({"wait_ms": 100}));
        peer.answer("ack", batch.receipt, json!({}));
        group.committed().iter().position(|&offset| offset == 2)
    });
    slow.answer("ack", [&leased[2 * partition]], json!({}));
    holds_for(QUIET, "the new owner's commit stays", || {
        group.committed()[partition] == 2
    });
    wait_for_eq("the partitions owned", 4, || {
        slow.owned().len() + peer.owned().len()
    });
}

fn a_topic_that_grows_all_through_its_rebalances_is_read_in_full(protocol: Protocol) {
    let mut fleet = Fleet::new(protocol, 2);
    // So that news of a partition arrives at every step of a rebalance.
    fleet.set("kafka.properties.topic_metadata_refresh_interval_ms", 20);
    fleet.set("kafka.properties.metadata_max_age_ms", 30_000);
    fleet.scale_up_to(2);
    let load = fleet.load();
    (3..=24).for_each(|partitions| fleet.topic.grow(partitions));
    fleet.wait_until_balanced();

    load.stop();
    fleet.topic.produce(fleet.topic.numbered(24));
    fleet.wait_until_consumed(&fleet.topic);
}

/// A member that notices a change in its topics within a second, and is patient with its app.
fn watchful(protocol: Protocol, group: &Group, revoke_timeout: &str) -> Settings {
    protocol
        .member(group, LONG_SESSION)
        .set("kafka.properties.topic_metadata_refresh_interval_ms", 1_000)
        .set("member.revoke_timeout", revoke_timeout)
        .set("delivery.lease", "10m")
}

#[test]
fn a_member_whose_only_topic_is_missing_says_so_and_waits_for_it() {
    let topic = Kafka::shared().topic_named(&unique("missing"));
    let members = Protocol::ALL.map(|protocol| protocol.member(&topic.group(), LONG_SESSION));
    let sidecars = members.map(|member| member.spawn());
    for sidecar in &sidecars {
        wait_until("a warning names the topic", || {
            let log = sidecar.log();
            let mut warnings = log.lines().filter(|line| line.contains("\"WARN\""));
            warnings.any(|line| line.contains(&topic.name))
        });
    }

    topic.create(1, &[]);
    topic.produce(topic.numbered(3));
    for mut sidecar in sidecars {
        sidecar.wait_until_ready();
        sidecar.consume(3);
    }
}
