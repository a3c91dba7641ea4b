//! What a record is charged when it goes back, and when it comes again.

mod app;
mod budget;
mod deaths;
mod pace;
mod schemas;

use std::time::{Duration, Instant};

use self::app::App;
pub use self::app::{Decline, DeclineKind};
use self::budget::Budget;
pub(super) use self::deaths::Deaths;
pub(super) use self::pace::Pace;
pub(super) use self::schemas::Schemas;
use super::ids::{Reason, Ticket};
use super::settings::{DeadLetterSettings, RetrySettings, RouteSettings};
use crate::plumbing::Backoff;

/// The wait of a failed half while others succeed: just long enough for those to go first.
const QUICK_HALVING: Duration = Duration::from_millis(10);
/// The half with the bad record may be lent before the other, so it gets a second quick turn.
const QUICK_HALVINGS: u8 = 2;
/// A failed write is tried again no sooner than this, whatever the retry settings.
const REWRITE_MIN_DELAY: Duration = Duration::from_millis(250);
/// And no later, so that a mended topic takes effect soon.
const REWRITE_MAX_DELAY: Duration = Duration::from_secs(10);

pub(super) struct Policy {
    retry: RetrySettings,
    dead_letter: Option<DeadLetterSettings>,
    budget: Budget,
    app: App,
    /// Counts acks, and wraps.
    acks: u32,
    jitter: fastrand::Rng,
}

/// What the policy remembers about one record.
#[derive(Clone, Copy, Default)]
pub(super) struct History {
    /// How often it went back for any cause.
    setbacks: u32,
    /// How often the fault was its own.
    failures: u32,
    /// The count of acks when it last went back.
    acks: u32,
    quick_halvings: u8,
    /// The newest lease when the app last declined its push. 0 if it never has.
    declined_at: u64,
    /// That decline may have been the record's fault.
    is_doubted: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    Nack,
    Expired,
    Unavailable,
    Declined(DeclineKind),
}

impl Cause {
    pub fn may_be_own_fault(self) -> bool {
        matches!(self, Self::Nack | Self::Expired)
    }
}

/// One nack, expiry or declined push, as it applies to each of its records.
pub(super) struct Setback {
    pub cause: Cause,
    pub reason: Option<Reason>,
    /// What the app asked for.
    pub delay: Option<Duration>,
    /// Half of the batch, if it had several records and failed whole.
    pub half: Option<u32>,
    pub newest_lease: u64,
    /// Drawn once, so that a batch's records come back together.
    pub jitter: f64,
}

pub(super) enum Verdict {
    Retry {
        delay: Duration,
        /// The largest batch that it may come in.
        batch_limit: Option<u32>,
    },
    /// It has been charged with its last failure. The delay is for when it cannot go yet.
    Exhausted { delay: Duration },
}

impl History {
    pub fn with_failures(failures: u32) -> Self {
        Self {
            setbacks: failures.max(1),
            failures,
            ..Self::default()
        }
    }

    pub fn failures(&self) -> u32 {
        self.failures
    }

    pub fn has_gone_back(&self) -> bool {
        self.setbacks > 0
    }
}

impl Policy {
    pub fn new(settings: &RouteSettings, seed: u64, now: Instant) -> Self {
        Self {
            retry: settings.retry.clone(),
            dead_letter: settings.dead_letter,
            budget: Budget::new(settings.dead_letter.map_or(0, |limits| limits.burst), now),
            app: App::default(),
            acks: 0,
            jitter: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn draw_jitter(&mut self) -> f64 {
        self.jitter.f64()
    }

    #[inline]
    pub fn note_ack(&mut self) {
        self.acks = self.acks.wrapping_add(1);
        self.budget.note_ack();
    }

    /// A larger batch that fails whole blames nobody and comes back in halves, until the record at
    /// fault is alone. While a partition is given up, the app may be stopping too.
    pub fn judge(
        &mut self,
        now: Instant,
        ticket: Ticket,
        history: &mut History,
        setback: &Setback,
        is_draining: bool,
    ) -> Verdict {
        let mut asked = setback.delay;
        let is_at_fault = match setback.cause {
            Cause::Nack | Cause::Expired => true,
            Cause::Unavailable => false,
            Cause::Declined(DeclineKind::Unreachable) => {
                asked = Some(self.app.wait(now));
                false
            }
            Cause::Declined(kind) => {
                let before = std::mem::replace(&mut history.declined_at, setback.newest_lease);
                let leases = (before, setback.newest_lease);
                let have_others_passed = self.app.note_declined(ticket, leases, asked.is_some());
                // This decline may begin an outage. The charge is for the last, which did not.
                let was_doubted =
                    std::mem::replace(&mut history.is_doubted, kind == DeclineKind::Doubtful);
                have_others_passed && was_doubted && history.is_doubted
            }
        };
        let have_others_passed = history.has_gone_back() && history.acks != self.acks;
        (history.acks, history.setbacks) = (self.acks, history.setbacks.saturating_add(1));
        let batch_limit = setback.half.filter(|_| is_at_fault);
        let is_charged = is_at_fault && batch_limit.is_none() && !is_draining;
        history.failures = history.failures.saturating_add(is_charged.into());

        if batch_limit.is_some() && have_others_passed {
            history.quick_halvings = QUICK_HALVINGS;
        }
        let delay = if batch_limit.is_some() && history.quick_halvings > 0 {
            (history.quick_halvings, history.setbacks) = (history.quick_halvings - 1, 1);
            QUICK_HALVING.min(self.retry.min_delay)
        } else if is_charged {
            self.delay_after_failure(history, setback.jitter)
        } else {
            self.backoff(history.setbacks, setback.jitter)
        };
        let delay = asked.unwrap_or(delay);
        match is_charged && self.is_exhausted(history.failures) {
            true => Verdict::Exhausted { delay },
            false => Verdict::Retry { delay, batch_limit },
        }
    }

    pub fn is_exhausted(&self, failures: u32) -> bool {
        (self.dead_letter).is_some_and(|limits| failures >= limits.max_failures)
    }

    /// Draws on the budget for one exhausted record.
    pub fn may_dead_letter(&mut self, now: Instant) -> bool {
        self.budget.take(now)
    }

    /// With a dead-letter topic the record is tried at once, to be rid of it in few deaths. Without
    /// one, its delay is the only time that the other records get.
    pub fn delay_after_death(&self, failures: u32) -> Duration {
        match self.dead_letter {
            Some(_) => Duration::ZERO,
            None => self.delay_after_failure(&History::with_failures(failures), 0.0),
        }
    }

    pub fn delay_after_failed_write(&self, failed_writes: u32) -> Duration {
        (self.backoff(failed_writes, 0.0)).clamp(REWRITE_MIN_DELAY, REWRITE_MAX_DELAY)
    }

    /// Call once for a declined push, before its records are judged.
    pub fn note_decline(&mut self, now: Instant, decline: &Decline, first: Option<&History>) {
        let is_new = first.is_none_or(|history| history.declined_at == 0);
        self.app.note_decline(now, decline, is_new);
    }

    /// Returns the records that wait only because the app was down.
    pub fn note_push_taken(&mut self, lease: u64) -> Vec<Ticket> {
        self.app.note_taken(lease)
    }

    /// While the app is down: why, and until when no push is sent.
    pub fn outage(&self) -> Option<(&Reason, Instant)> {
        self.app.outage()
    }

    fn delay_after_failure(&self, history: &History, jitter: f64) -> Duration {
        let delays = &self.retry.delays;
        let listed = delays.get(history.failures as usize - 1).or(delays.last());
        listed.map_or_else(|| self.backoff(history.setbacks, jitter), |&delay| delay)
    }

    /// Doubles from the least delay, with up to a quarter more at random, up to the greatest.
    fn backoff(&self, setbacks: u32, jitter: f64) -> Duration {
        let (least, greatest) = (self.retry.min_delay, self.retry.max_delay);
        // Capped first, so that records at the cap are still spread out.
        let (first, longest) = (least, greatest.mul_f64(0.8).max(least));
        let doubled = Backoff { first, longest }.after(setbacks);
        doubled.mul_f64(1.0 + jitter / 4.0).min(greatest)
    }
}
