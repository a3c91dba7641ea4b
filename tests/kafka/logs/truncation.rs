//! A broker that loses the end of its log, and fills the same offsets with other records.

use std::time::Duration;

use rig::{Cluster, Group, Record, Sidecar, Signal, side_by_side, unique, wait_until};
use serde_json::{Value, json};

use super::{append, drain, runs, status_of};
use crate::samples::patient;

/// Where both partitions end at first.
const END: i64 = 100;
/// Where partition 0 is cut. Partition 1 never is.
const CUT: i64 = 50;
/// The record that [`Commit::Held`] leaves unacked.
const HELD: i64 = 40;

/// What the pod does while the broker restarts and is refilled.
#[derive(Clone, Copy, PartialEq)]
enum Pod {
    Down,
    /// The process that read the records.
    Running,
    /// Restarted, so that it has seen no record, and paused.
    Paused,
    /// Restarted likewise, and frozen, so that it never sees the log while it is short.
    Idle,
}

/// The commit of partition 0.
#[derive(Clone, Copy, PartialEq)]
enum Commit {
    AtEnd,
    /// At the end, which follows a transaction's marker.
    PastMarker,
    /// At the end, by a client that sends no leader epoch.
    WithoutEpoch,
    /// At [`HELD`], with all later records acked in its metadata.
    Held,
}

#[derive(Clone, Copy)]
struct Case {
    pod: Pod,
    commit: Commit,
    /// Where partition 0 resumes: below [`END`] if it is cut.
    kept: i64,
    refilled_to: i64,
}

#[test]
fn the_records_that_replace_lost_ones_all_come_and_no_other_repeats() {
    let cut = |pod, commit, refilled_to| Case {
        pod,
        commit,
        kept: CUT,
        refilled_to,
    };
    restart_the_broker_under(&[
        ("down", cut(Pod::Down, Commit::AtEnd, 150)),
        ("running", cut(Pod::Running, Commit::AtEnd, 150)),
        ("paused", cut(Pod::Paused, Commit::AtEnd, 150)),
        ("idle", cut(Pod::Idle, Commit::AtEnd, 150)),
        ("short refill", cut(Pod::Down, Commit::AtEnd, 80)),
        ("no epoch", cut(Pod::Idle, Commit::WithoutEpoch, 150)),
        ("acks past the cut", cut(Pod::Down, Commit::Held, 150)),
    ]);
}

#[test]
fn a_new_leader_epoch_alone_counts_no_reset_and_repeats_nothing() {
    let whole = |pod, commit| Case {
        pod,
        commit,
        kept: END,
        refilled_to: 150,
    };
    restart_the_broker_under(&[
        ("down", whole(Pod::Down, Commit::AtEnd)),
        ("running", whole(Pod::Running, Commit::AtEnd)),
        ("idle", whole(Pod::Idle, Commit::AtEnd)),
        ("marker, down", whole(Pod::Down, Commit::PastMarker)),
        ("marker, running", whole(Pod::Running, Commit::PastMarker)),
        ("no epoch", whole(Pod::Idle, Commit::WithoutEpoch)),
        ("acks past a gap", whole(Pod::Down, Commit::Held)),
    ]);
}

fn restart_the_broker_under(cases: &[(&'static str, Case)]) {
    let mut cluster = Cluster::builder().start();
    let scenes = side_by_side(cases.to_vec(), |case| Scene::stage(&cluster, case));
    for (_, scene) in scenes.iter().filter(|(_, it)| it.case.pod == Pod::Idle) {
        scene.sidecar.signal(Signal::Stop);
    }
    cluster.kill(1);
    for (_, scene) in scenes.iter().filter(|(_, it)| it.case.kept < END) {
        cluster.segment(&scene.group.topic, 0, 0).cut_at(CUT);
    }
    cluster.restart(1);
    side_by_side(scenes, |mut scene| {
        scene.refill(&cluster);
        scene.wake();
        scene.check();
    });
}

struct Scene {
    case: Case,
    group: Group,
    sidecar: Sidecar,
}

impl Scene {
    fn stage(cluster: &Cluster, case: Case) -> Self {
        let group = cluster.topic(2).group();
        let topic = &group.topic;
        let old = |n| format!("old-{n}");
        append(topic, 1, 0..END, old);
        if case.commit == Commit::PastMarker {
            let producer = cluster.producer(&[("transactional.id", &unique("writer"))]);
            producer.begin();
            let record = |n| Record::default().value(old(n)).partition(0);
            producer.send(topic, (0..END - 1).map(record));
            producer.commit();
        } else {
            append(topic, 0, 0..END, old);
        }
        if case.commit == Commit::WithoutEpoch {
            (0..2).for_each(|partition| group.commit(partition, END, ""));
        }

        let mut sidecar = patient(&group).set("kafka.session_timeout", "2m").start();
        match case.commit {
            Commit::WithoutEpoch => {}
            Commit::AtEnd | Commit::PastMarker => {
                wait_until("any marker is written", || topic.log_ends() == [END; 2]);
                drain(&sidecar, &group);
            }
            Commit::Held => {
                let mut taken = sidecar.take(2 * END as usize);
                taken.remove(HELD as usize);
                sidecar.ack_and_commit(taken);
                assert_eq!(group.committed(), [HELD, END]);
            }
        }
        match case.pod {
            Pod::Running => {}
            Pod::Down => sidecar.stop(),
            Pod::Paused | Pod::Idle => {
                sidecar.restart();
                wait_until("it has caught up", || status_of(&sidecar, 0).lag == Some(0));
                sidecar.assert_idle(Duration::from_secs(1));
            }
        }
        if case.pod == Pod::Paused {
            sidecar.post("/v1/pause", json!({})).ok::<Value>();
        }
        Self {
            case,
            group,
            sidecar,
        }
    }

    fn refill(&self, cluster: &Cluster) {
        let (topic, kept) = (&self.group.topic, self.case.kept);
        assert_eq!(topic.log_ends(), [kept, END]);
        let new = |n| format!("new-{n}");
        append(topic, 0, kept..self.case.refilled_to, new);
        append(topic, 1, END..END + 10, new);
        let segment = cluster.segment(topic, 0, 0);
        let epoch = |offset| segment.batch_at(offset).leader_epoch;
        assert!(epoch(kept) > epoch(0), "the leader epoch did not rise");
    }

    fn wake(&mut self) {
        match self.case.pod {
            Pod::Running => {}
            Pod::Down => self.sidecar.restart(),
            Pod::Paused => _ = self.sidecar.post("/v1/resume", json!({})).ok::<Value>(),
            Pod::Idle => self.sidecar.signal(Signal::Cont),
        }
    }

    fn check(&self) {
        let Case {
            commit,
            kept,
            refilled_to,
            ..
        } = self.case;
        let came = drain(&self.sidecar, &self.group);
        let held = (commit == Commit::Held).then_some((HELD, HELD + 1));
        let expected: Vec<_> = held.into_iter().chain([(kept, refilled_to)]).collect();
        assert_eq!(runs(&came, 0), expected, "what came of partition 0");
        assert_eq!(runs(&came, 1), [(END, END + 10)], "and of partition 1");
        for record in came {
            let age = if record.offset < kept { "old" } else { "new" };
            assert_eq!(record.value, format!("{age}-{}", record.offset));
        }

        let resets = || self.sidecar.metric("pillion_offset_resets_total", &[]);
        match kept < END {
            true => wait_until("the reset is counted", || resets() > 0.0),
            false => assert_eq!(resets(), 0.0),
        }
    }
}
