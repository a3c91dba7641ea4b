//! Strimzi Bridge at its best: a warm JVM, format `text`, a consumer per worker with its own share
//! of the partitions, and a commit every 250 ms.

use std::collections::HashMap;
use std::process::Command;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use rig::{Port, Scratch};
use serde_json::{Value, json};

use super::{Assignment, Running};
use crate::app::{App, OFFSET_FIELD};
use crate::http::{Address, Connection};
use crate::watched::Watched;
use crate::workload::{Load, Workload};

const COMMIT_INTERVAL: Duration = Duration::from_millis(250);
const SENDS_JSON: &str = "content-type: application/vnd.kafka.v2+json\r\n";
const ACCEPTS_TEXT: &str = "accept: application/vnd.kafka.text.v2+json\r\n";

const LOGGING: &str = "\
appender.out.type = Console
appender.out.name = out
rootLogger = WARN, out
";

/// Bridges outlive runs, to stay warm. There is one per batch size, which is a setting of the
/// process, and one for the paced row, whose memory must not be what a drain left behind.
#[derive(Default)]
pub struct Bridges(HashMap<(usize, bool), Bridge>);

struct Bridge {
    process: Rc<Watched>,
    ports: [Port; 2],
}

impl Bridges {
    pub fn has(&self, workload: &Workload) -> bool {
        self.0.contains_key(&Self::key(workload))
    }

    pub fn start(&mut self, command: Command, assignment: &Assignment) -> Result<Running> {
        let Assignment {
            workload, group, ..
        } = assignment;
        let bridge = self
            .0
            .entry(Self::key(workload))
            .or_insert_with(|| Bridge::spawn(command, assignment));
        bridge.process.forget_peak()?;
        let mut running = Running::new(
            assignment.app(),
            bridge.process.clone(),
            Vec::new(),
            Vec::new(),
        );
        for worker in 0..workload.workers {
            let share = (0..workload.dataset.partitions)
                .skip(worker)
                .step_by(workload.workers);
            let share: Value = share
                .map(|partition| json!({"topic": group.topic.name, "partition": partition}))
                .collect();
            let (address, group) = (Address::Tcp(bridge.ports[0].address()), group.name.clone());
            running.add_worker(move |app| {
                consume(app, app.connect(&address)?, &group, worker, &share)
            });
        }
        Ok(running)
    }

    fn key(workload: &Workload) -> (usize, bool) {
        (workload.batch, workload.load == Load::Paced)
    }
}

impl Bridge {
    fn spawn(mut command: Command, assignment: &Assignment) -> Self {
        let (scratch, ports) = (Scratch::create(), [Port::claim(), Port::claim()]);
        let settings = format!(
            "http.host=127.0.0.1\n\
             http.port={}\n\
             http.management.port={}\n\
             http.producer.enabled=false\n\
             kafka.bootstrap.servers={}\n\
             kafka.consumer.auto.offset.reset=earliest\n\
             kafka.consumer.max.poll.records={}\n",
            ports[0].address().port(),
            ports[1].address().port(),
            assignment.brokers,
            assignment.workload.batch,
        );
        command
            .arg("--config-file")
            .arg(scratch.write("bridge.properties", settings))
            .env(
                "LOG4J_CONFIGURATION_FILE",
                scratch.write("log4j2.properties", LOGGING),
            );
        Self {
            process: Rc::new(Watched::spawn(&mut command, scratch)),
            ports,
        }
    }
}

fn consume(
    app: &App,
    mut bridge: Connection,
    group: &str,
    worker: usize,
    partitions: &Value,
) -> Result<()> {
    let consumer =
        json!({"name": format!("worker-{worker}"), "format": "text", "enable.auto.commit": false});
    bridge.call(
        &format!("POST /consumers/{group}"),
        SENDS_JSON,
        consumer.to_string().as_bytes(),
    )?;
    let path = format!("/consumers/{group}/instances/worker-{worker}");
    let assignment = json!({"partitions": partitions}).to_string();
    bridge.call(
        &format!("POST {path}/assignments"),
        SENDS_JSON,
        assignment.as_bytes(),
    )?;

    let (poll, commit) = (
        format!("GET {path}/records?timeout=100"),
        format!("POST {path}/offsets"),
    );
    let mut committed_at = Instant::now();
    while app.is_running() {
        let reply = bridge.call(&poll, ACCEPTS_TEXT, b"")?;
        app.note_delays(reply.body);
        app.count_batch(OFFSET_FIELD.find_iter(reply.body).count());
        if committed_at.elapsed() >= COMMIT_INTERVAL {
            bridge.call(&commit, "", b"")?;
            committed_at = Instant::now();
        }
    }
    bridge.call(&format!("DELETE {path}"), "", b"")?;
    Ok(())
}
