//! A client's handle on a topic.

use std::ptr::{self, NonNull};

use rdkafka::ClientContext;
use rdkafka::bindings as rd;
use rdkafka::client::Client;

use super::base::{Outcome, c_string, last_error};

/// It must be dropped before its client.
pub struct Topic(NonNull<rd::rd_kafka_topic_t>);

// SAFETY: librdkafka's topic handles may be used from any thread.
unsafe impl Send for Topic {}

impl Topic {
    /// While it lives, the topic has these settings over the client's, unless it was in use already.
    pub fn open<C: ClientContext>(
        client: &Client<C>,
        name: &str,
        settings: &[(&str, &str)],
    ) -> Outcome<Self> {
        let client = client.native_ptr();
        // SAFETY: the client is live, and takes the settings over.
        unsafe {
            let own = match settings {
                [] => ptr::null_mut(),
                _ => rd::rd_kafka_default_topic_conf_dup(client),
            };
            for (key, value) in settings {
                let (key, value) = (c_string(key), c_string(value));
                rd::rd_kafka_topic_conf_set(
                    own,
                    key.as_ptr(),
                    value.as_ptr(),
                    [0; 256].as_mut_ptr(),
                    256,
                );
            }
            let topic = rd::rd_kafka_topic_new(client, c_string(name).as_ptr(), own);
            NonNull::new(topic).map(Self).ok_or_else(last_error)
        }
    }

    pub(super) fn ptr(&self) -> *mut rd::rd_kafka_topic_t {
        self.0.as_ptr()
    }
}

impl Drop for Topic {
    fn drop(&mut self) {
        // SAFETY: we own this reference.
        unsafe { rd::rd_kafka_topic_destroy(self.ptr()) }
    }
}
