//! A TOML or YAML file as a table, within limits of size and nesting.

use std::io::Read;
use std::path::Path;

use config::{File, FileFormat, Map, Source as _, Value};
use yaml_rust2::parser::{Event, Parser};

const FILE_BYTES_MAX: u64 = 1 << 20;
const YAML_DEPTH_MAX: usize = 16;
const YAML_ALIASES_MAX: usize = 10;

pub fn parse(path: &Path) -> Result<Map<String, Value>, String> {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let format = match extension.to_str() {
        Some("toml") => FileFormat::Toml,
        Some("yaml" | "yml") => FileFormat::Yaml,
        _ => {
            return Err(
                "name the file *.toml, *.yaml or *.yml, so that its format is known".into(),
            );
        }
    };
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes));
    if read.map_err(|error| format!("cannot be read: {error}"))? as u64 > FILE_BYTES_MAX {
        return Err("is larger than 1 MiB; is it the right file?".into());
    }
    let text = String::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'));
    let text = text.ok_or("is not UTF-8 text; save it as UTF-8")?;
    let text = text.trim_start_matches('\u{feff}');
    if format == FileFormat::Yaml {
        check_yaml_limits(text)?;
    }
    File::from_str(text, format).collect().map_err(|error| {
        // The parser quotes the faulty line in a gutter, and that line may hold a password.
        let is_quote = |line: &&str| {
            line.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit())
                .starts_with('|')
        };
        let error = error.to_string();
        error
            .lines()
            .filter(|line| !line.is_empty() && !is_quote(line))
            .collect::<Vec<_>>()
            .join(": ")
            + if format == FileFormat::Yaml {
                "; a value that begins with { or holds \": \" needs quotes"
            } else {
                ""
            }
    })
}

/// The loader recurses and copies what an alias names, both without limit. It reports bad syntax.
fn check_yaml_limits(text: &str) -> Result<(), String> {
    let mut parser = Parser::new_from_str(text);
    let (mut depth, mut aliases) = (0, 0);
    while depth <= YAML_DEPTH_MAX && aliases <= YAML_ALIASES_MAX {
        match parser.next_token().map(|(event, _)| event) {
            Ok(Event::MappingStart(..) | Event::SequenceStart(..)) => depth += 1,
            Ok(Event::MappingEnd | Event::SequenceEnd) => depth -= 1,
            Ok(Event::Alias(_)) => aliases += 1,
            Ok(Event::StreamEnd) | Err(_) => return Ok(()),
            Ok(_) => {}
        }
    }
    Err(format!(
        "nests deeper than {YAML_DEPTH_MAX} or has more than {YAML_ALIASES_MAX} aliases; write it out plainly"
    ))
}
