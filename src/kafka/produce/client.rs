//! Idempotent `acks=all` producers behind one bounded queue, each made on first use.

use std::collections::BTreeMap;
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

use super::limits::Batching;
use crate::engine::Reason;
use crate::kafka::client::{self, Plain, code_of, snake_case};
use crate::kafka::ffi::headers::add_header;
use crate::kafka::security::Security;
use crate::plumbing::lock;
use crate::record::{Outgoing, Place};

const DELIVERY_TIMEOUT: Duration = Duration::from_secs(15);
const QUEUE_BYTES: usize = 16 << 20;

pub type Native = Arc<ThreadedProducer<Reports>>;
/// A part of the queue.
pub type Room = Arc<OwnedSemaphorePermit>;

pub struct Clients {
    security: Arc<Security>,
    tuning: &'static [(&'static str, &'static str)],
    /// Each with the generation of the credentials that it was made with.
    natives: Mutex<BTreeMap<Batching, (u64, Native)>>,
    queue: Arc<Semaphore>,
}

/// The broker did not confirm a record.
#[derive(Clone, Copy, PartialEq)]
pub enum Failure {
    Kafka(RDKafkaErrorCode),
    /// Its batch was refused, and a later record of its key has been stored.
    Overtaken,
}

pub type Placed = Result<Place, Failure>;

impl Clients {
    pub fn new(security: Arc<Security>, tuning: &'static [(&str, &str)]) -> Self {
        Self {
            security,
            tuning,
            natives: Mutex::default(),
            queue: Arc::new(Semaphore::new(QUEUE_BYTES)),
        }
    }

    pub fn try_reserve(&self, records: &[Outgoing]) -> Option<Room> {
        let room = self.queue.clone().try_acquire_many_owned(room_for(records));
        room.ok().map(Arc::new)
    }

    pub async fn reserve(&self, records: &[Outgoing]) -> Room {
        let room = self.queue.clone().acquire_many_owned(room_for(records));
        room.await.expect("never closed").into()
    }

    /// Waits for room, and sends each record in a batch of its own, so that it fails alone. The
    /// error is why there is no producer.
    pub async fn send_singly(&self, records: &[Outgoing]) -> Result<Vec<Placed>, String> {
        let room = self.reserve(records).await;
        let records = Vec::from_iter(records.iter().map(|it| (it, Batching::OneRecord)));
        self.send_in(room, &records).await
    }

    pub async fn send_in(
        &self,
        room: Room,
        records: &[(&Outgoing, Batching)],
    ) -> Result<Vec<Placed>, String> {
        let runs = records.chunk_by(|a, b| a.1 == b.1);
        let natives = runs.map(|run| Ok((run[0].1, self.native(run[0].1)?)));
        let natives = natives.collect::<Result<BTreeMap<_, _>, String>>()?;

        let records = records
            .iter()
            .map(|(outgoing, batching)| (&natives[batching], *outgoing));
        Ok((enqueue(records, Until::All { _room: room }).await)
            .expect("a call reports when it is dropped"))
    }

    /// The producer, made anew after a fatal error or a change of certificates.
    pub fn native(&self, batching: Batching) -> Result<Native, String> {
        let generation = self.security.generation();
        let mut natives = lock(&self.natives);
        if let Some((made_with, native)) = natives.get(&batching)
            && *made_with == generation
            && native.client().fatal_error().is_none()
        {
            return Ok(native.clone());
        }
        let mut settings = self.security.complete(settings(self.tuning));
        // A raw property may make batches smaller, but not larger.
        let (name, most) = batching.setting();
        let raw = settings.get(name).and_then(|raw| raw.parse().ok());
        settings.set(name, raw.map_or(most, |raw| most.min(raw)).to_string());
        let native = create(&settings, &self.security)?;
        if let Some((_, old)) = natives.insert(batching, (generation, Arc::clone(&native))) {
            std::thread::spawn(move || old.flush(DELIVERY_TIMEOUT));
        }
        Ok(native)
    }
}

pub fn create(settings: &ClientConfig, security: &Security) -> Result<Native, String> {
    let native = settings.create_with_context(Reports::default());
    let refused = |error| {
        format!(
            "cannot make the producer: {}",
            client::describe_refusal(error)
        )
    };
    let native = Arc::new(native.map_err(refused)?);
    security.enrol(&native);
    Ok(native)
}

/// What a call waits for.
pub enum Until {
    All {
        _room: Room,
    },
    /// In a transaction, the records behind a refused batch can linger until their timeout. Those
    /// without a result count as purged.
    FirstRefusal,
}

/// Hands each record to its producer. The results come together, in the same order.
pub fn enqueue<'a>(
    records: impl ExactSizeIterator<Item = (&'a Native, &'a Outgoing)>,
    until: Until,
) -> oneshot::Receiver<Vec<Placed>> {
    let (report, reported) = oneshot::channel();
    let results = vec![Err(Failure::Kafka(RDKafkaErrorCode::PurgeQueue)); records.len()];
    let call = Arc::new(Call {
        awaited: Mutex::new(Some((results, report))),
        until,
    });
    for (index, (native, outgoing)) in records.enumerate() {
        let parts = outgoing.record.parts();
        let mut record =
            BaseRecord::with_opaque_to(&outgoing.topic, Box::new((call.clone(), index)));
        (record.key, record.payload, record.partition) =
            (parts.key, parts.value, outgoing.partition);
        record.timestamp = Some(parts.timestamp);
        let mut headers = parts.headers.peekable();
        record.headers =
            (headers.peek().is_some()).then(|| headers.fold(OwnedHeaders::new(), add_header));
        if let Err((error, _)) = native.send(record) {
            call.note(index, Err(Failure::Kafka(code_of(&error))));
        }
    }
    reported
}

/// For a producer that reports every record as confirmed or failed within its timeout.
pub fn settings(tuning: &[(&str, &str)]) -> ClientConfig {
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
fn room_for(records: &[Outgoing]) -> u32 {
    records
        .iter()
        .map(Outgoing::cost)
        .sum::<usize>()
        .min(QUEUE_BYTES) as u32
}

impl Failure {
    pub fn code(self) -> String {
        match self {
            Self::Kafka(code) => snake_case(code),
            Self::Overtaken => "overtaken".into(),
        }
    }

    pub fn explain(self, topic: &str) -> Reason {
        format!("cannot write to {topic}: {self}").into()
    }

    /// Whether the same record would get it again.
    pub fn is_lasting(self) -> bool {
        self.may_be_anothers()
            || self.is_the_topics()
            || matches!(
                self,
                Self::Kafka(RDKafkaErrorCode::UnknownPartition) | Self::Overtaken
            )
    }

    /// Whether every record of the topic gets it.
    pub fn is_the_topics(self) -> bool {
        use RDKafkaErrorCode::*;
        matches!(
            self,
            Self::Kafka(
                UnknownTopic | UnknownTopicOrPartition | InvalidTopic | TopicAuthorizationFailed
            )
        )
    }

    pub fn is_too_large(self) -> bool {
        use RDKafkaErrorCode::*;
        matches!(
            self,
            Self::Kafka(MessageSizeTooLarge | MessageBatchTooLarge)
        )
    }

    /// Whether the broker gives it to a whole batch for one record's fault.
    pub fn may_be_anothers(self) -> bool {
        use RDKafkaErrorCode::*;
        self.is_too_large()
            || matches!(
                self,
                Self::Kafka(InvalidRecord | InvalidMessage | InvalidTimestamp)
            )
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Kafka(code) = *self else {
            return f.write_str("its batch was refused, and a later record of its key has been stored; grant DescribeConfigs on the topic, so that batches are made to fit");
        };
        f.write_str(match code {
            RDKafkaErrorCode::InvalidRecord => "the topic does not take this record; a compacted topic needs a key",
            RDKafkaErrorCode::InvalidTimestamp => "the timestamp is further from now than the topic allows",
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
pub struct Call {
    awaited: Mutex<Option<Awaited>>,
    until: Until,
}

type Awaited = (Vec<Placed>, oneshot::Sender<Vec<Placed>>);

impl Call {
    fn note(&self, index: usize, result: Placed) {
        if let Some((results, _)) = &mut *lock(&self.awaited) {
            results[index] = result;
        }
        if matches!(self.until, Until::FirstRefusal) && result.is_err_and(Failure::is_lasting) {
            self.report();
        }
    }

    fn report(&self) {
        if let Some((results, report)) = lock(&self.awaited).take() {
            let _ = report.send(results);
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.report();
    }
}

#[derive(Default)]
pub struct Reports(Plain);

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
        let result = match result {
            Ok(message) => Ok((message.partition(), message.offset())),
            Err((error, _)) => Err(Failure::Kafka(code_of(error))),
        };
        place.0.note(place.1, result);
    }
}
