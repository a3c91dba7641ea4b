//! The callbacks that every client has: its log is passed on, and failures to connect are kept.

use std::sync::Mutex;

use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::KafkaError;

use super::diagnosis::{Diagnoses, Diagnosis};
use crate::plumbing::lock;

/// A client that only asks questions.
pub type Visitor = BaseConsumer<Plain>;

#[derive(Default)]
pub struct Plain(Mutex<Diagnoses>);

/// The error is about something other than connecting.
pub struct Undiagnosed;

impl Plain {
    /// Why the last connection failed. A request that needed it only times out.
    pub fn diagnosis(&self) -> Option<Diagnosis> {
        lock(&self.0).last.clone()
    }

    /// Passes on a line of librdkafka's log. A failure to connect is returned instead, in plain
    /// words, unless it has just been.
    pub fn note_log(
        &self,
        level: RDKafkaLogLevel,
        facility: &str,
        message: &str,
    ) -> Option<String> {
        // Begins with the name of librdkafka's thread.
        let detail = message
            .split_once("]: ")
            .filter(|_| message.starts_with("[thrd:"))
            .map_or(message, |(_, rest)| rest);
        let is_failure = facility == "FAIL" && !matches!(level, RDKafkaLogLevel::Debug);
        let diagnosis = is_failure.then(|| Diagnosis::of(detail)).flatten();
        match level {
            // Raw settings go to consumers and producers alike, and each remarks on the other's.
            _ if facility == "CONFWARN" || diagnosis.is_some() => {
                tracing::debug!(facility, detail, "librdkafka")
            }
            RDKafkaLogLevel::Debug | RDKafkaLogLevel::Info => {
                tracing::debug!(facility, detail, "librdkafka")
            }
            RDKafkaLogLevel::Notice => tracing::info!(facility, detail, "librdkafka"),
            _ => tracing::warn!(facility, detail, "librdkafka"),
        }
        lock(&self.0).note(diagnosis?)
    }

    /// The same for an error event.
    pub fn note_error(&self, reason: &str) -> Result<Option<String>, Undiagnosed> {
        let diagnosis = Diagnosis::of(reason).ok_or(Undiagnosed)?;
        Ok(lock(&self.0).note(diagnosis))
    }
}

impl ClientContext for Plain {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.note_log(level, facility, message);
    }

    fn error(&self, _: KafkaError, reason: &str) {
        let _ = self.note_error(reason);
    }
}

impl ConsumerContext for Plain {}
