//! A model of one partition on the broker: its log, its leader epochs, and the group's commit.

use fastrand::Rng;
use pillion::engine::metadata::{self, Progress, TopicId};
use pillion::engine::{Commit, Fetched, Start};
use pillion::group::Found;
use pillion::record::{PartitionId, Position, Record};

use crate::plan::Plan;

pub const TOPIC_ID: TopicId = TopicId([7; 16]);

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
    pub commit: Option<Commit>,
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
    pub fn fetch(self) -> Fetched {
        let (key, value) = (self.key.map(|key| [key]), vec![0; self.value_bytes]);
        let key = key.as_ref().map(|key| &key[..]);
        Fetched {
            position: Position {
                offset: self.offset,
                leader_epoch: Some(self.epoch),
            },
            record: Record::pack(&mut Vec::new(), self.offset, key, Some(&value), []),
        }
    }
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
            commit: None,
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
            key: (rng.u8(..10) > 0).then(|| rng.u8(..plan.keys)),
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

    pub fn recreate(&mut self, topic_id: TopicId) {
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

    pub fn stored(&self) -> Option<Progress> {
        self.commit.as_ref().map(progress_of)
    }

    /// Whether a commit was made for an earlier topic of this name.
    pub fn is_stray(&self, commit: &Commit) -> bool {
        let decoded = metadata::decode(commit.offset, commit.metadata.as_bytes());
        decoded.is_some_and(|(topic_id, _)| topic_id != self.topic_id)
    }

    /// The entries that an owner who begins at this commit would never lend.
    pub fn passed_by(&self, commit: &Commit) -> impl Iterator<Item = &Entry> {
        let (progress, epoch) = (progress_of(commit), commit.leader_epoch);
        let entries = if self.is_stray(commit) {
            &[]
        } else {
            &self.entries[..]
        };
        (entries.iter())
            .filter(move |it| progress.covers(it.offset) && epoch.is_none_or(|at| it.epoch <= at))
    }

    /// Where a new owner begins.
    pub fn find_start(&self) -> Found {
        let commit = self.commit.as_ref().filter(|commit| !self.is_stray(commit));
        Found {
            partition: self.id.clone(),
            start: Start {
                topic_id: self.topic_id,
                committed: commit.map(progress_of),
                leader_epoch: commit.and_then(|commit| commit.leader_epoch),
            },
            had_stray_commit: self.commit.is_some() && commit.is_none(),
        }
    }

    /// Whether the commit's metadata was too full to hold `offset`, which P2 allows. The engine
    /// finds a low limit by trial, and may settle on as little as three quarters of it.
    pub fn had_no_room_for(&self, offset: i64, limit: usize) -> bool {
        const WITHOUT_RANGES: usize = 36;
        const LONGEST_RANGE: usize = 6;
        self.commit.as_ref().is_some_and(|commit| {
            let is_highest = progress_of(commit)
                .settled
                .iter()
                .all(|range| range.end <= offset);
            is_highest && commit.metadata.len().max(WITHOUT_RANGES) + LONGEST_RANGE > limit * 3 / 4
        })
    }
}

pub fn progress_of(commit: &Commit) -> Progress {
    if commit.metadata.is_empty() {
        return Progress::at(commit.offset);
    }
    let decoded = metadata::decode(commit.offset, commit.metadata.as_bytes());
    decoded.expect("the engine's metadata decodes").1
}

/// A commit point, and the starts and ends of the settled ranges past it.
pub fn progress(offset: i64, settled: &[(i64, i64)]) -> Progress {
    let settled = settled.iter().map(|&(start, end)| start..end).collect();
    Progress { offset, settled }
}
