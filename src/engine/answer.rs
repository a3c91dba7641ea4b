//! What an ack, nack, reject, extension or expiry does to a lease and its records.

use std::time::{Duration, Instant};

use super::buffer::{Buffer, Mark, Timer};
use super::lease::{Delivery, Lease, Outcome};
use super::retry::{Cause, Setback};
use super::{Engine, Reason, Receipt};

#[derive(Clone, Debug)]
pub enum Answer {
    Ack,
    Nack {
        delay: Option<Duration>,
        reason: Option<Reason>,
        unavailable: bool,
    },
    /// The caller has checked that there is a dead-letter topic.
    Reject {
        reason: Option<Reason>,
    },
}

/// Why an answer was not taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refusal {
    /// An earlier record of its lane went back.
    OutOfOrder,
    /// Too late: its lease is forgotten, or the record has had another answer.
    Expired,
    /// Its ownership has ended.
    Stale,
}

impl Refusal {
    pub const ALL: [Self; 3] = [Self::OutOfOrder, Self::Expired, Self::Stale];

    pub fn name(self) -> &'static str {
        match self {
            Self::OutOfOrder => "out_of_order",
            Self::Expired => "expired",
            Self::Stale => "stale",
        }
    }
}

pub type Refused = Vec<(Receipt, Refusal)>;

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
        receipts
            .sort_unstable_by_key(|receipt| (receipt.lease, receipt.record.unwrap_or(u32::MAX)));
        self.each_receipt(&receipts, |engine, receipt| {
            engine.answer(now, receipt, answer)
        })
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

    /// Takes back a batch that never reached the app, as if it had not been lent.
    pub fn recall(&mut self, receipt: Receipt) {
        let Ok((lease, all)) = self.leases.find(receipt) else {
            return;
        };
        for index in all {
            let Delivery {
                ticket, outcome, ..
            } = lease.deliveries[index];
            if outcome == Outcome::Open && self.buffer.is_live(ticket) {
                let slot = &mut self.buffer.slots[ticket.slot as usize];
                slot.attempts -= 1;
                if slot.attempts == 0 {
                    self.buffer.partitions[slot.partition as usize].unlent_bytes += slot.cost();
                }
            }
            self.buffer.close(lease, index, Outcome::Nacked);
        }
        self.end_lease_if_done(receipt.lease);
    }

    /// Whether the batch still has records to answer and time to do it.
    pub fn is_lease_open(&mut self, receipt: Receipt) -> bool {
        self.leases
            .find(receipt)
            .is_ok_and(|(lease, _)| lease.deadline.is_some())
    }

    pub(super) fn expire(&mut self, now: Instant, number: u64) {
        let lease = self
            .leases
            .by_number(number)
            .expect("a lease outlives its timer");
        lease.keep_longer = true;
        let reason = Some("the lease expired".into());
        let mut setback = Setback::of_batch(lease, Cause::Expired, reason, &mut self.buffer);
        setback.outcome = Outcome::Expired;
        for index in 0..lease.deliveries.len() {
            if lease.deliveries[index].outcome == Outcome::Open {
                self.buffer.send_back(now, lease, index, &setback);
            }
        }
        self.end_lease_if_done(number);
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

    fn answer(&mut self, now: Instant, receipt: Receipt, answer: &Answer) -> Result<(), Refusal> {
        let (lease, named) = self.leases.find(receipt)?;
        let buffer = &mut self.buffer;
        let (outcome, setback) = match answer {
            Answer::Ack => (Outcome::Acked, None),
            Answer::Reject { .. } => (Outcome::Rejected, None),
            Answer::Nack {
                delay,
                reason,
                unavailable,
            } => {
                let cause = if *unavailable {
                    Cause::Unavailable
                } else {
                    Cause::Nack
                };
                let mut setback = match receipt.record {
                    Some(_) => Setback::of_record(cause, reason.clone(), buffer),
                    None => Setback::of_batch(lease, cause, reason.clone(), buffer),
                };
                setback.delay = *delay;
                (Outcome::Nacked, Some(setback))
            }
        };

        let mut worst = None;
        for index in named {
            let delivery = lease.deliveries[index];
            let refusal = if !buffer.owns(delivery.ticket.ownership) {
                buffer.close(lease, index, Outcome::Expired);
                Some(Refusal::Stale)
            } else if !delivery.outcome.is_unanswered() {
                match delivery.outcome {
                    Outcome::OutOfOrder => setback.is_none().then_some(Refusal::OutOfOrder),
                    earlier if earlier == outcome || receipt.record.is_none() => None,
                    _ => Some(Refusal::Expired),
                }
            } else if let Some(setback) = &setback {
                buffer.send_back(now, lease, index, setback);
                None
            } else {
                buffer.finish(now, lease, index, answer).err()
            };
            worst = worst.max(refusal);
        }
        self.end_lease_if_done(receipt.lease);
        worst.map_or(Ok(()), Err)
    }

    fn extend(&mut self, receipt: Receipt, deadline: Instant) -> Result<(), Refusal> {
        let (lease, named) = self.leases.find(receipt)?;
        let mut tickets = lease.deliveries[named.clone()].iter().map(|d| d.ticket);
        if let Some(old) = &mut lease.deadline
            && tickets.any(|ticket| self.buffer.owns(ticket.ownership))
        {
            self.buffer
                .timers
                .remove(&(*old, Timer::Lease(receipt.lease)));
            self.buffer.set_timer(deadline, Timer::Lease(receipt.lease));
            *old = deadline;
        }
        let refusals = lease.deliveries[named].iter().filter_map(|delivery| {
            match self.buffer.owns(delivery.ticket.ownership) {
                true => (delivery.outcome == Outcome::Expired).then_some(Refusal::Expired),
                false => Some(Refusal::Stale),
            }
        });
        refusals.max().map_or(Ok(()), Err)
    }

    fn end_lease_if_done(&mut self, number: u64) {
        if let Some(deadline) = self.leases.end_if_done(number) {
            self.buffer.timers.remove(&(deadline, Timer::Lease(number)));
            self.buffer.wakeups.watchers = true;
        }
    }
}

impl Buffer {
    /// Acks or rejects one unanswered delivery.
    #[inline]
    fn finish(
        &mut self,
        now: Instant,
        lease: &mut Lease,
        index: usize,
        answer: &Answer,
    ) -> Result<(), Refusal> {
        let Delivery {
            ticket, outcome, ..
        } = lease.deliveries[index];
        if self.holds(ticket) {
            // Its lane is no longer this batch's, so nothing would keep a waiting mark true.
            if outcome == Outcome::Expired && !self.is_first_in_lane(ticket.slot) {
                return Err(Refusal::OutOfOrder);
            }
            if let Answer::Reject { reason } = answer {
                let reason = reason.clone().unwrap_or_else(|| "rejected".into());
                self.set_reason(ticket.slot, Some(reason));
                self.mark(now, ticket.slot, Mark::DeadLetter);
            } else {
                self.counts(ticket.ownership.index).acked += 1;
                self.budget.note_ack();
                self.mark(now, ticket.slot, Mark::Acked);
            }
        }
        let acked = matches!(answer, Answer::Ack);
        self.close(
            lease,
            index,
            if acked {
                Outcome::Acked
            } else {
                Outcome::Rejected
            },
        );
        Ok(())
    }

    /// Sends an unanswered delivery back, and the rest of its run after it.
    fn send_back(&mut self, now: Instant, lease: &mut Lease, first: usize, setback: &Setback) {
        let delivery = lease.deliveries[first];
        // After a late nack the records have already gone back, and may be another batch's.
        let holds_lane = delivery.outcome == Outcome::Open;
        if holds_lane && self.is_live(delivery.ticket) {
            self.set_back(now, delivery.ticket.slot, setback);
        }
        let mut index = delivery.follower as usize;
        while index != 0 {
            let Delivery {
                ticket,
                follower,
                outcome,
                ..
            } = lease.deliveries[index];
            // An earlier nack has already dealt with the rest.
            if matches!(outcome, Outcome::Nacked | Outcome::OutOfOrder) {
                break;
            }
            let is_live = self.is_live(ticket);
            if holds_lane && is_live {
                self.follow_back(ticket.slot, setback);
            }
            if outcome == Outcome::Open && setback.outcome == Outcome::Expired {
                self.close(lease, index, Outcome::Expired);
            } else if is_live || outcome.is_unanswered() {
                self.close(lease, index, Outcome::OutOfOrder);
            }
            index = follower as usize;
        }
        self.close(lease, first, setback.outcome);
    }

    /// Records a delivery's outcome, and lets go of its lane if it held it.
    #[inline]
    fn close(&mut self, lease: &mut Lease, index: usize, outcome: Outcome) {
        let delivery = &mut lease.deliveries[index];
        if std::mem::replace(&mut delivery.outcome, outcome) == Outcome::Open {
            lease.open -= 1;
            if self.owns(delivery.ticket.ownership) {
                self.release(delivery.lane);
            }
        }
    }
}
