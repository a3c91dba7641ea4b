//! After repeated deaths, the one record of the pod that is lent while a commit names it.

use std::time::{Duration, Instant};

use super::{Engine, Route};
use crate::engine::ids::{Ownership, PartitionIndex, RouteSet};
use crate::engine::partition::Partition;
use crate::engine::progress::metadata;
use crate::engine::schedule::{Lending, Want};
use crate::engine::store::Mark;

const KILLED_THE_POD: &str = "the pod died while this record alone was on lease";
/// If its route's app has not come for it by then, another route's suspect may have the turn.
const NAMED_FOR: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub(super) enum Suspect {
    /// It is lent once a commit names it. A receive last asked for it then.
    Named(Ownership, Instant),
    Lent(Ownership),
}

impl Suspect {
    pub fn ownership(self) -> Ownership {
        let (Self::Named(ownership, _) | Self::Lent(ownership)) = self;
        ownership
    }
}

impl Engine {
    /// Lets the next suspect have its turn once this partition's has had it, or cannot.
    pub(super) fn review_suspect(&mut self, now: Instant, index: PartitionIndex) {
        let partition = &self.partitions[index];
        let was_lent = match self.suspect {
            Some(Suspect::Lent(it)) if it == partition.ownership => {
                (partition.lanes.tally().leased == 0).then_some(true)
            }
            Some(Suspect::Named(it, _)) if it == partition.ownership => {
                (!has_suspect(partition)).then_some(false)
            }
            _ => None,
        };
        if let Some(was_lent) = was_lent {
            self.clear_suspect(now, index, was_lent);
        }
        let partition = &self.partitions[index];
        (self.wakeups.receivers).add_if(partition.route, has_suspect(partition));
    }

    pub(super) fn release_idle_suspect(&mut self, now: Instant) {
        if let Some(Suspect::Named(Ownership { index, .. }, at)) = self.suspect
            && now >= at + NAMED_FOR
            && (self.partitions.iter())
                .any(|it| it.route != self.partitions[index].route && has_suspect(it))
        {
            self.clear_suspect(now, index, false);
        }
    }

    fn clear_suspect(&mut self, now: Instant, index: PartitionIndex, was_lent: bool) {
        let partition = &mut self.partitions[index];
        if partition.deaths.clear_name(was_lent) {
            partition.checkpoint.touch(now);
        }
        self.suspect = None;
        (self.wakeups.receivers, self.wakeups.member) = (RouteSet::ALL, true);
    }

    /// Has a commit name the next suspect. Returns its partition once it can be lent.
    pub(super) fn name_suspect(&mut self, now: Instant, want: &Want) -> Option<PartitionIndex> {
        loop {
            let ownership = match self.suspect {
                Some(Suspect::Lent(_)) => return None,
                Some(Suspect::Named(ownership, _)) => ownership,
                None => {
                    let suspected = self
                        .partitions
                        .of_route(want.route)
                        .filter(|it| has_suspect(it));
                    suspected.min_by_key(|it| it.lent())?.ownership
                }
            };
            let partition = &mut self.partitions[ownership.index];
            if partition.route != want.route {
                return None;
            }
            let Route { policy, gate, .. } = &mut self.routes[want.route.0];
            let mut lending = Lending::new(now, want, gate, 1);
            if let Some(slot) = lending.pop_lendable(partition) {
                let (offset, history) = (
                    partition.ticket(slot).offset,
                    partition.lanes.slot(slot).history(),
                );
                let failures = history.failures();
                partition.lanes.put_back(slot);
                if policy.is_exhausted(failures) && policy.may_dead_letter(now) {
                    let reason = partition.lanes.slot(slot).reason();
                    (partition.lanes).set_reason(slot, reason.unwrap_or(KILLED_THE_POD.into()));
                    partition.lanes.mark(now, slot, Mark::DeadLetter);
                } else if partition
                    .deaths
                    .name(metadata::Suspect { offset, failures })
                {
                    self.suspect = Some(Suspect::Lent(ownership));
                    return Some(ownership.index);
                } else {
                    partition.checkpoint.touch(now);
                    self.suspect = Some(Suspect::Named(ownership, now));
                    self.sync(now, ownership.index);
                    return None;
                }
            }
            self.sync(now, ownership.index);
        }
    }
}

fn has_suspect(partition: &Partition) -> bool {
    partition.deaths.is_singling_out() && partition.may_lend() && partition.lanes.ready_len() > 0
}
