//! Tells the log, the metrics and the probes what happens to the member.

use std::sync::Arc;
use std::time::Instant;

use crate::config::Config;
use crate::engine::Commit;
use crate::group::{Notice, State};
use crate::hub::Hub;
use crate::kafka::client::{NotCommitted, is_rebalance};
use crate::metrics::Metrics;
use crate::plumbing::Throttle;
use crate::record::PartitionId;

pub struct Reporter {
    config: Arc<Config>,
    hub: Arc<Hub>,
    metrics: Arc<Metrics>,
    log: Throttle,
    /// From a join to the loss of the seat. A trouble outside that is the reason for being out.
    is_in_group: bool,
    /// The commit in flight: when it was sent, and whether it only renews what the broker holds.
    commit: Option<(Instant, bool)>,
}

impl Reporter {
    pub fn new(config: Arc<Config>, hub: Arc<Hub>, metrics: Arc<Metrics>) -> Self {
        Self {
            config,
            hub,
            metrics,
            log: Throttle::default(),
            is_in_group: false,
            commit: None,
        }
    }

    /// Two patterns can overlap in a way that only a real topic's name shows.
    fn warn_of_overlap(&self, topic: &str) {
        let routes = Vec::from_iter(self.config.routes_of(topic).map(|it| &*it.name));
        if routes.len() > 1 && self.log.allows_about(topic) {
            let routes = routes.join(", ");
            tracing::warn!(
                topic,
                routes,
                "several routes match a topic, and the first has it; narrow their topics"
            );
        }
    }

    pub fn notice(&mut self, notice: Notice) {
        let (metrics, instance_id) = (&self.metrics, &self.config.member.instance_id);
        let count = |kind| metrics.rebalances_total.with_label_values(&[kind]).inc();
        match notice {
            Notice::State(state) => {
                if state == State::Running && self.hub.health().state != state {
                    tracing::info!("joined the group with no partition to read");
                }
                self.set_state(state, None);
            }
            Notice::Refused(cause) => {
                if self.note_trouble(&cause) {
                    tracing::error!(cause = &*cause, "the brokers refuse this member");
                }
            }
            Notice::MissingTopics(topics) => self.trouble(&format!(
                "waiting for topics that do not exist yet, or that this client may not describe: {}",
                topics.join(", ")
            )),
            Notice::Assigned(partitions) => {
                count("assign");
                metrics.partitions_assigned_total.inc_by(partitions.len() as u64);
                tracing::info!(partitions = names(&partitions), "partitions assigned");
                partitions.iter().for_each(|id| self.warn_of_overlap(&id.topic));
                self.set_state(State::Running, None);
            }
            Notice::Revoking(partitions) => tracing::info!(
                partitions = names(&partitions),
                "partitions are being revoked; waiting for their leases"
            ),
            Notice::HandedOver { partitions, is_revoke, is_drained, is_committed } => {
                if !is_drained {
                    tracing::warn!("leases were still open at the deadline; their records will be delivered again");
                }
                if !is_committed {
                    tracing::error!("the last commit did not succeed in time; some acked records will be delivered again");
                }
                if is_revoke {
                    count("revoke");
                    metrics.partitions_revoked_total.inc_by(partitions.len() as u64);
                    tracing::info!(partitions = names(&partitions), "partitions revoked");
                }
            }
            Notice::Lost { partitions, loss, cause, .. } => {
                count("lost");
                let lost = metrics.partitions_lost_total.with_label_values(&[loss.name()]);
                lost.inc_by(partitions.len() as u64);
                tracing::error!(
                    partitions = names(&partitions),
                    reason = loss.name(),
                    cause = &*cause,
                    "partitions lost; what was not committed will be delivered again"
                );
            }
            Notice::Outdated(partitions) => tracing::info!(
                partitions = names(&partitions),
                "these partitions' topic is another one now"
            ),
            Notice::Recreated(partition) => {
                tracing::warn!(%partition, "the topic has been recreated; reading it from its start");
                metrics.count_reset(&partition);
            }
            Notice::Answered(took) => {
                metrics.rebalance_duration_seconds.observe(took.as_secs_f64());
            }
            Notice::StaleSeat => tracing::info!(
                "the topics or their partitions have changed; leaving and rejoining so that they are assigned"
            ),
            Notice::Evicted => {
                // A long broker outage ends this way too, so readiness stays as it is.
                let reason = "evicted from the group; joining again";
                self.hub.set_state(self.hub.health().state, Some(reason.into()));
                self.is_in_group = false;
            }
            Notice::Fenced { is_new } => {
                let cause = format!(
                    "another process holds the instance id {instance_id}: an old pod of this name, or two pods with one member.instance_id. Waiting for it to go"
                );
                if is_new {
                    metrics.member_fenced_total.inc();
                    tracing::error!(instance_id, cause, "fenced");
                }
                self.set_state(State::Fenced, Some(&cause));
            }
            Notice::ClientFailed { cause, delay } => {
                let cause = &*cause;
                tracing::error!(instance_id, cause, ?delay, "the Kafka client has failed; building another");
                self.set_state(State::Fenced, Some(cause));
            }
            Notice::Left { is_confirmed: true } => tracing::info!("left the group"),
            Notice::Left { is_confirmed: false } => tracing::warn!(
                "the group did not confirm the leave; any partitions move at the session timeout"
            ),
        }
    }

    pub fn subscribed(&self) {
        let (kafka, instance_id) = (&self.config.kafka, &self.config.member.instance_id);
        let protocol = kafka.protocol.name();
        tracing::info!(
            group = kafka.group,
            instance_id,
            protocol,
            "joining the group"
        );
    }

    pub fn closed(&mut self) {
        if self
            .commit
            .take()
            .is_some_and(|(_, is_renewal)| !is_renewal)
        {
            self.count_commit_failure("abandoned");
        }
        self.is_in_group = false;
        self.brokers_connected(0);
    }

    pub fn brokers_connected(&self, count: usize) {
        self.metrics.brokers_connected.set(count as f64);
    }

    pub fn commit_sent(&mut self, parts: &[Commit]) {
        if let Some(part) = parts.iter().find(|part| part.may_lose_delays)
            && self.log.allows_about("delays")
        {
            tracing::warn!(partition = %part.partition, "the commit has no room for every retry delay, so after a restart or a move some records would come early; set commit.overflow_topic");
        }
        let is_renewal = parts.iter().all(|part| part.is_renewal);
        self.commit = Some((Instant::now(), is_renewal));
    }

    pub fn commit_ended(&mut self, result: &Result<(), NotCommitted>) {
        let Some((sent_at, is_renewal)) = self.commit.take() else {
            return;
        };
        self.metrics
            .commit_duration_seconds
            .observe(sent_at.elapsed().as_secs_f64());
        match result {
            Ok(()) => self.metrics.commits_total.inc(),
            // It had nothing new to store, and merely met a rebalance.
            Err(NotCommitted::Kafka(code)) if is_renewal && is_rebalance(*code) => {}
            Err(failure) => {
                self.count_commit_failure(&failure.label());
                self.trouble(&format!(
                    "a commit failed, and is retried while its partitions are ours: {failure}"
                ));
            }
        }
    }

    /// Logs a trouble, unless it has just been logged.
    pub fn trouble(&mut self, cause: &str) {
        if self.note_trouble(cause) {
            tracing::warn!(cause, "Kafka trouble");
        }
    }

    /// Gives a trouble as the reason for being out of the group. True if it is worth a log line.
    fn note_trouble(&mut self, trouble: &str) -> bool {
        let state = self.hub.health().state;
        if !self.is_in_group && state != State::Fenced {
            self.hub.set_state(state, Some(trouble.into()));
        }
        self.log.allows_about(trouble)
    }

    fn count_commit_failure(&self, reason: &str) {
        self.metrics
            .commit_failures_total
            .with_label_values(&[reason])
            .inc();
    }

    fn set_state(&mut self, state: State, reason: Option<&str>) {
        self.is_in_group = state == State::Running;
        self.hub.set_state(state, reason.map(Into::into));
    }
}

fn names(partitions: &[PartitionId]) -> String {
    Vec::from_iter(partitions.iter().map(PartitionId::to_string)).join(" ")
}
