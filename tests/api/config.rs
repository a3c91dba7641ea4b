//! The config, as `pillion check` reads it.

use rig::{Output, Scratch, Settings};

use crate::wire::without_broker;

const SAMPLE: &str = include_str!("../../config/pillion.toml");

pub fn check_file(settings: Settings, name: &str, contents: impl AsRef<[u8]>) -> Output {
    let scratch = Scratch::create();
    let path = scratch.write(name, contents);
    settings.cli(&["check", "--config", path.to_str().unwrap()])
}

#[track_caller]
pub fn assert_shows(output: Output, lines: &[&str]) {
    let shown = output.ok();
    for line in lines {
        assert!(shown.lines().any(|l| l == *line), "no {line} in:\n{shown}");
    }
}

/// Checks that these, and nothing else, are reported: each a key and a part of its message.
#[track_caller]
pub fn assert_mistakes(output: Output, expected: &[(&str, &str)]) {
    assert_eq!(output.code, Some(2), "{output:?}");
    let reported: Vec<_> = output.stderr.lines().skip(1).collect();
    for (key, part) in expected {
        let is_it = |line: &&str| line.contains(&format!("{key}: ")) && line.contains(part);
        assert!(reported.iter().any(is_it), "no {key} in {reported:#?}");
    }
    assert_eq!(reported.len(), expected.len(), "{reported:#?}");
    assert!(!output.stderr.contains("hunter2"), "{reported:#?}");
}

#[test]
fn the_sample_file_states_the_real_defaults() {
    let from_file = check_file(Settings::default(), "pillion.toml", SAMPLE).ok();
    let required = without_broker().set("kafka.brokers", "127.0.0.1:9092");
    let plain = |shown: String| shown.replace(['"', '[', ']'], "");
    assert_eq!(plain(from_file), plain(required.cli(&["check"]).ok()));
}

#[test]
fn the_sample_files_commented_settings_are_valid() {
    let scratch = Scratch::create();
    let file = scratch.write("file", "text");
    let is_setting = |line: &&str| line.starts_with('[') || line.contains(" = ");
    let lines = SAMPLE.lines().map(|line| {
        let line = line.strip_prefix("# ").filter(is_setting).unwrap_or(line);
        match line.split_once("_file = ") {
            Some((key, _)) => format!("{key}_file = {file:?}\n"),
            None => format!("{line}\n"),
        }
    });
    let output = check_file(Settings::default(), "all.toml", String::from_iter(lines));
    assert_shows(output, &[r#"kafka.properties.client.rack = "eu-west-1a""#]);
}

#[test]
fn yaml_is_read_however_it_was_saved() {
    let yaml = "---\nkafka:\n  brokers:\n    - a:9092\n  Group: billing \n  topics: [orders]\n  tls:\n  \
        properties:\n    fetch.wait.max.ms: 50\ndelivery:\n  ordering: Partition\n  lease: 2 min\n";
    for text in [
        yaml.to_owned(),
        format!("\u{feff}{}", yaml.replace('\n', "\r\n")),
    ] {
        let expected = [
            r#"kafka.brokers = ["a:9092"]"#,
            r#"kafka.group = "billing""#,
            "kafka.properties.fetch.wait.max.ms = 50",
            r#"delivery.ordering = "Partition""#,
        ];
        assert_shows(check_file(Settings::default(), "a.YML", text), &expected);
    }
}

#[test]
fn the_environment_overrides_the_file() {
    let scratch = Scratch::create();
    let file = scratch.write("a.toml", SAMPLE.replace("\"30s\"", "\"31s\""));
    let settings = (Settings::default().env("PILLION_CONFIG", file.display()))
        .env("PILLION__KAFKA__BROKERS", "a:9092, b:9092")
        .env("PILLION__KAFKA__TOPICS", "orders,^x{1,3}$")
        .env("PILLION__KAFKA__PROPERTIES__FETCH_WAIT_MAX_MS", 50)
        .env("PILLION__DELIVERY__LEASE", "")
        .env("PILLION_PORT", "tcp://192.0.2.1:9480");
    let expected = [
        r#"kafka.brokers = "a:9092, b:9092""#,
        r#"kafka.properties.fetch.wait.max.ms = "50""#,
        r#"member.revoke_timeout = "31s""#,
        r#"delivery.lease = "30s""#,
        r#"# The config is valid. This member is "test.app-0"."#,
    ];
    assert_shows(settings.cli(&["check"]), &expected);
    without_broker()
        .env("PILLION_CONFIG", "")
        .cli(&["check"])
        .ok();
}

#[test]
fn every_mistake_is_reported_at_once_with_its_remedy() {
    let toml = r#"
        lease = "1m"
        [kafka]
        brokers = ["kafka"]
        topic = "orders"
        [delivery]
        ordering = "keys"
        max_record = 5
        max_per_lane = 0
        buffer = 32
        [retry]
        min_delay = 5
        [push]
        url = "http://app:hunter2@localhost/"
        reject_statuses = [422]"#;
    let settings = (Settings::default().env("PILLION_COMMIT_INTERVAL", "1s"))
        .env("PILLION__DEAD__LETTER__TOPIC", "dlq");
    let expected = [
        ("lease", "did you mean delivery.lease?"),
        ("kafka.brokers", "host:port"),
        ("kafka.group", "PILLION__KAFKA__GROUP"),
        ("kafka.topic", "did you mean kafka.topics?"),
        ("kafka.topics", "is required"),
        ("delivery.ordering", "key, partition, none"),
        ("delivery.max_record", "did you mean delivery.max_records?"),
        ("delivery.max_per_lane", "from 1 to 100000"),
        ("delivery.buffer", "32MiB"),
        ("retry.min_delay", "give a unit"),
        ("push.url", "holds credentials"),
        ("push.reject_statuses", "needs dead_letter.topic"),
        ("PILLION_COMMIT_INTERVAL", "write PILLION__COMMIT__INTERVAL"),
        ("dead.letter.topic", "did you mean dead_letter.topic?"),
    ];
    assert_mistakes(check_file(settings, "a.toml", toml), &expected);
}

#[test]
fn yaml_that_would_not_be_read_as_written_must_be_quoted() {
    let yaml = "kafka: {brokers: 'a:1', group: 007, topics: [1.10]}\n\
        member: {instance_id: {pod}}\nproduce: {topics: 0x10}";
    let keys = [
        "kafka.group",
        "kafka.topics",
        "member.instance_id",
        "produce.topics",
    ];
    let output = check_file(Settings::default(), "a.yaml", yaml);
    assert_mistakes(output, &keys.map(|key| (key, "in quotes")));
}

#[test]
fn a_file_that_cannot_be_parsed_is_named_with_the_cause() {
    let tripled = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1));
    let explosive = format!("a0: &a0 x\n{}", String::from_iter(tripled));
    for (name, contents, cause) in [
        ("a.yaml", explosive, "aliases"),
        ("a.yaml", "- ".repeat(100_000), "nests deeper"),
        ("a.conf", String::new(), "*.toml"),
        (
            "a.toml",
            "\n[kafka.sasl]\npassword = hunter2".into(),
            "line 3",
        ),
        ("a.toml", "a = 1\na = 2".into(), "duplicate"),
        ("a.yaml", "a: 1\na: 2".into(), "duplicate"),
        ("a.yaml", "a: 1\n---\na: 2".into(), "documents"),
        ("a.yaml", "k\0a\0".into(), "UTF-8"),
        ("a.toml", "#".repeat(2 << 20), "1 MiB"),
        ("a.toml", format!("a = {}", "[".repeat(100_000)), "recurs"),
        ("a.yaml", format!("a: {}", "[".repeat(100_000)), "recurs"),
    ] {
        assert_mistakes(
            check_file(without_broker(), name, contents),
            &[(name, cause)],
        );
    }
}

#[test]
fn a_property_that_would_break_a_promise_is_refused() {
    let refused = [
        ("enable.auto.commit", "true", "has not acked"),
        ("topic.auto.offset.reset", "latest", "kafka.start_from"),
        ("group.id", "other", "kafka.group"),
        ("group.instance.id", "shared", "member.instance_id"),
        ("max.poll.interval.ms", "1000", "member.revoke_timeout"),
        ("client.id", "a\\b", "backslashes"),
        ("acks", "0", "unconfirmed"),
        ("sasl.password", "hunter2", "kafka.sasl"),
        ("fetch.wait.ms", "1", "No such configuration property"),
        ("fetch.min.bytes", "many", "librdkafka refuses"),
    ];
    let settings = refused
        .iter()
        .fold(without_broker(), |all, (name, value, _)| {
            all.set(
                &format!("kafka.properties.{}", name.replace('.', "_")),
                value,
            )
        });
    let expected = refused.map(|(name, _, remedy)| (name, remedy));
    assert_mistakes(settings.cli(&["check"]), &expected);
}

#[test]
fn the_two_names_of_a_property_are_one_setting() {
    let scratch = Scratch::create();
    let text = "[kafka.properties]\n\"compression.type\" = \"lz4\"\n";
    let from_file = |text: &str| {
        without_broker().env("PILLION_CONFIG", scratch.write("a.toml", text).display())
    };
    let overridden = from_file(text).set("kafka.properties.compression_codec", "none");
    let shown = overridden.cli(&["check"]).ok();
    assert!(
        shown.contains("compression.codec = \"none\"") && !shown.contains("lz4"),
        "{shown}"
    );

    let both = from_file(&format!("{text}\"compression.codec\" = \"none\"\n"));
    assert_mistakes(
        both.cli(&["check"]),
        &[("compression.type", "the same setting")],
    );
}

#[test]
fn checksums_may_be_asked_for_and_not_turned_off() {
    let check = |value| {
        without_broker()
            .set("kafka.properties.check_crcs", value)
            .cli(&["check"])
    };
    check("True").ok();
    assert_mistakes(check("false"), &[("check.crcs", "always on")]);
}

#[test]
fn a_subscription_may_not_consume_its_own_dead_letters() {
    let check = |topics, template| {
        let settings = without_broker().set("kafka.topics", topics);
        settings.set("dead_letter.topic", template).cli(&["check"])
    };
    for (topics, template) in [
        ("orders,failed", "failed"),
        ("orders", "{topic}"),
        ("^orders", "{topic}.{group}.dlq"),
        ("^.*", "dlq.{topic}"),
        (r"^(eu|us)-[0-9]{2}\..+", "{topic}.dlq"),
        ("^.*orders$", "dlq.{topic}"),
    ] {
        let expected = [("dead_letter.topic", "would consume again")];
        assert_mistakes(check(topics, template), &expected);
    }
    check("^orders", "dlq.{topic}").ok();
    check("^(eu|us)-[0-9]+$", "{topic}.dlq").ok();
    let expected = [("dead_letter.topic", "only {topic} and {group}")];
    assert_mistakes(check("orders", "{Topic}.dlq"), &expected);
}

#[test]
fn check_hides_secrets() {
    let settings = (without_broker().set("kafka.sasl.mechanism", "plain"))
        .set("kafka.sasl.username", "billing")
        .set("kafka.sasl.password", "hunter2")
        .set("kafka.properties.ssl_key_password", "hunter2")
        .set("push.url", "http://127.0.0.1:8080/records?key=hunter2")
        .set("push.headers.x_api_key", "hunter2");
    let shown = settings.cli(&["check"]).ok();
    assert_eq!(shown.matches("(hidden)").count(), 4, "{shown}");
    assert!(!shown.contains("hunter2"));
}
