//! What the brokers answer to the member's questions.

use pillion::group::{self, Description, Lookup, Protocol, Seat, Survey};
use pillion::record::PartitionId;

use super::{Event, World};
use crate::coordinator::{INSTANCE_ID, Partitions};

impl World {
    /// The answer is found now and arrives later, by when it may be out of date.
    pub(super) fn look_up(&mut self, lookup: Lookup) {
        let is_answered = !self.coordinator.is_cut_off && !self.happens(|odds| odds.lookup_fails);
        let answer = match lookup {
            Lookup::Survey => group::Event::Surveyed(is_answered.then(|| self.survey())),
            Lookup::Starts(ids) => {
                let find = |id: &PartitionId| {
                    let log = &self.logs[self.ledger.partition(id)];
                    let passed = log.commit.iter().flat_map(|commit| log.passed_by(commit));
                    let passed = passed.map(|entry| (entry.offset, entry.serial)).collect();
                    (id.clone(), (log.find_start(), passed))
                };
                self.member.starts = ids.iter().map(find).collect();
                let found = self.member.starts.values().map(|(found, _)| found.clone());
                group::Event::Starts(is_answered.then(|| found.collect()))
            }
            Lookup::Listed(member_id) => {
                let is_listed = self.coordinator.lists(&member_id);
                if is_answered && is_listed {
                    self.coordinator.heard_at = self.now;
                }
                // Unlike a commit, this fails only when the coordinator is out of reach.
                group::Event::Listed((!self.coordinator.is_cut_off).then_some(is_listed))
            }
        };
        if !is_answered {
            self.excuse(false, true);
        }
        self.soon(0..150, Event::Answer(answer));
    }

    fn survey(&mut self) -> Survey {
        let all: Partitions = (0..self.logs.len()).collect();
        let seat = |member_id: &str, partitions: &Partitions| Seat {
            member_id: member_id.into(),
            topics: self
                .logs
                .iter()
                .map(|log| log.id.topic.to_string())
                .collect(),
            partitions: self.ids(partitions),
        };
        let mut seats = Vec::from_iter(
            self.coordinator
                .seat
                .iter()
                .map(|it| seat(&it.member_id, &it.partitions)),
        );
        if self.coordinator.is_contested {
            seats.push(seat(
                &format!("{INSTANCE_ID}-{:036}", 0),
                &Partitions::new(),
            ));
        }
        let peers = seat("peer", &all);
        // Now and then some partitions are nobody's, as after a topic has grown.
        if self.is_calm || self.rng.u8(..8) > 0 {
            seats.push(peers);
        }
        let group = Description {
            is_stable: true,
            seats,
        };
        Survey {
            partitions: self.ids(&all),
            group: (self.plan.group.protocol != Protocol::Kip848).then_some(group),
        }
    }
}
