//! The machine's questions. Each gets a thread, so that a slow broker holds up no commit.

use std::fmt::Display;
use std::sync::Arc;

use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaResult;

use super::context::{Native, Signal};
use super::snapshots::Snapshots;
use super::start_from::Latest;
use super::transactor::Transactor;
use crate::config::{Config, Protocol};
use crate::group::{Event, Lookup, Survey};
use crate::hub::{Hub, Loop};
use crate::kafka::lookup;
use crate::kafka::security::Security;
use crate::metrics::Metrics;

pub struct Lookups {
    config: Arc<Config>,
    hub: Arc<Hub>,
    security: Arc<Security>,
    latest: Latest,
    snapshots: Snapshots,
    transactor: Option<Transactor>,
}

impl Lookups {
    pub fn new(
        config: Arc<Config>,
        hub: Arc<Hub>,
        metrics: Arc<Metrics>,
        security: Arc<Security>,
        transactor: Option<Transactor>,
    ) -> Arc<Self> {
        Arc::new(Self {
            latest: Latest::new(config.kafka.start_from),
            snapshots: Snapshots::new(config.clone(), metrics, security.clone()),
            config,
            hub,
            security,
            transactor,
        })
    }

    pub fn spawn(self: &Arc<Self>, client: &Arc<Native>, lookup: Lookup) {
        self.on_thread(client, move |lookups, client| {
            let event = match lookup {
                Lookup::Survey => {
                    let survey = lookups.survey(client);
                    Event::Surveyed(or_report(client, "cannot reach the group yet", survey))
                }
                Lookup::Starts(_)
                    if let Some(Err(cause)) =
                        lookups.transactor.as_ref().map(Transactor::prepare) =>
                {
                    client.context().push(Signal::Trouble(cause.to_string()));
                    Event::Starts(None)
                }
                Lookup::Starts(partitions) => {
                    let starts = (lookups.latest.commit(client))
                        .and_then(|()| lookup::starts(client, &partitions));
                    let trouble = "cannot find or store where to begin, and will try again";
                    Event::Starts(or_report(client, trouble, starts).and_then(|mut starts| {
                        let loaded = lookups.snapshots.load(client, &mut starts);
                        let trouble = "cannot read commit.overflow_topic, and will try again";
                        or_report(client, trouble, loaded.map(|()| starts))
                    }))
                }
                Lookup::Listed(member_id) => {
                    let group = &lookups.config.kafka.group;
                    Event::Listed(client.context().coordinator().and_then(|coordinator| {
                        let listed = lookup::is_listed(client, coordinator, group, &member_id);
                        or_report(client, "cannot reach the group's coordinator", listed)
                    }))
                }
            };
            Some(Signal::Event(event))
        });
    }

    /// Under KIP-848 the session timeout is the broker's, and a member is never told it. A broker
    /// that will not say may be too old for the protocol, or its ACLs may not allow the question.
    pub fn spawn_terms(self: &Arc<Self>, client: &Arc<Native>) {
        self.on_thread(client, |Self { config, security, .. }, client| {
            match lookup::session_timeout(client, config) {
                Ok(Some(timeout)) => Some(Signal::Event(Event::SessionTimeout(timeout))),
                _ if lookup::speaks_kip_848(security, config) == Ok(false) => {
                    Some(Signal::Event(Event::Refused(lookup::NEEDS_KAFKA_4.into())))
                }
                unknown => {
                    let cause = unknown.err().map(|error| error.to_string());
                    tracing::info!(cause, "cannot read the group's session timeout, so taking it for Kafka's default; that needs DescribeConfigs on the group");
                    None
                }
            }
        });
    }

    /// The answer goes to the client that was asked, and so is dropped with it.
    fn on_thread(
        self: &Arc<Self>,
        client: &Arc<Native>,
        ask: impl FnOnce(&Self, &Native) -> Option<Signal> + Send + 'static,
    ) {
        let (lookups, client) = (self.clone(), client.clone());
        std::thread::spawn(move || {
            if let Some(signal) = ask(&lookups, &client) {
                client.context().push(signal);
                lookups.hub.wake(Loop::Member);
            }
        });
    }

    fn survey(&self, client: &Native) -> KafkaResult<Survey> {
        let kafka = &self.config.kafka;
        let partitions = lookup::subscribed_partitions(client, &kafka.topics)?;
        self.latest.mark(client, &partitions)?;
        // It fails while any broker is down, and that must not keep a pod from its partitions.
        let describe = || {
            lookup::describe(client, &kafka.group)
                .inspect_err(|error| tracing::debug!(%error, "cannot describe the group"))
                .ok()
        };
        let group = (kafka.protocol == Protocol::Classic)
            .then(describe)
            .flatten();
        Ok(Survey { partitions, group })
    }
}

fn or_report<T>(client: &Native, trouble: &str, result: Result<T, impl Display>) -> Option<T> {
    let report = |error| {
        let context = client.context();
        context.push(Signal::Trouble(match context.plain.diagnosis() {
            Some(diagnosis) => diagnosis.to_string(),
            None => format!("{trouble}: {error}"),
        }));
    };
    result.map_err(report).ok()
}
