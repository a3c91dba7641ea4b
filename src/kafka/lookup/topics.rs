//! Which topics and partitions there are.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::client::Client;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult};

use super::TIMEOUT;
use crate::engine::Retention;
use crate::engine::metadata::TopicId;
use crate::kafka::ffi::admin;
use crate::record::PartitionId;
use crate::subscription::Subscription;

/// Every partition of the topics that exist and that the subscription takes.
pub fn subscribed_partitions<C: ConsumerContext>(
    client: &BaseConsumer<C>,
    topics: &Subscription,
) -> KafkaResult<Vec<PartitionId>> {
    let requests: Vec<Option<&str>> = match topics.has_patterns() {
        true => vec![None],
        false => topics.names().iter().map(|name| Some(&**name)).collect(),
    };
    let mut partitions = Vec::new();
    for request in requests {
        let metadata = client.fetch_metadata(request, TIMEOUT)?;
        for topic in (metadata.topics().iter()).filter(|topic| topics.matches(topic.name())) {
            let numbers = topic.partitions().iter().map(|partition| partition.id());
            partitions.extend(numbers.map(|number| PartitionId::new(topic.name(), number)));
        }
    }
    Ok(partitions)
}

/// The ids of the partitions' topics. One that does not exist is left out.
pub fn topic_ids<C: ConsumerContext>(
    client: &BaseConsumer<C>,
    ids: &[PartitionId],
) -> KafkaResult<BTreeMap<String, TopicId>> {
    let topics = Vec::from_iter(ids.iter().map(|id| &*id.topic).collect::<BTreeSet<_>>());
    let broker = live_broker(client.client(), topics.first().copied())?;
    let described = admin::describe_topics(client.client(), broker, &topics, false, TIMEOUT);
    let described = described.map_err(KafkaError::MetadataFetch)?.into_iter();
    Ok(described
        .filter_map(|(name, topic)| Some((name, topic.ok()?.id)))
        .collect())
}

/// Needs DescribeConfigs on the topic.
pub fn topic_settings<C: ClientContext>(
    client: &Client<C>,
    topic: &str,
) -> KafkaResult<BTreeMap<String, String>> {
    let broker = live_broker(client, Some(topic))?;
    admin::describe_config(client, broker, admin::Resource::Topic(topic), TIMEOUT)
        .map_err(KafkaError::AdminOp)
}

pub fn retention<C: ConsumerContext>(
    client: &BaseConsumer<C>,
    topic: &str,
) -> KafkaResult<Retention> {
    let settings = topic_settings(client.client(), topic)?;
    let deletes = (settings.get("cleanup.policy")).is_none_or(|policy| policy.contains("delete"));
    // -1 stands for no limit.
    let limit = |name| settings.get(name)?.parse::<u64>().ok().filter(|_| deletes);
    Ok(Retention {
        time: limit("retention.ms").map(|ms| Duration::from_millis(ms.max(1))),
        bytes: limit("retention.bytes").map(|bytes| bytes.max(1)),
    })
}

/// A broker to send an admin request to. By default librdkafka would wait for the controller,
/// which may be down or not be named. Naming a topic keeps the question small.
pub(super) fn live_broker<C: ClientContext>(
    client: &Client<C>,
    topic: Option<&str>,
) -> KafkaResult<i32> {
    let metadata = client.fetch_metadata(topic, TIMEOUT)?;
    let partitions = metadata
        .topics()
        .iter()
        .flat_map(|topic| topic.partitions());
    let mut brokers = [metadata.orig_broker_id()]
        .into_iter()
        .chain(partitions.map(|partition| partition.leader()))
        .chain(metadata.brokers().iter().map(|broker| broker.id()));
    Ok(brokers.find(|&id| id >= 0).unwrap_or(-1))
}
