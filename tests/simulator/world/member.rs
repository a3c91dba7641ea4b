//! Kafka's side of the engine: assignments, fetching, commits and dead letters.

use std::time::Instant;

use pillion::engine::metadata::Progress;
use pillion::engine::{Commit, CommitError, Engine};
use pillion::record::PartitionId;

use super::{Event, World, Write};
use crate::broker::{Entry, progress_of};
use crate::plan::millis;

pub(super) struct Member {
    /// One for each partition, while it is assigned.
    pub cursors: Vec<Option<Cursor>>,
    /// Which partitions an operator has paused.
    pub paused: Vec<bool>,
    assign_at: Instant,
    revoke: Option<Revoke>,
    in_flight: Vec<Commit>,
}

/// The client's place in one partition.
#[derive(Default)]
pub(super) struct Cursor {
    position: i64,
    is_paused: bool,
    last: Option<Entry>,
    repeats_last: bool,
    announced_end: Option<i64>,
}

struct Revoke {
    partitions: Vec<usize>,
    drain_until: Instant,
    commit_until: Instant,
    then_restart: bool,
}

impl Cursor {
    pub fn seek(&mut self, position: i64) {
        *self = Self {
            position,
            is_paused: self.is_paused,
            ..Self::default()
        };
    }
}

impl Member {
    pub fn new(partitions: usize, now: Instant) -> Self {
        Self {
            cursors: (0..partitions).map(|_| None).collect(),
            paused: vec![false; partitions],
            assign_at: now,
            revoke: None,
            in_flight: Vec::new(),
        }
    }

    pub fn may_lend(&self, partition: usize) -> bool {
        !self.paused[partition]
            && !self
                .revoke
                .iter()
                .any(|r| r.partitions.contains(&partition))
    }

    pub fn is_at_rest(&self) -> bool {
        let has_read_all = |cursor: &Option<Cursor>| {
            cursor
                .as_ref()
                .is_some_and(|c| c.announced_end == Some(c.position))
        };
        self.revoke.is_none() && self.in_flight.is_empty() && self.cursors.iter().all(has_read_all)
    }
}

impl World {
    pub(super) fn tick(&mut self) {
        for log in &self.logs {
            self.engine.handle_log_end(&log.id, log.end);
        }
        self.woken.kafka = true;
    }

    pub(super) fn run_member(&mut self) {
        self.advance_revoke();
        self.assign();
        self.read();
        if let Some(commits) = self.engine.poll_commit(self.now) {
            self.trace(format_args!("  {commits:?}"));
            assert!(
                self.member.in_flight.is_empty(),
                "P1: two commits are in flight"
            );
            for commit in &commits {
                let log = &self.logs[self.ledger.partition(&commit.partition)];
                self.ledger.check_no_loss(log, commit);
            }
            self.member.in_flight = commits;
            self.soon(0..60, Event::CommitEnds);
        }
    }

    fn assign(&mut self) {
        let member = &mut self.member;
        if self.now < member.assign_at || member.revoke.is_some() || !member.in_flight.is_empty() {
            return;
        }
        for (partition, log) in self.logs.iter().enumerate() {
            if member.cursors[partition].is_none() {
                let start = log.start();
                let progress = start.committed.clone().unwrap_or(Progress::at(0));
                member.cursors[partition]
                    .insert(Cursor::default())
                    .seek(progress.offset);
                self.ledger.begin(partition, progress);
                self.engine.handle_assigned(self.now, log.id.clone(), start);
            }
        }
    }

    /// Reads from whichever partition the client has fetched; the engine can only pause them.
    fn read(&mut self) {
        let flow = self.engine.poll_flow(self.now);
        for (ids, is_paused) in [(&flow.resume, false), (&flow.pause, true)] {
            for id in ids {
                self.trace(format_args!("  fetching {id}: {}", !is_paused));
                let cursor = self.member.cursors[self.ledger.partition(id)]
                    .as_mut()
                    .unwrap();
                assert_ne!(cursor.is_paused, is_paused, "{id} was told twice");
                cursor.is_paused = is_paused;
                cursor.repeats_last |= self.rng.bool();
                self.ledger.reached.insert("fetching paused");
            }
        }
        let has_news = |&partition: &usize| {
            let (cursor, end) = (&self.member.cursors[partition], self.logs[partition].end);
            cursor
                .as_ref()
                .is_some_and(|c| !c.is_paused && c.announced_end != Some(end))
        };
        let fetched: Vec<usize> = (0..self.logs.len()).filter(has_news).collect();
        match self.rng.choice(fetched) {
            Some(partition) if flow.room > 0 => self.read_from(partition, flow.room),
            Some(_) => self.reach("full buffer"),
            None => {}
        }
    }

    fn read_from(&mut self, partition: usize, mut room: usize) {
        let (log, cursor) = (
            &self.logs[partition],
            self.member.cursors[partition].as_mut().unwrap(),
        );
        let mut records = Vec::new();
        if let (true, Some(last)) = (std::mem::take(&mut cursor.repeats_last), cursor.last) {
            self.ledger.reached.insert("record repeated");
            records.push(last.fetch());
        }
        while room > 0
            && records.len() < self.plan.records_per_read
            && let Some(entry) = log.first_from(cursor.position)
        {
            let fetched = entry.fetch();
            room = room.saturating_sub(fetched.cost());
            self.ledger.read(partition, entry, fetched.record.size());
            (cursor.position, cursor.last) = (entry.offset + 1, Some(entry));
            records.push(fetched);
        }
        let went_back = if records.is_empty() {
            (cursor.position, cursor.announced_end) = (log.end, Some(log.end));
            self.engine.handle_caught_up(self.now, &log.id, log.end)
        } else {
            self.engine.handle_records(self.now, &log.id, records)
        };
        let position = cursor.position;
        self.trace(format_args!("  read {} up to {position}", log.id));
        assert!(!went_back, "P2: {} was taken for reset", log.id);
        self.ledger
            .check_memory(&self.plan, &self.engine.snapshot(self.now));
        self.woken.kafka = true;
    }

    /// A commit that fails may have been stored all the same, for any of its partitions.
    pub(super) fn end_commit(&mut self) {
        let limit = self.plan.metadata_limit;
        let result = if self.happens(|odds| odds.commit_fails) {
            self.reach("commit failed");
            Err(CommitError::Other("request_timed_out".into()))
        } else if self
            .member
            .in_flight
            .iter()
            .any(|commit| commit.metadata.len() > limit)
        {
            self.reach("metadata too large");
            Err(CommitError::MetadataTooLarge)
        } else {
            Ok(())
        };
        self.store_in_flight(result.is_ok());
        self.engine.handle_commit(self.now, result);
        self.woken.kafka = true;
    }

    fn store_in_flight(&mut self, is_certain: bool) {
        for commit in std::mem::take(&mut self.member.in_flight) {
            if commit.metadata.len() <= self.plan.metadata_limit && (is_certain || self.rng.bool())
            {
                if !progress_of(&commit).settled.is_empty() {
                    self.reach("commit with ranges");
                }
                let partition = self.ledger.partition(&commit.partition);
                self.logs[partition].commit = Some(commit);
            }
        }
    }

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

    pub(super) fn begin_revoke(&mut self, partitions: Vec<usize>, then_restart: bool) {
        if self.member.revoke.is_none() {
            self.engine.drain(&self.ids(&partitions));
            let drain_until = self.now + millis(&mut self.rng, 0..400);
            self.member.revoke = Some(Revoke {
                partitions,
                drain_until,
                commit_until: drain_until + millis(&mut self.rng, 100..600),
                then_restart,
            });
        }
    }

    fn advance_revoke(&mut self) {
        let Some(revoke) = &self.member.revoke else {
            return;
        };
        let ids = self.ids(&revoke.partitions);
        let is_committed = self.engine.is_committed(&ids);
        let is_drained = self.engine.is_drained(&ids) || self.now >= revoke.drain_until;
        if !(is_drained && is_committed) && self.now < revoke.commit_until {
            return;
        }
        let revoke = self.member.revoke.take().unwrap();
        for &partition in &revoke.partitions {
            if is_committed && self.member.cursors[partition].is_some() {
                self.ledger
                    .check_handover(&self.logs[partition], self.plan.metadata_limit);
            }
        }
        self.end_ownerships(&revoke.partitions);
        if revoke.then_restart {
            self.restart();
        }
    }

    pub(super) fn end_ownerships(&mut self, partitions: &[usize]) {
        self.trace(format_args!("  ended {partitions:?}"));
        self.engine.handle_ended(&self.ids(partitions));
        for &partition in partitions {
            (
                self.member.cursors[partition],
                self.ledger.current[partition],
            ) = (None, None);
        }
        self.member.assign_at = self.now + millis(&mut self.rng, 0..150);
    }

    pub(super) fn drop_client(&mut self) {
        self.end_ownerships(&Vec::from_iter(0..self.logs.len()));
        self.member.revoke = None;
        self.store_in_flight(false);
        self.agenda
            .retain(|_, event| !matches!(event, Event::CommitEnds));
        self.engine.forget_commit();
    }

    /// The workers live on, with their receipts.
    pub(super) fn restart(&mut self) {
        self.drop_client();
        self.plan.settings.seed = self.rng.u64(..);
        self.engine = Engine::new(self.plan.settings.clone(), self.now);
        self.agenda
            .retain(|_, event| !matches!(event, Event::WriteEnds(_)));
        self.member.paused.fill(false);
        self.watches.clear();
        self.timer = None;
        // Waiting receives connect again.
        self.woken.receivers = true;
    }

    fn ids(&self, partitions: &[usize]) -> Vec<PartitionId> {
        partitions
            .iter()
            .map(|&partition| self.logs[partition].id.clone())
            .collect()
    }
}
