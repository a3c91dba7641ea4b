//! The tests' own client of a set of brokers.

use std::env;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::admin::AdminClient;
use rdkafka::client::DefaultClientContext;
use rdkafka::config::RDKafkaLogLevel;

use super::{Cluster, Output, Producer, Topic, java_tool};

/// The limit on one try of a request that is tried again.
pub(super) const ATTEMPT: Duration = Duration::from_secs(5);

/// A name that no other test uses, even on a broker that outlives the run.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}-{:012x}", fastrand::u64(..1 << 48))
}

#[derive(Clone)]
pub struct Kafka(Arc<Clients>);

struct Clients {
    brokers: String,
    admin: OnceLock<AdminClient<DefaultClientContext>>,
    producer: Mutex<Option<Arc<Producer>>>,
}

impl Kafka {
    /// The brokers in `KAFKA_BROKERS`, or else one that all tests of this process share, which
    /// runs `KAFKA_VERSION` if that is set.
    pub fn shared() -> Self {
        static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| match env::var("KAFKA_VERSION") {
            Ok(version) if !version.is_empty() => Cluster::builder().version(&version).start(),
            _ => Cluster::builder().start(),
        });
        match env::var("KAFKA_BROKERS") {
            Ok(brokers) if !brokers.is_empty() => Self::at(&brokers),
            _ => Self::clone(&CLUSTER),
        }
    }

    pub fn at(brokers: &str) -> Self {
        let brokers = brokers.to_owned();
        Self(Arc::new(Clients {
            brokers,
            admin: OnceLock::new(),
            producer: Mutex::default(),
        }))
    }

    pub fn brokers(&self) -> &str {
        &self.0.brokers
    }

    /// Creates a topic with a unique name.
    pub fn topic(&self, partitions: i32) -> Topic {
        let topic = self.topic_named(&unique("topic"));
        topic.create(partitions, &[]);
        topic
    }

    /// A handle on a topic that may or may not exist.
    pub fn topic_named(&self, name: &str) -> Topic {
        Topic::new(self.clone(), name)
    }

    /// A producer with its own librdkafka settings: a codec, a transactional id, larger records.
    pub fn producer(&self, settings: &[(&str, &str)]) -> Producer {
        Producer::new(self.config(), settings)
    }

    /// The settings that every librdkafka client of these brokers starts from.
    pub fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", self.brokers())
            .set("reconnect.backoff.max.ms", "500")
            .set_log_level(RDKafkaLogLevel::Emerg);
        config
    }

    /// Runs one of Kafka's command line tools, such as `AclCommand`, and returns what it printed.
    #[track_caller]
    pub fn tool(&self, class: &str, args: &[&str]) -> String {
        let mut tool = java_tool(&format!("org.apache.kafka.tools.{class}"));
        Output::of(tool.args(["--bootstrap-server", self.brokers()]).args(args)).ok()
    }

    /// The ids of the live brokers; empty if none answers.
    pub fn broker_ids(&self) -> Vec<i32> {
        let metadata = self.admin().inner().fetch_metadata(None, ATTEMPT);
        metadata
            .iter()
            .flat_map(|all| all.brokers())
            .map(|broker| broker.id())
            .collect()
    }

    /// The broker that coordinates every group of a [`Cluster`].
    pub fn coordinator(&self) -> i32 {
        self.topic_named("__consumer_offsets").leaders()[0]
    }

    pub fn admin(&self) -> &AdminClient<DefaultClientContext> {
        self.0
            .admin
            .get_or_init(|| self.config().create().expect("create an admin client"))
    }

    pub(super) fn default_producer(&self) -> Arc<Producer> {
        let mut producer = self.0.producer.lock().unwrap();
        Arc::clone(producer.get_or_insert_with(|| Arc::new(self.producer(&[]))))
    }

    pub(super) fn set_default_producer(&self, settings: &[(&str, &str)]) {
        *self.0.producer.lock().unwrap() = Some(Arc::new(self.producer(settings)));
    }

    /// A producer would go on for minutes with what it knew of a topic before it changed.
    pub(super) fn retire_default_producer(&self) {
        self.0.producer.lock().unwrap().take();
    }
}
