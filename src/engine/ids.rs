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

/// The outputs of one ack, or one dead letter in a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WriteId(pub(super) u64);

/// A route's place in the settings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RouteId(pub usize);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RouteSet(u64);

impl RouteSet {
    pub const CAPACITY: usize = u64::BITS as usize;
    pub const ALL: Self = Self(u64::MAX);

    #[inline]
    pub fn add_if(&mut self, route: RouteId, is_added: bool) {
        self.0 |= u64::from(is_added) << route.0;
    }

    pub fn remove(&mut self, route: RouteId) {
        self.0 &= !(1 << route.0);
    }

    pub fn contains(self, route: RouteId) -> bool {
        self.0 >> route.0 & 1 == 1
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}

impl std::ops::BitOrAssign for RouteSet {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

/// A place in a table.
pub trait Index: Copy {
    fn from_usize(index: usize) -> Self;
    fn to_usize(self) -> usize;
}

macro_rules! index {
    ($($name:ident),*) => {$(
        /// Counts from 1, so that an `Option` of it is no larger.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
