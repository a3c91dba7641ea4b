//! Rules that span several settings.

use super::{Config, Format, Listen, Mistakes, Protocol, Source, keys};

pub(super) fn check(source: &Source, config: &Config, mistakes: &mut Mistakes) {
    let is_set = |key: &str| source.values.contains_key(key);
    for name in source
        .values
        .keys()
        .filter(|name| keys::find(name).is_none())
    {
        mistakes.add(
            name,
            format!("is not a setting; did you mean {}?", keys::nearest(name)),
        );
    }
    let kafka = &config.kafka;
    for (key, is_missing) in [
        ("kafka.brokers", kafka.brokers.is_empty()),
        ("kafka.group", kafka.group.is_empty()),
    ] {
        let variable = keys::variable(key);
        mistakes.require(
            !is_missing,
            key,
            format!("is required; set it in the file or as {variable}"),
        );
    }
    for (key, needed) in NEEDS.iter().filter(|(key, _)| is_set(key)) {
        mistakes.require(is_set(needed), key, format!("needs {needed} as well"));
    }
    if kafka.protocol == Protocol::Consumer {
        // Their defaults pass, so that the sample file works with only the protocol changed.
        let remedy = "is the broker's to decide when kafka.protocol is \"consumer\"; remove it";
        mistakes.require(
            kafka.assignor == "cooperative-sticky",
            "kafka.assignor",
            remedy,
        );
        mistakes.require(
            kafka.session_timeout.as_secs() == 45,
            "kafka.session_timeout",
            remedy,
        );
    }
    let has_tls_files = is_set("kafka.tls.ca_file") || is_set("kafka.tls.cert_file");
    mistakes.require(
        !(has_tls_files && kafka.tls.enabled == Some(false)),
        "kafka.tls.enabled",
        "is false, but certificate files are set; remove one or the other",
    );
    check_sasl(config, is_set, mistakes);
    check_format(
        config,
        "produce.key_format",
        config.produce.key_format,
        mistakes,
    );
    check_format(
        config,
        "produce.value_format",
        config.produce.value_format,
        mistakes,
    );
    mistakes.require(
        !(config.commit.overflow_topic.as_ref()).is_some_and(|topic| kafka.topics.matches(topic)),
        "commit.overflow_topic",
        "is a topic that kafka.topics would consume; narrow the subscription, or name another topic",
    );

    let is_local =
        !matches!(config.api.listen, Listen::Tcp(address) if !address.ip().is_loopback());
    let remedy = "is reachable from outside the pod, and the API can read and settle records; use loopback or set api.token_file";
    mistakes.require(is_local || is_set("api.token_file"), "api.listen", remedy);
    let is_any_port = matches!(config.api.listen, Listen::Tcp(address) if address.port() == 0);
    let is_apart = is_any_port || config.api.listen != config.admin.listen;
    mistakes.require(
        is_apart,
        "admin.listen",
        "is the same as api.listen; choose another port",
    );
}

pub(super) fn check_format(
    config: &Config,
    key: &str,
    format: Option<Format>,
    mistakes: &mut Mistakes,
) {
    if format == Some(Format::Schema) {
        mistakes.require(
            cfg!(feature = "schema"),
            key,
            "needs a build with the `schema` feature",
        );
        mistakes.require(
            config.schema_registry.url.is_some(),
            key,
            "needs schema_registry.url as well",
        );
    }
}

/// Settings that mean nothing without another.
const NEEDS: &[(&str, &str)] = &[
    ("kafka.tls.cert_file", "kafka.tls.key_file"),
    ("kafka.tls.key_file", "kafka.tls.cert_file"),
    ("kafka.sasl.username", "kafka.sasl.mechanism"),
    ("kafka.sasl.password", "kafka.sasl.username"),
    ("kafka.sasl.password_file", "kafka.sasl.username"),
    ("kafka.sasl.token_file", "kafka.sasl.mechanism"),
    ("kafka.sasl.token_url", "kafka.sasl.mechanism"),
    ("kafka.sasl.token_url", "kafka.sasl.client_id"),
    ("kafka.sasl.token_url", "kafka.sasl.client_secret_file"),
    ("kafka.sasl.client_id", "kafka.sasl.token_url"),
    ("kafka.sasl.client_secret_file", "kafka.sasl.token_url"),
    ("kafka.sasl.token_ca_file", "kafka.sasl.token_url"),
    ("kafka.sasl.extensions", "kafka.sasl.mechanism"),
    ("kafka.sasl.scope", "kafka.sasl.token_url"),
    ("schema_registry.username", "schema_registry.password_file"),
    ("schema_registry.password_file", "schema_registry.username"),
];

fn check_sasl(config: &Config, is_set: impl Fn(&str) -> bool, mistakes: &mut Mistakes) {
    let Some(mechanism) = config.kafka.sasl.mechanism.as_deref() else {
        return;
    };
    let has = |key: &str| is_set(&format!("kafka.sasl.{key}"));
    let (is_complete, needs) = match mechanism {
        "OAUTHBEARER" => (
            has("token_file") != has("token_url") && !has("username"),
            "either token_file or token_url, and no username",
        ),
        _ => (
            has("username")
                && has("password") != has("password_file")
                && !has("token_file")
                && !has("token_url"),
            "username, either password or password_file, and no token",
        ),
    };
    mistakes.require(
        is_complete,
        "kafka.sasl.mechanism",
        format!("{mechanism} needs {needs}, under kafka.sasl"),
    );
}
