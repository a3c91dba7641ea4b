//! The pods of one group, each a sidecar and an app that acks all that it is lent.

use std::fmt::Display;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::admin::{AdminOptions, AlterConfig, ResourceSpecifier};
use rig::{
    Group, Kafka, Proxy, Settings, Sidecar, Signal, Topic, wait_for, wait_for_eq, wait_until,
};

use super::load::{App, Job, Load, ack_slowly};
use crate::ledger::Ledger;

/// Longer than any step of a test, so nothing that a test sees comes from a session's end.
pub const LONG_SESSION: Duration = Duration::from_secs(60);
/// For tests that wait a session out.
pub const SHORT_SESSION: Duration = Duration::from_secs(6);
/// A hand-over takes a heartbeat or two. This allows for a busy machine and still rules out
/// [`LONG_SESSION`].
pub const HAND_OVER: Duration = Duration::from_secs(20);
/// Long enough for a heartbeat to bring any news, for claims that there is none.
pub const QUIET: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Cooperative,
    Eager,
    Kip848,
}

impl Protocol {
    pub const ALL: [Self; 3] = [Self::Cooperative, Self::Eager, Self::Kip848];

    /// The settings of a member of `group` with this session timeout.
    pub fn member(self, group: &Group, session: Duration) -> Settings {
        let assignor = match self {
            Self::Cooperative => "cooperative-sticky",
            Self::Eager => "range",
            Self::Kip848 => {
                set_session_on_broker(group, session);
                return group.sidecar().set("kafka.protocol", "consumer");
            }
        };
        group
            .sidecar()
            .set("kafka.assignor", assignor)
            .set("kafka.session_timeout", humantime::format_duration(session))
    }
}

fn set_session_on_broker(group: &Group, session: Duration) {
    let millis = session.as_millis().to_string();
    let change = AlterConfig::new(ResourceSpecifier::Group(&group.name))
        .set("consumer.session.timeout.ms", &millis);
    let admin = group.topic.kafka.admin();
    let request = admin.alter_configs([&change], &AdminOptions::new());
    let runtime = tokio::runtime::Builder::new_current_thread().build();
    for result in runtime.unwrap().block_on(request).expect("reach a broker") {
        result.expect("set the group's session timeout");
    }
}

/// A counter's value, over all its labels.
pub fn count(sidecar: &Sidecar, counter: &str) -> usize {
    let name = format!("pillion_{counter}_total");
    sidecar.metrics().series(&name, &[]).iter().sum::<f64>() as usize
}

#[track_caller]
pub fn wait_until_draining(sidecar: &Sidecar) {
    wait_until("a revoke waits for leases", || {
        let mut partitions = sidecar.status().partitions.into_iter();
        partitions.any(|partition| partition.limited_by["code"] == "draining")
    });
}

pub struct Pod {
    pub name: String,
    // Declared first, so that it is dropped first: a frozen sidecar would hold the app up.
    pub sidecar: Sidecar,
    pub app: App,
}

impl Pod {
    /// Sends SIGTERM once the process can take it, and waits for nothing.
    pub fn terminate(&mut self) {
        self.sidecar.wait_until_live();
        self.sidecar.signal(Signal::Term);
    }

    /// Waits for the process to end, and for the app to note all that it got.
    pub fn wait(&mut self) -> ExitStatus {
        let status = self.sidecar.wait();
        self.app.stop();
        status
    }

    pub fn respawn(&mut self) {
        self.app.stop();
        self.sidecar.respawn();
        self.app = self.app.successor();
    }

    pub fn restart(&mut self) {
        self.sidecar.stop();
        self.respawn();
        self.sidecar.wait_until_ready();
    }
}

pub struct Fleet {
    pub topic: Topic,
    pub group: Group,
    pub ledger: Arc<Ledger>,
    pub pods: Vec<Pod>,
    /// For the apps of pods that are yet to be added.
    pub job: Job,
    settings: Settings,
}

impl Fleet {
    /// A group with no pods yet, on a new topic of the shared broker.
    pub fn new(protocol: Protocol, partitions: i32) -> Self {
        Self::on(&Kafka::shared().topic(partitions), protocol, LONG_SESSION)
    }

    pub fn on(topic: &Topic, protocol: Protocol, session: Duration) -> Self {
        let group = topic.group();
        Self {
            topic: topic.clone(),
            settings: protocol.member(&group, session),
            group,
            ledger: Arc::default(),
            pods: Vec::new(),
            job: Arc::new(ack_slowly),
        }
    }

    /// Changes a config key for every later start.
    pub fn set(&mut self, key: &str, value: impl Display) {
        self.settings = self.settings.clone().set(key, &value);
        for pod in &mut self.pods {
            pod.sidecar.set(key, &value);
        }
    }

    /// Adds a pod and waits for nothing.
    pub fn spawn(&mut self, name: &str) {
        let sidecar = self.settings.clone().pod(name).spawn();
        let app = App::start(sidecar.api.clone(), self.ledger.clone(), self.job.clone());
        let name = name.to_owned();
        self.pods.push(Pod { name, sidecar, app });
    }

    /// Adds a StatefulSet's next pod, which alone goes through `proxy`, and waits for its share.
    pub fn add_behind(&mut self, proxy: &Proxy) {
        let direct = self.settings.clone();
        self.settings = direct.clone().set("kafka.brokers", proxy.address());
        self.scale_up_to(self.pods.len() + 1);
        self.settings = direct;
    }

    /// Adds a StatefulSet's next pods until there are `replicas`, and waits for their shares.
    pub fn scale_up_to(&mut self, replicas: usize) {
        for ordinal in self.pods.len()..replicas {
            self.spawn(&format!("app-{ordinal}"));
        }
        self.wait_until_balanced();
    }

    /// Stops a pod for good, and expects a clean exit.
    pub fn remove(&mut self, index: usize) {
        self.pods[index].terminate();
        assert_eq!(self.pods[index].wait().code(), Some(0));
        self.pods.remove(index);
    }

    pub fn restart_in_turn(&mut self) {
        self.pods.iter_mut().for_each(Pod::restart);
    }

    /// Stops every pod, runs `meanwhile`, and starts them all again.
    pub fn restart_together(&mut self, meanwhile: impl FnOnce(&Topic)) {
        self.pods.iter_mut().for_each(|pod| pod.sidecar.stop());
        meanwhile(&self.topic);
        self.pods.iter_mut().for_each(Pod::respawn);
        self.wait_until_ready();
    }

    pub fn load(&self) -> Load {
        Load::start(&self.topic)
    }

    /// Each pod's partitions of `topic`.
    pub fn shares(&self, topic: &Topic) -> Vec<Vec<i32>> {
        let share = |pod: &Pod| {
            let owned = pod.sidecar.status().partitions.into_iter();
            let of_topic = owned.filter(|owned| owned.topic == topic.name);
            of_topic.map(|owned| owned.partition).collect()
        };
        self.pods.iter().map(share).collect()
    }

    /// A counter's sum over the running pods.
    pub fn count(&self, counter: &str) -> usize {
        let counts = self.pods.iter().map(|pod| count(&pod.sidecar, counter));
        counts.sum()
    }

    pub fn wait_until_ready(&mut self) {
        for pod in &mut self.pods {
            pod.sidecar.wait_until_ready();
        }
    }

    /// Waits until every pod is ready and each partition has one owner, in even shares.
    #[track_caller]
    pub fn wait_until_balanced(&mut self) {
        self.wait_until_ready();
        let all: Vec<i32> = (0..self.topic.partitions()).collect();
        wait_for_eq("even shares", Ok(()), || {
            let shares = self.shares(&self.topic);
            let mut owned = shares.concat();
            owned.sort_unstable();
            let sizes = all.len() / shares.len()..=all.len().div_ceil(shares.len());
            let even = shares.iter().all(|share| sizes.contains(&share.len()));
            (even && owned == all).then_some(()).ok_or(shares)
        });
    }

    /// Under load: waits until every partition has delivered a record written from now on.
    #[track_caller]
    pub fn wait_until_flowing(&self) {
        let ends = self.topic.log_ends();
        wait_until("every partition flows", || {
            (0..)
                .zip(&ends)
                .all(|(partition, &end)| self.ledger.has_reached(partition, end))
        });
    }

    /// Waits until the apps have had every record now in `topic`, and all of it is committed.
    #[track_caller]
    pub fn wait_until_consumed(&self, topic: &Topic) {
        let stored = topic.read();
        wait_for_eq("the number of records never delivered", 0, || {
            self.ledger.missing(topic, &stored)
        });
        self.group.on(topic).wait_for_log_ends();
    }

    /// Checks that every record came exactly once, in its key's order, and that no running pod
    /// has lost a partition.
    #[track_caller]
    pub fn assert_exactly_once(&self) {
        self.wait_until_consumed(&self.topic);
        assert_eq!(self.ledger.repeats(), [], "records came twice");
        self.ledger.assert_key_order();
        assert_eq!(self.count("partitions_lost"), 0);
    }

    /// The position of the first pod that owns a partition.
    pub fn an_owner(&self) -> usize {
        wait_for("an owner", || {
            let shares = self.shares(&self.topic);
            shares.iter().position(|share| !share.is_empty())
        })
    }
}
