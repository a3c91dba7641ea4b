//! Every `unsafe` call: the parts of librdkafka that rust-rdkafka does not wrap.

#![expect(unsafe_code)]

pub mod admin;
pub mod oauth;

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use rdkafka::TopicPartitionList;
use rdkafka::bindings as rd;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::message::OwnedHeaders;

use crate::engine::Fetched;
use crate::record::{Header, PartitionId, Record};

type Outcome<T> = Result<T, RDKafkaErrorCode>;
type Wake = Box<dyn Fn() + Send + Sync>;

/// The one queue that every partition's records go to, apart from the group's events. Leaving it
/// unread stops fetching, discards nothing, and does not cost membership.
pub struct DataQueue<C: ConsumerContext> {
    // Fields drop in order: the queue before its callback and its client.
    queue: Queue,
    _wake: Box<Wake>,
    consumer: Arc<BaseConsumer<C>>,
}

impl<C: ConsumerContext> DataQueue<C> {
    /// `wake` runs under the queue's lock when it stops being empty, and must not call librdkafka.
    pub fn new(consumer: Arc<BaseConsumer<C>>, wake: Wake) -> Self {
        unsafe extern "C" fn call(_: *mut rd::rd_kafka_t, wake: *mut c_void) {
            // SAFETY: this is the box below, which outlives the callback's registration.
            unsafe { (*wake.cast::<Wake>())() }
        }
        let wake = Box::new(wake);
        // SAFETY: the client is live, and the queue is dropped before it.
        let queue = unsafe {
            let queue = Queue::own(rd::rd_kafka_queue_new(native(&consumer)));
            rd::rd_kafka_queue_cb_event_enable(
                queue.ptr(),
                Some(call),
                ptr::from_ref(&*wake).cast_mut().cast(),
            );
            queue
        };
        Self {
            queue,
            _wake: wake,
            consumer,
        }
    }

    /// Sends a partition's records here. Needed before every assign: an unassign undoes it.
    pub fn collect(&self, id: &PartitionId) {
        let topic = c_string(&id.topic);
        // SAFETY: the client and both queues are live. Forwarding outlasts the handle.
        unsafe {
            let source = Queue::own(rd::rd_kafka_queue_get_partition(
                native(&self.consumer),
                topic.as_ptr(),
                id.number,
            ));
            rd::rd_kafka_queue_forward(source.ptr(), self.queue.ptr());
        }
    }

    pub fn len(&self) -> usize {
        // SAFETY: the queue is live.
        unsafe { rd::rd_kafka_queue_length(self.queue.ptr()) }
    }

    /// One at a time: librdkafka's batch call can skip records after an offset reset.
    #[inline]
    pub fn pop(&self) -> Option<Message<'_>> {
        // SAFETY: the queue is live, and the message borrows it.
        NonNull::new(unsafe { rd::rd_kafka_consume_queue(self.queue.ptr(), 0) })
            .map(|raw| Message(raw, PhantomData))
    }
}

impl<C: ConsumerContext> Drop for DataQueue<C> {
    fn drop(&mut self) {
        // SAFETY: the queue is live. Partitions may keep it so after us, but not call back.
        unsafe { rd::rd_kafka_queue_cb_event_enable(self.queue.ptr(), None, ptr::null_mut()) }
    }
}

/// A record, a partition's end, or a fetch error.
pub struct Message<'a>(NonNull<rd::rd_kafka_message_t>, PhantomData<&'a ()>);

impl Message<'_> {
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
        let name = unsafe { CStr::from_ptr(rd::rd_kafka_topic_name(topic.as_ptr())) };
        Some(PartitionId::new(
            &name.to_string_lossy(),
            self.raw().partition,
        ))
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
            Fetched {
                offset: raw.offset,
                leader_epoch: rd::rd_kafka_message_leader_epoch(raw),
                record,
            }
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

/// librdkafka's `rd_kafka_header_t`, which stands just before the name that it hands out.
#[repr(C)]
struct NativeHeader {
    serialized_size: usize,
    value_size: usize,
    name_size: usize,
    value: *const c_void,
}

/// # Safety
/// `headers` is live for `'a` and has more than `index` entries.
unsafe fn header<'a>(headers: *const rd::rd_kafka_headers_t, index: usize) -> Header<'a> {
    let (mut name, mut value, mut size) = (ptr::null::<c_char>(), ptr::null(), 0);
    // SAFETY: as the caller promises. The API gives a name no length, so a NUL would cut it short.
    // The struct has the length; the assertion guards the layout of the bundled librdkafka.
    unsafe {
        rd::rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut size);
        let native = &*name.cast::<NativeHeader>().sub(1);
        assert!(
            native.value == value && native.value_size == size,
            "librdkafka's header layout has changed"
        );
        Header {
            name: std::slice::from_raw_parts(name.cast(), native.name_size),
            value: bytes(value, size),
        }
    }
}

/// Adds a header whose name may be any bytes.
pub fn add_header(headers: OwnedHeaders, header: Header<'_>) -> OwnedHeaders {
    // SAFETY: `insert` only hands the name's pointer and length to C, and never reads it as text.
    let key = unsafe { std::str::from_utf8_unchecked(header.name) };
    headers.insert(rdkafka::message::Header {
        key,
        value: header.value,
    })
}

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

/// The metadata of each element. rust-rdkafka panics on any that is not UTF-8.
pub fn commit_metadata(list: &TopicPartitionList) -> Vec<&[u8]> {
    // SAFETY: the list is live, and owns `count` elements and their metadata.
    let at = |index| unsafe {
        let element = &*(*list.ptr()).elems.add(index);
        bytes(element.metadata, element.metadata_size).unwrap_or_default()
    };
    (0..list.count()).map(at).collect()
}

/// The id that the coordinator gave this member; empty while it has none.
pub fn member_id<C: ConsumerContext>(consumer: &BaseConsumer<C>) -> String {
    // SAFETY: the client is live, and the string is ours to free.
    unsafe {
        let Some(id) = NonNull::new(rd::rd_kafka_memberid(native(consumer))) else {
            return String::new();
        };
        let text = CStr::from_ptr(id.as_ptr()).to_string_lossy().into_owned();
        rd::rd_kafka_mem_free(native(consumer), id.as_ptr().cast());
        text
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

/// The high watermark in the last fetch.
pub fn cached_end<C: ConsumerContext>(consumer: &BaseConsumer<C>, id: &PartitionId) -> Option<i64> {
    let (topic, mut low, mut high) = (c_string(&id.topic), -1, -1);
    // SAFETY: the client is live, and the pointers are to locals.
    unsafe {
        rd::rd_kafka_get_watermark_offsets(
            native(consumer),
            topic.as_ptr(),
            id.number,
            &mut low,
            &mut high,
        )
    };
    (high >= 0).then_some(high)
}

/// Ends the process without running C's exit handlers. librdkafka's threads outlive a close that
/// timed out, and can crash on what those handlers free.
pub fn exit_at_once(code: u8) -> ! {
    unsafe extern "C" {
        safe fn _exit(code: c_int) -> !;
    }
    _exit(code.into())
}

/// A reference to one of librdkafka's queues.
struct Queue(NonNull<rd::rd_kafka_queue_t>);

// SAFETY: librdkafka's queues may be used from any thread.
unsafe impl Send for Queue {}

impl Queue {
    /// # Safety
    /// `queue` is a new reference, and its client outlives the result.
    unsafe fn own(queue: *mut rd::rd_kafka_queue_t) -> Self {
        Self(NonNull::new(queue).expect("a group consumer has every queue that we ask for"))
    }

    #[inline]
    fn ptr(&self) -> *mut rd::rd_kafka_queue_t {
        self.0.as_ptr()
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: we own this reference.
        unsafe { rd::rd_kafka_queue_destroy(self.ptr()) }
    }
}

/// # Safety
/// `data` is null, or points to `size` bytes that are live for `'a`.
#[inline]
unsafe fn bytes<'a>(data: *const c_void, size: usize) -> Option<&'a [u8]> {
    // SAFETY: as the caller promises.
    (!data.is_null()).then(|| unsafe { std::slice::from_raw_parts(data.cast(), size) })
}

fn native<C: ConsumerContext>(consumer: &BaseConsumer<C>) -> *mut rd::rd_kafka_t {
    consumer.client().native_ptr()
}

#[inline]
fn outcome(code: rd::rd_kafka_resp_err_t) -> Outcome<()> {
    match code {
        rd::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR => Ok(()),
        error => Err(error.into()),
    }
}

fn c_string(text: &str) -> CString {
    CString::new(text).expect("names and tokens have been checked for NUL")
}
