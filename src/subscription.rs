//! A list of topic names and patterns.

use regex_lite::Regex;

/// A pattern begins with `^`, and matches every topic whose name begins with a match.
#[derive(Clone, Debug, Default)]
pub struct Subscription {
    names: Vec<String>,
    patterns: Vec<Regex>,
}

impl Subscription {
    pub fn parse(entries: &[String]) -> Result<Self, String> {
        let mut subscription = Self::default();
        for entry in entries {
            if entry.starts_with('^') {
                // librdkafka matches with POSIX's expressions, where `\d` is the letter.
                let is_class = |rest: &str| rest.starts_with(|c: char| c.is_ascii_alphabetic());
                if entry.contains("(?") || entry.split('\\').skip(1).any(is_class) {
                    return Err(format!(
                        "{entry:?} must be a POSIX pattern: write [0-9] for \\d, and (...) for (?:...)"
                    ));
                }
                let pattern =
                    Regex::new(entry).map_err(|e| format!("{entry:?} is not a pattern: {e}"));
                subscription.patterns.push(pattern?);
            } else {
                check_name(entry)
                    .map_err(|cause| format!("{cause}, or be a pattern that begins with ^"))?;
                subscription.names.push(entry.clone());
            }
        }
        subscription.names.sort();
        subscription.names.dedup();
        Ok(subscription)
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn patterns(&self) -> impl Iterator<Item = &str> {
        self.patterns.iter().map(Regex::as_str)
    }

    pub fn has_patterns(&self) -> bool {
        !self.patterns.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.patterns.is_empty()
    }

    pub fn matches(&self, topic: &str) -> bool {
        self.names.iter().any(|name| name == topic)
            || self.patterns.iter().any(|p| p.is_match(topic))
    }

    /// The names, and some likely topics for each pattern.
    pub fn examples(&self) -> Vec<String> {
        let mut examples = self.names.clone();
        for pattern in &self.patterns {
            let literal = pattern.as_str()[1..]
                .replace("\\.", "\0")
                .replace("[.]", "\0");
            let is_literal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '\0');
            let stem = literal
                .split(|c| !is_literal(c))
                .next()
                .unwrap_or_default()
                .replace('\0', ".");
            let guesses = ["", "a", "1", "-a", ".a", "_a"].map(|ending| format!("{stem}{ending}"));
            examples.extend(
                guesses
                    .into_iter()
                    .filter(|t| !t.is_empty() && pattern.is_match(t)),
            );
        }
        examples
    }
}

/// Kafka's rule for topic names and instance ids.
pub fn check_name(name: &str) -> Result<(), String> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_' | b'-');
    if (1..=249).contains(&name.len())
        && name.bytes().all(is_allowed)
        && !matches!(name, "." | "..")
    {
        return Ok(());
    }
    Err(format!(
        "{name:?} must be 1 to 249 letters, digits, dots, underscores or hyphens"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_that_librdkafka_would_read_differently_is_refused() {
        let is_taken = |pattern: &str| Subscription::parse(&[pattern.into()]).is_ok();
        assert!(is_taken(r"^orders\.(eu|us)-[0-9]+"));
        assert!(!is_taken(r"^orders-\d+"));
        assert!(!is_taken("^(?:orders|refunds)"));
    }
}
