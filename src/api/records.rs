//! Receiving records and answering for them.

use std::time::{Duration, Instant};

use axum::extract::{Request, State};
use axum::http::{HeaderValue, header};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::body::{self, Body, Caller, Receipts, bad_request};
use super::error::{ApiError, Code};
use super::{Api, HangUp, Shared};
use crate::config::{Config, DELAY_MAX, RECORDS_MAX};
use crate::delivery::body::shape::{Batch, RefusedReceipt, describe};
use crate::delivery::produce::NewRecord;
use crate::delivery::{AckError, DEFAULT_MAX_BYTES, reason_from};
use crate::engine::{Answer, NotTaken, RouteId, Want};
use crate::plumbing::Bounded;

const DEFAULT_WAIT: Duration = Duration::from_secs(20);

type Count = Bounded<1, { RECORDS_MAX as i64 }>;
type ByteCount = Bounded<1, { 1 << 30 }>;
type WaitMs = Bounded<0, 300_000>;
type LeaseMs = Bounded<1, { DELAY_MAX.as_millis() as i64 }>;
type DelayMs = Bounded<0, { DELAY_MAX.as_millis() as i64 }>;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReceiveRequest {
    /// Without it, any route that is not pushed. A batch has one route's records.
    route: Option<String>,
    #[schema(schema_with = Count::optional)]
    max_records: Option<Count>,
    #[schema(schema_with = Count::optional)]
    min_records: Option<Count>,
    #[schema(schema_with = Count::optional)]
    max_per_lane: Option<Count>,
    #[schema(schema_with = ByteCount::optional)]
    max_bytes: Option<ByteCount>,
    #[schema(schema_with = WaitMs::optional)]
    wait_ms: Option<WaitMs>,
    #[schema(schema_with = LeaseMs::optional)]
    lease_ms: Option<LeaseMs>,
    #[schema(schema_with = Receipts::optional)]
    ack: Option<Receipts>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AckRequest<'a> {
    #[schema(schema_with = Receipts::required)]
    receipts: Receipts,
    /// Reply only once the broker has stored every one.
    wait_for_commit: Option<bool>,
    /// Records to write, as in `/v1/produce`, only if every receipt is taken. Needs a receipt.
    #[serde(borrow)]
    #[schema(max_items = 100_000)]
    produce: Option<Vec<NewRecord<'a>>>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NackRequest {
    #[schema(schema_with = Receipts::required)]
    receipts: Receipts,
    #[schema(schema_with = DelayMs::optional)]
    delay_ms: Option<DelayMs>,
    /// Shown in status and kept with a dead letter. Cut at 512 bytes.
    reason: Option<String>,
    /// The fault is not the record's, so no failure is charged.
    unavailable: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RejectRequest {
    #[schema(schema_with = Receipts::required)]
    receipts: Receipts,
    /// Kept with the dead letter. Cut at 512 bytes.
    reason: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ExtendRequest {
    #[schema(schema_with = Receipts::required)]
    receipts: Receipts,
    #[schema(schema_with = LeaseMs::optional)]
    lease_ms: Option<LeaseMs>,
}

#[derive(Serialize, ToSchema)]
pub struct Answered {
    /// Empty when every receipt was taken.
    refused: Vec<RefusedReceipt>,
    /// Present when an ack had `produce`: one for each, in its order.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    produced: Option<Vec<Place>>,
}

#[derive(Serialize, ToSchema)]
pub struct Place {
    partition: i32,
    offset: i64,
}

/// Lend a batch
///
/// Acks the receipts in `ack`, then waits up to `wait_ms` (20,000) for `min_records` (1) and returns
/// at most `max_records`, `max_per_lane` of one lane and `max_bytes` (4 MiB). The app has `lease_ms`
/// to answer. The other defaults come from the route's `delivery` settings. `min_records` may not be above
/// `max_records`.
#[utoipa::path(post, path = "/v1/receive", tag = "records", request_body = ReceiveRequest, responses(
    (status = 200, description = "A batch, empty if nothing was ready in time.", body = Batch),
    (status = 409, description = "There is no such route, or every route is pushed.", body = ApiError),
    (status = 503, description = "Stopping. `ack` has been applied.", body = ApiError),
))]
pub async fn receive(
    State(api): Shared,
    Extension(HangUp(hang_up)): Extension<HangUp>,
    Caller(trace): Caller,
    Body(request): Body<ReceiveRequest>,
) -> Result<impl IntoResponse, ApiError> {
    let min_records = request.min_records.map_or(1, Count::count);
    let routes = routes_for(&api.config, request.route.as_deref())?;
    let mut wants = Vec::from_iter(routes.into_iter().map(|route| {
        let delivery = &api.config.routes[route.0].delivery;
        Want {
            route,
            min_records,
            max_records: (request.max_records)
                .map_or(delivery.max_records.max(min_records), Count::count),
            max_per_lane: (request.max_per_lane).map_or(delivery.max_per_lane, Count::count),
            max_bytes: (request.max_bytes).map_or(DEFAULT_MAX_BYTES, ByteCount::count),
            lease: request.lease_ms.map_or(delivery.lease, LeaseMs::millis),
            is_push: false,
            is_overdue: false,
        }
    }));
    if min_records > wants[0].max_records {
        return Err(bad_request("min_records is above max_records; lower it"));
    }
    let refused = request
        .ack
        .map(|receipts| answer(&api, &receipts, &Answer::Ack).refused);
    let until = Instant::now() + request.wait_ms.map_or(DEFAULT_WAIT, WaitMs::millis);
    let batch = match api.lender.receive((&mut wants, || 0), until).await {
        Ok(batch) => batch,
        Err(stopping) => return Err(ApiError::from(stopping).with_refused(refused)),
    };
    let refused = refused.map(|refused| serde_json::to_string(&refused).expect("plain data"));
    let head = (
        batch.as_ref().map_or(wants[0].lease, |it| it.lease),
        refused.as_deref(),
    );
    batch
        .iter()
        .for_each(|batch| api.lender.spans.receive(batch, &trace));
    let body = api.lender.encode(batch, head, Some(hang_up));
    Ok((
        [(
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/json"),
        )],
        axum::body::Body::new(body),
    ))
}

/// Mark records as done
///
/// With `produce`, either every receipt is taken or none is, and the reply waits until those records
/// are written: under `commit.transactional`, exactly once.
#[utoipa::path(post, path = "/v1/ack", tag = "records", request_body = AckRequest, responses(
    (status = 200, description = "Taken, except those in `refused`. With `wait_for_commit`, stored.", body = Answered),
    (status = 409, description = "With `wait_for_commit` or `produce`: a receipt was refused.", body = ApiError),
    (status = 422, description = "The broker will never take one of `produce`. The receipts' records come again.", body = ApiError),
    (status = 503, description = "With `wait_for_commit` or `produce`: the broker failed or was slow, or too many outputs wait.", body = ApiError),
))]
pub async fn ack(
    State(api): Shared,
    Caller(trace): Caller,
    request: Request,
) -> Result<Json<Answered>, ApiError> {
    let body = body::whole(request).await;
    let AckRequest {
        receipts,
        wait_for_commit,
        produce,
    } = body::parse(&body)?;
    let must_commit = wait_for_commit == Some(true);
    let mut produced = produce.as_ref().map(|_| Vec::new());
    let outputs = match produce.filter(|records| !records.is_empty()) {
        None if !must_commit => {
            return Ok(Json(Answered {
                produced,
                ..answer(&api, &receipts, &Answer::Ack)
            }));
        }
        None => None,
        Some(_) if receipts.0.is_empty() => {
            return Err(bad_request(
                "receipts: is empty; write records that ack nothing with /v1/produce",
            ));
        }
        Some(records) => Some(api.lender.pack("produce", &records, trace).await?),
    };
    drop(body);
    let is_committed = outputs.is_some() && api.config.commit.transactional;
    if let Some(outputs) = outputs {
        let places = api.lender.ack_with_outputs(&receipts.0, outputs).await?;
        let place = |(partition, offset)| Place { partition, offset };
        produced = Some(places.into_iter().map(place).collect());
    }
    if must_commit && !is_committed {
        api.lender.ack_and_commit(&receipts.0).await?;
    }
    Ok(Json(Answered {
        refused: Vec::new(),
        produced,
    }))
}

impl From<AckError> for ApiError {
    fn from(error: AckError) -> Self {
        match error {
            AckError::Refused(refused) => {
                let message =
                    "the receipts in `refused` were not taken, and their records may come again";
                Self::new(Code::Refused, message).with_refused(Some(describe(refused)))
            }
            AckError::NotTaken(NotTaken::Refused(refused)) => {
                let message = "the receipts in `refused` cannot be taken, so none was, and this call wrote nothing";
                Self::new(Code::Refused, message).with_refused(Some(describe(refused)))
            }
            AckError::NotTaken(NotTaken::Full) => Self::new(
                Code::QueueFull,
                "16 MiB of outputs wait for the broker; nothing has changed, so try again shortly",
            ),
            AckError::NotStored(cause) => cause.into(),
            AckError::NotWritten(cause) => cause.into(),
        }
    }
}

/// Have records delivered again later
///
/// After `delay_ms`, or else a delay that doubles with each retry.
#[utoipa::path(post, path = "/v1/nack", tag = "records", request_body = NackRequest, responses(
    (status = 200, description = "Taken, except those in `refused`.", body = Answered),
))]
pub async fn nack(State(api): Shared, Body(request): Body<NackRequest>) -> Json<Answered> {
    let nack = Answer::Nack {
        delay: request.delay_ms.map(DelayMs::millis),
        reason: request.reason.as_deref().map(reason_from),
        unavailable: request.unavailable == Some(true),
    };
    Json(answer(&api, &request.receipts, &nack))
}

/// Dead-letter records now
#[utoipa::path(post, path = "/v1/reject", tag = "records", request_body = RejectRequest, responses(
    (status = 200, description = "Taken, except those in `refused`.", body = Answered),
    (status = 409, description = "There is no dead-letter topic.", body = ApiError),
))]
pub async fn reject(
    State(api): Shared,
    Body(request): Body<RejectRequest>,
) -> Result<Json<Answered>, ApiError> {
    if let Some(route) = api.lender.route_without_dead_letters(&request.receipts.0) {
        let key = route.key("dead_letter.topic");
        let remedy =
            format!("rejected records need somewhere to go; set {key}, or ack or nack them");
        return Err(ApiError::new(Code::NoDeadLetterTopic, remedy));
    }
    let reject = Answer::Reject {
        reason: request.reason.as_deref().map(reason_from),
    };
    Ok(Json(answer(&api, &request.receipts, &reject)))
}

/// Keep working on records
///
/// The lease of each receipt's whole batch now ends `lease_ms` after this call.
#[utoipa::path(post, path = "/v1/extend", tag = "records", request_body = ExtendRequest, responses(
    (status = 200, description = "Taken, except those in `refused`.", body = Answered),
))]
pub async fn extend(State(api): Shared, Body(request): Body<ExtendRequest>) -> Json<Answered> {
    let lease = request.lease_ms.map(LeaseMs::millis);
    let refused = api.lender.extend(&request.receipts.0, lease);
    Json(Answered {
        refused: describe(refused),
        produced: None,
    })
}

/// The routes that a receive may take from.
fn routes_for(config: &Config, name: Option<&str>) -> Result<Vec<RouteId>, ApiError> {
    let routes = (0..)
        .map(RouteId)
        .zip(&config.routes)
        .filter(|(_, route)| match name {
            Some(name) => route.name.eq_ignore_ascii_case(name),
            None => route.push.url.is_none() || !config.has_routes(),
        });
    let routes = Vec::from_iter(routes.map(|(id, _)| id));
    if !routes.is_empty() {
        return Ok(routes);
    }
    let known = Vec::from_iter(config.routes.iter().map(|route| &*route.name)).join(", ");
    let cause = name.map_or("every route is pushed", |_| "there is no such route");
    Err(ApiError::new(
        Code::NoSuchRoute,
        format!("{cause}; set `route` to one of {known}"),
    ))
}

fn answer(api: &Api, receipts: &Receipts, answer: &Answer) -> Answered {
    let refused = api.lender.answer(&receipts.0, answer);
    Answered {
        refused: describe(refused),
        produced: None,
    }
}
