//! Records that have been read and are in no lane yet, and when the first of them is due.
//!
//! Under a route's `delay` they wait here, where they take no room in a commit. Timestamps need not
//! rise with offsets, so a record that is due takes those before it along, to wait in their lanes.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::engine::fetched::{Fetched, Sifted};
use crate::engine::settings::Clock;

/// A record stamped further ahead than this has a wrong timestamp, and only its lane waits for it.
const CLOCK_SKEW_MAX: Duration = Duration::from_secs(60);

/// A record, and when it was read.
pub type Queued = (Fetched, u32);

pub struct Queue {
    delay: Duration,
    records: VecDeque<Queued>,
    bytes: usize,
    /// The due time and offset of each record that is due before all those behind it.
    soonest: VecDeque<(Instant, i64)>,
}

impl Queue {
    pub fn new(delay: Duration) -> Self {
        Self {
            delay,
            records: VecDeque::new(),
            bytes: 0,
            soonest: VecDeque::new(),
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.records.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn front(&self) -> Option<&Fetched> {
        self.records.front().map(|(fetched, _)| fetched)
    }

    /// Whether a record that has just been read need not queue.
    #[inline]
    pub fn lets_by(&self, now: Instant, clock: Clock, fetched: &Fetched) -> bool {
        self.is_empty() && self.due(now, clock, fetched).is_none()
    }

    /// Until when the first record must stay here.
    pub fn holds_until(&self, now: Instant, clock: Clock) -> Option<Instant> {
        let due = self.due(now, clock, self.front()?)?;
        let soonest = self.soonest.front().map_or(due, |&(at, _)| at);
        (soonest > now && due <= now + self.delay + CLOCK_SKEW_MAX).then_some(soonest)
    }

    pub fn push(&mut self, now: Instant, clock: Clock, record: Queued) {
        let fetched = &record.0;
        if !self.delay.is_zero() && fetched.sifted != Sifted::Unwanted {
            let due = self.due(now, clock, fetched).unwrap_or(now);
            while self.soonest.pop_back_if(|(at, _)| *at >= due).is_some() {}
            self.soonest.push_back((due, fetched.position.offset));
        }
        self.bytes += fetched.cost();
        self.records.push_back(record);
    }

    /// Must be followed by [`Queue::put_back`] or [`Queue::forget`].
    pub fn pop(&mut self) -> Option<Queued> {
        let record = self.records.pop_front()?;
        self.bytes -= record.0.cost();
        Some(record)
    }

    pub fn put_back(&mut self, record: Queued) {
        self.bytes += record.0.cost();
        self.records.push_front(record);
    }

    pub fn forget(&mut self, offset: i64) {
        self.soonest.pop_front_if(|(_, it)| *it == offset);
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.delay);
    }

    pub fn trim(&mut self) {
        self.records.shrink_to(2 * self.records.len());
        self.soonest.shrink_to(2 * self.soonest.len());
    }

    #[inline]
    fn due(&self, now: Instant, clock: Clock, fetched: &Fetched) -> Option<Instant> {
        (clock.due(now, &fetched.record, self.delay)).filter(|_| fetched.sifted != Sifted::Unwanted)
    }
}
