//! The partitions that a reader has stopped at a fault or a gap, and when to try each again.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Instant;

use super::probe;
use super::reader::Fault;
use crate::engine::{Obstacle, ObstacleKind};
use crate::kafka::security::Security;
use crate::plumbing::Backoff;
use crate::record::PartitionId;

/// Another replica, a mended file or a new ACL may let a later try pass.
const RETRIES: Backoff = Backoff::millis(1_000, 8_000);
/// A transaction marker.
const TRUSTED_GAP_MIN: i64 = 1;

#[derive(Default)]
pub struct Barriers {
    partitions: BTreeMap<PartitionId, Barrier>,
    /// For each topic, twice the longest gap that has proved empty. So a topic that has gaps by
    /// nature is checked a few times, and the rest of a segment still stands out.
    trusted_gaps: BTreeMap<Arc<str>, i64>,
    /// One at a time, since its result may vouch for the other gaps.
    check: Option<Check>,
}

struct Check {
    id: PartitionId,
    gap: Range<i64>,
    /// Finds whether the gap hides records.
    thread: JoinHandle<Result<bool, String>>,
}

struct Barrier {
    state: State,
    failures: u32,
}

enum State {
    RetryAt(Instant),
    /// Started again, and nothing has come yet.
    Retrying,
    /// Until a seek, a skip or a restart.
    Closed,
    Gap(Range<i64>),
}

/// What a check of a gap found.
pub enum Checked {
    Empty(Arc<str>),
    Damaged(PartitionId, Obstacle),
}

impl Barriers {
    pub fn trusted_gap(&self, topic: &str) -> i64 {
        *self.trusted_gaps.get(topic).unwrap_or(&TRUSTED_GAP_MIN)
    }

    pub fn has(&self, id: &PartitionId) -> bool {
        self.partitions.contains_key(id)
    }

    /// Whether a new reader should leave the partition alone.
    pub fn is_stopped(&self, id: &PartitionId) -> bool {
        (self.partitions.get(id)).is_some_and(|it| !matches!(it.state, State::Retrying))
    }

    /// The partition has been read from, or its read has ended.
    pub fn lift(&mut self, id: &PartitionId) {
        self.partitions.remove(id);
    }

    pub fn raise(&mut self, now: Instant, id: &PartitionId, fault: &Fault) {
        self.retry_later(now, id);
        if !fault.may_pass {
            self.barrier(id).state = State::Closed;
        }
    }

    pub fn raise_at_gap(&mut self, id: &PartitionId, gap: Range<i64>) {
        self.barrier(id).state = State::Gap(gap);
    }

    /// The partitions to start again now.
    pub fn poll_retries(&mut self, now: Instant) -> Vec<PartitionId> {
        let mut due = Vec::new();
        for (id, barrier) in &mut self.partitions {
            let trusted = *self.trusted_gaps.get(&id.topic).unwrap_or(&TRUSTED_GAP_MIN);
            let is_due = match &barrier.state {
                State::RetryAt(at) => *at <= now,
                State::Gap(gap) => gap.end - gap.start <= trusted,
                State::Retrying | State::Closed => false,
            };
            if is_due {
                barrier.state = State::Retrying;
                due.push(id.clone());
            }
        }
        due
    }

    /// Checks gaps on another thread.
    pub fn poll_check(&mut self, now: Instant, security: &Arc<Security>) -> Option<Checked> {
        if self.check.is_none() {
            let (id, gap) = self
                .partitions
                .iter()
                .find_map(|(id, it)| match &it.state {
                    State::Gap(gap) => Some((id.clone(), gap.clone())),
                    _ => None,
                })?;
            let task = (security.clone(), id.clone(), gap.clone());
            let check = move || probe::hides_records(&task.0, &task.1, &task.2);
            let thread = std::thread::spawn(check);
            self.check = Some(Check { id, gap, thread });
        }
        let Check { id, gap, thread } = self.check.take_if(|it| it.thread.is_finished())?;
        let result = thread.join().expect("a panic ends the process");
        if result == Ok(false) {
            let trusted = self.trusted_gaps.entry(id.topic.clone()).or_default();
            *trusted = (*trusted).max((gap.end - gap.start).saturating_mul(2));
            return Some(Checked::Empty(id.topic));
        }
        let is_waiting = |it: &&Barrier| matches!(&it.state, State::Gap(same) if *same == gap);
        self.partitions.get(&id).filter(is_waiting)?;
        self.retry_later(now, &id);
        let Range { start, end } = gap;
        let (kind, detail) = match result {
            Ok(_) => (
                ObstacleKind::Damaged(start),
                format!("the broker passes over the records up to offset {end}"),
            ),
            Err(cause) => (
                ObstacleKind::FetchFailing,
                format!("cannot check that offsets {start} to {end} hold no record: {cause}"),
            ),
        };
        let detail = detail.into();
        Some(Checked::Damaged(id, Obstacle { kind, detail }))
    }

    pub fn is_checking(&self) -> bool {
        self.check.is_some()
    }

    fn retry_later(&mut self, now: Instant, id: &PartitionId) {
        let barrier = self.barrier(id);
        barrier.failures = barrier.failures.saturating_add(1);
        barrier.state = State::RetryAt(now + RETRIES.after(barrier.failures));
    }

    fn barrier(&mut self, id: &PartitionId) -> &mut Barrier {
        self.partitions.entry(id.clone()).or_insert(Barrier {
            state: State::Closed,
            failures: 0,
        })
    }
}
