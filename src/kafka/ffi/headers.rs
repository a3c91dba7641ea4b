//! Headers whose names may be any bytes. rust-rdkafka takes them for text.

use std::ffi::{c_char, c_void};
use std::ptr;

use rdkafka::bindings as rd;
use rdkafka::message::OwnedHeaders;

use super::base::bytes;
use crate::record::Header;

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
pub(super) unsafe fn header<'a>(
    headers: *const rd::rd_kafka_headers_t,
    index: usize,
) -> Header<'a> {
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

pub fn add_header(headers: OwnedHeaders, header: Header<'_>) -> OwnedHeaders {
    let list = ptr::from_ref(headers.as_borrowed()).cast_mut().cast();
    let (value, size) = (header.value).map_or((ptr::null(), 0), |it| (it.as_ptr(), it.len()));
    let (name, name_size) = (header.name.as_ptr().cast(), header.name.len() as isize);
    // SAFETY: the borrowed form is an empty type at the address of librdkafka's list, which is
    // ours alone. The name and value are copied.
    unsafe { rd::rd_kafka_header_add(list, name, name_size, value.cast(), size as isize) };
    headers
}
