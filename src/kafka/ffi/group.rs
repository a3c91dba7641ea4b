//! What a group member needs beyond rust-rdkafka's calls.

use std::ptr::{self, NonNull};

use rdkafka::TopicPartitionList;
use rdkafka::bindings as rd;
use rdkafka::consumer::{BaseConsumer, ConsumerContext};

use super::base::{Outcome, Queue, native, outcome, text};

/// Sends a commit whose result reaches `commit_callback`, which rust-rdkafka's own never does.
pub fn commit<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    offsets: &TopicPartitionList,
) -> Outcome<()> {
    // SAFETY: the client, its queue and the list are live; the list is copied.
    unsafe {
        let events = Queue::own(rd::rd_kafka_queue_get_consumer(native(consumer)));
        outcome(rd::rd_kafka_commit_queue(
            native(consumer),
            offsets.ptr(),
            events.ptr(),
            None,
            ptr::null_mut(),
        ))
    }
}

/// Who the member was at one moment. The coordinator refuses a transaction's offsets if the group
/// has moved on since then.
pub struct Identity(NonNull<rd::rd_kafka_consumer_group_metadata_t>);

// SAFETY: it is a copy that nothing changes.
unsafe impl Send for Identity {}
// SAFETY: as above.
unsafe impl Sync for Identity {}

impl Identity {
    /// `None` once the client has closed.
    pub fn of<C: ConsumerContext>(consumer: &BaseConsumer<C>) -> Option<Self> {
        // SAFETY: the client is live, and the metadata is ours to free.
        NonNull::new(unsafe { rd::rd_kafka_consumer_group_metadata(native(consumer)) }).map(Self)
    }

    /// Empty while the coordinator has given none.
    pub fn member_id(&self) -> String {
        // SAFETY: the metadata is live, and owns the string.
        unsafe { text(rd::rd_kafka_consumer_group_metadata_member_id(self.ptr())) }
    }

    /// Under KIP-848 it is the member's epoch, which is above 0 while it is in its group.
    pub fn generation(&self) -> i32 {
        // SAFETY: the metadata is live.
        unsafe { rd::rd_kafka_consumer_group_metadata_generation_id(self.ptr()) }
    }

    pub(super) fn ptr(&self) -> *mut rd::rd_kafka_consumer_group_metadata_t {
        self.0.as_ptr()
    }
}

impl Drop for Identity {
    fn drop(&mut self) {
        // SAFETY: we own the metadata.
        unsafe { rd::rd_kafka_consumer_group_metadata_destroy(self.ptr()) }
    }
}
