//! Writing to Kafka: the app's records, dead letters, and snapshots of progress.

mod dead_letters;
mod producer;
mod snapshots;

pub use self::dead_letters::DeadLetters;
pub use self::producer::{Outgoing, Producer, SendError};
pub use self::snapshots::Snapshots;
