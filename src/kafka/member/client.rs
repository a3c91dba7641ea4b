//! One librdkafka group consumer.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};

use super::context::{Context, Native, Signal};
use super::settings;
use super::transactor::Transactor;
use super::watcher::Watcher;
use crate::config::{Config, Kafka, Protocol};
use crate::engine::Commit;
use crate::group::{Event, View};
use crate::hub::{Hub, Loop};
use crate::kafka::client::{NotCommitted, describe_refusal, offsets_of};
use crate::kafka::ffi::group::{self, Identity};
use crate::kafka::security::Security;

/// With a commit outstanding and the brokers down, librdkafka would take most of a minute.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Client {
    pub native: Arc<Native>,
    pub watcher: Watcher,
    /// The credentials that it was built with.
    pub security_generation: u64,
    /// As of the last view.
    identity: Option<Arc<Identity>>,
    has_subscribed: bool,
}

impl Client {
    /// It joins nothing until [`Client::subscribe`].
    pub fn new(config: &Config, hub: &Arc<Hub>, security: &Security) -> Result<Self, String> {
        let security_generation = security.generation();
        let mut settings = security.complete_consumer(settings::of_client(config));
        if config.commit.transactional {
            // Only then does reading a commit wait for the last owner's open transaction.
            settings.set("isolation.level", "read_committed");
        }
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
            identity: None,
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

    pub fn view(&mut self, protocol: Protocol) -> View {
        // Taken first, so that any loss which it postdates shows below.
        let identity = Identity::of(&self.native).map(Arc::new);
        let view = View {
            member_id: identity
                .as_ref()
                .map(|it| it.member_id())
                .unwrap_or_default(),
            member_epoch: match protocol {
                Protocol::Classic => 0,
                Protocol::Consumer => identity.as_ref().map_or(0, |it| it.generation()),
            },
            is_assignment_lost: self.native.assignment_lost(),
        };
        // When a topic changes, librdkafka joins again without waiting for a revoke's answer. The
        // generation that follows has given those partitions away, and must not commit them.
        self.identity = self.native.context().revoked_as().or(identity);
        view
    }

    /// Its result comes as a signal.
    pub fn commit(&self, commits: Vec<Commit>, transactor: Option<&Transactor>) {
        if let Some(transactor) = transactor {
            let identity = self.identity.clone().expect("the view had a member id");
            transactor.commit(&self.native, commits, identity);
        } else if let Err(code) = group::commit(&self.native, &offsets_of(&commits)) {
            self.native
                .context()
                .push(Signal::Committed(Err(NotCommitted::Kafka(code))));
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
