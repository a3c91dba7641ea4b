//! `pillion check --connect`.

use rig::{Group, Port, Settings, unique};

use super::authority::Identity;
use super::broker::{BROKER, LIMITED_USER, PASSWORD, USER};
use super::issuer::{Issuer, token};

/// Checks the exit code, and that some finding begins with `verdict` and holds `words`.
#[track_caller]
fn assert_finds(settings: &Settings, verdict: &str, words: &str) -> String {
    let output = settings.cli(&["check", "--connect"]);
    let is_it = |line: &str| line.starts_with(verdict) && line.contains(words);
    let findings = output.stdout.split("\n\n").last().unwrap();
    assert!(
        findings.lines().any(is_it),
        "no {words:?} in:\n{findings}{}",
        output.stderr
    );
    assert_eq!(
        output.code,
        Some((verdict == "FAILED").into()),
        "{findings}"
    );
    findings.to_owned()
}

#[track_caller]
fn assert_fails(settings: Settings, words: &str) {
    assert_finds(&settings, "FAILED", words);
}

fn limited(group: &Group) -> Settings {
    BROKER.sasl(group, "PLAIN", LIMITED_USER, PASSWORD)
}

#[test]
fn a_sound_config_passes_and_shows_the_commits() {
    let (group, written) = (BROKER.group(), BROKER.topic("Write", 1));
    group.topic.produce(group.topic.numbered(10));
    group.commit(0, 3, "");
    let settings = limited(&group).set("dead_letter.topic", &written.name);

    let findings = assert_finds(&settings, "ok", "committed 3, end 5, lag 2");
    assert!(findings.contains("no commit, end 5"), "{findings}");
    assert!(
        findings.lines().all(|line| line.starts_with("ok")),
        "{findings}"
    );
    assert_eq!(group.committed(), [3, 0]);
}

#[test]
fn it_shows_the_assignor_and_leaves_the_member_of_its_name_alone() {
    let group = BROKER.group();
    let member = group.sidecar().set("kafka.assignor", "range").start();
    member.wait_until_owning(2);

    assert_fails(limited(&group), "set kafka.assignor = \"range\"");
    let fitting = limited(&group).set("kafka.assignor", "range");
    assert_finds(
        &fitting,
        "ok",
        "members: 1, protocol: classic, assignor: range",
    );

    group.topic.produce(group.topic.numbered(2));
    member.consume(2);
    group.wait_for_log_ends();
    assert_eq!(member.metric("pillion_rebalances_total", &[]), 1.0);
    assert_eq!(member.metric("pillion_member_fenced_total", &[]), 0.0);
}

#[test]
fn it_shows_a_kip_848_group() {
    let group = BROKER.group();
    let _member = group.sidecar().set("kafka.protocol", "consumer").start();
    let settings = limited(&group).set("kafka.protocol", "consumer");
    assert_finds(&settings, "ok", "protocol: consumer, assignor: uniform");
}

#[test]
fn it_tells_dns_from_a_refused_connection() {
    let (group, closed) = (BROKER.group(), Port::claim());
    let at = |brokers: &str| group.sidecar().set("kafka.brokers", brokers);
    assert_fails(at("kafka.invalid:9092"), "DNS cannot resolve");
    assert_fails(at(&closed.address().to_string()), "connection was refused");

    let one_of_two = format!("{},{}", closed.address(), BROKER.cluster.brokers());
    assert_finds(&at(&one_of_two), "WARNING", "connection was refused");
}

#[test]
fn it_tells_an_untrusted_certificate_from_a_wrong_name() {
    let group = BROKER.group();
    let stranger = BROKER.file(&Identity::authority().certificate_pem());
    assert_fails(
        BROKER.tls(&group, "TLS").set("kafka.tls.ca_file", stranger),
        "is not trusted",
    );
    assert_fails(
        BROKER
            .plaintext(&group, "TLS")
            .set("kafka.tls.enabled", true),
        "is not trusted",
    );
    assert_fails(BROKER.tls(&group, "MISNAMED"), "for another host name");
}

#[test]
fn it_tries_the_addresses_that_the_cluster_hands_out() {
    let by_name = BROKER
        .cluster
        .listener("MISNAMED")
        .replace("127.0.0.1", "localhost");
    let settings = BROKER.tls(&BROKER.group(), "MISNAMED");
    assert_fails(
        settings.set("kafka.brokers", by_name),
        "advertised.listeners",
    );
}

#[test]
fn it_names_a_missing_or_untrusted_client_certificate() {
    let (group, untrusted) = (BROKER.group(), Identity::authority().issue(USER));
    assert_fails(BROKER.tls(&group, "MUTUAL"), "wants a client certificate");
    assert_fails(
        BROKER.mutual_tls(&group, &untrusted),
        "wants a client certificate",
    );
}

#[test]
fn it_names_a_listener_of_another_kind() {
    let group = BROKER.group();
    assert_fails(BROKER.plaintext(&group, "TLS"), "seems to expect TLS");
    assert_fails(
        BROKER.tls(&group, "PLAINTEXT"),
        "does not seem to speak TLS",
    );
    assert_fails(BROKER.tls(&group, "SASL"), "expect a SASL login");
    let without_sasl = BROKER.cluster.listener("TLS");
    assert_fails(
        limited(&group).set("kafka.brokers", without_sasl),
        "takes no SASL login",
    );
}

#[test]
fn it_tells_a_wrong_password_from_a_wrong_mechanism() {
    let group = BROKER.group();
    for mechanism in ["PLAIN", "SCRAM-SHA-256"] {
        let settings = BROKER.sasl(&group, mechanism, USER, "wrong");
        assert_fails(settings, "refused the username or password");
    }
    let settings = BROKER
        .sasl(&group, "SCRAM-SHA-256", USER, PASSWORD)
        .set("kafka.brokers", BROKER.cluster.listener("UNENCRYPTED"))
        .set("kafka.tls.ca_file", "");
    assert_fails(settings, "does not offer this SASL mechanism");
}

#[test]
fn it_tells_a_refused_token_from_one_that_cannot_be_had() {
    let settings = BROKER.oauth(&BROKER.group(), "SASL");
    let with_token = |token: &str| {
        settings
            .clone()
            .set("kafka.sasl.token_file", BROKER.file(token))
    };
    assert_fails(with_token("not.a.jwt"), "refused the OAuth token");
    assert_fails(with_token(&token(-5)), "the token has expired");

    let client = Issuer::start("secret", 600).client(settings);
    let client = client.set("kafka.sasl.client_secret_file", BROKER.file("wrong"));
    assert_fails(client.clone(), "401 Unauthorized (invalid_client)");
    assert_fails(
        client.set("kafka.sasl.token_ca_file", ""),
        "certificate verify failed",
    );
}

#[test]
fn it_names_each_missing_acl() {
    let group = BROKER.group();
    // Without Describe the broker hides a resource. With it alone, only the use would fail.
    for prefix in ["Hidden", "Describe"] {
        let topic = BROKER.topic(prefix, 1).name;
        assert_fails(
            limited(&group).set("kafka.topics", &topic),
            "grant it Read on the topic",
        );
        assert_fails(
            limited(&group).set("dead_letter.topic", &topic),
            "grant it Write on the topic",
        );
        assert_fails(
            limited(&group).set("produce.topics", &topic),
            "grant it Write on the topic",
        );
        assert_fails(
            limited(&group).set("kafka.group", unique(prefix)),
            "grant it Read on the group",
        );
    }
}

#[test]
fn a_missing_topic_fails_and_a_missing_dead_letter_topic_warns() {
    let settings = limited(&BROKER.group());
    assert_fails(
        settings.clone().set("kafka.topics", unique("Read")),
        "does not exist",
    );
    assert_fails(
        settings.clone().set("kafka.topics", "^nothing"),
        "no topic matches",
    );
    let settings = settings.set("dead_letter.topic", "Write-{topic}");
    assert_finds(&settings, "WARNING", "dead-letter topic Write-");
}

#[test]
fn it_tries_the_acl_of_the_transactional_id() {
    let group = BROKER.group();
    let settings = limited(&group).set("commit.transactional", true);
    assert_fails(settings.clone(), "grant it Write on the transactional ids");
    BROKER.add_acl(&format!(
        "--allow-principal User:{LIMITED_USER} --operation Write \
         --resource-pattern-type prefixed --transactional-id {}/",
        group.name
    ));
    assert_finds(&settings, "ok", "transactional id");
}
