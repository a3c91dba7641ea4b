//! `POST /v1/receive`: its options, its waiting, and callers that do not stay for the reply.

use std::process::Command;

use rig::{
    Api, Batch, Embedded, Output, Port, Process, Record, Scratch, Signal, wait_for_eq, wait_until,
};
use serde_json::{Value, json};

use crate::wire::{Connection, assert_error};

const LONG_POLL: &str = r#"{"wait_ms": 300000}"#;

#[test]
fn a_batch_has_the_documented_shape() {
    let broker = Embedded::start(1);
    let record = Record::new("customer-7", r#"{"total": 12}"#).header("source", "web");
    broker.topic.produce([record.timestamp(1_798_761_600_000)]);
    let sidecar = broker.sidecar().start();

    let batch: Value = Connection::post(&sidecar, "/v1/receive", "").reply().ok();
    let receipts = [&batch["receipt"], &batch["records"][0]["receipt"]];
    assert!(receipts.iter().all(|receipt| receipt.is_string()));
    let record = json!({
        "receipt": receipts[1], "topic": "orders", "partition": 0, "offset": 0,
        "timestamp": 1_798_761_600_000_i64, "attempt": 1, "failures": 0,
        "key": "customer-7", "value": r#"{"total": 12}"#,
        "headers": [{"name": "source", "value": "web"}],
    });
    assert_eq!(
        batch,
        json!({"receipt": receipts[0], "lease_ms": 30_000, "records": [record]})
    );

    let request = json!({"wait_ms": 10, "lease_ms": 5_000, "ack": [receipts[0]]});
    assert_eq!(
        sidecar.post("/v1/receive", request).json(),
        json!({"receipt": null, "lease_ms": 5_000, "records": [], "refused": []})
    );
    broker.wait_for_committed(&[1]);
}

#[test]
fn a_batch_keeps_to_the_limits_that_were_asked_for() {
    let broker = Embedded::start(1);
    broker.topic.produce(vec![Record::new("one", "lane"); 10]);
    let sidecar = broker.sidecar().start();
    wait_until("all is read", || sidecar.status().partitions[0].held == 10);

    for (request, count) in [
        (json!({}), 1),
        (json!({"max_per_lane": 3}), 3),
        (json!({"max_per_lane": 9, "max_records": 2}), 2),
        (json!({"max_per_lane": 9, "max_bytes": 1}), 1),
        // When the wait is over, fewer will do.
        (
            json!({"max_per_lane": 9, "min_records": 9, "wait_ms": 50}),
            3,
        ),
    ] {
        let batch = sidecar.receive(request.clone());
        assert_eq!(batch.records.len(), count, "{request}");
        sidecar.ack(&batch.receipt);
    }
}

#[test]
fn a_receive_waits_for_min_records() {
    let broker = Embedded::with_backlog(1);
    let sidecar = broker.sidecar().start();
    wait_until("one is read", || sidecar.status().partitions[0].held == 1);

    let request = r#"{"min_records": 3, "wait_ms": 300000}"#;
    let mut waiting = Connection::post(&sidecar, "/v1/receive", request);
    broker.topic.produce(broker.topic.numbered(3).skip(1));
    assert_eq!(waiting.reply().ok::<Batch>().records.len(), 3);
}

#[test]
fn a_caller_that_hung_up_takes_nothing() {
    let broker = Embedded::with_backlog(1);
    let sidecar = broker.sidecar().set("delivery.lease", "10m").start();
    // The ack shows when the receive has begun to wait.
    let request = json!({"wait_ms": 300_000, "ack": [sidecar.take(1)[0].receipt]});
    let waiting = Connection::post(&sidecar, "/v1/receive", request.to_string());
    broker.wait_for_committed(&[1]);
    waiting.hang_up();

    broker.topic.produce(broker.topic.numbered(1));
    let next = &sidecar.take(1)[0];
    assert_eq!((next.offset, next.attempt), (1, 1));
}

#[test]
fn two_thousand_waiting_receives_hold_up_neither_an_ack_nor_a_probe() {
    const WAITING: usize = 2_000;
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let broker = Embedded::with_backlog(1);
    let mut sidecar = broker.sidecar().set("delivery.lease", "10m").start();
    let held = sidecar.take(1);

    let mut waiting: Vec<_> = (0..WAITING)
        .map(|_| Connection::post(&sidecar, "/v1/receive", LONG_POLL))
        .collect();
    wait_until("all are connected", || {
        sidecar.metric("process_open_fds", &[]) > WAITING as f64
    });
    sidecar.ack_and_commit(&held);
    assert_eq!(sidecar.admin("/livez").status, 200);
    assert_eq!(sidecar.admin("/readyz").status, 200);
    let answered = [("route", "/v1/receive")];
    let before = sidecar.metric("pillion_http_requests_total", &answered);

    broker.topic.produce(broker.topic.numbered(1));
    wait_for_eq("one record wakes one receive", before + 1.0, || {
        sidecar.metric("pillion_http_requests_total", &answered)
    });
    sidecar.signal(Signal::Term);
    let replies = waiting.iter_mut().map(Connection::reply);
    let (served, woken): (Vec<_>, Vec<_>) = replies.partition(|reply| reply.status == 200);
    assert_eq!((served.len(), woken.len()), (1, WAITING - 1));
    sidecar.ack(&served[0].ok::<Batch>().receipt);
    assert_eq!(sidecar.wait().code(), Some(0));
}

#[test]
fn a_low_soft_limit_on_open_files_is_raised() {
    let broker = Embedded::start(1);
    let scratch = Scratch::create();
    let ports = [(); 2].map(|()| Port::claim());
    let api = Api::new(ports[0].address(), ports[1].address());
    let pillion = (broker.sidecar().set("api.listen", api.api_address))
        .set("admin.listen", api.admin_address)
        .command();
    let mut shell = Command::new("sh");
    shell
        .args(["-c", r#"ulimit -Sn 256 && exec "$0" run"#])
        .arg(pillion.get_program())
        .envs(
            pillion
                .get_envs()
                .map(|(name, value)| (name, value.unwrap())),
        );
    let _sidecar = Process::spawn(&mut shell, &scratch.path().join("log"));

    wait_until("it serves", || api.try_admin("/livez").is_ok());
    let hard = Output::of(Command::new("sh").args(["-c", "ulimit -Hn"])).ok();
    assert_eq!(api.metric("process_max_fds", &[]).to_string(), hard.trim());
}

#[test]
fn while_stopping_a_receive_is_refused_after_its_ack_is_applied() {
    let broker = Embedded::with_backlog(2);
    let mut sidecar = broker.sidecar().set("member.drain_timeout", "10m").start();
    let held = sidecar.take(2);
    let mut waiting = Connection::post(&sidecar, "/v1/receive", LONG_POLL);

    sidecar.signal(Signal::Term);
    assert_error(&waiting.reply(), 503, "stopping");
    assert_eq!(sidecar.status().state, "stopping");
    assert_eq!(sidecar.admin("/readyz").status, 503);

    let reply = sidecar.post("/v1/receive", json!({"ack": [held[0].receipt]}));
    assert_error(&reply, 503, "stopping");
    assert_eq!(reply.json()["refused"], json!([]));
    broker.wait_for_committed(&[1]);

    sidecar.ack(&held[1..]);
    assert_eq!(sidecar.wait().code(), Some(0));
    assert_eq!(broker.committed(), [2]);
}
