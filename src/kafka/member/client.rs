//! One librdkafka group consumer.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use rdkafka::TopicPartitionList;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};

use super::context::{Context, Native, Signal};
use super::settings;
use super::watcher::Watcher;
use crate::config::{Config, Kafka, Protocol};
use crate::engine::Commit;
use crate::group::{Event, View};
use crate::hub::{Hub, Loop};
use crate::kafka::client::describe_refusal;
use crate::kafka::ffi::{group, list};
use crate::kafka::security::Security;
use crate::record::Position;

/// With a commit outstanding and the brokers down, librdkafka would take most of a minute.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Client {
    pub native: Arc<Native>,
    pub watcher: Watcher,
    /// The credentials that it was built with.
    pub security_generation: u64,
    has_subscribed: bool,
}

impl Client {
    /// It joins nothing until [`Client::subscribe`].
    pub fn new(config: &Config, hub: &Arc<Hub>, security: &Security) -> Result<Self, String> {
        let security_generation = security.generation();
        let settings = security.complete_consumer(settings::of_client(config));
        let mut native: Native =
            (settings.create_with_context(Context::default())).map_err(|error| {
                format!("cannot make the Kafka client: {}", describe_refusal(error))
            })?;
        let waker = hub.clone();
        native.set_nonempty_callback(move || waker.wake(Loop::Member));
        let native = Arc::new(native);
        security.enrol(&native);
        Ok(Self {
            watcher: Watcher::spawn(&native, hub.clone()),
            native,
            security_generation,
            has_subscribed: false,
        })
    }

    pub fn subscribe(&mut self, kafka: &Kafka) -> KafkaResult<()> {
        // Under KIP-848 the broker matches a pattern against the whole name.
        let patterns = kafka.topics.patterns().map(|pattern| match kafka.protocol {
            Protocol::Classic => pattern.to_owned(),
            Protocol::Consumer => format!("^({pattern}).*"),
        });
        let topics = Vec::from_iter(kafka.topics.names().iter().cloned().chain(patterns));
        self.has_subscribed = true;
        (self.native).subscribe(&topics.iter().map(String::as_str).collect::<Vec<_>>())
    }

    pub fn next_signal(&self) -> Option<Signal> {
        loop {
            // Errors reach the context too.
            let has_polled = self.native.poll(Duration::ZERO).is_some();
            let signal = self.native.context().next_signal();
            if signal.is_some() || !has_polled {
                return signal;
            }
        }
    }

    /// A fatal error drops the partitions with no event, and the client never recovers.
    pub fn fatal_error(&self) -> Option<Event> {
        use RDKafkaErrorCode::{FencedInstanceId, UnreleasedInstanceId};
        Some(match self.native.client().fatal_error()? {
            (FencedInstanceId | UnreleasedInstanceId, detail) => Event::Fenced(detail.into()),
            (_, detail) => Event::Failed(detail.into()),
        })
    }

    pub fn view(&self, protocol: Protocol) -> View {
        View {
            member_id: group::member_id(&self.native),
            member_epoch: match protocol {
                Protocol::Classic => 0,
                Protocol::Consumer => group::member_epoch(&self.native),
            },
            is_assignment_lost: self.native.assignment_lost(),
        }
    }

    /// Its result comes as a signal.
    pub fn commit(&self, commits: &[Commit]) {
        let mut offsets = TopicPartitionList::with_capacity(commits.len());
        for commit in commits {
            let position = Position {
                offset: commit.offset,
                leader_epoch: commit.leader_epoch,
            };
            list::push(&mut offsets, &commit.partition, position, &commit.metadata);
        }
        if let Err(code) = group::commit(&self.native, &offsets) {
            self.native.context().push(Signal::Committed(Err(code)));
        }
    }

    /// A static member keeps its seat.
    pub fn close(self) {
        let Self {
            native,
            has_subscribed,
            ..
        } = self;
        native.context().begin_closing();
        let (closing, closed) = mpsc::channel::<()>();
        std::thread::spawn(move || {
            // A look-up may hold the client for a while yet, and the group should not wait for that.
            if native.close_queue().is_ok() {
                while !native.closed() {
                    native.poll(Duration::from_millis(5));
                }
            }
            drop((closing, native));
        });
        if has_subscribed {
            let _ = closed.recv_timeout(CLOSE_TIMEOUT);
        }
    }
}
