//! Choosing the records of a batch.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::{Duration, Instant};

use super::buffer::{Buffer, Slot, Ticket, Timer};
use super::lane::LaneState;
use super::lease::{Delivery, Outcome};
use super::{Engine, Receipt};
use crate::record::{PartitionId, Record};

/// What a receive asks for.
#[derive(Clone, Copy, Debug)]
pub struct Want {
    pub min_records: usize,
    pub max_records: usize,
    pub max_per_lane: usize,
    pub max_bytes: usize,
    pub lease: Duration,
}

/// The records of one reply or one push.
pub struct Batch {
    pub receipt: Receipt,
    pub records: Vec<Lent>,
    /// The partitions of `records`, in order: each, and how many records in a row are from it.
    pub partitions: Vec<(PartitionId, usize)>,
    pub bytes: usize,
}

pub struct Lent {
    pub record: Record,
    pub offset: i64,
    pub attempt: u32,
}

impl Batch {
    /// Each record with its partition and its own receipt.
    pub fn iter(&self) -> impl Iterator<Item = (&PartitionId, &Lent, Receipt)> {
        let ids = self
            .partitions
            .iter()
            .flat_map(|(id, count)| std::iter::repeat_n(id, *count));
        let records = ids.zip(&self.records).zip(0..);
        records.map(|((id, lent), index)| (id, lent, self.receipt.for_record(index)))
    }
}

impl Engine {
    /// Lends a batch, if enough is ready. `others_waiting` counts the receives that also want one.
    pub fn lend(&mut self, now: Instant, want: &Want, others_waiting: usize) -> Option<Batch> {
        let buffer = &mut self.buffer;
        if want.min_records > 1 && !buffer.demand.full && !buffer.has_ready(want) {
            buffer.note_shortfall(want.max_records, true);
            return None;
        }
        // Each worker's fair share of the lanes, so that one batch does not idle the rest.
        let ready = buffer.ready_lanes();
        let workers = self.leases.open_count() + others_waiting + 1;
        let share = (ready + buffer.leased_lanes).div_ceil(workers);
        let capacity = want
            .max_records
            .min(ready.saturating_mul(want.max_per_lane));
        let capacity = capacity.min(buffer.slots.len());
        let mut lending = Lending {
            want,
            max_records: want.max_records,
            lanes_left: share.max(want.min_records),
            full: false,
            deliveries: Vec::with_capacity(capacity),
            batch: Batch {
                receipt: self.leases.next_receipt(),
                records: Vec::new(),
                partitions: Vec::new(),
                bytes: 0,
            },
            buffer,
        };
        lending.fill();

        let Lending {
            mut batch,
            deliveries,
            full,
            ..
        } = lending;
        batch.records = buffer.share_records(&deliveries);
        let shortfall = if full { 0 } else { want.max_records };
        buffer.note_shortfall(shortfall, batch.records.is_empty());
        if batch.records.is_empty() {
            return None;
        }
        buffer.note_batch(batch.records.len(), batch.bytes);
        let deadline = now + want.lease;
        buffer.set_timer(deadline, Timer::Lease(batch.receipt.lease));
        self.leases.open(deadline, deliveries);
        Some(batch)
    }
}

impl Buffer {
    pub fn ready_lanes(&self) -> usize {
        self.ring
            .iter()
            .map(|&index| self.partitions[index as usize].ready.len())
            .sum()
    }

    fn share_records(&self, deliveries: &[Delivery]) -> Vec<Lent> {
        let slots = deliveries
            .iter()
            .map(|delivery| &self.slots[delivery.ticket.slot as usize]);
        // The Kafka thread wrote the records on another core. Plain reads overlap their cache
        // misses, which the atomic increments of cloning cannot.
        std::hint::black_box(slots.clone().map(|slot| slot.record.touch()).sum::<usize>());
        let lent = |slot: &Slot| Lent {
            record: slot.record.clone(),
            offset: slot.offset,
            attempt: slot.attempts,
        };
        slots.map(lent).collect()
    }

    fn has_ready(&self, want: &Want) -> bool {
        let lanes = self.ready_lanes();
        if self
            .slots
            .len()
            .min(lanes.saturating_mul(want.max_per_lane))
            < want.min_records
        {
            return false;
        }
        let mut records = 0;
        self.ring.iter().any(|&index| {
            let partition = &self.partitions[index as usize];
            let end = partition.lending_end(self.metadata_limit);
            partition
                .ready
                .iter()
                .filter(|&(offset, _)| offset < end)
                .any(|(_, lane)| {
                    records += want
                        .max_per_lane
                        .min(self.lanes[lane as usize].len as usize);
                    records >= want.min_records
                })
        })
    }
}

/// A batch being filled.
struct Lending<'a> {
    buffer: &'a mut Buffer,
    want: &'a Want,
    /// Falls when the batch takes a record of a batch that failed whole.
    max_records: usize,
    lanes_left: usize,
    full: bool,
    batch: Batch,
    deliveries: Vec<Delivery>,
}

/// A partition that the batch draws on.
struct Source {
    partition: u32,
    /// The next record of each run that the batch has begun.
    runs: BinaryHeap<Reverse<NextInRun>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct NextInRun {
    offset: i64,
    slot: u32,
    /// The delivery that it would follow.
    after: u32,
}

impl Lending<'_> {
    /// Takes equal parts from the partitions in turn, then more from those that have more.
    fn fill(&mut self) {
        let mut unvisited = self.buffer.ring.len();
        debug_assert!(unvisited <= self.buffer.partitions.len(), "one turn each");
        let mut again: VecDeque<Source> = VecDeque::new();
        let mut left_in_round = unvisited;
        while !self.full {
            // With no lanes left the unvisited could give nothing, so they stay at the front.
            if left_in_round == 0 || (unvisited > 0 && self.lanes_left == 0) {
                (unvisited, left_in_round) = (0, again.len());
            }
            let first_visit = unvisited > 0;
            let mut source = if first_visit {
                unvisited -= 1;
                let partition = self.buffer.ring.pop_front().expect("counted above");
                Source {
                    partition,
                    runs: BinaryHeap::new(),
                }
            } else if let Some(source) = again.pop_front() {
                source
            } else {
                break;
            };
            let before = self.deliveries.len();
            let part = (self.max_records - before).div_ceil(left_in_round);
            left_in_round -= 1;
            while self.deliveries.len() - before < part && self.take_oldest(&mut source) {}

            let taken = self.deliveries.len() - before;
            let partition = &mut self.buffer.partitions[source.partition as usize];
            if taken > 0 {
                self.batch.partitions.push((partition.id.clone(), taken));
            }
            // It stayed `in_ring` during the visit, so that a lane put back could not queue it twice.
            if first_visit && taken == 0 && self.full {
                // Its next record did not fit, so it begins the next batch.
                self.buffer.ring.push_front(source.partition);
            } else if first_visit {
                partition.in_ring = false;
                self.buffer.offer(source.partition);
            }
            if taken == part && !self.full {
                again.push_back(source);
            }
        }
        // Wake the next receiver only after a success, or two of them would wake each other for ever.
        self.buffer.wakeups.receivers = !self.deliveries.is_empty() && !self.buffer.ring.is_empty();
    }

    /// Takes the partition's oldest lendable record, from a new lane or a run already begun.
    #[inline]
    fn take_oldest(&mut self, source: &mut Source) -> bool {
        while !self.full {
            let partition = &mut self.buffer.partitions[source.partition as usize];
            let end = partition.lending_end(self.buffer.metadata_limit);
            let new = partition
                .ready
                .peek()
                .filter(|_| self.lanes_left > 0)
                .unwrap_or(i64::MAX);
            let run = source.runs.peek().map_or(i64::MAX, |next| next.0.offset);
            if new.min(run) >= end {
                return false;
            }
            if run < new {
                let Reverse(next) = source.runs.pop().expect("peeked above");
                if self.admit(next.slot) {
                    self.deliveries[next.after as usize].follower = self.deliveries.len() as u32;
                    self.take(source, next.slot);
                    return true;
                }
                continue;
            }
            let (offset, lane) = partition.ready.pop().expect("peeked above");
            let head = self.buffer.lanes[lane as usize].head;
            let unchanged = (self.buffer.slots.get(head as usize))
                .is_some_and(|slot| slot.offset == offset && slot.is_lendable());
            if unchanged && self.admit(head) {
                self.buffer.lanes[lane as usize].state = LaneState::Leased(0);
                self.buffer.leased_lanes += 1;
                self.lanes_left -= 1;
                self.take(source, head);
                return true;
            }
            self.buffer.schedule(lane);
        }
        false
    }

    /// Whether the record fits. The first always does, whatever its size; one that does not ends the batch.
    #[inline]
    fn admit(&mut self, slot: u32) -> bool {
        let slot = &self.buffer.slots[slot as usize];
        let limit = slot
            .trouble
            .as_ref()
            .map_or(usize::MAX, |trouble| trouble.batch_limit);
        let count = self.deliveries.len();
        self.full = count > 0
            && (count >= limit || self.batch.bytes + slot.record.size() > self.want.max_bytes);
        self.max_records = self.max_records.min(limit);
        !self.full
    }

    #[inline]
    fn take(&mut self, source: &mut Source, index: u32) {
        let slot = &mut self.buffer.slots[index as usize];
        let partition = &mut self.buffer.partitions[source.partition as usize];
        let newly_lent = if slot.attempts == 0 { slot.cost() } else { 0 };
        partition.unlent_bytes -= newly_lent;
        partition.leased += 1;
        slot.attempts = slot.attempts.saturating_add(1);

        let after = self.deliveries.len() as u32;
        self.deliveries.push(Delivery {
            ticket: Ticket {
                ownership: partition.ownership,
                slot: index,
                offset: slot.offset,
            },
            lane: slot.lane,
            follower: 0,
            outcome: Outcome::Open,
        });
        self.batch.bytes += slot.record.size();
        self.full = self.deliveries.len() >= self.max_records;

        let LaneState::Leased(run) = &mut self.buffer.lanes[slot.lane as usize].state else {
            unreachable!("the batch has claimed the lane");
        };
        *run += 1;
        let next = slot.next_in_lane;
        if (*run as usize) < self.want.max_per_lane
            && let Some(slot) = self.buffer.slots.get(next as usize)
            && slot.is_lendable()
        {
            source.runs.push(Reverse(NextInRun {
                offset: slot.offset,
                slot: next,
                after,
            }));
        }
        self.buffer.note_room(newly_lent);
    }
}
