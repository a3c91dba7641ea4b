//! Parsers for single values. An error says what a right value looks like.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Uri, header};
use bytesize::ByteSize;
use secrecy::SecretString;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{Concurrency, DELAY_MAX, Listen};
use crate::filter::Expression;
use crate::plumbing::secret;
use crate::subscription::{Subscription, check_name};

pub type Parsed<T> = Result<T, String>;

pub const QUOTE_IT: &str = "is text, and would not be read as written; put it in quotes";
pub const CONCURRENCY_MAX: u64 = 10_000;
const MILLISECOND: Duration = Duration::from_millis(1);
const HOUR: Duration = Duration::from_secs(3600);

/// Makes a function for serde's `deserialize_with` of each.
macro_rules! readers {
    ($($name:ident($raw:ident) -> $type:ty = $parse:expr;)*) => {$(
        pub fn $name<'de, D: Deserializer<'de>>(input: D) -> Result<$type, D::Error> {
            let parse = |$raw: &Value| -> Parsed<$type> { $parse };
            parse(&Value::deserialize(input)?).map_err(serde::de::Error::custom)
        }
    )*};
}

readers! {
    text(raw) -> Option<String> = optional(quoted(raw)?, plain);
    required_text(raw) -> String = optional(quoted(raw)?, plain).map(Option::unwrap_or_default);
    // Spaces may be part of it.
    password(raw) -> Option<SecretString> = optional(quoted(raw)?, |text| {
        plain(text).map(|_| spelling(raw).trim_end_matches(['\r', '\n']).into())
    });
    file(raw) -> Option<PathBuf> = optional(raw, readable);
    topic(raw) -> Option<String> = optional(raw, |name| check_name(name).map(|()| name.into()));
    topics(raw) -> Subscription = {
        raw.as_array().into_iter().flatten().try_for_each(|item| quoted(item).map(drop))?;
        Subscription::parse(&list(raw, plain)?)
    };
    brokers(raw) -> Vec<String> = list(raw, broker);
    extensions(raw) -> Vec<(String, String)> = list(raw, extension);
    statuses(raw) -> Vec<StatusCode> = list(raw, status);
    listen(raw) -> Listen = address(spelling(raw).trim());
    http_url(raw) -> Option<Uri> = optional(raw, |text| url(text, &["http"]));
    web_url(raw) -> Option<String> = optional(raw, |it| url(it, &["https", "http"]).map(|_| it.into()));
    buffer(raw) -> usize = size(spelling(raw).trim(), ByteSize::kib(64)..=ByteSize::gib(64));
    delay(raw) -> Duration = duration(&spelling(raw), Duration::ZERO..=DELAY_MAX);
    delays(raw) -> Vec<Duration> = list(raw, |text| duration(text, Duration::ZERO..=DELAY_MAX));
    lease(raw) -> Duration = duration(&spelling(raw), MILLISECOND..=DELAY_MAX);
    interval(raw) -> Duration = duration(&spelling(raw), MILLISECOND..=HOUR);
    session_timeout(raw) -> Duration = duration(&spelling(raw), 2_000 * MILLISECOND..=HOUR);
    revoke_timeout(raw) -> Duration = duration(&spelling(raw), Duration::ZERO..=23 * HOUR);
    max_wait(raw) -> Duration = duration(&spelling(raw), 10 * MILLISECOND..=HOUR);
    filter(raw) -> Option<Arc<Expression>> = optional(raw, |it| Expression::compile(it).map(Arc::new));
    rate(raw) -> Option<f64> = optional(raw, |text| {
        let rate = text.parse().ok().filter(|rate| (0.001..=1e9).contains(rate));
        rate.ok_or(format!("{text:?} is not a number of records a second, from 0.001 to 1000000000"))
    });
    concurrency(raw) -> Concurrency = match spelling(raw).trim() {
        text if text.eq_ignore_ascii_case("auto") => Ok(Concurrency::Auto),
        text => (number(text, 1..=CONCURRENCY_MAX).map(|it| Concurrency::Fixed(it as usize)))
            .map_err(|cause| cause + ", or \"auto\""),
    };
    level(raw) -> tracing::Level = Ok(spelling(raw).parse().unwrap_or(tracing::Level::WARN));
    // The entries of these two are checked one by one, so that each mistake has its key.
    properties(raw) -> BTreeMap<String, SecretString> =
        Ok(entries(raw).map(|(name, raw)| (name.clone(), spelling(raw).trim().into())).collect());
    headers(raw) -> HeaderMap = Ok(entries(raw).flat_map(|(name, raw)| header(name, raw)).collect());
}

/// For a table that is filled in afterwards.
pub fn read_apart<'de, D: Deserializer<'de>, T: Default>(input: D) -> Result<T, D::Error> {
    serde::de::IgnoredAny::deserialize(input).map(|_| T::default())
}

/// A raw value in the JSON type that its schema gives, since a variable can hold only text.
pub fn conform(raw: &Value, schema: &Value) -> Parsed<Value> {
    let is_of_type = |name| schema["type"] == name || schema["type"][0] == name;
    let text = spelling(raw);
    if is_of_type("array") {
        let items = raw
            .as_array()
            .map_or(std::slice::from_ref(raw), |items| items);
        let split = |item: &Value| match item.as_str() {
            Some(text) => split_commas(text).map(Value::from).collect(),
            None => vec![item.clone()],
        };
        Ok(items.iter().flat_map(split).collect())
    } else if raw.is_array() {
        Err("takes one value, not a list".into())
    } else if let Some(choices) = schema["enum"].as_array() {
        let choices = Vec::from_iter(choices.iter().filter_map(Value::as_str));
        choice(text.trim(), &choices).map(|chosen| choices[chosen].into())
    } else if is_of_type("boolean") {
        let choices = ["true", "false", "yes", "no", "on", "off"];
        choice(text.trim(), &choices).map(|chosen| (chosen % 2 == 0).into())
    } else if let [Some(least), Some(most)] = ["minimum", "maximum"].map(|it| schema[it].as_u64()) {
        number(text.trim(), least..=most).map(Value::from)
    } else {
        Ok(raw.clone())
    }
}

/// A value as text. A list has commas.
pub fn spelling(raw: &Value) -> String {
    match raw {
        Value::String(text) => text.clone(),
        Value::Array(items) => Vec::from_iter(items.iter().map(spelling)).join(","),
        other => other.to_string(),
    }
}

pub fn is_blank(raw: &Value) -> bool {
    raw.as_str().is_some_and(|text| text.trim().is_empty())
}

/// The parser has lost the spelling of a number or a boolean: `007` is 7.
pub fn quoted(raw: &Value) -> Parsed<&Value> {
    match raw {
        Value::Number(_) | Value::Bool(_) => Err(QUOTE_IT.into()),
        _ => Ok(raw),
    }
}

fn optional<T>(raw: &Value, parse: impl Fn(&str) -> Parsed<T>) -> Parsed<Option<T>> {
    (!raw.is_null())
        .then(|| parse(spelling(raw).trim()))
        .transpose()
}

fn list<T>(raw: &Value, parse: impl Fn(&str) -> Parsed<T>) -> Parsed<Vec<T>> {
    let (mut items, mut wrong) = (Vec::new(), Vec::new());
    for item in raw.as_array().into_iter().flatten() {
        match parse(&spelling(item)) {
            Ok(item) => items.push(item),
            Err(cause) => wrong.push(cause),
        }
    }
    wrong
        .is_empty()
        .then_some(items)
        .ok_or(wrong.join("; and "))
}

fn entries(raw: &Value) -> impl Iterator<Item = (&String, &Value)> {
    raw.as_object().into_iter().flatten()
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

fn choice(text: &str, choices: &[&str]) -> Parsed<usize> {
    let chosen = choices.iter().position(|it| it.eq_ignore_ascii_case(text));
    chosen.ok_or_else(|| format!("{text:?} is not one of {}", choices.join(", ")))
}

fn number(text: &str, range: RangeInclusive<u64>) -> Parsed<u64> {
    let number = text.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| {
        format!(
            "{text:?} is not a whole number from {} to {}",
            range.start(),
            range.end()
        )
    })
}

fn duration(text: &str, range: RangeInclusive<Duration>) -> Parsed<Duration> {
    let text = text.trim();
    // In lower case `1M` is a minute. No setting can be as long as a month.
    let duration = humantime::parse_duration(&text.to_lowercase()).map_err(|_| {
        format!("{text:?} is not a duration; give a unit, as in \"250ms\", \"30s\" or \"2m\"")
    })?;
    let [least, most] =
        [range.start(), range.end()].map(|&bound| humantime::format_duration(bound));
    range
        .contains(&duration)
        .then_some(duration)
        .ok_or(format!("{text:?} is not between {least} and {most}"))
}

fn size(text: &str, range: RangeInclusive<ByteSize>) -> Parsed<usize> {
    let size = text
        .parse::<ByteSize>()
        .ok()
        .filter(|size| range.contains(size));
    size.map(|size| size.as_u64() as usize).ok_or_else(|| {
        format!(
            "{text:?} is not a size from {} to {}, such as \"32MiB\"",
            range.start(),
            range.end()
        )
    })
}

fn plain(text: &str) -> Parsed<String> {
    match text.contains(char::is_control) {
        true => Err("holds a control character; remove it".into()),
        false => Ok(text.to_owned()),
    }
}

fn broker(text: &str) -> Parsed<String> {
    let is_address = !text.contains('@')
        && text
            .parse::<axum::http::uri::Authority>()
            .is_ok_and(|address| address.port_u16().is_some());
    match is_address {
        true => Ok(text.to_owned()),
        false if text.contains('@') => Err("holds credentials; set them under kafka.sasl".into()),
        false => Err(format!(
            "{text:?} is not host:port, such as \"kafka:9092\"; separate several with commas"
        )),
    }
}

/// A SASL extension, as RFC 7628 allows it.
fn extension(text: &str) -> Parsed<(String, String)> {
    let pair = text.split_once('=').filter(|(name, value)| {
        !matches!(*name, "" | "auth")
            && name.bytes().all(|byte| byte.is_ascii_alphabetic())
            && value.bytes().all(|byte| matches!(byte, b' '..=b'~'))
    });
    pair.map(|(name, value)| (name.into(), value.into()))
        .ok_or("takes name=value pairs in ASCII, such as \"logicalCluster=lkc-1\"".into())
}

fn address(text: &str) -> Parsed<Listen> {
    match text.split_once(':') {
        Some((scheme, path)) if scheme.eq_ignore_ascii_case("unix") && !path.is_empty() => {
            Ok(Listen::Unix(path.into()))
        }
        _ => text.to_lowercase().replace("localhost:", "127.0.0.1:").parse().map(Listen::Tcp).map_err(|_| {
            format!("{text:?} is neither an address and port, such as \"127.0.0.1:8480\", nor \"unix:PATH\"")
        }),
    }
}

/// The error never repeats the URL, which may hold a secret.
fn url(text: &str, schemes: &[&str]) -> Parsed<Uri> {
    let url = text.parse::<Uri>().ok();
    match url.filter(|url| url.scheme_str().is_some_and(|s| schemes.contains(&s))) {
        Some(url)
            if url
                .authority()
                .is_some_and(|host| host.as_str().contains('@')) =>
        {
            Err("holds credentials; put them in the keys beside it".into())
        }
        Some(url) if reqwest::Url::parse(text).is_ok() => Ok(url),
        _ => Err(format!(
            "is not a URL that begins with {}://",
            schemes.join(":// or ")
        )),
    }
}

fn status(text: &str) -> Parsed<StatusCode> {
    number(text, 300..=599).map(|code| StatusCode::from_u16(code as u16).expect("in range"))
}

/// A readable text file that is not empty. The error does not repeat the path, which a slip
/// between `password` and `password_file` makes a secret.
fn readable(text: &str) -> Parsed<PathBuf> {
    let path = PathBuf::from(text);
    secret::read(&path)
        .map(|_| path)
        .map_err(|error| format!("names a file that cannot be read: {error}"))
}

pub fn header(name: &str, raw: &Value) -> Parsed<(HeaderName, HeaderValue)> {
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
    let value = raw.as_str().ok_or(QUOTE_IT)?.trim().parse();
    let mut value: HeaderValue = value.map_err(|_| "holds a control character; remove it")?;
    value.set_sensitive(true);
    Ok((name, value))
}
