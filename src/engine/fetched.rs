//! A record on its way from a reader, and what its route's filter says of it.

use crate::record::{PartitionId, Position, Record};

/// What a held record costs beyond its bytes: its slot, its lane and their indexes.
pub const RECORD_OVERHEAD_BYTES: usize = 176;

pub struct Fetched {
    pub position: Position,
    pub record: Record,
    pub sifted: Sifted,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sifted {
    #[default]
    Wanted,
    /// The engine passes over it, as if compaction had removed it.
    Unwanted,
    /// The filter needs a schema that has not been fetched. It is asked again before lending.
    Undecided,
}

/// A reader calls it before it hands records over, so that the work is done outside the lock.
pub trait Filter: std::fmt::Debug + Send + Sync {
    /// Sets `sifted` on each.
    fn sift(&self, partition: &PartitionId, records: &mut [Fetched]);
}

impl Fetched {
    #[inline]
    pub fn new(position: Position, record: Record) -> Self {
        Self {
            position,
            record,
            sifted: Sifted::Wanted,
        }
    }

    /// What it will take of the buffer.
    #[inline]
    pub fn cost(&self) -> usize {
        self.record.size() + RECORD_OVERHEAD_BYTES
    }
}
