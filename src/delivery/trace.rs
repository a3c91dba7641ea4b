//! W3C trace context: three headers that travel together, between HTTP and Kafka.

use axum::http::{HeaderMap, HeaderValue};

use crate::record::{Header, Parts};

pub const PARENT: &str = "traceparent";
pub const STATE: &str = "tracestate";
pub const BAGGAGE: &str = "baggage";
/// Each with the most of it that is passed on. Servers refuse a request whose headers pass 8 KB.
const NAMES: [(&str, usize); 3] = [(PARENT, 256), (STATE, 512), (BAGGAGE, 2 << 10)];

/// The values of [`NAMES`].
#[derive(Clone, Default)]
pub struct TraceContext([Option<HeaderValue>; 3]);

impl TraceContext {
    pub fn of_record(parts: &Parts<'_>) -> Self {
        Self::read(|name| parts.header(name).map(Vec::from))
    }

    /// A list may be spread over several headers.
    pub fn of_request(headers: &HeaderMap) -> Self {
        Self::read(|name| {
            let lines = Vec::from_iter(headers.get_all(name).iter().map(HeaderValue::as_bytes));
            Some(lines.join(&b','))
        })
    }

    pub fn read(value_of: impl Fn(&str) -> Option<Vec<u8>>) -> Self {
        let [parent, state, baggage] = NAMES.map(|(name, most)| {
            let mut value = value_of(name)?;
            // Whole members are dropped from the end of a list.
            if value.len() > most {
                value.truncate(memchr::memrchr(b',', &value[..=most])?);
            }
            let is_sound = !value.is_empty() && value.is_ascii();
            is_sound.then(|| HeaderValue::try_from(value).ok())?
        });
        let parent = parent.filter(|it| is_traceparent(it.as_bytes()));
        let state = state.filter(|_| parent.is_some());
        Self([parent, state, baggage])
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter().find(|(it, _)| *it == name)?.1.to_str().ok()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'static str, &HeaderValue)> {
        let values = NAMES.iter().zip(&self.0);
        values.filter_map(|(&(name, _), value)| Some((name, value.as_ref()?)))
    }

    /// What to add to a record with these headers. One that has a context keeps it whole.
    pub fn additions<'a>(&'a self, has: impl Fn(&str) -> bool) -> impl Iterator<Item = Header<'a>> {
        let has_own = has(PARENT) || has(STATE);
        let missing = self.iter().filter(move |(name, _)| !has_own && !has(name));
        missing.map(|(name, value)| Header {
            name: name.as_bytes(),
            value: Some(value.as_bytes()),
        })
    }
}

/// Version, trace id, parent id and flags in lower-case hex, the ids not zero.
fn is_traceparent(value: &[u8]) -> bool {
    let fields: Vec<&[u8]> = value.splitn(5, |&byte| byte == b'-').collect();
    let is_hex = |field: &&[u8]| {
        field
            .iter()
            .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    };
    fields.iter().map(|field| field.len()).eq([2, 32, 16, 2])
        && fields.iter().all(is_hex)
        && fields[0] != b"ff"
        && fields[1..3]
            .iter()
            .all(|id| id.iter().any(|&digit| digit != b'0'))
}
