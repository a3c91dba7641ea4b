//! Confluent's framing, and decoding against one schema. Nothing here does I/O.

use super::writer::Writer;
use super::{avro, protobuf};

/// A key or value as Confluent's serializers write it: a zero, the schema's id, the payload.
#[derive(Debug, PartialEq)]
pub struct Frame<'a> {
    pub schema_id: u32,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    pub fn parse(field: &'a [u8]) -> Option<Self> {
        let (id, payload) = field.strip_prefix(&[0])?.split_first_chunk()?;
        // Ids are signed 32-bit numbers. To a larger one the registry answers with a plain 404,
        // which would look like an outage and hold the record back for ever.
        let schema_id = i32::from_be_bytes(*id).try_into().ok()?;
        Some(Self { schema_id, payload })
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SchemaType {
    Avro,
    Protobuf,
    Json,
}

/// A schema that another one refers to: by a type's name in Avro, by an import in Protobuf.
#[derive(Debug, Clone)]
pub struct Reference {
    pub name: String,
    pub text: String,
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

    /// Appends a frame's payload as one JSON value. `None`, with `out` as it was, if it does not
    /// decode, passes a limit, or is `null`, which to the app would mean a tombstone.
    pub fn decode(&self, payload: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let start = out.len();
        let mut writer = Writer::new(out, payload.len());
        let written = match &self.0 {
            Plan::Avro(plan) => plan.decode(payload, &mut writer),
            Plan::Protobuf(plan) => plan.decode(payload, &mut writer),
            Plan::Json => writer.embed(payload),
        };
        if written.and(writer.check_size()).is_some() && out[start..].trim_ascii() != b"null" {
            return Some(());
        }
        out.truncate(start);
        None
    }
}

#[cfg(test)]
impl Decoder {
    /// Decodes behind earlier output, and checks that this survives and that the rest is JSON.
    pub(super) fn checked(&self, payload: &[u8]) -> Option<String> {
        let mut out = b"[1,".to_vec();
        let decoded = self.decode(payload, &mut out);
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
    fn a_frame_is_a_zero_and_an_id_that_a_registry_could_have_given() {
        let frame = Frame::parse(b"\0\0\0\x01\x02rest").unwrap();
        assert_eq!((frame.schema_id, frame.payload), (258, &b"rest"[..]));
        for field in [&b""[..], b"\0\0\0\0", b"\x01\0\0\0\x01", b"\0\x80\0\0\0"] {
            assert_eq!(Frame::parse(field), None, "{field:?}");
        }
    }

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
