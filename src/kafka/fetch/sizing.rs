//! How large a fetch should be.
//!
//! librdkafka keeps one fetch in flight to each broker and unpacks it whole. So the size bounds the
//! rate from a distant broker, and the size times the swell of the data is memory that nothing else
//! bounds. A reader therefore starts small, and is replaced when another size would do much better.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::meter::Totals;
use super::settings::FetchSize;
use crate::record::PartitionId;

/// About what a sidecar can take in, in unpacked bytes a second. A fetch lasts a round trip at that.
const PACE: f64 = 1e9;
/// Before growing, wait for this many full replies and for a sample of every partition, but no longer
/// than this.
const REPLIES_BEFORE_GROWTH: u64 = 4;
const SAMPLING_TIME: Duration = Duration::from_secs(2);
/// A size that has been chosen grows only once it has been too small for this long. The last
/// partitions of a backlog would otherwise each cost a new reader.
const PATIENCE: Duration = Duration::from_secs(1);
/// The app's pace and the broker's distance are judged over this long, or a few round trips.
const WINDOW: Duration = Duration::from_secs(10);
/// Each new sample of a partition lets its worst one fade by this much.
const FADE: f64 = 0.9;

pub struct Sizing {
    buffer_bytes: usize,
    size: FetchSize,
    /// Those of the current reader.
    partitions: BTreeSet<PartitionId>,
    /// For each partition that has been read: memory taken for each byte on the wire, at worst.
    swell: BTreeMap<PartitionId, f64>,
    /// The round trip of a fetch that is too small for its transfer to count.
    latency: Option<Duration>,
    /// The quickest full reply at this size.
    quickest: Option<Duration>,
    opened_at: Instant,
    too_small_since: Option<Instant>,
    sample: Sample,
    window: Window,
    /// What has been read since the last reply came, and the count of replies then.
    burst: (usize, u64),
}

/// What has been read since the queue was last empty. Only then is it known what the replies held.
#[derive(Default)]
struct Sample {
    since: Totals,
    unpacked_bytes: BTreeMap<PartitionId, usize>,
}

struct Window {
    began: Instant,
    quickest: Option<Duration>,
    /// The app used up a full fetch before the next came.
    has_run_dry: bool,
}

/// The reader's partitions.
#[derive(Clone, Copy)]
pub struct Partitions {
    /// How many have records to fetch.
    pub backlogged: usize,
    pub is_each_sampled: bool,
}

impl Sizing {
    pub fn new(buffer_bytes: usize, now: Instant) -> Self {
        Self {
            buffer_bytes,
            size: FetchSize::SMALLEST,
            partitions: BTreeSet::new(),
            swell: BTreeMap::new(),
            latency: None,
            quickest: None,
            opened_at: now,
            too_small_since: None,
            sample: Sample::default(),
            window: Window::new(now),
            burst: (0, 0),
        }
    }

    pub fn is_sampled(&self, id: &PartitionId) -> bool {
        self.swell.contains_key(id)
    }

    pub fn partitions(&self) -> impl Iterator<Item = &PartitionId> {
        self.partitions.iter()
    }

    pub fn is_sized_for(&self, id: &PartitionId) -> bool {
        self.partitions.contains(id)
    }

    /// The size for a new reader of these partitions. One that is new to it makes it small.
    pub fn open(&mut self, now: Instant, partitions: BTreeSet<PartitionId>) -> FetchSize {
        self.swell.retain(|id, _| partitions.contains(id));
        if !partitions.is_subset(&self.partitions) {
            self.resize(FetchSize::SMALLEST);
        }
        self.partitions = partitions;
        (self.opened_at, self.sample, self.burst) = (now, Sample::default(), (0, 0));
        self.window = Window::new(now);
        self.size
    }

    pub fn note_read(&mut self, id: &PartitionId, unpacked_bytes: usize) {
        *self.sample.unpacked_bytes.entry(id.clone()).or_default() += unpacked_bytes;
        self.burst.0 += unpacked_bytes;
    }

    /// Call after each read. `is_dry` says that all of `totals` has been read. True if the reader
    /// should be replaced by one of another size.
    pub fn review(
        &mut self,
        now: Instant,
        totals: Totals,
        is_dry: bool,
        partitions: impl Fn(&Self) -> Partitions,
    ) -> bool {
        // No fetch goes out while the queue is full, so all of this came in one.
        let has_overshot = self.burst.0 > self.memory_max() * 4 / 3;
        if has_overshot || totals.replies != self.burst.1 {
            self.burst = (0, totals.replies);
        }
        if has_overshot && self.resize(FetchSize::SMALLEST) {
            self.swell.clear();
            return true;
        }
        let is_full = is_dry && totals.full_replies > self.sample.since.full_replies;
        if is_dry && totals.replies > self.sample.since.replies {
            self.close_sample(totals);
        }
        if is_full {
            self.note_round_trip(totals.round_trip);
            return self.fit(now, totals, partitions(self));
        }
        if now < self.window.began + WINDOW.max(4 * totals.round_trip) {
            return false;
        }
        let is_app_slower = !self.close_window(now).has_run_dry;
        let near = self.wanted(Duration::ZERO, totals, partitions(self));
        is_app_slower && self.size.bytes >= 2 * near.bytes && self.resize(near)
    }

    /// Nothing says which partition a reply's bytes were for, and an average would hide one that
    /// swells among others that do not. So the bytes are shared out equally, except that no
    /// partition takes more than it unpacked to.
    fn close_sample(&mut self, totals: Totals) {
        let since = std::mem::replace(&mut self.sample.since, totals);
        let mut sharers = Vec::from_iter(std::mem::take(&mut self.sample.unpacked_bytes));
        sharers.sort_by_key(|&(_, unpacked)| std::cmp::Reverse(unpacked));
        let mut wire = (totals.bytes - since.bytes) as usize;
        // A reply that is larger than others was one large batch, perhaps another partition's.
        let replies = (totals.replies - since.replies) as usize;
        if replies > 1 && sharers.get(1).is_some_and(|&(_, unpacked)| unpacked > 0) {
            let usual = self.size.bytes.max(totals.smallest_full_bytes.unwrap_or(0));
            wire = wire.min(replies * usual);
        }
        while let Some((id, unpacked)) = sharers.pop() {
            let part = unpacked.min(wire / (sharers.len() + 1));
            wire -= part;
            let worst = self.swell.entry(id).or_default();
            *worst = (unpacked as f64 / part.max(1) as f64).max(*worst * FADE);
        }
    }

    fn note_round_trip(&mut self, round_trip: Duration) {
        self.window.has_run_dry = true;
        for least in [
            &mut self.latency,
            &mut self.quickest,
            &mut self.window.quickest,
        ] {
            *least = Some(least.map_or(round_trip, |least| least.min(round_trip)));
        }
    }

    /// A larger fetch takes longer on a narrow link too, so only a change at one size is latency.
    fn close_window(&mut self, now: Instant) -> Window {
        let window = std::mem::replace(&mut self.window, Window::new(now));
        if let (Some(latency), Some(usual), Some(lately)) =
            (&mut self.latency, &mut self.quickest, window.quickest)
            && lately >= 4 * *usual
        {
            *latency += lately - *usual;
            *usual = lately;
        }
        window
    }

    /// The app has used up a full fetch.
    fn fit(&mut self, now: Instant, totals: Totals, partitions: Partitions) -> bool {
        if now >= self.window.began + WINDOW {
            self.close_window(now);
            self.note_round_trip(totals.round_trip);
        }
        let wanted = self.wanted(self.latency.unwrap_or_default(), totals, partitions);
        let brings = |size: FetchSize| {
            size.bytes
                .min(size.bytes_per_partition * partitions.backlogged.max(1))
        };
        let is_informed = now >= self.opened_at + SAMPLING_TIME
            || (partitions.is_each_sampled && totals.full_replies >= REPLIES_BEFORE_GROWTH);
        let is_too_small = is_informed && brings(wanted) >= 2 * brings(self.size);
        self.too_small_since = is_too_small.then(|| self.too_small_since.unwrap_or(now));
        let must_grow = (self.too_small_since)
            .is_some_and(|since| self.size == FetchSize::SMALLEST || now >= since + PATIENCE);
        let unpacked = self.size.bytes as f64 * self.worst_swell() * totals.brokers as f64;
        let is_too_large =
            unpacked > self.memory_max() as f64 * 4.0 / 3.0 || self.size.bytes >= 4 * wanted.bytes;
        (must_grow || is_too_large) && self.resize(wanted)
    }

    fn wanted(&self, latency: Duration, totals: Totals, partitions: Partitions) -> FetchSize {
        let on_wire = |unpacked: f64| (unpacked / self.worst_swell()) as usize;
        // Next to the broker, a fetch that stays in the processor's cache is fastest.
        let cached = (self.buffer_bytes / 32).min(64 << 20);
        let near = cached.min(on_wire(self.buffer_bytes as f64 / 4.0));
        let far = on_wire(latency.as_secs_f64() * PACE);
        let most = on_wire(self.memory_max() as f64 / totals.brokers.max(1) as f64).min(128 << 20);
        let bytes = near.max(far).min(most).max(FetchSize::SMALLEST.bytes);
        // Each partition has its part of a large fetch. In a small one, parts would be too small.
        let part = bytes / partitions.backlogged.max(1);
        FetchSize {
            bytes,
            bytes_per_partition: part.max(bytes.min(cached / 4)),
        }
    }

    /// For the unpacked fetches of all brokers together.
    fn memory_max(&self) -> usize {
        self.buffer_bytes * 3 / 2
    }

    fn worst_swell(&self) -> f64 {
        self.swell.values().fold(1.0, |worst, &it| it.max(worst))
    }

    fn resize(&mut self, size: FetchSize) -> bool {
        let is_new = std::mem::replace(&mut self.size, size) != size;
        if is_new {
            (self.quickest, self.too_small_since) = (None, None);
        }
        is_new
    }
}

impl Window {
    fn new(now: Instant) -> Self {
        Self {
            began: now,
            quickest: None,
            has_run_dry: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUFFER: usize = 32 << 20;
    const MIB: usize = 1 << 20;

    /// An endless backlog, and an app that uses up each fetch.
    struct Link {
        sizing: Sizing,
        now: Instant,
        totals: Totals,
        partitions: Vec<PartitionId>,
        latency: Duration,
        bytes_per_second: f64,
        swell: usize,
        readers: usize,
    }

    impl Link {
        fn new(partitions: i32, latency_ms: f64, bytes_per_second: f64, swell: usize) -> Self {
            let now = Instant::now();
            let partitions = Vec::from_iter((0..partitions).map(|n| PartitionId::new("orders", n)));
            let mut sizing = Sizing::new(BUFFER, now);
            sizing.open(now, partitions.iter().cloned().collect());
            Self {
                sizing,
                now,
                totals: Totals::default(),
                partitions,
                latency: Duration::from_secs_f64(latency_ms / 1000.0),
                bytes_per_second,
                swell,
                readers: 1,
            }
        }

        fn fetch(&mut self, times: usize) -> FetchSize {
            for _ in 0..times {
                let bytes = self.sizing.size.bytes;
                let totals = &mut self.totals;
                totals.round_trip =
                    self.latency + Duration::from_secs_f64(bytes as f64 / self.bytes_per_second);
                (totals.replies, totals.full_replies) = (totals.replies + 1, totals.replies + 1);
                (totals.bytes, totals.brokers) = (totals.bytes + bytes as u64, 1);
                self.now += totals.round_trip;
                for id in &self.partitions {
                    self.sizing
                        .note_read(id, bytes * self.swell / self.partitions.len());
                }
                self.review(true);
            }
            self.sizing.size
        }

        fn review(&mut self, is_dry: bool) {
            let partitions = Partitions {
                backlogged: self.partitions.len(),
                is_each_sampled: true,
            };
            if self
                .sizing
                .review(self.now, self.totals, is_dry, |_| partitions)
            {
                self.sizing
                    .open(self.now, self.partitions.iter().cloned().collect());
                (self.totals, self.readers) = (Totals::default(), self.readers + 1);
            }
        }
    }

    #[test]
    fn next_to_the_broker_a_fetch_stays_small_even_on_a_narrow_link() {
        for bytes_per_second in [2e9, 125e6] {
            let mut link = Link::new(12, 0.3, bytes_per_second, 2);
            let size = link.fetch(20_000);
            assert_eq!(
                (size.bytes, size.bytes_per_partition, link.readers),
                (MIB, MIB / 4, 2)
            );
        }
        assert_eq!(Link::new(1, 0.3, 2e9, 2).fetch(10).bytes_per_partition, MIB);
    }

    #[test]
    fn a_slow_broker_gets_the_largest_fetch_after_one_reply_with_a_part_for_each_partition() {
        let size = Link::new(16, 8_000.0, 2e9, 2).fetch(1);
        assert_eq!(
            (size.bytes, size.bytes_per_partition),
            (24 * MIB, 3 * MIB / 2)
        );
    }

    #[test]
    fn a_broker_that_turns_slow_gets_larger_fetches_until_the_app_is_the_slower() {
        let mut link = Link::new(4, 0.3, 2e9, 2);
        link.fetch(100);
        link.latency = Duration::from_millis(500);
        assert_eq!(link.fetch(50).bytes, 24 * MIB);
        for _ in 0..2 {
            link.now += WINDOW;
            link.review(false);
        }
        assert_eq!(link.sizing.size.bytes, MIB);
    }

    #[test]
    fn a_fetch_never_grows_past_what_its_data_unpacks_to() {
        for latency_ms in [0.3, 8_000.0] {
            let size = Link::new(4, latency_ms, 2e9, 330).fetch(100);
            assert!(size.bytes * 330 <= BUFFER * 3 / 2, "{size:?}");
        }
    }

    #[test]
    fn a_partition_that_swells_shows_among_plain_ones_and_a_busy_one_does_not_seem_to() {
        let worst_swell = |replies, wire, unpacked: [usize; 4]| {
            let mut link = Link::new(4, 0.3, 2e9, 1);
            for (id, bytes) in link.partitions.iter().zip(unpacked) {
                link.sizing.note_read(id, bytes);
            }
            (link.totals.replies, link.totals.bytes) = (replies, wire as u64);
            link.review(true);
            link.sizing.worst_swell().round() as usize
        };
        let small = FetchSize::SMALLEST.bytes;
        assert_eq!(
            worst_swell(4, 3 * MIB + small, [MIB, MIB, 330 * small, MIB]),
            330
        );
        assert_eq!(worst_swell(1, small, [100, 2 * small, 100, 0]), 2);
    }

    #[test]
    fn one_huge_batch_does_not_keep_fetches_small_for_good() {
        let mut link = Link::new(1, 0.3, 2e9, 3_000);
        assert_eq!(link.fetch(1), FetchSize::SMALLEST);
        link.swell = 2;
        assert!(link.fetch(20_000).bytes > MIB / 2);
    }

    #[test]
    fn data_that_begins_to_swell_and_a_new_partition_each_make_it_small_again() {
        let mut link = Link::new(4, 20.0, 2e9, 2);
        assert!(link.fetch(10).bytes > 8 * MIB);
        let added = PartitionId::new("refunds", 0);
        let partitions = link.partitions.iter().cloned().chain([added]).collect();
        assert_eq!(link.sizing.open(link.now, partitions), FetchSize::SMALLEST);

        link.totals = Totals::default();
        assert!(link.fetch(10).bytes > 8 * MIB);
        link.swell = 330;
        assert_eq!(link.fetch(1), FetchSize::SMALLEST);
    }
}
