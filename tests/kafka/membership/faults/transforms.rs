//! The fault run for pods that write outputs in transactions. `PILLION_SOAK_RECORDS` repeats the
//! faults until each group has done so many records.

use std::collections::{HashMap, HashSet};
use std::iter::from_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rig::{Api, Batch, Cluster, Record, Topic, wait_for_eq};
use serde_json::json;

use super::{SESSION, Victim, number_from, run_schedule};
use crate::membership::fleet::{Fleet, Protocol};
use crate::membership::load::Load;
use crate::samples::{contents, copying, number_of, numbers_in};

/// How far the load may run ahead of the apps.
const BACKLOG_MAX: u64 = 5_000;
const PARTITIONS: i32 = 6;

/// What one group has written.
#[derive(Clone)]
struct Sink {
    outputs: Topic,
    dead_letters: Topic,
    acked: Arc<AtomicU64>,
}

#[test]
fn faults_leave_each_output_and_dead_letter_once_and_in_order() {
    let records = number_from("PILLION_SOAK_RECORDS").unwrap_or(0);
    let mut cluster = Cluster::builder().nodes(3).start();
    let sinks = Protocol::ALL.map(|_| Sink {
        outputs: cluster.topic(4),
        dead_letters: cluster.topic(2),
        acked: Arc::default(),
    });
    let start = |(protocol, sink): (Protocol, &Sink)| {
        let mut fleet = Fleet::on(&cluster.topic(PARTITIONS), protocol, SESSION);
        fleet.set("commit.transactional", true);
        fleet.set("produce.topics", &sink.outputs.name);
        fleet.set("dead_letter.topic", &sink.dead_letters.name);
        fleet.set("delivery.max_per_lane", 20);
        // Only a reject makes a dead letter.
        fleet.set("dead_letter.max_failures", 100);
        let sink = sink.clone();
        fleet.job = Arc::new(move |api, batch| transform(api, &batch, &sink));
        Victim::start(protocol, fleet)
    };
    let mut victims = Vec::from_iter(Protocol::ALL.into_iter().zip(&sinks).map(start));
    let load = |(victim, sink): (&Victim, &Sink)| {
        let (acked, mut numbers) = (sink.acked.clone(), (0..).peekable());
        let paced = move || numbers.next_if(|it| *it < acked.load(Relaxed) + BACKLOG_MAX);
        let per_step = 10 + records as usize / 1_000;
        Load::of(&victim.fleet.topic, from_fn(paced).map(skewed), per_step)
    };
    let loads = Vec::from_iter(victims.iter().zip(&sinks).map(load));
    let is_enough = || sinks.iter().all(|it| it.acked.load(Relaxed) >= records);
    run_schedule(&mut cluster, &mut victims, is_enough);
    drop(loads);

    for (victim, sink) in victims.iter().zip(sinks) {
        let (fleet, Sink { outputs, .. }) = (&victim.fleet, &sink);
        fleet.group.wait_for_log_ends();
        let all = 0..fleet.topic.log_ends().iter().sum::<i64>() as u64;
        println!("{:?}: {} records", victim.protocol, all.end);

        let (rejected, good): (Vec<_>, Vec<_>) = all.partition(|it| is_bad(*it));
        for (topic, expected) in [(outputs, good), (&sink.dead_letters, rejected)] {
            // A reader waits behind the open transaction of a pod that is gone.
            wait_for_eq("what is lost or doubled", Vec::<u64>::new(), || {
                differences(&numbers_in(topic), &expected)
            });
        }
        let mut latest = HashMap::new();
        for output in contents(outputs) {
            let number = number_of(&output);
            let before = latest.insert(output.key, number);
            assert!(before < Some(number), "{number} came after {before:?}");
        }
    }
}

/// A tenth of the records have one key, and most keys are rare.
fn skewed(number: u64) -> Record {
    let key = 1_000_f64.powf(fastrand::f64()) as i32;
    Record::new(format!("key-{key}"), number.to_string()).partition(key % PARTITIONS)
}

fn is_bad(number: u64) -> bool {
    number % 499 == 7
}

/// Copies each key's records up to the first that fails.
fn transform(api: &Api, batch: &Batch, sink: &Sink) -> Option<usize> {
    let (mut good, mut rejected, mut nacked) = (Vec::new(), Vec::new(), Vec::new());
    let mut stopped = HashSet::new();
    for delivery in &batch.records {
        if stopped.contains(&delivery.key) {
            nacked.push(&delivery.receipt);
            continue;
        }
        match (is_bad(number_of(&delivery.record())), fastrand::u8(..20)) {
            (true, _) => rejected.push(&delivery.receipt),
            (false, 0) => nacked.push(&delivery.receipt),
            (false, _) => {
                good.push(delivery);
                continue;
            }
        }
        stopped.insert(&delivery.key);
    }
    let ack = copying(good.iter().copied(), &sink.outputs);
    let status = api.try_post("/v1/ack", ack).ok()?.status;
    let acked = if status == 200 { good.len() } else { 0 };
    sink.acked.fetch_add(acked as u64, Relaxed);
    assert!(matches!(status, 200 | 409 | 503), "an ack got {status}");
    let reject = json!({"receipts": rejected, "reason": "bad"});
    api.try_post("/v1/reject", reject).ok()?;
    let nack = json!({"receipts": nacked, "delay_ms": 0});
    api.try_post("/v1/nack", nack).ok()?;
    if status != 200 {
        // A refused ack leaves its records on loan.
        let rest = json!({"receipts": [batch.receipt], "delay_ms": 0});
        api.try_post("/v1/nack", rest).ok()?;
    }
    Some(acked)
}

/// The first few numbers that are not in `found` exactly as often as in `expected`.
fn differences(found: &[u64], expected: &[u64]) -> Vec<u64> {
    let mut surplus = HashMap::<u64, i64>::new();
    for (numbers, weight) in [(found, 1), (expected, -1)] {
        for number in numbers {
            *surplus.entry(*number).or_default() += weight;
        }
    }
    let wrong = surplus.into_iter().filter(|(_, surplus)| *surplus != 0);
    wrong.map(|(number, _)| number).take(20).collect()
}
