//! Where each reader reads, and what it finds: records, the log's end, a log that has gone back,
//! or an obstacle.

use std::time::{Duration, Instant};

use super::{Engine, SkipError};
use crate::engine::commits::{WatchId, Watched};
use crate::engine::fetched::Fetched;
use crate::engine::flow::{Budget, Flow};
use crate::engine::ids::{PartitionIndex, ReadId};
use crate::engine::partition::Obstacle;
use crate::engine::progress::Progress;
use crate::record::{PartitionId, Position};

/// The first reader jumps over this much that an earlier owner has settled.
const JUMP_BYTES: usize = 4 << 20;

/// One of the engine's two readers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    /// Reads every owned partition once.
    First,
    /// Reads again what parked lanes want.
    Again,
}

/// A partition to fetch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Read {
    pub partition: PartitionId,
    pub id: ReadId,
    /// `None` for the start of the log.
    pub from: Option<Position>,
    pub is_paused: bool,
    /// The log is the one that earlier reads were of, so the client that made them will do.
    pub is_jump: bool,
}

/// The log no longer holds what it did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reset {
    /// Retention has removed unsettled records.
    Forward,
    /// It was cut here. A new ownership has begun, in which nothing from here on has settled.
    Back(i64),
}

impl Engine {
    /// What to read and pause now. Poll again after reading, when woken, and ten times a second.
    /// `round_trip` is how long the broker takes over a fetch.
    pub fn poll_flow(&mut self, now: Instant, stream: Stream, round_trip: Duration) -> Flow {
        let mut budget = self.budget();
        let (partitions, rules) = (&mut self.partitions, &self.rules);
        if (self.first_reads).make_room(now, budget, &self.demand, partitions, rules) {
            self.sync_all(now);
            self.wakeups.reader |= stream == Stream::Again;
            self.wakeups.rereader |= stream == Stream::First && self.passes.is_out_of_room();
            budget = self.budget();
        }
        if stream == Stream::Again {
            return (self.passes).poll(now, budget, &mut self.partitions, &self.rules);
        }
        self.tidy(now);
        let (mut flow, newly_full) = (self.first_reads).poll(
            (now, round_trip),
            budget,
            &mut self.demand,
            &self.partitions,
        );
        self.wakeups.receivers |= newly_full;
        if self.passes.has_priority(now) {
            flow.room = 0;
        }
        if flow.room == 0 {
            self.first_reads.note_no_room(now);
        }
        flow
    }

    /// What to fetch, each from just after the last record that the engine took in.
    pub fn reads(&self, stream: Stream) -> Vec<Read> {
        let first = |index| {
            let partition = &self.partitions[index];
            Read {
                partition: partition.id.clone(),
                id: partition.reading.read(),
                from: partition.reading.start(),
                is_paused: self.first_reads.is_paused(partition),
                is_jump: partition.reading.is_jump(),
            }
        };
        match stream {
            Stream::First => self.partitions.indexes().into_iter().map(first).collect(),
            Stream::Again => Vec::from_iter(self.passes.read().map(|(ownership, id, from)| Read {
                partition: self.partitions[ownership.index].id.clone(),
                id,
                from,
                is_paused: false,
                is_jump: self.passes.is_jump(),
            })),
        }
    }

    /// Ask before each of the calls below: any of them can end a read.
    pub fn is_reading(&self, id: &PartitionId, read: ReadId) -> bool {
        self.partitions.get(id).is_some_and(|partition| {
            let is_pass = |(ownership, id, _)| (ownership, id) == (partition.ownership, read);
            partition.reading.read() == read || self.passes.read().is_some_and(is_pass)
        })
    }

    /// Takes in a partition's next records.
    pub fn handle_records(
        &mut self,
        now: Instant,
        stream: Stream,
        id: &PartitionId,
        records: impl IntoIterator<Item = Fetched>,
    ) -> Option<Reset> {
        let mut index = self.partitions.index_of(id)?;
        if stream == Stream::Again {
            let stretch = (self.passes.position(index), None);
            return self.refill(now, index, stretch, records.into_iter());
        }
        let (read, read_at) = (
            self.partitions[index].reading.read(),
            self.rules.clock.tenths(now),
        );
        let mut reset = self.partitions[index]
            .reading
            .note_fetched()
            .then_some(Reset::Forward);
        let mut bytes = 0;
        for fetched in records {
            if self.partitions[index].is_cut_at(fetched.position) {
                index = self.go_back(now, index, fetched.position);
                reset = Some(Reset::Back(fetched.position.offset));
                if self.partitions[index].reading.read() != read {
                    break;
                }
            }
            bytes += fetched.cost();
            self.partitions[index].take_in(now, &self.rules, fetched, read_at);
        }
        self.first_reads.note_read(now, index, bytes);
        self.sync(now, index);
        self.jump_over_settled(now, index);
        reset
    }

    /// The reader has reached the end of the log, past any transaction markers and compacted records.
    pub fn handle_caught_up(
        &mut self,
        now: Instant,
        stream: Stream,
        id: &PartitionId,
        end: Position,
    ) -> Option<Reset> {
        let index = self.partitions.index_of(id)?;
        if stream == Stream::Again {
            // A new leader's log can look short for a moment. Only the first reader's epoch can tell.
            if self.passes.take_doubt(end.offset) {
                self.partitions[index].reading.doubt();
                self.restart_read(index);
            }
            let stretch = (self.passes.position(index), Some(end.offset));
            return self.refill(now, index, stretch, std::iter::empty());
        }
        let partition = &mut self.partitions[index];
        // Inherited acks past the end would otherwise skip the next records to take those offsets.
        if partition.known_end() > Some(end.offset) {
            let index = self.go_back(now, index, end);
            self.partitions[index].reading.note_end(end.offset);
            return Some(Reset::Back(end.offset));
        }
        let was_out_of_range = partition.reading.note_fetched();
        partition.move_to(now, end.offset);
        partition.reading.note_epoch(end.leader_epoch, false);
        self.handle_log_end(id, end.offset);
        self.sync(now, index);
        was_out_of_range.then_some(Reset::Forward)
    }

    /// The log no longer holds what was fetched from `cut` on, so a new read begins.
    pub fn handle_truncated(
        &mut self,
        now: Instant,
        stream: Stream,
        id: &PartitionId,
        cut: Position,
    ) -> Option<Reset> {
        let mut index = self.partitions.index_of(id)?;
        let reading = &self.partitions[index].reading;
        // Even at offset 0, an epoch that the log does not know would be refused for ever.
        let is_epoch_unknown = cut.leader_epoch.is_none() && reading.leader_epoch().is_some();
        let goes_back = reading.position() > Some(cut.offset)
            || (reading.position() == Some(cut.offset) && is_epoch_unknown);
        // The second reader's epoch says nothing of what the first has read. That one will tell.
        if stream == Stream::Again {
            self.passes.restart(self.partitions.next_read(), false);
            self.wakeups.rereader = true;
            return None;
        } else if goes_back {
            index = self.go_back(now, index, cut);
        }
        self.restart_read(index);
        goes_back.then_some(Reset::Back(cut.offset))
    }

    /// The position is outside the log. A new read begins at the log's start.
    pub fn handle_out_of_range(&mut self, stream: Stream, id: &PartitionId) {
        if stream == Stream::Again {
            self.passes.restart(self.partitions.next_read(), true);
            self.wakeups.rereader = true;
        } else if let Some(index) = self.partitions.index_of(id) {
            self.partitions[index].reading.note_out_of_range();
            self.restart_read(index);
        }
    }

    /// The broker says that a reader can get as far as `end`.
    pub fn handle_log_end(&mut self, id: &PartitionId, end: i64) {
        if let Some(partition) = self.partitions.get_mut(id) {
            partition.reading.note_end(end);
            partition.deaths.note_log_end(end);
        }
    }

    /// What the last fetch said: how far a reader can get, and the log's very end. An open
    /// transaction lies between the two.
    pub fn handle_watermarks(&mut self, id: &PartitionId, stable: i64, high: i64) {
        if let Some(partition) = self.partitions.get_mut(id) {
            partition.reading.note_watermarks(stable, high);
        }
    }

    /// A fault also ends when something is fetched.
    pub fn handle_obstacle(
        &mut self,
        stream: Stream,
        id: &PartitionId,
        obstacle: Option<Obstacle>,
    ) {
        match (self.partitions.index_of(id), stream) {
            (Some(index), Stream::First) => self.partitions[index].reading.note_obstacle(obstacle),
            (Some(index), Stream::Again) => self.passes.note_obstacle(index, obstacle),
            (None, _) => {}
        }
    }

    /// Whether a stretch that cannot be read begins at `offset`. An error if it cannot be skipped yet.
    pub fn is_unreadable(&self, id: &PartitionId, offset: i64) -> Result<bool, SkipError> {
        self.stopped_at(id, offset).map(|stream| stream.is_some())
    }

    /// Passes over a stretch that cannot be read. The watch ends when that is committed.
    pub fn handle_skip_unreadable(
        &mut self,
        now: Instant,
        id: &PartitionId,
        start: i64,
        end: Position,
    ) -> Result<WatchId, SkipError> {
        let stream = self.stopped_at(id, start)?.ok_or(SkipError::NotHeld)?;
        let index = self.partitions.index_of(id).ok_or(SkipError::NotOwned)?;
        let partition = &mut self.partitions[index];
        let ownership = partition.ownership;
        partition.checkpoint.touch(now);
        if stream == Stream::Again {
            // The pass may have gone back since it stopped here, and has not read what lies between.
            self.refill(now, index, (start, Some(end.offset)), std::iter::empty());
            self.wakeups.rereader |= self.passes.note_ended(ownership);
            return Ok(self.watch([Watched::below(ownership, 0)]));
        }
        partition.reading.note_fetched();
        partition.move_to(
            now,
            end.offset.max(partition.reading.position().unwrap_or(0)),
        );
        // Under the last record's epoch, a stretch that spans an election would look truncated.
        partition.reading.note_epoch(end.leader_epoch, true);
        self.restart_read(index);
        self.sync(now, index);
        Ok(self.watch([Watched::below(ownership, end.offset)]))
    }

    /// The reader that has stopped at `offset`, if one has.
    fn stopped_at(&self, id: &PartitionId, offset: i64) -> Result<Option<Stream>, SkipError> {
        let partition = self.partitions.get(id).ok_or(SkipError::NotOwned)?;
        let is_here = |it: Option<&Obstacle>| it.and_then(|it| it.kind.skippable()) == Some(offset);
        if !is_here(partition.reading.obstacle()) {
            let obstacle = self.passes.obstacle(partition.ownership.index);
            return Ok(is_here(obstacle).then_some(Stream::Again));
        }
        // Otherwise the commit could not pass it, and the next owner would meet it again.
        let lowest = partition.lanes.extent().0.or(partition.frontier());
        match lowest.filter(|&lowest| Some(lowest) < partition.reading.position()) {
            Some(unsettled) => Err(SkipError::Behind(unsettled)),
            None => Ok(Some(Stream::First)),
        }
    }

    pub(super) fn budget(&self) -> Budget {
        Budget::of(self.settings.buffer_bytes, &self.partitions)
            .holding(self.transaction.letter_bytes())
    }

    fn refill(
        &mut self,
        now: Instant,
        index: PartitionIndex,
        stretch: (i64, Option<i64>),
        records: impl Iterator<Item = Fetched>,
    ) -> Option<Reset> {
        let partition = &mut self.partitions[index];
        let reread = &mut self.topics[partition.topic].counts.reread;
        let (times, records) = (
            (now, self.rules.clock.tenths(now)),
            records.inspect(|_| *reread += 1),
        );
        let refill = (partition.lanes).refill(times, stretch, records);
        self.wakeups.reader |= self.passes.has_priority(now);
        let was_out_of_range = self.passes.note_refill(now, index, refill);
        // A lane that has caught up may have been all that kept the first reader waiting.
        self.wakeups.reader |=
            partition.lanes.tally().tails == 0 && self.first_reads.is_paused(partition);
        self.sync(now, index);
        was_out_of_range.then_some(Reset::Forward)
    }

    fn restart_read(&mut self, index: PartitionIndex) {
        let read = self.partitions.next_read();
        self.partitions[index].reading.restart(read);
        self.note_reads_changed();
    }

    /// A long stretch with no unsettled record need not be read.
    fn jump_over_settled(&mut self, now: Instant, index: PartitionIndex) {
        let partition = &self.partitions[index];
        let (Some(from), Some(offset)) = (partition.reading.start(), partition.next_wanted())
        else {
            return;
        };
        if offset - from.offset > partition.reading.offsets_in(JUMP_BYTES) {
            let read = self.partitions.next_read();
            (self.partitions[index].reading).jump(read, Position { offset, ..from });
            self.note_reads_changed();
            self.sync(now, index);
        }
    }

    /// The log was cut. A new ownership takes over what was known of the part that is left.
    fn go_back(&mut self, now: Instant, index: PartitionIndex, cut: Position) -> PartitionIndex {
        let progress = self.partitions[index].progress(&self.rules, self.rules.room);
        let mut progress = progress.unwrap_or(Progress::at(cut.offset));
        progress.cut(cut.offset);
        self.begin_again(now, index, progress, cut, true)
    }
}
