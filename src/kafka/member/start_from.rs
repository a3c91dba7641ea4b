//! `start_from = "latest"`, which is ours and not librdkafka's: its own would also jump to the end
//! after a reset, and on partitions that are added later.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};

use super::context::Native;
use crate::config::StartFrom;
use crate::engine::metadata::TopicId;
use crate::kafka::ffi::list;
use crate::kafka::lookup;
use crate::plumbing::lock;
use crate::record::{PartitionId, Position};

pub struct Latest(Mutex<State>);

enum State {
    Unmarked,
    Marked(BTreeMap<PartitionId, Mark>),
    Done,
}

/// Where a log ended at start-up.
struct Mark {
    topic_id: TopicId,
    end: Position,
    /// How many offsets it then had.
    records: i64,
}

impl Latest {
    pub fn new(start_from: StartFrom) -> Self {
        Self(Mutex::new(match start_from {
            StartFrom::Latest => State::Unmarked,
            StartFrom::Earliest => State::Done,
        }))
    }

    /// Notes where the logs end, the first time that this succeeds.
    pub fn mark(&self, client: &Native, partitions: &[PartitionId]) -> KafkaResult<()> {
        let mut state = lock(&self.0);
        if matches!(*state, State::Unmarked) {
            let new = of_new_topics(client, partitions)?;
            let ids = Vec::from_iter(new.keys().cloned());
            let starts = lookup::positions(client, &ids, Offset::Beginning)?;
            let ends = lookup::positions(client, &ids, Offset::End)?;
            let marks = ends.into_iter().map(|(id, end)| {
                let start = starts.get(&id).map_or(0, |start| start.offset);
                let (topic_id, records) = (new[&id], end.offset - start);
                (
                    id,
                    Mark {
                        topic_id,
                        end,
                        records,
                    },
                )
            });
            *state = State::Marked(marks.collect());
        }
        Ok(())
    }

    /// Commits the marks of each topic on which the group has no commit. It commits other members'
    /// partitions too, or they would see a topic that has a commit and read theirs from the start.
    pub fn commit(&self, client: &Native) -> KafkaResult<()> {
        let mut state = lock(&self.0);
        let State::Marked(marks) = &*state else {
            return Ok(());
        };
        // A spare pod gets here late, by when a topic may be gone or made again.
        let new = of_new_topics(client, &Vec::from_iter(marks.keys().cloned()))?;
        let (mut offsets, mut passed) = (TopicPartitionList::new(), BTreeMap::new());
        for (id, mark) in marks
            .iter()
            .filter(|(id, it)| new.get(id) == Some(&it.topic_id))
        {
            list::push(&mut offsets, id, mark.end, "");
            *passed.entry(&*id.topic).or_insert(0) += mark.records;
        }
        if offsets.count() > 0 {
            client.commit(&offsets, CommitMode::Sync)?;
        }
        for (topic, records) in passed.into_iter().filter(|&(_, records)| records > 0) {
            tracing::warn!(
                topic,
                records,
                "passing over the records already in the topic, since the group has no commit there and kafka.start_from is \"latest\"; `pillion seek` brings them back"
            );
        }
        *state = State::Done;
        Ok(())
    }
}

/// The partitions whose topic exists and has no commit of the group, each with its topic's id.
fn of_new_topics(
    client: &Native,
    partitions: &[PartitionId],
) -> KafkaResult<BTreeMap<PartitionId, TopicId>> {
    if partitions.is_empty() {
        return Ok(BTreeMap::new());
    }
    let topic_ids = lookup::topic_ids(client, partitions)?;
    let existing = partitions
        .iter()
        .filter(|id| topic_ids.contains_key(&*id.topic));
    let existing = Vec::from_iter(existing.cloned());
    let commits = lookup::commits(client, &existing)?;
    let known: BTreeSet<_> = commits.keys().map(|id| &id.topic).collect();
    let new = existing.iter().filter(|id| !known.contains(&id.topic));
    Ok(new.map(|id| (id.clone(), topic_ids[&*id.topic])).collect())
}
