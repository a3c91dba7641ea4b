//! A transactional producer's calls. rust-rdkafka's own commit can sleep for 100 ms first.

use std::fmt;
use std::time::Duration;

use rdkafka::bindings as rd;
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{ClientContext, TopicPartitionList};

use super::base::text;
use super::group::Identity;

pub enum Call<'a> {
    /// Fences earlier producers of this id, and ends any transaction that they left open.
    Init,
    Begin,
    SendOffsets(&'a TopicPartitionList, &'a Identity),
    Commit,
    Abort,
}

pub struct Error {
    pub code: RDKafkaErrorCode,
    pub detail: String,
    /// The same call again goes on from where this one stopped.
    pub is_retriable: bool,
}

pub fn call<C: ClientContext>(
    client: &Client<C>,
    call: Call<'_>,
    timeout: Duration,
) -> Result<(), Error> {
    let (client, millis) = (client.native_ptr(), timeout.as_millis() as i32);
    // SAFETY: the client and the arguments are live and are copied, and the error is ours to free.
    unsafe {
        let error = match call {
            Call::Init => rd::rd_kafka_init_transactions(client, millis),
            Call::Begin => rd::rd_kafka_begin_transaction(client),
            Call::SendOffsets(offsets, member) => rd::rd_kafka_send_offsets_to_transaction(
                client,
                offsets.ptr(),
                member.ptr(),
                millis,
            ),
            Call::Commit => rd::rd_kafka_commit_transaction(client, millis),
            Call::Abort => rd::rd_kafka_abort_transaction(client, millis),
        };
        if error.is_null() {
            return Ok(());
        }
        let copy = Error {
            code: rd::rd_kafka_error_code(error).into(),
            detail: text(rd::rd_kafka_error_string(error)),
            is_retriable: rd::rd_kafka_error_is_retriable(error) != 0,
        };
        rd::rd_kafka_error_destroy(error);
        Err(copy)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.code {
            RDKafkaErrorCode::TransactionalIdAuthorizationFailed => {
                "the ACLs deny this client; grant it Write on the transactional ids that begin with the group's name"
            }
            _ => &self.detail,
        })
    }
}
