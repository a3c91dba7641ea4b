//! What the engine is told once.

use std::time::{Duration, Instant, SystemTime};

use super::ids::KeyHash;
use crate::record::{Record, SchemaName};

#[derive(Clone, Debug)]
pub struct Settings {
    pub ordering: Ordering,
    pub buffer_bytes: usize,
    pub retry: RetrySettings,
    /// `None` when there is no dead-letter topic.
    pub dead_letter: Option<DeadLetterSettings>,
    pub commit_interval: Duration,
    pub has_overflow_topic: bool,
    /// `None` when no format needs a schema.
    pub schemas_of: Option<SchemasOf>,
    /// Seeds jitter and hash tables, and tells this process's receipts from another's.
    pub seed: u64,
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

    /// Tenths of a second since the engine began: small enough to keep with every record.
    pub(super) fn tenths(self, at: Instant) -> u32 {
        (at.saturating_duration_since(self.began).as_millis() / 100) as u32
    }
}
