//! An operator's pauses. They outlast ownerships, and the most specific one wins.

use std::collections::BTreeMap;

use super::Engine;
use crate::record::PartitionId;

#[derive(Default)]
pub(super) struct Pauses {
    all: bool,
    topics: BTreeMap<String, bool>,
    partitions: BTreeMap<PartitionId, bool>,
}

impl Pauses {
    pub fn covers(&self, id: &PartitionId) -> bool {
        *self
            .partitions
            .get(id)
            .or(self.topics.get(&*id.topic))
            .unwrap_or(&self.all)
    }
}

impl Engine {
    /// Stops or restarts lending everything, a topic, or one partition of it.
    /// Returns the owned partitions that are now paused.
    pub fn set_paused(
        &mut self,
        scope: Option<(&str, Option<i32>)>,
        paused: bool,
    ) -> Vec<PartitionId> {
        let pauses = &mut self.pauses;
        match scope {
            None => {
                *pauses = Pauses {
                    all: paused,
                    ..Pauses::default()
                }
            }
            Some((topic, None)) => {
                pauses.partitions.retain(|id, _| &*id.topic != topic);
                pauses.topics.insert(topic.to_owned(), paused);
            }
            Some((topic, Some(number))) => {
                pauses
                    .partitions
                    .insert(PartitionId::new(topic, number), paused);
            }
        }
        let mut owned = self.owned();
        owned.retain(|id| {
            let index = self.buffer.owned[id];
            self.buffer.partitions[index as usize].paused = self.pauses.covers(id);
            self.buffer.offer(index);
            self.pauses.covers(id)
        });
        self.buffer.wakeups.reader = true;
        owned
    }
}
