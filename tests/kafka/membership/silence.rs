//! Connections that fall silent and stay open, as behind a firewall that has dropped them.

use std::time::{Duration, SystemTime};

use rig::{Kafka, Proxy, each_at_once, holds_for, wait_for_eq};

use super::commit_log;
use super::fleet::{Fleet, Protocol, QUIET, SHORT_SESSION, count};
use super::load::Load;

#[test]
fn a_pod_whose_connections_are_black_holed_reconnects_inside_its_session() {
    const SESSION: Duration = Duration::from_secs(20);
    each_at_once(Protocol::ALL, |protocol| {
        let proxy = Proxy::to(&Kafka::shared());
        let (fleet, load) = peer_and_pod_behind(&proxy, protocol, SESSION);
        let undisturbed = (fleet.shares(&fleet.topic), fleet.count("rebalances"));

        proxy.black_hole_open_connections();
        holds_for(SESSION + QUIET, "no partition moves", || {
            (fleet.shares(&fleet.topic), fleet.count("rebalances")) == undisturbed
        });
        fleet.wait_until_flowing();

        load.stop();
        fleet.assert_exactly_once();
        assert_eq!(fleet.count("rebalances"), undisturbed.1);
    });
}

#[test]
fn a_pod_cut_off_from_its_coordinator_stops_lending_at_the_session_timeout() {
    each_at_once(Protocol::ALL, |protocol| {
        let proxy = Proxy::to(&Kafka::shared());
        let (mut fleet, load) = peer_and_pod_behind(&proxy, protocol, SHORT_SESSION);
        let (peer, pod) = (&fleet.pods[0], &fleet.pods[1]);
        let lost_before = count(&pod.sidecar, "partitions_lost");

        proxy.cut_off_coordinator();
        let cut_at = SystemTime::now();
        wait_for_eq("the partitions owned and lost", (0, 2), || {
            let lost = count(&pod.sidecar, "partitions_lost") - lost_before;
            (pod.sidecar.owned().len(), lost)
        });
        peer.sidecar.wait_until_owning(4);
        fleet.wait_until_flowing();
        pod.sidecar.assert_idle(QUIET);
        let sightings = fleet.ledger.sightings();
        let last = sightings.iter().rfind(|seen| seen.run == pod.app.run);
        let lent_for = last.unwrap().at.duration_since(cut_at).unwrap_or_default();
        assert!(lent_for < 2 * SHORT_SESSION, "it lent for {lent_for:?}");

        proxy.mend();
        fleet.wait_until_balanced();
        fleet.wait_until_flowing();
        load.stop();
        fleet.wait_until_consumed(&fleet.topic);
        let commits = commit_log::read(&fleet.group);
        assert_eq!(commits.len(), 4);
        for (partition, commits) in commits {
            let offsets: Vec<_> = commits.iter().map(|commit| commit.offset).collect();
            assert!(offsets.is_sorted(), "{partition} went back: {offsets:?}");
        }
    });
}

/// Two pods with two partitions each, under load. The second goes through the proxy.
fn peer_and_pod_behind(proxy: &Proxy, protocol: Protocol, session: Duration) -> (Fleet, Load) {
    let mut fleet = Fleet::on(&Kafka::shared().topic(4), protocol, session);
    fleet.scale_up_to(1);
    fleet.add_behind(proxy);
    let load = fleet.load();
    fleet.wait_until_flowing();
    (fleet, load)
}
