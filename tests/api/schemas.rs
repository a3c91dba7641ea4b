//! Which schema a field is decoded with, and what becomes of one that cannot be.

use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use rig::{Embedded, Record, Settings, Sidecar, wait_until};
use serde_json::{Value, json};

use crate::wire::{Connection, assert_error};

const GUID: &str = "07070707-0707-0707-0707-070707070707";

/// The target and time of each request.
type Requests = Arc<Mutex<Vec<(String, Instant)>>>;

/// A sidecar whose registry answers a target with a status line and a body.
fn start(
    broker: &Embedded,
    script: impl FnMut(&str) -> (&'static str, Value) + Send + 'static,
) -> (Sidecar, Requests) {
    start_with(broker.sidecar(), script)
}

pub fn start_with(
    settings: Settings,
    script: impl FnMut(&str) -> (&'static str, Value) + Send + 'static,
) -> (Sidecar, Requests) {
    let (url, requests) = registry(script);
    let settings = (settings.set("schema_registry.url", url))
        .set("delivery.key_format", "schema")
        .set("delivery.value_format", "schema");
    (settings.start(), requests)
}

/// Its URL. It stops at any request but a GET.
fn registry(
    mut script: impl FnMut(&str) -> (&'static str, Value) + Send + 'static,
) -> (String, Requests) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, requests) = (
        format!("http://{}", listener.local_addr().unwrap()),
        Requests::default(),
    );
    let seen = requests.clone();
    thread::spawn(move || {
        for stream in listener.incoming() {
            let mut connection = Connection::over(stream.unwrap());
            let line = connection.read().first_line;
            let rest = line.strip_prefix("GET ").expect("only reads");
            let target = rest.split(' ').next().unwrap().to_owned();
            let (status, body) = script(&target);
            seen.lock().unwrap().push((target, Instant::now()));
            connection.answer(status, &body.to_string());
        }
    });
    (url, requests)
}

pub fn avro(fields: &[(&str, &str)]) -> (&'static str, Value) {
    let fields = Vec::from_iter(
        fields
            .iter()
            .map(|(name, of)| json!({"name": name, "type": of})),
    );
    let schema = json!({"type": "record", "name": "R", "fields": fields});
    ("200", json!({"schema": schema.to_string()}))
}

pub fn unknown() -> (&'static str, Value) {
    ("404", json!({"error_code": 40403}))
}

pub fn framed(id: u8, payload: &[u8]) -> Record {
    Record::default().value([&[0, 0, 0, 0, id], payload].concat())
}

fn take(sidecar: &Sidecar, count: usize) -> Vec<Value> {
    let request = json!({"min_records": count, "wait_ms": 20_000});
    let mut records = sidecar.post("/v1/receive", request).json()["records"]
        .as_array()
        .unwrap()
        .clone();
    records.sort_by_key(|record| record["offset"].as_i64());
    assert_eq!(records.len(), count);
    records
}

#[test]
fn a_header_names_the_schema_though_the_value_looks_framed() {
    let (broker, guid) = (Embedded::start(1), [&[1][..], &[7; 16]].concat());
    let lookalike = || framed(2, b"\x0aa@b.c");
    broker.topic.produce([
        lookalike().header("__value_schema_id", guid),
        lookalike().header("__value_schema_id", [0, 0, 0, 0, 3]),
        lookalike(),
        lookalike().header("__value_schema_id", "nonsense"),
        Record::default()
            .value([8, 1])
            .header("__value_schema_id", [0, 0, 0, 0, 4, 2, 2]),
    ]);
    let (sidecar, _) = start(&broker, |target| match target.split(['/', '?']).nth(3) {
        Some(GUID | "3") => avro(&[
            ("a", "int"),
            ("b", "int"),
            ("c", "int"),
            ("d", "int"),
            ("id", "int"),
            ("email", "string"),
        ]),
        Some("2") => avro(&[("theirs", "string")]),
        _ => (
            "200",
            json!({"schemaType": "PROTOBUF", "schema": "message A {} message B { optional bool b = 1; }"}),
        ),
    });

    let records = take(&sidecar, 5);
    let user = json!({"a": 0, "b": 0, "c": 0, "d": 0, "id": 1, "email": "a@b.c"});
    assert_eq!([&records[0]["value"], &records[1]["value"]], [&user; 2]);
    assert_eq!(records[0]["value_schema_guid"], GUID);
    assert_eq!(records[1]["value_schema_id"], 3);
    assert_eq!(records[2]["value"], json!({"theirs": "a@b.c"}));
    assert_eq!(records[3]["value_encoding"], "base64");
    assert_eq!(records[4]["value"], json!({"b": true}));
}

#[test]
fn one_id_is_a_different_schema_in_each_subjects_context() {
    let broker = Embedded::start(1);
    let both = || framed(1, &[2]).key([0, 0, 0, 0, 1, 2]);
    broker.topic.produce([both(), both(), framed(2, &[2])]);
    let (sidecar, requests) = start(&broker, |target| match target {
        "/schemas/ids/1?subject=orders-value" => avro(&[("order", "int")]),
        "/schemas/ids/1?subject=orders-key" => avro(&[("customer", "int")]),
        "/schemas/ids/1" | "/schemas/ids/2" => avro(&[("refund", "int")]),
        _ => unknown(),
    });

    let mut records = sidecar.consume(3);
    records.sort_by_key(|record| record.offset);
    for record in &records[..2] {
        assert_eq!(
            [&record.key, &record.value],
            [&json!({"customer": 1}), &json!({"order": 1})]
        );
    }
    assert_eq!(
        records[2].value,
        json!({"refund": 1}),
        "a schema of another subject"
    );
    assert_eq!(requests.lock().unwrap().len(), 4);
}

#[test]
fn what_cannot_be_decoded_for_certain_is_flagged_counted_and_logged() {
    let broker = Embedded::start(1);
    let faults = [
        ("unframed", Record::default().value("plain")),
        ("no_schema", framed(9, &[0])),
        ("mismatch", framed(1, &[0, 0xff])),
        // Python's `First`, and Java's `Second`.
        ("ambiguous", framed(1, &[4, 0, 2, 8, 1])),
    ];
    broker
        .topic
        .produce(faults.iter().map(|(_, record)| record.clone()));
    broker
        .topic
        .produce([framed(1, &[4, 0, 0, 8, 1]), framed(1, &[4, 0, 4, 8, 1])]);
    let schema = r#"syntax = "proto3"; message M { map<string, string> m = 1;
        message First { int32 first = 1; } message Second { int32 second = 1; } }"#;
    let (sidecar, _) = start(&broker, move |target| match target.contains("ids/1") {
        true => ("200", json!({"schemaType": "PROTOBUF", "schema": schema})),
        false => unknown(),
    });

    let records = take(&sidecar, 6);
    for (offset, (reason, _)) in faults.into_iter().enumerate() {
        assert_eq!(records[offset]["value_encoding"], "base64", "{reason}");
        assert_eq!(
            sidecar.metric("pillion_records_undecoded_total", &[("reason", reason)]),
            1.0
        );
        assert_eq!(
            sidecar.wait_for_log(&format!("\"{reason}\""))["offset"],
            offset
        );
    }
    assert_eq!(records[4]["value"], json!({"first": 1}));
    assert_eq!(records[5]["value"], json!({"second": 1}));
}

#[test]
fn a_registry_that_asks_for_a_wait_gets_it_however_many_workers_wait() {
    let broker = Embedded::start(4);
    broker
        .topic
        .produce((0..200).map(|n| framed(1, &[2]).partition(n % 4)));
    let mut refusal = Some(("429\r\nRetry-After: 2", json!({})));
    let (sidecar, requests) = start(&broker, move |_| {
        refusal.take().unwrap_or(avro(&[("n", "int")]))
    });

    let receive = || {
        Connection::post(
            &sidecar,
            "/v1/receive",
            r#"{"max_records": 1, "wait_ms": 20000}"#,
        )
    };
    for mut worker in Vec::from_iter(std::iter::repeat_with(receive).take(16)) {
        assert_eq!(
            worker.reply().json()["records"][0]["value"],
            json!({"n": 1})
        );
    }
    let requests = requests.lock().unwrap();
    assert_eq!(requests.len(), 2);
    assert!(requests[1].1 - requests[0].1 >= Duration::from_secs(2));
}

#[test]
fn a_produced_value_is_encoded_with_its_subjects_latest_schema() {
    let broker = Embedded::start(1);
    let latest = Arc::new(Mutex::new(("500", json!({}))));
    let served = latest.clone();
    let (url, requests) = registry(move |target| match target {
        "/subjects/orders-value/versions/latest" => served.lock().unwrap().clone(),
        _ => ("404", json!({"error_code": 40401})),
    });
    let register = |id: u8, fields: &[(&str, &str)]| {
        let (status, mut body) = avro(fields);
        body["id"] = id.into();
        *latest.lock().unwrap() = (status, body);
    };
    let sidecar = (broker.sidecar().set("schema_registry.url", url))
        .set("produce.topics", "orders")
        .set("produce.value_format", "schema")
        .start();
    let produce = |record: &Value| sidecar.post("/v1/produce", json!({"records": [record]}));
    let headers = json!([{"name": "__value_schema_id", "value": "x"}, {"name": "a", "value": "b"}]);
    let old = json!({"topic": "orders", "value": {"n": 1}, "headers": headers});
    let new = json!({"topic": "orders", "value": {"n": 1, "m": 2}});

    assert_error(&produce(&old), 503, "registry_unavailable");
    let stray = json!({"topic": "orders", "value": 1, "subject": "refunds"});
    let message = assert_error(&produce(&stray), 400, "bad_request");
    assert!(message.contains(r#"subject "refunds""#), "{message}");

    register(1, &[("n", "int")]);
    produce(&old).ok::<Value>();
    assert_eq!(
        assert_error(&produce(&new), 400, "bad_request"),
        "records[0].value.m: is not a field of the schema"
    );
    register(2, &[("n", "int"), ("m", "int")]);
    wait_until("the new version is used", || produce(&new).status == 200);

    // The schema that is known serves on through an outage.
    *latest.lock().unwrap() = ("500", json!({}));
    let asked = requests.lock().unwrap().len();
    wait_until("the registry is asked again", || {
        assert_error(&produce(&old), 400, "bad_request");
        requests.lock().unwrap().len() > asked
    });
    let receipt = &sidecar.take(1)[0].receipt;
    let tombstone = json!({"topic": "orders", "value": null});
    let raw = json!({"topic": "orders", "value": "AQ==", "value_encoding": "base64"});
    let ack = json!({"receipts": [receipt], "produce": [new, tombstone, raw]});
    sidecar.post("/v1/ack", ack).ok::<Value>();

    let stored = Vec::from_iter(broker.topic.read().into_iter().map(|it| it.record));
    assert_eq!(
        stored[0].headers,
        Record::default().header("a", "b").headers
    );
    let second = || framed(2, &[2, 4]).value;
    assert_eq!(
        Vec::from_iter(stored.into_iter().map(|it| it.value)),
        [
            framed(1, &[2]).value,
            second(),
            second(),
            None,
            Some(vec![1])
        ]
    );
}
