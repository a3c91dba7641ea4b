//! The settings. `tables` declares them, `source` gathers their text, and `read` checks it.

mod file;
mod keys;
mod mistakes;
mod properties;
mod read;
mod rules;
mod source;
mod tables;
mod values;

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

pub use keys::{json_schema, reference};
pub use mistakes::Mistakes;
pub use properties::canonical as canonical_property;
pub use source::Source;
pub use tables::*;

/// The most records in a batch.
pub const RECORDS_MAX: u64 = 100_000;
/// The longest lease or retry delay.
pub const DELAY_MAX: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Listen {
    Tcp(SocketAddr),
    Unix(PathBuf),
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

impl Config {
    /// Where the dead letters of `topic` go.
    pub fn dead_letter_topic(&self, topic: &str) -> Option<String> {
        let template = self.dead_letter.topic.as_ref()?;
        Some(
            template
                .replace("{topic}", topic)
                .replace("{group}", &self.kafka.group),
        )
    }
}
