//! What the broker says about the group and its topics, without joining.

use std::collections::BTreeSet;

use bytes::Buf;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaResult;

use super::client::{LOOKUP_TIMEOUT, Native};
use crate::record::PartitionId;
use crate::subscription::Subscription;

/// A classic group. One that uses KIP-848 looks dead and empty.
#[derive(Default)]
pub struct Group {
    pub state: String,
    pub assignor: String,
    pub members: Vec<Seat>,
}

/// A member as the coordinator knows it.
pub struct Seat {
    pub member_id: String,
    pub topics: BTreeSet<String>,
    pub partitions: Vec<PartitionId>,
}

impl Group {
    pub fn describe(consumer: &Native, name: &str) -> KafkaResult<Self> {
        let list = consumer.fetch_group_list(Some(name), LOOKUP_TIMEOUT)?;
        let Some(group) = list.groups().first() else {
            return Ok(Self::default());
        };
        let members = group.members().iter().map(|member| Seat {
            member_id: member.id().into(),
            topics: member
                .metadata()
                .and_then(subscribed_topics)
                .unwrap_or_default(),
            partitions: member
                .assignment()
                .and_then(assigned_partitions)
                .unwrap_or_default(),
        });
        Ok(Self {
            state: group.state().into(),
            assignor: group.protocol().into(),
            members: members.collect(),
        })
    }

    /// A static member's id is its instance id, a hyphen and a UUID.
    pub fn seat_of(&self, instance_id: &str) -> Option<&Seat> {
        let is_holder = |seat: &&Seat| {
            seat.member_id
                .strip_prefix(instance_id)
                .is_some_and(|rest| rest.starts_with('-') && rest.len() == 37)
        };
        self.members.iter().find(is_holder)
    }
}

/// Every partition of the topics that exist and that the subscription takes.
pub fn subscribed_partitions(
    consumer: &Native,
    topics: &Subscription,
) -> KafkaResult<Vec<PartitionId>> {
    let requests: Vec<Option<&str>> = match topics.has_patterns() {
        true => vec![None],
        false => topics
            .names()
            .iter()
            .map(|name| Some(name.as_str()))
            .collect(),
    };
    let mut partitions = Vec::new();
    for request in requests {
        let metadata = consumer.fetch_metadata(request, LOOKUP_TIMEOUT)?;
        for topic in metadata
            .topics()
            .iter()
            .filter(|topic| topics.matches(topic.name()))
        {
            partitions.extend(
                topic
                    .partitions()
                    .iter()
                    .map(|p| PartitionId::new(topic.name(), p.id())),
            );
        }
    }
    Ok(partitions)
}

fn subscribed_topics(mut bytes: &[u8]) -> Option<BTreeSet<String>> {
    let _version = bytes.try_get_i16().ok()?;
    (0..bytes.try_get_i32().ok()?)
        .map(|_| take_string(&mut bytes))
        .collect()
}

fn assigned_partitions(mut bytes: &[u8]) -> Option<Vec<PartitionId>> {
    let _version = bytes.try_get_i16().ok()?;
    let mut partitions = Vec::new();
    for _ in 0..bytes.try_get_i32().ok()? {
        let topic = take_string(&mut bytes)?;
        for _ in 0..bytes.try_get_i32().ok()? {
            partitions.push(PartitionId::new(&topic, bytes.try_get_i32().ok()?));
        }
    }
    Some(partitions)
}

fn take_string(bytes: &mut &[u8]) -> Option<String> {
    let length = bytes.try_get_u16().ok()?;
    String::from_utf8(bytes.split_off(..usize::from(length))?.to_vec()).ok()
}
