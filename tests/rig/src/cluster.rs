//! An Apache Kafka cluster of its own, for tests that configure or harm the brokers.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Deref;
use std::path::PathBuf;

use super::java::{QUICK_START, default_version};
use super::process::{read_log, show_on_failure};
use super::zookeeper::ZooKeeper;
use super::{Kafka, Output, Port, Process, Scratch, Segment, Topic, java, wait_until};

const CLUSTER_ID: &str = "cGlsbGlvbi10ZXN0LXJpZw";

const PROPERTIES: [(&str, &str); 15] = [
    ("inter.broker.listener.name", "PLAINTEXT"),
    ("auto.create.topics.enable", "false"),
    ("offsets.topic.num.partitions", "1"),
    ("transaction.state.log.num.partitions", "1"),
    ("transaction.state.log.min.isr", "1"),
    // Tests write records with old timestamps.
    ("log.retention.ms", "-1"),
    // The default of 128 MiB is a third of the heap.
    ("log.cleaner.dedupe.buffer.size", "8388608"),
    // Groups that form at once and allow short sessions keep the tests short.
    ("group.initial.rebalance.delay.ms", "0"),
    ("group.min.session.timeout.ms", "1000"),
    ("group.consumer.min.heartbeat.interval.ms", "500"),
    ("group.consumer.heartbeat.interval.ms", "500"),
    ("group.consumer.min.session.timeout.ms", "1000"),
    ("group.consumer.session.timeout.ms", "10000"),
    // A node that comes back is refused until its old session has ended.
    ("broker.session.timeout.ms", "4000"),
    ("broker.heartbeat.interval.ms", "400"),
];

/// With these a dead node's partitions move within seconds.
const FAILOVER_PROPERTIES: [(&str, &str); 5] = [
    ("min.insync.replicas", "2"),
    ("replica.fetch.backoff.ms", "100"),
    ("controller.quorum.fetch.timeout.ms", "2000"),
    ("controller.quorum.election.timeout.ms", "500"),
    ("controller.quorum.election.backoff.max.ms", "500"),
];

pub struct ClusterBuilder {
    id: &'static str,
    version: String,
    nodes: usize,
    /// Each listener's name and security protocol.
    listeners: Vec<(String, String)>,
    properties: BTreeMap<String, String>,
    format_args: Vec<String>,
    jvm_flags: Vec<String>,
}

impl ClusterBuilder {
    /// Runs another release of Kafka, such as `3.9.2`. One before 3.0 runs with ZooKeeper, which
    /// refuses a killed node's restart until its session has ended.
    pub fn version(mut self, version: &str) -> Self {
        version.clone_into(&mut self.version);
        self
    }

    /// Makes it another cluster than the rig's usual one. The id is 16 bytes in URL-safe base64.
    pub fn id(mut self, id: &'static str) -> Self {
        self.id = id;
        self
    }

    /// One node or three. Every topic is replicated to all of them.
    pub fn nodes(mut self, nodes: usize) -> Self {
        self.nodes = nodes;
        self
    }

    /// Sets a broker property, over the rig's own.
    pub fn property(mut self, key: &str, value: impl Display) -> Self {
        self.properties.insert(key.to_owned(), value.to_string());
        self
    }

    /// Adds a listener, such as `("SECURE", "SASL_SSL")`. The rig keeps using `PLAINTEXT`.
    pub fn listener(mut self, name: &str, protocol: &str) -> Self {
        self.listeners.push((name.to_owned(), protocol.to_owned()));
        self
    }

    /// Adds arguments to the storage format command, such as `--add-scram` and its value.
    pub fn format_args(mut self, args: &[&str]) -> Self {
        self.format_args
            .extend(args.iter().map(|&arg| arg.to_owned()));
        self
    }

    pub fn jvm_flag(mut self, flag: impl Display) -> Self {
        self.jvm_flags.push(flag.to_string());
        self
    }

    /// Replaces the JVM flags with those for peak speed, at the cost of a slower start.
    pub fn for_benchmark(mut self) -> Self {
        self.jvm_flags = vec!["-Xms1g".to_owned(), "-Xmx1g".to_owned()];
        self
    }

    /// Starts the nodes and waits until they all serve.
    pub fn start(mut self) -> Cluster {
        let zookeeper = self
            .version
            .starts_with("2.")
            .then(|| ZooKeeper::start(&self.version));
        if zookeeper.is_none() {
            self = self.listener("CONTROLLER", "PLAINTEXT");
        }
        let nodes: Vec<Node> = (1..)
            .take(self.nodes)
            .map(|id| Node::new(id, &self))
            .collect();
        for node in &nodes {
            let properties = self.properties_of(node, &nodes, zookeeper.as_ref());
            let file = node.scratch.write("server.properties", properties);
            if zookeeper.is_none() {
                let mut format = java(&self.version);
                format.args(QUICK_START).arg("kafka.tools.StorageTool");
                format.args(["format", "-t", self.id, "-c"]).arg(file);
                Output::of(format.args(&self.format_args)).ok();
            }
        }
        let kafka = Kafka::at(&addresses(&nodes, "PLAINTEXT"));
        let mut cluster = Cluster {
            kafka,
            nodes,
            version: self.version,
            jvm_flags: self.jvm_flags,
            _zookeeper: zookeeper,
        };
        for node in &mut cluster.nodes {
            node.spawn(&cluster.version, &cluster.jvm_flags);
        }
        cluster.wait_until_serving();
        // The first use of a group creates the offsets topic, which no test should wait for.
        cluster.topic(1).group().committed();
        cluster
    }

    fn properties_of(&self, node: &Node, nodes: &[Node], zookeeper: Option<&ZooKeeper>) -> String {
        let quorum = match zookeeper {
            Some(zookeeper) => zookeeper.address().to_string(),
            None => join(nodes, |node| {
                format!("{}@{}", node.id, node.ports["CONTROLLER"].address())
            }),
        };
        let listeners = join(&node.ports, |(name, port)| {
            format!("{name}://{}", port.address())
        });
        let protocols = join(&self.listeners, |(name, protocol)| {
            format!("{name}:{protocol}")
        });
        let (id, data) = (node.id.to_string(), node.scratch.path().join("data"));
        let replicas = nodes.len().to_string();

        let mut all = BTreeMap::from(PROPERTIES);
        if nodes.len() > 1 {
            all.extend(FAILOVER_PROPERTIES);
        }
        match zookeeper {
            Some(_) => all.extend([("broker.id", id.as_str()), ("zookeeper.connect", &quorum)]),
            None => all.extend([
                ("node.id", id.as_str()),
                ("process.roles", "broker,controller"),
                ("controller.listener.names", "CONTROLLER"),
                ("controller.quorum.voters", &quorum),
            ]),
        }
        all.extend([
            ("log.dirs", data.to_str().expect("a UTF-8 path")),
            ("listeners", &listeners),
            ("listener.security.protocol.map", &protocols),
            ("default.replication.factor", &replicas),
            ("offsets.topic.replication.factor", &replicas),
            ("transaction.state.log.replication.factor", &replicas),
        ]);
        all.extend(
            self.properties
                .iter()
                .map(|(key, value)| (key.as_str(), value.as_str())),
        );
        all.iter()
            .map(|(key, value)| format!("{key}={value}\n"))
            .collect()
    }
}

/// Running brokers, with ids from 1. Dereferences to their client, [`Kafka`].
pub struct Cluster {
    kafka: Kafka,
    nodes: Vec<Node>,
    version: String,
    jvm_flags: Vec<String>,
    _zookeeper: Option<ZooKeeper>,
}

impl Cluster {
    pub fn builder() -> ClusterBuilder {
        let builder = ClusterBuilder {
            id: CLUSTER_ID,
            version: default_version().to_owned(),
            nodes: 1,
            listeners: Vec::new(),
            properties: BTreeMap::new(),
            format_args: Vec::new(),
            jvm_flags: QUICK_START.map(str::to_owned).to_vec(),
        };
        builder.listener("PLAINTEXT", "PLAINTEXT")
    }

    /// The bootstrap list of a listener.
    pub fn listener(&self, name: &str) -> String {
        addresses(&self.nodes, name)
    }

    /// Ends a node with SIGKILL.
    pub fn kill(&mut self, id: i32) {
        self.nodes[id as usize - 1].process = None;
    }

    /// Starts a node again on its ports and data, killing it first if it runs.
    pub fn restart(&mut self, id: i32) {
        self.kill(id);
        self.nodes[id as usize - 1].spawn(&self.version, &self.jvm_flags);
        self.wait_until_serving();
    }

    /// A running node's process, for signals.
    pub fn process(&self, id: i32) -> &Process {
        self.nodes[id as usize - 1]
            .process
            .as_ref()
            .expect("a running node")
    }

    pub fn log(&self, id: i32) -> String {
        read_log(&self.nodes[id as usize - 1].log_path())
    }

    /// The segment of a partition that starts at `base_offset`, on node 1.
    pub fn segment(&self, topic: &Topic, partition: i32, base_offset: i64) -> Segment {
        let file = format!("data/{}-{partition}/{base_offset:020}.log", topic.name);
        Segment(self.nodes[0].scratch.path().join(file))
    }

    fn wait_until_serving(&mut self) {
        for node in &mut self.nodes {
            let (id, log) = (node.id, node.log_path());
            let Some(process) = &mut node.process else {
                continue;
            };
            wait_until(&format!("broker {id} starts"), || {
                assert_eq!(process.exited(), None, "broker {id} exited");
                let log = read_log(&log);
                // The second is its wording under ZooKeeper.
                log.contains("Kafka Server started")
                    || log.contains(&format!("[KafkaServer id={id}] started"))
            });
            wait_until(&format!("broker {id} is listed"), || {
                self.kafka.broker_ids().contains(&id)
            });
        }
    }
}

impl Deref for Cluster {
    type Target = Kafka;

    fn deref(&self) -> &Kafka {
        &self.kafka
    }
}

struct Node {
    id: i32,
    process: Option<Process>,
    ports: BTreeMap<String, Port>,
    scratch: Scratch,
}

impl Node {
    fn new(id: i32, cluster: &ClusterBuilder) -> Self {
        let ports = cluster
            .listeners
            .iter()
            .map(|(name, _)| (name.clone(), Port::claim()))
            .collect();
        Self {
            id,
            process: None,
            ports,
            scratch: Scratch::create(),
        }
    }

    fn spawn(&mut self, version: &str, jvm_flags: &[String]) {
        // An earlier run's log would say that the node has started.
        let log = self.scratch.write("broker.log", "");
        let mut broker = java(version);
        broker
            .args(jvm_flags)
            .args(["-Dlog4j2.level=INFO", "kafka.Kafka", "server.properties"]);
        self.process = Some(Process::spawn(
            broker.current_dir(self.scratch.path()),
            &log,
        ));
    }

    fn log_path(&self) -> PathBuf {
        self.scratch.path().join("broker.log")
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        show_on_failure(&format!("broker {}", self.id), &self.log_path(), 30);
    }
}

fn addresses(nodes: &[Node], listener: &str) -> String {
    join(nodes, |node| node.ports[listener].address().to_string())
}

fn join<T>(items: impl IntoIterator<Item = T>, show: impl Fn(T) -> String) -> String {
    items.into_iter().map(show).collect::<Vec<_>>().join(",")
}
