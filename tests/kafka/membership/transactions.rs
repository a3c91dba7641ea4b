//! Transformers that freeze, die and send bad outputs, on three brokers.

use std::thread;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rig::{Api, Batch, Cluster, Delivery, Group, Kafka, PATIENCE, Settings, Sidecar, Signal};
use rig::{Topic, wait_for_eq, wait_until};
use serde_json::{Value, json};

use super::fleet::{Protocol, SHORT_SESSION, count};
use crate::samples::{FOR_EVER, copying, numbers_in};

/// One test, since three brokers take long to start.
#[test]
fn outputs_appear_once_or_not_at_all() {
    let cluster = Cluster::builder().nodes(3).start();
    let kafka: &Kafka = &cluster;
    let scenes = [
        a_pod_frozen_past_its_session_writes_nothing,
        work_goes_on_after_a_pod_is_killed_for_good,
    ];
    for scene in scenes {
        thread::scope(|scope| {
            for protocol in Protocol::ALL {
                scope.spawn(move || scene(&Scene::new(kafka, protocol)));
            }
        });
    }
    an_expired_receipt_keeps_its_whole_ack_from_writing(&Scene::new(kafka, Protocol::Cooperative));
    an_output_that_is_too_large_fails_only_its_ack(&Scene::new(kafka, Protocol::Cooperative));
}

const RECORDS: usize = 4_000;

struct Scene {
    group: Group,
    outputs: Topic,
    settings: Settings,
}

impl Scene {
    fn new(kafka: &Kafka, protocol: Protocol) -> Self {
        let (topic, outputs) = (kafka.topic(4), kafka.topic(2));
        topic.produce(topic.numbered(RECORDS));
        let group = topic.group();
        let settings = (protocol.member(&group, SHORT_SESSION))
            .set("commit.transactional", true)
            .set("produce.topics", &outputs.name)
            .set("member.drain_timeout", "1s")
            .set("delivery.lease", FOR_EVER);
        Self {
            group,
            outputs,
            settings,
        }
    }

    fn copying(&self, deliveries: &[Delivery]) -> Value {
        copying(deliveries, &self.outputs)
    }

    /// Copies one batch. `None` if the sidecar is down, or the ack fails.
    fn copy(&self, sidecar: &Api, max_records: usize) -> Option<()> {
        let request = json!({"max_records": max_records, "wait_ms": 100});
        let batch: Batch = sidecar.try_post("/v1/receive", request).ok()?.ok();
        let reply = sidecar.try_post("/v1/ack", self.copying(&batch.records));
        (reply.ok()?.status == 200).then_some(())
    }

    fn copy_until_all_is_readable(&self, sidecar: &Api) {
        wait_until("all is committed", || {
            self.copy(sidecar, 1_000);
            let partitions = sidecar.status().partitions;
            let committed = partitions.iter().filter_map(|it| it.committed);
            committed.sum::<i64>() == RECORDS as i64
        });
        self.wait_for_each_output_once();
    }

    /// Freezes a busy sidecar at a moment when it has written outputs and not committed them.
    fn freeze_in_a_transaction(&self, sidecar: &Sidecar) {
        let readers = ["read_committed", "read_uncommitted"].map(|level| {
            let mut config = self.outputs.kafka.config();
            config.set("isolation.level", level);
            config.create::<BaseConsumer>().unwrap()
        });
        let ends = |reader: &BaseConsumer| {
            let end = |partition| reader.fetch_watermarks(&self.outputs.name, partition, PATIENCE);
            [0, 1].map(|partition| end(partition).unwrap().1)
        };
        wait_until("a freeze meets an open transaction", || {
            sidecar.signal(Signal::Stop);
            // A commit that is on its way ends within this time.
            let until = Instant::now() + Duration::from_millis(500);
            while ends(&readers[0]) < ends(&readers[1]) {
                if Instant::now() > until {
                    return true;
                }
            }
            sidecar.signal(Signal::Cont);
            false
        });
    }

    #[track_caller]
    fn wait_for_each_output_once(&self) {
        let all = Vec::from_iter(0..RECORDS as u64);
        wait_for_eq("the outputs", all, || numbers_in(&self.outputs));
        self.group.wait_for_log_ends();
    }
}

fn a_pod_frozen_past_its_session_writes_nothing(scene: &Scene) {
    let mut sleeper = scene.settings.clone().pod("app-0").start();
    let in_hand = sleeper.take(10);
    thread::scope(|scope| {
        scope.spawn(|| while scene.copy(&sleeper, 1).is_some() {});
        scene.freeze_in_a_transaction(&sleeper);
        // This waits in the socket, and is among the first things that the pod sees on waking.
        let late = scope.spawn(|| sleeper.post("/v1/ack", scene.copying(&in_hand)));
        let heir = scene.settings.clone().pod("app-1").start();
        scene.copy_until_all_is_readable(&heir);
        sleeper.signal(Signal::Cont);
        let late = late.join().unwrap();
        assert!(matches!(late.status, 409 | 503), "{}", late.text);
    });
    wait_until("the sleeper knows", || {
        count(&sleeper, "partitions_lost") > 0
    });
    let stale = sleeper.post("/v1/ack", scene.copying(&in_hand));
    assert_eq!(stale.json()["refused"][0]["reason"], "stale");
    // The next start ends whatever was left open, so nothing hides from the reader.
    sleeper.kill();
    sleeper.respawn();
    sleeper.wait_until_ready();
    scene.wait_for_each_output_once();
}

fn work_goes_on_after_a_pod_is_killed_for_good(scene: &Scene) {
    let [mut doomed, mut heir] =
        ["app-0", "app-1"].map(|it| scene.settings.clone().pod(it).spawn());
    for pod in [&mut doomed, &mut heir] {
        pod.wait_until_ready();
    }
    for pod in [&doomed, &heir] {
        pod.wait_until_owning(2);
    }
    let app = doomed.api.clone();
    let killed = thread::scope(|scope| {
        scope.spawn(|| while scene.copy(&app, 1).is_some() {});
        scene.freeze_in_a_transaction(&doomed);
        doomed.kill();
        Instant::now()
    });
    scene.copy_until_all_is_readable(&heir);
    let outage = killed.elapsed();
    println!("all could be read {outage:.1?} after the kill");
    assert!(outage < SHORT_SESSION + Duration::from_secs(10));
}

fn an_expired_receipt_keeps_its_whole_ack_from_writing(scene: &Scene) {
    let sidecar = scene.settings.clone().start();
    let mut deliveries = [7, 1, RECORDS - 8].map(|it| sidecar.take(it)).concat();
    let shortened = json!({"receipts": [deliveries[7].receipt], "lease_ms": 100});
    sidecar.post("/v1/extend", shortened).ok::<Value>();
    let again = sidecar.take(1).remove(0);
    let ends = scene.outputs.log_ends();

    let reply = sidecar.post("/v1/ack", scene.copying(&deliveries));
    let refused = json!([{"receipt": deliveries[7].receipt, "reason": "expired"}]);
    assert_eq!((reply.status, &reply.json()["refused"]), (409, &refused));
    assert_eq!(scene.outputs.log_ends(), ends);

    deliveries[7] = again;
    sidecar
        .post("/v1/ack", scene.copying(&deliveries))
        .ok::<Value>();
    scene.wait_for_each_output_once();
}

fn an_output_that_is_too_large_fails_only_its_ack(scene: &Scene) {
    // The client does not know this limit, so the broker refuses a whole batch.
    scene.outputs.configure(&[("max.message.bytes", "20000")]);
    let sidecar = scene.settings.clone().start();
    let deliveries = sidecar.take(RECORDS);
    thread::scope(|scope| {
        for (index, part) in deliveries.chunks(RECORDS / 20).enumerate() {
            let (mut ack, sidecar) = (scene.copying(part), &sidecar);
            let length = [(9, 100_000), (14, 3_000_000)]
                .into_iter()
                .find_map(|(bad, length)| (bad == index).then_some(length));
            if let Some(length) = length {
                let value = std::iter::repeat_with(fastrand::alphanumeric).take(length);
                ack["produce"][1]["value"] = value.collect::<String>().into();
            }
            scope.spawn(move || {
                let reply = sidecar.post("/v1/ack", ack);
                let expected = length.map_or(200, |_| 422);
                assert_eq!(reply.status, expected, "ack {index}: {}", reply.text);
            });
        }
    });
    assert_eq!(numbers_in(&scene.outputs).len(), RECORDS / 10 * 9);
    sidecar
        .post("/v1/ack", scene.copying(&sidecar.take(RECORDS / 10)))
        .ok::<Value>();
    scene.wait_for_each_output_once();
}
