//! Acks that carry outputs, from the app's call to its outcome.

use std::sync::Arc;

use pillion::engine::{NotTaken, NotWritten, Receipt, WriteId};
use pillion::record::{Outgoing, Place, Record};

use super::{Event, World};
use crate::ledger::{Name, Source};
use crate::plan::pick;

/// One that was taken, and whose outcome has not come.
pub(super) struct Ack {
    records: Vec<Name>,
    /// One for each output.
    pub sources: Vec<Source>,
    /// Where the outputs are, once they can be read.
    pub places: Option<Vec<Place>>,
}

impl World {
    /// False if it is refused. `names` are in lending order.
    pub(super) fn ack_with_outputs(&mut self, names: &[Name], receipts: &[Receipt]) -> bool {
        let records = self.ledger.open_records(names);
        let sources = records.iter().filter_map(|&it| self.ledger.source_of(it));
        let sources = Vec::from_iter(sources);
        let outputs = sources.iter().map(output_for).collect();
        let taken = (self.engine).handle_ack_with_outputs(self.now, receipts, outputs);
        match taken {
            Ok(id) => {
                self.trace(format_args!("  {id:?}: {sources:?}"));
                self.ledger.begin_writing(names, &records);
                let ack = Ack {
                    records,
                    sources,
                    places: None,
                };
                self.acks.insert(id, ack);
            }
            Err(NotTaken::Refused(_)) => self.reach("outputs not taken"),
            Err(NotTaken::Full) => panic!("P11: a few small outputs fill the engine"),
        }
        self.check_state("P11");
        taken.is_ok()
    }

    pub(super) fn write_outputs(&mut self) {
        loop {
            let next = self.engine.poll_outputs(self.now);
            self.take_outcomes();
            let Some((id, outputs)) = next else {
                return;
            };
            assert!(
                !self.plan.settings.is_transactional,
                "P11: a write outside the transaction"
            );
            self.check_outputs(id, &outputs);
            self.ledger.check_may_write(&self.acks[&id].sources);
            self.soon(0..60, Event::OutputsEnd(id));
        }
    }

    pub(super) fn end_outputs(&mut self, id: WriteId) {
        let written = if self.happens(|odds| odds.write_fails) {
            self.reach("outputs failed");
            let failures = [NotWritten::Refused, NotWritten::Failed];
            Err(pick(&mut self.rng, &failures)("no room".into()))
        } else {
            self.reach("outputs written");
            let places = self.draw_places(self.acks[&id].sources.len());
            self.acks.get_mut(&id).unwrap().places = Some(places.clone());
            self.settle_ack(id);
            Ok(places)
        };
        self.engine.handle_outputs(self.now, id, written);
        self.take_outcomes();
        self.check_state("P11");
    }

    pub(super) fn settle_ack(&mut self, id: WriteId) {
        self.ledger.end_writing(&self.acks[&id].records, true);
    }

    /// Called after whatever can end an ack, so that the ledger never lags the engine.
    pub(super) fn take_outcomes(&mut self) {
        for id in Vec::from_iter(self.acks.keys().copied()) {
            let Some(outcome) = self.engine.poll_outcome(id) else {
                continue;
            };
            self.engine.forget_outcome(id);
            self.trace(format_args!("  {id:?}: {outcome:?}"));
            self.collect_wakeups();
            assert!(self.woken.watchers, "wake-up: an ack ended unannounced");
            let ack = self.acks.remove(&id).unwrap();
            self.ledger.end_writing(&ack.records, false);
            match &outcome {
                Err(NotWritten::Unknown) => continue,
                Err(NotWritten::OutOfOrder) => self.reach("outputs behind a failure"),
                Err(NotWritten::OwnershipEnded) => self.reach("outputs outlived their ownership"),
                _ => {}
            }
            assert_eq!(outcome.ok(), ack.places, "P11: the outcome of {id:?}");
            self.member
                .producer
                .failed
                .extend(ack.places.is_none().then_some(id));
        }
    }

    /// The engine writes what the app gave it.
    pub(super) fn check_outputs(&self, id: WriteId, outputs: &Arc<[Outgoing]>) {
        let ack = self.acks.get(&id).expect("P11: a write of an ended ack");
        let name = |it: &Outgoing| (it.partition, it.record.parts().timestamp);
        let given = ack.sources.iter().map(|it| name(&output_for(it)));
        assert!(outputs.iter().map(name).eq(given), "P11: other outputs");
    }

    pub(super) fn draw_places(&mut self, count: usize) -> Vec<Place> {
        (0..count).map(|_| (0, self.rng.i64(0..))).collect()
    }
}

/// It names the record's partition and, in its timestamp, the serial.
fn output_for(source: &Source) -> Outgoing {
    Outgoing {
        topic: "outputs".into(),
        partition: Some(source.partition as i32),
        record: Record::pack(&mut Vec::new(), source.serial.into(), None, None, []),
    }
}
