//! Commits that no longer point into the log.

use std::thread;

use rig::{Kafka, Record, Signal, Topic, wait_for_eq, wait_until};

use super::fleet::{Fleet, Protocol, count};

for_each_protocol!(
    records_that_outlive_the_commit_are_all_delivered,
    a_topic_recreated_and_refilled_unnoticed_is_read_from_its_start,
    a_topic_recreated_after_its_loss_was_noticed_is_read_from_its_start,
);

fn records_that_outlive_the_commit_are_all_delivered(protocol: Protocol) {
    under_each_start(protocol, |fleet| {
        fleet.restart_together(|topic| {
            topic.produce(topic.numbered(40));
            topic.delete_records(0, 20);
        });
    });
}

fn a_topic_recreated_and_refilled_unnoticed_is_read_from_its_start(protocol: Protocol) {
    under_each_start(protocol, |fleet| {
        let sidecar = &fleet.pods[0].sidecar;
        sidecar.signal(Signal::Stop);
        fleet.topic.delete();
        refill(&fleet.topic);
        sidecar.signal(Signal::Cont);
    });
}

fn a_topic_recreated_after_its_loss_was_noticed_is_read_from_its_start(protocol: Protocol) {
    under_each_start(protocol, |fleet| {
        fleet.topic.delete();
        let sidecar = &fleet.pods[0].sidecar;
        wait_for_eq("the partitions owned", [0; 0], || sidecar.owned());
        refill(&fleet.topic);
    });
}

/// Consumes a topic to offset 10, does `harm`, and expects every record that then exists.
fn under_each_start(protocol: Protocol, harm: fn(&mut Fleet)) {
    let check = |start_from| {
        let mut fleet = Fleet::new(protocol, 2);
        fleet.set("kafka.start_from", start_from);
        fleet.scale_up_to(1);
        fleet.topic.produce(fleet.topic.numbered(20));
        fleet.wait_until_consumed(&fleet.topic);
        assert_eq!(fleet.count("offset_resets"), 0);

        harm(&mut fleet);
        fleet.wait_until_consumed(&fleet.topic);
        wait_until("the reset is counted", || fleet.count("offset_resets") > 0);
    };
    thread::scope(|scope| {
        scope.spawn(|| check("earliest"));
        scope.spawn(|| check("latest"));
    });
}

/// Creates the topic again, with other records and more of them.
fn refill(topic: &Topic) {
    topic.create(2, &[]);
    let reborn = |record: Record| record.value("reborn");
    topic.produce(topic.numbered(60).map(reborn));
}

#[test]
fn a_commit_made_for_an_earlier_topic_of_the_name_is_not_followed() {
    let topic = Kafka::shared().topic(2);
    topic.produce(topic.numbered(20));
    let group = topic.group();
    let mut sidecar = group.sidecar().set("member.on_stop", "leave").start();
    sidecar.consume(20);
    sidecar.stop();
    let stray = group.commits().remove(0).expect("a commit");

    topic.delete();
    refill(&topic);
    // As a member does that has not yet noticed the new topic.
    group.commit(0, stray.offset, &stray.metadata);

    sidecar.restart();
    sidecar.consume(60);
    assert_eq!(count(&sidecar, "offset_resets"), 1);
}
