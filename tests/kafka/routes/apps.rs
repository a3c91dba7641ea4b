//! Apps on other people's SDKs, unchanged, and a collector on OpenTelemetry's own protocol.

use std::net::{TcpListener, TcpStream};
use std::path::Path;

use rig::{
    Api, Group, Kafka, Port, Process, Record, Scratch, Settings, python, wait_for, wait_until,
};
use serde_json::{Value, json};

use crate::samples::{backlog, contents, odd_records, origins};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kafka/routes/apps.py");
const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";

struct Apps {
    api: Api,
    _kept: (Process, Port, Scratch),
}

impl Apps {
    fn start(arguments: &[&str]) -> Self {
        let (port, scratch, mut command) =
            (Port::claim(), Scratch::create(), python(Path::new(SCRIPT)));
        command
            .arg(port.address().port().to_string())
            .args(arguments);
        let process = Process::spawn(&mut command, &scratch.write("log", ""));
        wait_until("the apps listen", || {
            TcpStream::connect(port.address()).is_ok()
        });
        Self {
            api: Api::new(port.address(), port.address()),
            _kept: (process, port, scratch),
        }
    }

    fn sidecar(&self, group: &Group, format: &str, path: &str) -> Settings {
        (group.sidecar().set("push.url", self.api.url(path)))
            .set("push.format", format)
            .set("delivery.value_format", "json")
            .set("delivery.ordering", "partition")
            .set("retry.min_delay", "10ms")
    }

    /// What the app at `path` has seen once all of these records are committed.
    fn serve(
        &self,
        records: Vec<Record>,
        (format, path): (&str, &str),
        more: &[(&str, &str)],
    ) -> Vec<Value> {
        let (topic, before) = (Kafka::shared().topic(1), self.seen().len());
        topic.produce(records);
        let group = topic.group();
        let settings = self.sidecar(&group, format, path);
        let _sidecar = (more.iter())
            .fold(settings, |all, (key, value)| all.set(key, value))
            .start();
        group.wait_for_log_ends();
        self.seen().split_off(before)
    }

    fn seen(&self) -> Vec<Value> {
        self.api.get("/seen").ok()
    }
}

#[test]
fn a_plain_webhook_a_cloudevents_app_and_a_dapr_subscriber_work_unchanged() {
    let (apps, dead_letters) = (Apps::start(&[]), Kafka::shared().topic(1));
    let orders = Vec::from_iter((0..3).map(|n| Record::new("k", json!({"order": n}).to_string())));
    assert_eq!(
        apps.serve(orders.clone(), ("raw", "/webhook"), &[]),
        [0, 1, 2]
    );

    let event = json!({"specversion": "1.0", "id": "a b", "source": "/shop", "type": "paid", "data": {"order": 1}});
    let structured =
        Record::new("k", event.to_string()).header("content-type", "application/cloudevents+json");
    let seen = apps.serve(
        vec![orders[0].clone().key("caf\u{e9} 5%"), structured],
        ("cloudevents", "/events"),
        &[],
    );
    let plain = json!({"type": "dev.knative.kafka.event", "id": "partition:0/offset:0", "key": "caf\u{e9} 5%", "data": {"order": 0}});
    assert_eq!(
        seen,
        [
            plain,
            json!({"type": "paid", "id": "a b", "key": null, "data": {"order": 1}})
        ]
    );

    let wishes = ["retry", "drop", "success"].map(|wish| json!({"wish": wish}));
    let records = Vec::from_iter(wishes.iter().map(|it| Record::new("k", it.to_string())));
    let seen = apps.serve(
        records,
        ("dapr", "/subscriber"),
        &[("dead_letter.topic", &dead_letters.name)],
    );
    assert_eq!(seen, [0, 0, 1, 2].map(|it| wishes[it].clone()));
    assert_eq!(origins(&dead_letters), [1]);
}

#[test]
fn any_key_header_or_tombstone_reaches_each_of_them() {
    let (apps, mut records) = (Apps::start(&[]), odd_records());
    let many = (0..300).fold(Record::new("many", "1"), |all, n| {
        all.header(format!("h{n}"), "v")
    });
    let event = Record::new("k", "1")
        .header("ce_specversion", "1.0")
        .header("ce_id", "1");
    let event = event.header("ce_source", "/s").header("ce_type", "t");
    records.extend([
        many,
        Record::new("k".repeat(100_000), "1").header("h".repeat(70_000), "v".repeat(70_000)),
        Record::new("k", "1")
            .header("host", "\r\n")
            .header("content-type", "")
            .header("a b", " "),
        event
            .header("ce_time", "noon")
            .header("ce_subject", "")
            .header("ce_a-b", "1")
            .header("ce_data", "1"),
    ]);
    for target in [
        ("raw", "/bytes"),
        ("cloudevents", "/events"),
        ("dapr", "/subscriber"),
    ] {
        let seen = apps.serve(records.clone(), target, &[]);
        assert_eq!(seen.len(), records.len(), "{target:?}");
        if target.0 == "raw" {
            assert!(
                seen.iter().eq(&Vec::from_iter(
                    records
                        .iter()
                        .map(|it| json!(it.value.as_deref().unwrap_or_default()))
                ))
            );
        }
    }
}

#[test]
fn one_trace_runs_from_a_producer_through_the_app_to_a_produced_record() {
    let (input, output, port) = (
        Kafka::shared().topic(1),
        Kafka::shared().topic(1),
        Port::claim(),
    );
    let apps = Apps::start(&[
        &format!("http://{}/v1/produce", port.address()),
        &output.name,
    ]);
    let traced =
        Record::new("k", "1").header("traceparent", format!("00-{TRACE}-00f067aa0ba902b7-01"));
    input.produce([traced
        .header("tracestate", "shop=1")
        .header("baggage", "tenant=north")]);
    let sidecar = (apps
        .sidecar(&input.group(), "raw", "/transform")
        .set("api.listen", port.address()))
    .set("produce.topics", &output.name)
    .set("routes.out.topics", &output.name)
    .set("routes.out.push.url", false)
    .env(ENDPOINT, apps.api.url(""))
    .env("OTEL_BSP_SCHEDULE_DELAY", 50)
    .start();
    Api::new(port.address(), sidecar.admin_address).consume(1);

    let span = |name: String| {
        wait_for(&name, || {
            apps.seen().into_iter().find(|it| it["name"] == name)
        })
    };
    let process = span(format!("process {}", input.name));
    let [send, receive] = ["send", "receive"].map(|it| span(format!("{it} {}", output.name)));
    assert_eq!(
        [&process["trace"], &process["parent"], &process["service"]],
        [TRACE, "00f067aa0ba902b7", "pillion"]
    );
    assert_eq!(
        [&send["trace"], &send["parent"]],
        [&process["trace"], &process["id"]]
    );
    assert_eq!(receive["links"], json!([send["id"]]));
    let written = contents(&output).remove(0);
    let parent = format!("00-{TRACE}-{}-01", send["id"].as_str().unwrap());
    let headers = ["traceparent", "tracestate", "baggage"].map(|name| written.header_text(name));
    assert_eq!(headers, [&*parent, "shop=1", "tenant=north"].map(Some));
}

#[test]
fn a_collector_that_is_absent_or_never_answers_costs_no_record_no_memory_and_no_stop() {
    const RECORDS: usize = 20_000;
    let (topic, silent, absent) = (
        backlog(2, RECORDS).topic.clone(),
        TcpListener::bind("127.0.0.1:0").unwrap(),
        Port::claim(),
    );
    for address in [silent.local_addr().unwrap(), absent.address()] {
        let group = topic.group();
        let mut sidecar = group
            .sidecar()
            .env(ENDPOINT, format!("http://{address}"))
            .start();
        let (mut receipt, mut peaks) = (None, Vec::new());
        for _ in 0..2 {
            for _ in 0..RECORDS / 2 {
                receipt = sidecar
                    .next_batch(json!({"max_records": 1, "ack": Vec::from_iter(receipt)}))
                    .receipt;
            }
            peaks.push(sidecar.peak_mb());
        }
        sidecar.ack(receipt);
        if address == absent.address() {
            sidecar.wait_for_log("the collector does not take spans");
        }
        sidecar.stop();
        assert_eq!(group.committed(), topic.log_ends());
        assert!(peaks[1] <= peaks[0] + 3, "{peaks:?} MB");
    }
}
