//! Members that the group will not have: a second holder of an id, another assignor, one too many.

use rig::{Cluster, Kafka, Sidecar, holds_for, wait_for};

use super::fleet::{LONG_SESSION, Protocol, QUIET, SHORT_SESSION, count};

for_each_protocol!(of_two_holders_of_one_id_one_waits_until_the_other_is_gone);

fn of_two_holders_of_one_id_one_waits_until_the_other_is_gone(protocol: Protocol) {
    let kafka = Kafka::shared();
    let topic = kafka.topic(2);
    let group = topic.group();
    let member = protocol.member(&group, SHORT_SESSION);
    // Its id starts with the contested one, and it must not be taken for the other holder.
    let elsewhere = member.clone().set("kafka.topics", kafka.topic(1).name);
    let _bystander = elsewhere.pod("app-10").start();

    topic.produce(topic.numbered(10));
    let older = member.clone().pod("app-1").start();
    older.take(1);
    older.wait_until_owning(2);
    let newer = member.pod("app-1").spawn();
    let (mut holder, mut outcast) = match protocol {
        Protocol::Kip848 => (older, newer),
        _ => (newer, older),
    };

    assert!(wait_for_refusal(&outcast, "test.app-1").contains("instance"));
    assert_eq!(outcast.status().state, "fenced");
    assert_eq!(outcast.owned(), [0; 0]);
    assert!(count(&outcast, "member_fenced") >= 1);
    let lost = outcast.metric("pillion_partitions_lost_total", &[("reason", "fenced")]);
    assert_eq!(
        lost,
        if protocol == Protocol::Kip848 {
            0.0
        } else {
            2.0
        }
    );
    assert_eq!(outcast.admin("/livez").status, 200);

    holder.wait_until_ready();
    holder.wait_until_owning(2);
    let rebalances = count(&holder, "rebalances");
    outcast.assert_idle(QUIET);
    holds_for(SHORT_SESSION, "the holder is left in peace", || {
        holder.admin("/readyz").status == 200 && outcast.admin("/readyz").status == 503
    });
    assert_eq!(count(&holder, "member_fenced"), 0);
    assert_eq!(count(&holder, "rebalances"), rebalances);

    holder.kill();
    outcast.wait_until_ready();
    outcast.consume(10);
    group.wait_for_log_ends();
}

#[test]
fn a_group_with_another_assignor_is_refused_with_the_setting_to_change() {
    let topic = Kafka::shared().topic(2);
    let group = topic.group();
    let eager = Protocol::Eager.member(&group, LONG_SESSION);
    let mut resident = eager.set("member.on_stop", "leave").start();
    let cooperative = Protocol::Cooperative.member(&group, LONG_SESSION);
    let mut newcomer = cooperative.pod("app-1").spawn();

    wait_for_refusal(&newcomer, "kafka.assignor");
    assert_eq!(resident.owned(), [0, 1]);
    assert_eq!(count(&resident, "partitions_revoked"), 0);

    resident.stop();
    newcomer.wait_until_ready();
    topic.produce(topic.numbered(4));
    newcomer.consume(4);
}

#[test]
fn a_client_that_fails_is_unready_and_rebuilt_until_the_cause_is_gone() {
    let cluster = Cluster::builder()
        .property("group.consumer.max.size", 1)
        .start();
    let topic = cluster.topic(1);
    let member = Protocol::Kip848.member(&topic.group(), SHORT_SESSION);
    let mut resident = member.clone().start();
    let mut newcomer = member.pod("app-1").spawn();
    wait_for_refusal(&newcomer, "maximum size");
    assert_eq!(count(&newcomer, "member_fenced"), 0);

    resident.stop();
    newcomer.wait_until_ready();
    topic.produce(topic.numbered(1));
    newcomer.consume(1);
}

/// Waits until both the log and a failing readiness probe have `text`; returns the probe's reason.
#[track_caller]
fn wait_for_refusal(sidecar: &Sidecar, text: &str) -> String {
    let reason = wait_for(&format!("/readyz names {text}"), || {
        let reply = sidecar.try_admin("/readyz").ok()?;
        (reply.status == 503 && reply.text.contains(text)).then_some(reply.text)
    });
    wait_for(&format!("an error in the log names {text}"), || {
        let log = sidecar.log();
        let mut errors = log.lines().filter(|line| line.contains("\"ERROR\""));
        errors.any(|line| line.contains(text)).then_some(())
    });
    reason
}
