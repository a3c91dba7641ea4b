//! Getting the group to let a static member go. One that merely closes keeps its seat.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::messages::{Action, View};
use super::turn::Turn;

/// Under KIP-848 nothing confirms that a member with no partitions has sent its new subscription.
const HEARTBEAT_TIME: Duration = Duration::from_millis(300);
/// Nor that the new subscription has arrived, if the broker puts off the new assignment.
const NAMING_TIME: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Leaving {
    NotYet,
    /// Under KIP-848, patterns have been replaced by a topic's name, at this member epoch.
    Named(Instant, i32),
    /// The subscription has been given up.
    Asked(Instant),
}

impl Leaving {
    pub fn unsubscribe(&mut self, turn: &mut Turn) {
        if *self == Self::NotYet {
            turn.act(Action::Unsubscribe);
            *self = Self::Asked(turn.now);
        }
    }

    /// Takes the leave a step further, with no group event unanswered. True once it is done.
    /// `a_topic` is one that has been assigned before.
    pub fn advance(
        &mut self,
        turn: &mut Turn,
        view: &View,
        has_partitions: bool,
        a_topic: Option<&Arc<str>>,
    ) -> bool {
        let now = turn.now;
        match (*self, a_topic) {
            (Self::NotYet, _) if turn.is_classic() => self.unsubscribe(turn),
            _ if turn.is_classic() => return view.member_id.is_empty(),
            // The broker reassigns when names change, but not for a pattern that matches nothing.
            (Self::NotYet, Some(topic)) if turn.settings.topics.names().is_empty() => {
                turn.act(Action::SubscribeTo(topic.clone()));
                *self = Self::Named(now, view.member_epoch);
            }
            (Self::Named(since, epoch), _)
                if now < since + NAMING_TIME && view.member_epoch == epoch => {}
            // Here an unsubscribe keeps the partitions too. Subscribing to nothing frees them.
            (Self::NotYet | Self::Named(..), _) => {
                turn.act(Action::SubscribeToNothing);
                *self = Self::Asked(now);
            }
            (Self::Asked(since), _) => return now >= since + HEARTBEAT_TIME && !has_partitions,
        }
        false
    }
}
