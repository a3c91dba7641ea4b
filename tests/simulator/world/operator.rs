//! What the group, the brokers and an operator do to a pod.

use std::time::Duration;

use pillion::engine::metadata::TopicId;
use pillion::group::{self, Command, Protocol, REVOKE_MARGIN, Stop};
use pillion::record::Position;

use super::{Event, Watch, World};
use crate::broker::Entry;
use crate::coordinator::Subscription;
use crate::plan::{Fault, millis};

/// What the process allows a stop beyond its drain.
const COMMIT_AND_LEAVE: Duration = Duration::from_secs(7);

impl World {
    pub(super) fn cause_fault(&mut self) {
        let Some(&fault) = self.rng.choice(&self.plan.faults) else {
            return;
        };
        let one = self.rng.usize(..self.logs.len());
        self.trace(format_args!("  {fault:?}, of {one}"));
        let revoke_timeout = self.plan.group.revoke_timeout;
        match fault {
            Fault::Rebalance => {
                let all = 0..self.logs.len();
                self.coordinator.target = all.filter(|_| self.rng.u8(..3) > 0).collect();
            }
            Fault::Overtake => {
                let client = self.member.client.as_mut();
                let news = client.and_then(|client| self.coordinator.overtake(client));
                news.iter().for_each(|_| self.reach("overtaken"));
                self.pass_on(news);
            }
            Fault::Evict => self.coordinator.seat = None,
            Fault::CutOff => {
                self.coordinator.is_cut_off = true;
                self.excuse(true, true);
                self.soon(50..2_500, Event::Mend);
            }
            Fault::AbsentPeer => _ = self.block_join(),
            Fault::Fence => {
                (self.coordinator.seat, self.coordinator.is_contested) = (None, true);
                // A pod that has not been told of this holder cannot know to keep away.
                self.member.was_fenced = false;
                self.excuse(true, true);
                self.soon(50..2_500, Event::Mend);
            }
            Fault::FailClient => {
                self.member
                    .client
                    .iter_mut()
                    .for_each(|it| it.is_dead = true);
                self.excuse(true, true);
                self.tell_machine(group::Event::Failed("fatal".into()));
            }
            Fault::Stop => {
                let leave = self.rng.bool();
                self.stop(leave);
            }
            Fault::StopBehindJoin => {
                if !self.engine.is_committed(&self.engine.owned()) && self.block_join() {
                    self.stop(false);
                }
            }
            Fault::Leave => {
                self.expect_departure(true, revoke_timeout, REVOKE_MARGIN);
                self.command(Command::Leave);
                self.soon(0..900, Event::Rejoin);
            }
            Fault::Reconnect => {
                self.expect_departure(false, revoke_timeout, REVOKE_MARGIN);
                self.command(Command::Reconnect);
            }
            Fault::Crash => {
                self.reach_if_open("transaction crashed");
                self.restart();
            }
            Fault::Seek => self.seek(one),
            Fault::Skip => self.skip(one),
            Fault::Pause => {
                let scope = (self.rng.u8(..4) > 0).then(|| (one, self.rng.bool()));
                let is_paused = self.rng.bool();
                self.set_paused(scope, is_paused);
            }
            Fault::Election | Fault::Retention | Fault::Compaction | Fault::Recreate => {
                self.change_log(fault, one)
            }
            Fault::LoseSnapshots => {
                let log = &mut self.logs[one];
                log.has_lost_snapshots |= !log.snapshots.is_empty();
                log.snapshots
                    .iter_mut()
                    .for_each(|(_, bytes)| bytes.clear());
            }
        }
    }

    fn stop(&mut self, leave: bool) {
        let drain = millis(&mut self.rng, 0..400);
        self.expect_departure(leave, drain, COMMIT_AND_LEAVE);
        let drain_until = self.now + drain;
        let deadline = drain_until + COMMIT_AND_LEAVE;
        self.command(Command::Stop(Stop {
            leave,
            drain_until,
            deadline,
        }));
    }

    /// Only a cooperative member still has something to commit while it joins. True if it blocks.
    fn block_join(&mut self) -> bool {
        let is_steady = (self.member.client.as_ref()).is_some_and(|client| {
            let is_subscribed = client.subscription == Subscription::Topics;
            is_subscribed && client.unanswered.is_none() && !client.has_commit
        });
        let is_blocked = is_steady
            && self.plan.group.protocol == Protocol::Cooperative
            && !self.member.is_departing();
        if is_blocked {
            self.coordinator.join_blocked_until = Some(self.now + Duration::from_secs(9));
        }
        is_blocked
    }

    /// New records follow at once, so that they take the offsets of any that were lost.
    fn change_log(&mut self, fault: Fault, partition: usize) {
        let log = &mut self.logs[partition];
        let somewhere = self
            .rng
            .choice(&log.entries)
            .map_or(log.end, |it| it.offset);
        match fault {
            Fault::Election => log.elect(if self.rng.u8(..4) == 0 {
                log.end
            } else {
                somewhere
            }),
            Fault::Retention => log.delete_before(somewhere),
            Fault::Compaction => log.compact(somewhere),
            // A commit with no room for the topic's id cannot be told from the new topic's.
            _ if self.plan.metadata_limit < 100 => {}
            _ => {
                let (topic, id) = (
                    log.id.topic.clone(),
                    TopicId(self.rng.u128(1..).to_be_bytes()),
                );
                let of_topic = self.logs.iter_mut().filter(|log| log.id.topic == topic);
                of_topic.for_each(|log| log.recreate(id));
            }
        }
        self.logs
            .iter()
            .for_each(|log| self.ledger.note_removals(log));
        let count = self.rng.usize(..30);
        self.produce(count);
    }

    /// The scope is everything, or a partition and whether its whole topic is meant.
    pub(super) fn set_paused(&mut self, scope: Option<(usize, bool)>, is_paused: bool) {
        let scope = scope.map(|(partition, is_whole_topic)| {
            let id = &self.logs[partition].id;
            (&*id.topic, (!is_whole_topic).then_some(id.number))
        });
        self.engine.set_paused(self.now, scope, is_paused);
        for (log, paused) in self.logs.iter().zip(&mut self.paused) {
            if scope.is_none_or(|(topic, number)| {
                topic == &*log.id.topic && number.is_none_or(|number| number == log.id.number)
            }) {
                *paused = is_paused;
            }
        }
    }

    fn seek(&mut self, partition: usize) {
        let log = &self.logs[partition];
        if !self.engine.owns(&log.id) {
            return;
        }
        let to = self
            .rng
            .choice(&log.entries)
            .map_or(log.end, |entry| entry.offset + self.rng.i64(0..2));
        let target = Position {
            offset: to,
            ..log.end_position()
        };
        self.ledger.seek(partition, log, to);
        // The operator may take back what is stored, and no watch is to blame for that.
        for watch in &mut self.watches {
            watch
                .records
                .retain(|&record| !self.ledger.is_stored(&self.logs, record));
        }
        self.watches.push(Watch {
            id: self
                .engine
                .handle_seek(self.now, &[(log.id.clone(), target)]),
            records: Vec::new(),
            seek: Some((partition, to)),
        });
        self.reach("seek");
    }

    fn skip(&mut self, partition: usize) {
        let log = &self.logs[partition];
        let snapshot = self.engine.snapshot(self.now).partitions.into_iter();
        let lanes = snapshot
            .filter(|it| it.id == log.id)
            .flat_map(|it| it.lanes);
        let known = lanes.filter_map(|lane| Some(Entry::of(lane.offset, &lane.record?)));
        let known = known.filter(|entry| !self.ledger.is_filtered(log, entry));
        let Some(entry) = self.rng.choice(Vec::from_iter(known)) else {
            return;
        };
        let id = self
            .engine
            .handle_skip(self.now, &log.id, entry.offset, false);
        let ownership = self.ledger.hold(log, entry);
        if self.ledger.is_writing(ownership, entry.offset) {
            return assert!(id.is_err(), "P11: a skip of a record with outputs");
        }
        self.ledger.check_first_in_lane(log, ownership, &entry);
        if self.plan.route_of(&log.id).dead_letter.is_none() {
            self.ledger.finish(ownership, entry.offset);
        }
        self.watches.push(Watch {
            id: id.expect("a lane's first record can be skipped"),
            records: vec![(ownership, entry.offset)],
            seek: None,
        });
        self.reach("skip");
    }
}
