//! SIGTERM at moments when the member's own client cannot commit or leave.

use std::time::Instant;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::types::RDKafkaRespErr;
use rig::{
    ApiKey, Group, Kafka, PATIENCE, Proxy, Reply, Settings, Sidecar, Signal, each_at_once,
    wait_until,
};
use serde_json::json;

use super::fleet::{HAND_OVER, LONG_SESSION, Protocol};
use crate::samples::FOR_EVER;

#[test]
fn a_stop_while_a_rebalance_waits_for_an_absent_peer_commits_what_was_acked() {
    each_at_once(["stay", "leave"], |on_stop| {
        let group = Kafka::shared().topic(4).group();
        let proxy = Proxy::to(&group.topic.kafka);
        let member = Protocol::Cooperative
            .member(&group, LONG_SESSION)
            .set("delivery.lease", FOR_EVER)
            .set("member.drain_timeout", "0s")
            .set("member.on_stop", on_stop);
        let (mut peer, mut pod) = peer_and_pod_behind(&proxy, &member);
        group.topic.produce(group.topic.numbered(12));
        let leased = pod.take(6);

        peer.kill();
        let joins = proxy.requests(ApiKey::JOIN_GROUP);
        let _newcomer = member.pod("app-2").spawn();
        // The broker answers nothing else on that connection until the dead peer's session ends.
        wait_until("the pod has asked to join again", || {
            proxy.requests(ApiKey::JOIN_GROUP) > joins
        });
        let acked = leased.iter().filter(|lent| lent.offset < 2);
        pod.ack(acked);
        let share = pod.owned();
        pod.stop();

        let expected = [0, 1, 2, 3].map(|number| if share.contains(&number) { 2 } else { 0 });
        assert_eq!(group.committed(), expected);
        if on_stop == "stay" {
            assert!(has_seat(&group, "test.app-1"), "the seat was given up");
        }
    });
}

#[test]
fn a_stop_between_two_clients_leaves_the_group() {
    each_at_once([Protocol::Cooperative, Protocol::Eager], |protocol| {
        let group = Kafka::shared().topic(4).group();
        let proxy = Proxy::to(&group.topic.kafka);
        let member = protocol
            .member(&group, LONG_SESSION)
            .set("member.on_stop", "leave");
        let (peer, mut pod) = peer_and_pod_behind(&proxy, &member);
        group.topic.produce(group.topic.numbered(8));
        let leased = pod.take(4);

        // The error ends one client, and the next cannot connect. The broker knows of neither.
        proxy.hold_new_connections();
        let evicted = RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_MEMBER_ID;
        proxy.fail_next(ApiKey::OFFSET_COMMIT, evicted);
        // Brings on a commit, unless the partitions are lost first.
        pod.answer("ack", leased, json!({}));
        pod.wait_until_owning(0);
        assert_eq!(peer.owned().len(), 2, "the seat is gone already");

        stop_and_mend(&mut pod, &proxy);
        let stopped_at = Instant::now();
        peer.wait_until_owning(4);
        let took = stopped_at.elapsed();
        assert!(took < HAND_OVER, "the partitions moved after {took:?}");
    });
}

/// The broker takes a leave from the failed client alone, and that one can send none.
#[test]
fn a_stop_after_a_fatal_error_under_kip_848_does_not_claim_to_have_left() {
    let group = Kafka::shared().topic(4).group();
    let proxy = Proxy::to(&group.topic.kafka);
    let member = (Protocol::Kip848.member(&group, LONG_SESSION)).set("member.on_stop", "leave");
    let (_peer, mut pod) = peer_and_pod_behind(&proxy, &member);

    proxy.hold_new_connections();
    let fatal = RDKafkaRespErr::RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED;
    proxy.fail_next(ApiKey::CONSUMER_GROUP_HEARTBEAT, fatal);
    pod.wait_until_owning(0);
    stop_and_mend(&mut pod, &proxy);
    assert!(pod.log().contains("did not confirm the leave"));
}

fn stop_and_mend(pod: &mut Sidecar, proxy: &Proxy) {
    pod.signal(Signal::Term);
    wait_until("the stop has begun", || {
        let status = Reply::to(pod.http.get(pod.url("/v1/status")));
        status.map_or(true, |status| status.json()["state"] == "stopping")
    });
    proxy.mend();
    assert_eq!(pod.wait().code(), Some(0));
}

/// `app-0`, and `app-1` behind the proxy, with two partitions each.
fn peer_and_pod_behind(proxy: &Proxy, member: &Settings) -> (Sidecar, Sidecar) {
    let peer = member.clone().start();
    let behind = member.clone().set("kafka.brokers", proxy.address());
    let pod = behind.pod("app-1").start();
    pod.wait_until_owning(2);
    peer.wait_until_owning(2);
    (peer, pod)
}

/// In a classic group, a static member's id starts with its instance id.
fn has_seat(group: &Group, instance_id: &str) -> bool {
    let client: BaseConsumer = group.topic.kafka.config().create().unwrap();
    let list = client
        .fetch_group_list(Some(&group.name), PATIENCE)
        .unwrap();
    let mut members = list.groups()[0].members().iter();
    members.any(|member| member.id().starts_with(&format!("{instance_id}-")))
}
