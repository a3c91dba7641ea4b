//! Writing to Kafka: the app's records, and dead letters.

mod dead_letters;
mod producer;

pub use self::dead_letters::DeadLetters;
pub use self::producer::{Outgoing, Producer, SendError};
