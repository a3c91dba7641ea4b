//! What the brokers say about the group, without joining it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Buf;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult};

use super::TIMEOUT;
use super::topics::live_broker;
use crate::config::Config;
use crate::group::{Description, Seat};
use crate::kafka::ffi::admin;
use crate::kafka::security::Security;
use crate::record::PartitionId;

pub const NEEDS_KAFKA_4: &str = "kafka.protocol = \"consumer\" (KIP-848) needs Kafka 4.0 or later, and this broker is older; set it to \"classic\"";
/// Every broker is asked, so this is what one that is down costs a restart.
const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(2);

/// A classic group. One that uses KIP-848 looks dead and empty.
pub fn describe<C: ConsumerContext>(
    client: &BaseConsumer<C>,
    name: &str,
) -> KafkaResult<Description> {
    let list = client.fetch_group_list(Some(name), DESCRIBE_TIMEOUT)?;
    let Some(group) = list.groups().first() else {
        return Ok(Description::default());
    };
    let seats = group.members().iter().map(|member| Seat {
        member_id: member.id().into(),
        topics: (member.metadata().and_then(subscribed_topics)).unwrap_or_default(),
        partitions: (member.assignment().and_then(assigned_partitions)).unwrap_or_default(),
    });
    Ok(Description {
        is_stable: group.state() == "Stable",
        seats: seats.collect(),
    })
}

/// Asks the coordinator, on a connection that no join holds up.
pub fn is_listed<C: ConsumerContext>(
    client: &BaseConsumer<C>,
    coordinator: i32,
    group: &str,
    member_id: &str,
) -> KafkaResult<bool> {
    let group = admin::describe_group(client.client(), Some(coordinator), group, TIMEOUT);
    let group = group.map_err(KafkaError::GroupListFetch)?;
    Ok(group.member_ids.iter().any(|id| id == member_id))
}

/// How long a KIP-848 member is sure to be kept after a request that the coordinator took. Only
/// heartbeats prolong a session, and the last may be a whole interval older.
pub fn session_timeout<C: ConsumerContext>(
    client: &BaseConsumer<C>,
    config: &Config,
) -> KafkaResult<Option<Duration>> {
    let broker = live_broker(client.client(), a_topic(config))?;
    let group = admin::Resource::Group(&config.kafka.group);
    let settings = admin::describe_config(client.client(), broker, group, TIMEOUT);
    let settings = settings.map_err(KafkaError::AdminOp)?;
    let duration = |name| settings.get(name)?.parse().ok().map(Duration::from_millis);
    let session = duration("consumer.session.timeout.ms");
    let heartbeat = duration("consumer.heartbeat.interval.ms");
    Ok(session
        .zip(heartbeat)
        .map(|(session, heartbeat)| session.saturating_sub(heartbeat)))
}

/// An older broker raises no error: librdkafka just never sends it a heartbeat. The versions that
/// a broker offers show only in the debug log.
pub fn speaks_kip_848(security: &Security, config: &Config) -> KafkaResult<bool> {
    #[derive(Default)]
    struct Versions(AtomicBool);

    impl ClientContext for Versions {
        fn log(&self, _: RDKafkaLogLevel, _: &str, message: &str) {
            if message.contains("ApiKey ConsumerGroupHeartbeat") && !message.ends_with("..0") {
                self.0.store(true, Ordering::SeqCst);
            }
        }

        fn error(&self, _: KafkaError, _: &str) {}
    }

    impl ConsumerContext for Versions {}

    let mut settings = security.visitor_settings();
    settings
        .set("debug", "feature")
        .set_log_level(RDKafkaLogLevel::Debug);
    let client: Arc<BaseConsumer<_>> = Arc::new(settings.create_with_context(Versions::default())?);
    security.enrol(&client);
    client.fetch_metadata(a_topic(config), TIMEOUT)?;
    // The log's lines are all queued by now, and a poll that waits serves them.
    client.poll(Duration::from_millis(200));
    Ok(client.context().0.load(Ordering::SeqCst))
}

fn a_topic(config: &Config) -> Option<&str> {
    config.kafka.topics.names().first().map(String::as_str)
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
