//! From an Avro schema to its plan.
//!
//! Only what shapes the bytes is read. The registry has accepted the schema already, and many
//! that are in use have a default or a name that a strict parser would refuse.

use anyhow::{Context, Result, bail, ensure};
use foldhash::HashMap;
use serde_json::Value;

use super::{Clock, Digits, Field, Length, Plan, Type};
use crate::schema::Reference;
use crate::schema::writer::label;

/// Every name in a namespace repeats it, so a long one would multiply the schema's size.
const NAME_LENGTH_MAX: usize = 1024;

pub fn compile(text: &str, references: &[Reference]) -> Result<Plan> {
    let mut compiler = Compiler::default();
    let mut root = compiler.document(text)?;
    for Reference { name, text } in references {
        compiler
            .document(text)
            .with_context(|| format!("in the reference {name}"))?;
    }
    let mut named = Vec::new();
    for (name, definition) in compiler.named {
        named.push(definition.with_context(|| format!("the type {name} is not defined"))?);
    }
    let kinds: Vec<u8> = named.iter().map(|of| json_kinds(of, &[])).collect();
    for of in named.iter_mut().chain([&mut root]) {
        drop_needless_labels(of, &kinds);
    }
    Ok(Plan {
        root,
        named,
        named_kinds: kinds,
    })
}

#[derive(Default)]
struct Compiler {
    indexes: HashMap<String, usize>,
    /// A name gets its place when it is first met, so references may come in any order.
    named: Vec<(String, Option<Type>)>,
}

impl Compiler {
    fn document(&mut self, text: &str) -> Result<Type> {
        // The parser's own limit on nesting bounds the recursion below.
        self.schema(&serde_json::from_str(text)?, "")
    }

    fn schema(&mut self, schema: &Value, namespace: &str) -> Result<Type> {
        let type_name = match schema {
            Value::Array(branches) => return self.union(branches, namespace),
            Value::String(name) => name,
            _ => match schema.get("type").context("a schema has no type")? {
                Value::String(name) => name,
                inner => return self.schema(inner, namespace),
            },
        };
        let plain = match type_name.as_str() {
            "null" => Type::Null,
            "boolean" => Type::Boolean,
            "int" => Type::Int,
            "long" => Type::Long,
            "float" => Type::Float,
            "double" => Type::Double,
            "string" => Type::String,
            "bytes" => Type::Bytes(Length::Prefixed),
            "array" => Type::Array(self.schema(&schema["items"], namespace)?.into()),
            "map" => Type::Map(self.schema(&schema["values"], namespace)?.into()),
            "record" | "error" | "enum" | "fixed" if schema.is_object() => {
                self.define(type_name, schema, namespace)?
            }
            name => Type::Named(self.index(full_name(name, namespace)?)),
        };
        Ok(logical_type(&plain, schema).unwrap_or(plain))
    }

    fn define(&mut self, type_name: &str, schema: &Value, enclosing: &str) -> Result<Type> {
        let namespace = schema["namespace"].as_str().unwrap_or(enclosing);
        let name = full_name(name_of(schema)?, namespace)?;
        let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
        let definition = match type_name {
            "enum" => {
                let symbols = list(schema, "symbols")?.iter();
                let symbols = symbols.map(|symbol| symbol.as_str().map(json_escape_simd::escape));
                let symbols = symbols.collect::<Option<_>>();
                Type::Enum(symbols.context("a symbol is not a string")?)
            }
            "fixed" => {
                let size = schema["size"].as_u64().context("a fixed has no size")?;
                let plain = Type::Bytes(Length::Fixed(size.try_into()?));
                logical_type(&plain, schema).unwrap_or(plain)
            }
            _ => {
                let fields = list(schema, "fields")?.iter().map(|field| {
                    Ok(Field {
                        of: self.schema(&field["type"], namespace)?,
                        label: label(name_of(field)?),
                        default: field.get("default").cloned().map(Box::new),
                    })
                });
                Type::Record(fields.collect::<Result<_>>()?)
            }
        };
        let index = self.index(name);
        self.named[index].1.get_or_insert(definition);
        Ok(Type::Named(index))
    }

    fn union(&mut self, schemas: &[Value], namespace: &str) -> Result<Type> {
        let mut branches = Vec::new();
        for schema in schemas {
            let branch = self.schema(schema, namespace)?;
            let name = match &branch {
                Type::Union(_) => bail!("a union holds a union"),
                Type::Null => None,
                Type::Named(index) => Some(self.named[*index].0.as_str()),
                _ => std::iter::successors(Some(schema), |schema| schema.get("type"))
                    .find_map(Value::as_str),
            };
            branches.push((name.map(label), branch));
        }
        Ok(Type::Union(branches))
    }

    fn index(&mut self, name: String) -> usize {
        *self.indexes.entry(name).or_insert_with_key(|name| {
            self.named.push((name.clone(), None));
            self.named.len() - 1
        })
    }
}

fn name_of(schema: &Value) -> Result<&str> {
    schema["name"].as_str().context("a name is missing")
}

fn list<'a>(schema: &'a Value, key: &str) -> Result<&'a Vec<Value>> {
    let list = schema[key].as_array();
    list.with_context(|| format!("the list of {key} is missing"))
}

fn full_name(name: &str, namespace: &str) -> Result<String> {
    ensure!(
        name.len() + namespace.len() <= NAME_LENGTH_MAX,
        "a name is longer than {NAME_LENGTH_MAX} bytes"
    );
    Ok(if name.contains('.') || namespace.is_empty() {
        name.trim_start_matches('.').to_owned()
    } else {
        format!("{namespace}.{name}")
    })
}

/// `None` for one that is unknown or on the wrong type, which the specification says to ignore.
fn logical_type(plain: &Type, schema: &Value) -> Option<Type> {
    Some(match (schema["logicalType"].as_str()?, plain) {
        ("decimal", Type::Bytes(length)) => {
            let scale = schema.get("scale").map_or(Some(0), Value::as_u64)?;
            let precision = schema["precision"]
                .as_u64()
                .map_or(usize::MAX, |it| it as usize);
            let scale = scale.try_into().ok()?;
            Type::Decimal(*length, Digits { precision, scale })
        }
        ("big-decimal", Type::Bytes(Length::Prefixed)) => Type::BigDecimal,
        ("uuid", Type::Bytes(Length::Fixed(16))) => Type::Uuid,
        ("duration", Type::Bytes(Length::Fixed(12))) => Type::Duration,
        ("date", Type::Int) => Type::Date,
        ("time-millis", Type::Int) => Type::Time(Clock::OfDay, 3),
        ("time-micros", Type::Long) => Type::Time(Clock::OfDay, 6),
        ("timestamp-millis", Type::Long) => Type::Time(Clock::Utc, 3),
        ("timestamp-micros", Type::Long) => Type::Time(Clock::Utc, 6),
        ("timestamp-nanos", Type::Long) => Type::Time(Clock::Utc, 9),
        ("local-timestamp-millis", Type::Long) => Type::Time(Clock::Local, 3),
        ("local-timestamp-micros", Type::Long) => Type::Time(Clock::Local, 6),
        ("local-timestamp-nanos", Type::Long) => Type::Time(Clock::Local, 9),
        _ => return None,
    })
}

/// A union keeps its labels only if two of its branches can give the same kind of JSON value.
fn drop_needless_labels(of: &mut Type, named_kinds: &[u8]) {
    match of {
        Type::Array(inner) | Type::Map(inner) => drop_needless_labels(inner, named_kinds),
        Type::Record(fields) => {
            for field in fields {
                drop_needless_labels(&mut field.of, named_kinds);
            }
        }
        Type::Union(branches) => {
            let (mut seen, mut shared) = (0, 0);
            for (_, branch) in branches.iter_mut() {
                drop_needless_labels(branch, named_kinds);
                let kinds = json_kinds(branch, named_kinds);
                shared |= seen & kinds;
                seen |= kinds;
            }
            if shared == 0 {
                branches.iter_mut().for_each(|(label, _)| *label = None);
            }
        }
        _ => {}
    }
}

const KINDS: [u8; 5] = [1, 2, 4, 8, 16];

pub(super) fn json_kind(value: &Value) -> u8 {
    let [boolean, number, string, array, object] = KINDS;
    match value {
        Value::Null => 0,
        Value::Bool(_) => boolean,
        Value::Number(_) => number,
        Value::String(_) => string,
        Value::Array(_) => array,
        Value::Object(_) => object,
    }
}

/// The kinds of JSON value that a type can give, one bit each.
pub(super) fn json_kinds(of: &Type, named_kinds: &[u8]) -> u8 {
    let [boolean, number, string, array, object] = KINDS;
    match of {
        Type::Null | Type::Union(_) => 0,
        Type::Boolean => boolean,
        Type::Int | Type::Long => number,
        // NaN is a string, and a time beyond the calendar is a number.
        Type::Float | Type::Double | Type::Date | Type::Time(..) => number | string,
        Type::String | Type::Enum(_) | Type::Uuid => string,
        Type::Bytes(_) | Type::Decimal(..) | Type::BigDecimal => string,
        Type::Array(_) => array,
        Type::Map(_) | Type::Record(_) | Type::Duration => object,
        Type::Named(index) => named_kinds[*index],
    }
}
