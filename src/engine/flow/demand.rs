//! What the app's receives say about how far to read, and when to wake the reader.

use std::time::{Duration, Instant};

use crate::engine::fetched::RECORD_OVERHEAD_BYTES;
use crate::engine::ids::RouteId;

/// Unlent records kept ready for a busy app: this many bytes or batches, whichever is more. More
/// than that falls out of the processor's cache, and is slower.
const READ_AHEAD_BYTES: usize = 2 << 20;
const READ_AHEAD_BATCHES: usize = 2;
/// A reader with no room is woken once this much has been lent or settled.
const WAKE_READER_BYTES: usize = 256 << 10;
/// A receive that came up short speaks for the app for this long.
const SHORT_FOR: Duration = Duration::from_secs(1);
/// An app that takes longer over its read-ahead would keep other routes' records waiting behind its
/// own in librdkafka's queue.
const SLOW_READ_AHEAD: Duration = Duration::from_millis(250);
const MANY_LANES: usize = 64;

pub struct Demand {
    wake_bytes: usize,
    /// What has been freed since the reader found no room, until it is woken.
    freed_bytes: Option<usize>,
    routes: Vec<Appetite>,
}

/// How one route's app takes records.
pub struct Appetite {
    last_receive: Receive,
    /// When a receive last ran out of lanes.
    short_at: Option<Instant>,
    /// What recent batches took of the buffer: the largest, fading.
    batch_bytes: usize,
    /// What it has taken since then, up to a read-ahead's worth, and how long the last one took.
    taken: (usize, Instant),
    read_ahead_took: Duration,
    /// Its pushes cannot connect.
    is_down: bool,
    /// Nothing more can be lent until something settles.
    is_full: bool,
}

#[derive(Clone, Copy)]
enum Receive {
    Filled,
    /// It wanted this many records, and ran out of lanes.
    Short(usize),
    /// The same, and it got nothing.
    Starved(usize),
}

impl Demand {
    pub fn new(now: Instant, buffer_bytes: usize, routes: usize) -> Self {
        let appetite = |_| Appetite {
            last_receive: Receive::Filled,
            short_at: None,
            batch_bytes: 0,
            taken: (0, now),
            read_ahead_took: Duration::MAX,
            is_down: false,
            is_full: false,
        };
        Self {
            wake_bytes: WAKE_READER_BYTES.min(buffer_bytes / 16),
            freed_bytes: None,
            routes: (0..routes).map(appetite).collect(),
        }
    }

    pub fn of(&self, route: RouteId) -> &Appetite {
        &self.routes[route.0]
    }

    pub(super) fn routes(&self) -> impl ExactSizeIterator<Item = RouteId> + use<> {
        (0..self.routes.len()).map(RouteId)
    }

    /// Notes bytes that were lent or settled. True if the reader should be woken.
    #[inline]
    pub fn note_freed(&mut self, bytes: usize) -> bool {
        self.freed_bytes = self.freed_bytes.map(|freed| freed + bytes);
        let is_enough = |freed: &mut usize| bytes > 0 && *freed >= self.wake_bytes;
        let must_wake = self.freed_bytes.take_if(is_enough).is_some();
        if must_wake {
            self.routes.iter_mut().for_each(|it| it.is_full = false);
        }
        must_wake
    }

    /// A receive got `records` of `bytes`, and would have taken `wanted` if that is not 0. True if
    /// the reader should be woken.
    pub fn note_receive(
        &mut self,
        now: Instant,
        route: RouteId,
        wanted: usize,
        (records, bytes): (usize, usize),
    ) -> bool {
        let app = &mut self.routes[route.0];
        let is_hungrier =
            wanted > app.wanted() || (wanted > 0 && records == 0 && !app.is_starved());
        app.last_receive = match (wanted, records) {
            (0, _) => Receive::Filled,
            (_, 0) => Receive::Starved(wanted),
            _ => Receive::Short(wanted),
        };
        app.short_at = (wanted > 0).then_some(now).or(app.short_at);
        if records > 0 {
            let cost = bytes + records * RECORD_OVERHEAD_BYTES;
            app.batch_bytes = (app.batch_bytes - app.batch_bytes / 8).max(cost);
            app.taken.0 += cost;
            if app.taken.0 >= READ_AHEAD_BYTES {
                app.read_ahead_took = now.saturating_duration_since(app.taken.1);
                app.taken = (0, now);
            }
        }
        self.freed_bytes.take_if(|_| is_hungrier).is_some()
    }

    pub fn note_down(&mut self, route: RouteId, is_down: bool) {
        self.routes[route.0].is_down = is_down;
    }

    /// True if the route was not full before.
    pub(super) fn note_full(&mut self, route: RouteId, is_full: bool) -> bool {
        !std::mem::replace(&mut self.routes[route.0].is_full, is_full) && is_full
    }

    pub(super) fn note_reader_waiting(&mut self, is_waiting: bool) {
        self.freed_bytes = is_waiting.then_some(0);
    }
}

impl Appetite {
    pub fn is_full(&self) -> bool {
        self.is_full
    }

    pub(super) fn is_down(&self) -> bool {
        self.is_down
    }

    pub(super) fn wanted(&self) -> usize {
        match self.last_receive {
            Receive::Filled => 0,
            Receive::Short(wanted) | Receive::Starved(wanted) => wanted,
        }
    }

    pub(super) fn is_starved(&self) -> bool {
        matches!(self.last_receive, Receive::Starved(_))
    }

    /// Whether the app would take records of other lanes. One that leaves lanes ready has gone.
    pub(super) fn is_short(&self, now: Instant, ready_lanes: usize) -> bool {
        let is_waiting = self.is_starved() && ready_lanes == 0;
        !self.is_down && self.wanted() > 0 && (is_waiting || self.was_short_lately(now))
    }

    /// Whether it is unlikely to run out of lanes before it runs out of records.
    pub(super) fn has_lanes_enough(&self, now: Instant, ready_lanes: usize) -> bool {
        self.is_down || ready_lanes >= self.wanted().max(MANY_LANES) || !self.was_short_lately(now)
    }

    pub(super) fn is_slow(&self, now: Instant) -> bool {
        let taking_for = now.saturating_duration_since(self.taken.1);
        self.read_ahead_took.max(taking_for) > SLOW_READ_AHEAD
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

    fn was_short_lately(&self, now: Instant) -> bool {
        self.short_at.is_some_and(|at| now < at + SHORT_FOR)
    }
}
