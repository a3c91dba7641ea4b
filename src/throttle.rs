//! Limits a log line that something could otherwise cause for each record.

use std::sync::Mutex;
use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Throttle(Mutex<Option<Instant>>);

impl Throttle {
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// True the first time, and then at most once a period.
    pub fn allows(&self) -> bool {
        let mut allowed_at = self.0.lock().expect("a panic ends the process");
        let is_due = allowed_at.is_none_or(|at| at.elapsed() >= PERIOD);
        if is_due {
            *allowed_at = Some(Instant::now());
        }
        is_due
    }
}
