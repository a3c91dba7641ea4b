//! A broker expires a commit by its age, so a quiet partition's is written again.

use std::time::Duration;

use rig::{Cluster, Group, Sidecar, each_at_once, holds_for, wait_until};

use super::commit_log;
use super::fleet::{LONG_SESSION, Protocol};
use crate::samples::{backlog, offsets};

const INTERVAL_MAX: Duration = Duration::from_secs(10);

#[test]
fn a_quiet_commit_is_written_again_at_intervals_and_at_every_stop() {
    each_at_once(Protocol::ALL, renews);
}

fn renews(protocol: Protocol) {
    let group = backlog(2, 20);
    let member = protocol.member(&group, LONG_SESSION);
    let mut sidecar = member.set("member.drain_timeout", "0s").start();
    // Partition 0 keeps a gap, so that its metadata has something to lose.
    let mut taken = sidecar.take(20);
    taken.remove(4);
    sidecar.ack_and_commit(taken);
    // The next process has only inherited these commits.
    sidecar.stop();
    let commits = group.commits();
    sidecar.restart();

    let before = writes(&group);
    wait_until("each commit is written twice more", || {
        holds_for(Duration::from_secs(1), "the offsets are unchanged", || {
            group.committed() == [4, 10]
        });
        (0..)
            .zip(writes(&group))
            .all(|(n, now)| now >= before[n] + 2)
    });
    assert_a_stop_renews(&mut sidecar, &group);
    for (log, before) in commit_log::read(&group).values().zip(before) {
        for pair in log[before - 1..].windows(2) {
            let interval = pair[1].at.duration_since(pair[0].at).unwrap_or_default();
            assert!(interval <= INTERVAL_MAX, "{interval:?} between two commits");
            assert_eq!(pair[1].offset, pair[0].offset);
        }
    }

    sidecar.set("member.on_stop", "leave");
    sidecar.restart();
    assert_eq!(offsets(&sidecar.take(1)), [4]);
    assert_a_stop_renews(&mut sidecar, &group);
    assert_eq!(group.commits(), commits);
}

#[track_caller]
fn assert_a_stop_renews(sidecar: &mut Sidecar, group: &Group) {
    let before = writes(group);
    sidecar.stop();
    let after = writes(group);
    let renewed = before
        .iter()
        .zip(&after)
        .all(|(before, after)| after > before);
    assert!(
        renewed,
        "{before:?} commits before the stop, {after:?} after"
    );
}

/// How often each partition has been committed.
fn writes(group: &Group) -> Vec<usize> {
    commit_log::read(group).values().map(Vec::len).collect()
}

/// Under KIP-848 a commit's age runs from its last write, not from when the group became empty.
#[test]
fn a_commit_quiet_for_longer_than_its_retention_outlives_a_short_absence() {
    let cluster = Cluster::builder()
        // The least that the broker allows.
        .property("offsets.retention.minutes", 1)
        .property("offsets.retention.check.interval.ms", 1_000)
        .start();
    let topic = cluster.topic(2);
    topic.produce(topic.numbered(20));
    let group = topic.group();
    let member = Protocol::Kip848.member(&group, LONG_SESSION);
    let mut sidecar = member.set("member.on_stop", "leave").start();
    sidecar.ack_and_commit(sidecar.take(20));

    let stands = || group.committed() == [10, 10];
    holds_for(Duration::from_secs(62), "the commit, while quiet", stands);
    sidecar.stop();
    holds_for(
        Duration::from_secs(15),
        "the commit, with no member",
        stands,
    );

    topic.produce(topic.numbered(2));
    sidecar.restart();
    assert_eq!(offsets(&sidecar.take(2)), [10, 10]);
}
