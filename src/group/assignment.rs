//! The partitions that the group has given a client, and how the engine comes to own them.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::errand::Errand;
use super::handover::Handover;
use super::messages::{Action, Found, Lookup, Loss, Notice, View};
use super::topics::KnownTopics;
use super::turn::Turn;
use super::{Protocol, REVOKE_MARGIN};
use crate::record::PartitionId;

const STARTS_RETRY_DELAY: Duration = Duration::from_millis(250);
const OVERTAKEN: &str = "a topic changed during a rebalance, and the group did not wait";

pub(super) struct Assignment {
    /// As of the last event. The engine owns these once their starts are known.
    partitions: BTreeSet<PartitionId>,
    /// The event that librdkafka is waiting for us to answer, and when it came.
    unanswered: Option<(Instant, Rebalance)>,
    starts: Errand,
}

enum Rebalance {
    Assign,
    Revoke(Vec<PartitionId>, Handover),
}

impl Assignment {
    pub fn new(now: Instant) -> Self {
        Self {
            partitions: BTreeSet::new(),
            unanswered: None,
            starts: Errand::Idle(now),
        }
    }

    /// Whether the client will hold nothing once the last event is answered.
    pub fn is_given_up(&self) -> bool {
        self.partitions.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.is_given_up() && self.being_revoked().is_empty()
    }

    pub fn is_answered(&self) -> bool {
        self.unanswered.is_none()
    }

    pub fn being_revoked(&self) -> &[PartitionId] {
        match &self.unanswered {
            Some((_, Rebalance::Revoke(partitions, _))) => partitions,
            _ => &[],
        }
    }

    pub fn handle_assign(&mut self, turn: &mut Turn, partitions: Vec<PartitionId>) {
        self.begin(turn, Rebalance::Assign);
        // An eager assign is the whole assignment. After a topic change it can come with no revoke.
        if turn.settings.protocol == Protocol::Eager {
            self.partitions.clear();
        }
        self.partitions.extend(partitions);
        let mut gone = turn.engine.owned();
        gone.retain(|id| !self.partitions.contains(id));
        turn.lose(&gone, Loss::Evicted, OVERTAKEN);
    }

    pub fn handle_revoke(&mut self, turn: &mut Turn, partitions: Vec<PartitionId>, is_lost: bool) {
        let drain_until = turn.now + turn.settings.revoke_timeout;
        let handover = Handover {
            drain_until,
            commit_until: drain_until + REVOKE_MARGIN / 2,
            is_revoke: true,
        };
        self.begin(turn, Rebalance::Revoke(partitions.clone(), handover));
        if is_lost {
            let cause = "the group went on without this member, or the topic is gone";
            turn.lose(&partitions, Loss::Evicted, cause);
        }
        partitions
            .iter()
            .for_each(|id| _ = self.partitions.remove(id));
        let owned = turn.owned_among(&partitions);
        if !owned.is_empty() {
            turn.engine.drain(turn.now, &owned);
            turn.notify(Notice::Revoking(owned));
        }
    }

    /// When a topic changes, librdkafka rejoins without waiting for our answer. By the next event,
    /// partitions that were draining have a new owner, whom a commit of ours would rewind. The
    /// earlier event stays unanswered, since librdkafka would take its answer for the later one's.
    fn begin(&mut self, turn: &mut Turn, rebalance: Rebalance) {
        turn.lose(self.being_revoked(), Loss::Evicted, OVERTAKEN);
        self.unanswered = Some((turn.now, rebalance));
        self.starts.outdate();
    }

    /// Others may own and commit the partitions from now on.
    pub fn doubt(&mut self) {
        self.starts.outdate();
    }

    /// Begins the ownerships, unless `may_own` is false or the group has moved on since we asked.
    pub fn handle_starts(
        &mut self,
        turn: &mut Turn,
        topics: &mut KnownTopics,
        starts: Option<Vec<Found>>,
        may_own: bool,
    ) {
        let delay = if starts.is_some() {
            Duration::ZERO
        } else {
            STARTS_RETRY_DELAY
        };
        let is_current = self.starts.finish(turn.now + delay);
        let Some(starts) = starts.filter(|_| is_current && may_own) else {
            return;
        };
        let partitions = starts.iter().map(|found| found.partition.clone()).collect();
        for found in starts {
            topics.note_assigned(turn, &found);
            (turn.engine).handle_assigned(turn.now, found.partition, found.start);
        }
        turn.notify(Notice::Assigned(partitions));
    }

    /// Asks where the partitions that the engine does not own yet begin. True if there are none.
    /// No commit may be in flight, or it could land after the answer.
    pub fn poll_starts(&mut self, turn: &mut Turn) -> bool {
        let wanted = self.partitions.iter().filter(|id| !turn.engine.owns(id));
        let wanted: Vec<_> = wanted.cloned().collect();
        let is_complete = wanted.is_empty();
        if !is_complete && self.starts.start(turn.now) {
            turn.act(Action::LookUp(Lookup::Starts(wanted)));
        }
        is_complete
    }

    /// True if there was an assign to answer.
    pub fn answer_assign(&mut self, turn: &mut Turn) -> bool {
        let is_assign = self.has_assign();
        if is_assign {
            self.answer(turn, Action::AnswerAssign);
        }
        is_assign
    }

    pub fn has_assign(&self) -> bool {
        matches!(self.unanswered, Some((_, Rebalance::Assign)))
    }

    /// Hands over what is being revoked. True once that is done, and the revoke can be answered.
    pub fn poll_revoke(&mut self, turn: &mut Turn, view: &View) -> bool {
        let Some((_, Rebalance::Revoke(partitions, handover))) = &self.unanswered else {
            return false;
        };
        if view.is_assignment_lost {
            let cause = "the group went on without this member during a revoke";
            turn.lose(partitions, Loss::Evicted, cause);
        }
        handover.poll(turn, partitions)
    }

    pub fn answer_revoke(&mut self, turn: &mut Turn) {
        self.answer(turn, Action::AnswerRevoke);
    }

    /// A close would wait for the answer. The engine must own nothing by now.
    pub fn answer_to_close(&mut self, turn: &mut Turn) {
        if !self.answer_assign(turn) && !self.is_answered() {
            self.answer_revoke(turn);
        }
    }

    fn answer(&mut self, turn: &mut Turn, answer: Action) {
        let (began, _) = self.unanswered.take().expect("an event to answer");
        turn.act(answer);
        turn.notify(Notice::Answered(turn.now - began));
    }
}
