//! Records to JSON and back, in the configured formats.

mod fields;
pub mod shape;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine as _;
use serde_json::value::RawValue;

pub(super) use self::fields::Fields;
use crate::config::{Config, Format};
use crate::engine::{Batch, Reason, SchemasOf};
use crate::json;
use crate::metrics::Metrics;
use crate::plumbing::Throttle;
use crate::record::{Field, Frame, Record, SchemaKey, SchemaName};

/// Why nothing was written. Each has a message for the app.
pub enum BadRecord {
    Invalid(String),
    TopicNotAllowed(String),
    #[cfg_attr(not(feature = "schema"), expect(dead_code))]
    RegistryDown(String),
}

/// Room for a record's field names, receipt and numbers.
const RECORD_ENVELOPE_BYTES: usize = 208;
/// How far a piece of a body may outgrow its estimate before it ends. `max_bytes` counts
/// the producer's bytes, and a schema can turn each of those into hundreds.
pub const PIECE_GROWTH_BYTES: usize = 16 << 20;
const NOT_BASE64: &str = "must be a string of padded, standard base64";

/// One route's.
pub struct Codec {
    key_format: Format,
    value_format: Format,
    /// The member that names the route in a batch, where there are routes.
    route_member: Vec<u8>,
    /// All routes share it.
    #[cfg(feature = "schema")]
    registry: Option<Arc<crate::schema::Registry>>,
    pub(super) metrics: Arc<Metrics>,
    log: Throttle,
}

impl Codec {
    pub fn for_each_route(config: &Config, metrics: &Arc<Metrics>) -> anyhow::Result<Vec<Self>> {
        #[cfg(feature = "schema")]
        let registry = (config
            .routes
            .iter()
            .flat_map(|it| [it.delivery.key_format, it.delivery.value_format]))
        .chain(
            config
                .produce
                .key_format
                .into_iter()
                .chain(config.produce.value_format),
        )
        .any(|format| format == Format::Schema)
        .then(|| crate::schema::Registry::new(&config.schema_registry).map(Arc::new))
        .transpose()?;
        let codecs = config.routes.iter().map(|route| Self {
            key_format: route.delivery.key_format,
            value_format: route.delivery.value_format,
            route_member: match config.has_routes() {
                true => [shape::Batch::route, format!("{:?}", route.name).as_bytes()].concat(),
                false => Vec::new(),
            },
            #[cfg(feature = "schema")]
            registry: registry.clone(),
            metrics: metrics.clone(),
            log: Throttle::default(),
        });
        Ok(codecs.collect())
    }

    #[inline]
    pub fn format(&self, field: Field) -> Format {
        match field {
            Field::Key => self.key_format,
            Field::Value => self.value_format,
        }
    }

    /// How the engine tells which schemas a record needs.
    pub fn schemas_of(&self) -> Option<SchemasOf> {
        fn name(record: &Record, field: Field) -> Option<SchemaName> {
            Frame::of(&record.parts(), field).map(|frame| frame.name)
        }
        match (self.key_format, self.value_format) {
            (Format::Schema, Format::Schema) => {
                Some(|it| [name(it, Field::Key), name(it, Field::Value)])
            }
            (Format::Schema, _) => Some(|it| [name(it, Field::Key), None]),
            (_, Format::Schema) => Some(|it| [None, name(it, Field::Value)]),
            _ => None,
        }
    }

    pub fn uses_schemas(&self) -> bool {
        [self.key_format, self.value_format].contains(&Format::Schema)
    }

    /// The error is the registry's outage.
    #[cfg_attr(not(feature = "schema"), expect(unused_variables))]
    pub async fn fetch_schema(&self, key: &SchemaKey) -> Result<(), Reason> {
        #[cfg(feature = "schema")]
        if let Some(registry) = &self.registry
            && let Err(cause) = registry.load(key).await
        {
            self.metrics.schema_registry_failures_total.inc();
            if self.log.allows() {
                tracing::warn!(schema_id = %key.name, %cause, "holding records back until their schema can be fetched");
            }
            return Err(cause.to_string().into());
        }
        Ok(())
    }

    #[cfg_attr(not(feature = "schema"), expect(unused_variables))]
    pub async fn encode_with_schema(
        &self,
        field: Field,
        (subject, message): (&str, Option<&str>),
        json: &str,
    ) -> Result<Vec<u8>, BadRecord> {
        #[cfg(feature = "schema")]
        if let Some(registry) = &self.registry {
            use crate::schema::NotEncoded;
            let (name, shown) = (field.name(), &subject[..subject.floor_char_boundary(256)]);
            return registry
                .encode((subject, message), json)
                .await
                .map_err(|error| match error {
                    NotEncoded::Misfit(misfit) => BadRecord::Invalid(format!("{name}{misfit}")),
                    NotEncoded::Unusable(cause) => BadRecord::Invalid(format!(
                        "{name}: cannot use the subject {shown:?}: {cause}"
                    )),
                    NotEncoded::Outage(cause) => {
                        self.metrics.schema_registry_failures_total.inc();
                        BadRecord::RegistryDown(cause.to_string())
                    }
                });
        }
        unreachable!("the config has been checked")
    }

    #[cfg_attr(not(feature = "schema"), expect(unused_variables))]
    pub fn has_schema(&self, key: &SchemaKey) -> bool {
        #[cfg(feature = "schema")]
        if let Some(registry) = &self.registry {
            return registry.has(key);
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
        let receipt = batch.map_or("null".into(), |batch| format!("\"{}\"", batch.receipt));
        out.extend(opening(shape::Batch::receipt, &receipt));
        json::put_number(&mut out, shape::Batch::lease_ms, lease.as_millis());
        if let Some(batch) = batch {
            out.extend_from_slice(&self.route_member);
            if let Some(shortage) = batch.shortage {
                out.extend(
                    [
                        shape::Batch::limited_by,
                        format!("{:?}", shortage.name()).as_bytes(),
                    ]
                    .concat(),
                );
            }
        }
        if let Some(refused) = refused {
            out.extend([shape::Batch::refused, refused.as_bytes()].concat());
        }
        out.extend_from_slice(shape::Batch::records);
        out.push(b'[');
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
        let before_index = opening(shape::Record::receipt, &format!("\"{}-", batch.receipt));
        let first_try = [shape::Record::attempt, b"1", shape::Record::failures, b"0"].concat();
        let (mut before_offset, mut end) = (Vec::new(), 0);
        for (id, count) in &batch.partitions {
            before_offset.clear();
            before_offset.push(b'"');
            before_offset.extend_from_slice(shape::Record::topic);
            json_escape_simd::escape_into(&id.topic, &mut before_offset);
            json::put_number(&mut before_offset, shape::Record::partition, id.number);
            before_offset.extend_from_slice(shape::Record::offset);
            let (mut fields, start) = (Fields::new(self, id), done.max(end));
            end += count;
            for (lent, index) in batch.records[start.min(end)..end].iter().zip(start..) {
                if out.len() > full {
                    return index;
                }
                json::put_number(out, &before_index, index as u32);
                json::put_number(out, &before_offset, lent.offset);
                match (lent.attempt, lent.failures) {
                    (1, 0) => out.extend_from_slice(&first_try),
                    (attempt, failures) => {
                        json::put_number(out, shape::Record::attempt, attempt);
                        json::put_number(out, shape::Record::failures, failures);
                    }
                }
                fields.put(out, &lent.record.parts(), lent.offset);
            }
        }
        out.pop();
        out.extend_from_slice(b"]}");
        end
    }
}

/// An object as far as the start of its first member's value.
fn opening(member: &[u8], value: &str) -> Vec<u8> {
    [b"{", &member[1..], value.as_bytes()].concat()
}

/// Enough that typical text never makes the buffer grow.
fn capacity_for(batch: &Batch) -> usize {
    // The escaper wants room for twice its input.
    let escaper = batch.bytes / batch.records.len().max(1);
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
            "is encoded with a schema only if produce.value_format or produce.key_format is \"schema\"; set that, or send the framed bytes as base64 with their encoding set",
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
