//! Shapes that several calls share.

use serde::Serialize;
use utoipa::ToSchema;

use super::body::Bounded;
use crate::record::PartitionId;

pub type PartitionNumber = Bounded<0, { i32::MAX as i64 }>;
pub type Offset = Bounded<0, { i64::MAX }>;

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
