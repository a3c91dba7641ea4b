//! The librdkafka settings that every client has.

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use secrecy::ExposeSecret;

use crate::config::{Config, canonical_property};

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

/// Adds what every client needs, then the user's raw settings. The result has no aliases, so
/// whatever changes it must use the canonical names.
pub fn complete(mut ours: ClientConfig, config: &Config) -> ClientConfig {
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
    // Settings reach librdkafka in no fixed order, so each must be there under one name only.
    let mut settings = ClientConfig::new();
    let raw = config.kafka.properties.iter();
    let raw = raw.map(|(name, value)| (name.as_str(), value.expose_secret()));
    for (name, value) in ours.config_map().into_iter().chain(raw) {
        settings.set(canonical_property(name), value);
    }
    // The log has the only sign of a listener that hangs up on us.
    settings.set_log_level(match settings.get("debug") {
        Some(_) => RDKafkaLogLevel::Debug,
        None => RDKafkaLogLevel::Info,
    });
    settings
}
