//! The two calls of the registry's REST API that a consumer needs.

use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use foldhash::HashSet;
use reqwest::header::ACCEPT;
use reqwest::{Certificate, StatusCode, Url, redirect};
use secrecy::ExposeSecret;
use serde::Deserialize;

use super::{Decoder, Reference, SchemaType};
use crate::config::SchemaRegistry;
use crate::secret;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// For one reply, and for a schema together with all that it refers to.
const SCHEMA_BYTES_MAX: usize = 4 << 20;
const REFERENCES_MAX: usize = 256;
/// The registry's own codes for an unknown subject, version and schema. Any other 404 comes from
/// a wrong URL or a proxy, and says nothing about the record.
const NOT_FOUND_CODES: [u32; 3] = [40401, 40402, 40403];

/// The registry cannot say what a schema is just now. The text holds no URL and no credential.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct Outage(String);

impl Outage {
    pub(super) fn caused_by(mut error: &dyn Error) -> Self {
        while let Some(source) = error.source() {
            error = source;
        }
        Self(format!(
            "the request to the schema registry failed: {error}"
        ))
    }

    fn answered(status: StatusCode) -> Self {
        let remedy = match status.as_u16() {
            401 | 403 => "; check schema_registry.username and password_file",
            200..=404 => ", but not as a registry does; check schema_registry.url",
            _ => "",
        };
        Self(format!("the schema registry answered {status}{remedy}"))
    }
}

pub enum FetchError {
    Outage(Outage),
    /// The registry has answered, and the answer decodes no record.
    Unusable(String),
}

impl From<reqwest::Error> for FetchError {
    fn from(error: reqwest::Error) -> Self {
        Self::Outage(Outage::caused_by(&error.without_url()))
    }
}

pub struct Client {
    http: reqwest::Client,
    /// Its scheme is http or https, so it has a path to extend.
    url: Url,
    username: Option<String>,
    password_file: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Registered {
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Link>>,
}

#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
struct Link {
    name: String,
    subject: String,
    version: i32,
}

#[derive(Deserialize)]
struct Refusal {
    error_code: u32,
}

impl Client {
    pub fn new(config: &SchemaRegistry) -> anyhow::Result<Self> {
        let url = config
            .url
            .as_deref()
            .and_then(|url| Url::parse(url).ok())
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .context("the `schema` format needs schema_registry.url, an http:// or https:// URL")?;
        ensure!(
            config.username.is_some() || config.password_file.is_none(),
            "schema_registry.password_file needs schema_registry.username"
        );
        let mut http = reqwest::Client::builder()
            .user_agent(concat!("pillion/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .timeout(REQUEST_TIMEOUT);
        if let Some(path) = &config.ca_file {
            let pem = std::fs::read(path)
                .with_context(|| format!("cannot read schema_registry.ca_file {path:?}"))?;
            let authorities = Certificate::from_pem_bundle(&pem).unwrap_or_default();
            ensure!(
                !authorities.is_empty(),
                "schema_registry.ca_file {path:?} is not a file of PEM certificates"
            );
            http = http.tls_certs_only(authorities);
        }
        Ok(Self {
            http: http.build()?,
            url,
            username: config.username.clone(),
            password_file: config.password_file.clone(),
        })
    }

    /// Fetches and compiles a schema with all that it refers to.
    pub async fn decoder(&self, id: u32) -> Result<Decoder, FetchError> {
        let root = self
            .get(self.endpoint(&["schemas", "ids", &id.to_string()]))
            .await?;
        let schema_type = match root.schema_type.as_deref() {
            None | Some("AVRO") => SchemaType::Avro,
            Some("PROTOBUF") => SchemaType::Protobuf,
            Some("JSON") => SchemaType::Json,
            Some(other) => return Err(unusable(format!("unknown schema type {other}"))),
        };
        let references = match schema_type {
            // JSON describes itself.
            SchemaType::Json => Vec::new(),
            _ => self.references(&root).await?,
        };
        tokio::task::spawn_blocking(move || Decoder::new(schema_type, &root.schema, &references))
            .await
            .map_err(unusable)?
            .map_err(|error| unusable(format!("{error:#}")))
    }

    /// Nearest first, each once, so a cycle ends by itself.
    async fn references(&self, root: &Registered) -> Result<Vec<Reference>, FetchError> {
        let mut links = root.references.clone().unwrap_or_default();
        let mut seen = HashSet::default();
        let mut references = Vec::new();
        let mut bytes = root.schema.len();
        while !links.is_empty() {
            for link in std::mem::take(&mut links) {
                if !seen.insert(link.clone()) {
                    continue;
                }
                if seen.len() > REFERENCES_MAX {
                    return Err(unusable(format!("over {REFERENCES_MAX} references")));
                }
                let registered = self.version(&link).await?;
                bytes += registered.schema.len();
                check_size(bytes)?;
                links.extend(registered.references.into_iter().flatten());
                references.push(Reference {
                    name: link.name,
                    text: registered.schema,
                });
            }
        }
        Ok(references)
    }

    async fn version(&self, link: &Link) -> Result<Registered, FetchError> {
        let subject = link.subject.as_str();
        // No escape keeps these from being read as steps through the path.
        if matches!(subject, "" | "." | "..") {
            return Err(unusable(format!("a reference to the subject {subject:?}")));
        }
        let mut url = self.endpoint(&["subjects", subject, "versions", &link.version.to_string()]);
        // Records outlive the soft deletion of their schema.
        url.query_pairs_mut().append_pair("deleted", "true");
        self.get(url).await
    }

    fn endpoint(&self, segments: &[&str]) -> Url {
        let mut url = self.url.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        url
    }

    async fn get(&self, url: Url) -> Result<Registered, FetchError> {
        let mut request = self.http.get(url).header(
            ACCEPT,
            "application/vnd.schemaregistry.v1+json, application/json",
        );
        if let Some(username) = &self.username {
            let password = self.password_file.as_deref().map(secret::read).transpose();
            let password = password.map_err(|error| {
                let cause = format!("cannot read schema_registry.password_file: {error}");
                FetchError::Outage(Outage(cause))
            })?;
            request = request.basic_auth(username, password.as_ref().map(|p| p.expose_secret()));
        }
        let mut response = request.send().await?;
        let status = response.status();
        let outage = || FetchError::Outage(Outage::answered(status));
        if !matches!(status, StatusCode::OK | StatusCode::NOT_FOUND) {
            return Err(outage());
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            body.extend_from_slice(&chunk);
            check_size(body.len())?;
        }
        if status == StatusCode::OK {
            return serde_json::from_slice(&body).map_err(|_| outage());
        }
        match serde_json::from_slice(&body) {
            Ok(Refusal { error_code }) if NOT_FOUND_CODES.contains(&error_code) => {
                Err(unusable("the registry does not know it, or a reference"))
            }
            _ => Err(outage()),
        }
    }
}

fn check_size(bytes: usize) -> Result<(), FetchError> {
    if bytes > SCHEMA_BYTES_MAX {
        return Err(unusable(format!("over {SCHEMA_BYTES_MAX} bytes of schema")));
    }
    Ok(())
}

fn unusable(cause: impl ToString) -> FetchError {
    FetchError::Unusable(cause.to_string())
}
