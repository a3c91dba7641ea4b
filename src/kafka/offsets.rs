//! Asking the broker about offsets: where a partition begins, and where its log does.

use std::collections::{BTreeMap, BTreeSet};

use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{Offset, TopicPartitionList};

use super::client::{LOOKUP_TIMEOUT, Native};
use super::ffi;
use crate::engine::Start;
use crate::engine::metadata::{self, Progress, TopicId};
use crate::record::PartitionId;

pub fn ids_of(list: &TopicPartitionList) -> Vec<PartitionId> {
    list.elements()
        .iter()
        .map(|element| PartitionId::new(element.topic(), element.partition()))
        .collect()
}

pub fn list_of<'a>(ids: impl IntoIterator<Item = &'a PartitionId>) -> TopicPartitionList {
    list_at(ids.into_iter().map(|id| (id, Offset::Invalid)))
}

pub fn list_at<'a>(
    offsets: impl IntoIterator<Item = (&'a PartitionId, Offset)>,
) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (id, offset) in offsets {
        list.add_partition(&id.topic, id.number)
            .set_offset(offset)
            .expect("not a negative offset");
    }
    list
}

/// The ids of the partitions' topics. One that does not exist is left out.
pub fn topic_ids(consumer: &Native, ids: &[PartitionId]) -> KafkaResult<BTreeMap<String, TopicId>> {
    let topics = Vec::from_iter(ids.iter().map(|id| &*id.topic).collect::<BTreeSet<_>>());
    // By default librdkafka would wait for the controller, which may be down or not be named.
    let metadata = consumer.fetch_metadata(topics.first().copied(), LOOKUP_TIMEOUT)?;
    let leaders = metadata
        .topics()
        .iter()
        .flat_map(|topic| topic.partitions())
        .map(|p| p.leader());
    let mut brokers = [metadata.orig_broker_id()].into_iter().chain(leaders);
    let broker = brokers.find(|&id| id >= 0).unwrap_or(-1);
    let described = ffi::admin::describe_topics(consumer, broker, &topics, false, LOOKUP_TIMEOUT);
    let described = described.map_err(KafkaError::MetadataFetch)?.into_iter();
    Ok(described
        .filter_map(|(name, topic)| Some((name, topic.ok()?.id)))
        .collect())
}

/// For each partition: its start, its end, or its first offset from a time in milliseconds.
/// A partition with no record from that time on is left out.
pub fn look_up(
    consumer: &Native,
    ids: &[PartitionId],
    at: Offset,
) -> KafkaResult<BTreeMap<PartitionId, i64>> {
    if ids.is_empty() {
        return Ok(BTreeMap::new());
    }
    let list =
        consumer.offsets_for_times(list_at(ids.iter().map(|id| (id, at))), LOOKUP_TIMEOUT)?;
    let offsets = ids_of(&list).into_iter().zip(offsets_in(&list)?);
    Ok(offsets
        .filter_map(|(id, offset)| Some((id, offset?)))
        .collect())
}

/// The group's commits, each with the topic id in its metadata where that is ours.
pub fn committed(
    consumer: &Native,
    ids: &[PartitionId],
) -> KafkaResult<BTreeMap<PartitionId, (TopicId, Progress)>> {
    if ids.is_empty() {
        return Ok(BTreeMap::new());
    }
    let list = consumer.committed_offsets(list_of(ids), LOOKUP_TIMEOUT)?;
    let commits = ids_of(&list)
        .into_iter()
        .zip(offsets_in(&list)?)
        .zip(ffi::commit_metadata(&list));
    let stored = |offset, text| {
        metadata::decode(offset, text).unwrap_or((TopicId::default(), Progress::at(offset)))
    };
    Ok(commits
        .filter_map(|((id, offset), text)| Some((id, stored(offset?, text))))
        .collect())
}

/// Where each partition's new ownership begins, and whether its commit was for an earlier topic
/// of the same name.
pub fn starts(
    consumer: &Native,
    ids: &[PartitionId],
) -> KafkaResult<Vec<(PartitionId, Start, bool)>> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let topic_ids = topic_ids(consumer, ids)?;
    let mut commits = committed(consumer, ids)?;
    let starts = ids.iter().map(|id| {
        let topic_id = topic_ids.get(&*id.topic).copied().unwrap_or_default();
        let commit = commits.remove(id);
        let is_stray = commit
            .as_ref()
            .is_some_and(|(stored, _)| stored.differs_from(topic_id));
        let committed = commit.filter(|_| !is_stray).map(|(_, progress)| progress);
        (
            id.clone(),
            Start {
                topic_id,
                committed,
            },
            is_stray,
        )
    });
    Ok(starts.collect())
}

/// Carries out `start_from = "latest"`: commits `ends` for each topic on which the group has no
/// commit. It commits other members' partitions too, or they would see a topic that has a commit
/// and read theirs from the start.
pub fn commit_where_new(consumer: &Native, ends: &BTreeMap<PartitionId, i64>) -> KafkaResult<()> {
    let commits = committed(consumer, &ends.keys().cloned().collect::<Vec<_>>())?;
    let known: BTreeSet<_> = commits.keys().map(|id| &id.topic).collect();
    let new = ends.iter().filter(|(id, _)| !known.contains(&id.topic));
    let list = list_at(new.map(|(id, &end)| (id, Offset::Offset(end))));
    if list.count() == 0 {
        Ok(())
    } else {
        consumer.commit(&list, CommitMode::Sync)
    }
}

fn offsets_in(list: &TopicPartitionList) -> KafkaResult<Vec<Option<i64>>> {
    let elements = list.elements().into_iter();
    elements
        .map(|element| {
            element
                .error()
                .map(|()| element.offset().to_raw().filter(|&raw| raw >= 0))
        })
        .collect()
}
