//! Routes in the config, and in the calls.

use std::collections::BTreeSet;
use std::thread;

use rig::{Embedded, Record, Settings, Topic, wait_for_eq};
use serde_json::{Value, json};

use crate::app::{App, records};
use crate::config::{assert_mistakes, assert_shows, check_file};
use crate::wire::{assert_error, without_broker};

const ROUTES: &str = r#"
[kafka]
brokers = ["a:9092"]
group = "shop"
[dead_letter]
topic = "dlq.{topic}"
[push]
url = "http://127.0.0.1:8080/all"
reject_statuses = [422]
[routes.Payments]
topics = ["payments", "^refunds-"]
delivery = { value_format = "JSON", filter = 'value.amount > 100', max_rate = 0.5 }
push = { concurrency = " Auto ", format = "CloudEvents", headers = { X-Api-Key = "hunter2" } }
[routes.state]
topics = ["state"]
dead_letter.topic = false
push.url = ""
"#;

fn topic(broker: &Embedded, name: &str, records: usize) -> Topic {
    broker.controls().create_topic(name, 1, 1).unwrap();
    let topic = broker.topic.kafka.topic_named(name);
    topic.produce(topic.numbered(records));
    topic
}

#[test]
fn routes_are_read_from_a_file_and_the_environment_with_their_secrets_hidden() {
    let settings = (Settings::default().set("routes.payments.retry.min_delay", "2s"))
        .set("routes.audit_log.topics", "audit,^audit-")
        .set("routes.audit_log.push.headers.x_tenant", "hunter2");
    let output = check_file(
        settings,
        "routes.toml",
        format!("\u{feff}{}", ROUTES.replace('\n', "\r\n")),
    );
    assert!(!output.stdout.contains("hunter2"), "{output:?}");
    let lines = [
        r#"routes.audit_log.push.headers.x-tenant = "(hidden)""#,
        r#"routes.payments.retry.min_delay = "2s""#,
        "routes.state.dead_letter.topic = false",
    ];
    assert_shows(output, &lines);
}

#[test]
fn each_mistake_in_a_route_is_named_once_by_its_own_key() {
    let settings = [
        ("delivery.lease", "soon"),
        ("routes.a.topics", "^ord"),
        ("routes.a.delivery.buffer", "1MiB"),
        ("routes.a.retry.min_dealy", "1s"),
        ("routes.b.push.url", "http://127.0.0.1:1"),
        ("routes.b.push.format", "raw"),
        ("routes.b.push.max_records", "5"),
        ("routes.b.push.concurrency", "many"),
        ("routes.c-d.topics", "c"),
        ("routes.e.topics", "e"),
        ("routes.e.dead_letter.topic", "c"),
        ("routes.e.delivery.max_rate", "0"),
        ("routes.e.delivery.filter", "value.a == 1"),
    ];
    let settings =
        (settings.iter()).fold(without_broker(), |all, (key, value)| all.set(key, value));
    let expected = [
        ("delivery.lease", "not a duration"),
        ("kafka.topics", "as routes.a.topics does"),
        ("routes.a.delivery.buffer", "did you mean delivery.buffer?"),
        (
            "routes.a.retry.min_dealy",
            "did you mean routes.a.retry.min_delay?",
        ),
        ("routes.b.topics", "PILLION__ROUTES__B__TOPICS"),
        ("routes.b.push.max_records", "must be 1"),
        ("routes.b.push.concurrency", "or \"auto\""),
        ("routes.c-d", "letters and digits"),
        (
            "routes.e.dead_letter.topic",
            "routes.c-d.topics would consume",
        ),
        ("routes.e.delivery.max_rate", "from 0.001"),
        (
            "routes.e.delivery.filter",
            "set routes.e.delivery.value_format",
        ),
    ];
    assert_mistakes(settings.cli(&["check"]), &expected);
}

#[test]
fn a_receive_takes_its_route_or_any_that_is_not_pushed_under_that_routes_settings() {
    let (broker, app) = (Embedded::with_backlog(6), App::listen());
    let _topics = [topic(&broker, "audit", 6), topic(&broker, "mail", 1)];
    let sidecar = (broker.sidecar().set("dead_letter.topic", "dlq"))
        .set("delivery.max_records", 2)
        .set("routes.audit.topics", "audit")
        .set("routes.audit.delivery.value_format", "base64")
        .set("routes.audit.delivery.lease", "5m")
        .set("routes.audit.dead_letter.topic", false)
        .set("routes.mail.topics", "mail")
        .set("routes.mail.push.url", app.url())
        .start();
    wait_for_eq("all are read", 13, || {
        sidecar
            .status()
            .partitions
            .iter()
            .map(|it| it.held)
            .sum::<u64>()
    });

    let receive = |request: Value| sidecar.post("/v1/receive", request);
    let batches = [(); 4].map(|()| receive(json!({})).json());
    let routes = batches
        .each_ref()
        .map(|it| (it["route"].clone(), it["records"][1]["topic"].clone()));
    let (audit, orders) = (
        (json!("audit"), json!("audit")),
        (json!("default"), json!("orders")),
    );
    assert_eq!(
        routes,
        [audit.clone(), orders.clone(), audit, orders],
        "in turns"
    );
    assert_eq!(
        [&batches[0]["lease_ms"], &batches[1]["lease_ms"]],
        [300_000, 30_000]
    );
    assert_ne!(
        batches[0]["records"][0]["value"],
        batches[1]["records"][0]["value"]
    );
    assert_eq!(
        receive(json!({"route": "Default"})).json()["route"],
        "default"
    );
    assert!(
        assert_error(&receive(json!({"route": "x"})), 409, "no_such_route")
            .contains("audit, default, mail")
    );

    let receipts = [0, 1].map(|it| batches[it]["receipt"].as_str().unwrap());
    let refusal = sidecar.answer_reply("reject", receipts, json!({}));
    assert!(
        assert_error(&refusal, 409, "no_dead_letter_topic")
            .contains("routes.audit.dead_letter.topic")
    );
    sidecar.ack(receipts);
    assert_eq!(
        sidecar.metric("pillion_records_acked_total", &[("route", "audit")]),
        2.0
    );
    assert_eq!(records(&app.answer("200"))[0]["topic"], "mail");
    let table = sidecar.cli(&["status"]).ok();
    assert!(
        table.contains("ROUTE") && table.contains("default  orders"),
        "{table}"
    );
}

#[test]
fn waiting_receives_are_woken_for_every_route_that_they_can_take() {
    let broker = Embedded::start(1);
    let audit = topic(&broker, "audit", 0);
    let sidecar = broker.sidecar().set("routes.audit.topics", "audit").start();
    let take = |request: Value| sidecar.receive(request).records.remove(0).topic;
    for _ in 0..10 {
        let topics = thread::scope(|scope| {
            let workers = [(); 2].map(|()| scope.spawn(|| take(json!({"wait_ms": 60_000}))));
            audit.produce([Record::default()]);
            broker.topic.produce([Record::default()]);
            BTreeSet::from(workers.map(|worker| worker.join().unwrap()))
        });
        assert_eq!(topics.len(), 2);
    }
}

#[test]
fn a_topic_that_two_patterns_match_goes_to_the_first_route_with_a_warning() {
    let broker = Embedded::with_backlog(1);
    let sidecar = (broker.sidecar().set("kafka.topics", ""))
        .set("routes.b.topics", "^ord.*")
        .set("routes.a.topics", "^.*ers$")
        .start();
    assert_eq!(sidecar.wait_for_log("several routes")["routes"], "a, b");
    assert_eq!(sidecar.post("/v1/receive", json!({})).json()["route"], "a");
}

#[test]
fn a_batch_below_min_records_says_what_cut_it_short() {
    let broker = Embedded::start(1);
    broker
        .topic
        .produce((0..500).map(|n| Record::new(format!("{}", n % 20), "row")));
    let sidecar = broker.sidecar().start();
    wait_for_eq("all are read", 500, || sidecar.status().partitions[0].held);
    for (mut request, expected) in [
        (json!({}), json!("max_per_lane")),
        (
            json!({"max_per_lane": 500, "max_bytes": 1_000}),
            json!("max_bytes"),
        ),
        (json!({"max_per_lane": 500}), Value::Null),
    ] {
        (request["min_records"], request["wait_ms"]) = (json!(500), json!(50));
        let batch = sidecar.post("/v1/receive", request).json();
        assert_eq!(batch["limited_by"], expected);
        sidecar.ack(batch["receipt"].as_str());
    }
}
