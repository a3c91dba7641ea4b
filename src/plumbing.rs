//! What several parts need, and that has nothing to do with Kafka.

mod backoff;
pub mod http;
pub mod secret;
mod throttle;

pub use self::backoff::Backoff;
pub use self::throttle::Throttle;
