//! A client that fetches partitions and belongs to no group.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::bindings as rd;
use rdkafka::client::Client;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};
use rdkafka::types::{RDKafkaRespErr, RDKafkaType};
use rdkafka::{ClientConfig, ClientContext, TopicPartitionList};

use super::base::{Event, Outcome, Queue, c_string, last_error, outcome, text};
use super::list;
use super::message::Message;
use super::topic::Topic;
use crate::record::{PartitionId, Position};

const FETCH_API_KEY: i16 = 1;
const NO_ERROR: RDKafkaRespErr = RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR;
const LEADERS_TIMEOUT_MS: c_int = 250;
/// Answered by librdkafka's own thread, not by a broker.
const SEEK_TIMEOUT_MS: c_int = 20_000;

/// Called on librdkafka's threads, so it must be quick and must not call librdkafka.
pub trait Observer: Send + Sync + 'static {
    /// The queue of records is no longer empty.
    fn on_queued(&self);
    /// The broker's last reply has been unpacked by now.
    fn on_fetch_sent(&self, broker: i32);
    fn on_fetch_reply(&self, broker: i32, bytes: usize, round_trip: Duration);
}

/// What the client has to say apart from records.
pub enum News {
    Log(RDKafkaLogLevel, String, String),
    Error(RDKafkaErrorCode, String),
    Statistics(Vec<u8>),
}

/// Keeps the observer alive for as long as the client can call it.
pub struct Observed<O> {
    _observer: Arc<O>,
}

impl<O: Observer> ClientContext for Observed<O> {}

pub struct Fetcher<O: Observer> {
    // Fields drop in order: every handle before its client.
    started: BTreeSet<PartitionId>,
    topics: BTreeMap<Arc<str>, Topic>,
    /// Every partition's records. Leaving it unread stops fetching, and discards nothing.
    records: Queue,
    news: Queue,
    client: Arc<Client<Observed<O>>>,
}

impl<O: Observer> Fetcher<O> {
    pub fn new(settings: &ClientConfig, observer: Arc<O>) -> KafkaResult<Self> {
        let native = settings.create_native_config()?;
        let opaque = Arc::as_ptr(&observer).cast_mut().cast();
        let events = rd::RD_KAFKA_EVENT_ERROR
            | rd::RD_KAFKA_EVENT_STATS
            | rd::RD_KAFKA_EVENT_OAUTHBEARER_TOKEN_REFRESH;
        // SAFETY: the config is live, and the client's context keeps the observer alive.
        unsafe {
            rd::rd_kafka_conf_set_events(native.ptr(), events);
            rd::rd_kafka_conf_interceptor_add_on_new(
                native.ptr(),
                c"pillion".as_ptr(),
                Some(on_new::<O>),
                opaque,
            );
        }
        let client = Client::new(
            settings,
            native,
            RDKafkaType::RD_KAFKA_CONSUMER,
            Observed {
                _observer: observer,
            },
        )?;
        // SAFETY: the client is live, and the queues are dropped before it.
        unsafe {
            let records = Queue::own(rd::rd_kafka_queue_new(client.native_ptr()));
            rd::rd_kafka_queue_cb_event_enable(records.ptr(), Some(on_queued::<O>), opaque);
            Ok(Self {
                started: BTreeSet::new(),
                topics: BTreeMap::new(),
                records,
                news: Queue::own(rd::rd_kafka_queue_get_main(client.native_ptr())),
                client: Arc::new(client),
            })
        }
    }

    pub fn client(&self) -> &Arc<Client<Observed<O>>> {
        &self.client
    }

    /// Starts stopped partitions at a position or at the start of the log, each paused or not. Only
    /// a seek can carry an epoch, and a pause keeps a fetch from going out before that is checked.
    pub fn start(&mut self, starts: &[(PartitionId, Option<Position>, bool)]) -> Outcome<()> {
        let client = self.client.native_ptr();
        let unpaused = |has_epoch: bool| {
            let starts = starts.iter().filter(move |(_, from, is_paused)| {
                !is_paused && from.is_some_and(|from| from.leader_epoch.is_some()) == has_epoch
            });
            starts.map(|(id, ..)| id)
        };
        for (id, ..) in starts {
            if !self.topics.contains_key(&id.topic) {
                let topic = Topic::open(&self.client, &id.topic, &[])?;
                self.topics.insert(id.topic.clone(), topic);
            }
        }
        if starts.iter().any(|(_, from, _)| from.is_none()) {
            self.find_leaders();
        }
        self.set_paused(starts.iter().map(|(id, ..)| id), true)?;
        // A later resume would void a search for the log's start, at a cost of 500 ms. Nor does it
        // wake an idle broker's thread as a start does, at a cost of up to 1 s.
        self.set_paused(unpaused(false), false)?;
        let mut seeks = TopicPartitionList::new();
        for (id, from, _) in starts {
            let offset = from.map_or(rd::RD_KAFKA_OFFSET_BEGINNING.into(), |from| from.offset);
            let topic = self.topics[&id.topic].ptr();
            // SAFETY: the topic and the queue are live, and the partition is stopped before they go.
            if unsafe {
                rd::rd_kafka_consume_start_queue(topic, id.number, offset, self.records.ptr())
            } != 0
            {
                return Err(last_error());
            }
            self.started.insert(id.clone());
            if let Some(from) = from.filter(|from| from.leader_epoch.is_some()) {
                list::push(&mut seeks, id, from, "");
            }
        }
        if seeks.count() > 0 {
            // SAFETY: the client and the list are live, and the error is ours to free.
            unsafe {
                let error = rd::rd_kafka_seek_partitions(client, seeks.ptr(), SEEK_TIMEOUT_MS);
                let code = rd::rd_kafka_error_code(error);
                rd::rd_kafka_error_destroy(error);
                outcome(code)?;
            }
        }
        list::elements(&seeks).try_for_each(|element| element.error)?;
        self.set_paused(unpaused(true), false)
    }

    /// With no leader known, librdkafka puts off looking for the start of a log for 500 ms. That is
    /// all that a failure here costs.
    fn find_leaders(&self) {
        let (client, mut metadata) = (self.client.native_ptr(), ptr::null());
        // SAFETY: the client is live, and the metadata is ours to free.
        unsafe {
            let code = rd::rd_kafka_metadata(
                client,
                0,
                ptr::null_mut(),
                &mut metadata,
                LEADERS_TIMEOUT_MS,
            );
            if outcome(code).is_ok() {
                rd::rd_kafka_metadata_destroy(metadata);
            }
        }
    }

    /// What is still queued for the partition is dropped, except an error about its position.
    pub fn stop(&mut self, id: &PartitionId) {
        if self.started.remove(id) {
            // SAFETY: the topic is live.
            unsafe { rd::rd_kafka_consume_stop(self.topics[&id.topic].ptr(), id.number) };
        }
    }

    /// A pause drops what is queued, to be fetched again. Never resume a partition that is not
    /// paused: librdkafka would go back to where it was last started.
    pub fn set_paused<'a>(
        &self,
        ids: impl IntoIterator<Item = &'a PartitionId>,
        is_paused: bool,
    ) -> Outcome<()> {
        let list = list::of(ids);
        let call = if is_paused {
            rd::rd_kafka_pause_partitions
        } else {
            rd::rd_kafka_resume_partitions
        };
        // SAFETY: the client and the list are live.
        outcome(unsafe { call(self.client.native_ptr(), list.ptr()) })?;
        list::elements(&list).try_for_each(|element| element.error)
    }

    pub fn queued(&self) -> usize {
        // SAFETY: the queue is live.
        unsafe { rd::rd_kafka_queue_length(self.records.ptr()) }
    }

    #[inline]
    pub fn pop(&self) -> Option<Message<'_>> {
        Message::pop(&self.records)
    }

    /// Just after the last record or transaction marker that was popped.
    pub fn position(&self, id: &PartitionId) -> Option<Position> {
        let list = list::of([id]);
        // SAFETY: the client and the list are live.
        unsafe { rd::rd_kafka_position(self.client.native_ptr(), list.ptr()) };
        list::elements(&list).next()?.position
    }

    /// As of the last fetch. Unknown if that failed.
    pub fn watermarks(&self, id: &PartitionId) -> Option<std::ops::Range<i64>> {
        let (topic, mut low, mut high) = (c_string(&id.topic), -1, -1);
        let client = self.client.native_ptr();
        // SAFETY: the client is live, and the pointers are to locals.
        unsafe {
            rd::rd_kafka_get_watermark_offsets(
                client,
                topic.as_ptr(),
                id.number,
                &mut low,
                &mut high,
            )
        };
        (high >= 0).then_some(low..high)
    }

    pub fn poll_news(&self) -> Option<News> {
        loop {
            let event = Event::poll(&self.news, 0)?;
            // SAFETY: the event is live, and owns its strings.
            return Some(unsafe {
                match rd::rd_kafka_event_type(event.ptr()) {
                    rd::RD_KAFKA_EVENT_LOG => {
                        let (mut facility, mut message, mut level) = (ptr::null(), ptr::null(), 0);
                        rd::rd_kafka_event_log(
                            event.ptr(),
                            &mut facility,
                            &mut message,
                            &mut level,
                        );
                        News::Log(log_level(level), text(facility), text(message))
                    }
                    rd::RD_KAFKA_EVENT_ERROR => News::Error(
                        rd::rd_kafka_event_error(event.ptr()).into(),
                        text(rd::rd_kafka_event_error_string(event.ptr())),
                    ),
                    rd::RD_KAFKA_EVENT_STATS => News::Statistics(
                        CStr::from_ptr(rd::rd_kafka_event_stats(event.ptr()))
                            .to_bytes()
                            .into(),
                    ),
                    _ => continue,
                }
            });
        }
    }
}

impl<O: Observer> Drop for Fetcher<O> {
    fn drop(&mut self) {
        for id in self.started.clone() {
            self.stop(&id);
        }
        // SAFETY: the queue is live. Partitions may keep it so after us, but not call back.
        unsafe { rd::rd_kafka_queue_cb_event_enable(self.records.ptr(), None, ptr::null_mut()) }
    }
}

/// From syslog's numbers.
fn log_level(level: c_int) -> RDKafkaLogLevel {
    match level {
        ..=4 => RDKafkaLogLevel::Warning,
        5 => RDKafkaLogLevel::Notice,
        6 => RDKafkaLogLevel::Info,
        _ => RDKafkaLogLevel::Debug,
    }
}

/// Hooks can be added to a client only while it is being made.
unsafe extern "C" fn on_new<O: Observer>(
    client: *mut rd::rd_kafka_t,
    _: *const rd::rd_kafka_conf_t,
    observer: *mut c_void,
    _: *mut c_char,
    _: usize,
) -> RDKafkaRespErr {
    let name = c"pillion".as_ptr();
    // SAFETY: librdkafka passes the new client, and the observer that was registered.
    unsafe {
        rd::rd_kafka_interceptor_add_on_request_sent(client, name, Some(on_sent::<O>), observer);
        rd::rd_kafka_interceptor_add_on_response_received(
            client,
            name,
            Some(on_reply::<O>),
            observer,
        )
    }
}

unsafe extern "C" fn on_queued<O: Observer>(_: *mut rd::rd_kafka_t, observer: *mut c_void) {
    // SAFETY: this is the observer that was registered, which outlives the client.
    unsafe { &*observer.cast::<O>() }.on_queued();
}

unsafe extern "C" fn on_sent<O: Observer>(
    _: *mut rd::rd_kafka_t,
    _socket: c_int,
    _broker_name: *const c_char,
    broker: i32,
    api_key: i16,
    _api_version: i16,
    _correlation_id: i32,
    _bytes: usize,
    observer: *mut c_void,
) -> RDKafkaRespErr {
    if api_key == FETCH_API_KEY {
        // SAFETY: this is the observer that was registered, which outlives the client.
        unsafe { &*observer.cast::<O>() }.on_fetch_sent(broker);
    }
    NO_ERROR
}

unsafe extern "C" fn on_reply<O: Observer>(
    _: *mut rd::rd_kafka_t,
    _socket: c_int,
    _broker_name: *const c_char,
    broker: i32,
    api_key: i16,
    _api_version: i16,
    _correlation_id: i32,
    bytes: usize,
    micros: i64,
    error: RDKafkaRespErr,
    observer: *mut c_void,
) -> RDKafkaRespErr {
    if api_key == FETCH_API_KEY && error == NO_ERROR {
        let round_trip = Duration::from_micros(micros.max(0) as u64);
        // SAFETY: this is the observer that was registered, which outlives the client.
        unsafe { &*observer.cast::<O>() }.on_fetch_reply(broker, bytes, round_trip);
    }
    NO_ERROR
}
