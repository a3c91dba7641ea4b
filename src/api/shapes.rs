//! Shapes that several calls share.

use serde::Serialize;
use utoipa::ToSchema;

pub use crate::delivery::produce::PartitionNumber;
use crate::plumbing::Bounded;
use crate::record::PartitionId;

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
