//! The member's side: the real membership machine, against the model of the coordinator.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use pillion::engine::{Commit, CommitError, Engine};
use pillion::group::{
    self, Action, Command, CommitFailure, Description, Found, Lookup, Membership, Notice, Protocol,
    Seat, Survey,
};
use pillion::record::PartitionId;

use super::{Event, TICK, World};
use crate::broker::progress_of;
use crate::coordinator::{Client, INSTANCE_ID, News, Partitions, Subscription};
use crate::plan::{Plan, millis};

/// How long a commit waits behind a join before its connection is dropped.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);

/// All that ends with the process.
pub(super) struct Member {
    machine: Membership,
    pub client: Option<Client>,
    in_flight: Vec<Commit>,
    /// The last answer about where to begin, and what each partition's commit then passed over.
    starts: BTreeMap<PartitionId, (Found, Vec<(i64, u32)>)>,
    /// The member id under which each partition's ownership began.
    owned_as: BTreeMap<usize, String>,
    revoked_at: Option<Instant>,
    pub departure: Option<Departure>,
    pub has_been_seated: bool,
    pub was_fenced: bool,
}

/// What the pod has been asked to do, and whether anything has happened that excuses a failure.
pub(super) struct Departure {
    pub leave: bool,
    pub drain_until: Instant,
    pub deadline: Instant,
    pub may_fail_to_commit: bool,
    pub may_fail_to_leave: bool,
}

impl Member {
    pub fn new(plan: &Plan, now: Instant) -> Self {
        Self {
            machine: Membership::new(plan.group.clone(), now),
            client: None,
            in_flight: Vec::new(),
            starts: BTreeMap::new(),
            owned_as: BTreeMap::new(),
            revoked_at: None,
            departure: None,
            has_been_seated: false,
            was_fenced: false,
        }
    }

    pub fn is_departing(&self) -> bool {
        self.machine.is_departing()
    }

    pub fn is_at_rest(&self) -> bool {
        let is_answered = (self.client.as_ref()).is_some_and(|it| it.unanswered.is_none());
        is_answered && self.in_flight.is_empty() && !self.is_departing()
    }
}

impl World {
    pub(super) fn tick(&mut self) {
        for log in &self.logs {
            self.engine.handle_log_end(&log.id, log.end);
        }
        let (was_contested, client) = (self.coordinator.is_contested, self.member.client.as_mut());
        let news = self.coordinator.beat(self.now, &mut self.rng, client);
        let has_fenced_back =
            was_contested && !self.coordinator.is_contested && self.member.was_fenced;
        assert!(
            !has_fenced_back,
            "P3: the fenced pod took its id back from the other holder"
        );
        self.pass_on(news);
        if !self.coordinator.is_cut_off && self.rng.u8(..3) == 0 {
            let ids = self
                .logs
                .iter()
                .map(|log| (log.id.topic.to_string(), log.topic_id));
            self.tell_machine(group::Event::TopicIds(ids.collect()));
        }
        self.let_peer_work();
        (self.woken.member, self.woken.reader) = (true, true);
    }

    pub(super) fn pass_on(&mut self, news: Option<News>) {
        let event = match news {
            None => return,
            Some(News::Assign(partitions)) => group::Event::Assign(self.ids(&partitions)),
            Some(News::Revoke {
                partitions,
                is_lost,
            }) => {
                self.member.revoked_at = Some(self.now);
                let partitions = self.ids(&partitions);
                group::Event::Revoke {
                    partitions,
                    is_lost,
                }
            }
            Some(News::Fenced) => {
                self.member.was_fenced = true;
                self.excuse(true, true);
                group::Event::Fenced("fenced".into())
            }
        };
        self.tell_machine(event);
    }

    /// The machine is polled at once, as its thread would, so the ledger never lags the engine.
    pub(super) fn tell_machine(&mut self, event: group::Event) {
        self.trace(format_args!("  {event:?}"));
        (self.member.machine).handle_event(self.now, &mut self.engine, event);
        self.run_member();
    }

    pub(super) fn command(&mut self, command: Command) {
        (self.member.machine).handle_command(self.now, &mut self.engine, command);
        self.run_member();
    }

    pub(super) fn run_member(&mut self) {
        let protocol = self.plan.group.protocol;
        let view =
            (self.member.client.as_ref()).map_or_else(Default::default, |it| it.view(protocol));
        for action in self.member.machine.poll(self.now, &mut self.engine, &view) {
            self.trace(format_args!("  {action:?}"));
            self.woken.member = true;
            self.carry_out(action);
        }
        if !self.member.is_departing() {
            self.member.departure = None;
        }
        if let Some(departure) = &self.member.departure {
            assert!(
                self.now <= departure.deadline,
                "stop: the deadline has passed"
            );
        }
    }

    fn carry_out(&mut self, action: Action) {
        let subscribe = |world: &mut Self, to| world.client().subscription = to;
        match action {
            Action::Open => {
                let old = self.member.client.replace(Client::default());
                assert!(old.is_none(), "two clients at once");
            }
            Action::LookUp(lookup) => self.look_up(lookup),
            Action::Subscribe => subscribe(self, Subscription::Topics),
            Action::SubscribeTo(_) => {}
            Action::SubscribeToNothing => subscribe(self, Subscription::Nothing),
            Action::Unsubscribe => subscribe(self, Subscription::Ended),
            Action::AnswerAssign => {
                assert!(matches!(self.client().unanswered, Some(News::Assign(_))));
                self.client().answer();
            }
            Action::AnswerRevoke => {
                let Some(News::Revoke { partitions, .. }) = self.client().unanswered.clone() else {
                    panic!("an answer to no revoke");
                };
                let is_owned = |&partition: &usize| self.ledger.current[partition].is_some();
                assert!(
                    !partitions.iter().any(is_owned),
                    "P2: a revoke was answered before its handover"
                );
                self.client().answer();
            }
            Action::Commit(commits) => self.send_commit(commits),
            Action::Close => {
                let client = self.member.client.take().expect("a client to close");
                assert!(
                    client.is_dead || client.unanswered.is_none(),
                    "a close would hang"
                );
                self.coordinator.close(&client);
                self.drop_client();
            }
            Action::Abandon => {
                self.reach("client abandoned");
                self.drop_client();
            }
            Action::AnswerLeave(result) => {
                self.check_departure(result != Err(group::LeaveError::CommitFailed))
            }
            Action::Exit { is_committed } => {
                self.check_departure(is_committed);
                self.restart();
            }
            Action::Notify(notice) => self.take_note(notice),
        }
    }

    fn take_note(&mut self, notice: Notice) {
        match notice {
            Notice::Assigned(ids) => ids.iter().for_each(|id| self.begin_ownership(id)),
            Notice::HandedOver {
                partitions,
                is_drained,
                is_committed,
                ..
            } => {
                self.check_handover_in_time(is_drained, is_committed);
                for id in partitions.iter().filter(|_| is_committed) {
                    let log = &self.logs[self.ledger.partition(id)];
                    self.ledger.check_handover(log, self.plan.metadata_limit);
                }
                self.end_ownerships(&partitions);
            }
            Notice::Lost {
                partitions,
                loss,
                cause,
                ..
            } => {
                self.reach(if cause.contains("session timeout") {
                    "unconfirmed"
                } else {
                    loss.name()
                });
                self.excuse(true, false);
                self.end_ownerships(&partitions);
            }
            Notice::Outdated(partitions) => self.end_ownerships(&partitions),
            Notice::Recreated(_) => self.reach("topic recreated"),
            Notice::StaleSeat => {
                self.reach("stale seat");
                self.expect_departure(true, self.plan.group.revoke_timeout, group::REVOKE_MARGIN);
            }
            Notice::State(group::State::Running) => {
                (self.member.has_been_seated, self.member.was_fenced) = (true, false);
            }
            _ => {}
        }
    }

    fn begin_ownership(&mut self, id: &PartitionId) {
        let (partition, (found, passed)) =
            (self.ledger.partition(id), self.member.starts[id].clone());
        let log = &self.logs[partition];
        let is_outdated =
            found.start.topic_id != log.topic_id || !self.coordinator.is_ours(partition);
        let is_current = found.start.committed == log.find_start().start.committed;
        assert!(
            is_current || is_outdated,
            "P2: {id} began from a commit that has since moved"
        );
        self.ledger.begin(partition, &found.start, passed);
        let member_id = self.client().view(Protocol::Eager).member_id;
        self.member.owned_as.insert(partition, member_id);
    }

    fn end_ownerships(&mut self, ids: &[PartitionId]) {
        for id in ids {
            let ended = self.ledger.partition(id);
            assert!(
                self.ledger.current[ended].take().is_some(),
                "P9: {id} ended twice"
            );
        }
    }

    /// The answer is found now and arrives later, by when it may be out of date.
    fn look_up(&mut self, lookup: Lookup) {
        let is_answered = !self.coordinator.is_cut_off && !self.happens(|odds| odds.lookup_fails);
        let answer = match lookup {
            Lookup::Survey => group::Event::Surveyed(is_answered.then(|| self.survey())),
            Lookup::Starts(ids) => {
                let find = |id: &PartitionId| {
                    let log = &self.logs[self.ledger.partition(id)];
                    let passed = log.commit.iter().flat_map(|commit| log.passed_by(commit));
                    let passed = passed.map(|entry| (entry.offset, entry.serial)).collect();
                    (id.clone(), (log.find_start(), passed))
                };
                self.member.starts = ids.iter().map(find).collect();
                let found = self.member.starts.values().map(|(found, _)| found.clone());
                group::Event::Starts(is_answered.then(|| found.collect()))
            }
            Lookup::Listed(member_id) => {
                let is_listed = self.coordinator.lists(&member_id);
                if is_answered && is_listed {
                    self.coordinator.heard_at = self.now;
                }
                // Unlike a commit, this fails only when the coordinator is out of reach.
                group::Event::Listed((!self.coordinator.is_cut_off).then_some(is_listed))
            }
        };
        if !is_answered {
            self.excuse(false, true);
        }
        self.soon(0..150, Event::Answer(answer));
    }

    fn survey(&mut self) -> Survey {
        let all: Partitions = (0..self.logs.len()).collect();
        let seat = |member_id: &str, partitions: &Partitions| Seat {
            member_id: member_id.into(),
            topics: self
                .logs
                .iter()
                .map(|log| log.id.topic.to_string())
                .collect(),
            partitions: self.ids(partitions),
        };
        let mut seats = Vec::from_iter(
            self.coordinator
                .seat
                .iter()
                .map(|it| seat(&it.member_id, &it.partitions)),
        );
        if self.coordinator.is_contested {
            seats.push(seat(
                &format!("{INSTANCE_ID}-{:036}", 0),
                &Partitions::new(),
            ));
        }
        let peers = seat("peer", &all);
        // Now and then some partitions are nobody's, as after a topic has grown.
        if self.is_calm || self.rng.u8(..8) > 0 {
            seats.push(peers);
        }
        let group = Description {
            is_stable: true,
            seats,
        };
        Survey {
            partitions: self.ids(&all),
            group: (self.plan.group.protocol != Protocol::Kip848).then_some(group),
        }
    }

    fn send_commit(&mut self, commits: Vec<Commit>) {
        assert!(
            self.member.in_flight.is_empty(),
            "P1: two commits are in flight"
        );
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

    /// A commit that fails may have been stored all the same, for any of its partitions.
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
        let result = if self.coordinator.is_cut_off || is_stuck {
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
            other(CommitError::MetadataTooLarge)
        } else if is_denied {
            self.reach("topic denied");
            self.excuse(true, true);
            other(CommitError::Topic("topic_authorization_failed".into()))
        } else {
            (is_stored, self.coordinator.heard_at) = (Some(true), self.now);
            Ok(())
        };
        self.store_in_flight(is_stored);
        self.client().has_commit = false;
        self.tell_machine(group::Event::Committed(result));
    }

    fn is_denied(&self, id: &PartitionId) -> bool {
        self.plan.is_a_topic_denied && &*id.topic == "refunds"
    }

    fn store_in_flight(&mut self, is_stored: Option<bool>) {
        for commit in std::mem::take(&mut self.member.in_flight) {
            let fits = commit.metadata.len() <= self.plan.metadata_limit;
            if fits
                && !self.is_denied(&commit.partition)
                && is_stored.unwrap_or_else(|| self.rng.bool())
            {
                if !progress_of(&commit).settled.is_empty() {
                    self.reach("commit with ranges");
                }
                let partition = self.ledger.partition(&commit.partition);
                self.logs[partition].commit = Some(commit);
            }
        }
    }

    /// The peer sometimes finishes a partition that is not ours, so a late commit would rewind it.
    fn let_peer_work(&mut self) {
        for (partition, log) in self.logs.iter_mut().enumerate() {
            if !self.is_calm && !self.coordinator.is_ours(partition) && self.rng.u8(..12) == 0 {
                self.ledger.pass_over(partition, log, log.end);
                log.commit = Some(Commit {
                    partition: log.id.clone(),
                    offset: log.end,
                    leader_epoch: Some(log.epoch()),
                    metadata: String::new(),
                    is_renewal: false,
                });
            }
        }
    }

    fn drop_client(&mut self) {
        self.member.client = None;
        self.store_in_flight(self.coordinator.is_cut_off.then_some(false));
        (self.agenda).retain(|_, event| !matches!(event, Event::CommitEnds | Event::Answer(_)));
        self.coordinator.join_blocked_until = None;
    }

    /// The workers live on, with their receipts.
    pub(super) fn restart(&mut self) {
        self.drop_client();
        self.ledger.current.fill(None);
        self.member = Member::new(&self.plan, self.now);
        self.plan.settings.seed = self.rng.u64(..);
        self.engine = Engine::new(self.plan.settings.clone(), self.now);
        (self.agenda).retain(|_, event| !matches!(event, Event::WriteEnds(_)));
        self.cursors.fill(None);
        self.paused.fill(false);
        self.watches.clear();
        self.timer = None;
        // Waiting receives connect again.
        (self.woken.receivers, self.woken.member) = (true, true);
    }

    /// Notes a departure that is about to be asked for.
    pub(super) fn expect_departure(&mut self, leave: bool, drain: Duration, margin: Duration) {
        let is_cut_off = self.coordinator.is_cut_off;
        let is_blocked = self.coordinator.join_blocked_until.is_some();
        let (drain_until, deadline) = (self.now + drain, self.now + drain + margin);
        let may_fail_to_leave =
            is_cut_off || is_blocked || !self.member.has_been_seated || self.member.was_fenced;
        let departure = self.member.departure.get_or_insert(Departure {
            leave,
            drain_until,
            deadline,
            may_fail_to_commit: is_cut_off,
            may_fail_to_leave,
        });
        departure.leave |= leave;
        departure.drain_until = departure.drain_until.min(drain_until);
        departure.deadline = departure.deadline.min(deadline);
    }

    pub(super) fn excuse(&mut self, commit: bool, leave: bool) {
        if let Some(departure) = &mut self.member.departure {
            departure.may_fail_to_commit |= commit;
            departure.may_fail_to_leave |= leave;
        }
    }

    fn check_departure(&mut self, is_committed: bool) {
        let departure = self
            .member
            .departure
            .as_ref()
            .expect("a departure was asked for");
        assert!(
            is_committed || departure.may_fail_to_commit,
            "P2: a stop gave up its last commit"
        );
        if departure.leave && !departure.may_fail_to_leave {
            let is_holding =
                (0..self.logs.len()).any(|partition| self.coordinator.is_ours(partition));
            assert!(!is_holding, "leave: the seat still holds partitions");
            self.reach("left");
        }
    }

    /// P2: a handover gives up on leases or on its commit only when its time for them is over.
    fn check_handover_in_time(&self, is_drained: bool, is_committed: bool) {
        let departure = self.member.departure.as_ref();
        let revoke_drained = (self.member.revoked_at).map(|at| at + self.plan.group.revoke_timeout);
        let has_passed = |at: Option<Instant>| at.is_some_and(|at| at <= self.now);
        let may_end_leases =
            has_passed(revoke_drained) || has_passed(departure.map(|it| it.drain_until));
        assert!(
            is_drained || may_end_leases,
            "P2: a handover did not wait for its leases"
        );
        let may_end_commit = has_passed(revoke_drained.map(|at| at + group::REVOKE_MARGIN / 2))
            || has_passed(departure.map(|it| it.deadline - Duration::from_secs(2)));
        assert!(
            is_committed || may_end_commit,
            "P2: a handover did not wait for its commit"
        );
    }

    /// P5: nothing is lent while it is being revoked, or once the coordinator's session has run out.
    pub(super) fn check_may_lend(&self, partition: usize) {
        let id = &self.logs[partition].id;
        let client = self
            .member
            .client
            .as_ref()
            .expect("P6: lent with no client");
        let is_revoked = matches!(&client.unanswered, Some(News::Revoke { partitions, .. }) if partitions.contains(&partition));
        let is_held =
            client.held.contains(&partition) && !is_revoked && !self.member.is_departing();
        assert!(
            is_held && !self.paused[partition],
            "P5: {id} is paused, draining or gone"
        );
        let session_end = self.coordinator.heard_at + self.plan.group.session_timeout;
        assert!(
            self.now <= session_end + 3 * TICK,
            "P5: {id} is lent beside its new owner"
        );
    }

    fn client(&mut self) -> &mut Client {
        self.member.client.as_mut().expect("a call with no client")
    }

    fn ids(&self, partitions: &Partitions) -> Vec<PartitionId> {
        partitions
            .iter()
            .map(|&it| self.logs[it].id.clone())
            .collect()
    }
}
