//! A topic: creating, filling, changing and reading it back.

use std::collections::HashSet;
use std::time::Duration;

use rdkafka::admin::{
    AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
    TopicResult,
};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{Offset, TopicPartitionList};

use super::kafka::ATTEMPT;
use super::{Group, Kafka, PATIENCE, Record, Stored, unique, wait_for, wait_until};

#[derive(Clone)]
pub struct Topic {
    pub kafka: Kafka,
    pub name: String,
}

impl Topic {
    pub(super) fn new(kafka: Kafka, name: &str) -> Self {
        Self {
            kafka,
            name: name.to_owned(),
        }
    }

    /// A new group of consumers of this topic.
    pub fn group(&self) -> Group {
        Group::new(self.clone(), &unique("group"))
    }

    /// Creates the topic with the given topic settings, and waits until it serves.
    pub fn create(&self, partitions: i32, settings: &[(&str, &str)]) {
        let brokers_default = TopicReplication::Fixed(-1);
        let mut topic = NewTopic::new(&self.name, partitions, brokers_default);
        topic.config = settings.to_vec();
        expect_done(self.kafka.admin().create_topics([&topic], &options()));
        self.wait_for_partitions(partitions);
    }

    pub fn create_if_missing(&self, partitions: i32, settings: &[(&str, &str)]) {
        if wait_for("the topic's metadata", || self.try_leaders()).is_empty() {
            self.create(partitions, settings);
        }
    }

    /// Replaces the topic's own settings with these, and waits until a broker reports them.
    pub fn configure(&self, wanted: &[(&str, &str)]) {
        let (admin, topic) = (self.kafka.admin(), ResourceSpecifier::Topic(&self.name));
        let mut change = AlterConfig::new(topic);
        change.entries.extend(wanted.iter().copied());
        let results = block_on(admin.alter_configs([&change], &options()));
        results
            .expect("reach the controller")
            .remove(0)
            .expect("configure the topic");
        wait_until(&format!("the topic has {wanted:?}"), || {
            let results = block_on(admin.describe_configs([&topic], &options()));
            let settings = results
                .expect("reach a broker")
                .remove(0)
                .expect("describe the topic");
            let value = |key| settings.get(key)?.value.as_deref();
            wanted.iter().all(|&(key, it)| value(key) == Some(it))
        });
    }

    pub fn grow(&self, partitions: i32) {
        let request = NewPartitions::new(&self.name, partitions as usize);
        expect_done(self.kafka.admin().create_partitions([&request], &options()));
        self.kafka.retire_default_producer();
        self.wait_for_partitions(partitions);
    }

    pub fn delete(&self) {
        expect_done(self.kafka.admin().delete_topics(&[&self.name], &options()));
        self.kafka.retire_default_producer();
        wait_until("the topic is gone", || {
            self.try_leaders().is_some_and(|all| all.is_empty())
        });
        // Under ZooKeeper the name stays taken a little longer.
        let successor = NewTopic::new(&self.name, 1, TopicReplication::Fixed(-1));
        let dry_run = options().validate_only(true);
        wait_until("the topic's name is free", || {
            let results = block_on(self.kafka.admin().create_topics([&successor], &dry_run));
            results.is_ok_and(|results| results[0].is_ok())
        });
    }

    /// Removes a partition's records below `offset`, as retention would.
    pub fn delete_records(&self, partition: i32, offset: i64) {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&self.name, partition, Offset::Offset(offset))
            .expect("an offset");
        let result = block_on(self.kafka.admin().delete_records(&list, &options()));
        result
            .and_then(|list| list.elements()[0].error())
            .expect("delete records");
    }

    /// Writes the records and waits until the broker has confirmed them all.
    pub fn produce(&self, records: impl IntoIterator<Item = Record>) {
        self.kafka.default_producer().send(self, records);
    }

    /// `count` records with a key each, dealt out evenly over the partitions. Record `n` has the
    /// key `key-n` and the value `n`.
    pub fn numbered(&self, count: usize) -> impl Iterator<Item = Record> + use<> {
        let partitions = (0..self.partitions()).cycle();
        (0..count)
            .zip(partitions)
            .map(|(n, to)| Record::new(format!("key-{n}"), n.to_string()).partition(to))
    }

    pub fn partitions(&self) -> i32 {
        self.leaders().len() as i32
    }

    /// The id of each partition's leader.
    pub fn leaders(&self) -> Vec<i32> {
        wait_for(&format!("the leaders of {}", self.name), || {
            self.try_leaders()
                .filter(|all| !all.is_empty() && !all.contains(&-1))
        })
    }

    /// Each partition's next offset.
    pub fn log_ends(&self) -> Vec<i64> {
        let client = self.kafka.admin().inner();
        // A client that asked a leader before the topic had reached it can go on failing.
        let ask_afresh = |partition| {
            let client: BaseConsumer = self.kafka.config().create().expect("create a client");
            client.fetch_watermarks(&self.name, partition, ATTEMPT)
        };
        let end = |partition| {
            wait_for(&format!("the end of {}/{partition}", self.name), || {
                let watermarks = client.fetch_watermarks(&self.name, partition, ATTEMPT);
                let watermarks = watermarks.or_else(|error| {
                    println!("no end of {}/{partition} yet: {error}", self.name);
                    ask_afresh(partition)
                });
                Some(watermarks.ok()?.1)
            })
        };
        (0..self.partitions()).map(end).collect()
    }

    /// Every committed record, in order of partition and offset.
    pub fn read(&self) -> Vec<Stored> {
        let mut config = self.kafka.config();
        config
            .set("group.id", unique("reader"))
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true")
            .set("fetch.wait.max.ms", "10");
        let reader: BaseConsumer = config.create().expect("create a consumer");
        let mut all = self.partition_list();
        all.set_all_offsets(Offset::Beginning).expect("an offset");
        reader.assign(&all).expect("assign the partitions");

        let mut records = Vec::new();
        let mut finished = HashSet::new();
        wait_until(&format!("{} is read to its end", self.name), || {
            while finished.len() < all.count() {
                match reader.poll(Duration::from_millis(100)) {
                    Some(Ok(message)) => records.push(Stored::from(&message)),
                    Some(Err(KafkaError::PartitionEOF(partition))) => {
                        finished.insert(partition);
                    }
                    Some(Err(_)) | None => return false,
                }
            }
            true
        });
        records.sort_by_key(|record| (record.partition, record.offset));
        records
    }

    pub(super) fn partition_list(&self) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        list.add_partition_range(&self.name, 0, self.partitions() - 1);
        list
    }

    fn try_leaders(&self) -> Option<Vec<i32>> {
        let metadata = self
            .kafka
            .admin()
            .inner()
            .fetch_metadata(Some(&self.name), ATTEMPT)
            .ok()?;
        let mut partitions: Vec<_> = metadata.topics().first()?.partitions().iter().collect();
        partitions.sort_by_key(|partition| partition.id());
        Some(
            partitions
                .iter()
                .map(|partition| partition.leader())
                .collect(),
        )
    }

    fn wait_for_partitions(&self, partitions: i32) {
        wait_until("every partition answers", || {
            self.log_ends().len() == partitions as usize
        });
    }
}

fn options() -> AdminOptions {
    AdminOptions::new()
        .request_timeout(Some(PATIENCE))
        .operation_timeout(Some(PATIENCE))
}

fn block_on<T>(request: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .build()
        .expect("a runtime")
        .block_on(request)
}

#[track_caller]
fn expect_done(request: impl Future<Output = KafkaResult<Vec<TopicResult>>>) {
    for result in block_on(request).expect("reach the controller") {
        result.expect("change the topic");
    }
}
