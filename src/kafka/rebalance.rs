//! Assigns, revokes and losses. Each is a state of the member's loop, never a wait in a callback.

use std::time::Instant;

use rdkafka::Offset;
use rdkafka::consumer::{Consumer, RebalanceProtocol};
use rdkafka::error::KafkaResult;

use super::departure::Purpose;
use super::handover::Handover;
use super::member::{Exit, Member};
use super::offsets::{self, list_at, list_of};
use super::properties::REVOKE_MARGIN;
use super::{Shared, context, ffi};
use crate::engine::Start;
use crate::hub::MemberState;
use crate::metrics::UNLABELLED;
use crate::record::PartitionId;

const OVERTAKEN: &str = "a topic changed during a rebalance, and the group did not wait";

/// A group event that librdkafka is waiting for us to answer. It pauses every partition meanwhile.
pub struct Rebalance {
    began: Instant,
    step: Step,
}

enum Step {
    Assign(Vec<PartitionId>),
    Revoke(Handover),
}

#[derive(Clone, Copy)]
pub enum Loss {
    Evicted,
    Fenced,
    Fatal,
}

impl Member<'_> {
    pub fn on_assign(&mut self, partitions: Vec<PartitionId>) {
        self.lose_overtaken();
        self.rebalances.push_back(Rebalance {
            began: Instant::now(),
            step: Step::Assign(partitions),
        });
    }

    pub fn on_revoke(&mut self, partitions: Vec<PartitionId>, lost: bool) -> Result<(), Exit> {
        self.lose_overtaken();
        if lost {
            self.lose(
                &partitions,
                Loss::Evicted,
                "the group went on without this member, or the topic is gone",
            );
        } else if !partitions.is_empty() && self.departure.is_none() {
            tracing::info!(
                partitions = names(&partitions),
                "partitions are being revoked; waiting for their leases"
            );
        }
        let began = Instant::now();
        let drain_until = began + self.shared.config.member.revoke_timeout;
        let handover = Handover {
            partitions,
            drain_until,
            commit_until: drain_until + REVOKE_MARGIN / 2,
        };
        self.rebalances.push_back(Rebalance {
            began,
            step: Step::Revoke(handover),
        });
        self.check_membership()
    }

    /// The partitions of the revokes that we have not answered.
    pub fn being_revoked(&self) -> Vec<PartitionId> {
        let revokes = self.rebalances.iter().flat_map(|next| match &next.step {
            Step::Revoke(handover) => &handover.partitions[..],
            Step::Assign(_) => &[],
        });
        revokes.cloned().collect()
    }

    /// When a topic changes, librdkafka rejoins without waiting for our answer to a revoke. By the
    /// next event those partitions have a new owner, and a commit of ours would rewind it.
    fn lose_overtaken(&mut self) {
        self.lose(&self.being_revoked(), Loss::Evicted, OVERTAKEN);
    }

    /// Takes the oldest unanswered event as far as it can go now.
    pub fn advance_rebalance(&mut self) -> Result<(), Exit> {
        let Some(rebalance) = self.rebalances.pop_front() else {
            return Ok(());
        };
        let answered = match &rebalance.step {
            Step::Assign(partitions) => self.assign(partitions)?,
            Step::Revoke(handover) => self.revoke(handover),
        };
        match answered {
            None => self.rebalances.push_front(rebalance),
            Some(Ok(())) => {
                let duration = self
                    .shared
                    .metrics
                    .rebalance_duration_seconds
                    .with_label_values(UNLABELLED);
                duration.observe(rebalance.began.elapsed().as_secs_f64());
                self.shared.hub.wake_kafka();
            }
            Some(Err(error)) => {
                return Err(self.fail(format!("cannot answer a rebalance: {error}")));
            }
        }
        Ok(())
    }

    /// Ends ownerships with no commit. Counted from our own table, since some losses raise no event.
    pub fn lose(&mut self, partitions: &[PartitionId], loss: Loss, cause: &str) {
        let Shared { hub, metrics, .. } = &**self.shared;
        let (committed, count) = hub.with(|engine, _| {
            (
                engine.is_committed(partitions),
                engine.handle_ended(partitions),
            )
        });
        if let Some(departure) = &mut self.departure {
            departure.committed &= committed;
        }
        if count == 0 {
            return;
        }
        let reason = match loss {
            Loss::Evicted => "evicted",
            Loss::Fenced => "fenced",
            Loss::Fatal => "fatal",
        };
        metrics.rebalances_total.with_label_values(&["lost"]).inc();
        metrics
            .partitions_lost_total
            .with_label_values(&[reason])
            .inc_by(count as u64);
        let partitions = names(partitions);
        tracing::error!(
            partitions,
            reason,
            cause,
            "partitions lost; what was not committed will be delivered again"
        );
    }

    /// The coordinator has forgotten this member, and librdkafka may not say so. A new client is
    /// the one way to be sure that it neither commits nor fetches as the old member: a commit that
    /// waits for the coordinator would go out with no member id, and get us fenced.
    pub fn evicted(&mut self, cause: &str) -> Result<(), Exit> {
        let owned = self.shared.hub.with(|engine, _| engine.owned());
        self.lose(&owned, Loss::Evicted, cause);
        self.member_id = None;
        self.may_be_joining = true;
        if owned.is_empty() && self.commit_sent_at.is_none() {
            Ok(())
        } else {
            Err(Exit::Rebuild)
        }
    }

    /// Notices an eviction that raised no event. Must pass before every commit: one sent after a
    /// loss can rewind the new owner, or get this member fenced.
    pub fn check_membership(&mut self) -> Result<(), Exit> {
        if self
            .member_id
            .as_ref()
            .is_some_and(|id| *id != ffi::member_id(&self.client.consumer))
        {
            self.evicted("the coordinator no longer knows this member")?;
        }
        Ok(())
    }

    /// `None` while the broker cannot say where to begin.
    fn assign(&mut self, partitions: &[PartitionId]) -> Result<Option<KafkaResult<()>>, Exit> {
        self.check_membership()?;
        self.member_id = Some(ffi::member_id(&self.client.consumer));
        self.take_seat(partitions);
        if self.is_reassigned(partitions) {
            return Ok(Some(context::assign(&self.client.consumer, &list_of([]))));
        }
        if self.departure.is_some() {
            self.reader.prepare(&self.client, partitions);
            return Ok(Some(context::assign(
                &self.client.consumer,
                &list_of(partitions),
            )));
        }
        let starts = match self.starts(partitions) {
            Ok(starts) => starts,
            Err(error) => {
                self.report(format!(
                    "cannot find or store where to begin, and will try again: {error}"
                ));
                return Ok(None);
            }
        };

        let hub = &self.shared.hub;
        for (id, start, is_stray) in &starts {
            let before = self.memory.topic_ids.insert(id.clone(), start.topic_id);
            if *is_stray || before.is_some_and(|before| before.differs_from(start.topic_id)) {
                tracing::warn!(partition = %id, "the topic has been recreated; reading it from its start");
                self.shared.count_reset(id);
            }
        }
        let offset = |start: &Start| {
            start
                .committed
                .as_ref()
                .map_or(Offset::Beginning, |c| Offset::Offset(c.offset))
        };
        let list = list_at(starts.iter().map(|(id, start, _)| (id, offset(start))));
        hub.with(|engine, now| {
            starts
                .into_iter()
                .for_each(|(id, start, _)| engine.handle_assigned(now, id, start))
        });
        self.run_with(partitions);
        self.reader.prepare(&self.client, partitions);
        self.watcher.nudge();
        Ok(Some(context::assign(&self.client.consumer, &list)))
    }

    /// When a topic changes while an eager assign is unanswered, librdkafka rejoins, and assigns
    /// again with no revoke. What is still ours is drained and committed, for a new client to take.
    fn is_reassigned(&mut self, partitions: &[PartitionId]) -> bool {
        let mut owned = self.shared.hub.with(|engine, _| engine.owned());
        let protocol = self.client.consumer.rebalance_protocol();
        if owned.is_empty() || !matches!(protocol, RebalanceProtocol::Eager) {
            return false;
        }
        tracing::info!("assigned again with no revoke; reconnecting under the same instance id");
        owned.retain(|id| !partitions.contains(id));
        self.lose(&owned, Loss::Evicted, OVERTAKEN);
        self.depart(Purpose::Rebuild, false);
        true
    }

    fn starts(
        &mut self,
        partitions: &[PartitionId],
    ) -> KafkaResult<Vec<(PartitionId, Start, bool)>> {
        if let Some(ends) = &self.memory.latest {
            offsets::commit_where_new(&self.client.consumer, ends)?;
            self.memory.latest = None;
        }
        offsets::starts(&self.client.consumer, partitions)
    }

    /// The member is in the group, and has just been given these partitions.
    pub fn run_with(&mut self, partitions: &[PartitionId]) {
        let Shared { hub, metrics, .. } = &**self.shared;
        if !partitions.is_empty() {
            metrics
                .rebalances_total
                .with_label_values(&["assign"])
                .inc();
            metrics
                .partitions_assigned_total
                .with_label_values(UNLABELLED)
                .inc_by(partitions.len() as u64);
            tracing::info!(partitions = names(partitions), "partitions assigned");
        } else if hub.health().state != MemberState::Running {
            tracing::info!("joined the group with no partition to read");
        }
        hub.set_state(MemberState::Running, None);
        (self.memory.failures, self.memory.is_fenced) = (0, false);
    }

    /// `None` while leases are open or the commit is outstanding.
    fn revoke(&mut self, handover: &Handover) -> Option<KafkaResult<()>> {
        if self.client.consumer.assignment_lost() {
            self.lose(
                &handover.partitions,
                Loss::Evicted,
                "the group went on without this member during a revoke",
            );
        }
        let done = handover.poll(&self.shared.hub)?;
        if let Some(departure) = &mut self.departure {
            departure.committed &= done.committed;
        }
        self.count_revoked(&handover.partitions, done.count);
        Some(context::unassign(
            &self.client.consumer,
            &list_of(&handover.partitions),
        ))
    }

    pub fn count_revoked(&self, partitions: &[PartitionId], count: usize) {
        if count > 0 {
            let metrics = &self.shared.metrics;
            metrics
                .rebalances_total
                .with_label_values(&["revoke"])
                .inc();
            metrics
                .partitions_revoked_total
                .with_label_values(UNLABELLED)
                .inc_by(count as u64);
            tracing::info!(partitions = names(partitions), "partitions revoked");
        }
    }

    /// Answers whatever is unanswered, since a close waits for that.
    pub fn abandon_rebalances(&mut self) {
        for rebalance in self.rebalances.drain(..) {
            let _ = match rebalance.step {
                Step::Assign(partitions) => {
                    self.reader.prepare(&self.client, &partitions);
                    context::assign(&self.client.consumer, &list_of(&partitions))
                }
                Step::Revoke(handover) => {
                    context::unassign(&self.client.consumer, &list_of(&handover.partitions))
                }
            };
        }
    }
}

fn names(partitions: &[PartitionId]) -> String {
    partitions
        .iter()
        .map(PartitionId::to_string)
        .collect::<Vec<_>>()
        .join(" ")
}
