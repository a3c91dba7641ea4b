//! Every `unsafe` call: the parts of librdkafka that rust-rdkafka does not wrap.

#![expect(unsafe_code)]

pub mod admin;
mod base;
pub mod fetcher;
pub mod group;
pub mod headers;
pub mod list;
pub mod message;
pub mod oauth;
pub mod topic;
pub mod transaction;

use std::ffi::c_int;

/// Ends the process without running C's exit handlers. librdkafka's threads outlive a close that
/// timed out, and can crash on what those handlers free.
pub fn exit_at_once(code: u8) -> ! {
    unsafe extern "C" {
        safe fn _exit(code: c_int) -> !;
    }
    _exit(code.into())
}
