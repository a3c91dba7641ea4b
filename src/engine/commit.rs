//! What to commit, the one commit in flight, and who waits for it.

use std::collections::BTreeMap;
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

/// One partition's part of a commit.
#[derive(Clone, Debug)]
pub struct Commit {
    pub partition: PartitionId,
    pub offset: i64,
    pub metadata: String,
}

#[derive(Clone, Debug)]
pub enum CommitError {
    /// The broker's `offset.metadata.max.bytes` is lower than we assumed.
    MetadataTooLarge,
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
    sent_at: Instant,
    retry_at: Instant,
    failures: u32,
    pub last_error: Option<Reason>,
    next_watch: u64,
    watches: BTreeMap<WatchId, Watch>,
}

struct InFlight {
    ownership: Ownership,
    progress: Progress,
    metadata_len: usize,
    dirty_since: Instant,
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
            sent_at: now,
            retry_at: now,
            failures: 0,
            last_error: None,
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
        sent.map(|sent| sent.dirty_since).or(partition.dirty_since)
    }
}

impl Engine {
    /// The commit that is due, if any. It must be followed by [`Engine::handle_commit`].
    pub fn poll_commit(&mut self, now: Instant) -> Option<Vec<Commit>> {
        let (commits, buffer) = (&mut self.commits, &mut self.buffer);
        if !commits.in_flight.is_empty() || now < commits.retry_at {
            return None;
        }
        let is_due = now >= commits.sent_at + buffer.settings.commit_interval
            || commits.failures > 0
            || commits
                .watches
                .values()
                .any(|watch| matches!(watch, Watch::Waiting(_)))
            || buffer
                .partitions
                .iter()
                .any(|(_, p)| p.draining && p.dirty_since.is_some());
        if !is_due {
            return None;
        }
        let mut parts = Vec::new();
        for &index in buffer.owned.values() {
            let Some(dirty_since) = buffer.partitions[index as usize].dirty_since.take() else {
                continue;
            };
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
                // After a failure the broker may hold the commit that failed.
                if *stored == progress && commits.failures == 0 {
                    continue;
                }
            }
            let (ownership, metadata_len) = (partition.ownership, metadata.len());
            parts.push(Commit {
                partition: partition.id.clone(),
                offset: progress.offset,
                metadata,
            });
            commits.in_flight.push(InFlight {
                ownership,
                progress,
                metadata_len,
                dirty_since,
            });
        }
        if parts.is_empty() {
            return None;
        }
        commits.sent_at = now;
        Some(parts)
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
                Some(partition) if result.is_ok() => partition.stored = Some(sent.progress),
                Some(partition) => {
                    // If it was stored after all, the ranges that it had no room for are gone.
                    if let Some(stored) = &mut partition.stored {
                        stored
                            .settled
                            .retain(|range| sent.progress.covers(range.end - 1));
                    }
                    partition.dirty_since = Some(sent.dirty_since);
                    failed.push(sent.ownership);
                }
                None => {}
            }
        }
        match result {
            Ok(()) => (commits.failures, commits.last_error) = (0, None),
            Err(CommitError::MetadataTooLarge) => {
                buffer.metadata_limit = longest * 3 / 4;
                commits.failures += 1;
            }
            Err(CommitError::Other(reason)) => {
                let delay = RETRY_MIN_DELAY * (1 << commits.failures.min(8));
                commits.retry_at = now + delay.min(RETRY_MAX_DELAY);
                commits.failures = commits.failures.saturating_add(1);
                for watch in commits.watches.values_mut() {
                    if let Watch::Waiting(offsets) = watch
                        && offsets
                            .iter()
                            .any(|(ownership, _)| failed.contains(ownership))
                    {
                        *watch = Watch::Ended(Err(NotStored::CommitFailed(reason.clone())));
                        buffer.wakeups.watchers = true;
                    }
                }
                commits.last_error = Some(reason);
            }
        }
        self.review_watches();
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
        self.buffer.wakeups.kafka = true;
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
