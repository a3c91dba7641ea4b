//! Dead letters on their way to the broker.

use super::{Event, World, Write};

impl World {
    pub(super) fn write_letters(&mut self) {
        while let Some(letter) = self.engine.poll_letter() {
            assert!(
                self.plan.settings.dead_letter.is_some(),
                "P1: there is no dead-letter topic"
            );
            self.write(&letter, false);
        }
    }

    pub(super) fn write(&mut self, letter: &pillion::engine::Letter, is_skip: bool) {
        let ownership = self.ledger.current[self.ledger.partition(&letter.partition)];
        let ownership = ownership.expect("P6: a dead letter after its ownership");
        self.ledger.check_first_in_lane(ownership, letter.offset);
        let write = Write {
            ticket: letter.ticket,
            ownership,
            offset: letter.offset,
            is_skip,
        };
        self.soon(0..150, Event::WriteEnds(write));
    }

    pub(super) fn end_write(&mut self, write: Write) {
        let has_failed = self.happens(|odds| odds.letter_fails);
        if !has_failed {
            self.ledger.finish(write.ownership, write.offset);
        }
        match (write.is_skip, has_failed) {
            (true, true) => {}
            (true, false) => self.end_skip(&write),
            (false, true) => {
                self.reach("dead letter failed");
                self.engine
                    .handle_letter(self.now, write.ticket, Err("no such topic".into()));
            }
            (false, false) => {
                self.reach("dead letter written");
                self.engine.handle_letter(self.now, write.ticket, Ok(()));
            }
        }
        self.check_state("P1");
    }
}
