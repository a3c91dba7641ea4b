//! Writing records, for an app that has no Kafka client.

use axum::Json;
use axum::extract::{Request, State};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Shared;
use super::body::{self, Caller};
use super::error::{ApiError, Code};
use crate::delivery::produce::NewRecord;
use crate::kafka::SendError;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ProduceRequest<'a> {
    #[serde(borrow)]
    #[schema(max_items = 100_000)]
    records: Vec<NewRecord<'a>>,
}

#[derive(Serialize, ToSchema)]
pub struct Produced {
    /// One for each record of the request, in its order.
    records: Vec<Placed>,
}

/// Either `partition` and `offset`, or `error`.
#[derive(Serialize, ToSchema)]
pub struct Placed {
    #[serde(skip_serializing_if = "Option::is_none")]
    partition: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    offset: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<WriteError>,
}

#[derive(Serialize, ToSchema)]
pub struct WriteError {
    code: String,
    message: String,
}

/// Write records
///
/// Replies once the broker has confirmed or refused each. Without `partition`, a key goes where
/// Kafka's Java client would put it. The call's `traceparent`, `tracestate` and `baggage` go into
/// each record that has no trace of its own.
#[utoipa::path(post, path = "/v1/produce", tag = "records", request_body = ProduceRequest, responses(
    (status = 200, description = "The place or the error of each record.", body = Produced),
    (status = 503, description = "The producer's queue is full, or the schema registry is out of reach. Nothing was written.", body = ApiError),
))]
pub async fn produce(
    State(api): Shared,
    Caller(trace): Caller,
    request: Request,
) -> Result<Json<Produced>, ApiError> {
    let body = body::whole(request).await;
    let ProduceRequest { records } = body::parse(&body)?;
    let (outgoing, span) = api.lender.pack("records", &records, trace).await?;
    let results = api
        .producer
        .send(&outgoing)
        .await
        .map_err(|error| match error {
            SendError::QueueFull => ApiError::new(
                Code::QueueFull,
                "the producer's queue is full and nothing was written; try again shortly",
            ),
            SendError::NoProducer(cause) => ApiError::new(Code::BrokerUnavailable, cause),
        })?;
    let confirmed = results.iter().filter(|result| result.is_ok()).count();
    api.metrics.records_produced_total.inc_by(confirmed as u64);
    let placed = results.into_iter().map(|result| match result {
        Ok((partition, offset)) => Placed {
            partition: Some(partition),
            offset: Some(offset),
            error: None,
        },
        Err(failure) => {
            let error = WriteError {
                code: failure.code(),
                message: failure.to_string(),
            };
            span.fail(&error.message);
            Placed {
                partition: None,
                offset: None,
                error: Some(error),
            }
        }
    });
    Ok(Json(Produced {
        records: placed.collect(),
    }))
}
