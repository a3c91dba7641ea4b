//! Keeping a record that a topic would refuse out of other records' batches.
//!
//! A broker refuses a whole batch for one record. Sending the others again is not enough: by then a
//! later record of the same key may be stored. So batches are made to fit the topic beforehand.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::OnceCell;

use crate::plumbing::lock;
use crate::record::Record;

const KNOWN_FOR: Duration = Duration::from_secs(300);

/// How large a producer's batches get. librdkafka has one size for all of a producer's topics.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Batching {
    #[default]
    Large,
    Medium,
    Small,
    OneRecord,
}

#[derive(Clone, Default)]
pub struct Limits {
    batching: Batching,
    needs_key: bool,
    /// How many milliseconds a timestamp may lie before and after the time of the write.
    timestamp_lead: Option<RangeInclusive<i64>>,
}

/// Of the topics that were written lately.
#[derive(Default)]
pub struct KnownLimits(Mutex<HashMap<String, (Instant, Lookup)>>);

/// Empty until a caller has asked the broker.
type Lookup = Arc<OnceCell<Limits>>;

impl Batching {
    /// Whether the record is sure to have a batch to itself.
    pub fn is_filled_by(self, record: &Record) -> bool {
        record.size() >= self.setting().1
    }

    pub fn setting(self) -> (&'static str, usize) {
        match self {
            Self::Large => ("batch.size", 1_000_000),
            Self::Medium => ("batch.size", 128_000),
            Self::Small => ("batch.size", 16_000),
            Self::OneRecord => ("batch.num.messages", 1),
        }
    }
}

impl Limits {
    /// From a topic's settings. One that is absent is taken to refuse nothing.
    pub fn of(settings: &BTreeMap<String, String>) -> Self {
        let number = |name| settings.get(name).and_then(|it| it.parse().ok());
        let number = |name| number(name).unwrap_or(i64::MAX);
        let has = |name, word| settings.get(name).is_some_and(|it| it.contains(word));
        let fits = |it: &Batching| it.setting().1 as i64 <= number("max.message.bytes");
        let sizes = [Batching::Large, Batching::Medium, Batching::Small];
        let either_way = number("message.timestamp.difference.max.ms");
        let before = number("message.timestamp.before.max.ms").min(either_way);
        let after = number("message.timestamp.after.max.ms").min(either_way);
        Self {
            batching: sizes.into_iter().find(fits).unwrap_or(Batching::OneRecord),
            needs_key: has("cleanup.policy", "compact"),
            timestamp_lead: has("message.timestamp.type", "CreateTime").then_some(-before..=after),
        }
    }

    pub fn batching(&self, record: &Record, now_ms: i64) -> Batching {
        let parts = record.parts();
        let lead = (parts.timestamp > 0).then(|| parts.timestamp - now_ms);
        let is_untimely =
            (self.timestamp_lead.as_ref().zip(lead)).is_some_and(|(it, lead)| !it.contains(&lead));
        match is_untimely || (self.needs_key && parts.key.is_none()) {
            true => Batching::OneRecord,
            false => self.batching,
        }
    }
}

impl KnownLimits {
    pub fn of(&self, topic: &str) -> Lookup {
        let mut topics = lock(&self.0);
        let is_fresh = |(since, _): &(Instant, _)| since.elapsed() < KNOWN_FOR;
        if !topics.get(topic).is_some_and(is_fresh) {
            topics.retain(|_, known| is_fresh(known));
            topics.insert(topic.into(), (Instant::now(), Arc::default()));
        }
        topics[topic].1.clone()
    }

    /// The topic has refused a good record along with a bad one, by a rule that we do not know.
    pub fn distrust(&self, topic: &str) {
        let limits = Limits {
            batching: Batching::OneRecord,
            ..Limits::default()
        };
        lock(&self.0).insert(topic.into(), (Instant::now(), Arc::new(limits.into())));
    }
}
