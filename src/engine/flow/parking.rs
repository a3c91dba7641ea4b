//! Choosing the bytes to drop: first those that will be wanted last.

use std::cmp::Reverse;
use std::time::Instant;

use super::{Budget, STUCK_AFTER};
use crate::engine::ids::{PartitionIndex, RouteSet};
use crate::engine::partition::{Partition, Partitions, Rules};
use crate::engine::settings::Ordering;
use crate::engine::store::{Class, Parkable};

/// So many lanes that share a backlog evenly are an ordinary backlog, and none of them is hot.
const EVEN_LANES: usize = 64;
/// Among that many, a hot lane has this many times the mean.
const HOT_FACTOR: usize = 3;

/// Frees about half of the pool, if that much waits. Returns how much it freed, and whether a
/// partition has a new read.
pub fn park(
    now: Instant,
    budget: Budget,
    short_routes: RouteSet,
    partitions: &mut Partitions,
    rules: &Rules,
) -> (usize, bool) {
    let (target, keep) = (budget.pool() * 5 / 8, budget.lane_bytes(partitions));
    let mut lanes = parkable(partitions);
    let mut freed = 0;

    // A lane that moves is parked only for lanes that the app would take and does not have.
    lanes.retain(|(index, lane)| {
        let partition = &partitions[*index];
        let is_by_key = partition.lanes.ordering() == Ordering::Key;
        lane.class != Class::Moving || (is_by_key && short_routes.contains(partition.route))
    });
    lanes.sort_by_key(|(_, it)| (it.class != Class::Waiting, Reverse(it.follower_bytes)));
    // Keys that are stuck alike go together. The last few would fill the pool again, record by record.
    let largest = lanes.first().map_or(0, |(_, it)| it.follower_bytes);
    let is_as_stuck = |it: &Parkable| it.class == Class::Waiting && it.follower_bytes > largest / 4;
    let park_followers = |partitions: &mut Partitions, freed: &mut usize, class, keep, least| {
        let of_class = lanes.iter().filter(|(_, it)| it.class == class);
        for (index, lane) in of_class.take_while(|(_, it)| it.follower_bytes > least) {
            if *freed < target || is_as_stuck(lane) {
                let may_fold = partitions[*index].may_fold(rules);
                *freed += (partitions[*index].lanes).park_followers(lane.lane, keep, may_fold);
            }
        }
    };
    park_followers(partitions, &mut freed, Class::Waiting, 0, 0);
    let hot = hot_bytes(&lanes).max(2 * keep);
    park_followers(partitions, &mut freed, Class::Moving, keep, hot);

    let mut has_new_reads = false;
    for index in partitions.indexes() {
        let (partition, share) = (&partitions[index], budget.share(partitions));
        let is_stuck = partition.full_for(now).is_some_and(|it| it >= STUCK_AFTER);
        if freed < target && is_stuck && partition.queued_bytes() > share / 2 {
            freed += partition.queued_bytes();
            let read = partitions.next_read();
            partitions[index].drop_queue(read);
            has_new_reads = true;
        }
    }

    // A head without its bytes costs a fetch at every try. So heads go only if they take much
    // room and little else could go.
    let waiting = |partition: &Partition| partition.lanes.tally().bytes_of(Class::Waiting);
    let head_bytes: usize = partitions.iter().map(waiting).sum();
    if freed < target / 2 && head_bytes > budget.pool() / 4 {
        lanes.retain(|(_, lane)| lane.is_head_idle);
        lanes.sort_by_key(|(_, lane)| Reverse(lane.due));
        for (index, lane) in &lanes {
            if freed < target {
                let may_fold = partitions[*index].may_fold(rules);
                freed += partitions[*index].lanes.park_head(lane.lane, may_fold);
            }
        }
    }
    (freed, has_new_reads)
}

/// Takes back what slow lanes hold of the records read again, beyond their part.
pub fn trim_refilled(budget: Budget, partitions: &mut Partitions, rules: &Rules) {
    let keep = budget.lane_bytes(partitions);
    for (index, lane) in parkable(partitions) {
        if lane.class == Class::Refilled && lane.follower_bytes > 2 * keep {
            let may_fold = partitions[index].may_fold(rules);
            (partitions[index].lanes).park_followers(lane.lane, keep, may_fold);
        }
    }
}

/// A moving lane with more than this is hot. Parking the others would only have them read twice.
fn hot_bytes(lanes: &[(PartitionIndex, Parkable)]) -> usize {
    let moving = lanes.iter().filter(|(_, lane)| lane.class == Class::Moving);
    let (count, bytes) = moving.fold((0, 0), |(n, sum), (_, it)| (n + 1, sum + it.follower_bytes));
    match count {
        ..EVEN_LANES => 0,
        _ => HOT_FACTOR * bytes / count,
    }
}

fn parkable(partitions: &Partitions) -> Vec<(PartitionIndex, Parkable)> {
    let lanes = partitions.iter().flat_map(|partition| {
        let index = partition.ownership.index;
        partition.lanes.parkable().map(move |lane| (index, lane))
    });
    lanes.collect()
}
