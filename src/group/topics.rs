//! Telling a topic from an earlier one of the same name. librdkafka would read a recreated topic
//! from the old offset, and skip what is before it.

use std::collections::BTreeMap;

use super::messages::{Found, Loss, Notice};
use super::turn::Turn;
use crate::engine::metadata::TopicId;
use crate::record::PartitionId;

/// The topic id that each partition had when it was last assigned.
#[derive(Default)]
pub(super) struct KnownTopics(BTreeMap<PartitionId, TopicId>);

impl KnownTopics {
    pub fn note_assigned(&mut self, turn: &mut Turn, found: &Found) {
        let topic_id = found.start.origin.topic;
        let before = self.0.insert(found.partition.clone(), topic_id);
        if found.had_stray_commit || before.is_some_and(|before| before.differs_from(topic_id)) {
            turn.notify(Notice::Recreated(found.partition.clone()));
        }
    }

    /// Ends the ownerships whose topic is no longer the one that they began on.
    pub fn compare(
        &self,
        turn: &mut Turn,
        current: &BTreeMap<String, TopicId>,
        being_revoked: &[PartitionId],
    ) {
        let ids = |id: &PartitionId| Some((*self.0.get(id)?, *current.get(&*id.topic)?));
        // No commit can succeed on a deleted topic, so its revoke must not wait for one.
        let mut deleted = being_revoked.to_vec();
        let unknown = TopicId::default();
        deleted.retain(|id| ids(id).is_some_and(|(ours, now)| ours != unknown && now == unknown));
        turn.lose(&deleted, Loss::Evicted, "the topic is gone");

        let mut recreated = turn.engine.owned();
        recreated.retain(|id| ids(id).is_some_and(|(ours, now)| ours.differs_from(now)));
        if turn.engine.handle_ended(&recreated) > 0 {
            turn.notify(Notice::Outdated(recreated));
        }
    }
}
