//! Callers that wait for the broker to store something.

use std::collections::BTreeMap;

use crate::engine::ids::{Ownership, Reason, SlotId, Ticket};
use crate::engine::partition::{Draft, Partition, Partitions};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WatchId(u64);

/// Why a watch ended without its records being stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NotStored {
    OwnershipEnded,
    CommitFailed(Reason),
    DeadLetterFailed(Reason),
}

/// One thing to be stored: that a record has settled, or all below an offset.
pub struct Watched {
    ownership: Ownership,
    slot: Option<SlotId>,
    offset: i64,
    /// The first draft that has it.
    version: Option<u64>,
}

/// What a skip does if its dead letter cannot be written.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Skip {
    /// The record goes back to the app.
    CallOff,
    /// It was on its way to the dead-letter topic already, and stays so.
    Retry,
    Discard,
}

#[derive(Default)]
pub struct Watches {
    next: u64,
    by_id: BTreeMap<WatchId, Watch>,
}

struct Watch {
    state: State,
    skip: Option<(Ticket, Skip)>,
    is_dead_lettered: bool,
}

enum State {
    Waiting(Vec<Watched>),
    Ended(Result<(), NotStored>),
}

impl From<Ticket> for Watched {
    fn from(ticket: Ticket) -> Self {
        Self {
            slot: Some(ticket.slot),
            ..Self::below(ticket.ownership, ticket.offset + 1)
        }
    }
}

impl Watched {
    pub fn below(ownership: Ownership, end: i64) -> Self {
        Self {
            ownership,
            slot: None,
            offset: end - 1,
            version: None,
        }
    }

    fn has_settled(&self, partition: &Partition) -> bool {
        (self.slot).is_none_or(|slot| !partition.lanes.holds(slot, self.offset))
    }
}

impl Watches {
    pub fn open(
        &mut self,
        watched: impl IntoIterator<Item = Watched>,
        partitions: &Partitions,
    ) -> WatchId {
        let mut watched = Vec::from_iter(watched);
        for it in &mut watched {
            let partition = partitions.owner(it.ownership).filter(|p| it.has_settled(p));
            it.version = partition.and_then(|partition| partition.checkpoint.complete_version());
        }
        self.next += 1;
        let watch = Watch {
            state: State::Waiting(watched),
            skip: None,
            is_dead_lettered: false,
        };
        self.by_id.insert(WatchId(self.next), watch);
        WatchId(self.next)
    }

    pub fn cancel(&mut self, id: WatchId) {
        self.by_id.remove(&id);
    }

    pub fn outcome(&self, id: WatchId) -> Option<Result<(), NotStored>> {
        match &self.by_id.get(&id)?.state {
            State::Waiting(_) => None,
            State::Ended(outcome) => Some(outcome.clone()),
        }
    }

    pub fn is_any_waiting(&self) -> bool {
        (self.by_id.values()).any(|watch| matches!(watch.state, State::Waiting(_)))
    }

    pub fn set_skip(&mut self, id: WatchId, ticket: Ticket, skip: Skip) {
        (self.by_id.entry(id)).and_modify(|watch| watch.skip = Some((ticket, skip)));
    }

    pub fn is_dead_lettered(&self, id: WatchId) -> bool {
        (self.by_id.get(&id)).is_some_and(|watch| watch.is_dead_lettered)
    }

    /// A dead letter's write has ended. Returns what the skips of its record ask for, if any.
    pub fn note_letter(&mut self, ticket: Ticket, written: &Result<(), Reason>) -> Option<Skip> {
        let mut asked = None;
        for watch in self.by_id.values_mut() {
            let Some((_, skip)) = watch.skip.take_if(|(it, _)| *it == ticket) else {
                continue;
            };
            asked = asked.max(Some(skip));
            watch.is_dead_lettered = written.is_ok();
            if let (Err(error), Skip::CallOff | Skip::Retry) = (written, skip) {
                watch.state = State::Ended(Err(NotStored::DeadLetterFailed(error.clone())));
            }
        }
        asked
    }

    pub fn note_draft(&mut self, partition: &Partition, draft: &Draft) {
        for watch in self.by_id.values_mut() {
            let State::Waiting(watched) = &mut watch.state else {
                continue;
            };
            for it in watched {
                if it.ownership == partition.ownership && it.has_settled(partition) {
                    it.version.get_or_insert(draft.version);
                }
            }
        }
    }

    /// Ends the watches that have their answer. True if there were any.
    pub fn review(&mut self, partitions: &Partitions) -> bool {
        self.end_where(|watched| {
            let mut has_ended = false;
            watched.retain(|it| {
                let partition = partitions.owner(it.ownership);
                has_ended |= partition.is_none();
                let stored = partition.and_then(|partition| partition.checkpoint.stored());
                (stored.zip(it.version)).is_none_or(|(stored, version)| {
                    stored.version < version || stored.covered_end <= it.offset
                })
            });
            match has_ended {
                true => Some(Err(NotStored::OwnershipEnded)),
                false => watched.is_empty().then_some(Ok(())),
            }
        })
    }

    /// Ends the watches that waited for a commit of these ownerships. True if there were any.
    pub fn fail(&mut self, failed: &[Ownership], reason: &Reason) -> bool {
        self.end_where(|watched| {
            let is_hit = watched.iter().any(|it| failed.contains(&it.ownership));
            is_hit.then(|| Err(NotStored::CommitFailed(reason.clone())))
        })
    }

    fn end_where(
        &mut self,
        outcome: impl Fn(&mut Vec<Watched>) -> Option<Result<(), NotStored>>,
    ) -> bool {
        let mut has_any_ended = false;
        for watch in self.by_id.values_mut() {
            if let State::Waiting(watched) = &mut watch.state
                && let Some(outcome) = outcome(watched)
            {
                (watch.state, has_any_ended) = (State::Ended(outcome), true);
            }
        }
        has_any_ended
    }
}
