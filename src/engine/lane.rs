//! Lanes: the records that keep their order. Only a lane's first record can settle.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::num::NonZeroU64;
use std::time::Instant;

use hashbrown::HashTable;

use super::buffer::{Buffer, Mark, NIL};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LaneState {
    /// Among its partition's ready lanes. A late answer may have changed its first record since,
    /// so lending looks again.
    Ready,
    /// Held by one batch, which has this many of its records still to answer.
    Leased(u32),
    /// Its first record waits for a retry delay or for its dead-letter write.
    Waiting,
}

pub(super) struct Lane {
    pub partition: u32,
    /// `None` for a record that is a lane by itself. Two keys of a partition with one hash share a
    /// lane, which costs parallelism and nothing else.
    pub hash: Option<NonZeroU64>,
    pub head: u32,
    pub tail: u32,
    pub len: u32,
    pub state: LaneState,
}

impl Lane {
    /// Takes this lane, which is at `index`, out of the table of lanes by key.
    #[inline]
    pub fn unlist(&self, index: u32, lanes_by_key: &mut HashTable<u32>) {
        if let Some(hash) = self.hash
            && let Ok(entry) = lanes_by_key.find_entry(hash.get(), |&listed| listed == index)
        {
            entry.remove();
        }
    }
}

impl Buffer {
    /// Puts a new slot at the end of its key's lane, or in a lane of its own.
    #[inline]
    pub fn join_lane(&mut self, index: u32, hash: Option<NonZeroU64>) {
        let slot = &mut self.slots[index as usize];
        let vacant = self.lanes.vacant_key() as u32;
        let lane = hash.map_or(vacant, |key| {
            let listed = |index: &u32| &self.lanes[*index as usize];
            let entry = self.lanes_by_key.entry(
                key.get(),
                |index| (listed(index).hash, listed(index).partition) == (hash, slot.partition),
                |index| listed(index).hash.map_or(0, NonZeroU64::get),
            );
            *entry.or_insert(vacant).get()
        });
        slot.lane = lane;
        if lane == vacant {
            self.partitions[slot.partition as usize]
                .ready
                .push(slot.offset, lane);
            self.lanes.insert(Lane {
                partition: slot.partition,
                hash,
                head: index,
                tail: index,
                len: 1,
                state: LaneState::Ready,
            });
            return;
        }
        let lane = &mut self.lanes[lane as usize];
        match lane.head {
            NIL => lane.head = index,
            _ => self.slots[lane.tail as usize].next_in_lane = index,
        }
        lane.tail = index;
        lane.len += 1;
    }

    pub fn is_first_in_lane(&self, slot: u32) -> bool {
        self.lanes[self.slots[slot as usize].lane as usize].head == slot
    }

    /// Marks a record, then carries out the marks at the front of its lane.
    #[inline]
    pub fn mark(&mut self, now: Instant, slot: u32, mark: Mark) {
        let slot = &mut self.slots[slot as usize];
        slot.mark = mark;
        let index = slot.lane;
        loop {
            let lane = &mut self.lanes[index as usize];
            let head = lane.head;
            match self
                .slots
                .get(head as usize)
                .map(|slot| (slot.mark, slot.next_in_lane))
            {
                Some((Mark::Acked, next)) => {
                    lane.head = next;
                    lane.len -= 1;
                    self.settle(now, head);
                }
                Some((Mark::DeadLetter, _)) => break self.queue_letter(head),
                Some((Mark::None, _)) | None => break,
            }
        }
        if self.lanes[index as usize].state == LaneState::Waiting {
            self.schedule(index);
        }
    }

    /// Notes that the batch holding a lane is done with one of its records; the last frees the lane.
    #[inline]
    pub fn release(&mut self, index: u32) {
        let lane = &mut self.lanes[index as usize];
        let LaneState::Leased(open) = &mut lane.state else {
            unreachable!("a lane stays leased until its batch has answered");
        };
        *open -= 1;
        let partition = &mut self.partitions[lane.partition as usize];
        partition.leased -= 1;
        self.wakeups.member |= partition.draining && partition.leased == 0;
        if *open == 0 {
            self.leased_lanes -= 1;
            self.schedule(index);
        }
    }

    /// Decides the state of a lane that is neither leased nor among the ready ones.
    #[inline]
    pub fn schedule(&mut self, index: u32) {
        let lane = &mut self.lanes[index as usize];
        match self.slots.get(lane.head as usize) {
            None => self
                .lanes
                .remove(index as usize)
                .unlist(index, &mut self.lanes_by_key),
            Some(head) if head.is_lendable() => {
                lane.state = LaneState::Ready;
                let partition = lane.partition;
                self.partitions[partition as usize]
                    .ready
                    .push(head.offset, index);
                self.offer(partition);
            }
            Some(_) => lane.state = LaneState::Waiting,
        }
    }
}

/// A partition's ready lanes, by the offset of their first record.
///
/// Most arrive in order and pass through a queue; only those that come back pay for the heap.
#[derive(Default)]
pub(super) struct ReadyLanes {
    in_order: VecDeque<(i64, u32)>,
    returned: BinaryHeap<Reverse<(i64, u32)>>,
}

impl ReadyLanes {
    /// What an empty partition keeps, so that many partitions do not each keep their peak.
    const IDLE_CAPACITY: usize = 64;

    #[inline]
    pub fn push(&mut self, offset: i64, lane: u32) {
        if self.in_order.back().is_none_or(|&(last, _)| last < offset) {
            self.in_order.push_back((offset, lane));
        } else {
            self.returned.push(Reverse((offset, lane)));
        }
    }

    #[inline]
    pub fn peek(&self) -> Option<i64> {
        let in_order = self.in_order.front().map(|&(offset, _)| offset);
        match self.returned.peek() {
            None => in_order,
            Some(&Reverse((offset, _))) => Some(in_order.map_or(offset, |other| other.min(offset))),
        }
    }

    #[inline]
    pub fn pop(&mut self) -> Option<(i64, u32)> {
        let oldest = self.peek()?;
        let popped = (self
            .in_order
            .pop_front_if(|&mut (offset, _)| offset == oldest))
        .or_else(|| self.returned.pop().map(|Reverse(lane)| lane));
        if self.len() == 0 {
            self.in_order.shrink_to(Self::IDLE_CAPACITY);
            self.returned.shrink_to(Self::IDLE_CAPACITY);
        }
        popped
    }

    pub fn len(&self) -> usize {
        self.in_order.len() + self.returned.len()
    }

    /// Each lane with its offset, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (i64, u32)> {
        self.in_order
            .iter()
            .copied()
            .chain(self.returned.iter().map(|&Reverse(lane)| lane))
    }
}
