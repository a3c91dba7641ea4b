//! What comes off a fetcher's queue.

use std::marker::PhantomData;
use std::ptr::{self, NonNull};

use rdkafka::bindings as rd;

use super::base::{Outcome, Queue, bytes, epoch, outcome, text};
use super::headers::header;
use crate::engine::Fetched;
use crate::record::{PartitionId, Position, Record};

/// A record, a partition's end, or a fetch error.
pub struct Message<'a>(NonNull<rd::rd_kafka_message_t>, PhantomData<&'a ()>);

impl<'a> Message<'a> {
    /// One at a time: librdkafka's batch call can skip records after an offset reset.
    #[inline]
    pub(super) fn pop(queue: &'a Queue) -> Option<Self> {
        // SAFETY: the queue is live, and the message borrows it.
        NonNull::new(unsafe { rd::rd_kafka_consume_queue(queue.ptr(), 0) })
            .map(|raw| Self(raw, PhantomData))
    }

    #[inline]
    fn raw(&self) -> &rd::rd_kafka_message_t {
        // SAFETY: we own the message until it is dropped.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub fn error(&self) -> Outcome<()> {
        outcome(self.raw().err)
    }

    /// An error's explanation.
    pub fn error_text(&self) -> String {
        // SAFETY: the payload lives as long as the message.
        String::from_utf8_lossy(
            unsafe { bytes(self.raw().payload, self.raw().len) }.unwrap_or_default(),
        )
        .into_owned()
    }

    #[inline]
    pub fn offset(&self) -> i64 {
        self.raw().offset
    }

    /// Equal for messages of one partition, and cheaper than its name.
    #[inline]
    pub fn source(&self) -> (usize, i32) {
        (self.raw().rkt as usize, self.raw().partition)
    }

    pub fn partition(&self) -> Option<PartitionId> {
        let topic = NonNull::new(self.raw().rkt)?;
        // SAFETY: the message holds a reference to its topic, which owns the name.
        let name = unsafe { text(rd::rd_kafka_topic_name(topic.as_ptr())) };
        Some(PartitionId::new(&name, self.raw().partition))
    }

    /// Copies the record, so that it does not pin the whole fetch that it came in.
    #[inline]
    pub fn copy(&self, scratch: &mut Vec<u8>) -> Fetched {
        let raw = self.raw();
        let mut headers = ptr::null_mut();
        // SAFETY: the message is live, and owns its key, payload and headers.
        unsafe {
            rd::rd_kafka_message_headers(raw, &mut headers);
            let count = if headers.is_null() {
                0
            } else {
                rd::rd_kafka_header_cnt(headers)
            };
            let record = Record::pack(
                scratch,
                rd::rd_kafka_message_timestamp(raw, ptr::null_mut()),
                bytes(raw.key, raw.key_len),
                bytes(raw.payload, raw.len),
                (0..count).map(|index| header(headers, index)),
            );
            let position = Position {
                offset: raw.offset,
                leader_epoch: epoch(rd::rd_kafka_message_leader_epoch(raw)),
            };
            Fetched::new(position, record)
        }
    }
}

impl Drop for Message<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: we own the message, and nothing borrows it any more.
        unsafe { rd::rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}
