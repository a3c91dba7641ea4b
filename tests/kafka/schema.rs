//! The `schema` format against Confluent's own Python serializers. Needs Python 3.11 or later.

use std::collections::BTreeMap;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rig::*;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kafka/schema");
const FAILURES: &str = "pillion_schema_registry_failures_total";

fn python(script: &str) -> Command {
    rig::python(&Path::new(SCRIPTS).join(script))
}

struct Registry {
    process: Option<Process>,
    port: Port,
    scratch: Scratch,
}

impl Registry {
    fn start() -> Self {
        let mut registry = Self {
            process: None,
            port: Port::claim(),
            scratch: Scratch::create(),
        };
        registry.scratch.write("store.json", "[]");
        registry.restart(&[]);
        registry
    }

    /// Serves the same schemas on the same port; over TLS if given a certificate and its key.
    fn restart(&mut self, tls_files: &[&str]) {
        self.stop();
        let address = self.port.address();
        let mut command = python("registry.py");
        command.current_dir(self.scratch.path());
        command
            .args([&address.port().to_string(), "store.json"])
            .args(tls_files);
        self.process = Some(Process::spawn(
            &mut command,
            &self.scratch.path().join("log"),
        ));
        wait_until("the registry listens", || {
            TcpStream::connect(address).is_ok()
        });
    }

    fn stop(&mut self) {
        self.process = None;
    }

    fn url(&self) -> String {
        format!("http://{}", self.port.address())
    }

    fn sidecar(&self, group: &Group) -> Settings {
        group
            .sidecar()
            .set("delivery.key_format", "schema")
            .set("delivery.value_format", "schema")
            .set("schema_registry.url", self.url())
    }

    /// Returns the number of records written or, given a file of deliveries, checked.
    fn confluent(&self, format: &str, topic: &Topic, deliveries: Option<PathBuf>) -> usize {
        let mut command = python("confluent.py");
        command.args([format, &self.url(), topic.kafka.brokers(), &topic.name]);
        Output::of(command.args(deliveries))
            .ok()
            .trim()
            .parse()
            .unwrap()
    }

    fn write_samples(&self, format: &str) -> (Topic, usize) {
        let topic = Kafka::shared().topic(1);
        let count = self.confluent(format, &topic, None);
        (topic, count)
    }
}

/// Each member's text is kept, because `Value` would round an integer beyond 64 bits.
#[derive(serde::Deserialize, serde::Serialize)]
struct RawBatch {
    records: Vec<BTreeMap<String, Box<RawValue>>>,
}

/// Produces the deliveries to a new topic, each with the schema that it came with.
fn produce_again(
    registry: &Registry,
    sidecar: &Sidecar,
    from: &Topic,
    mut batch: RawBatch,
) -> Topic {
    // Only a subject's latest schema is used, so each also gets a subject of its own.
    let store = std::fs::read(registry.scratch.path().join("store.json")).unwrap();
    let mut entries: Vec<Value> = serde_json::from_slice(&store).unwrap();
    for mut entry in entries.clone() {
        entry["subject"] = format!("only-{}", entry["id"]).into();
        entries.push(entry);
    }
    registry
        .scratch
        .write("store.json", json!(entries).to_string());

    let copy = Kafka::shared().topic(1);
    for record in &mut batch.records {
        let id = record.get("value_schema_id").map(|id| format!("only-{id}"));
        let is_reason = record["value"].get() == r#"{"text":"late"}"#;
        for (name, value) in [
            ("topic", Some(copy.name.clone())),
            ("key_subject", Some(format!("{}-key", from.name))),
            ("subject", id),
            ("message", is_reason.then(|| "shop.Refund.Reason".into())),
        ] {
            record.insert(name.into(), to_raw_value(&value).unwrap());
        }
    }
    let request = reqwest::blocking::Client::builder()
        .no_proxy()
        .build()
        .unwrap()
        .post(sidecar.url("/v1/produce"));
    Reply::to(request.json(&batch)).unwrap().ok::<Value>();
    assert_eq!(copy.log_ends(), from.log_ends());
    copy
}

/// Returns the deliveries. Confluent's deserializers have read the same values from the records
/// that Confluent's serializers wrote, and from those that the sidecar made of the deliveries.
fn compare_with_confluent(format: &str) -> Vec<Value> {
    let registry = Registry::start();
    let (topic, count) = registry.write_samples(format);
    let sidecar = (registry.sidecar(&topic.group()))
        .set("produce.topics", "^.*")
        .set("produce.key_format", "schema")
        .set("produce.value_format", "schema")
        .start();
    let request = json!({"min_records": count, "wait_ms": 60_000});
    let batch: RawBatch = sidecar.post("/v1/receive", request).ok();
    let text = serde_json::to_string(&batch.records).unwrap();
    let file = registry.scratch.write("deliveries.json", &text);
    assert_eq!(
        registry.confluent(format, &topic, Some(file.clone())),
        count
    );
    let copy = produce_again(&registry, &sidecar, &topic, batch);
    assert_eq!(registry.confluent(format, &copy, Some(file)), count);

    let records: Vec<Value> = serde_json::from_str(&text).unwrap();
    assert_eq!(records[0]["key"], "order-0");
    assert_eq!(records[0]["value"]["address"]["country"]["code"], "DE");
    assert_ne!(records[0]["value_schema_id"], records[1]["value_schema_id"]);
    assert_eq!(records[2].get("value"), Some(&Value::Null), "the tombstone");
    records
}

#[test]
fn avro_decodes_and_encodes_as_confluent_does() {
    let order = &compare_with_confluent("avro")[1]["value"];
    assert_eq!(order["id"], i64::MAX);
    assert_eq!(order["total"], "-1234567890123456789012345678901234.5600");
    assert_eq!(order["placed"], "1969-12-31T23:59:59.999Z");
}

#[test]
fn protobuf_decodes_and_encodes_as_confluent_does() {
    let records = compare_with_confluent("protobuf");
    assert_eq!(records[1]["value"]["id"], "9223372036854775807");
    assert_eq!(records[1]["value"]["total"], "-12.30");
    assert_eq!(records[5]["value"], json!({"text": "late"}));
}

#[test]
fn json_schema_decodes_and_encodes_as_confluent_does() {
    let order = &compare_with_confluent("json")[1]["value"];
    assert_eq!(order["lines"][0]["share"], 0.1);
}

#[test]
fn bytes_that_do_not_decode_arrive_as_base64_beside_those_that_do() {
    let registry = Registry::start();
    let (topic, count) = registry.write_samples("avro");
    let good = topic.read()[1].record.value.clone().unwrap();
    let unknown_id = b"\0\0\x01\0\0payload";
    let odd: [&[u8]; 5] = [
        b"plain text",
        b"",
        b"\0\0",
        unknown_id,
        &good[..good.len() / 2],
    ];
    topic.produce(odd.map(|bytes| Record::new(bytes, bytes)));

    let sidecar = registry.sidecar(&topic.group()).start();
    let deliveries = sidecar.take(count + odd.len());
    let (decoded, flagged) = deliveries.split_at(count);
    assert!(decoded.iter().all(|record| record.value_encoding.is_none()));
    for (record, bytes) in flagged.iter().zip(odd) {
        let expected = (&json!(STANDARD.encode(bytes)), Some("base64"));
        assert_eq!((&record.key, record.key_encoding.as_deref()), expected);
        assert_eq!((&record.value, record.value_encoding.as_deref()), expected);
    }
    assert_eq!(sidecar.metric(FAILURES, &[]), 0.0);
}

/// Asks for records until the sidecar has failed to reach the registry `times` times.
fn assert_held_back(sidecar: &Sidecar, times: f64) {
    wait_until("the failures are counted", || {
        sidecar.assert_idle(Duration::from_millis(500));
        sidecar.metric(FAILURES, &[]) >= times
    });
}

#[test]
fn an_outage_holds_records_back_at_no_cost_and_ends_by_itself() {
    let mut registry = Registry::start();
    let (topic, count) = registry.write_samples("avro");
    let (group, dead_letters) = (topic.group(), Kafka::shared().topic(1));
    registry.stop();
    let sidecar = registry
        .sidecar(&group)
        .set("dead_letter.topic", &dead_letters.name)
        .set("dead_letter.max_failures", 1)
        .set("retry.min_delay", "100ms")
        .set("retry.max_delay", "500ms")
        .start();

    assert_held_back(&sidecar, 3.0);
    let status = sidecar.get("/v1/status").text;
    assert!(status.contains("schema registry"), "{status}");
    let table = sidecar.cli(&["status"]).ok();
    assert!(table.contains("schema registry"), "{table}");
    assert_eq!(group.committed(), [0]);

    registry.restart(&[]);
    for record in sidecar.consume(count) {
        assert_eq!((record.attempt, record.value_encoding), (1, None));
    }
    group.wait_for_log_ends();
    assert_eq!(dead_letters.log_ends(), [0]);
    let status = sidecar.get("/v1/status").text;
    assert!(!status.contains("schema registry"), "{status}");

    // What is cached needs no registry.
    registry.stop();
    topic.produce(topic.read().into_iter().map(|stored| stored.record));
    let again = sidecar.consume(count);
    assert!(again.iter().all(|record| record.value_encoding.is_none()));
}

#[test]
fn a_schema_that_the_registry_refuses_holds_up_only_its_own_key() {
    let registry = Registry::start();
    let store = |is_forbidden: bool| {
        let stray = json!({"id": 2, "schema": r#""int""#, "forbidden": is_forbidden});
        let store = json!([{"id": 1, "schema": r#""int""#}, stray]);
        registry.scratch.write("store.json", store.to_string());
    };
    store(true);
    let topic = Kafka::shared().topic(2);
    let record = |n: i32| {
        let id = if n == 40 { 2 } else { 1 };
        Record::new((n % 100).to_string(), [0, 0, 0, 0, id, 14]).partition(n % 2)
    };
    topic.produce((0..3_000).map(record));
    let group = topic.group();
    let sidecar = registry.sidecar(&group).start();

    assert!(sidecar.consume(2_970).iter().all(|it| it.key != "40"));
    wait_until("status names the registry", || {
        sidecar.status().partitions[0].limited_by["code"] == "schema_registry"
    });
    let lane = sidecar.status().partitions.remove(0).lanes.remove(0);
    assert_eq!([&lane["key"], &lane["waits_for"]], ["40", "schema"]);

    store(false);
    for (record, offset) in sidecar.consume(30).iter().zip((20..).step_by(50)) {
        assert_eq!((record.offset, record.attempt), (offset, 1));
        assert_eq!(record.value, 7);
    }
    group.wait_for_log_ends();
}

#[test]
fn requests_that_hang_do_not_hold_up_a_cached_schema() {
    let registry = Registry::start();
    let schema = |id| json!({"id": id, "schema": r#""int""#, "hangs": id < 100});
    let store = Value::from_iter((1..=100).map(schema));
    registry.scratch.write("store.json", store.to_string());
    let topic = Kafka::shared().topic(1);
    let record = |id: u8| Record::new(id.to_string(), [0, 0, 0, 0, id, 14]);
    topic.produce([record(100)]);
    let sidecar = registry.sidecar(&topic.group()).start();
    sidecar.consume(1);

    topic.produce((1..100).map(record));
    // Longer than the engine goes on counting on a schema without asking again.
    holds_for(Duration::from_secs(22), "its records come", || {
        topic.produce([record(100)]);
        sidecar.consume(1)[0].value == 7
    });
}

#[test]
fn a_registry_that_hangs_for_longer_than_the_lease_charges_no_failure() {
    let registry = Registry::start();
    let (topic, count) = registry.write_samples("json");
    let process = registry.process.as_ref().unwrap();
    process.signal(Signal::Stop);
    let sidecar = registry.sidecar(&topic.group()).start();
    wait_until("a fetch times out", || {
        let batch = sidecar.receive(json!({"max_records": 1, "lease_ms": 1_000, "wait_ms": 500}));
        assert!(batch.records.is_empty());
        sidecar.metric(FAILURES, &[]) > 0.0
    });

    process.signal(Signal::Cont);
    assert!(sidecar.take(count).iter().all(|record| record.attempt == 1));
    let retried = sidecar
        .metrics()
        .series("pillion_records_retried_total", &[]);
    assert_eq!(retried.iter().sum::<f64>(), 0.0);
}

#[test]
fn records_that_grow_a_hundredfold_come_in_smaller_batches_and_in_order() {
    let registry = Registry::start();
    let symbol = json!({"type": "enum", "name": "E", "symbols": ["S".repeat(200)]});
    let schema = json!({"type": "array", "items": symbol}).to_string();
    let store = json!([{"id": 1, "schema": schema}]).to_string();
    registry.scratch.write("store.json", store);
    // 8,192 items of one byte each, which are 1.7 MB of JSON.
    let value = [&b"\0\0\0\0\x01\x80\x80\x01"[..], &[0; 8_192], &[0]].concat();
    let topic = Kafka::shared().topic(1);
    topic.produce((0..60).map(|n| Record::new([n % 2], &value)));

    let group = topic.group();
    let sidecar = registry
        .sidecar(&group)
        .set("delivery.max_per_lane", 100)
        .start();
    // The first batch shows how far they grow.
    let mut records = sidecar.consume(20);
    let next = sidecar.next_batch(json!({"min_records": 40, "wait_ms": 60_000}));
    assert!(next.records.len() <= 11, "{}", next.records.len());
    sidecar.ack(&next.receipt);
    records.extend(next.records);
    records.extend(sidecar.consume(60 - records.len()));

    let mut last_offsets = [-1, -1];
    for record in records {
        assert_eq!(
            (record.attempt, record.value.as_array().unwrap().len()),
            (1, 8_192)
        );
        let last = &mut last_offsets[record.offset as usize % 2];
        assert!(std::mem::replace(last, record.offset) < record.offset);
    }
    group.wait_for_log_ends();
    assert_eq!(sidecar.metric("pillion_records_delivered_total", &[]), 60.0);
}

#[test]
fn a_registry_behind_tls_is_trusted_only_through_its_authority() {
    let mut registry = Registry::start();
    let (topic, count) = registry.write_samples("json");
    let request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=registry -out cert.pem \
                   -keyout key.pem -addext subjectAltName=IP:127.0.0.1";
    let mut openssl = Command::new("openssl");
    Output::of(
        openssl
            .args(request.split(' '))
            .current_dir(registry.scratch.path()),
    )
    .ok();
    registry.restart(&["cert.pem", "key.pem"]);

    let url = registry.url().replace("http:", "https:");
    let settings = registry.sidecar(&topic.group());
    let mut sidecar = settings.set("schema_registry.url", url).start();
    assert_held_back(&sidecar, 1.0);
    let status = sidecar.get("/v1/status").text;
    assert!(status.contains("certificate"), "{status}");

    let authority = registry.scratch.path().join("cert.pem");
    sidecar.set("schema_registry.ca_file", authority.display());
    sidecar.restart();
    assert_eq!(sidecar.take(count)[0].value["id"], 1);
}
