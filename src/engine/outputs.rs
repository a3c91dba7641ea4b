//! Acks that carry outputs, from when they are taken until the app can be told how they ended.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use super::ids::{Reason, Ticket, WriteId};
use super::schedule::{Receipt, Refused};
use crate::record::{Outgoing, Place};

/// The most that may wait. An ack with more than this is taken only when nothing else waits.
const BYTES_MAX: usize = 16 << 20;

/// Why an ack with outputs changed nothing.
#[derive(Debug, PartialEq)]
pub enum NotTaken {
    Refused(Refused),
    Full,
}

/// Why the outputs of an ack that was taken are not confirmed.
#[derive(Clone, Debug, PartialEq)]
pub enum NotWritten {
    /// The broker will never take one of them. The records are charged as for a nack.
    Refused(Reason),
    /// The broker may take them later. Nothing is charged, here or below.
    Failed(Reason),
    /// An earlier record of one of its lanes went back.
    OutOfOrder,
    OwnershipEnded,
    /// Its transaction may have committed. The records come again only if it has not.
    Unknown,
}

pub type Written = Result<Vec<Place>, NotWritten>;

/// One record of an ack. It keeps its lane until the outputs are written.
#[derive(Clone, Copy)]
pub(super) struct Held {
    /// That of the request, which may be its batch's.
    pub receipt: Receipt,
    /// Its place in the lease.
    pub index: usize,
    pub ticket: Ticket,
}

pub(super) struct Ack {
    pub held: Arc<[Held]>,
    pub outputs: Arc<[Outgoing]>,
    pub bytes: usize,
    taken_at: Instant,
}

#[derive(Default)]
pub(super) struct Outputs {
    last_id: u64,
    acks: BTreeMap<WriteId, Ack>,
    bytes: usize,
    /// Those that may have to wait for an earlier record of a lane, oldest first.
    doubtful: Vec<WriteId>,
    ready: VecDeque<WriteId>,
    /// For as long as a caller waits.
    outcomes: BTreeMap<WriteId, Option<Written>>,
}

impl Outputs {
    pub fn next_id(&mut self) -> WriteId {
        self.last_id += 1;
        WriteId(self.last_id)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn has_room_for(&self, bytes: usize) -> bool {
        self.acks.is_empty() || self.bytes + bytes <= BYTES_MAX
    }

    pub fn oldest(&self) -> Option<Instant> {
        self.acks.first_key_value().map(|(_, ack)| ack.taken_at)
    }

    /// It must be followed by [`Outputs::queue`].
    pub fn take(
        &mut self,
        now: Instant,
        held: Vec<Held>,
        outputs: Vec<Outgoing>,
        bytes: usize,
    ) -> WriteId {
        let id = self.next_id();
        let ack = Ack {
            held: held.into(),
            outputs: outputs.into(),
            bytes,
            taken_at: now,
        };
        self.acks.insert(id, ack);
        self.outcomes.insert(id, None);
        self.bytes += bytes;
        id
    }

    pub fn get(&self, id: WriteId) -> &Ack {
        &self.acks[&id]
    }

    pub fn queue(&mut self, id: WriteId, is_ready: bool) {
        match is_ready {
            true => self.ready.push_back(id),
            false => self.doubtful.push(id),
        }
    }

    pub fn pop_ready(&mut self) -> Option<WriteId> {
        self.ready.pop_front()
    }

    #[inline]
    pub fn has_doubtful(&self) -> bool {
        !self.doubtful.is_empty()
    }

    /// Each must be queued again or ended.
    pub fn take_doubtful(&mut self) -> Vec<WriteId> {
        std::mem::take(&mut self.doubtful)
    }

    /// An ownership has ended, so all that wait must be looked at again.
    pub fn doubt_all(&mut self) {
        self.doubtful.extend(self.ready.drain(..));
        self.doubtful.sort_unstable();
    }

    pub fn end(&mut self, id: WriteId, outcome: Written) {
        self.bytes -= self.acks.remove(&id).expect("it ends once").bytes;
        self.outcomes.entry(id).and_modify(|it| *it = Some(outcome));
    }

    pub fn take_outcome(&mut self, id: WriteId) -> Option<Written> {
        self.outcomes.get_mut(&id)?.take()
    }

    pub fn forget_outcome(&mut self, id: WriteId) {
        self.outcomes.remove(&id);
    }
}
