//! Records that an ack writes, with transactions and without.

use std::thread;

use rig::{Group, Kafka, Port, Proxy, Settings, Topic, unique, wait_for_eq, wait_until};
use serde_json::{Value, json};

use crate::samples::{backlog, copying, numbers_in, patient};
use crate::webhook::{Answer, Webhook};

fn in_both_modes(count: usize, test: impl Fn(Settings, &Group, &Topic) + Sync) {
    thread::scope(|scope| {
        for transactional in [false, true] {
            let test = &test;
            scope.spawn(move || {
                let (group, outputs) = (backlog(3, count), Kafka::shared().topic(2));
                let settings = patient(&group)
                    .set("commit.transactional", transactional)
                    .set("retry.min_delay", "10ms")
                    .set("produce.topics", &outputs.name);
                test(settings, &group, &outputs);
            });
        }
    });
}

#[test]
fn an_ack_says_where_its_outputs_are_and_a_repeat_writes_nothing() {
    in_both_modes(30, |settings, group, outputs| {
        let mut sidecar = settings.start();
        let deliveries = sidecar.take(30);
        let ack = copying(deliveries.iter().step_by(2), outputs);
        let reply: Value = sidecar.post("/v1/ack", ack.clone()).ok();
        wait_for_eq("the outputs", 15, || outputs.read().len());
        for stored in outputs.read() {
            let place = json!({"partition": stored.partition, "offset": stored.offset});
            let places = reply["produced"].as_array().unwrap();
            let index = places.iter().position(|it| *it == place).unwrap();
            let key = ack["produce"][index]["key"].as_str().unwrap();
            assert_eq!(stored.record.key.unwrap(), key.as_bytes());
        }
        assert_eq!(sidecar.post("/v1/ack", ack).status, 409);

        sidecar.restart();
        let rest = copying(&sidecar.take(15), outputs);
        sidecar.post("/v1/ack", rest).ok::<Value>();
        group.wait_for_log_ends();
        assert_eq!(numbers_in(outputs), Vec::from_iter(0..30));
    });
}

#[test]
fn a_push_reply_writes_outputs() {
    in_both_modes(300, |settings, group, outputs| {
        let (port, topic) = (Port::claim(), outputs.clone());
        let _app = Webhook::start(&port, move |batch| {
            let ack = copying(&batch.records, &topic);
            Answer::Body(json!({"produce": ack["produce"]}))
        });
        let _sidecar = settings
            .set("push.url", Webhook::url(&port))
            .set("push.ack", "body")
            .start();
        group.wait_for_log_ends();
        assert_eq!(numbers_in(outputs), Vec::from_iter(0..300));
    });
}

#[test]
fn an_output_to_a_missing_or_unlisted_topic_fails_its_ack_and_loses_nothing() {
    in_both_modes(3, |settings, group, outputs| {
        let missing = outputs.kafka.topic_named(&unique("missing"));
        let listed = format!("{},{}", outputs.name, missing.name);
        let sidecar = settings.set("produce.topics", listed).start();
        let deliveries = sidecar.take(3);
        let unlisted = sidecar.post("/v1/ack", copying(&deliveries, &group.topic));
        assert_eq!(unlisted.code(), "topic_not_allowed");
        let reply = sidecar.post("/v1/ack", copying(&deliveries, &missing));
        assert_eq!(reply.code(), "output_refused", "{}", reply.text);
        assert!(reply.text.contains(&missing.name), "{}", reply.text);

        let again = copying(&sidecar.take(3), outputs);
        sidecar.post("/v1/ack", again).ok::<Value>();
        group.wait_for_log_ends();
        assert_eq!(numbers_in(outputs), [0, 1, 2]);
    });
}

#[test]
fn outputs_past_the_bound_are_refused_at_once_and_change_nothing() {
    const MEGABYTES_PER_ACK: usize = 6;
    in_both_modes(3, |settings, group, outputs| {
        let proxy = Proxy::to(&outputs.kafka);
        let sidecar = settings.set("kafka.brokers", proxy.address()).start();
        let deliveries = sidecar.take(3);
        let large = |index: usize| {
            let output = json!({"topic": outputs.name, "value": "7".repeat(500_000)});
            let outputs = vec![output; 2 * MEGABYTES_PER_ACK];
            json!({"receipts": [deliveries[index].receipt], "produce": outputs})
        };
        proxy.add_round_trip(std::time::Duration::from_secs(2));
        thread::scope(|scope| {
            for index in 0..2 {
                let (sidecar, ack) = (&sidecar, large(index));
                scope.spawn(move || sidecar.post("/v1/ack", ack));
                wait_until("the outputs wait", || {
                    let waiting = sidecar.metric("pillion_outputs_waiting_bytes", &[]);
                    waiting >= ((index + 1) * MEGABYTES_PER_ACK) as f64 * 1e6
                });
            }
            assert_eq!(sidecar.post("/v1/ack", large(2)).code(), "queue_full");
            proxy.mend();
        });
        let small = copying(&deliveries[2..], outputs);
        sidecar.post("/v1/ack", small).ok::<Value>();
        let partition = deliveries[2].partition as usize;
        wait_for_eq("its commit", 1, || group.committed()[partition]);
    });
}
