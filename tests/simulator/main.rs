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

use std::{env, thread};

use world::World;

const SEEDS: u64 = 4_000;
/// Each situation must come in one of this many seeds.
const RAREST: u64 = 400;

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
    "outputs behind a failure",
    "outputs failed",
    "outputs not taken",
    "outputs outlived their ownership",
    "outputs written",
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
    "transaction",
    "transaction aborted",
    "transaction crashed",
    "transaction fenced",
    "transaction landed after its client",
    "transaction lost its coordinator",
    "transaction repeated",
    "transaction spoiled",
    "transaction under KIP-848",
    "transaction under cooperative",
    "transaction under eager",
    "transaction with a dead letter",
    "transaction with a snapshot",
    "transaction write failed",
    "transaction write refused",
    "unconfirmed",
    "unknown outcome that did not land",
    "unknown outcome that landed",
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
    let reached: Vec<&str> = thread::scope(|scope| {
        let runs: Vec<_> = (0..threads as u64)
            .map(|first| scope.spawn(move || run_all((first..seeds).step_by(threads))))
            .collect();
        runs.into_iter()
            .flat_map(|run| run.join().expect("a seed failed; see above"))
            .collect()
    });
    let count = |name| reached.iter().filter(|&it| it == name).count() as u64;
    let mut counts = Vec::from_iter(SITUATIONS.iter().map(|name| (count(name), name)));
    counts.sort_unstable();
    println!("seeds that reached each situation: {counts:?}");
    counts.retain(|&(count, _)| count < seeds / RAREST);
    assert!(counts.is_empty(), "too few seeds reached {counts:?}");
}

fn run_all(seeds: impl Iterator<Item = u64>) -> Vec<&'static str> {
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
