//! Where the second reader reads. It serves the parked lanes of one partition at a time.
//!
//! A pass goes forward, and waits for a lane that has enough, so that lanes share what is fetched.
//! It leaves a slow lane behind, or goes back for one, as often as it can afford.

use std::time::{Duration, Instant};

use super::{Budget, Flow, parking};
use crate::engine::ids::{Index, LaneId, Ownership, PartitionIndex, ReadId};
use crate::engine::partition::{Obstacle, Partition, Partitions, Rules};
use crate::engine::store::{Class, Refill};
use crate::record::Position;

/// Reading through this much is quicker than starting anew beyond it.
const JUMP_BYTES: usize = 1 << 20;
/// Going back this far for a lane costs less than another pass for it.
const CLOSE_BYTES: usize = 4 << 20;
/// What a new start throws away of the fetches made ahead.
const START_BYTES: usize = 512 << 10;
/// Records that no lane wanted are a debt. A pass goes back once that is paid off at the first
/// rate, and leaves a lane behind, which makes it go back later, once it is at the second.
const REWIND_BYTES_PER_SECOND: f64 = 64e6;
const SPLIT_BYTES_PER_SECOND: f64 = 4e6;
const DEBT_MAX: Duration = Duration::from_secs(15);
const DEBT_FORGIVEN: Duration = Duration::from_millis(100);
/// A lane that holds others up for this long is slow.
const SLOW_AFTER: Duration = Duration::from_millis(250);
/// A partition's turn, from its first record. The wait for that has its own limit.
const TURN: Duration = Duration::from_secs(1);
const SILENT_TURN: Duration = Duration::from_secs(20);
const REST_AFTER_FAULT: Duration = Duration::from_secs(5);
/// The reader is closed after this long with nothing to do.
const IDLE_MAX: Duration = Duration::from_secs(10);
const CHUNK_BYTES_MIN: usize = 256 << 10;

pub struct Passes {
    /// By partition index.
    passes: Vec<Pass>,
    current: Option<Current>,
    have_reads_changed: bool,
    /// A partition has been assigned since the last read began, perhaps of a topic made anew.
    has_new_partition: bool,
    is_out_of_room: bool,
    /// The whole buffer was full when it had a lane to serve, and no lane has got a record since.
    starved_at: Option<Instant>,
    trim_at: Instant,
}

/// The partition that the reader is on.
struct Current {
    ownership: Ownership,
    read: ReadId,
    is_jump: bool,
    /// The log no longer holds the position, so it is being read from its start.
    is_out_of_range: bool,
    /// How far the log was known to reach when the read began.
    known_end: Option<i64>,
    turn_ends: Instant,
    has_read: bool,
    used_at: Instant,
}

struct Pass {
    /// The next offset to read.
    position: i64,
    /// The lanes that it waits for, and since when another has waited for them.
    sated: Vec<LaneId>,
    blocked_since: Option<Instant>,
    /// Since when a claim has lain behind the position.
    behind_since: Option<Instant>,
    rewind_at: Instant,
    split_at: Instant,
    rests_until: Instant,
    obstacle: Option<Obstacle>,
    /// Its read has stopped at a fault that no lane waited behind, and will not go on.
    is_broken: bool,
}

impl Passes {
    pub fn new(now: Instant) -> Self {
        Self {
            passes: Vec::new(),
            current: None,
            have_reads_changed: false,
            has_new_partition: false,
            is_out_of_room: false,
            starved_at: None,
            trim_at: now,
        }
    }

    pub fn note_assigned(&mut self, now: Instant, index: PartitionIndex) {
        let len = self.passes.len().max(index.to_usize() + 1);
        self.passes.resize_with(len, || Pass::new(now));
        self.passes[index.to_usize()] = Pass::new(now);
        self.has_new_partition = true;
    }

    /// True if the reader was on that ownership.
    pub fn note_ended(&mut self, ownership: Ownership) -> bool {
        let was_current = self
            .current
            .take_if(|it| it.ownership == ownership)
            .is_some();
        self.have_reads_changed |= was_current;
        was_current
    }

    pub fn is_out_of_room(&self) -> bool {
        self.is_out_of_room
    }

    /// Whether the first reader must leave it the room that comes free.
    pub fn has_priority(&self, now: Instant) -> bool {
        self.starved_at.is_some_and(|at| now < at + TURN)
    }

    /// The read, and where it has got to. `None` there for the start of the log.
    pub fn read(&self) -> Option<(Ownership, ReadId, Option<Position>)> {
        let current = self.current.as_ref()?;
        let position = self.position(current.ownership.index);
        let from = (!current.is_out_of_range).then_some(Position::at(position));
        Some((current.ownership, current.read, from))
    }

    /// Whether the client that made the last read will do for this one.
    pub fn is_jump(&self) -> bool {
        self.current.as_ref().is_some_and(|current| current.is_jump)
    }

    pub fn position(&self, index: PartitionIndex) -> i64 {
        self.passes[index.to_usize()].position
    }

    pub fn obstacle(&self, index: PartitionIndex) -> Option<&Obstacle> {
        self.passes[index.to_usize()].obstacle.as_ref()
    }

    pub fn note_obstacle(&mut self, index: PartitionIndex, obstacle: Option<Obstacle>) {
        self.passes[index.to_usize()].obstacle = obstacle;
    }

    /// Whether a log that ends here seems to have lost records since the read began. True once.
    pub fn take_doubt(&mut self, end: i64) -> bool {
        let known_end = self.current.as_mut().map(|current| &mut current.known_end);
        known_end.is_some_and(|known_end| known_end.take_if(|known| *known > end).is_some())
    }

    /// Begins another read: from the log's start, or else from the position.
    pub fn restart(&mut self, read: ReadId, is_out_of_range: bool) {
        if let Some(current) = &mut self.current {
            (current.read, current.is_out_of_range) = (read, is_out_of_range);
            current.is_jump = false;
            self.have_reads_changed = true;
        }
    }

    /// True if this is the first that was read since the position was out of range.
    pub fn note_refill(&mut self, now: Instant, index: PartitionIndex, refill: Refill) -> bool {
        let pass = &mut self.passes[index.to_usize()];
        (pass.position, pass.obstacle) = (refill.position, None);
        pass.sated.extend(refill.sated);
        self.starved_at.take_if(|_| refill.is_any_taken);
        pass.owe(now, refill.wasted_bytes);
        let current = self.current.as_mut();
        let Some(current) = current.filter(|it| it.ownership.index == index) else {
            return false;
        };
        if !std::mem::replace(&mut current.has_read, true) {
            current.turn_ends = now + TURN;
        }
        std::mem::take(&mut current.is_out_of_range)
    }

    pub fn poll(
        &mut self,
        now: Instant,
        budget: Budget,
        partitions: &mut Partitions,
        rules: &Rules,
    ) -> Flow {
        let lane_bytes = budget.lane_bytes(partitions);
        for partition in partitions.iter_mut() {
            let long_tail = partition.reading.offsets_in(2 * budget.bytes);
            partition.lanes.set_refill_sizes(lane_bytes, long_tail);
        }
        let refilled = |p: &Partition| p.lanes.tally().bytes_of(Class::Refilled);
        let refilled: usize = partitions.iter().map(refilled).sum();
        let free = (budget.refill_pool().saturating_sub(refilled)).min(budget.free());

        let is_wanted = self.steer(now, partitions);
        self.is_out_of_room = is_wanted && free == 0;
        if budget.free() == 0 || !is_wanted {
            self.starved_at = is_wanted.then_some(now);
        }
        if self.is_out_of_room && now >= self.trim_at {
            self.trim_at = now + SLOW_AFTER;
            parking::trim_refilled(budget, partitions, rules);
        }
        let room = free.min(CHUNK_BYTES_MIN.max(lane_bytes));
        Flow {
            have_reads_changed: std::mem::take(&mut self.have_reads_changed),
            room: if is_wanted { room } else { 0 },
            ..Flow::default()
        }
    }

    /// Moves the reader to where it is wanted. False if that is nowhere.
    fn steer(&mut self, now: Instant, partitions: &mut Partitions) -> bool {
        let Some((index, start)) = self.choose(now, partitions) else {
            let idle = self.current.take_if(|it| now >= it.used_at + IDLE_MAX);
            self.have_reads_changed |= idle.is_some();
            return false;
        };
        let (partition, pass) = (&partitions[index], &mut self.passes[index.to_usize()]);
        let near = pass.position..pass.position + partition.reading.offsets_in(JUMP_BYTES);
        if let Some(current) = &mut self.current
            && current.ownership.index == index
            && !pass.is_broken
            && (near.contains(&start) || (current.is_out_of_range && start >= pass.position))
        {
            current.used_at = now;
            return true;
        }
        if start < pass.position {
            pass.behind_since = None;
        }
        (pass.position, pass.is_broken) = (start, false);
        pass.owe(now, START_BYTES);
        let (ownership, known_end) = (partition.ownership, partition.known_end());
        self.current = Some(Current {
            ownership,
            read: partitions.next_read(),
            is_jump: !std::mem::take(&mut self.has_new_partition),
            is_out_of_range: false,
            known_end,
            turn_ends: now + SILENT_TURN,
            has_read: false,
            used_at: now,
        });
        self.have_reads_changed = true;
        true
    }

    /// The current partition while its turn lasts, and then the next that has a claim.
    fn choose(&mut self, now: Instant, partitions: &Partitions) -> Option<(PartitionIndex, i64)> {
        let passes = &mut self.passes;
        let wish = |passes: &mut [Pass], partition: &Partition| {
            let index = partition.ownership.index;
            Some((index, passes[index.to_usize()].wish(now, partition)?))
        };
        let Some(current) = &self.current else {
            return partitions.iter().find_map(|it| wish(passes, it));
        };
        let (index, partition) = (
            current.ownership.index,
            &partitions[current.ownership.index],
        );
        let own = wish(passes, partition);
        let has_fault =
            (passes[index.to_usize()].obstacle.as_ref()).is_some_and(|it| it.kind.is_fault());
        if own.is_some() && now < current.turn_ends && !(has_fault && current.is_tried(now)) {
            return own;
        }
        let later = partitions.iter().filter(|p| p.ownership.index > index);
        let earlier = partitions.iter().filter(|p| p.ownership.index < index);
        let other = later.chain(earlier).find_map(|it| wish(passes, it));
        if has_fault && other.is_some() {
            passes[index.to_usize()].rests_until = now + REST_AFTER_FAULT;
        }
        other.or(own)
    }
}

impl Current {
    /// Whether a fault that is known from an earlier turn has had the time to pass.
    fn is_tried(&self, now: Instant) -> bool {
        self.has_read || now + SILENT_TURN >= self.turn_ends + TURN
    }
}

impl Pass {
    fn new(now: Instant) -> Self {
        Self {
            position: 0,
            sated: Vec::new(),
            blocked_since: None,
            behind_since: None,
            rewind_at: now,
            split_at: now,
            rests_until: now,
            obstacle: None,
            is_broken: false,
        }
    }

    fn owe(&mut self, now: Instant, bytes: usize) {
        for (at, rate) in [
            (&mut self.rewind_at, REWIND_BYTES_PER_SECOND),
            (&mut self.split_at, SPLIT_BYTES_PER_SECOND),
        ] {
            let paid_at = now.max(*at) + Duration::from_secs_f64(bytes as f64 / rate);
            *at = paid_at.min(now + DEBT_MAX);
        }
    }

    /// The offset that the partition's lanes should be served from now.
    fn wish(&mut self, now: Instant, partition: &Partition) -> Option<i64> {
        let (lanes, position) = (&partition.lanes, self.position);
        let Some(first) = lanes.claim_from(i64::MIN) else {
            (self.blocked_since, self.behind_since) = (None, None);
            self.is_broken |= self.obstacle.take().is_some_and(|it| it.kind.is_fault());
            return None;
        };
        if partition.is_draining() || now < self.rests_until {
            return None;
        }
        let mut ahead = lanes.claim_from(position);
        // A pass that has gone back for one record must not overtake these lanes on its return.
        let mut first_sated = i64::MAX;
        self.sated.retain(|&lane| {
            let need = lanes.sated_at(lane, position);
            first_sated = first_sated.min(need.unwrap_or(i64::MAX));
            need.is_some()
        });
        let reach = partition.reading.offsets_in(JUMP_BYTES);
        let is_blocked = ahead.is_some_and(|ahead| first_sated < ahead + reach);
        self.blocked_since = is_blocked.then(|| self.blocked_since.unwrap_or(now));
        match self.blocked_since {
            Some(since) if now >= self.split_at.max(since + SLOW_AFTER) => self.sated.clear(),
            Some(_) => ahead = None,
            None => {}
        }
        self.behind_since = (first < position).then(|| self.behind_since.unwrap_or(now));
        let may_rewind = self.behind_since.is_some_and(|since| {
            let is_paid = now + DEBT_FORGIVEN >= self.rewind_at;
            let is_close = position - first < partition.reading.offsets_in(CLOSE_BYTES);
            (is_paid && (is_close || ahead.is_none())) || now >= since + DEBT_MAX
        });
        if may_rewind { Some(first) } else { ahead }
    }
}
