//! A naive account of what the design says has happened, kept from the engine's inputs alone.
//! The checkers hold the engine to it.

mod checkers;
mod loan;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use pillion::engine::metadata::{Progress, TopicId};
use pillion::engine::{Ordering, Start};
use pillion::record::{PartitionId, Position};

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
    /// Each partition's serials that have ever settled, or that a seek or a peer passed over.
    finished: Vec<BTreeSet<u32>>,
    pub reached: BTreeSet<&'static str>,
}

struct Ownership {
    partition: usize,
    topic_id: TopicId,
    position: Option<i64>,
    epoch: Option<i32>,
    /// The acks of earlier owners.
    inherited: Vec<Range<i64>>,
    unsettled: Vec<Held>,
    /// The serial of each record that it has settled or was told to pass over, by offset.
    settled: BTreeMap<i64, u32>,
}

#[derive(Clone)]
struct Held {
    serial: u32,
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

    fn inherited_end(&self) -> i64 {
        self.inherited.last().map_or(0, |range| range.end)
    }

    fn may_pass(&self, entry: &Entry) -> bool {
        self.settled.get(&entry.offset) == Some(&entry.serial)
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

    /// `passed` has the offsets and serials of the records that the start passes over.
    pub fn begin(&mut self, partition: usize, start: &Start, passed: Vec<(i64, u32)>) {
        let progress = start.committed.as_ref();
        self.current[partition] = Some(self.ownerships.len());
        self.ownerships.push(Ownership {
            partition,
            topic_id: start.topic_id,
            position: progress.map(|progress| progress.offset),
            epoch: start.leader_epoch,
            inherited: progress.map_or(Vec::new(), |it| it.settled.clone()),
            unsettled: Vec::new(),
            settled: passed.into_iter().collect(),
        });
    }

    pub fn seek(&mut self, partition: usize, log: &Log, to: Position) {
        self.pass_over(partition, log, to.offset);
        let before = log.entries.iter().filter(|entry| entry.offset < to.offset);
        self.begin_again(
            partition,
            to,
            before.map(|it| (it.offset, it.serial)).collect(),
        );
    }

    /// An operator or a peer has dealt with everything below `end`.
    pub fn pass_over(&mut self, partition: usize, log: &Log, end: i64) {
        let before = log.entries.iter().filter(|entry| entry.offset < end);
        self.finished[partition].extend(before.map(|entry| entry.serial));
    }

    pub fn truncate(&mut self, partition: usize, cut: Position) {
        let ownership = &self.ownerships[self.current[partition].unwrap()];
        if cut == Position::at(0) && ownership.epoch.is_some() && ownership.position.is_some() {
            self.cut(partition, cut);
        }
        self.go_back(partition, cut);
    }

    /// If the ownership has got past `cut`, a new one begins there with what was held below it.
    fn go_back(&mut self, partition: usize, cut: Position) {
        if self.ownerships[self.current[partition].unwrap()].position > Some(cut.offset) {
            self.cut(partition, cut);
        }
    }

    pub fn catch_up(&mut self, partition: usize, end: Position) {
        self.advance(partition, end, |ownership| {
            ownership.inherited_end() > end.offset
        });
    }

    pub fn read(&mut self, partition: usize, topic_id: TopicId, entry: Entry, bytes: usize) {
        let at = entry.fetch().position;
        self.advance(partition, at, |ownership| {
            ownership.epoch.is_some_and(|it| it < entry.epoch)
                && ownership.inherited_end() > at.offset
        });
        let ownership = &mut self.ownerships[self.current[partition].unwrap()];
        ownership.position = Some(entry.offset + 1);
        // Until a recreated topic is noticed, the old one's acks apply. It is then read again.
        let is_outdated = ownership.topic_id != topic_id;
        if ownership.may_pass(&entry)
            || (is_outdated && ownership.inherited.iter().any(|it| it.contains(&at.offset)))
        {
            self.reached.insert("inherited ack passed over");
            return;
        }
        let lane = match (self.ordering, entry.key) {
            (Ordering::Partition, _) => 0,
            (Ordering::Key, Some(key)) => key.into(),
            _ => -1 - entry.offset,
        };
        ownership.unsettled.push(Held {
            serial: entry.serial,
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
            let settled = ownership.unsettled.remove(first);
            ownership.settled.insert(settled.offset, settled.serial);
            self.finished[ownership.partition].insert(settled.serial);
        }
        if !ownership.settled.contains_key(&offset) {
            self.reached.insert("ack waiting behind its lane");
        }
    }

    pub fn unsettled(&self, partition: usize) -> Vec<i64> {
        let held = self.current[partition]
            .iter()
            .flat_map(|&o| &self.ownerships[o].unsettled);
        held.map(|held| held.offset).collect()
    }

    fn advance(
        &mut self,
        partition: usize,
        to: Position,
        are_acks_stale: impl Fn(&Ownership) -> bool,
    ) {
        if are_acks_stale(&self.ownerships[self.current[partition].unwrap()]) {
            self.reached.insert("stale acks dropped");
            self.cut(partition, to);
        }
        self.go_back(partition, to);
        let ownership = &mut self.ownerships[self.current[partition].unwrap()];
        (ownership.position, ownership.epoch) =
            (Some(to.offset), ownership.epoch.max(to.leader_epoch));
    }

    fn cut(&mut self, partition: usize, cut: Position) {
        let old = &self.ownerships[self.current[partition].unwrap()];
        let held = old.unsettled.iter().filter(|held| held.offset < cut.offset);
        let held = held
            .map(|held| Held {
                attempts: 0,
                acked: false,
                ..*held
            })
            .collect();
        let settled = old
            .settled
            .range(..cut.offset)
            .map(|(&at, &serial)| (at, serial));
        self.begin_again(partition, cut, settled.collect());
        self.ownerships.last_mut().unwrap().unsettled = held;
    }

    fn begin_again(&mut self, partition: usize, at: Position, passed: Vec<(i64, u32)>) {
        let start = Start {
            topic_id: self.ownerships[self.current[partition].unwrap()].topic_id,
            committed: Some(Progress::at(at.offset)),
            leader_epoch: at.leader_epoch,
        };
        self.begin(partition, &start, passed);
    }

    fn is_current(&self, ownership: usize) -> bool {
        self.current[self.ownerships[ownership].partition] == Some(ownership)
    }
}
