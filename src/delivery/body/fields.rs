//! One record's key, value and headers as JSON, in the configured formats.

use std::io::Write;

use super::Codec;
use super::shape::{Header, Record as Shape};
use crate::config::Format;
use crate::json;
use crate::record::{Field, Frame, PartitionId, Parts, SchemaKey, SchemaName, Undecoded};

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

    /// The field as JSON. `None` if it is null, or does not fit its format.
    pub fn json(&mut self, parts: &Parts<'_>, field: Field, offset: i64) -> Option<Vec<u8>> {
        let mut out = Vec::new();
        let written = self.put_fitting(&mut out, (parts, parts.field(field)?), field, offset);
        written.ok().map(|_| out)
    }

    #[cfg_attr(not(feature = "schema"), expect(unused_variables, clippy::ptr_arg))]
    pub fn decode(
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

    /// Whether the field names a schema that the registry has yet to be asked for.
    pub fn lacks_schema(&self, parts: &Parts<'_>, field: Field) -> bool {
        Frame::of(parts, field).is_some_and(|Frame { name, .. }| {
            let topic = self.partition.topic.clone();
            !self.codec.has_schema(&SchemaKey { name, topic, field })
        })
    }

    /// Bytes that do not fit their format come as flagged base64, so no record fails a batch.
    #[inline(always)]
    fn put_field(&mut self, out: &mut Vec<u8>, parts: &Parts<'_>, field: Field, offset: i64) {
        let (bytes, encoding) = match field {
            Field::Key => (parts.key, Shape::key_encoding),
            Field::Value => (parts.value, Shape::value_encoding),
        };
        let Some(bytes) = bytes else {
            return out.extend_from_slice(b"null");
        };
        match self.put_fitting(out, (parts, bytes), field, offset) {
            Ok(None) => {}
            Ok(Some(schema)) => put_name(out, field, schema),
            Err(_) => put_flagged(out, bytes, encoding),
        }
    }

    #[inline(always)]
    fn put_fitting(
        &mut self,
        out: &mut Vec<u8>,
        (parts, bytes): (&Parts<'_>, &[u8]),
        field: Field,
        offset: i64,
    ) -> Result<Option<SchemaName>, Undecoded> {
        let written = match self.codec.format(field) {
            Format::Base64 => {
                json::put_base64(out, bytes);
                Ok(None)
            }
            Format::Text => json::put_text(out, bytes)
                .map(|()| None)
                .ok_or(Undecoded::NotText),
            // `null` always means Kafka's null.
            Format::Json if bytes.trim_ascii() == b"null" => Err(Undecoded::NotJson),
            Format::Json => json::put_embedded(out, bytes)
                .map(|()| None)
                .ok_or(Undecoded::NotJson),
            Format::Schema => self.decode(out, parts, field).map(Some),
        };
        written.inspect_err(|&reason| {
            let tally = &mut self.undecoded[reason as usize];
            *tally = Some((tally.map_or(0, |(count, ..)| count) + 1, offset, field));
        })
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
