//! librdkafka's in-process broker, for the demo. It listens on loopback and keeps nothing.

use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseRecord, DefaultProducerContext, ThreadedProducer};

pub struct EmbeddedBroker(MockCluster<'static, DefaultProducerContext>);

pub struct SampleWriter(ThreadedProducer<DefaultProducerContext>);

impl EmbeddedBroker {
    pub fn start() -> anyhow::Result<Self> {
        Ok(Self(MockCluster::new(1)?))
    }

    pub fn address(&self) -> String {
        self.0.bootstrap_servers()
    }

    pub fn create_topic(&self, topic: &str, partitions: i32) -> anyhow::Result<()> {
        Ok(self.0.create_topic(topic, partitions, 1)?)
    }

    pub fn writer(&self) -> anyhow::Result<SampleWriter> {
        Ok(SampleWriter(
            ClientConfig::new()
                .set("bootstrap.servers", self.address())
                .create()?,
        ))
    }
}

impl SampleWriter {
    pub fn write(&self, topic: &str, key: &str, value: &str) {
        if let Err((error, _)) = self.0.send(BaseRecord::to(topic).key(key).payload(value)) {
            tracing::warn!(%error, "cannot write a sample record");
        }
    }
}
