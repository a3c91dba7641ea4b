//! The engine behind its one mutex, and the waking of whoever waits on it.

mod receive;

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::Thread;
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::Notify;

use self::receive::Receives;
use crate::engine::{
    Clock, Engine, Fetched, Letter, NotStored, OverflowWrite, Reason, Receipt, Settings, WatchId,
    WriteId, Written,
};
use crate::group::State;
use crate::plumbing::lock;
use crate::record::{Outgoing, PartitionId, SchemaKey};

pub struct Hub {
    engine: Mutex<Engine>,
    settings: Settings,
    receives: Receives,
    watchers: Notify,
    letters: Notify,
    outputs: Notify,
    overflow: Notify,
    schemas: Notify,
    timer: Notify,
    threads: [OnceLock<Thread>; 3],
    stopping: AtomicBool,
    health: Mutex<Health>,
}

/// One of the threads that face Kafka.
#[derive(Clone, Copy)]
pub enum Loop {
    Member,
    Reader,
    Rereader,
}

/// What the probes and status say about the member.
#[derive(Clone)]
pub struct Health {
    pub state: State,
    /// Why it is not running, where more is known than the state says.
    pub reason: Option<Reason>,
    /// When each [`Loop`] last went round.
    pub beats: [Instant; 3],
}

pub struct Stopping;

impl Hub {
    pub fn new(settings: Settings) -> Self {
        let now = Instant::now();
        let clock = Clock::new(now, SystemTime::now());
        Self {
            engine: Mutex::new(Engine::new(settings.clone(), clock)),
            receives: Receives::new(&settings.routes),
            settings,
            watchers: Notify::new(),
            letters: Notify::new(),
            outputs: Notify::new(),
            overflow: Notify::new(),
            schemas: Notify::new(),
            timer: Notify::new(),
            threads: Default::default(),
            stopping: AtomicBool::new(false),
            health: Mutex::new(Health {
                state: State::Joining,
                reason: None,
                beats: [now; 3],
            }),
        }
    }

    /// The only way to the engine. A closure cannot await, and wake-ups follow the unlock.
    pub fn with<T>(&self, call: impl FnOnce(&mut Engine, Instant) -> T) -> T {
        let mut engine = lock(&self.engine);
        let result = call(&mut engine, Instant::now());
        let wakeups = engine.take_wakeups();
        drop(engine);
        if !wakeups.receivers.is_empty() {
            self.receives.wake(wakeups.receivers);
        }
        if wakeups.watchers {
            self.watchers.notify_waiters();
        }
        for (is_due, task) in [
            (wakeups.letters, &self.letters),
            (wakeups.outputs, &self.outputs),
            (wakeups.overflow, &self.overflow),
            (wakeups.schemas, &self.schemas),
            (wakeups.timer, &self.timer),
        ] {
            if is_due {
                task.notify_one();
            }
        }
        for (is_due, thread) in [
            (wakeups.reader, Loop::Reader),
            (wakeups.rereader, Loop::Rereader),
            (wakeups.member, Loop::Member),
        ] {
            if is_due {
                self.wake(thread);
            }
        }
        result
    }

    /// Has the filter of the partition's route, if there is one, judge these records.
    pub fn sift(&self, id: &PartitionId, records: &mut [Fetched]) {
        let route = &self.settings.routes[self.settings.route_of(&id.topic).0];
        route.filter.iter().for_each(|it| it.sift(id, records));
    }

    pub async fn lease_ended(&self, receipt: Receipt) {
        self.wait(&self.watchers, |engine, _| {
            (!engine.is_lease_open(receipt)).then_some(())
        })
        .await;
    }

    pub async fn next_letter(self: Arc<Self>) -> Letter {
        self.wait(&self.letters, |engine, _| engine.poll_letter())
            .await
    }

    pub async fn next_outputs(self: Arc<Self>) -> (WriteId, Arc<[Outgoing]>) {
        self.wait(&self.outputs, Engine::poll_outputs).await
    }

    /// How an ack with outputs ends. The ack goes on if this is dropped.
    pub fn outcome(&self, id: WriteId) -> impl Future<Output = Written> {
        struct Waiting<'a>(&'a Hub, WriteId);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.with(|engine, _| engine.forget_outcome(self.1));
            }
        }
        let waiting = Waiting(self, id);
        async move {
            let _waiting = waiting;
            self.wait(&self.watchers, |engine, _| engine.poll_outcome(id))
                .await
        }
    }

    pub async fn next_overflow(self: Arc<Self>) -> OverflowWrite {
        self.wait(&self.overflow, |engine, _| engine.poll_overflow())
            .await
    }

    pub async fn next_schema(self: Arc<Self>) -> SchemaKey {
        self.wait(&self.schemas, |engine, _| engine.poll_schema())
            .await
    }

    /// Expires leases and ends retry delays, for as long as it is polled.
    pub async fn keep_time(&self) {
        loop {
            let next = self.with(|engine, now| {
                engine.handle_timeout(now);
                engine.poll_timeout()
            });
            match next {
                Some(at) => _ = tokio::time::timeout_at(at.into(), self.timer.notified()).await,
                None => self.timer.notified().await,
            }
        }
    }

    /// Stops lending for good, and wakes every waiting receive.
    pub fn stop(&self) {
        self.stopping.store(true, Ordering::SeqCst);
        self.with(|engine, now| engine.drain(now, &engine.owned()));
        self.receives.wake_all();
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::SeqCst)
    }

    pub fn health(&self) -> Health {
        let health = lock(&self.health).clone();
        match self.is_stopping() {
            true => Health {
                state: State::Stopping,
                reason: None,
                ..health
            },
            false => health,
        }
    }

    pub fn set_state(&self, state: State, reason: Option<Reason>) {
        let mut health = lock(&self.health);
        (health.state, health.reason) = (state, reason);
    }

    pub fn beat(&self, of: Loop, now: Instant) {
        lock(&self.health).beats[of as usize] = now;
    }

    pub fn set_thread(&self, of: Loop, thread: Thread) {
        self.threads[of as usize].get_or_init(|| thread);
    }

    pub fn wake(&self, of: Loop) {
        self.threads[of as usize].get().inspect(|it| it.unpark());
    }

    async fn wait<T>(
        &self,
        news: &Notify,
        mut poll: impl FnMut(&mut Engine, Instant) -> Option<T>,
    ) -> T {
        loop {
            let mut woken = pin!(news.notified());
            woken.as_mut().enable();
            match self.with(&mut poll) {
                Some(result) => return result,
                None => woken.await,
            }
        }
    }
}

/// A wait for the broker to store something, cancelled when dropped.
pub struct CommitWatch {
    hub: Arc<Hub>,
    id: WatchId,
}

impl CommitWatch {
    pub fn new(hub: &Arc<Hub>, id: WatchId) -> Self {
        let hub = hub.clone();
        Self { hub, id }
    }

    pub fn is_dead_lettered(&self) -> bool {
        self.hub.with(|engine, _| engine.is_dead_lettered(self.id))
    }

    pub async fn stored_within(&self, limit: Duration) -> Result<(), NotStored> {
        let outcome = self
            .hub
            .wait(&self.hub.watchers, |engine, _| engine.poll_watch(self.id));
        tokio::time::timeout(limit, outcome)
            .await
            .unwrap_or_else(|_| {
                let cause =
                    "the broker has not answered, or an earlier record of the lane is unanswered";
                Err(NotStored::CommitFailed(
                    format!("nothing stored after {limit:?}: {cause}").into(),
                ))
            })
    }
}

impl Drop for CommitWatch {
    fn drop(&mut self) {
        self.hub.with(|engine, _| engine.cancel_watch(self.id));
    }
}
