//! Where a partition's log begins and ends, and where the group is in it.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult};

use super::TIMEOUT;
use super::topics::topic_ids;
use crate::engine::Start;
use crate::engine::metadata::{ClusterId, Metadata, Origin};
use crate::group::Found;
use crate::kafka::ffi::list;
use crate::record::{PartitionId, Position};

/// A partition with no leader must not hold up the assign of the others for long.
const EPOCH_TIMEOUT: Duration = Duration::from_secs(1);

/// The group's commit of one partition.
pub struct Stored {
    pub metadata: Metadata,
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
    collect(&found, |position, text| Stored {
        metadata: Metadata::decode(position.offset, text).unwrap_or(Metadata::at(position.offset)),
        leader_epoch: position.leader_epoch,
    })
}

/// Where each partition's new ownership begins.
pub fn starts<C: ConsumerContext>(
    client: &BaseConsumer<C>,
    ids: &[PartitionId],
) -> KafkaResult<Vec<Found>> {
    let topic_ids = topic_ids(client, ids)?;
    let mut commits = commits(client, ids)?;
    let cluster = client.client().fetch_cluster_id(TIMEOUT);
    let cluster = cluster.as_deref().map(ClusterId::of).unwrap_or_default();
    // A mirror has copied the commit. Its topic has another id here, and its log other epochs.
    for (id, commit) in &mut commits {
        if commit.metadata.origin.cluster.differs_from(cluster) {
            let offset = commit.metadata.progress.offset;
            tracing::info!(partition = %id, offset, "the commit was made on another cluster; following its offset alone");
            (commit.metadata, commit.leader_epoch) = (Metadata::at(offset), None);
        }
    }
    // A commit with no epoch is taken on trust, and gets today's so that a later truncation shows.
    let untied = commits.iter().filter(|(_, it)| it.leader_epoch.is_none());
    let untied: Vec<_> = untied.map(|(id, _)| id.clone()).collect();
    let ends = positions_within(client, &untied, Offset::End, EPOCH_TIMEOUT).unwrap_or_default();

    let starts = ids.iter().map(|id| {
        let topic_id = topic_ids.get(&*id.topic).copied().unwrap_or_default();
        let mut commit = commits.remove(id);
        let stray = commit.take_if(|commit| commit.metadata.origin.topic.differs_from(topic_id));
        let todays_epoch = ends.get(id).and_then(|end| end.leader_epoch);
        let origin = Origin {
            cluster,
            topic: topic_id,
        };
        let start = match commit {
            Some(commit) => Start::after(
                origin,
                commit.metadata,
                commit.leader_epoch.or(todays_epoch),
            ),
            None => Start {
                origin,
                ..Start::default()
            },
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
