//! One checker for each promise. A failure's message begins with the promise that broke.

use std::collections::BTreeSet;
use std::time::Instant;

use pillion::engine::{Commit, Refusal, Refused, Snapshot};

use super::Ledger;
use super::loan::Item;
use crate::broker::{Entry, Log, progress_of};
use crate::plan::Plan;

/// The least that a held record must be charged beyond its bytes.
const BOOKKEEPING_BYTES: usize = 128;

impl Ledger {
    /// P1: a commit passes only what has settled, and only while its ownership lasts.
    pub fn check_no_loss(&self, log: &Log, commit: &Commit) {
        let ownership = self.current[self.partition(&log.id)];
        let ownership = &self.ownerships[ownership.expect("P1: a commit after its ownership")];
        let progress = progress_of(commit);
        let end = progress
            .settled
            .last()
            .map_or(progress.offset, |range| range.end);
        let is_within = end <= log.end || log.has_lost_records;
        assert!(is_within, "P1: {progress:?} passes the end of {}", log.id);
        for entry in log.passed_by(commit) {
            let (id, offset) = (&log.id, entry.offset);
            assert!(
                ownership.may_pass(entry),
                "P1: {commit:?} passes {id}@{offset}"
            );
        }
    }

    /// P1, end to end: the calm has left no record behind.
    pub fn check_all_finished(&self, log: &Log) {
        let finished = &self.finished[self.partition(&log.id)];
        for Entry { offset, serial, .. } in &log.entries {
            assert!(
                finished.contains(serial),
                "P1: {}@{offset} never settled",
                log.id
            );
        }
    }

    /// P2: after a planned end, the broker holds all that the ownership settled or inherited.
    pub fn check_handover(&mut self, log: &Log, metadata_limit: usize) {
        let ownership = &self.ownerships[self.current[self.partition(&log.id)].unwrap()];
        if ownership.topic_id != log.topic_id {
            return;
        }
        let stored = log.stored();
        let passed = log.commit.iter().flat_map(|commit| log.passed_by(commit));
        let passed: BTreeSet<u32> = passed.map(|entry| entry.serial).collect();
        let mut is_past_gap = !ownership.unsettled.is_empty() && log.has_lost_records;
        for entry @ &Entry { offset, .. } in &log.entries {
            if !ownership.may_pass(entry) {
                is_past_gap = true;
            } else if !passed.contains(&entry.serial) {
                let was_cut = is_past_gap && log.had_no_room_for(offset, metadata_limit);
                assert!(
                    was_cut,
                    "P2: {}@{offset} settled, but not in {stored:?}",
                    log.id
                );
                self.reached.insert("metadata cut");
            }
        }
        self.reached.insert("planned handover");
    }

    /// P2: what has settled, here or before the handover, is not lent.
    pub(super) fn check_not_redelivered(&self, ownership: usize, offset: i64) {
        let is_settled = self.ownerships[ownership].settled.contains_key(&offset);
        assert!(
            !is_settled,
            "P2: offset {offset} was lent after it had settled"
        );
    }

    /// P5: a batch takes a lane that no other holds, from its front and in order.
    pub(super) fn check_order(&self, batch: &[Item], item: Item, max_per_lane: usize) {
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
    pub fn check_first_in_lane(&mut self, ownership: usize, offset: i64) {
        let ownership = &mut self.ownerships[ownership];
        let lane = ownership.held(offset).map(|held| held.lane);
        let first = lane.and_then(|lane| ownership.lane(lane).next());
        assert_eq!(Some(offset), first, "P5: settling out of order");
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

    /// The engine holds and has on lease just what the ledger says: the last event did no more and
    /// no less than `promise` allows.
    pub fn check_state(&self, promise: &str, snapshot: &Snapshot) {
        assert_eq!(
            snapshot.partitions.len(),
            self.current.iter().flatten().count()
        );
        for partition in &snapshot.partitions {
            let ownership = self.current[self.partition(&partition.id)].unwrap();
            let unsettled = &self.ownerships[ownership].unsettled;
            let leased = self.on_lease().filter(|item| item.ownership == ownership);
            let oldest = partition.oldest.as_ref().map(|oldest| oldest.offset);
            assert_eq!(
                (partition.held, partition.leased, oldest),
                (
                    unsettled.len(),
                    leased.count(),
                    unsettled.first().map(|held| held.offset)
                ),
                "{promise}: held, leased and oldest of {}",
                partition.id
            );
        }
    }

    /// P8: what is held is counted, and passes the buffer by no more than the one record that crossed.
    pub fn check_memory(&self, plan: &Plan, snapshot: &Snapshot) {
        let held = self
            .current
            .iter()
            .flatten()
            .flat_map(|&o| &self.ownerships[o].unsettled);
        let bytes: usize = held.map(|held| held.bytes + BOOKKEEPING_BYTES).sum();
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
        let log = &logs[self.ownerships[record.0].partition];
        let is_stored = self.is_stored(logs, record) || log.has_lost_records;
        assert!(is_stored, "watch: {record:?} is not stored");
    }

    pub fn is_stored(&self, logs: &[Log], (ownership, offset): (usize, i64)) -> bool {
        let stored = logs[self.ownerships[ownership].partition].stored();
        stored.is_some_and(|stored| stored.covers(offset))
    }

    /// The timer was told of every lease that ends before `now`.
    pub fn check_none_overdue(&self, now: Instant) {
        for &loan in &self.open_loans {
            let is_overdue = self.loans[loan].deadline < now && self.holding(loan).next().is_some();
            assert!(!is_overdue, "wake-up: loan {loan} has outlived its lease");
        }
    }

    fn on_lease(&self) -> impl Iterator<Item = &Item> {
        self.open_loans.iter().flat_map(|&loan| self.holding(loan))
    }
}
