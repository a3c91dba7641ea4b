//! Records to JSON and back, in the configured formats.

mod json;
#[cfg(feature = "schema")]
pub mod schema;

use std::borrow::Cow;
use std::io::Write;
use std::time::Duration;

use base64::Engine as _;
use serde_json::value::RawValue;

use crate::config::{Config, Format};
use crate::engine::{Batch, SchemasOf};
use crate::record::{Headers, Record};

/// Room for a record's field names, receipt and numbers.
const RECORD_ENVELOPE_BYTES: usize = 208;
/// How far a piece of a body may outgrow its estimate before it ends. `max_bytes` counts
/// the producer's bytes, and a schema can turn each of those into hundreds.
pub const PIECE_GROWTH_BYTES: usize = 16 << 20;
const NOT_BASE64: &str = "must be a string of padded, standard base64";

pub struct Codec {
    pub key_format: Format,
    pub value_format: Format,
    #[cfg(feature = "schema")]
    registry: Option<schema::Registry>,
}

/// The members that go beside a field.
struct Beside {
    base64: &'static [u8],
    #[cfg_attr(not(feature = "schema"), expect(dead_code))]
    schema_id: &'static [u8],
}

const KEY: Beside = Beside {
    base64: br#","key_encoding":"base64""#,
    schema_id: br#","key_schema_id":"#,
};
const VALUE: Beside = Beside {
    base64: br#","value_encoding":"base64""#,
    schema_id: br#","value_schema_id":"#,
};
const HEADER_NAME: Beside = Beside {
    base64: br#","name_encoding":"base64""#,
    schema_id: b"",
};
const HEADER_VALUE: Beside = Beside {
    base64: br#","encoding":"base64""#,
    schema_id: b"",
};

impl Codec {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let (key_format, value_format) = (config.delivery.key_format, config.delivery.value_format);
        Ok(Self {
            key_format,
            value_format,
            #[cfg(feature = "schema")]
            registry: ([key_format, value_format].contains(&Format::Schema))
                .then(|| schema::Registry::new(&config.schema_registry))
                .transpose()?,
        })
    }

    pub fn uses_schemas(&self) -> bool {
        [self.key_format, self.value_format].contains(&Format::Schema)
    }

    /// The error is the registry's outage.
    #[cfg_attr(not(feature = "schema"), expect(unused_variables))]
    pub async fn fetch_schema(&self, id: u32) -> Result<(), String> {
        #[cfg(feature = "schema")]
        if let Some(registry) = &self.registry {
            return registry.load(id).await.map_err(|outage| outage.to_string());
        }
        Ok(())
    }

    #[cfg_attr(not(feature = "schema"), expect(unused_variables))]
    pub fn has_schema(&self, id: u32) -> bool {
        #[cfg(feature = "schema")]
        if let Some(registry) = &self.registry {
            return registry.has(id);
        }
        true
    }

    /// About what so many records take of a body beyond their fields.
    pub fn envelope_bytes(records: usize) -> usize {
        records * RECORD_ENVELOPE_BYTES
    }

    /// The first piece of a reply or a push, and how many of the batch's records it has: at least
    /// one. `refused` is that member's JSON, if the receive carried acks.
    pub fn encode(
        &self,
        batch: Option<&Batch>,
        lease: Duration,
        refused: Option<&str>,
    ) -> (Vec<u8>, usize) {
        let mut out = Vec::with_capacity(batch.map_or(0, capacity_for) + RECORD_ENVELOPE_BYTES);
        let receipt = batch.map(|batch| format!("\"{}", batch.receipt));
        let (open, close) = receipt
            .as_ref()
            .map_or(("null", ""), |receipt| (receipt, "\""));
        let _ = write!(
            out,
            r#"{{"receipt":{open}{close},"lease_ms":{}"#,
            lease.as_millis()
        );
        if let Some(refused) = refused {
            let _ = write!(out, r#","refused":{refused}"#);
        }
        out.extend_from_slice(br#","records":["#);
        let done = match batch {
            Some(batch) => self.put_records(&mut out, batch, 0),
            None => {
                out.extend_from_slice(b"]}");
                0
            }
        };
        (out, done)
    }

    /// The next piece, after `done` records, and how many are then done.
    pub fn encode_from(&self, batch: &Batch, done: usize) -> (Vec<u8>, usize) {
        let mut out = Vec::new();
        let done = self.put_records(&mut out, batch, done);
        (out, done)
    }

    fn put_records(&self, out: &mut Vec<u8>, batch: &Batch, done: usize) -> usize {
        let full = out.capacity() + PIECE_GROWTH_BYTES;
        // A record's receipt is the batch's, a hyphen and its index.
        let before_index = format!(r#"{{"receipt":"{}-"#, batch.receipt).into_bytes();
        let (mut before_offset, mut end) = (Vec::new(), 0);
        for (id, count) in &batch.partitions {
            before_offset.clear();
            before_offset.extend_from_slice(br#"","topic":"#);
            json_escape_simd::escape_into(&id.topic, &mut before_offset);
            json::put_number(&mut before_offset, br#","partition":"#, id.number);
            before_offset.extend_from_slice(br#","offset":"#);
            let start = done.max(end);
            end += count;
            for (lent, index) in batch.records[start.min(end)..end].iter().zip(start..) {
                if out.len() > full {
                    return index;
                }
                json::put_number(out, &before_index, index as u32);
                json::put_number(out, &before_offset, lent.offset);
                match (lent.attempt, lent.failures) {
                    (1, 0) => out.extend_from_slice(br#","attempt":1,"failures":0"#),
                    (attempt, failures) => {
                        json::put_number(out, br#","attempt":"#, attempt);
                        json::put_number(out, br#","failures":"#, failures);
                    }
                }
                self.put_record(out, &lent.record);
            }
        }
        out.pop();
        out.extend_from_slice(b"]}");
        end
    }

    #[inline]
    fn put_record(&self, out: &mut Vec<u8>, record: &Record) {
        let parts = record.parts();
        json::put_number(out, br#","timestamp":"#, parts.timestamp);
        out.extend_from_slice(br#","key":"#);
        self.put_field(out, parts.key, self.key_format, &KEY);
        out.extend_from_slice(br#","value":"#);
        self.put_field(out, parts.value, self.value_format, &VALUE);
        out.extend_from_slice(br#","headers":["#);
        self.put_headers(out, parts.headers);
        out.extend_from_slice(b"]},");
    }

    #[inline]
    fn put_headers(&self, out: &mut Vec<u8>, headers: Headers<'_>) {
        for header in headers {
            out.extend_from_slice(br#"{"name":"#);
            self.put_field(out, Some(header.name), Format::Text, &HEADER_NAME);
            out.extend_from_slice(br#","value":"#);
            self.put_field(out, header.value, Format::Text, &HEADER_VALUE);
            out.extend_from_slice(b"},");
        }
        out.pop_if(|last| *last == b',');
    }

    /// Bytes that do not fit their format come as flagged base64, so no record fails a batch.
    #[inline]
    fn put_field(&self, out: &mut Vec<u8>, field: Option<&[u8]>, format: Format, beside: &Beside) {
        let Some(bytes) = field else {
            return out.extend_from_slice(b"null");
        };
        let written = match format {
            Format::Base64 => return json::put_base64(out, bytes),
            Format::Text => json::put_text(out, bytes),
            // `null` always means Kafka's null.
            Format::Json if bytes.trim_ascii() == b"null" => None,
            Format::Json => json::put_embedded(out, bytes),
            #[cfg(feature = "schema")]
            Format::Schema => (self.registry.as_ref())
                .and_then(|registry| registry.decode(bytes, out))
                .map(|id| json::put_number(out, beside.schema_id, id)),
            #[cfg(not(feature = "schema"))]
            Format::Schema => None,
        };
        if written.is_none() {
            json::put_base64(out, bytes);
            out.extend_from_slice(beside.base64);
        }
    }
}

/// How the engine tells which schemas a record needs.
pub fn schemas_of(config: &Config) -> Option<SchemasOf> {
    #[cfg(feature = "schema")]
    fn id(field: Option<&[u8]>) -> Option<u32> {
        schema::Frame::parse(field?).map(|frame| frame.schema_id)
    }
    #[cfg(not(feature = "schema"))]
    fn id(_: Option<&[u8]>) -> Option<u32> {
        None
    }
    Some(
        match (config.delivery.key_format, config.delivery.value_format) {
            (Format::Schema, Format::Schema) => |it| [id(it.parts().key), id(it.parts().value)],
            (Format::Schema, _) => |record| [id(record.parts().key), None],
            (_, Format::Schema) => |record| [None, id(record.parts().value)],
            _ => return None,
        },
    )
}

/// Enough that typical text never makes the buffer grow.
fn capacity_for(batch: &Batch) -> usize {
    // The escaper reserves six times its input.
    let escaper = 6 * batch.bytes / batch.records.len().max(1);
    batch.bytes * 4 / 3 + batch.records.len() * RECORD_ENVELOPE_BYTES + escaper
}

/// The bytes that a field of a produce request stands for: the reverse of encoding it.
pub fn decode_field(
    field: &RawValue,
    format: Format,
    is_base64: bool,
) -> Result<Cow<'_, [u8]>, &'static str> {
    let text = || serde_json::from_str::<String>(field.get());
    match format {
        _ if is_base64 || format == Format::Base64 => {
            decode_base64(&text().map_err(|_| NOT_BASE64)?).map(Cow::Owned)
        }
        Format::Json => Ok(field.get().as_bytes().into()),
        Format::Schema => Err(
            "cannot be written in the schema format; send the framed bytes as base64, with its encoding set",
        ),
        _ => text()
            .map(|text| text.into_bytes().into())
            .map_err(|_| "must be a string, since its format is text"),
    }
}

/// The start of a key as text, or else as base64, and whether it is that.
pub fn key_for_people(key: &[u8]) -> (String, bool) {
    const SHOWN_BYTES: usize = 256;
    let key = &key[..key.len().min(SHOWN_BYTES)];
    let text = key.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    // The cut may have split the last character.
    match text.len() == key.len() || text.len() > SHOWN_BYTES - 4 {
        true => (text.to_owned(), false),
        false => (json::BASE64.encode(key), true),
    }
}

pub fn decode_base64(text: &str) -> Result<Vec<u8>, &'static str> {
    json::BASE64.decode(text).map_err(|_| NOT_BASE64)
}
