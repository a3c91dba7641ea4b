//! Headers with any bytes for a name. Kafka allows them, and rust-rdkafka's safe calls do not.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::{ptr, slice};

use rdkafka::bindings::{rd_kafka_header_add, rd_kafka_header_get_all, rd_kafka_message_headers};
use rdkafka::message::{BorrowedMessage, OwnedHeaders};
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as FOUND;

pub type Header = (Vec<u8>, Option<Vec<u8>>);

pub fn owned(headers: &[Header]) -> OwnedHeaders {
    headers
        .iter()
        .fold(OwnedHeaders::new(), |all, (name, value)| {
            let list = ptr::from_ref(all.as_borrowed()).cast_mut().cast();
            let (value, size) =
                (value.as_ref()).map_or((ptr::null(), 0), |it| (it.as_ptr(), it.len()));
            // SAFETY: the borrowed form stands at the address of librdkafka's list, which copies both.
            unsafe {
                rd_kafka_header_add(
                    list,
                    name.as_ptr().cast(),
                    name.len() as _,
                    value.cast(),
                    size as _,
                )
            };
            all
        })
}

pub fn of(message: &BorrowedMessage<'_>) -> Vec<Header> {
    let mut all = Vec::new();
    let mut list = ptr::null_mut();
    let (mut name, mut value, mut size) = (ptr::null(), ptr::null(), 0);
    // SAFETY: the message owns the list and all that it points to, which is copied here.
    unsafe {
        if rd_kafka_message_headers(message.ptr(), &mut list) != FOUND {
            return all;
        }
        while rd_kafka_header_get_all(list, all.len(), &mut name, &mut value, &mut size) == FOUND {
            let value =
                (!value.is_null()).then(|| slice::from_raw_parts(value.cast(), size).to_vec());
            all.push((CStr::from_ptr(name).to_bytes().to_vec(), value));
        }
    }
    all
}
