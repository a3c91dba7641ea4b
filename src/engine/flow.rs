//! How much the first reader may read, and which partitions it must not fetch.
//!
//! Not reading costs nothing: librdkafka's queue fills and fetching stops. Pausing a partition
//! throws away what librdkafka holds for it, so it is used only to let another partition through.

mod budget;
mod demand;
mod parking;
mod passes;
mod turns;

use std::time::{Duration, Instant};

pub(super) use self::budget::Budget;
use self::budget::first_read_bytes;
pub(super) use self::demand::Demand;
pub(super) use self::passes::Passes;
use self::turns::Turns;
use super::ids::{Index, PartitionIndex, RouteId, RouteSet};
use super::partition::{Partition, Partitions, Rules};
use super::store::Class;
use crate::record::PartitionId;

/// A partition that settles nothing for this long is stuck.
const STUCK_AFTER: Duration = Duration::from_secs(1);
/// Parking looks at every lane, so a try that frees little is not repeated sooner than this.
const PARKING_REST: Duration = Duration::from_millis(100);
/// A turn lasts this fraction of the buffer.
const TURNS_PER_BUFFER: usize = 4;

/// What a reader should do now.
#[derive(Debug, Default)]
pub struct Flow {
    /// Its reads have changed. They already have the pauses below.
    pub have_reads_changed: bool,
    /// How many bytes to read. The record that crosses it is still taken.
    pub room: usize,
    /// Stop fetching these, after reading as much of what is already fetched as `room` allows.
    pub pause: Vec<PartitionId>,
    pub resume: Vec<PartitionId>,
}

pub(super) struct FirstReads {
    /// By partition index.
    fetching: Vec<Fetching>,
    turns: Turns,
    have_reads_changed: bool,
    park_at: Instant,
}

/// One partition's part in flow control.
#[derive(Clone, Copy, Default)]
struct Fetching {
    /// As the reader was last told.
    is_paused: bool,
    /// Stuck above its share with the pool used up, or with too many parked records.
    is_crowding: bool,
    /// It has its share of records that will not be taken soon: they are not due, or their route's
    /// app is slow while other routes share the reader.
    is_ahead: bool,
}

/// One route's partitions, taken together.
#[derive(Clone, Copy, Default)]
struct Outlook {
    ready_lanes: usize,
    /// Its app would take records of other lanes.
    is_short: bool,
    /// Some partition that is fetched has more in the log.
    is_behind: bool,
    /// Some partition has used up the pool, so that nothing is read until records settle.
    is_blocking: bool,
    is_any_blocked: bool,
    is_any_readable: bool,
    unlent_bytes: usize,
}

impl FirstReads {
    pub fn new(now: Instant) -> Self {
        Self {
            fetching: Vec::new(),
            turns: Turns::new(now),
            have_reads_changed: false,
            park_at: now,
        }
    }

    /// The partition has a new read, which is not paused.
    pub fn note_assigned(&mut self, index: PartitionIndex) {
        let len = self.fetching.len().max(index.to_usize() + 1);
        self.fetching.resize(len, Fetching::default());
        self.fetching[index.to_usize()] = Fetching::default();
        self.turns.note_assigned(index);
    }

    /// The read of an ownership that has ended goes on for the next.
    pub fn keep_pause(&mut self, index: PartitionIndex, is_paused: bool) {
        self.fetching[index.to_usize()].is_paused = is_paused;
    }

    pub fn note_reads_changed(&mut self) {
        self.have_reads_changed = true;
    }

    pub fn note_read(&mut self, now: Instant, index: PartitionIndex, bytes: usize) {
        self.turns.note_read(now, index, bytes);
    }

    pub fn is_paused(&self, partition: &Partition) -> bool {
        self.of(partition).is_paused
    }

    pub fn is_crowding(&self, partition: &Partition) -> bool {
        self.of(partition).is_crowding
    }

    /// Parks lanes if their bytes are wanted for other records. True if it tried.
    pub fn make_room(
        &mut self,
        now: Instant,
        budget: Budget,
        demand: &Demand,
        partitions: &mut Partitions,
        rules: &Rules,
    ) -> bool {
        let is_short = budget.pooled(partitions) >= budget.pool() * 7 / 8
            || budget.free() <= budget.bytes / 8
            || self.fetching.iter().any(|it| it.is_crowding);
        let is_wanted = |p: &Partition| {
            let has_records = p.reading.is_behind() || p.lanes.claim_from(i64::MIN).is_some();
            has_records && !p.is_paused() && !p.is_draining()
        };
        if now < self.park_at || !is_short || !partitions.iter().any(is_wanted) {
            return false;
        }
        let mut short = RouteSet::default();
        for route in demand.routes() {
            short.add_if(
                route,
                demand
                    .of(route)
                    .is_short(now, partitions.ready_lanes(route)),
            );
        }
        let (freed, has_new_reads) = parking::park(now, budget, short, partitions, rules);
        self.have_reads_changed |= has_new_reads;
        if freed < budget.pool() / 8 {
            self.park_at = now + PARKING_REST;
        }
        true
    }

    /// The reader has no room, so a partition that is not fed is not to blame.
    pub fn note_no_room(&mut self, now: Instant) {
        self.turns.note_no_room(now);
    }

    /// `round_trip` is how long the broker takes over a fetch. Also returns the routes that have
    /// just run out of room.
    pub fn poll(
        &mut self,
        (now, round_trip): (Instant, Duration),
        budget: Budget,
        demand: &mut Demand,
        partitions: &Partitions,
    ) -> (Flow, RouteSet) {
        let mut routes = Vec::from_iter(demand.routes().map(|route| {
            let ready_lanes = partitions.ready_lanes(route);
            Outlook {
                ready_lanes,
                is_short: demand.of(route).is_short(now, ready_lanes),
                ..Outlook::default()
            }
        }));
        self.find_those_ahead(now, budget, demand, partitions, &mut routes);
        let room = self.share_out(now, budget, demand, partitions, &mut routes);
        // An app that is short of lanes needs the other partitions sooner than it needs thrift.
        let is_wanting = |it: RouteId| routes[it.0].is_behind && demand.of(it).wanted() > 0;
        let turn_bytes = match demand.routes().any(is_wanting) {
            true => 1,
            false => budget.bytes / TURNS_PER_BUFFER,
        };
        let fetching = &self.fetching;
        let is_held_back = |p: &Partition| fetching[p.ownership.index.to_usize()].holds_back(p);
        (self.turns).update((now, round_trip), turn_bytes, partitions, is_held_back);

        let mut flow = Flow {
            have_reads_changed: std::mem::take(&mut self.have_reads_changed),
            ..Flow::default()
        };
        // A pause throws away what has been fetched, so that is read first. What is read for a
        // partition that is ahead stays long, and may not take all of the pool.
        let mut salvage = 0;
        for p in partitions.iter() {
            let fetching = &mut self.fetching[p.ownership.index.to_usize()];
            let is_held_back = fetching.holds_back(p);
            let is_paused = is_held_back || self.turns.is_resting(p);
            match (
                std::mem::replace(&mut fetching.is_paused, is_paused),
                is_paused,
            ) {
                (false, true) => {
                    flow.pause.push(p.id.clone());
                    salvage = salvage.max(match fetching.is_ahead {
                        true => (budget.pool() / 2).saturating_sub(budget.pooled(partitions)),
                        false => usize::MAX,
                    });
                }
                (true, false) => flow.resume.push(p.id.clone()),
                _ => {}
            }
            let route = &mut routes[p.route.0];
            let is_full = p.full_for(now).is_some() || p.deaths.is_wary();
            route.is_any_blocked |= fetching.is_crowding || (is_full && p.has_ready());
            route.is_any_readable |= p.reading.is_behind() && !is_held_back && !is_full;
            if !is_held_back && p.stuck_for(now) < STUCK_AFTER {
                route.unlent_bytes += unlent_bytes(p);
            }
        }
        flow.room = room.min(salvage.max(read_ahead(now, budget, demand, &routes)));

        let mut newly_full = RouteSet::default();
        for (id, route) in demand.routes().zip(&routes) {
            let is_stuck = route.is_any_blocked && !route.is_any_readable;
            let is_full = budget.free() == 0 || route.is_blocking || is_stuck;
            newly_full.add_if(id, demand.note_full(id, is_full));
        }
        let is_any_ahead = self.fetching.iter().any(|it| it.is_ahead);
        let is_any_blocked = routes.iter().any(|it| it.is_any_blocked);
        demand.note_reader_waiting(flow.room == 0 || is_any_blocked || is_any_ahead);
        (flow, newly_full)
    }

    fn find_those_ahead(
        &mut self,
        now: Instant,
        budget: Budget,
        demand: &Demand,
        partitions: &Partitions,
        routes: &mut [Outlook],
    ) {
        let (share, is_shared) = (budget.share(partitions), routes.len() > 1);
        for p in partitions.iter() {
            let fetching = &mut self.fetching[p.ownership.index.to_usize()];
            let (app, route) = (demand.of(p.route), &mut routes[p.route.0]);
            let is_slow = is_shared
                && !route.is_short
                && app.is_slow(now)
                && (fetching.is_ahead || app.has_lanes_enough(now, route.ready_lanes));
            let waiting = match (is_slow, app.is_down()) {
                (true, true) => first_read_bytes(p),
                (true, false) => unlent_bytes(p),
                (false, _) => p.delayed_until().map_or(0, |_| p.queued_bytes()),
            };
            let most = if fetching.is_ahead { share / 2 } else { share };
            fetching.is_ahead = waiting > most && !p.reading.is_doubted();
            route.is_behind |= p.reading.is_behind() && !fetching.holds_back(p);
        }
    }

    /// Decides which partitions are crowding the rest, and returns the room left in the pool.
    fn share_out(
        &mut self,
        now: Instant,
        budget: Budget,
        demand: &Demand,
        partitions: &Partitions,
        routes: &mut [Outlook],
    ) -> usize {
        let (pool, share) = (budget.pool(), budget.share(partitions));
        let pooled = budget.pooled(partitions);
        let is_one_waiting = partitions.iter().any(|p| {
            first_read_bytes(p) <= share && p.reading.is_behind() && !self.of(p).holds_back(p)
        });
        for p in partitions.iter() {
            let fetching = &mut self.fetching[p.ownership.index.to_usize()];
            if p.parked_bytes() >= budget.parked_max {
                fetching.is_crowding = true;
            } else if first_read_bytes(p) <= share / 2 || pooled <= pool / 2 {
                fetching.is_crowding = false;
            } else if first_read_bytes(p) > share && pooled >= pool {
                let is_missed = |id: RouteId| match id == p.route {
                    true => demand.of(id).is_starved() && routes[id.0].ready_lanes == 0,
                    false => routes[id.0].is_short && routes[id.0].is_behind,
                };
                let is_in_the_way =
                    demand.routes().any(is_missed) || p.stuck_for(now) >= STUCK_AFTER;
                fetching.is_crowding |= is_one_waiting && is_in_the_way;
                routes[p.route.0].is_blocking |= !fetching.holds_back(p);
            }
        }
        // Past the pool, small steps: whatever is read may all belong to a stuck partition.
        let step = pool.saturating_sub(pooled).max(share / 8).max(1);
        match routes.iter().any(|route| route.is_blocking) {
            true => 0,
            false => budget.free().min(step),
        }
    }

    fn of(&self, partition: &Partition) -> Fetching {
        self.fetching[partition.ownership.index.to_usize()]
    }
}

impl Fetching {
    /// Whether the partition is not to be fetched, whoever's turn it is.
    fn holds_back(self, partition: &Partition) -> bool {
        let is_idle = partition.is_paused() || partition.is_draining() || partition.is_sated();
        is_idle || self.is_crowding || self.is_ahead
    }
}

/// What the hungriest route has use for. A route that has caught up is always hungry, and counts
/// only beside slow ones: a fast one soon brings its records to the front of librdkafka's queue.
fn read_ahead(now: Instant, budget: Budget, demand: &Demand, routes: &[Outlook]) -> usize {
    let apps = || demand.routes().map(|id| demand.of(id)).zip(routes);
    let is_one_fast = apps().any(|(app, route)| route.is_behind && !app.is_slow(now));
    let counted = apps().filter(|(_, route)| route.is_behind || !is_one_fast);
    let uses =
        counted.map(|(app, it)| app.read_ahead(budget.bytes, it.unlent_bytes, it.ready_lanes));
    uses.max().unwrap_or(0)
}

fn unlent_bytes(partition: &Partition) -> usize {
    let tally = partition.lanes.tally();
    (tally.bytes_of(Class::Moving) + partition.queued_bytes()).saturating_sub(tally.leased_bytes)
}
