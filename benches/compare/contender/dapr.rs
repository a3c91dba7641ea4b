//! Dapr at its best: raw payloads, a deep channel, bulk pushes where the row has batches, and
//! neither metrics nor tracing. Everything that it would open to the network is on loopback.

use std::fs;
use std::process::Command;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use memchr::memmem::Finder;
use rig::{Port, Scratch};
use serde_json::{Value, json};

use super::{Assignment, Running};
use crate::app::App;
use crate::http::Server;
use crate::watched::Watched;
use crate::workload::Load;

pub fn start(mut command: Command, assignment: &Assignment) -> Result<Running> {
    let app = assignment.app();
    let server = serve(app.clone(), assignment)?;
    let scratch = Scratch::create();
    fs::create_dir(scratch.path().join("resources"))?;
    scratch.write("resources/kafka.yaml", component(assignment));
    scratch.write("config.yaml", configuration());

    let ports = vec![Port::claim(), Port::claim(), Port::claim()];
    for (flag, port) in ["http", "grpc", "internal-grpc"].iter().zip(&ports) {
        command.arg(format!("--dapr-{flag}-port={}", port.address().port()));
    }
    command.env("DAPR_HOST_IP", "127.0.0.1").args([
        "--app-id=bench",
        &format!("--app-port={}", server.address.port()),
        "--resources-path=resources",
        "--config=config.yaml",
        "--dapr-listen-addresses=127.0.0.1",
        "--dapr-internal-grpc-listen-address=127.0.0.1",
        "--enable-metrics=false",
        "--log-level=warn",
    ]);
    Ok(Running::new(
        app,
        Rc::new(Watched::spawn(&mut command, scratch)),
        vec![server],
        ports,
    ))
}

fn component(assignment: &Assignment) -> String {
    let metadata = [
        ("brokers", assignment.brokers),
        ("consumerGroup", &assignment.group.name),
        ("authType", "none"),
        ("initialOffset", "oldest"),
        ("channelBufferSize", "4096"),
    ];
    let metadata = metadata.map(|(name, value)| json!({"name": name, "value": value}));
    resource(
        "Component",
        json!({"type": "pubsub.kafka", "version": "v1", "metadata": metadata}),
    )
}

fn configuration() -> String {
    // The default resolver announces the app over multicast DNS.
    let resolver = json!({"component": "nameformat", "configuration": {"format": "{appid}"}});
    let spec = json!({"nameResolution": resolver, "metrics": {"enabled": false}, "tracing": {"samplingRate": "0"}});
    resource("Configuration", spec)
}

/// JSON is YAML too.
fn resource(kind: &str, spec: Value) -> String {
    json!({"apiVersion": "dapr.io/v1alpha1", "kind": kind, "metadata": {"name": "kafka"}, "spec": spec}).to_string()
}

fn serve(app: Arc<App>, assignment: &Assignment) -> Result<Server> {
    let Assignment {
        workload, group, ..
    } = assignment;
    // At a slow pace a bulk push would only wait for records.
    let bulk = workload.batch > 1 && workload.load == Load::Drain;
    let subscriptions = json!([{
        "pubsubname": "kafka",
        "topic": group.topic.name,
        "route": "/records",
        "metadata": {"rawPayload": "true"},
        "bulkSubscribe": {"enabled": bulk, "maxMessagesCount": workload.batch, "maxAwaitDurationMs": 10},
    }]);
    // Entries are numbered from 0, so their answers are known in advance.
    let statuses =
        (0..workload.batch).map(|id| format!(r#"{{"entryId":"{id}","status":"SUCCESS"}},"#));
    let statuses: Vec<String> = statuses.collect();
    let entry = Finder::new(r#""entryId":"#);
    Server::start(move |request, reply| {
        match request.path() {
            "/records" if bulk => {
                let records = entry.find_iter(request.body).count();
                app.count_batch(records);
                reply.extend(br#"{"statuses":["#);
                reply.extend(statuses[..records].concat().trim_end_matches(',').bytes());
                reply.extend(b"]}");
            }
            "/records" => {
                // The key of a single record travels in a header.
                app.note_delays(request.head.as_bytes());
                app.work();
                app.count_batch(1);
                reply.extend(br#"{"status":"SUCCESS"}"#);
            }
            "/dapr/subscribe" => reply.extend(subscriptions.to_string().bytes()),
            _ => return 404,
        }
        200
    })
}
