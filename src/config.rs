//! The settings as types. `keys` lists them, `source` gathers their text, `read` checks it.

mod file;
mod keys;
mod properties;
mod read;
mod rules;
mod source;
mod values;

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode, Uri};
use secrecy::SecretString;

pub use keys::reference;
pub use properties::canonical as canonical_property;
pub use rules::Mistakes;
pub use source::Source;

use crate::engine::{Ordering, RetrySettings};
use crate::subscription::Subscription;

/// The most records in a batch.
pub const RECORDS_MAX: u64 = 100_000;
/// The longest lease or retry delay.
pub const DELAY_MAX: Duration = Duration::from_secs(24 * 3600);

pub struct Config {
    pub kafka: Kafka,
    pub member: Member,
    pub delivery: Delivery,
    pub retry: RetrySettings,
    pub dead_letter: DeadLetter,
    pub commit_interval: Duration,
    pub overflow_topic: Option<String>,
    pub api: Api,
    pub admin_listen: Listen,
    pub push: Push,
    pub produce_topics: Subscription,
    pub schema_registry: SchemaRegistry,
    pub log: Log,
}

pub struct Kafka {
    pub brokers: Vec<String>,
    pub group: String,
    pub topics: Subscription,
    pub start_from: StartFrom,
    pub protocol: Protocol,
    pub assignor: &'static str,
    pub session_timeout: Duration,
    pub tls: Tls,
    pub sasl: Sasl,
    /// Raw librdkafka settings. Any may be a secret.
    pub properties: BTreeMap<String, SecretString>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StartFrom {
    Earliest,
    Latest,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Classic,
    /// KIP-848.
    Consumer,
}

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Consumer => "consumer",
        }
    }
}

pub struct Tls {
    pub enabled: bool,
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

pub struct Sasl {
    pub mechanism: Option<&'static str>,
    pub username: Option<String>,
    pub password: Option<SecretString>,
    pub password_file: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
    pub token_url: Option<String>,
    pub client_id: Option<String>,
    pub client_secret_file: Option<PathBuf>,
    pub scope: Option<String>,
    pub token_ca_file: Option<PathBuf>,
    /// Names and values, sent with each token.
    pub extensions: Vec<(String, String)>,
}

pub struct Member {
    pub instance_id: String,
    /// `POD_NAME`, or the host name.
    pub pod: String,
    pub on_stop: OnStop,
    pub drain_timeout: Duration,
    pub revoke_timeout: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnStop {
    Auto,
    Stay,
    Leave,
}

pub struct Delivery {
    pub ordering: Ordering,
    pub lease: Duration,
    pub max_records: usize,
    pub max_per_lane: usize,
    pub buffer_bytes: usize,
    pub key_format: Format,
    pub value_format: Format,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
    Base64,
    Schema,
}

pub struct DeadLetter {
    /// May hold `{topic}` and `{group}`.
    pub topic: Option<String>,
    pub max_failures: u32,
    pub burst: u32,
}

pub struct Api {
    pub listen: Listen,
    pub token_file: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Listen {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl fmt::Display for Listen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

pub struct Push {
    pub url: Option<Uri>,
    pub concurrency: usize,
    pub max_records: usize,
    pub ack: PushAck,
    pub reject_statuses: Vec<StatusCode>,
    pub headers: HeaderMap,
    pub token_file: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PushAck {
    Response,
    Explicit,
}

#[derive(Default)]
pub struct SchemaRegistry {
    pub url: Option<String>,
    pub username: Option<String>,
    pub password_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
}

pub struct Log {
    pub level: tracing::Level,
    pub json: bool,
}

impl Config {
    /// Where the dead letters of `topic` go.
    pub fn dead_letter_topic(&self, topic: &str) -> Option<String> {
        let template = self.dead_letter.topic.as_ref()?;
        Some(
            template
                .replace("{topic}", topic)
                .replace("{group}", &self.kafka.group),
        )
    }
}
