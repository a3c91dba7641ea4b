//! Records that keep failing go to the dead-letter topic, and are settled only once they are there.

use std::time::Duration;

use rig::{Group, Kafka, Record, Sidecar, holds_for, unique, wait_for_eq, wait_until};
use serde_json::json;

use crate::samples::{
    backlog, contents, dead_lettering, noise, odd_records, offsets, origins, with_odd_headers,
};

#[test]
fn a_record_that_is_always_nacked_is_dead_lettered_byte_for_byte() {
    let kafka = Kafka::shared();
    let (topic, dead_letters) = (kafka.topic(1), kafka.topic(1));
    let poison = with_odd_headers(Record::new(b"\xffkey", noise(100)));
    let written = poison.clone().timestamp(1_700_000_000_000);
    topic.produce([written, Record::new(b"\xffkey", "next in its lane")]);
    let group = topic.group();
    let sidecar = dead_lettering(&group, &dead_letters).start();

    fail_three_times(&sidecar);
    assert_eq!(offsets(&sidecar.consume(1)), [1]);
    group.wait_for_log_ends();

    let expected = poison
        .header("pillion.topic", &topic.name)
        .header("pillion.partition", "0")
        .header("pillion.offset", "0")
        .header("pillion.timestamp", "1700000000000")
        .header("pillion.group", &group.name)
        .header("pillion.attempts", "3")
        .header("pillion.reason", "no such customer");
    assert_eq!(contents(&dead_letters), [expected]);
    assert_eq!(
        sidecar.metric("pillion_records_dead_lettered_total", &[]),
        1.0
    );
}

#[test]
fn a_dead_letter_that_fails_again_has_one_set_of_headers_with_its_first_origin() {
    let topics = [(); 3].map(|()| Kafka::shared().topic(1));
    topics[0].produce([
        Record::new("fine", ""),
        Record::new("key", "poison").header("own", "kept"),
    ]);
    let groups = [topics[0].group(), topics[1].group()];
    for (hop, group) in groups.iter().enumerate() {
        let sidecar = dead_lettering(group, &topics[hop + 1]).start();
        for lent in sidecar.take(2 - hop) {
            let verb = if lent.key == "fine" { "ack" } else { "reject" };
            sidecar.answer_reply(
                verb,
                [lent],
                if verb == "ack" {
                    json!({})
                } else {
                    json!({"reason": format!("hop {hop}")})
                },
            );
        }
        group.wait_for_log_ends();
    }

    let written = topics[0].read()[1].timestamp.unwrap();
    let expected = (Record::new("key", "poison").header("own", "kept"))
        .header("pillion.topic", &topics[0].name)
        .header("pillion.partition", "0")
        .header("pillion.offset", "1")
        .header("pillion.timestamp", written.to_string())
        .header("pillion.group", &groups[1].name)
        .header("pillion.attempts", "1")
        .header("pillion.reason", "hop 1");
    assert_eq!(contents(&topics[2]), [expected]);
}

#[test]
fn a_burst_of_large_dead_letters_waits_for_the_queue_and_none_fails() {
    const RECORDS: usize = 40;
    let kafka = Kafka::shared();
    let (topic, dead_letters) = (kafka.topic(1), kafka.topic(1));
    let value = noise(512 << 10);
    topic.produce(
        topic
            .numbered(RECORDS)
            .map(|record| record.value(value.clone())),
    );
    let group = topic.group();
    let sidecar = dead_lettering(&group, &dead_letters)
        .set("delivery.ordering", "none")
        .start();

    let taken = sidecar.take(RECORDS);
    assert_eq!(sidecar.answer("reject", taken, json!({})), []);
    group.wait_for_log_ends();
    assert_eq!(
        sidecar.metric("pillion_dead_letter_failures_total", &[]),
        0.0
    );
}

#[test]
fn a_missing_dead_letter_topic_holds_the_commit_until_it_is_created() {
    let group = backlog(1, 1);
    let dead_letters = group.topic.kafka.topic_named(&unique("missing"));
    let sidecar = dead_lettering(&group, &dead_letters).start();

    fail_three_times(&sidecar);
    assert_write_fails_and_commit_holds(&group, &sidecar);

    dead_letters.create(1, &[]);
    group.wait_for_committed(&[1]);
    assert_eq!(origins(&dead_letters), [0]);
}

#[test]
fn dead_letters_go_on_after_their_topic_is_recreated() {
    let group = backlog(1, 2);
    let dead_letters = group.topic.kafka.topic(1);
    let sidecar = dead_lettering(&group, &dead_letters).start();
    let taken = sidecar.take(2);
    assert_eq!(sidecar.answer("reject", [&taken[0]], json!({})), []);
    group.wait_for_committed(&[1]);

    dead_letters.delete();
    dead_letters.create(1, &[]);
    assert_eq!(sidecar.answer("reject", [&taken[1]], json!({})), []);
    group.wait_for_committed(&[2]);
    assert_eq!(origins(&dead_letters), [1]);
}

#[test]
fn a_record_that_our_headers_make_too_large_is_reported_and_never_dropped() {
    let kafka = Kafka::shared();
    let (topic, dead_letters) = (kafka.topic(1), kafka.topic(1));
    // Above the producer's own default limit, which must not be what refuses the record.
    for topic in [&topic, &dead_letters] {
        topic.configure(&[("max.message.bytes", "2000000")]);
    }
    let value = noise(2_000_000 - 100);
    kafka
        .producer(&[("message.max.bytes", "3000000")])
        .send(&topic, [Record::new("k", &value)]);
    let group = topic.group();
    let sidecar = dead_lettering(&group, &dead_letters).start();

    assert_eq!(sidecar.answer("reject", sidecar.take(1), json!({})), []);
    assert_write_fails_and_commit_holds(&group, &sidecar);
    sidecar.wait_for_log("max.message.bytes");

    dead_letters.configure(&[("max.message.bytes", "3000000")]);
    group.wait_for_committed(&[1]);
    let letters = contents(&dead_letters);
    assert!(letters.len() == 1 && letters[0].value == Some(value));
}

#[test]
fn a_dead_letter_that_is_too_large_neither_holds_back_nor_repeats_the_others() {
    let kafka = Kafka::shared();
    let (topic, dead_letters) = (kafka.topic(1), kafka.topic(1));
    dead_letters.configure(&[("max.message.bytes", "1000")]);
    topic
        .produce((0..50).map(|n| Record::default().value(noise(if n == 20 { 2_000 } else { 10 }))));
    let group = topic.group();
    let sidecar = dead_lettering(&group, &dead_letters).start();

    assert_eq!(sidecar.answer("reject", sidecar.take(50), json!({})), []);
    wait_for_eq("the records dead-lettered", 49.0, || {
        sidecar.metric("pillion_records_dead_lettered_total", &[])
    });
    group.wait_for_committed(&[20]);
    let mut written = origins(&dead_letters);
    written.sort_unstable();
    assert_eq!(written, Vec::from_iter((0..20).chain(21..50)));
}

#[test]
fn the_one_record_in_a_batch_that_kills_the_worker_is_dead_lettered_alone() {
    const POISON: i64 = 37;
    let group = backlog(1, 100);
    let dead_letters = group.topic.kafka.topic(1);
    let sidecar = dead_lettering(&group, &dead_letters)
        .set("delivery.lease", "500ms")
        .start();
    assert_eq!(
        sidecar
            .next_batch(json!({"min_records": 100}))
            .records
            .len(),
        100
    );

    // A worker that dies answers nothing.
    let mut done = Vec::new();
    wait_until("everything is settled", || {
        let batch = sidecar.receive(json!({"wait_ms": 100}));
        if !batch.records.is_empty() && !offsets(&batch.records).contains(&POISON) {
            sidecar.ack(&batch.receipt);
            done.extend(offsets(&batch.records));
        }
        group.committed() == [100]
    });

    done.sort_unstable();
    assert_eq!(
        done,
        (0..100)
            .filter(|&offset| offset != POISON)
            .collect::<Vec<_>>()
    );
    assert_eq!(origins(&dead_letters), [POISON]);
}

#[test]
fn rejected_records_are_dead_lettered_at_once_and_beyond_the_budget() {
    let kafka = Kafka::shared();
    let (topic, dead_letters) = (kafka.topic(1), kafka.topic(1));
    topic.produce(odd_records());
    let group = topic.group();
    let sidecar = dead_lettering(&group, &dead_letters)
        .set("dead_letter.burst", 1)
        .start();

    let taken = sidecar.take(odd_records().len());
    assert_eq!(
        sidecar.answer("reject", taken, json!({"reason": "unreadable"})),
        []
    );
    group.wait_for_log_ends();

    let mut letters = contents(&dead_letters);
    letters.sort_by_key(|letter| {
        letter
            .header_text("pillion.offset")
            .unwrap()
            .parse::<i64>()
            .unwrap()
    });
    for letter in &mut letters {
        assert_eq!(letter.header_text("pillion.reason"), Some("unreadable"));
        assert_eq!(letter.header_text("pillion.attempts"), Some("1"));
        letter
            .headers
            .retain(|(name, _)| !name.starts_with(b"pillion."));
    }
    assert_eq!(letters, odd_records());
}

fn fail_three_times(sidecar: &Sidecar) {
    for attempt in 1..=3 {
        let taken = sidecar.take(1);
        assert_eq!((taken[0].offset, taken[0].attempt), (0, attempt));
        assert_eq!(
            sidecar.answer("nack", taken, json!({"reason": "no such customer"})),
            []
        );
    }
}

fn assert_write_fails_and_commit_holds(group: &Group, sidecar: &Sidecar) {
    wait_until("a write fails", || {
        sidecar.metric("pillion_dead_letter_failures_total", &[]) > 0.0
    });
    holds_for(Duration::from_secs(1), "the commit holds", || {
        group.committed() == [0]
    });
    assert_eq!(
        sidecar.metric("pillion_records_dead_lettered_total", &[]),
        0.0
    );
}
