//! Why nothing comes, when librdkafka raises no error. Read from its statistics, once a second.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use serde::Deserialize;

use super::meter::Replies;
use super::settings::USUAL_WAIT;
use crate::engine::{Obstacle, ObstacleKind};
use crate::record::PartitionId;

/// A partition that cannot be fetched for this many looks is failing. An election takes less.
const FAILING_LOOKS: u32 = 5;
/// A large batch comes only at the front of a reply, and a partition gets there once a rotation.
/// While no other has records it is always there, so this many replies then count as a rotation.
const IDLE_ROTATION: u64 = 16;
/// Before Kafka 3.8 a fetch's wait is also the deadline of a read from tiered storage. So a broker
/// that has records and returns none is first given longer.
const LONGER_WAITS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(5)];
pub const PROBE_WAIT: Duration = Duration::from_millis(500);
/// A quota is named for this long after the delay that it caused.
const THROTTLE_MEMORY: Duration = Duration::from_secs(3);
/// Below the reader's own request timeout.
const PATIENCE_MAX: Duration = Duration::from_secs(240);

#[derive(Deserialize)]
struct Statistics {
    brokers: BTreeMap<String, BrokerStatistics>,
    topics: BTreeMap<String, TopicStatistics>,
}

#[derive(Deserialize)]
struct BrokerStatistics {
    nodeid: i32,
    nodename: String,
    state: String,
    /// Requests that await a reply.
    waitresp_cnt: u32,
    /// Microseconds since a byte came.
    rxidle: i64,
    throttle: Throttle,
}

#[derive(Deserialize)]
struct Throttle {
    /// Milliseconds.
    max: u64,
}

#[derive(Deserialize)]
struct TopicStatistics {
    partitions: BTreeMap<i32, PartitionStatistics>,
}

#[derive(Deserialize)]
struct PartitionStatistics {
    /// The one that it is fetched from.
    broker: i32,
    fetch_state: String,
    next_offset: i64,
    /// The last stable offset, or -1 after a reply with an error.
    ls_offset: i64,
    hi_offset: i64,
}

pub struct Stalls {
    /// How long a broker may stay silent, unless it has shown itself slow.
    patience: Duration,
    wait: Duration,
    brokers: BTreeMap<i32, Broker>,
    partitions: BTreeMap<PartitionId, Progress>,
    /// Since the last look.
    seen: Seen,
}

#[derive(Default)]
struct Seen {
    has_run_dry: bool,
    has_read: bool,
    paused: BTreeSet<PartitionId>,
    error: Option<String>,
}

#[derive(Default)]
struct Broker {
    patience: Duration,
    waiting_since: Option<Instant>,
    throttled_until: Option<Instant>,
    replies: Replies,
    /// To a fetch, since the last look.
    has_replied: bool,
    /// Replies since the last look that would have had room for any partition's records.
    chances: u64,
}

/// Since the partition last moved.
#[derive(Default)]
struct Progress {
    next_offset: Option<i64>,
    failing_looks: u32,
    chances: u64,
    was_behind_transaction: bool,
}

/// What one look found.
#[derive(Default)]
pub struct Report {
    /// For each partition that it could judge.
    pub obstacles: Vec<(PartitionId, Option<Obstacle>)>,
    /// Each partition's last stable offset and high watermark.
    pub watermarks: Vec<(PartitionId, i64, i64)>,
    /// A broker that has stopped answering on its connection.
    pub silent_broker: Option<String>,
    pub has_wait_changed: bool,
}

impl Stalls {
    pub fn new(session_timeout: Duration) -> Self {
        Self {
            patience: (session_timeout / 3).clamp(Duration::from_secs(4), Duration::from_secs(15)),
            wait: USUAL_WAIT,
            brokers: BTreeMap::new(),
            partitions: BTreeMap::new(),
            seen: Seen::default(),
        }
    }

    /// For a trial read, which has no second try with a longer wait.
    pub fn patient() -> Self {
        Self {
            wait: PROBE_WAIT,
            ..Self::new(Duration::ZERO)
        }
    }

    /// How long a new reader should let a broker wait for records.
    pub fn open(&mut self) -> Duration {
        self.partitions.clear();
        for broker in self.brokers.values_mut() {
            (broker.waiting_since, broker.replies) = (None, Replies::default());
        }
        self.wait
    }

    pub fn note_read(&mut self, has_read: bool, is_dry: bool) {
        self.seen.has_read |= has_read;
        self.seen.has_run_dry |= is_dry;
    }

    /// These were not fetched for some of the time since the last look.
    pub fn note_paused(&mut self, ids: &[PartitionId]) {
        self.seen.paused.extend(ids.iter().cloned());
    }

    pub fn note_error(&mut self, error: String) {
        self.seen.error = Some(error);
    }

    /// Judges the partitions that are being fetched.
    pub fn look(
        &mut self,
        now: Instant,
        json: &[u8],
        replies: &BTreeMap<i32, Replies>,
        fetching: &[&PartitionId],
    ) -> Report {
        let statistics: Statistics = serde_json::from_slice(json).expect("librdkafka's statistics");
        let mut report = Report::default();
        for broker in statistics.brokers.values() {
            let replies = replies.get(&broker.nodeid).copied().unwrap_or_default();
            if broker.nodeid >= 0 && self.is_silent(now, broker, replies) {
                report.silent_broker = Some(broker.nodename.clone());
            }
        }
        let (mut wait, mut is_any_behind) = (self.wait, false);
        for &id in fetching {
            let topic = statistics.topics.get(&*id.topic);
            let Some(partition) = topic.and_then(|topic| topic.partitions.get(&id.number)) else {
                continue;
            };
            let (stable, high) = (partition.ls_offset, partition.hi_offset);
            report
                .watermarks
                .extend((stable >= 0).then(|| (id.clone(), stable, high)));
            is_any_behind |= stable < 0 || partition.next_offset < stable;
            let broker = (statistics.brokers.values())
                .find(|it| it.nodeid >= 0 && it.nodeid == partition.broker);
            let rotation = fetching.len() as u64 + 3;
            let Some(obstacle) = self.judge(now, id, partition, broker, rotation) else {
                continue;
            };
            if let Some(Obstacle {
                kind: ObstacleKind::Unreadable(_),
                ..
            }) = obstacle
            {
                wait = (LONGER_WAITS.into_iter().find(|&longer| longer > self.wait))
                    .unwrap_or(self.wait);
                if self.wait == USUAL_WAIT {
                    continue;
                }
            }
            report.obstacles.push((id.clone(), obstacle));
        }
        if !is_any_behind && self.seen.paused.is_empty() && !fetching.is_empty() {
            wait = USUAL_WAIT;
        }
        report.has_wait_changed = std::mem::replace(&mut self.wait, wait) != wait;
        self.seen = Seen::default();
        report
    }

    /// A connection can die with no sign but silence. A broker that is only slow looks the same, so
    /// each time it gets twice as long.
    fn is_silent(&mut self, now: Instant, statistics: &BrokerStatistics, replies: Replies) -> bool {
        let broker = self.brokers.entry(statistics.nodeid).or_default();
        let before = std::mem::replace(&mut broker.replies, replies);
        let (slack, full) = (replies.slack - before.slack, replies.full - before.full);
        broker.chances = slack + if self.seen.has_read { 0 } else { full };
        broker.has_replied = slack + full > 0;
        if broker.has_replied {
            broker.patience = 3 * replies.round_trip;
        }
        if statistics.throttle.max > 0 {
            let delay = Duration::from_millis(statistics.throttle.max);
            broker.throttled_until = Some(now + delay + THROTTLE_MEMORY);
        }
        if statistics.waitresp_cnt == 0 || broker.throttled_until.is_some_and(|until| now < until) {
            broker.waiting_since = None;
            return false;
        }
        let waited = now - *broker.waiting_since.get_or_insert(now);
        let silence = waited.min(Duration::from_micros(statistics.rxidle.max(0) as u64));
        let patience = broker.patience.clamp(self.patience, PATIENCE_MAX);
        let is_silent = silence > patience + self.wait;
        if is_silent {
            broker.patience = 2 * patience;
        }
        is_silent
    }

    /// `None` if it is too soon to say.
    fn judge(
        &mut self,
        now: Instant,
        id: &PartitionId,
        partition: &PartitionStatistics,
        broker: Option<&BrokerStatistics>,
        rotation: u64,
    ) -> Option<Option<Obstacle>> {
        let found = |kind, detail: String| {
            Some(Some(Obstacle {
                kind,
                detail: detail.into(),
            }))
        };
        let &PartitionStatistics {
            next_offset,
            ls_offset: stable,
            hi_offset: high,
            ..
        } = partition;
        let progress = self.partitions.entry(id.clone()).or_default();
        let before = progress.next_offset.replace(next_offset);
        let has_moved = before.is_some_and(|before| before != next_offset);
        let known = self.brokers.get(&partition.broker);
        if let Some((broker, until)) = broker.zip(known.and_then(|it| it.throttled_until))
            && now < until
        {
            return found(
                ObstacleKind::Throttled,
                format!("broker {}", broker.nodename),
            );
        }
        let failure = match broker {
            None => Some("the partition has no leader".to_owned()),
            Some(broker) if broker.state != "UP" => {
                Some(format!("cannot reach broker {}", broker.nodename))
            }
            // Its turn may be waiting behind one long reply.
            Some(broker) if broker.waitresp_cnt > 0 && known.is_some_and(|it| !it.has_replied) => {
                return None;
            }
            Some(broker) if partition.fetch_state != "active" || stable == -1 => Some(format!(
                "broker {} does not serve the partition",
                broker.nodename
            )),
            Some(broker) => (self.seen.error.is_some() && next_offset != stable)
                .then(|| format!("the connection to broker {} keeps failing", broker.nodename)),
        };
        let is_steady = before == Some(next_offset) && !self.seen.paused.contains(id);
        if !is_steady {
            *progress = Progress {
                next_offset: Some(next_offset),
                ..Progress::default()
            };
        }
        // While the queue is full, librdkafka neither fetches nor connects.
        let is_trying = self.seen.has_run_dry && is_steady;
        if let Some(failure) = failure {
            progress.failing_looks += u32::from(is_trying);
            let cause = (self.seen.error.as_ref()).map_or(String::new(), |it| format!(": {it}"));
            return found(ObstacleKind::FetchFailing, failure + &cause)
                .filter(|_| progress.failing_looks >= FAILING_LOOKS);
        }
        progress.failing_looks = 0;
        if next_offset < stable {
            let weight = if self.seen.has_read {
                1
            } else {
                rotation.div_ceil(IDLE_ROTATION)
            };
            progress.chances += weight * known.filter(|_| is_trying).map_or(0, |it| it.chances);
            let detail = format!("it has records up to offset {stable}");
            return match progress.chances >= rotation {
                true => found(ObstacleKind::Unreadable(next_offset), detail),
                false => Some(None).filter(|_| has_moved || self.wait == USUAL_WAIT),
            };
        }
        // Most transactions end within a look or two.
        if std::mem::replace(&mut progress.was_behind_transaction, high > stable) && high > stable {
            return found(
                ObstacleKind::OpenTransaction(stable),
                format!("{} offsets", high - stable),
            );
        }
        // Nothing is known before the first reply.
        Some(None).filter(|_| stable >= 0)
    }
}
