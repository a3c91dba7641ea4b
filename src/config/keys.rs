//! Every setting: the one list behind defaults, spelling advice, `pillion check` and the reference.

use std::fmt::Write;

pub struct Key {
    pub name: &'static str,
    /// Empty where there is none.
    pub default: &'static str,
    help: &'static str,
}

/// Tables whose keys are the user's own.
pub const PROPERTIES: &str = "kafka.properties.";
pub const HEADERS: &str = "push.headers.";

const fn key(name: &'static str, default: &'static str, help: &'static str) -> Key {
    Key {
        name,
        default,
        help,
    }
}

#[rustfmt::skip]
pub const KEYS: &[Key] = &[
    key("kafka.brokers", "", "Required. A list of `host:port`."),
    key("kafka.group", "", "Required. The consumer group."),
    key("kafka.topics", "", "Required. A list of topics. One that begins with `^` is a pattern, matched from the start of the name; end it with `$` to match the whole name."),
    key("kafka.start_from", "earliest", "`earliest` or `latest`. `latest` applies only to a topic that exists at start-up and on which the group has no commit at all, and is committed at once. Any other partition without a commit is read from its start."),
    key("kafka.protocol", "classic", "`classic`, or `consumer` for KIP-848."),
    key("kafka.assignor", "cooperative-sticky", "Classic only. `range` or `roundrobin` to roll into a group that uses one of them."),
    key("kafka.session_timeout", "45s", "Classic only. How long a restart may take before the pod's partitions move."),
    key("kafka.tls.enabled", "", "`true` or `false`. On when a file below is set; alone, it trusts the system's certificates."),
    key("kafka.tls.ca_file", "", "PEM certificates to trust."),
    key("kafka.tls.cert_file", "", "A PEM client certificate, for mutual TLS."),
    key("kafka.tls.key_file", "", "Its PEM private key."),
    key("kafka.sasl.mechanism", "", "`PLAIN`, `SCRAM-SHA-256`, `SCRAM-SHA-512` or `OAUTHBEARER`."),
    key("kafka.sasl.username", "", "For PLAIN and SCRAM."),
    key("kafka.sasl.password", "", "The password. Prefer `password_file`, which can be rotated."),
    key("kafka.sasl.password_file", "", "A file that holds the password."),
    key("kafka.sasl.token_file", "", "OAUTHBEARER: a file that holds the token."),
    key("kafka.sasl.token_url", "", "OAUTHBEARER: the token endpoint, for the client credentials grant."),
    key("kafka.sasl.client_id", "", "Goes with `token_url`."),
    key("kafka.sasl.client_secret_file", "", "Goes with `token_url`."),
    key("kafka.sasl.scope", "", "Goes with `token_url`; optional."),
    key("kafka.sasl.token_ca_file", "", "Goes with `token_url`: PEM certificates to trust there, in place of the system's."),
    key("kafka.sasl.extensions", "", "OAUTHBEARER: a list of `name=value` to send with the token, such as Confluent Cloud's `logicalCluster`."),
    key("kafka.properties.*", "", "Raw librdkafka settings, for the consumer and the producers. One that would break a promise is refused."),
    key("member.instance_id", "{namespace}.{pod}", "The static member's id, from `POD_NAMESPACE` and `POD_NAME`; the host name where they are unset."),
    key("member.on_stop", "auto", "`stay` keeps the partitions for a restart, `leave` hands them over now, `auto` stays when this pod's name will come back."),
    key("member.drain_timeout", "20s", "How long a stop waits for open leases. The process exits at most 8 s later."),
    key("member.revoke_timeout", "30s", "How long a revoke or `pillion leave` waits for open leases. Raise it for long jobs; `max.poll.interval.ms` follows from it."),
    key("delivery.ordering", "key", "What keeps its order: each `key` in a partition, each `partition`, or `none`."),
    key("delivery.lease", "30s", "How long the app has to answer a batch, unless the receive says otherwise."),
    key("delivery.max_records", "100", "The most records in a batch, unless the receive says otherwise."),
    key("delivery.max_per_lane", "1", "The most records of one lane in a batch. Above 1, the app must keep their order."),
    key("delivery.buffer", "32MiB", "The most memory for unsettled records, bookkeeping included."),
    key("delivery.key_format", "text", "`text`, `json`, `base64` or `schema`."),
    key("delivery.value_format", "text", "`text`, `json`, `base64` or `schema`."),
    key("retry.min_delay", "1s", "The delay before the first retry. It doubles with each further one."),
    key("retry.max_delay", "1m", "The longest delay before a retry."),
    key("retry.delays", "", "A list, such as `[\"1m\", \"10m\", \"1h\"]`: the delay after each failure of a record, in place of doubling. The last one repeats. A retry that charges no failure still doubles."),
    key("dead_letter.topic", "", "Such as `{topic}.{group}.dlq`. Without it, a failing record is retried for ever."),
    key("dead_letter.max_failures", "5", "A record is dead-lettered after this many failures of its own."),
    key("dead_letter.burst", "10", "The most exhausted records that go at once. Refilled by one a minute and one per 20 acks."),
    key("commit.interval", "250ms", "The time between commits. A drain or a waiting ack commits at once."),
    key("commit.overflow_topic", "", "A compacted topic for progress that does not fit a commit. Needed for more than about 1,000 waiting records in a partition. Many groups may share it."),
    key("api.listen", "127.0.0.1:8480", "An address or `unix:PATH`. Any address but loopback needs `token_file`."),
    key("api.token_file", "", "A file that holds the token which callers send as `Authorization: Bearer`."),
    key("admin.listen", "0.0.0.0:9480", "The address of `/livez`, `/readyz` and `/metrics`."),
    key("push.url", "", "An `http://` URL to POST batches to. Without it, the app calls `/v1/receive`."),
    key("push.concurrency", "8", "The most unanswered pushes."),
    key("push.max_records", "1", "The most records in a push."),
    key("push.ack", "response", "`response`: a 2xx acks the batch. `explicit`: the app answers through the API."),
    key("push.reject_statuses", "", "A list of statuses that dead-letter the batch at once."),
    key("push.headers.*", "", "HTTP headers to send with each push."),
    key("push.token_file", "", "A file that holds a token to send as `Authorization: Bearer`."),
    key("produce.topics", "", "A list of the topics and patterns that the app may write to."),
    key("schema_registry.url", "", "Needed by the `schema` format."),
    key("schema_registry.username", "", "For basic authentication."),
    key("schema_registry.password_file", "", "Goes with `username`."),
    key("schema_registry.ca_file", "", "PEM certificates to trust."),
    key("log.level", "info", "`error`, `warn`, `info`, `debug` or `trace`."),
    key("log.format", "text", "`text` or `json`. Logs go to standard error."),
];

pub fn find(name: &str) -> Option<&'static Key> {
    KEYS.iter().find(|key| match key.name.strip_suffix('*') {
        Some(table) => name.starts_with(table),
        None => key.name == name,
    })
}

/// The environment's name for a key.
pub fn variable(name: &str) -> String {
    format!("PILLION__{}", name.replace('.', "__").to_uppercase())
}

/// The known key that looks most like `name`, or that has its last word in another table.
pub fn nearest(name: &str) -> &'static str {
    let last_word = |name: &str| name.rsplit('.').next().unwrap_or_default().to_owned();
    let likeness = |key: &&Key| {
        let whole = strsim::normalized_damerau_levenshtein(name, key.name);
        let last = strsim::normalized_damerau_levenshtein(&last_word(name), &last_word(key.name));
        ((whole + last) * 1000.0) as u32
    };
    KEYS.iter()
        .rev()
        .max_by_key(likeness)
        .expect("there are keys")
        .name
}

/// The table in `docs/configuration.md`.
pub fn reference() -> String {
    let mut table = String::from("| Key | Default | Meaning |\n| --- | --- | --- |\n");
    for Key {
        name,
        default,
        help,
    } in KEYS
    {
        let quote = if default.is_empty() { "" } else { "`" };
        let _ = writeln!(table, "| `{name}` | {quote}{default}{quote} | {help} |");
    }
    table
}
