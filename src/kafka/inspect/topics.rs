//! Whether the topics to read and to write exist, and whether the ACLs allow it.

use std::collections::BTreeSet;

use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::metadata::Metadata;

use super::{Inspection, TIMEOUT, Verdict};
use crate::kafka::ffi;
use crate::record::PartitionId;

#[derive(Clone, Copy)]
enum Role {
    Source,
    DeadLetters,
    Overflow,
    Output,
}

impl Inspection<'_> {
    /// The partitions that the group would consume.
    pub fn topics(&mut self, metadata: &Metadata) -> Vec<PartitionId> {
        let (config, subscription) = (self.config, &self.config.kafka.topics);
        let mut sources = BTreeSet::from_iter(subscription.names().iter().map(String::as_str));
        let mut partitions = Vec::new();
        let existing = metadata.topics().iter();
        for topic in existing.filter(|topic| subscription.matches(topic.name())) {
            sources.insert(topic.name());
            let numbers = topic.partitions().iter().map(|partition| partition.id());
            partitions.extend(numbers.map(|number| PartitionId::new(topic.name(), number)));
        }
        if sources.is_empty() {
            let text = "no topic matches kafka.topics; correct the pattern, create a topic, or grant Read on it";
            self.note(Verdict::Failure, "topics", text);
        }
        let dead_letters = sources.iter().filter_map(|it| config.dead_letter_topic(it));
        let dead_letters: BTreeSet<String> = dead_letters.collect();

        let broker = metadata.brokers().first().map_or(-1, |broker| broker.id());
        self.examine(broker, Role::Source, sources);
        let dead_letters = dead_letters.iter().map(String::as_str);
        self.examine(broker, Role::DeadLetters, dead_letters.collect());
        let overflow = config.commit.overflow_topic.as_deref();
        self.examine(broker, Role::Overflow, overflow.into_iter().collect());
        let outputs = config.produce.topics.names().iter().map(String::as_str);
        self.examine(broker, Role::Output, outputs.collect());
        partitions.sort();
        partitions
    }

    fn examine(&mut self, broker: i32, role: Role, topics: BTreeSet<&str>) {
        if topics.is_empty() {
            return;
        }
        let (noun, key, operation) = match role {
            Role::Source => ("topic", "kafka.topics", "Read"),
            Role::DeadLetters => ("dead-letter topic", "dead_letter.topic", "Write"),
            Role::Overflow => ("overflow topic", "commit.overflow_topic", "Read and Write"),
            Role::Output => ("output topic", "produce.topics", "Write"),
        };
        let topics = Vec::from_iter(topics);
        let described =
            match ffi::admin::describe_topics(self.client.client(), broker, &topics, true, TIMEOUT)
            {
                Ok(described) => described,
                Err(code) => return self.note(Verdict::Failure, key, code),
            };
        for (name, description) in described {
            let is_allowed = description.map(|topic| match role {
                Role::Source => topic.access.read,
                Role::Overflow => topic.access.read && topic.access.write,
                Role::DeadLetters | Role::Output => topic.access.write,
            });
            let (verdict, text) = match is_allowed {
                Ok(true) => (Verdict::Ok, format!("exists, and allows {operation}")),
                Ok(false) | Err(RDKafkaErrorCode::TopicAuthorizationFailed) => (
                    Verdict::Failure,
                    format!("the ACLs deny this client; grant it {operation} on the topic"),
                ),
                Err(RDKafkaErrorCode::UnknownTopicOrPartition) => (
                    // A producer's first write creates it, where the brokers allow that.
                    match role {
                        Role::Source => Verdict::Failure,
                        Role::DeadLetters | Role::Overflow | Role::Output => Verdict::Warning,
                    },
                    format!("does not exist; create it, or correct {key}"),
                ),
                Err(code) => (Verdict::Failure, code.to_string()),
            };
            self.note(verdict, &format!("{noun} {name}"), text);
        }
    }
}
