//! A naive account of what the design says has happened, kept from what the app and the
//! broker see.
//! The checkers hold the engine to it.

mod checkers;
mod loan;
mod outputs;

use std::collections::{BTreeMap, BTreeSet};

use pillion::engine::metadata::TopicId;
use pillion::engine::{Ordering, RouteSettings, Start};
use pillion::record::PartitionId;

use self::loan::Loan;
pub use self::loan::{Name, Verb};
use self::outputs::Account;
pub use self::outputs::Source;
use crate::broker::{Entry, Log, anchors};
use crate::plan::Plan;

pub struct Ledger {
    /// By partition.
    routes: Vec<RouteSettings>,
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
    /// By partition.
    accounts: Vec<Account>,
    pub reached: BTreeSet<&'static str>,
}

#[derive(Clone)]
struct Ownership {
    partition: usize,
    topic_id: TopicId,
    /// Those that have left the engine at least once, in offset order.
    unsettled: Vec<Held>,
    /// The serial of each record that it has settled or was told to pass over, by offset.
    settled: BTreeMap<i64, u32>,
    /// See [`anchors`].
    anchors: Vec<i64>,
    /// The log has lost a record that was lent, or an anchor. The ledger cannot know whether the
    /// engine still had its bytes, so only the checks against loss go on.
    is_blurred: bool,
}

#[derive(Clone)]
struct Held {
    serial: u32,
    offset: i64,
    lane: i64,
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

    fn may_pass(&self, entry: &Entry) -> bool {
        self.settled.get(&entry.offset) == Some(&entry.serial)
    }
}

impl Ledger {
    pub fn new(plan: &Plan, logs: &[Log]) -> Self {
        Self {
            routes: logs
                .iter()
                .map(|log| plan.route_of(&log.id).clone())
                .collect(),
            ids: logs.iter().map(|log| log.id.clone()).collect(),
            ownerships: Vec::new(),
            current: vec![None; logs.len()],
            loans: Vec::new(),
            open_loans: Vec::new(),
            finished: vec![BTreeSet::new(); logs.len()],
            accounts: vec![Account::default(); logs.len()],
            reached: BTreeSet::new(),
        }
    }

    pub fn follow_orderings(&mut self, plan: &Plan) {
        for (route, id) in self.routes.iter_mut().zip(&self.ids) {
            route.ordering = plan.route_of(id).ordering;
        }
    }

    pub fn is_filtered(&self, log: &Log, entry: &Entry) -> bool {
        self.routes[self.partition(&log.id)].filter.is_some() && entry.is_unwanted()
    }

    pub fn partition(&self, id: &PartitionId) -> usize {
        self.ids.iter().position(|other| other == id).unwrap()
    }

    /// `passed` has the offsets and serials of the records that the start passes over.
    pub fn begin(&mut self, log: &Log, start: &Start, passed: Vec<(i64, u32)>) {
        let partition = self.partition(&log.id);
        self.accounts[partition].note_start();
        self.begin_as(Ownership {
            partition,
            topic_id: start.origin.topic,
            unsettled: Vec::new(),
            settled: passed.into_iter().collect(),
            anchors: start.committed.iter().flat_map(anchors).collect(),
            is_blurred: false,
        });
        self.note_removals(log);
    }

    pub fn seek(&mut self, partition: usize, log: &Log, to: i64) {
        self.pass_over(log, to);
        self.accounts[partition].note_seek(self.ownerships.len(), to);
        let before = log.entries.iter().filter(|entry| entry.offset < to);
        self.begin_as(Ownership {
            unsettled: Vec::new(),
            settled: before.map(|it| (it.offset, it.serial)).collect(),
            anchors: Vec::new(),
            is_blurred: false,
            ..self.ownerships[self.current[partition].unwrap()]
        });
    }

    /// An operator or a peer has dealt with everything below `end`.
    pub fn pass_over(&mut self, log: &Log, end: i64) {
        let before = log.entries.iter().filter(|entry| entry.offset < end);
        self.note_finished(log, before);
    }

    pub fn note_finished<'a>(&mut self, log: &Log, entries: impl Iterator<Item = &'a Entry>) {
        let partition = self.partition(&log.id);
        self.finished[partition].extend(entries.map(|entry| entry.serial));
    }

    /// The engine has found that the log was cut, and has begun a new ownership.
    pub fn go_back(&mut self, partition: usize, cut: i64) {
        let mut ownership = self.ownerships[self.current[partition].unwrap()].clone();
        ownership.unsettled.clear();
        ownership.settled.retain(|&offset, _| offset < cut);
        self.begin_as(ownership);
    }

    /// Call when the log may have lost records.
    pub fn note_removals(&mut self, log: &Log) {
        if let Some(current) = self.current[self.partition(&log.id)] {
            let ownership = &mut self.ownerships[current];
            let is_gone = |it: &Held| {
                log.at(it.offset)
                    .is_none_or(|entry| entry.serial != it.serial)
            };
            let is_anchor_gone = |&offset: &i64| log.was_cut || log.at(offset).is_none();
            ownership.is_blurred |= ownership.unsettled.iter().any(is_gone)
                || ownership.anchors.iter().any(is_anchor_gone);
        }
    }

    /// A record leaves the engine, for the app or the dead-letter topic. Returns its ownership.
    pub fn hold(&mut self, log: &Log, entry: Entry) -> usize {
        let current = self.current[self.partition(&log.id)].expect("P6: out after its ownership");
        self.check_not_redelivered(current, &entry);
        assert!(
            !self.is_filtered(log, &entry),
            "filter: {entry:?} got through"
        );
        let (lane, ownership) = (self.lane_of(log, &entry), &mut self.ownerships[current]);
        let held = Held {
            serial: entry.serial,
            offset: entry.offset,
            lane,
            attempts: 0,
            acked: false,
        };
        match (ownership.unsettled).binary_search_by_key(&entry.offset, |held| held.offset) {
            Ok(place) if ownership.unsettled[place].serial == entry.serial => {}
            Ok(place) => ownership.unsettled[place] = held,
            Err(place) => ownership.unsettled.insert(place, held),
        }
        self.note_removals(log);
        current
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
        let (lane, serial) = (held.lane, held.serial);
        if ownership.is_blurred {
            ownership.settled.insert(offset, serial);
            self.finished[ownership.partition].insert(serial);
        }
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

    pub fn has_finished(&self, log: &Log, entry: &Entry) -> bool {
        self.finished[self.partition(&log.id)].contains(&entry.serial)
            || self.is_filtered(log, entry)
    }

    fn lane_of(&self, log: &Log, entry: &Entry) -> i64 {
        match (self.routes[self.partition(&log.id)].ordering, entry.key) {
            (Ordering::Partition, _) => 0,
            (Ordering::Key, Some(key)) => key.into(),
            _ => -1 - entry.offset,
        }
    }

    fn begin_as(&mut self, ownership: Ownership) {
        self.current[ownership.partition] = Some(self.ownerships.len());
        self.ownerships.push(ownership);
    }

    pub fn is_current(&self, ownership: usize) -> bool {
        self.current[self.ownerships[ownership].partition] == Some(ownership)
    }
}
