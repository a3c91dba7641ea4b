//! Whether a commit can record any outcome of what is lent.
//!
//! Both bounds below only fall as records settle. So if one holds when a record enters its lane,
//! every later commit fits, however the app answers.

use super::metadata;

/// A head's kind, and the least of its key's hash.
const LANE_BITS: u64 = 2 + 4;
/// With an overflow topic. This many heads still fit a snapshot with whole hashes and all notes.
const OVERFLOW_BITS: u64 = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Room {
    bits: u64,
}

impl Room {
    pub const OVERFLOW: Self = Self {
        bits: OVERFLOW_BITS,
    };

    pub fn in_metadata(characters: usize) -> Self {
        Self {
            bits: metadata::bits_for_heads(characters),
        }
    }

    pub fn without(self, bits: u64) -> Self {
        Self {
            bits: self.bits.saturating_sub(bits),
        }
    }

    /// Whether any of `count` records within `span` offsets can be listed one by one.
    #[inline]
    pub fn holds_records(self, count: usize, span: u64) -> bool {
        span <= self.bits || metadata::bits_for_set(count as u64, span) <= self.bits
    }

    /// Whether `count` heads can lie anywhere within `span` offsets, each with a run behind it.
    #[inline]
    pub fn holds_lanes(self, count: usize, span: u64) -> bool {
        metadata::bits_for_set(count as u64, span) + count as u64 * LANE_BITS <= self.bits
    }
}
