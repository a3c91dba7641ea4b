//! Parsers for single values. An error says what a right value looks like.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use axum::http::{StatusCode, Uri};
use bytesize::ByteSize;

use super::Listen;
use crate::secret;

pub type Parsed<T> = Result<T, String>;

pub fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Parsed<T> {
    let chosen = choices
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(text));
    chosen.map(|&(_, value)| value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        format!("{text:?} is not one of {}", names.join(", "))
    })
}

pub fn number(text: &str, range: RangeInclusive<u64>) -> Parsed<u64> {
    let number = text.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| {
        format!(
            "{text:?} is not a whole number from {} to {}",
            range.start(),
            range.end()
        )
    })
}

pub fn duration(text: &str, range: RangeInclusive<Duration>) -> Parsed<Duration> {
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

pub fn size(text: &str, range: RangeInclusive<ByteSize>) -> Parsed<usize> {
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

pub fn text(text: &str) -> Parsed<String> {
    match text.contains(char::is_control) {
        true => Err("holds a control character; remove it".into()),
        false => Ok(text.to_owned()),
    }
}

pub fn broker(text: &str) -> Parsed<String> {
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
pub fn extension(text: &str) -> Parsed<(String, String)> {
    let pair = text.split_once('=').filter(|(name, value)| {
        !matches!(*name, "" | "auth")
            && name.bytes().all(|byte| byte.is_ascii_alphabetic())
            && value.bytes().all(|byte| matches!(byte, b' '..=b'~'))
    });
    pair.map(|(name, value)| (name.into(), value.into()))
        .ok_or("takes name=value pairs in ASCII, such as \"logicalCluster=lkc-1\"".into())
}

pub fn listen(text: &str) -> Parsed<Listen> {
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
pub fn url(text: &str, schemes: &[&str]) -> Parsed<Uri> {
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

pub fn web_url(text: &str) -> Parsed<String> {
    url(text, &["https", "http"]).map(|_| text.to_owned())
}

pub fn status(text: &str) -> Parsed<StatusCode> {
    number(text, 300..=599).map(|code| StatusCode::from_u16(code as u16).expect("in range"))
}

/// A readable text file that is not empty. The error does not repeat the path, which a slip
/// between `password` and `password_file` makes a secret.
pub fn file(text: &str) -> Parsed<PathBuf> {
    let path = PathBuf::from(text);
    secret::read(&path)
        .map(|_| path)
        .map_err(|error| format!("names a file that cannot be read: {error}"))
}
