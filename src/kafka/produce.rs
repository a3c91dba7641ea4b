//! Writing to Kafka: the app's records, dead letters and snapshots of progress, alone or in transactions.

mod chunks;
mod client;
mod dead_letters;
mod limits;
mod producer;
mod snapshots;
mod transactions;

pub use self::dead_letters::DeadLetters;
pub use self::producer::{Producer, SendError};
pub use self::snapshots::Snapshots;
pub(super) use self::transactions::Transactions;
