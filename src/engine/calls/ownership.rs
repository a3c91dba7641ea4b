//! The beginning and end of an ownership, and pauses.

use std::time::Instant;

use super::{Engine, Topic};
use crate::engine::commits::{WatchId, Watched};
use crate::engine::ids::{PartitionIndex, RouteSet};
use crate::engine::partition::{Partition, Start};
use crate::engine::progress::Progress;
use crate::record::{PartitionId, Position};

impl Engine {
    pub fn handle_assigned(&mut self, now: Instant, id: PartitionId, mut start: Start) {
        self.handle_ended(std::slice::from_ref(&id));
        let has_charged = self.charge_death(now, &id, &mut start);
        let index = self.begin(now, id, start);
        let partition = &mut self.partitions[index];
        if has_charged {
            partition.checkpoint.touch(now);
        }
        if self.commits.knows_limit() && partition.deaths.count() == 0 {
            partition.open();
        }
        self.wakeups.member = true;
        self.sync(now, index);
    }

    /// Begins new ownerships at these positions. The watch ends when they are committed.
    pub fn handle_seek(&mut self, now: Instant, targets: &[(PartitionId, Position)]) -> WatchId {
        let mut watched = Vec::new();
        for (id, to) in targets {
            if let Some(index) = self.partitions.index_of(id) {
                let index = self.begin_again(now, index, Progress::at(to.offset), *to, false);
                let ownership = self.partitions[index].ownership;
                watched.push(Watched::below(ownership, to.offset));
            }
        }
        self.watch(watched)
    }

    /// Stops lending these partitions. Answers are still taken, and committed without delay.
    pub fn drain(&mut self, now: Instant, ids: &[PartitionId]) {
        for index in Vec::from_iter(ids.iter().filter_map(|id| self.partitions.index_of(id))) {
            if !self.partitions[index].is_draining() {
                self.partitions[index].drain(now);
                self.wakeups.reader = true;
                self.sync(now, index);
            }
        }
    }

    /// Whether these partitions have no lease open and no dead letter being written.
    pub fn is_drained(&self, ids: &[PartitionId]) -> bool {
        (ids.iter().filter_map(|id| self.partitions.get(id))).all(Partition::is_drained)
    }

    /// Ends the ownerships at once, and says how many there were. Nothing more is committed for them.
    pub fn handle_ended(&mut self, ids: &[PartitionId]) -> usize {
        let count = ids.iter().filter_map(|id| self.end(id)).count();
        if count > 0 {
            self.wakeups.watchers |= self.watches.review(&self.partitions);
        }
        count
    }

    pub fn owned(&self) -> Vec<PartitionId> {
        let indexes = self.partitions.indexes().into_iter();
        indexes
            .map(|index| self.partitions[index].id.clone())
            .collect()
    }

    pub fn owns(&self, id: &PartitionId) -> bool {
        self.partitions.get(id).is_some()
    }

    /// Stops or restarts lending everything, a topic, or one partition of it.
    /// Returns the owned partitions that are now paused.
    pub fn set_paused(
        &mut self,
        now: Instant,
        scope: Option<(&str, Option<i32>)>,
        is_paused: bool,
    ) -> Vec<PartitionId> {
        self.pauses.set(scope, is_paused);
        (self.partitions.iter_mut()).for_each(|it| it.set_paused(self.pauses.covers(&it.id)));
        self.sync_all(now);
        self.wakeups.reader = true;
        let mut owned = self.owned();
        owned.retain(|id| self.pauses.covers(id));
        owned
    }

    /// Ends an ownership and begins another that knows only `progress`. With `may_read_on`, the
    /// read is kept if the new ownership wants it from `at`.
    pub(super) fn begin_again(
        &mut self,
        now: Instant,
        index: PartitionIndex,
        progress: Progress,
        at: Position,
        may_read_on: bool,
    ) -> PartitionIndex {
        let id = self.partitions[index].id.clone();
        let was_paused = self.first_reads.is_paused(&self.partitions[index]);
        let old = self.end(&id).expect("it is owned");
        self.wakeups.watchers |= self.watches.review(&self.partitions);
        let start = Start {
            origin: old.origin,
            committed: Some(progress),
            leader_epoch: at.leader_epoch,
            ..Start::default()
        };
        let index = self.begin(now, id, start);
        let new = &mut self.partitions[index];
        let reads_on = may_read_on && new.reading.position() == Some(at.offset);
        new.take_over(now, &old, reads_on);
        self.first_reads.keep_pause(index, was_paused && reads_on);
        self.sync(now, index);
        index
    }

    fn begin(&mut self, now: Instant, id: PartitionId, start: Start) -> PartitionIndex {
        let known = self.topics.iter().position(|topic| topic.name == id.topic);
        let topic = known.unwrap_or_else(|| {
            self.topics.push(Topic {
                name: id.topic.clone(),
                route: self.settings.route_of(&id.topic),
                counts: Default::default(),
                retention: Default::default(),
            });
            self.topics.len() - 1
        });
        let (is_paused, route) = (self.pauses.covers(&id), self.topics[topic].route);
        let route = (route, &self.settings.routes[route.0]);
        let index = (self.partitions).insert(|ownership, read| {
            Partition::new(
                now,
                (id, topic),
                route,
                (ownership, read),
                start,
                &self.rules,
            )
        });
        self.partitions[index].set_paused(is_paused);
        self.first_reads.note_assigned(index);
        self.passes.note_assigned(now, index);
        self.note_reads_changed();
        self.wakeups.rereader = true;
        index
    }

    fn end(&mut self, id: &PartitionId) -> Option<Partition> {
        let partition = self.partitions.remove(id)?;
        self.wakeups.rereader |= self.passes.note_ended(partition.ownership);
        self.outputs.doubt_all();
        self.wakeups.outputs |= self.outputs.has_doubtful();
        self.wakeups.member |= !self.transaction.is_empty();
        self.note_reads_changed();
        if (self
            .suspect
            .take_if(|it| it.ownership() == partition.ownership))
        .is_some()
        {
            self.wakeups.receivers = RouteSet::ALL;
        }
        Some(partition)
    }

    pub(super) fn note_reads_changed(&mut self) {
        self.first_reads.note_reads_changed();
        self.wakeups.reader = true;
    }

    /// If the last owner died with one record named in its commit, that record has failed.
    fn charge_death(&self, now: Instant, id: &PartitionId, start: &mut Start) -> bool {
        let Some(suspect) = start.owner.suspect.filter(|_| start.owner.is_running) else {
            return false;
        };
        let mut heads = start.committed.iter_mut().flat_map(|it| &mut it.heads);
        if let Some(head) = heads.find(|head| head.offset == suspect.offset) {
            head.note.failures = suspect.failures.saturating_add(1);
            let policy = &self.routes[self.settings.route_of(&id.topic).0].policy;
            let delay = policy.delay_after_death(head.note.failures);
            head.note.due_ms = self.rules.clock.unix_ms(now + delay) * u64::from(!delay.is_zero());
        }
        true
    }
}
