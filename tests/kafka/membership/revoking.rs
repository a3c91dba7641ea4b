//! A revoke that takes some of a pod's partitions leaves the others alone.

use rig::{Api, Delivery, Kafka, Record, each_at_once};

use super::fleet::{LONG_SESSION, Protocol, wait_until_draining};
use crate::samples::FOR_EVER;

#[test]
fn partitions_that_stay_keep_flowing_while_a_revoke_waits_for_a_lease() {
    each_at_once([Protocol::Cooperative, Protocol::Kip848], |protocol| {
        let topic = Kafka::shared().topic(4);
        topic.produce(topic.numbered(8));
        let group = topic.group();
        let member = protocol
            .member(&group, LONG_SESSION)
            .set("delivery.lease", FOR_EVER)
            .set("member.revoke_timeout", FOR_EVER);
        let sidecar = member.clone().start();
        let slow = sidecar.take(8);
        let peer = member.pod("app-1").spawn();
        wait_until_draining(&sidecar);
        let staying = not_draining(&sidecar);
        assert_eq!(staying.len(), 2);

        for offset in 2..5 {
            // New keys, so that none waits behind a slow lease.
            let record = |to| Record::new(format!("late-{offset}"), "").partition(to);
            topic.produce((0..4).map(record));
            let lent = sidecar.take(2);
            let positions: Vec<_> = lent.iter().map(Delivery::position).collect();
            assert_eq!(positions, [(staying[0], offset), (staying[1], offset)]);
            sidecar.ack(lent);
        }
        assert_eq!(sidecar.owned(), [0, 1, 2, 3], "the revoke did not wait");

        sidecar.ack(slow);
        sidecar.wait_until_owning(2);
        assert!(peer.consume(6).iter().all(|lent| lent.offset >= 2));
        group.wait_for_log_ends();
    });
}

fn not_draining(sidecar: &Api) -> Vec<i32> {
    let partitions = sidecar.status().partitions.into_iter();
    let staying = partitions.filter(|partition| partition.limited_by["code"] != "draining");
    let mut numbers: Vec<_> = staying.map(|partition| partition.partition).collect();
    numbers.sort_unstable();
    numbers
}
