//! From our config to the member's settings, in the machine and in librdkafka.

use std::time::Duration;

use rdkafka::ClientConfig;

use crate::config::{Config, Protocol};
use crate::group::{self, REVOKE_MARGIN};

/// A request with no answer by then drops its connection. That finds a dead connection well inside
/// the session, and frees a last commit from behind a join before a stop's time is up.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);
/// The broker's default session, less its default heartbeat interval.
const KIP_848_SESSION: Duration = Duration::from_secs(40);

pub fn of_machine(config: &Config) -> group::Settings {
    let kafka = &config.kafka;
    let (protocol, session_timeout) = match (kafka.protocol, &*kafka.assignor) {
        (Protocol::Consumer, _) => (group::Protocol::Kip848, KIP_848_SESSION),
        (_, "cooperative-sticky") => (group::Protocol::Cooperative, kafka.session_timeout),
        _ => (group::Protocol::Eager, kafka.session_timeout),
    };
    group::Settings {
        instance_id: config.member.instance_id.clone(),
        topics: kafka.topics.clone(),
        protocol,
        session_timeout,
        revoke_timeout: config.member.revoke_timeout,
    }
}

pub fn of_client(config: &Config) -> ClientConfig {
    let kafka = &config.kafka;
    let millis = |duration: Duration| duration.as_millis().to_string();
    let poll_interval = (kafka.session_timeout).max(config.member.revoke_timeout + REVOKE_MARGIN);
    let mut settings = ClientConfig::new();
    settings
        .set("group.id", &kafka.group)
        .set("group.instance.id", &config.member.instance_id)
        .set("group.protocol", kafka.protocol.name())
        .set("max.poll.interval.ms", millis(poll_interval))
        .set("socket.timeout.ms", millis(REQUEST_TIMEOUT))
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        .set("statistics.interval.ms", "1000");
    if kafka.protocol == Protocol::Classic {
        // Peers learn of a leave at their next heartbeat.
        let heartbeat = (kafka.session_timeout / 3).min(Duration::from_secs(1));
        settings
            .set("partition.assignment.strategy", &kafka.assignor)
            .set("session.timeout.ms", millis(kafka.session_timeout))
            .set("heartbeat.interval.ms", millis(heartbeat));
    }
    settings
}
