//! What the app's receives say about how far to read, and when to wake the reader.

use std::time::{Duration, Instant};

use crate::engine::store::RECORD_OVERHEAD_BYTES;

/// Unlent records kept ready for a busy app: this many bytes or batches, whichever is more. More
/// than that falls out of the processor's cache, and is slower.
const READ_AHEAD_BYTES: usize = 2 << 20;
const READ_AHEAD_BATCHES: usize = 2;
/// A reader with no room is woken once this much has been lent or settled.
const WAKE_READER_BYTES: usize = 256 << 10;
/// A receive that came up short speaks for the app for this long.
const SHORT_FOR: Duration = Duration::from_secs(1);

pub struct Demand {
    wake_bytes: usize,
    last_receive: Receive,
    /// What recent batches took of the buffer: the largest, fading.
    batch_bytes: usize,
    /// What has been freed since the reader found no room, until it is woken.
    freed_bytes: Option<usize>,
    /// Nothing more can be lent until something settles.
    is_full: bool,
}

#[derive(Clone, Copy)]
enum Receive {
    Filled,
    /// It wanted this many records, and ran out of lanes.
    Short(usize, Instant),
    /// The same, and it got nothing.
    Starved(usize),
}

impl Demand {
    pub fn new(buffer_bytes: usize) -> Self {
        Self {
            wake_bytes: WAKE_READER_BYTES.min(buffer_bytes / 16),
            last_receive: Receive::Filled,
            batch_bytes: 0,
            freed_bytes: None,
            is_full: false,
        }
    }

    pub fn is_full(&self) -> bool {
        self.is_full
    }

    /// Notes bytes that were lent or settled. True if the reader should be woken.
    #[inline]
    pub fn note_freed(&mut self, bytes: usize) -> bool {
        self.freed_bytes = self.freed_bytes.map(|freed| freed + bytes);
        let is_enough = |freed: &mut usize| bytes > 0 && *freed >= self.wake_bytes;
        let must_wake = self.freed_bytes.take_if(is_enough).is_some();
        self.is_full &= !must_wake;
        must_wake
    }

    /// A receive got `records` of `bytes`, and would have taken `wanted` if that is not 0. True if
    /// the reader should be woken.
    pub fn note_receive(
        &mut self,
        now: Instant,
        wanted: usize,
        records: usize,
        bytes: usize,
    ) -> bool {
        let is_hungrier = wanted > self.wanted() || (records == 0 && !self.is_starved());
        self.last_receive = match (wanted, records) {
            (0, _) => Receive::Filled,
            (_, 0) => Receive::Starved(wanted),
            _ => Receive::Short(wanted, now),
        };
        if records > 0 {
            let faded = self.batch_bytes - self.batch_bytes / 8;
            self.batch_bytes = faded.max(bytes + records * RECORD_OVERHEAD_BYTES);
        }
        self.freed_bytes.take_if(|_| is_hungrier).is_some()
    }

    pub(super) fn note_flow(&mut self, is_full: bool, is_reader_waiting: bool) {
        (self.is_full, self.freed_bytes) = (is_full, is_reader_waiting.then_some(0));
    }

    pub(super) fn wanted(&self) -> usize {
        match self.last_receive {
            Receive::Filled => 0,
            Receive::Short(wanted, _) | Receive::Starved(wanted) => wanted,
        }
    }

    pub(super) fn is_starved(&self) -> bool {
        matches!(self.last_receive, Receive::Starved(_))
    }

    /// Whether the app would take records of other lanes.
    pub(super) fn is_short(&self, now: Instant) -> bool {
        match self.last_receive {
            Receive::Filled => false,
            Receive::Short(_, at) => now < at + SHORT_FOR,
            Receive::Starved(_) => true,
        }
    }

    /// How much more the app has use for, beside `unlent` bytes in `ready_lanes`.
    pub(super) fn read_ahead(
        &self,
        buffer_bytes: usize,
        unlent: usize,
        ready_lanes: usize,
    ) -> usize {
        let ahead = READ_AHEAD_BYTES.max(READ_AHEAD_BATCHES * self.batch_bytes);
        let ahead = ahead.min(buffer_bytes / 4);
        match ready_lanes < self.wanted() {
            true => ahead,
            false => ahead.saturating_sub(unlent),
        }
    }
}
