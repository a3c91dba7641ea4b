//! SIGTERM: whether the seat is kept, and that the process ends in time whatever it was doing.

use std::thread;
use std::time::{Duration, Instant};

use rig::{Cluster, Group, Kafka, Port, Settings, Sidecar, Signal, holds_for, wait_for_eq};

use super::fleet::{HAND_OVER, LONG_SESSION, Protocol, QUIET, wait_until_draining};

/// The `drain_timeout` of [`hasty`], plus 8 s.
const DEADLINE: Duration = Duration::from_secs(9);

for_each_protocol!(
    auto_keeps_the_seat_of_a_statefulset_pod_and_frees_that_of_a_deployment_pod,
    a_stop_during_a_revoke_ends_in_time_and_commits_what_was_acked,
    a_pod_stopped_as_it_joins_leaves_no_ghost_behind,
);

fn auto_keeps_the_seat_of_a_statefulset_pod_and_frees_that_of_a_deployment_pod(protocol: Protocol) {
    let member = protocol.member(&Kafka::shared().topic(3).group(), LONG_SESSION);
    let [peer, mut ordinal, mut hashed] =
        ["app-0", "app-1", "app-5d4f8c7b9-x2k4q"].map(|name| member.clone().pod(name).start());
    wait_for_eq("the shares", [1; 3], || {
        [&peer, &ordinal, &hashed].map(|sidecar| sidecar.owned().len())
    });

    let stopped_at = Instant::now();
    hashed.stop();
    wait_for_eq("the partitions of the other two", [0, 1, 2], || {
        let mut owned = [peer.owned(), ordinal.owned()].concat();
        owned.sort_unstable();
        owned
    });
    assert!(stopped_at.elapsed() < HAND_OVER);

    let share = peer.owned();
    ordinal.stop();
    holds_for(QUIET, "the seat is kept", || peer.owned() == share);
}

fn a_stop_during_a_revoke_ends_in_time_and_commits_what_was_acked(protocol: Protocol) {
    let topic = Kafka::shared().topic(2);
    topic.produce(topic.numbered(4));
    let group = topic.group();
    let member = hasty(protocol, &group, "leave");
    let mut sidecar = member.clone().start();
    let leased = sidecar.take(4);
    let mut peer = member.pod("app-1").spawn();
    wait_until_draining(&sidecar);
    peer.wait_until_live();

    sidecar.ack([&leased[0], &leased[2]]);
    assert_eq!(exit_code_in_time(&mut sidecar), 0);
    assert_eq!(group.committed(), [1, 1]);
    let stopped_at = Instant::now();
    peer.consume(2);
    assert!(stopped_at.elapsed() < HAND_OVER);
}

fn a_pod_stopped_as_it_joins_leaves_no_ghost_behind(protocol: Protocol) {
    let topic = Kafka::shared().topic(2);
    let member = hasty(protocol, &topic.group(), "leave");
    let peer = member.clone().start();
    peer.wait_until_owning(2);

    // From before the join request to the middle of the rebalance that it starts.
    for delay_ms in [0, 100, 600] {
        let mut joiner = member.clone().pod(&format!("app-{}", delay_ms + 1)).spawn();
        joiner.wait_until_live();
        thread::sleep(Duration::from_millis(delay_ms));
        assert_eq!(exit_code_in_time(&mut joiner), 0);

        let stopped_at = Instant::now();
        topic.produce(topic.numbered(2));
        peer.consume(2);
        assert!(stopped_at.elapsed() < HAND_OVER);
    }
    holds_for(QUIET, "no ghost takes a share", || {
        topic.produce(topic.numbered(2));
        let produced_at = Instant::now();
        peer.consume(2);
        produced_at.elapsed() < HAND_OVER
    });
}

#[test]
fn a_stop_during_a_join_that_cannot_finish_ends_in_time() {
    let topic = Kafka::shared().topic(2);
    in_every_mode(|protocol, on_stop| {
        let member = hasty(protocol, &topic.group(), on_stop);
        member.clone().start().kill();
        // A classic rebalance waits for the dead member. KIP-848 waits only to hand out its id.
        let name = match protocol {
            Protocol::Kip848 => "app-0",
            _ => "app-1",
        };
        let mut joiner = member.pod(name).spawn();
        joiner.wait_until_live();
        holds_for(QUIET, "the join is stuck", || {
            joiner.admin("/readyz").status == 503
        });
        assert_eq!(exit_code_in_time(&mut joiner), 0);
    });
}

#[test]
fn a_stop_with_the_broker_down_ends_in_time_and_reports_the_failed_commit() {
    let mut cluster = Cluster::builder().start();
    let topic = cluster.topic(1);
    topic.produce(topic.numbered(2));
    let sidecars = in_every_mode(|protocol, on_stop| {
        let sidecar = hasty(protocol, &topic.group(), on_stop).start();
        let leased = sidecar.take(2);
        (sidecar, leased)
    });

    cluster.kill(1);
    thread::scope(|scope| {
        for (mut sidecar, leased) in sidecars {
            scope.spawn(move || {
                sidecar.ack(&leased[..1]);
                assert_eq!(sidecar.admin("/readyz").status, 200);
                assert_eq!(exit_code_in_time(&mut sidecar), 1);
            });
        }
    });
}

#[test]
fn a_stop_before_any_broker_answered_does_not_wait() {
    let silent = Port::claim();
    let nowhere = Kafka::at(&silent.address().to_string());
    let member = nowhere.topic_named("orders").group().sidecar();
    let mut sidecar = member.set("member.on_stop", "leave").spawn();
    sidecar.wait_until_live();
    let stopped_at = Instant::now();
    sidecar.stop();
    assert!(stopped_at.elapsed() < QUIET);
}

fn hasty(protocol: Protocol, group: &Group, on_stop: &str) -> Settings {
    protocol
        .member(group, LONG_SESSION)
        .set("member.on_stop", on_stop)
        .set("member.drain_timeout", "1s")
}

/// Runs `case` for each protocol, staying and leaving, all at once.
fn in_every_mode<T: Send>(case: impl Fn(Protocol, &str) -> T + Sync) -> Vec<T> {
    let case = &case;
    thread::scope(|scope| {
        let threads = Protocol::ALL.map(|protocol| {
            ["stay", "leave"].map(|on_stop| scope.spawn(move || case(protocol, on_stop)))
        });
        let threads = threads.into_iter().flatten();
        threads.map(|thread| thread.join().unwrap()).collect()
    })
}

#[track_caller]
fn exit_code_in_time(sidecar: &mut Sidecar) -> i32 {
    sidecar.signal(Signal::Term);
    let signalled_at = Instant::now();
    let status = sidecar.wait();
    let took = signalled_at.elapsed();
    assert!(took < DEADLINE, "the exit took {took:?}");
    status
        .code()
        .unwrap_or_else(|| panic!("it ended by {status}"))
}
