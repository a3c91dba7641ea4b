//! A receive or a push gets a batch.

use std::time::Instant;

use super::{Engine, Route};
use crate::engine::ids::{Reason, RouteId};
use crate::engine::schedule::{Batch, Lending, Shortage, Want};
use crate::record::SchemaKey;

impl Engine {
    /// Lends a batch, if enough is ready. `others_waiting` counts the receives that also want one.
    pub fn lend(&mut self, now: Instant, asked: &Want, others_waiting: usize) -> Option<Batch> {
        let route = asked.route;
        if asked.is_push && self.pushes_wait_until(now, route).is_some() {
            return None;
        }
        let want = &self.within_pace(now, asked)?;
        // Each worker's fair share of the lanes, so that one batch does not idle the rest.
        let (mut lanes, mut has_suspects) = (self.partitions.ready_lanes(route), false);
        let mut is_full = self.demand.of(route).is_full();
        for partition in self.partitions.of_route(route) {
            lanes += partition.lanes.tally().leased_lanes;
            has_suspects |= partition.deaths.is_singling_out();
            // More will come due, however full the buffer is.
            is_full &= partition.delayed_until().is_none();
        }
        let share = lanes.div_ceil(self.leases.open_count(route) + others_waiting + 1);

        let suspect = has_suspects.then(|| self.name_suspect(now, want)).flatten();
        let Route {
            gate,
            pace,
            shortage,
            ..
        } = &mut self.routes[route.0];
        let mut lending = Lending::new(now, want, gate, share.max(want.min_records));
        if let Some(index) = suspect {
            lending.take_one(&mut self.partitions[index]);
        } else if want.min_records == 1
            || want.is_overdue
            || is_full
            || lending.has_enough(&mut self.partitions)
        {
            lending.fill(&mut self.partitions);
        }
        let wanted = want.max_records * usize::from(!lending.is_full());
        let visited = lending.visited();
        let lent = lending.finish(self.leases.next_receipt(), &self.partitions);
        let has_questions = gate.schemas.as_ref().is_some_and(|it| it.has_questions());
        let batch = lent.map(|(mut batch, deliveries)| {
            let count = deliveries.len();
            (pace.iter_mut()).for_each(|pace| pace.spend(now, count, want.min_records));
            self.leases.open(route, now + want.lease, deliveries);
            batch.shortage = match count {
                _ if count >= asked.min_records => None,
                _ if count == want.max_records => Some(Shortage::MaxRate),
                _ => batch.shortage.or(is_full.then_some(Shortage::Buffer)),
            };
            *shortage = batch.shortage;
            batch
        });
        self.set_alarm(batch.as_ref().map(|_| now + want.lease));

        let got = (batch.as_ref()).map_or((0, 0), |it| (it.records.len(), it.bytes));
        self.wakeups.reader |= self.demand.note_receive(now, route, wanted, got);
        let has_filtered = (visited.iter()).any(|&it| self.partitions[it].lanes.has_filtered());
        visited.into_iter().for_each(|index| self.sync(now, index));
        self.wakeups.schemas |= has_questions;
        // Wake the next receiver only after progress, or two of them would wake each other for ever.
        let is_more_ready =
            (batch.is_some() || has_filtered) && self.partitions.turns(route).len() > 0;
        self.wakeups.receivers.remove(route);
        self.wakeups.receivers.add_if(route, is_more_ready);
        batch
    }

    /// While the route's app is down, when pushes are next tried.
    pub fn pushes_wait_until(&self, now: Instant, route: RouteId) -> Option<Instant> {
        let (_, at) = self.routes[route.0].policy.outage()?;
        (at > now).then_some(at)
    }

    /// A schema that a lane waits for. It must be followed by [`Engine::handle_schema`].
    pub fn poll_schema(&mut self) -> Option<SchemaKey> {
        (self.routes.iter_mut()).find_map(|route| route.gate.schemas.as_mut()?.poll_question())
    }

    /// `Ok` once the codec can encode the schema's records, be it as base64.
    pub fn handle_schema(&mut self, now: Instant, key: SchemaKey, fetched: Result<(), Reason>) {
        let route = &mut self.routes[self.settings.route_of(&key.topic).0];
        let (Some(schemas), partitions) = (&mut route.gate.schemas, &self.partitions) else {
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

    /// As much of the receive as the route's `max_rate` allows now, if that is enough.
    fn within_pace(&mut self, now: Instant, want: &Want) -> Option<Want> {
        let Some(pace) = &mut self.routes[want.route.0].pace else {
            return Some(*want);
        };
        let min_records = want.min_records.min(pace.batch_max());
        let least = if want.is_overdue { 1 } else { min_records };
        let allowed = pace.allow(now, least, min_records);
        let (timeout, batch_max) = (pace.next_timeout(), pace.batch_max());
        if allowed.is_none() {
            self.set_alarm(timeout);
            // Reading further would not help it.
            self.demand.note_receive(now, want.route, 0, (0, 0));
        }
        Some(Want {
            min_records,
            max_records: want.max_records.min(allowed?).min(batch_max),
            ..*want
        })
    }
}
