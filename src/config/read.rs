//! From raw values to a [`Config`], noting every mistake on the way.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use axum::http::{HeaderMap, HeaderName, HeaderValue, header};
use bytesize::ByteSize;
use secrecy::SecretString;

use super::keys::{self, HEADERS, PROPERTIES};
use super::source::{QUOTE_IT, Raw};
use super::values::{self, Parsed};
use super::*;
use crate::subscription::check_name;

const MILLISECOND: Duration = Duration::from_millis(1);
const HOUR: Duration = Duration::from_secs(3600);

impl Source {
    /// `check_property` is librdkafka's opinion of one raw setting.
    pub fn read(&self, check_property: fn(&str, &str) -> Parsed<()>) -> Result<Config, Mistakes> {
        let mut reader = self.reader();
        let config = Config {
            kafka: reader.kafka(check_property),
            member: reader.member(),
            delivery: reader.delivery(),
            retry: RetrySettings {
                min_delay: reader.duration("retry.min_delay", Duration::ZERO..=DELAY_MAX),
                max_delay: reader.duration("retry.max_delay", Duration::ZERO..=DELAY_MAX),
                delays: reader.list("retry.delays", |text| {
                    values::duration(text, Duration::ZERO..=DELAY_MAX)
                }),
            },
            dead_letter: DeadLetter {
                topic: reader.text("dead_letter.topic"),
                max_failures: reader.number("dead_letter.max_failures", 1_000_000) as u32,
                burst: reader.number("dead_letter.burst", 1_000_000_000) as u32,
            },
            commit_interval: reader.duration("commit.interval", MILLISECOND..=HOUR),
            overflow_topic: reader.optional("commit.overflow_topic", |name| {
                check_name(name).map(|()| name.to_owned())
            }),
            api: reader.api(),
            admin_listen: reader.value("admin.listen", values::listen),
            push: reader.push(),
            produce_topics: reader.topics("produce.topics"),
            schema_registry: SchemaRegistry {
                url: reader.optional("schema_registry.url", values::web_url),
                username: reader.text("schema_registry.username"),
                password_file: reader.file("schema_registry.password_file"),
                ca_file: reader.file("schema_registry.ca_file"),
            },
            log: reader.log(),
        };
        rules::check(self, &config, &mut reader.mistakes);
        reader.mistakes.or(config)
    }

    /// Only what is needed to call a running sidecar.
    pub fn read_api(&self) -> Result<Api, Mistakes> {
        let mut reader = self.reader();
        let api = reader.api();
        reader.mistakes.or(api)
    }

    fn reader(&self) -> Reader<'_> {
        Reader {
            source: self,
            mistakes: self.mistakes.clone(),
        }
    }
}

struct Reader<'a> {
    source: &'a Source,
    mistakes: Mistakes,
}

impl Reader<'_> {
    fn kafka(&mut self, check_property: fn(&str, &str) -> Parsed<()>) -> Kafka {
        let assignors = ["cooperative-sticky", "range", "roundrobin"].map(|name| (name, name));
        let starts = [
            ("earliest", StartFrom::Earliest),
            ("latest", StartFrom::Latest),
        ];
        let protocols = [Protocol::Classic, Protocol::Consumer].map(|p| (p.name(), p));
        Kafka {
            brokers: self.list("kafka.brokers", values::broker),
            group: self.text("kafka.group").unwrap_or_default(),
            topics: self.topics("kafka.topics"),
            start_from: self.choice("kafka.start_from", &starts),
            protocol: self.choice("kafka.protocol", &protocols),
            assignor: self.choice("kafka.assignor", &assignors),
            session_timeout: self.duration("kafka.session_timeout", Duration::from_secs(2)..=HOUR),
            tls: self.tls(),
            sasl: self.sasl(),
            properties: self.properties(check_property),
        }
    }

    fn tls(&mut self) -> Tls {
        let [ca_file, cert_file, key_file] = [
            "kafka.tls.ca_file",
            "kafka.tls.cert_file",
            "kafka.tls.key_file",
        ]
        .map(|name| self.file(name));
        let switch = [
            ("true", true),
            ("false", false),
            ("yes", true),
            ("no", false),
            ("on", true),
            ("off", false),
        ];
        let enabled = self.optional("kafka.tls.enabled", |text| values::choice(text, &switch));
        Tls {
            enabled: enabled.unwrap_or(ca_file.is_some() || cert_file.is_some()),
            ca_file,
            cert_file,
            key_file,
        }
    }

    fn sasl(&mut self) -> Sasl {
        let mechanisms = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"].map(|m| (m, m));
        // Spaces may be part of a password, so it is checked as text and taken untrimmed.
        let password = match (
            self.text("kafka.sasl.password"),
            self.source.values.get("kafka.sasl.password"),
        ) {
            (Some(_), Some(Raw::Text(password))) => {
                Some(password.trim_end_matches(['\r', '\n']).into())
            }
            _ => None,
        };
        Sasl {
            mechanism: self.optional("kafka.sasl.mechanism", |text| {
                values::choice(text, &mechanisms)
            }),
            username: self.text("kafka.sasl.username"),
            password,
            password_file: self.file("kafka.sasl.password_file"),
            token_file: self.file("kafka.sasl.token_file"),
            token_url: self.optional("kafka.sasl.token_url", values::web_url),
            client_id: self.text("kafka.sasl.client_id"),
            client_secret_file: self.file("kafka.sasl.client_secret_file"),
            scope: self.text("kafka.sasl.scope"),
            token_ca_file: self.file("kafka.sasl.token_ca_file"),
            extensions: self.list("kafka.sasl.extensions", values::extension),
        }
    }

    fn properties(
        &mut self,
        check: fn(&str, &str) -> Parsed<()>,
    ) -> BTreeMap<String, SecretString> {
        self.table(PROPERTIES, |name, raw| {
            let is_unquoted = matches!(raw, Raw::Unquoted(_));
            let value = match raw {
                Raw::Text(text) | Raw::Unquoted(text) => text.trim().to_owned(),
                Raw::List(items) => items.join(","),
            };
            if let Some(refusal) = properties::refusal(name, &value) {
                return Err(refusal.into());
            } else if is_unquoted && properties::is_secret(name) {
                return Err(QUOTE_IT.into());
            }
            match check(name, &value) {
                Ok(()) => Ok((name.to_owned(), value.into())),
                Err(cause) if properties::is_secret(name) => Err(cause.replace(&value, "(hidden)")),
                Err(cause) => Err(cause),
            }
        })
    }

    fn member(&mut self) -> Member {
        let Source { namespace, pod, .. } = self.source;
        let template = self.text("member.instance_id").unwrap_or_default();
        let instance_id = match namespace {
            Some(namespace) => template.replace("{namespace}", namespace),
            None => template
                .replace("{namespace}.", "")
                .replace("{namespace}", ""),
        };
        let instance_id = instance_id.replace("{pod}", pod);
        if let Err(cause) = check_name(&instance_id) {
            let remedy = "{namespace} and {pod} stand for POD_NAMESPACE and POD_NAME";
            self.mistakes
                .add("member.instance_id", format!("{cause}; {remedy}"));
        }
        let stops = [
            ("auto", OnStop::Auto),
            ("stay", OnStop::Stay),
            ("leave", OnStop::Leave),
        ];
        Member {
            instance_id,
            pod: pod.clone(),
            on_stop: self.choice("member.on_stop", &stops),
            drain_timeout: self.duration("member.drain_timeout", Duration::ZERO..=DELAY_MAX),
            revoke_timeout: self.duration("member.revoke_timeout", Duration::ZERO..=23 * HOUR),
        }
    }

    fn delivery(&mut self) -> Delivery {
        let orderings = [
            ("key", Ordering::Key),
            ("partition", Ordering::Partition),
            ("none", Ordering::None),
        ];
        let formats = [
            ("text", Format::Text),
            ("json", Format::Json),
            ("base64", Format::Base64),
            ("schema", Format::Schema),
        ];
        let sizes = ByteSize::kib(64)..=ByteSize::gib(64);
        Delivery {
            ordering: self.choice("delivery.ordering", &orderings),
            lease: self.duration("delivery.lease", MILLISECOND..=DELAY_MAX),
            max_records: self.number("delivery.max_records", RECORDS_MAX),
            max_per_lane: self.number("delivery.max_per_lane", RECORDS_MAX),
            buffer_bytes: self.value("delivery.buffer", |text| values::size(text, sizes.clone())),
            key_format: self.choice("delivery.key_format", &formats),
            value_format: self.choice("delivery.value_format", &formats),
        }
    }

    fn api(&mut self) -> Api {
        Api {
            listen: self.value("api.listen", values::listen),
            token_file: self.file("api.token_file"),
        }
    }

    fn push(&mut self) -> Push {
        let acks = [
            ("response", PushAck::Response),
            ("explicit", PushAck::Explicit),
        ];
        Push {
            url: self.optional("push.url", |text| values::url(text, &["http"])),
            concurrency: self.number("push.concurrency", 10_000),
            max_records: self.number("push.max_records", RECORDS_MAX),
            ack: self.choice("push.ack", &acks),
            reject_statuses: self.list("push.reject_statuses", values::status),
            headers: self.table::<_, HeaderMap>(HEADERS, push_header),
            token_file: self.file("push.token_file"),
        }
    }

    fn log(&mut self) -> Log {
        use tracing::Level;
        let levels = [
            ("error", Level::ERROR),
            ("warn", Level::WARN),
            ("warning", Level::WARN),
            ("info", Level::INFO),
            ("debug", Level::DEBUG),
            ("trace", Level::TRACE),
        ];
        Log {
            level: self.choice("log.level", &levels),
            json: self.choice("log.format", &[("text", false), ("json", true)]),
        }
    }

    fn topics(&mut self, name: &str) -> Subscription {
        self.refuse_unquoted(name);
        let entries = self.list(name, values::text);
        self.mistakes
            .note(name, Subscription::parse(&entries))
            .unwrap_or_default()
    }

    fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> T {
        self.value(name, |text| values::choice(text, choices))
    }

    fn duration(&mut self, name: &str, range: RangeInclusive<Duration>) -> Duration {
        self.value(name, |text| values::duration(text, range.clone()))
    }

    fn number(&mut self, name: &str, most: u64) -> usize {
        self.value(name, |text| values::number(text, 1..=most)) as usize
    }

    fn file(&mut self, name: &str) -> Option<PathBuf> {
        self.optional(name, values::file)
    }

    fn refuse_unquoted(&mut self, name: &str) {
        if let Some(Raw::Unquoted(_)) = self.source.values.get(name) {
            self.mistakes.add(name, QUOTE_IT);
        }
    }

    fn text(&mut self, name: &str) -> Option<String> {
        self.refuse_unquoted(name);
        let default = Some(default_of(name)).filter(|default| !default.is_empty());
        self.optional(name, values::text)
            .or(default.map(str::to_owned))
    }

    /// The user's value or, if there is none or it is wrong, the default.
    fn value<T>(&mut self, name: &str, parse: impl Fn(&str) -> Parsed<T>) -> T {
        self.optional(name, &parse)
            .unwrap_or_else(|| parse(default_of(name)).expect("a valid default"))
    }

    fn optional<T>(&mut self, name: &str, parse: impl Fn(&str) -> Parsed<T>) -> Option<T> {
        let parsed = match self.source.values.get(name)? {
            Raw::Text(text) | Raw::Unquoted(text) => parse(text.trim()),
            Raw::List(_) => Err("takes one value, not a list".into()),
        };
        self.mistakes.note(name, parsed)
    }

    /// A list, or text with commas.
    fn list<T>(&mut self, name: &str, parse: impl Fn(&str) -> Parsed<T>) -> Vec<T> {
        let items: Vec<&str> = match self.source.values.get(name) {
            None => Vec::new(),
            Some(Raw::List(items)) => items.iter().flat_map(|item| split_commas(item)).collect(),
            Some(Raw::Text(text) | Raw::Unquoted(text)) => split_commas(text).collect(),
        };
        items
            .into_iter()
            .filter_map(|item| self.mistakes.note(name, parse(item)))
            .collect()
    }

    fn table<T, C: FromIterator<T>>(
        &mut self,
        prefix: &str,
        parse: impl Fn(&str, &Raw) -> Parsed<T>,
    ) -> C {
        let entries = self.source.values.iter().filter_map(|(name, raw)| {
            self.mistakes
                .note(name, parse(name.strip_prefix(prefix)?, raw))
        });
        entries.collect()
    }
}

fn default_of(name: &str) -> &'static str {
    keys::find(name).expect("a listed key").default
}

/// Commas inside a pattern's braces, as in `{1,3}`, do not separate.
fn split_commas(text: &str) -> impl Iterator<Item = &str> {
    let mut in_braces = false;
    let items = text.split(move |c| {
        in_braces = (in_braces || c == '{') && c != '}';
        c == ',' && !in_braces
    });
    items.map(str::trim).filter(|item| !item.is_empty())
}

fn push_header(name: &str, raw: &Raw) -> Parsed<(HeaderName, HeaderValue)> {
    let name: HeaderName = name
        .parse()
        .map_err(|_| "is not a valid name for an HTTP header")?;
    if [
        header::CONTENT_LENGTH,
        header::TRANSFER_ENCODING,
        header::CONNECTION,
    ]
    .contains(&name)
    {
        return Err("is set by the HTTP client; remove it".into());
    }
    let Raw::Text(text) = raw else {
        return Err(QUOTE_IT.into());
    };
    let mut value: HeaderValue = text
        .trim()
        .parse()
        .map_err(|_| "holds a control character; remove it")?;
    value.set_sensitive(true);
    Ok((name, value))
}
