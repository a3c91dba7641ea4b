//! Handles and conversions that the other bindings share.

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::NonNull;

use rdkafka::bindings as rd;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::RDKafkaErrorCode;

pub type Outcome<T> = Result<T, RDKafkaErrorCode>;

/// A reference to one of librdkafka's queues.
pub struct Queue(NonNull<rd::rd_kafka_queue_t>);

// SAFETY: librdkafka's queues may be used from any thread.
unsafe impl Send for Queue {}

impl Queue {
    /// # Safety
    /// `queue` is a new reference, and its client outlives the result.
    pub unsafe fn own(queue: *mut rd::rd_kafka_queue_t) -> Self {
        Self(NonNull::new(queue).expect("the client has every queue that we ask for"))
    }

    #[inline]
    pub fn ptr(&self) -> *mut rd::rd_kafka_queue_t {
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
pub unsafe fn bytes<'a>(data: *const c_void, size: usize) -> Option<&'a [u8]> {
    // SAFETY: as the caller promises.
    (!data.is_null()).then(|| unsafe { std::slice::from_raw_parts(data.cast(), size) })
}

pub fn native<C: ConsumerContext>(consumer: &BaseConsumer<C>) -> *mut rd::rd_kafka_t {
    consumer.client().native_ptr()
}

#[inline]
pub fn outcome(code: rd::rd_kafka_resp_err_t) -> Outcome<()> {
    match code {
        rd::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR => Ok(()),
        error => Err(error.into()),
    }
}

pub fn last_error() -> RDKafkaErrorCode {
    // SAFETY: it reads a value of this thread.
    unsafe { rd::rd_kafka_last_error() }.into()
}

pub fn c_string(text: &str) -> CString {
    CString::new(text).expect("names and tokens have been checked for NUL")
}

/// An event that has been taken off a queue.
pub struct Event(NonNull<rd::rd_kafka_event_t>);

impl Event {
    pub fn poll(queue: &Queue, timeout_ms: i32) -> Option<Self> {
        // SAFETY: the queue is live, and the event is ours.
        NonNull::new(unsafe { rd::rd_kafka_queue_poll(queue.ptr(), timeout_ms) }).map(Self)
    }

    pub fn ptr(&self) -> *mut rd::rd_kafka_event_t {
        self.0.as_ptr()
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: we own the event.
        unsafe { rd::rd_kafka_event_destroy(self.ptr()) }
    }
}

/// # Safety
/// `string` is null or a live C string.
pub unsafe fn text(string: *const c_char) -> String {
    // SAFETY: as the caller promises.
    let string = (!string.is_null()).then(|| unsafe { CStr::from_ptr(string) });
    string.unwrap_or_default().to_string_lossy().into_owned()
}

/// librdkafka writes -1 for none.
#[inline]
pub fn epoch(raw: i32) -> Option<i32> {
    (raw >= 0).then_some(raw)
}
