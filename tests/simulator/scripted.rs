//! The rules of lending, failures and commits, each on a schedule written for it.

mod commits;
mod dead_letters;
mod failures;
mod flow;
mod late_answers;
mod lending;
mod reading;

use std::time::{Duration, Instant};

use pillion::engine::metadata::Progress;
use pillion::engine::{
    Answer, Batch, Commit, DeadLetterSettings, Engine, Limit, Ordering, Receipt, Refusal, Settings,
    Start, Want,
};
use pillion::record::{PartitionId, Position};

use crate::broker::{Entry, TOPIC_ID, progress, progress_of};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const LEASE: Duration = Duration::from_secs(30);

const WANT: Want = Want {
    min_records: 1,
    max_records: 100,
    max_per_lane: 1,
    max_bytes: 4 << 20,
    lease: LEASE,
};
const ONE: Want = Want {
    max_records: 1,
    ..WANT
};
const RUNS: Want = Want {
    max_per_lane: 100,
    ..WANT
};

const SETTINGS: Settings = Settings {
    ordering: Ordering::Key,
    buffer_bytes: 32 << 20,
    retry_min_delay: SECOND,
    retry_max_delay: MINUTE,
    dead_letter: None,
    commit_interval: Duration::from_millis(250),
    seed: 1,
};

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
}

impl Script {
    /// Partition 0 holds one record for each of `keys`, from offset 0. `-` is a null key.
    fn new(keys: &str) -> Self {
        Self::with(SETTINGS, keys)
    }

    fn with_dead_letters(max_failures: u32, burst: u32, keys: &str) -> Self {
        let dead_letter = Some(DeadLetterSettings {
            max_failures,
            burst,
        });
        Self::with(
            Settings {
                dead_letter,
                ..SETTINGS
            },
            keys,
        )
    }

    fn with(settings: Settings, keys: &str) -> Self {
        let now = Instant::now();
        let mut script = Self {
            engine: Engine::new(settings, now),
            now,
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
            topic_id: TOPIC_ID,
            committed: Some(committed),
            leader_epoch: Some(0),
        };
        self.engine.handle_assigned(self.now, id(partition), start);
    }

    /// True if the engine took the log to have gone back.
    fn feed(&mut self, partition: i32, from: i64, keys: &str) -> bool {
        self.feed_at_epoch(partition, from, keys, 0)
    }

    fn feed_at_epoch(&mut self, partition: i32, from: i64, keys: &str, epoch: i32) -> bool {
        let entries = keys.bytes().zip(from..).map(|(key, offset)| Entry {
            serial: 0,
            offset,
            epoch,
            key: (key != b'-').then_some(key),
            value_bytes: 100,
        });
        self.engine
            .handle_records(self.now, &id(partition), entries.map(Entry::fetch))
    }

    fn try_lend(&mut self, want: Want) -> Option<Batch> {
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
        self.now = until;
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
        progress_of(&commit)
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
