//! Counts a reader's fetches as they happen, on librdkafka's threads.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::thread::Thread;
use std::time::{Duration, Instant};

use crate::kafka::ffi::fetcher::Observer;
use crate::plumbing::lock;

/// A fetch whose connection has failed gets no reply, so an older one may not be in flight.
const IN_FLIGHT_MAX: Duration = Duration::from_secs(15);

/// A reply is unpacked once its broker's next fetch goes out. None may follow, as when a leader
/// sends us to a follower, so a full reply and any other are also given only this long.
const UNPACKING_FULL: Duration = Duration::from_secs(2);
const UNPACKING_SLACK: Duration = Duration::from_millis(20);

pub struct Meter {
    /// The thread that reads the records.
    reader: Thread,
    /// A reply of this size or more was probably cut short by the fetch's size.
    full_bytes: usize,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    totals: Totals,
    brokers: BTreeMap<i32, Replies>,
    /// For each broker whose last reply may not be unpacked yet: whether it was full, and by when
    /// it surely is.
    unpacking: BTreeMap<i32, (bool, Instant)>,
    /// For each broker that has yet to reply.
    sent_at: BTreeMap<i32, Instant>,
}

/// Over all brokers, since the reader was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub replies: u64,
    pub full_replies: u64,
    /// On the wire.
    pub bytes: u64,
    pub smallest_full_bytes: Option<usize>,
    /// Of the last full reply. Any other may have waited for records.
    pub round_trip: Duration,
    pub brokers: usize,
    /// Every reply so far has reached the queue.
    pub is_unpacked: bool,
}

/// Of one broker.
#[derive(Clone, Copy, Default)]
pub struct Replies {
    pub full: u64,
    /// Replies that had room for more.
    pub slack: u64,
    pub round_trip: Duration,
}

impl Meter {
    /// Wakes the calling thread.
    pub fn new(full_bytes: usize) -> Self {
        Self {
            reader: std::thread::current(),
            full_bytes,
            counts: Mutex::default(),
        }
    }

    pub fn totals(&self, now: Instant) -> Totals {
        let counts = lock(&self.counts);
        Totals {
            brokers: counts.brokers.len(),
            is_unpacked: counts.unpacking.values().all(|&(_, by)| by <= now),
            ..counts.totals
        }
    }

    /// How long the oldest fetch in flight has taken so far, or the last full one took. A pause
    /// would waste that one too while it is being unpacked.
    pub fn longest_wait(&self, now: Instant) -> Duration {
        let counts = lock(&self.counts);
        let waits = counts
            .sent_at
            .values()
            .map(|&at| now.saturating_duration_since(at));
        waits
            .filter(|&wait| wait < IN_FLIGHT_MAX)
            .fold(counts.totals.round_trip, Duration::max)
    }

    pub fn replies(&self) -> BTreeMap<i32, Replies> {
        lock(&self.counts).brokers.clone()
    }
}

impl Observer for Meter {
    fn on_queued(&self) {
        self.reader.unpark();
    }

    fn on_fetch_sent(&self, broker: i32) {
        let mut counts = lock(&self.counts);
        counts.sent_at.insert(broker, Instant::now());
        // Only now can the reader tell how far a full reply unpacked.
        if matches!(counts.unpacking.remove(&broker), Some((true, _))) {
            self.reader.unpark();
        }
    }

    fn on_fetch_reply(&self, broker: i32, bytes: usize, round_trip: Duration) {
        let counts = &mut *lock(&self.counts);
        let (totals, replies) = (
            &mut counts.totals,
            counts.brokers.entry(broker).or_default(),
        );
        let is_full = bytes >= self.full_bytes;
        totals.replies += 1;
        totals.bytes += bytes as u64;
        replies.round_trip = round_trip;
        if is_full {
            totals.full_replies += 1;
            totals.round_trip = round_trip;
            totals.smallest_full_bytes =
                Some(bytes.min(totals.smallest_full_bytes.unwrap_or(bytes)));
            replies.full += 1;
        } else {
            replies.slack += 1;
        }
        counts.sent_at.remove(&broker);
        let time = if is_full {
            UNPACKING_FULL
        } else {
            UNPACKING_SLACK
        };
        counts
            .unpacking
            .insert(broker, (is_full, Instant::now() + time));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_fetch_still_counts_once_its_reply_has_come() {
        let (meter, slow) = (Meter::new(1_000), Duration::from_secs(8));
        meter.on_fetch_sent(1);
        meter.on_fetch_reply(1, 5_000, slow);
        assert_eq!(meter.longest_wait(Instant::now()), slow);
    }

    #[test]
    fn a_broker_that_is_never_fetched_from_again_does_not_stay_unpacking() {
        let (meter, before) = (Meter::new(1_000), Instant::now());
        meter.on_fetch_reply(1, 80, Duration::ZERO);
        meter.on_fetch_reply(2, 5_000, Duration::ZERO);
        let soon = Instant::now() + UNPACKING_SLACK;
        assert!(!meter.totals(before).is_unpacked);
        meter.on_fetch_sent(2);
        assert!(meter.totals(soon).is_unpacked);
    }
}
