//! The operator's calls: seek and skip.

use std::time::Duration;

use rig::{Group, Kafka, Record, Reply, Sidecar, holds_for, unique};
use serde_json::{Value, json};

use crate::samples::{assert_stale, backlog, dead_lettering, kibibyte, offsets, patient};

#[test]
fn a_seek_to_an_offset_makes_leases_stale_replays_and_survives_a_restart() {
    replays_from(json!(2), 2);
}

#[test]
fn a_seek_to_a_time_makes_leases_stale_replays_and_survives_a_restart() {
    replays_from(json!("2020-01-01T01:02:30+01:00"), 3);
}

/// Ten records a minute apart from the start of 2020, of which 6 and 7 are on lease.
fn replays_from(to: Value, target: i64) {
    let topic = Kafka::shared().topic(1);
    let minutes = (0..).map(|minute| 1_577_836_800_000 + minute * 60_000);
    topic.produce(
        topic
            .numbered(10)
            .zip(minutes)
            .map(|(record, at)| record.timestamp(at)),
    );
    let group = topic.group();
    let mut sidecar = patient(&group).start();
    let taken = sidecar.take(10);
    // The acks past the gap are replayed as well.
    sidecar.ack_and_commit(taken[..6].iter().chain(&taken[8..]));

    let moved = json!([{"topic": topic.name, "partition": 0, "from": 6, "to": target}]);
    assert_eq!(seek(&group, &sidecar, to)["moved"], moved);
    assert_eq!(group.committed(), [target]);
    assert_stale(&sidecar, &taken[6..8]);
    let replay: Vec<i64> = (target..10).collect();
    assert_eq!(offsets(&sidecar.take(replay.len())), replay);

    sidecar.kill();
    sidecar.restart();
    assert_eq!(offsets(&sidecar.consume(replay.len())), replay);
    group.wait_for_log_ends();
}

#[test]
fn a_seek_reaches_both_ends_of_the_log() {
    let group = backlog(1, 10);
    group.topic.delete_records(0, 4);
    let sidecar = patient(&group).start();
    sidecar.take(2);

    seek(&group, &sidecar, json!("latest"));
    assert_eq!(group.committed(), [10]);
    group.topic.produce([Record::new("newest", "")]);
    assert_eq!(offsets(&sidecar.consume(1)), [10]);

    seek(&group, &sidecar, json!("earliest"));
    assert_eq!(group.committed(), [4]);
    assert_eq!(offsets(&sidecar.take(7)), [4, 5, 6, 7, 8, 9, 10]);
}

#[test]
fn a_seek_in_a_deep_backlog_drops_what_was_fetched_whether_paused_or_not() {
    let topic = Kafka::shared().topic(1);
    topic.produce(topic.numbered(5_000).map(|record| record.value(kibibyte())));

    for protocol in ["classic", "consumer"] {
        let group = topic.group();
        let sidecar = patient(&group)
            .set("kafka.protocol", protocol)
            .set("delivery.buffer", "1MiB")
            .start();
        for (target, paused) in [(4_000, false), (100, true), (0, false), (3_000, true)] {
            sidecar.consume(10);
            if paused {
                sidecar.post("/v1/pause", json!({})).ok::<Value>();
            }
            seek(&group, &sidecar, json!(target));
            assert_eq!(group.committed(), [target]);
            if paused {
                sidecar.assert_idle(Duration::from_millis(200));
                sidecar.post("/v1/resume", json!({})).ok::<Value>();
            }
            assert_eq!(
                offsets(&sidecar.consume(900)),
                Vec::from_iter(target..target + 900)
            );
        }
    }
}

#[test]
fn a_seek_outside_the_log_or_on_another_pod_moves_nothing() {
    let group = backlog(1, 3);
    let owner = patient(&group).start();
    let taken = owner.take(3);
    let other = patient(&group).pod("app-1").start();

    let elsewhere = json!([{"topic": group.topic.name, "partition": 0}]);
    assert_eq!(
        seek(&group, &other, json!("latest")),
        json!({"moved": [], "owned_elsewhere": elsewhere})
    );
    let reply = owner.post("/v1/seek", json!({"topic": group.topic.name, "to": 4}));
    assert!(
        (400..500).contains(&reply.status) && reply.text.contains("0 to 3"),
        "{reply:?}"
    );

    assert_eq!(group.committed(), [0]);
    owner.ack(taken);
    group.wait_for_log_ends();
}

#[test]
fn skip_settles_exactly_one_record() {
    let group = backlog(1, 3);
    let mut sidecar = patient(&group).start();
    let taken = sidecar.take(3);

    skip(&group, &sidecar, 1, false).ok::<Value>();
    sidecar.ack_and_commit([&taken[0]]);
    assert_eq!(group.committed(), [2]);

    sidecar.restart();
    assert_eq!(offsets(&sidecar.consume(1)), [2]);
    group.wait_for_log_ends();
}

#[test]
fn skip_fails_with_its_dead_letter_write_unless_told_to_discard() {
    let group = backlog(1, 1);
    let dead_letters = group.topic.kafka.topic_named(&unique("refuses-all"));
    dead_letters.create(1, &[("max.message.bytes", "100")]);
    let sidecar = dead_lettering(&group, &dead_letters).start();
    sidecar.take(1);

    let reply = skip(&group, &sidecar, 0, false);
    assert!(
        reply.status >= 400 && reply.text.contains("discard"),
        "{reply:?}"
    );
    holds_for(Duration::from_secs(1), "the commit holds", || {
        group.committed() == [0]
    });

    skip(&group, &sidecar, 0, true).ok::<Value>();
    group.wait_for_committed(&[1]);
    assert_eq!(dead_letters.log_ends(), [0]);
}

fn seek(group: &Group, sidecar: &Sidecar, to: Value) -> Value {
    sidecar
        .post("/v1/seek", json!({"topic": group.topic.name, "to": to}))
        .ok()
}

fn skip(group: &Group, sidecar: &Sidecar, offset: i64, discard: bool) -> Reply {
    let request =
        json!({"topic": group.topic.name, "partition": 0, "offset": offset, "discard": discard});
    sidecar.post("/v1/skip", request)
}
