//! One unsettled record.

use std::time::Instant;

use crate::engine::fetched::{RECORD_OVERHEAD_BYTES, Sifted};
use crate::engine::ids::{LaneId, Reason, SlotId};
use crate::engine::policy::History;
use crate::record::Record;

/// What is left of a record whose bytes are dropped: its slot and lane, its trouble and its timer.
pub const PARKED_BYTES: usize = 256;
/// What a record that has gone back costs more, beside its reason.
const TROUBLE_BYTES: usize = 128;
/// So much of a parked record's key is kept for status.
const STUB_KEY_BYTES: usize = 256;

/// What will become of a record once it is first in its lane.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mark {
    None,
    /// Acked, dead-lettered, skipped, or no longer in the log.
    Done,
    DeadLetter,
    /// Acked with outputs, which must be written first.
    Outputs,
}

pub struct Slot {
    pub(super) record: Option<Record>,
    pub(super) offset: i64,
    pub(super) lane: LaneId,
    pub(super) next: Option<SlotId>,
    pub(super) attempts: u32,
    /// When it was first read, in tenths of a second since the engine began.
    pub(super) read_at: u32,
    /// The largest batch that it may come in.
    pub(super) batch_limit: u32,
    pub(super) mark: Mark,
    pub(super) sifted: Sifted,
    pub(super) trouble: Option<Box<Trouble>>,
}

/// What only a record that has had to wait needs.
#[derive(Default)]
pub(super) struct Trouble {
    pub history: History,
    pub reason: Option<Reason>,
    pub retry_at: Option<Instant>,
    /// `retry_at` is the end of the route's `delay`, which the next owner works out for itself.
    pub is_early: bool,
    pub letter: LetterState,
    /// Its timestamp and key, while its bytes are dropped.
    pub stub: Option<Record>,
    pub wants_stub: bool,
}

#[derive(Default)]
pub(super) enum LetterState {
    #[default]
    None,
    /// It has used up its failures, and the dead-letter budget was empty.
    Withheld,
    /// Queued or being written.
    Writing(Option<Box<FailedWrites>>),
    Failed(Box<FailedWrites>),
}

pub struct FailedWrites {
    pub count: u32,
    pub error: Reason,
}

impl Slot {
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// `None` while it is parked.
    #[inline]
    pub fn record(&self) -> Option<&Record> {
        self.record.as_ref()
    }

    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    pub fn mark(&self) -> Mark {
        self.mark
    }

    pub fn batch_limit(&self) -> usize {
        self.batch_limit as usize
    }

    #[inline]
    pub fn history(&self) -> History {
        (self.trouble.as_ref()).map_or_else(History::default, |trouble| trouble.history)
    }

    pub fn reason(&self) -> Option<Reason> {
        self.trouble.as_ref()?.reason.clone()
    }

    #[inline]
    pub(super) fn retry_at(&self) -> Option<Instant> {
        self.trouble.as_ref()?.retry_at
    }

    /// The end of a retry delay, which commits keep.
    pub(super) fn noted_due(&self) -> Option<Instant> {
        self.trouble.as_ref().filter(|it| !it.is_early)?.retry_at
    }

    #[inline]
    pub fn sifted(&self) -> Sifted {
        self.sifted
    }

    #[inline]
    pub(super) fn is_lendable(&self) -> bool {
        self.mark == Mark::None && self.retry_at().is_none() && self.record.is_some()
    }

    /// What it takes of the buffer while it has its bytes.
    #[inline]
    pub(super) fn cost(&self) -> usize {
        let cost = |it: &Record| it.size() + RECORD_OVERHEAD_BYTES + self.trouble_cost();
        self.record.as_ref().map_or(0, cost)
    }

    #[inline]
    pub(super) fn trouble_cost(&self) -> usize {
        self.trouble.as_ref().map_or(0, |trouble| {
            TROUBLE_BYTES + trouble.reason.as_deref().map_or(0, str::len)
        })
    }

    pub(super) fn is_withheld(&self) -> bool {
        (self.trouble.as_ref()).is_some_and(|it| matches!(it.letter, LetterState::Withheld))
    }

    pub(super) fn is_being_written(&self) -> bool {
        (self.trouble.as_ref()).is_some_and(|it| matches!(it.letter, LetterState::Writing(_)))
    }

    pub fn failed_writes(&self) -> Option<&FailedWrites> {
        match &self.trouble.as_ref()?.letter {
            LetterState::Writing(failed) => failed.as_deref(),
            LetterState::Failed(failed) => Some(failed),
            LetterState::None | LetterState::Withheld => None,
        }
    }

    /// Enough of the record to name it.
    pub(super) fn stub(&self) -> Option<&Record> {
        (self.record.as_ref()).or_else(|| self.trouble.as_ref()?.stub.as_ref())
    }
}

pub(super) fn stub_of(record: &Record) -> Record {
    let parts = record.parts();
    let key = parts.key.map(|key| &key[..key.len().min(STUB_KEY_BYTES)]);
    Record::pack(&mut Vec::new(), parts.timestamp, key, None, [])
}
