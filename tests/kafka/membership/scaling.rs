//! Pods that come and go for good.

use super::fleet::{Fleet, HAND_OVER, Protocol, count};

for_each_protocol!(
    scaling_from_two_to_four_and_back_repeats_nothing,
    twenty_pods_of_a_deployment_replace_each_other_and_repeat_nothing,
    spare_pods_are_ready_and_take_over,
);

fn scaling_from_two_to_four_and_back_repeats_nothing(protocol: Protocol) {
    let mut fleet = Fleet::new(protocol, 8);
    fleet.set("member.on_stop", "leave");
    fleet.scale_up_to(2);
    let load = fleet.load();
    fleet.wait_until_flowing();

    fleet.scale_up_to(4);
    fleet.wait_until_flowing();
    for last in [3, 2] {
        assert_eq!(fleet.count("partitions_lost"), 0);
        fleet.remove(last);
    }
    fleet.wait_until_balanced();
    fleet.wait_until_flowing();

    load.stop();
    assert_smooth(&fleet, protocol);
}

/// `on_stop` is left at `auto`: the names say that these pods will not be back.
fn twenty_pods_of_a_deployment_replace_each_other_and_repeat_nothing(protocol: Protocol) {
    let mut names = "bcdfghjklmnpqrstvwxz24"
        .chars()
        .map(|unique| format!("app-5d4f8c7b9-x2k{unique}q"));
    let mut fleet = Fleet::new(protocol, 4);
    names.by_ref().take(2).for_each(|name| fleet.spawn(&name));
    fleet.wait_until_balanced();
    let load = fleet.load();
    fleet.wait_until_flowing();

    for name in names {
        assert_eq!(count(&fleet.pods[0].sidecar, "partitions_lost"), 0);
        fleet.spawn(&name);
        fleet.remove(0);
        fleet.wait_until_ready();
    }
    fleet.wait_until_balanced();
    fleet.wait_until_flowing();

    load.stop();
    assert_smooth(&fleet, protocol);
}

fn spare_pods_are_ready_and_take_over(protocol: Protocol) {
    let mut fleet = Fleet::new(protocol, 2);
    fleet.set("member.on_stop", "leave");
    fleet.scale_up_to(5);
    let load = fleet.load();
    fleet.wait_until_flowing();

    for _ in 0..2 {
        fleet.remove(fleet.an_owner());
        fleet.wait_until_balanced();
        fleet.wait_until_flowing();
    }

    load.stop();
    assert_smooth(&fleet, protocol);
}

#[track_caller]
fn assert_smooth(fleet: &Fleet, protocol: Protocol) {
    fleet.assert_exactly_once();
    let stall = fleet.ledger.longest_stall();
    println!("{protocol:?}: the longest stall of a partition was {stall:.1?}");
    assert!(stall < HAND_OVER, "a partition stalled for {stall:?}");
}
