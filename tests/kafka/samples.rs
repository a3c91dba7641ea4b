//! Records and scenes that several subjects use.

use std::iter::repeat_with;

use rig::{Api, Delivery, Group, Kafka, Record, Settings, Topic};
use serde_json::{Value, json};

/// A lease that no test outlasts.
pub const FOR_EVER: &str = "10m";

/// A new group on a new topic that holds `count` records, each with its own key.
pub fn backlog(partitions: i32, count: usize) -> Group {
    let topic = Kafka::shared().topic(partitions);
    topic.produce(topic.numbered(count));
    topic.group()
}

/// A sidecar whose leases do not expire, and which does not wait for them when it stops.
pub fn patient(group: &Group) -> Settings {
    group
        .sidecar()
        .set("delivery.lease", FOR_EVER)
        .set("member.drain_timeout", "0s")
}

/// A sidecar that retries at once, and dead-letters to `topic` on the third failure.
pub fn dead_lettering(group: &Group, topic: &Topic) -> Settings {
    patient(group)
        .set("dead_letter.topic", &topic.name)
        .set("dead_letter.max_failures", 3)
        .set("retry.min_delay", "10ms")
        .set("retry.max_delay", "200ms")
}

/// The body of an ack that copies each of `deliveries` to `topic`.
pub fn copying<'a>(deliveries: impl IntoIterator<Item = &'a Delivery>, topic: &Topic) -> Value {
    let copy = |it: &'a Delivery| {
        let output = json!({"topic": topic.name, "key": it.key, "value": it.value});
        (&it.receipt, output)
    };
    let (receipts, outputs): (Vec<_>, Vec<_>) = deliveries.into_iter().map(copy).unzip();
    json!({"receipts": receipts, "produce": outputs})
}

/// The values of a topic's committed records, as numbers, in rising order.
pub fn numbers_in(topic: &Topic) -> Vec<u64> {
    let mut numbers = Vec::from_iter(contents(topic).iter().map(number_of));
    numbers.sort_unstable();
    numbers
}

pub fn number_of(record: &Record) -> u64 {
    let text = str::from_utf8(record.value.as_deref().unwrap());
    text.unwrap().parse().unwrap()
}

/// Records that a careless codec would change.
pub fn odd_records() -> Vec<Record> {
    let every_byte: Vec<u8> = (0..=255).collect();
    vec![
        Record::default(),
        Record::new("", ""),
        Record::default().key("tombstone"),
        Record::default().value("no key"),
        Record::new("null", "null"),
        Record::new(b"\xff\xfe", &every_byte),
        Record::new("\"\\\n\0\u{7f}", "caf\u{e9} \u{2028} \u{1f6f5}"),
        Record::new("lone surrogate", b"\xed\xa0\x80"),
        Record::new(
            "9223372036854775807",
            r#"{"b": 1.10, "a": 9223372036854775807}"#,
        ),
        Record::new("spaces", " [1,\n2] "),
        with_odd_headers(Record::new("headers", "1")),
    ]
}

pub fn with_odd_headers(record: Record) -> Record {
    record
        .header("twice", "1")
        .null_header("null")
        .header("empty", "")
        .header("twice", "2")
        .header("binary", b"\x00\xff")
        .header(b"\xffname", "value")
        .header("", "no name")
}

/// Bytes that no codec can shrink.
pub fn noise(length: usize) -> Vec<u8> {
    repeat_with(|| fastrand::u8(..)).take(length).collect()
}

pub fn kibibyte() -> String {
    "x".repeat(1024)
}

pub fn offsets(deliveries: &[Delivery]) -> Vec<i64> {
    deliveries.iter().map(|delivery| delivery.offset).collect()
}

/// The keys, values and headers in a topic.
pub fn contents(topic: &Topic) -> Vec<Record> {
    topic
        .read()
        .into_iter()
        .map(|stored| stored.record)
        .collect()
}

/// The offsets that a dead-letter topic's records came from.
pub fn origins(dead_letters: &Topic) -> Vec<i64> {
    let origin = |letter: &Record| {
        letter
            .header_text("pillion.offset")
            .unwrap()
            .parse()
            .unwrap()
    };
    contents(dead_letters).iter().map(origin).collect()
}

/// Checks that the sidecar refuses each of these receipts as `stale`.
#[track_caller]
pub fn assert_stale(sidecar: &Api, deliveries: &[Delivery]) {
    for call in ["ack", "nack"] {
        let refused = sidecar.answer(call, deliveries, json!({}));
        let reasons: Vec<&str> = refused
            .iter()
            .map(|refusal| refusal.reason.as_str())
            .collect();
        assert_eq!(reasons, vec!["stale"; deliveries.len()], "{call}");
    }
}
