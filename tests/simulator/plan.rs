//! What a seed decides before its run begins. Each run leaves some faults out, so that those it
//! keeps can go deep.

use std::time::Duration;

use fastrand::Rng;
use pillion::engine::{DeadLetterSettings, Ordering, Settings, Want, metadata};
use pillion::group::{self, Protocol};
use pillion::subscription::Subscription;

use crate::coordinator::INSTANCE_ID;

#[derive(Debug)]
pub struct Plan {
    pub settings: Settings,
    pub group: group::Settings,
    pub partitions: usize,
    pub keys: u8,
    pub backlog: usize,
    pub largest_value: usize,
    /// The broker's `offset.metadata.max.bytes`.
    pub metadata_limit: usize,
    /// The most records that the reader takes before it asks about flow again.
    pub records_per_read: usize,
    /// One for each worker.
    pub wants: Vec<Want>,
    /// How long faults last before the calm.
    pub storm: Duration,
    pub faults: Vec<Fault>,
    /// Records at multiples of this offset are never acked during the storm.
    pub poison_every: Option<i64>,
    /// Commits of one topic are refused during the storm.
    pub is_a_topic_denied: bool,
    pub odds: Odds,
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Rebalance,
    Overtake,
    Evict,
    CutOff,
    AbsentPeer,
    Fence,
    FailClient,
    Stop,
    Leave,
    Reconnect,
    Crash,
    /// A new leader, which mostly lacks the end of the log.
    Election,
    Retention,
    Recreate,
    Seek,
    Skip,
    Pause,
}

/// Percentages.
#[derive(Debug, Default)]
pub struct Odds {
    pub worker_crashes: u8,
    pub late: u8,
    pub nack: u8,
    pub reject: u8,
    pub repeat: u8,
    pub extend: u8,
    pub watch: u8,
    pub recall: u8,
    pub commit_fails: u8,
    pub lookup_fails: u8,
    pub letter_fails: u8,
}

impl Plan {
    pub fn draw(rng: &mut Rng) -> Self {
        use Fault::*;
        let dead_letter = rng.bool().then(|| DeadLetterSettings {
            max_failures: rng.u32(1..4),
            burst: rng.u32(0..6),
        });
        let orderings = [
            Ordering::Key,
            Ordering::Key,
            Ordering::Partition,
            Ordering::None,
        ];
        Self {
            settings: Settings {
                ordering: pick(rng, &orderings),
                buffer_bytes: pick(rng, &[2 << 10, 8 << 10, 1 << 20]),
                retry_min_delay: millis(rng, 1..60),
                retry_max_delay: millis(rng, 60..400),
                dead_letter,
                commit_interval: millis(rng, 0..300),
                seed: rng.u64(..),
            },
            group: group::Settings {
                instance_id: INSTANCE_ID.into(),
                topics: Subscription::parse(&["^orders|refunds".into()]).unwrap(),
                protocol: pick(
                    rng,
                    &[Protocol::Eager, Protocol::Cooperative, Protocol::Kip848],
                ),
                session_timeout: millis(rng, 900..2_000),
                revoke_timeout: millis(rng, 0..400),
            },
            partitions: rng.usize(1..=4),
            keys: pick(rng, &[1, 3, 8, 200]),
            backlog: rng.usize(0..70),
            largest_value: pick(rng, &[0, 100, 3_000]),
            metadata_limit: pick(
                rng,
                &[10, 44, 60, metadata::DEFAULT_LIMIT, metadata::DEFAULT_LIMIT],
            ),
            records_per_read: pick(rng, &[1, 4, 16]),
            wants: (0..rng.usize(1..=4)).map(|_| draw_want(rng)).collect(),
            storm: millis(rng, 500..3_500),
            faults: [
                Rebalance, Rebalance, Overtake, Evict, CutOff, AbsentPeer, Fence, FailClient, Stop,
                Leave, Reconnect, Crash, Election, Retention, Recreate, Seek, Skip, Pause,
            ]
            .into_iter()
            .filter(|_| rng.u8(..3) == 0)
            .collect(),
            poison_every: pick(rng, &[None, None, Some(3), Some(20)]),
            is_a_topic_denied: rng.u8(..8) == 0,
            odds: Odds {
                worker_crashes: percent(rng),
                late: percent(rng),
                nack: percent(rng),
                reject: dead_letter.map_or(0, |_| percent(rng)),
                repeat: percent(rng),
                extend: percent(rng),
                watch: percent(rng),
                recall: percent(rng),
                commit_fails: percent(rng),
                lookup_fails: percent(rng),
                letter_fails: 2 * percent(rng),
            },
        }
    }
}

fn draw_want(rng: &mut Rng) -> Want {
    let max_records = pick(rng, &[1, 3, 8, 100]);
    Want {
        min_records: pick(rng, &[1, 1, 1, 5]).min(max_records),
        max_records,
        max_per_lane: pick(rng, &[1, 3, 100]),
        max_bytes: pick(rng, &[200, 4 << 20, 4 << 20]),
        lease: millis(rng, 40..400),
    }
}

fn percent(rng: &mut Rng) -> u8 {
    pick(rng, &[0, 8, 35])
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub fn millis(rng: &mut Rng, range: std::ops::Range<u64>) -> Duration {
    Duration::from_millis(rng.u64(range))
}
