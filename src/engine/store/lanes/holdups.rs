//! What a ready lane may turn out to wait for when a batch comes to it: a schema, its route's
//! `delay`, or the filter's word.

use std::time::Instant;

use super::{Class, Lanes, State};
use crate::engine::fetched::Sifted;
use crate::engine::ids::{LaneId, SlotId};
use crate::engine::store::slot::{Mark, Slot};

impl Lanes {
    /// Takes out the ready lanes whose first record has a hold-up, as [`Lanes::pop_ready`] would.
    pub fn pop_held_up<T>(
        &mut self,
        mut holdup_of: impl FnMut(&Slot) -> Option<T>,
    ) -> Vec<(SlotId, T)> {
        let mut held_up = Vec::new();
        self.ready.retain(|lane| {
            let first = self.lanes[lane].first;
            let first = first.filter(|&first| self.slots[first].is_lendable());
            let holdup = first.and_then(|first| holdup_of(&self.slots[first]));
            let is_ready = holdup.is_none();
            held_up.extend(first.zip(holdup));
            is_ready
        });
        held_up
    }

    pub fn await_schema(&mut self, first: SlotId) -> LaneId {
        let id = self.slots[first].lane;
        self.lanes[id].state = State::AwaitingSchema;
        self.lanes[id].reclassify(Class::Waiting, &mut self.tally);
        self.review_claim(id);
        id
    }

    pub fn is_awaiting_schema(&self, id: LaneId) -> bool {
        (self.lanes.get(id)).is_some_and(|lane| lane.state == State::AwaitingSchema)
    }

    pub fn end_schema_wait(&mut self, id: LaneId) {
        if self.is_awaiting_schema(id) {
            self.schedule(id);
        }
    }

    pub fn await_due(&mut self, first: SlotId, due: Instant) {
        self.edit(first, |it| (it.retry_at, it.is_early) = (Some(due), true));
        self.delays.insert((due, first));
        self.schedule(self.slots[first].lane);
    }

    /// Keeps the filter's word on a record that it could not judge when it was read.
    pub fn decide(&mut self, id: SlotId, sifted: Sifted) {
        self.slots[id].sifted = sifted;
    }

    pub fn settle_unwanted(&mut self, now: Instant, first: SlotId) {
        // It has been taken from the ready lanes, so it must be scheduled anew.
        self.lanes[self.slots[first].lane].state = State::Waiting;
        self.note_filtered();
        self.mark(now, first, Mark::Done);
    }

    /// Since [`Lanes::take_news`].
    pub fn has_filtered(&self) -> bool {
        self.news.filtered > 0
    }

    #[inline]
    pub fn note_filtered(&mut self) {
        self.news.filtered += 1;
    }
}
