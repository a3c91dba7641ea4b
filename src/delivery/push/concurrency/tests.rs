//! `auto` against models of apps, under a virtual clock.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::*;

const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
struct App {
    workers: usize,
    /// It answers 429 when they are all busy. Otherwise pushes queue.
    sheds: bool,
    /// It answers so many pushes in a hundred with 429, whatever its load.
    refuses: u8,
    job_ms: fn(&mut fastrand::Rng) -> f64,
}

const STEADY: App = App {
    workers: 256,
    sheds: false,
    refuses: 0,
    job_ms: |rng| 9.5 + rng.f64(),
};

/// Runs each app for its time. Of the last half of the last, returns the share of the best rate
/// that was reached, the latency as a multiple of the jobs' own, and the share of pushes shed.
fn run(seed: u64, apps: &[(App, Duration)]) -> (f64, f64, f64) {
    let (mut now, mut rng) = (Instant::now(), fastrand::Rng::with_seed(seed));
    let (mut slots, mut answers) = (Slots::auto(now, 256), BinaryHeap::new());
    let mut figures = (0.0, 0.0, 0.0);
    for &(app, span) in apps {
        let (from, until) = (now + span / 2, now + span);
        let mut workers = BinaryHeap::from(vec![Reverse(now); app.workers]);
        let (mut worked, mut waited, mut pushes, mut shed) = (0.0, 0.0, 0.0, 0.0);
        while now < until {
            while slots.free() > 0 {
                let slot = slots.take(now);
                let job = Duration::from_secs_f64((app.job_ms)(&mut rng) / 1e3);
                let mut worker = workers.peek_mut().unwrap();
                if (app.sheds && worker.0 > now) || (app.refuses > 0 && rng.u8(..100) < app.refuses)
                {
                    answers.push(Reverse((now + Duration::from_micros(200), now, None, slot)));
                } else {
                    worker.0 = worker.0.max(now) + job;
                    answers.push(Reverse((worker.0, now, Some(job), slot)));
                }
            }
            let Reverse((at, began, job, slot)) = answers.pop().unwrap();
            now = at;
            slots.give_back(now, slot, job.map_or(Outcome::Shed, |_| Outcome::Taken));
            if now >= from {
                worked += job.unwrap_or_default().as_secs_f64();
                waited += (now - began).as_secs_f64();
                (pushes, shed) = (pushes + 1.0, shed + f64::from(job.is_none()));
            }
        }
        let capacity = app.workers as f64 * (span / 2).as_secs_f64();
        figures = (worked / capacity, waited / worked, shed / pushes);
    }
    figures
}

/// The figures of those of ten seeds that miss 0.8 of the best rate at under twice the latency.
fn misses(apps: &[(App, Duration)]) -> Vec<(f64, f64, f64)> {
    let figures = (0..10).map(|seed| run(seed, apps));
    figures
        .filter(|&(rate, latency, shed)| rate < 0.8 || latency >= 2.0 || shed >= 0.02)
        .collect()
}

#[test]
fn any_capacity_is_found_within_ten_seconds_for_even_jobs_and_for_those_that_vary_a_hundredfold() {
    for job_ms in [STEADY.job_ms, |rng| 100f64.powf(rng.f64())] {
        for workers in [1, 5, 40, 256] {
            let app = App {
                workers,
                job_ms,
                ..STEADY
            };
            assert_eq!(misses(&[(app, 20 * SECOND)]), [], "{workers} workers");
        }
    }
}

/// Here a second's answers say little about the mean, and an early guess can be well off.
#[test]
fn it_is_mostly_found_as_soon_when_jobs_are_either_very_short_or_very_long() {
    let jobs: [fn(&mut fastrand::Rng) -> f64; 2] = [
        |rng| if rng.u8(..10) == 0 { 100.0 } else { 1.0 },
        |rng| if rng.bool() { 100.0 } else { 1.0 },
    ];
    for job_ms in jobs {
        for workers in [5, 40, 256] {
            let misses = misses(&[(
                App {
                    workers,
                    job_ms,
                    ..STEADY
                },
                20 * SECOND,
            )]);
            assert!(misses.len() <= 1, "{workers} workers: {misses:?}");
        }
    }
}

#[test]
fn an_app_that_sheds_load_is_kept_busy_and_is_rarely_asked_for_more() {
    for workers in [3, 40, 200] {
        assert_eq!(
            misses(&[(
                App {
                    workers,
                    sheds: true,
                    ..STEADY
                },
                20 * SECOND,
            )]),
            []
        );
    }
}

#[test]
fn the_limit_follows_an_app_that_changes() {
    let small = App {
        workers: 6,
        ..STEADY
    };
    let slower = App {
        job_ms: |rng| 60.0 + rng.f64(),
        ..STEADY
    };
    for (before, after) in [
        (STEADY, small),
        (small, STEADY),
        (STEADY, slower),
        (slower, small),
    ] {
        assert_eq!(misses(&[(before, 10 * SECOND), (after, 30 * SECOND)]), []);
    }
}

#[test]
fn an_app_that_refuses_a_few_keys_is_not_taken_for_full() {
    for refuses in [1, 5] {
        let (rate, ..) = run(1, &[(App { refuses, ..STEADY }, 20 * SECOND)]);
        assert!(rate >= 0.8, "{rate:.2} with {refuses}% refused");
    }
}
