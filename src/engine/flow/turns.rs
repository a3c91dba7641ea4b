//! librdkafka restarts its rotation of partitions whenever its queue fills, so under a backlog the
//! first few starve the rest. Those that have been fed therefore rest until all have been.

use std::time::{Duration, Instant};

use crate::engine::ids::{Index, PartitionIndex};
use crate::engine::partition::{Partition, Partitions};

/// The least time that partitions fetch for before they rest for the others.
const TURN: Duration = Duration::from_millis(250);
/// A pause wastes the fetch in flight, so with a slow broker a turn is this many fetches at least.
const FETCHES_PER_TURN: u32 = 4;
/// Partitions that get nothing in their turn, by either measure, are not waited for.
const DRY_TURN: Duration = Duration::from_millis(750);
const DRY_TURN_BYTES: usize = 16 << 20;
const EXCUSED_FOR: Duration = Duration::from_secs(10);

pub struct Turns {
    /// By partition index.
    places: Vec<Place>,
    began: Instant,
    /// When a hungry partition was last fed, or the reader last had no room to feed one.
    advanced_at: Instant,
    bytes_since_advance: usize,
    bytes_this_turn: usize,
}

/// A partition's place in the round.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Unfed,
    /// It got nothing in its turn, and is not waited for until then.
    Excused(Instant),
    Fed,
    /// It has had its turn, and waits for the round to end.
    Resting,
}

impl Turns {
    pub fn new(now: Instant) -> Self {
        Self {
            places: Vec::new(),
            began: now,
            advanced_at: now,
            bytes_since_advance: 0,
            bytes_this_turn: 0,
        }
    }

    pub fn note_assigned(&mut self, index: PartitionIndex) {
        let len = self.places.len().max(index.to_usize() + 1);
        self.places.resize(len, Place::Unfed);
        self.places[index.to_usize()] = Place::Unfed;
    }

    pub fn note_read(&mut self, now: Instant, index: PartitionIndex, bytes: usize) {
        self.bytes_since_advance += bytes;
        self.bytes_this_turn += bytes;
        if let place @ (Place::Unfed | Place::Excused(_)) = &mut self.places[index.to_usize()] {
            *place = Place::Fed;
            (self.advanced_at, self.bytes_since_advance) = (now, 0);
        }
    }

    pub fn note_no_room(&mut self, now: Instant) {
        self.advanced_at = now;
    }

    pub fn is_resting(&self, partition: &Partition) -> bool {
        self.places[partition.ownership.index.to_usize()] == Place::Resting
    }

    pub fn update(
        &mut self,
        (now, round_trip): (Instant, Duration),
        turn_bytes: usize,
        partitions: &Partitions,
        is_held_back: impl Fn(&Partition) -> bool,
    ) {
        let [turn, dry_turn] = [TURN, DRY_TURN].map(|time| time.max(FETCHES_PER_TURN * round_trip));
        let index = |partition: &Partition| partition.ownership.index.to_usize();
        let is_hungry = |partition: &Partition, place| {
            let is_due = match place {
                Place::Unfed => true,
                Place::Excused(until) => now >= until,
                Place::Fed | Place::Resting => false,
            };
            is_due && partition.reading.is_behind() && !is_held_back(partition)
        };
        let is_any_hungry = partitions
            .iter()
            .any(|p| is_hungry(p, self.places[index(p)]));
        let is_dry = partitions.iter().any(|p| self.is_resting(p))
            && (now >= self.advanced_at + dry_turn || self.bytes_since_advance > DRY_TURN_BYTES);
        if !is_any_hungry || is_dry {
            for partition in partitions.iter() {
                let place = &mut self.places[index(partition)];
                *place = match *place {
                    _ if is_dry && is_hungry(partition, *place) => {
                        Place::Excused(now + EXCUSED_FOR)
                    }
                    Place::Excused(until) => Place::Excused(until),
                    _ => Place::Unfed,
                };
            }
            (self.began, self.advanced_at) = (now, now);
            (self.bytes_since_advance, self.bytes_this_turn) = (0, 0);
        } else if self.bytes_this_turn >= turn_bytes && now >= self.began + turn {
            (self.began, self.bytes_this_turn) = (now, 0);
            for partition in partitions.iter() {
                let place = &mut self.places[index(partition)];
                // One that has caught up takes little, and its next record should not wait.
                match (*place, partition.reading.is_behind()) {
                    // The wait for the hungry starts again only when a partition begins to rest.
                    // Otherwise a trickle elsewhere would keep the round from ever ending.
                    (Place::Fed, true) => {
                        *place = Place::Resting;
                        (self.advanced_at, self.bytes_since_advance) = (now, 0);
                    }
                    (Place::Resting, false) => *place = Place::Fed,
                    _ => {}
                }
            }
        }
    }
}
