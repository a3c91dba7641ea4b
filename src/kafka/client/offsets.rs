//! A commit as librdkafka takes it, and how it can fail.

use std::fmt;

use rdkafka::TopicPartitionList;
use rdkafka::error::RDKafkaErrorCode;

use super::snake_case;
use crate::engine::{Commit, Reason};
use crate::kafka::ffi::list;
use crate::record::Position;

#[derive(Clone)]
pub enum NotCommitted {
    Kafka(RDKafkaErrorCode),
    NoProducer(Reason),
    /// Its transaction may have committed.
    Unknown(Reason),
}

pub fn offsets_of(commits: &[Commit]) -> TopicPartitionList {
    let mut offsets = TopicPartitionList::with_capacity(commits.len());
    for commit in commits {
        let position = Position {
            offset: commit.offset,
            leader_epoch: commit.leader_epoch,
        };
        list::push(&mut offsets, &commit.partition, position, &commit.metadata);
    }
    offsets
}

impl NotCommitted {
    pub fn label(&self) -> String {
        match self {
            Self::Kafka(code) => snake_case(*code),
            Self::NoProducer(_) => "no_producer".into(),
            Self::Unknown(_) => "outcome_unknown".into(),
        }
    }
}

impl fmt::Display for NotCommitted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kafka(code) => code.fmt(f),
            Self::NoProducer(cause) | Self::Unknown(cause) => f.write_str(cause),
        }
    }
}
