//! Dropping the bytes of records that wait. The log still has them.

use std::time::Instant;

use super::{Class, Lanes, State, Tail};
use crate::engine::ids::{KeyHash, LaneId, SlotId};
use crate::engine::progress::Run;
use crate::engine::store::slot::{Mark, Slot, stub_of};

/// So many of a partition's parked heads keep their key and reason for status.
const NAMED_HEADS: usize = 64;

/// A lane with bytes that could be dropped.
pub struct Parkable {
    pub lane: LaneId,
    pub class: Class,
    /// Of all but its first record.
    pub follower_bytes: usize,
    /// Whether that one waits too, and until when if that is known.
    pub is_head_idle: bool,
    pub due: Option<Instant>,
}

impl Lanes {
    pub fn parkable(&self) -> impl Iterator<Item = Parkable> {
        let with_bytes = self.lanes.iter().filter(|(_, lane)| lane.bytes > 0);
        with_bytes.filter_map(|(id, lane)| {
            let first = &self.slots[lane.first?];
            let is_head_idle = lane.class == Class::Waiting && !first.is_being_written();
            (is_head_idle || lane.len > 1).then(|| Parkable {
                lane: id,
                class: lane.class,
                follower_bytes: lane.bytes - first.cost(),
                is_head_idle,
                due: first.retry_at(),
            })
        })
    }

    /// Drops the bytes of all but the lane's first record, those on lease, and about `keep` bytes.
    /// With `may_fold`, those that were never lent are forgotten altogether. Returns the bytes freed.
    pub fn park_followers(&mut self, id: LaneId, keep: usize, may_fold: bool) -> usize {
        let lane = &self.lanes[id];
        let (before, is_leased) = (lane.bytes, matches!(lane.state, State::Leased(_)));
        let (mut kept_bytes, mut first_dropped) = (0, None);
        // A tail begins behind a slot that is not pinned, which stands for it in a commit.
        let mut last_unfolded = None;
        for ((slot_id, slot), place) in self.slots_from(lane.first).zip(0..) {
            let is_kept = place == 0 || kept_bytes < keep || (is_leased && slot.attempts > 0);
            if first_dropped.is_none() && is_kept && slot.record.is_some() {
                kept_bytes += slot.cost();
            } else {
                first_dropped.get_or_insert(slot_id);
            }
            if first_dropped.is_none() || place <= lane.pinned || !is_blank(slot) {
                last_unfolded = Some((slot_id, place + 1));
            }
        }
        let Some(first_dropped) = first_dropped else {
            return 0;
        };
        self.withdraw_claim(id);
        let mut next = Some(first_dropped);
        while let Some(slot) = next {
            self.drop_bytes(slot);
            next = self.slots[slot].next;
        }
        self.lanes[id].missing = Some(first_dropped);
        if let Some((last, len)) = last_unfolded.filter(|_| may_fold) {
            self.fold_after(id, last, len);
        }
        self.review_claim(id);
        before - self.lanes[id].bytes
    }

    /// Drops all of a waiting lane's bytes.
    pub fn park_head(&mut self, id: LaneId, may_fold: bool) -> usize {
        let freed = self.park_followers(id, 0, may_fold) + self.lanes[id].bytes;
        let first = self.lanes[id].first.expect("a waiting record");
        let is_named = self.tally.missing < NAMED_HEADS;
        let stub = self.slots[first].record().filter(|_| is_named).map(stub_of);
        self.withdraw_claim(id);
        self.drop_bytes(first);
        self.lanes[id].missing = Some(first);

        let trouble = self.slots[first].trouble.get_or_insert_default();
        if trouble.reason == self.last_reason {
            trouble.reason.clone_from(&self.last_reason);
        } else if is_named {
            self.last_reason.clone_from(&trouble.reason);
        } else {
            trouble.reason = None;
        }
        trouble.stub = stub;
        self.review_claim(id);
        freed
    }

    /// Whether a tail stands for this key's record at `offset`.
    pub fn is_in_tail(&self, lane: Option<LaneId>, offset: i64) -> bool {
        let tail = lane.and_then(|id| self.lanes[id].tail.as_ref());
        tail.is_some_and(|tail| offset < tail.until)
    }

    /// Takes over an earlier owner's run, which ends at `until`.
    pub fn adopt(&mut self, key: KeyHash, run: Run, until: i64) {
        let found = self.find(Some(key));
        let id = found.unwrap_or_else(|| self.open_lane(Some(key), run.anchor));
        if self.lanes[id].tail.is_none() {
            let tail = Tail {
                anchor: run.anchor,
                from: run.anchor + 1,
                until,
                count: run.count,
            };
            self.set_tail(id, Some(tail));
            self.review_claim(id);
        }
    }

    pub(super) fn set_tail(&mut self, id: LaneId, tail: Option<Tail>) {
        let lane = &mut self.lanes[id];
        self.tally.heads -= lane.heads();
        self.tally.tails -= usize::from(lane.tail.is_some());
        lane.tail = tail.map(Box::new);
        self.tally.heads += lane.heads();
        self.tally.tails += usize::from(lane.tail.is_some());
    }

    /// Adds a record to the end of a parked lane's tail.
    #[inline]
    pub(super) fn fold(&mut self, id: LaneId, offset: i64) {
        match &mut self.lanes[id].tail {
            Some(tail) => (tail.until, tail.count) = (offset + 1, tail.count + 1),
            None => self.set_tail(id, Some(Tail::of(offset, offset + 1, 1))),
        }
    }

    /// Moves the slots after `last`, which lack their bytes, to the front of the tail.
    fn fold_after(&mut self, id: LaneId, last: SlotId, len: u32) {
        let Some(first_folded) = self.slots[last].next.take() else {
            return;
        };
        let (from, mut until, mut next) = (self.slots[first_folded].offset, 0, Some(first_folded));
        while let Some(slot) = next.map(|slot| self.slots.remove(slot)) {
            (until, next) = (slot.offset + 1, slot.next);
        }
        let lane = &mut self.lanes[id];
        let folded = std::mem::replace(&mut lane.len, len) - len;
        lane.last = Some(last);
        lane.missing.take_if(|missing| *missing == first_folded);
        self.tally.slots -= folded as usize;
        self.tally.missing -= folded as usize;
        let (until, count) = (lane.tail.as_ref()).map_or((until, 0), |it| (it.until, it.count));
        self.set_tail(id, Some(Tail::of(from, until, count + u64::from(folded))));
    }

    fn drop_bytes(&mut self, id: SlotId) {
        let slot = &mut self.slots[id];
        self.lanes[slot.lane].recharge(slot.cost(), 0, &mut self.tally);
        self.tally.missing += usize::from(slot.record.take().is_some());
    }
}

impl Tail {
    /// Behind a slot, which becomes its anchor when it settles.
    fn of(from: i64, until: i64, count: u64) -> Self {
        Self {
            anchor: i64::MIN,
            from,
            until,
            count,
        }
    }
}

/// Nothing is known of it that reading it again would not tell.
fn is_blank(slot: &Slot) -> bool {
    slot.attempts == 0 && slot.mark == Mark::None && slot.trouble.is_none()
}
