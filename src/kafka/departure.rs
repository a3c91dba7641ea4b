//! The orderly end of a client: hand every partition over, then keep the seat or leave the group.

use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;

use super::handover::Handover;
use super::member::{Exit, Member};
use super::properties::REVOKE_MARGIN;
use super::{CommandError, Reply, Stop, ffi};
use crate::config::Protocol;

/// The last part of a departure's time is kept for leaving and closing.
const LEAVE_TIME: Duration = Duration::from_millis(2500);
const CLOSE_TIME: Duration = Duration::from_millis(400);
/// Under KIP-848 nothing confirms that a member with no partitions has sent its new subscription.
const HEARTBEAT_TIME: Duration = Duration::from_millis(300);
/// Nor that the new subscription has arrived, if the broker puts off the new assignment.
const NAMING_TIME: Duration = Duration::from_millis(1500);
/// No topic's name has a space.
const NO_TOPIC: &str = "^pillion has left$";
pub const UNCONFIRMED: &str =
    "the group did not confirm the leave; any partitions move at the session timeout";

/// What follows the departure. A later, weightier purpose replaces an earlier one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    Rebuild,
    StayOut,
    Stop,
}

pub struct Departure {
    pub purpose: Purpose,
    leave: bool,
    drain_until: Instant,
    pub deadline: Instant,
    leaving: Leaving,
    pub committed: bool,
    pub left: bool,
    pub replies: Vec<Reply<()>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Leaving {
    NotYet,
    /// Under KIP-848, patterns have been replaced by a topic's name, at this member epoch.
    Named(Instant, i32),
    /// The group has been asked to let this member go.
    Asked(Instant),
}

impl Departure {
    /// Answers those who asked for a leave.
    pub fn reply(&mut self) {
        for reply in self.replies.drain(..) {
            let _ = reply.send(match (self.committed, self.left) {
                (true, true) => Ok(()),
                (false, _) => Err(CommandError::CommitFailed(
                    "left, but the last commit failed; some acked records will be delivered again"
                        .into(),
                )),
                (true, false) => Err(CommandError::Broker(UNCONFIRMED.into())),
            });
        }
    }
}

impl Member<'_> {
    /// Begins a departure that waits as long as a revoke would.
    pub fn depart(&mut self, purpose: Purpose, leave: bool) -> &mut Departure {
        let drain_until = Instant::now() + self.shared.config.member.revoke_timeout;
        self.depart_by(
            purpose,
            Stop {
                leave,
                drain_until,
                deadline: drain_until + REVOKE_MARGIN,
            },
        )
    }

    pub fn depart_by(
        &mut self,
        purpose: Purpose,
        Stop {
            leave,
            drain_until,
            deadline,
        }: Stop,
    ) -> &mut Departure {
        let departure = self.departure.get_or_insert_with(|| Departure {
            purpose,
            leave,
            drain_until,
            deadline,
            leaving: Leaving::NotYet,
            committed: true,
            left: false,
            replies: Vec::new(),
        });
        departure.purpose = departure.purpose.max(purpose);
        departure.leave |= leave;
        departure.drain_until = departure.drain_until.min(drain_until);
        departure.deadline = departure.deadline.min(deadline);
        departure
    }

    pub fn advance_departure(&mut self, now: Instant) -> Result<(), Exit> {
        let Some(departure) = &self.departure else {
            return Ok(());
        };
        let (leave, deadline) = (departure.leave, departure.deadline);
        // Heartbeats stop with the subscription, so everything is committed before it goes.
        let partitions = self.shared.hub.with(|engine, _| engine.owned());
        let commit_until = deadline - if leave { LEAVE_TIME } else { CLOSE_TIME };
        let handover = Handover {
            partitions,
            drain_until: departure.drain_until,
            commit_until,
        };
        let Some(done) = handover.poll(&self.shared.hub) else {
            return Ok(());
        };
        if leave {
            self.count_revoked(&handover.partitions, done.count);
        }
        let left = leave && self.has_left(now);
        let departure = self.departure.as_mut().expect("checked above");
        departure.committed &= done.committed;
        departure.left = left;
        if left {
            tracing::info!("left the group");
        } else if leave && now < deadline - CLOSE_TIME {
            return Ok(());
        } else if leave {
            tracing::warn!("{UNCONFIRMED}");
        }
        Err(Exit::Departed)
    }

    /// Takes the leave a step further. A static member that merely closes keeps its seat.
    fn has_left(&mut self, now: Instant) -> bool {
        let consumer = &self.client.consumer;
        let departure = self.departure.as_mut().expect("only a departure leaves");
        if !self.rebalances.is_empty() {
            return false;
        }
        // An unsubscribe during the first join sends no leave, and the ghost would hold partitions.
        if self.member_id.is_none() && departure.leaving == Leaving::NotYet {
            return !self.may_be_joining;
        }
        let kafka = &self.shared.config.kafka;
        departure.leaving = match (kafka.protocol, departure.leaving) {
            (Protocol::Classic, Leaving::NotYet) => {
                consumer.unsubscribe();
                Leaving::Asked(now)
            }
            (Protocol::Classic, _) => return ffi::member_id(consumer).is_empty(),
            // The broker reassigns when names change, but not for a pattern that matches nothing.
            (Protocol::Consumer, Leaving::NotYet)
                if kafka.topics.names().is_empty()
                    && let Some(id) = self.memory.topic_ids.keys().next() =>
            {
                let epoch = ffi::member_epoch(consumer);
                _ = consumer.subscribe(&[&id.topic]);
                Leaving::Named(now, epoch)
            }
            (Protocol::Consumer, Leaving::Named(since, epoch))
                if now < since + NAMING_TIME && ffi::member_epoch(consumer) == epoch =>
            {
                return false;
            }
            // Here an unsubscribe keeps the partitions too. Subscribing to nothing frees them.
            (Protocol::Consumer, Leaving::NotYet | Leaving::Named(..)) => {
                _ = consumer.subscribe(&[NO_TOPIC]);
                Leaving::Asked(now)
            }
            (Protocol::Consumer, Leaving::Asked(since)) => {
                return now >= since + HEARTBEAT_TIME
                    && consumer.assignment().is_ok_and(|held| held.count() == 0);
            }
        };
        false
    }
}
