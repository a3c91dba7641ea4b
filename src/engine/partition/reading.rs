//! Where the first reader is in a partition, and what it has heard of the log.

use crate::engine::fetched::Fetched;
use crate::engine::ids::{ReadId, Reason};
use crate::record::Position;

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

pub struct Reading {
    read: ReadId,
    /// The read before this one was of the same ownership, and ended for no fault.
    is_jump: bool,
    /// The next offset to read; unknown until a partition with no commit is first fetched.
    position: Option<i64>,
    /// The last record's, or `epoch_floor` if that is higher. Not the highest seen: no checksum
    /// covers an epoch, and a damaged one must not last.
    leader_epoch: Option<i32>,
    /// The epoch that the ownership began with, which covers what earlier owners settled.
    epoch_floor: Option<i32>,
    /// The log does not hold the position, so it is being read from its start.
    is_out_of_range: bool,
    /// The second reader has found the log shorter than this one has read.
    is_doubted: bool,
    obstacle: Option<Obstacle>,
    /// How far the log can be read, as last heard.
    end: Option<i64>,
    /// Past `end` while a transaction is open.
    high_watermark: Option<i64>,
    /// Sixteen times the size of a recent record, on average.
    record_bytes_16: usize,
}

impl Reading {
    pub fn new(read: ReadId, position: Option<i64>, leader_epoch: Option<i32>) -> Self {
        Self {
            read,
            is_jump: false,
            position,
            leader_epoch,
            epoch_floor: leader_epoch,
            is_out_of_range: false,
            is_doubted: false,
            obstacle: None,
            end: None,
            high_watermark: None,
            record_bytes_16: 0,
        }
    }

    pub fn read(&self) -> ReadId {
        self.read
    }

    pub fn is_jump(&self) -> bool {
        self.is_jump
    }

    #[inline]
    pub fn position(&self) -> Option<i64> {
        self.position
    }

    pub fn leader_epoch(&self) -> Option<i32> {
        self.leader_epoch
    }

    /// Where a reader should start. `None` for the start of the log.
    pub fn start(&self) -> Option<Position> {
        let offset = self.position.filter(|_| !self.is_out_of_range)?;
        let leader_epoch = self.leader_epoch;
        Some(Position {
            offset,
            leader_epoch,
        })
    }

    pub fn obstacle(&self) -> Option<&Obstacle> {
        self.obstacle.as_ref()
    }

    pub fn has_fault(&self) -> bool {
        self.obstacle.as_ref().is_some_and(|it| it.kind.is_fault())
    }

    /// Whether the log holds records that can be read and have not been.
    pub fn is_behind(&self) -> bool {
        self.end.is_some_and(|end| end > self.position.unwrap_or(0)) && !self.has_fault()
    }

    /// The log's very end, as far as is known.
    pub fn log_end(&self) -> Option<i64> {
        self.end.max(self.high_watermark).max(self.position)
    }

    /// Until a record has been read, this is taken for a kilobyte.
    pub fn record_bytes(&self) -> usize {
        match self.record_bytes_16 {
            0 => 1 << 10,
            bytes => bytes / 16,
        }
    }

    /// About how many offsets hold `bytes`.
    pub fn offsets_in(&self, bytes: usize) -> i64 {
        (bytes / self.record_bytes().max(1)) as i64 + 1
    }

    #[inline]
    pub fn is_newer(&self, record: Position) -> bool {
        self.leader_epoch.is_some() && record.leader_epoch > self.leader_epoch
    }

    #[inline]
    pub(super) fn move_to(&mut self, offset: i64) {
        self.position = Some(offset);
    }

    #[inline]
    pub(super) fn pass(&mut self, fetched: &Fetched) {
        self.position = Some(fetched.position.offset + 1);
        self.leader_epoch = fetched.position.leader_epoch.max(self.epoch_floor);
        self.record_bytes_16 = match self.record_bytes_16 {
            0 => 16 * fetched.record.size(),
            sum => sum - sum / 16 + fetched.record.size(),
        };
    }

    /// Begins another read from where this one is.
    pub fn restart(&mut self, read: ReadId) {
        (self.read, self.is_jump) = (read, false);
    }

    /// Begins another read elsewhere in the same log.
    pub fn jump(&mut self, read: ReadId, to: Position) {
        (self.read, self.is_jump, self.position) = (read, true, Some(to.offset));
        self.leader_epoch = to.leader_epoch.max(self.epoch_floor);
    }

    /// Fetching works. True if this is the first sign of it since the position was out of range.
    pub fn note_fetched(&mut self) -> bool {
        self.obstacle.take_if(|obstacle| obstacle.kind.is_fault());
        self.is_doubted = false;
        std::mem::take(&mut self.is_out_of_range)
    }

    pub fn doubt(&mut self) {
        self.is_doubted = true;
    }

    /// Whether it must fetch, to learn if the log was cut.
    pub fn is_doubted(&self) -> bool {
        self.is_doubted
    }

    pub fn note_out_of_range(&mut self) {
        self.is_out_of_range = self.position.is_some();
    }

    pub fn note_obstacle(&mut self, obstacle: Option<Obstacle>) {
        self.obstacle = obstacle;
    }

    /// The log is known to have reached the position at this epoch.
    pub fn note_epoch(&mut self, epoch: Option<i32>, is_floor: bool) {
        self.leader_epoch = self.leader_epoch.max(epoch);
        if is_floor {
            self.epoch_floor = self.leader_epoch;
        }
    }

    pub fn note_end(&mut self, end: i64) {
        self.end = Some(end);
    }

    pub fn note_watermarks(&mut self, stable: i64, high: i64) {
        (self.end, self.high_watermark) = (self.end.max(Some(stable)), Some(high));
    }

    /// Carries on from an earlier ownership of the same log, whose read goes on if it is here.
    pub fn follow(&mut self, earlier: &Self, read_goes_on: bool) {
        (self.end, self.record_bytes_16) = (earlier.end, earlier.record_bytes_16);
        if read_goes_on {
            self.read = earlier.read;
        }
    }
}
