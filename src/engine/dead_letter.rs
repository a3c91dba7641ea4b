//! Records on their way to the dead-letter topic, the budget that limits them, and `skip`.

use std::time::{Duration, Instant};

use super::buffer::{Buffer, Mark, Ticket};
use super::commit::WatchId;
use super::{Engine, Reason};
use crate::record::{PartitionId, Record};

const REFILL_PERIOD: Duration = Duration::from_secs(60);
const ACKS_PER_REFILL: u32 = 20;
/// A failed write is tried again no sooner than this, whatever the retry settings.
const REWRITE_MIN_DELAY: Duration = Duration::from_millis(250);
/// And no later, so that a mended topic takes effect soon.
const REWRITE_MAX_DELAY: Duration = Duration::from_secs(10);

/// A record to write to the dead-letter topic.
pub struct Letter {
    pub ticket: Ticket,
    pub partition: PartitionId,
    pub offset: i64,
    pub record: Record,
    pub attempts: u32,
    pub reason: Reason,
}

#[derive(Debug, PartialEq, Eq)]
pub enum SkipError {
    NotOwned,
    /// It has settled, has not been read yet, or does not exist.
    NotHeld,
    /// This earlier record must settle first.
    Behind(i64),
}

impl Engine {
    /// The next record to write. Each must be followed by [`Engine::handle_letter`].
    pub fn poll_letter(&mut self) -> Option<Letter> {
        while let Some(ticket) = self.buffer.letters.pop_front() {
            if self.buffer.is_live(ticket) {
                return Some(self.buffer.letter(ticket.slot));
            }
            self.buffer.end_write(ticket);
        }
        None
    }

    /// The record settles only if the broker confirmed the write.
    pub fn handle_letter(&mut self, now: Instant, ticket: Ticket, written: Result<(), Reason>) {
        let buffer = &mut self.buffer;
        buffer.end_write(ticket);
        if !buffer.is_live(ticket) {
            return;
        }
        let trouble = buffer.trouble(ticket.slot);
        trouble.writing = false;
        match written {
            Ok(()) => {
                buffer.counts(ticket.ownership.index).dead_lettered += 1;
                buffer.mark(now, ticket.slot, Mark::Acked);
            }
            Err(error) => {
                trouble.write_error = Some(error);
                trouble.write_failures = trouble.write_failures.saturating_add(1);
                let failures = trouble.write_failures;
                let delay = buffer
                    .backoff(failures, 0.0)
                    .clamp(REWRITE_MIN_DELAY, REWRITE_MAX_DELAY);
                buffer.delay(now, ticket.slot, delay);
            }
        }
    }

    /// Finds the record that an operator wants to skip. Nothing changes until [`Engine::handle_skip`].
    pub fn find_to_skip(&self, id: &PartitionId, offset: i64) -> Result<Letter, SkipError> {
        let buffer = &self.buffer;
        let partition = buffer.partition(id).ok_or(SkipError::NotOwned)?;
        let found = buffer
            .unsettled(partition)
            .find(|(_, slot)| slot.offset == offset);
        let (index, slot) = found.ok_or(SkipError::NotHeld)?;
        match buffer.lanes[slot.lane as usize].head {
            head if head == index => Ok(Letter {
                reason: "skipped by an operator".into(),
                ..buffer.letter(index)
            }),
            head => Err(SkipError::Behind(buffer.slots[head as usize].offset)),
        }
    }

    /// Settles the record that [`Engine::find_to_skip`] found. The watch ends when that is committed.
    pub fn handle_skip(&mut self, now: Instant, ticket: Ticket, dead_lettered: bool) -> WatchId {
        if self.buffer.is_live(ticket) {
            self.buffer.counts(ticket.ownership.index).dead_lettered += u64::from(dead_lettered);
            self.buffer.mark(now, ticket.slot, Mark::Acked);
        }
        self.watch(vec![(ticket.ownership, ticket.offset)])
    }
}

impl Buffer {
    /// Whether a record that has just failed goes to the dead-letter topic. Draws on the budget.
    pub fn take_if_exhausted(&mut self, now: Instant, slot: u32) -> bool {
        let Some(limits) = self.settings.dead_letter else {
            return false;
        };
        if self.trouble(slot).failures < limits.max_failures || !self.is_first_in_lane(slot) {
            return false;
        }
        let taken = self.budget.take(now);
        self.set_withheld(slot, !taken);
        taken
    }

    /// Queues the first record of a lane for writing, unless it is queued or backing off.
    pub fn queue_letter(&mut self, slot: u32) {
        let trouble = self.trouble(slot);
        if trouble.writing || (trouble.retry_at.is_some() && trouble.write_error.is_some()) {
            return;
        }
        trouble.writing = true;
        self.set_withheld(slot, false);
        let ticket = self.ticket(slot);
        self.partitions[ticket.ownership.index as usize].writing += 1;
        self.letters.push_back(ticket);
        self.wakeups.letters = true;
    }

    fn set_withheld(&mut self, slot: u32, withheld: bool) {
        let was = std::mem::replace(&mut self.trouble(slot).withheld, withheld);
        let partition = &mut self.partitions[self.slots[slot as usize].partition as usize];
        partition.withheld = partition.withheld + usize::from(withheld) - usize::from(was);
    }

    fn end_write(&mut self, ticket: Ticket) {
        if let Some(partition) = self.owner(ticket.ownership) {
            partition.writing -= 1;
            self.wakeups.member |= partition.draining;
        }
    }

    fn letter(&self, index: u32) -> Letter {
        let slot = &self.slots[index as usize];
        let reason = slot
            .trouble
            .as_ref()
            .and_then(|trouble| trouble.reason.clone());
        Letter {
            ticket: self.ticket(index),
            partition: self.partitions[slot.partition as usize].id.clone(),
            offset: slot.offset,
            record: slot.record.clone(),
            attempts: slot.attempts,
            reason: reason.unwrap_or_else(|| "nacked".into()),
        }
    }
}

/// Keeps an outage from draining a topic into the dead-letter topic.
pub(super) struct Budget {
    burst: u32,
    left: u32,
    refilled_at: Instant,
    acks: u32,
}

impl Budget {
    pub fn new(burst: u32, now: Instant) -> Self {
        Self {
            burst,
            left: burst,
            refilled_at: now,
            acks: 0,
        }
    }

    #[inline]
    pub fn note_ack(&mut self) {
        self.acks += 1;
        if self.acks == ACKS_PER_REFILL {
            self.acks = 0;
            self.refill(1);
        }
    }

    fn take(&mut self, now: Instant) -> bool {
        let elapsed = now.saturating_duration_since(self.refilled_at);
        let periods = (elapsed.as_secs() / REFILL_PERIOD.as_secs()) as u32;
        self.refilled_at += REFILL_PERIOD * periods;
        self.refill(periods);
        if self.left == self.burst {
            self.refilled_at = now;
        }
        self.left
            .checked_sub(1)
            .map(|left| self.left = left)
            .is_some()
    }

    fn refill(&mut self, count: u32) {
        self.left = self.left.saturating_add(count).min(self.burst);
    }
}
