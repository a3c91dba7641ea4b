//! A model of one partition on the broker: its log, and the group's commit.

use fastrand::Rng;
use pillion::engine::metadata::{self, Progress, TopicId};
use pillion::engine::{Commit, Fetched, Start};
use pillion::record::{PartitionId, Record};

use crate::plan::Plan;

pub const TOPIC_ID: TopicId = TopicId([7; 16]);

pub struct Log {
    pub id: PartitionId,
    pub entries: Vec<Entry>,
    /// Past the last entry, and past any transaction markers after it.
    pub end: i64,
    pub commit: Option<Commit>,
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub offset: i64,
    pub key: Option<u8>,
    pub value_bytes: usize,
}

impl Entry {
    pub fn fetch(self) -> Fetched {
        let (key, value) = (self.key.map(|key| [key]), vec![0; self.value_bytes]);
        let key = key.as_ref().map(|key| &key[..]);
        Fetched {
            offset: self.offset,
            leader_epoch: 0,
            record: Record::pack(&mut Vec::new(), self.offset, key, Some(&value), []),
        }
    }
}

impl Log {
    pub fn new(index: usize, rng: &mut Rng) -> Self {
        Self {
            id: PartitionId::new(["orders", "refunds"][index % 2], index as i32 / 2),
            entries: Vec::new(),
            end: crate::plan::pick(rng, &[0, 0, 1 << 40]),
            commit: None,
        }
    }

    /// Appends a record, sometimes after a compacted stretch or before a transaction marker.
    pub fn append(&mut self, rng: &mut Rng, plan: &Plan) {
        if rng.u8(..8) == 0 {
            self.end += rng.i64(1..300);
        }
        let largest = plan.largest_value / crate::plan::pick(rng, &[1, 10, 10, 10]);
        self.entries.push(Entry {
            offset: self.end,
            key: (rng.u8(..10) > 0).then(|| rng.u8(..plan.keys)),
            value_bytes: rng.usize(..=largest),
        });
        self.end += 1 + i64::from(rng.u8(..6) == 0);
    }

    pub fn first_from(&self, offset: i64) -> Option<Entry> {
        let index = self.entries.partition_point(|entry| entry.offset < offset);
        self.entries.get(index).copied()
    }

    /// What a new owner would pass over.
    pub fn stored(&self) -> Option<Progress> {
        self.commit.as_ref().map(progress_of)
    }

    pub fn start(&self) -> Start {
        Start {
            topic_id: TOPIC_ID,
            committed: self.stored(),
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
    let (topic_id, progress) = decoded.expect("the engine's metadata decodes");
    assert_eq!(topic_id, TOPIC_ID);
    progress
}

/// A commit point, and the starts and ends of the settled ranges past it.
pub fn progress(offset: i64, settled: &[(i64, i64)]) -> Progress {
    let settled = settled.iter().map(|&(start, end)| start..end).collect();
    Progress { offset, settled }
}
