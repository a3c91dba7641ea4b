//! A model of one partition on the broker: its log, its leader epochs, and the group's commit.

use fastrand::Rng;
use pillion::engine::metadata::{self, ClusterId, Metadata, Origin, TopicId};
use pillion::engine::{Commit, Fetched, Head, HeadKind, KeyHash, Progress, Start};
use pillion::group::Found;
use pillion::record::{PartitionId, Position, Record};

use crate::plan::Plan;

pub const TOPIC_ID: TopicId = TopicId([7; 16]);
pub const ORIGIN: Origin = Origin {
    cluster: ClusterId(5),
    topic: TOPIC_ID,
};

/// The wall clock at the start of a run.
pub const BEGAN_MS: i64 = 1_800_000_000_000;
/// A record's timestamp holds its serial. Timestamps rise, but not in order.
const STAMP_STEP_MS: i64 = 5;
const STAMP_SHUFFLE: u32 = 0b10101;

pub struct Log {
    pub id: PartitionId,
    pub topic_id: TopicId,
    pub entries: Vec<Entry>,
    pub start: i64,
    /// Past the last entry, and past any transaction markers after it.
    pub end: i64,
    /// The offset at which each epoch began, by its number.
    epochs: Vec<i64>,
    appended: u32,
    /// Records have been taken away, so a reader may have to move.
    pub has_lost_records: bool,
    /// Offsets have been given to other records.
    pub was_cut: bool,
    pub has_lost_snapshots: bool,
    pub commit: Option<Commit>,
    /// Its records in the overflow topic, by offset, each with its key.
    pub snapshots: Vec<(String, Vec<u8>)>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Entry {
    /// Unlike its offset, this is never another record's.
    pub serial: u32,
    pub offset: i64,
    pub epoch: i32,
    pub key: Option<u8>,
    pub value_bytes: usize,
}

impl Entry {
    /// What a lent record was made from, apart from its epoch.
    pub fn of(offset: i64, record: &Record) -> Self {
        let parts = record.parts();
        Self {
            serial: serial_of(record),
            offset,
            key: parts.key.map(|key| key[0]),
            ..Self::default()
        }
    }

    pub fn fetch(self) -> Fetched {
        let (key, value) = (self.key.map(|key| [key]), vec![0; self.value_bytes]);
        let key = key.as_ref().map(|key| &key[..]);
        let position = Position {
            offset: self.offset,
            leader_epoch: Some(self.epoch),
        };
        let timestamp = BEGAN_MS + STAMP_STEP_MS * i64::from(self.serial ^ STAMP_SHUFFLE);
        Fetched::new(
            position,
            Record::pack(&mut Vec::new(), timestamp, key, Some(&value), []),
        )
    }

    /// Where its route has a filter.
    pub fn is_unwanted(&self) -> bool {
        self.serial % 7 < 3
    }
}

pub fn serial_of(record: &Record) -> u32 {
    ((record.parts().timestamp - BEGAN_MS) / STAMP_STEP_MS) as u32 ^ STAMP_SHUFFLE
}

impl Log {
    pub fn new(index: usize, rng: &mut Rng) -> Self {
        let start = crate::plan::pick(rng, &[0, 0, 1 << 40]);
        Self {
            id: PartitionId::new(["orders", "refunds"][index % 2], index as i32 / 2),
            topic_id: TOPIC_ID,
            entries: Vec::new(),
            start,
            end: start,
            epochs: vec![start],
            appended: 0,
            has_lost_records: false,
            was_cut: false,
            has_lost_snapshots: false,
            commit: None,
            snapshots: Vec::new(),
        }
    }

    /// Appends a record, sometimes after a compacted stretch or before a transaction marker.
    pub fn append(&mut self, rng: &mut Rng, plan: &Plan) {
        if rng.u8(..8) == 0 {
            self.end += rng.i64(1..300);
        }
        let largest = plan.largest_value / crate::plan::pick(rng, &[1, 10, 10, 10]);
        self.appended += 1;
        self.entries.push(Entry {
            serial: self.appended,
            offset: self.end,
            epoch: self.epoch(),
            key: match rng.u8(..10) {
                0 => None,
                _ if rng.u8(..100) < plan.hot_percent => Some(0),
                _ => Some(rng.u8(..plan.keys)),
            },
            value_bytes: rng.usize(..=largest),
        });
        self.end += 1 + i64::from(rng.u8(..6) == 0);
    }

    pub fn epoch(&self) -> i32 {
        self.epochs.len() as i32 - 1
    }

    pub fn end_position(&self) -> Position {
        Position {
            offset: self.end,
            leader_epoch: Some(self.epoch()),
        }
    }

    /// The epoch of the last record or marker.
    pub fn last_epoch(&self) -> Option<i32> {
        let began_before = self.epochs.iter().rposition(|&start| start < self.end);
        began_before.map(|epoch| epoch as i32)
    }

    /// A new leader, which has the log up to `end`.
    pub fn elect(&mut self, end: i64) {
        self.has_lost_records |= end < self.end;
        self.was_cut |= end < self.end;
        self.entries.retain(|entry| entry.offset < end);
        self.end = end;
        self.epochs
            .iter_mut()
            .for_each(|start| *start = end.min(*start));
        self.epochs.push(end);
    }

    pub fn delete_before(&mut self, start: i64) {
        self.entries.retain(|entry| entry.offset >= start);
        (self.start, self.has_lost_records) = (start, true);
    }

    /// Removes the records below `end` that a later one of their key replaces.
    pub fn compact(&mut self, end: i64) {
        let all = self.entries.clone();
        self.entries.retain(|entry| {
            let is_later = |other: &Entry| other.key == entry.key && other.offset > entry.offset;
            entry.offset >= end || entry.key.is_none() || !all.iter().any(is_later)
        });
    }

    /// The overflow topic is compacted too, and at once.
    pub fn write_snapshot(&mut self, key: String, bytes: Vec<u8>) -> (i32, i64) {
        let replaced = self.snapshots.iter_mut().filter(|(other, _)| *other == key);
        replaced.for_each(|(_, bytes)| bytes.clear());
        self.snapshots.push((key, bytes));
        (0, self.snapshots.len() as i64 - 1)
    }

    pub fn recreate(&mut self, topic_id: TopicId) {
        self.was_cut = true;
        (self.topic_id, self.commit, self.has_lost_records) = (topic_id, None, true);
        (self.entries, self.start, self.end, self.epochs) = (Vec::new(), 0, 0, vec![0]);
    }

    /// Where the log was cut, if it no longer has what a reader had up to `position`.
    pub fn cut_before(&self, position: Position) -> Option<Position> {
        let epoch = position.leader_epoch?;
        if epoch > self.epoch() {
            return Some(Position::at(0));
        }
        let offset = *self.epochs.get(epoch as usize + 1).unwrap_or(&self.end);
        (offset < position.offset).then_some(Position { offset, ..position })
    }

    pub fn first_from(&self, offset: i64) -> Option<Entry> {
        let index = self.entries.partition_point(|entry| entry.offset < offset);
        self.entries.get(index).copied()
    }

    pub fn at(&self, offset: i64) -> Option<Entry> {
        self.first_from(offset)
            .filter(|entry| entry.offset == offset)
    }

    /// With the snapshot that it points at, unless that is gone.
    pub fn read(&self, commit: &Commit) -> Metadata {
        let mut metadata = metadata_of(commit);
        if let Some(pointer) = &metadata.pointer {
            let parts = pointer
                .parts
                .iter()
                .map(|&(_, at)| &self.snapshots[at as usize].1[..]);
            match metadata::read_snapshot(commit.offset, pointer, &Vec::from_iter(parts).concat()) {
                Some(progress) => metadata.progress = progress,
                None => metadata.pointer = None,
            }
        }
        metadata
    }

    /// Whether a commit was made for an earlier topic of this name.
    pub fn is_stray(&self, commit: &Commit) -> bool {
        metadata_of(commit).origin.topic.differs_from(self.topic_id)
    }

    /// The entries that an owner who begins at this commit would never lend. This is the format's
    /// specification, read naively.
    pub fn passed_by(&self, commit: &Commit) -> impl Iterator<Item = &Entry> {
        let (progress, epoch) = (self.read(commit).progress, commit.leader_epoch);
        let is_stray = self.is_stray(commit);
        self.entries.iter().filter(move |entry| {
            let is_covered = match entry.offset < progress.frontier {
                true => !(progress.heads.iter()).any(|it| self.stands_for(&progress, it, entry)),
                false => progress.settled.iter().any(|it| it.contains(&entry.offset)),
            };
            is_covered && !is_stray && epoch.is_none_or(|at| entry.epoch <= at)
        })
    }

    fn stands_for(&self, progress: &Progress, head: &Head, entry: &Entry) -> bool {
        if entry.offset <= head.offset || !head.kind.is_run() {
            return entry.offset == head.offset && head.kind != HeadKind::After;
        }
        let prefix = |key: u8| KeyHash::of(&[key]).prefix(progress.hash_bits);
        let is_match = |entry: &Entry| entry.key.map(prefix) == Some(head.key);
        match self.at(head.offset).filter(is_match) {
            Some(anchor) => anchor.key == entry.key,
            None => is_match(entry),
        }
    }

    /// Where a new owner begins.
    pub fn find_start(&self) -> Found {
        let commit = self.commit.as_ref().filter(|commit| !self.is_stray(commit));
        let origin = Origin {
            topic: self.topic_id,
            ..ORIGIN
        };
        Found {
            partition: self.id.clone(),
            start: match commit {
                Some(commit) => Start::after(origin, self.read(commit), commit.leader_epoch),
                None => Start {
                    origin,
                    ..Start::default()
                },
            },
            had_stray_commit: self.commit.is_some() && commit.is_none(),
        }
    }
}

/// The heads of runs that only a short hash would tell from other keys if their record were gone.
pub fn anchors(progress: &Progress) -> Vec<i64> {
    let runs = progress.heads.iter().filter(|head| head.kind.is_run());
    let short = runs.filter(|_| progress.hash_bits < KeyHash::BITS);
    short.map(|head| head.offset).collect()
}

pub fn metadata_of(commit: &Commit) -> Metadata {
    if commit.metadata.is_empty() {
        return Metadata::at(commit.offset);
    }
    let decoded = Metadata::decode(commit.offset, commit.metadata.as_bytes());
    decoded.expect("the engine's metadata decodes")
}

/// As format 1 has it: a commit point, and the starts and ends of the settled ranges past it.
pub fn progress(offset: i64, settled: &[(i64, i64)]) -> Progress {
    let settled = settled.iter().map(|&(start, end)| start..end).collect();
    Progress {
        settled,
        ..Progress::at(offset)
    }
}
