//! Giving partitions up in good order: stop lending, wait for leases, commit, end the ownerships.

use std::time::Instant;

use crate::hub::Hub;
use crate::record::PartitionId;

pub struct Handover {
    pub partitions: Vec<PartitionId>,
    pub drain_until: Instant,
    pub commit_until: Instant,
}

pub struct HandedOver {
    /// How many of the partitions were still ours.
    pub count: usize,
    /// The broker holds everything that they settled.
    pub committed: bool,
}

impl Handover {
    /// Ends the ownerships once they are drained and committed, or out of time for either.
    pub fn poll(&self, hub: &Hub) -> Option<HandedOver> {
        let (drained, done) = hub.with(|engine, now| {
            engine.drain(&self.partitions);
            let drained = engine.is_drained(&self.partitions);
            let committed = engine.is_committed(&self.partitions);
            let is_over =
                (drained || now >= self.drain_until) && (committed || now >= self.commit_until);
            // Under the same lock, so that no ack is taken after the last commit.
            is_over.then(|| {
                (
                    drained,
                    HandedOver {
                        count: engine.handle_ended(&self.partitions),
                        committed,
                    },
                )
            })
        })?;
        if !drained {
            tracing::warn!(
                "leases were still open at the deadline; their records will be delivered again"
            );
        }
        if !done.committed {
            tracing::error!(
                "the last commit did not succeed in time; some acked records will be delivered again"
            );
        }
        Some(done)
    }
}
