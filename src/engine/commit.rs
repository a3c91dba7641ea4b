//! What to commit, the one commit in flight, and who waits for it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::buffer::{Buffer, Ownership};
use super::lease::Outcome;
use super::metadata::{self, Progress};
use super::partition::Partition;
use super::{Engine, Reason, Receipt};
use crate::record::PartitionId;

/// In a rollout the first try often fails and the next passes, so retries start soon.
const RETRY_MIN_DELAY: Duration = Duration::from_millis(50);
const RETRY_MAX_DELAY: Duration = Duration::from_secs(1);
/// A commit is written again this often, as the Java client's is. Under KIP-848 the broker counts
/// its expiry from then, and a commit that passes shows that the group still has this member.
pub(super) const RENEWAL_PERIOD: Duration = Duration::from_secs(5);

/// One partition's part of a commit.
#[derive(Clone, Debug)]
pub struct Commit {
    pub partition: PartitionId,
    pub offset: i64,
    /// Covers the acks in the metadata too.
    pub leader_epoch: Option<i32>,
    pub metadata: String,
    /// The broker holds the same already.
    pub is_renewal: bool,
}

#[derive(Clone, Debug)]
pub enum CommitError {
    /// The broker's `offset.metadata.max.bytes` is lower than we assumed.
    MetadataTooLarge,
    /// The broker refused a topic. librdkafka does not say which.
    Topic(Reason),
    /// The commit met a rebalance. Its retry will pass, or the partitions will go.
    Rebalance(Reason),
    Other(Reason),
}

/// Why a watch ended without its records being stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NotStored {
    OwnershipEnded,
    CommitFailed(Reason),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WatchId(u64);

pub(super) struct Commits {
    in_flight: Vec<InFlight>,
    /// The topics of the commit in flight.
    topics: BTreeSet<Arc<str>>,
    sent_at: Instant,
    retry: Retry,
    /// Topics that were in a commit of which some topic was refused. Each is committed alone until
    /// that passes, so that one topic's trouble fails no other.
    suspects: BTreeMap<Arc<str>, Retry>,
    next_watch: u64,
    watches: BTreeMap<WatchId, Watch>,
}

struct InFlight {
    ownership: Ownership,
    progress: Progress,
    metadata_len: usize,
    /// `None` for a renewal.
    dirty_since: Option<Instant>,
}

/// The failures since a commit last passed.
struct Retry {
    at: Instant,
    failures: u32,
    error: Option<Reason>,
}

impl Retry {
    fn new(now: Instant) -> Self {
        Self {
            at: now,
            failures: 0,
            error: None,
        }
    }

    fn back_off(&mut self, now: Instant, error: Reason) {
        let delay = RETRY_MIN_DELAY * (1 << self.failures.min(8));
        self.at = now + delay.min(RETRY_MAX_DELAY);
        self.failures = self.failures.saturating_add(1);
        self.error = Some(error);
    }
}

enum Watch {
    /// The offsets that the stored commit point has not passed yet.
    Waiting(Vec<(Ownership, i64)>),
    Ended(Result<(), NotStored>),
}

impl Commits {
    pub fn new(now: Instant) -> Self {
        Self {
            in_flight: Vec::new(),
            topics: BTreeSet::new(),
            sent_at: now,
            retry: Retry::new(now),
            suspects: BTreeMap::new(),
            next_watch: 0,
            watches: BTreeMap::new(),
        }
    }

    /// When the partition's oldest change that the broker does not hold was made.
    pub fn uncommitted_since(&self, partition: &Partition) -> Option<Instant> {
        let sent = self
            .in_flight
            .iter()
            .find(|sent| sent.ownership == partition.ownership);
        sent.and_then(|sent| sent.dirty_since)
            .or(partition.dirty_since)
    }

    pub fn last_error(&self) -> Option<Reason> {
        let mut retries = [&self.retry].into_iter().chain(self.suspects.values());
        retries.find_map(|retry| retry.error.clone())
    }

    fn fail_watches(&mut self, failed: &[Ownership], reason: &Reason, buffer: &mut Buffer) {
        for watch in self.watches.values_mut() {
            if let Watch::Waiting(offsets) = watch
                && offsets.iter().any(|(owner, _)| failed.contains(owner))
            {
                *watch = Watch::Ended(Err(NotStored::CommitFailed(reason.clone())));
                buffer.wakeups.watchers = true;
            }
        }
    }
}

impl Partition {
    fn is_renewal_due(&self, by: Instant) -> bool {
        self.renew_at <= by && self.position.is_some()
    }
}

impl Engine {
    /// The commit that is due, if any. It must be followed by [`Engine::handle_commit`].
    pub fn poll_commit(&mut self, now: Instant) -> Option<Vec<Commit>> {
        let (commits, buffer) = (&mut self.commits, &self.buffer);
        if !commits.in_flight.is_empty() || now < commits.retry.at {
            return None;
        }
        let partitions = || buffer.partitions.iter().map(|(_, partition)| partition);
        let has_work = |p: &Partition| p.dirty_since.is_some() || p.is_renewal_due(now);
        (commits.suspects).retain(|topic, _| partitions().any(|p| p.id.topic == *topic));
        let suspect = commits.suspects.iter().find(|&(topic, retry)| {
            now >= retry.at && partitions().any(|p| p.id.topic == *topic && has_work(p))
        });
        if let Some(topic) = suspect.map(|(topic, _)| topic.clone()) {
            return self.gather_commit(now, Some(&topic));
        }
        let is_due = now >= commits.sent_at + buffer.settings.commit_interval
            || commits.retry.failures > 0
            || (commits.watches.values()).any(|watch| matches!(watch, Watch::Waiting(_)))
            || partitions().any(|p| p.is_renewal_due(now) || (p.draining && has_work(p)));
        let parts = is_due.then(|| self.gather_commit(now, None))??;
        self.commits.sent_at = now;
        Some(parts)
    }

    /// What has changed or needs renewing, of one suspect or of all the topics that are not.
    fn gather_commit(&mut self, now: Instant, suspect: Option<&str>) -> Option<Vec<Commit>> {
        let (commits, buffer) = (&mut self.commits, &mut self.buffer);
        let is_included = |partition: &Partition| match suspect {
            Some(topic) => *partition.id.topic == *topic,
            None => !commits.suspects.contains_key(&partition.id.topic),
        };
        // Those nearly due go along, so that quiet partitions come to share one commit.
        let mut partitions = buffer.partitions.iter();
        let renew_by = match partitions.any(|(_, p)| is_included(p) && p.is_renewal_due(now)) {
            true => now + RENEWAL_PERIOD / 2,
            false => now,
        };
        // After a failure the broker may hold the commit that failed.
        let is_stored_sure = suspect.is_none() && commits.retry.failures == 0;
        let mut parts = Vec::new();
        for &index in buffer.owned.values() {
            let partition = &mut buffer.partitions[index as usize];
            let is_renewed = partition.is_renewal_due(renew_by);
            if !is_included(partition) || !(is_renewed || partition.dirty_since.is_some()) {
                continue;
            }
            let dirty_since = partition.dirty_since.take();
            let partition = &buffer.partitions[index as usize];
            let mut progress = buffer
                .progress(partition)
                .expect("only reading makes it dirty");
            let metadata =
                metadata::encode(partition.topic_id, &mut progress, buffer.metadata_limit);
            if let Some(stored) = &partition.stored {
                // Going back would redeliver to the next owner what we have said is stored.
                assert!(
                    progress.offset >= stored.offset,
                    "{}: the commit point went back",
                    partition.id
                );
                if *stored == progress && is_stored_sure && !is_renewed {
                    continue;
                }
            }
            commits.in_flight.push(InFlight {
                ownership: partition.ownership,
                progress: progress.clone(),
                metadata_len: metadata.len(),
                dirty_since,
            });
            parts.push(Commit {
                partition: partition.id.clone(),
                offset: progress.offset,
                leader_epoch: partition.leader_epoch,
                metadata,
                is_renewal: dirty_since.is_none(),
            });
        }
        commits.topics = (parts.iter().map(|part| part.partition.topic.clone())).collect();
        (!parts.is_empty()).then_some(parts)
    }

    /// The result of the commit in flight. An error leaves the outcome unknown for every partition.
    pub fn handle_commit(&mut self, now: Instant, result: Result<(), CommitError>) {
        let (commits, buffer) = (&mut self.commits, &mut self.buffer);
        let longest = commits
            .in_flight
            .iter()
            .map(|sent| sent.metadata_len)
            .max()
            .unwrap_or(0);
        let mut failed = Vec::new();
        for sent in commits.in_flight.drain(..) {
            match buffer.owner(sent.ownership) {
                Some(partition) if result.is_ok() => {
                    partition.stored = Some(sent.progress);
                    partition.renew_at = now + RENEWAL_PERIOD;
                }
                Some(partition) => {
                    // If it was stored after all, the ranges that it had no room for are gone.
                    if let Some(stored) = &mut partition.stored {
                        stored
                            .settled
                            .retain(|range| sent.progress.covers(range.end - 1));
                    }
                    partition.dirty_since = sent.dirty_since.or(partition.dirty_since);
                    failed.push(sent.ownership);
                }
                None => {}
            }
        }
        let topics = std::mem::take(&mut commits.topics);
        match result {
            Ok(()) => {
                commits.retry = Retry::new(now);
                (commits.suspects).retain(|topic, _| !topics.contains(topic));
            }
            Err(CommitError::MetadataTooLarge) => {
                buffer.metadata_limit = longest * 3 / 4;
                commits.retry.failures += 1;
            }
            Err(CommitError::Topic(reason)) => {
                let is_alone = topics.len() == 1;
                for topic in topics {
                    let retry = commits.suspects.entry(topic).or_insert(Retry::new(now));
                    if is_alone {
                        retry.back_off(now, reason.clone());
                        commits.fail_watches(&failed, &reason, buffer);
                    }
                }
            }
            Err(CommitError::Rebalance(reason)) => commits.retry.back_off(now, reason),
            Err(CommitError::Other(reason)) => {
                commits.fail_watches(&failed, &reason, buffer);
                commits.retry.back_off(now, reason);
            }
        }
        self.review_watches();
    }

    /// Makes every commit due for renewal now.
    pub fn renew_commits(&mut self, now: Instant) {
        for (_, partition) in &mut self.buffer.partitions {
            partition.renew_at = now;
        }
    }

    pub fn is_renewal_due(&self, now: Instant) -> bool {
        let mut partitions = self.buffer.partitions.iter();
        partitions.any(|(_, partition)| partition.is_renewal_due(now))
    }

    /// The client that sent the commit in flight is gone, and every ownership with it.
    pub fn forget_commit(&mut self) {
        self.commits.in_flight.clear();
    }

    /// Whether the broker holds everything that these partitions have settled.
    pub fn is_committed(&self, ids: &[PartitionId]) -> bool {
        let mut partitions = ids.iter().filter_map(|id| self.buffer.partition(id));
        partitions.all(|partition| self.commits.uncommitted_since(partition).is_none())
    }

    /// Acks the receipts and, if none is refused, watches for the broker to store their records.
    pub fn handle_ack_and_watch(
        &mut self,
        now: Instant,
        receipts: &[Receipt],
    ) -> Result<WatchId, super::Refused> {
        let mut offsets = Vec::new();
        let mut seen = foldhash::HashSet::default();
        for &receipt in receipts.iter().filter(|&&receipt| seen.insert(receipt)) {
            if let Ok((lease, named)) = self.leases.find(receipt) {
                lease.keep_longer = true;
                let acked = (lease.deliveries[named].iter())
                    .filter(|d| d.outcome == Outcome::Acked || d.outcome.is_unanswered());
                offsets.extend(acked.map(|d| (d.ticket.ownership, d.ticket.offset)));
            }
        }
        let refused = self.handle_answer(now, receipts, &super::Answer::Ack);
        if refused.is_empty() {
            Ok(self.watch(offsets))
        } else {
            Err(refused)
        }
    }

    /// How the watch ended, if it has.
    pub fn poll_watch(&self, id: WatchId) -> Option<Result<(), NotStored>> {
        match self.commits.watches.get(&id)? {
            Watch::Waiting(_) => None,
            Watch::Ended(outcome) => Some(outcome.clone()),
        }
    }

    /// Every watch must be cancelled in the end, whether or not it has ended.
    pub fn cancel_watch(&mut self, id: WatchId) {
        self.commits.watches.remove(&id);
    }

    pub(super) fn watch(&mut self, offsets: Vec<(Ownership, i64)>) -> WatchId {
        let id = WatchId(self.commits.next_watch);
        self.commits.next_watch += 1;
        let mut watch = Watch::Waiting(offsets);
        self.buffer.review(&mut watch);
        self.commits.watches.insert(id, watch);
        self.buffer.wakeups.member = true;
        id
    }

    pub(super) fn review_watches(&mut self) {
        self.commits
            .watches
            .values_mut()
            .for_each(|watch| self.buffer.review(watch));
    }
}

impl Buffer {
    pub fn commit_point(&self, partition: &Partition) -> Option<i64> {
        self.slots
            .get(partition.head as usize)
            .map(|slot| slot.offset)
            .or(partition.position)
    }

    /// The commit point and the settled ranges: the gaps between unsettled neighbours, then those
    /// inherited and not yet reached.
    fn progress(&self, partition: &Partition) -> Option<Progress> {
        let position = partition.position?;
        let mut progress = Progress::at(self.commit_point(partition)?);
        let before_gaps = self
            .unsettled(partition)
            .filter(|(_, slot)| slot.settled_after);
        for (_, slot) in before_gaps.take(partition.ranges) {
            let next = self.slots.get(slot.next as usize);
            progress.push(slot.offset + 1..next.map_or(position, |next| next.offset));
        }
        for range in partition
            .inherited
            .iter()
            .filter(|range| range.end > position)
        {
            progress.push(range.start.max(position)..range.end);
        }
        Some(progress)
    }

    fn review(&mut self, watch: &mut Watch) {
        let Watch::Waiting(offsets) = watch else {
            return;
        };
        let (mut ended, mut all_stored) = (false, true);
        offsets.retain(|&(ownership, offset)| {
            let partition = self.owner(ownership);
            ended |= partition.is_none();
            let stored = partition.and_then(|partition| partition.stored.as_ref());
            all_stored &= stored.is_some_and(|stored| stored.covers(offset));
            // One held only by the metadata may yet be cut from it while the rest are awaited.
            stored.is_none_or(|stored| stored.offset <= offset)
        });
        if ended || all_stored {
            *watch = Watch::Ended(if ended {
                Err(NotStored::OwnershipEnded)
            } else {
                Ok(())
            });
            self.wakeups.watchers = true;
        }
    }
}
