//! The member's side: the real membership machine, against the model of the coordinator.

use std::collections::BTreeMap;
use std::time::Instant;

use pillion::engine::{Commit, Engine};
use pillion::group::{self, Action, Command, Found, Membership, Notice, Protocol};
use pillion::record::PartitionId;

use super::handovers::Departure;
use super::transactions::Producer;
use super::{Event, World, clock};
use crate::coordinator::{Client, News, Partitions, Subscription};
use crate::plan::{Plan, draw_ordering};

/// All that ends with the process.
pub(super) struct Member {
    machine: Membership,
    pub client: Option<Client>,
    pub in_flight: Vec<Commit>,
    pub producer: Producer,
    /// The last answer about where to begin, and what each partition's commit then passed over.
    pub starts: BTreeMap<PartitionId, (Found, Vec<(i64, u32)>)>,
    /// The member id under which each partition's ownership began.
    pub owned_as: BTreeMap<usize, String>,
    pub revoked_at: Option<Instant>,
    pub departure: Option<Departure>,
    pub has_been_seated: bool,
    pub was_fenced: bool,
    /// Since when it has waited for an answer about the limit on metadata.
    pub probing_since: Option<Instant>,
    pub knows_limit: bool,
}

impl Member {
    pub fn new(plan: &Plan, now: Instant) -> Self {
        Self {
            machine: Membership::new(plan.group.clone(), now),
            client: None,
            in_flight: Vec::new(),
            producer: Producer::default(),
            starts: BTreeMap::new(),
            owned_as: BTreeMap::new(),
            revoked_at: None,
            departure: None,
            has_been_seated: false,
            was_fenced: false,
            probing_since: None,
            knows_limit: false,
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
        (self.woken.member, self.woken.reader, self.woken.rereader) = (true, true, true);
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
                self.reach_if_open("transaction fenced");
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
        let actions = self.member.machine.poll(self.now, &mut self.engine, &view);
        self.take_outcomes();
        for action in actions {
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
            Action::Transact(step) => self.transact(step),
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
                for id in partitions
                    .iter()
                    .filter(|_| is_committed && !self.was_limit_assumed)
                {
                    let log = &self.logs[self.ledger.partition(id)];
                    self.ledger.check_handover(log);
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
            found.start.origin.topic != log.topic_id || !self.coordinator.is_ours(partition);
        let is_current = found.start.committed == log.find_start().start.committed;
        assert!(
            is_current || is_outdated || log.has_lost_snapshots,
            "P2: {id} began from a commit that has since moved"
        );
        self.ledger.begin(log, &found.start, passed);
        self.member.probing_since.get_or_insert(self.now);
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

    /// The peer sometimes finishes a partition that is not ours, so a late commit would rewind it.
    fn let_peer_work(&mut self) {
        for (partition, log) in self.logs.iter_mut().enumerate() {
            if !self.is_calm && !self.coordinator.is_ours(partition) && self.rng.u8(..12) == 0 {
                self.ledger.pass_over(log, log.end);
                log.commit = Some(Commit {
                    partition: log.id.clone(),
                    offset: log.end,
                    leader_epoch: Some(log.epoch()),
                    metadata: String::new(),
                    is_renewal: false,
                    may_lose_delays: false,
                });
            }
        }
    }

    fn drop_client(&mut self) {
        self.member.client = None;
        match self.plan.settings.is_transactional {
            true => self.drop_producer(),
            false => self.store_in_flight(self.coordinator.is_cut_off.then_some(false)),
        }
        (self.agenda).retain(|_, event| {
            !matches!(
                event,
                Event::CommitEnds | Event::TransactEnds | Event::Answer(_)
            )
        });
        self.coordinator.join_blocked_until = None;
    }

    /// The workers live on, with their receipts.
    pub(super) fn restart(&mut self) {
        self.drop_client();
        self.ledger.current.fill(None);
        self.member = Member::new(&self.plan, self.now);
        self.plan.settings.seed = self.rng.u64(..);
        if self.plan.does_ordering_change {
            for route in &mut self.plan.settings.routes {
                route.ordering = draw_ordering(&mut self.rng);
            }
            self.ledger.follow_orderings(&self.plan);
        }
        self.lent_at = Default::default();
        self.engine = Engine::new(self.plan.settings.clone(), clock(self.began, self.now));
        (self.agenda).retain(|_, event| {
            !matches!(
                event,
                Event::WriteEnds(_)
                    | Event::OutputsEnd(_)
                    | Event::SnapshotEnds(_)
                    | Event::SchemaEnds(_)
            )
        });
        self.schemas.clear();
        self.cursors
            .iter_mut()
            .for_each(|cursors| cursors.fill(None));
        self.paused.fill(false);
        self.watches.clear();
        self.acks.clear();
        self.timer = None;
        // Waiting receives connect again.
        (self.woken.receivers, self.woken.member) = (pillion::engine::RouteSet::ALL, true);
    }

    pub(super) fn client(&mut self) -> &mut Client {
        self.member.client.as_mut().expect("a call with no client")
    }

    pub(super) fn ids(&self, partitions: &Partitions) -> Vec<PartitionId> {
        partitions
            .iter()
            .map(|&it| self.logs[it].id.clone())
            .collect()
    }
}
