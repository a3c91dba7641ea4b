//! `leave`, `pause` and `resume`, as calls and as subcommands.

use std::thread;
use std::time::Instant;

use rig::{Kafka, Sidecar, holds_for, wait_until};
use serde_json::{Value, json};

use super::fleet::{Fleet, HAND_OVER, LONG_SESSION, Protocol, QUIET, count};

for_each_protocol!(
    a_member_told_to_leave_stays_out_until_resumed,
    leave_waits_for_open_leases_and_commits_them,
    a_pause_of_everything_keeps_the_seat_and_covers_later_assignments,
);

fn a_member_told_to_leave_stays_out_until_resumed(protocol: Protocol) {
    let mut fleet = Fleet::new(protocol, 4);
    fleet.scale_up_to(2);
    let load = fleet.load();
    fleet.wait_until_flowing();

    let (leaver, peer) = (&fleet.pods[0].sidecar, &fleet.pods[1].sidecar);
    leaver.cli(&["leave"]).ok();
    assert_eq!(leaver.status().state, "left");
    peer.wait_until_owning(4);
    holds_for(QUIET, "the leaver stays out", || {
        leaver.owned().is_empty() && peer.owned().len() == 4
    });
    leaver.cli(&["leave"]).ok();

    leaver.cli(&["resume"]).ok();
    fleet.wait_until_balanced();
    fleet.wait_until_flowing();
    load.stop();
    fleet.assert_exactly_once();
    assert!(fleet.ledger.longest_stall() < HAND_OVER);
}

fn leave_waits_for_open_leases_and_commits_them(protocol: Protocol) {
    let topic = Kafka::shared().topic(1);
    topic.produce(topic.numbered(10));
    let group = topic.group();
    let member = protocol.member(&group, LONG_SESSION);
    let mut leaver = member.clone().set("member.drain_timeout", "0s").start();
    let leased = leaver.take(4);

    thread::scope(|scope| {
        let leaving = scope.spawn(|| leaver.post("/v1/leave", json!({})));
        holds_for(QUIET, "the call waits", || !leaving.is_finished());
        leaver.ack(&leased);
        leaving.join().unwrap().ok::<Value>();
    });
    assert_eq!(group.committed(), [4]);

    // A stop after a leave has nothing left to do, and must not take the seat back.
    leaver.stop();
    let left_at = Instant::now();
    assert_eq!(member.pod("app-1").start().take(6)[0].offset, 4);
    assert!(left_at.elapsed() < HAND_OVER);
}

fn a_pause_of_everything_keeps_the_seat_and_covers_later_assignments(protocol: Protocol) {
    let topic = Kafka::shared().topic(2);
    let member = protocol.member(&topic.group(), LONG_SESSION);
    let mut paused = member.clone().start();
    let mut peer = member.pod("app-1").set("member.on_stop", "leave").start();
    peer.wait_until_owning(1);
    paused.wait_until_owning(1);

    paused.cli(&["pause"]).ok();
    topic.produce(topic.numbered(10));
    peer.stop();
    paused.wait_until_owning(2);
    paused.assert_idle(QUIET);
    assert_eq!(paused_partitions(&paused), [0, 1]);
    assert_eq!(paused.admin("/readyz").status, 200);
    assert_eq!(count(&paused, "partitions_lost"), 0);

    paused.post("/v1/resume", json!({})).ok::<Value>();
    paused.consume(10);

    paused.post("/v1/pause", json!({})).ok::<Value>();
    paused.restart();
    topic.produce(topic.numbered(2));
    paused.consume(2);
}

#[test]
fn a_paused_partition_waits_while_the_others_flow() {
    let topic = Kafka::shared().topic(2);
    let sidecar = topic.group().sidecar().start();
    let partition_1 = ["--topic", &topic.name, "--partition", "1"];
    sidecar.cli(&[&["pause"], &partition_1[..]].concat()).ok();
    topic.produce(topic.numbered(10));

    assert!(sidecar.consume(5).iter().all(|got| got.partition == 0));
    sidecar.assert_idle(QUIET);
    assert_eq!(paused_partitions(&sidecar), [1]);
    wait_until("the pause shows in the metrics", || {
        sidecar.metric("pillion_partitions_paused", &[]) == 1.0
    });

    sidecar.cli(&[&["resume"], &partition_1[..]].concat()).ok();
    assert!(sidecar.consume(5).iter().all(|got| got.partition == 1));
}

fn paused_partitions(sidecar: &Sidecar) -> Vec<i32> {
    let paused = sidecar.status().partitions.into_iter().filter(|p| p.paused);
    paused.map(|paused| paused.partition).collect()
}
