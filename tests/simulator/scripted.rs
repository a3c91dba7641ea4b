//! The rules of lending, failures and commits, each on a schedule written for it.

mod commits;
mod dead_letters;
mod deaths;
mod failures;
mod flow;
mod late_answers;
mod lending;
mod pacing;
mod parking;
mod pushes;
mod reading;
mod routes;

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use pillion::engine::{
    Answer, Batch, Clock, Commit, DeadLetterSettings, Engine, Limit, Ordering, Progress, Receipt,
    Refusal, RetrySettings, RouteId, RouteSettings, Settings, Start, Stream, Want,
};
use pillion::record::{PartitionId, Position};
use pillion::subscription::Subscription;

use crate::broker::{Entry, ORIGIN, metadata_of, progress};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const LEASE: Duration = Duration::from_secs(30);

const WANT: Want = Want {
    route: RouteId(0),
    is_overdue: false,
    min_records: 1,
    max_records: 100,
    max_per_lane: 1,
    max_bytes: 4 << 20,
    lease: LEASE,
    is_push: false,
};
const ONE: Want = Want {
    max_records: 1,
    ..WANT
};
const RUNS: Want = Want {
    max_per_lane: 100,
    ..WANT
};

fn defaults() -> Settings {
    let route = RouteSettings {
        topics: Subscription::parse(&["orders".into()]).unwrap(),
        ordering: Ordering::Key,
        retry: RetrySettings {
            min_delay: SECOND,
            max_delay: MINUTE,
            delays: Vec::new(),
        },
        dead_letter: None,
        schemas_of: None,
        filter: None,
        max_rate: None,
        delay: Duration::ZERO,
        max_pushes: None,
    };
    Settings {
        routes: vec![route],
        buffer_bytes: 32 << 20,
        has_overflow_topic: false,
        is_transactional: false,
        commit_interval: Duration::from_millis(250),
        seed: 1,
    }
}

/// The defaults, with a change to their one route.
fn with_route(change: impl FnOnce(&mut RouteSettings)) -> Settings {
    let mut settings = defaults();
    change(&mut settings.routes[0]);
    settings
}

const NACK: Answer = Answer::Nack {
    delay: None,
    reason: None,
    unavailable: false,
};
const UNAVAILABLE: Answer = Answer::Nack {
    delay: None,
    reason: None,
    unavailable: true,
};
const REJECT: Answer = Answer::Reject { reason: None };

/// An engine that owns partition 0, and its clock.
struct Script {
    engine: Engine,
    now: Instant,
    wall: SystemTime,
    /// What has been fed, for the second reader.
    logs: BTreeMap<i32, BTreeMap<i64, Entry>>,
    value_bytes: usize,
    /// The last commit that was stored.
    stored: Option<Commit>,
}

impl Script {
    fn first_lane(&mut self) -> pillion::engine::LaneReport {
        let mut snapshot = self.engine.snapshot(self.now);
        snapshot.partitions.remove(0).lanes.remove(0)
    }

    /// Partition 0 holds one record for each of `keys`, from offset 0. `-` is a null key.
    fn new(keys: &str) -> Self {
        Self::with(defaults(), keys)
    }

    fn with_dead_letters(max_failures: u32, burst: u32, keys: &str) -> Self {
        let dead_letter = Some(DeadLetterSettings {
            max_failures,
            burst,
        });
        Self::with(with_route(|it| it.dead_letter = dead_letter), keys)
    }

    fn with(settings: Settings, keys: &str) -> Self {
        let (now, wall) = (Instant::now(), SystemTime::now());
        let mut script = Self {
            engine: Engine::new(settings, Clock::new(now, wall)),
            now,
            wall,
            logs: BTreeMap::new(),
            value_bytes: 100,
            stored: None,
        };
        script.add(0, 0, keys);
        script
    }

    /// Begins an ownership at `from`, with these records.
    fn add(&mut self, partition: i32, from: i64, keys: &str) {
        self.assign(partition, Progress::at(from));
        self.feed(partition, from, keys);
    }

    fn assign(&mut self, partition: i32, committed: Progress) {
        let start = Start {
            origin: ORIGIN,
            committed: Some(committed),
            leader_epoch: Some(0),
            ..Start::default()
        };
        self.engine.handle_assigned(self.now, id(partition), start);
        self.store_due();
    }

    /// A new process takes partition 0 from the last commit, and reads it to its end.
    fn restart(&mut self, settings: Settings) {
        let commit = self.stored.clone().unwrap();
        self.engine = Engine::new(settings, Clock::new(self.now, self.wall));
        let start = Start::after(ORIGIN, metadata_of(&commit), commit.leader_epoch);
        self.engine.handle_assigned(self.now, id(0), start);
        self.store_due();
        let from = self.engine.reads(Stream::First)[0].from.unwrap().offset;
        let entries = self.logs[&0].range(from..).map(|(_, entry)| entry.fetch());
        (self.engine).handle_records(self.now, Stream::First, &id(0), entries);
    }

    /// Stores the commit that is due now, if any.
    fn store_due(&mut self) {
        if let Some(commits) = self.engine.poll_commit(self.now) {
            self.stored = commits.into_iter().next();
            self.engine.handle_commit(self.now, Ok(()));
        }
    }

    /// Serves the second reader for as long as it has room, and returns how many records it read.
    fn reread(&mut self) -> usize {
        let mut count = 0;
        loop {
            let mut room = self
                .engine
                .poll_flow(self.now, Stream::Again, Duration::ZERO)
                .room;
            let Some(read) = self.engine.reads(Stream::Again).pop().filter(|_| room > 0) else {
                return count;
            };
            let (log, id) = (&self.logs[&read.partition.number], &read.partition);
            let later = log
                .range(read.from.unwrap().offset..)
                .map(|(_, it)| it.fetch());
            let records = Vec::from_iter(later.take_while(|fetched| {
                let fits = room > 0;
                room = room.saturating_sub(fetched.cost());
                fits
            }));
            count += records.len();
            let end = Position::at(log.last_key_value().map_or(0, |(offset, _)| offset + 1));
            match records.is_empty() {
                true => self
                    .engine
                    .handle_caught_up(self.now, Stream::Again, id, end),
                false => self
                    .engine
                    .handle_records(self.now, Stream::Again, id, records),
            };
        }
    }

    fn catch_up(&mut self, end: i64) -> bool {
        let reset =
            (self.engine).handle_caught_up(self.now, Stream::First, &id(0), Position::at(end));
        reset.is_some()
    }

    /// True if the engine took the log to have gone back.
    fn feed(&mut self, partition: i32, from: i64, keys: &str) -> bool {
        self.feed_at_epoch(partition, from, keys, 0)
    }

    fn feed_at_epoch(&mut self, partition: i32, from: i64, keys: &str, epoch: i32) -> bool {
        let end = from + keys.len() as i64;
        let entries = keys.bytes().zip(from..).map(|(key, offset)| Entry {
            serial: 0,
            offset,
            epoch,
            key: (key != b'-').then_some(key),
            value_bytes: self.value_bytes,
        });
        let entries = Vec::from_iter(entries);
        let log = self.logs.entry(partition).or_default();
        log.extend(entries.iter().map(|&entry| (entry.offset, entry)));
        let (engine, id) = (&mut self.engine, id(partition));
        let records = entries.into_iter().map(Entry::fetch);
        let was_reset = engine
            .handle_records(self.now, Stream::First, &id, records)
            .is_some();
        // After a cut, the engine may want the log from further back.
        let from = engine
            .reads(Stream::First)
            .into_iter()
            .find(|it| it.partition == id);
        if let Some(from) = from.and_then(|read| read.from).filter(|_| was_reset) {
            let again = log
                .range(from.offset..from.offset.max(end))
                .map(|(_, it)| it.fetch());
            engine.handle_records(self.now, Stream::First, &id, again);
        }
        was_reset
    }

    fn try_lend(&mut self, want: Want) -> Option<Batch> {
        self.reread();
        self.engine.lend(self.now, &want, 0)
    }

    #[track_caller]
    fn lend(&mut self, want: Want) -> Batch {
        self.try_lend(want).expect("a batch")
    }

    /// Lends, and checks that the batch has these offsets, or that there is none.
    #[track_caller]
    fn expect(&mut self, want: Want, expected: &[i64]) -> Option<Receipt> {
        let batch = self.try_lend(want);
        assert_eq!(batch.as_ref().map(offsets).unwrap_or_default(), expected);
        batch.map(|batch| batch.receipt)
    }

    /// The receipt of a batch that has these offsets.
    #[track_caller]
    fn take(&mut self, want: Want, expected: &[i64]) -> Receipt {
        self.expect(want, expected).unwrap()
    }

    /// Lets time pass until there is a batch.
    fn await_batch(&mut self, want: Want) -> Option<Batch> {
        loop {
            if let Some(batch) = self.try_lend(want) {
                return Some(batch);
            }
            let timeout = self.engine.poll_timeout()?;
            self.pass(timeout - self.now);
        }
    }

    fn try_answer(&mut self, receipt: Receipt, answer: &Answer) -> Option<Refusal> {
        let refused = self.engine.handle_answer(self.now, &[receipt], answer);
        refused.first().map(|&(_, refusal)| refusal)
    }

    #[track_caller]
    fn answer(&mut self, receipt: Receipt, answer: &Answer) {
        assert_eq!(self.try_answer(receipt, answer), None);
    }

    #[track_caller]
    fn ack(&mut self, receipt: Receipt) {
        self.answer(receipt, &Answer::Ack);
    }

    /// Lends and acks until nothing is ready.
    fn ack_all(&mut self) {
        while let Some(batch) = self.try_lend(WANT) {
            self.ack(batch.receipt);
        }
    }

    fn pass(&mut self, time: Duration) {
        let until = self.now + time;
        while let Some(timeout) = self.engine.poll_timeout().filter(|&at| at <= until) {
            self.engine.handle_timeout(timeout);
        }
        (self.now, self.wall) = (until, self.wall + time);
    }

    /// Confirms every dead letter that is due, and returns their offsets.
    fn write_letters(&mut self) -> Vec<i64> {
        let write = || {
            let letter = self.engine.poll_letter()?;
            self.engine.handle_letter(self.now, letter.ticket, Ok(()));
            Some(letter.offset)
        };
        std::iter::from_fn(write).collect()
    }

    /// Waits a second, and returns the commit that is then due for the one partition. A renewal
    /// is stored, and does not count.
    fn next_commit(&mut self) -> Option<Commit> {
        self.pass(SECOND);
        let [commit] = self.engine.poll_commit(self.now)?.try_into().unwrap();
        if commit.is_renewal {
            self.engine.handle_commit(self.now, Ok(()));
        }
        (!commit.is_renewal).then_some(commit)
    }

    #[track_caller]
    fn commit(&mut self) -> Progress {
        let commit = self.next_commit().expect("a commit");
        self.engine.handle_commit(self.now, Ok(()));
        self.stored = Some(commit.clone());
        self.ranges_of(commit)
    }

    /// Waits a second, stores what is due, and returns the broker's offset.
    fn commit_point(&mut self) -> i64 {
        self.pass(SECOND);
        self.store_due();
        self.stored.as_ref().unwrap().offset
    }

    /// What the commit says of partition 0, as settled ranges.
    fn ranges_of(&self, commit: Commit) -> Progress {
        let said = metadata_of(&commit).progress;
        let key = |offset: i64| self.logs[&0].get(&offset).map(|entry| entry.key);
        let mut ranges: Vec<(i64, i64)> = Vec::new();
        for offset in said.offset..said.end() {
            let is_head = said.heads.iter().any(|head| {
                let is_in_run = head.kind.is_run() && key(offset) == key(head.offset);
                offset >= head.start() && (offset == head.offset || is_in_run)
            });
            let is_in_range = said.settled.iter().any(|it| it.contains(&offset));
            match ranges.last_mut() {
                _ if !is_in_range && (is_head || offset >= said.frontier) => {}
                Some((_, end)) if *end == offset => *end += 1,
                _ => ranges.push((offset, offset + 1)),
            }
        }
        progress(said.offset, &ranges)
    }

    fn limit(&self) -> Option<Limit> {
        self.engine.snapshot(self.now).partitions[0].limit.clone()
    }

    fn held(&self) -> usize {
        let partitions = self.engine.snapshot(self.now).partitions;
        partitions.iter().map(|partition| partition.held).sum()
    }
}

fn id(partition: i32) -> PartitionId {
    PartitionId::new("orders", partition)
}

fn offsets(batch: &Batch) -> Vec<i64> {
    batch.records.iter().map(|lent| lent.offset).collect()
}

fn unkeyed(count: usize) -> String {
    "-".repeat(count)
}
