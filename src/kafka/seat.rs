//! Under the classic protocol a returning static member gets its old partitions back, whatever it
//! now subscribes to and however the topics have grown. Only a leave and a new join put that right.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::client::Native;
use super::departure::Purpose;
use super::group::{Group, subscribed_partitions};
use super::member::Member;
use super::properties::REVOKE_MARGIN;
use crate::config::Config;
use crate::record::PartitionId;

const PERIOD: Duration = Duration::from_secs(5);

/// What is known of the assignment that comes with our seat.
pub enum SeatCheck {
    Sound,
    Stale,
    /// The group could not be seen, or may have changed between the look and the join.
    Doubtful,
    /// Ends with whether the seat is stale.
    Watched(JoinHandle<bool>),
}

impl SeatCheck {
    /// The join overwrites the old subscription, so it can be compared only now.
    pub fn before_joining(group: &Group, instance_id: &str, subscribed: &[PartitionId]) -> Self {
        tracing::debug!(group.state, group.assignor, "found the group");
        let Some(seat) = group.seat_of(instance_id) else {
            return Self::Sound;
        };
        let topics: BTreeSet<_> = subscribed.iter().map(|id| id.topic.to_string()).collect();
        match is_misassigned(group, instance_id, subscribed) {
            Some(wrong) if wrong || seat.topics != topics => Self::Stale,
            _ => Self::Doubtful,
        }
    }
}

impl Member<'_> {
    /// Acts on what is known, now that the coordinator has assigned these partitions.
    pub fn take_seat(&mut self, partitions: &[PartitionId]) {
        let config = self.shared.config.clone();
        let is_wanted = |id: &PartitionId| config.kafka.topics.matches(&id.topic);
        match self.seat {
            SeatCheck::Doubtful if partitions.iter().all(is_wanted) => {
                let consumer = Arc::downgrade(&self.client.consumer);
                self.seat = SeatCheck::Watched(thread::spawn(move || watch(&consumer, &config)));
            }
            SeatCheck::Doubtful | SeatCheck::Stale => self.give_seat_up(),
            SeatCheck::Sound | SeatCheck::Watched(_) => {}
        }
    }

    pub fn check_seat(&mut self) {
        if matches!(&self.seat, SeatCheck::Watched(watch) if watch.is_finished())
            && let SeatCheck::Watched(watch) = std::mem::replace(&mut self.seat, SeatCheck::Sound)
            && watch.join().is_ok_and(|is_stale| is_stale)
        {
            self.give_seat_up();
        }
    }

    fn give_seat_up(&mut self) {
        tracing::info!(
            "the topics or their partitions have changed; leaving and rejoining so that they are assigned"
        );
        self.seat = SeatCheck::Sound;
        self.depart(Purpose::Rebuild, true);
    }
}

/// Looks at the group until its assignment is right, or has been wrong for longer than a
/// hand-over takes: while a peer drains a partition, it is in nobody's assignment.
fn watch(consumer: &Weak<Native>, config: &Config) -> bool {
    let mut wrong_since = None;
    loop {
        thread::sleep(PERIOD);
        let Some(consumer) = consumer.upgrade() else {
            return false;
        };
        let look = || {
            let group = Group::describe(&consumer, &config.kafka.group).ok()?;
            let subscribed = subscribed_partitions(&consumer, &config.kafka.topics).ok()?;
            is_misassigned(&group, &config.member.instance_id, &subscribed)
        };
        match look() {
            None => wrong_since = None,
            Some(false) => return false,
            Some(true) => {
                let since = wrong_since.get_or_insert_with(Instant::now);
                if since.elapsed() > config.member.revoke_timeout + REVOKE_MARGIN {
                    return true;
                }
            }
        }
    }
}

/// Whether nobody has a partition that we subscribe to, or we have one that we do not. `None`
/// unless the group is stable, with our seat in it.
fn is_misassigned(group: &Group, instance_id: &str, subscribed: &[PartitionId]) -> Option<bool> {
    let seat = (group.seat_of(instance_id)).filter(|_| group.state == "Stable")?;
    let assigned = BTreeSet::from_iter(group.members.iter().flat_map(|seat| &seat.partitions));
    let subscribed = BTreeSet::from_iter(subscribed);
    let is_ours_to_read = |id| subscribed.contains(id);
    Some(!subscribed.is_subset(&assigned) || !seat.partitions.iter().all(is_ours_to_read))
}

#[cfg(test)]
mod tests {
    use super::super::group::Seat;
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
        let mut group = Group {
            state: "Stable".into(),
            assignor: "range".into(),
            members: vec![seat("app-10", &[0]), seat("app-2", &[1])],
        };
        let check = |group: &Group, id, numbers| is_misassigned(group, id, &orders(numbers));
        assert_eq!(check(&group, "app-2", &[0, 1]), Some(false));
        assert_eq!(check(&group, "app-2", &[0, 1, 2]), Some(true));
        assert_eq!(check(&group, "app-2", &[0]), Some(true));
        assert_eq!(check(&group, "app-1", &[0, 1, 2]), None);
        group.state = "PreparingRebalance".into();
        assert_eq!(check(&group, "app-2", &[0, 1, 2]), None);
    }
}
