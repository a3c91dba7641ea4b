//! Shapes that several calls share, and the description of the batch that the codec writes.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::body::Bounded;
use crate::engine::Refused;
use crate::record::PartitionId;

pub type PartitionNumber = Bounded<0, { i32::MAX as i64 }>;
pub type Offset = Bounded<0, { i64::MAX }>;

#[derive(Serialize, ToSchema)]
pub struct RefusedReceipt {
    receipt: String,
    /// `stale`: that ownership has ended. `expired`: too late. `out_of_order`: an earlier record of its lane went back.
    #[schema(pattern = "^(stale|expired|out_of_order)$")]
    reason: &'static str,
}

pub fn describe(refused: Refused) -> Vec<RefusedReceipt> {
    let refused = refused.into_iter();
    refused
        .map(|(receipt, why)| RefusedReceipt {
            receipt: receipt.to_string(),
            reason: why.name(),
        })
        .collect()
}

#[derive(Serialize, ToSchema)]
pub struct TopicPartition {
    topic: String,
    partition: i32,
}

impl From<PartitionId> for TopicPartition {
    fn from(id: PartitionId) -> Self {
        Self {
            topic: id.topic.to_string(),
            partition: id.number,
        }
    }
}

/// The field beside it holds base64, whatever the configured format.
#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(try_from = "String")]
#[schema(rename_all = "lowercase")]
pub enum Encoding {
    Base64,
}

impl TryFrom<String> for Encoding {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        (name == "base64")
            .then_some(Self::Base64)
            .ok_or("the only encoding is \"base64\"")
    }
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "describes what the codec writes by hand")]
pub struct Batch {
    /// Stands for the batch's records that have no answer yet. Null when there are no records.
    #[schema(required)]
    receipt: Option<String>,
    lease_ms: u64,
    records: Vec<Record>,
    /// Present when the receive carried `ack`.
    #[schema(nullable = false)]
    refused: Option<Vec<RefusedReceipt>>,
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "describes what the codec writes by hand")]
pub struct Record {
    receipt: String,
    topic: String,
    partition: i32,
    offset: i64,
    /// Milliseconds since 1970, or -1 if the record has none.
    timestamp: i64,
    /// Counts this record's deliveries in this ownership.
    attempt: u32,
    /// How often it has been charged with a failure, across restarts and moves.
    failures: u32,
    /// In `delivery.key_format`. Null is Kafka's null.
    key: serde_json::Value,
    #[schema(nullable = false)]
    key_encoding: Option<Encoding>,
    #[schema(nullable = false)]
    key_schema_id: Option<u32>,
    /// In `delivery.value_format`. Null is Kafka's null.
    value: serde_json::Value,
    #[schema(nullable = false)]
    value_encoding: Option<Encoding>,
    #[schema(nullable = false)]
    value_schema_id: Option<u32>,
    headers: Vec<Header>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Header {
    pub name: String,
    pub name_encoding: Option<Encoding>,
    pub value: Option<String>,
    /// The encoding of `value`.
    pub encoding: Option<Encoding>,
}
