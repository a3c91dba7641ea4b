//! The engine's state as plain data, for status and metrics.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::buffer::Buffer;
use super::lane::LaneState;
use super::partition::Partition;
use super::{Engine, Obstacle, Reason, Refusal};
use crate::record::PartitionId;

/// A lane with this many records, and a tenth of its partition's, is a hot key.
const HOT_LANE_RECORDS: u32 = 100;

pub struct Snapshot {
    pub partitions: Vec<PartitionSnapshot>,
    pub topics: Vec<(Arc<str>, TopicCounts)>,
    pub refused: [(Refusal, u64); Refusal::ALL.len()],
    pub buffer_bytes: usize,
    pub withheld: usize,
    /// How long the oldest settled record has waited for a commit.
    pub uncommitted_age: Duration,
    /// Why the last commit failed, if it did.
    pub commit_error: Option<Reason>,
}

/// Totals since the process began.
#[derive(Clone, Copy, Debug, Default)]
pub struct TopicCounts {
    pub acked: u64,
    pub dead_lettered: u64,
    pub retried_nack: u64,
    pub retried_expired: u64,
    pub retried_unavailable: u64,
}

pub struct PartitionSnapshot {
    pub id: PartitionId,
    pub committed: Option<i64>,
    pub end: Option<i64>,
    /// Offsets from the commit to the end of the log.
    pub lag: Option<i64>,
    pub held: usize,
    pub leased: usize,
    pub paused: bool,
    pub limit: Option<Limit>,
    pub oldest: Option<Oldest>,
}

/// The record that holds the commit point.
pub struct Oldest {
    pub offset: i64,
    pub attempts: u32,
    pub reason: Option<Reason>,
    /// Since it was read from the broker.
    pub age: Duration,
}

/// What keeps a partition from flowing, or from flowing faster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Limit {
    Paused,
    Draining,
    DeadLetterFailing(Reason),
    DeadLetterBudget,
    MetadataFull,
    Retrying,
    HotKey,
    Buffer,
    App,
    Broker,
    Fetch(Obstacle),
}

impl Limit {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Paused => "paused",
            Self::Draining => "draining",
            Self::DeadLetterFailing(_) => "dead_letter_failing",
            Self::DeadLetterBudget => "dead_letter_budget",
            Self::MetadataFull => "metadata_full",
            Self::Retrying => "retrying",
            Self::HotKey => "hot_key",
            Self::Buffer => "buffer",
            Self::App => "app",
            Self::Broker => "broker",
            Self::Fetch(obstacle) => obstacle.kind.name(),
        }
    }
}

impl Engine {
    pub fn snapshot(&self, now: Instant) -> Snapshot {
        let buffer = &self.buffer;
        let partitions = || {
            buffer
                .owned
                .values()
                .map(|&index| &buffer.partitions[index as usize])
        };
        let uncommitted_since = partitions()
            .filter_map(|p| self.commits.uncommitted_since(p))
            .min();
        Snapshot {
            partitions: partitions()
                .map(|partition| buffer.describe(now, partition))
                .collect(),
            topics: buffer.topics.clone(),
            refused: Refusal::ALL.map(|refusal| (refusal, self.refused[refusal as usize])),
            buffer_bytes: self.leases.open_bytes()
                + partitions().map(|p| p.held_bytes).sum::<usize>(),
            withheld: partitions().map(|partition| partition.withheld).sum(),
            uncommitted_age: now.saturating_duration_since(uncommitted_since.unwrap_or(now)),
            commit_error: self.commits.last_error(),
        }
    }
}

impl Buffer {
    fn describe(&self, now: Instant, partition: &Partition) -> PartitionSnapshot {
        let committed = partition.stored.as_ref().map(|stored| stored.offset);
        let end = (partition.end.max(partition.high_watermark)).max(partition.position);
        let from = committed.or(self.commit_point(partition)).unwrap_or(0);
        let oldest = self.slots.get(partition.head as usize).map(|slot| Oldest {
            offset: slot.offset,
            attempts: slot.attempts,
            reason: slot
                .trouble
                .as_ref()
                .and_then(|trouble| trouble.reason.clone()),
            age: Duration::from_millis(100)
                * self.tenths_since_start(now).wrapping_sub(slot.read_at),
        });
        PartitionSnapshot {
            id: partition.id.clone(),
            committed,
            end,
            lag: end.map(|end| (end - from).max(0)),
            held: partition.held,
            leased: partition.leased,
            paused: partition.paused,
            limit: self.limit(partition),
            oldest,
        }
    }

    fn limit(&self, partition: &Partition) -> Option<Limit> {
        if partition.paused {
            return Some(Limit::Paused);
        } else if partition.draining {
            return Some(Limit::Draining);
        }
        let obstacle = partition.obstacle.clone().map(Limit::Fetch);
        if partition.has_fault() || (partition.held == 0 && obstacle.is_some()) {
            return obstacle;
        }
        let Some(oldest) = self.slots.get(partition.head as usize) else {
            let starved_by = if self.demand.full {
                Limit::Buffer
            } else {
                Limit::Broker
            };
            let cause = if self.ring.is_empty() {
                starved_by
            } else {
                Limit::App
            };
            return partition.is_behind().then_some(cause);
        };
        let trouble = oldest.trouble.as_deref();
        let lane = &self.lanes[oldest.lane as usize];
        let is_hot = lane.len >= HOT_LANE_RECORDS && lane.len as usize * 10 >= partition.held;
        // Most of what is held waits behind another record of its lane.
        let is_lane_bound = (partition.ready.len() + partition.leased) * 10 < partition.held;
        let is_out_of_room = self.demand.full || partition.fetching.crowding;
        if let Some(error) = trouble.and_then(|trouble| trouble.write_error.clone()) {
            Some(Limit::DeadLetterFailing(error))
        } else if partition.withheld > 0 {
            Some(Limit::DeadLetterBudget)
        } else if trouble.is_some_and(|t| t.setbacks > 0) && lane.state != LaneState::Ready {
            Some(Limit::Retrying)
        } else if is_hot && is_lane_bound && oldest.attempts + partition.leased as u32 > 0 {
            Some(Limit::HotKey)
        } else if partition.is_metadata_full(self.metadata_limit) {
            Some(Limit::MetadataFull)
        } else if partition.ready.len() > 0 {
            Some(Limit::App)
        } else {
            let buffer = (is_out_of_room && partition.is_behind()).then_some(Limit::Buffer);
            buffer.or(obstacle)
        }
    }
}
