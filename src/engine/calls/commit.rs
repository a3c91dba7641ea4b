//! The member's commits, the snapshots that they point at, and who waits for them.

use std::time::Instant;

use super::{Answer, Engine};
use crate::engine::commits::{
    Commit, CommitError, NotStored, OverflowId, OverflowWrite, WatchId, Watched,
};
use crate::engine::ids::Reason;
use crate::engine::schedule::{Receipt, Refused};
use crate::engine::transaction::Stage;
use crate::record::PartitionId;

impl Engine {
    /// The commit that is due, if any. It must be followed by [`Engine::handle_commit`].
    pub fn poll_commit(&mut self, now: Instant) -> Option<Vec<Commit>> {
        let (partitions, watches) = (&mut self.partitions, &mut self.watches);
        let needs = self.transaction.needs(partitions)?;
        let wary = partitions.iter().filter(|it| it.deaths.is_wary()).count();
        let parts = self
            .commits
            .poll(now, partitions, &self.rules, (watches, needs));
        if parts.is_some() {
            self.transaction.set_stage(Stage::Committing);
        }
        self.wakeups.watchers |= watches.review(partitions);
        self.wakeups.overflow |= self.commits.has_overflow_write();
        if wary > partitions.iter().filter(|it| it.deaths.is_wary()).count() {
            self.sync_all(now);
        }
        parts
    }

    /// The result of the commit in flight. Outside a transaction, one that fails may have been stored
    /// for any of its partitions.
    pub fn handle_commit(&mut self, now: Instant, result: Result<(), CommitError>) {
        self.end_transaction(&result);
        if let Some((failed, reason)) = self.commits.handle(now, result, &mut self.partitions) {
            self.wakeups.watchers |= self.watches.fail(&failed, &reason);
        }
        self.wakeups.watchers |= self.watches.review(&self.partitions);
        self.follow_room(now);
    }

    /// The next write to the overflow topic. It must be followed by [`Engine::handle_overflow`].
    pub fn poll_overflow(&mut self) -> Option<OverflowWrite> {
        self.commits.poll_overflow()
    }

    /// `Ok` has the partition and offset of each part.
    pub fn handle_overflow(
        &mut self,
        now: Instant,
        id: OverflowId,
        written: Result<Vec<(i32, i64)>, Reason>,
    ) {
        (self.commits).handle_overflow(now, id, written, &mut self.partitions);
        self.wakeups.member = true;
        self.follow_room(now);
    }

    /// Makes every commit due for renewal now.
    pub fn renew_commits(&mut self, now: Instant) {
        (self.partitions.iter_mut()).for_each(|partition| partition.checkpoint.renew(now));
    }

    pub fn is_renewal_due(&self, now: Instant) -> bool {
        (self.partitions.iter()).any(|partition| partition.is_renewal_due(now, false))
    }

    /// The client that sent the commit in flight is gone, and every ownership with it.
    pub fn forget_commit(&mut self, now: Instant) {
        self.forget_transaction(now);
        self.commits.forget();
    }

    /// Whether the broker holds everything that these partitions have settled.
    pub fn is_committed(&self, ids: &[PartitionId]) -> bool {
        let mut partitions = ids.iter().filter_map(|id| self.partitions.get(id));
        partitions.all(|partition| partition.checkpoint.uncommitted_since().is_none())
    }

    /// Acks the receipts and, if none is refused, watches for the broker to store their records.
    pub fn handle_ack_and_watch(
        &mut self,
        now: Instant,
        receipts: &[Receipt],
    ) -> Result<WatchId, Refused> {
        let mut watched: Vec<Watched> = Vec::new();
        let mut seen = foldhash::HashSet::default();
        for &receipt in receipts.iter().filter(|&&receipt| seen.insert(receipt)) {
            if let Ok((lease, named)) = self.leases.find(receipt) {
                lease.keep_longer = true;
                let acked = (lease.deliveries[named].iter())
                    .filter(|it| it.outcome.is_acked() || it.outcome.is_unanswered());
                watched.extend(acked.map(|delivery| Watched::from(delivery.ticket)));
            }
        }
        let refused = self.handle_answer(now, receipts, &Answer::Ack);
        match refused.is_empty() {
            true => Ok(self.watch(watched)),
            false => Err(refused),
        }
    }

    /// How the watch ended, if it has.
    pub fn poll_watch(&self, id: WatchId) -> Option<Result<(), NotStored>> {
        self.watches.outcome(id)
    }

    /// Every watch must be cancelled in the end, whether or not it has ended.
    pub fn cancel_watch(&mut self, id: WatchId) {
        self.watches.cancel(id);
    }

    pub(super) fn watch(&mut self, watched: impl IntoIterator<Item = Watched>) -> WatchId {
        let id = self.watches.open(watched, &self.partitions);
        self.wakeups.watchers |= self.watches.review(&self.partitions);
        self.wakeups.member = true;
        id
    }

    fn follow_room(&mut self, now: Instant) {
        self.rules.room = self.commits.room();
        self.sync_all(now);
    }
}
