//! How much the first reader may read, and which partitions it must not fetch.
//!
//! Half of the buffer is a pool for whichever partitions need it. Most of the rest is equal shares,
//! which stuck partitions cannot take from the others. What is left is for those assigned later,
//! and for records that are read again. When the pool runs out, lanes that wait are parked.
//!
//! Not reading costs nothing: librdkafka's queue fills and fetching stops. Pausing a partition
//! throws away what librdkafka holds for it, so it is used only to let another partition through.

mod demand;
mod parking;
mod passes;
mod turns;

use std::time::{Duration, Instant};

pub(super) use self::demand::Demand;
pub(super) use self::passes::Passes;
use self::turns::Turns;
use super::ids::{Index, PartitionIndex};
use super::partition::{Partition, Partitions, Rules};
use super::store::Class;
use crate::record::PartitionId;

/// A partition that settles nothing for this long is stuck.
const STUCK_AFTER: Duration = Duration::from_secs(1);
/// Parking looks at every lane, so a try that frees little is not repeated sooner than this.
const PARKING_REST: Duration = Duration::from_millis(100);
/// A turn lasts this fraction of the buffer.
const TURNS_PER_BUFFER: usize = 4;

/// What a reader should do now.
#[derive(Debug, Default)]
pub struct Flow {
    /// Its reads have changed. They already have the pauses below.
    pub have_reads_changed: bool,
    /// How many bytes to read. The record that crosses it is still taken.
    pub room: usize,
    /// Stop fetching these, after reading as much of what is already fetched as `room` allows.
    pub pause: Vec<PartitionId>,
    pub resume: Vec<PartitionId>,
}

/// How the buffer stands.
#[derive(Clone, Copy)]
pub(super) struct Budget {
    /// What is left for records once the parked ones' bookkeeping is taken off.
    bytes: usize,
    /// Without what records on lease have grown by. They cannot be parked, so a stuck partition's
    /// would otherwise come out of the others' shares.
    held: usize,
    /// Once that bookkeeping fills the buffer, a partition with this much of it reads no further.
    parked_max: usize,
}

impl Budget {
    pub fn of(buffer_bytes: usize, partitions: &Partitions) -> Self {
        let parked: usize = partitions.iter().map(Partition::parked_bytes).sum();
        let (left, least) = (buffer_bytes.saturating_sub(parked), buffer_bytes / 8);
        let held = |p: &Partition| {
            p.held_bytes()
                .saturating_sub(p.lanes.tally().leased_trouble_bytes)
        };
        Self {
            bytes: left.max(least),
            held: partitions.iter().map(held).sum(),
            parked_max: match left > least {
                true => usize::MAX,
                false => (buffer_bytes - least) / partitions.len().max(1),
            },
        }
    }

    fn free(self) -> usize {
        self.bytes.saturating_sub(self.held)
    }

    fn pool(self) -> usize {
        self.bytes / 2
    }

    fn share(self, partitions: &Partitions) -> usize {
        self.pool() * 3 / 4 / partitions.len().max(1)
    }

    /// For records that are read again.
    fn refill_pool(self) -> usize {
        self.bytes / 4
    }

    /// What each parked lane may hold while it moves.
    fn lane_bytes(self, partitions: &Partitions) -> usize {
        let tails: usize = partitions.iter().map(|p| p.lanes.tally().tails).sum();
        (self.refill_pool() / (tails + 2)).max(1)
    }
}

pub(super) struct FirstReads {
    /// By partition index.
    fetching: Vec<Fetching>,
    turns: Turns,
    have_reads_changed: bool,
    park_at: Instant,
}

/// One partition's part in flow control.
#[derive(Clone, Copy, Default)]
struct Fetching {
    /// As the reader was last told.
    is_paused: bool,
    /// Stuck above its share with the pool used up, or with too many parked records.
    is_crowding: bool,
}

impl FirstReads {
    pub fn new(now: Instant) -> Self {
        Self {
            fetching: Vec::new(),
            turns: Turns::new(now),
            have_reads_changed: false,
            park_at: now,
        }
    }

    /// The partition has a new read, which is not paused.
    pub fn note_assigned(&mut self, index: PartitionIndex) {
        let len = self.fetching.len().max(index.to_usize() + 1);
        self.fetching.resize(len, Fetching::default());
        self.fetching[index.to_usize()] = Fetching::default();
        self.turns.note_assigned(index);
    }

    /// The read of an ownership that has ended goes on for the next.
    pub fn keep_pause(&mut self, index: PartitionIndex, is_paused: bool) {
        self.fetching[index.to_usize()].is_paused = is_paused;
    }

    pub fn note_reads_changed(&mut self) {
        self.have_reads_changed = true;
    }

    pub fn note_read(&mut self, now: Instant, index: PartitionIndex, bytes: usize) {
        self.turns.note_read(now, index, bytes);
    }

    pub fn is_paused(&self, partition: &Partition) -> bool {
        self.of(partition).is_paused
    }

    pub fn is_crowding(&self, partition: &Partition) -> bool {
        self.of(partition).is_crowding
    }

    /// Parks lanes if their bytes are wanted for other records. True if it tried.
    pub fn make_room(
        &mut self,
        now: Instant,
        budget: Budget,
        demand: &Demand,
        partitions: &mut Partitions,
        rules: &Rules,
    ) -> bool {
        let is_short = pooled(budget, partitions) >= budget.pool() * 7 / 8
            || budget.free() <= budget.bytes / 8
            || self.fetching.iter().any(|it| it.is_crowding);
        let is_wanted = |p: &Partition| {
            let has_records = p.reading.is_behind() || p.lanes.claim_from(i64::MIN).is_some();
            has_records && !p.is_paused() && !p.is_draining()
        };
        if now < self.park_at || !is_short || !partitions.iter().any(is_wanted) {
            return false;
        }
        let is_app_short = demand.is_short(now);
        let (freed, has_new_reads) = parking::park(now, budget, is_app_short, partitions, rules);
        self.have_reads_changed |= has_new_reads;
        if freed < budget.pool() / 8 {
            self.park_at = now + PARKING_REST;
        }
        true
    }

    /// The reader has no room, so a partition that is not fed is not to blame.
    pub fn note_no_room(&mut self, now: Instant) {
        self.turns.note_no_room(now);
    }

    /// `round_trip` is how long the broker takes over a fetch.
    pub fn poll(
        &mut self,
        (now, round_trip): (Instant, Duration),
        budget: Budget,
        demand: &mut Demand,
        partitions: &Partitions,
        rules: &Rules,
    ) -> Flow {
        let room = self.share_out(now, budget, demand, partitions, rules);
        // An app that is short of lanes needs the other partitions sooner than it needs thrift.
        let turn_bytes = match demand.wanted() {
            0 => budget.bytes / TURNS_PER_BUFFER,
            _ => 1,
        };
        let fetching = &self.fetching;
        let is_held_back =
            |p: &Partition| is_idle(p, rules) || fetching[p.ownership.index.to_usize()].is_crowding;
        (self.turns).update((now, round_trip), turn_bytes, partitions, is_held_back);

        let mut flow = Flow {
            have_reads_changed: std::mem::take(&mut self.have_reads_changed),
            ..Flow::default()
        };
        let (mut is_any_blocked, mut is_any_readable, mut unlent) = (false, false, 0);
        for p in partitions.iter() {
            let fetching = &mut self.fetching[p.ownership.index.to_usize()];
            let is_held_back = is_idle(p, rules) || fetching.is_crowding;
            let is_paused = is_held_back || self.turns.is_resting(p);
            match (
                std::mem::replace(&mut fetching.is_paused, is_paused),
                is_paused,
            ) {
                (false, true) => flow.pause.push(p.id.clone()),
                (true, false) => flow.resume.push(p.id.clone()),
                _ => {}
            }
            let is_full = p.full_for(now).is_some() || p.deaths.is_wary();
            is_any_blocked |= fetching.is_crowding || (is_full && p.has_ready());
            is_any_readable |= p.reading.is_behind() && !is_held_back && !is_full;
            if !is_held_back && p.stuck_for(now) < STUCK_AFTER {
                let tally = p.lanes.tally();
                let moving = tally.bytes_of(Class::Moving) + p.queued_bytes();
                unlent += moving.saturating_sub(tally.leased_bytes);
            }
        }
        flow.room = match flow.pause.is_empty() {
            true => room.min(demand.read_ahead(budget.bytes, unlent, partitions.ready_lanes())),
            false => room,
        };
        let is_full = room == 0 || (is_any_blocked && !is_any_readable);
        demand.note_flow(is_full, flow.room == 0 || is_any_blocked);
        flow
    }

    /// Decides which partitions are crowding the rest, and returns the room left in the pool.
    fn share_out(
        &mut self,
        now: Instant,
        budget: Budget,
        demand: &Demand,
        partitions: &Partitions,
        rules: &Rules,
    ) -> usize {
        let (pool, share) = (budget.pool(), budget.share(partitions));
        let pooled = pooled(budget, partitions);
        let is_one_waiting = partitions.iter().any(|p| {
            let is_held_back = is_idle(p, rules) || self.is_crowding(p);
            first_read_bytes(p) <= share && p.reading.is_behind() && !is_held_back
        });
        let is_starved = demand.is_starved() && partitions.ready_lanes() == 0;
        let mut is_blocked = false;
        for p in partitions.iter() {
            let is_crowding = &mut self.fetching[p.ownership.index.to_usize()].is_crowding;
            if p.parked_bytes() >= budget.parked_max {
                *is_crowding = true;
            } else if first_read_bytes(p) <= share / 2 || pooled <= pool / 2 {
                *is_crowding = false;
            } else if first_read_bytes(p) > share && pooled >= pool {
                *is_crowding |= is_one_waiting && (is_starved || p.stuck_for(now) >= STUCK_AFTER);
                is_blocked |= !*is_crowding && !is_idle(p, rules);
            }
        }
        // Past the pool, small steps: whatever is read may all belong to a stuck partition.
        let step = pool.saturating_sub(pooled).max(share / 8).max(1);
        if is_blocked {
            0
        } else {
            budget.free().min(step)
        }
    }

    fn of(&self, partition: &Partition) -> Fetching {
        self.fetching[partition.ownership.index.to_usize()]
    }
}

/// Whether the partition has no use for more records, whatever the room.
fn is_idle(partition: &Partition, rules: &Rules) -> bool {
    partition.is_paused() || partition.is_draining() || partition.is_sated(rules.ordering)
}

fn first_read_bytes(partition: &Partition) -> usize {
    partition.held_bytes() - partition.lanes.tally().bytes_of(Class::Refilled)
}

/// How much of the pool is in use.
fn pooled(budget: Budget, partitions: &Partitions) -> usize {
    let share = budget.share(partitions);
    let above_share = |partition| first_read_bytes(partition).saturating_sub(share);
    partitions.iter().map(above_share).sum()
}
