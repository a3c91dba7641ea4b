//! What an ack, nack, reject, extension or expiry does to a lease and its records.

mod outputs;

use std::ops::Range;
use std::time::{Duration, Instant};

use super::{Engine, Topic};
use crate::engine::ids::{Ownership, Reason, RouteId, Ticket};
use crate::engine::partition::Partitions;
use crate::engine::policy::{Cause, Decline, DeclineKind, Policy, Setback, Verdict};
use crate::engine::schedule::{Delivery, Lease, Outcome, Receipt, Refusal, Refused};
use crate::engine::store::Mark;

#[derive(Clone, Debug)]
pub enum Answer {
    Ack,
    Nack {
        delay: Option<Duration>,
        reason: Option<Reason>,
        unavailable: bool,
    },
    /// The caller has checked that the route has a dead-letter topic.
    Reject {
        reason: Option<Reason>,
    },
    Declined(Decline),
}

impl Engine {
    /// Applies one answer to each receipt. A batch's receipt is refused if any of its records is,
    /// and the rest of them are still answered.
    pub fn handle_answer(
        &mut self,
        now: Instant,
        receipts: &[Receipt],
        answer: &Answer,
    ) -> Refused {
        // In lending order, so that a run is answered from its front however the app lists it.
        let mut receipts = receipts.to_vec();
        receipts.sort_unstable_by_key(|receipt| receipt.place());
        let mut touched = Vec::new();
        let refused = self.each_receipt(&receipts, |engine, receipt| {
            engine.answer(now, receipt, answer, &mut touched)
        });
        self.sync_answered(now, touched);
        refused
    }

    /// The app has answered a push with success, which shows that it is up.
    pub fn handle_push_taken(&mut self, now: Instant, route: RouteId, receipt: Receipt) {
        let policy = &mut self.routes[route.0].policy;
        self.wakeups.watchers |= policy.outage().is_some();
        self.demand.note_down(route, false);
        for ticket in policy.note_push_taken(receipt.lease) {
            let partition = self.partitions.owner_mut(ticket.ownership);
            if let Some(partition) = partition.filter(|it| it.holds(ticket)) {
                partition.lanes.end_delay(now, ticket.slot);
                self.sync(now, ticket.ownership.index);
            }
        }
    }

    /// Moves the deadlines of the receipts' leases to `lease` from now.
    pub fn handle_extend(
        &mut self,
        now: Instant,
        receipts: &[Receipt],
        lease: Duration,
    ) -> Refused {
        self.each_receipt(receipts, |engine, receipt| {
            engine.extend(receipt, now + lease)
        })
    }

    /// Whether the batch still has records to answer and time to do it.
    pub fn is_lease_open(&mut self, receipt: Receipt) -> bool {
        (self.leases.find(receipt)).is_ok_and(|(lease, _)| lease.is_open())
    }

    /// `None` for a receipt that any answer would have refused.
    pub fn route_of(&mut self, receipt: Receipt) -> Option<RouteId> {
        self.leases.find(receipt).ok().map(|(lease, _)| lease.route)
    }

    pub(super) fn expire(&mut self, now: Instant, number: u64) {
        let (newest_lease, mut touched) = (self.leases.newest(), Vec::new());
        let lease = self.leases.by_number(number).expect("it has a deadline");
        lease.keep_longer = true;
        let policy = &mut self.routes[lease.route.0].policy;
        let setback = Setback {
            cause: Cause::Expired,
            reason: Some("the lease expired".into()),
            delay: None,
            half: half_of(lease),
            newest_lease,
            jitter: policy.draw_jitter(),
        };
        let mut answering = Answering {
            now,
            lease,
            partitions: &mut self.partitions,
            policy,
            topics: &mut self.topics,
            touched: &mut touched,
        };
        for index in 0..answering.lease.deliveries.len() {
            if answering.lease.deliveries[index].outcome == Outcome::Open {
                answering.send_back(index, &setback);
            }
        }
        self.wakeups.watchers |= self.leases.end_if_done(number);
        // What is left of it has been acked, and waits for the broker.
        self.leases.stop_timing(number);
        self.sync_answered(now, touched);
    }

    fn each_receipt(
        &mut self,
        receipts: &[Receipt],
        mut apply: impl FnMut(&mut Self, Receipt) -> Result<(), Refusal>,
    ) -> Refused {
        let mut refused = Refused::new();
        let mut batches = foldhash::HashMap::default();
        for &receipt in receipts {
            // A batch's receipt costs a pass over the batch, so repeats in one request share one.
            let result = match receipt.record {
                None if receipts.len() > 1 => *batches
                    .entry(receipt)
                    .or_insert_with(|| apply(self, receipt)),
                _ => apply(self, receipt),
            };
            if let Err(refusal) = result {
                self.refused[refusal as usize] += 1;
                refused.push((receipt, refusal));
            }
        }
        refused
    }

    fn answer(
        &mut self,
        now: Instant,
        receipt: Receipt,
        answer: &Answer,
        touched: &mut Vec<Ownership>,
    ) -> Result<(), Refusal> {
        let newest_lease = self.leases.newest();
        let (lease, named) = self.leases.find(receipt)?;
        let policy = &mut self.routes[lease.route.0].policy;
        let going_back = match answer {
            Answer::Ack | Answer::Reject { .. } => None,
            Answer::Nack {
                delay,
                reason,
                unavailable,
            } => {
                let causes = [Cause::Nack, Cause::Unavailable];
                Some((causes[usize::from(*unavailable)], reason.clone(), *delay))
            }
            Answer::Declined(decline) => {
                let ticket = lease.deliveries[0].ticket;
                let partition =
                    (self.partitions.owner(ticket.ownership)).filter(|it| it.holds(ticket));
                let history = partition.map(|it| it.lanes.slot(ticket.slot).history());
                policy.note_decline(now, decline, history.as_ref());
                (self.demand).note_down(lease.route, decline.kind == DeclineKind::Unreachable);
                let reason = Some(decline.reason.clone());
                Some((Cause::Declined(decline.kind), reason, decline.retry_after))
            }
        };
        let setback = going_back.map(|(cause, reason, delay)| Setback {
            cause,
            reason,
            delay,
            half: half_of(lease).filter(|_| receipt.record.is_none()),
            newest_lease,
            jitter: policy.draw_jitter(),
        });
        let mut answering = Answering {
            now,
            lease,
            partitions: &mut self.partitions,
            policy,
            topics: &mut self.topics,
            touched,
        };
        let worst = answering.answer(named, receipt.record.is_none(), answer, setback.as_ref());
        self.wakeups.watchers |= self.leases.end_if_done(receipt.lease);
        worst.map_or(Ok(()), Err)
    }

    fn extend(&mut self, receipt: Receipt, deadline: Instant) -> Result<(), Refusal> {
        let (lease, named) = self.leases.find(receipt)?;
        let (mut worst, mut is_any_owned) = (None, false);
        for delivery in &lease.deliveries[named] {
            let is_owned = self.partitions.owner(delivery.ticket.ownership).is_some();
            is_any_owned |= is_owned;
            worst = worst.max(match is_owned {
                true => (delivery.outcome == Outcome::Expired).then_some(Refusal::Expired),
                false => Some(Refusal::Stale),
            });
        }
        if is_any_owned && lease.is_open() {
            self.leases.set_deadline(receipt.lease, deadline);
            self.set_alarm(Some(deadline));
        }
        worst.map_or(Ok(()), Err)
    }

    fn sync_answered(&mut self, now: Instant, mut touched: Vec<Ownership>) {
        touched.sort_unstable_by_key(|ownership| ownership.index);
        touched.dedup();
        for Ownership { index, .. } in touched {
            // After repeated deaths, each answer is committed before much more is lent.
            if self.partitions[index].deaths.is_wary() {
                self.partitions[index].checkpoint.touch(now);
            }
            self.sync(now, index);
        }
    }
}

/// The size that a failed batch comes back in, unless it was of one record.
fn half_of(lease: &Lease) -> Option<u32> {
    (lease.deliveries.len() > 1).then(|| lease.open.div_ceil(2).max(1) as u32)
}

/// One lease, and what its answers change.
struct Answering<'a> {
    now: Instant,
    lease: &'a mut Lease,
    partitions: &'a mut Partitions,
    policy: &'a mut Policy,
    topics: &'a mut [Topic],
    touched: &'a mut Vec<Ownership>,
}

impl Answering<'_> {
    fn answer(
        &mut self,
        named: Range<usize>,
        is_whole_batch: bool,
        answer: &Answer,
        setback: Option<&Setback>,
    ) -> Option<Refusal> {
        let outcome = match answer {
            Answer::Ack => Outcome::Acked,
            Answer::Reject { .. } => Outcome::Rejected,
            Answer::Nack { .. } | Answer::Declined(_) => Outcome::Nacked,
        };
        let mut worst = None;
        for index in named {
            let delivery = self.lease.deliveries[index];
            let refusal = if self.partitions.owner(delivery.ticket.ownership).is_none() {
                self.close(index, Outcome::Expired);
                Some(Refusal::Stale)
            } else if !delivery.outcome.is_unanswered() {
                match delivery.outcome {
                    Outcome::OutOfOrder => setback.is_none().then_some(Refusal::OutOfOrder),
                    Outcome::Writing if outcome == Outcome::Acked => None,
                    earlier if earlier == outcome || is_whole_batch => None,
                    _ => Some(Refusal::Expired),
                }
            } else if let Some(setback) = setback {
                self.send_back(index, setback);
                None
            } else {
                self.finish(index, answer, outcome).err()
            };
            worst = worst.max(refusal);
        }
        worst
    }

    /// Acks or rejects one unanswered delivery of an ownership that lasts.
    #[inline]
    fn finish(&mut self, index: usize, answer: &Answer, outcome: Outcome) -> Result<(), Refusal> {
        let Delivery { ticket, .. } = self.lease.deliveries[index];
        let partition = &mut self.partitions[ticket.ownership.index];
        if partition.holds(ticket) {
            // Its lane is no longer this batch's, so nothing would keep a waiting mark true.
            let is_late = self.lease.deliveries[index].outcome == Outcome::Expired;
            if is_late && partition.lanes.first_beside(ticket.slot) != ticket.slot {
                return Err(Refusal::OutOfOrder);
            } else if is_late && partition.lanes.slot(ticket.slot).mark() == Mark::Outputs {
                return Err(Refusal::Expired);
            }
            if let Answer::Reject { reason } = answer {
                let reason = reason.clone().unwrap_or_else(|| "rejected".into());
                partition.lanes.set_reason(ticket.slot, reason);
                partition.lanes.dead_letter(self.now, ticket.slot);
            } else {
                self.topics[partition.topic].counts.acked += 1;
                self.policy.note_ack();
                partition.lanes.mark(self.now, ticket.slot, Mark::Done);
            }
        }
        self.close(index, outcome);
        Ok(())
    }

    /// Sends an unanswered delivery back, and the rest of its run after it.
    fn send_back(&mut self, first: usize, setback: &Setback) {
        let outcome = match setback.cause {
            Cause::Expired => Outcome::Expired,
            _ => Outcome::Nacked,
        };
        let delivery = self.lease.deliveries[first];
        // After a late nack the records have already gone back, and may be another batch's.
        let holds_lane = delivery.outcome.holds_lane();
        let mut batch_limit = setback.half.filter(|_| setback.cause.may_be_own_fault());
        if holds_lane && self.is_live(delivery.ticket) {
            batch_limit = self.charge(delivery.ticket, setback).or(batch_limit);
        }
        let mut index = delivery.follower as usize;
        while index != 0 {
            let follower = self.lease.deliveries[index];
            // An earlier nack has already dealt with the rest.
            if matches!(follower.outcome, Outcome::Nacked | Outcome::OutOfOrder) {
                break;
            }
            let is_live = self.is_live(follower.ticket);
            if holds_lane && is_live {
                self.follow_back(follower.ticket, setback, batch_limit);
            }
            if follower.outcome == Outcome::Open && outcome == Outcome::Expired {
                self.close(index, Outcome::Expired);
            } else if is_live || follower.outcome.is_unanswered() {
                self.close(index, Outcome::OutOfOrder);
            }
            index = follower.follower as usize;
        }
        self.close(first, outcome);
    }

    /// Sends back the record that failed: to a delay or, once exhausted, to the dead-letter topic.
    /// Returns the largest batch that it may come in.
    fn charge(&mut self, ticket: Ticket, setback: &Setback) -> Option<u32> {
        let (now, slot) = (self.now, ticket.slot);
        let partition = &mut self.partitions[ticket.ownership.index];
        let (is_draining, lanes) = (partition.is_draining(), &mut partition.lanes);
        if lanes.slot(slot).mark() == Mark::DeadLetter {
            return None;
        }
        let mut history = lanes.slot(slot).history();
        let verdict = (self.policy).judge(now, ticket, &mut history, setback, is_draining);
        lanes.set_history(slot, history, setback.reason.clone());
        let (delay, batch_limit) = match verdict {
            Verdict::Retry { delay, batch_limit } => (delay, batch_limit),
            Verdict::Exhausted { delay } if lanes.first_beside(slot) != slot => (delay, None),
            Verdict::Exhausted { .. } if self.policy.may_dead_letter(now) => {
                lanes.dead_letter(now, slot);
                return None;
            }
            Verdict::Exhausted { delay } => {
                lanes.withhold(slot);
                (delay, None)
            }
        };
        lanes.delay(now, slot, delay);
        self.follow_back(ticket, setback, batch_limit);
        batch_limit
    }

    fn follow_back(&mut self, ticket: Ticket, setback: &Setback, batch_limit: Option<u32>) {
        let partition = &mut self.partitions[ticket.ownership.index];
        if partition.lanes.send_back(ticket.slot, batch_limit) {
            let counts = &mut self.topics[partition.topic].counts;
            *match setback.cause {
                Cause::Nack => &mut counts.retried_nack,
                Cause::Expired => &mut counts.retried_expired,
                Cause::Unavailable | Cause::Declined(_) => &mut counts.retried_unavailable,
            } += 1;
        }
    }

    /// Records a delivery's outcome, and lets go of its lane if it held it.
    #[inline]
    fn close(&mut self, index: usize, outcome: Outcome) {
        let delivery = &mut self.lease.deliveries[index];
        let was_open = std::mem::replace(&mut delivery.outcome, outcome).holds_lane();
        self.lease.open -= usize::from(was_open);
        if let Some(partition) = self.partitions.owner_mut(delivery.ticket.ownership) {
            if was_open {
                partition.lanes.release(delivery.hold);
            }
            if self.touched.last() != Some(&partition.ownership) {
                self.touched.push(partition.ownership);
            }
        }
    }

    fn is_live(&self, ticket: Ticket) -> bool {
        (self.partitions.owner(ticket.ownership)).is_some_and(|partition| partition.holds(ticket))
    }
}
