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

/// The id that the coordinator gave this member; empty while it has none.
pub fn member_id<C: ConsumerContext>(consumer: &BaseConsumer<C>) -> String {
    // SAFETY: the client is live, and the string is ours to free.
    unsafe {
        let Some(id) = NonNull::new(rd::rd_kafka_memberid(native(consumer))) else {
            return String::new();
        };
        let copy = text(id.as_ptr());
        rd::rd_kafka_mem_free(native(consumer), id.as_ptr().cast());
        copy
    }
}

/// Above 0 while a KIP-848 member is in its group.
pub fn member_epoch<C: ConsumerContext>(consumer: &BaseConsumer<C>) -> i32 {
    // SAFETY: the client is live, and the metadata is ours to free.
    unsafe {
        let metadata = NonNull::new(rd::rd_kafka_consumer_group_metadata(native(consumer)));
        metadata.map_or(0, |metadata| {
            let epoch = rd::rd_kafka_consumer_group_metadata_generation_id(metadata.as_ptr());
            rd::rd_kafka_consumer_group_metadata_destroy(metadata.as_ptr());
            epoch
        })
    }
}
