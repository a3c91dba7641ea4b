//! The `dapr` format: what a Dapr subscriber is sent, and what it answers.

use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::cloudevents::{self, Members};
use super::envelope::{BINARY, Envelope, JSON, escape};
use crate::config::Format;
use crate::delivery::trace::{self, TraceContext};
use crate::json;
use crate::record::Field;

/// A subscriber may echo the event.
pub const REPLY_BYTES_MAX: usize = 8 << 20;

/// A producer must not be able to steer the request, or to pose as the app's caller.
const RESERVED_HEADERS: [&str; 13] = [
    "authorization",
    "connection",
    "cookie",
    "expect",
    "forwarded",
    "host",
    "keep-alive",
    "origin",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "x-real-ip",
];
const RESERVED_PREFIXES: [&str; 7] = [
    "ce-",
    "content-",
    "dapr-",
    "pillion-",
    "proxy-",
    "x-forwarded-",
    "x-http-method",
];

pub enum Status {
    Success,
    Retry,
    Drop,
}

/// Returns the body: a structured CloudEvent.
pub fn fill(mut envelope: Envelope<'_>, route: &str, trace: &TraceContext) -> Vec<u8> {
    put_metadata(&mut envelope);
    envelope.set_content_type(b"application/cloudevents+json");
    let (id, value) = (envelope.partition, envelope.parts.value);
    // What a Dapr publisher wrote is an event already.
    let own = value.and_then(cloudevents::members);
    let mut added = json!({
        "pubsubname": route,
        "topic": &*id.topic,
        "traceparent": trace.get(trace::PARENT).unwrap_or_default(),
        "traceid": trace.get(trace::PARENT).unwrap_or_default(),
        "tracestate": trace.get(trace::STATE).unwrap_or_default(),
    });
    if let Some(own) = own {
        return merge(own, &added);
    }
    let fitting =
        (envelope.format(Field::Value) != Format::Base64).then(|| envelope.json(Field::Value));
    let (member, content_type, data) = match (value, fitting.flatten()) {
        (None, _) => ("data", JSON, b"null".into()),
        (_, Some(text)) if envelope.format(Field::Value) == Format::Text => {
            ("data", "text/plain", text)
        }
        (_, Some(json)) => ("data", JSON, json),
        (Some(bytes), None) => {
            let mut encoded = Vec::new();
            json::put_base64(&mut encoded, bytes);
            ("data_base64", BINARY, encoded)
        }
    };
    added["specversion"] = "1.0".into();
    added["id"] = format!("{id}/{}", envelope.lent.offset).into();
    added["source"] = "pillion".into();
    added["type"] = "com.dapr.event.sent".into();
    added["datacontenttype"] = content_type.into();
    if let Some(time) = cloudevents::time_of(&envelope.parts) {
        added["time"] = time.into();
    }
    let start = added.to_string();
    let start = format!("{},\"{member}\":", &start[..start.len() - 1]);
    [start.as_bytes(), &data, b"}"].concat()
}

/// As in Dapr, a reply with no status is a success, and one with an unknown status is retried.
pub fn status_of(reply: &[u8]) -> Status {
    let members: Members<'_> = serde_json::from_slice(reply).unwrap_or_default();
    let status = members
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case("status"));
    let status = status.and_then(|(_, it)| serde_json::from_str::<String>(it.get()).ok());
    let status = status.map(|it| it.to_uppercase());
    match status.as_deref() {
        None | Some("" | "SUCCESS") => Status::Success,
        Some("DROP") => Status::Drop,
        Some(_) => Status::Retry,
    }
}

/// An event's own members, and each of `added` that it lacks.
fn merge(own: Members<'_>, added: &Value) -> Vec<u8> {
    let added = added.as_object().into_iter().flatten();
    let added: Vec<(_, Box<RawValue>)> = added
        .map(|(name, it)| (name.clone(), to_raw_value(it).expect("plain data")))
        .collect();
    let mut members = Members::from_iter(added.iter().map(|(name, raw)| (name.clone(), &**raw)));
    members.extend(own);
    serde_json::to_vec(&members).expect("plain data")
}

/// Dapr sends a record's place, key and headers as HTTP headers.
fn put_metadata(envelope: &mut Envelope<'_>) {
    let id = envelope.partition;
    envelope.add("__topic", &id.topic);
    envelope.add("__partition", &id.number.to_string());
    envelope.add("__offset", &envelope.lent.offset.to_string());
    envelope.add("__timestamp", &envelope.parts.timestamp.to_string());
    if let Some(key) = envelope.decoded(Field::Key).0 {
        envelope.add_or_omit("key", "__key", &header_value(&key));
    }
    for header in envelope.parts.headers.clone() {
        // Some servers take an underscore for a hyphen.
        let name = String::from_utf8_lossy(header.name).to_lowercase();
        let as_read = name.replace('_', "-");
        let is_reserved = RESERVED_HEADERS.contains(&&*as_read)
            || RESERVED_PREFIXES.iter().any(|it| as_read.starts_with(it));
        match &*name {
            trace::PARENT | trace::STATE | trace::BAGGAGE | "content-type" => {}
            _ if is_reserved || as_read == "--key" => envelope.omit("headers"),
            _ => envelope.add_or_omit(
                "headers",
                name,
                &header_value(header.value.unwrap_or_default()),
            ),
        }
    }
}

/// As it is where HTTP can carry it, and percent-encoded where not.
fn header_value(bytes: &[u8]) -> Vec<u8> {
    match bytes == bytes.trim_ascii() && bytes.iter().all(|it| matches!(it, b' '..=b'~')) {
        true => bytes.into(),
        false => escape(bytes).as_bytes().into(),
    }
}
