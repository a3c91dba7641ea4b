//! A pod that comes back under its name.

use rig::{Kafka, holds_for};

use super::fleet::{Fleet, HAND_OVER, Protocol, QUIET, SHORT_SESSION, count};

for_each_protocol!(
    a_rolling_restart_moves_nothing_and_repeats_nothing,
    a_killed_pod_comes_back_and_loses_nothing,
);

fn a_rolling_restart_moves_nothing_and_repeats_nothing(protocol: Protocol) {
    let mut fleet = Fleet::new(protocol, 6);
    fleet.scale_up_to(3);
    let load = fleet.load();
    fleet.wait_until_flowing();
    let shares = fleet.shares(&fleet.topic);

    for restarted in 0..3 {
        let peers_rebalances = |fleet: &Fleet| {
            fleet.count("rebalances") - count(&fleet.pods[restarted].sidecar, "rebalances")
        };
        let before = peers_rebalances(&fleet);
        fleet.pods[restarted].restart();
        fleet.wait_until_flowing();
        assert_eq!(peers_rebalances(&fleet), before);
    }
    // A rebalance that the last restart had set off would take a heartbeat to show.
    holds_for(QUIET, "no revoke", || {
        fleet.count("partitions_revoked") == 0
    });

    load.stop();
    assert_eq!(fleet.shares(&fleet.topic), shares);
    fleet.assert_exactly_once();
}

fn a_killed_pod_comes_back_and_loses_nothing(protocol: Protocol) {
    // KIP-848 refuses the id until the dead process's session has ended, and then rebalances.
    let mut fleet = match protocol {
        Protocol::Kip848 => Fleet::on(&Kafka::shared().topic(4), protocol, SHORT_SESSION),
        _ => Fleet::new(protocol, 4),
    };
    fleet.scale_up_to(2);
    let load = fleet.load();
    fleet.wait_until_flowing();
    let peer_rebalances = count(&fleet.pods[0].sidecar, "rebalances");

    let killed = fleet.pods[1].app.run;
    fleet.pods[1].sidecar.kill();
    fleet.pods[1].respawn();
    fleet.wait_until_balanced();
    fleet.wait_until_flowing();

    load.stop();
    fleet.wait_until_consumed(&fleet.topic);
    for (first, _) in fleet.ledger.repeats() {
        assert_eq!(first.run, killed, "{first:?} came twice");
    }
    if protocol != Protocol::Kip848 {
        assert_eq!(count(&fleet.pods[0].sidecar, "rebalances"), peer_rebalances);
        assert!(fleet.ledger.longest_stall() < HAND_OVER);
    }
}
