//! Writes one record to its dead-letter topic.

use std::sync::Arc;

use super::producer::{Outgoing, Producer};
use crate::config::Config;
use crate::engine::{Letter, Reason};
use crate::kafka::security::Security;
use crate::metrics::{Metrics, UNLABELLED};
use crate::record::{Header, Record};
use crate::subscription::check_name;
use crate::throttle::Throttle;

/// One record a batch, so that one that is too large fails alone. Compressed, since it may have
/// fitted its own topic only that way.
const TUNING: &[(&str, &str)] = &[("batch.num.messages", "1"), ("compression.type", "zstd")];

pub struct DeadLetters {
    config: Arc<Config>,
    metrics: Arc<Metrics>,
    /// Apart from the app's, whose queue may be full.
    producer: Producer,
    success_log: Throttle,
    failure_log: Throttle,
}

impl DeadLetters {
    pub fn new(config: Arc<Config>, metrics: Arc<Metrics>, security: Arc<Security>) -> Self {
        let producer = Producer::new(security, TUNING);
        Self {
            config,
            metrics,
            producer,
            success_log: Throttle::new(),
            failure_log: Throttle::new(),
        }
    }

    /// `Ok` only once the broker has confirmed the write.
    pub async fn write(&self, letter: &Letter) -> Result<(), Reason> {
        let topic = self
            .config
            .dead_letter_topic(&letter.partition.topic)
            .expect("only with a dead-letter topic");
        let written = self
            .send(&topic, letter)
            .await
            .map_err(|cause| format!("cannot write to {topic}: {cause}"));
        if written.is_err() {
            self.metrics
                .dead_letter_failures_total
                .with_label_values(UNLABELLED)
                .inc();
        }
        let (partition, offset) = (&letter.partition, letter.offset);
        match &written {
            Ok(()) if self.success_log.allows() => {
                let reason = &*letter.reason;
                tracing::warn!(%partition, offset, topic, reason, "dead-lettering records");
            }
            Err(cause) if self.failure_log.allows() => {
                let message = "a dead letter failed; it holds the commit and is retried";
                tracing::error!(%partition, offset, cause, "{message}");
            }
            _ => {}
        }
        written.map_err(Reason::from)
    }

    async fn send(&self, topic: &str, letter: &Letter) -> Result<(), String> {
        // The config was checked against likely names, but a pattern can match others.
        check_name(topic)?;
        if self.config.kafka.topics.matches(topic) {
            return Err(
                "kafka.topics would consume it again; narrow it, or change dead_letter.topic"
                    .into(),
            );
        }
        let added = [
            ("pillion.topic", letter.partition.topic.to_string()),
            ("pillion.partition", letter.partition.number.to_string()),
            ("pillion.offset", letter.offset.to_string()),
            ("pillion.group", self.config.kafka.group.clone()),
            ("pillion.attempts", letter.attempts.to_string()),
            ("pillion.reason", letter.reason.to_string()),
        ];
        let added = added.iter().map(|(name, value)| Header {
            name: name.as_bytes(),
            value: Some(value.as_bytes()),
        });
        let parts = letter.record.parts();
        // Stamped now: under its own timestamp, retention could remove an old record at once.
        let record = Record::pack(
            &mut Vec::new(),
            0,
            parts.key,
            parts.value,
            parts.headers.chain(added),
        );
        let outgoing = [Outgoing {
            topic,
            partition: None,
            record,
        }];
        let results = self.producer.send_patiently(&outgoing).await?;
        results[0].map(drop).map_err(|failure| failure.to_string())
    }
}
