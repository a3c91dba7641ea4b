//! The orderly end of a client: hand every partition over, then keep the seat or leave the group.

use std::time::{Duration, Instant};

use super::REVOKE_MARGIN;
use super::handover::Handover;
use super::messages::{Action, LeaveError, Notice, State, Stop};
use super::turn::Turn;

/// The last part of a departure's time is kept for closing, and before that for leaving.
const CLOSE_TIME: Duration = Duration::from_millis(400);
const LEAVE_TIME: Duration = Duration::from_millis(800);
/// Commits that have not changed are renewed too, but nothing is lost if that fails.
const RENEWAL_TIME: Duration = Duration::from_secs(1);

/// What follows the departure. A later, weightier purpose replaces an earlier one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Purpose {
    Rejoin,
    StayOut,
    Stop,
}

pub(super) struct Departure {
    purpose: Purpose,
    stop: Stop,
    began: Instant,
    /// No partition has gone with acks that the broker does not hold.
    is_committed: bool,
    /// An operator waits to hear how the leave went.
    is_awaited: bool,
    /// A client has already failed on the way.
    has_retried: bool,
}

impl Departure {
    /// Begins a departure, or makes the one under way at least as final and as quick.
    pub fn begin(current: &mut Option<Self>, turn: &mut Turn, purpose: Purpose, stop: Stop) {
        let departure = current.get_or_insert_with(|| {
            turn.engine.renew_commits(turn.now);
            Self {
                purpose,
                stop,
                began: turn.now,
                is_committed: true,
                is_awaited: false,
                has_retried: false,
            }
        });
        departure.is_awaited |= purpose == Purpose::StayOut;
        departure.purpose = departure.purpose.max(purpose);
        departure.stop = Stop {
            leave: departure.stop.leave || stop.leave,
            drain_until: departure.stop.drain_until.min(stop.drain_until),
            deadline: departure.stop.deadline.min(stop.deadline),
        };
    }

    /// The same, waiting as long as a revoke would.
    pub fn begin_as_revoke(
        current: &mut Option<Self>,
        turn: &mut Turn,
        purpose: Purpose,
        leave: bool,
    ) {
        let drain_until = turn.now + turn.settings.revoke_timeout;
        let stop = Stop {
            leave,
            drain_until,
            deadline: drain_until + REVOKE_MARGIN,
        };
        Self::begin(current, turn, purpose, stop);
    }

    /// An operator has taken a leave back before it was done.
    pub fn rejoin_after(&mut self) {
        if self.purpose == Purpose::StayOut {
            self.purpose = Purpose::Rejoin;
        }
    }

    pub fn is_leave(&self) -> bool {
        self.stop.leave
    }

    pub fn is_stop(&self) -> bool {
        self.purpose == Purpose::Stop
    }

    pub fn may_yet_leave(&self, now: Instant) -> bool {
        self.stop.leave && now < self.stop.deadline - CLOSE_TIME
    }

    /// A client has ended before its time. True if another should try to leave.
    pub fn retry_leave(&mut self) -> bool {
        self.stop.leave && !std::mem::replace(&mut self.has_retried, true)
    }

    pub fn handover(&self) -> Handover {
        let leave_time = if self.stop.leave {
            LEAVE_TIME
        } else {
            Duration::ZERO
        };
        Handover {
            drain_until: self.stop.drain_until,
            commit_until: self.stop.deadline - CLOSE_TIME - leave_time,
            is_revoke: self.stop.leave,
        }
    }

    pub fn awaits_renewal(&self, turn: &Turn) -> bool {
        let until = self.handover().commit_until.min(self.began + RENEWAL_TIME);
        turn.now < until && turn.engine.is_renewal_due(turn.now)
    }

    /// Looks through what has just happened for partitions that went without their last commit.
    pub fn note_losses(&mut self, actions: &[Action]) {
        for action in actions {
            if let Action::Notify(
                Notice::Lost { is_committed, .. } | Notice::HandedOver { is_committed, .. },
            ) = action
            {
                self.is_committed &= is_committed;
            }
        }
    }

    /// Tells how it went, and returns what follows.
    pub fn finish(self, is_seatless: bool, actions: &mut Vec<Action>) -> Purpose {
        if self.stop.leave {
            let is_confirmed = is_seatless;
            actions.push(Action::Notify(Notice::Left { is_confirmed }));
        }
        if self.purpose == Purpose::StayOut {
            actions.push(Action::Notify(Notice::State(State::Left)));
        }
        if self.is_awaited {
            actions.push(Action::AnswerLeave(
                match (self.is_committed, is_seatless) {
                    (true, true) => Ok(()),
                    (false, _) => Err(LeaveError::CommitFailed),
                    (true, false) => Err(LeaveError::Unconfirmed),
                },
            ));
        }
        if self.is_stop() {
            let is_committed = self.is_committed;
            actions.push(Action::Exit { is_committed });
        }
        self.purpose
    }
}
