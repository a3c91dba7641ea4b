//! An idempotent `acks=all` producer with a bounded queue, made on first use.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Message, OwnedHeaders};
use rdkafka::producer::{
    BaseRecord, DeliveryResult, Producer as _, ProducerContext, ThreadedProducer,
};
use rdkafka::{ClientConfig, ClientContext};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::hub::lock;
use crate::kafka::client::{self, Plain, code_of, snake_case};
use crate::kafka::ffi::headers::add_header;
use crate::kafka::security::Security;
use crate::record::Record;

const DELIVERY_TIMEOUT: Duration = Duration::from_secs(15);
const QUEUE_BYTES: usize = 16 << 20;
/// What librdkafka keeps for each queued record.
const QUEUED_RECORD_BYTES: usize = 256;

pub struct Producer {
    security: Arc<Security>,
    tuning: &'static [(&'static str, &'static str)],
    /// With the generation of the credentials that it was made with.
    native: Mutex<Option<(u64, Arc<ThreadedProducer<Reports>>)>>,
    queue: Arc<Semaphore>,
}

pub struct Outgoing<'a> {
    pub topic: &'a str,
    pub partition: Option<i32>,
    /// A timestamp of 0 means now.
    pub record: Record,
}

/// Nothing was sent.
pub enum SendError {
    QueueFull,
    NoProducer(String),
}

/// The broker did not confirm a record.
#[derive(Clone, Copy)]
pub struct Failure(pub(super) RDKafkaErrorCode);

/// A record's partition and offset.
type Placed = Result<(i32, i64), Failure>;

impl Producer {
    pub fn for_app(security: Arc<Security>) -> Self {
        Self::new(security, &[])
    }

    pub(super) fn new(security: Arc<Security>, tuning: &'static [(&str, &str)]) -> Self {
        Self {
            security,
            tuning,
            native: Mutex::new(None),
            queue: Arc::new(Semaphore::new(QUEUE_BYTES)),
        }
    }

    /// Queues all of the records or none, and waits for the broker's word on each.
    pub async fn send(&self, records: &[Outgoing<'_>]) -> Result<Vec<Placed>, SendError> {
        let room = self.queue.clone().try_acquire_many_owned(room_for(records));
        let room = room.map_err(|_| SendError::QueueFull)?;
        self.send_in(room, records)
            .await
            .map_err(SendError::NoProducer)
    }

    /// Waits for room in the queue. The error is why there is no producer.
    pub(super) async fn send_patiently(
        &self,
        records: &[Outgoing<'_>],
    ) -> Result<Vec<Placed>, String> {
        let room = self.queue.clone().acquire_many_owned(room_for(records));
        self.send_in(room.await.expect("never closed"), records)
            .await
    }

    async fn send_in(
        &self,
        room: OwnedSemaphorePermit,
        records: &[Outgoing<'_>],
    ) -> Result<Vec<Placed>, String> {
        let native = self.native()?;

        let (report, reported) = oneshot::channel();
        let results = vec![Err(Failure(RDKafkaErrorCode::PurgeQueue)); records.len()];
        let call = Arc::new(Call {
            results: Mutex::new(results),
            report: Some(report),
            _room: room,
        });
        for (index, outgoing) in records.iter().enumerate() {
            let parts = outgoing.record.parts();
            let mut record =
                BaseRecord::with_opaque_to(outgoing.topic, Box::new((call.clone(), index)));
            (record.key, record.payload, record.partition) =
                (parts.key, parts.value, outgoing.partition);
            record.timestamp = Some(parts.timestamp);
            let mut headers = parts.headers.peekable();
            record.headers = headers
                .peek()
                .is_some()
                .then(|| headers.fold(OwnedHeaders::new(), add_header));
            if let Err((error, _)) = native.send(record) {
                lock(&call.results)[index] = Err(Failure(code_of(&error)));
            }
        }
        drop(call);
        Ok(reported.await.expect("a call reports when it is dropped"))
    }

    /// The producer, made anew after a fatal error or a change of certificates.
    fn native(&self) -> Result<Arc<ThreadedProducer<Reports>>, String> {
        let generation = self.security.generation();
        let mut current = lock(&self.native);
        if let Some((made_with, native)) = &*current
            && *made_with == generation
            && native.client().fatal_error().is_none()
        {
            return Ok(native.clone());
        }
        let settings = self.security.complete(settings(self.tuning));
        let native = Arc::new(settings.create_with_context(Reports::default()).map_err(
            |error| {
                format!(
                    "cannot make the producer: {}",
                    client::describe_refusal(error)
                )
            },
        )?);
        self.security.enrol(&native);
        if let Some((_, old)) = current.replace((generation, Arc::clone(&native))) {
            std::thread::spawn(move || old.flush(DELIVERY_TIMEOUT));
        }
        Ok(native)
    }
}

/// For a producer that reports every record as confirmed or failed within its timeout.
fn settings(tuning: &[(&str, &str)]) -> ClientConfig {
    let mut settings = ClientConfig::new();
    settings
        .set("enable.idempotence", "true")
        .set("acks", "all")
        .set(
            "delivery.timeout.ms",
            DELIVERY_TIMEOUT.as_millis().to_string(),
        )
        .set("partitioner", "murmur2_random")
        // How large a record may be is the broker's to say.
        .set("message.max.bytes", "1000000000")
        // Our own bound comes first.
        .set("queue.buffering.max.messages", "0")
        .set("topic.metadata.propagation.max.ms", "2000")
        .set("linger.ms", "0");
    for &(name, value) in tuning {
        settings.set(name, value);
    }
    settings
}

/// What is larger than the whole queue goes alone.
fn room_for(records: &[Outgoing<'_>]) -> u32 {
    let sizes = records
        .iter()
        .map(|outgoing| outgoing.record.size() + QUEUED_RECORD_BYTES);
    sizes.sum::<usize>().min(QUEUE_BYTES) as u32
}

impl Failure {
    pub fn code(self) -> String {
        snake_case(self.0)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            RDKafkaErrorCode::UnknownTopic | RDKafkaErrorCode::UnknownTopicOrPartition => {
                "the topic does not exist; create it"
            }
            RDKafkaErrorCode::UnknownPartition => "the topic has no such partition",
            RDKafkaErrorCode::MessageSizeTooLarge => {
                "the record, with its headers, is too large for the topic; raise the topic's max.message.bytes"
            }
            RDKafkaErrorCode::TopicAuthorizationFailed => "this client may not write to the topic; grant it Write",
            RDKafkaErrorCode::MessageTimedOut => "the broker did not confirm it in time, and may yet have stored it",
            other => return other.fmt(f),
        })
    }
}

/// One `send`. Each queued record holds it, so it is dropped when the last has its result. It keeps
/// its room in the queue until then, even if the caller has hung up.
struct Call {
    results: Mutex<Vec<Placed>>,
    report: Option<oneshot::Sender<Vec<Placed>>>,
    _room: OwnedSemaphorePermit,
}

impl Drop for Call {
    fn drop(&mut self) {
        if let Some(report) = self.report.take() {
            let _ = report.send(std::mem::take(&mut lock(&self.results)));
        }
    }
}

#[derive(Default)]
struct Reports(Plain);

impl ClientContext for Reports {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        warn(self.0.note_log(level, facility, message));
    }

    fn error(&self, _: KafkaError, cause: &str) {
        tracing::debug!(cause, "producer error");
        warn(self.0.note_error(cause).ok().flatten());
    }
}

fn warn(cause: Option<String>) {
    cause.inspect(|cause| tracing::warn!(cause, "a producer cannot connect"));
}

impl ProducerContext for Reports {
    type DeliveryOpaque = Box<(Arc<Call>, usize)>;

    fn delivery(&self, result: &DeliveryResult<'_>, place: Self::DeliveryOpaque) {
        lock(&place.0.results)[place.1] = match result {
            Ok(message) => Ok((message.partition(), message.offset())),
            Err((error, _)) => Err(Failure(code_of(error))),
        };
    }
}
