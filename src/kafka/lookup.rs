//! Questions to the brokers about topics, offsets and the group. They block, and must stay off a
//! client that fetches: a connection answers in order, and one timeout drops it with its fetch.

mod group;
mod offsets;
mod topics;

use std::time::Duration;

pub use self::group::{NEEDS_KAFKA_4, describe, is_listed, session_timeout, speaks_kip_848};
pub use self::offsets::{commits, positions, starts};
pub use self::topics::{retention, subscribed_partitions, topic_ids, topic_settings};

/// For one answer, the connection that it needs included.
pub const TIMEOUT: Duration = Duration::from_secs(5);
