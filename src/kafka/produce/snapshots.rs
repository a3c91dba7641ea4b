//! Writes progress that does not fit a commit to the overflow topic.

use std::sync::Arc;

use super::client::Clients;
use crate::config::Config;
use crate::engine::{OverflowWrite, Reason};
use crate::kafka::security::Security;
use crate::metrics::Metrics;
use crate::plumbing::Throttle;
use crate::record::{Outgoing, Record};

pub struct Snapshots {
    config: Arc<Config>,
    metrics: Arc<Metrics>,
    /// Apart from the others, since commits wait for it.
    producer: Clients,
    failure_log: Throttle,
}

impl Snapshots {
    pub fn new(config: Arc<Config>, metrics: Arc<Metrics>, security: Arc<Security>) -> Self {
        Self {
            config,
            metrics,
            producer: Clients::new(security, &[]),
            failure_log: Throttle::default(),
        }
    }

    /// The partition and offset of each part, once the broker has confirmed them all.
    pub async fn write(&self, write: &OverflowWrite) -> Result<Vec<(i32, i64)>, Reason> {
        let topic =
            (self.config.commit.overflow_topic.as_deref()).expect("only with an overflow topic");
        let written = self.send(topic, write).await;
        (self.metrics).count_snapshot(if written.is_ok() { "written" } else { "failed" });
        written.map_err(|cause| {
            let cause = format!("cannot write to commit.overflow_topic {topic}: {cause}");
            if self.failure_log.allows() {
                tracing::error!(cause, "lending only what fits a commit's metadata");
            }
            cause.into()
        })
    }

    async fn send(&self, topic: &str, write: &OverflowWrite) -> Result<Vec<(i32, i64)>, String> {
        let outgoing = write.parts.iter().map(|(key, value)| {
            let key = format!("{}/{key}", self.config.kafka.group);
            Outgoing {
                topic: topic.into(),
                partition: None,
                record: Record::pack(&mut Vec::new(), 0, Some(key.as_bytes()), Some(value), []),
            }
        });
        let results = (self.producer.send_singly(&Vec::from_iter(outgoing))).await?;
        let placed: Result<Vec<_>, _> = results.into_iter().collect();
        placed.map_err(|failure| failure.to_string())
    }
}
