//! A Kafka record's bytes, and its place: a partition and a position in its log.

mod frame;

use std::fmt;
use std::sync::Arc;

pub use self::frame::{Field, Frame, SchemaKey, SchemaName, Undecoded};

/// A topic and a partition number.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartitionId {
    pub topic: Arc<str>,
    pub number: i32,
}

impl PartitionId {
    pub fn new(topic: &str, number: i32) -> Self {
        Self {
            topic: topic.into(),
            number,
        }
    }
}

impl fmt::Display for PartitionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.topic, self.number)
    }
}

/// An offset, and a leader epoch at which the log is known to have reached it. A later leader may
/// lack the end of that log and give its offsets to other records, which only the epoch shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub offset: i64,
    pub leader_epoch: Option<i32>,
}

impl Position {
    /// With no epoch, so that it is taken on trust.
    pub fn at(offset: i64) -> Self {
        Self {
            offset,
            leader_epoch: None,
        }
    }
}

/// What librdkafka keeps for each queued record.
pub const OUTGOING_OVERHEAD_BYTES: usize = 256;

/// A record to write.
#[derive(Clone)]
pub struct Outgoing {
    pub topic: Arc<str>,
    pub partition: Option<i32>,
    /// A timestamp of 0 means now.
    pub record: Record,
}

impl Outgoing {
    /// What it takes of memory on its way.
    pub fn cost(&self) -> usize {
        self.record.size() + OUTGOING_OVERHEAD_BYTES
    }
}

/// The partition and offset at which a record was written.
pub type Place = (i32, i64);

/// One header. Kafka allows any bytes in the name, and a null value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header<'a> {
    pub name: &'a [u8],
    pub value: Option<&'a [u8]>,
}

/// A timestamp, key, value and headers in one exact-size allocation, so that a stuck record pins
/// only itself and lending it is a reference count.
///
/// Layout: the timestamp, then key, value, and each header's name and value, each behind its length.
#[derive(Clone)]
pub struct Record(Arc<[u8]>);

const NULL_LENGTH: u32 = u32::MAX;

impl Record {
    /// Packs a record, using `scratch` so that the only allocation is the record's own.
    pub fn pack<'a>(
        scratch: &mut Vec<u8>,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl IntoIterator<Item = Header<'a>>,
    ) -> Self {
        scratch.clear();
        scratch.extend_from_slice(&timestamp.to_ne_bytes());
        put_field(scratch, key);
        put_field(scratch, value);
        for header in headers {
            put_field(scratch, Some(header.name));
            put_field(scratch, header.value);
        }
        Self(Arc::from(scratch.as_slice()))
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// Brings the record's first bytes, and the reference count before them, into the cache.
    #[inline]
    pub fn touch(&self) -> usize {
        Arc::strong_count(&self.0) + usize::from(self.0[self.0.len().min(128) - 1])
    }

    #[inline]
    pub fn parts(&self) -> Parts<'_> {
        let (timestamp, mut rest) = self.0.split_first_chunk().expect("packed with a timestamp");
        Parts {
            timestamp: i64::from_ne_bytes(*timestamp),
            key: take_field(&mut rest),
            value: take_field(&mut rest),
            headers: Headers(rest),
        }
    }
}

/// A view of a [`Record`].
pub struct Parts<'a> {
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
}

impl<'a> Parts<'a> {
    /// The value of the last header of that name, unless that is null.
    #[inline]
    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        let named = self.headers.clone().filter(|it| it.name == name.as_bytes());
        named.last()?.value
    }

    pub fn field(&self, field: Field) -> Option<&'a [u8]> {
        match field {
            Field::Key => self.key,
            Field::Value => self.value,
        }
    }
}

/// A record's headers, in order.
#[derive(Clone)]
pub struct Headers<'a>(&'a [u8]);

impl<'a> Iterator for Headers<'a> {
    type Item = Header<'a>;

    #[inline]
    fn next(&mut self) -> Option<Header<'a>> {
        if self.0.is_empty() {
            return None;
        }
        Some(Header {
            name: take_field(&mut self.0)?,
            value: take_field(&mut self.0),
        })
    }
}

#[inline]
fn put_field(packed: &mut Vec<u8>, field: Option<&[u8]>) {
    // Kafka's own lengths are 31 bits.
    let length = field.map_or(NULL_LENGTH, |bytes| bytes.len() as u32);
    packed.extend_from_slice(&length.to_ne_bytes());
    packed.extend_from_slice(field.unwrap_or_default());
}

#[inline]
fn take_field<'a>(packed: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, rest) = packed.split_first_chunk().expect("packed with a length");
    *packed = rest;
    match u32::from_ne_bytes(*length) {
        NULL_LENGTH => None,
        length => packed.split_off(..length as usize),
    }
}
