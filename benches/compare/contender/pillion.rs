//! Pillion with its default settings, but for those that the row is about.

mod calls;

use std::env;
use std::path::{self, Path};
use std::process::Command;
use std::rc::Rc;
use std::time::Instant;

use anyhow::Result;
use rig::{Port, Scratch};

use super::{Assignment, Running, output_topic};
use crate::http::{Address, Server};
use crate::orders::{self, Encoding};
use crate::watched::Watched;
use crate::workload::{Load, Transport};

pub fn start(binary: &Path, assignment: &Assignment) -> Result<Running> {
    let Assignment {
        workload,
        group,
        brokers,
    } = *assignment;
    let (app, scratch, ports) = (
        assignment.app(),
        Scratch::create(),
        vec![Port::claim(), Port::claim(), Port::claim()],
    );
    let mut address = Address::Tcp(ports[0].address());
    let mut servers = Vec::new();
    let mut settings = group
        .sidecar()
        .set("kafka.brokers", brokers)
        .set("api.listen", ports[0].address())
        .set("admin.listen", ports[1].address());
    match workload.transport {
        Transport::Tcp => {}
        Transport::Unix => {
            let socket = scratch.path().join("api.sock");
            settings = settings.set("api.listen", format!("unix:{}", socket.display()));
            address = Address::Unix(socket);
        }
        Transport::Push => {
            let server = calls::accept_pushes(app.clone(), workload)?;
            settings = settings
                .set("push.url", format!("http://{}/records", server.address))
                .set("push.concurrency", workload.workers)
                .set("push.max_records", workload.batch);
            servers.push(server);
        }
    }
    if workload.dataset.encoding != Encoding::Json {
        let registry = orders::serve_schemas()?;
        settings = settings.set(
            "schema_registry.url",
            format!("http://{}", registry.address),
        );
        servers.push(registry);
    }
    if workload.load == Load::Produce {
        // Reading its own writes would add a full buffer to the memory that is measured.
        settings = settings
            .set("produce.topics", &group.topic.name)
            .set("kafka.topics", "^no-such-topic$");
    }
    let outputs = output_topic(group).name;
    if workload.load == Load::Transform {
        settings = settings.set("produce.topics", &outputs);
    }
    if workload.has_overflow_topic {
        let topic = group.topic.kafka.topic_named("bench-overflow");
        topic.create_if_missing(1, &[("cleanup.policy", "compact")]);
        settings = settings.set("commit.overflow_topic", &topic.name);
    }
    if workload.load == Load::Filtered {
        settings = settings.set("delivery.value_format", "json");
    }
    if let Some((dataset, rate)) = workload.neighbour {
        let server = Server::start(|_, _| 200)?;
        let url = format!(
            "http://{}",
            if rate > 0 {
                server.address
            } else {
                ports[2].address()
            }
        );
        settings = settings
            .set("routes.other.topics", dataset.name())
            .set("routes.other.push.url", url)
            .set(
                "routes.other.delivery.max_rate",
                if rate > 0 {
                    rate.to_string()
                } else {
                    String::new()
                },
            );
        servers.push(server);
    }
    if let Some((key, value)) = workload.setting {
        settings = settings.set(key, value);
    }

    let mut command = Command::new(path::absolute(binary)?);
    command.arg("run").envs(
        settings
            .command()
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    // Inside a cluster, Pillion would ask the Kubernetes API how to stop.
    command.env_remove("KUBERNETES_SERVICE_HOST");
    let spawned = Instant::now();
    let mut running = Running::new(
        app,
        Rc::new(Watched::spawn(&mut command, scratch)),
        servers,
        ports,
    );
    running.spawned = spawned;
    for _ in (0..workload.workers).filter(|_| workload.transport != Transport::Push) {
        let (address, topic) = (address.clone(), group.topic.name.clone());
        let outputs = outputs.clone();
        running.add_worker(move |app| match workload.load {
            Load::Produce => calls::produce(app, app.connect(&address)?, &workload, &topic),
            Load::Transform => calls::transform(app, app.connect(&address)?, &workload, &outputs),
            _ => calls::receive(app, app.connect(&address)?, &workload),
        });
    }
    Ok(running)
}

/// Settings that Pillion inherits from our environment, which a report has to own up to.
pub fn inherited_settings() -> Vec<String> {
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    names.filter(|name| name.starts_with("PILLION__")).collect()
}
