//! A commit's way to the coordinator and back.

use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use pillion::engine::{Commit, CommitError, HeadKind, metadata};
use pillion::group::{self, CommitFailure, Protocol};
use pillion::record::PartitionId;

use super::{Event, World};
use crate::broker::{anchors, metadata_of};
use crate::plan::millis;

/// How long a commit waits behind a join before its connection is dropped.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);

impl World {
    pub(super) fn send_commit(&mut self, commits: Vec<Commit>) {
        assert!(
            self.member.in_flight.is_empty(),
            "P1: two commits are in flight"
        );
        self.check_may_commit();
        let view = self.client().view(Protocol::Eager);
        for commit in &commits {
            let (id, partition) = (&commit.partition, self.ledger.partition(&commit.partition));
            self.ledger.check_no_loss(&self.logs[partition], commit);
            let is_held = self.client().held.contains(&partition)
                && self.member.owned_as[&partition] == view.member_id
                && !view.is_assignment_lost;
            assert!(
                is_held,
                "P6: a commit of {id} after the client knew that it was lost"
            );
        }
        (self.client().has_commit, self.member.in_flight) = (true, commits);
        let is_blocked = self
            .coordinator
            .is_blocking(self.now, self.member.client.as_ref().unwrap());
        let delay = if is_blocked {
            REQUEST_TIMEOUT
        } else {
            millis(&mut self.rng, 0..60)
        };
        self.after(delay, Event::CommitEnds);
    }

    /// Outside a transaction, a commit that fails may have been stored all the same, for any of its partitions.
    pub(super) fn end_commit(&mut self) {
        let client = self.member.client.as_ref().unwrap();
        let is_stuck = self.coordinator.is_blocking(self.now, client);
        let is_known = self.coordinator.knows(client);
        let other = |error| Err(CommitFailure::Other(error));
        let timed_out = other(CommitError::Other("request_timed_out".into()));
        let limit = self.plan.metadata_limit;
        let parts = self.member.in_flight.iter();
        let is_too_large = parts.clone().any(|commit| commit.metadata.len() > limit);
        let is_denied = parts
            .clone()
            .any(|commit| self.is_denied(&commit.partition));
        let mut is_stored = None;
        let mut result = if self.coordinator.is_cut_off || is_stuck {
            is_stored = Some(false);
            timed_out
        } else if !is_known {
            is_stored = Some(false);
            Err(CommitFailure::UnknownMember("unknown_member_id".into()))
        } else if self.happens(|odds| odds.commit_fails) {
            self.reach("commit failed");
            self.excuse(true, true);
            timed_out
        } else if is_too_large {
            self.reach("metadata too large");
            self.note_probe(false);
            other(CommitError::MetadataTooLarge)
        } else if is_denied {
            self.reach("topic denied");
            self.excuse(true, true);
            other(CommitError::Topic("topic_authorization_failed".into()))
        } else {
            (is_stored, self.coordinator.heard_at) = (Some(true), self.now);
            Ok(())
        };
        match self.plan.settings.is_transactional {
            true => result = self.end_transaction(result),
            false => self.store_in_flight(is_stored),
        }
        if result.is_ok() {
            self.note_probe(true);
        }
        self.client().has_commit = false;
        self.tell_machine(group::Event::Committed(result));
    }

    /// Lending waits a second for each answer about the limit on metadata, and then assumes.
    fn note_probe(&mut self, is_last: bool) {
        if let Some(since) = self
            .member
            .probing_since
            .filter(|_| !self.member.knows_limit)
        {
            let is_low = self.plan.metadata_limit < metadata::DEFAULT_LIMIT;
            self.was_limit_assumed |= is_low && self.now >= since + Duration::from_secs(1);
            (self.member.probing_since, self.member.knows_limit) = (Some(self.now), is_last);
        }
    }

    fn note_shapes(&mut self, commit: &Commit) {
        let metadata = metadata_of(commit);
        let has = |kind| metadata.progress.heads.iter().any(|head| head.kind == kind);
        for (is_reached, situation) in [
            (!metadata.progress.settled.is_empty(), "commit with ranges"),
            (has(HeadKind::From), "commit with a run"),
            (
                has(HeadKind::After),
                "commit with a run after a settled record",
            ),
            (
                has(HeadKind::Single) && has(HeadKind::After),
                "run carried under another ordering",
            ),
            (!anchors(&metadata.progress).is_empty(), "short hashes"),
            (metadata.pointer.is_some(), "commit with a snapshot"),
            (metadata.owner.suspect.is_some(), "suspect named"),
        ] {
            if is_reached {
                self.ledger.reached.insert(situation);
            }
        }
    }

    /// Leaves each partition with some of its records settled, in no order at all.
    pub(super) fn commit_as_0_1_0(&mut self) {
        for log in self.logs.iter_mut().filter(|log| !log.entries.is_empty()) {
            let (offset, mut bytes) = (log.entries[0].offset, log.topic_id.0.to_vec());
            let mut end = offset;
            for entry in &log.entries {
                if entry.offset > end && self.rng.bool() {
                    // Each gap in two bytes, which is not the shortest form and is read all the same.
                    let gap = entry.offset - end;
                    bytes.extend([gap as u8 | 0x80, (gap >> 7) as u8, 1]);
                    end = entry.offset + 1;
                }
            }
            bytes.extend(
                crc32fast::hash(&[&offset.to_be_bytes(), &bytes[..]].concat()).to_be_bytes(),
            );
            let commit = Commit {
                partition: log.id.clone(),
                offset,
                leader_epoch: Some(log.epoch()),
                metadata: format!("pillion1:{}", URL_SAFE_NO_PAD.encode(bytes)),
                is_renewal: false,
                may_lose_delays: false,
            };
            self.ledger.note_finished(log, log.passed_by(&commit));
            log.commit = Some(commit);
        }
    }

    fn is_denied(&self, id: &PartitionId) -> bool {
        self.plan.is_a_topic_denied && &*id.topic == "refunds"
    }

    pub(super) fn may_store(&self, commit: &Commit) -> bool {
        commit.metadata.len() <= self.plan.metadata_limit && !self.is_denied(&commit.partition)
    }

    pub(super) fn store_in_flight(&mut self, is_stored: Option<bool>) {
        for commit in std::mem::take(&mut self.member.in_flight) {
            if self.may_store(&commit) && is_stored.unwrap_or_else(|| self.rng.bool()) {
                self.note_shapes(&commit);
                let partition = self.ledger.partition(&commit.partition);
                self.logs[partition].commit = Some(commit);
            }
        }
    }
}
