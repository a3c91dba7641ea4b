//! What the engine is told once.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::fetched::Filter;
use super::ids::{KeyHash, RouteId};
use crate::record::{Record, SchemaName};
use crate::subscription::Subscription;

/// The longest lease or retry delay.
pub const DELAY_MAX: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug)]
pub struct Settings {
    /// At least one.
    pub routes: Vec<RouteSettings>,
    pub buffer_bytes: usize,
    pub commit_interval: Duration,
    pub has_overflow_topic: bool,
    pub is_transactional: bool,
    /// Seeds jitter and hash tables, and tells this process's receipts from another's.
    pub seed: u64,
}

#[derive(Clone, Debug)]
pub struct RouteSettings {
    pub topics: Subscription,
    pub ordering: Ordering,
    pub retry: RetrySettings,
    /// `None` when there is no dead-letter topic.
    pub dead_letter: Option<DeadLetterSettings>,
    /// `None` when no format needs a schema.
    pub schemas_of: Option<SchemasOf>,
    pub filter: Option<Arc<dyn Filter>>,
    /// Deliveries a second.
    pub max_rate: Option<f64>,
    /// A record is lent no sooner than this after its timestamp.
    pub delay: Duration,
    /// The most unanswered pushes. The engine only reports when they are all in use.
    pub max_pushes: Option<usize>,
}

impl Settings {
    pub fn route_of(&self, topic: &str) -> RouteId {
        let found = self.routes.iter().position(|it| it.topics.matches(topic));
        RouteId(found.unwrap_or(0))
    }
}

/// The schemas that a record's key and value need.
pub type SchemasOf = fn(&Record) -> [Option<SchemaName>; 2];

/// Which records keep their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ordering {
    Key,
    Partition,
    None,
}

impl Ordering {
    /// `None` for a record that is a lane by itself.
    #[inline]
    pub(super) fn lane_of(self, record: &Record) -> Option<KeyHash> {
        match self {
            Self::Key => record.parts().key.map(KeyHash::of),
            Self::Partition => Some(KeyHash::WHOLE_PARTITION),
            Self::None => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct RetrySettings {
    pub min_delay: Duration,
    pub max_delay: Duration,
    /// The delay after each failure of a record, in place of doubling. The last one repeats.
    pub delays: Vec<Duration>,
}

#[derive(Clone, Copy, Debug)]
pub struct DeadLetterSettings {
    pub max_failures: u32,
    pub burst: u32,
}

/// One moment on both clocks. Commits hold wall-clock times, since other pods read them.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    began: Instant,
    began_ms: u64,
}

impl Clock {
    pub fn new(now: Instant, wall: SystemTime) -> Self {
        let since_1970 = wall.duration_since(SystemTime::UNIX_EPOCH);
        Self {
            began: now,
            began_ms: since_1970.unwrap_or_default().as_millis() as u64,
        }
    }

    pub(super) fn began(self) -> Instant {
        self.began
    }

    /// Milliseconds since 1970, rounded up.
    pub(super) fn unix_ms(self, at: Instant) -> u64 {
        let elapsed = at.saturating_duration_since(self.began);
        self.began_ms + elapsed.as_micros().div_ceil(1000) as u64
    }

    /// When `delay` has passed since the record's timestamp, if that is after `now`. A wait past
    /// two days is cut to that, so ask again then.
    #[inline]
    pub(super) fn due(self, now: Instant, record: &Record, delay: Duration) -> Option<Instant> {
        if delay.is_zero() {
            return None;
        }
        let stamped = Duration::from_millis(record.parts().timestamp.try_into().ok()?);
        let wall = Duration::from_millis(self.began_ms) + now.saturating_duration_since(self.began);
        let wait = (stamped + delay).saturating_sub(wall);
        (!wait.is_zero()).then(|| now + wait.min(2 * DELAY_MAX))
    }

    /// Tenths of a second since the engine began: small enough to keep with every record.
    pub(super) fn tenths(self, at: Instant) -> u32 {
        (at.saturating_duration_since(self.began).as_millis() / 100) as u32
    }
}
