//! The declared settings as a JSON Schema, and as a flat list of dotted keys.

use std::fmt::Write;
use std::sync::LazyLock;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::{Value, json};

use super::Config;

/// Tables whose keys are the user's own.
pub const PROPERTIES: &str = "kafka.properties.";
pub const HEADERS: &str = "push.headers.";

/// The tables that a route can have its own of.
const ROUTE_TABLES: [&str; 4] = ["delivery.", "retry.", "dead_letter.", "push."];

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

/// The route that a key belongs to, if any, and the rest of the key.
pub fn split_route(name: &str) -> (Option<&str>, &str) {
    let split = name
        .strip_prefix("routes.")
        .and_then(|it| it.split_once('.'));
    split.map_or((None, name), |(route, rest)| (Some(route), rest))
}

pub fn is_of_route(name: &str) -> bool {
    name != "delivery.buffer" && ROUTE_TABLES.iter().any(|table| name.starts_with(table))
}

/// A route's key is declared by the top-level one that it stands in for.
pub fn find(name: &str) -> Option<&'static Key> {
    let name = match split_route(name) {
        (Some(_), "topics") => "kafka.topics",
        (Some(_), name) if !is_of_route(name) => return None,
        (None, name) if name.starts_with("routes") => return None,
        (_, name) => name,
    };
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
pub fn nearest(name: &str) -> String {
    let (route, name) = split_route(name);
    // As in `dead_letter = false`, which means that table's main setting.
    let name = match name {
        "dead_letter" => "dead_letter.topic",
        "push" => "push.url",
        name => name,
    };
    let last_word = |name: &str| name.rsplit('.').next().unwrap_or_default().to_owned();
    let likeness = |key: &&str| {
        let whole = strsim::normalized_damerau_levenshtein(name, key);
        let last = strsim::normalized_damerau_levenshtein(&last_word(name), &last_word(key));
        ((whole + last) * 1000.0) as u32
    };
    let known = KEYS.iter().rev().map(|key| match &*key.name {
        "routes.*" => "routes.NAME.topics",
        "kafka.topics" if route.is_some() => "topics",
        name => name,
    });
    let nearest = known.max_by_key(likeness).expect("there are keys");
    match route.filter(|_| nearest == "topics" || is_of_route(nearest)) {
        Some(route) => format!("routes.{route}.{nearest}"),
        None => nearest.into(),
    }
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
    let mut schema = SCHEMA.clone();
    // A route's settings are the top-level ones, or `false`.
    let route = &mut schema["properties"]["routes"]["additionalProperties"]["properties"];
    for table in ROUTE_TABLES.map(|it| it.trim_end_matches('.')) {
        let names = members(&SCHEMA["properties"][table]).into_iter().flatten();
        let own = names.filter(|(name, _)| is_of_route(&format!("{table}.{name}")));
        route[table]["properties"] = Value::from_iter(own.map(|(name, _)| {
            let same = json!({"$ref": format!("#/properties/{table}/properties/{name}")});
            (name, json!({"anyOf": [same, {"const": false}]}))
        }));
    }
    format!("{schema:#}\n")
}
