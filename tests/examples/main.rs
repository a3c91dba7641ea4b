//! Each example against the real sidecar. Needs their languages: `cargo test --test examples`.

use std::collections::BTreeSet;
use std::fs;
use std::ops::Range;
use std::process::Command;

use rig::{
    Embedded, Output, Port, Process, Record, Scratch, Settings, Sidecar, Signal, wait_for_eq,
    wait_until,
};

#[test]
fn the_python_worker_is_correct() {
    check_worker(tool("python3", "python3").arg("worker.py"), 0);
}

#[test]
fn the_node_worker_is_correct() {
    check_worker(tool("node", "nodejs").arg("worker.mjs"), 0);
}

#[test]
fn the_go_worker_is_correct() {
    // `go run` would not pass SIGTERM on.
    let scratch = Scratch::create();
    let binary = scratch.path().join("worker");
    let mut go = tool("go", "golang-go");
    Output::of(go.args(["build", "-o"]).arg(&binary).arg("worker.go")).ok();
    check_worker(&mut Command::new(binary), 0);
}

#[test]
fn the_java_worker_is_correct() {
    tool("javac", "default-jdk-headless");
    // A JVM exits with 128 plus the signal's number, however well it stopped.
    let mut java = tool("java", "default-jdk-headless");
    check_worker(java.args(["-XX:TieredStopAtLevel=1", "Worker.java"]), 143);
}

#[test]
fn the_shell_worker_is_correct() {
    tool("curl", "curl");
    tool("jq", "jq");
    check_worker(tool("bash", "bash").arg("worker.sh"), 0);
}

#[test]
fn the_webhook_is_correct() {
    let (broker, port) = (Embedded::start(2), Port::claim());
    let url = format!("http://{}/records", port.address());
    let mut sidecar = settings(&broker).set("push.url", url).start();
    broker.topic.produce(orders(0..20));
    sidecar.wait_for_log("the app does not take pushes");

    let mut python = tool("python3", "python3");
    python.arg("webhook.py");
    let mut app = App::start(python.env("PORT", port.address().port().to_string()));
    work_through_a_restart_and_a_bad_record(&broker, &mut sidecar, &app);
    stop_in_mid_flow(&broker, &sidecar, &mut app, 0);
}

#[test]
fn the_transformer_is_correct() {
    let broker = Embedded::start(2);
    broker.controls().create_topic("invoices", 2, 1).unwrap();
    let port = Port::claim();
    let mut sidecar = (settings(&broker).set("produce.topics", "invoices"))
        .set("api.listen", port.address())
        .start();
    sidecar.api.api_address = port.address();
    let mut python = tool("python3", "python3");
    python.arg("transformer.py");
    let mut app = App::start(python.env("PILLION_URL", format!("http://{}", port.address())));
    broker.topic.produce(orders(0..20));
    work_through_a_restart_and_a_bad_record(&broker, &mut sidecar, &app);

    let invoices = broker.topic.kafka.topic_named("invoices").read();
    let expected = (0..40).map(|n| (format!("customer-{n}"), format!(r#"{{"invoice": {n}}}"#)));
    let text = |bytes: &Option<Vec<u8>>| String::from_utf8(bytes.clone().unwrap()).unwrap();
    let written = invoices
        .iter()
        .map(|it| (text(&it.record.key), text(&it.record.value)));
    assert_eq!(BTreeSet::from_iter(written), BTreeSet::from_iter(expected));
    assert_eq!(invoices.len(), 40);
    stop_in_mid_flow(&broker, &sidecar, &mut app, 0);
}

fn check_worker(command: &mut Command, exit_code: i32) {
    let broker = Embedded::start(2);
    let port = Port::claim();
    let mut app = App::start(command.env("PILLION_URL", format!("http://{}", port.address())));
    wait_until("the worker finds no sidecar", || {
        assert_eq!(app.process.exited(), None, "{}", app.output());
        app.output().contains("waiting for the sidecar")
    });

    let mut sidecar = settings(&broker).set("api.listen", port.address()).start();
    sidecar.api.api_address = port.address();
    broker.topic.produce(orders(0..20));
    work_through_a_restart_and_a_bad_record(&broker, &mut sidecar, &app);
    stop_in_mid_flow(&broker, &sidecar, &mut app, exit_code);
}

fn work_through_a_restart_and_a_bad_record(broker: &Embedded, sidecar: &mut Sidecar, app: &App) {
    broker.wait_for_committed(&[10, 10]);
    sidecar.restart();
    let bad = Record::new("bad", "not \"JSON\" \\ \n").partition(0);
    broker
        .topic
        .produce([bad].into_iter().chain(orders(20..40)));

    wait_for_eq("orders handled", 40, || app.orders().len());
    let nacked = [("cause", "nack")];
    wait_until("the bad record is nacked again and again", || {
        sidecar.metric("pillion_records_retried_total", &nacked) >= 2.0
    });
    broker.wait_for_committed(&[10, 20]);
    assert!(sidecar.status().partitions[0].oldest["reason"].is_string());
    assert_eq!(
        BTreeSet::from_iter(app.orders()),
        BTreeSet::from_iter(0..40)
    );
    let skip = ["skip", "--topic=orders", "--partition=0", "--offset=10"];
    sidecar.cli(&skip).ok();
}

/// Whatever the app has handled when it exits, it has also acked.
fn stop_in_mid_flow(broker: &Embedded, sidecar: &Sidecar, app: &mut App, exit_code: i32) {
    broker.topic.produce(orders(40..20_000));
    wait_until("the app is at work", || app.orders().len() > 40);
    app.process.signal(Signal::Term);
    assert_eq!(
        app.process.wait().code(),
        Some(exit_code),
        "{}",
        app.output()
    );

    sidecar.cli(&["pause"]).ok();
    wait_for_eq("records on lease", 0.0, || {
        sidecar.metric("pillion_records_leased", &[])
    });
    let since_the_restart = (app.orders().len() - 20) as f64;
    assert_eq!(
        sidecar.metric("pillion_records_acked_total", &[]),
        since_the_restart
    );
}

/// Leases outlast the test, so a record that an app leaves unanswered shows.
fn settings(broker: &Embedded) -> Settings {
    (broker.sidecar().set("delivery.lease", "10m"))
        .set("retry.min_delay", "100ms")
        // Under the classic protocol, the embedded broker is slow to let a member back in.
        .set("kafka.protocol", "consumer")
}

fn orders(numbers: Range<i32>) -> impl Iterator<Item = Record> {
    numbers.map(|n| {
        let value = format!("{{\"order\": {n},\n\"note\": \"caf\u{e9} \\\"}}\\\\\"}}");
        Record::new(format!("customer-{n}"), value).partition(n % 2)
    })
}

/// A program that must be installed, set to run in `examples/`.
fn tool(program: &str, package: &str) -> Command {
    let found = Output::of(Command::new("sh").args(["-c", r#"command -v "$0""#, program]));
    assert_eq!(
        found.code,
        Some(0),
        "{program} is missing; install {package}"
    );
    let mut command = Command::new(program);
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples"));
    command
}

struct App {
    process: Process,
    scratch: Scratch,
}

impl App {
    fn start(command: &mut Command) -> Self {
        let scratch = Scratch::create();
        let process = Process::spawn(command, &scratch.path().join("output"));
        Self { process, scratch }
    }

    fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.scratch.path().join("output")).unwrap()).into()
    }

    /// The numbers of the orders that it has handled, repeats included.
    fn orders(&self) -> Vec<i32> {
        let number = |line: &str| {
            let (order, customer) = line.split_once("order ")?.1.split_once(" from customer-")?;
            (order == customer).then(|| order.parse().ok())?
        };
        self.output().lines().filter_map(number).collect()
    }
}
