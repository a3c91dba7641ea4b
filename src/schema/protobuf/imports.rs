//! Parses `.proto` texts and supplies what they import.

use prost_reflect::DescriptorPool;
use prost_reflect::prost_types::{
    DescriptorProto, EnumDescriptorProto, FileDescriptorProto, UninterpretedOption,
};
use protox::file::{File, FileResolver, GoogleFileResolver};
use protox::{Compiler, Error};

use crate::schema::Reference;

/// The registry keeps no file name for the schema itself.
pub const ROOT: &str = "(schema)";

/// The files that a registry has built in, so that serializers register no reference for them.
/// Each starts at a line `// file: NAME`.
const BUILT_IN: &str = include_str!("built_in.txt");

/// Custom options are dropped: they never change the bytes, and resolving them can only fail.
pub fn parse(name: &str, text: &str) -> Result<FileDescriptorProto, Error> {
    let mut file = FileDescriptorProto::from(File::from_source(name, text)?);
    file.source_code_info = None;
    file.options = None;
    file.service.clear();
    file.extension.iter_mut().for_each(|e| e.options = None);
    drop_options(&mut file.message_type, &mut file.enum_type);
    Ok(file)
}

pub fn link(root: FileDescriptorProto, references: &[Reference]) -> Result<DescriptorPool, Error> {
    let references = references.to_vec();
    let mut compiler = Compiler::with_file_resolver(Imports { root, references });
    Ok(compiler.open_file(ROOT)?.descriptor_pool())
}

struct Imports {
    root: FileDescriptorProto,
    references: Vec<Reference>,
}

impl FileResolver for Imports {
    fn open_file(&self, name: &str) -> Result<File, Error> {
        if name == ROOT {
            return Ok(File::from_file_descriptor_proto(self.root.clone()));
        }
        GoogleFileResolver::new()
            .open_file(name)
            .or_else(|missing| {
                let file = match self.references.iter().find(|r| r.name == name) {
                    Some(reference) => parse(name, &reference.text)?,
                    None => parse(name, &built_in(name).ok_or(missing)?)?,
                };
                Ok(File::from_file_descriptor_proto(file))
            })
    }
}

fn built_in(name: &str) -> Option<String> {
    let mut files = BUILT_IN.split("// file: ").skip(1);
    let body = files.find_map(|file| file.strip_prefix(name)?.strip_prefix('\n'))?;
    Some(format!("syntax = \"proto3\";{body}"))
}

fn drop_options(messages: &mut [DescriptorProto], enums: &mut [EnumDescriptorProto]) {
    for message in messages {
        if let Some(options) = &mut message.options {
            keep_only("map_entry", &mut options.uninterpreted_option);
        }
        let fields = message.field.iter_mut().chain(&mut message.extension);
        fields.for_each(|field| field.options = None);
        (message.oneof_decl.iter_mut()).for_each(|oneof| oneof.options = None);
        (message.extension_range.iter_mut()).for_each(|range| range.options = None);
        drop_options(&mut message.nested_type, &mut message.enum_type);
    }
    for enumeration in enums {
        if let Some(options) = &mut enumeration.options {
            keep_only("allow_alias", &mut options.uninterpreted_option);
        }
        (enumeration.value.iter_mut()).for_each(|value| value.options = None);
    }
}

fn keep_only(name: &str, options: &mut Vec<UninterpretedOption>) {
    options.retain(
        |option| matches!(&option.name[..], [part] if !part.is_extension && part.name_part == name),
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_file_links() {
        let names = BUILT_IN.lines().filter_map(|l| l.strip_prefix("// file: "));
        let text: String = names.map(|name| format!("import {name:?};")).collect();
        let pool = link(parse(ROOT, &text).unwrap(), &[]).unwrap();
        assert!(pool.get_message_by_name("google.type.Money").is_some());
    }
}
