//! A consumer group as the broker knows it.

use std::sync::OnceLock;

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};

use super::kafka::ATTEMPT;
use super::{Settings, Topic, wait_for, wait_for_eq};

#[derive(Clone, Debug, PartialEq)]
pub struct Commit {
    pub offset: i64,
    pub metadata: String,
}

/// A group, and the topic whose commits it reports.
pub struct Group {
    pub topic: Topic,
    pub name: String,
    /// Never subscribes, so it is no member.
    observer: OnceLock<BaseConsumer>,
}

impl Group {
    pub fn new(topic: Topic, name: &str) -> Self {
        Self {
            topic,
            name: name.to_owned(),
            observer: OnceLock::new(),
        }
    }

    /// The same group, on another topic.
    pub fn on(&self, topic: &Topic) -> Self {
        Self::new(topic.clone(), &self.name)
    }

    /// The settings of a sidecar in this group.
    pub fn sidecar(&self) -> Settings {
        Settings::default()
            .set("kafka.brokers", self.topic.kafka.brokers())
            .set("kafka.group", &self.name)
            .set("kafka.topics", &self.topic.name)
    }

    /// Each partition's commit, if it has one.
    pub fn commits(&self) -> Vec<Option<Commit>> {
        let list = wait_for(&format!("the commits of {}", self.name), || {
            let list = self
                .observer()
                .committed_offsets(self.topic.partition_list(), ATTEMPT)
                .ok()?;
            let complete = list
                .elements()
                .iter()
                .all(|element| element.error().is_ok());
            complete.then_some(list)
        });
        let commits = list
            .elements()
            .into_iter()
            .map(|element| match element.offset() {
                Offset::Offset(offset) => Some(Commit {
                    offset,
                    metadata: element.metadata().to_owned(),
                }),
                _ => None,
            });
        commits.collect()
    }

    /// Each partition's committed offset; 0 where it has no commit.
    pub fn committed(&self) -> Vec<i64> {
        self.commits()
            .into_iter()
            .map(|commit| commit.map_or(0, |commit| commit.offset))
            .collect()
    }

    #[track_caller]
    pub fn wait_for_committed(&self, offsets: &[i64]) {
        wait_for_eq("the committed offsets", offsets, || self.committed());
    }

    /// Waits until everything now in the topic is committed.
    #[track_caller]
    pub fn wait_for_log_ends(&self) {
        self.wait_for_committed(&self.topic.log_ends());
    }

    /// Commits as another client would. The broker takes it only while the group has no member.
    pub fn commit(&self, partition: i32, offset: i64, metadata: &str) {
        self.try_commit(partition, offset, metadata)
            .expect("commit");
    }

    pub fn try_commit(&self, partition: i32, offset: i64, metadata: &str) -> KafkaResult<()> {
        let mut list = TopicPartitionList::new();
        let mut element = list.add_partition(&self.topic.name, partition);
        element
            .set_offset(Offset::Offset(offset))
            .expect("an offset");
        element.set_metadata(metadata);
        self.observer().commit(&list, CommitMode::Sync)
    }

    fn observer(&self) -> &BaseConsumer {
        self.observer.get_or_init(|| {
            let mut config = self.topic.kafka.config();
            config
                .set("group.id", &self.name)
                .set("enable.auto.commit", "false");
            config.create().expect("create a consumer")
        })
    }
}
