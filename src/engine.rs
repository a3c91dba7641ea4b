//! Lanes, leases, retries, commit points and flow, with no I/O and no clock.

mod answer;
mod buffer;
mod commit;
mod dead_letter;
mod flow;
mod lane;
mod lease;
mod lend;
pub mod metadata;
mod ownership;
mod partition;
mod pause;
mod pool;
mod read;
mod receipt;
mod retry;
mod snapshot;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use answer::{Answer, Refusal, Refused};
pub use buffer::{Fetched, Ticket};
pub use commit::{Commit, CommitError, NotStored, WatchId};
pub use dead_letter::{Letter, SkipError};
pub use flow::Flow;
pub use lend::{Batch, Lent, Want};
pub use ownership::Start;
pub use read::{Obstacle, ObstacleKind, Read, ReadId};
pub use receipt::{MalformedReceipt, Receipt};
pub use snapshot::{Limit, Oldest, PartitionSnapshot, Snapshot, TopicCounts};

use buffer::{Buffer, Timer};

/// Which records keep their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ordering {
    Key,
    Partition,
    None,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub ordering: Ordering,
    pub buffer_bytes: usize,
    pub retry_min_delay: Duration,
    pub retry_max_delay: Duration,
    /// `None` when there is no dead-letter topic.
    pub dead_letter: Option<DeadLetterSettings>,
    pub commit_interval: Duration,
    /// Seeds jitter and key hashes, and tells this process's receipts from another's.
    pub seed: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct DeadLetterSettings {
    pub max_failures: u32,
    pub burst: u32,
}

/// Which of the engine's drivers have something new to poll for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wakeups {
    /// [`Engine::lend`] may now give a batch.
    pub receivers: bool,
    /// A lease has ended, or a commit watch has its outcome.
    pub watchers: bool,
    /// [`Engine::poll_flow`] has news.
    pub reader: bool,
    /// [`Engine::poll_commit`] or a drain has news.
    pub member: bool,
    /// [`Engine::poll_letter`] has a record.
    pub letters: bool,
    /// [`Engine::poll_timeout`] has moved earlier.
    pub timer: bool,
}

/// Everything that decides what the app gets and what is committed.
///
/// Events and the time go in through `handle_*`; `poll_*` says what is due now, so nothing stale
/// waits in a queue. After any call, [`Engine::take_wakeups`] says whom to wake.
///
/// - The member's side: `handle_assigned`, then `poll_commit` and `handle_commit`. To give a
///   partition up: `drain`, wait for `is_drained` and `is_committed`, then `handle_ended`. For a
///   loss, `handle_ended` alone.
/// - The reader's side: `poll_flow` and `reads`, then `handle_records` and whatever else it finds.
/// - The app's side: `lend`, then `handle_answer` or `handle_extend`.
/// - Dead letters: `poll_letter`, then `handle_letter`.
/// - Time: call `handle_timeout` at `poll_timeout`.
pub struct Engine {
    buffer: Buffer,
    leases: lease::Leases,
    commits: commit::Commits,
    turns: flow::Turns,
    pauses: pause::Pauses,
    refused: [u64; Refusal::ALL.len()],
}

impl Engine {
    pub fn new(settings: Settings, now: Instant) -> Self {
        Self {
            leases: lease::Leases::new(settings.seed),
            commits: commit::Commits::new(now),
            turns: flow::Turns::new(now),
            pauses: pause::Pauses::default(),
            refused: Default::default(),
            buffer: Buffer::new(settings, now),
        }
    }

    pub fn take_wakeups(&mut self) -> Wakeups {
        std::mem::take(&mut self.buffer.wakeups)
    }

    /// When [`Engine::handle_timeout`] is next due.
    pub fn poll_timeout(&mut self) -> Option<Instant> {
        self.buffer.timer_armed = self.buffer.timers.first().map(|&(at, _)| at);
        self.buffer.timer_armed
    }

    /// Expires leases and ends retry delays.
    pub fn handle_timeout(&mut self, now: Instant) {
        while let Some(&(at, timer)) = self.buffer.timers.first()
            && at <= now
        {
            self.buffer.timers.pop_first();
            match timer {
                Timer::Lease(number) => self.expire(now, number),
                Timer::Retry(slot) => self.buffer.end_delay(now, slot),
            }
        }
    }
}

/// Why a record failed, in the app's words or ours.
pub type Reason = Arc<str>;
