//! Where each partition is read from, and what its reader finds: records, the log's end, a log
//! that has gone back, or an obstacle.

use std::time::Instant;

use super::buffer::{Fetched, NIL};
use super::commit::WatchId;
use super::partition::Partition;
use super::{Engine, Reason, SkipError};
use crate::record::{PartitionId, Position};

/// A partition to fetch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Read {
    pub partition: PartitionId,
    pub id: ReadId,
    /// `None` for the start of the log.
    pub from: Option<Position>,
    pub is_paused: bool,
}

/// One unbroken read of a partition. An assign, a seek or a reset begins another, and what was
/// fetched for the one before must not reach the engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadId(pub(super) u32);

/// Why a partition's next records do not come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Obstacle {
    pub kind: ObstacleKind,
    /// In librdkafka's words or ours.
    pub detail: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObstacleKind {
    /// The batch at this offset fails its checksum or makes no sense.
    Damaged(i64),
    /// The broker has records from this offset on, and returns none.
    Unreadable(i64),
    /// The batch at this offset is past the limit on a batch's size.
    BatchTooLarge(i64),
    /// The leader is missing or out of reach, or refuses the fetch.
    FetchFailing,
    Throttled,
    /// A transaction that is still open began at this offset.
    OpenTransaction(i64),
}

impl ObstacleKind {
    /// The names of the kinds that are faults.
    pub const FAULTS: [&str; 4] = ["damaged", "unreadable", "batch_too_large", "fetch_failing"];

    pub fn name(self) -> &'static str {
        match self {
            Self::Damaged(_) => "damaged",
            Self::Unreadable(_) => "unreadable",
            Self::BatchTooLarge(_) => "batch_too_large",
            Self::FetchFailing => "fetch_failing",
            Self::Throttled => "throttled",
            Self::OpenTransaction(_) => "open_transaction",
        }
    }

    /// Whether something is broken, rather than slow.
    pub fn is_fault(self) -> bool {
        !matches!(self, Self::Throttled | Self::OpenTransaction(_))
    }

    /// Where the stretch of the log begins that an operator may skip.
    pub fn skippable(self) -> Option<i64> {
        match self {
            Self::Damaged(offset) | Self::Unreadable(offset) | Self::BatchTooLarge(offset) => {
                Some(offset)
            }
            Self::FetchFailing | Self::Throttled | Self::OpenTransaction(_) => None,
        }
    }
}

impl Engine {
    /// What to fetch, each from just after the last record that the engine took in.
    pub fn reads(&self) -> Vec<Read> {
        let indexes = self.buffer.owned.values();
        let read = |&index: &u32| {
            let partition = &self.buffer.partitions[index as usize];
            let position = partition.position.filter(|_| !partition.is_out_of_range);
            Read {
                partition: partition.id.clone(),
                id: partition.read,
                from: position.map(|offset| Position {
                    offset,
                    leader_epoch: partition.leader_epoch,
                }),
                is_paused: partition.fetching.paused,
            }
        };
        indexes.map(read).collect()
    }

    pub fn is_reading(&self, id: &PartitionId, read: ReadId) -> bool {
        self.buffer.partition(id).is_some_and(|p| p.read == read)
    }

    /// Takes in a partition's next records. True if they show that its log was reset.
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
        let mut was_reset = self.buffer.partitions[index as usize].note_fetched();
        let mut bytes = 0;
        for fetched in records {
            bytes += fetched.cost();
            let Fetched { position, record } = fetched;
            if self.buffer.partitions[index as usize].is_cut_at(position) {
                index = self.go_back(now, index, position);
                was_reset = true;
            }
            // The last record's, not the highest: no checksum covers it, and a damaged one must not last.
            let partition = &mut self.buffer.partitions[index as usize];
            partition.leader_epoch = position.leader_epoch.max(partition.epoch_floor);
            self.buffer
                .hold(now, read_at, index, position.offset, record);
        }
        self.turns
            .note_read(now, &mut self.buffer.partitions[index as usize], bytes);
        self.buffer.offer(index);
        was_reset
    }

    /// The reader has reached the end of the log, past any transaction markers and compacted
    /// records. True if that shows that the log was reset.
    pub fn handle_caught_up(&mut self, now: Instant, id: &PartitionId, end: Position) -> bool {
        let Some(mut index) = self.buffer.owned.get(id).copied() else {
            return false;
        };
        let partition = &mut self.buffer.partitions[index as usize];
        let was_out_of_range = partition.note_fetched();
        // Inherited acks past the end would otherwise skip the next records to take those offsets.
        let went_back = partition.position > Some(end.offset) || partition.settled_end > end.offset;
        if went_back {
            index = self.go_back(now, index, end);
        }
        let partition = &mut self.buffer.partitions[index as usize];
        if partition.head == NIL && partition.position != Some(end.offset) {
            partition.dirty_since.get_or_insert(now);
        }
        partition.position = Some(end.offset);
        partition.leader_epoch = partition.leader_epoch.max(end.leader_epoch);
        partition.end = Some(end.offset);
        was_out_of_range || went_back
    }

    /// The log no longer holds what was fetched from `cut` on, so a new read begins. False if none
    /// of that had been taken in.
    pub fn handle_truncated(&mut self, now: Instant, id: &PartitionId, cut: Position) -> bool {
        let Some(mut index) = self.buffer.owned.get(id).copied() else {
            return false;
        };
        let partition = &self.buffer.partitions[index as usize];
        // Even at offset 0, an epoch that the log does not know would be refused for ever.
        let is_epoch_unknown = cut.leader_epoch.is_none() && partition.leader_epoch.is_some();
        let goes_back = partition.position > Some(cut.offset)
            || (partition.position == Some(cut.offset) && is_epoch_unknown);
        if goes_back {
            index = self.go_back(now, index, cut);
        }
        self.begin_read(index);
        goes_back
    }

    /// The position is outside the log. A new read begins at the log's start.
    pub fn handle_out_of_range(&mut self, id: &PartitionId) {
        if let Some(&index) = self.buffer.owned.get(id) {
            let partition = &mut self.buffer.partitions[index as usize];
            partition.is_out_of_range = partition.position.is_some();
            self.begin_read(index);
        }
    }

    /// The broker says that a reader can get as far as `end`.
    pub fn handle_log_end(&mut self, id: &PartitionId, end: i64) {
        if let Some(partition) = self.buffer.partition_mut(id) {
            partition.end = Some(end);
        }
    }

    /// What the last fetch said: how far a reader can get, and the log's very end. An open
    /// transaction lies between the two.
    pub fn handle_watermarks(&mut self, id: &PartitionId, stable: i64, high: i64) {
        if let Some(partition) = self.buffer.partition_mut(id) {
            partition.end = partition.end.max(Some(stable));
            partition.high_watermark = Some(high);
        }
    }

    /// A fault also ends when something is fetched.
    pub fn handle_obstacle(&mut self, id: &PartitionId, obstacle: Option<Obstacle>) {
        if let Some(partition) = self.buffer.partition_mut(id) {
            partition.obstacle = obstacle;
        }
    }

    /// Whether a stretch that cannot be read begins at `offset`. An error if it cannot be skipped yet.
    pub fn is_unreadable(&self, id: &PartitionId, offset: i64) -> Result<bool, SkipError> {
        let partition = self.buffer.partition(id).ok_or(SkipError::NotOwned)?;
        let start = partition.obstacle.as_ref().and_then(|o| o.kind.skippable());
        if start != Some(offset) {
            return Ok(false);
        }
        // Otherwise the commit could not pass it, and the next owner would meet it again.
        match self.buffer.slots.get(partition.head as usize) {
            Some(unsettled) => Err(SkipError::Behind(unsettled.offset)),
            None => Ok(true),
        }
    }

    /// Passes over a stretch that cannot be read. The watch ends when that is committed.
    pub fn handle_skip_unreadable(
        &mut self,
        now: Instant,
        id: &PartitionId,
        start: i64,
        end: Position,
    ) -> Result<WatchId, SkipError> {
        if !self.is_unreadable(id, start)? {
            return Err(SkipError::NotHeld);
        }
        let index = self.buffer.owned[id];
        let partition = &mut self.buffer.partitions[index as usize];
        partition.note_fetched();
        partition.position = partition.position.max(Some(end.offset));
        // Under the last record's epoch, a stretch that spans an election would look truncated.
        partition.leader_epoch = partition.leader_epoch.max(end.leader_epoch);
        partition.epoch_floor = partition.leader_epoch;
        partition.dirty_since.get_or_insert(now);
        let passed = (partition.ownership, end.offset - 1);
        self.begin_read(index);
        Ok(self.watch(vec![passed]))
    }

    fn begin_read(&mut self, index: u32) {
        let read = self.buffer.next_read();
        self.buffer.partitions[index as usize].read = read;
    }

    /// The log was cut. Unsettled records below the cut will not be read again, so the new
    /// ownership keeps them, and what had settled between them. The read goes on.
    fn go_back(&mut self, now: Instant, index: u32, cut: Position) -> u32 {
        let old = &self.buffer.partitions[index as usize];
        let (read, fetching) = (old.read, old.fetching);
        let settled_end = old.settled_end.min(cut.offset);
        let kept: Vec<_> = (self.buffer.unsettled(old))
            .take_while(|(_, slot)| slot.offset < cut.offset)
            .map(|(_, s)| (s.read_at, s.offset, s.record.clone(), s.settled_after))
            .collect();
        let index = self.begin_again(now, index, cut);
        for (read_at, offset, record, settled_after) in kept {
            self.buffer.hold(now, read_at, index, offset, record);
            let partition = &mut self.buffer.partitions[index as usize];
            if settled_after {
                partition.note_settled_after(&mut self.buffer.slots[partition.tail as usize]);
            }
        }
        let new = &mut self.buffer.partitions[index as usize];
        (new.read, new.fetching, new.position) = (read, fetching, Some(cut.offset));
        new.settled_end = settled_end;
        self.buffer.offer(index);
        index
    }
}

impl Partition {
    pub fn has_fault(&self) -> bool {
        self.obstacle.as_ref().is_some_and(|o| o.kind.is_fault())
    }

    /// Fetching works. True if this is the first sign of it since the position was out of range.
    fn note_fetched(&mut self) -> bool {
        self.obstacle.take_if(|obstacle| obstacle.kind.is_fault());
        std::mem::take(&mut self.is_out_of_range)
    }

    /// Whether this record shows that the log was cut: it takes an offset that we have passed, or
    /// one that an earlier owner settled before the record's epoch began.
    #[inline]
    fn is_cut_at(&self, record: Position) -> bool {
        let is_newer = self.leader_epoch.is_some() && record.leader_epoch > self.leader_epoch;
        self.position > Some(record.offset) || (is_newer && record.offset < self.settled_end)
    }
}
