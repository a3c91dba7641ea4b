//! One checker for each promise. A failure's message begins with the promise that broke.

use std::collections::BTreeSet;
use std::time::Instant;

use pillion::engine::{Commit, Refusal, Refused, Snapshot};

use super::Ledger;
use super::loan::{Item, Name, State};
use crate::broker::{Entry, Log, anchors, metadata_of};
use crate::plan::Plan;

/// The least that a held record must be charged beyond its bytes.
const BOOKKEEPING_BYTES: usize = 128;

impl Ledger {
    /// P1: a commit passes only what has settled, and only while its ownership lasts.
    pub fn check_no_loss(&self, log: &Log, commit: &Commit) {
        let ownership = self.current[self.partition(&log.id)];
        let ownership = &self.ownerships[ownership.expect("P1: a commit after its ownership")];
        let progress = log.read(commit).progress;
        let is_within = progress.end() <= log.end || log.has_lost_records;
        assert!(is_within, "P1: {progress:?} passes the end of {}", log.id);
        for entry in log.passed_by(commit) {
            let (id, offset) = (&log.id, entry.offset);
            assert!(
                ownership.may_pass(entry) || self.is_filtered(log, entry),
                "P1: {progress:?} passes {id}@{offset}"
            );
        }
    }

    /// P1, end to end: the calm has left no record behind.
    pub fn check_all_finished(&self, log: &Log) {
        for entry @ Entry { offset, .. } in &log.entries {
            assert!(
                self.has_finished(log, entry),
                "P1: {}@{offset} never settled",
                log.id
            );
        }
    }

    /// P2: after a planned end, the broker holds all that the ownership settled or inherited.
    pub fn check_handover(&mut self, log: &Log) {
        let ownership = &self.ownerships[self.current[self.partition(&log.id)].unwrap()];
        let stored = log.commit.as_ref().map(|commit| log.read(commit).progress);
        let is_anchor_gone = (stored.iter().flat_map(anchors)).any(|it| log.at(it).is_none());
        let has_lost_snapshot = log.has_lost_snapshots
            && log
                .commit
                .as_ref()
                .is_some_and(|it| metadata_of(it).pointer.is_some());
        if ownership.topic_id != log.topic_id
            || ownership.is_blurred
            || is_anchor_gone
            || has_lost_snapshot
        {
            return;
        }
        let passed = log.commit.iter().flat_map(|commit| log.passed_by(commit));
        let passed: BTreeSet<u32> = passed.map(|entry| entry.serial).collect();
        let epoch = log.commit.as_ref().and_then(|commit| commit.leader_epoch);
        // A run may cover a record that the filter passes over, as the next owner's will again.
        let wanted = log
            .entries
            .iter()
            .filter(|entry| !self.is_filtered(log, entry));
        for entry in wanted.filter(|entry| ownership.may_pass(entry)) {
            // The second reader can meet a cut before the first has found where it is.
            let is_past_cut = log.was_cut && Some(entry.epoch) > epoch;
            let (id, offset) = (&log.id, entry.offset);
            assert!(
                passed.contains(&entry.serial) || is_past_cut,
                "P2: {id}@{offset} settled, but not in {stored:?}"
            );
        }
        self.reached.insert("planned handover");
    }

    /// P2: what has settled, here or before the handover, is not lent.
    pub(super) fn check_not_redelivered(&self, ownership: usize, entry: &Entry) {
        let (ownership, offset) = (&self.ownerships[ownership], entry.offset);
        assert!(
            !ownership.may_pass(entry) || ownership.is_blurred,
            "P2: offset {offset} was lent after it had settled"
        );
    }

    /// P5: every earlier record of the lane has settled, or is in the batch.
    fn check_none_skipped(&self, log: &Log, batch: &[Item], item: Item) {
        let ownership = &self.ownerships[item.ownership];
        let earlier = log.entries.iter().take_while(|it| it.offset < item.offset);
        let earlier = earlier.filter(|entry| !self.is_filtered(log, entry));
        for entry in earlier.filter(|entry| self.lane_of(log, entry) == item.lane && !log.was_cut) {
            let is_it = |it: &Item| (it.ownership, it.offset) == (item.ownership, entry.offset);
            assert!(
                ownership.may_pass(entry) || batch.iter().any(is_it),
                "P5: offset {} came before {} of {}",
                item.offset,
                entry.offset,
                log.id
            );
        }
    }

    /// P10: whether every record has settled, apart from those of the stuck keys.
    pub fn have_other_keys_gone_on(&self, log: &Log, stuck_keys: u8) -> bool {
        let is_stuck = |entry: &Entry| entry.key.is_some_and(|key| key < stuck_keys);
        (log.entries.iter()).all(|entry| is_stuck(entry) || self.has_finished(log, entry))
    }

    /// P5: a batch takes a lane that no other holds, from its front and in order.
    pub(super) fn check_order(&self, log: &Log, batch: &[Item], item: Item, max_per_lane: usize) {
        self.check_none_skipped(log, batch, item);
        if self.ownerships[item.ownership].is_blurred {
            return;
        }
        let Item {
            ownership,
            lane,
            offset,
            ..
        } = item;
        let is_same_lane = |other: &&Item| (other.ownership, other.lane) == (ownership, lane);
        let holder = self.on_lease().find(is_same_lane);
        assert!(
            holder.is_none(),
            "P5: the lane of offset {offset} is on lease twice"
        );
        let place = batch.iter().filter(is_same_lane).count();
        let due = self.ownerships[ownership].lane(lane).nth(place);
        assert_eq!(Some(offset), due, "P5: lent out of order");
        assert!(
            place < max_per_lane,
            "P5: a run is longer than max_per_lane"
        );
    }

    /// P5: only a lane's first record may be dead-lettered or skipped.
    pub fn check_first_in_lane(&self, log: &Log, ownership: usize, entry: &Entry) {
        let (offset, lane, state) = (entry.offset, self.lane_of(log, entry), State::Open);
        self.check_none_skipped(
            log,
            &[],
            Item {
                ownership,
                offset,
                lane,
                state,
            },
        );
        let ownership = &self.ownerships[ownership];
        let is_first = ownership.lane(lane).next() == Some(offset);
        assert!(
            is_first || ownership.is_blurred,
            "P5: settling out of order"
        );
    }

    /// Whether the ledger can tell how these receipts should be answered.
    pub fn is_sure_of(&self, name: Name) -> bool {
        let mut items = self.loans[name.loan].items.iter();
        !items.any(|item| self.ownerships[item.ownership].is_blurred)
    }

    /// P6 where a receipt is stale, and otherwise P5: exactly the right receipts are refused.
    /// Returns the promise that the request puts to the test.
    pub fn check_refusals(&mut self, expected: &Refused, refused: &Refused) -> &'static str {
        let is_stale = expected
            .iter()
            .any(|&(_, refusal)| refusal == Refusal::Stale);
        let promise = if is_stale { "P6" } else { "P5" };
        let agrees =
            expected.len() == refused.len() && expected.iter().all(|r| refused.contains(r));
        assert!(
            agrees,
            "{promise}: refused {refused:?} in place of {expected:?}"
        );
        self.reached
            .extend(refused.iter().map(|(_, refusal)| refusal.name()));
        promise
    }

    /// The engine has on lease just what the ledger says: the last event did no more and no less
    /// than `promise` allows.
    pub fn check_state(&self, promise: &str, snapshot: &Snapshot) {
        assert_eq!(
            snapshot.partitions.len(),
            self.current.iter().flatten().count()
        );
        for partition in &snapshot.partitions {
            let ownership = self.current[self.partition(&partition.id)].unwrap();
            let leased = self.on_lease().filter(|item| item.ownership == ownership);
            assert_eq!(
                partition.leased,
                leased.count(),
                "{promise}: on lease of {}",
                partition.id
            );
        }
    }

    /// P8: the records that the engine still has are counted, and pass the buffer by no more than
    /// the one that crossed.
    pub fn check_memory(
        &self,
        plan: &Plan,
        snapshot: &Snapshot,
        sizes: impl Iterator<Item = usize>,
    ) {
        let bytes: usize = sizes.map(|size| size + BOOKKEEPING_BYTES).sum();
        assert!(
            snapshot.buffer_bytes >= bytes,
            "P8: {bytes} bytes are not all counted"
        );
        let allowance = plan.largest_value + 2 * BOOKKEEPING_BYTES;
        let limit = plan.settings.buffer_bytes + allowance;
        assert!(bytes <= limit, "P8: {bytes} bytes are held, over {limit}");
    }

    /// A watch that says stored is stored.
    pub fn check_stored(&self, logs: &[Log], record: (usize, i64)) {
        let (ownership, log) = (
            &self.ownerships[record.0],
            &logs[self.ownerships[record.0].partition],
        );
        let stored = log.commit.as_ref().map(|commit| log.read(commit).progress);
        let is_anchor_gone = (stored.iter().flat_map(anchors)).any(|it| log.at(it).is_none());
        let is_excused =
            log.was_cut || log.has_lost_snapshots || ownership.is_blurred || is_anchor_gone;
        assert!(
            self.is_stored(logs, record) || is_excused,
            "watch: {record:?} is not stored"
        );
    }

    pub fn is_stored(&self, logs: &[Log], (ownership, offset): (usize, i64)) -> bool {
        let log = &logs[self.ownerships[ownership].partition];
        let mut passed = log.commit.iter().flat_map(|commit| log.passed_by(commit));
        log.at(offset).is_none() || passed.any(|entry| entry.offset == offset)
    }

    /// The timer was told of every lease that ends before `now`.
    pub fn check_none_overdue(&self, now: Instant) {
        for &loan in &self.open_loans {
            let is_overdue = self.loans[loan].deadline < now
                && self.holding(loan).any(|it| it.state == State::Open);
            assert!(!is_overdue, "wake-up: loan {loan} has outlived its lease");
        }
    }

    pub(super) fn on_lease(&self) -> impl Iterator<Item = &Item> {
        self.open_loans.iter().flat_map(|&loan| self.holding(loan))
    }
}
