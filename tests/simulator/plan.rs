//! What a seed decides before its run begins. Each run leaves some faults out, so that those it
//! keeps can go deep.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use pillion::engine::{
    DeadLetterSettings, Fetched, Filter, Ordering, RetrySettings, RouteId, RouteSettings, Settings,
    Sifted, Want, metadata,
};
use pillion::group::{self, Protocol};
use pillion::record::{PartitionId, Record, SchemaName};
use pillion::subscription::Subscription;

use crate::broker::{Entry, serial_of};
use crate::coordinator::INSTANCE_ID;

#[derive(Debug)]
pub struct Plan {
    pub settings: Settings,
    pub group: group::Settings,
    pub partitions: usize,
    pub keys: u8,
    /// How many records have key 0 on top of its share.
    pub hot_percent: u8,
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
    /// Keys below this are never acked, until every other key has been seen to go on.
    pub stuck_keys: u8,
    /// Each restart draws another ordering.
    pub does_ordering_change: bool,
    /// The group begins with commits by 0.1.0.
    pub has_old_commits: bool,
    /// Commits of one topic are refused during the storm.
    pub is_a_topic_denied: bool,
    /// How many acks carry outputs.
    pub outputs_percent: u8,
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
    /// A stop that keeps the seat, while its commit waits behind a join.
    StopBehindJoin,
    Leave,
    Reconnect,
    Crash,
    /// A new leader, which mostly lacks the end of the log.
    Election,
    Retention,
    Compaction,
    LoseSnapshots,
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
    pub snapshot_fails: u8,
    pub schema_fails: u8,
    pub commit_fails: u8,
    pub lookup_fails: u8,
    pub letter_fails: u8,
    pub write_fails: u8,
}

impl Plan {
    pub fn draw(rng: &mut Rng) -> Self {
        let mut plan = Self::draw_any(rng);
        // P10 asks for room to note each stuck key, in the commit and in the buffer.
        if rng.u8(..4) == 0 {
            (plan.stuck_keys, plan.hot_percent) = (rng.u8(1..=2), pick(rng, &[30, 70]));
            (plan.keys, plan.backlog) = (plan.keys.max(8), rng.usize(50..400));
            (plan.does_ordering_change, plan.has_old_commits) = (false, false);
            plan.metadata_limit = pick(rng, &[160, 400, metadata::DEFAULT_LIMIT]);
            (plan.settings.routes.iter_mut()).for_each(|it| it.ordering = Ordering::Key);
            plan.settings.buffer_bytes = pick(rng, &[16 << 10, 64 << 10]);
            (plan.wants.iter_mut()).for_each(|it| it.max_per_lane = it.max_per_lane.min(3));
        }
        // More records wait than a commit has room for.
        if plan.stuck_keys == 0 && rng.u8(..6) == 0 {
            (plan.keys, plan.backlog, plan.largest_value) = (200, rng.usize(100..500), 100);
            (plan.partitions, plan.poison_every) = (rng.usize(1..=2), Some(3));
            (plan.metadata_limit, plan.settings.has_overflow_topic) = (250, rng.u8(..3) > 0);
            plan.settings.buffer_bytes = pick(rng, &[32 << 10, 1 << 20]);
            plan.wants[0].max_records = 100;
        }
        match rng.u8(..24) {
            _ if plan.stuck_keys > 0 => {}
            // Keys are parked, and the next owner has another ordering.
            0 | 1 => {
                (plan.partitions, plan.keys, plan.backlog) = (1, 8, 400);
                (plan.does_ordering_change, plan.faults) = (true, vec![Fault::Crash]);
                (plan.settings.routes.iter_mut()).for_each(|it| it.ordering = Ordering::Key);
                (plan.settings.buffer_bytes, plan.largest_value) = (8 << 10, 3_000);
                (plan.metadata_limit, plan.poison_every) = (metadata::DEFAULT_LIMIT, None);
                (plan.settings.commit_interval, plan.odds.nack) = (Duration::ZERO, 35);
            }
            // A stop meets a rebalance that waits for a peer.
            2 => {
                plan.group.protocol = Protocol::Cooperative;
                plan.faults = vec![Fault::AbsentPeer, Fault::AbsentPeer, Fault::Stop];
                (plan.backlog, plan.storm) = (300, Duration::from_secs(4));
                plan.settings.commit_interval = Duration::from_millis(250);
            }
            3 => {
                plan.group.protocol = Protocol::Cooperative;
                (plan.faults, plan.backlog) = (vec![Fault::StopBehindJoin], 300);
            }
            // So many scattered records fail that only a snapshot can list them.
            4 | 5 => {
                (plan.partitions, plan.keys, plan.hot_percent) = (1, 200, 0);
                (plan.backlog, plan.largest_value, plan.poison_every) = (200, 0, Some(3));
                let fault = pick(
                    rng,
                    &[
                        Fault::Crash,
                        Fault::Rebalance,
                        Fault::LoseSnapshots,
                        Fault::Seek,
                    ],
                );
                plan.faults = vec![fault, Fault::Skip, Fault::Skip, Fault::Skip];
                plan.settings.commit_interval = Duration::from_millis(100);
                plan.settings.is_transactional = rng.bool();
                (plan.metadata_limit, plan.settings.has_overflow_topic) = (250, true);
                (plan.settings.buffer_bytes, plan.storm) = (1 << 20, Duration::from_secs(3));
                let route = &mut plan.settings.routes[0];
                (route.ordering, route.dead_letter, route.max_rate) = (Ordering::None, None, None);
                (route.filter, route.delay, route.schemas_of) = (None, Duration::ZERO, None);
                route.retry.delays = vec![Duration::from_secs(1)];
                (plan.odds, plan.outputs_percent) = (
                    Odds {
                        snapshot_fails: percent(rng),
                        commit_fails: percent(rng),
                        ..Odds::default()
                    },
                    90,
                );
                (plan.wants[0].max_records, plan.wants[0].max_bytes) = (8, 4 << 20);
            }
            // Writes meet the group's faults, and no change to the log excuses a repeat.
            6..=9 => {
                use Fault::*;
                (plan.settings.is_transactional, plan.outputs_percent) = (true, 90);
                (plan.odds.commit_fails, plan.poison_every) = (pick(rng, &[8, 35]), None);
                (plan.metadata_limit, plan.backlog) = (metadata::DEFAULT_LIMIT, 100);
                let faults = [Rebalance, Overtake, Evict, CutOff, Fence, Crash, Stop, Seek];
                plan.faults = vec![
                    pick(rng, &faults),
                    pick(rng, &[Fence, Crash, Seek, Overtake]),
                    Rebalance,
                ];
            }
            _ => {}
        }
        plan.has_old_commits &= plan.metadata_limit == metadata::DEFAULT_LIMIT;
        plan
    }

    pub fn route_of(&self, id: &PartitionId) -> &RouteSettings {
        &self.settings.routes[self.settings.route_of(&id.topic).0]
    }

    fn draw_any(rng: &mut Rng) -> Self {
        use Fault::*;
        let topics = pick(rng, &[&["^orders|refunds"][..], &["orders", "refunds"]]);
        let routes = Vec::from_iter(topics.iter().map(|topics| draw_route(rng, topics)));
        let workers = rng.usize(routes.len()..=4);
        let wants = (0..workers).map(|it| draw_want(rng, RouteId(it % routes.len())));
        let wants = wants.collect();
        Self {
            settings: Settings {
                routes,
                buffer_bytes: pick(rng, &[2 << 10, 8 << 10, 1 << 20]),
                has_overflow_topic: rng.u8(..3) == 0,
                is_transactional: rng.u8(..5) < 2,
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
            hot_percent: pick(rng, &[0, 0, 50]),
            backlog: pick(rng, &[70, 70, 70, 300]) * rng.usize(0..=100) / 100,
            largest_value: pick(rng, &[0, 100, 3_000]),
            metadata_limit: pick(
                rng,
                &[
                    10,
                    60,
                    100,
                    130,
                    250,
                    metadata::DEFAULT_LIMIT,
                    metadata::DEFAULT_LIMIT,
                ],
            ),
            records_per_read: pick(rng, &[1, 4, 16]),
            wants,
            storm: millis(rng, 500..3_500),
            faults: [
                Rebalance,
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
                Election,
                Retention,
                Compaction,
                LoseSnapshots,
                Recreate,
                Seek,
                Skip,
                Pause,
            ]
            .into_iter()
            .filter(|_| rng.u8(..3) == 0)
            .collect(),
            poison_every: pick(rng, &[None, None, Some(3), Some(20)]),
            stuck_keys: 0,
            does_ordering_change: rng.u8(..3) == 0,
            has_old_commits: rng.u8(..3) == 0,
            is_a_topic_denied: rng.u8(..8) == 0,
            outputs_percent: pick(rng, &[0, 30, 90]),
            odds: Odds {
                worker_crashes: percent(rng),
                late: percent(rng),
                nack: percent(rng),
                reject: percent(rng),
                repeat: percent(rng),
                extend: percent(rng),
                watch: percent(rng),
                snapshot_fails: percent(rng),
                schema_fails: percent(rng),
                commit_fails: percent(rng),
                lookup_fails: percent(rng),
                letter_fails: 2 * percent(rng),
                write_fails: percent(rng),
            },
        }
    }
}

fn draw_route(rng: &mut Rng, topics: &str) -> RouteSettings {
    RouteSettings {
        topics: Subscription::parse(&[topics.into()]).unwrap(),
        ordering: draw_ordering(rng),
        retry: RetrySettings {
            min_delay: millis(rng, 1..60),
            max_delay: millis(rng, 60..400),
            delays: (0..pick(rng, &[0, 0, 2]))
                .map(|_| millis(rng, 0..900))
                .collect(),
        },
        dead_letter: rng.bool().then(|| DeadLetterSettings {
            max_failures: rng.u32(1..4),
            burst: rng.u32(0..6),
        }),
        schemas_of: (rng.u8(..5) == 0).then_some(schemas_of),
        filter: (rng.u8(..4) == 0).then_some(Arc::new(BySerial)),
        max_rate: (rng.u8(..5) == 0).then(|| pick(rng, &[60.0, 500.0])),
        delay: millis(rng, 1..1_500) * u32::from(rng.u8(..5) == 0),
        max_pushes: None,
    }
}

#[derive(Debug)]
pub struct BySerial;

impl Filter for BySerial {
    fn sift(&self, _: &PartitionId, records: &mut [Fetched]) {
        for fetched in records {
            let is_unwanted = Entry::of(0, &fetched.record).is_unwanted();
            fetched.sifted = [Sifted::Wanted, Sifted::Unwanted][usize::from(is_unwanted)];
        }
    }
}

pub fn draw_ordering(rng: &mut Rng) -> Ordering {
    pick(
        rng,
        &[
            Ordering::Key,
            Ordering::Key,
            Ordering::Partition,
            Ordering::None,
        ],
    )
}

pub fn schemas_of(record: &Record) -> [Option<SchemaName>; 2] {
    [
        None,
        Some(serial_of(record) % 5)
            .filter(|&id| id < 3)
            .map(SchemaName::Id),
    ]
}

fn draw_want(rng: &mut Rng, route: RouteId) -> Want {
    let max_records = pick(rng, &[1, 3, 8, 100]);
    Want {
        min_records: pick(rng, &[1, 1, 1, 5]).min(max_records),
        max_records,
        max_per_lane: pick(rng, &[1, 3, 100]),
        max_bytes: pick(rng, &[200, 4 << 20, 4 << 20]),
        lease: millis(rng, 40..400),
        route,
        is_push: false,
        is_overdue: false,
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
