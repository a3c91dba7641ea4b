//! A receive or a push gets a batch.

use std::time::Instant;

use super::Engine;
use crate::engine::ids::{Ownership, PartitionIndex, Reason};
use crate::engine::partition::Partition;
use crate::engine::progress::metadata;
use crate::engine::schedule::{Batch, Lending, Want};
use crate::engine::store::Mark;
use crate::record::SchemaKey;

const KILLED_THE_POD: &str = "the pod died while this record alone was on lease";

/// The one record of the pod that is suspected of killing it.
#[derive(Clone, Copy)]
pub(super) enum Suspect {
    /// It is lent once a commit names it.
    Named(Ownership),
    Lent(Ownership),
}

impl Engine {
    /// Lends a batch, if enough is ready. `others_waiting` counts the receives that also want one.
    pub fn lend(&mut self, now: Instant, want: &Want, others_waiting: usize) -> Option<Batch> {
        if want.is_push && self.pushes_wait_until(now).is_some() {
            return None;
        }
        // Each worker's fair share of the lanes, so that one batch does not idle the rest.
        let (mut lanes, mut has_suspects) = (self.partitions.ready_lanes(), false);
        for partition in self.partitions.iter() {
            lanes += partition.lanes.tally().leased_lanes;
            has_suspects |= partition.deaths.is_singling_out();
        }
        let share = lanes.div_ceil(self.leases.open_count() + others_waiting + 1);

        let suspect = has_suspects.then(|| self.name_suspect(now, want)).flatten();
        let lanes = share.max(want.min_records);
        let mut lending = Lending::new(now, want, self.schemas.as_mut(), lanes);
        if let Some(index) = suspect {
            lending.take_one(&mut self.partitions[index]);
        } else if want.min_records == 1
            || self.demand.is_full()
            || lending.has_enough(&mut self.partitions)
        {
            lending.fill(&mut self.partitions);
        }
        let wanted = want.max_records * usize::from(!lending.is_full());
        let visited = lending.visited();
        let lent = lending.finish(self.leases.next_receipt(), &self.partitions);
        let batch = lent.map(|(batch, deliveries)| {
            self.leases.open(now + want.lease, deliveries);
            self.set_alarm(Some(now + want.lease));
            batch
        });

        let (records, bytes) = batch
            .as_ref()
            .map_or((0, 0), |it| (it.records.len(), it.bytes));
        self.wakeups.reader |= self.demand.note_receive(now, wanted, records, bytes);
        visited.into_iter().for_each(|index| self.sync(now, index));
        self.wakeups.schemas |= self.schemas.as_ref().is_some_and(|it| it.has_questions());
        // Wake the next receiver only after a success, or two of them would wake each other for ever.
        self.wakeups.receivers = batch.is_some() && self.partitions.turns().len() > 0;
        batch
    }

    /// While the app is down, when pushes are next tried.
    pub fn pushes_wait_until(&self, now: Instant) -> Option<Instant> {
        self.policy
            .outage()
            .map(|(_, at)| at)
            .filter(|&at| at > now)
    }

    /// A schema that a lane waits for. It must be followed by [`Engine::handle_schema`].
    pub fn poll_schema(&mut self) -> Option<SchemaKey> {
        self.schemas.as_mut()?.poll_question()
    }

    /// `Ok` once the codec can encode the schema's records, be it as base64.
    pub fn handle_schema(&mut self, now: Instant, key: SchemaKey, fetched: Result<(), Reason>) {
        let (Some(schemas), partitions) = (&mut self.schemas, &self.partitions) else {
            return;
        };
        let Err(error) = fetched else {
            for (ownership, lane) in schemas.note_known(now, key) {
                if let Some(partition) = self.partitions.owner_mut(ownership) {
                    partition.lanes.end_schema_wait(lane);
                    self.sync(now, ownership.index);
                }
            }
            return;
        };
        schemas.note_failure(now, key, error, |&(ownership, lane)| {
            (partitions.owner(ownership)).is_some_and(|it| it.lanes.is_awaiting_schema(lane))
        });
        let timeout = schemas.next_timeout();
        self.set_alarm(timeout);
    }

    /// Lets the next suspect have its turn once this partition's has had it, or cannot.
    pub(super) fn review_suspect(&mut self, now: Instant, index: PartitionIndex) {
        let partition = &mut self.partitions[index];
        let was_lent = match self.suspect {
            Some(Suspect::Lent(it)) if it == partition.ownership => {
                (partition.lanes.tally().leased == 0).then_some(true)
            }
            Some(Suspect::Named(it)) if it == partition.ownership => {
                (!has_suspect(partition)).then_some(false)
            }
            _ => None,
        };
        if let Some(was_lent) = was_lent {
            if partition.deaths.clear_name(was_lent) {
                partition.checkpoint.touch(now);
            }
            self.suspect = None;
            (self.wakeups.receivers, self.wakeups.member) = (true, true);
        }
        self.wakeups.receivers |= has_suspect(partition);
    }

    /// Has a commit name the next suspect. Returns its partition once it can be lent.
    fn name_suspect(&mut self, now: Instant, want: &Want) -> Option<PartitionIndex> {
        loop {
            let ownership = match self.suspect {
                Some(Suspect::Lent(_)) => return None,
                Some(Suspect::Named(ownership)) => ownership,
                None => {
                    let suspected = self.partitions.iter().filter(|it| has_suspect(it));
                    suspected.min_by_key(|it| it.lent())?.ownership
                }
            };
            let partition = &mut self.partitions[ownership.index];
            let mut lending = Lending::new(now, want, self.schemas.as_mut(), 1);
            if let Some(slot) = lending.pop_lendable(partition) {
                let (offset, history) = (
                    partition.ticket(slot).offset,
                    partition.lanes.slot(slot).history(),
                );
                let failures = history.failures();
                partition.lanes.put_back(slot);
                if self.policy.is_exhausted(failures) && self.policy.may_dead_letter(now) {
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
                    self.suspect = Some(Suspect::Named(ownership));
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
