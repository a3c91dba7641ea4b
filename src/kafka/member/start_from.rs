//! `start_from = "latest"`, which is ours and not librdkafka's: its own would also jump to the end
//! after a reset, and on partitions that are added later.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};

use super::context::Native;
use crate::config::StartFrom;
use crate::hub::lock;
use crate::kafka::ffi::list;
use crate::kafka::lookup;
use crate::record::{PartitionId, Position};

pub struct Latest(Mutex<State>);

enum State {
    Unmarked,
    /// Where each log ended at start-up, and how many offsets it then had.
    Marked(BTreeMap<PartitionId, (Position, i64)>),
    Done,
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
            let starts = lookup::positions(client, partitions, Offset::Beginning)?;
            let ends = lookup::positions(client, partitions, Offset::End)?;
            let marks = ends.into_iter().map(|(id, end)| {
                let start = starts.get(&id).map_or(0, |start| start.offset);
                (id, (end, end.offset - start))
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
        let commits = lookup::commits(client, &Vec::from_iter(marks.keys().cloned()))?;
        let known: BTreeSet<_> = commits.keys().map(|id| &id.topic).collect();
        let (mut offsets, mut passed) = (TopicPartitionList::new(), BTreeMap::new());
        for (id, &(end, records)) in marks.iter().filter(|(id, _)| !known.contains(&id.topic)) {
            list::push(&mut offsets, id, end, "");
            *passed.entry(&*id.topic).or_insert(0) += records;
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
