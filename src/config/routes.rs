//! Each route's settings: its own, and the top-level ones for the rest.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::keys::{self, SCHEMA};
use super::values::{is_blank, spelling};
use super::{Config, DEFAULT_ROUTE, Format, Mistakes, PushAck, PushFormat, Route, Source};
use crate::engine::RouteSet;
use crate::record::Field;
use crate::subscription::check_name;

const NAME_BYTES_MAX: usize = 64;

/// Whether a route's value takes back what the route would inherit.
pub fn is_unset(key: &str, raw: &Value) -> bool {
    let is_false = spelling(raw).trim().eq_ignore_ascii_case("false");
    keys::split_route(key).0.is_some() && (is_blank(raw) || is_false)
}

/// Fills in `routes`, in the order of their names, and adds their topics to `kafka.topics`.
pub fn read(source: &Source, config: &mut Config, mistakes: &mut Mistakes) {
    let own_keys = source.values.keys().filter(|key| keys::find(key).is_some());
    let mut names = BTreeSet::from_iter(own_keys.filter_map(|key| keys::split_route(key).0));
    if names.is_empty() || source.values.contains_key("kafka.topics") {
        names.insert(DEFAULT_ROUTE);
    }
    if names.len() > RouteSet::CAPACITY {
        let remedy = "are more than 64; put topics that are handled alike in one route";
        return mistakes.add("routes", remedy);
    }
    for name in names {
        let mut route = read_one(source, name, mistakes);
        if name == DEFAULT_ROUTE {
            let remedy = "is not a setting; the default route's topics are kafka.topics";
            mistakes.require(route.topics.is_empty(), "routes.default.topics", remedy);
            route.topics = config.kafka.topics.clone();
        }
        let (key, is_set) = (route.key("topics"), !route.topics.is_empty());
        let variable = keys::variable(&key);
        mistakes.require(
            is_set,
            &key,
            format!("is required; set it in the file or as {variable}"),
        );
        config.routes.push(route);
    }
    (config.routes.iter()).for_each(|route| config.kafka.topics.extend(&route.topics));
    for route in &config.routes {
        check_overlap(config, route, mistakes);
        check_dead_letters(config, route, mistakes);
        check_formats(config, route, mistakes);
    }
}

fn read_one(source: &Source, name: &str, mistakes: &mut Mistakes) -> Route {
    // A variable's name must be able to spell it, and two underscores part the words there.
    let is_word =
        |word: &str| !word.is_empty() && word.bytes().all(|it| it.is_ascii_alphanumeric());
    mistakes.require(
        name.len() <= NAME_BYTES_MAX && name.split('_').all(is_word),
        &format!("routes.{name}"),
        "is not a route's name; use up to 64 letters and digits, with single underscores between",
    );
    let prefix = format!("routes.{name}.");
    let inherited = source
        .values
        .iter()
        .filter(|(key, _)| keys::is_of_route(key));
    let mut values =
        BTreeMap::from_iter(inherited.map(|(key, raw)| (prefix.clone() + key, raw.clone())));
    let is_own = |key: &str| key.starts_with(&prefix) && keys::find(key).is_some();
    for (key, raw) in source.values.iter().filter(|(key, _)| is_own(key)) {
        match is_unset(key, raw) {
            true => values.remove(key),
            false => values.insert(key.clone(), raw.clone()),
        };
    }
    let (merged, mut found) = (
        Source {
            values,
            ..Source::default()
        },
        Mistakes::default(),
    );
    let schema = &SCHEMA["properties"]["routes"]["additionalProperties"];
    let mut route: Route = merged.table(&prefix, schema, &mut found);
    route.name = name.into();
    // A mistake that it inherits has been reported where it was made.
    found.retain(|key| source.values.contains_key(key));
    mistakes.extend(found);
    if !merged.values.contains_key(&(prefix + "push.max_records")) {
        route.push.max_records = route.push.min_records;
    }
    let format = format!("routes.{name}.push.format");
    let is_idle = route.push.format != PushFormat::Batch && route.push.url.is_none();
    mistakes.require(
        !(is_idle && source.values.contains_key(&format)),
        &format,
        "needs push.url as well",
    );
    check_own(&route, mistakes);
    route
}

fn check_own(route: &Route, mistakes: &mut Mistakes) {
    let Route { retry, push, .. } = route;
    let mut require = |holds, key, message: &str| mistakes.require(holds, &route.key(key), message);
    require(
        retry.min_delay <= retry.max_delay,
        "retry.max_delay",
        "is below retry.min_delay; raise it",
    );
    if push.url.is_none() && route.name != DEFAULT_ROUTE {
        return;
    }
    require(
        route.dead_letter.topic.is_some() || push.reject_statuses.is_empty(),
        "push.reject_statuses",
        "needs dead_letter.topic, where rejected records go",
    );
    require(
        push.min_records <= push.max_records,
        "push.max_records",
        "is below push.min_records; raise it",
    );
    require(
        push.format == PushFormat::Batch || push.min_records.max(push.max_records) == 1,
        if push.min_records > 1 {
            "push.min_records"
        } else {
            "push.max_records"
        },
        "must be 1, since this push.format has one record a push",
    );
    require(
        push.format != PushFormat::Dapr || push.ack == PushAck::Response,
        "push.ack",
        "must be \"response\" when push.format is \"dapr\", whose replies have their own statuses",
    );
}

fn check_overlap(config: &Config, route: &Route, mistakes: &mut Mistakes) {
    for topic in route.topics.examples() {
        if let Some(other) = config.routes_of(&topic).find(|it| it.name != route.name) {
            let other = other.key("topics");
            let message = format!("has {topic:?}, as {other} does; a topic belongs to one route");
            mistakes.require(false, &route.key("topics"), message);
        }
    }
}

fn check_dead_letters(config: &Config, route: &Route, mistakes: &mut Mistakes) {
    let (key, mut examples) = (route.key("dead_letter.topic"), route.topics.examples());
    examples.resize(examples.len().max(1), "topic".into());
    for dead_letters in examples
        .iter()
        .filter_map(|it| config.dead_letter_topic_in(route, it))
    {
        if let Err(cause) = check_name(&dead_letters) {
            let message = format!("{cause}; only {{topic}} and {{group}} are filled in");
            return mistakes.require(false, &key, message);
        }
        if let Some(consumer) = config.routes_of(&dead_letters).next() {
            let topics = consumer.key("topics");
            let message = format!(
                "gives {dead_letters:?}, which {topics} would consume again; narrow the subscription, or begin the name differently, as in \"dlq.{{topic}}\""
            );
            mistakes.require(false, &key, message);
        }
    }
}

fn check_formats(config: &Config, route: &Route, mistakes: &mut Mistakes) {
    let is_text =
        |&field: &Field| matches!(route.delivery.format(field), Format::Text | Format::Base64);
    let texts = [Field::Key, Field::Value].into_iter().filter(is_text);
    if let Some(Err(cause)) = (route.delivery.filter.as_ref()).map(|it| it.check_types(texts)) {
        mistakes.add(&route.key("delivery.filter"), cause);
    }
    for field in [Field::Key, Field::Value] {
        let (name, format) = (field.name(), route.delivery.format(field));
        let key = route.key(&format!("delivery.{name}_format"));
        super::rules::check_format(config, &key, Some(format), mistakes);
        let is_object = (route.delivery.filter.as_ref()).is_some_and(|it| it.selects_from(field));
        mistakes.require(
            !is_object || matches!(format, Format::Json | Format::Schema),
            &route.key("delivery.filter"),
            format!(
                "reads members of the {name}, which is text; set {key} to \"json\" or \"schema\""
            ),
        );
    }
}
