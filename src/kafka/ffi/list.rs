//! Lists of partitions, with the leader epochs and raw metadata that rust-rdkafka leaves out.

use rdkafka::bindings as rd;
use rdkafka::{Offset, TopicPartitionList};

use super::base::{Outcome, bytes, epoch, outcome};
use crate::record::{PartitionId, Position};

/// One partition of a list that librdkafka has filled in.
pub struct Element<'a> {
    pub id: PartitionId,
    pub error: Outcome<()>,
    pub position: Option<Position>,
    /// rust-rdkafka panics on any that is not UTF-8.
    pub metadata: &'a [u8],
}

pub fn of<'a>(ids: impl IntoIterator<Item = &'a PartitionId>) -> TopicPartitionList {
    at(ids, Offset::Invalid)
}

pub fn at<'a>(ids: impl IntoIterator<Item = &'a PartitionId>, at: Offset) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for id in ids {
        let mut element = list.add_partition(&id.topic, id.number);
        element.set_offset(at).expect("not a negative offset");
    }
    list
}

pub fn push(list: &mut TopicPartitionList, id: &PartitionId, position: Position, metadata: &str) {
    let mut element = list.add_partition(&id.topic, id.number);
    let offset = Offset::Offset(position.offset);
    element.set_offset(offset).expect("not a negative offset");
    if !metadata.is_empty() {
        element.set_metadata(metadata);
    }
    // SAFETY: the list is live and ours alone, and has just been given this element.
    unsafe {
        let last = (*list.ptr()).elems.add(list.count() - 1);
        rd::rd_kafka_topic_partition_set_leader_epoch(last, position.leader_epoch.unwrap_or(-1));
    }
}

pub fn elements(list: &TopicPartitionList) -> impl Iterator<Item = Element<'_>> {
    let named = list.elements().into_iter().enumerate();
    // SAFETY: the list is live, and owns these elements and their metadata.
    named.map(|(index, element)| unsafe {
        let raw = &*(*list.ptr()).elems.add(index);
        Element {
            id: PartitionId::new(element.topic(), raw.partition),
            error: outcome(raw.err),
            position: (raw.offset >= 0).then(|| Position {
                offset: raw.offset,
                leader_epoch: epoch(rd::rd_kafka_topic_partition_get_leader_epoch(raw)),
            }),
            metadata: bytes(raw.metadata, raw.metadata_size).unwrap_or_default(),
        }
    })
}
