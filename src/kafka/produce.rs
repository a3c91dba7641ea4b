//! Writing to Kafka: the app's records, dead letters, and snapshots of progress.

mod client;
mod dead_letters;
mod limits;
mod producer;
mod snapshots;

pub use self::client::Outgoing;
pub use self::dead_letters::DeadLetters;
pub use self::producer::{Producer, SendError};
pub use self::snapshots::Snapshots;
