//! A partition's lanes, each a queue of unsettled records in offset order.
//!
//! A lane has up to three parts, in this order: slots with their bytes, slots whose bytes are
//! dropped, and a tail that is known only by its key and its stretch of the log. The last two make
//! it *parked*.

mod gathering;
mod heads;
mod holdups;
mod parking;
mod refill;
mod report;
mod trouble;

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::time::Instant;

use hashbrown::HashTable;

use self::gathering::Gathering;
pub use self::parking::Parkable;
use self::refill::Claims;
pub use self::refill::Refill;
pub use self::report::{LaneReport, Report, Wait};
use super::pool::Pool;
use super::ready::ReadyLanes;
use super::slot::{Mark, Slot};
use crate::engine::fetched::Sifted;
use crate::engine::ids::{KeyHash, LaneId, Reason, SlotId};
use crate::engine::settings::Ordering;
use crate::record::Record;

pub struct Lanes {
    ordering: Ordering,
    slots: Pool<SlotId, Slot>,
    lanes: Pool<LaneId, Lane>,
    /// Holds only ids, so that it stays in the processor's cache.
    by_key: HashTable<LaneId>,
    /// Seeded, since a producer can choose keys whose hashes collide in a table.
    hasher: foldhash::fast::FixedState,
    ready: ReadyLanes,
    delays: BTreeSet<(Instant, SlotId)>,
    claims: Claims,
    gathering: Gathering,
    tally: Tally,
    floor: Floor,
    /// One past the highest offset that has settled.
    settled_end: i64,
    /// Parked records share a reason that is the same.
    last_reason: Option<Reason>,
    news: News,
}

struct Lane {
    /// `None` for a record that is a lane by itself.
    key: Option<KeyHash>,
    first: Option<SlotId>,
    last: Option<SlotId>,
    /// The first slot that lacks its bytes.
    missing: Option<SlotId>,
    tail: Option<Box<Tail>>,
    len: u32,
    /// So many of its first slots must be listed singly in a commit, since an owner with another
    /// ordering has settled later records of this lane.
    pinned: u32,
    bytes: usize,
    class: Class,
    state: State,
    claim: Claim,
}

/// Every record of the lane's key in `from..until`.
struct Tail {
    /// The lane's record just before them. Used only while it has no slot that is not pinned.
    anchor: i64,
    from: i64,
    until: i64,
    /// For status alone: compaction changes it, and a commit may not have had room for it.
    count: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Among the ready lanes. A late answer may have changed its first record since, so lending
    /// looks again.
    Ready,
    /// Held by one batch, which has this many of its records still to answer.
    Leased(u32),
    /// Its first record waits for a retry delay or for its dead-letter write.
    Waiting,
    AwaitingSchema,
    AwaitingBytes,
}

/// Where a lane stands with the second reader.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Claim {
    None,
    /// Holding its claim back, to share a pass with other lanes.
    Gathering,
    Made,
    /// Taking records from the chunk at hand.
    Served,
}

/// Which part of the buffer a lane's bytes count against.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Moving,
    Waiting,
    /// Read for the second time.
    Refilled,
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub slots: usize,
    /// The most heads that a commit by lane can need.
    pub heads: usize,
    pub tails: usize,
    /// Slots that lack their bytes.
    pub missing: usize,
    pub leased: usize,
    pub leased_lanes: usize,
    pub leased_bytes: usize,
    /// The part of that which is what is remembered about their failures.
    pub leased_trouble_bytes: usize,
    /// Dead letters queued or being written.
    pub writing: usize,
    bytes: [usize; 3],
}

/// One leased record's hold on its lane, with what it took of the buffer when it was lent.
#[derive(Clone, Copy)]
pub struct Hold {
    lane: LaneId,
    cost: u32,
    trouble_cost: u32,
}

/// What follows a leased record in its lane.
pub enum Next {
    Lendable(SlotId),
    /// A record that would make the run too long.
    PastRun,
    None,
}

/// No head lies below `offset`. Finding the lowest takes a pass over the lanes.
#[derive(Default)]
struct Floor {
    offset: i64,
    may_have_risen: bool,
    settled_since: usize,
}

/// What has happened since [`Lanes::take_news`].
#[derive(Default)]
pub struct News {
    /// Lent or settled, either of which may make room.
    pub freed_bytes: usize,
    pub has_settled: bool,
    /// A failure or a due time has changed.
    pub has_notes: bool,
    pub has_claims: bool,
    /// Records that the filter did not want.
    pub filtered: u64,
    /// Slots to dead-letter, each with its offset.
    pub letters: Vec<(SlotId, i64)>,
}

impl Tally {
    pub fn bytes_of(&self, class: Class) -> usize {
        self.bytes[class as usize]
    }

    pub fn bytes(&self) -> usize {
        self.bytes.iter().sum()
    }
}

impl Lane {
    #[inline]
    fn heads(&self) -> usize {
        self.pinned as usize + usize::from(self.len > self.pinned || self.tail.is_some())
    }

    #[inline]
    fn is_parked(&self) -> bool {
        self.missing.is_some() || self.tail.is_some()
    }

    #[inline]
    fn is_lagging(&self, first: &Slot) -> bool {
        first.trouble.is_some() || self.is_parked() || self.class == Class::Refilled
    }

    #[inline]
    fn reclassify(&mut self, class: Class, tally: &mut Tally) {
        if self.class != class {
            tally.bytes[self.class as usize] -= self.bytes;
            tally.bytes[class as usize] += self.bytes;
            self.class = class;
        }
    }

    #[inline]
    fn recharge(&mut self, before: usize, after: usize, tally: &mut Tally) {
        self.bytes = self.bytes + after - before;
        let total = &mut tally.bytes[self.class as usize];
        *total = *total + after - before;
    }
}

impl Lanes {
    pub fn new(ordering: Ordering, seed: u64, settled_end: i64) -> Self {
        Self {
            ordering,
            slots: Pool::new(),
            lanes: Pool::new(),
            by_key: HashTable::new(),
            hasher: foldhash::fast::FixedState::with_seed(seed),
            ready: ReadyLanes::default(),
            delays: BTreeSet::new(),
            claims: Claims::default(),
            gathering: Gathering::default(),
            tally: Tally::default(),
            floor: Floor::default(),
            settled_end,
            last_reason: None,
            news: News::default(),
        }
    }

    #[inline]
    pub fn ordering(&self) -> Ordering {
        self.ordering
    }

    #[inline]
    pub fn tally(&self) -> &Tally {
        &self.tally
    }

    pub fn take_news(&mut self) -> News {
        std::mem::take(&mut self.news)
    }

    #[inline]
    pub fn slot(&self, id: SlotId) -> &Slot {
        &self.slots[id]
    }

    /// Whether the record that had this slot and offset is still unsettled.
    #[inline]
    pub fn holds(&self, id: SlotId, offset: i64) -> bool {
        self.slots.get(id).is_some_and(|slot| slot.offset == offset)
    }

    pub fn slot_at(&self, offset: i64) -> Option<SlotId> {
        let mut slots = self.slots.iter();
        slots.find_map(|(id, slot)| (slot.offset == offset).then_some(id))
    }

    /// The first record of this one's lane.
    pub fn first_beside(&self, id: SlotId) -> SlotId {
        self.lanes[self.slots[id].lane].first.expect("it has one")
    }

    #[inline]
    pub fn find(&self, key: Option<KeyHash>) -> Option<LaneId> {
        let hash = self.hasher.hash_one(key?);
        (self.by_key.find(hash, |&id| self.lanes[id].key == key)).copied()
    }

    /// Whether a commit by lane would need another head if the lane got another record.
    #[inline]
    pub fn would_add_head(&self, lane: Option<LaneId>) -> bool {
        lane.is_none_or(|id| self.lanes[id].heads() == self.lanes[id].pinned as usize)
    }

    #[inline]
    pub fn is_parked(&self, lane: Option<LaneId>) -> bool {
        lane.is_some_and(|id| self.lanes[id].is_parked())
    }

    /// Adds a record after all others of its lane, which is `found` if it has one. Behind parked
    /// records it is parked too: in the tail if there is one, or if `may_fold` allows one.
    #[inline]
    pub fn append(
        &mut self,
        (found, key): (Option<LaneId>, Option<KeyHash>),
        (offset, mut record): (i64, Option<(Record, Sifted)>),
        read_at: u32,
        may_fold: bool,
    ) -> Option<SlotId> {
        let id = found.unwrap_or_else(|| self.open_lane(key, offset));
        let lane = &mut self.lanes[id];
        if lane.is_parked() {
            if lane.tail.is_some() || (lane.len > lane.pinned && may_fold) {
                self.fold(id, offset);
                return None;
            }
            record = None;
        } else if lane.class == Class::Refilled {
            lane.reclassify(Class::Moving, &mut self.tally);
        }
        let slot = self.push_slot(id, offset, record, read_at);
        if found.is_none() {
            self.schedule(id);
        }
        Some(slot)
    }

    #[inline]
    pub fn ready_len(&self) -> usize {
        self.ready.len()
    }

    /// Call before a batch first draws on the partition.
    pub fn begin_batch(&mut self) {
        self.ready.begin_batch();
    }

    /// The offset of the next ready lane's first record.
    #[inline]
    pub fn peek_ready(&self) -> Option<i64> {
        self.ready.peek()
    }

    /// How many records each ready lane has, at most.
    pub fn ready_lengths(&self) -> impl Iterator<Item = usize> {
        (self.ready.iter()).map(|lane| self.lanes[lane].len as usize)
    }

    /// Takes the next ready lane out, and returns its first record if that can still be lent. It
    /// must be followed by [`Lanes::lease`], [`Lanes::put_back`] or a call in `holdups`.
    #[inline]
    pub fn pop_ready(&mut self) -> Option<SlotId> {
        let (offset, lane) = self.ready.pop()?;
        let is_unchanged = |&id: &SlotId| {
            let slot = &self.slots[id];
            slot.offset == offset && slot.is_lendable()
        };
        let first = self.lanes[lane].first.filter(is_unchanged);
        if first.is_none() {
            self.schedule(lane);
        }
        first
    }

    pub fn put_back(&mut self, first: SlotId) {
        let slot = &self.slots[first];
        let is_lagging = self.lanes[slot.lane].is_lagging(slot);
        self.ready.put_back((slot.offset, slot.lane), is_lagging);
    }

    /// Lends a record: the first of a lane just popped, or the next of a run of at most `run_max`.
    #[inline]
    pub fn lease(&mut self, id: SlotId, run_max: usize) -> (Hold, Next) {
        let slot = &mut self.slots[id];
        slot.attempts = slot.attempts.saturating_add(1);
        let (cost, next, lane) = (slot.cost(), slot.next, slot.lane);
        let hold = Hold {
            lane,
            cost: cost as u32,
            trouble_cost: slot.trouble_cost() as u32,
        };
        let state = &mut self.lanes[lane].state;
        let run = match *state {
            State::Leased(run) => run + 1,
            _ => 1,
        };
        *state = State::Leased(run);
        self.tally.leased_lanes += usize::from(run == 1);
        self.tally.leased += 1;
        self.tally.leased_bytes += cost;
        self.tally.leased_trouble_bytes += hold.trouble_cost as usize;
        self.news.freed_bytes += cost;
        let next = match next {
            Some(_) if run as usize >= run_max => Next::PastRun,
            Some(next) if self.slots[next].is_lendable() => Next::Lendable(next),
            _ => Next::None,
        };
        (hold, next)
    }

    /// The batch that holds a lane is done with one of its records. The last frees the lane.
    #[inline]
    pub fn release(&mut self, hold: Hold) {
        let id = hold.lane;
        let State::Leased(open) = &mut self.lanes[id].state else {
            unreachable!("a lane stays leased until its batch has answered");
        };
        *open -= 1;
        self.tally.leased -= 1;
        self.tally.leased_bytes -= hold.cost as usize;
        self.tally.leased_trouble_bytes -= hold.trouble_cost as usize;
        if *open == 0 {
            self.tally.leased_lanes -= 1;
            self.schedule(id);
        }
    }

    /// Marks a record, then carries out the marks at the front of its lane.
    #[inline]
    pub fn mark(&mut self, now: Instant, id: SlotId, mark: Mark) {
        let slot = &mut self.slots[id];
        slot.mark = mark;
        let lane = slot.lane;
        self.advance(now, lane);
    }

    /// Gives back the memory of a peak that has passed.
    pub fn trim(&mut self) {
        self.slots.trim();
        self.lanes.trim();
        self.ready.trim();
        let hash = |&id: &LaneId| {
            self.lanes[id]
                .key
                .map_or(0, |key| self.hasher.hash_one(key))
        };
        self.by_key.shrink_to(2 * self.by_key.len(), hash);
    }

    #[inline]
    fn open_lane(&mut self, key: Option<KeyHash>, offset: i64) -> LaneId {
        if self.tally.heads == 0 || offset < self.floor.offset {
            self.floor.offset = offset;
        }
        let id = self.lanes.insert(Lane {
            key,
            first: None,
            last: None,
            missing: None,
            tail: None,
            len: 0,
            pinned: 0,
            bytes: 0,
            class: Class::Moving,
            state: State::AwaitingBytes,
            claim: Claim::None,
        });
        if let Some(key) = key {
            let hash = |&id: &LaneId| self.lanes[id].key.map_or(0, |it| self.hasher.hash_one(it));
            (self.by_key).insert_unique(self.hasher.hash_one(key), id, hash);
        }
        id
    }

    #[inline]
    fn push_slot(
        &mut self,
        id: LaneId,
        offset: i64,
        record: Option<(Record, Sifted)>,
        read_at: u32,
    ) -> SlotId {
        let (record, sifted) = record.unzip();
        let slot = Slot {
            record,
            sifted: sifted.unwrap_or_default(),
            offset,
            lane: id,
            next: None,
            attempts: 0,
            read_at,
            batch_limit: u32::MAX,
            mark: Mark::None,
            trouble: None,
        };
        let (cost, is_missing) = (slot.cost(), slot.record.is_none());
        let (slot, lane) = (self.slots.insert(slot), &mut self.lanes[id]);
        match lane.last.replace(slot) {
            Some(last) => self.slots[last].next = Some(slot),
            None => lane.first = Some(slot),
        }
        let heads = lane.heads();
        lane.len += 1;
        lane.recharge(0, cost, &mut self.tally);
        self.tally.heads += lane.heads() - heads;
        self.tally.slots += 1;
        if is_missing {
            lane.missing.get_or_insert(slot);
            self.tally.missing += 1;
        }
        slot
    }

    #[inline]
    fn advance(&mut self, now: Instant, id: LaneId) {
        while let Some(first) = self.lanes[id].first {
            match self.slots[first].mark {
                Mark::Done => self.settle(now, id, first),
                Mark::DeadLetter => {
                    self.queue_letter(first);
                    break;
                }
                Mark::None | Mark::Outputs => break,
            }
        }
        match self.lanes[id].state {
            State::Ready | State::Leased(_) => self.review_claim(id),
            _ => self.schedule(id),
        }
    }

    #[inline]
    fn settle(&mut self, now: Instant, id: LaneId, first: SlotId) {
        if self.lanes[id].missing == Some(first) {
            self.withdraw_claim(id);
            self.lanes[id].missing = self.next_missing(first);
        }
        let (slot, lane) = (self.slots.remove(first), &mut self.lanes[id]);
        let (heads, cost) = (lane.heads(), slot.cost());
        (lane.first, lane.last) = (slot.next, slot.next.and(lane.last));
        (lane.len, lane.pinned) = (lane.len - 1, lane.pinned.saturating_sub(1));
        lane.recharge(cost, 0, &mut self.tally);
        self.tally.heads -= heads - lane.heads();
        self.tally.slots -= 1;
        self.tally.missing -= usize::from(slot.record.is_none());
        self.settled_end = self.settled_end.max(slot.offset + 1);
        self.floor.may_have_risen |= slot.offset <= self.floor.offset;
        self.floor.settled_since += 1;
        self.news.freed_bytes += cost;
        self.news.has_settled = true;
        if let Some(at) = slot.retry_at() {
            self.delays.remove(&(at, first));
        }
        if let Some(tail) = &mut lane.tail {
            tail.anchor = tail.anchor.max(slot.offset);
            if slot.history().has_gone_back() {
                self.gather(now, id);
            }
        }
    }

    /// Decides the state of a lane that is neither leased nor among the ready ones.
    #[inline]
    fn schedule(&mut self, id: LaneId) {
        let lane = &mut self.lanes[id];
        lane.state = match lane.first.map(|first| &self.slots[first]) {
            None if lane.tail.is_none() => return self.close_lane(id),
            Some(first) if first.is_lendable() => {
                self.ready.push((first.offset, id), lane.is_lagging(first));
                State::Ready
            }
            Some(first) if first.record.is_some() || first.retry_at().is_some() => State::Waiting,
            _ => State::AwaitingBytes,
        };
        match (lane.state, lane.class) {
            (State::Waiting, _) => lane.reclassify(Class::Waiting, &mut self.tally),
            (_, Class::Waiting) => lane.reclassify(Class::Moving, &mut self.tally),
            _ => {}
        }
        self.review_claim(id);
    }

    #[inline]
    fn close_lane(&mut self, id: LaneId) {
        if let Some(key) = self.lanes.remove(id).key
            && let Ok(entry) = (self.by_key).find_entry(self.hasher.hash_one(key), |&it| it == id)
        {
            entry.remove();
        }
    }

    pub fn slots_from(&self, first: Option<SlotId>) -> impl Iterator<Item = (SlotId, &Slot)> {
        let at = |id: SlotId| (id, &self.slots[id]);
        std::iter::successors(first.map(at), move |(_, slot)| slot.next.map(at))
    }

    /// The next slot after this one that lacks its bytes and still needs them.
    fn next_missing(&self, id: SlotId) -> Option<SlotId> {
        let mut later = self.slots_from(self.slots[id].next);
        later.find_map(|(id, slot)| (slot.record.is_none()).then_some(id))
    }
}
