//! The topics that rows share, and how they are filled.

use fastrand::Rng;
use rig::{Kafka, Record, Topic};

use crate::orders::{self, Encoding, STRAY_ID};

const KEY_BYTES: usize = 10;

const HEADERS: [(&str, &str); 3] = [
    (
        "traceparent",
        "00-5e1f0c7a9b3d4e62a8c41d7f20b96e35-7c2e91a4d05f38b6-01",
    ),
    ("content-type", "application/json"),
    ("tenant", "north-7"),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Keys {
    Uniform(u32),
    /// Exponent 0.95: of 100,000 keys, the hottest has 6% of the records.
    Zipf(u32),
    Null,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Dataset {
    /// Zero for the topic that is written to during a run.
    pub records: u64,
    pub partitions: i32,
    pub keys: Keys,
    /// The size of a value as JSON.
    pub value_bytes: usize,
    pub encoding: Encoding,
    pub headers: bool,
    /// Each record has the header `type`: `refund` if it is marked, and else `order`.
    pub is_typed: bool,
    pub codec: &'static str,
    pub marks: Option<Marks>,
}

/// Records that a row may single out. Their keys begin with `s`, and their schema is [`STRAY_ID`].
/// With one for each partition but the last, they have those to themselves.
#[derive(Clone, Copy, PartialEq)]
pub struct Marks {
    /// The first `count` records `in_each` stretch are marked.
    pub count: u64,
    pub in_each: u64,
    pub keys: u64,
}

impl Marks {
    /// How many of the first `records` are marked.
    fn among(self, records: u64) -> u64 {
        records / self.in_each * self.count + self.count.min(records % self.in_each)
    }
}

impl Dataset {
    /// Names everything about the contents, so that a broker's topics can be used again.
    pub fn name(&self) -> String {
        let keys = match self.keys {
            Keys::Uniform(count) => format!("uniform{count}"),
            Keys::Zipf(count) => format!("zipf{count}"),
            Keys::Null => "null".to_owned(),
        };
        let headers = if self.headers { "-headers" } else { "" };
        let typed = if self.is_typed { "-typed" } else { "" };
        let Self {
            records,
            partitions,
            value_bytes,
            encoding,
            codec,
            ..
        } = self;
        let marks = self
            .marks
            .map(|it| format!("-{}in{}of{}", it.count, it.in_each, it.keys));
        let marks = marks.unwrap_or_default();
        format!(
            "bench-{records}x{value_bytes}b-{partitions}p-{keys}-{encoding:?}-{codec}{headers}{typed}{marks}"
        )
    }

    pub fn unmarked(&self) -> u64 {
        self.records - self.marks.map_or(0, |marks| marks.among(self.records))
    }

    /// Key and value of one record, for datasets of keyed JSON.
    pub fn record_bytes(&self) -> usize {
        KEY_BYTES + self.value_bytes
    }

    pub fn topic(&self, kafka: &Kafka) -> Topic {
        kafka.topic_named(&self.name())
    }

    /// Creates the topic unless the broker has it, and writes the records that it lacks.
    pub fn fill(&self, kafka: &Kafka) {
        let topic = self.topic(kafka);
        // What runs write is read at once, and must not pile up on a broker that is kept.
        let bounded = [
            ("retention.bytes", "67108864"),
            ("segment.bytes", "33554432"),
        ];
        topic.create_if_missing(
            self.partitions,
            if self.records == 0 { &bounded } else { &[] },
        );
        let present = total(&topic.log_ends());
        if present >= self.records {
            return;
        }
        let producer = kafka.producer(&[
            ("linger.ms", "200"),
            ("batch.size", "131072"),
            ("queue.buffering.max.messages", "400000"),
            ("queue.buffering.max.kbytes", "131072"),
            ("compression.type", self.codec),
            ("compression.level", "1"),
        ]);
        let mut random = Rng::with_seed(present);
        let values = orders::values(self.value_bytes, self.encoding);
        let keys = KeyPicker::new(self.keys);
        let headers = HEADERS.iter().filter(|_| self.headers);
        let headers: Vec<_> = headers
            .map(|&(name, value)| (name.into(), Some(value.into())))
            .collect();
        let records = (present..self.records).map(|number| {
            let record = Record {
                key: keys.pick(&mut random).map(Vec::from),
                value: random.choice(&values).cloned(),
                headers: headers.clone(),
                ..Record::default()
            };
            self.mark(number, record)
        });
        producer.send(&topic, records);
    }

    fn mark(&self, number: u64, mut record: Record) -> Record {
        let Some(marks) = self.marks else {
            return record;
        };
        let place = number % marks.in_each;
        if marks.count + 1 == self.partitions as u64 {
            record.partition = Some(place.min(marks.count) as i32);
        }
        if self.is_typed {
            record = record.header(
                "type",
                if place < marks.count {
                    "refund"
                } else {
                    "order"
                },
            );
        }
        if place >= marks.count {
            return record;
        }
        if let Some(value) = record
            .value
            .as_mut()
            .filter(|_| self.encoding != Encoding::Json)
        {
            value[4] = STRAY_ID;
        }
        let key = marks.among(number) % marks.keys;
        record.key(format!("s{key:0width$}", width = KEY_BYTES - 1))
    }
}

/// The number of records below these offsets.
pub fn total(offsets: &[i64]) -> u64 {
    offsets.iter().sum::<i64>() as u64
}

struct KeyPicker {
    keys: Vec<String>,
    /// The running sum of the keys' weights; empty when all weigh the same.
    weights: Vec<f64>,
}

impl KeyPicker {
    fn new(keys: Keys) -> Self {
        let (count, weighted) = match keys {
            Keys::Uniform(count) => (count, 0),
            Keys::Zipf(count) => (count, count),
            Keys::Null => (0, 0),
        };
        let weights = (1..=weighted).scan(0.0, |sum, rank| {
            *sum += f64::from(rank).powf(-0.95);
            Some(*sum)
        });
        Self {
            keys: (0..count)
                .map(|key| format!("k{key:0width$}", width = KEY_BYTES - 1))
                .collect(),
            weights: weights.collect(),
        }
    }

    fn pick(&self, random: &mut Rng) -> Option<&str> {
        let key = match self.weights.last() {
            Some(total) => {
                let point = random.f64() * total;
                self.keys
                    .get(self.weights.partition_point(|&sum| sum < point))
            }
            None => random.choice(&self.keys),
        };
        key.map(String::as_str)
    }
}
