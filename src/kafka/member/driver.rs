//! The member's loop: signals and commands go into the machine, and its actions to the client.

use std::sync::mpsc::Receiver;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};
use tokio::sync::{oneshot, watch};

use super::client::Client;
use super::context::{self, Signal};
use super::lookups::Lookups;
use super::reporter::Reporter;
use super::settings;
use super::transactor::Transactor;
use crate::config::{Config, Protocol};
use crate::engine::CommitError;
use crate::group::{Action, Command, CommitFailure, Event, LeaveError, Membership, Notice};
use crate::hub::{Hub, Loop};
use crate::kafka::client::{NotCommitted, is_rebalance, snake_case};
use crate::kafka::produce::Transactions;
use crate::kafka::security::Security;
use crate::metrics::Metrics;

/// The longest sleep. Callbacks, look-ups, the engine and commands all end it early.
const TICK: Duration = Duration::from_millis(250);
const DEPARTURE_TICK: Duration = Duration::from_millis(10);
/// No topic's name has a space.
const NO_TOPIC: &str = "^pillion has left$";

type LeaveReply = oneshot::Sender<Result<(), LeaveError>>;

pub struct Request {
    pub command: Command,
    pub reply: Option<LeaveReply>,
}

pub struct Driver {
    config: Arc<Config>,
    hub: Arc<Hub>,
    security: Arc<Security>,
    machine: Membership,
    client: Option<Client>,
    lookups: Arc<Lookups>,
    transactor: Option<Transactor>,
    reporter: Reporter,
    may_subscribe: Arc<OnceLock<bool>>,
    leave_replies: Vec<LeaveReply>,
}

impl Driver {
    pub fn new(
        config: Arc<Config>,
        hub: Arc<Hub>,
        metrics: Arc<Metrics>,
        security: Arc<Security>,
        may_subscribe: Arc<OnceLock<bool>>,
    ) -> anyhow::Result<Self> {
        // Built ahead, so that settings which librdkafka refuses end the process with their cause.
        let first = Client::new(&config, &hub, &security).map_err(anyhow::Error::msg)?;
        let transactor = config.commit.transactional.then(|| {
            let id = Transactions::id_of(&config);
            Transactor::spawn(
                Transactions::new(id, config.clone(), metrics.clone(), security.clone()),
                hub.clone(),
            )
        });
        let transactor = transactor.transpose()?;
        Ok(Self {
            machine: Membership::new(settings::of_machine(&config), Instant::now()),
            client: Some(first),
            lookups: Lookups::new(
                config.clone(),
                hub.clone(),
                metrics.clone(),
                security.clone(),
                transactor.clone(),
            ),
            transactor,
            reporter: Reporter::new(config.clone(), hub.clone(), metrics),
            may_subscribe,
            leave_replies: Vec::new(),
            config,
            hub,
            security,
        })
    }

    /// Runs until a stop is done. `is_committed` is told how it went before the last, slow steps.
    pub fn run(mut self, requests: &Receiver<Request>, is_committed: &watch::Sender<Option<bool>>) {
        loop {
            self.hub.beat(Loop::Member, Instant::now());
            for Request { command, reply } in requests.try_iter() {
                self.leave_replies.extend(reply);
                self.command(command);
            }
            let actions = self.poll();
            let exit = actions.iter().find_map(|action| match action {
                Action::Exit { is_committed } => Some(*is_committed),
                _ => None,
            });
            if exit.is_some() {
                is_committed.send_replace(exit);
            }
            let is_idle = actions.is_empty();
            actions
                .into_iter()
                .for_each(|action| self.carry_out(action));
            if exit.is_some() {
                return;
            } else if is_idle {
                let tick = if self.machine.is_departing() {
                    DEPARTURE_TICK
                } else {
                    TICK
                };
                std::thread::park_timeout(tick.min(self.config.commit.interval));
            }
        }
    }

    fn poll(&mut self) -> Vec<Action> {
        while let Some(signal) = self.client.as_ref().and_then(Client::next_signal) {
            self.on_signal(signal);
        }
        let mut view = Default::default();
        if let Some(client) = &mut self.client {
            view = client.view(self.config.kafka.protocol);
            let is_outdated = client.security_generation != self.security.generation();
            if let Some(fatal) = client.fatal_error() {
                self.event(fatal);
            } else if is_outdated && !self.machine.is_departing() {
                tracing::info!("credentials have changed; reconnecting under the same instance id");
                self.command(Command::Reconnect);
            }
        }
        (self.hub).with(|engine, now| self.machine.poll(now, engine, &view))
    }

    fn command(&mut self, command: Command) {
        (self.hub).with(|engine, now| self.machine.handle_command(now, engine, command));
    }

    fn event(&mut self, event: Event) {
        (self.hub).with(|engine, now| self.machine.handle_event(now, engine, event));
    }

    fn on_signal(&mut self, signal: Signal) {
        // A fatal error raises a loss too, which must be counted as what it is.
        if !matches!(signal, Signal::Nothing)
            && let Some(fatal) = self.client.as_ref().and_then(Client::fatal_error)
        {
            self.event(fatal);
        }
        match signal {
            Signal::Event(event) => self.event(event),
            Signal::Committed(result) => {
                self.reporter.commit_ended(&result);
                self.event(Event::Committed(result.map_err(commit_failure)));
            }
            Signal::Error(code, detail) => self.on_signal(explain(code, detail)),
            Signal::Trouble(cause) => self.reporter.trouble(&cause),
            Signal::BrokersConnected(count) => self.reporter.brokers_connected(count),
            Signal::Nothing => {}
        }
    }

    fn carry_out(&mut self, action: Action) {
        match action {
            Action::Open if self.client.is_some() => {}
            Action::Open => match Client::new(&self.config, &self.hub, &self.security) {
                Ok(client) => self.client = Some(client),
                Err(cause) => self.event(Event::Failed(cause.into())),
            },
            Action::Close => {
                self.reporter.closed();
                self.transactor.iter().for_each(Transactor::abort);
                self.client.take().into_iter().for_each(Client::close);
            }
            Action::Abandon => std::mem::forget(self.client.take()),
            Action::AnswerLeave(result) => {
                (self.leave_replies.drain(..)).for_each(|reply| _ = reply.send(result));
            }
            Action::Exit { .. } => {}
            Action::Notify(notice) => {
                if let (Notice::Assigned(_), Some(client)) = (&notice, &self.client) {
                    client.watcher.nudge();
                }
                self.reporter.notice(notice);
            }
            request => {
                if let Err(error) = self.ask_client(request) {
                    self.event(Event::Failed(
                        format!("librdkafka refused a call: {error}").into(),
                    ));
                }
            }
        }
    }

    fn ask_client(&mut self, action: Action) -> KafkaResult<()> {
        // There is none if it could not be made, and the machine has just been told.
        let Some(client) = &mut self.client else {
            return Ok(());
        };
        match action {
            Action::LookUp(lookup) => self.lookups.spawn(&client.native, lookup),
            // The process is exiting, and would leave a ghost in the group.
            Action::Subscribe if !self.may_subscribe.get_or_init(|| true) => {}
            Action::Subscribe => {
                client.subscribe(&self.config.kafka)?;
                self.reporter.subscribed();
                if self.config.kafka.protocol == Protocol::Consumer {
                    self.lookups.spawn_terms(&client.native);
                }
            }
            Action::SubscribeTo(topic) => client.native.subscribe(&[&topic])?,
            Action::SubscribeToNothing => client.native.subscribe(&[NO_TOPIC])?,
            Action::Unsubscribe => client.native.unsubscribe(),
            Action::AnswerAssign => context::answer_assign(&client.native)?,
            Action::AnswerRevoke => context::answer_revoke(&client.native)?,
            Action::Commit(commits) => {
                self.reporter.commit_sent(&commits);
                client.commit(commits, self.transactor.as_ref());
            }
            Action::Transact(step) => {
                let transactor = self.transactor.as_ref().expect("only with transactions");
                transactor.step(&client.native, step);
            }
            _ => unreachable!("not a request to the client"),
        }
        Ok(())
    }
}

fn commit_failure(failure: NotCommitted) -> CommitFailure {
    use RDKafkaErrorCode::*;
    let code = match failure {
        NotCommitted::Kafka(code) => code,
        NotCommitted::NoProducer(cause) => return CommitFailure::Other(CommitError::Other(cause)),
        NotCommitted::Unknown(cause) => return CommitFailure::Other(CommitError::Unknown(cause)),
    };
    let reason = format!("{}: {code}", snake_case(code)).into();
    CommitFailure::Other(match code {
        UnknownMemberId => return CommitFailure::UnknownMember(reason),
        OffsetMetadataTooLarge => CommitError::MetadataTooLarge,
        TopicAuthorizationFailed | UnknownTopicOrPartition | UnknownTopicId => {
            CommitError::Topic(reason)
        }
        _ if is_rebalance(code) => CommitError::Rebalance(reason),
        _ => CommitError::Other(reason),
    })
}

fn explain(code: RDKafkaErrorCode, detail: String) -> Signal {
    use RDKafkaErrorCode::*;
    let refused = |cause: String| Signal::Event(Event::Refused(cause.into()));
    match code {
        InconsistentGroupProtocol => refused(format!(
            "the group's other members use another assignor; set kafka.assignor to theirs, which `pillion check --connect` shows ({detail})"
        )),
        InvalidSessionTimeout => refused(format!(
            "the broker does not allow this kafka.session_timeout; by default it allows 6s to 30m ({detail})"
        )),
        Authentication | GroupAuthorizationFailed => refused(detail),
        UnknownTopicOrPartition => Signal::Trouble(format!(
            "{detail}; create the topic, or correct kafka.topics"
        )),
        // Says nothing that the errors of the single brokers have not.
        AllBrokersDown => Signal::Nothing,
        _ => Signal::Trouble(detail),
    }
}
