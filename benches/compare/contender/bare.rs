//! The limit: a librdkafka poll loop that hands records to nobody. It runs as a child, so that it
//! is measured like the others, and on the system allocator, as this program does not link Pillion.

mod transform;

use std::env;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::rc::Rc;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Message};
use rig::Scratch;
use serde::{Deserialize, Serialize};

use super::{Assignment, Running, output_topic};
use crate::app::App;
use crate::http::Server;
use crate::watched::Watched;
use crate::workload::Load;

/// Holds the child's [`Task`], and so tells this program to be that child.
pub const TASK_VARIABLE: &str = "BARE_LOOP_TASK";

#[derive(Deserialize, Serialize)]
struct Task {
    brokers: String,
    group: String,
    topic: String,
    paced: bool,
    output_topic: Option<String>,
    fetch_bytes: usize,
    report_to: SocketAddr,
}

/// One line from the child: the records and the delays since the line before.
#[derive(Deserialize, Serialize)]
struct Report(u64, Vec<u64>);

pub fn start(assignment: &Assignment) -> Result<Running> {
    let app = assignment.app();
    let listener = app.clone();
    let server = Server::accept(move |stream| {
        for line in BufReader::new(stream).lines() {
            let Report(records, delays) = serde_json::from_str(&line?)?;
            listener.add_delays(delays);
            listener.count(records);
        }
        Ok(())
    })?;
    let task = Task {
        brokers: assignment.brokers.to_owned(),
        group: assignment.group.name.clone(),
        topic: assignment.group.topic.name.clone(),
        paced: assignment.workload.load == Load::Paced,
        output_topic: (assignment.workload.load == Load::Transform)
            .then(|| output_topic(assignment.group).name),
        // Next to the broker small fetches are fastest. At a distance the default size is.
        fetch_bytes: assignment
            .workload
            .broker_distance
            .map_or(1 << 20, |_| 50 << 20),
        report_to: server.address,
    };
    let mut command = Command::new(env::current_exe()?);
    command.env(TASK_VARIABLE, serde_json::to_string(&task)?);
    let process = Watched::spawn(&mut command, Scratch::create());
    Ok(Running::new(
        app,
        Rc::new(process),
        vec![server],
        Vec::new(),
    ))
}

/// The child. It runs until it is killed.
pub fn run(task: &str) -> Result<()> {
    let task: Task = serde_json::from_str(task)?;
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", &task.brokers)
        .set("group.id", &task.group)
        .set("auto.offset.reset", "earliest")
        .set(
            "enable.auto.commit",
            task.output_topic.is_none().to_string(),
        )
        .set("auto.commit.interval.ms", "250")
        // By default a full queue stops fetching for a second.
        .set("fetch.queue.backoff.ms", "5")
        .set("fetch.max.bytes", task.fetch_bytes.to_string())
        .create()?;
    consumer.subscribe(&[&task.topic])?;

    let app = Arc::new(App::new(task.paced, None));
    let reporter = app.clone();
    let (brokers, outputs) = (task.brokers.clone(), task.output_topic.clone());
    thread::spawn(move || report(&reporter, &task));
    if let Some(topic) = outputs {
        return transform::run(&app, &consumer, &brokers, &topic);
    }
    loop {
        if let Some(message) = consumer.poll(Duration::from_secs(1)) {
            app.note_delays(message?.key().unwrap_or_default());
            app.count(1);
        }
    }
}

fn report(app: &App, task: &Task) -> Result<()> {
    // At a slow pace, frequent reports would be much of the CPU that is measured.
    let interval = Duration::from_millis(if task.paced { 250 } else { 5 });
    let mut parent = TcpStream::connect(task.report_to)?;
    parent.set_nodelay(true)?;
    let mut reported = 0;
    loop {
        thread::sleep(interval);
        let records = app.records();
        let line = serde_json::to_string(&Report(records - reported, app.take_delays()))? + "\n";
        parent.write_all(line.as_bytes())?;
        reported = records;
    }
}
