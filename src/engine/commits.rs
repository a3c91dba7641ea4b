//! What to commit and when, and the one commit in flight.

mod overflow;
mod watches;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::overflow::Overflow;
pub use self::overflow::{OverflowId, OverflowWrite};
pub use self::watches::{NotStored, WatchId};
pub(super) use self::watches::{Skip, Watched, Watches};
use super::ids::{Ownership, Reason};
use super::partition::{Draft, LONG_DELAY, Partition, Partitions, Rules};
use super::progress::metadata::{self, Kept, Metadata, Owner};
use super::progress::{Progress, Room};
use super::settings::Settings;
use crate::plumbing::Backoff;
use crate::record::PartitionId;

/// In a rollout the first try often fails and the next passes, so retries start soon.
const RETRIES: Backoff = Backoff::millis(50, 1_000);
/// Metadata shorter than this may not hold a pointer to a snapshot.
const POINTER_CHARACTERS: usize = 220;

/// One partition's part of a commit.
#[derive(Clone, Debug)]
pub struct Commit {
    pub partition: PartitionId,
    pub offset: i64,
    /// Covers what the metadata says too.
    pub leader_epoch: Option<i32>,
    pub metadata: String,
    /// It has no progress that the broker does not hold already.
    pub is_renewal: bool,
    /// It had no room for all its notes, and some record has a long delay to lose.
    pub may_lose_delays: bool,
}

#[derive(Clone, Debug)]
pub enum CommitError {
    /// The broker's `offset.metadata.max.bytes` is lower than we assumed.
    MetadataTooLarge,
    /// The broker refused a topic. librdkafka does not say which.
    Topic(Reason),
    /// The commit met a rebalance. Its retry will pass, or the partitions will go.
    Rebalance(Reason),
    /// The transaction may have committed, or may yet.
    Unknown(Reason),
    Other(Reason),
}

/// What a transaction's commit must record of a partition: a draft this new, as far as `end`.
pub(super) struct Need {
    pub ownership: Ownership,
    pub version: u64,
    pub end: i64,
}

/// Who waits for the next commit.
type Waiting<'a> = (&'a mut Watches, &'a [Need]);

pub(super) struct Commits {
    interval: Duration,
    /// The most characters of metadata that the broker is believed to take.
    limit: usize,
    /// It has taken that many. Until then commits are padded to the limit, to find out before
    /// anything is lent.
    knows_limit: bool,
    overflow: Overflow,
    in_flight: Vec<InFlight>,
    /// The topics of the commit in flight, and the length of its longest metadata.
    sent: (BTreeSet<Arc<str>>, usize),
    sent_at: Instant,
    retry: Retry,
    /// Topics that were in a commit of which some topic was refused. Each is committed alone until
    /// that passes, so that one topic's trouble fails no other.
    doubted: BTreeMap<Arc<str>, Retry>,
}

struct InFlight {
    ownership: Ownership,
    draft: Draft,
    owner: Owner,
    text: String,
}

impl InFlight {
    fn meets(&self, need: &Need) -> bool {
        self.ownership == need.ownership
            && self.draft.version >= need.version
            && self.draft.covered_end >= need.end
    }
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
        self.failures = self.failures.saturating_add(1);
        self.at = now + RETRIES.after(self.failures);
        self.error = Some(error);
    }
}

impl Commits {
    pub fn new(settings: &Settings, now: Instant) -> Self {
        Self {
            interval: settings.commit_interval,
            limit: metadata::DEFAULT_LIMIT,
            knows_limit: false,
            overflow: Overflow::new(settings.has_overflow_topic, now),
            in_flight: Vec::new(),
            sent: Default::default(),
            sent_at: now,
            retry: Retry::new(now),
            doubted: BTreeMap::new(),
        }
    }

    /// What a partition's progress may take.
    pub fn room(&self) -> Room {
        match self.may_overflow() {
            true => Room::OVERFLOW,
            false => Room::in_metadata(self.limit),
        }
    }

    pub fn knows_limit(&self) -> bool {
        self.knows_limit
    }

    pub fn last_error(&self) -> Option<Reason> {
        let mut retries = [&self.retry].into_iter().chain(self.doubted.values());
        retries.find_map(|retry| retry.error.clone())
    }

    pub fn has_failed(&self) -> bool {
        self.retry.failures > 0
    }

    pub fn is_backing_off(&self, now: Instant) -> bool {
        now < self.retry.at
    }

    /// A transaction has failed before its commit.
    pub fn note_failure(&mut self, now: Instant, reason: Reason) {
        self.retry.back_off(now, reason);
    }

    pub fn overflow_error(&self) -> Option<Reason> {
        self.overflow.error()
    }

    pub fn has_overflow_write(&self) -> bool {
        self.overflow.has_write()
    }

    pub fn poll_overflow(&mut self) -> Option<OverflowWrite> {
        self.overflow.poll_write()
    }

    pub fn handle_overflow(
        &mut self,
        now: Instant,
        id: OverflowId,
        written: Result<Vec<(i32, i64)>, Reason>,
        partitions: &mut Partitions,
    ) {
        self.overflow.handle(now, id, written, partitions);
    }

    pub fn forget(&mut self) {
        self.in_flight.clear();
    }

    pub fn poll(
        &mut self,
        now: Instant,
        partitions: &mut Partitions,
        rules: &Rules,
        (watches, needs): Waiting<'_>,
    ) -> Option<Vec<Commit>> {
        self.overflow.try_topic(now);
        if !self.in_flight.is_empty() || self.is_backing_off(now) {
            return None;
        }
        let has_work = |p: &Partition| {
            p.checkpoint.uncommitted_since().is_some() || p.is_renewal_due(now, false)
        };
        (self.doubted).retain(|topic, _| partitions.iter().any(|p| p.id.topic == *topic));
        let doubted = self.doubted.iter().find(|&(topic, retry)| {
            now >= retry.at && (partitions.iter()).any(|p| p.id.topic == *topic && has_work(p))
        });
        if let Some(topic) = doubted.map(|(topic, _)| topic.clone())
            && needs.is_empty()
            && let Some(parts) = self.gather(now, Some(&topic), partitions, rules, (watches, needs))
        {
            return Some(parts);
        }
        let is_due = now >= self.sent_at + self.interval
            || self.retry.failures > 0
            || watches.is_any_waiting()
            || !needs.is_empty()
            || partitions.iter().any(|p| {
                let has_snapshot = p.checkpoint.written().is_some();
                p.is_renewal_due(now, false) || has_snapshot || (p.is_awaited() && has_work(p))
            });
        let parts =
            is_due.then(|| self.gather(now, None, partitions, rules, (watches, needs)))??;
        self.sent_at = now;
        Some(parts)
    }

    /// Returns the ownerships whose watches should fail, and why.
    pub fn handle(
        &mut self,
        now: Instant,
        result: Result<(), CommitError>,
        partitions: &mut Partitions,
    ) -> Option<(Vec<Ownership>, Reason)> {
        let owners = Vec::from_iter(self.in_flight.iter().map(|sent| sent.ownership));
        for sent in self.in_flight.drain(..) {
            match partitions.owner_mut(sent.ownership) {
                Some(partition) if result.is_ok() => {
                    partition.note_stored(now, sent.draft, sent.owner, sent.text);
                }
                Some(partition) => partition.checkpoint.note_failed(sent.draft),
                None => {}
            }
        }
        let (topics, longest) = std::mem::take(&mut self.sent);
        match result {
            Ok(()) => {
                (self.retry, self.knows_limit) = (Retry::new(now), true);
                self.doubted.retain(|topic, _| !topics.contains(topic));
                let unharmed = partitions.iter_mut().filter(|it| it.deaths.count() == 0);
                unharmed.for_each(Partition::open);
            }
            Err(CommitError::MetadataTooLarge) => {
                (self.limit, self.knows_limit) = (longest * 3 / 4, false);
                self.retry.failures += 1;
                partitions.iter_mut().for_each(|it| it.prolong_opening(now));
            }
            Err(CommitError::Topic(reason)) => {
                let is_alone = topics.len() == 1;
                for topic in topics {
                    let retry = self.doubted.entry(topic).or_insert(Retry::new(now));
                    if is_alone {
                        retry.back_off(now, reason.clone());
                    }
                }
                return is_alone.then_some((owners, reason));
            }
            Err(CommitError::Rebalance(reason)) => self.retry.back_off(now, reason),
            Err(CommitError::Other(reason) | CommitError::Unknown(reason)) => {
                self.retry.back_off(now, reason.clone());
                return Some((owners, reason));
            }
        }
        None
    }

    fn may_overflow(&self) -> bool {
        self.overflow.is_working() && self.limit >= POINTER_CHARACTERS
    }

    /// What has changed or needs renewing, of one doubted topic or of all that are not.
    fn gather(
        &mut self,
        now: Instant,
        doubted: Option<&str>,
        partitions: &mut Partitions,
        rules: &Rules,
        (watches, needs): Waiting<'_>,
    ) -> Option<Vec<Commit>> {
        for need in needs {
            (partitions[need.ownership.index].checkpoint).drop_snapshot_before(need.version);
        }
        let mut included = partitions.indexes();
        let is_in_needs = |index| needs.iter().any(|it| it.ownership.index == index);
        included.retain(|&index| match (doubted, &partitions[index].id.topic) {
            (Some(doubted), topic) => **topic == *doubted,
            (None, topic) => !self.doubted.contains_key(topic) || is_in_needs(index),
        });
        let is_any_renewed = (included.iter()).any(|&it| partitions[it].is_renewal_due(now, false));
        let mut parts = Vec::new();
        for index in included {
            let partition = &mut partitions[index];
            let is_renewed = partition.is_renewal_due(now, is_any_renewed);
            if !is_renewed && partition.checkpoint.uncommitted_since().is_none() {
                continue;
            }
            let is_urgent =
                partition.is_awaited() || watches.is_any_waiting() || is_in_needs(index);
            let Some((draft, text)) =
                self.prepare(now, partition, (is_renewed, is_urgent), rules, watches)
            else {
                continue;
            };
            let is_needed = is_renewed || partition.deaths.is_wary();
            if !is_needed && partition.checkpoint.absorb(&draft, &text) {
                continue;
            }
            parts.push(Commit {
                partition: partition.id.clone(),
                offset: draft.offset,
                leader_epoch: draft.leader_epoch,
                metadata: text.clone(),
                may_lose_delays: draft.may_lose_delays,
                is_renewal: partition.checkpoint.note_sent(&draft),
            });
            self.in_flight.push(InFlight {
                ownership: partition.ownership,
                owner: partition.owner(),
                draft,
                text,
            });
        }
        if !needs
            .iter()
            .all(|need| self.in_flight.iter().any(|it| it.meets(need)))
        {
            for InFlight {
                ownership, draft, ..
            } in self.in_flight.drain(..)
            {
                partitions[ownership.index].checkpoint.note_failed(draft);
            }
            return None;
        }
        if !self.knows_limit && !parts.first()?.metadata.is_empty() {
            metadata::pad(&mut parts[0].metadata, self.limit);
        }
        let topics = parts.iter().map(|part| part.partition.topic.clone());
        self.sent = (
            topics.collect(),
            parts.iter().map(|it| it.metadata.len()).max()?,
        );
        Some(parts)
    }

    /// The partition's part, unless it must wait for a snapshot.
    fn prepare(
        &mut self,
        now: Instant,
        partition: &mut Partition,
        (is_renewed, is_urgent): (bool, bool),
        rules: &Rules,
        watches: &mut Watches,
    ) -> Option<(Draft, String)> {
        if partition.checkpoint.wants_draft(now, is_urgent) {
            let room = Room::in_metadata(self.limit);
            let (mut draft, progress) = partition.draft(now, rules, room, self.interval)?;
            watches.note_draft(partition, &draft);
            let metadata = describe(partition, progress);
            // Cutting a long list down takes time, and is no use while a snapshot has more.
            let is_far_over =
                !room.holds_records(metadata.progress.heads.len(), metadata.progress.span());
            let has_better = self.may_overflow() || partition.checkpoint.pointer().is_some();
            let inline = (!is_far_over || !has_better).then(|| metadata.encode(self.limit));
            match inline {
                Some((text, Kept::Everything)) => return Some((draft, text)),
                _ if self.may_overflow() => {
                    (self.overflow).write(now, partition, draft, &metadata.progress)
                }
                Some((text, Kept::Records)) => {
                    let (heads, far) = (
                        &metadata.progress.heads,
                        rules.clock.unix_ms(now + LONG_DELAY),
                    );
                    draft.may_lose_delays = heads.iter().any(|head| head.note.due_ms > far);
                    return Some((draft, text));
                }
                Some((text, Kept::Below(end))) if !has_better => {
                    draft.covered_end = end;
                    if self.overflow.is_set() && self.limit >= POINTER_CHARACTERS {
                        partition.checkpoint.put_back(&mut draft);
                    }
                    return Some((draft, text));
                }
                _ => partition.checkpoint.put_back(&mut draft),
            }
        }
        let stored = partition.checkpoint.stored();
        let renewal = stored.filter(|stored| is_renewed && stored.pointer.is_some());
        let mut draft = partition.checkpoint.written().or(renewal)?.clone();
        let mut metadata = describe(partition, Progress::at(draft.offset));
        metadata.pointer = draft.pointer.clone();
        let (text, kept) = metadata.encode(self.limit);
        if let Kept::Below(end) = kept {
            (draft.covered_end, draft.pointer) = (end, None);
        }
        Some((draft, text))
    }
}

fn describe(partition: &Partition, progress: Progress) -> Metadata {
    Metadata {
        origin: partition.origin,
        owner: partition.owner(),
        progress,
        pointer: None,
    }
}
