//! The list of what is wrong with a config.

use std::fmt;

/// Everything that is wrong with a config, each with its key and remedy.
#[derive(Clone, Debug, Default, thiserror::Error)]
pub struct Mistakes(Vec<(String, String)>);

impl Mistakes {
    pub(super) fn one(key: &str, message: String) -> Self {
        Self(vec![(key.to_owned(), message)])
    }

    pub(super) fn extend(&mut self, more: Self) {
        self.0.extend(more.0);
    }

    pub(super) fn retain(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.0.retain(|(key, _)| is_kept(key));
    }

    pub(super) fn add(&mut self, key: &str, message: impl Into<String>) {
        self.0.push((key.to_owned(), message.into()));
    }

    pub(super) fn note<T>(&mut self, key: &str, parsed: Result<T, String>) -> Option<T> {
        parsed.map_err(|message| self.add(key, message)).ok()
    }

    pub(super) fn or<T>(self, value: T) -> Result<T, Self> {
        if self.0.is_empty() {
            Ok(value)
        } else {
            Err(self)
        }
    }

    /// A key that is already wrong would only fail its rules for the same cause.
    pub(super) fn require(&mut self, holds: bool, key: &str, message: impl Into<String>) {
        if !holds && self.0.iter().all(|(wrong, _)| wrong != key) {
            self.add(key, message);
        }
    }
}

impl fmt::Display for Mistakes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the config is wrong:")?;
        for (key, message) in &self.0 {
            let line = format!("{key}: {message}").replace(char::is_control, "\u{fffd}");
            write!(f, "\n  {line}")?;
        }
        Ok(())
    }
}
