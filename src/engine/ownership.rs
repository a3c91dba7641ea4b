//! The beginning, feeding and end of an ownership.

use std::time::Instant;

use super::Engine;
use super::buffer::{Fetched, NIL, Ownership, Timer};
use super::commit::WatchId;
use super::lane::LaneState;
use super::metadata::{Progress, TopicId};
use super::partition::Partition;
use crate::record::PartitionId;

/// Where a new ownership begins.
#[derive(Clone, Debug, Default)]
pub struct Start {
    pub topic_id: TopicId,
    /// The group's commit, or `None` to read from the start of the log.
    pub committed: Option<Progress>,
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

        let mut partition = Partition::new(id.clone(), ownership, topic, now);
        partition.topic_id = start.topic_id;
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

    /// Takes in a partition's next records. True if its log turned out to have gone back.
    pub fn handle_records(
        &mut self,
        now: Instant,
        id: &PartitionId,
        records: impl IntoIterator<Item = Fetched>,
    ) -> bool {
        let Some(mut index) = self.buffer.owned.get(id).copied() else {
            return false;
        };
        let read_at = self.buffer.tenths_since_start(now);
        let mut went_back = false;
        let mut bytes = 0;
        for fetched in records {
            bytes += fetched.cost();
            let Fetched {
                offset,
                leader_epoch,
                record,
            } = fetched;
            let partition = &self.buffer.partitions[index as usize];
            if partition.position.is_some_and(|position| offset < position) {
                // A rebalance's pause can repeat the last record. Any other step back is a reset.
                if partition.last_read == Some((offset, leader_epoch)) {
                    continue;
                }
                index = self.go_back(now, index, offset);
                went_back = true;
            }
            self.buffer.partitions[index as usize].last_read = Some((offset, leader_epoch));
            self.buffer.hold(now, read_at, index, offset, record);
        }
        self.turns
            .note_read(now, &mut self.buffer.partitions[index as usize], bytes);
        self.buffer.offer(index);
        went_back
    }

    /// The consumer has reached the end of the log at `offset`, past any transaction markers and
    /// compacted records. True if the log turned out to have gone back.
    pub fn handle_caught_up(&mut self, now: Instant, id: &PartitionId, offset: i64) -> bool {
        let Some(mut index) = self.buffer.owned.get(id).copied() else {
            return false;
        };
        let partition = &self.buffer.partitions[index as usize];
        // Inherited acks past the end would otherwise skip the next records to take those offsets.
        let went_back = partition.position > Some(offset) || partition.settled_end > offset;
        if went_back {
            index = self.go_back(now, index, offset);
        }
        let partition = &mut self.buffer.partitions[index as usize];
        if partition.head == NIL && partition.position != Some(offset) {
            partition.dirty_since.get_or_insert(now);
        }
        partition.position = Some(offset);
        partition.end = Some(offset);
        went_back
    }

    /// The broker says that the log ends at `end`.
    pub fn handle_log_end(&mut self, id: &PartitionId, end: i64) {
        if let Some(&index) = self.buffer.owned.get(id) {
            self.buffer.partitions[index as usize].end = Some(end);
        }
    }

    /// The consumer has been moved to these offsets. The watch ends when they are committed.
    pub fn handle_seek(&mut self, now: Instant, targets: &[(PartitionId, i64)]) -> WatchId {
        let mut passed = Vec::new();
        for (id, offset) in targets {
            if let Some(&index) = self.buffer.owned.get(id) {
                let index = self.begin_again(now, index, *offset);
                passed.push((self.buffer.partitions[index as usize].ownership, offset - 1));
            }
        }
        self.watch(passed)
    }

    /// Stops lending these partitions. Answers are still taken, and committed without delay.
    pub fn drain(&mut self, ids: &[PartitionId]) {
        for index in ids.iter().filter_map(|id| self.buffer.owned.get(id)) {
            self.buffer.partitions[*index as usize].draining = true;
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

    /// The log was cut at `offset`. Unsettled records below the cut will not be read again, so the
    /// new ownership keeps them.
    fn go_back(&mut self, now: Instant, index: u32, offset: i64) -> u32 {
        let unsettled = self
            .buffer
            .unsettled(&self.buffer.partitions[index as usize]);
        let kept: Vec<_> = unsettled
            .take_while(|(_, slot)| slot.offset < offset)
            .map(|(_, slot)| (slot.read_at, slot.offset, slot.record.clone()))
            .collect();
        let index = self.begin_again(now, index, offset);
        for (read_at, offset, record) in kept {
            self.buffer.hold(now, read_at, index, offset, record);
        }
        self.buffer.partitions[index as usize].position = Some(offset);
        self.buffer.offer(index);
        index
    }

    /// Ends an ownership and begins another at `offset`, with no memory of what was settled.
    fn begin_again(&mut self, now: Instant, index: u32, offset: i64) -> u32 {
        let old = &self.buffer.partitions[index as usize];
        let (id, draining, fetching, end) = (old.id.clone(), old.draining, old.fetching, old.end);
        self.handle_assigned(
            now,
            id.clone(),
            Start {
                topic_id: old.topic_id,
                committed: None,
            },
        );
        let index = self.buffer.owned[&id];
        let new = &mut self.buffer.partitions[index as usize];
        (new.draining, new.fetching, new.end) = (draining, fetching, end);
        new.position = Some(offset);
        new.dirty_since = Some(now);
        index
    }
}
