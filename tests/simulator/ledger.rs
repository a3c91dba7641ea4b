//! A naive account of what the design says has happened, kept from the engine's inputs alone.
//! The checkers hold the engine to it.

mod checkers;
mod loan;

use std::collections::BTreeSet;

use pillion::engine::Ordering;
use pillion::engine::metadata::Progress;
use pillion::record::PartitionId;

use self::loan::Loan;
pub use self::loan::{Name, Verb};
use crate::broker::{Entry, Log};

pub struct Ledger {
    ordering: Ordering,
    ids: Vec<PartitionId>,
    /// Every ownership there has been. Its index here is its name.
    ownerships: Vec<Ownership>,
    /// Each partition's current ownership.
    pub current: Vec<Option<usize>>,
    pub loans: Vec<Loan>,
    /// The loans that may still hold a lane.
    open_loans: Vec<usize>,
    /// Each partition's offsets that have ever settled, or that a seek passed over.
    finished: Vec<BTreeSet<i64>>,
    pub reached: BTreeSet<&'static str>,
}

struct Ownership {
    partition: usize,
    /// What it was told to pass over.
    start: Progress,
    unsettled: Vec<Held>,
    settled: BTreeSet<i64>,
}

struct Held {
    offset: i64,
    lane: i64,
    bytes: usize,
    attempts: u32,
    /// Acked, and waiting for an earlier record of its lane.
    acked: bool,
}

impl Ownership {
    fn held(&mut self, offset: i64) -> Option<&mut Held> {
        self.unsettled.iter_mut().find(|held| held.offset == offset)
    }

    fn lane(&self, lane: i64) -> impl Iterator<Item = i64> {
        let records = self.unsettled.iter().filter(move |held| held.lane == lane);
        records.map(|held| held.offset)
    }

    fn may_pass(&self, offset: i64) -> bool {
        self.start.covers(offset) || self.settled.contains(&offset)
    }
}

impl Ledger {
    pub fn new(ordering: Ordering, logs: &[Log]) -> Self {
        Self {
            ordering,
            ids: logs.iter().map(|log| log.id.clone()).collect(),
            ownerships: Vec::new(),
            current: vec![None; logs.len()],
            loans: Vec::new(),
            open_loans: Vec::new(),
            finished: vec![BTreeSet::new(); logs.len()],
            reached: BTreeSet::new(),
        }
    }

    pub fn partition(&self, id: &PartitionId) -> usize {
        self.ids.iter().position(|other| other == id).unwrap()
    }

    pub fn begin(&mut self, partition: usize, start: Progress) {
        self.current[partition] = Some(self.ownerships.len());
        self.ownerships.push(Ownership {
            partition,
            start,
            unsettled: Vec::new(),
            settled: BTreeSet::new(),
        });
    }

    pub fn seek(&mut self, partition: usize, log: &Log, to: i64) {
        let offsets = log.entries.iter().map(|entry| entry.offset);
        self.finished[partition].extend(offsets.filter(|&offset| offset < to));
        self.begin(partition, Progress::at(to));
    }

    pub fn read(&mut self, partition: usize, entry: Entry, bytes: usize) {
        let ownership = &mut self.ownerships[self.current[partition].unwrap()];
        if ownership.start.covers(entry.offset) {
            self.reached.insert("inherited ack passed over");
            return;
        }
        let lane = match (self.ordering, entry.key) {
            (Ordering::Partition, _) => 0,
            (Ordering::Key, Some(key)) => key.into(),
            _ => -1 - entry.offset,
        };
        ownership.unsettled.push(Held {
            offset: entry.offset,
            lane,
            bytes,
            attempts: 0,
            acked: false,
        });
    }

    /// An ack, a skip or a written dead letter: the record settles once it is first in its lane.
    pub fn finish(&mut self, ownership: usize, offset: i64) {
        if !self.is_current(ownership) {
            return;
        }
        let ownership = &mut self.ownerships[ownership];
        let Some(held) = ownership.held(offset) else {
            return;
        };
        held.acked = true;
        let lane = held.lane;
        while let Some(first) = ownership
            .unsettled
            .iter()
            .position(|held| held.lane == lane)
            && ownership.unsettled[first].acked
        {
            let settled = ownership.unsettled.remove(first).offset;
            ownership.settled.insert(settled);
            self.finished[ownership.partition].insert(settled);
        }
        if !ownership.settled.contains(&offset) {
            self.reached.insert("ack waiting behind its lane");
        }
    }

    pub fn unsettled(&self, partition: usize) -> Vec<i64> {
        let held = self.current[partition]
            .iter()
            .flat_map(|&o| &self.ownerships[o].unsettled);
        held.map(|held| held.offset).collect()
    }

    fn is_current(&self, ownership: usize) -> bool {
        self.current[self.ownerships[ownership].partition] == Some(ownership)
    }
}
