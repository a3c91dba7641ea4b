//! Where a partition's log begins and ends, and where the group is in it.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult};

use super::TIMEOUT;
use super::topics::topic_ids;
use crate::engine::Start;
use crate::engine::metadata::{self, Progress, TopicId};
use crate::group::Found;
use crate::kafka::ffi::list;
use crate::record::{PartitionId, Position};

/// A partition with no leader must not hold up the assign of the others for long.
const EPOCH_TIMEOUT: Duration = Duration::from_secs(1);

/// The group's commit of one partition.
pub struct Stored {
    /// Unknown unless the metadata is ours.
    pub topic_id: TopicId,
    pub progress: Progress,
    pub leader_epoch: Option<i32>,
}

/// For each partition: its start, its end, or its first offset from a time in milliseconds.
/// A partition with no record from that time on is left out.
pub fn positions<C: ConsumerContext>(
    client: &BaseConsumer<C>,
    ids: &[PartitionId],
    at: Offset,
) -> KafkaResult<BTreeMap<PartitionId, Position>> {
    positions_within(client, ids, at, TIMEOUT)
}

fn positions_within<C: ConsumerContext>(
    client: &BaseConsumer<C>,
    ids: &[PartitionId],
    at: Offset,
    timeout: Duration,
) -> KafkaResult<BTreeMap<PartitionId, Position>> {
    if ids.is_empty() {
        return Ok(BTreeMap::new());
    }
    let found = client.offsets_for_times(list::at(ids, at), timeout)?;
    collect(&found, |position, _| position)
}

pub fn commits<C: ConsumerContext>(
    client: &BaseConsumer<C>,
    ids: &[PartitionId],
) -> KafkaResult<BTreeMap<PartitionId, Stored>> {
    if ids.is_empty() {
        return Ok(BTreeMap::new());
    }
    let found = client.committed_offsets(list::of(ids), TIMEOUT)?;
    collect(&found, |position, text| {
        let foreign = (TopicId::default(), Progress::at(position.offset));
        let (topic_id, progress) = metadata::decode(position.offset, text).unwrap_or(foreign);
        Stored {
            topic_id,
            progress,
            leader_epoch: position.leader_epoch,
        }
    })
}

/// Where each partition's new ownership begins.
pub fn starts<C: ConsumerContext>(
    client: &BaseConsumer<C>,
    ids: &[PartitionId],
) -> KafkaResult<Vec<Found>> {
    let topic_ids = topic_ids(client, ids)?;
    let mut commits = commits(client, ids)?;
    // A commit with no epoch is taken on trust, and gets today's so that a later truncation shows.
    let untied = commits.iter().filter(|(_, it)| it.leader_epoch.is_none());
    let untied: Vec<_> = untied.map(|(id, _)| id.clone()).collect();
    let ends = positions_within(client, &untied, Offset::End, EPOCH_TIMEOUT).unwrap_or_default();

    let starts = ids.iter().map(|id| {
        let topic_id = topic_ids.get(&*id.topic).copied().unwrap_or_default();
        let mut commit = commits.remove(id);
        let stray = commit.take_if(|commit| commit.topic_id.differs_from(topic_id));
        let todays_epoch = ends.get(id).and_then(|end| end.leader_epoch);
        let start = Start {
            topic_id,
            leader_epoch: (commit.as_ref()).and_then(|commit| commit.leader_epoch.or(todays_epoch)),
            committed: commit.map(|commit| commit.progress),
        };
        Found {
            partition: id.clone(),
            start,
            had_stray_commit: stray.is_some(),
        }
    });
    Ok(starts.collect())
}

/// The partitions that have an offset. One partition's error fails them all.
fn collect<T>(
    found: &rdkafka::TopicPartitionList,
    read: impl Fn(Position, &[u8]) -> T,
) -> KafkaResult<BTreeMap<PartitionId, T>> {
    let mut all = BTreeMap::new();
    for element in list::elements(found) {
        element.error.map_err(KafkaError::OffsetFetch)?;
        if let Some(position) = element.position {
            all.insert(element.id, read(position, element.metadata));
        }
    }
    Ok(all)
}
