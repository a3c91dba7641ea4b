//! The unsettled records of every owned partition.
//!
//! Records and lanes live in pools that all partitions share, so memory follows the buffer and not
//! the number of partitions times their peaks.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::BuildHasher;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Instant;

use slab::Slab;

use super::dead_letter::Budget;
use super::flow::Demand;
use super::lane::Lane;
use super::partition::Partition;
use super::pool::Pool;
use super::read::ReadId;
use super::retry::Trouble;
use super::snapshot::TopicCounts;
use super::{Ordering, Settings, Wakeups};
use crate::record::{PartitionId, Position, Record};

/// What a held record costs beyond its bytes: its slot, its lane and their indexes.
pub(super) const RECORD_OVERHEAD_BYTES: usize = 176;

/// The end of a linked list of slots.
pub(super) const NIL: u32 = u32::MAX;

/// A record as the consumer read it.
pub struct Fetched {
    pub position: Position,
    pub record: Record,
}

impl Fetched {
    /// What it will take of the buffer.
    pub fn cost(&self) -> usize {
        self.record.size() + RECORD_OVERHEAD_BYTES
    }
}

/// One unbroken tenure of a partition. Slab indexes are reused; serials are not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Ownership {
    pub index: u32,
    pub serial: u32,
}

/// Names one record of one ownership. It goes dead when the record settles or the ownership ends.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub(super) ownership: Ownership,
    pub(super) slot: u32,
    pub(super) offset: i64,
}

/// What will become of a record once it is first in its lane.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mark {
    None,
    Acked,
    DeadLetter,
}

/// An unsettled record, linked into its partition's list and its lane, both in offset order.
pub(super) struct Slot {
    pub record: Record,
    pub offset: i64,
    pub partition: u32,
    pub lane: u32,
    pub previous: u32,
    pub next: u32,
    pub next_in_lane: u32,
    pub attempts: u32,
    /// When it was read, in tenths of a second since the engine began.
    pub read_at: u32,
    pub mark: Mark,
    /// Some record between this one and the next unsettled one has settled.
    pub settled_after: bool,
    pub trouble: Option<Box<Trouble>>,
}

impl Slot {
    pub fn cost(&self) -> usize {
        self.record.size() + RECORD_OVERHEAD_BYTES
    }

    pub fn retry_at(&self) -> Option<Instant> {
        self.trouble.as_ref()?.retry_at
    }

    pub fn is_lendable(&self) -> bool {
        self.mark == Mark::None && self.retry_at().is_none()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Lease(u64),
    Retry(u32),
}

pub(super) struct Buffer {
    pub settings: Settings,
    pub began: Instant,
    pub partitions: Slab<Partition>,
    pub owned: BTreeMap<PartitionId, u32>,
    pub next_serial: u32,
    /// A read has begun or ended since the reader was last told.
    pub have_reads_changed: bool,
    pub slots: Pool<Slot>,
    pub lanes: Pool<Lane>,
    /// Holds only indexes, so that it stays in the processor's cache.
    pub lanes_by_key: hashbrown::HashTable<u32>,
    /// Partitions that may have something to lend, in the order of their turns.
    pub ring: VecDeque<u32>,
    pub leased_lanes: usize,
    pub timers: BTreeSet<(Instant, Timer)>,
    /// The time that the timer's driver was last told to wake at.
    pub timer_armed: Option<Instant>,
    pub letters: VecDeque<Ticket>,
    pub budget: Budget,
    /// The most characters that the broker is believed to take as commit metadata.
    pub metadata_limit: usize,
    pub demand: Demand,
    pub topics: Vec<(Arc<str>, TopicCounts)>,
    pub jitter: fastrand::Rng,
    pub wakeups: Wakeups,
}

impl Buffer {
    pub fn new(settings: Settings, now: Instant) -> Self {
        Self {
            began: now,
            partitions: Slab::new(),
            owned: BTreeMap::new(),
            next_serial: 0,
            have_reads_changed: false,
            slots: Pool::new(),
            lanes: Pool::new(),
            lanes_by_key: Default::default(),
            ring: VecDeque::new(),
            leased_lanes: 0,
            timers: BTreeSet::new(),
            timer_armed: None,
            letters: VecDeque::new(),
            budget: Budget::new(settings.dead_letter.map_or(0, |limits| limits.burst), now),
            metadata_limit: super::metadata::DEFAULT_LIMIT,
            demand: Demand::default(),
            topics: Vec::new(),
            jitter: fastrand::Rng::with_seed(settings.seed),
            wakeups: Wakeups::default(),
            settings,
        }
    }

    pub fn partition(&self, id: &PartitionId) -> Option<&Partition> {
        self.owned
            .get(id)
            .map(|&index| &self.partitions[index as usize])
    }

    pub fn partition_mut(&mut self, id: &PartitionId) -> Option<&mut Partition> {
        let index = *self.owned.get(id)?;
        Some(&mut self.partitions[index as usize])
    }

    pub fn next_read(&mut self) -> ReadId {
        self.note_reads_changed();
        self.next_serial += 1;
        ReadId(self.next_serial)
    }

    pub fn note_reads_changed(&mut self) {
        (self.have_reads_changed, self.wakeups.reader) = (true, true);
    }

    /// The partition, while that ownership lasts.
    pub fn owner(&mut self, ownership: Ownership) -> Option<&mut Partition> {
        self.partitions
            .get_mut(ownership.index as usize)
            .filter(|p| p.ownership == ownership)
    }

    pub fn owns(&self, ownership: Ownership) -> bool {
        self.partitions
            .get(ownership.index as usize)
            .is_some_and(|p| p.ownership == ownership)
    }

    /// Whether the ticket's record is still unsettled. The caller has checked the ownership.
    pub fn holds(&self, ticket: Ticket) -> bool {
        self.slots.get(ticket.slot as usize).is_some_and(|slot| {
            slot.offset == ticket.offset && slot.partition == ticket.ownership.index
        })
    }

    pub fn is_live(&self, ticket: Ticket) -> bool {
        self.owns(ticket.ownership) && self.holds(ticket)
    }

    pub fn ticket(&self, index: u32) -> Ticket {
        let slot = &self.slots[index as usize];
        let ownership = self.partitions[slot.partition as usize].ownership;
        Ticket {
            ownership,
            slot: index,
            offset: slot.offset,
        }
    }

    /// A partition's unsettled records, in offset order.
    pub fn unsettled(&self, partition: &Partition) -> impl Iterator<Item = (u32, &Slot)> {
        let at = |index: u32| self.slots.get(index as usize).map(|slot| (index, slot));
        std::iter::successors(at(partition.head), move |(_, slot)| at(slot.next))
    }

    pub fn counts(&mut self, partition: u32) -> &mut TopicCounts {
        &mut self.topics[self.partitions[partition as usize].topic].1
    }

    pub fn set_timer(&mut self, at: Instant, timer: Timer) {
        self.timers.insert((at, timer));
        if self.timer_armed.is_none_or(|armed| at < armed) {
            self.timer_armed = Some(at);
            self.wakeups.timer = true;
        }
    }

    pub fn tenths_since_start(&self, now: Instant) -> u32 {
        (now.saturating_duration_since(self.began).as_millis() / 100) as u32
    }

    /// Takes in the next record of a partition.
    pub fn hold(&mut self, now: Instant, read_at: u32, index: u32, offset: i64, record: Record) {
        let partition = &mut self.partitions[index as usize];
        let was_settled = partition.pass_inherited(offset);
        if partition.head == NIL {
            partition.progressed_at = now;
            if was_settled || partition.position != Some(offset) {
                partition.dirty_since.get_or_insert(now);
            }
        }
        partition.position = Some(offset + 1);
        if was_settled {
            if let Some(tail) = self.slots.get_mut(partition.tail as usize) {
                partition.note_settled_after(tail);
            }
            return;
        }

        let key = match self.settings.ordering {
            Ordering::Key => record.parts().key,
            Ordering::Partition => Some(&[][..]),
            Ordering::None => None,
        };
        let hasher = foldhash::quality::FixedState::with_seed(self.settings.seed);
        let hash = key
            .map(|key| NonZeroU64::new(hasher.hash_one((index, key))).unwrap_or(NonZeroU64::MIN));
        let slot = Slot {
            record,
            offset,
            partition: index,
            lane: NIL,
            previous: partition.tail,
            next: NIL,
            next_in_lane: NIL,
            attempts: 0,
            read_at,
            mark: Mark::None,
            settled_after: false,
            trouble: None,
        };
        partition.held += 1;
        partition.held_bytes += slot.cost();
        partition.unlent_bytes += slot.cost();
        let slot = self.slots.insert(slot) as u32;
        match self.slots.get_mut(partition.tail as usize) {
            Some(tail) => tail.next = slot,
            None => partition.head = slot,
        }
        partition.tail = slot;
        self.join_lane(slot, hash);
    }

    /// Forgets a record that has settled. Its lane has already let go of it.
    pub fn settle(&mut self, now: Instant, index: u32) {
        let slot = self.slots.remove(index as usize);
        if let Some(at) = slot.retry_at() {
            self.timers.remove(&(at, Timer::Retry(index)));
        }
        let partition = &mut self.partitions[slot.partition as usize];
        partition.ranges -= usize::from(slot.settled_after);
        match self.slots.get_mut(slot.previous as usize) {
            Some(previous) => {
                previous.next = slot.next;
                partition.note_settled_after(previous);
            }
            None => partition.head = slot.next,
        }
        match self.slots.get_mut(slot.next as usize) {
            Some(next) => next.previous = slot.previous,
            None => partition.tail = slot.previous,
        }
        partition.settled_end = partition.settled_end.max(slot.offset + 1);
        partition.held -= 1;
        partition.held_bytes -= slot.cost() + slot.trouble.as_deref().map_or(0, Trouble::cost);
        if slot.attempts == 0 {
            partition.unlent_bytes -= slot.cost();
        }
        partition.withheld -= usize::from(slot.trouble.as_ref().is_some_and(|t| t.withheld));
        partition.progressed_at = now;
        partition.dirty_since.get_or_insert(now);
        self.note_room(slot.cost());
        self.offer(slot.partition);
    }

    /// Gives the partition a turn in the ring if it has something to lend.
    #[inline]
    pub fn offer(&mut self, index: u32) {
        let partition = &mut self.partitions[index as usize];
        if !partition.in_ring && partition.next_ready(self.metadata_limit).is_some() {
            partition.in_ring = true;
            self.ring.push_back(index);
        }
        self.wakeups.receivers |= partition.in_ring;
    }
}
