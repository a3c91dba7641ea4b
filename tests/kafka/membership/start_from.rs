//! Where a group starts on a topic that is new to it.

use rig::Kafka;
use serde_json::{Value, json};

use super::fleet::{Fleet, Protocol};

for_each_protocol!(
    latest_is_committed_at_once_so_a_restart_skips_nothing,
    pods_that_start_together_from_latest_all_skip_the_backlog,
);

fn latest_is_committed_at_once_so_a_restart_skips_nothing(protocol: Protocol) {
    let mut fleet = start_behind_a_backlog(protocol, 1);
    fleet.restart_together(|topic| topic.produce(topic.numbered(12)));
    assert_only_new_records_came(&fleet, 12);
}

fn pods_that_start_together_from_latest_all_skip_the_backlog(protocol: Protocol) {
    let fleet = start_behind_a_backlog(protocol, 3);
    fleet.topic.produce(fleet.topic.numbered(12));
    assert_only_new_records_came(&fleet, 12);
}

fn start_behind_a_backlog(protocol: Protocol, pods: usize) -> Fleet {
    let mut fleet = Fleet::new(protocol, 6);
    fleet.topic.produce(fleet.topic.numbered(60));
    fleet.set("kafka.start_from", "latest");
    fleet.scale_up_to(pods);
    fleet.group.wait_for_committed(&[10; 6]);
    fleet
}

#[track_caller]
fn assert_only_new_records_came(fleet: &Fleet, count: usize) {
    fleet.group.wait_for_log_ends();
    let sightings = fleet.ledger.sightings();
    let offsets: Vec<_> = sightings.iter().map(|seen| seen.record.offset).collect();
    assert!(offsets.iter().all(|&offset| offset >= 10), "{offsets:?}");
    assert_eq!(offsets.len(), count);
}

#[test]
fn latest_does_not_apply_to_a_topic_on_which_the_group_has_any_commit() {
    let topic = Kafka::shared().topic(2);
    topic.produce(topic.numbered(20));
    let group = topic.group();
    group.commit(0, 7, "");

    let sidecar = group.sidecar().set("kafka.start_from", "latest").start();
    let lent = sidecar.take(13);
    assert_eq!((lent[0].position(), lent[3].position()), ((0, 7), (1, 0)));
}

#[test]
fn a_spare_pod_takes_over_after_a_topic_that_it_started_with_is_deleted() {
    let [steady, doomed] = [1, 1].map(|count| Kafka::shared().topic(count));
    let member = (steady.group().sidecar())
        .set("kafka.topics", format!("{},{}", steady.name, doomed.name))
        .set("kafka.start_from", "latest")
        .set("member.on_stop", "leave");
    let mut owners = ["app-0", "app-1"].map(|pod| member.clone().pod(pod).start());
    owners.iter().for_each(|pod| pod.wait_until_owning(1));
    let spare = member.pod("app-2").start();

    doomed.delete();
    for pod in &mut owners {
        // It exits with 1 if the topic goes while its first commit there is still due.
        pod.signal(rig::Signal::Term);
        pod.wait();
    }
    steady.produce(steady.numbered(3));
    assert_eq!(spare.take(3)[0].position(), (0, 0));
}

#[test]
fn latest_warns_with_the_number_of_records_that_it_passes_over() {
    let [long, short, empty, known] = [3, 1, 2, 2].map(|count| Kafka::shared().topic(count));
    long.produce(long.numbered(60));
    // What retention has removed is not passed over.
    long.delete_records(1, 5);
    short.produce(short.numbered(7));
    known.produce(known.numbered(20));
    let group = known.group();
    group.commit(0, 7, "");

    let topics = [&long, &short, &empty, &known].map(|topic| topic.name.as_str());
    let mut sidecar = group
        .sidecar()
        .set("kafka.topics", topics.join(","))
        .set("kafka.start_from", "latest")
        .start();
    group.on(&long).wait_for_log_ends();
    group.on(&short).wait_for_log_ends();
    // By now every topic has a commit, so a second run has nothing to add.
    sidecar.restart();
    sidecar.consume(13);
    sidecar.stop();

    let log = sidecar.log();
    let passed_over = |topic| -> Vec<Value> {
        log.lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .filter(|line| line["level"] == "WARN" && line["topic"] == topic)
            .filter_map(|line| line.get("records").cloned())
            .collect()
    };
    assert_eq!(json!(topics.map(passed_over)), json!([[55], [7], [], []]));
}
