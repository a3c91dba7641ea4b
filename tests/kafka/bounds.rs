//! Callers and neighbours that take too much: memory, files, or the log's pipe.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::thread;

use rig::{
    Api, Kafka, Output, Port, Process, Record, Scratch, Settings, Signal, holds_for, unique,
    wait_until,
};
use serde_json::json;

use crate::samples::{backlog, patient};

/// The chart's limit.
const MEMORY_MAX_MB: usize = 256;

/// The sidecar's command, started by a program that ends by running its arguments.
fn through(program: &[&str], settings: &Settings) -> Command {
    let (sidecar, mut command) = (settings.command(), Command::new(program[0]));
    let variables = sidecar
        .get_envs()
        .map(|(name, value)| (name, value.unwrap()));
    command
        .args(&program[1..])
        .arg(sidecar.get_program())
        .arg("run");
    command.envs(variables).stdin(Stdio::null());
    command
}

/// Starts the sidecar from a shell script that ends in `exec "$@"`.
fn start_by(script: &str, settings: Settings, scratch: &Scratch) -> (Api, Process, [Port; 2]) {
    let ports = [Port::claim(), Port::claim()];
    let api = Api::new(ports[0].address(), ports[1].address());
    let settings =
        (settings.set("api.listen", api.api_address)).set("admin.listen", api.admin_address);
    let mut command = through(&["sh", "-c", script, "sh"], &settings);
    let process = Process::spawn(
        command.current_dir(scratch.path()),
        &scratch.write("log", ""),
    );
    wait_until("it is ready", || {
        api.try_admin("/readyz").is_ok_and(|it| it.status == 200)
    });
    (api, process, ports)
}

/// Six records of 8 MB.
fn large_backlog() -> rig::Group {
    let topic = Kafka::shared().topic_named(&unique("topic"));
    topic.create(1, &[("max.message.bytes", "9000000")]);
    let producer = topic.kafka.producer(&[("message.max.bytes", "9000000")]);
    producer.send(
        &topic,
        (0..6).map(|n| Record::new(format!("key-{n}"), "x".repeat(8_000_000))),
    );
    topic.group()
}

#[test]
fn many_large_produce_calls_at_once_are_stored_or_refused_within_the_memory_limit() {
    let (group, topic) = (backlog(1, 1), Kafka::shared().topic(3));
    let sidecar = patient(&group).set("produce.topics", &topic.name).start();
    let record = json!({"topic": topic.name, "value": "x".repeat(700_000)});
    let body = json!({"records": vec![record; 10]}).to_string();
    let head = format!(
        "POST /v1/produce HTTP/1.0\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    let call = || {
        let (mut stream, mut reply) = (
            TcpStream::connect(sidecar.api_address).unwrap(),
            String::new(),
        );
        stream.write_all(head.as_bytes()).unwrap();
        // A refusal may close the connection before the body is out.
        let _ = stream.write_all(body.as_bytes());
        let _ = stream.read_to_string(&mut reply);
        reply
    };
    let replies = thread::scope(|scope| {
        let callers = Vec::from_iter((0..48).map(|_| scope.spawn(call)));
        Vec::from_iter(callers.into_iter().map(|caller| caller.join().unwrap()))
    });

    let count = |text: &str| replies.iter().filter(|reply| reply.contains(text)).count();
    assert!(count(" 200 ") > 0 && count("overloaded") > 0, "{replies:?}");
    assert_eq!(
        topic.log_ends().iter().sum::<i64>(),
        10 * count(" 200 ") as i64
    );
    assert!(call().contains(" 200 "), "the budget is free again");
    assert!(
        sidecar.peak_mb() < MEMORY_MAX_MB,
        "{} MB",
        sidecar.peak_mb()
    );
}

#[test]
fn replies_that_nobody_reads_are_bounded_and_go_with_their_leases() {
    let group = large_backlog();
    let sidecar = patient(&group).set("retry.min_delay", "0s").start();
    let body = json!({"max_records": 1, "lease_ms": 100, "wait_ms": 4_000}).to_string();
    let deaf = Vec::from_iter((0..100).map(|_| {
        let (mut stream, length) = (TcpStream::connect(sidecar.api_address).unwrap(), body.len());
        write!(
            stream,
            "POST /v1/receive HTTP/1.1\r\nContent-Length: {length}\r\n\r\n{body}"
        )
        .unwrap();
        stream
    }));
    wait_until("every caller has had its reply", || {
        let served = sidecar
            .metrics()
            .series("pillion_http_requests_total", &[("route", "/v1/receive")]);
        served == [100.0]
    });

    assert_eq!(sidecar.consume(6).len(), 6);
    group.wait_for_log_ends();
    assert!(
        sidecar.peak_mb() < MEMORY_MAX_MB,
        "{} MB",
        sidecar.peak_mb()
    );
    drop(deaf);
}

#[test]
fn pushes_that_the_app_never_reads_do_not_use_up_the_budget() {
    let group = large_backlog();
    let app = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    app.set_nonblocking(true).unwrap();
    let url = format!("http://{}", app.local_addr().unwrap());
    let sidecar = (group
        .sidecar()
        .set("push.url", url)
        .set("delivery.lease", "1s"))
    .set("retry.min_delay", "0s")
    .start();
    let mut unread = Vec::new();
    wait_until("three budgets' worth have been pushed", || {
        unread.extend(app.accept().ok());
        unread.len() >= 18
    });
    assert!(
        sidecar.peak_mb() < MEMORY_MAX_MB,
        "{} MB",
        sidecar.peak_mb()
    );
}

#[test]
fn a_log_that_nobody_reads_stops_no_commit_and_no_stop() {
    let (group, scratch) = (backlog(2, 10), Scratch::create());
    let settings = patient(&group)
        .set("log.level", "debug")
        .set("kafka.properties.debug", "all");
    // Opened for both, so that the pipe has a reader, which never reads.
    let (api, mut process, _ports) =
        start_by(r#"mkfifo pipe; exec "$@" 2<>pipe"#, settings, &scratch);
    wait_until("lines are dropped", || {
        group.topic.produce(group.topic.numbered(10));
        api.ack_and_commit(api.take(10));
        api.metric("pillion_log_lines_dropped_total", &[]) > 0.0
    });

    api.ack(api.take(10));
    process.signal(Signal::Term);
    assert_eq!(process.wait().code(), Some(0));
    assert_eq!(group.committed(), group.topic.log_ends());
}

#[test]
fn the_apps_connections_leave_files_for_the_probes_and_for_kafka() {
    let (group, scratch, outputs) = (backlog(2, 10), Scratch::create(), Kafka::shared().topic(1));
    let settings = patient(&group).set("produce.topics", &outputs.name);
    let (api, _process, _ports) = start_by(r#"ulimit -n 200; exec "$@""#, settings, &scratch);
    let leased = api.take(10);
    let _hoard = Vec::from_iter((0..400).map(|_| TcpStream::connect(api.api_address).unwrap()));

    // A new client for each, as the kubelet is.
    holds_for(
        std::time::Duration::from_secs(2),
        "the probe answers",
        || {
            Api::new(api.api_address, api.admin_address)
                .admin("/livez")
                .status
                == 200
        },
    );
    let produced = api.post("/v1/produce", json!({"records": [{"topic": outputs.name}]}));
    assert_eq!(
        produced.json()["records"][0]["offset"],
        0,
        "a producer connects anew"
    );
    api.ack_and_commit(leased);
}

#[test]
fn by_default_the_probes_answer_over_both_ip_families() {
    const SCRIPT: &str = r#"
        ip link set lo up
        timeout 60 "$@" 2>/dev/null >&2 &
        trap "kill $!" EXIT
        for host in ::1 127.0.0.1; do
            until exec 3<>/dev/tcp/$host/9480; do kill -0 $! || exit 1; sleep 0.05; done 2>/dev/null
            printf 'GET /livez HTTP/1.0\r\n\r\n' >&3
            head -1 <&3
        done"#;
    let settings = (Settings::default().set("kafka.brokers", "127.0.0.1:0"))
        .set("kafka.group", "billing")
        .set("kafka.topics", "orders");
    // The default address is not loopback, so it gets a network of its own.
    let program = [
        "unshare",
        "--map-root-user",
        "--net",
        "bash",
        "-c",
        SCRIPT,
        "bash",
    ];
    let replies = Output::of(&mut through(&program, &settings)).ok();
    assert_eq!(replies.matches("200 OK").count(), 2, "{replies}");
}
