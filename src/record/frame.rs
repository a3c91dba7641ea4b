//! How Confluent's serializers say which schema a key or value has.

use std::fmt;
use std::sync::Arc;

use super::Parts;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Field {
    Key,
    Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SchemaName {
    Id(u32),
    Guid([u8; 16]),
}

/// A registry may give one id to a different schema in each of its contexts. The subject, which
/// comes from the topic and the field, tells them apart.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SchemaKey {
    pub name: SchemaName,
    pub topic: Arc<str>,
    pub field: Field,
}

#[derive(Debug, PartialEq)]
pub struct Frame<'a> {
    pub name: SchemaName,
    /// What follows the name in a header. Without one, Protobuf's indexes begin the payload.
    pub indexes: Option<&'a [u8]>,
    pub payload: &'a [u8],
}

/// Why a key or value is delivered as base64 in place of its format.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Undecoded {
    NotText,
    NotJson,
    Unframed,
    NoSchema,
    Mismatch,
    /// Serializers disagree on which Protobuf message its indexes name.
    Ambiguous,
}

impl Undecoded {
    pub const ALL: [Self; 6] = [
        Self::NotText,
        Self::NotJson,
        Self::Unframed,
        Self::NoSchema,
        Self::Mismatch,
        Self::Ambiguous,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::NotText => "not_text",
            Self::NotJson => "not_json",
            Self::Unframed => "unframed",
            Self::NoSchema => "no_schema",
            Self::Mismatch => "mismatch",
            Self::Ambiguous => "ambiguous",
        }
    }
}

impl Field {
    pub fn name(self) -> &'static str {
        match self {
            Self::Key => "key",
            Self::Value => "value",
        }
    }

    #[inline]
    pub fn schema_header(self) -> &'static str {
        match self {
            Self::Key => "__key_schema_id",
            Self::Value => "__value_schema_id",
        }
    }
}

impl<'a> Frame<'a> {
    /// The last schema header counts. Only without one is the field read as having a prefix.
    #[inline]
    pub fn of(parts: &Parts<'a>, field: Field) -> Option<Self> {
        let bytes = parts.field(field)?;
        let (name, indexes, payload) = match parts.header(field.schema_header()) {
            Some([1, rest @ ..]) => {
                let (guid, indexes) = rest.split_first_chunk()?;
                (SchemaName::Guid(*guid), Some(indexes), bytes)
            }
            Some(header) => take_id(header).map(|(id, rest)| (id, Some(rest), bytes))?,
            None => take_id(bytes).map(|(id, rest)| (id, None, rest))?,
        };
        Some(Self {
            name,
            indexes,
            payload,
        })
    }
}

#[inline]
fn take_id(bytes: &[u8]) -> Option<(SchemaName, &[u8])> {
    let (id, rest) = bytes.strip_prefix(&[0])?.split_first_chunk()?;
    // Ids are signed 32-bit numbers. To a larger one the registry answers with a plain 404,
    // which would look like an outage and hold the record back for ever.
    Some((
        SchemaName::Id(i32::from_be_bytes(*id).try_into().ok()?),
        rest,
    ))
}

impl fmt::Display for SchemaName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => id.fmt(f),
            Self::Guid(bytes) => bytes.iter().enumerate().try_for_each(|(index, byte)| {
                let hyphen = if matches!(index, 4 | 6 | 8 | 10) {
                    "-"
                } else {
                    ""
                };
                write!(f, "{hyphen}{byte:02x}")
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Header, Record};

    fn read(value: &[u8], headers: &[&[u8]]) -> Option<(String, Option<Vec<u8>>, Vec<u8>)> {
        let headers = headers.iter().map(|&value| Header {
            name: b"__value_schema_id",
            value: Some(value),
        });
        let record = Record::pack(&mut Vec::new(), 0, Some(b"k"), Some(value), headers);
        assert_eq!(Frame::of(&record.parts(), Field::Key), None);
        let frame = Frame::of(&record.parts(), Field::Value)?;
        Some((
            frame.name.to_string(),
            frame.indexes.map(Vec::from),
            frame.payload.into(),
        ))
    }

    #[test]
    fn a_prefix_is_a_zero_and_an_id_that_a_registry_could_have_given() {
        let framed = read(b"\0\0\0\x01\x02rest", &[]);
        assert_eq!(framed, Some(("258".into(), None, b"rest".into())));
        for field in [&b""[..], b"\0\0\0\0", b"\x01\0\0\0\x01", b"\0\x80\0\0\0"] {
            assert_eq!(read(field, &[]), None, "{field:?}");
        }
    }

    #[test]
    fn the_last_header_names_the_schema_and_a_broken_one_names_none() {
        let (value, id) = (b"\0\0\0\0\x02rest", b"\0\0\0\0\x07");
        let guid = [&[1][..], &Vec::from_iter(0..16), &[2, 4]].concat();
        let name = "00010203-0405-0607-0809-0a0b0c0d0e0f".to_owned();
        assert_eq!(
            read(value, &[id, &guid]),
            Some((name, Some(vec![2, 4]), value.into()))
        );
        assert_eq!(
            read(value, &[&guid, id]),
            Some(("7".into(), Some(vec![]), value.into()))
        );
        assert_eq!(read(value, &[&guid[..9]]), None);
    }
}
