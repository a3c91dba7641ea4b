//! What had stuck one lane may have stuck others too. So the first to recover waits for the others
//! to be tried, or each would read the same long stretch of the log by itself.

use std::time::{Duration, Instant};

use super::{Claim, Class, Lane, Lanes};
use crate::engine::ids::LaneId;

/// Only for retries that are due within this, which is the default `retry.max_delay`.
const WAIT_MAX: Duration = Duration::from_secs(60);
/// For those that are due to be fetched, lent and answered. It is granted several times.
const SLACK: Duration = Duration::from_millis(500);
const SLACKS: u32 = 10;
const OTHER_LANES_MIN: usize = 2;

#[derive(Default)]
pub struct Gathering {
    /// A tail over this many offsets is costly to read.
    long_tail: Option<i64>,
    wait: Option<Wait>,
}

struct Wait {
    until: Instant,
    slacks_left: u32,
    lanes: Vec<LaneId>,
}

impl Gathering {
    pub fn set_long_tail(&mut self, offsets: i64) {
        self.long_tail = Some(offsets);
    }

    pub fn until(&self) -> Option<Instant> {
        self.wait.as_ref().map(|wait| wait.until)
    }

    fn is_long(&self, lane: &Lane) -> bool {
        let tail = lane.tail.as_ref().zip(self.long_tail);
        tail.is_some_and(|(tail, long)| tail.until - tail.from > long)
    }
}

impl Lanes {
    /// The lane's stuck record has settled.
    pub(super) fn gather(&mut self, now: Instant, id: LaneId) {
        let lane = &self.lanes[id];
        let is_being_read = lane.class == Class::Refilled && lane.bytes > 0;
        if !self.gathering.is_long(lane) || is_being_read || lane.claim != Claim::None {
            return;
        }
        if self.gathering.wait.is_none() {
            let dues = self.dues_of_stuck(now).filter(|&due| due <= now + WAIT_MAX);
            let (count, last) = dues.fold((0, now), |(count, last), it| (count + 1, last.max(it)));
            self.gathering.wait = (count >= OTHER_LANES_MIN).then(|| Wait {
                until: last + SLACK,
                slacks_left: SLACKS,
                lanes: Vec::new(),
            });
        }
        if let Some(wait) = &mut self.gathering.wait {
            wait.lanes.push(id);
            self.lanes[id].claim = Claim::Gathering;
        }
    }

    pub(super) fn end_gathering(&mut self, now: Instant) {
        let Some(mut wait) = self.gathering.wait.take_if(|wait| wait.until <= now) else {
            return;
        };
        if wait.slacks_left > 0 && self.dues_of_stuck(now).any(|due| due <= now) {
            (wait.until, wait.slacks_left) = (now + SLACK, wait.slacks_left - 1);
            self.gathering.wait = Some(wait);
            return;
        }
        for id in wait.lanes {
            if (self.lanes.get(id)).is_some_and(|lane| lane.claim == Claim::Gathering) {
                self.lanes[id].claim = Claim::None;
                self.review_claim(id);
            }
        }
    }

    /// When each stuck lane with a long tail is tried. `now` if it is being tried.
    fn dues_of_stuck(&self, now: Instant) -> impl Iterator<Item = Instant> {
        let long = self
            .lanes
            .iter()
            .filter(|(_, it)| self.gathering.is_long(it));
        long.filter_map(move |(_, lane)| {
            let first = &self.slots[lane.first?];
            (first.history().has_gone_back()).then(|| first.retry_at().unwrap_or(now))
        })
    }
}
