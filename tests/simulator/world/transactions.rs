//! The transactional producer and its coordinator: all of a transaction is stored, or none.

use std::collections::{BTreeMap, BTreeSet};

use pillion::engine::{CommitError, Content, Step, Write, WriteError, WriteId};
use pillion::group::{self, CommitFailure, Protocol};
use pillion::record::Place;

use super::{Event, World};
use crate::coordinator::News;
use crate::ledger::Source;

/// It ends with its client.
#[derive(Default)]
pub(super) struct Producer {
    in_flight: Vec<WriteId>,
    /// The writes of the open transaction.
    open: Vec<(WriteId, Vec<Place>)>,
    /// Every write that has been sent.
    sent: BTreeMap<WriteId, Sent>,
    /// The acks whose app has been told that nothing was written.
    pub failed: BTreeSet<WriteId>,
}

struct Sent {
    sources: Vec<Source>,
    is_letter: bool,
    has_settled: bool,
    has_met_rebalance: bool,
}

impl World {
    pub(super) fn transact(&mut self, step: Step) {
        assert!(
            self.member.producer.in_flight.is_empty() && self.member.in_flight.is_empty(),
            "P11: two calls to the producer at once"
        );
        let Step::Write(writes) = step else {
            self.reach("transaction aborted");
            return self.member.producer.open.clear();
        };
        for write in writes {
            if !self.member.producer.sent.contains_key(&write.id) {
                self.note_sent(&write);
            }
            self.member.producer.in_flight.push(write.id);
        }
        self.soon(0..80, Event::TransactEnds);
    }

    fn note_sent(&mut self, write: &Write) {
        let sources = match &write.content {
            Content::Outputs(outputs) => {
                self.check_outputs(write.id, outputs);
                self.ledger.check_may_write(&self.acks[&write.id].sources);
                self.acks[&write.id].sources.clone()
            }
            Content::Letter(letter) => {
                let ownership = self.hold_letter(letter);
                Vec::from_iter(self.ledger.source(ownership, letter.offset))
            }
        };
        let sent = Sent {
            sources,
            is_letter: matches!(write.content, Content::Letter(_)),
            has_settled: false,
            has_met_rebalance: false,
        };
        self.member.producer.sent.insert(write.id, sent);
    }

    pub(super) fn end_transact(&mut self) {
        // The other holder of the instance id has the transactional id too.
        if self.coordinator.is_contested {
            self.client().is_dead = true;
            return self.pass_on(Some(News::Fenced));
        }
        let ids = std::mem::take(&mut self.member.producer.in_flight);
        let result = if self.coordinator.is_cut_off {
            self.reach("transaction lost its coordinator");
            Err(WriteError::Failed("timed out".into()))
        } else if !self.happens(|odds| odds.write_fails) {
            Ok(self.confirm(&ids))
        } else if self.rng.bool() {
            self.reach("transaction write failed");
            Err(WriteError::Failed("not enough replicas".into()))
        } else {
            self.reach("transaction write refused");
            let refused = ids.iter().filter(|_| self.rng.u8(..3) == 0);
            let refused = refused.map(|&id| (id, "too large".into()));
            Err(WriteError::Refused(refused.collect()))
        };
        if result.is_err() {
            self.member.producer.open.clear();
            self.excuse(true, true);
        }
        self.tell_machine(group::Event::Written(result));
        self.check_state("P11");
    }

    /// The records settle, unless some are no longer the pod's.
    fn confirm(&mut self, ids: &[WriteId]) -> Vec<Vec<Place>> {
        let writes = ids.iter().map(|id| &self.member.producer.sent[id]);
        let is_spoiled = (writes.filter(|it| !it.has_settled))
            .any(|it| (it.sources.iter()).any(|it| !self.ledger.is_current(it.ownership)));
        if is_spoiled {
            self.reach("transaction spoiled");
        }
        let mut all = Vec::new();
        for &id in ids {
            let sent = self.member.producer.sent.get_mut(&id).unwrap();
            let count = sent.sources.len();
            if !is_spoiled && !std::mem::replace(&mut sent.has_settled, true) {
                self.ledger.owe(&sent.sources);
                match sent.is_letter {
                    true => (self.ledger).finish(sent.sources[0].ownership, sent.sources[0].offset),
                    false => self.settle_ack(id),
                }
            }
            let places = self.draw_places(count);
            self.member.producer.open.push((id, places.clone()));
            all.push(places);
        }
        all
    }

    /// Turns what the group's coordinator would say to a plain commit into a transaction's end.
    pub(super) fn end_transaction(
        &mut self,
        result: Result<(), CommitFailure>,
    ) -> Result<(), CommitFailure> {
        let other = |error| Err(CommitFailure::Other(error));
        let rebalance = other(CommitError::Rebalance("illegal_generation".into()));
        let is_timeout = matches!(result, Err(CommitFailure::Other(CommitError::Other(_))));
        let (result, has_landed) = match self.rng.u8(..4) {
            _ if result.is_ok() && !self.may_land() => (rebalance, false),
            _ if result.is_ok() => (result, true),
            0 if is_timeout => (rebalance, false),
            1 | 2 if is_timeout => {
                let has_landed = self.rng.bool() && self.may_land();
                self.reach_if_open(match has_landed {
                    true => "unknown outcome that landed",
                    false => "unknown outcome that did not land",
                });
                (other(CommitError::Unknown("timed out".into())), has_landed)
            }
            _ => (result, false),
        };
        if let Err(CommitFailure::Other(CommitError::Rebalance(_))) = result {
            self.excuse(true, true);
            let Producer { open, sent, .. } = &mut self.member.producer;
            for (id, _) in open {
                sent.get_mut(id).unwrap().has_met_rebalance = true;
            }
        }
        self.close_transaction(has_landed);
        result
    }

    /// The client is gone. A commit that it had in flight may have landed.
    pub(super) fn drop_producer(&mut self) {
        let has_landed = !self.member.in_flight.is_empty()
            && !self.coordinator.is_cut_off
            && self.may_land()
            && self.rng.bool();
        if has_landed {
            self.reach_if_open("transaction landed after its client");
        }
        self.close_transaction(has_landed);
        self.member.producer = Producer::default();
    }

    pub(super) fn check_may_commit(&self) {
        assert!(
            self.member.producer.in_flight.is_empty(),
            "P11: a commit during a write"
        );
    }

    pub(super) fn reach_if_open(&mut self, situation: &'static str) {
        let Producer {
            open, in_flight, ..
        } = &self.member.producer;
        if !open.is_empty() || !in_flight.is_empty() {
            self.reach(situation);
        }
    }

    fn may_land(&self) -> bool {
        self.member.in_flight.iter().all(|part| {
            let partition = self.ledger.partition(&part.partition);
            self.coordinator.is_ours(partition) && self.may_store(part)
        })
    }

    fn close_transaction(&mut self, has_landed: bool) {
        if has_landed {
            self.land();
        }
        self.member.producer.open.clear();
        self.store_in_flight(Some(has_landed));
    }

    fn land(&mut self) {
        self.reach_if_open(match self.plan.group.protocol {
            Protocol::Eager => "transaction under eager",
            Protocol::Cooperative => "transaction under cooperative",
            Protocol::Kip848 => "transaction under KIP-848",
        });
        let mut parts = self.member.in_flight.iter();
        if parts.any(|part| crate::broker::metadata_of(part).pointer.is_some()) {
            self.reach_if_open("transaction with a snapshot");
        }
        let mut sources = Vec::new();
        for (id, places) in std::mem::take(&mut self.member.producer.open) {
            assert!(
                !self.member.producer.failed.contains(&id),
                "P11: {id:?} is committed after its ack failed"
            );
            if let Some(ack) = self.acks.get_mut(&id) {
                ack.places = Some(places);
            }
            let sent = &self.member.producer.sent[&id];
            sources.extend(&sent.sources);
            let reached = &mut self.ledger.reached;
            reached.extend(sent.is_letter.then_some("transaction with a dead letter"));
            reached.extend((sent.has_met_rebalance).then_some("transaction repeated"));
        }
        for log in &self.logs {
            let part = (self.member.in_flight.iter()).find(|part| part.partition == log.id);
            (self.ledger).check_exactly_once(log, (&sources, part), self.was_limit_assumed);
        }
    }
}
