//! The engine's state as plain data, for status and metrics.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Engine;
use crate::engine::ids::{Reason, RouteId};
use crate::engine::partition::{Obstacle, Partition};
use crate::engine::schedule::{Refusal, Shortage};
use crate::engine::store::{LaneReport, Report, Wait};
use crate::record::PartitionId;

/// A lane with this many records, and a tenth of its partition's, is a hot key.
const HOT_LANE_RECORDS: u64 = 100;

pub struct Snapshot {
    pub partitions: Vec<PartitionSnapshot>,
    pub topics: Vec<(Arc<str>, RouteId, TopicCounts)>,
    pub refused: [(Refusal, u64); Refusal::ALL.len()],
    pub buffer_bytes: usize,
    pub withheld: usize,
    /// How long the oldest settled record has waited for a commit.
    pub uncommitted_age: Duration,
    pub output_bytes: usize,
    /// How long the oldest ack with outputs has waited.
    pub output_age: Duration,
    /// Why the last commit failed, if it did.
    pub commit_error: Option<Reason>,
}

/// Totals since the process began.
#[derive(Clone, Copy, Debug, Default)]
pub struct TopicCounts {
    pub acked: u64,
    pub dead_lettered: u64,
    pub filtered: u64,
    pub retried_nack: u64,
    pub retried_expired: u64,
    pub retried_unavailable: u64,
    /// Fetched by the second reader, wanted or not.
    pub reread: u64,
}

/// When a topic's records are deleted. `None` for never.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    pub time: Option<Duration>,
    /// Of each partition.
    pub bytes: Option<u64>,
}

/// Kafka's own.
impl Default for Retention {
    fn default() -> Self {
        let (time, bytes) = (Some(Duration::from_secs(7 * 24 * 3600)), None);
        Self { time, bytes }
    }
}

pub struct PartitionSnapshot {
    pub id: PartitionId,
    pub route: RouteId,
    pub committed: Option<i64>,
    pub end: Option<i64>,
    /// Offsets from the commit to the end of the log.
    pub lag: Option<i64>,
    /// Records that are not settled. Each offset that is not read yet counts as one.
    pub backlog: Option<u64>,
    /// Those of them that more workers would not move.
    pub held_up: u64,
    pub held: usize,
    pub leased: usize,
    pub parked_lanes: usize,
    pub paused: bool,
    pub limit: Option<Limit>,
    /// The lanes that have waited longest. The first holds the commit point.
    pub lanes: Vec<LaneReport>,
    /// How far that one's record is on its way to being deleted, from 0 to 1.
    pub retention_used: f64,
}

/// What keeps a partition from flowing, or from flowing faster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Limit {
    Paused,
    Draining,
    DeadLetterFailing(Reason),
    DeadLetterBudget,
    TransactionFailing(Reason),
    AppDown(Reason),
    SchemaRegistry(Reason),
    /// So many owners have died in a row.
    CrashLoop(u32),
    OverflowFailing(Reason),
    MetadataFull,
    Retrying,
    HotKey,
    Rereading,
    /// The next record is not due yet.
    Delay,
    MaxRate,
    /// So many pushes are unanswered, which is all that may be.
    PushConcurrency(usize),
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
            Self::TransactionFailing(_) => "transaction_failing",
            Self::AppDown(_) => "app_down",
            Self::SchemaRegistry(_) => "schema_registry",
            Self::CrashLoop(_) => "crash_loop",
            Self::OverflowFailing(_) => "overflow_failing",
            Self::MetadataFull => "metadata_full",
            Self::Retrying => "retrying",
            Self::HotKey => "hot_key",
            Self::Rereading => "rereading",
            Self::Delay => "delay",
            Self::MaxRate => "max_rate",
            Self::PushConcurrency(_) => "push_concurrency",
            Self::Buffer => "buffer",
            Self::App => "app",
            Self::Broker => "broker",
            Self::Fetch(obstacle) => obstacle.kind.name(),
        }
    }
}

impl Engine {
    pub fn handle_retention(&mut self, topic: &str, retention: Retention) {
        let known = self.topics.iter_mut().filter(|it| *it.name == *topic);
        known.for_each(|topic| topic.retention = retention);
    }

    pub fn snapshot(&self, now: Instant) -> Snapshot {
        let (mut partitions, mut withheld) = (Vec::new(), 0);
        for index in self.partitions.indexes() {
            let partition = &self.partitions[index];
            let report = partition.lanes.report(now, self.rules.clock);
            withheld += report.withheld;
            partitions.push(self.describe(now, partition, report));
        }
        let bytes = |partition: &Partition| partition.held_bytes() + partition.parked_bytes();
        let uncommitted =
            (self.partitions.iter()).filter_map(|it| it.checkpoint.uncommitted_since());
        Snapshot {
            partitions,
            topics: (self
                .topics
                .iter()
                .map(|it| (it.name.clone(), it.route, it.counts)))
            .collect(),
            refused: Refusal::ALL.map(|refusal| (refusal, self.refused[refusal as usize])),
            buffer_bytes: self.leases.open_bytes()
                + self.transaction.letter_bytes()
                + self.partitions.iter().map(bytes).sum::<usize>(),
            withheld,
            uncommitted_age: now.saturating_duration_since(uncommitted.min().unwrap_or(now)),
            output_bytes: self.outputs.bytes(),
            output_age: now.saturating_duration_since(self.outputs.oldest().unwrap_or(now)),
            commit_error: self.commits.last_error(),
        }
    }

    fn describe(&self, now: Instant, partition: &Partition, report: Report) -> PartitionSnapshot {
        let committed = partition.checkpoint.stored().map(|stored| stored.offset);
        let (end, oldest) = (partition.reading.log_end(), report.oldest.first());
        let commit_point = oldest.map(|lane| lane.offset).or(partition.frontier());
        let unread = end.map(|end| partition.unread(end));
        let not_due = partition.delayed_until().and(unread);
        PartitionSnapshot {
            id: partition.id.clone(),
            route: partition.route,
            committed,
            end,
            lag: end.map(|end| (end - committed.or(commit_point).unwrap_or(0)).max(0)),
            backlog: unread.map(|unread| report.records + unread),
            held_up: report.held_up + not_due.unwrap_or(0),
            held: partition.held(),
            leased: partition.lanes.tally().leased,
            parked_lanes: report.parked_lanes,
            paused: partition.is_paused(),
            limit: self.limit(now, partition, &report),
            retention_used: oldest.map_or(0.0, |lane| self.retention_used(now, partition, lane)),
            lanes: report.oldest,
        }
    }

    /// The size is of unpacked records, so on a compressed topic this errs on the early side.
    fn retention_used(&self, now: Instant, partition: &Partition, lane: &LaneReport) -> f64 {
        let Retention { time, bytes } = self.topics[partition.topic].retention;
        let stamped = lane.record.as_ref().map(|record| record.parts().timestamp);
        let age = match stamped.and_then(|it| u64::try_from(it).ok()) {
            Some(at) => Duration::from_millis(self.rules.clock.unix_ms(now).saturating_sub(at)),
            None => lane.age,
        };
        let later = partition
            .reading
            .log_end()
            .map_or(0, |end| end - lane.offset);
        let size = later as f64 * partition.reading.record_bytes() as f64;
        let by_time = time.map_or(0.0, |time| age.div_duration_f64(time));
        by_time
            .max(bytes.map_or(0.0, |bytes| size / bytes as f64))
            .min(1.0)
    }

    fn limit(&self, now: Instant, partition: &Partition, report: &Report) -> Option<Limit> {
        if partition.is_paused() {
            return Some(Limit::Paused);
        } else if partition.is_draining() {
            return Some(Limit::Draining);
        }
        let obstacles = [
            partition.reading.obstacle(),
            self.passes.obstacle(partition.ownership.index),
        ];
        let mut obstacles = obstacles.into_iter().flatten();
        if let Some(fault) = obstacles.clone().find(|it| it.kind.is_fault()) {
            return Some(Limit::Fetch(fault.clone()));
        }
        let obstacle = obstacles.next().cloned().map(Limit::Fetch);
        let (id, route) = (partition.route, &self.routes[partition.route.0]);
        let is_out_of_room =
            self.demand.of(id).is_full() || self.first_reads.is_crowding(partition);
        let delay = partition.delayed_until().map(|_| Limit::Delay);
        let Some(oldest) = report.oldest.first() else {
            let cause = match (self.partitions.ready_lanes(id), is_out_of_room) {
                (1.., _) => self.limit_on_ready(now, id),
                (0, true) => Limit::Buffer,
                (0, false) => Limit::Broker,
            };
            return delay
                .or(obstacle)
                .or(partition.reading.is_behind().then_some(cause));
        };
        let (ready, leased) = (partition.lanes.ready_len(), partition.lanes.tally().leased);
        let is_full = partition.full_for(now).is_some() && ready == 0;
        let schemas = route.gate.schemas.as_ref().filter(|_| report.awaits_schema);
        let schema_error = schemas.and_then(|it| it.error(partition.ownership));
        let is_hot = oldest.records >= HOT_LANE_RECORDS && oldest.records * 10 >= report.records;
        // Most of what is unsettled waits behind another record of its lane.
        let is_lane_bound = (ready + leased) as u64 * 10 < report.records;
        if let Some(error) = report.write_error.clone() {
            Some(Limit::DeadLetterFailing(error))
        } else if let Some(error) = self
            .commits
            .last_error()
            .filter(|_| self.settings.is_transactional)
        {
            Some(Limit::TransactionFailing(error))
        } else if let Some((reason, _)) = route.policy.outage() {
            Some(Limit::AppDown(reason.clone()))
        } else if let Some(error) = schema_error {
            Some(Limit::SchemaRegistry(error))
        } else if matches!(oldest.wait, Wait::Delay(_)) && ready == 0 {
            Some(Limit::Delay)
        } else if is_full {
            Some(
                (self.commits.overflow_error()).map_or(Limit::MetadataFull, Limit::OverflowFailing),
            )
        } else if report.withheld > 0 {
            Some(Limit::DeadLetterBudget)
        } else if partition.deaths.is_wary() {
            Some(Limit::CrashLoop(partition.deaths.count()))
        } else if self.first_reads.is_crowding(partition) && ready == 0 && oldest.has_gone_back {
            Some(Limit::Buffer)
        } else if oldest.has_gone_back && oldest.wait != Wait::Worker {
            Some(Limit::Retrying)
        } else if oldest.wait == Wait::Bytes {
            obstacle.or(Some(Limit::Rereading))
        } else if ready > 0 && route.pace.as_ref().is_some_and(|it| it.is_limiting(now)) {
            Some(Limit::MaxRate)
        } else if is_hot && is_lane_bound && oldest.attempts + leased as u32 > 0 {
            Some(Limit::HotKey)
        } else if ready > 0 {
            Some(self.limit_on_ready(now, id))
        } else {
            let is_crowded_out = is_out_of_room && partition.reading.is_behind();
            delay
                .or(is_crowded_out.then_some(Limit::Buffer))
                .or(obstacle)
        }
    }

    /// Why records of the route that are ready have not been lent.
    fn limit_on_ready(&self, now: Instant, id: RouteId) -> Limit {
        let route = &self.routes[id.0];
        match self.settings.routes[id.0].max_pushes {
            _ if let Some((reason, _)) = route.policy.outage() => Limit::AppDown(reason.clone()),
            _ if route.pace.as_ref().is_some_and(|it| it.is_limiting(now)) => Limit::MaxRate,
            Some(most) if self.leases.open_count(id) >= most => Limit::PushConcurrency(most),
            _ if route.shortage == Some(Shortage::MaxPerLane) => Limit::HotKey,
            _ => Limit::App,
        }
    }
}
