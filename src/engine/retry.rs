//! What a record is charged when it goes back, and when it comes again.

use std::time::{Duration, Instant};

use super::Reason;
use super::buffer::{Buffer, Mark, Timer};
use super::lease::{Lease, Outcome};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    Nack,
    Expired,
    Unavailable,
}

/// What is remembered about a record that has gone back.
pub(super) struct Trouble {
    /// How often it went back for any cause; sets the delay.
    pub setbacks: u32,
    /// How often the fault was its own.
    pub failures: u32,
    pub reason: Option<Reason>,
    /// The largest batch that it may come in.
    pub batch_limit: usize,
    pub retry_at: Option<Instant>,
    /// It has used up its failures, and the dead-letter budget was empty.
    pub withheld: bool,
    /// Its dead letter is queued or being written.
    pub writing: bool,
    pub write_error: Option<Reason>,
    pub write_failures: u32,
}

impl Trouble {
    /// What it takes of the buffer, its timer included.
    pub fn cost(&self) -> usize {
        size_of::<Self>()
            + 2 * size_of::<(Instant, Timer)>()
            + self.reason.as_deref().map_or(0, str::len)
    }
}

/// One nack or expiry, as it applies to each of its records.
pub(super) struct Setback {
    pub outcome: Outcome,
    pub delay: Option<Duration>,
    cause: Cause,
    reason: Option<Reason>,
    own_fault: bool,
    batch_limit: usize,
    /// Drawn once, so that a batch's records come back together.
    jitter: f64,
}

impl Setback {
    pub fn of_record(cause: Cause, reason: Option<Reason>, buffer: &mut Buffer) -> Self {
        Self {
            outcome: Outcome::Nacked,
            delay: None,
            cause,
            reason,
            own_fault: cause != Cause::Unavailable,
            batch_limit: usize::MAX,
            jitter: buffer.jitter.f64(),
        }
    }

    /// A larger batch that fails whole blames nobody and comes back in halves, until the record
    /// at fault is alone.
    pub fn of_batch(
        lease: &Lease,
        cause: Cause,
        reason: Option<Reason>,
        buffer: &mut Buffer,
    ) -> Self {
        let mut setback = Self::of_record(cause, reason, buffer);
        if setback.own_fault && lease.deliveries.len() > 1 {
            setback.own_fault = false;
            setback.batch_limit = lease.open.div_ceil(2).max(1);
        }
        setback
    }
}

impl Buffer {
    pub fn trouble(&mut self, slot: u32) -> &mut Trouble {
        let slot = &mut self.slots[slot as usize];
        slot.trouble.get_or_insert_with(|| {
            let trouble = Box::new(Trouble {
                setbacks: 0,
                failures: 0,
                reason: None,
                batch_limit: usize::MAX,
                retry_at: None,
                withheld: false,
                writing: false,
                write_error: None,
                write_failures: 0,
            });
            self.partitions[slot.partition as usize].held_bytes += trouble.cost();
            trouble
        })
    }

    pub fn set_reason(&mut self, slot: u32, reason: Option<Reason>) {
        let trouble = self.trouble(slot);
        let before = trouble.cost();
        trouble.reason = reason;
        let after = trouble.cost();
        let partition = &mut self.partitions[self.slots[slot as usize].partition as usize];
        partition.held_bytes = partition.held_bytes + after - before;
    }

    /// Sends back the record that failed: to a delay or, once exhausted, to the dead-letter topic.
    pub fn set_back(&mut self, now: Instant, index: u32, setback: &Setback) {
        let slot = &self.slots[index as usize];
        if slot.mark == Mark::DeadLetter {
            return;
        }
        let charged = setback.own_fault && !self.partitions[slot.partition as usize].draining;
        let trouble = self.trouble(index);
        trouble.failures = trouble.failures.saturating_add(charged.into());
        trouble.setbacks = trouble.setbacks.saturating_add(1);
        let setbacks = trouble.setbacks;
        self.set_reason(index, setback.reason.clone());
        if charged && self.take_if_exhausted(now, index) {
            return self.mark(now, index, Mark::DeadLetter);
        }
        self.follow_back(index, setback);
        let delay = setback
            .delay
            .unwrap_or_else(|| self.backoff(setbacks, setback.jitter));
        self.delay(now, index, delay);
    }

    /// Sends back a record because its run went back. Any answer that it was holding is void.
    pub fn follow_back(&mut self, index: u32, setback: &Setback) {
        let is_first = self.is_first_in_lane(index);
        let slot = &mut self.slots[index as usize];
        if is_first && slot.mark == Mark::DeadLetter {
            return;
        }
        slot.mark = Mark::None;
        let partition = slot.partition;
        if setback.batch_limit != usize::MAX {
            self.trouble(index).batch_limit = setback.batch_limit;
        }
        let counts = self.counts(partition);
        *match setback.cause {
            Cause::Nack => &mut counts.retried_nack,
            Cause::Expired => &mut counts.retried_expired,
            Cause::Unavailable => &mut counts.retried_unavailable,
        } += 1;
    }

    /// Doubles from the least delay, with up to a quarter more at random, up to the greatest.
    pub fn backoff(&self, setbacks: u32, jitter: f64) -> Duration {
        let (least, greatest) = (self.settings.retry_min_delay, self.settings.retry_max_delay);
        let doubled = least.saturating_mul(1 << (setbacks - 1).min(31));
        // Capped first, so that records at the cap are still spread out.
        doubled
            .min(greatest.mul_f64(0.8))
            .max(least)
            .mul_f64(1.0 + jitter / 4.0)
            .min(greatest)
    }

    pub fn delay(&mut self, now: Instant, slot: u32, delay: Duration) {
        if let Some(at) = self.trouble(slot).retry_at.take() {
            self.timers.remove(&(at, Timer::Retry(slot)));
        }
        if !delay.is_zero() {
            self.trouble(slot).retry_at = Some(now + delay);
            self.set_timer(now + delay, Timer::Retry(slot));
        }
    }

    pub fn end_delay(&mut self, now: Instant, slot: u32) {
        self.trouble(slot).retry_at = None;
        self.mark(now, slot, self.slots[slot as usize].mark);
    }
}
