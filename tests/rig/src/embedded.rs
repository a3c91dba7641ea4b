//! librdkafka's in-process broker, for quick tests and for injecting errors.

use std::ops::Deref;

use rdkafka::ClientConfig;
use rdkafka::bindings::{
    rd_kafka_handle_mock_cluster, rd_kafka_mock_group_initial_rebalance_delay_ms,
};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, DefaultProducerContext, Producer};

use super::{Group, Kafka};

/// A broker of the test's own, with the topic `orders`. Dereferences to the group `billing`.
pub struct Embedded {
    group: Group,
    /// The broker lives as long as this client.
    host: BaseProducer,
}

impl Embedded {
    pub fn start(partitions: i32) -> Self {
        let host: BaseProducer = ClientConfig::new()
            .set("test.mock.num.brokers", "1")
            .set_log_level(RDKafkaLogLevel::Emerg)
            .create()
            .expect("start the embedded broker");
        // SAFETY: the client is alive, and the setting above gave it a cluster.
        #[expect(unsafe_code, reason = "rdkafka does not wrap this call")]
        unsafe {
            let cluster = rd_kafka_handle_mock_cluster(host.client().native_ptr());
            // A first join would otherwise wait 3 s for other members.
            rd_kafka_mock_group_initial_rebalance_delay_ms(cluster, 0);
        }
        let address = {
            let cluster = host.client().mock_cluster().expect("a cluster");
            let created = cluster.create_topic("orders", partitions, 1);
            created.expect("create the topic");
            cluster.bootstrap_servers()
        };
        let kafka = Kafka::at(&address);
        // An idempotent one takes half a second to start, and this broker causes no retries.
        kafka.set_default_producer(&[("enable.idempotence", "false")]);
        let group = Group::new(kafka.topic_named("orders"), "billing");
        Self { group, host }
    }

    /// One partition that holds `count` records, each with its own key.
    pub fn with_backlog(count: usize) -> Self {
        let broker = Self::start(1);
        broker.topic.produce(broker.topic.numbered(count));
        broker
    }

    pub fn controls(&self) -> MockCluster<'_, DefaultProducerContext> {
        self.host.client().mock_cluster().expect("a cluster")
    }
}

impl Deref for Embedded {
    type Target = Group;

    fn deref(&self) -> &Group {
        &self.group
    }
}
