//! An ack with outputs: it is taken whole or not at all, and settles once they are written.

use std::sync::Arc;
use std::time::Instant;

use foldhash::{HashMap, HashSet};

use super::{Answer, Answering, Engine};
use crate::engine::ids::WriteId;
use crate::engine::outputs::{Held, NotTaken, NotWritten, Written};
use crate::engine::policy::{Cause, Setback};
use crate::engine::schedule::{Outcome, Receipt, Refusal};
use crate::engine::store::Mark;
use crate::record::Outgoing;

/// What stands before an ack's records in their lanes.
enum Ahead {
    Nothing,
    /// A dead letter or another ack's outputs, on their way to the broker.
    Writes,
    /// A record that is not about to settle, before one that this receipt names.
    Unsettled(Receipt),
}

impl Engine {
    /// A late ack is refused, since its records may be another batch's by now. The id must be
    /// forgotten in the end, whether or not its outcome has come.
    pub fn handle_ack_with_outputs(
        &mut self,
        now: Instant,
        receipts: &[Receipt],
        outputs: Vec<Outgoing>,
    ) -> Result<WriteId, NotTaken> {
        let mut held = Vec::new();
        let refused = self.each_receipt(receipts, |engine, it| engine.name_records(it, &mut held));
        if !refused.is_empty() {
            return Err(NotTaken::Refused(refused));
        }
        held.sort_unstable_by_key(|it| (it.receipt.lease, it.index));
        held.dedup_by_key(|it| (it.receipt.lease, it.index));
        let is_ready = match self.look_ahead(&held) {
            Ahead::Unsettled(receipt) => {
                self.refused[Refusal::OutOfOrder as usize] += 1;
                return Err(NotTaken::Refused(vec![(receipt, Refusal::OutOfOrder)]));
            }
            ahead => matches!(ahead, Ahead::Nothing),
        };
        let bytes = outputs.iter().map(Outgoing::cost).sum::<usize>() + size_of_val(&held[..]);
        if !self.outputs.has_room_for(bytes) {
            return Err(NotTaken::Full);
        }
        for &Held {
            receipt,
            index,
            ticket,
        } in &held
        {
            let lease = self.leases.by_number(receipt.lease).expect("found above");
            lease.deliveries[index].outcome = Outcome::Writing;
            (self.partitions[ticket.ownership.index].lanes).mark(now, ticket.slot, Mark::Outputs);
        }
        let id = self.outputs.take(now, held, outputs, bytes);
        self.queue_outputs(id, is_ready);
        Ok(id)
    }

    /// The next outputs to write outside a transaction. They must be followed by
    /// [`Engine::handle_outputs`].
    pub fn poll_outputs(&mut self, now: Instant) -> Option<(WriteId, Arc<[Outgoing]>)> {
        self.review_outputs(now);
        let id = (!self.settings.is_transactional).then(|| self.outputs.pop_ready())??;
        Some((id, self.outputs.get(id).outputs.clone()))
    }

    pub fn handle_outputs(&mut self, now: Instant, id: WriteId, written: Written) {
        self.release_held(now, id, written.as_ref().err());
        self.outputs.end(id, written);
        self.wakeups.watchers = true;
    }

    /// How the ack ended. It is given once.
    pub fn poll_outcome(&mut self, id: WriteId) -> Option<Written> {
        self.outputs.take_outcome(id)
    }

    pub fn forget_outcome(&mut self, id: WriteId) {
        self.outputs.forget_outcome(id);
    }

    /// Lets the acks go on that no longer wait for an earlier record, and fails those that never could.
    pub(in crate::engine::calls) fn review_outputs(&mut self, now: Instant) {
        for id in self.outputs.take_doubtful() {
            let held = self.outputs.get(id).held.clone();
            let why = match () {
                () if self.has_lost_records(id) => NotWritten::OwnershipEnded,
                () if !held.iter().all(|it| self.is_writing(it)) => NotWritten::OutOfOrder,
                () => match self.look_ahead(&held) {
                    Ahead::Unsettled(_) => NotWritten::OutOfOrder,
                    ahead => {
                        self.queue_outputs(id, matches!(ahead, Ahead::Nothing));
                        continue;
                    }
                },
            };
            self.handle_outputs(now, id, Err(why));
        }
    }

    pub(in crate::engine::calls) fn has_lost_records(&self, id: WriteId) -> bool {
        let mut held = self.outputs.get(id).held.iter();
        held.any(|it| self.partitions.owner(it.ticket.ownership).is_none())
    }

    /// Settles the ack's records or, after a failure, sends them back.
    pub(in crate::engine::calls) fn release_held(
        &mut self,
        now: Instant,
        id: WriteId,
        failure: Option<&NotWritten>,
    ) {
        let (held, mut touched) = (self.outputs.get(id).held.clone(), Vec::new());
        let newest_lease = self.leases.newest();
        for of_lease in held.chunk_by(|a, b| a.receipt.lease == b.receipt.lease) {
            let number = of_lease[0].receipt.lease;
            let Some(lease) = self.leases.by_number(number) else {
                continue;
            };
            let policy = &mut self.routes[lease.route.0].policy;
            let setback = failure.map(|failure| {
                let (cause, reason) = match failure {
                    NotWritten::Refused(reason) => (Cause::Nack, Some(reason.clone())),
                    NotWritten::Failed(reason) => (Cause::Unavailable, Some(reason.clone())),
                    _ => (Cause::Unavailable, None),
                };
                Setback {
                    cause,
                    reason,
                    delay: None,
                    // Nothing says which record's output is at fault, so halving must find it.
                    half: (held.len() > 1).then(|| held.len().div_ceil(2) as u32),
                    newest_lease,
                    jitter: policy.draw_jitter(),
                }
            });
            let mut answering = Answering {
                now,
                lease,
                partitions: &mut self.partitions,
                policy,
                topics: &mut self.topics,
                touched: &mut touched,
            };
            for &Held { index, ticket, .. } in of_lease {
                match &setback {
                    _ if answering.lease.deliveries[index].outcome != Outcome::Writing => {}
                    _ if !answering.is_live(ticket) => answering.close(index, Outcome::Expired),
                    Some(setback) => answering.send_back(index, setback),
                    None => _ = answering.finish(index, &Answer::Ack, Outcome::Acked),
                }
            }
            self.wakeups.watchers |= self.leases.end_if_done(number);
        }
        self.sync_answered(now, touched);
    }

    fn queue_outputs(&mut self, id: WriteId, is_ready: bool) {
        self.outputs.queue(id, is_ready);
        match self.settings.is_transactional {
            true => self.wakeups.member |= is_ready,
            false => self.wakeups.outputs |= is_ready,
        }
    }

    /// Adds the records that the receipt would ack. A batch's must have some, or a repeat of the
    /// call would write its outputs again.
    fn name_records(&mut self, receipt: Receipt, held: &mut Vec<Held>) -> Result<(), Refusal> {
        let (lease, named) = self.leases.find(receipt)?;
        let (before, mut worst) = (held.len(), None);
        for index in named {
            let (ticket, outcome) = (
                lease.deliveries[index].ticket,
                lease.deliveries[index].outcome,
            );
            let is_answered = !outcome.is_unanswered() && outcome != Outcome::OutOfOrder;
            let refusal = match self.partitions.owner(ticket.ownership) {
                _ if is_answered && receipt.record.is_none() => continue,
                None => Refusal::Stale,
                Some(_) if outcome == Outcome::OutOfOrder => Refusal::OutOfOrder,
                // A late answer to an earlier delivery may have got there first.
                Some(partition)
                    if outcome == Outcome::Open
                        && partition.holds(ticket)
                        && partition.lanes.slot(ticket.slot).mark() == Mark::None =>
                {
                    held.push(Held {
                        receipt,
                        index,
                        ticket,
                    });
                    continue;
                }
                Some(_) => Refusal::Expired,
            };
            worst = worst.max(Some(refusal));
        }
        worst
            .or((held.len() == before).then_some(Refusal::Expired))
            .map_or(Ok(()), Err)
    }

    fn is_writing(&mut self, held: &Held) -> bool {
        let lease = self.leases.by_number(held.receipt.lease);
        lease.is_some_and(|it| it.deliveries[held.index].outcome == Outcome::Writing)
    }

    /// Outputs are written only for records that can settle at once. Otherwise a nack of an earlier
    /// record would bring those back after their outputs.
    fn look_ahead(&self, held: &[Held]) -> Ahead {
        let first_of = |it: &Held| {
            let index = it.ticket.ownership.index;
            (
                index,
                self.partitions[index].lanes.first_beside(it.ticket.slot),
            )
        };
        if held.iter().all(|it| first_of(it).1 == it.ticket.slot) {
            return Ahead::Nothing;
        }
        let own = HashSet::from_iter(
            held.iter()
                .map(|it| (it.ticket.ownership.index, it.ticket.slot)),
        );
        // One batch holds a lane, and has its records in order.
        let last_of_lane = HashMap::from_iter(held.iter().map(|it| (first_of(it), it.ticket.slot)));
        let mut ahead = Ahead::Nothing;
        for last in held
            .iter()
            .filter(|it| last_of_lane[&first_of(it)] == it.ticket.slot)
        {
            let (index, first) = first_of(last);
            let lane = self.partitions[index].lanes.slots_from(Some(first));
            let earlier = lane.take_while(|&(id, _)| id != last.ticket.slot);
            for (_, slot) in earlier.filter(|&(id, _)| !own.contains(&(index, id))) {
                match slot.mark() {
                    Mark::Done => {}
                    Mark::Outputs => ahead = Ahead::Writes,
                    Mark::DeadLetter if slot.failed_writes().is_none() => ahead = Ahead::Writes,
                    Mark::DeadLetter | Mark::None => return Ahead::Unsettled(last.receipt),
                }
            }
        }
        ahead
    }
}
