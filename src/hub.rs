//! The engine behind its one mutex, and the waking of whoever waits on it.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::Thread;
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::Notify;

use crate::config::{self, Config};
use crate::engine::{
    self, Batch, Clock, Engine, Letter, NotStored, OverflowWrite, Reason, Receipt, SchemasOf, Want,
    WatchId,
};
use crate::group::State;
use crate::plumbing::lock;
use crate::record::SchemaKey;

pub struct Hub {
    engine: Mutex<Engine>,
    /// Wakes one receive, which wakes the next if it leaves work behind.
    work: Notify,
    /// Wakes every receive with a `min_records`, since any one of them may still be short.
    bulk_work: Notify,
    watchers: Notify,
    letters: Notify,
    overflow: Notify,
    schemas: Notify,
    timer: Notify,
    threads: [OnceLock<Thread>; 3],
    waiting_receives: AtomicUsize,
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
    pub fn new(config: &Config, schemas_of: Option<SchemasOf>) -> Self {
        let dead_letter = config
            .dead_letter
            .topic
            .as_ref()
            .map(|_| engine::DeadLetterSettings {
                max_failures: config.dead_letter.max_failures,
                burst: config.dead_letter.burst,
            });
        let settings = engine::Settings {
            ordering: match config.delivery.ordering {
                config::Ordering::Key => engine::Ordering::Key,
                config::Ordering::Partition => engine::Ordering::Partition,
                config::Ordering::None => engine::Ordering::None,
            },
            buffer_bytes: config.delivery.buffer_bytes,
            retry: engine::RetrySettings {
                min_delay: config.retry.min_delay,
                max_delay: config.retry.max_delay,
                delays: config.retry.delays.clone(),
            },
            dead_letter,
            commit_interval: config.commit.interval,
            has_overflow_topic: config.commit.overflow_topic.is_some(),
            schemas_of,
            // Seeded by the operating system: every pod has the same pid, and may have the same clock.
            seed: std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ()),
        };
        let now = Instant::now();
        Self {
            engine: Mutex::new(Engine::new(settings, Clock::new(now, SystemTime::now()))),
            work: Notify::new(),
            bulk_work: Notify::new(),
            watchers: Notify::new(),
            letters: Notify::new(),
            overflow: Notify::new(),
            schemas: Notify::new(),
            timer: Notify::new(),
            threads: Default::default(),
            waiting_receives: AtomicUsize::new(0),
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
        if wakeups.receivers {
            self.work.notify_one();
            self.bulk_work.notify_waiters();
        }
        if wakeups.watchers {
            self.watchers.notify_waiters();
        }
        for (is_due, task) in [
            (wakeups.letters, &self.letters),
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

    /// Waits for a batch. Lending happens inside this future, so one that is dropped takes nothing.
    /// It ends early, with none, when there is no room for a batch.
    pub async fn receive(
        &self,
        mut want: Want,
        until: Instant,
        has_room: impl Fn() -> bool,
    ) -> Result<Option<Batch>, Stopping> {
        let work = if want.min_records > 1 {
            &self.bulk_work
        } else {
            &self.work
        };
        loop {
            let mut woken = pin!(work.notified());
            woken.as_mut().enable();
            if self.is_stopping() {
                return Err(Stopping);
            } else if !has_room() {
                return Ok(None);
            }
            let others = self.waiting_receives.load(Ordering::Relaxed);
            let (batch, is_late, is_app_down) = self.with(|engine, now| {
                if now >= until {
                    want.min_records = 1;
                }
                let is_app_down = want.is_push && engine.pushes_wait_until(now).is_some();
                (engine.lend(now, &want, others), now >= until, is_app_down)
            });
            if batch.is_some() || is_late {
                return Ok(batch);
            } else if is_app_down {
                // Out of the queue, so that its wake-ups go to the receives that can use them.
                woken.set(work.notified());
                work.notify_one();
                self.wait_for_app().await;
                continue;
            }
            let _waiting = Waiting::count(&self.waiting_receives);
            let _ = tokio::time::timeout_at(until.into(), woken).await;
        }
    }

    pub async fn lease_ended(&self, receipt: Receipt) {
        self.wait(&self.watchers, |engine| {
            (!engine.is_lease_open(receipt)).then_some(())
        })
        .await;
    }

    pub async fn next_letter(self: Arc<Self>) -> Letter {
        self.wait(&self.letters, Engine::poll_letter).await
    }

    pub async fn next_overflow(self: Arc<Self>) -> OverflowWrite {
        self.wait(&self.overflow, Engine::poll_overflow).await
    }

    pub async fn next_schema(self: Arc<Self>) -> SchemaKey {
        self.wait(&self.schemas, Engine::poll_schema).await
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
        self.work.notify_waiters();
        self.bulk_work.notify_waiters();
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

    /// Waits until pushes are next tried, or the app shows that it is up.
    async fn wait_for_app(&self) {
        let mut woken = pin!(self.watchers.notified());
        woken.as_mut().enable();
        if let Some(until) = self.with(|engine, now| engine.pushes_wait_until(now)) {
            let _ = tokio::time::timeout_at(until.into(), woken).await;
        }
    }

    async fn wait<T>(&self, news: &Notify, mut poll: impl FnMut(&mut Engine) -> Option<T>) -> T {
        loop {
            let mut woken = pin!(news.notified());
            woken.as_mut().enable();
            match self.with(|engine, _| poll(engine)) {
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
            .wait(&self.hub.watchers, |engine| engine.poll_watch(self.id));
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

/// Counts a waiting receive for as long as it lives.
struct Waiting<'a>(&'a AtomicUsize);

impl<'a> Waiting<'a> {
    fn count(counter: &'a AtomicUsize) -> Self {
        counter.fetch_add(1, Ordering::Relaxed);
        Self(counter)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}
