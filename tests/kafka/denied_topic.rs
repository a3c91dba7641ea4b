//! A topic that the sidecar may no longer read, beside one that it may.

use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode;
use rig::{Api, Cluster, PartitionStatus, Topic, wait_for_eq, wait_until};
use serde_json::json;

use crate::samples::patient;

/// Half of what `wait_for_commit` waits.
const PROMPT: Duration = Duration::from_secs(5);

#[test]
fn a_denied_topic_fails_its_own_commits_and_fetches_and_no_others() {
    let authorizer = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
    let cluster = Cluster::builder()
        .property("authorizer.class.name", authorizer)
        .property("allow.everyone.if.no.acl.found", true)
        .start();
    let (healthy, denied) = (cluster.topic(2), cluster.topic(2));
    healthy.produce(healthy.numbered(4));
    denied.produce(denied.numbered(4));
    let group = healthy.group();
    let both = format!("{},{}", healthy.name, denied.name);
    let sidecar = patient(&group).set("kafka.topics", both).start();
    let (mut leased, doomed): (Vec<_>, Vec<_>) =
        (sidecar.take(8).into_iter()).partition(|lent| lent.topic == healthy.name);

    allow_only_writing(&denied);
    sidecar.ack(&doomed[..3]);
    for round in 1..=5 {
        let acked_at = Instant::now();
        sidecar.ack_and_commit(leased);
        let took = acked_at.elapsed();
        assert!(took < PROMPT, "commit {round} took {took:?}");
        assert_eq!(group.committed(), [2 * round; 2]);
        let shown = each_partition(&sidecar, &healthy, |partition| partition.committed);
        assert_eq!(shown, [Some(2 * round); 2]);
        healthy.produce(healthy.numbered(4));
        leased = sidecar.take(4);
    }

    let reply = sidecar.answer_reply("ack", &doomed[3..], json!({"wait_for_commit": true}));
    assert_eq!((reply.status, &*reply.code()), (503, "commit_failed"));
    assert_eq!(group.on(&denied).committed(), [0, 0]);

    sidecar.ack_and_commit(leased);
    denied.produce(denied.numbered(20));
    wait_for_eq("what limits the topic", ["fetch_failing"; 2], || {
        each_partition(&sidecar, &denied, |p| p.limited_by["code"].clone())
    });
}

/// A topic's first ACL ends all that it does not grant.
pub fn allow_only_writing(topic: &Topic) {
    let rule = "--add --allow-principal User:ANONYMOUS --operation Write --topic";
    let arguments: Vec<_> = rule.split(' ').chain([topic.name.as_str()]).collect();
    topic.kafka.tool("AclCommand", &arguments);
    let probe = topic.group();
    wait_until("the broker applies the ACL", || {
        probe.try_commit(0, 0, "").is_err_and(|error| {
            error.rdkafka_error_code() == Some(RDKafkaErrorCode::TopicAuthorizationFailed)
        })
    });
}

fn each_partition<T>(sidecar: &Api, topic: &Topic, show: fn(PartitionStatus) -> T) -> Vec<T> {
    let all = sidecar.status().partitions.into_iter();
    all.filter(|p| p.topic == topic.name).map(show).collect()
}
