//! The lanes as a commit describes them.

use std::time::Instant;

use super::{Lane, Lanes, State};
use crate::engine::ids::LaneId;
use crate::engine::progress::{Head, HeadKind, Note};
use crate::engine::settings::{Clock, Ordering};
use crate::engine::store::slot::Slot;

impl Lanes {
    /// No head lies below this, if there is one.
    #[inline]
    pub fn floor(&self) -> Option<i64> {
        (self.tally.heads > 0).then_some(self.floor.offset)
    }

    /// Looks for the lowest head, if that is worth its cost. True if the floor has risen.
    pub fn raise_floor(&mut self) -> bool {
        let is_due = self.floor.settled_since >= self.lanes.len() / 2 || self.ready.len() == 0;
        if !(self.floor.may_have_risen && is_due) {
            return false;
        }
        let lowest = self.lanes.iter().filter_map(|(_, lane)| self.lowest(lane));
        let before = self.floor.offset;
        self.floor.offset = lowest.min().unwrap_or(before);
        (self.floor.may_have_risen, self.floor.settled_since) = (false, 0);
        self.floor.offset > before
    }

    /// How many heads [`Lanes::pin`] would add. `None` if the lane cannot be pinned.
    pub fn heads_to_pin(&self, id: LaneId) -> Option<usize> {
        let lane = &self.lanes[id];
        (lane.tail.is_none()).then(|| lane.len as usize - lane.heads())
    }

    /// Has commits list the lane's records singly, since a later record of it has settled.
    pub fn pin(&mut self, id: LaneId) {
        let lane = &mut self.lanes[id];
        self.tally.heads -= lane.heads();
        lane.pinned = lane.len;
        self.tally.heads += lane.heads();
    }

    pub fn note_settled_before(&mut self, offset: i64) {
        self.settled_end = self.settled_end.max(offset + 1);
    }

    /// One past the highest offset that has settled.
    pub fn settled_end(&self) -> i64 {
        self.settled_end
    }

    /// The lowest offset that may be unsettled, and one past the highest head that has a note.
    pub fn extent(&self) -> (Option<i64>, Option<i64>) {
        let (mut lowest, mut noted_end) = (None, None);
        for (_, lane) in self.lanes.iter() {
            let first = lane.first.map(|first| &self.slots[first]);
            let start = first.map_or_else(
                || Some(lane.tail.as_ref()?.anchor + 1),
                |it| Some(it.offset),
            );
            lowest = lowest.into_iter().chain(start).min();
            if first.is_some_and(|it| it.history().failures() > 0 || it.noted_due().is_some()) {
                noted_end = noted_end.max(start.map(|start| start + 1));
            }
        }
        (lowest, noted_end)
    }

    /// The lowest offset of the lanes that could yet kill this owner: all but those whose first
    /// record it has survived, or that is not due before `until`.
    pub fn lowest_untried(&self, until: Instant) -> Option<i64> {
        let untried = self.lanes.iter().filter(|(_, lane)| {
            lane.first
                .map(|first| &self.slots[first])
                .is_none_or(|first| {
                    let is_leased = matches!(lane.state, State::Leased(_));
                    (first.attempts == 0 || is_leased) && first.retry_at() < Some(until)
                })
        });
        untried.filter_map(|(_, lane)| self.lowest(lane)).min()
    }

    /// Every slot below `end`. It says all only while no lane has a tail.
    pub fn heads_by_record(&self, end: i64, clock: Clock) -> Vec<Head> {
        let is_in_order =
            self.ordering == Ordering::Key && self.lanes.iter().all(|(_, lane)| lane.pinned == 0);
        let kind = match is_in_order {
            true => HeadKind::InOrder,
            false => HeadKind::Single,
        };
        let below = self.slots.iter().filter(|(_, slot)| slot.offset < end);
        below.map(|(_, slot)| head_of(slot, kind, clock)).collect()
    }

    /// The pinned slots, and one head for the rest of each lane, as far as they begin below `end`.
    pub fn heads_by_lane(&self, end: i64, clock: Clock) -> Vec<Head> {
        let mut heads = Vec::with_capacity(self.tally.heads);
        for (_, lane) in self.lanes.iter() {
            let mut slots = self.slots_from(lane.first).map(|(_, slot)| slot);
            let pinned = slots.by_ref().take(lane.pinned as usize);
            heads.extend(pinned.map(|slot| head_of(slot, HeadKind::Single, clock)));
            let mut head = match (slots.next(), &lane.tail) {
                (Some(slot), _) if slot.offset >= end => continue,
                (Some(slot), _) => head_of(slot, HeadKind::InOrder, clock),
                (None, Some(tail)) => Head::new(tail.anchor, HeadKind::After),
                (None, None) => continue,
            };
            let followers = slots.take_while(|slot| slot.offset < end).count() as u64;
            if head.kind == HeadKind::InOrder && (followers > 0 || lane.tail.is_some()) {
                head.kind = HeadKind::From;
            }
            // What lies past `end` will be read, and counted, by the next owner.
            let in_tail = lane.tail.as_ref().map_or(0, |tail| {
                let share = (end - tail.from) as f64 / (tail.until - tail.from) as f64;
                (tail.count as f64 * share.clamp(0.0, 1.0)) as u64
            });
            head.note.followers = (followers + in_tail).min(u32::MAX.into());
            heads.push(head.with_key(lane.key));
        }
        heads
    }

    fn lowest(&self, lane: &Lane) -> Option<i64> {
        let first = lane.first.map(|first| self.slots[first].offset);
        first.or_else(|| Some(lane.tail.as_ref()?.anchor))
    }
}

fn head_of(slot: &Slot, kind: HeadKind, clock: Clock) -> Head {
    let note = Note {
        failures: slot.history().failures(),
        due_ms: slot.noted_due().map_or(0, |at| clock.unix_ms(at)),
        followers: 0,
    };
    Head {
        note,
        ..Head::new(slot.offset, kind)
    }
}
