//! The subcommands, their exit codes, and the demo.

use std::process::Command;

use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use rig::{Embedded, Output, Scratch, Settings, Signal, wait_for};
use serde_json::{Value, json};

use crate::wire::{serving, without_broker};

#[test]
fn status_names_the_stuck_record_and_keeps_its_reason_from_the_terminal() {
    let broker = Embedded::with_backlog(1);
    let sidecar = broker.sidecar().start();
    let reason = "\x1b[2J\x1b]0;title\x07\r\n\u{9b}31m\u{202e}caf\u{e9}";
    let nack = json!({"reason": reason, "delay_ms": 600_000});
    sidecar.answer("nack", sidecar.take(1), nack);

    let table = sidecar.cli(&["status"]).ok();
    assert!(table.starts_with("test.app-0 in group billing: running\n"));
    let row = table.lines().find(|line| line.starts_with("orders"));
    let escaped = concat!(
        r"\u{1b}[2J\u{1b}]0;title\u{7}\r\n\u{9b}31m\u{202e}",
        "caf\u{e9}"
    );
    let cells: Vec<_> = row.unwrap().split_whitespace().collect();
    assert_eq!(
        cells[cells.len() - 3..],
        ["1", "retrying", escaped],
        "{table}"
    );
    assert!(!table.contains(|c: char| c.is_control() && c != '\n'));
}

#[test]
fn each_operator_call_has_a_subcommand() {
    let broker = Embedded::with_backlog(2);
    let sidecar = broker.sidecar().set("member.drain_timeout", "0s").start();
    let run = |line: &str| sidecar.cli(&Vec::from_iter(line.split(' ')));
    sidecar.take(2);

    run("pause --topic orders --partition 0").ok();
    assert!(sidecar.status().partitions[0].paused);
    run("resume").ok();
    assert!(!sidecar.status().partitions[0].paused);
    run("skip --topic orders --partition 0 --offset 0").ok();
    assert_eq!(broker.committed(), [1]);
    run("seek --topic orders --to latest").ok();
    assert_eq!(broker.committed(), [2]);
    run("seek --topic orders --partition 0 --to 0").ok();
    assert_eq!(broker.committed(), [0]);

    assert_eq!(run("seek --topic orders --to yesterday").code, Some(2));
    assert_eq!(run("seek --topic orders --to 99").code, Some(1));
    run("leave").ok();
    assert_eq!(sidecar.status().state, "left");
}

#[test]
fn bad_usage_and_a_bad_config_exit_with_2() {
    for args in [
        &[][..],
        &["frobnicate"],
        &["pause", "--partition", "0"],
        &["run"],
    ] {
        let output = Settings::default().cli(args);
        assert_eq!((output.code, &*output.stdout), (Some(2), ""), "{args:?}");
    }
}

#[test]
fn a_stop_with_no_broker_exits_with_0_and_a_call_to_no_sidecar_with_1() {
    let mut sidecar = serving(without_broker());
    sidecar.signal(Signal::Int);
    assert_eq!(sidecar.wait().code(), Some(0));

    let output = sidecar.cli(&["status"]);
    assert_eq!(output.code, Some(1));
    assert!(output.stderr.contains("no sidecar answers"), "{output:?}");
}

#[test]
fn a_port_in_use_exits_with_1() {
    let first = serving(without_broker());
    let mut second = without_broker()
        .set("api.listen", first.api_address)
        .spawn();
    assert_eq!(second.wait().code(), Some(1));
    assert!(second.log().contains("change api.listen"));
}

#[test]
fn a_failed_final_commit_exits_with_1() {
    let broker = Embedded::with_backlog(1);
    let mut sidecar = broker.sidecar().set("member.drain_timeout", "0s").start();
    let denied = RDKafkaRespErr::RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED;
    (broker.controls()).request_errors(RDKafkaApiKey::OffsetCommit, &[denied; 10_000]);
    sidecar.consume(1);

    sidecar.signal(Signal::Term);
    assert_eq!(sidecar.wait().code(), Some(1));
    assert!(sidecar.log().contains("final commit failed"));
}

#[test]
fn the_demos_lines_work_when_pasted() {
    paste_the_lines_of(Settings::default());
}

#[test]
fn the_demos_lines_follow_its_settings() {
    let scratch = Scratch::create();
    let (token, socket) = (
        scratch.write("it's a $token", "x"),
        scratch.path().join("a b"),
    );
    let settings = (Settings::default().set("kafka.protocol", "consumer"))
        .set("api.token_file", token.display());
    paste_the_lines_of(settings.set("api.listen", format!("unix:{}", socket.display())));
}

fn paste_the_lines_of(settings: Settings) {
    let mut demo = settings.args(&["demo"]).spawn();
    let printed = wait_for("the instructions", || {
        Some(demo.log()).filter(|log| log.contains("Ctrl-C"))
    });
    let lines = printed.lines().filter(|line| line.starts_with("  "));
    let script = Vec::from_iter(lines).join("\necho\n");
    let mut shell = Command::new("sh");
    let output = Output::of(shell.args(["-ec", &script]).env("no_proxy", "*")).ok();

    let mut replies = serde_json::Deserializer::from_str(&output).into_iter::<Value>();
    let [batch, ack, status] = [(); 3].map(|()| replies.next().unwrap().unwrap());
    let received = batch["records"].as_array().unwrap().len();
    assert!((1..=3).contains(&received), "{output}");
    assert_eq!(ack, json!({"refused": []}));
    let partitions = status["partitions"].as_array().unwrap();
    assert!(
        partitions.iter().any(|p| p["committed"].as_i64() > Some(0)),
        "{output}"
    );
    let acked =
        format!("pillion_records_acked_total{{route=\"default\",topic=\"orders\"}} {received}\n");
    assert!(output.contains(&acked), "{output}");
    demo.stop();
}
