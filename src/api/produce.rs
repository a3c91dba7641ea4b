//! Writing records, for an app that has no Kafka client.

use std::borrow::Cow;

use axum::Json;
use axum::extract::{Request, State};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::body::{self, Bounded, Caller, bad_request};
use super::error::{ApiError, Code};
use super::shapes::PartitionNumber;
use super::{Api, Shared};
use crate::config::RECORDS_MAX;
use crate::delivery::body::shape::{Encoding, Header};
use crate::delivery::body::{decode_base64, decode_field};
use crate::delivery::trace::TraceContext;
use crate::kafka::{Outgoing, SendError};
use crate::record::{self, Record};
use crate::subscription::check_name;

/// A record with no timestamp is received with -1, and is produced with the time of the call.
type Timestamp = Bounded<-1, { i64::MAX }>;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ProduceRequest<'a> {
    #[serde(borrow)]
    #[schema(max_items = 100_000)]
    records: Vec<NewRecord<'a>>,
}

/// Encoded as on receive, so that a received record can be produced as it is.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRecord<'a> {
    #[serde(borrow)]
    #[schema(value_type = String)]
    topic: Cow<'a, str>,
    #[schema(schema_with = PartitionNumber::optional)]
    partition: Option<PartitionNumber>,
    #[schema(schema_with = Timestamp::optional)]
    timestamp: Option<Timestamp>,
    /// In `delivery.key_format`.
    #[schema(value_type = Value, required = false)]
    key: Option<&'a RawValue>,
    key_encoding: Option<Encoding>,
    /// In `delivery.value_format`.
    #[schema(value_type = Value, required = false)]
    value: Option<&'a RawValue>,
    value_encoding: Option<Encoding>,
    headers: Option<Vec<Header>>,
    /// Ignored.
    #[serde(rename = "receipt")]
    #[schema(value_type = Value, required = false)]
    _receipt: Option<IgnoredAny>,
    /// Ignored.
    #[serde(rename = "offset")]
    #[schema(value_type = Value, required = false)]
    _offset: Option<IgnoredAny>,
    /// Ignored.
    #[serde(rename = "attempt")]
    #[schema(value_type = Value, required = false)]
    _attempt: Option<IgnoredAny>,
    /// Ignored.
    #[serde(rename = "failures")]
    #[schema(value_type = Value, required = false)]
    _failures: Option<IgnoredAny>,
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
    (status = 503, description = "The producer's queue is full. Nothing was written.", body = ApiError),
))]
pub async fn produce(
    State(api): Shared,
    Caller(trace): Caller,
    request: Request,
) -> Result<Json<Produced>, ApiError> {
    let body = body::whole(request).await;
    let ProduceRequest { records } = body::parse(&body)?;
    if records.len() as u64 > RECORDS_MAX {
        return Err(bad_request(
            "records: more than 100,000; split them over several calls",
        ));
    }
    let topics = records
        .iter()
        .map(|new| &new.topic[..new.topic.floor_char_boundary(249)]);
    let span = api.lender.spans.send(topics, &trace);
    let (trace, mut scratch) = (span.pass_on(trace), Vec::new());
    let outgoing = records.iter().enumerate().map(|(index, new)| {
        check_allowed(&api, &new.topic)?;
        let record = pack(&api, new, &trace, &mut scratch)
            .map_err(|cause| bad_request(format!("records[{index}].{cause}")))?;
        Ok(Outgoing {
            topic: &new.topic,
            partition: new.partition.map(|p| p.0 as i32),
            record,
        })
    });
    let outgoing = outgoing.collect::<Result<Vec<_>, ApiError>>()?;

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

fn check_allowed(api: &Api, topic: &str) -> Result<(), ApiError> {
    if check_name(topic).is_ok() && api.config.produce.topics.matches(topic) {
        return Ok(());
    }
    let topic = &topic[..topic.floor_char_boundary(249)];
    Err(ApiError::new(
        Code::TopicNotAllowed,
        format!("the app may not write to {topic:?}; add it to produce.topics"),
    ))
}

fn pack(
    api: &Api,
    new: &NewRecord<'_>,
    trace: &TraceContext,
    scratch: &mut Vec<u8>,
) -> Result<Record, String> {
    let formats = &api.config.delivery;
    let field = |name, field: Option<_>, format, encoding: Option<Encoding>| {
        let bytes = field.map(|field| decode_field(field, format, encoding.is_some()));
        bytes
            .transpose()
            .map_err(|cause| format!("{name}: {cause}"))
    };
    let key = field("key", new.key, formats.key_format, new.key_encoding)?;
    let value = field("value", new.value, formats.value_format, new.value_encoding)?;
    let headers = new.headers.iter().flatten().map(|header| {
        let value = header
            .value
            .as_deref()
            .map(|value| header_bytes(value, header.encoding));
        Ok((
            header_bytes(&header.name, header.name_encoding)?,
            value.transpose()?,
        ))
    });
    let headers = headers.collect::<Result<Vec<_>, String>>()?;
    let traced =
        trace.additions(|wanted| headers.iter().any(|(name, _)| **name == *wanted.as_bytes()));
    let own = headers.iter().map(|(name, value)| record::Header {
        name,
        value: value.as_deref(),
    });
    let timestamp = match new.timestamp.map(|timestamp| timestamp.0) {
        // librdkafka takes 0 for the time of the call.
        Some(0) => {
            return Err(
                "timestamp: 0 cannot be written; send 1, or none for the time of the call".into(),
            );
        }
        timestamp => timestamp.unwrap_or(0).max(0),
    };
    Ok(Record::pack(
        scratch,
        timestamp,
        key.as_deref(),
        value.as_deref(),
        own.chain(traced),
    ))
}

fn header_bytes(text: &str, encoding: Option<Encoding>) -> Result<Cow<'_, [u8]>, String> {
    match encoding {
        Some(Encoding::Base64) => decode_base64(text)
            .map(Cow::Owned)
            .map_err(|cause| format!("headers: {cause}")),
        None => Ok(text.as_bytes().into()),
    }
}
