//! What every part of the machine works with during one call.

use std::time::Instant;

use super::messages::{Action, Loss, Notice};
use super::{Protocol, Settings};
use crate::engine::Engine;
use crate::record::PartitionId;

pub(super) struct Turn<'a> {
    pub now: Instant,
    pub engine: &'a mut Engine,
    pub settings: &'a Settings,
    actions: &'a mut Vec<Action>,
}

impl<'a> Turn<'a> {
    pub fn new(
        now: Instant,
        engine: &'a mut Engine,
        settings: &'a Settings,
        actions: &'a mut Vec<Action>,
    ) -> Self {
        Self {
            now,
            engine,
            settings,
            actions,
        }
    }

    pub fn act(&mut self, action: Action) {
        self.actions.push(action);
    }

    pub fn notify(&mut self, notice: Notice) {
        self.act(Action::Notify(notice));
    }

    pub fn is_classic(&self) -> bool {
        self.settings.protocol != Protocol::Kip848
    }

    pub fn owned_among(&self, partitions: &[PartitionId]) -> Vec<PartitionId> {
        let owned = partitions.iter().filter(|id| self.engine.owns(id));
        owned.cloned().collect()
    }

    /// Ends ownerships with no commit. Counted from the engine's table, since some losses raise no
    /// event and some raise several.
    pub fn lose(&mut self, partitions: &[PartitionId], loss: Loss, cause: &str) {
        let partitions = self.owned_among(partitions);
        if partitions.is_empty() {
            return;
        }
        let is_committed = self.engine.is_committed(&partitions);
        self.engine.handle_ended(&partitions);
        self.notify(Notice::Lost {
            partitions,
            loss,
            cause: cause.into(),
            is_committed,
        });
    }

    pub fn lose_all(&mut self, loss: Loss, cause: &str) {
        self.lose(&self.engine.owned(), loss, cause);
    }
}
