//! The declared settings as a JSON Schema, and as a flat list of dotted keys.

use std::fmt::Write;
use std::sync::LazyLock;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::Value;

use super::Config;

/// Tables whose keys are the user's own.
pub const PROPERTIES: &str = "kafka.properties.";
pub const HEADERS: &str = "push.headers.";

pub static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    // Any setting can come from the environment, so a file needs none.
    let close = |schema: &mut schemars::Schema| {
        if schema.remove("required").is_some() {
            schema.insert("additionalProperties".into(), false.into());
        }
    };
    let settings = SchemaSettings::draft07().with(|it| it.inline_subschemas = true);
    let generator = settings
        .with_transform(RecursiveTransform(close))
        .into_generator();
    generator.into_root_schema_for::<Config>().to_value()
});

pub static KEYS: LazyLock<Vec<Key>> = LazyLock::new(|| keys_of("", &SCHEMA));

pub struct Key {
    /// Ends in `*` for a table of the user's own keys.
    pub name: String,
    pub schema: &'static Value,
}

impl Key {
    pub fn default(&self) -> Option<String> {
        self.schema.get("default").map(super::values::spelling)
    }
}

/// The settings and tables in a table, each with its schema.
pub fn members(table: &Value) -> Option<&serde_json::Map<String, Value>> {
    table.get("properties")?.as_object()
}

fn keys_of(prefix: &str, table: &'static Value) -> Vec<Key> {
    let keys = members(table)
        .into_iter()
        .flatten()
        .flat_map(|(name, schema)| {
            let name = match members(schema) {
                Some(_) => return keys_of(&format!("{prefix}{name}."), schema),
                None if schema["type"] == "object" => format!("{prefix}{name}.*"),
                None => format!("{prefix}{name}"),
            };
            vec![Key { name, schema }]
        });
    keys.collect()
}

pub fn find(name: &str) -> Option<&'static Key> {
    KEYS.iter().find(|key| match key.name.strip_suffix('*') {
        Some(table) => name.starts_with(table),
        None => key.name == name,
    })
}

/// The environment's name for a key.
pub fn variable(name: &str) -> String {
    format!("PILLION__{}", name.replace('.', "__").to_uppercase())
}

/// The known key that looks most like `name`, or that has its last word in another table.
pub fn nearest(name: &str) -> &'static str {
    let last_word = |name: &str| name.rsplit('.').next().unwrap_or_default().to_owned();
    let likeness = |key: &&Key| {
        let whole = strsim::normalized_damerau_levenshtein(name, &key.name);
        let last = strsim::normalized_damerau_levenshtein(&last_word(name), &last_word(&key.name));
        ((whole + last) * 1000.0) as u32
    };
    &KEYS
        .iter()
        .rev()
        .max_by_key(likeness)
        .expect("there are keys")
        .name
}

/// The table in `docs/configuration.md`.
pub fn reference() -> String {
    let mut table = String::from("| Key | Default | Meaning |\n| --- | --- | --- |\n");
    for key in KEYS.iter() {
        let default = key
            .default()
            .map(|it| format!("`{it}`"))
            .unwrap_or_default();
        let help = key.schema["description"]
            .as_str()
            .unwrap_or_default()
            .replace('\n', " ");
        let _ = writeln!(table, "| `{}` | {default} | {help} |", key.name);
    }
    table
}

/// The text of `config/pillion.schema.json`.
pub fn json_schema() -> String {
    format!("{:#}\n", *SCHEMA)
}
