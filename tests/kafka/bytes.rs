//! Keys, values and headers arrive as they were produced.

use rig::{Delivery, Kafka, RawBatch, Record};
use serde_json::json;

use crate::samples::{noise, odd_records, offsets, patient};

#[test]
fn null_empty_and_binary_fields_and_repeated_headers_arrive_exactly() {
    let topic = Kafka::shared().topic(1);
    topic.produce(odd_records());

    for format in ["text", "base64"] {
        let settings = patient(&topic.group()).set("delivery.key_format", format);
        let sidecar = settings.set("delivery.value_format", format).start();
        let mut taken = sidecar.take(odd_records().len());
        if format == "base64" {
            taken.iter_mut().for_each(flag_as_base64);
        }
        let received: Vec<Record> = taken.iter().map(Delivery::record).collect();
        assert_eq!(received, odd_records(), "as {format}");
    }
}

/// A field in the format that was asked for carries no flag.
fn flag_as_base64(delivery: &mut Delivery) {
    delivery.key_encoding = delivery.key.as_str().map(|_| "base64".to_owned());
    delivery.value_encoding = delivery.value.as_str().map(|_| "base64".to_owned());
}

#[test]
fn json_is_embedded_unchanged_and_the_rest_is_flagged() {
    let document = r#"{"z": 9223372036854775807, "a": [1.10, 1e400, "\u00e9"], "z": -0}"#;
    let topic = Kafka::shared().topic(1);
    let values = [document, "{broken", "null", ""];
    topic.produce(values.map(|value| Record::default().value(value)));
    topic.produce([Record::default()]);
    let sidecar = patient(&topic.group())
        .set("delivery.value_format", "json")
        .start();

    let batch: RawBatch = sidecar.post("/v1/receive", json!({"min_records": 5})).ok();
    let fields = batch.records.iter().map(|record| {
        (
            record["value"].get(),
            record.get("value_encoding").map(|flag| flag.get()),
        )
    });
    let flagged = Some(r#""base64""#);
    let expected = [
        (document, None),
        (r#""e2Jyb2tlbg==""#, flagged),
        (r#""bnVsbA==""#, flagged),
        (r#""""#, flagged),
        ("null", None),
    ];
    assert_eq!(fields.collect::<Vec<_>>(), expected);
}

#[test]
fn a_record_larger_than_max_bytes_and_the_buffer_arrives_alone() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    topic.configure(&[("max.message.bytes", "8000000")]);
    let large = Record::new("large", noise(5 << 20));
    let records = [
        Record::new("before", "1"),
        large.clone(),
        Record::new("after", "2"),
    ];
    kafka
        .producer(&[("message.max.bytes", "8000000")])
        .send(&topic, records);
    let group = topic.group();
    let sidecar = patient(&group).set("delivery.buffer", "2MiB").start();

    for offset in 0..3 {
        let batch = sidecar.next_batch(json!({"max_bytes": 1_000}));
        assert_eq!(offsets(&batch.records), [offset]);
        assert_eq!(batch.records[0].record() == large, offset == 1);
        sidecar.ack(&batch.receipt);
    }
    group.wait_for_log_ends();
}

#[test]
fn gzip_snappy_lz4_and_zstd_are_readable() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(4);
    let codecs = ["gzip", "snappy", "lz4", "zstd"];
    // Long and repetitive, since a batch that does not shrink is sent uncompressed.
    let record = |codec: &str| Record::default().value(codec.repeat(1_000));
    for (partition, codec) in (0..).zip(codecs) {
        let producer = kafka.producer(&[
            ("compression.codec", codec),
            ("enable.idempotence", "false"),
        ]);
        producer.send(&topic, vec![record(codec).partition(partition); 50]);
    }

    let sidecar = patient(&topic.group()).start();
    for delivery in sidecar.consume(200) {
        assert_eq!(
            delivery.record(),
            record(codecs[delivery.partition as usize])
        );
    }
}
