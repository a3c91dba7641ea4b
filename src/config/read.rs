//! From raw values to a [`Config`], noting every mistake on the way.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::keys::{self, HEADERS, PROPERTIES, SCHEMA};
use super::values::{self, Parsed};
use super::{Api, Config, Mistakes, Source, properties, routes, rules};
use crate::subscription::check_name;

impl Source {
    /// `check_property` is librdkafka's opinion of one raw setting.
    pub fn read(&self, check_property: fn(&str, &str) -> Parsed<()>) -> Result<Config, Mistakes> {
        let mut mistakes = self.mistakes.clone();
        let mut config: Config = self.table("", &SCHEMA, &mut mistakes);
        for (key, raw) in &self.values {
            if let Some(name) = key.strip_prefix(PROPERTIES) {
                mistakes.note(key, properties::check(name, raw, check_property));
            } else if let Some(name) = keys::split_route(key).1.strip_prefix(HEADERS)
                && !routes::is_unset(key, raw)
            {
                mistakes.note(key, values::header(name, raw));
            }
        }
        config.member.pod.clone_from(&self.pod);
        config.member.instance_id = self.fill_in(&config.member.instance_id);
        if let Err(cause) = check_name(&config.member.instance_id) {
            let remedy = "{namespace} and {pod} stand for POD_NAMESPACE and POD_NAME";
            mistakes.add("member.instance_id", format!("{cause}; {remedy}"));
        }
        routes::read(self, &mut config, &mut mistakes);
        rules::check(self, &config, &mut mistakes);
        mistakes.or(config)
    }

    /// Only what is needed to call a running sidecar.
    pub fn read_api(&self) -> Result<Api, Mistakes> {
        let mut mistakes = self.mistakes.clone();
        let api = self.table("api.", &SCHEMA["properties"]["api"], &mut mistakes);
        mistakes.or(api)
    }

    /// serde stops at the first mistake. So each is noted, and gives way to its key's default.
    pub(super) fn table<T: DeserializeOwned>(
        &self,
        prefix: &str,
        schema: &Value,
        mistakes: &mut Mistakes,
    ) -> T {
        let mut tree = self.tree(prefix, schema, mistakes);
        loop {
            let error = match serde_path_to_error::deserialize(&tree) {
                Ok(table) => return table,
                Err(error) => error,
            };
            let path = error.path().to_string();
            let name = format!("{prefix}{path}");
            let key = keys::find(&name).expect("only a setting can be wrong");
            mistakes.add(&name, error.into_inner().to_string());
            let wrong = path
                .split('.')
                .fold(&mut tree, |table, name| &mut table[name]);
            let default = key.schema["default"].clone();
            assert!(*wrong != default, "the default of {} is valid", key.name);
            *wrong = default;
        }
    }

    /// The whole table at `prefix`. A setting with no value and no default is null.
    fn tree(&self, prefix: &str, schema: &Value, mistakes: &mut Mistakes) -> Value {
        let Some(members) = keys::members(schema) else {
            let own = self.values.iter();
            return own
                .filter_map(|(key, raw)| Some((key.strip_prefix(prefix)?, raw.clone())))
                .collect();
        };
        let members = members.iter().map(|(name, schema)| {
            let key = format!("{prefix}{name}");
            let value = match self.values.get(&key) {
                _ if schema["type"] == "object" => Some(self.tree(&(key + "."), schema, mistakes)),
                raw => raw.and_then(|raw| mistakes.note(&key, values::conform(raw, schema))),
            };
            (name, value.unwrap_or_else(|| schema["default"].clone()))
        });
        members.collect()
    }

    fn fill_in(&self, instance_id: &str) -> String {
        let instance_id = match &self.namespace {
            Some(namespace) => instance_id.replace("{namespace}", namespace),
            None => instance_id
                .replace("{namespace}.", "")
                .replace("{namespace}", ""),
        };
        instance_id.replace("{pod}", &self.pod)
    }
}
