//! From JSON to Protobuf's binary encoding. Fields go in the order of their numbers and defaults
//! are left out, so that equal keys have equal bytes.

use jiff::SignedDuration;
use prost_reflect::prost::encoding::{WireType, encode_key, encode_varint};
use serde_json::Value;

use super::{Count, Declared, Field, Form, Kind, Message, NANOS_PER_SECOND, Plan};
use crate::schema::given::{self, Fit, expect, misfit};
use crate::schema::wire::{put_signed, zigzag};
use crate::schema::writer::{calendar_time, name_in};

/// Protobuf's own limit, 10,000 years.
const DURATION_SECONDS_MAX: u64 = 315_576_000_000;

impl Plan {
    /// Appends the indexes of a message, by default the first, and then the message.
    pub fn encode(&self, message: Option<&str>, value: &Value, out: &mut Vec<u8>) -> Fit {
        let in_package = message.and_then(|name| {
            let name = name.trim_start_matches('.').strip_prefix(&self.package)?;
            self.find(name.strip_prefix('.')?)
        });
        let first = self.declared.first().map(|it| it.name.as_str());
        let found = in_package.or_else(|| self.find(message.or(first)?));
        let Some(path) = found else {
            return misfit("its schema has no such message");
        };
        if path.iter().any(|(_, declared)| declared.maps_before > 0) {
            return misfit(
                "its message follows a map field, so readers disagree on its index; \
                 declare it at the top level",
            );
        }
        // The first message has a short form.
        if !matches!(path[..], [(0, _)]) {
            put_signed(out, path.len() as i64);
        }
        for (index, _) in &path {
            put_signed(out, *index as i64);
        }
        let (_, declared) = path[path.len() - 1];
        self.put_message(&self.messages[declared.message], value, out)
    }

    /// Each step to a name such as `Outer.Inner`, with its index.
    fn find(&self, name: &str) -> Option<Vec<(usize, &Declared)>> {
        let mut scope = &self.declared;
        let steps = name.split('.').map(|step| {
            let found = scope.iter().enumerate().find(|(_, it)| it.name == step)?;
            scope = &found.1.nested;
            Some(found)
        });
        steps.collect()
    }

    fn put_message(&self, message: &Message, value: &Value, out: &mut Vec<u8>) -> Fit {
        let parts: [Value; 3] = match message.form {
            Form::Object => return self.put_members(message, value, out),
            Form::Transparent => return self.put_field(&message.fields[0], value, out),
            Form::Choice => {
                let index = match value {
                    Value::Null => 0,
                    Value::Number(_) => 1,
                    Value::String(_) => 2,
                    Value::Bool(_) => 3,
                    Value::Object(_) => 4,
                    Value::Array(_) => 5,
                };
                return self.put_field(&message.fields[index], value, out);
            }
            Form::Timestamp => {
                let since = given::time(value, true)?;
                expect(calendar_time(since), "in the years 1 to 9999")?;
                let (nanos, second) = (since.as_nanos(), NANOS_PER_SECOND.into());
                [
                    (nanos.div_euclid(second) as i64).into(),
                    (nanos.rem_euclid(second) as i64).into(),
                    Value::Null,
                ]
            }
            Form::Duration => {
                let is_number = |text: &str| text.bytes().all(|it| b"-.0123456789".contains(&it));
                let text =
                    (value.as_str()).filter(|it| it.strip_suffix('s').is_some_and(is_number));
                let span: SignedDuration = expect(
                    text.and_then(|it| it.parse().ok()),
                    "seconds such as \"1.5s\"",
                )?;
                if span.as_secs().unsigned_abs() > DURATION_SECONDS_MAX {
                    return misfit("is out of range");
                }
                [
                    span.as_secs().into(),
                    span.subsec_nanos().into(),
                    Value::Null,
                ]
            }
            Form::Decimal => {
                let (unscaled, scale) = given::decimal(value)?;
                let bytes =
                    base64::Engine::encode(&*crate::json::BASE64, unscaled.to_signed_bytes_be());
                [
                    bytes.into(),
                    unscaled.magnitude().to_string().len().into(),
                    scale.into(),
                ]
            }
        };
        (message.fields.iter().zip(&parts))
            .try_for_each(|(field, part)| self.put_field(field, part, out))
    }

    fn put_members(&self, message: &Message, value: &Value, out: &mut Vec<u8>) -> Fit {
        let (members, mut known, mut oneofs) =
            (given::object(value)?, 0, vec![false; message.oneofs]);
        for field in &message.fields {
            let (name, member) = (name_in(&field.label), members.get(name_in(&field.label)));
            known += usize::from(member.is_some());
            let put = match member.filter(|it| !it.is_null() || self.holds_null(field)) {
                None if field.is_required => misfit("is missing"),
                None => Ok(()),
                Some(_)
                    if field
                        .oneof
                        .is_some_and(|it| std::mem::replace(&mut oneofs[it], true)) =>
                {
                    misfit("is set beside another field of its oneof")
                }
                Some(member) => self.put_field(field, member, out),
            };
            put.map_err(|it| it.in_member(name))?;
        }
        match known < members.len() {
            true => given::refuse_unknown(members, |name| {
                message.fields.iter().any(|it| name_in(&it.label) == name)
            }),
            false => Ok(()),
        }
    }

    /// To any other field, `null` means that it is not set.
    fn holds_null(&self, field: &Field) -> bool {
        match (field.count, field.kind) {
            (Count::List | Count::Map, _) => false,
            (_, Kind::Message(index)) => matches!(self.messages[index].form, Form::Choice),
            (_, Kind::Enum(index)) => self.enums[index]
                .first()
                .is_some_and(|(_, name)| name == "null"),
            _ => false,
        }
    }

    fn put_field(&self, field: &Field, value: &Value, out: &mut Vec<u8>) -> Fit {
        let is_packed = !matches!(
            field.wire_type,
            WireType::LengthDelimited | WireType::StartGroup
        );
        match (field.count, field.kind) {
            (Count::Map, Kind::Message(pair)) => {
                given::object(value)?.iter().try_for_each(|(name, member)| {
                    let put = self.put_pair(field, &self.messages[pair], (name, member), out);
                    put.map_err(|it| it.in_member(name))
                })
            }
            (Count::List, _) if value.as_array().is_some_and(Vec::is_empty) => Ok(()),
            (Count::List, _) if is_packed => {
                encode_key(field.number, WireType::LengthDelimited, out);
                delimited(out, |out| {
                    given::each_item(value, |item| self.put_value(field, item, out))
                })
            }
            (Count::List, _) => {
                given::each_item(value, |item| self.put_tagged(field, item, out).map(drop))
            }
            (count, _) => {
                let start = out.len();
                if self.put_tagged(field, value, out)? && count == Count::One {
                    out.truncate(start);
                }
                Ok(())
            }
        }
    }

    fn put_pair(
        &self,
        map: &Field,
        pair: &Message,
        (name, member): (&str, &Value),
        out: &mut Vec<u8>,
    ) -> Fit {
        let [key_field, value_field] = &pair.fields[..] else {
            return misfit("is of a map whose entries have no key and value");
        };
        let key = match key_field.kind {
            Kind::Bool => expect(name.parse::<bool>().ok(), "named true or false")?.into(),
            _ => Value::from(name),
        };
        encode_key(map.number, WireType::LengthDelimited, out);
        delimited(out, |out| {
            self.put_tagged(key_field, &key, out)?;
            self.put_tagged(value_field, member, out).map(drop)
        })
    }

    /// True if the value is its type's default, which is all zeros on the wire.
    fn put_tagged(&self, field: &Field, value: &Value, out: &mut Vec<u8>) -> Fit<bool> {
        encode_key(field.number, field.wire_type, out);
        let start = out.len();
        match field.wire_type {
            WireType::LengthDelimited => delimited(out, |out| self.put_value(field, value, out))?,
            WireType::StartGroup => {
                self.put_value(field, value, out)?;
                encode_key(field.number, WireType::EndGroup, out);
            }
            _ => self.put_value(field, value, out)?,
        }
        Ok(out[start..].iter().all(|&byte| byte == 0))
    }

    fn put_value(&self, field: &Field, value: &Value, out: &mut Vec<u8>) -> Fit {
        let bits = match field.kind {
            Kind::Message(index) => return self.put_message(&self.messages[index], value, out),
            Kind::String => {
                return expect(value.as_str(), "a string").map(|it| out.extend(it.as_bytes()));
            }
            Kind::Bytes => return given::bytes(value).map(|it| out.extend(it)),
            Kind::Bool => expect(value.as_bool(), "true or false")?.into(),
            Kind::Int32 => given::integer::<i32>(value)? as u64,
            Kind::Sint32 => zigzag(given::integer::<i32>(value)?.into()),
            Kind::Uint32 => given::integer::<u32>(value)?.into(),
            Kind::Int64 => given::integer::<i64>(value)? as u64,
            Kind::Sint64 => zigzag(given::integer(value)?),
            Kind::Uint64 => given::integer(value)?,
            Kind::Float => given::float(value)?.to_bits().into(),
            Kind::Double => given::double(value)?.to_bits(),
            Kind::Enum(_) if value.is_number() => given::integer::<i32>(value)? as u64,
            Kind::Enum(index) => {
                let is_it = |name: &str| {
                    value
                        .as_str()
                        .map_or(value.is_null() && name == "null", |it| name_in(name) == it)
                };
                let found = self.enums[index].iter().find(|(_, name)| is_it(name));
                expect(found, "one of the enum's names")?.0 as u64
            }
        };
        match field.wire_type {
            WireType::ThirtyTwoBit => out.extend((bits as u32).to_le_bytes()),
            WireType::SixtyFourBit => out.extend(bits.to_le_bytes()),
            _ => encode_varint(bits, out),
        }
        Ok(())
    }
}

/// Puts the length of what `put` appends in front of it.
fn delimited(out: &mut Vec<u8>, put: impl FnOnce(&mut Vec<u8>) -> Fit) -> Fit {
    let start = out.len();
    put(out)?;
    let end = out.len();
    encode_varint((end - start) as u64, out);
    let length_bytes = out.len() - end;
    out[start..].rotate_right(length_bytes);
    Ok(())
}
