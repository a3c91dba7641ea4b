//! How much to read, and which partitions not to fetch.
//!
//! Half of the buffer is a pool for whichever partitions need it. Most of the rest is equal shares,
//! which stuck partitions cannot take from the others. What is left is for those assigned later.
//!
//! Not reading costs nothing: librdkafka's queue fills and fetching stops. Pausing a partition
//! throws away what librdkafka holds for it, so it is used only to let another partition through.

use std::time::{Duration, Instant};

use super::Engine;
use super::buffer::{Buffer, RECORD_OVERHEAD_BYTES};
use super::partition::Partition;
use crate::record::PartitionId;

/// Unlent records kept ready for a busy app: this many bytes or batches, whichever is more. More
/// than that falls out of the processor's cache, and is slower.
const READ_AHEAD_BYTES: usize = 2 << 20;
const READ_AHEAD_BATCHES: usize = 2;
/// A reader with no room is woken once this much has been lent or settled.
const WAKE_READER_BYTES: usize = 256 << 10;
/// A partition that settles nothing for this long is stuck.
const STUCK_AFTER: Duration = Duration::from_secs(1);
/// The least time that partitions fetch for before they rest for the others.
const TURN: Duration = Duration::from_millis(250);
/// A pause wastes the fetch in flight, so with a slow broker a turn is this many fetches at least.
const FETCHES_PER_TURN: u32 = 4;
/// A turn also lasts this fraction of the buffer.
const TURNS_PER_BUFFER: usize = 4;
/// Partitions that get nothing in their turn, by either measure, are not waited for.
const DRY_TURN: Duration = Duration::from_millis(750);
const DRY_TURN_BYTES: usize = 16 << 20;
const EXCUSED_FOR: Duration = Duration::from_secs(10);

/// What the reader should do now.
#[derive(Debug, Default)]
pub struct Flow {
    /// [`Engine::reads`] has changed. It already has the pauses below.
    pub have_reads_changed: bool,
    /// How many bytes to read. The record that crosses it is still taken.
    pub room: usize,
    /// Stop fetching these, after reading as much of what is already fetched as `room` allows.
    pub pause: Vec<PartitionId>,
    pub resume: Vec<PartitionId>,
}

/// One partition's part in flow control.
#[derive(Clone, Copy, Default)]
pub(super) struct Fetching {
    /// As the reader was last told.
    pub paused: bool,
    /// Stuck above its share with the pool used up.
    pub crowding: bool,
    /// It has been read from in this round.
    fed: bool,
    /// It has had its turn, and waits for the round to end.
    resting: bool,
    excused_until: Option<Instant>,
}

/// What the app's last receive says about how far to read.
#[derive(Default)]
pub(super) struct Demand {
    /// How many records the last receive wanted, if it ran out of lanes.
    wanted: usize,
    /// What recent batches took of the buffer: the largest, fading.
    batch_bytes: usize,
    /// The last receive got nothing.
    starved: bool,
    /// The reader had no room, and has not been woken since.
    reader_waits: bool,
    freed_bytes: usize,
    /// Nothing more can be read until something settles.
    pub full: bool,
}

/// librdkafka restarts its rotation of partitions whenever its queue fills, so under a backlog the
/// first few starve the rest. Those that have been fed therefore rest until all have been.
pub(super) struct Turns {
    began: Instant,
    /// When a hungry partition was last fed, or the reader last had no room to feed one.
    advanced_at: Instant,
    bytes_since_advance: usize,
    bytes_this_turn: usize,
}

impl Turns {
    pub fn new(now: Instant) -> Self {
        Self {
            began: now,
            advanced_at: now,
            bytes_since_advance: 0,
            bytes_this_turn: 0,
        }
    }

    pub fn note_read(&mut self, now: Instant, partition: &mut Partition, bytes: usize) {
        self.bytes_since_advance += bytes;
        self.bytes_this_turn += bytes;
        if !std::mem::replace(&mut partition.fetching.fed, true) {
            partition.fetching.excused_until = None;
            (self.advanced_at, self.bytes_since_advance) = (now, 0);
        }
    }

    fn update(
        &mut self,
        now: Instant,
        turn_bytes: usize,
        round_trip: Duration,
        partitions: &mut slab::Slab<Partition>,
    ) {
        let [turn, dry_turn] = [TURN, DRY_TURN].map(|time| time.max(FETCHES_PER_TURN * round_trip));
        let is_hungry = |p: &Partition| {
            let excused = p.fetching.excused_until.is_some_and(|until| now < until);
            !p.fetching.fed && p.is_behind() && !p.is_held_back() && !excused
        };
        let any_hungry = partitions.iter().any(|(_, p)| is_hungry(p));
        let is_dry = partitions.iter().any(|(_, p)| p.fetching.resting)
            && (now >= self.advanced_at + dry_turn || self.bytes_since_advance > DRY_TURN_BYTES);
        if !any_hungry || is_dry {
            for (_, partition) in partitions {
                if is_dry && is_hungry(partition) {
                    partition.fetching.excused_until = Some(now + EXCUSED_FOR);
                }
                (partition.fetching.fed, partition.fetching.resting) = (false, false);
            }
            *self = Self::new(now);
        } else if self.bytes_this_turn >= turn_bytes && now >= self.began + turn {
            (self.began, self.bytes_this_turn) = (now, 0);
            for (_, partition) in partitions {
                // One that has caught up takes little, and its next record should not wait.
                let rests = partition.fetching.fed && partition.is_behind();
                // Only a new rest gives the hungry a new chance. Otherwise a trickle elsewhere
                // would keep the round from ever running dry.
                if !std::mem::replace(&mut partition.fetching.resting, rests) && rests {
                    (self.advanced_at, self.bytes_since_advance) = (now, 0);
                }
            }
        }
    }
}

impl Partition {
    fn is_held_back(&self) -> bool {
        self.paused || self.draining || self.fetching.crowding
    }

    fn is_stuck(&self, now: Instant) -> bool {
        self.held > 0 && now >= self.progressed_at + STUCK_AFTER
    }
}

impl Buffer {
    /// Notes bytes that were lent for the first time or settled, either of which may make room.
    #[inline]
    pub fn note_room(&mut self, bytes: usize) {
        if self.demand.reader_waits {
            self.demand.freed_bytes += bytes;
            if self.demand.freed_bytes >= WAKE_READER_BYTES.min(self.settings.buffer_bytes / 16) {
                self.demand.full = false;
                self.wake_reader();
            }
        }
    }

    pub fn note_shortfall(&mut self, wanted: usize, starved: bool) {
        if wanted > self.demand.wanted || (starved && !self.demand.starved) {
            self.wake_reader();
        }
        (self.demand.wanted, self.demand.starved) = (wanted, starved);
    }

    pub fn note_batch(&mut self, records: usize, bytes: usize) {
        let faded = self.demand.batch_bytes - self.demand.batch_bytes / 8;
        self.demand.batch_bytes = faded.max(bytes + records * RECORD_OVERHEAD_BYTES);
    }

    fn wake_reader(&mut self) {
        self.wakeups.reader |= std::mem::take(&mut self.demand.reader_waits);
    }

    /// Decides which partitions are crowding the rest, and returns the room left in the pool.
    fn share_out(&mut self, now: Instant, lease_bytes: usize) -> usize {
        let pool = self.settings.buffer_bytes / 2;
        let share = pool * 3 / 4 / self.partitions.len().max(1);
        let (mut held, mut pooled, mut is_one_waiting) = (lease_bytes, 0, false);
        for (_, p) in &self.partitions {
            held += p.held_bytes;
            pooled += p.held_bytes.saturating_sub(share);
            is_one_waiting |= p.held_bytes <= share && p.is_behind() && !p.is_held_back();
        }
        let starved = self.demand.starved && self.ring.is_empty();
        let mut blocked = false;
        for (_, p) in &mut self.partitions {
            if p.held_bytes <= share / 2 || pooled <= pool / 2 {
                p.fetching.crowding = false;
            } else if p.held_bytes > share && pooled >= pool {
                p.fetching.crowding |= is_one_waiting && (starved || p.is_stuck(now));
                blocked |= !p.is_held_back();
            }
        }
        let room = self.settings.buffer_bytes.saturating_sub(held);
        if blocked {
            0
        } else {
            // Past the pool, small steps: whatever is read may all belong to a stuck partition.
            room.min(pool.saturating_sub(pooled).max(share / 8).max(1))
        }
    }

    /// How much more the app has use for.
    fn read_ahead(&self, now: Instant) -> usize {
        let ahead = READ_AHEAD_BYTES.max(READ_AHEAD_BATCHES * self.demand.batch_bytes);
        let ahead = ahead.min(self.settings.buffer_bytes / 4);
        if self.demand.wanted > 0 && self.ready_lanes() < self.demand.wanted {
            return ahead;
        }
        let flowing = self
            .partitions
            .iter()
            .filter(|(_, p)| !p.is_held_back() && !p.is_stuck(now));
        ahead.saturating_sub(flowing.map(|(_, p)| p.unlent_bytes).sum())
    }
}

impl Engine {
    /// What to read and pause now. Poll again after reading, when woken, and ten times a second.
    /// `round_trip` is how long the broker takes over a fetch.
    pub fn poll_flow(&mut self, now: Instant, round_trip: Duration) -> Flow {
        let buffer = &mut self.buffer;
        let room = buffer.share_out(now, self.leases.open_bytes());
        // An app that is short of lanes needs the other partitions sooner than it needs thrift.
        let turn_bytes = match buffer.demand.wanted {
            0 => buffer.settings.buffer_bytes / TURNS_PER_BUFFER,
            _ => 1,
        };
        self.turns
            .update(now, turn_bytes, round_trip, &mut buffer.partitions);

        let mut flow = Flow {
            have_reads_changed: std::mem::take(&mut buffer.have_reads_changed),
            ..Flow::default()
        };
        let (mut any_crowding, mut any_to_read) = (false, false);
        for (_, partition) in &mut buffer.partitions {
            let paused = partition.is_held_back() || partition.fetching.resting;
            if std::mem::replace(&mut partition.fetching.paused, paused) != paused {
                let changes = if paused {
                    &mut flow.pause
                } else {
                    &mut flow.resume
                };
                changes.push(partition.id.clone());
            }
            any_crowding |= partition.fetching.crowding;
            any_to_read |= partition.is_behind() && !partition.is_held_back();
        }
        flow.room = if flow.pause.is_empty() {
            room.min(buffer.read_ahead(now))
        } else {
            room
        };
        if flow.room == 0 {
            self.turns.advanced_at = now;
        }

        let full = room == 0 || (any_crowding && !any_to_read);
        buffer.wakeups.receivers |= full && !buffer.demand.full;
        buffer.demand.full = full;
        buffer.demand.reader_waits = flow.room == 0 || any_crowding;
        buffer.demand.freed_bytes = 0;
        flow
    }
}
