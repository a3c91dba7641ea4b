//! What the group and an operator do to a member.

use pillion::engine::SkipError;

use super::{Watch, World, Write};
use crate::plan::Fault;

impl World {
    pub(super) fn cause_fault(&mut self) {
        let Some(&fault) = self.rng.choice(&self.plan.faults) else {
            return;
        };
        let all = 0..self.logs.len();
        let one = self.rng.usize(all.clone());
        let some: Vec<usize> = all
            .clone()
            .filter(|&p| p == one || self.rng.bool())
            .collect();
        self.trace(format_args!("  {fault:?}, of {one} or {some:?}"));
        match fault {
            Fault::Revoke => self.begin_revoke(some, false),
            Fault::Stop => self.begin_revoke(all.collect(), true),
            Fault::Lose => self.end_ownerships(&some),
            Fault::Crash => self.restart(),
            Fault::RebuildClient => self.drop_client(),
            Fault::Seek => self.seek(one),
            Fault::Skip => self.begin_skip(one),
            Fault::Pause => {
                let scope = (self.rng.u8(..4) > 0).then(|| (one, self.rng.bool()));
                let is_paused = self.rng.bool();
                return self.set_paused(scope, is_paused);
            }
        }
        // All but a pause happen on Kafka's thread or are sent to it.
        self.woken.kafka = true;
    }

    /// The scope is everything, or a partition and whether its whole topic is meant.
    pub(super) fn set_paused(&mut self, scope: Option<(usize, bool)>, is_paused: bool) {
        let scope = scope.map(|(partition, is_whole_topic)| {
            let id = &self.logs[partition].id;
            (&*id.topic, (!is_whole_topic).then_some(id.number))
        });
        self.engine.set_paused(scope, is_paused);
        for (log, paused) in self.logs.iter().zip(&mut self.member.paused) {
            if scope.is_none_or(|(topic, number)| {
                topic == &*log.id.topic && number.is_none_or(|number| number == log.id.number)
            }) {
                *paused = is_paused;
            }
        }
    }

    fn seek(&mut self, partition: usize) {
        let (log, Some(cursor)) = (&self.logs[partition], &mut self.member.cursors[partition])
        else {
            return;
        };
        let to = self
            .rng
            .choice(&log.entries)
            .map_or(log.end, |entry| entry.offset + self.rng.i64(0..2));
        cursor.seek(to);
        self.ledger.seek(partition, log, to);
        // The operator may take back what is stored, and no watch is to blame for that.
        for watch in &mut self.watches {
            watch
                .records
                .retain(|&record| !self.ledger.is_stored(&self.logs, record));
        }
        self.watches.push(Watch {
            id: self.engine.handle_seek(self.now, &[(log.id.clone(), to)]),
            records: Vec::new(),
            seek: Some((partition, to)),
        });
        self.reach("seek");
    }

    fn begin_skip(&mut self, partition: usize) {
        let Some(offset) = self.rng.choice(self.ledger.unsettled(partition)) else {
            return;
        };
        match self.engine.find_to_skip(&self.logs[partition].id, offset) {
            Ok(letter) => self.write(&letter, true),
            Err(SkipError::Behind(first)) => assert!(first < offset),
            Err(error) => panic!("offset {offset} is held, but a skip says {error:?}"),
        }
    }

    pub(super) fn end_skip(&mut self, write: &Write) {
        let was_written = self.plan.settings.dead_letter.is_some();
        self.watches.push(Watch {
            id: self.engine.handle_skip(self.now, write.ticket, was_written),
            records: vec![(write.ownership, write.offset)],
            seek: None,
        });
        self.reach("skip");
    }
}
