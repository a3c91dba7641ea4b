//! Handing OAUTHBEARER tokens to a client.

use std::ffi::CString;
use std::time::{SystemTime, UNIX_EPOCH};

use rdkafka::ClientContext;
use rdkafka::bindings as rd;
use rdkafka::client::Client;

use super::base::c_string;

/// Without effect if the token has expired, or the client does not use OAUTHBEARER.
pub fn set_token<C: ClientContext>(
    client: &Client<C>,
    token: &str,
    expires_at: SystemTime,
    extensions: &[(String, String)],
) {
    let expiry = expires_at.duration_since(UNIX_EPOCH).unwrap_or_default();
    let texts = extensions.iter().flat_map(|(name, value)| [name, value]);
    let texts: Vec<CString> = texts.map(|text| c_string(text)).collect();
    let mut pointers: Vec<_> = texts.iter().map(|text| text.as_ptr()).collect();
    // SAFETY: the client is live, and copies the strings.
    unsafe {
        rd::rd_kafka_oauthbearer_set_token(
            client.native_ptr(),
            c_string(token).as_ptr(),
            expiry.as_millis() as i64,
            // Only for librdkafka's messages. The broker reads the principal from the token.
            c"pillion".as_ptr(),
            pointers.as_mut_ptr(),
            pointers.len(),
            [0; 256].as_mut_ptr(),
            256,
        )
    };
}

/// Raises an error event on the client, unless the cause is the same as the last.
pub fn set_failure<C: ClientContext>(client: &Client<C>, cause: &str) {
    let cause = c_string(&cause.replace('\0', ""));
    // SAFETY: the client is live, and copies the string.
    unsafe { rd::rd_kafka_oauthbearer_set_token_failure(client.native_ptr(), cause.as_ptr()) };
}
