//! The request for one record: its headers, within what servers take, and the `raw` format.

use std::borrow::Cow;

use axum::http::{HeaderMap, HeaderName, HeaderValue, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use crate::config::Format;
use crate::delivery::body::{Codec, Fields};
use crate::engine::{Batch, Lent};
use crate::record::{Field, PartitionId, Parts};

/// Common servers refuse a request whose headers pass 8 KB or 100 lines, and would refuse that
/// record for ever. These leave room for the URL and for the headers that must be sent.
const HEADER_BYTES_MAX: usize = 6 << 10;
const HEADERS_MAX: usize = 64;
const CONTENT_TYPE_BYTES_MAX: usize = 256;
const OMITTED: HeaderName = HeaderName::from_static("pillion-omitted");
pub const JSON: &str = "application/json";
pub const TEXT: &str = "text/plain; charset=utf-8";
pub const BINARY: &str = "application/octet-stream";
/// All but what no URL decoder changes.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

pub struct Envelope<'a> {
    pub partition: &'a PartitionId,
    pub lent: &'a Lent,
    pub parts: Parts<'a>,
    codec: &'a Codec,
    headers: &'a mut HeaderMap,
    header_bytes: usize,
}

impl<'a> Envelope<'a> {
    /// Adds the headers that say where the batch's one record is from.
    pub fn new(codec: &'a Codec, batch: &'a Batch, headers: &'a mut HeaderMap) -> Self {
        let (partition, lent, receipt) = batch.iter().next().expect("a batch is never empty");
        let parts = lent.record.parts();
        let text = |text: &str| HeaderValue::from_str(text).expect("ASCII");
        for (name, value) in [
            ("pillion-topic", text(&escape(partition.topic.as_bytes()))),
            ("pillion-partition", partition.number.into()),
            ("pillion-offset", lent.offset.into()),
            ("pillion-timestamp", parts.timestamp.into()),
            ("pillion-attempt", lent.attempt.into()),
            ("pillion-failures", lent.failures.into()),
            ("pillion-receipt", text(&receipt.to_string())),
        ] {
            headers.insert(name, value);
        }
        if parts.value.is_none() {
            headers.insert("pillion-tombstone", text("true"));
        }
        let header_bytes = headers
            .iter()
            .map(|(name, value)| line_bytes(name, value))
            .sum();
        Self {
            partition,
            lent,
            parts,
            codec,
            headers,
            header_bytes,
        }
    }

    pub fn fill_raw(mut self) -> Vec<u8> {
        if let Some(key) = self.decoded(Field::Key).0 {
            self.add_or_omit("key", "pillion-key", escape(&key).as_bytes());
        }
        let pairs = self.parts.headers.clone().map(|header| match header.value {
            Some(value) => format!("{}={}", escape(header.name), escape(value)),
            None => escape(header.name).into_owned(),
        });
        if let pairs @ [_, ..] = &Vec::from_iter(pairs)[..] {
            self.add_or_omit("headers", "pillion-headers", pairs.join("&").as_bytes());
        }
        self.into_value()
    }

    /// The value as the body, under its content type.
    pub fn into_value(mut self) -> Vec<u8> {
        let (value, is_decoded) = self.decoded(Field::Value);
        let is_text = || {
            value
                .as_ref()
                .is_none_or(|it| simdutf8::basic::from_utf8(it).is_ok())
        };
        let by_format = match self.codec.format(Field::Value) {
            Format::Schema if is_decoded => JSON,
            // An empty body is not JSON, and many frameworks would refuse it for that.
            Format::Json if value.as_ref().is_some_and(|it| !it.is_empty()) => JSON,
            Format::Text if is_text() => TEXT,
            _ => BINARY,
        };
        // The record's header describes the bytes as they are in Kafka.
        let own = self
            .parts
            .header("content-type")
            .or_else(|| self.parts.header("Content-Type"));
        if !own
            .filter(|_| !is_decoded)
            .is_some_and(|it| self.set_content_type(it))
        {
            (self.headers.entry(header::CONTENT_TYPE))
                .or_insert(HeaderValue::from_static(by_format));
        }
        value.unwrap_or_default().into_owned()
    }

    /// False if it cannot be a header.
    pub fn set_content_type(&mut self, text: &[u8]) -> bool {
        let is_sound =
            (1..=CONTENT_TYPE_BYTES_MAX).contains(&text.trim_ascii().len()) && text.is_ascii();
        let value = HeaderValue::from_bytes(text).ok().filter(|_| is_sound);
        value
            .map(|value| self.headers.insert(header::CONTENT_TYPE, value))
            .is_some()
    }

    pub fn format(&self, field: Field) -> Format {
        self.codec.format(field)
    }

    /// The field as JSON. `None` if it is null, or does not fit its format.
    pub fn json(&self, field: Field) -> Option<Vec<u8>> {
        Fields::new(self.codec, self.partition).json(&self.parts, field, self.lent.offset)
    }

    /// The field's bytes, or the JSON that its schema gives, and whether it is that.
    pub fn decoded(&self, field: Field) -> (Option<Cow<'a, [u8]>>, bool) {
        match (self.format(field) == Format::Schema)
            .then(|| self.json(field))
            .flatten()
        {
            Some(json) => (Some(json.into()), true),
            None => (self.parts.field(field).map(Cow::from), false),
        }
    }

    /// Adds a header whatever the room. The caller has kept it short.
    pub fn add(&mut self, name: &'static str, value: &str) {
        if let Ok(value) = HeaderValue::from_str(value) {
            self.header_bytes += line_bytes(&HeaderName::from_static(name), &value);
            self.headers.insert(name, value);
        }
    }

    /// Adds a header if it is valid, new and has room. If not, tells the app that `what` is missing.
    pub fn add_or_omit(&mut self, what: &'static str, name: impl AsRef<[u8]>, value: &[u8]) {
        let header = HeaderName::from_bytes(name.as_ref())
            .ok()
            .zip(HeaderValue::from_bytes(value).ok());
        let fitting = header.filter(|(name, value)| {
            self.header_bytes + line_bytes(name, value) <= HEADER_BYTES_MAX
                && self.headers.len() < HEADERS_MAX
                && !self.headers.contains_key(name)
        });
        let Some((name, value)) = fitting else {
            return self.omit(what);
        };
        self.header_bytes += line_bytes(&name, &value);
        self.headers.insert(name, value);
    }

    pub fn omit(&mut self, what: &'static str) {
        let said = self.headers.get(OMITTED).and_then(|it| it.to_str().ok());
        let list = match said {
            Some(said) if said.contains(what) => return,
            Some(said) => format!("{said}, {what}"),
            None => what.into(),
        };
        self.headers
            .insert(OMITTED, list.try_into().expect("ASCII"));
    }
}

pub fn escape(bytes: &[u8]) -> Cow<'_, str> {
    percent_encode(bytes, RESERVED).into()
}

fn line_bytes(name: &HeaderName, value: &HeaderValue) -> usize {
    name.as_str().len() + value.len() + ": \r\n".len()
}
