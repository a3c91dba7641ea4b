//! Keeps an outage from draining a topic into the dead-letter topic.

use std::time::{Duration, Instant};

const REFILL_PERIOD: Duration = Duration::from_secs(60);
const ACKS_PER_REFILL: u32 = 20;

pub(super) struct Budget {
    burst: u32,
    left: u32,
    refilled_at: Instant,
    acks: u32,
}

impl Budget {
    pub fn new(burst: u32, now: Instant) -> Self {
        Self {
            burst,
            left: burst,
            refilled_at: now,
            acks: 0,
        }
    }

    #[inline]
    pub fn note_ack(&mut self) {
        self.acks += 1;
        if self.acks == ACKS_PER_REFILL {
            self.acks = 0;
            self.refill(1);
        }
    }

    pub fn take(&mut self, now: Instant) -> bool {
        let elapsed = now.saturating_duration_since(self.refilled_at);
        let periods = (elapsed.as_secs() / REFILL_PERIOD.as_secs()) as u32;
        self.refilled_at += REFILL_PERIOD * periods;
        self.refill(periods);
        if self.left == self.burst {
            self.refilled_at = now;
        }
        self.left
            .checked_sub(1)
            .map(|left| self.left = left)
            .is_some()
    }

    fn refill(&mut self, count: u32) {
        self.left = self.left.saturating_add(count).min(self.burst);
    }
}
