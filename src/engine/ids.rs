//! The names by which the engine's parts refer to each other's things.

use std::num::{NonZeroU32, NonZeroU64};
use std::sync::Arc;

/// Why something failed, in the app's words, the broker's or ours.
pub type Reason = Arc<str>;

/// One unbroken tenure of a partition. Indexes are reused; serials are not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ownership {
    pub index: PartitionIndex,
    pub serial: u32,
}

/// Names one record of one ownership. It goes dead when the record settles or the ownership ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub(super) ownership: Ownership,
    pub(super) slot: SlotId,
    pub(super) offset: i64,
}

/// One unbroken read of a partition. What was fetched for an earlier one must not reach the engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadId(pub(super) u32);

/// A place in a table.
pub trait Index: Copy {
    fn from_usize(index: usize) -> Self;
    fn to_usize(self) -> usize;
}

macro_rules! index {
    ($($name:ident),*) => {$(
        /// Counts from 1, so that an `Option` of it is no larger.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub struct $name(NonZeroU32);

        impl Index for $name {
            #[inline]
            fn from_usize(index: usize) -> Self {
                Self(NonZeroU32::MIN.saturating_add(index as u32))
            }

            #[inline]
            fn to_usize(self) -> usize {
                self.0.get() as usize - 1
            }
        }
    )*};
}

index!(PartitionIndex, LaneId, SlotId);

/// What tells a key from the others of its partition, in memory and in commits. Two keys with one
/// hash share a lane, which costs parallelism and nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KeyHash(NonZeroU64);

impl KeyHash {
    pub const BITS: u32 = 48;
    /// For the one lane of a partition that is ordered as a whole.
    pub const WHOLE_PARTITION: Self = Self(NonZeroU64::MAX);

    #[inline]
    pub fn of(key: &[u8]) -> Self {
        let hash = twox_hash::XxHash3_64::oneshot(key) >> (u64::BITS - Self::BITS);
        Self(NonZeroU64::new(hash).unwrap_or(NonZeroU64::MIN))
    }

    /// `None` for 0, which stands for no key.
    pub fn from_bits(bits: u64) -> Option<Self> {
        NonZeroU64::new(bits).map(Self)
    }

    /// The hash with all but its first `bits` bits cleared.
    pub fn prefix(self, bits: u32) -> u64 {
        let cleared = Self::BITS - bits;
        self.0.get() >> cleared << cleared
    }
}
