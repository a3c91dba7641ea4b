//! A list of topic names and patterns.

use regex_lite::Regex;
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Class, Hir, HirKind};

const NAME_BYTES_MAX: usize = 249;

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
        subscription.drop_repeats();
        Ok(subscription)
    }

    pub fn extend(&mut self, other: &Self) {
        self.names.extend_from_slice(&other.names);
        self.patterns.extend_from_slice(&other.patterns);
        self.drop_repeats();
    }

    /// librdkafka refuses a subscription that has an entry twice.
    fn drop_repeats(&mut self) {
        self.names.sort();
        self.names.dedup();
        self.patterns.sort_by(|a, b| a.as_str().cmp(b.as_str()));
        self.patterns.dedup_by(|a, b| a.as_str() == b.as_str());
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

    /// The names, and some topics that each pattern matches.
    pub fn examples(&self) -> Vec<String> {
        let mut parser = ParserBuilder::new();
        parser.unicode(false).utf8(false);
        let trees = self
            .patterns()
            .filter_map(|text| parser.build().parse(text).ok());
        let matching = trees
            .flat_map(|tree| spell(&tree))
            .map(|topic| if topic.is_empty() { "a".into() } else { topic })
            .filter(|topic| check_name(topic).is_ok());
        self.names.iter().cloned().chain(matching).collect()
    }
}

/// Short texts that a pattern matches: one for each way through its alternatives, up to a limit.
fn spell(pattern: &Hir) -> Vec<String> {
    const WAYS_MAX: usize = 32;
    match pattern.kind() {
        HirKind::Empty | HirKind::Look(_) | HirKind::Class(Class::Unicode(_)) => {
            vec![String::new()]
        }
        HirKind::Literal(literal) => vec![String::from_utf8_lossy(&literal.0).into()],
        HirKind::Class(Class::Bytes(class)) => {
            let has = |byte: &u8| class.iter().any(|r| (r.start()..=r.end()).contains(byte));
            let usual = (b'a'..=b'z').chain(b'0'..=b'9').chain(b'A'..=b'Z');
            let first = usual.chain(*b"-._").find(has);
            Vec::from_iter(first.map(|byte| char::from(byte).into()))
        }
        HirKind::Capture(group) => spell(&group.sub),
        HirKind::Repetition(repeated) => {
            let times = repeated.min.clamp(1, NAME_BYTES_MAX as u32) as usize;
            let once = spell(&repeated.sub).into_iter();
            once.filter(|text| text.len() <= NAME_BYTES_MAX)
                .map(|text| text.repeat(times))
                .collect()
        }
        HirKind::Alternation(ways) => ways.iter().flat_map(spell).take(WAYS_MAX).collect(),
        HirKind::Concat(parts) => parts.iter().fold(vec![String::new()], |starts, part| {
            let ends = spell(part);
            let joined = starts
                .iter()
                .flat_map(|start| ends.iter().map(move |end| format!("{start}{end}")));
            joined.take(WAYS_MAX).collect()
        }),
    }
}

/// Kafka's rule for topic names and instance ids.
pub fn check_name(name: &str) -> Result<(), String> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_' | b'-');
    if (1..=NAME_BYTES_MAX).contains(&name.len())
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
    fn an_entry_that_is_given_twice_counts_once() {
        let entries = ["^b", "a", "^c", "^b", "a"].map(String::from);
        let mut subscription = Subscription::parse(&entries).unwrap();
        subscription.extend(&subscription.clone());
        assert_eq!(subscription.names(), ["a"]);
        assert_eq!(Vec::from_iter(subscription.patterns()), ["^b", "^c"]);
    }

    #[test]
    fn a_pattern_that_librdkafka_would_read_differently_is_refused() {
        let is_taken = |pattern: &str| Subscription::parse(&[pattern.into()]).is_ok();
        assert!(is_taken(r"^orders\.(eu|us)-[0-9]+"));
        assert!(!is_taken(r"^orders-\d+"));
        assert!(!is_taken("^(?:orders|refunds)"));
    }
}
