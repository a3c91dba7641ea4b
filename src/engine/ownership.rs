//! The beginning and end of an ownership.

use std::time::Instant;

use super::Engine;
use super::buffer::{Ownership, Timer};
use super::commit::WatchId;
use super::lane::LaneState;
use super::metadata::{Progress, TopicId};
use super::partition::Partition;
use crate::record::{PartitionId, Position};

/// Where a new ownership begins.
#[derive(Clone, Debug, Default)]
pub struct Start {
    pub topic_id: TopicId,
    /// The group's commit, or `None` to read from the start of the log.
    pub committed: Option<Progress>,
    /// The commit's.
    pub leader_epoch: Option<i32>,
}

impl Engine {
    pub fn handle_assigned(&mut self, now: Instant, id: PartitionId, start: Start) {
        self.handle_ended(std::slice::from_ref(&id));
        let buffer = &mut self.buffer;
        let known = buffer
            .topics
            .iter()
            .position(|(topic, _)| *topic == id.topic);
        let topic = known.unwrap_or_else(|| {
            buffer.topics.push((id.topic.clone(), Default::default()));
            buffer.topics.len() - 1
        });
        buffer.next_serial += 1;
        let index = buffer.partitions.vacant_key() as u32;
        let ownership = Ownership {
            index,
            serial: buffer.next_serial,
        };

        let mut partition = Partition::new(id.clone(), ownership, buffer.next_read(), topic, now);
        partition.topic_id = start.topic_id;
        (partition.leader_epoch, partition.epoch_floor) = (start.leader_epoch, start.leader_epoch);
        partition.paused = self.pauses.covers(&id);
        if let Some(committed) = start.committed {
            partition.position = Some(committed.offset);
            partition.inherited = committed.settled.iter().cloned().collect();
            partition.settled_end = committed.settled.last().map_or(0, |range| range.end);
            partition.stored = Some(committed);
        }
        buffer.partitions.insert(partition);
        buffer.owned.insert(id, index);
    }

    /// Begins new ownerships at these positions. The watch ends when they are committed.
    pub fn handle_seek(&mut self, now: Instant, targets: &[(PartitionId, Position)]) -> WatchId {
        let mut passed = Vec::new();
        for (id, target) in targets {
            if let Some(&index) = self.buffer.owned.get(id) {
                let index = self.begin_again(now, index, *target);
                let ownership = self.buffer.partitions[index as usize].ownership;
                passed.push((ownership, target.offset - 1));
            }
        }
        self.watch(passed)
    }

    /// Stops lending these partitions. Answers are still taken, and committed without delay.
    pub fn drain(&mut self, ids: &[PartitionId]) {
        for index in ids.iter().filter_map(|id| self.buffer.owned.get(id)) {
            let draining = &mut self.buffer.partitions[*index as usize].draining;
            self.buffer.wakeups.reader |= !std::mem::replace(draining, true);
        }
    }

    /// Whether these partitions have no lease open and no dead letter being written.
    pub fn is_drained(&self, ids: &[PartitionId]) -> bool {
        let mut partitions = ids.iter().filter_map(|id| self.buffer.partition(id));
        partitions.all(|partition| partition.leased == 0 && partition.writing == 0)
    }

    /// Ends the ownerships at once, and says how many there were. Nothing more is committed for them.
    pub fn handle_ended(&mut self, ids: &[PartitionId]) -> usize {
        let buffer = &mut self.buffer;
        let indexes: Vec<u32> = ids
            .iter()
            .filter_map(|id| buffer.owned.remove(id))
            .collect();
        if indexes.is_empty() {
            return 0;
        }
        for &index in &indexes {
            buffer.partitions.remove(index as usize);
        }
        buffer.note_reads_changed();
        let is_owned = |index: u32| buffer.partitions.contains(index as usize);
        buffer.ring.retain(|&index| is_owned(index));
        buffer.slots.retain(|index, slot| {
            if let (false, Some(at)) = (is_owned(slot.partition), slot.retry_at()) {
                buffer.timers.remove(&(at, Timer::Retry(index as u32)));
            }
            is_owned(slot.partition)
        });
        buffer.lanes.retain(|index, lane| {
            if !is_owned(lane.partition) {
                buffer.leased_lanes -= usize::from(matches!(lane.state, LaneState::Leased(_)));
                lane.unlist(index as u32, &mut buffer.lanes_by_key);
            }
            is_owned(lane.partition)
        });
        self.review_watches();
        indexes.len()
    }

    pub fn owned(&self) -> Vec<PartitionId> {
        self.buffer.owned.keys().cloned().collect()
    }

    pub fn owns(&self, id: &PartitionId) -> bool {
        self.buffer.owned.contains_key(id)
    }

    /// Ends an ownership and begins another at `position`, with no memory of what was settled.
    pub(super) fn begin_again(&mut self, now: Instant, index: u32, position: Position) -> u32 {
        let old = &self.buffer.partitions[index as usize];
        let (id, draining, end) = (old.id.clone(), old.draining, old.end);
        let start = Start {
            topic_id: old.topic_id,
            committed: None,
            leader_epoch: position.leader_epoch,
        };
        self.handle_assigned(now, id.clone(), start);
        let index = self.buffer.owned[&id];
        let new = &mut self.buffer.partitions[index as usize];
        (new.draining, new.end) = (draining, end);
        new.position = Some(position.offset);
        new.dirty_since = Some(now);
        index
    }
}
