//! What is known about one owned partition.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Instant;

use super::buffer::{NIL, Ownership, Slot};
use super::commit::RENEWAL_PERIOD;
use super::flow::Fetching;
use super::lane::ReadyLanes;
use super::metadata::{self, Progress, TopicId};
use super::read::{Obstacle, ReadId};
use crate::record::PartitionId;

pub(super) struct Partition {
    pub id: PartitionId,
    pub ownership: Ownership,
    /// Its place among the buffer's per-topic counts.
    pub topic: usize,
    pub topic_id: TopicId,

    /// The ends of the list of unsettled slots. The head holds the commit point.
    pub head: u32,
    pub tail: u32,
    /// The next offset to read; unknown until a partition with no commit is first fetched.
    pub position: Option<i64>,
    /// No record read so far, or settled by an earlier owner, is of a later epoch than this.
    pub leader_epoch: Option<i32>,
    /// The epoch that it began with, which covers the inherited acks.
    pub epoch_floor: Option<i32>,
    pub read: ReadId,
    /// The log does not hold the position, so it is being read from its start.
    pub is_out_of_range: bool,
    pub obstacle: Option<Obstacle>,
    /// How far the log can be read, as last heard.
    pub end: Option<i64>,
    /// Past `end` while a transaction is open.
    pub high_watermark: Option<i64>,

    /// Offsets not yet read that an earlier owner settled.
    pub inherited: VecDeque<Range<i64>>,
    /// How many slots have `settled_after` set.
    pub ranges: usize,
    /// One past the highest settled offset.
    pub settled_end: i64,
    /// What the broker is known to hold.
    pub stored: Option<Progress>,
    /// When the oldest change that no commit has carried was made.
    pub dirty_since: Option<Instant>,
    /// When to commit even if nothing has changed.
    pub renew_at: Instant,

    pub ready: ReadyLanes,
    pub in_ring: bool,
    pub paused: bool,
    pub draining: bool,
    pub fetching: Fetching,
    /// When a record last settled, or the partition last went from empty to holding one.
    pub progressed_at: Instant,

    pub held: usize,
    pub held_bytes: usize,
    /// The part of `held_bytes` that has never been lent.
    pub unlent_bytes: usize,
    pub leased: usize,
    /// Dead letters queued or being written.
    pub writing: usize,
    /// Exhausted records that the dead-letter budget holds back.
    pub withheld: usize,
}

impl Partition {
    pub fn new(
        id: PartitionId,
        ownership: Ownership,
        read: ReadId,
        topic: usize,
        now: Instant,
    ) -> Self {
        Self {
            id,
            ownership,
            topic,
            topic_id: TopicId::default(),
            head: NIL,
            tail: NIL,
            position: None,
            leader_epoch: None,
            epoch_floor: None,
            read,
            is_out_of_range: false,
            obstacle: None,
            end: None,
            high_watermark: None,
            inherited: VecDeque::new(),
            ranges: 0,
            settled_end: 0,
            stored: None,
            dirty_since: None,
            renew_at: now + RENEWAL_PERIOD,
            ready: ReadyLanes::default(),
            in_ring: false,
            paused: false,
            draining: false,
            fetching: Fetching::default(),
            progressed_at: now,
            held: 0,
            held_bytes: 0,
            unlent_bytes: 0,
            leased: 0,
            writing: 0,
            withheld: 0,
        }
    }

    /// Drops the inherited ranges that end by `offset`, and says whether one covers it.
    #[inline]
    pub fn pass_inherited(&mut self, offset: i64) -> bool {
        while self
            .inherited
            .pop_front_if(|range| range.end <= offset)
            .is_some()
        {}
        self.inherited
            .front()
            .is_some_and(|range| range.start <= offset)
    }

    pub fn note_settled_after(&mut self, slot: &mut Slot) {
        self.ranges += usize::from(!slot.settled_after);
        slot.settled_after = true;
    }

    pub fn is_metadata_full(&self, metadata_limit: usize) -> bool {
        self.ranges + self.inherited.len() > metadata::ranges_that_fit(metadata_limit)
    }

    /// Offsets from here on are not lent. With the metadata full, only records that close gaps are.
    #[inline]
    pub fn lending_end(&self, metadata_limit: usize) -> i64 {
        if self.paused || self.draining {
            i64::MIN
        } else if self.is_metadata_full(metadata_limit) {
            self.settled_end
        } else {
            i64::MAX
        }
    }

    /// The offset of the oldest ready lane, if it may be lent.
    #[inline]
    pub fn next_ready(&self, metadata_limit: usize) -> Option<i64> {
        self.ready
            .peek()
            .filter(|&offset| offset < self.lending_end(metadata_limit))
    }

    /// Whether the log holds records that can be read and have not been.
    pub fn is_behind(&self) -> bool {
        self.end.is_some_and(|end| end > self.position.unwrap_or(0)) && !self.has_fault()
    }
}
