//! Under the classic protocol a returning static member gets its old partitions back, whatever it
//! now subscribes to and however the topics have grown. Only a leave and a new join put that right.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::errand::Errand;
use super::messages::{Action, Description, Lookup, Seat, Survey};
use super::turn::Turn;
use super::{Protocol, REVOKE_MARGIN, Settings};
use crate::record::PartitionId;
use crate::subscription::Subscription;

const WATCH_PERIOD: Duration = Duration::from_secs(5);

impl Description {
    /// A static member's id is its instance id, a hyphen and a UUID.
    pub fn seat_of(&self, instance_id: &str) -> Option<&Seat> {
        let is_holder = |seat: &&Seat| {
            seat.member_id
                .strip_prefix(instance_id)
                .is_some_and(|rest| rest.starts_with('-') && rest.len() == 37)
        };
        self.seats.iter().find(is_holder)
    }
}

impl Survey {
    /// Under KIP-848 librdkafka would wait for them without a word.
    pub(super) fn missing_topics(&self, topics: &Subscription) -> Vec<String> {
        let exists = |topic: &&str| self.partitions.iter().any(|id| *id.topic == **topic);
        let names = topics.names().iter().map(String::as_str);
        let patterns = topics.patterns().filter(|_| self.partitions.is_empty());
        let missing = names.filter(|name| !exists(name)).chain(patterns);
        missing.map(str::to_owned).collect()
    }

    /// Whether nobody has a partition that we subscribe to, or we have one that we do not. `None`
    /// unless the group is stable, with our seat in it.
    fn is_misassigned(&self, instance_id: &str) -> Option<bool> {
        let group = self.group.as_ref().filter(|group| group.is_stable)?;
        let seat = group.seat_of(instance_id)?;
        let assigned = BTreeSet::from_iter(group.seats.iter().flat_map(|seat| &seat.partitions));
        let subscribed = BTreeSet::from_iter(&self.partitions);
        let is_ours_to_read = |id| subscribed.contains(id);
        Some(!subscribed.is_subset(&assigned) || !seat.partitions.iter().all(is_ours_to_read))
    }
}

/// What is known of the assignment that comes with our seat.
pub(super) enum SeatCheck {
    Sound,
    /// Known before the join, and acted on after it.
    WillBeStale,
    /// The group could not be seen, or may have changed between the look and the join.
    Doubtful,
    /// Until the assignment is right, or has been wrong for longer than a hand-over takes: while a
    /// peer drains a partition, it is in nobody's assignment.
    Watched {
        survey: Errand,
        wrong_since: Option<Instant>,
    },
    Stale,
}

impl SeatCheck {
    /// The join overwrites the old subscription, so it can be compared only now.
    pub fn before_joining(survey: &Survey, settings: &Settings) -> Self {
        let seat = match &survey.group {
            _ if settings.protocol == Protocol::Kip848 => None,
            None => return Self::Doubtful,
            Some(group) => group.seat_of(&settings.instance_id),
        };
        let Some(seat) = seat else {
            return Self::Sound;
        };
        let topics = survey.partitions.iter().map(|id| id.topic.to_string());
        match survey.is_misassigned(&settings.instance_id) {
            Some(is_wrong) if is_wrong || seat.topics != topics.collect() => Self::WillBeStale,
            _ => Self::Doubtful,
        }
    }

    pub fn handle_assign(&mut self, turn: &Turn, partitions: &[PartitionId]) {
        let is_wanted = |id: &PartitionId| turn.settings.topics.matches(&id.topic);
        match self {
            Self::Doubtful if partitions.iter().all(is_wanted) => {
                *self = Self::Watched {
                    survey: Errand::Idle(turn.now + WATCH_PERIOD),
                    wrong_since: None,
                }
            }
            Self::Doubtful | Self::WillBeStale => *self = Self::Stale,
            Self::Sound | Self::Watched { .. } | Self::Stale => {}
        }
    }

    pub fn handle_survey(&mut self, turn: &Turn, seen: Option<Survey>) {
        let Self::Watched {
            survey,
            wrong_since,
        } = self
        else {
            return;
        };
        survey.finish(turn.now + WATCH_PERIOD);
        match seen.and_then(|seen| seen.is_misassigned(&turn.settings.instance_id)) {
            None => *wrong_since = None,
            Some(false) => *self = Self::Sound,
            Some(true) => {
                let since = *wrong_since.get_or_insert(turn.now);
                if turn.now > since + turn.settings.revoke_timeout + REVOKE_MARGIN {
                    *self = Self::Stale;
                }
            }
        }
    }

    /// True, once, when the seat should be given up.
    pub fn poll(&mut self, turn: &mut Turn) -> bool {
        if let Self::Watched { survey, .. } = self
            && survey.start(turn.now)
        {
            turn.act(Action::LookUp(Lookup::Survey));
        }
        let is_stale = matches!(self, Self::Stale);
        if is_stale {
            *self = Self::Sound;
        }
        is_stale
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn orders(numbers: &[i32]) -> Vec<PartitionId> {
        let id = |&number| PartitionId::new("orders", number);
        numbers.iter().map(id).collect()
    }

    #[test]
    fn only_a_stable_group_with_our_seat_shows_whether_it_is_misassigned() {
        let seat = |instance_id, numbers| Seat {
            member_id: format!("{instance_id}-0e5c2a52-6f0b-4d0e-9d55-3b1f6f1c7a10"),
            topics: ["orders".into()].into(),
            partitions: orders(numbers),
        };
        let check = |is_stable, id, numbers| {
            let seats = vec![seat("app-10", &[0]), seat("app-2", &[1])];
            let survey = Survey {
                partitions: orders(numbers),
                group: Some(Description { is_stable, seats }),
            };
            survey.is_misassigned(id)
        };
        assert_eq!(check(true, "app-2", &[0, 1]), Some(false));
        assert_eq!(check(true, "app-2", &[0, 1, 2]), Some(true));
        assert_eq!(check(true, "app-2", &[0]), Some(true));
        assert_eq!(check(true, "app-1", &[0, 1, 2]), None);
        assert_eq!(check(false, "app-2", &[0, 1, 2]), None);
    }
}
