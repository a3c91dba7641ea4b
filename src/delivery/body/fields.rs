//! One record's key, value and headers as JSON, in the configured formats.

use std::io::Write;

use super::Codec;
use super::shape::{Header, Record as Shape};
use crate::config::Format;
use crate::json;
use crate::record::{Field, PartitionId, Parts, SchemaName, Undecoded};

const BASE64: &[u8] = br#""base64""#;

/// Writes the records of one partition.
pub struct Fields<'a> {
    codec: &'a Codec,
    partition: &'a PartitionId,
    #[cfg(feature = "schema")]
    reader: Option<crate::schema::TopicReader<'a>>,
    /// By reason: how many, and the last one's offset and field.
    undecoded: [Option<(u64, i64, Field)>; Undecoded::ALL.len()],
}

impl<'a> Fields<'a> {
    pub fn new(codec: &'a Codec, partition: &'a PartitionId) -> Self {
        Self {
            codec,
            partition,
            #[cfg(feature = "schema")]
            reader: (codec.registry.as_ref()).map(|it| it.reader(partition.topic.clone())),
            undecoded: Default::default(),
        }
    }

    #[inline]
    pub fn put(&mut self, out: &mut Vec<u8>, parts: &Parts<'_>, offset: i64) {
        json::put_number(out, Shape::timestamp, parts.timestamp);
        out.extend_from_slice(Shape::key);
        self.put_field(out, parts, Field::Key, offset);
        out.extend_from_slice(Shape::value);
        self.put_field(out, parts, Field::Value, offset);
        out.extend_from_slice(Shape::headers);
        out.push(b'[');
        for header in parts.headers.clone() {
            out.push(b'{');
            out.extend_from_slice(&Header::name[1..]);
            put_header_part(out, Some(header.name), Header::name_encoding);
            out.extend_from_slice(Header::value);
            put_header_part(out, header.value, Header::encoding);
            out.extend_from_slice(b"},");
        }
        out.pop_if(|last| *last == b',');
        out.extend_from_slice(b"]},");
    }

    /// Bytes that do not fit their format come as flagged base64, so no record fails a batch.
    #[inline(always)]
    fn put_field(&mut self, out: &mut Vec<u8>, parts: &Parts<'_>, field: Field, offset: i64) {
        let (bytes, format, encoding) = match field {
            Field::Key => (parts.key, self.codec.key_format, Shape::key_encoding),
            Field::Value => (parts.value, self.codec.value_format, Shape::value_encoding),
        };
        let Some(bytes) = bytes else {
            return out.extend_from_slice(b"null");
        };
        let written = match format {
            Format::Base64 => return json::put_base64(out, bytes),
            Format::Text => json::put_text(out, bytes).ok_or(Undecoded::NotText),
            // `null` always means Kafka's null.
            Format::Json if bytes.trim_ascii() == b"null" => Err(Undecoded::NotJson),
            Format::Json => json::put_embedded(out, bytes).ok_or(Undecoded::NotJson),
            Format::Schema => (self.decode(out, parts, field)).map(|it| put_name(out, field, it)),
        };
        if let Err(reason) = written {
            put_flagged(out, bytes, encoding);
            let tally = &mut self.undecoded[reason as usize];
            *tally = Some((tally.map_or(0, |(count, ..)| count) + 1, offset, field));
        }
    }

    #[cfg_attr(not(feature = "schema"), expect(unused_variables, clippy::ptr_arg))]
    fn decode(
        &mut self,
        out: &mut Vec<u8>,
        parts: &Parts<'_>,
        field: Field,
    ) -> Result<SchemaName, Undecoded> {
        #[cfg(feature = "schema")]
        if let Some(reader) = &mut self.reader {
            return reader.decode(parts, field, out);
        }
        Err(Undecoded::NoSchema)
    }
}

impl Drop for Fields<'_> {
    fn drop(&mut self) {
        for (reason, tally) in Undecoded::ALL.into_iter().zip(self.undecoded) {
            let Some((count, offset, field)) = tally else {
                continue;
            };
            let (Codec { metrics, log, .. }, name) = (self.codec, reason.name());
            (metrics.records_undecoded_total.with_label_values(&[name])).inc_by(count);
            // Binary keys are common, and text is the default.
            if reason != Undecoded::NotText && log.allows_about(name) {
                let (partition, field) = (self.partition, field.name());
                tracing::warn!(%partition, offset, field, reason = name, "records do not fit their format, and arrive as base64");
            }
        }
    }
}

fn put_name(out: &mut Vec<u8>, field: Field, name: SchemaName) {
    let (id_member, guid_member) = match field {
        Field::Key => (Shape::key_schema_id, Shape::key_schema_guid),
        Field::Value => (Shape::value_schema_id, Shape::value_schema_guid),
    };
    match name {
        SchemaName::Id(id) => json::put_number(out, id_member, id),
        SchemaName::Guid(_) => {
            out.extend_from_slice(guid_member);
            let _ = write!(out, "\"{name}\"");
        }
    }
}

#[inline]
fn put_header_part(out: &mut Vec<u8>, part: Option<&[u8]>, encoding: &[u8]) {
    match part {
        Some(bytes) => {
            json::put_text(out, bytes).unwrap_or_else(|| put_flagged(out, bytes, encoding))
        }
        None => out.extend_from_slice(b"null"),
    }
}

fn put_flagged(out: &mut Vec<u8>, bytes: &[u8], encoding: &[u8]) {
    json::put_base64(out, bytes);
    out.extend_from_slice(encoding);
    out.extend_from_slice(BASE64);
}
