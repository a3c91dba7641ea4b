//! Compares what was produced, delivered, acked and committed in a fault run.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime};

use crate::ledger::{Ledger, Run, Sighting, Tally};
use crate::membership::commit_log::{self, Commit};
use crate::membership::fleet::{Fleet, Pod, count};

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Cause {
    Kill,
    Freeze,
    /// The last commit of an ownership was not stored, and the sidecar said so.
    FailedCommit,
}

#[derive(Clone, Copy, Debug)]
pub struct Incident {
    pub run: Run,
    /// When it was over.
    pub at: SystemTime,
    pub cause: Cause,
}

pub fn check(fleet: &mut Fleet, incidents: &[Incident]) {
    fleet.wait_until_consumed(&fleet.topic);
    fleet.ledger.assert_key_order();
    let mut incidents = incidents.to_vec();
    for pod in &mut fleet.pods {
        pod.app.stop();
        assert_eq!(
            counted(pod),
            fleet.ledger.tally(pod.app.run),
            "{}",
            pod.name
        );
        let [gained, revoked, lost] = ["assigned", "revoked", "lost"]
            .map(|change| count(&pod.sidecar, &format!("partitions_{change}")));
        assert_eq!(gained - revoked - lost, pod.sidecar.owned().len());
        incidents.extend((lost > 0).then(|| Incident {
            run: pod.app.run,
            at: SystemTime::now(),
            cause: Cause::FailedCommit,
        }));
    }

    let commits = commit_log::read(&fleet.group);
    let sightings = fleet.ledger.sightings();
    assert_eq!(commits.len() as i32, fleet.topic.partitions());
    check_commits(&commits, &sightings);

    let mut duplicates = BTreeMap::<Cause, usize>::new();
    for (first, again) in fleet.ledger.repeats() {
        let commits = &commits[&first.record.partition];
        let Some(cause) = explain(&first, &again, commits, &incidents) else {
            panic!("nothing explains {again:?} after {first:?}; incidents: {incidents:?}");
        };
        *duplicates.entry(cause).or_default() += 1;
    }
    let commits: usize = commits.values().map(Vec::len).sum();
    let deliveries = sightings.len();
    println!("{deliveries} deliveries, {commits} commits, duplicates by cause: {duplicates:?}");
}

/// The sidecar's counters must lie between two readings of the ledger, give or take the one batch
/// that is on its way.
pub fn check_metrics_under_load(pod: &Pod, ledger: &Ledger) {
    const BATCH: usize = 100;
    let before = ledger.tally(pod.app.run);
    let counted = counted(pod);
    let after = ledger.tally(pod.app.run);
    assert!(
        (before.delivered..=after.delivered + BATCH).contains(&counted.delivered)
            && (before.acked..=after.delivered).contains(&counted.acked),
        "{} counted {counted:?} between {before:?} and {after:?}",
        pod.name
    );
}

fn counted(pod: &Pod) -> Tally {
    Tally {
        delivered: count(&pod.sidecar, "records_delivered"),
        acked: count(&pod.sidecar, "records_acked"),
    }
}

/// No commit moves back, and none passes a record that no app has had yet.
fn check_commits(commits: &BTreeMap<i32, Vec<Commit>>, sightings: &[Sighting]) {
    let mut first_seen = HashMap::new();
    for Sighting { record, at, .. } in sightings {
        let position = (record.partition, record.offset);
        first_seen.entry(position).or_insert(*at);
    }
    for (&partition, commits) in commits {
        let mut previous = 0;
        for &Commit { at, offset } in commits {
            assert!(
                offset >= previous,
                "{partition} went from {previous} back to {offset}"
            );
            for passed in previous..offset {
                let seen = first_seen[&(partition, passed)];
                assert!(
                    seen < at,
                    "{partition}/{passed} was committed before it came"
                );
            }
            previous = offset;
        }
    }
}

fn explain(
    first: &Sighting,
    again: &Sighting,
    commits: &[Commit],
    incidents: &[Incident],
) -> Option<Cause> {
    /// How long a thawed sidecar may go on lending before it learns of its loss.
    const THAW: Duration = Duration::from_secs(5);
    let passing = commits
        .iter()
        .find(|commit| commit.offset > first.record.offset);
    let uncommitted = passing.is_some_and(|commit| commit.at > again.at);
    let explains = |incident: &&Incident| {
        let just_thawed = |seen: &Sighting| {
            let since = seen.at.duration_since(incident.at);
            let apart = since.unwrap_or_else(|early| early.duration());
            incident.cause == Cause::Freeze && seen.run == incident.run && apart < THAW
        };
        let lost_its_acks = incident.run == first.run && incident.at > first.at && uncommitted;
        lost_its_acks || just_thawed(first) || just_thawed(again)
    };
    incidents
        .iter()
        .find(explains)
        .map(|incident| incident.cause)
}
