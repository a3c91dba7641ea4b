//! An operator's pauses. They outlast ownerships, and the most specific one wins.

use std::collections::BTreeMap;

use crate::record::PartitionId;

#[derive(Default)]
pub struct Pauses {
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

    /// The scope is everything, a topic, or one partition of it.
    pub fn set(&mut self, scope: Option<(&str, Option<i32>)>, is_paused: bool) {
        match scope {
            None => {
                *self = Self {
                    all: is_paused,
                    ..Self::default()
                }
            }
            Some((topic, None)) => {
                self.partitions.retain(|id, _| &*id.topic != topic);
                self.topics.insert(topic.to_owned(), is_paused);
            }
            Some((topic, Some(number))) => {
                (self.partitions).insert(PartitionId::new(topic, number), is_paused);
            }
        }
    }
}
