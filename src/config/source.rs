//! The settings' raw values: a file, then the environment, flattened to dotted keys.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use config::{Environment, Source as _, ValueKind};
use serde_json::Value;

use super::keys::{self, HEADERS, KEYS, PROPERTIES};
use super::values::{QUOTE_IT, is_blank, spelling};
use super::{Mistakes, properties};

#[derive(Default)]
pub struct Source {
    pub(super) values: BTreeMap<String, Value>,
    pub(super) mistakes: Mistakes,
    pub(super) namespace: Option<String>,
    pub(super) pod: String,
}

impl Source {
    /// Fails only if the file cannot be parsed; other mistakes wait to be reported together.
    pub fn gather(file: Option<&Path>) -> Result<Self, Mistakes> {
        let variable = |name| {
            std::env::var(name)
                .ok()
                .map(|v| v.trim().to_owned())
                .filter(|v| !v.is_empty())
        };
        let host = || gethostname::gethostname().to_string_lossy().into_owned();
        let mut source = Self {
            namespace: variable("POD_NAMESPACE"),
            pod: variable("POD_NAME").unwrap_or_else(host),
            ..Self::default()
        };
        if let Some(path) = file {
            let table = super::file::parse(path)
                .map_err(|cause| Mistakes::one(&path.to_string_lossy(), cause))?;
            table
                .into_iter()
                .for_each(|(name, value)| source.flatten(&name, value));
        }
        let variables = Environment::with_prefix("PILLION")
            .separator("__")
            .collect();
        let not_text = |_| {
            Mistakes::one(
                "the environment",
                "a PILLION__ variable is not UTF-8".into(),
            )
        };
        let mut variables = Vec::from_iter(variables.map_err(not_text)?);
        variables.sort_by(|(a, _), (b, _)| a.cmp(b));
        let mut overrides = Self::default();
        for (name, value) in variables {
            overrides.insert(key_of_variable(name), value.to_string().into());
        }
        source.mistakes.extend(overrides.mistakes);
        for (name, raw) in overrides.values {
            source.remove_any_spelling(&name);
            source.values.insert(name, raw);
        }
        source.note_misspelt_variables();
        // An empty variable, as templates leave behind, means the default.
        // In a route that is not the same as leaving it out, which inherits.
        (source.values).retain(|name, raw| !is_blank(raw) || keys::split_route(name).0.is_some());
        Ok(source)
    }

    /// Gives a setting a value unless the user has.
    pub fn set_default(&mut self, name: &str, value: &str) {
        self.values
            .entry(name.into())
            .or_insert_with(|| value.into());
    }

    pub fn has_table(&self, prefix: &str) -> bool {
        self.values.keys().any(|name| name.starts_with(prefix))
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.values.insert(name.into(), value.into());
    }

    pub fn remove_table(&mut self, prefix: &str) {
        self.values.retain(|name, _| !name.starts_with(prefix));
    }

    /// The settings in force, defaults included and secrets hidden, as `key = value` lines.
    pub fn describe(&self) -> String {
        let defaults = KEYS
            .iter()
            .filter_map(|key| Some((&*key.name, key.default()?.into())));
        let mut values: BTreeMap<_, Value> = defaults.collect();
        values.extend(
            self.values
                .iter()
                .map(|(name, raw)| (name.as_str(), raw.clone())),
        );
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by_key(|&(name, _)| {
            let place = keys::find(name).and_then(|key| KEYS.element_offset(key));
            (keys::split_route(name).0, place)
        });

        let mut lines = String::new();
        for (name, raw) in values {
            let shown = match raw {
                _ if is_secret(name) => "\"(hidden)\"".to_owned(),
                Value::String(url) if name.ends_with("url") && url.contains('?') => {
                    format!(
                        "{:?}",
                        format!("{}?(hidden)", url.split('?').next().unwrap_or_default())
                    )
                }
                Value::String(text) => format!("{:?}", text.trim()),
                Value::Array(items) => format!("{:?}", Vec::from_iter(items.iter().map(spelling))),
                other => other.to_string(),
            };
            let _ = writeln!(lines, "{} = {shown}", name.escape_debug());
        }
        lines
    }

    /// `PILLION_DELIVERY_LEASE` would be passed over in silence. Only names that spell a key are
    /// mistakes, since Kubernetes sets `PILLION_PORT` and the like for a Service of that name.
    fn note_misspelt_variables(&mut self) {
        let words = |name: &str| name.replace('_', "").to_uppercase();
        for (name, _) in std::env::vars_os() {
            let name = name.to_string_lossy();
            if name.to_uppercase().starts_with("PILLION__") {
                continue;
            }
            let mut variables = KEYS.iter().map(|key| keys::variable(&key.name));
            if let Some(meant) = variables.find(|variable| words(variable) == words(&name)) {
                self.mistakes
                    .add(&name, format!("needs double underscores; write {meant}"));
            }
        }
    }

    fn flatten(&mut self, name: &str, value: config::Value) {
        let name = name.trim().to_lowercase();
        let name = name.as_str();
        match value.kind {
            ValueKind::Nil => {}
            // YAML reads a bare `{pod}` as a table.
            ValueKind::Table(_) if keys::find(name).is_some_and(|key| !key.name.ends_with('*')) => {
                let remedy = "takes a value, not a table; put text that has braces in quotes";
                self.mistakes.add(name, remedy);
            }
            ValueKind::Table(table) => {
                (table.into_iter())
                    .for_each(|(key, it)| self.flatten(&format!("{name}.{key}"), it));
            }
            _ => {
                let raw: Value = value.try_deserialize().unwrap_or_default();
                let is_plain = |it: &Value| it.is_string() || it.is_number() || it.is_boolean();
                match raw
                    .as_array()
                    .map_or(is_plain(&raw), |items| items.iter().all(is_plain))
                {
                    true => self.insert(name.into(), raw),
                    false if raw.is_array() => {
                        self.mistakes.add(name, "a list may hold only plain values")
                    }
                    false => self.mistakes.add(name, QUOTE_IT),
                }
            }
        }
    }

    fn insert(&mut self, name: String, raw: Value) {
        match self.remove_any_spelling(&name) {
            Some(other) if other != name => {
                // A source's keys come in no fixed order, and the message should not vary.
                let (first, last) = ((&name).min(&other), (&name).max(&other));
                let remedy = format!("is the same setting as {first}; remove one");
                self.mistakes.add(last, remedy);
            }
            Some(_) => self.mistakes.add(&name, "is set twice; remove one"),
            None => {}
        }
        self.values.insert(name, raw);
    }

    /// Returns the name under which the setting was there. A raw property may have two.
    fn remove_any_spelling(&mut self, name: &str) -> Option<String> {
        let property = |name| str::strip_prefix(name, PROPERTIES).map(properties::canonical);
        let is_same =
            |other| other == name || property(name).is_some_and(|it| property(other) == Some(it));
        let found = self.values.keys().find(|other| is_same(other))?.clone();
        self.values.remove(&found);
        Some(found)
    }
}

fn is_secret(name: &str) -> bool {
    name == "kafka.sasl.password"
        || keys::split_route(name).1.starts_with(HEADERS)
        || name
            .strip_prefix(PROPERTIES)
            .is_some_and(properties::is_secret)
}

/// A variable's name can hold neither dots nor hyphens.
fn key_of_variable(name: String) -> String {
    let header = keys::split_route(&name).1.strip_prefix(HEADERS);
    match (name.strip_prefix(PROPERTIES), header) {
        (Some(property), _) if property != "log_level" => {
            PROPERTIES.to_owned() + &property.replace('_', ".")
        }
        (_, Some(header)) => {
            name[..name.len() - header.len()].to_owned() + &header.replace('_', "-")
        }
        _ => name,
    }
}
