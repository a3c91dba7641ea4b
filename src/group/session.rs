//! One client's time as a subscriber: its rebalances, its commits, and its end.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::assignment::Assignment;
use super::departure::{Departure, Purpose};
use super::leave::Leaving;
use super::messages::{Action, CommitFailure, Event, Loss, Notice, State, View};
use super::seat::SeatCheck;
use super::standing::{Lapse, Standing};
use super::topics::KnownTopics;
use super::turn::Turn;
use crate::engine::{CommitError, Reason};

/// A last commit that takes this long is probably stuck behind a join.
const COMMIT_STUCK_AFTER: Duration = Duration::from_secs(1);
const FORGOTTEN: &str = "the coordinator no longer knows this member";

/// Why a client must go.
pub(super) enum End {
    Departed { has_left: bool },
    Evicted,
    Fenced(Reason),
    Failed(Reason),
}

pub(super) struct Session {
    standing: Standing,
    assignment: Assignment,
    seat: SeatCheck,
    /// When the commit in flight was sent.
    commit_sent_at: Option<Instant>,
    leaving: Leaving,
    /// One of the topics that have been assigned.
    a_topic: Option<Arc<str>>,
}

impl Session {
    pub fn new(now: Instant, seat: SeatCheck, has_topics: bool) -> Self {
        Self {
            standing: Standing::new(now, has_topics),
            assignment: Assignment::new(now),
            seat,
            commit_sent_at: None,
            leaving: Leaving::NotYet,
            a_topic: None,
        }
    }

    pub fn is_seated(&self) -> bool {
        self.standing.is_seated()
    }

    pub fn handle(
        &mut self,
        turn: &mut Turn,
        topics: &mut KnownTopics,
        is_departing: bool,
        event: Event,
    ) -> Option<End> {
        match event {
            Event::Assign(partitions) => {
                self.standing.handle_assign();
                self.seat.handle_assign(turn, &partitions);
                if let Some(first) = partitions.first() {
                    self.a_topic = Some(first.topic.clone());
                }
                self.assignment.handle_assign(turn, partitions);
            }
            Event::Revoke {
                partitions,
                is_lost,
            } => {
                self.standing.handle_revoke();
                self.assignment.handle_revoke(turn, partitions, is_lost);
            }
            Event::Committed(result) => return self.handle_commit(turn, result),
            Event::Written(result) => turn.engine.handle_written(turn.now, result),
            Event::Refused(cause) => {
                self.standing.handle_refused(turn);
                turn.notify(Notice::Refused(cause));
            }
            Event::Surveyed(survey) => self.seat.handle_survey(turn, survey),
            Event::Starts(starts) => {
                let may_own = self.is_seated() && !is_departing;
                self.assignment.handle_starts(turn, topics, starts, may_own);
            }
            Event::Listed(is_listed) => {
                // librdkafka does not know of this eviction, so it would not join again.
                self.standing.handle_listed(turn, is_listed)?;
                turn.lose_all(Loss::Evicted, FORGOTTEN);
                return Some(End::Evicted);
            }
            Event::TopicIds(ids) => topics.compare(turn, &ids, self.assignment.being_revoked()),
            Event::Fenced(_) | Event::Failed(_) | Event::SessionTimeout(_) => {
                unreachable!("these are not about the session")
            }
        }
        None
    }

    pub fn poll(
        &mut self,
        turn: &mut Turn,
        view: &View,
        departure: &mut Option<Departure>,
    ) -> Option<End> {
        if let Some(end) = self.check_standing(turn, view) {
            return Some(end);
        }
        if let Some(cause) = turn.engine.poll_doom(turn.now) {
            turn.lose_all(Loss::Transaction, &cause);
            self.assignment.doubt();
        }
        if self.seat.poll(turn) {
            turn.notify(Notice::StaleSeat);
            Departure::begin_as_revoke(departure, turn, Purpose::Rejoin, true);
        }
        if self.assignment.poll_revoke(turn, view) && !self.is_abandoned(departure.as_ref()) {
            self.assignment.answer_revoke(turn);
        }
        match departure {
            None => self.take_partitions(turn),
            Some(departure) => {
                self.assignment.answer_assign(turn);
                if let Some(end) = self.depart(turn, view, departure) {
                    return Some(end);
                }
            }
        }
        // The broker does not check ownership: a commit after a loss would rewind the new owner.
        let may_commit = self.is_seated() && !view.is_assignment_lost;
        if let Some(step) = turn.engine.poll_transaction(turn.now, may_commit) {
            turn.act(Action::Transact(step));
        } else if may_commit && let Some(commits) = turn.engine.poll_commit(turn.now) {
            self.commit_sent_at = Some(turn.now);
            turn.act(Action::Commit(commits));
        }
        None
    }

    /// Lets go of the client, once the engine owns nothing.
    pub fn close(mut self, turn: &mut Turn, departure: Option<&Departure>) {
        turn.engine.forget_commit(turn.now);
        if self.is_abandoned(departure) {
            return turn.act(Action::Abandon);
        }
        self.assignment.answer_to_close(turn);
        turn.act(Action::Close);
    }

    /// A member that has unsubscribed only to commit would leave with its answer to the revoke.
    fn is_abandoned(&self, departure: Option<&Departure>) -> bool {
        self.leaving != Leaving::NotYet && departure.is_some_and(|it| !it.is_leave())
    }

    fn check_standing(&mut self, turn: &mut Turn, view: &View) -> Option<End> {
        match self.standing.poll(turn, view, !self.assignment.is_empty()) {
            None => {}
            Some(Lapse::Forgotten) => {
                let end = self.evict(turn, FORGOTTEN);
                if end.is_some() {
                    return end;
                }
            }
            Some(Lapse::Unconfirmed) => {
                let cause = "the coordinator has not confirmed this member for a session timeout";
                turn.lose_all(Loss::Evicted, cause);
                self.assignment.doubt();
                // Under KIP-848 a new client would be refused for as long as this one is a member.
                if turn.is_classic() {
                    return Some(End::Evicted);
                }
                turn.notify(Notice::Evicted);
            }
        }
        if self.standing.has_no_seat() && self.assignment.has_assign() {
            self.standing.take_seat(turn, view);
        } else if self.standing.has_no_seat()
            && self.assignment.is_answered()
            && view.member_epoch > 0
        {
            // Under KIP-848 a member that is given no partition gets no event.
            self.standing.take_seat(turn, view);
            turn.notify(Notice::State(State::Running));
        }
        None
    }

    /// The coordinator has forgotten this member, and librdkafka may not say so. A new client is
    /// the one way to be sure that it neither holds partitions nor commits as the old member: a
    /// commit that waits for the coordinator would go out with no member id, and get us fenced.
    fn evict(&mut self, turn: &mut Turn, cause: &str) -> Option<End> {
        let is_clean = turn.engine.owned().is_empty()
            && self.assignment.is_given_up()
            && self.commit_sent_at.is_none();
        turn.lose_all(Loss::Evicted, cause);
        self.standing.join_again();
        (!is_clean).then_some(End::Evicted)
    }

    fn handle_commit(&mut self, turn: &mut Turn, result: Result<(), CommitFailure>) -> Option<End> {
        let sent_at = self.commit_sent_at.take()?;
        match result {
            Ok(()) => {
                self.standing.confirm(sent_at);
                turn.engine.handle_commit(turn.now, Ok(()));
            }
            Err(CommitFailure::Other(error)) => turn.engine.handle_commit(turn.now, Err(error)),
            Err(CommitFailure::UnknownMember(reason)) => {
                (turn.engine).handle_commit(turn.now, Err(CommitError::Other(reason)));
                return self.evict(
                    turn,
                    "the coordinator refused a commit from an unknown member",
                );
            }
        }
        None
    }

    /// An assign is answered last. A join may follow the answer at once, and would hold up the
    /// look-up; and a commit of the old generation that failed after it would cost every partition.
    fn take_partitions(&mut self, turn: &mut Turn) {
        if self.is_seated()
            && self.commit_sent_at.is_none()
            && self.assignment.poll_starts(turn)
            && self.assignment.answer_assign(turn)
        {
            turn.notify(Notice::State(State::Running));
        }
    }

    fn depart(&mut self, turn: &mut Turn, view: &View, departure: &Departure) -> Option<End> {
        let (handover, owned) = (departure.handover(), turn.engine.owned());
        let is_drained = handover.drain(turn, &owned);
        if is_drained && (departure.is_stop() || departure.is_leave()) {
            self.free_last_commit(turn);
        }
        // Heartbeats stop with the subscription, so everything is committed before it goes.
        if departure.awaits_renewal(turn) || !handover.poll(turn, &owned) {
            return None;
        }
        let has_left = departure.is_leave() && self.has_left(turn, view);
        (has_left || !departure.may_yet_leave(turn.now)).then_some(End::Departed { has_left })
    }

    /// While a classic rebalance waits for an absent peer, a commit is stuck behind our join on
    /// the coordinator's connection. Its timeout drops that connection. A client that has
    /// unsubscribed by then does not join again, so the retry gets through.
    fn free_last_commit(&mut self, turn: &mut Turn) {
        let is_stuck = (self.commit_sent_at).is_some_and(|at| turn.now >= at + COMMIT_STUCK_AFTER);
        if is_stuck && turn.is_classic() && !turn.engine.is_committed(&turn.engine.owned()) {
            self.leaving.unsubscribe(turn);
        }
    }

    fn has_left(&mut self, turn: &mut Turn, view: &View) -> bool {
        if !self.assignment.is_answered() {
            return false;
        }
        // An unsubscribe during the first join sends no leave, and the ghost would hold partitions.
        if self.leaving == Leaving::NotYet && self.standing.has_no_seat() {
            return self.standing.is_outside();
        }
        let has_partitions = !self.assignment.is_empty();
        (self.leaving).advance(turn, view, has_partitions, self.a_topic.as_ref())
    }
}
