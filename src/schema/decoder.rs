//! Decoding against one schema. Nothing here does I/O.

use super::wire::Reader;
use super::writer::Writer;
use super::{Reference, avro, protobuf};
use crate::record::Undecoded;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SchemaType {
    Avro,
    Protobuf,
    Json,
}

/// One schema, compiled into a plan that turns payloads into JSON.
pub struct Decoder(Plan);

enum Plan {
    Avro(avro::Plan),
    Protobuf(protobuf::Plan),
    Json,
}

impl Decoder {
    /// `references` holds the indirect ones too. Of two with one name, the first counts.
    pub fn new(
        schema_type: SchemaType,
        text: &str,
        references: &[Reference],
    ) -> anyhow::Result<Self> {
        Ok(Self(match schema_type {
            SchemaType::Avro => Plan::Avro(avro::compile(text, references)?),
            SchemaType::Protobuf => Plan::Protobuf(protobuf::compile(text, references)?),
            SchemaType::Json => Plan::Json,
        }))
    }

    /// Appends a frame's payload as one JSON value. It fails, with `out` as it was, if that does not
    /// decode, passes a limit, or is `null`, which to the app would mean a tombstone.
    pub fn decode(
        &self,
        indexes: Option<&[u8]>,
        payload: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<(), Undecoded> {
        let start = out.len();
        let mut writer = Writer::new(out, payload.len());
        let written = match &self.0 {
            Plan::Avro(plan) => plan.decode(payload, &mut writer),
            Plan::Protobuf(plan) => {
                let mut input = Reader(indexes.unwrap_or(payload));
                let message = plan.named_message(&mut input)?;
                plan.decode(message, indexes.map_or(input.0, |_| payload), &mut writer)
            }
            Plan::Json => writer.embed(payload),
        };
        if written.and(writer.check_size()).is_some() && out[start..].trim_ascii() != b"null" {
            return Ok(());
        }
        out.truncate(start);
        Err(Undecoded::Mismatch)
    }
}

#[cfg(test)]
impl Decoder {
    /// Decodes behind earlier output, and checks that this survives and that the rest is JSON.
    pub(super) fn checked(&self, payload: &[u8]) -> Option<String> {
        let mut out = b"[1,".to_vec();
        let decoded = self.decode(None, payload, &mut out).ok();
        let json = String::from_utf8(out).unwrap();
        let json = json.strip_prefix("[1,").unwrap();
        match decoded {
            Some(()) => drop(serde_json::from_str::<serde_json::Value>(json).unwrap()),
            None => assert_eq!(json, ""),
        }
        decoded.map(|()| json.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_is_embedded_unchanged_unless_it_is_broken_null_or_too_deep() {
        let decoder = Decoder::new(SchemaType::Json, "{}", &[]).unwrap();
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        let brackets_in_text = format!(r#"["\"{}"]"#, "[".repeat(500));
        for json in [
            r#"{"n": 12345678901234567890.10}"#,
            &nested(100),
            &brackets_in_text,
        ] {
            assert_eq!(decoder.checked(json.as_bytes()).as_deref(), Some(json));
        }
        for json in [
            "",
            "{",
            "1,2",
            "null",
            " null\n",
            &nested(101),
            &nested(100_000),
        ] {
            assert_eq!(decoder.checked(json.as_bytes()), None);
        }
        assert_eq!(decoder.checked(b"\"\xff\""), None);
    }
}
