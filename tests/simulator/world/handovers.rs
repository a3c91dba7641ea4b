//! The checks on giving partitions up: in a revoke, a stop or a leave.

use std::time::{Duration, Instant};

use pillion::group;

use super::{TICK, World};
use crate::coordinator::News;

/// What the pod has been asked to do, and whether anything has happened that excuses a failure.
pub(super) struct Departure {
    pub leave: bool,
    pub drain_until: Instant,
    pub deadline: Instant,
    pub may_fail_to_commit: bool,
    pub may_fail_to_leave: bool,
}

impl World {
    /// Notes a departure that is about to be asked for.
    pub(super) fn expect_departure(&mut self, leave: bool, drain: Duration, margin: Duration) {
        let is_cut_off = self.coordinator.is_cut_off;
        let is_blocked = self.coordinator.join_blocked_until.is_some();
        let (drain_until, deadline) = (self.now + drain, self.now + drain + margin);
        let may_fail_to_leave =
            is_cut_off || is_blocked || !self.member.has_been_seated || self.member.was_fenced;
        let departure = self.member.departure.get_or_insert(Departure {
            leave,
            drain_until,
            deadline,
            may_fail_to_commit: is_cut_off,
            may_fail_to_leave,
        });
        departure.leave |= leave;
        departure.drain_until = departure.drain_until.min(drain_until);
        departure.deadline = departure.deadline.min(deadline);
    }

    pub(super) fn excuse(&mut self, commit: bool, leave: bool) {
        if let Some(departure) = &mut self.member.departure {
            departure.may_fail_to_commit |= commit;
            departure.may_fail_to_leave |= leave;
        }
    }

    pub(super) fn check_departure(&mut self, is_committed: bool) {
        let departure = self
            .member
            .departure
            .as_ref()
            .expect("a departure was asked for");
        assert!(
            is_committed || departure.may_fail_to_commit,
            "P2: a stop gave up its last commit"
        );
        if departure.leave && !departure.may_fail_to_leave {
            let is_holding =
                (0..self.logs.len()).any(|partition| self.coordinator.is_ours(partition));
            assert!(!is_holding, "leave: the seat still holds partitions");
            self.reach("left");
        } else if departure.leave {
            // Under KIP-848 nothing tells the pod that its last heartbeat was lost.
            self.member.has_been_seated = false;
        }
    }

    /// P2: a handover gives up on leases or on its commit only when its time for them is over.
    pub(super) fn check_handover_in_time(&self, is_drained: bool, is_committed: bool) {
        let departure = self.member.departure.as_ref();
        let revoke_drained = (self.member.revoked_at).map(|at| at + self.plan.group.revoke_timeout);
        let has_passed = |at: Option<Instant>| at.is_some_and(|at| at <= self.now);
        let may_end_leases =
            has_passed(revoke_drained) || has_passed(departure.map(|it| it.drain_until));
        assert!(
            is_drained || may_end_leases,
            "P2: a handover did not wait for its leases"
        );
        let may_end_commit = has_passed(revoke_drained.map(|at| at + group::REVOKE_MARGIN / 2))
            || has_passed(departure.map(|it| it.deadline - Duration::from_secs(2)));
        assert!(
            is_committed || may_end_commit,
            "P2: a handover did not wait for its commit"
        );
    }

    /// P5: nothing is lent while it is being revoked, or once the coordinator's session has run out.
    pub(super) fn check_may_lend(&self, partition: usize) {
        let id = &self.logs[partition].id;
        let client = self
            .member
            .client
            .as_ref()
            .expect("P6: lent with no client");
        let is_revoked = matches!(&client.unanswered, Some(News::Revoke { partitions, .. }) if partitions.contains(&partition));
        let is_held =
            client.held.contains(&partition) && !is_revoked && !self.member.is_departing();
        assert!(
            is_held && !self.paused[partition],
            "P5: {id} is paused, draining or gone"
        );
        let session_end = self.coordinator.heard_at + self.plan.group.session_timeout;
        assert!(
            self.now <= session_end + 3 * TICK,
            "P5: {id} is lent beside its new owner"
        );
    }
}
