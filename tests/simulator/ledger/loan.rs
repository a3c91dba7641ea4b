//! Batches as the app holds them, and what each answer should do.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Instant;

use pillion::engine::{Batch, Receipt, Refusal, RouteId};

use super::{Ledger, Source};
use crate::broker::{Entry, Log};

pub struct Loan {
    pub route: RouteId,
    receipt: Receipt,
    pub(super) deadline: Instant,
    pub(super) items: Vec<Item>,
}

/// One delivery of one record.
#[derive(Clone, Copy)]
pub(super) struct Item {
    pub ownership: usize,
    pub offset: i64,
    pub lane: i64,
    pub state: State,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    Open,
    /// Acked with outputs that are not written yet.
    Writing,
    Expired,
    Answered(Verb),
    /// An earlier record of its run went back.
    Overtaken,
}

impl State {
    fn holds_lane(self) -> bool {
        matches!(self, Self::Open | Self::Writing)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Ack,
    Nack,
    Reject,
}

/// A receipt, in the ledger's terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name {
    pub loan: usize,
    pub record: Option<usize>,
}

impl Ledger {
    pub fn receipt(&self, name: Name) -> Receipt {
        let batch = self.loans[name.loan].receipt;
        name.record
            .map_or(batch, |index| batch.for_record(index as u32))
    }

    pub fn offsets(&self, name: Name) -> impl Iterator<Item = i64> {
        self.loans[name.loan].items[self.named(name)]
            .iter()
            .map(|item| item.offset)
    }

    pub fn lanes(&self, name: Name) -> impl Iterator<Item = i64> {
        (self.loans[name.loan].items[self.named(name)].iter()).map(|item| item.lane)
    }

    /// The ownerships and offsets that the name has acked.
    pub fn acked(&self, name: Name) -> impl Iterator<Item = (usize, i64)> {
        let items = self.loans[name.loan].items[self.named(name)].iter();
        let acked = items.filter(|item| item.state == State::Answered(Verb::Ack));
        acked.map(|item| (item.ownership, item.offset))
    }

    /// Enters a batch, checking each of its records on the way.
    pub fn lend(
        &mut self,
        logs: &[Log],
        batch: &Batch,
        deadline: Instant,
        max_per_lane: usize,
    ) -> usize {
        let mut items = Vec::new();
        for (id, lent, _) in batch.iter() {
            let log = &logs[self.partition(id)];
            let ownership = self.hold(log, Entry::of(lent.offset, &lent.record));
            let is_blurred = self.ownerships[ownership].is_blurred;
            let held = self.ownerships[ownership].held(lent.offset).unwrap();
            held.attempts += 1;
            assert!(
                lent.attempt == held.attempts || is_blurred,
                "attempt of {id}@{}",
                lent.offset
            );
            let item = Item {
                ownership,
                offset: lent.offset,
                lane: held.lane,
                state: State::Open,
            };
            self.check_order(log, &items, item, max_per_lane);
            items.push(item);
        }
        self.open_loans.push(self.loans.len());
        self.loans.push(Loan {
            route: batch.route,
            receipt: batch.receipt,
            deadline,
            items,
        });
        self.loans.len() - 1
    }

    /// Applies an answer, and says how the engine should refuse it.
    pub fn answer(&mut self, name: Name, verb: Verb) -> Option<Refusal> {
        let refusals = self
            .named(name)
            .map(|index| self.answer_item(name, index, verb));
        refusals.max().flatten()
    }

    /// The records that an ack with outputs would be for, each once.
    pub fn open_records(&self, names: &[Name]) -> Vec<Name> {
        let named = names
            .iter()
            .flat_map(|&name| self.named(name).map(move |index| (name.loan, index)));
        let open =
            named.filter(|&(loan, index)| self.loans[loan].items[index].state == State::Open);
        let name = |(loan, index)| Name {
            loan,
            record: Some(index),
        };
        BTreeSet::from_iter(open).into_iter().map(name).collect()
    }

    pub fn source_of(&self, record: Name) -> Option<Source> {
        let item = self.loans[record.loan].items[record.record?];
        self.source(item.ownership, item.offset)
    }

    /// P11: outputs are taken only if no receipt is late, stale or a repeat.
    pub fn begin_writing(&mut self, names: &[Name], records: &[Name]) {
        for &name in names {
            let mut items = self.loans[name.loan].items[self.named(name)].iter();
            let is_timely = |item: &Item| match item.state {
                State::Open => self.is_current(item.ownership),
                State::Writing | State::Answered(_) => true,
                State::Expired | State::Overtaken => false,
            };
            assert!(
                (items.clone().any(|it| it.state == State::Open) && items.all(is_timely))
                    || !self.is_sure_of(name),
                "P11: outputs were taken with {name:?}"
            );
        }
        for record in records {
            self.loans[record.loan].items[record.record.unwrap()].state = State::Writing;
        }
    }

    /// Those of the records that still wait for their outputs settle, or go back.
    pub fn end_writing(&mut self, records: &[Name], is_written: bool) {
        for record in records {
            let (loan, index) = (record.loan, record.record.unwrap());
            let item = self.loans[loan].items[index];
            if item.state == State::Writing && is_written {
                self.finish(item.ownership, item.offset);
                self.loans[loan].items[index].state = State::Answered(Verb::Ack);
            } else if item.state == State::Writing {
                self.send_back(loan, index, State::Answered(Verb::Nack));
            }
        }
    }

    pub fn is_writing(&self, ownership: usize, offset: i64) -> bool {
        self.on_lease()
            .any(|it| (it.ownership, it.offset, it.state) == (ownership, offset, State::Writing))
    }

    pub fn extend(&mut self, name: Name, deadline: Instant) -> Option<Refusal> {
        let items = &self.loans[name.loan].items[self.named(name)];
        let stale = items
            .iter()
            .filter(|item| !self.is_current(item.ownership))
            .count();
        let expired = items.iter().any(|item| item.state == State::Expired);
        if stale < items.len() {
            self.loans[name.loan].deadline = deadline;
        }
        (stale > 0)
            .then_some(Refusal::Stale)
            .or(expired.then_some(Refusal::Expired))
    }

    pub fn expire(&mut self, now: Instant) {
        for loan in std::mem::take(&mut self.open_loans) {
            if self.holding(loan).next().is_none() {
                continue;
            }
            self.open_loans.push(loan);
            if self.loans[loan].deadline > now {
                continue;
            }
            for index in 0..self.loans[loan].items.len() {
                if self.loans[loan].items[index].state == State::Open {
                    self.send_back(loan, index, State::Expired);
                }
            }
        }
    }

    /// The loan's items that hold a lane.
    pub(super) fn holding(&self, loan: usize) -> impl Iterator<Item = &Item> {
        let items = self.loans[loan].items.iter();
        items.filter(|item| item.state.holds_lane() && self.is_current(item.ownership))
    }

    fn named(&self, name: Name) -> Range<usize> {
        let all = 0..self.loans[name.loan].items.len();
        name.record.map_or(all, |index| index..index + 1)
    }

    fn answer_item(&mut self, name: Name, index: usize, verb: Verb) -> Option<Refusal> {
        let item = self.loans[name.loan].items[index];
        if !self.is_current(item.ownership) {
            return Some(Refusal::Stale);
        }
        match item.state {
            State::Overtaken => return (verb != Verb::Nack).then_some(Refusal::OutOfOrder),
            State::Writing => {
                return (verb != Verb::Ack && name.record.is_some()).then_some(Refusal::Expired);
            }
            State::Answered(earlier) => {
                return (earlier != verb && name.record.is_some()).then_some(Refusal::Expired);
            }
            _ if verb == Verb::Nack => self.send_back(name.loan, index, State::Answered(verb)),
            State::Expired if self.is_behind(item) => return Some(Refusal::OutOfOrder),
            State::Expired if self.is_writing(item.ownership, item.offset) => {
                return Some(Refusal::Expired);
            }
            _ if verb == Verb::Reject => {}
            State::Open => self.finish(item.ownership, item.offset),
            State::Expired => {
                self.reached.insert("late ack");
                self.finish(item.ownership, item.offset);
            }
        }
        self.loans[name.loan].items[index].state = State::Answered(verb);
        None
    }

    fn is_behind(&self, item: Item) -> bool {
        let ownership = &self.ownerships[item.ownership];
        let mut followers = ownership.lane(item.lane).skip(1);
        !ownership.is_blurred && followers.any(|offset| offset == item.offset)
    }

    /// Sends an item back and voids the answers behind it, up to where its run already went back.
    fn send_back(&mut self, loan: usize, index: usize, state: State) {
        let (first, rest) = self.loans[loan].items[index..].split_first_mut().unwrap();
        let held_lane = std::mem::replace(&mut first.state, state).holds_lane();
        let run = rest
            .iter_mut()
            .filter(|item| (item.ownership, item.lane) == (first.ownership, first.lane))
            .take_while(|item| {
                !matches!(item.state, State::Overtaken | State::Answered(Verb::Nack))
            });
        for item in run {
            let held = self.ownerships[item.ownership].held(item.offset);
            item.state = match item.state {
                State::Open if state == State::Expired => State::Expired,
                State::Answered(_) if held.is_none() => item.state,
                _ => State::Overtaken,
            };
            if let Some(held) = held {
                held.acked &= !held_lane;
            }
        }
    }
}
