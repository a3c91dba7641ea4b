//! The lanes as status shows them.

use std::time::{Duration, Instant};

use super::{Lane, Lanes, State};
use crate::engine::ids::{LaneId, Reason};
use crate::engine::settings::Clock;
use crate::engine::store::slot::Mark;
use crate::record::Record;

/// Status names so many lanes of a partition.
const OLDEST_LANES: usize = 10;

#[derive(Default)]
pub struct Report {
    /// Unsettled records, parked ones included.
    pub records: u64,
    /// Those of them in a lane that fails or waits: more workers would not move them.
    pub held_up: u64,
    pub parked_lanes: usize,
    pub withheld: usize,
    pub awaits_schema: bool,
    pub write_error: Option<Reason>,
    /// Oldest first.
    pub oldest: Vec<LaneReport>,
}

/// A lane, by its first record.
pub struct LaneReport {
    pub offset: i64,
    /// Has the key and the timestamp at least, unless the record is parked and not yet looked up.
    pub record: Option<Record>,
    pub records: u64,
    pub attempts: u32,
    pub failures: u32,
    pub has_gone_back: bool,
    pub reason: Option<Reason>,
    /// Since it was read from the broker.
    pub age: Duration,
    pub wait: Wait,
    pub is_parked: bool,
}

/// What a lane waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Worker,
    Answer,
    Retry(Duration),
    /// The rest of its route's `delay`.
    Delay(Duration),
    DeadLetter,
    Schema,
    Bytes,
}

impl Lanes {
    pub fn report(&self, now: Instant, clock: Clock) -> Report {
        let mut report = Report::default();
        for (_, lane) in self.lanes.iter() {
            let first = lane.first.map(|first| &self.slots[first]);
            let is_stuck = matches!(lane.state, State::Waiting | State::AwaitingSchema)
                || first.is_some_and(|first| first.history().has_gone_back());
            report.records += records_of(lane);
            report.held_up += records_of(lane) * u64::from(is_stuck);
            report.parked_lanes += usize::from(lane.is_parked());
            report.withheld += usize::from(first.is_some_and(|first| first.is_withheld()));
            report.awaits_schema |= lane.state == State::AwaitingSchema;
            if let Some(failed) = first.and_then(|first| first.failed_writes()) {
                report
                    .write_error
                    .get_or_insert_with(|| failed.error.clone());
            }
        }
        let describe = |(offset, id)| self.describe(now, clock, offset, &self.lanes[id]);
        report.oldest = self.oldest().into_iter().map(describe).collect();
        report
    }

    /// Has the keys of the oldest lanes looked up, where their first record is parked.
    pub fn look_up_oldest(&mut self) {
        if self.tally.missing == 0 {
            return;
        }
        for (_, id) in self.oldest() {
            if let Some(first) =
                (self.lanes[id].first).filter(|&it| self.slots[it].stub().is_none())
            {
                self.edit(first, |trouble| trouble.wants_stub = true);
                self.review_claim(id);
            }
        }
    }

    fn oldest(&self) -> Vec<(i64, LaneId)> {
        let mut oldest = Vec::with_capacity(OLDEST_LANES + 1);
        for (id, lane) in self.lanes.iter() {
            let first = lane.first.map(|first| self.slots[first].offset);
            let Some(offset) = first.or_else(|| Some(lane.tail.as_ref()?.from)) else {
                continue;
            };
            let place = oldest.partition_point(|&(other, _)| other < offset);
            if place < OLDEST_LANES {
                oldest.insert(place, (offset, id));
                oldest.truncate(OLDEST_LANES);
            }
        }
        oldest
    }

    fn describe(&self, now: Instant, clock: Clock, offset: i64, lane: &Lane) -> LaneReport {
        let first = lane.first.map(|first| &self.slots[first]);
        let history = first.map(|first| first.history()).unwrap_or_default();
        let tenths = first.map_or(0, |first| clock.tenths(now).wrapping_sub(first.read_at));
        let due = first.and_then(|first| first.retry_at());
        LaneReport {
            offset,
            record: first.and_then(|first| first.stub()).cloned(),
            records: records_of(lane),
            attempts: first.map_or(0, |first| first.attempts),
            failures: history.failures(),
            has_gone_back: history.has_gone_back(),
            reason: first.and_then(|first| first.reason()),
            age: Duration::from_millis(100) * tenths,
            is_parked: lane.is_parked(),
            wait: match (lane.state, due) {
                _ if first.is_some_and(|first| first.mark == Mark::DeadLetter) => Wait::DeadLetter,
                (State::Leased(_), _) => Wait::Answer,
                (_, Some(due)) if first.is_some_and(|first| first.noted_due().is_none()) => {
                    Wait::Delay(due.saturating_duration_since(now))
                }
                (_, Some(due)) => Wait::Retry(due.saturating_duration_since(now)),
                (State::AwaitingSchema, _) => Wait::Schema,
                (State::AwaitingBytes, _) => Wait::Bytes,
                (State::Ready | State::Waiting, _) => Wait::Worker,
            },
        }
    }
}

fn records_of(lane: &Lane) -> u64 {
    u64::from(lane.len) + lane.tail.as_ref().map_or(0, |tail| tail.count)
}
