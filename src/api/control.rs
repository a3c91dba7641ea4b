//! The operator's calls: pause, resume, seek, skip and leave.

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa::openapi::KnownFormat;
use utoipa::openapi::schema::{Object, ObjectBuilder, OneOfBuilder, Schema, SchemaFormat, Type};

use super::body::{Body, bad_request};
use super::error::{ApiError, Code};
use super::shapes::{Offset, PartitionNumber, TopicPartition};
use super::{Api, Shared};
use crate::delivery::{COMMIT_TIMEOUT, SkipFailure};
use crate::engine::SkipError;
use crate::group::LeaveError;
use crate::kafka::{OperatorError, Seek, SeekTarget};
use crate::record::PartitionId;

/// Neither field means everything, later assignments too. `partition` needs `topic`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Scope {
    topic: Option<String>,
    #[schema(schema_with = PartitionNumber::optional)]
    partition: Option<PartitionNumber>,
}

#[derive(Serialize, ToSchema)]
pub struct Paused {
    /// The partitions that this member owns and that are now paused.
    paused: Vec<TopicPartition>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SeekRequest {
    topic: String,
    #[schema(schema_with = PartitionNumber::optional)]
    partition: Option<PartitionNumber>,
    #[schema(schema_with = target_schema)]
    to: serde_json::Value,
}

#[derive(Serialize, ToSchema)]
pub struct Sought {
    moved: Vec<Moved>,
    /// Make the same call on the pods that own these.
    owned_elsewhere: Vec<TopicPartition>,
}

#[derive(Serialize, ToSchema)]
pub struct Moved {
    topic: String,
    partition: i32,
    from: Option<i64>,
    to: i64,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SkipRequest {
    topic: String,
    #[schema(schema_with = PartitionNumber::required)]
    partition: PartitionNumber,
    #[schema(schema_with = Offset::required)]
    offset: Offset,
    /// Skip it even if it cannot be written to the dead-letter topic.
    discard: Option<bool>,
}

#[derive(Serialize, ToSchema)]
pub struct Skipped {
    dead_lettered: bool,
    /// After a skip of what cannot be read: the offset at which reading goes on.
    #[serde(skip_serializing_if = "Option::is_none")]
    resumed_at: Option<i64>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Empty {}

/// Stop lending
///
/// Membership is kept and open leases can still be answered. A restart clears it.
#[utoipa::path(post, path = "/v1/pause", tag = "operations", request_body = Scope, responses(
    (status = 200, description = "Paused.", body = Paused),
    (status = 409, description = "The topic is not subscribed to.", body = ApiError),
))]
pub async fn pause(State(api): Shared, Body(scope): Body<Scope>) -> Result<Json<Paused>, ApiError> {
    set_paused(&api, &scope, true)
}

/// Lend again
///
/// With no topic, it also rejoins the group after a leave.
#[utoipa::path(post, path = "/v1/resume", tag = "operations", request_body = Scope, responses(
    (status = 200, description = "Resumed.", body = Paused),
    (status = 409, description = "The topic is not subscribed to.", body = ApiError),
))]
pub async fn resume(
    State(api): Shared,
    Body(scope): Body<Scope>,
) -> Result<Json<Paused>, ApiError> {
    let paused = set_paused(&api, &scope, false)?;
    if scope.topic.is_none() {
        api.member.rejoin();
    }
    Ok(paused)
}

/// Replay or pass over records
///
/// Moves the partitions that this member owns, and commits before it replies. Open leases on them
/// become stale.
#[utoipa::path(post, path = "/v1/seek", tag = "operations", request_body = SeekRequest, responses(
    (status = 200, description = "Moved and committed.", body = Sought),
    (status = 409, description = "No such topic or partition here, or the offset is outside the log.", body = ApiError),
    (status = 503, description = "The broker did not answer, or the commit failed.", body = ApiError),
))]
pub async fn seek(
    State(api): Shared,
    Body(request): Body<SeekRequest>,
) -> Result<Json<Sought>, ApiError> {
    let to = parse_target(&request.to).ok_or_else(|| {
        bad_request("to: expected an offset, \"earliest\", \"latest\" or a time such as \"2027-01-02T09:00:00Z\"")
    })?;
    check_subscribed(&api, &request.topic)?;
    let seek = Seek {
        topic: request.topic,
        partition: request.partition.map(|p| p.0 as i32),
        to,
    };
    let sought = api.operator.seek(seek).await?;
    sought.commit.stored_within(COMMIT_TIMEOUT).await?;
    let moved = sought.moved.into_iter().map(|(id, from, to)| Moved {
        topic: id.topic.to_string(),
        partition: id.number,
        from,
        to,
    });
    let owned_elsewhere = sought.owned_elsewhere.into_iter().map(Into::into).collect();
    Ok(Json(Sought {
        moved: moved.collect(),
        owned_elsewhere,
    }))
}

/// Settle one record without the app
///
/// It goes through the dead-letter topic if there is one, and is committed before the reply.
/// With the `offset` of a partition's `limited_by`, it passes over the stretch that cannot be read.
#[utoipa::path(post, path = "/v1/skip", tag = "operations", request_body = SkipRequest, responses(
    (status = 200, description = "Settled and committed.", body = Skipped),
    (status = 409, description = "This member does not hold that record, or it is not first in its lane.", body = ApiError),
    (status = 503, description = "The dead-letter write or the commit failed, or the broker did not answer.", body = ApiError),
))]
pub async fn skip(
    State(api): Shared,
    Body(request): Body<SkipRequest>,
) -> Result<Json<Skipped>, ApiError> {
    check_subscribed(&api, &request.topic)?;
    let id = PartitionId::new(&request.topic, request.partition.0 as i32);
    let offset = request.offset.0;
    let discard = request.discard == Some(true);
    let skipped = api.lender.skip(&api.operator, (&id, offset), discard).await;
    let skipped = skipped.map_err(|failure| match failure {
        SkipFailure::Refused(error) => cannot_skip(&id, offset, error),
        SkipFailure::Operator(error) => error.into(),
        SkipFailure::NotStored(cause) => cause.into(),
    })?;
    Ok(Json(Skipped {
        dead_lettered: skipped.is_dead_lettered,
        resumed_at: skipped.resumed_at,
    }))
}

/// Leave the group
///
/// Drains, commits and hands the partitions over. The member stays out until resumed or restarted.
#[utoipa::path(post, path = "/v1/leave", tag = "operations", request_body = Empty, responses(
    (status = 200, description = "Left.", body = Empty),
    (status = 503, description = "Stopping, or the commit or the leave was not confirmed.", body = ApiError),
))]
pub async fn leave(
    State(api): Shared,
    Body(Empty {}): Body<Empty>,
) -> Result<Json<Empty>, ApiError> {
    api.member.leave().await?.map_err(|error| match error {
        LeaveError::CommitFailed => ApiError::new(
            Code::CommitFailed,
            "left, but the last commit failed; some acked records will be delivered again",
        ),
        LeaveError::Unconfirmed => ApiError::new(
            Code::BrokerUnavailable,
            "the group did not confirm the leave; any partitions move at the session timeout",
        ),
    })?;
    Ok(Json(Empty {}))
}

impl From<OperatorError> for ApiError {
    fn from(error: OperatorError) -> Self {
        match error {
            OperatorError::NotOwned(message) => Self::new(Code::NotOwned, message),
            OperatorError::OutOfRange(message) => Self::new(Code::OutOfRange, message),
            OperatorError::Broker(message) => Self::new(Code::BrokerUnavailable, message),
        }
    }
}

fn cannot_skip(id: &PartitionId, offset: i64, error: SkipError) -> ApiError {
    let (code, cause) = match error {
        SkipError::NotOwned => (
            Code::NotOwned,
            "this member does not own it; call the pod that does".into(),
        ),
        SkipError::NotHeld => (
            Code::NotHeld,
            "it has settled, is not read yet, or is parked behind another of its lane; see `pillion status`".into(),
        ),
        SkipError::Behind(first) => (
            Code::NotHeld,
            format!("offset {first} comes first; settle that one"),
        ),
    };
    ApiError::new(
        code,
        format!("cannot skip offset {offset} of {id}: {cause}"),
    )
}

fn set_paused(api: &Api, scope: &Scope, paused: bool) -> Result<Json<Paused>, ApiError> {
    let (topic, partition) = (scope.topic.as_deref(), scope.partition.map(|p| p.0 as i32));
    match topic {
        Some(topic) => check_subscribed(api, topic)?,
        None if partition.is_some() => return Err(bad_request("partition needs topic as well")),
        None => {}
    }
    let now_paused = api
        .hub
        .with(|engine, now| engine.set_paused(now, topic.map(|t| (t, partition)), paused));
    tracing::info!(
        topic,
        partition,
        "an operator {} lending",
        if paused { "paused" } else { "resumed" }
    );
    Ok(Json(Paused {
        paused: now_paused.into_iter().map(Into::into).collect(),
    }))
}

fn check_subscribed(api: &Api, topic: &str) -> Result<(), ApiError> {
    let is_subscribed =
        crate::subscription::check_name(topic).is_ok() && api.config.kafka.topics.matches(topic);
    let error = || {
        ApiError::new(
            Code::NotSubscribed,
            "that topic is not in kafka.topics or any route; check its spelling",
        )
    };
    is_subscribed.then_some(()).ok_or_else(error)
}

fn parse_target(to: &serde_json::Value) -> Option<SeekTarget> {
    match to.as_str() {
        None => Offset::deserialize(to)
            .ok()
            .map(|offset| SeekTarget::Offset(offset.0)),
        Some("earliest") => Some(SeekTarget::Earliest),
        Some("latest") => Some(SeekTarget::Latest),
        Some(time) => time
            .parse()
            .ok()
            .map(|time: jiff::Timestamp| SeekTarget::Time(time.as_millisecond())),
    }
}

fn target_schema() -> Schema {
    let text = || ObjectBuilder::new().schema_type(Type::String);
    let time: Object = text()
        .format(Some(SchemaFormat::KnownFormat(KnownFormat::DateTime)))
        .pattern(Some("^[0-9]"))
        .build();
    let ends = text().enum_values(Some(["earliest", "latest"]));
    OneOfBuilder::new()
        .item(Offset::required())
        .item(ends)
        .item(time)
        .into()
}
