//! Limits a log line that something could otherwise cause for each record or each try.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub struct Throttle(Mutex<BTreeMap<String, Instant>>);

impl Throttle {
    /// True the first time, and then at most once a period.
    pub fn allows(&self) -> bool {
        self.allows_about("")
    }

    /// The same, for each subject by itself.
    pub fn allows_about(&self, subject: &str) -> bool {
        let mut allowed_at = super::lock(&self.0);
        allowed_at.retain(|_, at| at.elapsed() < PERIOD);
        !allowed_at.contains_key(subject)
            && allowed_at.insert(subject.into(), Instant::now()).is_none()
    }
}
