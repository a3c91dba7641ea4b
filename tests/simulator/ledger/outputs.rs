//! P11: what has been written for each record, against what the broker's commit passes.

use std::collections::{BTreeMap, BTreeSet};

use pillion::engine::{Commit, Ordering};

use super::Ledger;
use crate::broker::{Log, anchors};

/// The record that an output or a dead letter was written for.
#[derive(Clone, Copy, Debug)]
pub struct Source {
    pub partition: usize,
    pub ownership: usize,
    pub offset: i64,
    pub serial: u32,
    ordering: Ordering,
    lane: i64,
}

/// One partition's account.
#[derive(Clone, Default)]
pub(super) struct Account {
    /// By serial, less those that a seek has asked for again.
    committed: BTreeMap<u32, Source>,
    /// The serials that have settled by a write that is not committed yet.
    owed: BTreeSet<u32>,
    /// Each seek's new ownership and target.
    seeks: Vec<(usize, i64)>,
    has_lost_anchor: bool,
}

impl Account {
    pub fn note_seek(&mut self, ownership: usize, to: i64) {
        self.seeks.push((ownership, to));
        self.committed.retain(|_, source| source.offset < to);
    }

    /// An ownership that begins from the broker's commit has settled nothing.
    pub fn note_start(&mut self) {
        self.owed.clear();
    }

    fn is_sought_since(&self, source: &Source) -> bool {
        (self.seeks.iter()).any(|&(by, to)| by > source.ownership && to <= source.offset)
    }
}

impl Ledger {
    /// Of a record that has left the engine and has not settled.
    pub fn source(&self, ownership: usize, offset: i64) -> Option<Source> {
        let (partition, unsettled) = {
            let it = &self.ownerships[ownership];
            (it.partition, &it.unsettled)
        };
        let held = unsettled.iter().find(|held| held.offset == offset)?;
        Some(Source {
            partition,
            ownership,
            offset,
            serial: held.serial,
            ordering: self.routes[partition].ordering,
            lane: held.lane,
        })
    }

    /// Outputs leave only for records that are ours, and that can settle once they are written.
    pub fn check_may_write(&self, sources: &[Source]) {
        for source in sources {
            assert!(
                self.is_current(source.ownership),
                "P11: {source:?} is written after its ownership"
            );
            let ownership = &self.ownerships[source.ownership];
            let is_own = |offset| {
                (sources.iter()).any(|it| (it.ownership, it.offset) == (source.ownership, offset))
            };
            let mut earlier = (ownership.unsettled.iter())
                .filter(|it| it.lane == source.lane && it.offset < source.offset);
            assert!(
                ownership.is_blurred || earlier.all(|it| it.acked || is_own(it.offset)),
                "P11: {source:?} is written out of order"
            );
        }
    }

    /// These records have settled on the strength of a write into a transaction.
    pub fn owe(&mut self, sources: &[Source]) {
        for source in sources {
            self.accounts[source.partition].owed.insert(source.serial);
        }
    }

    /// A transaction commits the writes of `sources`, and `part` in place of the log's commit.
    pub fn check_exactly_once(
        &mut self,
        log: &Log,
        (sources, part): (&[Source], Option<&Commit>),
        was_limit_assumed: bool,
    ) {
        let partition = self.partition(&log.id);
        let sources = sources.iter().filter(|it| it.partition == partition);
        if part.is_none() && sources.clone().next().is_none() {
            return;
        }
        let commits = log.commit.iter().chain(part);
        let mut anchors = commits.flat_map(|commit| anchors(&log.read(commit).progress));
        let account = &mut self.accounts[partition];
        account.has_lost_anchor |= anchors.any(|offset| log.at(offset).is_none());
        let is_excused =
            log.was_cut || log.has_lost_snapshots || account.has_lost_anchor || was_limit_assumed;
        let passed_by = |commit: Option<&Commit>| -> BTreeSet<u32> {
            let passed = commit.into_iter().flat_map(|it| log.passed_by(it));
            passed.map(|entry| entry.serial).collect()
        };
        let before = passed_by(log.commit.as_ref());
        let after = passed_by(part.or(log.commit.as_ref()));

        for source in sources {
            account.owed.remove(&source.serial);
            if is_excused || account.is_sought_since(source) {
                continue;
            }
            let is_sought = account.seeks.iter().any(|&(_, to)| to <= source.offset);
            assert!(
                account.committed.insert(source.serial, *source).is_none()
                    && (is_sought || !before.contains(&source.serial)),
                "P11: {source:?} is committed twice"
            );
            let is_later = |it: &Source| {
                (it.ordering, it.lane) == (source.ordering, source.lane)
                    && it.offset > source.offset
            };
            assert!(
                !account.committed.values().any(is_later),
                "P11: {source:?} is committed out of order"
            );
        }
        if let Some(serial) = account.owed.intersection(&after).next() {
            panic!("P11: {} passes serial {serial} without its write", log.id);
        }
        for source in account.committed.values().filter(|_| !is_excused) {
            assert!(
                after.contains(&source.serial) || log.at(source.offset).is_none(),
                "P11: {source:?} is committed, and its record is not"
            );
        }
    }
}
