//! The group member: a thread and a client that join, heartbeat and commit, and fetch nothing.
//! Every decision is [`crate::group`]'s. This side passes events in and carries actions out.

mod client;
mod context;
mod driver;
mod lookups;
mod reporter;
mod settings;
mod snapshots;
mod start_from;
mod statistics;
mod transactor;
mod watcher;

use std::sync::{Arc, OnceLock, mpsc};

use tokio::sync::{oneshot, watch};

use self::driver::{Driver, Request};
use super::security::Security;
use crate::config::Config;
use crate::group::{Command, LeaveError, Stop};
use crate::hub::{Hub, Loop, Stopping};
use crate::metrics::Metrics;

/// The way to the member's thread.
#[derive(Clone)]
pub struct Member {
    requests: mpsc::Sender<Request>,
    hub: Arc<Hub>,
    /// Decided once: by the first subscription, or by a stop that comes before it.
    may_subscribe: Arc<OnceLock<bool>>,
    /// Whether the last commit was stored, known from just before the client closes.
    is_committed: watch::Receiver<Option<bool>>,
}

impl Member {
    /// Starts the thread. Fails if librdkafka refuses the settings.
    pub fn spawn(
        config: Arc<Config>,
        hub: Arc<Hub>,
        metrics: Arc<Metrics>,
        security: Arc<Security>,
    ) -> anyhow::Result<Self> {
        let (requests, inbox) = mpsc::channel();
        let (outcome, is_committed) = watch::channel(None);
        let may_subscribe = Arc::new(OnceLock::new());
        let driver = Driver::new(
            config,
            hub.clone(),
            metrics,
            security,
            may_subscribe.clone(),
        )?;
        let thread = std::thread::Builder::new().name("member".into());
        let thread = thread.spawn(move || driver.run(&inbox, &outcome))?;
        hub.set_thread(Loop::Member, thread.thread().clone());
        Ok(Self {
            requests,
            hub,
            may_subscribe,
            is_committed,
        })
    }

    pub async fn leave(&self) -> Result<Result<(), LeaveError>, Stopping> {
        let (reply, answer) = oneshot::channel();
        self.send(Command::Leave, Some(reply));
        answer.await.map_err(|_| Stopping)
    }

    pub fn rejoin(&self) {
        self.send(Command::Rejoin, None);
    }

    /// True if the member has never subscribed, and now never will. Then a stop has nothing to do.
    pub fn cancel_first_join(&self) -> bool {
        !self.may_subscribe.get_or_init(|| false)
    }

    /// Ends when the member has stopped. A later call brings the deadlines forward.
    pub async fn stop(&self, stop: Stop) {
        self.send(Command::Stop(stop), None);
        let mut outcome = self.is_committed.clone();
        while outcome.changed().await.is_ok() {}
    }

    pub fn has_last_commit_failed(&self) -> bool {
        *self.is_committed.borrow() == Some(false)
    }

    fn send(&self, command: Command, reply: Option<oneshot::Sender<Result<(), LeaveError>>>) {
        // The thread has gone only if the process is about to.
        let _ = self.requests.send(Request { command, reply });
        self.hub.wake(Loop::Member);
    }
}
