//! The engine and the membership machine under a virtual clock: seeded simulations, scripted cases
//! and the engine's two text formats.
//!
//! `PILLION_SEED=N` replays one simulation and prints its events. `PILLION_SEEDS=N` runs N of them.

mod broker;
mod coordinator;
mod formats;
mod ledger;
mod plan;
mod scripted;
mod world;

use std::collections::BTreeSet;
use std::{env, thread};

use world::World;

const SEEDS: u64 = 4_000;

/// What the seeds must reach between them, or the checkers have had nothing to check.
const SITUATIONS: &[&str] = &[
    "ack waiting behind its lane",
    "client abandoned",
    "commit failed",
    "commit with a run",
    "commit with a run after a settled record",
    "commit with a snapshot",
    "commit with ranges",
    "dead letter failed",
    "dead letter written",
    "evicted",
    "expired",
    "fatal",
    "fenced",
    "fetching paused",
    "filter undecided",
    "full buffer",
    "late ack",
    "left",
    "lent when due",
    "log truncated",
    "metadata too large",
    "other keys went on",
    "out of range",
    "out_of_order",
    "overtaken",
    "paced",
    "planned handover",
    "read again",
    "run carried under another ordering",
    "schema refused",
    "seek",
    "short hashes",
    "skip",
    "stale",
    "stale seat",
    "suspect named",
    "topic denied",
    "topic recreated",
    "unconfirmed",
    "watch stored",
    "went back",
];

#[test]
fn every_seeded_schedule_keeps_the_promises_and_drains() {
    if let Some(seed) = number_from("PILLION_SEED") {
        World::new(seed, true).run();
        return;
    }
    let seeds = number_from("PILLION_SEEDS").unwrap_or(SEEDS);
    let threads = thread::available_parallelism().unwrap().get();
    let reached: BTreeSet<&str> = thread::scope(|scope| {
        let runs: Vec<_> = (0..threads as u64)
            .map(|first| scope.spawn(move || run_all((first..seeds).step_by(threads))))
            .collect();
        runs.into_iter()
            .flat_map(|run| run.join().expect("a seed failed; see above"))
            .collect()
    });
    let missed: Vec<_> = SITUATIONS
        .iter()
        .filter(|&s| !reached.contains(s))
        .collect();
    assert!(missed.is_empty(), "no seed reached {missed:?}");
}

fn run_all(seeds: impl Iterator<Item = u64>) -> BTreeSet<&'static str> {
    seeds
        .flat_map(|seed| {
            let _running = Running(seed);
            World::new(seed, false).run()
        })
        .collect()
}

/// Names the seed when a checker, or the engine itself, panics.
struct Running(u64);

impl Drop for Running {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!(
                "replay: PILLION_SEED={} cargo test --test simulator seeded",
                self.0
            );
        }
    }
}

fn number_from(variable: &str) -> Option<u64> {
    let text = env::var(variable).ok()?;
    Some(
        text.parse()
            .unwrap_or_else(|_| panic!("{variable} must be a number")),
    )
}
