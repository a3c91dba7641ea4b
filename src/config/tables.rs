//! Every setting, with its type, default and help. The reader, the spelling advice, the reference
//! and the JSON Schema all come from these declarations. A table may hold tables, to any depth.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode, Uri};
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::Deserialize;

use super::values::*;
use super::{Concurrency, Listen, RECORDS_MAX};
use crate::filter::Expression;
use crate::subscription::Subscription;

#[derive(Deserialize, JsonSchema)]
#[schemars(title = "Pillion's config")]
pub struct Config {
    pub kafka: Kafka,
    pub member: Member,
    pub delivery: Delivery,
    pub retry: Retry,
    pub dead_letter: DeadLetter,
    pub commit: Commit,
    pub api: Api,
    pub admin: Admin,
    pub push: Push,
    pub produce: Produce,
    pub schema_registry: SchemaRegistry,
    pub log: Log,
    /// A [route](routes.md): `routes.NAME.topics`, and its own `delivery` (all but `buffer`), `retry`,
    /// `dead_letter` and `push` settings. The ones above are its defaults; `false` unsets one.
    #[serde(deserialize_with = "read_apart")]
    #[schemars(with = "BTreeMap<String, Route>")]
    pub routes: Vec<Route>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Route {
    #[serde(skip)]
    pub name: String,
    /// A list of topics and patterns, as in `kafka.topics`.
    #[serde(deserialize_with = "topics")]
    #[schemars(with = "Vec<String>")]
    pub topics: Subscription,
    pub delivery: Delivery,
    pub retry: Retry,
    pub dead_letter: DeadLetter,
    pub push: Push,
}

#[derive(Deserialize, JsonSchema)]
pub struct Kafka {
    /// Required. A list of `host:port`.
    #[serde(deserialize_with = "brokers")]
    pub brokers: Vec<String>,
    /// Required. The consumer group.
    #[serde(deserialize_with = "required_text")]
    pub group: String,
    /// Required unless there are routes. A list of topics. One that begins with `^` is a pattern,
    /// matched from the start of the name; end it with `$` to match the whole name.
    // Once the config has been read, it has every route's topics.
    #[serde(deserialize_with = "topics")]
    #[schemars(with = "Vec<String>")]
    pub topics: Subscription,
    /// `earliest` or `latest`. `latest` applies only to a topic that exists at start-up and on
    /// which the group has no commit at all, and is committed at once. Any other partition without
    /// a commit is read from its start.
    #[schemars(extend("default" = "earliest"))]
    pub start_from: StartFrom,
    /// `classic`, or `consumer` for KIP-848.
    #[schemars(extend("default" = "classic"))]
    pub protocol: Protocol,
    /// Classic only. `range` or `roundrobin` to roll into a group that uses one of them.
    #[schemars(extend("enum" = ["cooperative-sticky", "range", "roundrobin"]))]
    #[schemars(extend("default" = "cooperative-sticky"))]
    pub assignor: String,
    /// Classic only. How long a restart may take before the pod's partitions move.
    #[serde(deserialize_with = "session_timeout")]
    #[schemars(with = "String", extend("default" = "45s"))]
    pub session_timeout: Duration,
    pub tls: Tls,
    pub sasl: Sasl,
    /// Raw librdkafka settings, for the consumer and the producers. One that would break a promise
    /// is refused.
    #[serde(deserialize_with = "properties")]
    #[schemars(with = "BTreeMap<String, serde_json::Value>")]
    pub properties: BTreeMap<String, SecretString>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Tls {
    /// `true` or `false`. On when a file below is set; alone, it trusts the system's certificates.
    pub enabled: Option<bool>,
    /// PEM certificates to trust.
    #[serde(deserialize_with = "file")]
    pub ca_file: Option<PathBuf>,
    /// A PEM client certificate, for mutual TLS.
    #[serde(deserialize_with = "file")]
    pub cert_file: Option<PathBuf>,
    /// Its PEM private key.
    #[serde(deserialize_with = "file")]
    pub key_file: Option<PathBuf>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Sasl {
    /// `PLAIN`, `SCRAM-SHA-256`, `SCRAM-SHA-512` or `OAUTHBEARER`.
    #[schemars(extend("enum" = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]))]
    pub mechanism: Option<String>,
    /// For PLAIN and SCRAM.
    #[serde(deserialize_with = "text")]
    pub username: Option<String>,
    /// The password. Prefer `password_file`, which can be rotated.
    #[serde(deserialize_with = "password")]
    #[schemars(with = "String")]
    pub password: Option<SecretString>,
    /// A file that holds the password.
    #[serde(deserialize_with = "file")]
    pub password_file: Option<PathBuf>,
    /// OAUTHBEARER: a file that holds the token.
    #[serde(deserialize_with = "file")]
    pub token_file: Option<PathBuf>,
    /// OAUTHBEARER: the token endpoint, for the client credentials grant.
    #[serde(deserialize_with = "web_url")]
    pub token_url: Option<String>,
    /// Goes with `token_url`.
    #[serde(deserialize_with = "text")]
    pub client_id: Option<String>,
    /// Goes with `token_url`.
    #[serde(deserialize_with = "file")]
    pub client_secret_file: Option<PathBuf>,
    /// Goes with `token_url`; optional.
    #[serde(deserialize_with = "text")]
    pub scope: Option<String>,
    /// Goes with `token_url`: PEM certificates to trust there, in place of the system's.
    #[serde(deserialize_with = "file")]
    pub token_ca_file: Option<PathBuf>,
    /// OAUTHBEARER: a list of `name=value` to send with the token, such as Confluent Cloud's
    /// `logicalCluster`.
    #[serde(deserialize_with = "extensions")]
    #[schemars(with = "Vec<String>")]
    pub extensions: Vec<(String, String)>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Member {
    /// The static member's id, from `POD_NAMESPACE` and `POD_NAME`; the host name where they are
    /// unset.
    #[serde(deserialize_with = "required_text")]
    #[schemars(extend("default" = "{namespace}.{pod}"))]
    pub instance_id: String,
    /// `stay` keeps the partitions for a restart, `leave` hands them over now, `auto` stays when
    /// this pod's name will come back.
    #[schemars(extend("default" = "auto"))]
    pub on_stop: OnStop,
    /// How long a stop waits for open leases. The process exits at most 8 s later.
    #[serde(deserialize_with = "delay")]
    #[schemars(with = "String", extend("default" = "20s"))]
    pub drain_timeout: Duration,
    /// How long a revoke or `pillion leave` waits for open leases. Raise it for long jobs;
    /// `max.poll.interval.ms` follows from it.
    #[serde(deserialize_with = "revoke_timeout")]
    #[schemars(with = "String", extend("default" = "30s"))]
    pub revoke_timeout: Duration,
    /// `POD_NAME`, or the host name.
    #[serde(skip)]
    pub pod: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct Delivery {
    /// What keeps its order: each `key` in a partition, each `partition`, or `none`.
    #[schemars(extend("default" = "key"))]
    pub ordering: Ordering,
    /// How long the app has to answer a batch, unless the receive says otherwise.
    #[serde(deserialize_with = "lease")]
    #[schemars(with = "String", extend("default" = "30s"))]
    pub lease: Duration,
    /// The most records in a batch, unless the receive says otherwise.
    #[schemars(range(min = 1, max = RECORDS_MAX), extend("default" = 100))]
    pub max_records: usize,
    /// The most records of one lane in a batch. Above 1, the app must keep their order.
    #[schemars(range(min = 1, max = RECORDS_MAX), extend("default" = 1))]
    pub max_per_lane: usize,
    /// The most memory for unsettled records, bookkeeping included.
    #[serde(rename = "buffer", deserialize_with = "buffer")]
    #[schemars(with = "String", extend("default" = "32MiB"))]
    pub buffer_bytes: usize,
    /// `text`, `json`, `base64` or `schema`.
    #[schemars(extend("default" = "text"))]
    pub key_format: Format,
    /// `text`, `json`, `base64` or `schema`.
    #[schemars(extend("default" = "text"))]
    pub value_format: Format,
    /// A CEL expression. A record for which it is false is settled, and never reaches the app.
    #[serde(deserialize_with = "filter")]
    #[schemars(with = "String")]
    pub filter: Option<Arc<Expression>>,
    /// The most deliveries a second from this pod, retries included. It may be a fraction.
    #[serde(deserialize_with = "rate")]
    pub max_rate: Option<f64>,
    /// A record is lent no sooner than this after its timestamp.
    #[serde(deserialize_with = "delay")]
    #[schemars(with = "String", extend("default" = "0s"))]
    pub delay: Duration,
}

#[derive(Deserialize, JsonSchema)]
pub struct Retry {
    /// The delay before the first retry. It doubles with each further one.
    #[serde(deserialize_with = "delay")]
    #[schemars(with = "String", extend("default" = "1s"))]
    pub min_delay: Duration,
    /// The longest delay before a retry.
    #[serde(deserialize_with = "delay")]
    #[schemars(with = "String", extend("default" = "1m"))]
    pub max_delay: Duration,
    /// A list, such as `["1m", "10m", "1h"]`: the delay after each failure of a record, in place of
    /// doubling. The last one repeats. A retry that charges no failure still doubles.
    #[serde(deserialize_with = "delays")]
    #[schemars(with = "Vec<String>")]
    pub delays: Vec<Duration>,
}

#[derive(Deserialize, JsonSchema)]
pub struct DeadLetter {
    /// Such as `{topic}.{group}.dlq`. Without it, a failing record is retried for ever.
    #[serde(deserialize_with = "text")]
    pub topic: Option<String>,
    /// A record is dead-lettered after this many failures of its own.
    #[schemars(range(min = 1, max = 1_000_000), extend("default" = 5))]
    pub max_failures: u32,
    /// The most exhausted records that go at once. Refilled by one a minute and one per 20 acks.
    #[schemars(range(min = 1, max = 1_000_000_000), extend("default" = 10))]
    pub burst: u32,
}

#[derive(Deserialize, JsonSchema)]
pub struct Commit {
    /// The time between commits. A drain or a waiting ack commits at once.
    #[serde(deserialize_with = "interval")]
    #[schemars(with = "String", extend("default" = "250ms"))]
    pub interval: Duration,
    /// A compacted topic for progress that does not fit a commit. Needed for more than about 1,000
    /// waiting records in a partition. Many groups may share it.
    #[serde(deserialize_with = "topic")]
    pub overflow_topic: Option<String>,
    /// `true` commits progress, outputs and dead letters together, in Kafka
    /// [transactions](transactions.md).
    #[schemars(extend("default" = false))]
    pub transactional: bool,
    /// A transaction that takes longer is aborted. Readers wait this long for a dead pod's, and up
    /// to 10 s more.
    #[serde(deserialize_with = "session_timeout")]
    #[schemars(with = "String", extend("default" = "5s"))]
    pub transaction_timeout: Duration,
}

#[derive(Deserialize, JsonSchema)]
pub struct Api {
    /// An address or `unix:PATH`. Any address but loopback needs `token_file`.
    #[serde(deserialize_with = "listen")]
    #[schemars(with = "String", extend("default" = "127.0.0.1:8480"))]
    pub listen: Listen,
    /// A file that holds the token which callers send as `Authorization: Bearer`.
    #[serde(deserialize_with = "file")]
    pub token_file: Option<PathBuf>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Admin {
    /// The address of `/livez`, `/readyz` and `/metrics`. The default serves IPv4 and IPv6.
    #[serde(deserialize_with = "listen")]
    #[schemars(with = "String", extend("default" = "[::]:9480"))]
    pub listen: Listen,
}

#[derive(Deserialize, JsonSchema)]
pub struct Push {
    /// An `http://` URL to POST records to. Without it, the app calls `/v1/receive`.
    #[serde(deserialize_with = "http_url")]
    #[schemars(with = "String")]
    pub url: Option<Uri>,
    /// `batch`, or one record a push as `raw`, `cloudevents` or `dapr`.
    #[schemars(extend("default" = "batch"))]
    pub format: PushFormat,
    /// The most unanswered pushes, or `auto` to find what the app can take.
    #[serde(deserialize_with = "concurrency")]
    #[schemars(with = "String", extend("type" = ["integer", "string"], "default" = 8))]
    pub concurrency: Concurrency,
    /// As far as `auto` may go.
    #[schemars(range(min = 1, max = CONCURRENCY_MAX), extend("default" = 256))]
    pub max_concurrency: usize,
    /// A push waits for this many records, for at most `max_wait`.
    #[schemars(range(min = 1, max = RECORDS_MAX), extend("default" = 1))]
    pub min_records: usize,
    /// Goes with `min_records`.
    #[serde(deserialize_with = "max_wait")]
    #[schemars(with = "String", extend("default" = "1s"))]
    pub max_wait: Duration,
    /// The most records in a push. It rises to `min_records` unless it is set.
    #[schemars(range(min = 1, max = RECORDS_MAX), extend("default" = 1))]
    pub max_records: usize,
    /// `response`: a 2xx acks the batch. `body`: it acks all that its body does not nack or reject.
    /// `explicit`: the app answers through the API.
    #[schemars(extend("default" = "response"))]
    pub ack: PushAck,
    /// A list of statuses that dead-letter the batch at once.
    #[serde(deserialize_with = "statuses")]
    #[schemars(with = "Vec<u16>")]
    pub reject_statuses: Vec<StatusCode>,
    /// HTTP headers to send with each push.
    #[serde(deserialize_with = "headers")]
    #[schemars(with = "BTreeMap<String, String>")]
    pub headers: HeaderMap,
    /// A file that holds a token to send as `Authorization: Bearer`, or `dapr-api-token` under `dapr`.
    #[serde(deserialize_with = "file")]
    pub token_file: Option<PathBuf>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Produce {
    /// A list of the topics and patterns that the app may write to.
    #[serde(deserialize_with = "topics")]
    #[schemars(with = "Vec<String>")]
    pub topics: Subscription,
    /// `text`, `json`, `base64` or `schema`. By default it is `delivery.key_format`, except that
    /// `schema` must be asked for here.
    pub key_format: Option<Format>,
    /// The same for values.
    pub value_format: Option<Format>,
}

#[derive(Default, Deserialize, JsonSchema)]
pub struct SchemaRegistry {
    /// Needed by the `schema` format.
    #[serde(deserialize_with = "web_url")]
    pub url: Option<String>,
    /// For basic authentication.
    #[serde(deserialize_with = "text")]
    pub username: Option<String>,
    /// Goes with `username`.
    #[serde(deserialize_with = "file")]
    pub password_file: Option<PathBuf>,
    /// PEM certificates to trust.
    #[serde(deserialize_with = "file")]
    pub ca_file: Option<PathBuf>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Log {
    /// `error`, `warn`, `info`, `debug` or `trace`.
    #[serde(deserialize_with = "level")]
    #[schemars(extend("enum" = ["error", "warn", "warning", "info", "debug", "trace"]))]
    #[schemars(with = "String", extend("default" = "info"))]
    pub level: tracing::Level,
    /// `text` or `json`. Logs go to standard error.
    #[schemars(extend("default" = "text"))]
    pub format: LogFormat,
}

macro_rules! choices {
    ($($name:ident: $($choice:ident),+;)*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
        #[serde(rename_all = "lowercase")]
        pub enum $name { $($choice),+ }
    )*};
}

choices! {
    StartFrom: Earliest, Latest;
    Protocol: Classic, Consumer;
    OnStop: Auto, Stay, Leave;
    Ordering: Key, Partition, None;
    Format: Text, Json, Base64, Schema;
    PushAck: Response, Body, Explicit;
    PushFormat: Batch, Raw, CloudEvents, Dapr;
    LogFormat: Text, Json;
}
