//! The records that an app asks to have written: by a produce call, on an ack, or in a push's reply.

use std::borrow::Cow;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::Lender;
use super::body::shape::{Encoding, Header};
use super::body::{BadRecord, decode_base64, decode_field};
use super::errands::ANY_ROUTE;
use super::spans::Span;
use super::trace::TraceContext;
use crate::config::{Format, RECORDS_MAX};
use crate::plumbing::Bounded;
use crate::record::{self, Field, Outgoing, Record};
use crate::subscription::check_name;

pub type PartitionNumber = Bounded<0, { i32::MAX as i64 }>;
/// A record with no timestamp is received with -1, and is produced with the time of the call.
type Timestamp = Bounded<-1, { i64::MAX }>;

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
    /// In `produce.key_format`.
    #[schema(value_type = Value, required = false)]
    key: Option<&'a RawValue>,
    key_encoding: Option<Encoding>,
    /// In `produce.value_format`.
    #[schema(value_type = Value, required = false)]
    value: Option<&'a RawValue>,
    value_encoding: Option<Encoding>,
    headers: Option<Vec<Header>>,
    /// Under the `schema` format: the value's subject, where it is not `TOPIC-value`.
    subject: Option<Box<str>>,
    /// The key's, where it is not `TOPIC-key`.
    key_subject: Option<Box<str>>,
    /// The value's Protobuf message, where it is not the first of its schema.
    message: Option<Box<str>>,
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
    /// Ignored.
    #[serde(rename = "key_schema_id")]
    #[schema(value_type = Value, required = false)]
    _key_schema_id: Option<IgnoredAny>,
    /// Ignored.
    #[serde(rename = "key_schema_guid")]
    #[schema(value_type = Value, required = false)]
    _key_schema_guid: Option<IgnoredAny>,
    /// Ignored.
    #[serde(rename = "value_schema_id")]
    #[schema(value_type = Value, required = false)]
    _value_schema_id: Option<IgnoredAny>,
    /// Ignored.
    #[serde(rename = "value_schema_guid")]
    #[schema(value_type = Value, required = false)]
    _value_schema_guid: Option<IgnoredAny>,
}

impl NewRecord<'_> {
    /// No topic's name is longer.
    fn shown_topic(&self) -> &str {
        &self.topic[..self.topic.floor_char_boundary(249)]
    }
}

impl Lender {
    /// `list` is what the request calls them. The caller's trace goes into each that has none.
    pub async fn pack(
        &self,
        list: &str,
        records: &[NewRecord<'_>],
        trace: TraceContext,
    ) -> Result<(Vec<Outgoing>, Span), BadRecord> {
        if records.len() as u64 > RECORDS_MAX {
            return Err(BadRecord::Invalid(format!(
                "{list}: more than 100,000; split them over several calls"
            )));
        }
        let span = (self.spans).send(records.iter().map(NewRecord::shown_topic), &trace);
        let (trace, mut scratch) = (span.pass_on(trace), Vec::new());
        let mut packed = Vec::<Outgoing>::with_capacity(records.len());
        for (index, new) in records.iter().enumerate() {
            let topic = match packed.last() {
                Some(last) if *last.topic == *new.topic => last.topic.clone(),
                _ => self.allowed_topic(new)?,
            };
            let record =
                self.pack_one(new, &trace, &mut scratch)
                    .await
                    .map_err(|bad| match bad {
                        BadRecord::Invalid(cause) => {
                            BadRecord::Invalid(format!("{list}[{index}].{cause}"))
                        }
                        other => other,
                    })?;
            let partition = new.partition.map(|it| it.0 as i32);
            packed.push(Outgoing {
                topic,
                partition,
                record,
            });
        }
        Ok((packed, span))
    }

    fn allowed_topic(&self, new: &NewRecord<'_>) -> Result<Arc<str>, BadRecord> {
        match check_name(&new.topic).is_ok() && self.config.produce.topics.matches(&new.topic) {
            true => Ok((*new.topic).into()),
            false => Err(BadRecord::TopicNotAllowed(format!(
                "the app may not write to {:?}; add it to produce.topics",
                new.shown_topic()
            ))),
        }
    }

    async fn pack_one(
        &self,
        new: &NewRecord<'_>,
        trace: &TraceContext,
        scratch: &mut Vec<u8>,
    ) -> Result<Record, BadRecord> {
        let (mut fields, mut outdated) = ([None, None], Vec::new());
        for (field, raw, encoding, subject) in [
            (Field::Key, new.key, new.key_encoding, &new.key_subject),
            (Field::Value, new.value, new.value_encoding, &new.subject),
        ] {
            let (Some(raw), name) = (raw, field.name()) else {
                continue;
            };
            let format = self.config.produce.format(field);
            fields[field as usize] =
                Some(if format == Some(Format::Schema) && encoding.is_none() {
                    // A copy of a received record's header would name the schema that it had then.
                    outdated.push(field.schema_header().as_bytes());
                    let subject = subject
                        .as_deref()
                        .map_or_else(|| format!("{}-{name}", new.topic), str::to_owned);
                    let message = new.message.as_deref().filter(|_| field == Field::Value);
                    (self
                        .codec(ANY_ROUTE)
                        .encode_with_schema(field, (&subject, message), raw.get())
                        .await?)
                        .into()
                } else if subject.is_some() && encoding.is_none() {
                    return Err(BadRecord::Invalid(format!(
                        "{name}: has a subject, which needs produce.{name}_format = \"schema\""
                    )));
                } else {
                    let format = format.unwrap_or(self.config.delivery.format(field));
                    decode_field(raw, format, encoding.is_some())
                        .map_err(|cause| BadRecord::Invalid(format!("{name}: {cause}")))?
                });
        }
        let headers = new.headers.iter().flatten().map(|header| {
            let value = (header.value.as_deref()).map(|value| header_bytes(value, header.encoding));
            Ok((
                header_bytes(&header.name, header.name_encoding)?,
                value.transpose()?,
            ))
        });
        let mut headers = headers.collect::<Result<Vec<_>, BadRecord>>()?;
        headers.retain(|(name, _)| !outdated.contains(&&**name));
        let traced =
            trace.additions(|wanted| headers.iter().any(|(name, _)| **name == *wanted.as_bytes()));
        let own = headers.iter().map(|(name, value)| record::Header {
            name,
            value: value.as_deref(),
        });
        let timestamp = match new.timestamp.map(|timestamp| timestamp.0) {
            // librdkafka takes 0 for the time of the call.
            Some(0) => {
                let remedy =
                    "timestamp: 0 cannot be written; send 1, or none for the time of the call";
                return Err(BadRecord::Invalid(remedy.into()));
            }
            timestamp => timestamp.unwrap_or(0).max(0),
        };
        let [key, value]: &[Option<Cow<'_, [u8]>>; 2] = &fields;
        Ok(Record::pack(
            scratch,
            timestamp,
            key.as_deref(),
            value.as_deref(),
            own.chain(traced),
        ))
    }
}

fn header_bytes(text: &str, encoding: Option<Encoding>) -> Result<Cow<'_, [u8]>, BadRecord> {
    match encoding {
        Some(Encoding::Base64) => (decode_base64(text).map(Cow::Owned))
            .map_err(|cause| BadRecord::Invalid(format!("headers: {cause}"))),
        None => Ok(text.as_bytes().into()),
    }
}
