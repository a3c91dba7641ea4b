//! From our config to librdkafka's settings.

use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use secrecy::ExposeSecret;

use super::Security;
use crate::config::{Config, Protocol};

/// What a revoke may take beyond its wait for leases: the commit, and the answer.
pub const REVOKE_MARGIN: Duration = Duration::from_secs(10);

/// librdkafka's opinion of one raw setting.
pub fn check_property(name: &str, value: &str) -> Result<(), String> {
    ClientConfig::new()
        .set(name, value)
        .create_native_config()
        .map(drop)
        .map_err(describe_refusal)
}

/// Why a client could not be made. The error's own text would repeat the setting's value.
pub fn describe_refusal(error: KafkaError) -> String {
    match error {
        KafkaError::ClientCreation(cause)
            if cause.contains(".pem") || cause.contains("Private key") =>
        {
            format!(
                "the files under kafka.tls must be PEM, and the key must be the certificate's ({cause})"
            )
        }
        KafkaError::ClientConfig(_, cause, ..) | KafkaError::ClientCreation(cause) => {
            format!("librdkafka refuses it: {cause}")
        }
        _ => "librdkafka refuses it".into(),
    }
}

/// The group member.
pub fn consumer(config: &Config, security: &Security) -> ClientConfig {
    let (kafka, buffer) = (&config.kafka, config.delivery.buffer_bytes);
    let poll_interval = kafka
        .session_timeout
        .max(config.member.revoke_timeout + REVOKE_MARGIN);
    let mut ours = ClientConfig::new();
    ours.set("group.id", &kafka.group)
        .set("group.instance.id", &config.member.instance_id)
        .set("group.protocol", kafka.protocol.name())
        .set(
            "max.poll.interval.ms",
            poll_interval.as_millis().to_string(),
        )
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        // With `latest`, a reset would skip the records that survived. `start_from` is our own.
        .set("auto.offset.reset", "earliest")
        .set("enable.partition.eof", "true")
        .set("statistics.interval.ms", "2000")
        // A queued record costs about 330 bytes beyond its value, so the count is bounded too.
        .set(
            "queued.min.messages",
            (buffer / 4096).min(10_000_000).to_string(),
        )
        .set(
            "queued.max.messages.kbytes",
            (buffer / 16 / 1024).min(2_097_151).to_string(),
        )
        .set(
            "fetch.max.bytes",
            (buffer / 32).clamp(64 << 10, 64 << 20).to_string(),
        )
        .set(
            "max.partition.fetch.bytes",
            (buffer / 128).clamp(16 << 10, 16 << 20).to_string(),
        )
        // A full queue stops a partition for this long, however soon it is drained.
        .set("fetch.queue.backoff.ms", "2")
        // A resumed partition waits for the fetch in flight.
        .set("fetch.wait.max.ms", "100");
    if kafka.protocol == Protocol::Classic {
        ours.set("partition.assignment.strategy", kafka.assignor)
            .set(
                "session.timeout.ms",
                kafka.session_timeout.as_millis().to_string(),
            )
            // Peers learn of a leave at their next heartbeat.
            .set(
                "heartbeat.interval.ms",
                (kafka.session_timeout.as_millis() / 3)
                    .min(1000)
                    .to_string(),
            );
    }
    let mut settings = complete(ours, config, security);
    // It does not limit what is read, and must not exceed `fetch.max.bytes`. The user's is for producers.
    settings.set("message.max.bytes", "16384");
    settings
}

/// A producer that reports every record as confirmed or failed within `timeout`.
pub fn producer(
    config: &Config,
    security: &Security,
    timeout: Duration,
    tuning: &[(&str, &str)],
) -> ClientConfig {
    let mut ours = ClientConfig::new();
    ours.set("enable.idempotence", "true")
        .set("acks", "all")
        .set("delivery.timeout.ms", timeout.as_millis().to_string())
        .set("partitioner", "murmur2_random")
        // How large a record may be is the broker's to say.
        .set("message.max.bytes", "1000000000")
        // Our own bound comes first.
        .set("queue.buffering.max.messages", "0")
        .set("topic.metadata.propagation.max.ms", "2000")
        .set("linger.ms", "0");
    tuning
        .iter()
        .for_each(|&(name, value)| _ = ours.set(name, value));
    complete(ours, config, security)
}

/// Adds what every client needs, then the user's raw settings.
pub fn complete(mut ours: ClientConfig, config: &Config, security: &Security) -> ClientConfig {
    ours.set("bootstrap.servers", config.kafka.brokers.join(","))
        .set(
            "client.id",
            format!("pillion-{}", config.member.instance_id),
        )
        // New partitions and topics are found at the next refresh. The default is five minutes.
        .set("topic.metadata.refresh.interval.ms", "10000")
        .set("reconnect.backoff.max.ms", "2000")
        .set("socket.keepalive.enable", "true")
        .set("enable.metrics.push", "false");
    security.apply(&mut ours);
    for (name, value) in &config.kafka.properties {
        ours.set(name, value.expose_secret());
    }
    // The log has the only sign of an offset reset, and of a listener that hangs up on us.
    let is_debugging = config.kafka.properties.contains_key("debug");
    ours.set_log_level(if is_debugging {
        RDKafkaLogLevel::Debug
    } else {
        RDKafkaLogLevel::Info
    });
    ours
}
