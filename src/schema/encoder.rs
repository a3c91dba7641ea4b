//! Encoding with one schema. Nothing here does I/O.

#[cfg(test)]
mod tests;

use anyhow::anyhow;
use jsonschema::{Retrieve, Uri, Validator};
use serde_json::Value;

use super::given::{Fit, misfit};
use super::{Reference, SchemaType, avro, protobuf};
use crate::json::DEPTH_MAX;

/// A value is parsed into a tree, in which each member or item takes about 100 bytes.
const PARTS_MAX: usize = 200_000;
const CAUSE_BYTES_MAX: usize = 256;
/// A relative `$ref` resolves only against a base.
const BASE_URI: &str = "registry://schemas/";

pub struct Encoder {
    pub id: u32,
    plan: Plan,
}

enum Plan {
    Avro(avro::Plan),
    Protobuf(protobuf::Plan),
    Json(Box<Validator>),
}

/// The only place in which a JSON Schema's `$ref` is looked for.
struct Registered(Vec<Reference>);

impl Retrieve for Registered {
    fn retrieve(
        &self,
        uri: &Uri<String>,
    ) -> Result<Value, Box<dyn std::error::Error + Send + Sync>> {
        let is_named = |it: &&Reference| {
            let name = it.name.trim_start_matches(['.', '/']);
            (uri.as_str().strip_suffix(name))
                .is_some_and(|rest| rest.is_empty() || rest.ends_with('/'))
        };
        let found = self
            .0
            .iter()
            .filter(is_named)
            .max_by_key(|it| it.name.len());
        Ok(serde_json::from_str(
            &found.ok_or("it is not among the schema's references")?.text,
        )?)
    }
}

impl Encoder {
    pub fn new(
        id: u32,
        schema_type: SchemaType,
        text: &str,
        references: &[Reference],
    ) -> anyhow::Result<Self> {
        let plan = match schema_type {
            SchemaType::Avro => Plan::Avro(avro::compile(text, references)?),
            SchemaType::Protobuf => Plan::Protobuf(protobuf::compile(text, references)?),
            SchemaType::Json => {
                let schema: Value = serde_json::from_str(text)?;
                let mut options = jsonschema::options()
                    .with_base_uri(BASE_URI)
                    .with_retriever(Registered(references.to_vec()));
                // As in Confluent's serializers.
                if schema.get("$schema").is_none() {
                    options = options.with_draft(jsonschema::Draft::Draft7);
                }
                Plan::Json(
                    options
                        .build(&schema)
                        .map_err(|error| anyhow!("{error}"))?
                        .into(),
                )
            }
        };
        Ok(Self { id, plan })
    }

    /// The framed bytes. `message` names one of a Protobuf schema's.
    pub fn encode(&self, json: &str, message: Option<&str>) -> Fit<Vec<u8>> {
        if json.len() > PARTS_MAX
            && memchr::memchr3_iter(b',', b'[', b'{', json.as_bytes()).count() > PARTS_MAX
        {
            return misfit("has over 200,000 commas and opening brackets; split it");
        }
        let value: Value = serde_json::from_str(json).or_else(|error| misfit(error.to_string()))?;
        // It could not be decoded again.
        if is_deeper(&value, DEPTH_MAX) {
            return misfit(format!("is nested over {DEPTH_MAX} levels deep"));
        }
        let mut out = Vec::with_capacity(json.len() + 8);
        out.push(0);
        out.extend(self.id.to_be_bytes());
        match &self.plan {
            Plan::Avro(plan) => plan.encode(&value, &mut out)?,
            Plan::Protobuf(plan) => plan.encode(message, &value, &mut out)?,
            Plan::Json(validator) => {
                validate(validator, &value)?;
                out.extend(json.as_bytes());
            }
        }
        Ok(out)
    }
}

fn is_deeper(value: &Value, levels: usize) -> bool {
    let is_too_deep = |inner| is_deeper(inner, levels - 1);
    match value {
        Value::Array(items) => levels == 0 || items.iter().any(is_too_deep),
        Value::Object(members) => levels == 0 || members.values().any(is_too_deep),
        _ => false,
    }
}

fn validate(validator: &Validator, value: &Value) -> Fit {
    let Err(error) = validator.validate(value) else {
        return Ok(());
    };
    let cause = error.masked_with("it").to_string();
    let steps = error.instance_path().as_str().split('/').skip(1);
    misfit(&cause[..cause.floor_char_boundary(CAUSE_BYTES_MAX)]).map_err(|misfit| {
        Vec::from_iter(steps)
            .into_iter()
            .rfold(misfit, |misfit, step| match step.parse() {
                Ok(index) => misfit.in_item(index),
                Err(_) => misfit.in_member(&step.replace("~1", "/").replace("~0", "~")),
            })
    })
}
