//! What the member is doing, and why each partition is not flowing if it is not.

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Shared;
use crate::engine::{Limit, PartitionSnapshot};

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
    pub topic: String,
    pub partition: i32,
    /// The group's commit, if it has one.
    pub committed: Option<i64>,
    /// The end of the log, as of the last second.
    pub end: Option<i64>,
    pub lag: Option<i64>,
    /// Unsettled records in the buffer.
    pub held: usize,
    pub leased: usize,
    pub paused: bool,
    pub limited_by: Option<LimitedBy>,
    pub oldest: Option<OldestRecord>,
}

/// What keeps the partition from flowing, or from flowing faster.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct LimitedBy {
    pub code: String,
    pub message: String,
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

/// Show the member and its partitions
#[utoipa::path(get, path = "/v1/status", tag = "operations", responses(
    (status = 200, description = "The member's state, and each partition that it owns.", body = Status),
))]
pub async fn status(State(api): Shared) -> Json<Status> {
    let snapshot = api.hub.with(|engine, now| engine.snapshot(now));
    let (health, outage) = (api.hub.health(), api.lender.outage());
    let partitions = snapshot
        .partitions
        .into_iter()
        .map(|p| describe(p, outage.as_deref()));
    Json(Status {
        state: health.state.name().into(),
        reason: health.reason.as_deref().map(str::to_owned),
        instance_id: api.config.member.instance_id.clone(),
        group: api.config.kafka.group.clone(),
        commit_error: snapshot.commit_error.as_deref().map(str::to_owned),
        partitions: partitions.collect(),
    })
}

fn describe(partition: PartitionSnapshot, registry_outage: Option<&str>) -> PartitionStatus {
    let limited_by = match registry_outage {
        Some(outage) if partition.held > 0 && !partition.paused => {
            Some(("schema_registry", outage.into()))
        }
        _ => partition.limit.map(explain),
    };
    PartitionStatus {
        topic: partition.id.topic.to_string(),
        partition: partition.id.number,
        committed: partition.committed,
        end: partition.end,
        lag: partition.lag,
        held: partition.held,
        leased: partition.leased,
        paused: partition.paused,
        limited_by: limited_by.map(|(code, message)| LimitedBy {
            code: code.into(),
            message,
        }),
        oldest: partition.oldest.map(|oldest| OldestRecord {
            offset: oldest.offset,
            attempts: oldest.attempts,
            reason: oldest.reason.as_deref().map(str::to_owned),
            age_ms: oldest.age.as_millis() as u64,
        }),
    }
}

fn explain(limit: Limit) -> (&'static str, String) {
    let (code, message) = match limit {
        Limit::DeadLetterFailing(error) => return ("dead_letter_failing", error.to_string()),
        Limit::Paused => (
            "paused",
            "paused by an operator; `pillion resume` restarts it",
        ),
        Limit::Draining => ("draining", "being given up; waiting for open leases"),
        Limit::DeadLetterBudget => (
            "dead_letter_budget",
            "exhausted records keep retrying because the budget is empty; mend the app or raise dead_letter.burst",
        ),
        Limit::MetadataFull => (
            "metadata_full",
            "the commit can hold no more acks past a gap; settle the oldest records, or `pillion skip` them",
        ),
        Limit::Retrying => (
            "retrying",
            "the oldest record is being retried; mend the app, or `pillion skip` it",
        ),
        Limit::HotKey => (
            "hot_key",
            "most records wait behind another of their lane; raise max_per_lane",
        ),
        Limit::Buffer => (
            "buffer",
            "the buffer is full of unsettled records; raise delivery.buffer",
        ),
        Limit::App => (
            "app",
            "records are ready and wait for the app; add workers or raise max_records",
        ),
        Limit::Broker => (
            "broker",
            "waiting for the broker; if it is far away, raise delivery.buffer, which sets the size of a fetch",
        ),
    };
    (code, message.into())
}
