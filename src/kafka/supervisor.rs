//! The Kafka thread: build a client, join, run it, and build another when it ends.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaResult;

use super::client::Client;
use super::departure::{Purpose, UNCONFIRMED};
use super::group::{Group, subscribed_partitions};
use super::member::{Exit, Member};
use super::seat::SeatCheck;
use super::{Command, CommandError, Shared, offsets};
use crate::config::{Protocol, StartFrom};
use crate::engine::metadata::TopicId;
use crate::hub::MemberState;
use crate::metrics::UNLABELLED;
use crate::record::PartitionId;

const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_MIN_DELAY: Duration = Duration::from_secs(1);
const RETRY_MAX_DELAY: Duration = Duration::from_secs(30);

pub struct Supervisor {
    shared: Arc<Shared>,
    commands: Receiver<Command>,
    memory: Memory,
}

/// What outlives a client.
#[derive(Default)]
pub struct Memory {
    /// Clients that have failed since one last joined.
    pub failures: u32,
    /// Another process holds the instance id. Joining would fence it, and it would fence us back.
    pub is_fenced: bool,
    /// The group has no seat of ours: we have left, or it is the other holder's.
    is_seatless: bool,
    /// Under `start_from = "latest"`, where the logs ended at start-up, until that is committed.
    pub latest: Option<BTreeMap<PartitionId, i64>>,
    /// The topic id that each partition had when it was last assigned.
    pub topic_ids: BTreeMap<PartitionId, TopicId>,
}

enum Next {
    Join(Duration),
    StayOut,
    Stop,
}

impl Supervisor {
    pub fn new(shared: Arc<Shared>, commands: Receiver<Command>) -> Self {
        Self {
            shared,
            commands,
            memory: Memory::default(),
        }
    }

    pub fn run(mut self, first: Client) {
        let mut next = self.serve(first);
        loop {
            next = match self.idle(next) {
                Next::Stop => return,
                _ => match Client::new(&self.shared) {
                    Ok(client) => self.serve(client),
                    Err(error) => self.after(Exit::Failed(error.to_string())),
                },
            };
        }
    }

    fn serve(&mut self, client: Client) -> Next {
        let mut member = Member::new(&self.shared, &mut self.memory, client);
        let mut is_subscribed = false;
        let mut try_at = Instant::now();
        let exit = loop {
            if !is_subscribed && member.departure.is_none() && Instant::now() >= try_at {
                match join(&mut member) {
                    Ok(joined) => is_subscribed = joined,
                    Err(error) => {
                        member.report(match member.client.consumer.context().diagnosis() {
                            Some(diagnosis) => diagnosis.to_string(),
                            None => format!("cannot reach the group yet: {error}"),
                        })
                    }
                }
                try_at = Instant::now() + RETRY_MIN_DELAY;
            }
            if let Err(exit) = member.turn(&self.commands) {
                break exit;
            }
        };

        member.abandon_rebalances();
        let Member {
            client,
            watcher,
            mut departure,
            commit_sent_at,
            ..
        } = member;
        drop(watcher);
        self.shared.hub.with(|engine, _| engine.forget_commit());
        if commit_sent_at.is_some() {
            let failures = &self.shared.metrics.commit_failures_total;
            failures.with_label_values(&["abandoned"]).inc();
        }
        let purpose = departure.as_ref().map(|departure| departure.purpose);
        if departure
            .as_ref()
            .is_some_and(|d| d.purpose == Purpose::Stop && !d.committed)
        {
            self.shared
                .final_commit_failed
                .store(true, Ordering::SeqCst);
        }
        // Before the close, which may be slow: a dead consumer must not look healthy meanwhile.
        let next = self.after(exit);
        self.shared
            .metrics
            .brokers_connected
            .with_label_values(UNLABELLED)
            .set(0.0);
        client.close(if is_subscribed {
            CLOSE_TIMEOUT
        } else {
            Duration::ZERO
        });
        if purpose == Some(Purpose::StayOut) {
            self.shared.hub.set_state(MemberState::Left, None);
        }
        if let Some(departure) = &mut departure {
            // A client that never subscribed cannot give up a seat from before.
            self.memory.is_seatless |= departure.left && is_subscribed;
            departure.left = self.memory.is_seatless;
            departure.reply();
        }
        match purpose {
            Some(Purpose::Stop) => Next::Stop,
            Some(Purpose::StayOut) => Next::StayOut,
            _ => next,
        }
    }

    fn after(&mut self, exit: Exit) -> Next {
        let Shared {
            config,
            hub,
            metrics,
            ..
        } = &*self.shared;
        let instance_id = &config.member.instance_id;
        match exit {
            Exit::Departed => Next::Join(Duration::ZERO),
            Exit::Rebuild => {
                // A long broker outage ends this way too, so readiness stays as it is.
                let reason = "evicted from the group; joining again";
                hub.set_state(hub.health().state, Some(reason.into()));
                Next::Join(Duration::ZERO)
            }
            Exit::Fenced => {
                let cause = format!(
                    "another process holds the instance id {instance_id}: an old pod of this name, or two pods with one member.instance_id. Waiting for it to go"
                );
                // Under KIP-848 each try to join is refused anew, and is the same fencing.
                if !std::mem::replace(&mut self.memory.is_fenced, true) {
                    metrics
                        .member_fenced_total
                        .with_label_values(UNLABELLED)
                        .inc();
                    tracing::error!(instance_id, cause, "fenced");
                }
                self.memory.is_seatless = true;
                hub.set_state(MemberState::Fenced, Some(cause.into()));
                Next::Join(RETRY_MIN_DELAY)
            }
            Exit::Failed(cause) => {
                let delay =
                    RETRY_MAX_DELAY.min(RETRY_MIN_DELAY * (1 << self.memory.failures.min(5)));
                self.memory.failures += 1;
                tracing::error!(
                    instance_id,
                    cause,
                    ?delay,
                    "the Kafka client has failed; building another"
                );
                hub.set_state(MemberState::Fenced, Some(cause.into()));
                Next::Join(delay)
            }
        }
    }

    /// Answers commands while there is no client, until it is time to join or to stop.
    fn idle(&mut self, next: Next) -> Next {
        let hub = &self.shared.hub;
        let mut join_at = match next {
            Next::Stop => return next,
            Next::StayOut => None,
            Next::Join(delay) => Some(Instant::now() + delay),
        };
        loop {
            let now = Instant::now();
            hub.beat(now);
            let wait = join_at.map_or(RETRY_MIN_DELAY, |at| {
                at.saturating_duration_since(now).min(RETRY_MIN_DELAY)
            });
            match self.commands.recv_timeout(wait) {
                Ok(Command::Stop(_)) | Err(RecvTimeoutError::Disconnected) => return Next::Stop,
                Ok(Command::Seek(_, reply)) => {
                    let _ = reply.send(Err(CommandError::NotOwned(
                        "this member is not in the group; see `pillion status`".into(),
                    )));
                }
                Ok(Command::Leave(reply)) => {
                    join_at = None;
                    hub.set_state(MemberState::Left, None);
                    let _ = reply.send(match self.memory.is_seatless {
                        true => Ok(()),
                        false => Err(CommandError::Broker(UNCONFIRMED.into())),
                    });
                }
                Ok(Command::Rejoin) if join_at.is_none() => {
                    join_at = Some(now);
                    hub.set_state(MemberState::Joining, None);
                }
                Err(RecvTimeoutError::Timeout)
                    if join_at.is_some_and(|at| at <= Instant::now()) =>
                {
                    return Next::Join(Duration::ZERO);
                }
                Ok(Command::Rejoin) | Err(RecvTimeoutError::Timeout) => {}
            }
        }
    }
}

/// Looks at the topics and the group, then subscribes. False while another process has our seat.
fn join(member: &mut Member<'_>) -> KafkaResult<bool> {
    let (config, consumer) = (&member.shared.config, &member.client.consumer);
    let (kafka, instance_id) = (&config.kafka, &config.member.instance_id);
    let partitions = subscribed_partitions(consumer, &kafka.topics)?;
    if kafka.protocol == Protocol::Classic {
        member.seat = match Group::describe(consumer, &kafka.group) {
            Ok(group) if member.memory.is_fenced && group.seat_of(instance_id).is_some() => {
                return Ok(false);
            }
            Ok(group) => SeatCheck::before_joining(&group, instance_id, &partitions),
            Err(error) if member.memory.is_fenced => return Err(error),
            // It fails while any broker is down, and that must not keep a pod from its partitions.
            Err(error) => {
                tracing::debug!(%error, "cannot describe the group; joining all the same");
                SeatCheck::Doubtful
            }
        };
        member.memory.is_fenced = false;
    }
    if kafka.start_from == StartFrom::Latest && !member.shared.has_subscribed.load(Ordering::SeqCst)
    {
        member.memory.latest = Some(offsets::look_up(consumer, &partitions, Offset::End)?);
    }
    // In this order: a stop either sees that there is a member to wait for, or prevents one.
    member.shared.has_subscribed.store(true, Ordering::SeqCst);
    if member.shared.hub.is_stopping() {
        return Ok(false);
    }
    member.may_be_joining = !partitions.is_empty();
    member.memory.is_seatless = false;
    member.client.subscribe(kafka)?;
    tracing::info!(
        group = kafka.group,
        instance_id,
        protocol = kafka.protocol.name(),
        "joining the group"
    );
    report_missing_topics(member, &partitions);
    Ok(true)
}

/// Under KIP-848 librdkafka would wait for them without a word.
fn report_missing_topics(member: &mut Member<'_>, partitions: &[PartitionId]) {
    let topics = &member.shared.config.kafka.topics;
    let exists = |topic: &&str| partitions.iter().any(|id| *id.topic == **topic);
    let names = topics.names().iter().map(String::as_str);
    let mut missing: Vec<_> = names.filter(|name| !exists(name)).collect();
    if partitions.is_empty() {
        missing.extend(topics.patterns());
    }
    if !missing.is_empty() {
        member.report(format!(
            "waiting for topics that do not exist yet, or that this client may not describe: {}",
            missing.join(", ")
        ));
    }
}
