//! The app's workers: slow, crashing, late and repeating, answering in any order.

use std::time::{Duration, Instant};

use pillion::engine::{Answer, Decline, DeclineKind, Receipt, Refusal, Refused, RouteSet, Want};

use super::{Event, Watch, World};
use crate::ledger::{Name, Verb};
use crate::plan::{millis, pick, schemas_of};

/// A receive that is waiting for records.
pub(super) struct Waiter {
    worker: usize,
    until: Instant,
}

#[derive(Clone, Debug)]
pub(super) struct Request {
    names: Vec<Name>,
    call: Call,
}

#[derive(Clone, Copy, Debug)]
enum Call {
    Answer(Verb),
    AckAndWatch,
    AckWithOutputs,
    Extend(Duration),
}

impl World {
    pub(super) fn receive(&mut self, worker: usize) {
        if !self.lend(worker, self.plan.wants[worker]) {
            let wait = millis(&mut self.rng, 50..if self.is_calm { 300 } else { 900 });
            self.waiters.push(Waiter {
                worker,
                until: self.now + wait,
            });
            self.after(wait, Event::WaitEnds { worker });
        }
    }

    /// Wakes every waiter that wants several records, and only one of the rest for each route.
    pub(super) fn wake_receivers(&mut self, routes: RouteSet) {
        let mut is_first = [true; 2];
        let workers: Vec<usize> = self.waiters.iter().map(|waiter| waiter.worker).collect();
        for worker in workers {
            let want = self.plan.wants[worker];
            if routes.contains(want.route)
                && (want.min_records > 1 || std::mem::take(&mut is_first[want.route.0]))
            {
                self.lend(worker, want);
            }
        }
    }

    pub(super) fn end_wait(&mut self, worker: usize) {
        if !self
            .waiters
            .iter()
            .any(|w| w.worker == worker && w.until == self.now)
        {
            return;
        }
        let want = self.plan.wants[worker];
        assert!(
            !self.lend(worker, want),
            "wake-up: worker {worker} slept beside ready records"
        );
        if !self.lend(
            worker,
            Want {
                is_overdue: true,
                ..want
            },
        ) {
            self.waiters.retain(|waiter| waiter.worker != worker);
            self.soon(0..5, Event::Receive { worker });
        }
    }

    fn lend(&mut self, worker: usize, want: Want) -> bool {
        let others = self
            .waiters
            .iter()
            .filter(|it| it.worker != worker && self.plan.wants[it.worker].route == want.route);
        let batch = self.engine.lend(self.now, &want, others.count());
        self.collect_wakeups();
        let Some(batch) = batch else {
            return false;
        };
        self.waiters.retain(|waiter| waiter.worker != worker);
        let count = batch.records.len();
        if self.is_traced {
            let records: Vec<_> = batch
                .iter()
                .map(|(id, lent, _)| format!("{id}@{}", lent.offset))
                .collect();
            self.trace(format_args!(
                "  loan {}: {records:?}",
                self.ledger.loans.len()
            ));
        }
        assert!(count <= want.max_records && (count == 1 || batch.bytes <= want.max_bytes));
        for (id, _) in &batch.partitions {
            self.check_may_lend(self.ledger.partition(id));
        }
        let loan = self
            .ledger
            .lend(&self.logs, &batch, self.now + want.lease, want.max_per_lane);

        self.check_pacing(&want, &batch);
        if self.plan.settings.routes[want.route.0].schemas_of.is_some() {
            let mut needed = batch
                .records
                .iter()
                .flat_map(|lent| schemas_of(&lent.record));
            assert!(
                needed.all(|id| id.is_none_or(|id| self.schemas.contains(&id))),
                "P7: lent before its schema"
            );
        }
        let busy = self.work_through(loan, count, want.lease);
        self.after(busy, Event::Receive { worker });
        true
    }

    /// Plans a worker's requests for a batch, and says how long it is busy.
    fn work_through(&mut self, loan: usize, count: usize, lease: Duration) -> Duration {
        let whole = Name { loan, record: None };
        let mut names: Vec<Name> = (0..count)
            .map(|index| Name {
                loan,
                record: Some(index),
            })
            .collect();
        if self.rng.bool() {
            self.rng.shuffle(&mut names);
        }
        let mut groups: Vec<Vec<Name>> = match self.rng.u8(..3) {
            0 if !self.is_poisoned(&[whole]) || self.rng.bool() => Vec::new(),
            1 => names
                .chunks(self.rng.usize(1..=count))
                .map(Vec::from)
                .collect(),
            _ => names.chunks(1).map(Vec::from).collect(),
        };
        if groups.is_empty() || self.rng.bool() {
            groups.truncate(self.rng.usize(..=groups.len()));
            groups.push(vec![whole]);
        }

        let mut elapsed = Duration::ZERO;
        let (crashes_at, is_late_at) = (
            self.rng.usize(..groups.len()),
            self.rng.usize(..groups.len()),
        );
        for (step, names) in groups.into_iter().enumerate() {
            elapsed += millis(&mut self.rng, 0..if self.is_calm { 2 } else { 25 });
            if step == crashes_at && self.happens(|odds| odds.worker_crashes) {
                break;
            }
            if self.happens(|odds| odds.extend) {
                let call = Call::Extend(millis(&mut self.rng, 1..400));
                let names = vec![pick(&mut self.rng, &[whole, names[0]])];
                self.plan_request(elapsed, Request { names, call });
            }
            if step == is_late_at && self.happens(|odds| odds.late) {
                elapsed += lease + millis(&mut self.rng, 0..200);
            }
            let call = self.choose_answer(&names);
            self.plan_request(elapsed, Request { names, call });
        }
        // A worker that is slow on one batch may start on the next.
        elapsed.min(lease) + Duration::from_millis(1)
    }

    fn is_poisoned(&self, names: &[Name]) -> bool {
        let mut offsets = names.iter().flat_map(|&name| self.ledger.offsets(name));
        let mut lanes = names.iter().flat_map(|&name| self.ledger.lanes(name));
        lanes.any(|lane| (0..self.plan.stuck_keys.into()).contains(&lane))
            || (self.plan.poison_every)
                .is_some_and(|every| offsets.any(|offset| offset % every == 0))
    }

    fn may_reject(&self, names: &[Name]) -> bool {
        let route = |name: &Name| &self.plan.settings.routes[self.ledger.loans[name.loan].route.0];
        names.iter().all(|name| route(name).dead_letter.is_some())
    }

    fn choose_answer(&mut self, names: &[Name]) -> Call {
        if self.is_poisoned(names) || self.happens(|odds| odds.nack) {
            Call::Answer(Verb::Nack)
        } else if self.may_reject(names) && self.happens(|odds| odds.reject) {
            Call::Answer(Verb::Reject)
        } else if self.rng.u8(..100) < self.plan.outputs_percent {
            Call::AckWithOutputs
        } else if self.happens(|odds| odds.watch) {
            Call::AckAndWatch
        } else {
            Call::Answer(Verb::Ack)
        }
    }

    /// A repeat may come much later, change its mind, or name another batch as well.
    fn plan_request(&mut self, delay: Duration, request: Request) {
        self.after(delay, Event::Request(request.clone()));
        if self.happens(|odds| odds.repeat) {
            let Request {
                mut names,
                mut call,
            } = request;
            if self.rng.bool() {
                call = self.choose_answer(&names);
            }
            if let Some(loan) = names[0].loan.checked_sub(self.rng.usize(1..20)) {
                names.push(Name {
                    loan,
                    record: Some(0),
                });
                if matches!(call, Call::Answer(Verb::Reject)) && !self.may_reject(&names) {
                    names.pop();
                }
            }
            let delay = delay + millis(&mut self.rng, 0..600);
            self.after(delay, Event::Request(Request { names, call }));
        }
    }

    pub(super) fn send(&mut self, Request { mut names, call }: Request) {
        let receipts: Vec<Receipt> = names
            .iter()
            .map(|&name| self.ledger.receipt(name))
            .collect();
        // The order in which a request lists its receipts must not matter.
        names.sort_by_key(|name| (name.loan, name.record.unwrap_or(usize::MAX)));
        // After a refusal, a worker may ack with no outputs.
        if matches!(call, Call::AckWithOutputs)
            && (self.ack_with_outputs(&names, &receipts) || (!self.is_calm && self.rng.bool()))
        {
            return;
        }
        let expected: Refused = (names.iter())
            .filter_map(|&name| Some((self.ledger.receipt(name), self.expect(name, call)?)))
            .collect();
        let refused = match call {
            Call::Answer(verb) => {
                let answer = self.answer_for(verb);
                if verb == Verb::Ack && self.rng.bool() {
                    let route = self.ledger.loans[names[0].loan].route;
                    self.engine.handle_push_taken(self.now, route, receipts[0]);
                }
                self.engine.handle_answer(self.now, &receipts, &answer)
            }
            Call::AckWithOutputs => self.engine.handle_answer(self.now, &receipts, &Answer::Ack),
            Call::Extend(lease) => self.engine.handle_extend(self.now, &receipts, lease),
            Call::AckAndWatch => match self.engine.handle_ack_and_watch(self.now, &receipts) {
                Ok(id) => {
                    let records = names
                        .iter()
                        .flat_map(|&name| self.ledger.acked(name))
                        .collect();
                    self.watches.push(Watch {
                        id,
                        records,
                        seek: None,
                    });
                    Refused::new()
                }
                Err(refused) => refused,
            },
        };
        let is_sure = names.iter().all(|&name| self.ledger.is_sure_of(name));
        let promise =
            (self.ledger).check_refusals(if is_sure { &expected } else { &refused }, &refused);
        self.check_state(promise);
    }

    fn expect(&mut self, name: Name, call: Call) -> Option<Refusal> {
        match call {
            Call::Answer(verb) => self.ledger.answer(name, verb),
            Call::AckAndWatch | Call::AckWithOutputs => self.ledger.answer(name, Verb::Ack),
            Call::Extend(lease) => self.ledger.extend(name, self.now + lease),
        }
    }

    fn answer_for(&mut self, verb: Verb) -> Answer {
        match verb {
            Verb::Ack => Answer::Ack,
            Verb::Reject => Answer::Reject { reason: None },
            Verb::Nack if self.rng.u8(..4) == 0 => Answer::Declined(Decline {
                kind: pick(&mut self.rng, &[DeclineKind::Busy, DeclineKind::Doubtful]),
                retry_after: None,
                reason: "declined".into(),
            }),
            Verb::Nack => Answer::Nack {
                delay: pick(&mut self.rng, &[None, None, Some(0), Some(300)])
                    .map(Duration::from_millis),
                reason: None,
                unavailable: self.rng.u8(..4) == 0,
            },
        }
    }
}
