//! Calling others over HTTP.

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use reqwest::header::{HeaderMap, RETRY_AFTER};
use reqwest::{Certificate, ClientBuilder, redirect};

pub const RETRY_AFTER_MAX: Duration = Duration::from_secs(3600);

/// Follows no redirect, which could take credentials elsewhere. With `ca_file` it trusts those
/// authorities alone; `name` is what to call that file in an error.
pub fn client(
    name: &str,
    ca_file: Option<&Path>,
    timeout: Duration,
) -> anyhow::Result<ClientBuilder> {
    let client = reqwest::Client::builder()
        .user_agent(concat!("pillion/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .timeout(timeout);
    let Some(file) = ca_file else {
        return Ok(client);
    };
    let pem = std::fs::read(file).with_context(|| format!("cannot read {name}"))?;
    let authorities = Certificate::from_pem_bundle(&pem).unwrap_or_default();
    ensure!(!authorities.is_empty(), "{name} holds no PEM certificate");
    Ok(client.tls_certs_only(authorities))
}

/// How long a reply asks its caller to stay away.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until_date = || {
        httpdate::parse_http_date(text)
            .ok()?
            .duration_since(SystemTime::now())
            .ok()
    };
    let wait = text
        .parse()
        .ok()
        .map(Duration::from_secs)
        .or_else(until_date);
    wait.map(|wait| wait.min(RETRY_AFTER_MAX))
}
