//! The last checks on a record before it is lent: its delay, its schemas and the filter.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::engine::fetched::{Fetched, Filter, Sifted};
use crate::engine::ids::SlotId;
use crate::engine::partition::Partition;
use crate::engine::policy::Schemas;
use crate::engine::settings::{Clock, RouteSettings};
use crate::engine::store::Slot;
use crate::record::{PartitionId, Position, SchemaKey};

/// One route's.
pub struct Gate {
    pub schemas: Option<Schemas>,
    filter: Option<Arc<dyn Filter>>,
    delay: Duration,
    clock: Clock,
}

enum Holdup {
    Due(Instant),
    Schema(SchemaKey),
    Filter,
}

impl Gate {
    pub fn new(settings: &RouteSettings, clock: Clock) -> Self {
        Self {
            schemas: settings.schemas_of.map(Schemas::new),
            filter: settings.filter.clone(),
            delay: settings.delay,
            clock,
        }
    }

    /// Whether it lets every record through. A filter waits only for schemas.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.schemas.is_none() && self.delay.is_zero()
    }

    /// Whether a record can join the run before it. If not, it is dealt with once it is first.
    #[inline]
    pub fn lets_follow(&mut self, now: Instant, partition: &mut Partition, slot: SlotId) -> bool {
        self.is_open() || self.check(now, partition, slot).is_none()
    }

    /// Whether the first record of a lane just popped can be lent. If not, the lane is taken care of.
    #[inline]
    pub fn lets_lead(&mut self, now: Instant, partition: &mut Partition, first: SlotId) -> bool {
        if self.is_open() {
            return true;
        }
        match self.check(now, partition, first) {
            None => return true,
            Some(Holdup::Due(due)) => partition.lanes.await_due(first, due),
            Some(Holdup::Filter) => partition.lanes.settle_unwanted(now, first),
            Some(Holdup::Schema(schema)) => {
                let lane = (partition.ownership, partition.lanes.await_schema(first));
                (self.schemas.as_mut().expect("it named one")).wait_for(schema, lane);
            }
        }
        false
    }

    /// Takes care of every ready lane that is held up, so that those left can be counted on.
    pub fn sweep(&mut self, now: Instant, partition: &mut Partition) {
        loop {
            let id = &partition.id;
            let held_up = (partition.lanes).pop_held_up(|slot| self.holdup(now, id, slot));
            if held_up.is_empty() {
                return;
            }
            for (first, _) in held_up {
                if self.lets_lead(now, partition, first) {
                    partition.lanes.put_back(first);
                }
            }
        }
    }

    fn check(&mut self, now: Instant, partition: &mut Partition, id: SlotId) -> Option<Holdup> {
        let slot = partition.lanes.slot(id);
        let holdup = self.holdup(now, &partition.id, slot)?;
        if !matches!(holdup, Holdup::Filter) || slot.sifted() == Sifted::Unwanted {
            return Some(holdup);
        }
        let mut only = [Fetched::new(
            Position::at(slot.offset()),
            slot.record()?.clone(),
        )];
        self.filter.as_ref()?.sift(&partition.id, &mut only);
        // If it still cannot tell, the record is delivered: a doubt must not drop data.
        let is_unwanted = only[0].sifted == Sifted::Unwanted;
        let sifted = [Sifted::Wanted, Sifted::Unwanted][usize::from(is_unwanted)];
        partition.lanes.decide(id, sifted);
        is_unwanted.then_some(holdup)
    }

    #[inline]
    fn holdup(&mut self, now: Instant, id: &PartitionId, slot: &Slot) -> Option<Holdup> {
        let record = slot.record()?;
        let mut schema = || self.schemas.as_mut()?.missing(now, &id.topic, record);
        (self.clock.due(now, record, self.delay).map(Holdup::Due))
            .or_else(|| schema().map(Holdup::Schema))
            .or_else(|| (slot.sifted() != Sifted::Wanted).then_some(Holdup::Filter))
    }
}
