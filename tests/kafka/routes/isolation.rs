//! Three routes in one sidecar, one of them with no app.

use std::sync::Arc;

use rig::{Delivery, Kafka, Port, Record, unique, wait_for_eq};
use serde_json::json;

use crate::keys::app::App;
use crate::samples::{kibibyte, noise, origins, patient};
use crate::webhook::{Answer, Webhook};

#[test]
fn payments_audit_and_state_each_go_their_own_way_and_one_that_is_down_holds_up_no_other() {
    let kafka = Kafka::shared();
    let (payments, audit, dead_letters) = (kafka.topic(3), kafka.topic(2), kafka.topic(1));
    let (state, port) = (kafka.topic_named(&unique("state")), Port::claim());
    state.create(3, &[("cleanup.policy", "compact")]);
    let payment = |n: usize| {
        Record::new(
            format!("key-{}", n * n % 41),
            json!({"amount": n}).to_string(),
        )
    };
    payments.produce((0..6_000).map(payment));
    audit.produce((0..6_000).map(|_| Record::new("one key", noise(500))));
    // Ten times the buffer.
    state.produce((0..40_000).map(|n| Record::new(format!("key-{}", n % 300), kibibyte())));
    let group = payments.group();
    let mut sidecar = (patient(&group).set("kafka.topics", ""))
        .set("delivery.buffer", "4MiB")
        .set("dead_letter.topic", &dead_letters.name)
        .set("dead_letter.max_failures", 2)
        .set("retry.min_delay", "10ms")
        .set("routes.payments.topics", &payments.name)
        .set("routes.payments.delivery.value_format", "json")
        .set("routes.audit.topics", &audit.name)
        .set("routes.audit.delivery.ordering", "none")
        .set("routes.audit.delivery.value_format", "base64")
        .set("routes.state.topics", &state.name)
        .set("routes.state.dead_letter.topic", false)
        .set("routes.state.push.url", Webhook::url(&port))
        .set("routes.state.push.max_records", 100)
        .set("routes.state.delivery.max_per_lane", 100)
        .start();

    let batch = sidecar.next_batch(json!({"route": "audit", "min_records": 20}));
    assert!(
        batch.records.len() >= 20,
        "unordered, though all have one key"
    );
    assert!(
        batch
            .records
            .iter()
            .all(|it| it.value.as_str().unwrap().len() == 668)
    );
    sidecar.ack(batch.receipt);
    let cashier = App::new(json!({"route": "payments"}));
    let refuse = |it: &Delivery| (it.value["amount"].as_u64().unwrap() == 4_000).then(|| json!({}));
    cashier.work_up_to(3_000, &sidecar, refuse);
    sidecar.restart();
    cashier.work_until(&sidecar, refuse, || {
        group.committed() == payments.log_ends()
    });
    cashier.ledger.assert_key_order();
    assert_eq!((cashier.acks(), origins(&dead_letters).len()), (5_999, 1));
    let is_done = || group.on(&audit).committed() == audit.log_ends();
    App::new(json!({})).work_until(&sidecar, |_: &Delivery| None, is_done);

    wait_for_eq(
        "why state waits",
        ["app_down"; 3].map(|it| json!(it)),
        || {
            let partitions = sidecar
                .status()
                .partitions
                .into_iter()
                .filter(|it| it.topic == state.name);
            Vec::from_iter(partitions.map(|it| it.limited_by["code"].clone()))
        },
    );
    assert!(sidecar.metric("pillion_buffer_bytes", &[]) < f64::from(4 << 20));
    let clerk = Arc::new(App::new(json!({})));
    let noting = clerk.clone();
    let _app = Webhook::start(&port, move |batch| {
        if batch
            .records
            .iter()
            .any(|it| it.offset == 5 && it.failures < 4)
        {
            return Answer::Status(500);
        }
        noting.accept(&batch.records);
        Answer::Ok
    });
    group.on(&state).wait_for_log_ends();
    clerk.ledger.assert_key_order();
    assert_eq!((clerk.acks(), origins(&dead_letters).len()), (40_000, 1));
}
