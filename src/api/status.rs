//! What the member is doing, and why each partition is not flowing if it is not.

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Shared;
use crate::config::{Concurrency, Route};
use crate::delivery::body;
use crate::engine::{LaneReport, Limit, Obstacle, ObstacleKind, PartitionSnapshot, Wait};
use crate::record::PartitionId;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Status {
    /// `joining`, `running`, `fenced`, `left` or `stopping`.
    pub state: String,
    /// Why it is not running.
    pub reason: Option<String>,
    pub instance_id: String,
    pub group: String,
    /// Why the last commit failed, until one succeeds.
    pub commit_error: Option<String>,
    pub partitions: Vec<PartitionStatus>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct PartitionStatus {
    pub route: String,
    pub topic: String,
    pub partition: i32,
    /// The group's commit, if it has one.
    pub committed: Option<i64>,
    /// The end of the log, as of the last second.
    pub end: Option<i64>,
    pub lag: Option<i64>,
    /// Records that are not settled. Each offset that has not been read counts as one.
    pub backlog: Option<u64>,
    /// The part of the backlog whose lane's first record has gone back, or waits for its schema,
    /// its dead letter or `delivery.delay`.
    pub held_up: u64,
    /// Unsettled records in the buffer.
    pub held: usize,
    pub leased: usize,
    pub paused: bool,
    pub limited_by: Option<LimitedBy>,
    pub oldest: Option<OldestRecord>,
    /// The ten that have waited longest, oldest first.
    pub lanes: Vec<LaneStatus>,
}

/// What keeps the partition from flowing, or from flowing faster.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct LimitedBy {
    pub code: String,
    pub message: String,
    /// The first offset that cannot be read, which a skip takes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offset: Option<i64>,
}

/// The record that holds the commit point.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct OldestRecord {
    pub offset: i64,
    pub attempts: u32,
    /// Why it last went back.
    pub reason: Option<String>,
    /// Since it was read from the broker.
    pub age_ms: u64,
}

/// A lane, by its first record.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct LaneStatus {
    /// As text, cut at 256 bytes. Null for a null key, and until a parked record has been looked up.
    pub key: Option<String>,
    /// `base64` if the key is not text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_encoding: Option<String>,
    pub offset: i64,
    /// How many unsettled records the lane has among those read.
    pub records: u64,
    /// `worker`, `answer`, `retry`, `delay`, `dead_letter`, `schema` or `bytes`.
    pub waits_for: String,
    /// What is left of a retry's delay, or of `delivery.delay`.
    pub retry_in_ms: Option<u64>,
    pub failures: u32,
    pub reason: Option<String>,
    pub age_ms: u64,
    /// Some of its records' bytes have been dropped, and will be fetched again.
    pub parked: bool,
}

/// Show the member and its partitions
#[utoipa::path(get, path = "/v1/status", tag = "operations", responses(
    (status = 200, description = "The member's state, and each partition that it owns.", body = Status),
))]
pub async fn status(State(api): Shared) -> Json<Status> {
    let snapshot = api.hub.with(|engine, now| engine.snapshot(now));
    let health = api.hub.health();
    let partitions = snapshot
        .partitions
        .into_iter()
        .map(|it| describe(&api.config.routes[it.route.0], it));
    Json(Status {
        state: health.state.name().into(),
        reason: health.reason.as_deref().map(str::to_owned),
        instance_id: api.config.member.instance_id.clone(),
        group: api.config.kafka.group.clone(),
        commit_error: snapshot.commit_error.as_deref().map(str::to_owned),
        partitions: partitions.collect(),
    })
}

fn describe(route: &Route, partition: PartitionSnapshot) -> PartitionStatus {
    let limited_by = partition
        .limit
        .map(|limit| explain(route, &partition.id, &limit));
    PartitionStatus {
        route: route.name.clone(),
        topic: partition.id.topic.to_string(),
        partition: partition.id.number,
        committed: partition.committed,
        end: partition.end,
        lag: partition.lag,
        backlog: partition.backlog,
        held_up: partition.held_up,
        held: partition.held,
        leased: partition.leased,
        paused: partition.paused,
        limited_by,
        oldest: partition.lanes.first().map(|oldest| OldestRecord {
            offset: oldest.offset,
            attempts: oldest.attempts,
            reason: oldest.reason.as_deref().map(str::to_owned),
            age_ms: oldest.age.as_millis() as u64,
        }),
        lanes: partition.lanes.iter().map(describe_lane).collect(),
    }
}

fn describe_lane(lane: &LaneReport) -> LaneStatus {
    let key = lane.record.as_ref().and_then(|record| record.parts().key);
    let (key, is_base64) = key.map(body::key_for_people).unzip();
    let (waits_for, retry_in) = match lane.wait {
        Wait::Worker => ("worker", None),
        Wait::Answer => ("answer", None),
        Wait::Retry(delay) => ("retry", Some(delay)),
        Wait::Delay(left) => ("delay", Some(left)),
        Wait::DeadLetter => ("dead_letter", None),
        Wait::Schema => ("schema", None),
        Wait::Bytes => ("bytes", None),
    };
    LaneStatus {
        key,
        key_encoding: (is_base64 == Some(true)).then(|| "base64".into()),
        offset: lane.offset,
        records: lane.records,
        waits_for: waits_for.into(),
        retry_in_ms: retry_in.map(|delay| delay.as_millis() as u64),
        failures: lane.failures,
        reason: lane.reason.as_deref().map(str::to_owned),
        age_ms: lane.age.as_millis() as u64,
        parked: lane.is_parked,
    }
}

fn explain(route: &Route, id: &PartitionId, limit: &Limit) -> LimitedBy {
    let limited_by = |message: &str, offset| LimitedBy {
        code: limit.name().into(),
        message: message.into(),
        offset,
    };
    let message: &str = match limit {
        Limit::Fetch(obstacle) => {
            return limited_by(&explain_obstacle(id, obstacle), obstacle.kind.skippable());
        }
        Limit::DeadLetterFailing(error)
        | Limit::SchemaRegistry(error)
        | Limit::OverflowFailing(error) => error,
        Limit::TransactionFailing(error) => {
            &format!("transactions fail, and acks with outputs wait for one to pass: {error}")
        }
        Limit::AppDown(reason) => &format!(
            "the app takes no pushes ({reason}); mend it, or {}",
            route.key("push.url")
        ),
        Limit::CrashLoop(deaths) => &format!(
            "the partition's owner has died {deaths} times in a row, so each few records wait for a commit until the one at fault is found"
        ),
        Limit::Rereading => {
            "the oldest records are parked, and wait to be fetched again; raise delivery.buffer if this lasts"
        }
        Limit::Paused => "paused by an operator; `pillion resume` restarts it",
        Limit::Draining => "being given up; waiting for open leases",
        Limit::DeadLetterBudget => {
            "exhausted records keep retrying because the budget is empty; mend the app or raise dead_letter.burst"
        }
        Limit::MetadataFull => {
            "a commit can record no more waiting records; set commit.overflow_topic if it is unset, or settle the oldest"
        }
        Limit::Retrying => {
            "the oldest record is being retried, and other keys go on; mend the app, or `pillion skip` it"
        }
        Limit::HotKey => "most records wait behind another of their lane; raise max_per_lane",
        Limit::Buffer => "the buffer is full of unsettled records; raise delivery.buffer",
        Limit::Delay => &format!(
            "the next record is not due yet, as {} asks",
            route.key("delivery.delay")
        ),
        Limit::MaxRate => &format!(
            "records are ready and wait for {}; raise it",
            route.key("delivery.max_rate")
        ),
        Limit::PushConcurrency(most) => &match route.push.concurrency {
            Concurrency::Fixed(_) => format!(
                "records are ready, and all {most} pushes that {} allows are unanswered; raise it, or set it to \"auto\"",
                route.key("push.concurrency")
            ),
            Concurrency::Auto => format!(
                "records are ready, and all {most} pushes that {} allows are unanswered; raise it",
                route.key("push.max_concurrency")
            ),
        },
        Limit::App if route.push.url.is_some() => {
            "records are ready and wait for the app, or for push.min_records; make it quicker, or add pods"
        }
        Limit::App => "records are ready and wait for the app; add workers or raise max_records",
        Limit::Broker => {
            "waiting for the broker, which is slow or far away; check its load and the network on the way"
        }
    };
    limited_by(message, None)
}

fn explain_obstacle(id: &PartitionId, Obstacle { kind, detail }: &Obstacle) -> String {
    let PartitionId { topic, number } = id;
    let skip = |offset| {
        format!(
            "give its records up with `pillion skip --topic {topic} --partition {number} --offset {offset}`"
        )
    };
    let elect = "make a sound replica the leader";
    match kind {
        ObstacleKind::Damaged(at) => format!(
            "the log is damaged at offset {at} ({detail}); {elect}, or {}",
            skip(at)
        ),
        ObstacleKind::Unreadable(at) => format!(
            "the broker returns nothing from offset {at} ({detail}), so the batch there is damaged or its tiered storage does not answer; {elect}, or {}",
            skip(at)
        ),
        ObstacleKind::BatchTooLarge(at) => format!(
            "the batch at offset {at} unpacks to more than a third of the limit ({detail}); set that under kafka.properties to three times the batch's size, and give the pod memory for the batch, or {}",
            skip(at)
        ),
        ObstacleKind::FetchFailing => format!("cannot fetch: {detail}"),
        ObstacleKind::Throttled => format!(
            "{detail} throttles this client; raise the consumer_byte_rate quota of its user or client id"
        ),
        ObstacleKind::OpenTransaction(at) => format!(
            "waiting for a transaction that has been open since offset {at}, with {detail} from there on; its producer must end it, or `kafka-transactions.sh find-hanging` finds it"
        ),
    }
}
