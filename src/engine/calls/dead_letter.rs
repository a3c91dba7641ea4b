//! Records on their way to the dead-letter topic, and an operator's skip.

use std::time::Instant;

use super::Engine;
use crate::engine::commits::{Skip, WatchId};
use crate::engine::ids::{Reason, Ticket};
use crate::engine::store::Mark;
use crate::engine::transaction::Letter;
use crate::record::PartitionId;

#[derive(Debug, PartialEq, Eq)]
pub enum SkipError {
    NotOwned,
    /// It has settled or is about to, has not been read yet, or does not exist.
    NotHeld,
    /// This earlier record must settle first.
    Behind(i64),
}

impl Engine {
    /// The next record to write outside a transaction. It must be followed by [`Engine::handle_letter`].
    pub fn poll_letter(&mut self) -> Option<Letter> {
        (!self.settings.is_transactional).then(|| self.next_letter())?
    }

    pub(super) fn next_letter(&mut self) -> Option<Letter> {
        loop {
            let ticket = self.letters.pop_front()?;
            let Some(partition) = self.partitions.owner_mut(ticket.ownership) else {
                continue;
            };
            if !partition.holds(ticket) {
                partition.lanes.end_write();
                self.wakeups.member |= partition.is_draining();
                continue;
            }
            let slot = partition.lanes.slot(ticket.slot);
            return Some(Letter {
                ticket,
                partition: partition.id.clone(),
                offset: ticket.offset,
                record: slot.record().expect("kept until it is written").clone(),
                // Those of earlier owners are known only as failures.
                attempts: slot.attempts().max(slot.history().failures()),
                reason: slot.reason().unwrap_or_else(|| "nacked".into()),
            });
        }
    }

    /// The record settles only if the broker confirmed the write, or an operator has said so.
    pub fn handle_letter(&mut self, now: Instant, ticket: Ticket, written: Result<(), Reason>) {
        let Some(partition) = self.partitions.owner_mut(ticket.ownership) else {
            return;
        };
        partition.lanes.end_write();
        if partition.holds(ticket) {
            let (lanes, slot) = (&mut partition.lanes, ticket.slot);
            let skip = self.watches.note_letter(ticket, &written);
            self.wakeups.watchers |= skip.is_some();
            match (written, skip) {
                (Ok(()), _) => {
                    self.topics[partition.topic].counts.dead_lettered += 1;
                    lanes.mark(now, slot, Mark::Done);
                }
                (Err(_), Some(Skip::Discard)) => lanes.mark(now, slot, Mark::Done),
                (Err(_), Some(Skip::CallOff)) => lanes.call_off_letter(now, slot),
                (Err(error), Some(Skip::Retry) | None) => {
                    let failures = lanes.note_failed_write(slot, error);
                    let policy = &self.routes[partition.route.0].policy;
                    lanes.delay(now, slot, policy.delay_after_failed_write(failures));
                }
            }
        }
        self.sync(now, ticket.ownership.index);
    }

    /// Settles a lane's first record without the app, through the dead-letter topic if there is one.
    /// With `discard`, even if that write fails. The watch ends when it is committed.
    pub fn handle_skip(
        &mut self,
        now: Instant,
        id: &PartitionId,
        offset: i64,
        discard: bool,
    ) -> Result<WatchId, SkipError> {
        let partition = self.partitions.get_mut(id).ok_or(SkipError::NotOwned)?;
        let slot = partition.lanes.slot_at(offset).ok_or(SkipError::NotHeld)?;
        let (ticket, first) = (partition.ticket(slot), partition.lanes.first_beside(slot));
        if first != slot {
            return Err(SkipError::Behind(partition.ticket(first).offset));
        }
        let on_failure = match partition.lanes.slot(slot).mark() {
            Mark::Outputs => return Err(SkipError::NotHeld),
            _ if discard => Skip::Discard,
            Mark::DeadLetter => Skip::Retry,
            Mark::None | Mark::Done => Skip::CallOff,
        };
        if self.settings.routes[partition.route.0]
            .dead_letter
            .is_some()
        {
            partition
                .lanes
                .set_reason(slot, "skipped by an operator".into());
            partition.lanes.delay(now, slot, Default::default());
            partition.lanes.dead_letter(now, slot);
        } else {
            partition.lanes.mark(now, slot, Mark::Done);
        }
        self.sync(now, ticket.ownership.index);
        let watch = self.watch([ticket.into()]);
        self.watches.set_skip(watch, ticket, on_failure);
        Ok(watch)
    }

    /// Whether the record of a skip's watch has been written to the dead-letter topic.
    pub fn is_dead_lettered(&self, id: WatchId) -> bool {
        self.watches.is_dead_lettered(id)
    }
}
