//! How many pushes may be unanswered. Under `auto`, as many as the app takes without a queue.
//!
//! Once the app is at its capacity, more pushes only wait inside it, and its latency rises with
//! their number. So the limit rises while latency stays near what it is at a low limit, and falls
//! when it does not. Latencies are compared with their standard errors, so that jobs of very
//! different lengths need more samples and are not taken for a queue.

use std::time::{Duration, Instant};

/// The limit aims at this multiple of the unloaded latency, and falls once it is surely past the next.
const AIMED_RATIO: f64 = 1.25;
const QUEUED_RATIO: f64 = 1.5;
/// How many standard errors a difference must pass to be so.
const LIKELY: f64 = 0.5;
const SURE: f64 = 2.0;
const SMALL_STEP: f64 = 1.1;
/// A round has so many pushes for each slot, and lasts at least that long.
const PUSHES_PER_SLOT: f64 = 3.0;
const ROUND_MIN: Duration = Duration::from_millis(50);
/// It then goes on until its mean is this precise, from so many answers, but no longer than that.
const PRECISION: f64 = 0.08;
const PRECISE_ANSWERS: f64 = 48.0;
const ROUND_PATIENCE: Duration = Duration::from_secs(1);
/// The unloaded latency may change, so it is measured again after this long and so many rounds.
const DESCENT_PERIOD: (Duration, u64) = (Duration::from_secs(10), 20);
/// An app that is full answers each extra push at once, so most answers are then of that kind. A
/// smaller share of so many answers is some keys' own trouble.
const OVERLOADED_SHARE: f64 = 0.3;
const SHED_MEMORY: f64 = 16.0;
/// After the app has shed load, the limit does not rise for so many rounds.
const ROUNDS_OF_REST: u32 = 10;

pub enum Outcome {
    Taken,
    /// A 429 or 503.
    Shed,
    TimedOut,
    /// It says nothing of the app's capacity.
    Failed,
}

pub struct Slots {
    in_flight: usize,
    most: usize,
    auto: Option<Auto>,
}

struct Auto {
    limit: f64,
    phase: Phase,
    unloaded: Option<Latency>,
    round: Round,
    rounds: u64,
    shed_share: f64,
    /// When that last ended, and in which round.
    descent: (Instant, u64),
    /// A push that began before then was not under today's limit.
    lowered_at: Instant,
}

#[derive(Clone, Copy)]
enum Phase {
    /// Doubling.
    Climbing,
    /// In small steps, after so many rounds of rest.
    Holding(u32),
    /// The last round lowered the limit.
    Lowered,
    /// Halving for as long as latency falls below the last round's.
    Descending(Latency),
}

#[derive(Clone, Copy)]
struct Latency {
    mean: f64,
    /// The standard deviation, as a multiple of the mean.
    spread: f64,
    answers: f64,
}

/// The pushes that begin in a stretch of time. Those that end in one would be mostly short jobs.
struct Round {
    began: Instant,
    /// When it stopped taking pushes in.
    closed: Option<Instant>,
    pushes: f64,
    unanswered: usize,
    answers: f64,
    sum: f64,
    sum_of_squares: f64,
    /// Every slot was in use at some time, so more might have been.
    was_full: bool,
}

/// One push's slot, with the number of its round.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot(Instant, Option<u64>);

impl Slots {
    pub fn fixed(most: usize) -> Self {
        Self {
            in_flight: 0,
            most,
            auto: None,
        }
    }

    /// It begins at one, since only there is an app sure to have no queue.
    pub fn auto(now: Instant, most: usize) -> Self {
        let auto = Auto {
            limit: 1.0,
            phase: Phase::Climbing,
            unloaded: None,
            round: Round::new(now),
            rounds: 0,
            shed_share: 0.0,
            descent: (now, 0),
            lowered_at: now,
        };
        Self {
            auto: Some(auto),
            ..Self::fixed(most)
        }
    }

    pub fn limit(&self) -> usize {
        self.auto
            .as_ref()
            .map_or(self.most, |auto| auto.limit as usize)
    }

    pub fn free(&self) -> usize {
        self.limit().saturating_sub(self.in_flight)
    }

    pub fn take(&mut self, now: Instant) -> Slot {
        self.in_flight += 1;
        let is_full = self.free() == 0;
        let auto = self
            .auto
            .as_mut()
            .filter(|auto| auto.round.closed.is_none());
        let round = auto.map(|Auto { round, rounds, .. }| {
            (round.pushes, round.unanswered) = (round.pushes + 1.0, round.unanswered + 1);
            round.was_full |= is_full;
            *rounds
        });
        Slot(now, round)
    }

    pub fn give_back(&mut self, now: Instant, Slot(began, round): Slot, outcome: Outcome) {
        self.in_flight -= 1;
        let Some(auto) = &mut self.auto else { return };
        if round == Some(auto.rounds) {
            auto.round.unanswered -= 1;
            if matches!(outcome, Outcome::Taken) {
                auto.round.add(now - began);
            }
        }
        let is_shed = f64::from(matches!(outcome, Outcome::Shed));
        auto.shed_share += (is_shed - auto.shed_share) / SHED_MEMORY;
        match outcome {
            Outcome::Shed if auto.shed_share > OVERLOADED_SHARE => {
                // It has no room beyond the pushes that it has now, and some of those may be shed too.
                let margin = self.in_flight / 32 * usize::from(began >= auto.lowered_at);
                auto.lower(
                    now,
                    (self.in_flight - margin) as f64,
                    Phase::Holding(ROUNDS_OF_REST),
                );
            }
            Outcome::TimedOut if began >= auto.lowered_at => {
                auto.lower(now, auto.limit / 2.0, Phase::Holding(0));
            }
            _ if let Some(latency) = auto.round.poll(now, auto.limit) => {
                auto.end_round(now, latency)
            }
            _ => {}
        }
        auto.limit = auto.limit.min(self.most as f64);
    }
}

impl Auto {
    fn end_round(&mut self, now: Instant, latency: Latency) {
        let was_full = std::mem::replace(&mut self.round, Round::new(now)).was_full;
        self.rounds += 1;
        let is_descent_due = now - self.descent.0 >= DESCENT_PERIOD.0
            && self.rounds - self.descent.1 >= DESCENT_PERIOD.1;
        let unloaded = self
            .unloaded
            .filter(|it| it.is_below(latency) && self.limit >= 2.0);
        let unloaded = *self.unloaded.insert(unloaded.unwrap_or(latency));
        let [likely, ratio] = [LIKELY, SURE].map(|errors| latency.times(unloaded, errors));
        let has_changed = |last: Latency| {
            last.times(latency, 2.0 * LIKELY)
                .max(latency.times(last, SURE))
                > AIMED_RATIO
        };
        let half = self.limit / 2.0;
        match self.phase {
            Phase::Descending(last) if self.limit >= 2.0 && has_changed(last) => {
                self.lower(now, half, Phase::Descending(latency));
            }
            Phase::Descending(_) => {
                (self.unloaded, self.descent) = (Some(latency), (now, self.rounds));
                (self.limit, self.phase) = (self.limit * 2.0, Phase::Climbing);
            }
            // Lowering has not helped, so the app has become slower or has lost much capacity.
            Phase::Lowered if ratio > QUEUED_RATIO => {
                self.lower(now, half, Phase::Descending(latency));
            }
            _ if ratio > QUEUED_RATIO => {
                self.lower(
                    now,
                    half.max(self.limit * AIMED_RATIO / likely),
                    Phase::Lowered,
                );
            }
            _ if !was_full => {}
            _ if is_descent_due => self.lower(now, half, Phase::Descending(latency)),
            Phase::Holding(rest @ 1..) => self.phase = Phase::Holding(rest - 1),
            Phase::Climbing if ratio < AIMED_RATIO => self.limit *= 2.0,
            _ if likely > QUEUED_RATIO => {
                self.lower(now, self.limit / SMALL_STEP, Phase::Holding(0))
            }
            _ => {
                self.phase = Phase::Holding(0);
                self.limit *= if likely < AIMED_RATIO {
                    SMALL_STEP
                } else {
                    1.0
                };
            }
        }
    }

    fn lower(&mut self, now: Instant, limit: f64, phase: Phase) {
        (self.limit, self.phase) = (limit.clamp(1.0, self.limit), phase);
        (self.round, self.lowered_at) = (Round::new(now), now);
        self.rounds += 1;
    }
}

impl Latency {
    /// How many times longer than `other` it is, less so many standard errors.
    fn times(self, other: Self, errors: f64) -> f64 {
        let [own, others] = self.errors(other);
        self.mean / other.mean / (errors * own.hypot(others)).exp()
    }

    /// Whether it is the lower of the two, taking each at the highest that it may be.
    fn is_below(self, other: Self) -> bool {
        let [own, others] = self.errors(other);
        self.mean * (SURE * own).exp() < other.mean * (SURE * others).exp()
    }

    /// A round that has met none of the rare long jobs looks more precise than it is.
    fn errors(self, other: Self) -> [f64; 2] {
        [self, other].map(|it| self.spread.max(other.spread) / it.answers.sqrt())
    }
}

impl Round {
    fn new(now: Instant) -> Self {
        Self {
            began: now,
            closed: None,
            pushes: 0.0,
            unanswered: 0,
            answers: 0.0,
            sum: 0.0,
            sum_of_squares: 0.0,
            was_full: false,
        }
    }

    fn add(&mut self, took: Duration) {
        let seconds = took.as_secs_f64().max(1e-6);
        self.answers += 1.0;
        self.sum += seconds;
        self.sum_of_squares += seconds * seconds;
    }

    /// Its latency, once it is complete.
    fn poll(&mut self, now: Instant, limit: f64) -> Option<Latency> {
        let age = now - self.began;
        if self.closed.is_none() {
            let is_precise = self.answers >= PRECISE_ANSWERS
                && self.latency().spread <= PRECISION * self.answers.sqrt();
            let is_long = age >= ROUND_MIN && self.pushes >= PUSHES_PER_SLOT * limit.floor();
            let is_enough =
                self.answers >= PUSHES_PER_SLOT && (is_precise || age >= ROUND_PATIENCE);
            self.closed = (is_long && is_enough).then_some(now);
        }
        // Stragglers get twice as long as it was open, and then count as having taken that.
        let (waited, patience) = (now - self.closed?, 2 * (self.closed? - self.began));
        (self.unanswered == 0 || waited >= patience).then(|| {
            (0..self.unanswered).for_each(|_| self.add(waited));
            self.latency()
        })
    }

    fn latency(&self) -> Latency {
        let (count, mean) = (self.answers, self.sum / self.answers);
        let variance = (self.sum_of_squares - count * mean * mean).max(0.0) / (count - 1.0);
        Latency {
            mean,
            spread: variance.sqrt() / mean,
            answers: count,
        }
    }
}

#[cfg(test)]
mod tests;
