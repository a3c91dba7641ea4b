//! A route's `max_rate`: an allowance of deliveries that fills with time.

use std::time::{Duration, Instant};

/// What an idle time may save up, in seconds' worth. It keeps any ten seconds within 5% of the rate.
const SAVED_SECONDS: f64 = 0.4;
/// A receive that needs more to reach its `min_records` may use this much.
const SAVED_SECONDS_MAX: f64 = 1.0;
/// Lending waits for this much, or a high rate would go out in batches of one.
const STEP_SECONDS: f64 = 0.01;

pub struct Pace {
    rate: f64,
    /// As of `counted_at`.
    allowance: f64,
    counted_at: Instant,
    /// When a receive that was turned away can be served.
    wake_at: Option<Instant>,
}

impl Pace {
    pub fn new(rate: f64, now: Instant) -> Self {
        Self {
            rate,
            allowance: f64::INFINITY,
            counted_at: now,
            wake_at: None,
        }
    }

    /// The most records that any batch can have.
    pub fn batch_max(&self) -> usize {
        ((self.rate * SAVED_SECONDS_MAX) as usize).max(1)
    }

    /// How many records may be lent now. `None`, with a timeout, if that is fewer than `least`.
    pub fn allow(&mut self, now: Instant, least: usize, min_records: usize) -> Option<usize> {
        let saved = self.saved(now, min_records);
        let needed = (least as f64).max((self.rate * STEP_SECONDS).floor());
        if saved >= needed {
            return Some(saved as usize);
        }
        // The microsecond makes up for rounding.
        let at = now + Duration::from_secs_f64((needed - saved) / self.rate + 1e-6);
        self.wake_at = Some(self.wake_at.map_or(at, |other| other.min(at)));
        None
    }

    pub fn spend(&mut self, now: Instant, records: usize, min_records: usize) {
        self.allowance = self.saved(now, min_records) - records as f64;
        self.counted_at = now;
    }

    /// Whether it, and not the app, is what keeps records waiting.
    pub fn is_limiting(&self, now: Instant) -> bool {
        self.wake_at.is_some() || self.saved(now, 1) < (self.rate * SAVED_SECONDS).max(1.0) / 2.0
    }

    pub fn next_timeout(&self) -> Option<Instant> {
        self.wake_at
    }

    /// True if receives should try again.
    pub fn handle_timeout(&mut self, now: Instant) -> bool {
        self.wake_at.take_if(|at| *at <= now).is_some()
    }

    fn saved(&self, now: Instant, min_records: usize) -> f64 {
        let elapsed = now.saturating_duration_since(self.counted_at);
        // A little over a whole batch, so that a timer that is late costs no deliveries.
        let most = (self.rate * SAVED_SECONDS).max(min_records as f64 + self.rate * STEP_SECONDS);
        (self.allowance + elapsed.as_secs_f64() * self.rate).min(most)
    }
}
