//! Dead letters and snapshots on their way to the broker, and schemas on their way back.

use pillion::engine::{Letter, OverflowWrite};
use pillion::record::SchemaKey;

use super::{Event, Snapshot, World, Write};
use crate::broker::Entry;

impl World {
    pub(super) fn write_letters(&mut self) {
        while let Some(letter) = self.engine.poll_letter() {
            assert!(
                !self.plan.settings.is_transactional,
                "P11: a dead letter outside the transaction"
            );
            let ownership = self.hold_letter(&letter);
            let write = Write {
                ticket: letter.ticket,
                ownership,
                offset: letter.offset,
            };
            self.soon(0..150, Event::WriteEnds(write));
        }
    }

    /// Returns its ownership.
    pub(super) fn hold_letter(&mut self, letter: &Letter) -> usize {
        assert!(
            self.plan.route_of(&letter.partition).dead_letter.is_some(),
            "P1: there is no dead-letter topic"
        );
        let log = &self.logs[self.ledger.partition(&letter.partition)];
        let entry = Entry::of(letter.offset, &letter.record);
        let ownership = self.ledger.hold(log, entry);
        self.ledger.check_first_in_lane(log, ownership, &entry);
        ownership
    }

    pub(super) fn end_write(&mut self, write: Write) {
        let written = if self.happens(|odds| odds.letter_fails) {
            self.reach("dead letter failed");
            Err("no such topic".into())
        } else {
            self.reach("dead letter written");
            self.ledger.finish(write.ownership, write.offset);
            Ok(())
        };
        self.engine.handle_letter(self.now, write.ticket, written);
        self.check_state("P1");
    }

    pub(super) fn begin_errands(&mut self) {
        while let Some(write) = self.engine.poll_overflow() {
            self.soon(0..60, Event::SnapshotEnds(Snapshot(write)));
        }
        while let Some(id) = self.engine.poll_schema() {
            self.soon(0..60, Event::SchemaEnds(id));
        }
    }

    /// One that fails may have been written all the same.
    pub(super) fn end_snapshot(&mut self, write: OverflowWrite) {
        let mut places = Vec::new();
        for (key, bytes) in write.parts {
            let mut logs = self.logs.iter_mut();
            let log = logs.find(|log| key.starts_with(&format!("{}/", log.id)));
            places.extend(log.map(|log| log.write_snapshot(key, bytes)));
        }
        let has_failed = self.happens(|odds| odds.snapshot_fails);
        if has_failed {
            self.excuse(true, false);
        }
        let written = if has_failed {
            Err("timed out".into())
        } else {
            Ok(places)
        };
        self.engine.handle_overflow(self.now, write.id, written);
    }

    pub(super) fn end_schema(&mut self, key: SchemaKey) {
        let fetched = if self.happens(|odds| odds.schema_fails) {
            self.reach("schema refused");
            Err("403".into())
        } else {
            self.schemas.insert(key.name);
            Ok(())
        };
        self.engine.handle_schema(self.now, key, fetched);
    }
}
