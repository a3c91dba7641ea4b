//! Whether the coordinator still counts this client as a member.
//!
//! librdkafka misses some evictions: under KIP-848 it has no session timeout of its own, and under
//! the classic protocol it checks none during a rebalance. So the member keeps its own. A commit
//! that passes confirms it, and while none does, the coordinator is asked for its list of members.

use std::time::{Duration, Instant};

use super::errand::Errand;
use super::messages::{Action, Lookup, Notice, State, View};
use super::turn::Turn;

/// The coordinator is asked once this fraction of the session has passed with no confirmation.
const ASK_AFTER_PARTS: u32 = 3;
const ASK_PERIOD: Duration = Duration::from_millis(500);

pub(super) struct Standing {
    state: Seating,
    /// When the last request that confirmed the member was sent.
    confirmed_at: Instant,
    listing: Errand,
    asked_at: Instant,
}

#[derive(PartialEq, Eq)]
enum Seating {
    /// No join is under way, as when no subscribed topic exists.
    Outside,
    Joining,
    /// With the member's id.
    Seated(String),
    /// Unconfirmed for a whole session. It may still be a member, but must not act as one.
    Doubted(String),
}

/// Why the member may no longer own anything.
pub(super) enum Lapse {
    Forgotten,
    Unconfirmed,
}

impl Standing {
    pub fn new(now: Instant, is_joining: bool) -> Self {
        Self {
            state: if is_joining {
                Seating::Joining
            } else {
                Seating::Outside
            },
            confirmed_at: now,
            listing: Errand::Idle(now),
            asked_at: now,
        }
    }

    pub fn is_seated(&self) -> bool {
        matches!(self.state, Seating::Seated(_))
    }

    pub fn has_no_seat(&self) -> bool {
        matches!(self.state, Seating::Outside | Seating::Joining)
    }

    pub fn is_outside(&self) -> bool {
        self.state == Seating::Outside
    }

    /// The coordinator has given this client an assignment, even if an empty one.
    pub fn take_seat(&mut self, turn: &Turn, view: &View) {
        self.confirmed_at = turn.now;
        self.state = Seating::Seated(view.member_id.clone());
    }

    pub fn join_again(&mut self) {
        self.state = Seating::Joining;
        self.listing.outdate();
    }

    /// Only the coordinator can have sent it, which ends any doubt.
    pub fn handle_assign(&mut self) {
        self.listing.outdate();
        if matches!(self.state, Seating::Doubted(_)) {
            self.state = Seating::Joining;
        }
    }

    pub fn handle_revoke(&mut self) {
        self.listing.outdate();
    }

    pub fn handle_refused(&mut self, turn: &mut Turn) {
        if self.has_no_seat() {
            self.state = Seating::Outside;
            turn.notify(Notice::State(State::Joining));
        }
    }

    pub fn confirm(&mut self, sent_at: Instant) {
        self.confirmed_at = self.confirmed_at.max(sent_at);
    }

    pub fn handle_listed(&mut self, turn: &Turn, is_listed: Option<bool>) -> Option<Lapse> {
        if !self.listing.finish(turn.now + ASK_PERIOD) {
            return None;
        }
        if !is_listed? {
            return Some(Lapse::Forgotten);
        }
        self.confirm(self.asked_at);
        if let Seating::Doubted(id) = &self.state {
            self.state = Seating::Seated(id.clone());
        }
        None
    }

    /// `has_partitions` is whether the client holds any. With none, there is nothing to be sure of.
    pub fn poll(&mut self, turn: &mut Turn, view: &View, has_partitions: bool) -> Option<Lapse> {
        let (Seating::Seated(id) | Seating::Doubted(id)) = &self.state else {
            return None;
        };
        if view.member_id != *id || id.is_empty() {
            return Some(Lapse::Forgotten);
        }
        if !has_partitions {
            self.confirmed_at = turn.now;
            return None;
        }
        let session = turn.settings.session_timeout;
        let silence = turn.now.saturating_duration_since(self.confirmed_at);
        let is_doubted = !self.is_seated();
        if (is_doubted || silence >= session / ASK_AFTER_PARTS) && self.listing.start(turn.now) {
            self.asked_at = turn.now;
            turn.act(Action::LookUp(Lookup::Listed(id.clone())));
        }
        if is_doubted || silence < session {
            return None;
        }
        self.state = Seating::Doubted(id.clone());
        Some(Lapse::Unconfirmed)
    }
}
