//! Choosing the records of a batch.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::{Duration, Instant};

use super::gate::Gate;
use super::lease::{Delivery, Outcome};
use super::receipt::Receipt;
use crate::engine::ids::{PartitionIndex, RouteId, SlotId};
use crate::engine::partition::{Partition, Partitions};
use crate::engine::store::Next;
use crate::record::{PartitionId, Record};

/// What a receive asks for.
#[derive(Clone, Copy, Debug)]
pub struct Want {
    pub route: RouteId,
    pub min_records: usize,
    pub max_records: usize,
    pub max_per_lane: usize,
    pub max_bytes: usize,
    pub lease: Duration,
    /// A push waits while the app is down.
    pub is_push: bool,
    /// Its wait is over, so fewer than `min_records` will do.
    pub is_overdue: bool,
}

/// The records of one reply or one push.
pub struct Batch {
    pub route: RouteId,
    pub receipt: Receipt,
    pub lease: Duration,
    pub records: Vec<Lent>,
    /// The partitions of `records`, in order: each, and how many records in a row are from it.
    pub partitions: Vec<(PartitionId, usize)>,
    pub bytes: usize,
    /// Why it has fewer than `min_records`, unless there just were no more.
    pub shortage: Option<Shortage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    MaxBytes,
    MaxPerLane,
    MaxRate,
    Buffer,
}

impl Shortage {
    pub fn name(self) -> &'static str {
        match self {
            Self::MaxBytes => "max_bytes",
            Self::MaxPerLane => "max_per_lane",
            Self::MaxRate => "max_rate",
            Self::Buffer => "buffer",
        }
    }
}

pub struct Lent {
    pub record: Record,
    pub offset: i64,
    pub attempt: u32,
    pub failures: u32,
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

/// Whether the ready lanes hold `min_records`.
fn has_ready(partitions: &Partitions, want: &Want) -> bool {
    let lending = || {
        partitions
            .turns(want.route)
            .filter(|partition| partition.has_ready())
    };
    let held: usize = lending().map(Partition::held).sum();
    if held.min(
        partitions
            .ready_lanes(want.route)
            .saturating_mul(want.max_per_lane),
    ) < want.min_records
    {
        return false;
    }
    let mut records = 0;
    let mut lengths = lending().flat_map(|partition| partition.lanes.ready_lengths());
    lengths.any(|length| {
        records += want.max_per_lane.min(length);
        records >= want.min_records
    })
}

/// A batch being filled.
pub struct Lending<'a> {
    now: Instant,
    want: &'a Want,
    gate: &'a mut Gate,
    /// Falls when the batch takes a record of a batch that failed whole.
    max_records: usize,
    lanes_left: usize,
    is_full: bool,
    shortage: Option<Shortage>,
    bytes: usize,
    deliveries: Vec<Delivery>,
    /// Each visit to a partition, and how many records it gave.
    visits: Vec<(PartitionIndex, usize)>,
}

/// A partition that the batch draws on.
struct Source {
    index: PartitionIndex,
    /// The next record of each run that the batch has begun.
    runs: BinaryHeap<Reverse<NextInRun>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct NextInRun {
    offset: i64,
    slot: SlotId,
    /// The delivery that it would follow.
    after: u32,
}

impl<'a> Lending<'a> {
    /// It takes at most `lanes` lanes.
    pub fn new(now: Instant, want: &'a Want, gate: &'a mut Gate, lanes: usize) -> Self {
        Self {
            now,
            want,
            gate,
            shortage: None,
            max_records: want.max_records,
            lanes_left: lanes,
            is_full: false,
            bytes: 0,
            deliveries: Vec::new(),
            visits: Vec::new(),
        }
    }

    /// It ended at one of the receive's limits, and not for lack of records.
    pub fn is_full(&self) -> bool {
        self.is_full
    }

    pub fn visited(&self) -> Vec<PartitionIndex> {
        self.visits.iter().map(|&(index, _)| index).collect()
    }

    /// Takes equal parts from the partitions in turn, then more from those that have more.
    pub fn fill(&mut self, partitions: &mut Partitions) {
        let route = self.want.route;
        let held: usize = partitions.turns(route).map(Partition::held).sum();
        let runs = partitions
            .ready_lanes(route)
            .saturating_mul(self.want.max_per_lane);
        self.deliveries
            .reserve(self.max_records.min(runs).min(held));

        let mut unvisited = partitions.turns(route).len();
        let mut again: VecDeque<Source> = VecDeque::new();
        let mut left_in_round = unvisited;
        while !self.is_full {
            // With no lanes left the unvisited could give nothing, so they stay at the front.
            if left_in_round == 0 || (unvisited > 0 && self.lanes_left == 0) {
                (unvisited, left_in_round) = (0, again.len());
            }
            let is_first_visit = unvisited > 0;
            let mut source = if is_first_visit {
                unvisited -= 1;
                Source::new(partitions.begin_turn(route).expect("counted above"))
            } else if let Some(source) = again.pop_front() {
                source
            } else {
                break;
            };
            let part = (self.max_records - self.deliveries.len()).div_ceil(left_in_round);
            left_in_round -= 1;
            let partition = &mut partitions[source.index];
            if is_first_visit {
                partition.lanes.begin_batch();
            }
            let allowed = partition.deaths.allowance() * usize::from(partition.may_lend());
            let taken = self.visit(partition, &mut source, part.min(allowed));
            if is_first_visit {
                // One whose next record did not fit begins the next batch.
                partitions.end_turn(source.index, taken > 0 || !self.is_full);
            }
            if taken == part && !self.is_full {
                again.push_back(source);
            }
        }
    }

    /// Takes the partition's next lendable record, and nothing else.
    pub fn take_one(&mut self, partition: &mut Partition) {
        self.visit(partition, &mut Source::new(partition.ownership.index), 1);
        self.is_full = true;
    }

    /// The partition's next lendable record, out of the ready ones. See `Lanes::pop_ready`.
    #[inline]
    pub fn pop_lendable(&mut self, partition: &mut Partition) -> Option<SlotId> {
        let first = partition.lanes.pop_ready()?;
        (self.gate.lets_lead(self.now, partition, first)).then_some(first)
    }

    /// Whether `min_records` can be lent. Lanes that turn out to be held up begin to wait.
    pub fn has_enough(&mut self, partitions: &mut Partitions) -> bool {
        if !self.gate.is_open() && has_ready(partitions, self.want) {
            for partition in partitions
                .iter_mut()
                .filter(|it| it.route == self.want.route)
            {
                self.gate.sweep(self.now, partition);
                self.visits.push((partition.ownership.index, 0));
            }
        }
        has_ready(partitions, self.want)
    }

    /// `None` if it is empty.
    pub fn finish(
        self,
        receipt: Receipt,
        partitions: &Partitions,
    ) -> Option<(Batch, Vec<Delivery>)> {
        let mut batch = Batch {
            route: self.want.route,
            receipt,
            lease: self.want.lease,
            shortage: self.shortage,
            records: Vec::with_capacity(self.deliveries.len()),
            partitions: Vec::with_capacity(self.visits.len()),
            bytes: self.bytes,
        };
        for &(index, count) in self.visits.iter().filter(|(_, count)| *count > 0) {
            let (partition, taken) = (&partitions[index], batch.records.len());
            let deliveries = self.deliveries[taken..taken + count].iter();
            let slots = deliveries.map(|delivery| partition.lanes.slot(delivery.ticket.slot));
            // The Kafka thread wrote the records on another core. Plain reads overlap their cache
            // misses, which the atomic increments of cloning cannot.
            let records = slots.clone().filter_map(|slot| slot.record());
            std::hint::black_box(records.map(Record::touch).sum::<usize>());
            batch.records.extend(slots.map(|slot| Lent {
                record: slot.record().expect("lent with its bytes").clone(),
                offset: slot.offset(),
                attempt: slot.attempts(),
                failures: slot.history().failures(),
            }));
            batch.partitions.push((partition.id.clone(), count));
        }
        (!batch.records.is_empty()).then_some((batch, self.deliveries))
    }

    fn visit(&mut self, partition: &mut Partition, source: &mut Source, most: usize) -> usize {
        let before = self.deliveries.len();
        while self.deliveries.len() - before < most && self.take_next(partition, source) {}
        let taken = self.deliveries.len() - before;
        if taken > 0 {
            partition.note_lent(self.now, taken, self.now + self.want.lease);
        }
        self.visits.push((source.index, taken));
        taken
    }

    /// Takes the partition's next lendable record, from a new lane or a run already begun.
    #[inline]
    fn take_next(&mut self, partition: &mut Partition, source: &mut Source) -> bool {
        while !self.is_full {
            let new = partition.lanes.peek_ready().filter(|_| self.lanes_left > 0);
            let run = source.runs.peek().map(|next| next.0.offset);
            if run.is_some_and(|run| new.is_none_or(|new| run < new)) {
                let Reverse(next) = source.runs.pop().expect("peeked above");
                if self.gate.lets_follow(self.now, partition, next.slot)
                    && self.has_room_for(partition, next.slot)
                {
                    self.deliveries[next.after as usize].follower = self.deliveries.len() as u32;
                    self.take(partition, source, next.slot);
                    return true;
                }
            } else if new.is_none() {
                break;
            } else if let Some(first) = self.pop_lendable(partition) {
                if self.has_room_for(partition, first) {
                    self.lanes_left -= 1;
                    self.take(partition, source, first);
                    return true;
                }
                partition.lanes.put_back(first);
            }
        }
        false
    }

    /// The first record always fits, whatever its size. One that does not ends the batch.
    #[inline]
    fn has_room_for(&mut self, partition: &Partition, slot: SlotId) -> bool {
        let slot = partition.lanes.slot(slot);
        let (count, size) = (self.deliveries.len(), slot.record().map_or(0, Record::size));
        let is_too_large = count > 0 && self.bytes + size > self.want.max_bytes;
        if is_too_large {
            self.shortage = Some(Shortage::MaxBytes);
        }
        self.is_full = is_too_large || (count > 0 && count >= slot.batch_limit());
        self.max_records = self.max_records.min(slot.batch_limit());
        self.bytes += if self.is_full { 0 } else { size };
        !self.is_full
    }

    #[inline]
    fn take(&mut self, partition: &mut Partition, source: &mut Source, slot: SlotId) {
        let after = self.deliveries.len() as u32;
        let (hold, next) = partition.lanes.lease(slot, self.want.max_per_lane);
        self.deliveries.push(Delivery {
            ticket: partition.ticket(slot),
            hold,
            follower: 0,
            outcome: Outcome::Open,
        });
        self.is_full = self.deliveries.len() >= self.max_records;
        match next {
            Next::Lendable(slot) => source.runs.push(Reverse(NextInRun {
                offset: partition.lanes.slot(slot).offset(),
                slot,
                after,
            })),
            Next::PastRun => self.shortage = Some(Shortage::MaxPerLane),
            Next::None => {}
        }
    }
}

impl Source {
    fn new(index: PartitionIndex) -> Self {
        let runs = BinaryHeap::new();
        Self { index, runs }
    }
}
