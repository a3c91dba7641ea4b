//! A record as a dead letter, and its write outside a transaction.

use std::sync::Arc;

use super::client::Clients;
use crate::config::Config;
use crate::engine::{Letter, Reason};
use crate::kafka::security::Security;
use crate::metrics::Metrics;
use crate::plumbing::Throttle;
use crate::record::{Header, Outgoing, Record};
use crate::subscription::check_name;

/// A record may have fitted its own topic only compressed.
pub(super) const TUNING: &[(&str, &str)] = &[("compression.codec", "zstd")];

pub struct DeadLetters {
    config: Arc<Config>,
    metrics: Arc<Metrics>,
    /// Apart from the app's, whose queue may be full.
    producer: Clients,
    success_log: Throttle,
    failure_log: Throttle,
}

impl DeadLetters {
    pub fn new(config: Arc<Config>, metrics: Arc<Metrics>, security: Arc<Security>) -> Self {
        let producer = Clients::new(security, TUNING);
        Self {
            config,
            metrics,
            producer,
            success_log: Throttle::default(),
            failure_log: Throttle::default(),
        }
    }

    /// `Ok` only once the broker has confirmed the write.
    pub async fn write(&self, letter: &Letter) -> Result<(), Reason> {
        let written = self.send(letter).await;
        self.report(letter, written.as_ref().copied());
        written
    }

    pub(super) fn report(&self, letter: &Letter, written: Result<(), &Reason>) {
        if written.is_err() {
            self.metrics.dead_letter_failures_total.inc();
        }
        let (partition, offset) = (&letter.partition, letter.offset);
        match written {
            Ok(()) if self.success_log.allows() => {
                let (topic, reason) = (self.topic_of(letter), &*letter.reason);
                tracing::warn!(%partition, offset, topic, reason, "dead-lettering records");
            }
            Err(cause) if self.failure_log.allows() => {
                let message = "a dead letter failed; it holds the commit and is retried";
                tracing::error!(%partition, offset, cause = &**cause, "{message}");
            }
            _ => {}
        }
    }

    async fn send(&self, letter: &Letter) -> Result<(), Reason> {
        let outgoing = [self.address(letter)?];
        let results = self.producer.send_singly(&outgoing).await?;
        (results[0].map(drop)).map_err(|failure| failure.explain(&outgoing[0].topic))
    }

    fn topic_of(&self, letter: &Letter) -> String {
        (self.config.dead_letter_topic(&letter.partition.topic))
            .expect("only with a dead-letter topic")
    }

    /// The record as it goes to its dead-letter topic.
    pub(super) fn address(&self, letter: &Letter) -> Result<Outgoing, Reason> {
        let topic = self.topic_of(letter);
        let refuse = |cause: &str| Reason::from(format!("cannot write to {topic}: {cause}"));
        // The config was checked against likely names, but a pattern can match others.
        check_name(&topic).map_err(|cause| refuse(&cause))?;
        if self.config.kafka.topics.matches(&topic) {
            return Err(refuse(
                "kafka.topics would consume it again; narrow it, or change dead_letter.topic",
            ));
        }
        let parts = letter.record.parts();
        let earlier = |name: &str| {
            let header = parts.headers.clone().find(|it| it.name == name.as_bytes());
            Some(str::from_utf8(header?.value?).ok()?.to_owned())
        };
        // A record that has been dead-lettered before keeps its first origin.
        let is_again = earlier("pillion.topic").is_some();
        let origin = |name, own: String| (name, if is_again { earlier(name) } else { Some(own) });
        let ours = [
            origin("pillion.topic", letter.partition.topic.to_string()),
            origin("pillion.partition", letter.partition.number.to_string()),
            origin("pillion.offset", letter.offset.to_string()),
            origin("pillion.timestamp", parts.timestamp.to_string()),
            ("pillion.group", Some(self.config.kafka.group.clone())),
            ("pillion.attempts", Some(letter.attempts.to_string())),
            ("pillion.reason", Some(letter.reason.to_string())),
        ];
        let is_ours = |header: &Header<'_>| ours.iter().any(|it| it.0.as_bytes() == header.name);
        let added = ours.iter().filter_map(|(name, value)| {
            let (name, value) = (name.as_bytes(), Some(value.as_ref()?.as_bytes()));
            Some(Header { name, value })
        });
        // Stamped now: under its own timestamp, retention could remove an old record at once.
        let record = Record::pack(
            &mut Vec::new(),
            0,
            parts.key,
            parts.value,
            parts.headers.clone().filter(|it| !is_ours(it)).chain(added),
        );
        Ok(Outgoing {
            topic: topic.into(),
            partition: None,
            record,
        })
    }
}
