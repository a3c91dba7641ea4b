//! Giving partitions up in good order: stop lending, wait for leases, commit, end the ownerships.

use std::time::Instant;

use super::messages::Notice;
use super::turn::Turn;
use crate::record::PartitionId;

#[derive(Clone, Copy)]
pub(super) struct Handover {
    pub drain_until: Instant,
    pub commit_until: Instant,
    /// False if the member keeps the partitions for its next client or process.
    pub is_revoke: bool,
}

impl Handover {
    /// Whether the wait for these partitions' leases is over.
    pub fn drain(self, turn: &mut Turn, partitions: &[PartitionId]) -> bool {
        turn.engine.drain(turn.now, partitions);
        turn.engine.is_drained(partitions) || turn.now >= self.drain_until
    }

    /// Ends the ownerships once they are drained and committed, or out of time for either. That is
    /// one step, so that no ack is taken after the last commit. True once they have ended.
    pub fn poll(self, turn: &mut Turn, partitions: &[PartitionId]) -> bool {
        let partitions = turn.owned_among(partitions);
        if partitions.is_empty() {
            return true;
        }
        let is_committed = turn.engine.is_committed(&partitions);
        if !self.drain(turn, &partitions) || !(is_committed || turn.now >= self.commit_until) {
            return false;
        }
        let is_drained = turn.engine.is_drained(&partitions);
        turn.engine.handle_ended(&partitions);
        turn.notify(Notice::HandedOver {
            partitions,
            is_revoke: self.is_revoke,
            is_drained,
            is_committed,
        });
        true
    }
}
