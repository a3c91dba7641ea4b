//! What several parts need, and that has nothing to do with Kafka.

mod backoff;
mod bounded;
pub mod http;
pub mod secret;
mod throttle;

use std::sync::{Mutex, MutexGuard};

pub use self::backoff::Backoff;
pub use self::bounded::Bounded;
pub use self::throttle::Throttle;

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the process")
}
