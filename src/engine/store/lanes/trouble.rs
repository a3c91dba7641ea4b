//! Records that wait: their delays and their dead letters.

use std::time::{Duration, Instant};

use super::Lanes;
use crate::engine::ids::{Reason, SlotId};
use crate::engine::policy::History;
use crate::engine::store::slot::{FailedWrites, LetterState, Mark, Trouble};

impl Lanes {
    pub fn set_history(&mut self, id: SlotId, history: History, reason: Option<Reason>) {
        self.news.has_notes |= self.slots[id].history().failures() != history.failures();
        self.edit(id, |it| (it.history, it.reason) = (history, reason));
    }

    pub fn set_reason(&mut self, id: SlotId, reason: Reason) {
        self.edit(id, |trouble| trouble.reason = Some(reason));
    }

    /// Its lane is leased or is about to be advanced, and takes note then.
    pub fn delay(&mut self, now: Instant, id: SlotId, delay: Duration) {
        let at = (!delay.is_zero()).then(|| now + delay);
        let before = self.slots[id].retry_at();
        self.edit(id, |it| (it.retry_at, it.is_early) = (at, false));
        before.inspect(|&before| _ = self.delays.remove(&(before, id)));
        self.delays.extend(at.map(|at| (at, id)));
        self.news.has_notes |= at.is_some();
    }

    /// Gives a record what an earlier owner knew of it.
    pub fn restore(&mut self, now: Instant, id: SlotId, failures: u32, delay: Duration) {
        self.edit(id, |it| it.history = History::with_failures(failures));
        self.delay(now, id, delay);
        self.advance(now, self.slots[id].lane);
    }

    pub fn end_delay(&mut self, now: Instant, id: SlotId) {
        self.delay(now, id, Duration::ZERO);
        self.advance(now, self.slots[id].lane);
    }

    /// Sends a record back because its run went back, which voids any answer that it was holding.
    /// False if it is on its way to the dead-letter topic.
    pub fn send_back(&mut self, id: SlotId, batch_limit: Option<u32>) -> bool {
        let is_first = self.first_beside(id) == id;
        let slot = &mut self.slots[id];
        if is_first && slot.mark == Mark::DeadLetter {
            return false;
        }
        slot.mark = Mark::None;
        slot.batch_limit = batch_limit.unwrap_or(slot.batch_limit);
        // It may have been found gone from the log, and must now be looked for again.
        let (lane, offset) = (slot.lane, slot.offset);
        let is_before = |missing: SlotId| offset < self.slots[missing].offset;
        if self.slots[id].record.is_none() && self.lanes[lane].missing.is_none_or(is_before) {
            self.withdraw_claim(lane);
            self.lanes[lane].missing = Some(id);
        }
        true
    }

    pub fn withhold(&mut self, id: SlotId) {
        self.edit(id, |trouble| trouble.letter = LetterState::Withheld);
    }

    /// A parked record must be read again for this, so its retry delay ends.
    pub fn dead_letter(&mut self, now: Instant, id: SlotId) {
        if self.slots[id].failed_writes().is_none() {
            self.delay(now, id, Duration::ZERO);
        }
        self.mark(now, id, Mark::DeadLetter);
    }

    pub fn next_timeout(&self) -> Option<Instant> {
        let delay = self.delays.first().map(|&(at, _)| at);
        delay.into_iter().chain(self.gathering.until()).min()
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        while let Some(&(_, id)) = self.delays.first().filter(|(at, _)| *at <= now) {
            self.end_delay(now, id);
        }
        self.end_gathering(now);
    }

    /// A write has ended, whether or not its record is still here.
    pub fn end_write(&mut self) {
        self.tally.writing -= 1;
    }

    /// Returns how often the record's write has failed.
    pub fn note_failed_write(&mut self, id: SlotId, error: Reason) -> u32 {
        let count = self.slots[id].failed_writes().map_or(0, |it| it.count);
        let count = count.saturating_add(1);
        let failed = Box::new(FailedWrites { count, error });
        self.edit(id, |trouble| trouble.letter = LetterState::Failed(failed));
        count
    }

    /// The record is not to be dead-lettered after all.
    pub fn call_off_letter(&mut self, now: Instant, id: SlotId) {
        self.edit(id, |trouble| trouble.letter = LetterState::None);
        self.mark(now, id, Mark::None);
    }

    /// Queues the first record of a lane for writing, unless it is queued, backing off or parked.
    pub(super) fn queue_letter(&mut self, id: SlotId) {
        let slot = &self.slots[id];
        let is_backing_off = slot.retry_at().is_some() && slot.failed_writes().is_some();
        if slot.is_being_written() || is_backing_off || slot.record.is_none() {
            return;
        }
        self.edit(id, |trouble| {
            trouble.letter = match std::mem::take(&mut trouble.letter) {
                LetterState::Failed(failed) => LetterState::Writing(Some(failed)),
                _ => LetterState::Writing(None),
            }
        });
        self.tally.writing += 1;
        self.news.letters.push((id, self.slots[id].offset));
    }

    /// What is remembered about a record counts against the buffer.
    pub(super) fn edit<T>(&mut self, id: SlotId, change: impl FnOnce(&mut Trouble) -> T) -> T {
        let slot = &mut self.slots[id];
        let before = slot.cost();
        let result = change(slot.trouble.get_or_insert_default());
        self.lanes[slot.lane].recharge(before, slot.cost(), &mut self.tally);
        result
    }
}
