//! The runbook's recipes, typed as an operator would type them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rig::{Delivery, Kafka, Record, wait_until};
use serde_json::json;

use crate::samples::{backlog, dead_lettering, offsets, origins, patient};

const HOUR: Duration = Duration::from_secs(3_600);

#[test]
fn replay_the_last_two_hours_across_a_group() {
    let topic = Kafka::shared().topic(4);
    let group = topic.group();
    let pods = ["app-0", "app-1"].map(|name| patient(&group).pod(name).start());
    wait_until("each pod has its share", || {
        pods.iter().all(|pod| pod.owned().len() == 2)
    });
    let now = SystemTime::now();
    for age in [HOUR * 5, HOUR * 3, HOUR, HOUR / 2] {
        let at = (now - age).duration_since(UNIX_EPOCH).unwrap().as_millis() as i64;
        topic.produce(topic.numbered(4).map(|record| record.timestamp(at)));
    }
    for pod in &pods {
        pod.consume(8);
    }
    group.wait_for_committed(&[4; 4]);

    let since = humantime::format_rfc3339_seconds(now - HOUR * 2).to_string();
    for pod in &pods {
        pod.cli(&["seek", "--topic", &topic.name, "--to", &since])
            .ok();
    }

    assert_eq!(group.committed(), [2; 4]);
    for pod in &pods {
        let mut replayed = offsets(&pod.consume(4));
        replayed.sort_unstable();
        assert_eq!(replayed, [2, 2, 3, 3]);
    }
    group.wait_for_log_ends();
}

#[test]
fn find_a_poison_record_and_skip_it() {
    let kafka = Kafka::shared();
    let (topic, dead_letters) = (kafka.topic(1), kafka.topic(1));
    topic.produce(["fine", "poison", "fine"].map(|value| Record::new("customer-7", value)));
    let group = topic.group();
    let sidecar = dead_lettering(&group, &dead_letters).start();
    sidecar.consume(1);
    let later = json!({"delay_ms": 600_000, "reason": "total is negative"});
    assert_eq!(sidecar.answer("nack", sidecar.take(1), later), []);

    let table = sidecar.cli(&["status"]).ok();
    assert!(
        table.contains(&topic.name) && table.contains("total is negative"),
        "{table}"
    );
    let stuck = sidecar.status().partitions[0].oldest["offset"].to_string();
    sidecar
        .cli(&[
            "skip",
            "--topic",
            &topic.name,
            "--partition",
            "0",
            "--offset",
            &stuck,
        ])
        .ok();

    assert_eq!(origins(&dead_letters), [1]);
    assert_eq!(offsets(&sidecar.consume(1)), [2]);
    group.wait_for_log_ends();
}

#[test]
fn process_the_dead_letter_topic_again_with_a_second_sidecar() {
    let group = backlog(2, 4);
    let name = format!("{}.{}.dlq", group.topic.name, group.name);
    let dead_letters = group.topic.kafka.topic_named(&name);
    dead_letters.create(1, &[]);
    let first = patient(&group)
        .set("dead_letter.topic", "{topic}.{group}.dlq")
        .start();
    let rejected = first.take(4);
    assert_eq!(
        first.answer("reject", &rejected, json!({"reason": "a bug"})),
        []
    );
    group.wait_for_log_ends();

    let redrive = dead_letters.group();
    let second = redrive.sidecar().start();
    let letters: Vec<Record> = second.consume(4).iter().map(Delivery::record).collect();
    redrive.wait_for_committed(&[4]);

    for original in &rejected {
        let Record { key, value, .. } = original.record();
        let letter = letters.iter().find(|letter| letter.key == key).unwrap();
        assert_eq!(letter.value, value);
        assert_eq!(
            letter.header_text("pillion.topic"),
            Some(original.topic.as_str())
        );
        assert_eq!(
            letter.header_text("pillion.partition"),
            Some(&*original.partition.to_string())
        );
        assert_eq!(
            letter.header_text("pillion.offset"),
            Some(&*original.offset.to_string())
        );
    }
}
