//! Kafka's side. Only this module names rdkafka's types, and only `ffi` in it has `unsafe`.
//!
//! One thread owns the consumer. `supervisor` builds a client and replaces it when it must;
//! `member` is one client's loop.

mod client;
mod context;
mod dead_letters;
mod departure;
mod embedded;
mod errors;
mod ffi;
mod group;
mod handover;
mod inspect;
mod member;
mod offsets;
mod producer;
mod properties;
mod reader;
mod rebalance;
mod seat;
mod security;
mod seek;
mod supervisor;
mod watcher;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Instant;

use tokio::sync::oneshot;

pub use self::dead_letters::DeadLetters;
pub use self::embedded::EmbeddedBroker;
pub use self::ffi::exit_at_once;
pub use self::inspect::{Verdict, inspect};
pub use self::producer::{Outgoing, Producer, SendError};
pub use self::properties::check_property;
pub use self::security::Security;
pub use self::seek::{Seek, SeekTarget, Sought};
use crate::config::Config;
use crate::hub::Hub;
use crate::metrics::Metrics;
use crate::record::PartitionId;

/// The way to the Kafka thread, for the few things that do not go through the engine.
#[derive(Clone)]
pub struct Consumer {
    commands: mpsc::Sender<Command>,
    shared: Arc<Shared>,
}

/// What every part of the Kafka thread works with.
struct Shared {
    config: Arc<Config>,
    hub: Arc<Hub>,
    metrics: Arc<Metrics>,
    security: Arc<Security>,
    has_subscribed: AtomicBool,
    final_commit_failed: AtomicBool,
}

impl Shared {
    fn count_reset(&self, id: &PartitionId) {
        let resets = &self.metrics.offset_resets_total;
        resets.with_label_values(&[&*id.topic]).inc();
    }
}

#[derive(Clone, Copy)]
pub struct Stop {
    /// Hand the partitions over, rather than keep them for a restart.
    pub leave: bool,
    pub drain_until: Instant,
    pub deadline: Instant,
}

pub enum CommandError {
    Stopping,
    NotOwned(String),
    OutOfRange(String),
    Broker(String),
    CommitFailed(String),
}

type Reply<T> = oneshot::Sender<Result<T, CommandError>>;

enum Command {
    Seek(Seek, Reply<Sought>),
    Leave(Reply<()>),
    Rejoin,
    Stop(Stop),
}

impl Consumer {
    /// Starts the Kafka thread. The future ends once it has carried out a [`Stop`].
    pub fn spawn(
        config: Arc<Config>,
        hub: Arc<Hub>,
        metrics: Arc<Metrics>,
        security: Arc<Security>,
    ) -> anyhow::Result<(Self, impl Future + use<>)> {
        let shared = Arc::new(Shared {
            config,
            hub,
            metrics,
            security,
            has_subscribed: false.into(),
            final_commit_failed: false.into(),
        });
        let (commands, inbox) = mpsc::channel();
        let (report_stop, stopped) = oneshot::channel::<()>();
        // Built here, so that settings which librdkafka refuses end the process with their cause.
        let first = client::Client::new(&shared)?;
        let supervisor = supervisor::Supervisor::new(shared.clone(), inbox);
        let thread = std::thread::Builder::new()
            .name("kafka".into())
            .spawn(move || {
                supervisor.run(first);
                drop(report_stop);
            })?;
        shared.hub.set_kafka_thread(thread.thread().clone());
        Ok((Self { commands, shared }, stopped))
    }

    pub async fn seek(&self, seek: Seek) -> Result<Sought, CommandError> {
        self.ask(|reply| Command::Seek(seek, reply)).await
    }

    pub async fn leave(&self) -> Result<(), CommandError> {
        self.ask(Command::Leave).await
    }

    pub fn rejoin(&self) {
        self.tell(Command::Rejoin);
    }

    /// A later call brings the deadlines forward.
    pub fn stop(&self, stop: Stop) {
        self.tell(Command::Stop(stop));
    }

    /// Until then there is nothing to commit or to leave.
    pub fn has_subscribed(&self) -> bool {
        self.shared.has_subscribed.load(Ordering::SeqCst)
    }

    pub fn has_final_commit_failed(&self) -> bool {
        self.shared.final_commit_failed.load(Ordering::SeqCst)
    }

    async fn ask<T>(&self, command: impl FnOnce(Reply<T>) -> Command) -> Result<T, CommandError> {
        let (reply, answer) = oneshot::channel();
        self.tell(command(reply));
        answer.await.unwrap_or(Err(CommandError::Stopping))
    }

    fn tell(&self, command: Command) {
        // The thread has gone only if the process is about to.
        let _ = self.commands.send(command);
        self.shared.hub.wake_kafka();
    }
}
