//! The `cloudevents` format: HTTP's binary mode, with the attributes in `ce-*` headers.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::Engine as _;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::value::RawValue;

use super::envelope::{Envelope, JSON};
use crate::json::BASE64;
use crate::record::{Field, Parts};

const REQUIRED: [&str; 4] = ["ce-specversion", "ce-id", "ce-source", "ce-type"];
/// With a longer required attribute, a record is sent as one that is no CloudEvent.
const REQUIRED_BYTES_MAX: usize = 512;
const UNSAFE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');

type Attributes = BTreeMap<String, String>;
/// A structured event.
pub type Members<'a> = BTreeMap<String, &'a RawValue>;

/// Returns the body.
pub fn fill(mut envelope: Envelope<'_>, group: &str) -> Vec<u8> {
    if let Some((attributes, (content_type, data))) = structured(&envelope.parts) {
        put(&mut envelope, attributes);
        if !envelope.set_content_type(content_type.as_bytes()) {
            envelope.set_content_type(JSON.as_bytes());
        }
        return data;
    }
    match Some(binary(&envelope.parts)).filter(is_event) {
        Some(attributes) => put(&mut envelope, attributes),
        None => put_plain(&mut envelope, group),
    }
    envelope.into_value()
}

/// The members of a JSON object that has a CloudEvent's attributes.
pub fn members(json: &[u8]) -> Option<Members<'_>> {
    memchr::memmem::find(json, b"specversion")?;
    let members: Members<'_> = serde_json::from_slice(json).ok()?;
    is_event(&attributes_of(&members)).then_some(members)
}

/// The attributes of a record in Kafka's binary mode.
fn binary(parts: &Parts<'_>) -> Attributes {
    let attributes = parts.headers.clone().filter_map(|header| {
        let name = str::from_utf8(header.name.strip_prefix(b"ce_")?).ok()?;
        Some((name.to_ascii_lowercase(), text(header.value?).into_owned()))
    });
    attributes.collect()
}

/// The attributes, content type and data of a record in structured mode.
fn structured(parts: &Parts<'_>) -> Option<(Attributes, (String, Vec<u8>))> {
    let content_type = parts.header("content-type")?.to_ascii_lowercase();
    content_type.strip_prefix(b"application/cloudevents")?;
    let members = members(parts.value?)?;
    let mut attributes = attributes_of(&members);
    let content_type = attributes.remove("datacontenttype").unwrap_or(JSON.into());
    let string = |raw: &RawValue| serde_json::from_str::<String>(raw.get()).ok();
    let data = match (
        members.get("data_base64").and_then(|it| string(it)),
        members.get("data"),
    ) {
        (Some(encoded), _) => BASE64.decode(encoded).ok()?,
        (None, Some(data)) => {
            let unquoted = string(data).filter(|_| !content_type.contains("json"));
            unquoted.unwrap_or_else(|| data.get().into()).into_bytes()
        }
        (None, None) => Vec::new(),
    };
    Some((attributes, (content_type, data)))
}

fn attributes_of(members: &Members<'_>) -> Attributes {
    let attributes = members.iter().filter(|(name, raw)| {
        !matches!(name.as_str(), "data" | "data_base64") && raw.get() != "null"
    });
    let spell =
        |raw: &RawValue| serde_json::from_str(raw.get()).unwrap_or_else(|_| raw.get().into());
    attributes
        .map(|(name, raw)| (name.to_ascii_lowercase(), spell(raw)))
        .collect()
}

fn is_event(attributes: &Attributes) -> bool {
    let is_given = |name: &&str| {
        let value = attributes.get(&name["ce-".len()..]);
        value.is_some_and(|it| (1..=REQUIRED_BYTES_MAX).contains(&escape(it).len()))
    };
    REQUIRED.iter().all(is_given) && matches!(&*attributes["specversion"], "1.0" | "0.3")
}

/// An attribute that an SDK would refuse the whole event for is left out.
fn put(envelope: &mut Envelope<'_>, mut attributes: Attributes) {
    for name in REQUIRED {
        let value = attributes.remove(&name["ce-".len()..]).unwrap_or_default();
        envelope.add(name, &escape(&value));
    }
    // Those of the specification go first, since the rest may not all have room.
    let optional = ["time", "subject", "dataschema"].map(|name| attributes.remove_entry(name));
    for (name, value) in optional.into_iter().flatten().chain(attributes) {
        let is_valid = match &*name {
            "time" => value.contains(['T', 't']) && value.parse::<jiff::Timestamp>().is_ok(),
            "subject" | "dataschema" => !value.is_empty(),
            "" | "data" | "datacontenttype" => false,
            _ => name.bytes().all(|byte| byte.is_ascii_alphanumeric()),
        };
        match is_valid {
            true => envelope.add_or_omit(
                "attributes",
                format!("ce-{name}"),
                escape(&value).as_bytes(),
            ),
            false => envelope.omit("attributes"),
        }
    }
}

/// The attributes that Knative's KafkaSource gives a record.
fn put_plain(envelope: &mut Envelope<'_>, group: &str) {
    let (id, offset) = (envelope.partition, envelope.lent.offset);
    let group = super::envelope::escape(group.as_bytes());
    envelope.add("ce-specversion", "1.0");
    envelope.add("ce-id", &format!("partition:{}/offset:{offset}", id.number));
    envelope.add(
        "ce-source",
        &escape(&format!("/pillion/{group}#{}", id.topic)),
    );
    envelope.add("ce-type", "dev.knative.kafka.event");
    envelope.add("ce-subject", &format!("partition:{}#{offset}", id.number));
    if let Some(time) = time_of(&envelope.parts) {
        envelope.add("ce-time", &time);
    }
    if let Some(key) = envelope.decoded(Field::Key).0 {
        let key = escape(&text(&key)).into_owned();
        envelope.add_or_omit("key", "ce-key", key.as_bytes());
        envelope.add_or_omit("key", "ce-partitionkey", key.as_bytes());
    }
    let headers = envelope.parts.headers.clone().map(|header| {
        let letters = header.name.iter().filter(|it| it.is_ascii_alphanumeric());
        let name = String::from_iter(letters.map(|it| char::from(it.to_ascii_lowercase())));
        (
            format!("ce-kafkaheader{name}"),
            header.value.unwrap_or_default(),
        )
    });
    for (name, value) in BTreeMap::from_iter(headers) {
        envelope.add_or_omit("headers", name, escape(&text(value)).as_bytes());
    }
}

pub fn time_of(parts: &Parts<'_>) -> Option<String> {
    let time = jiff::Timestamp::from_millisecond(parts.timestamp).ok();
    Some(time.filter(|_| parts.timestamp >= 0)?.to_string())
}

/// An attribute is text without control characters, or else base64.
fn text(bytes: &[u8]) -> Cow<'_, str> {
    let text = str::from_utf8(bytes)
        .ok()
        .filter(|it| !it.contains(char::is_control));
    text.map_or_else(|| BASE64.encode(bytes).into(), Cow::from)
}

fn escape(text: &str) -> Cow<'_, str> {
    utf8_percent_encode(text, UNSAFE).into()
}
