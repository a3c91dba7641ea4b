//! Under `commit.transactional`, outputs and dead letters go into the commit's transaction.

use std::time::Instant;

use super::Engine;
use crate::engine::commits::{CommitError, Need};
use crate::engine::ids::{Reason, Ticket};
use crate::engine::outputs::NotWritten;
use crate::engine::transaction::{Content, Entry, Stage, Step, Write, WriteError};
use crate::record::{OUTGOING_OVERHEAD_BYTES, Place};

impl Engine {
    /// Poll it before [`Engine::poll_commit`]. A write must be followed by [`Engine::handle_written`].
    pub fn poll_transaction(&mut self, now: Instant, may_write: bool) -> Option<Step> {
        if !self.settings.is_transactional {
            return None;
        }
        self.review_outputs(now);
        let may_write = may_write && self.transaction.is_sound(&self.partitions);
        match self.transaction.stage() {
            Stage::Spoiled => {
                self.transaction.set_stage(Stage::Closed);
                Some(Step::Abort)
            }
            Stage::Closed => {
                self.drop_orphans(now);
                if !may_write || self.commits.is_backing_off(now) {
                    return None;
                }
                // After a failure a commit goes first, or writes that keep failing would starve it.
                match (self.transaction.is_empty(), self.commits.has_failed()) {
                    (true, true) => self.renew_commits(now),
                    (true, false) => self.fill_transaction(now),
                    (false, _) => {}
                }
                self.transaction.send(now, 0)
            }
            Stage::Open(_) if may_write => {
                let first = self.transaction.len();
                self.fill_transaction(now);
                self.transaction.send(now, first)
            }
            Stage::Open(_) | Stage::Writing(..) | Stage::Committing => None,
        }
    }

    /// `Ok` has the places of each write's records.
    pub fn handle_written(&mut self, now: Instant, result: Result<Vec<Vec<Place>>, WriteError>) {
        match result {
            Ok(_) if self.transaction.unsettled().any(|it| self.is_orphan(it)) => {
                self.transaction.set_stage(Stage::Spoiled);
            }
            Ok(places) => {
                for write in self.transaction.note_written(places) {
                    self.settle_write(now, &write);
                }
            }
            Err(WriteError::Refused(refused)) => {
                self.transaction.set_stage(Stage::Closed);
                for (id, reason) in refused {
                    match self.transaction.take_unsettled(|it| it.id == id).pop() {
                        Some(write) => self.fail_write(now, &write, NotWritten::Refused(reason)),
                        // It was taken once, and its records cannot be unsettled.
                        None => self.transaction.doom(reason),
                    }
                }
            }
            Err(WriteError::Failed(reason)) => {
                self.transaction.set_stage(Stage::Closed);
                self.commits.note_failure(now, reason.clone());
                for write in self.transaction.take_unsettled(|_| true) {
                    self.fail_write(now, &write, NotWritten::Failed(reason.clone()));
                }
            }
        }
    }

    /// Why records have settled whose writes can no longer be committed, if some have. The caller
    /// must end every ownership at once, so that reading resumes from what the broker holds.
    pub fn poll_doom(&mut self, now: Instant) -> Option<Reason> {
        let cause = self.transaction.take_doom(now, &self.partitions)?;
        self.end_settled_writes(Some(NotWritten::OwnershipEnded));
        Some(cause)
    }

    pub(super) fn end_transaction(&mut self, result: &Result<(), CommitError>) {
        self.transaction.set_stage(Stage::Closed);
        match result {
            Ok(()) => self.end_settled_writes(None),
            Err(CommitError::Unknown(cause)) => {
                self.end_settled_writes(Some(NotWritten::Unknown));
                self.transaction.doom(cause.clone());
            }
            // Topics are then committed one by one, and an ack may span several.
            Err(CommitError::Topic(cause)) if self.transaction.has_settled() => {
                self.transaction.doom(cause.clone());
            }
            Err(_) => {}
        }
    }

    /// The member's client is gone, and every ownership with it.
    pub(super) fn forget_transaction(&mut self, now: Instant) {
        let outcome = match self.transaction.stage() {
            Stage::Committing => NotWritten::Unknown,
            _ => NotWritten::OwnershipEnded,
        };
        self.end_settled_writes(Some(outcome));
        self.drop_orphans(now);
        self.transaction = Default::default();
    }

    fn fill_transaction(&mut self, now: Instant) {
        while self.transaction.has_room(now) {
            let (id, content, bytes) = if let Some(letter) = self.next_letter() {
                let bytes = letter.record.size() + OUTGOING_OVERHEAD_BYTES;
                (self.outputs.next_id(), Content::Letter(letter), bytes)
            } else if let Some(id) = self.outputs.pop_ready() {
                let ack = self.outputs.get(id);
                (id, Content::Outputs(ack.outputs.clone()), ack.bytes)
            } else {
                return;
            };
            self.transaction.add(Write { id, content }, bytes);
        }
    }

    fn is_orphan(&self, write: &Write) -> bool {
        match &write.content {
            Content::Outputs(_) => self.has_lost_records(write.id),
            Content::Letter(letter) => self.partitions.owner(letter.ticket.ownership).is_none(),
        }
    }

    /// Gives up the writes that have not settled, and some of whose records are no longer ours.
    fn drop_orphans(&mut self, now: Instant) {
        let orphans = self.transaction.unsettled().filter(|it| self.is_orphan(it));
        let ids = Vec::from_iter(orphans.map(|write| write.id));
        for write in self.transaction.take_unsettled(|it| ids.contains(&it.id)) {
            self.fail_write(now, &write, NotWritten::OwnershipEnded);
        }
    }

    fn settle_write(&mut self, now: Instant, write: &Write) {
        match &write.content {
            Content::Letter(letter) => {
                self.handle_letter(now, letter.ticket, Ok(()));
                self.need_in_commit(now, letter.ticket);
            }
            Content::Outputs(_) => {
                self.release_held(now, write.id, None);
                let held = self.outputs.get(write.id).held.clone();
                for run in held.chunk_by(|a, b| a.ticket.ownership == b.ticket.ownership) {
                    let last = run.iter().max_by_key(|it| it.ticket.offset);
                    self.need_in_commit(now, last.expect("a run has one").ticket);
                }
            }
        }
    }

    fn need_in_commit(
        &mut self,
        now: Instant,
        Ticket {
            ownership, offset, ..
        }: Ticket,
    ) {
        let version = self.partitions[ownership.index]
            .checkpoint
            .demand_draft(now);
        self.transaction.need(Need {
            ownership,
            version,
            end: offset + 1,
        });
    }

    fn fail_write(&mut self, now: Instant, write: &Write, why: NotWritten) {
        match (&write.content, why) {
            (Content::Outputs(_), why) => self.handle_outputs(now, write.id, Err(why)),
            (Content::Letter(letter), NotWritten::Refused(reason) | NotWritten::Failed(reason)) => {
                self.handle_letter(now, letter.ticket, Err(reason));
            }
            (Content::Letter(_), _) => {}
        }
    }

    fn end_settled_writes(&mut self, failure: Option<NotWritten>) {
        let freed_bytes = self.transaction.letter_bytes();
        self.wakeups.reader |= self.demand.note_freed(freed_bytes);
        self.wakeups.rereader |= freed_bytes > 0 && self.passes.is_out_of_room();
        for Entry { write, places, .. } in self.transaction.take_settled() {
            if let Content::Outputs(_) = write.content {
                self.outputs
                    .end(write.id, failure.clone().map_or(Ok(places), Err));
                self.wakeups.watchers = true;
            }
        }
    }
}
