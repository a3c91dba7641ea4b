//! One client's loop: events, commands, rebalances, commits, records. It never waits for the app.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{Offset, TopicPartitionList};

use super::client::Client;
use super::context::Event;
use super::departure::{Departure, Purpose};
use super::errors::snake_case;
use super::reader::Reader;
use super::rebalance::{Loss, Rebalance};
use super::seat::SeatCheck;
use super::supervisor::Memory;
use super::watcher::Watcher;
use super::{Command, Shared, ffi, seek};
use crate::config::Protocol;
use crate::engine::CommitError;
use crate::engine::metadata::TopicId;
use crate::hub::MemberState;
use crate::metrics::UNLABELLED;
use crate::record::PartitionId;

/// The longest sleep. Callbacks, the engine and commands all end it early.
const TICK: Duration = Duration::from_millis(100);
/// A departure polls for what raises no event.
const DEPARTURE_TICK: Duration = Duration::from_millis(10);
const CHECK_PERIOD: Duration = Duration::from_secs(1);
/// A trouble that persists is logged again after this long.
const REPORT_PERIOD: Duration = Duration::from_secs(30);

/// Why a client's loop has ended. It owns nothing by then.
pub enum Exit {
    /// [`Member::departure`] has been carried out.
    Departed,
    Rebuild,
    /// Another process holds the instance id.
    Fenced,
    Failed(String),
}

pub struct Member<'a> {
    pub shared: &'a Arc<Shared>,
    pub memory: &'a mut Memory,
    pub client: Client,
    pub reader: Reader,
    pub watcher: Watcher,
    pub rebalances: VecDeque<Rebalance>,
    pub departure: Option<Departure>,
    /// `None` before the first join, and from an eviction to the next.
    pub member_id: Option<String>,
    /// False when a join cannot be under way, as when no subscribed topic exists.
    pub may_be_joining: bool,
    pub seat: SeatCheck,
    pub commit_sent_at: Option<Instant>,
    checked_at: Instant,
    last_report: Option<(String, Instant)>,
}

impl<'a> Member<'a> {
    pub fn new(shared: &'a Arc<Shared>, memory: &'a mut Memory, client: Client) -> Self {
        Self {
            watcher: Watcher::spawn(&client.consumer, shared.hub.clone()),
            shared,
            memory,
            client,
            reader: Reader::default(),
            rebalances: VecDeque::new(),
            departure: None,
            member_id: None,
            may_be_joining: false,
            seat: SeatCheck::Sound,
            commit_sent_at: None,
            checked_at: Instant::now(),
            last_report: None,
        }
    }

    /// Goes round once, and sleeps if there is nothing to read.
    pub fn turn(&mut self, commands: &Receiver<Command>) -> Result<(), Exit> {
        let now = Instant::now();
        self.serve_events()?;
        commands.try_iter().for_each(|command| self.obey(command));
        if now >= self.checked_at + CHECK_PERIOD {
            self.checked_at = now;
            self.check(now)?;
        }
        self.advance_rebalance()?;
        self.advance_departure(now)?;
        self.commit()?;
        if !self.reader.read(&self.client, self.shared) {
            let tick = if self.departure.is_some() {
                DEPARTURE_TICK
            } else {
                TICK
            };
            std::thread::park_timeout(tick.min(self.shared.config.commit_interval));
        }
        Ok(())
    }

    /// Logs a trouble, unless it has just been logged.
    pub fn report(&mut self, trouble: String) {
        if self.note_trouble(&trouble) {
            tracing::warn!(cause = trouble, "Kafka trouble");
        }
    }

    /// The brokers answer, and will not have this member. Unlike an outage, that makes it unready.
    fn refused(&mut self, cause: String) {
        if self.member_id.is_none() {
            self.may_be_joining = false;
            self.shared.hub.set_state(MemberState::Joining, None);
        }
        if self.note_trouble(&cause) {
            tracing::error!(cause, "the brokers refuse this member");
        }
    }

    /// Gives a trouble as the reason for being out of the group. True if it is worth a log line.
    fn note_trouble(&mut self, trouble: &str) -> bool {
        let state = self.shared.hub.health().state;
        if self.member_id.is_none() && state != MemberState::Fenced {
            self.shared.hub.set_state(state, Some(trouble.into()));
        }
        let is_news = (self.last_report.as_ref())
            .is_none_or(|(last, at)| last != trouble || at.elapsed() >= REPORT_PERIOD);
        if is_news {
            self.last_report = Some((trouble.into(), Instant::now()));
        }
        is_news
    }

    /// Gives up on this client.
    pub fn fail(&mut self, cause: String) -> Exit {
        self.lose(
            &self.shared.hub.with(|engine, _| engine.owned()),
            Loss::Fatal,
            &cause,
        );
        Exit::Failed(cause)
    }

    fn serve_events(&mut self) -> Result<(), Exit> {
        loop {
            // Records go to the data queue, and errors reach the context too.
            let polled = self.client.consumer.poll(Duration::ZERO).is_some();
            match self.client.consumer.context().next_event() {
                Some(event) => self.on_event(event)?,
                None if polled => {}
                None => return Ok(()),
            }
        }
    }

    fn on_event(&mut self, event: Event) -> Result<(), Exit> {
        match event {
            Event::Assign(partitions) => self.on_assign(partitions),
            Event::Revoke { partitions, lost } => self.on_revoke(partitions, lost)?,
            Event::Committed(result) => self.on_committed(result)?,
            Event::Error(code, detail) => self.on_error(code, detail)?,
            Event::OffsetReset(id) => self.reader.note_reset(self.shared, id),
            Event::BrokersConnected(count) => {
                self.shared
                    .metrics
                    .brokers_connected
                    .with_label_values(UNLABELLED)
                    .set(count as f64);
            }
            Event::Nothing => {}
        }
        Ok(())
    }

    fn on_error(&mut self, code: RDKafkaErrorCode, detail: String) -> Result<(), Exit> {
        self.check_fatal()?;
        match code {
            RDKafkaErrorCode::InconsistentGroupProtocol => self.refused(format!(
                "the group's other members use another assignor; set kafka.assignor to theirs, which `pillion check --connect` shows ({detail})"
            )),
            RDKafkaErrorCode::InvalidSessionTimeout => self.refused(format!(
                "the broker does not allow this kafka.session_timeout; by default it allows 6s to 30m ({detail})"
            )),
            RDKafkaErrorCode::Authentication | RDKafkaErrorCode::GroupAuthorizationFailed => {
                self.refused(detail)
            }
            RDKafkaErrorCode::UnknownTopicOrPartition => {
                self.report(format!("{detail}; create the topic, or correct kafka.topics"))
            }
            // Says nothing that the errors of the single brokers have not.
            RDKafkaErrorCode::AllBrokersDown => {}
            _ => self.report(detail),
        }
        Ok(())
    }

    /// A fatal error drops the partitions with no event, and the client never recovers.
    fn check_fatal(&mut self) -> Result<(), Exit> {
        match self.client.consumer.client().fatal_error() {
            None => Ok(()),
            Some((
                RDKafkaErrorCode::FencedInstanceId | RDKafkaErrorCode::UnreleasedInstanceId,
                detail,
            )) => {
                self.lose(
                    &self.shared.hub.with(|engine, _| engine.owned()),
                    Loss::Fenced,
                    &detail,
                );
                Err(Exit::Fenced)
            }
            Some((_, detail)) => Err(self.fail(detail)),
        }
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Seek(request, reply) => {
                _ = reply.send(seek::carry_out(&self.client, self.shared, &request))
            }
            Command::Leave(reply) => self.depart(Purpose::StayOut, true).replies.push(reply),
            Command::Stop(stop) => _ = self.depart_by(Purpose::Stop, stop),
            Command::Rejoin => {
                if let Some(departure) = self
                    .departure
                    .as_mut()
                    .filter(|d| d.purpose == Purpose::StayOut)
                {
                    departure.purpose = Purpose::Rebuild;
                }
            }
        }
    }

    /// Looks for what raises no event.
    fn check(&mut self, now: Instant) -> Result<(), Exit> {
        self.shared.hub.beat(now);
        self.check_fatal()?;
        self.check_membership()?;
        if self.departure.is_none()
            && self.shared.security.generation() != self.client.security_generation
        {
            tracing::info!("credentials have changed; reconnecting under the same instance id");
            self.depart(Purpose::Rebuild, false);
        }
        // Under KIP-848 a member that is given no partition gets no event.
        if self.member_id.is_none()
            && self.rebalances.is_empty()
            && self.shared.config.kafka.protocol == Protocol::Consumer
            && ffi::member_epoch(&self.client.consumer) > 0
        {
            self.member_id = Some(ffi::member_id(&self.client.consumer));
            self.run_with(&[]);
        }
        // An unassign ends the forwarding some time later, which may be after the next assign.
        let owned = self.shared.hub.with(|engine, _| engine.owned());
        owned.iter().for_each(|id| self.client.records.collect(id));
        self.check_seat();
        self.check_topics();
        Ok(())
    }

    fn check_topics(&mut self) {
        let Some(topic_ids) = self.watcher.topic_ids() else {
            return;
        };
        let hub = &self.shared.hub;
        let id_of = |id: &PartitionId| topic_ids.get(&*id.topic).copied();
        // No commit can succeed on a deleted topic, so its revoke must not wait for one.
        let mut deleted = self.being_revoked();
        deleted.retain(|id| id_of(id) == Some(TopicId::default()));
        deleted.retain(|id| self.memory.topic_ids.get(id) != Some(&TopicId::default()));
        self.lose(&deleted, Loss::Evicted, "the topic is gone");

        // librdkafka would read a recreated topic from the old offset, and skip what is before it.
        let mut recreated = hub.with(|engine, _| engine.owned());
        recreated.retain(|id| {
            let ids = self.memory.topic_ids.get(id).zip(id_of(id));
            ids.is_some_and(|(ours, theirs)| ours.differs_from(theirs))
        });
        if hub.with(|engine, _| engine.handle_ended(&recreated)) > 0 {
            tracing::warn!("a topic has been recreated; reconnecting to read it from its start");
            self.depart(Purpose::Rebuild, false);
        }
    }

    fn commit(&mut self) -> Result<(), Exit> {
        let Some(commits) = self.shared.hub.with(|engine, now| engine.poll_commit(now)) else {
            return Ok(());
        };
        let mut list = TopicPartitionList::with_capacity(commits.len());
        for commit in commits {
            let mut element = list.add_partition(&commit.partition.topic, commit.partition.number);
            element
                .set_offset(Offset::Offset(commit.offset))
                .expect("not a negative offset");
            element.set_metadata(commit.metadata);
        }
        self.check_membership()?;
        if self.client.consumer.assignment_lost() {
            // Never sent. The event that says which partitions are lost is on its way.
            let unsent = Err(CommitError::Other("the assignment was lost".into()));
            self.shared
                .hub
                .with(|engine, now| engine.handle_commit(now, unsent));
            return Ok(());
        }
        self.commit_sent_at = Some(Instant::now());
        ffi::commit(&self.client.consumer, &list).or_else(|code| self.on_committed(Err(code)))
    }

    fn on_committed(&mut self, result: Result<(), RDKafkaErrorCode>) -> Result<(), Exit> {
        let Shared { hub, metrics, .. } = &**self.shared;
        let Some(sent_at) = self.commit_sent_at.take() else {
            return Ok(());
        };
        metrics
            .commit_duration_seconds
            .with_label_values(UNLABELLED)
            .observe(sent_at.elapsed().as_secs_f64());
        let Err(code) = result else {
            metrics.commits_total.with_label_values(UNLABELLED).inc();
            hub.with(|engine, now| engine.handle_commit(now, Ok(())));
            return Ok(());
        };
        metrics
            .commit_failures_total
            .with_label_values(&[&snake_case(code)])
            .inc();
        let error = match code {
            RDKafkaErrorCode::OffsetMetadataTooLarge => CommitError::MetadataTooLarge,
            _ => CommitError::Other(format!("{}: {code}", snake_case(code)).into()),
        };
        hub.with(|engine, now| engine.handle_commit(now, Err(error)));
        self.report(format!(
            "a commit failed, and is retried while its partitions are ours: {code}"
        ));
        self.check_fatal()?;
        match code {
            RDKafkaErrorCode::UnknownMemberId => {
                self.evicted("the coordinator refused a commit from an unknown member")
            }
            _ => Ok(()),
        }
    }
}
