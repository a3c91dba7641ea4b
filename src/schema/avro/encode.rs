//! From JSON to Avro's binary encoding.

use jiff::civil::{Date, Time};
use serde_json::Value;

use super::compile::{json_kind, json_kinds};
use super::{Clock, Length, Plan, Type};
use crate::schema::given::{self, Fit, expect, misfit};
use crate::schema::wire::{put_signed, put_sized};
use crate::schema::writer::{EPOCH, name_in};

/// A schema's defaults can hold themselves, or multiply without end.
const DEFAULTS_MAX: usize = 4 << 20;
const DEFAULT_DEPTH_MAX: usize = 32;
const BYTES_MAX: usize = 32 << 20;

struct Encoding<'a> {
    plan: &'a Plan,
    out: &'a mut Vec<u8>,
    /// Above 0 within a default, which has Avro's own JSON form.
    default_depth: usize,
    defaults: usize,
}

impl Plan {
    pub fn encode(&self, value: &Value, out: &mut Vec<u8>) -> Fit {
        // As in decoding, a schema of just `bytes` has no length in front.
        if let Type::Bytes(Length::Prefixed) | Type::Decimal(Length::Prefixed, _) = self.root {
            out.extend(bytes_of(&self.root, value)?);
            return Ok(());
        }
        let mut encoding = Encoding {
            plan: self,
            out,
            default_depth: 0,
            defaults: 0,
        };
        encoding.put(&self.root, value)
    }
}

impl Encoding<'_> {
    fn put(&mut self, of: &Type, value: &Value) -> Fit {
        let (out, is_default) = (&mut *self.out, self.default_depth > 0);
        self.defaults += usize::from(is_default);
        if out.len() > BYTES_MAX
            || self.defaults > DEFAULTS_MAX
            || self.default_depth > DEFAULT_DEPTH_MAX
        {
            return misfit("grows too large with the schema's defaults");
        }
        match of {
            Type::Null => expect(value.as_null(), "null")?,
            Type::Boolean => out.push(expect(value.as_bool(), "true or false")?.into()),
            Type::Int => put_signed(out, given::integer::<i32>(value)?.into()),
            Type::Long => put_signed(out, given::integer(value)?),
            Type::Float => out.extend(given::float(value)?.to_le_bytes()),
            Type::Double => out.extend(given::double(value)?.to_le_bytes()),
            Type::String => put_sized(out, expect(value.as_str(), "a string")?.as_bytes()),
            Type::Bytes(_) | Type::Decimal(..) | Type::BigDecimal | Type::Uuid | Type::Duration => {
                let bytes = if is_default {
                    latin_1(value)?
                } else {
                    bytes_of(of, value)?
                };
                match length_of(of) {
                    Length::Prefixed => put_sized(out, &bytes),
                    Length::Fixed(length) if bytes.len() == length => out.extend(bytes),
                    Length::Fixed(length) => return misfit(format!("must take {length} bytes")),
                }
            }
            Type::Date => put_signed(out, days(value)?.into()),
            Type::Time(clock, digits) => put_signed(out, ticks(*clock, *digits, value)?),
            Type::Enum(symbols) => {
                let found = symbols
                    .iter()
                    .position(|it| Some(name_in(it)) == value.as_str());
                put_signed(out, expect(found, "one of the enum's symbols")? as i64);
            }
            Type::Array(items) => {
                self.begin_block(value.as_array().map_or(0, Vec::len));
                given::each_item(value, |item| self.put(items, item))?;
                self.out.push(0);
            }
            Type::Map(values) => {
                let members = given::object(value)?;
                self.begin_block(members.len());
                for (name, member) in members {
                    put_sized(self.out, name.as_bytes());
                    self.put(values, member).map_err(|it| it.in_member(name))?;
                }
                self.out.push(0);
            }
            Type::Record(fields) => {
                let members = given::object(value)?;
                let is_field = |name: &str| fields.iter().any(|it| name_in(&it.label) == name);
                let present = fields
                    .iter()
                    .filter(|it| members.contains_key(name_in(&it.label)));
                if present.count() < members.len() && !is_default {
                    given::refuse_unknown(members, is_field)?;
                }
                for field in fields {
                    let name = name_in(&field.label);
                    let put = match (members.get(name), &field.default) {
                        (Some(member), _) => self.put(&field.of, member),
                        (None, Some(default)) => self.put_default(&field.of, default),
                        (None, None) => {
                            (self.put(&field.of, &Value::Null)).or_else(|_| misfit("is missing"))
                        }
                    };
                    put.map_err(|it| it.in_member(name))?;
                }
            }
            Type::Union(branches) => self.put_branch(branches, value)?,
            Type::Named(index) => self.put(&self.plan.named[*index], value)?,
        }
        Ok(())
    }

    fn put_default(&mut self, of: &Type, default: &Value) -> Fit {
        self.default_depth += 1;
        let put = self.put(of, default);
        self.default_depth -= 1;
        put
    }

    fn put_branch(&mut self, branches: &[(Option<Box<str>>, Type)], value: &Value) -> Fit {
        let labels = || {
            branches
                .iter()
                .filter_map(|(label, _)| label.as_deref().map(name_in))
        };
        let (index, value) = if value.is_null() {
            let null = branches.iter().position(|(_, of)| matches!(of, Type::Null));
            (null.map_or_else(|| misfit("must not be null"), Ok)?, value)
        } else if labels().next().is_some() && self.default_depth == 0 {
            let only = value
                .as_object()
                .filter(|it| it.len() == 1)
                .and_then(|it| it.iter().next());
            let found = only.and_then(|(name, inner)| {
                let is_named =
                    |label: &Option<Box<str>>| label.as_deref().map(name_in) == Some(name);
                Some((
                    branches.iter().position(|(label, _)| is_named(label))?,
                    inner,
                ))
            });
            let names = || Vec::from_iter(labels()).join(", ");
            found.map_or_else(
                || misfit(format!("must be an object that names one of {}", names())),
                Ok,
            )?
        } else {
            let is_of_kind = |of| json_kinds(of, &self.plan.named_kinds) & json_kind(value) != 0;
            let found = branches.iter().position(|(_, of)| is_of_kind(of));
            // The first that is not null then says what it must be.
            let found = found.or(branches
                .iter()
                .position(|(_, of)| !matches!(of, Type::Null)));
            (expect(found, "null")?, value)
        };
        put_signed(self.out, index as i64);
        self.put(&branches[index].1, value)
    }

    fn begin_block(&mut self, count: usize) {
        if count > 0 {
            put_signed(self.out, count as i64);
        }
    }
}

fn length_of(of: &Type) -> Length {
    match of {
        Type::Bytes(length) | Type::Decimal(length, _) => *length,
        Type::Uuid => Length::Fixed(16),
        Type::Duration => Length::Fixed(12),
        _ => Length::Prefixed,
    }
}

/// For the types that are bytes underneath.
fn bytes_of(of: &Type, value: &Value) -> Fit<Vec<u8>> {
    let mut bytes = Vec::new();
    match of {
        Type::Decimal(length, digits) => {
            let unscaled = given::decimal_at(value, digits.scale)?;
            if unscaled.magnitude().to_string().len() > digits.precision {
                return misfit(format!("has more than {} digits", digits.precision));
            }
            let shortest = unscaled.to_signed_bytes_be();
            if let Length::Fixed(length @ ..BYTES_MAX) = *length {
                let sign = if shortest[0] >= 0x80 { 0xff } else { 0 };
                bytes.resize(length.saturating_sub(shortest.len()), sign);
            }
            bytes.extend(shortest);
        }
        Type::BigDecimal => {
            let (unscaled, scale) = given::decimal(value)?;
            put_sized(&mut bytes, &unscaled.to_signed_bytes_be());
            put_signed(&mut bytes, scale.into());
        }
        Type::Uuid => {
            let hex = value
                .as_str()
                .map(|it| it.replace('-', ""))
                .filter(|it| it.len() == 32 && !it.starts_with('+'));
            let number = hex.and_then(|hex| u128::from_str_radix(&hex, 16).ok());
            bytes.extend(expect(number, "a UUID")?.to_be_bytes());
        }
        Type::Duration => {
            let names = ["months", "days", "milliseconds"];
            given::refuse_unknown(given::object(value)?, |name| names.contains(&name))?;
            for name in names {
                let number: u32 = given::integer(&value[name]).map_err(|it| it.in_member(name))?;
                bytes.extend(number.to_le_bytes());
            }
        }
        _ => return given::bytes(value),
    }
    Ok(bytes)
}

/// A default spells each byte as one character.
fn latin_1(default: &Value) -> Fit<Vec<u8>> {
    let bytes = default
        .as_str()
        .and_then(|text| text.chars().map(|it| it.try_into().ok()).collect());
    bytes.map_or_else(
        || misfit("is missing, and its default does not fit its type"),
        Ok,
    )
}

fn days(value: &Value) -> Fit<i32> {
    let Some(text) = value.as_str() else {
        return given::integer(value);
    };
    let date = text.parse::<Date>().ok().filter(|_| text.len() == 10);
    let since = expect(date, "a date such as \"2027-01-02\"")?.duration_since(EPOCH.date());
    Ok((since.as_hours() / 24) as i32)
}

/// Digits past the type's own are dropped, as Avro's libraries do.
fn ticks(clock: Clock, digits: u8, value: &Value) -> Fit<i64> {
    let elapsed = match (value.as_str(), clock) {
        (None, Clock::OfDay) if digits == 3 => return given::integer::<i32>(value).map(i64::from),
        (None, _) => return given::integer(value),
        (Some(text), Clock::OfDay) => expect(
            // The parser would drop a date or an offset.
            (text.parse::<Time>().ok())
                .filter(|_| text.bytes().all(|it| b":.0123456789".contains(&it))),
            "a time of day such as \"10:00:00\"",
        )?
        .duration_since(Time::MIN),
        (Some(_), clock) => given::time(value, matches!(clock, Clock::Utc))?,
    };
    let ticks = elapsed
        .as_nanos()
        .div_euclid(10_i128.pow(9 - u32::from(digits)));
    ticks.try_into().or_else(|_| misfit("is out of range"))
}
