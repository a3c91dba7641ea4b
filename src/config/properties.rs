//! Which raw librdkafka settings are refused, which are secret, and which are the same.

use serde_json::Value;

use super::values::{self, Parsed};

/// The settings that librdkafka knows by two names: each alias, and the name that it stands for.
const ALIASES: [(&str, &str); 11] = [
    ("acks", "request.required.acks"),
    ("bootstrap.servers", "metadata.broker.list"),
    ("compression.type", "compression.codec"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("linger.ms", "queue.buffering.max.ms"),
    ("max.in.flight", "max.in.flight.requests.per.connection"),
    ("max.partition.fetch.bytes", "fetch.message.max.bytes"),
    ("retries", "message.send.max.retries"),
    ("sasl.mechanism", "sasl.mechanisms"),
    (
        "sasl.oauthbearer.client.credentials.client.id",
        "sasl.oauthbearer.client.id",
    ),
    (
        "sasl.oauthbearer.client.credentials.client.secret",
        "sasl.oauthbearer.client.secret",
    ),
];

/// The one name of a setting that has several.
pub fn canonical(name: &str) -> &str {
    let found = ALIASES.iter().find(|(alias, _)| *alias == name);
    found.map_or(name, |(_, canonical)| canonical)
}

/// `ask` gives librdkafka's opinion.
pub fn check(name: &str, raw: &Value, ask: fn(&str, &str) -> Parsed<()>) -> Parsed<()> {
    let value = values::spelling(raw);
    let value = value.trim();
    match refusal(name, value) {
        Some(refusal) => Err(refusal.into()),
        None if is_secret(name) => {
            values::quoted(raw)?;
            ask(name, value).map_err(|cause| cause.replace(value, "(hidden)"))
        }
        None => ask(name, value),
    }
}

/// Why a raw setting is not the user's to make, if it is not.
fn refusal(name: &str, value: &str) -> Option<&'static str> {
    // librdkafka also takes its topic-level settings behind this prefix.
    Some(match name.strip_prefix("topic.").unwrap_or(name) {
        "enable.auto.commit"
        | "auto.commit.enable"
        | "auto.commit.interval.ms"
        | "enable.auto.offset.store"
        | "offset.store.method" => {
            "would commit records that the app has not acked; remove it (commit.interval sets the pace)"
        }
        "auto.offset.reset" => "could skip records after a reset; set kafka.start_from",
        "check.crcs" if !value.eq_ignore_ascii_case("true") => {
            "is always on, so that no damaged record is delivered; remove it"
        }
        "client.id" if value.contains(|c: char| matches!(c, '"' | '\\') || c.is_control()) => {
            "would spoil librdkafka's statistics; remove its quotes and backslashes"
        }
        "enable.partition.eof" => "would stop commits from passing transaction markers; remove it",
        "bootstrap.servers" | "metadata.broker.list" => "has its own key; set kafka.brokers",
        "test.mock.num.brokers" => "would replace the brokers with a pretence; remove it",
        "group.id" => "has its own key; set kafka.group",
        "group.instance.id" => "must be unique to the pod; set member.instance_id",
        "group.protocol" | "group.protocol.type" => {
            "decides how a member leaves; set kafka.protocol"
        }
        "partition.assignment.strategy" => "has its own key; set kafka.assignor",
        "session.timeout.ms" => "has its own key; set kafka.session_timeout",
        "max.poll.interval.ms" => {
            "must outlast a revoke, and follows from it; set member.revoke_timeout"
        }
        "queued.min.messages" | "queued.max.messages.kbytes" => {
            "would break the memory bound; set delivery.buffer"
        }
        "acks"
        | "request.required.acks"
        | "enable.idempotence"
        | "transactional.id"
        | "delivery.report.only.error"
        | "delivery.timeout.ms"
        | "message.timeout.ms" => {
            "would leave a write unconfirmed or without a deadline; remove it"
        }
        "partitioner" => "would move keys from where the Java client puts them; remove it",
        "statistics.interval.ms" | "log.queue" | "log_level" => {
            "would leave events uncounted in the metrics; remove it (log.level sets the logging)"
        }
        "security.protocol" => "follows from kafka.tls and kafka.sasl; set those",
        "sasl.mechanism" | "sasl.mechanisms" | "sasl.username" | "sasl.password" => {
            "has its own key; set it under kafka.sasl"
        }
        _ => return None,
    })
}

pub fn is_secret(name: &str) -> bool {
    const SIGNS: [&str; 7] = [
        "pass",
        "secret",
        "pem",
        "jaas",
        "oauthbearer",
        "token",
        "kinit",
    ];
    SIGNS.iter().any(|sign| name.contains(sign))
}
