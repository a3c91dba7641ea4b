//! How the buffer is divided.
//!
//! Half of it is a pool for whichever partitions need it. Most of the rest is equal shares, which
//! stuck partitions cannot take from the others. What is left is for those assigned later, and for
//! records that are read again. When the pool runs out, lanes that wait are parked.

use crate::engine::partition::{Partition, Partitions};
use crate::engine::store::Class;

/// How the buffer stands.
#[derive(Clone, Copy)]
pub struct Budget {
    /// What is left for records once the parked ones' bookkeeping is taken off.
    pub(super) bytes: usize,
    /// Without what records on lease have grown by. They cannot be parked, so a stuck partition's
    /// would otherwise come out of the others' shares.
    held: usize,
    /// Once that bookkeeping fills the buffer, a partition with this much of it reads no further.
    pub(super) parked_max: usize,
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

    /// With records that no partition holds any longer.
    pub fn holding(mut self, bytes: usize) -> Self {
        self.held += bytes;
        self
    }

    pub(super) fn free(self) -> usize {
        self.bytes.saturating_sub(self.held)
    }

    pub(super) fn pool(self) -> usize {
        self.bytes / 2
    }

    pub(super) fn share(self, partitions: &Partitions) -> usize {
        self.pool() * 3 / 4 / partitions.len().max(1)
    }

    /// For records that are read again.
    pub(super) fn refill_pool(self) -> usize {
        self.bytes / 4
    }

    /// What each parked lane may hold while it moves.
    pub(super) fn lane_bytes(self, partitions: &Partitions) -> usize {
        let tails: usize = partitions.iter().map(|p| p.lanes.tally().tails).sum();
        (self.refill_pool() / (tails + 2)).max(1)
    }

    /// How much of the pool is in use.
    pub(super) fn pooled(self, partitions: &Partitions) -> usize {
        let share = self.share(partitions);
        let above_share = |partition| first_read_bytes(partition).saturating_sub(share);
        partitions.iter().map(above_share).sum()
    }
}

pub(super) fn first_read_bytes(partition: &Partition) -> usize {
    partition.held_bytes() - partition.lanes.tally().bytes_of(Class::Refilled)
}
