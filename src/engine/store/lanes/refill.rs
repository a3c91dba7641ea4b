//! Giving parked lanes their records back, from a second pass over the log.
//!
//! A lane that can move and is short of bytes *claims* the offset of its next record. A pass serves
//! every claim that it comes to and carries the claim along, so a lane never sees a record unless it
//! has seen all before it.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::{Claim, Class, Lane, Lanes, State};
use crate::engine::fetched::{Fetched, Sifted};
use crate::engine::ids::{Index, LaneId};
use crate::engine::store::slot::{Mark, stub_of};

pub struct Claims {
    offsets: BTreeSet<(i64, LaneId)>,
    /// A lane with this many bytes has enough. It claims again at half.
    lane_bytes: usize,
}

/// What came of one chunk.
pub struct Refill {
    /// The pass has read every offset below this.
    pub position: i64,
    /// Of the records that no lane took.
    pub wasted_bytes: usize,
    pub is_any_taken: bool,
    /// The lanes that have enough for now, and will want to go on from `position`.
    pub sated: Vec<LaneId>,
}

impl Default for Claims {
    fn default() -> Self {
        Self {
            offsets: BTreeSet::new(),
            lane_bytes: 1,
        }
    }
}

impl Lanes {
    pub fn set_refill_sizes(&mut self, lane_bytes: usize, long_tail: i64) {
        self.claims.lane_bytes = lane_bytes;
        self.gathering.set_long_tail(long_tail);
    }

    /// The lowest offset from `position` on that a lane claims.
    pub fn claim_from(&self, position: i64) -> Option<i64> {
        self.first_claim(position).map(|(offset, _)| offset)
    }

    /// The offset from `position` on that a lane which has enough will claim when it has moved on.
    pub fn sated_at(&self, id: LaneId, position: i64) -> Option<i64> {
        let lane = self.lanes.get(id)?;
        let is_sated = lane.claim == Claim::None && self.takes(lane);
        self.need(lane).filter(|&need| is_sated && need >= position)
    }

    /// Takes in the records that the log has from `from` on, and then nothing up to `end`.
    pub fn refill(
        &mut self,
        (now, read_at): (Instant, u32),
        (from, end): (i64, Option<i64>),
        records: impl Iterator<Item = Fetched>,
    ) -> Refill {
        let (mut served, mut position, mut wasted_bytes) = (Vec::new(), from, 0);
        let (mut next_claim, mut is_any_taken) = (self.claim_from(from), false);
        for fetched in records {
            let (offset, size) = (fetched.position.offset, fetched.record.size());
            let mut keyless = None;
            if next_claim.is_some_and(|claim| claim <= offset) {
                keyless = self.serve(from, offset + 1, &mut served);
                next_claim = self.claim_from(from);
            }
            let key = self.ordering.lane_of(&fetched.record);
            let lane = key.map_or(keyless, |_| self.find(key)).filter(|&id| {
                let lane = &self.lanes[id];
                offset >= position && lane.claim == Claim::Served && lane.key == key
            });
            position = position.max(offset + 1);
            let lane = lane.filter(|_| fetched.sifted != Sifted::Unwanted);
            match lane.is_some_and(|id| self.offer(now, id, fetched, read_at)) {
                true => is_any_taken = true,
                false => wasted_bytes += size,
            }
        }
        position = position.max(end.unwrap_or(position));
        self.serve(from, position, &mut served);

        self.floor.may_have_risen |= !served.is_empty();
        served.retain(|&id| {
            if self.takes(&self.lanes[id]) {
                self.pass_over(now, id, position);
            }
            self.lanes[id].claim = Claim::None;
            self.advance(now, id);
            let has_enough = |lane: &Lane| lane.bytes >= self.claims.lane_bytes;
            if self.lanes.get(id).is_some_and(|lane| !has_enough(lane)) {
                self.make_claim(id);
            }
            self.sated_at(id, position).is_some()
        });
        Refill {
            position,
            wasted_bytes,
            is_any_taken,
            sated: served,
        }
    }

    #[inline]
    pub(super) fn review_claim(&mut self, id: LaneId) {
        let lane = &self.lanes[id];
        if !lane.is_parked() {
            return;
        }
        if !self.takes(lane) {
            self.withdraw_claim(id);
        } else if lane.bytes <= self.claims.lane_bytes / 2 || lane.first == lane.missing {
            self.make_claim(id);
        }
    }

    /// Call before the lane's first missing record changes.
    pub(super) fn withdraw_claim(&mut self, id: LaneId) {
        if self.lanes[id].claim == Claim::Made {
            let need = self.need(&self.lanes[id]).expect("it is parked");
            self.claims.offsets.remove(&(need, id));
            self.lanes[id].claim = Claim::None;
        }
    }

    fn make_claim(&mut self, id: LaneId) {
        let lane = &self.lanes[id];
        if let Some(need) = (self.need(lane)).filter(|_| lane.claim == Claim::None)
            && self.takes(lane)
        {
            self.claims.offsets.insert((need, id));
            (self.lanes[id].claim, self.news.has_claims) = (Claim::Made, true);
        }
    }

    fn first_claim(&self, position: i64) -> Option<(i64, LaneId)> {
        let mut later = (self.claims.offsets).range((position, LaneId::from_usize(0))..);
        later.next().copied()
    }

    /// Where the lane's first missing record is, or may be.
    fn need(&self, lane: &Lane) -> Option<i64> {
        let missing = lane.missing.map(|slot| self.slots[slot].offset);
        missing.or_else(|| Some(lane.tail.as_ref()?.from))
    }

    /// Whether the lane has use for its next record. Behind a record that has gone back it has none.
    fn takes(&self, lane: &Lane) -> bool {
        let Some(first) = lane.first.map(|first| &self.slots[first]) else {
            return lane.is_parked();
        };
        let is_idle = first.retry_at().is_some() || lane.state == State::AwaitingSchema;
        lane.is_parked()
            && match (first.mark, &first.record) {
                (Mark::Done, _) => true,
                (_, None) => !is_idle || first.trouble.as_ref().is_some_and(|it| it.wants_stub),
                (_, Some(_)) => !is_idle && !first.history().has_gone_back(),
            }
    }

    /// Joins the lanes whose claims lie in `from..end`. Returns one with no key that claims the last
    /// offset.
    fn serve(&mut self, from: i64, end: i64, served: &mut Vec<LaneId>) -> Option<LaneId> {
        let mut keyless = None;
        while let Some((offset, id)) = self.first_claim(from).filter(|&(offset, _)| offset < end) {
            self.claims.offsets.remove(&(offset, id));
            self.lanes[id].claim = Claim::Served;
            served.push(id);
            if offset == end - 1 && self.lanes[id].key.is_none() {
                keyless = Some(id);
            }
        }
        keyless
    }

    /// Gives a lane that is being served a record of its key. False if it has no use for it.
    fn offer(&mut self, now: Instant, id: LaneId, fetched: Fetched, read_at: u32) -> bool {
        let (offset, record, sifted) = (fetched.position.offset, fetched.record, fetched.sifted);
        if !self.takes(&self.lanes[id]) {
            return false;
        }
        self.pass_over(now, id, offset);
        let lane = &mut self.lanes[id];
        match (lane.missing, &mut lane.tail) {
            (Some(missing), _) if self.slots[missing].offset == offset => {
                let slot = &mut self.slots[missing];
                let is_idle = lane.first == Some(missing) && lane.class == Class::Waiting;
                if let Some(trouble) = &mut slot.trouble {
                    (trouble.wants_stub, trouble.stub) = (false, is_idle.then(|| stub_of(&record)));
                    if is_idle {
                        return false;
                    }
                }
                (slot.record, slot.sifted) = (Some(record), sifted);
                lane.recharge(0, slot.cost(), &mut self.tally);
                self.tally.missing -= 1;
                self.lanes[id].missing = self.next_missing(missing);
            }
            (None, Some(tail)) if offset >= tail.from => {
                (tail.from, tail.count) = (offset + 1, tail.count.saturating_sub(1));
                self.push_slot(id, offset, Some((record, sifted)), read_at);
            }
            _ => return false,
        }
        self.lanes[id].reclassify(Class::Refilled, &mut self.tally);
        true
    }

    /// The log holds no more of the lane's records below `end`. Any that it should are gone, by
    /// compaction or retention.
    fn pass_over(&mut self, now: Instant, id: LaneId, end: i64) {
        while let Some(gone) = (self.lanes[id].missing).filter(|&it| self.slots[it].offset < end) {
            self.lanes[id].missing = self.next_missing(gone);
            self.slots[gone].mark = Mark::Done;
            if self.slots[gone].retry_at().is_some() {
                self.delay(now, gone, Duration::ZERO);
            }
        }
        if let Some(tail) = &mut self.lanes[id].tail {
            tail.from = tail.from.max(end);
            if tail.from >= tail.until {
                self.set_tail(id, None);
                self.news.has_settled = true;
            }
        }
    }
}
