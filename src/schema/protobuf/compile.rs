//! From a `.proto` text to its plan, which holds only the types that a payload can reach.

use anyhow::{Context, Result};
use foldhash::HashMap;
use prost_reflect::prost::encoding::WireType;
use prost_reflect::prost_types::DescriptorProto;
use prost_reflect::{self as reflect, DescriptorPool, EnumDescriptor, MessageDescriptor};

use super::imports::{self, ROOT};
use super::{Count, Declared, Field, Form, Kind, Message, Plan};
use crate::schema::Reference;
use crate::schema::writer::label;

pub fn compile(text: &str, references: &[Reference]) -> Result<Plan> {
    let root = imports::parse(ROOT, text)?;
    let mut compiler = Compiler {
        pool: imports::link(root.clone(), references)?,
        indexes: HashMap::default(),
        reached: Vec::new(),
        enums: Vec::new(),
    };
    let declared = compiler.declared(root.package(), &root.message_type)?;
    let mut messages = Vec::new();
    while let Some(descriptor) = compiler.reached.get(messages.len()).cloned() {
        messages.push(compiler.message(&descriptor));
    }
    Ok(Plan {
        package: root.package().into(),
        declared,
        messages,
        enums: compiler.enums,
    })
}

struct Compiler {
    pool: DescriptorPool,
    /// By full name, into `reached` for a message and `enums` for an enum.
    indexes: HashMap<String, usize>,
    reached: Vec<MessageDescriptor>,
    enums: Vec<Vec<(i32, String)>>,
}

impl Compiler {
    /// The messages in the registered text. The entry type that a `map<K, V>` implies is not among
    /// them, while one that is spelled out is. Before linking, only the implied ones have the option.
    fn declared(&mut self, scope: &str, messages: &[DescriptorProto]) -> Result<Vec<Declared>> {
        (messages.iter().enumerate())
            .filter(|(_, message)| !message.options.as_ref().is_some_and(|o| o.map_entry()))
            .enumerate()
            .map(|(place, (place_with_maps, message))| {
                let name = format!("{scope}.{}", message.name());
                let descriptor = self.pool.get_message_by_name(&name);
                Ok(Declared {
                    name: message.name().into(),
                    message: self.reach(descriptor.with_context(|| format!("no type {name}"))?),
                    maps_before: place_with_maps - place,
                    nested: self.declared(&name, &message.nested_type)?,
                })
            })
            .collect()
    }

    fn message(&mut self, descriptor: &MessageDescriptor) -> Message {
        let mut fields = Vec::new();
        for field in descriptor.fields() {
            let count = match () {
                () if field.is_map() => Count::Map,
                () if field.is_list() => Count::List,
                () if field.supports_presence() => Count::Optional,
                () => Count::One,
            };
            let oneof = field.containing_oneof().filter(|o| !o.is_synthetic());
            let oneof = oneof.and(field.field_descriptor_proto().oneof_index);
            fields.push(Field {
                number: field.number(),
                label: label(field.name()),
                kind: self.kind(field.kind()),
                wire_type: wire_type(&field.kind(), field.is_group()),
                count,
                is_required: field.is_required(),
                oneof: oneof.map(|index| index as usize),
            });
        }
        for extension in descriptor.extensions() {
            let is_list = extension.is_list();
            fields.push(Field {
                number: extension.number(),
                label: label(extension.json_name()),
                kind: self.kind(extension.kind()),
                wire_type: wire_type(&extension.kind(), extension.is_group()),
                count: if is_list {
                    Count::List
                } else {
                    Count::Optional
                },
                is_required: false,
                oneof: None,
            });
        }
        fields.sort_by_key(|field| field.number);
        let last_oneof = fields.iter().filter_map(|field| field.oneof).max();
        Message {
            defaulted: (0..fields.len())
                .filter(|&index| fields[index].count != Count::Optional)
                .collect(),
            oneofs: last_oneof.map_or(0, |index| index + 1),
            form: form(descriptor, &fields),
            fields,
        }
    }

    fn kind(&mut self, kind: reflect::Kind) -> Kind {
        use reflect::Kind as Of;
        match kind {
            Of::Bool => Kind::Bool,
            Of::Int32 | Of::Sfixed32 => Kind::Int32,
            Of::Sint32 => Kind::Sint32,
            Of::Uint32 | Of::Fixed32 => Kind::Uint32,
            Of::Int64 | Of::Sfixed64 => Kind::Int64,
            Of::Sint64 => Kind::Sint64,
            Of::Uint64 | Of::Fixed64 => Kind::Uint64,
            Of::Float => Kind::Float,
            Of::Double => Kind::Double,
            Of::String => Kind::String,
            Of::Bytes => Kind::Bytes,
            Of::Message(descriptor) => Kind::Message(self.reach(descriptor)),
            Of::Enum(descriptor) => {
                let index = self.indexes.entry(descriptor.full_name().to_owned());
                Kind::Enum(*index.or_insert_with(|| {
                    self.enums.push(enum_names(&descriptor));
                    self.enums.len() - 1
                }))
            }
        }
    }

    fn reach(&mut self, descriptor: MessageDescriptor) -> usize {
        let index = self.indexes.entry(descriptor.full_name().to_owned());
        *index.or_insert_with(|| {
            self.reached.push(descriptor);
            self.reached.len() - 1
        })
    }
}

fn wire_type(kind: &reflect::Kind, is_group: bool) -> WireType {
    if is_group {
        WireType::StartGroup
    } else {
        kind.wire_type()
    }
}

fn enum_names(descriptor: &EnumDescriptor) -> Vec<(i32, String)> {
    if descriptor.full_name() == "google.protobuf.NullValue" {
        return vec![(0, "null".to_owned())];
    }
    let mut names: Vec<_> = (descriptor.enum_descriptor_proto().value.iter())
        .map(|value| (value.number(), json_escape_simd::escape(value.name())))
        .collect();
    // Of aliases, the first declared is the name.
    names.sort_by_key(|(number, _)| *number);
    names.dedup_by_key(|(number, _)| *number);
    names
}

/// A schema may declare anything under a well-known name. Google's types are therefore known by
/// their files, which no schema can replace, and Confluent's by its fields.
fn form(descriptor: &MessageDescriptor, fields: &[Field]) -> Form {
    let is_decimal = || {
        let layout = fields.iter().map(|f| (f.number, f.kind, f.count));
        let expected = [(1, Kind::Bytes), (2, Kind::Uint32), (3, Kind::Int32)];
        layout.eq(expected.map(|(number, kind)| (number, kind, Count::One)))
    };
    match (descriptor.parent_file().name(), descriptor.full_name()) {
        ("google/protobuf/timestamp.proto", _) => Form::Timestamp,
        ("google/protobuf/duration.proto", _) => Form::Duration,
        ("google/protobuf/struct.proto", "google.protobuf.Value") => Form::Choice,
        (
            "google/protobuf/struct.proto",
            "google.protobuf.Struct" | "google.protobuf.ListValue",
        )
        | ("google/protobuf/wrappers.proto", _) => Form::Transparent,
        (_, "confluent.type.Decimal") if is_decimal() => Form::Decimal,
        _ => Form::Object,
    }
}
