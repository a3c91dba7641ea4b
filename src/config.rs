//! The settings. `tables` declares them, `source` gathers their text, and `read` checks it.

mod file;
mod keys;
mod mistakes;
mod properties;
mod read;
mod routes;
mod rules;
mod source;
mod tables;
mod values;

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;

pub use keys::{json_schema, reference};
pub use mistakes::Mistakes;
pub use properties::canonical as canonical_property;
pub use source::Source;
pub use tables::*;

pub use crate::engine::DELAY_MAX;
use crate::record::Field;

/// The most records in a batch.
pub const RECORDS_MAX: u64 = 100_000;
/// The route of `kafka.topics`.
pub const DEFAULT_ROUTE: &str = "default";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Listen {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Concurrency {
    Fixed(usize),
    Auto,
}

impl fmt::Display for Listen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Consumer => "consumer",
        }
    }
}

impl Tls {
    pub fn is_enabled(&self) -> bool {
        (self.enabled).unwrap_or(self.ca_file.is_some() || self.cert_file.is_some())
    }
}

impl Push {
    /// The most pushes that can be unanswered, if there are any.
    pub fn concurrency_max(&self) -> Option<usize> {
        self.url.as_ref().map(|_| match self.concurrency {
            Concurrency::Fixed(count) => count,
            Concurrency::Auto => self.max_concurrency,
        })
    }
}

impl Route {
    /// What to call one of its settings in a message.
    pub fn key(&self, key: &str) -> String {
        match (&*self.name, key) {
            (DEFAULT_ROUTE, "topics") => "kafka.topics".into(),
            (DEFAULT_ROUTE, _) => key.into(),
            (name, _) => format!("routes.{name}.{key}"),
        }
    }
}

impl Delivery {
    pub fn format(&self, field: Field) -> Format {
        match field {
            Field::Key => self.key_format,
            Field::Value => self.value_format,
        }
    }
}

impl Produce {
    pub fn format(&self, field: Field) -> Option<Format> {
        match field {
            Field::Key => self.key_format,
            Field::Value => self.value_format,
        }
    }
}

impl Config {
    /// Whether it has any route but the default one.
    pub fn has_routes(&self) -> bool {
        self.routes.iter().any(|route| route.name != DEFAULT_ROUTE)
    }

    /// The routes that subscribe to `topic`. It belongs to the first.
    pub fn routes_of(&self, topic: &str) -> impl Iterator<Item = &Route> {
        self.routes
            .iter()
            .filter(move |route| route.topics.matches(topic))
    }

    /// Where the dead letters of `topic` go.
    pub fn dead_letter_topic(&self, topic: &str) -> Option<String> {
        self.dead_letter_topic_in(self.routes_of(topic).next()?, topic)
    }

    fn dead_letter_topic_in(&self, route: &Route, topic: &str) -> Option<String> {
        let template = route.dead_letter.topic.as_ref()?;
        Some((template.replace("{topic}", topic)).replace("{group}", &self.kafka.group))
    }
}
