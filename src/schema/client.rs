//! The calls of the registry's REST API that Pillion needs. None changes anything.

use std::error::Error;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use foldhash::HashSet;
use reqwest::header::ACCEPT;
use reqwest::{StatusCode, Url};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::encoder::Encoder;
use super::{Decoder, Reference, SchemaType};
use crate::config::SchemaRegistry;
use crate::plumbing::secret::SecretFile;
use crate::plumbing::{http, lock};
use crate::record::{SchemaKey, SchemaName};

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
pub struct Outage(String, Option<u16>);

impl Outage {
    pub(super) fn caused_by(mut error: &dyn Error) -> Self {
        while let Some(source) = error.source() {
            error = source;
        }
        Self(
            format!("the request to the schema registry failed: {error}"),
            None,
        )
    }

    fn answered(status: StatusCode) -> Self {
        let remedy = match status.as_u16() {
            401 => "; check schema_registry.username and password_file",
            403 => "; let schema_registry.username read the schema and the topic's subject",
            200..=404 => ", but not as a registry does; check schema_registry.url",
            _ => "",
        };
        Self(
            format!("the schema registry answered {status}{remedy}"),
            Some(status.as_u16()),
        )
    }
}

pub enum FetchError {
    Outage(Outage),
    /// The registry has answered, and the answer is of no use.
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
    password: Option<SecretFile>,
    /// It has asked to be left alone until then. That holds for every schema.
    refusal: Mutex<Option<(Instant, Outage)>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Registered {
    /// Given for a subject's version.
    id: Option<u32>,
    schema: String,
    schema_type: Option<String>,
    /// With its context, if that is not the default. Older registries leave it out.
    subject: Option<String>,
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

impl Registered {
    fn schema_type(&self) -> Result<SchemaType, FetchError> {
        match self.schema_type.as_deref() {
            None | Some("AVRO") => Ok(SchemaType::Avro),
            Some("PROTOBUF") => Ok(SchemaType::Protobuf),
            Some("JSON") => Ok(SchemaType::Json),
            Some(other) => Err(unusable(format!("unknown schema type {other}"))),
        }
    }

    /// A reference that names no context is in that of the schema which has it.
    fn links(&self) -> impl Iterator<Item = Link> {
        let subject = self.subject.as_deref().and_then(|it| it.strip_prefix(":."));
        let context = subject.and_then(|it| Some(it.split_once(':')?.0));
        self.references
            .iter()
            .flatten()
            .cloned()
            .map(move |mut link| {
                if let Some(context) = context.filter(|_| !link.subject.starts_with(":.")) {
                    link.subject = format!(":.{context}:{}", link.subject);
                }
                link
            })
    }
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
        let ca_file = config.ca_file.as_deref();
        Ok(Self {
            http: http::client("schema_registry.ca_file", ca_file, REQUEST_TIMEOUT)?.build()?,
            url,
            username: config.username.clone(),
            password: SecretFile::open_if_set(&config.password_file)
                .context("cannot read schema_registry.password_file")?,
            refusal: Mutex::default(),
        })
    }

    /// Fetches and compiles a schema with all that it refers to.
    pub async fn decoder(&self, key: &SchemaKey) -> Result<Decoder, FetchError> {
        let root = self
            .named(key)
            .await?
            .ok_or_else(|| unusable("the registry does not know it"))?;
        let schema_type = root.schema_type()?;
        let references = match schema_type {
            // JSON describes itself.
            SchemaType::Json => Vec::new(),
            _ => self.references(&root).await?,
        };
        compile(move || Decoder::new(schema_type, &root.schema, &references)).await
    }

    /// The subject's latest schema. `known` is kept if it still is that.
    pub async fn encoder(
        &self,
        subject: &str,
        known: Option<&Arc<Encoder>>,
    ) -> Result<Arc<Encoder>, FetchError> {
        let root: Option<Registered> = self.get(self.version_url(subject, "latest")?).await?;
        let root = root.ok_or_else(|| {
            unusable("the registry does not know it; register a schema, or name another subject")
        })?;
        let id = root
            .id
            .ok_or_else(|| unusable("the registry gives no id"))?;
        if let Some(known) = known.filter(|it| it.id == id) {
            return Ok(known.clone());
        }
        let (schema_type, references) = (root.schema_type()?, self.references(&root).await?);
        compile(move || Encoder::new(id, schema_type, &root.schema, &references).map(Arc::new))
            .await
    }

    async fn named(&self, key: &SchemaKey) -> Result<Option<Registered>, FetchError> {
        let name = key.name.to_string();
        if let SchemaName::Guid(_) = key.name {
            return self.get(self.endpoint(&["schemas", "guids", &name])).await;
        }
        let by_id = self.endpoint(&["schemas", "ids", &name]);
        let (mut by_subject, subject) =
            (by_id.clone(), format!("{}-{}", key.topic, key.field.name()));
        by_subject
            .query_pairs_mut()
            .append_pair("subject", &subject);
        match self.get::<Registered>(by_subject).await? {
            // Subjects may be named after the record's type, and a dead letter has another topic.
            None => self.get(by_id).await,
            Some(mut found) if found.subject.is_none() && found.links().next().is_some() => {
                let mut url = self.endpoint(&["schemas", "ids", &name, "subjects"]);
                url.query_pairs_mut().append_pair("subject", &subject);
                found.subject = match self.get::<Vec<String>>(url).await {
                    // A registry that lacks the call has no contexts.
                    Err(FetchError::Outage(Outage(_, Some(200 | 404 | 405)))) => None,
                    subjects => subjects?.and_then(|it| it.into_iter().next()),
                };
                Ok(Some(found))
            }
            found => Ok(found),
        }
    }

    /// Nearest first, each once, so a cycle ends by itself.
    async fn references(&self, root: &Registered) -> Result<Vec<Reference>, FetchError> {
        let mut links = Vec::from_iter(root.links());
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
                let mut registered = self.version(&link).await?;
                registered.subject.get_or_insert(link.subject);
                bytes += registered.schema.len();
                check_size(bytes)?;
                links.extend(registered.links());
                references.push(Reference {
                    name: link.name,
                    text: registered.schema,
                });
            }
        }
        Ok(references)
    }

    async fn version(&self, link: &Link) -> Result<Registered, FetchError> {
        let mut url = self.version_url(&link.subject, &link.version.to_string())?;
        // Records outlive the soft deletion of their schema.
        url.query_pairs_mut().append_pair("deleted", "true");
        let found = self.get(url).await?;
        found.ok_or_else(|| unusable("the registry does not know a reference"))
    }

    fn version_url(&self, subject: &str, version: &str) -> Result<Url, FetchError> {
        match subject {
            // No escape keeps these from being read as steps through the path.
            "" | "." | ".." => Err(unusable(format!("{subject:?} cannot be a subject"))),
            _ => Ok(self.endpoint(&["subjects", subject, "versions", version])),
        }
    }

    fn endpoint(&self, segments: &[&str]) -> Url {
        let mut url = self.url.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        url
    }

    /// `None` if the registry does not know it.
    async fn get<T: DeserializeOwned>(&self, url: Url) -> Result<Option<T>, FetchError> {
        let refusal = || lock(&self.refusal);
        if let Some((_, outage)) = refusal()
            .clone()
            .filter(|(until, _)| *until > Instant::now())
        {
            return Err(FetchError::Outage(outage));
        }
        let mut request = self.http.get(url).header(
            ACCEPT,
            "application/vnd.schemaregistry.v1+json, application/json",
        );
        if let Some(username) = &self.username {
            let password = self.password.as_ref().map(SecretFile::current);
            request = request.basic_auth(username, password.as_ref().map(|p| p.expose_secret()));
        }
        let mut response = request.send().await?;
        let status = response.status();
        let outage = || FetchError::Outage(Outage::answered(status));
        if !matches!(status, StatusCode::OK | StatusCode::NOT_FOUND) {
            if let Some(wait) = http::retry_after(response.headers()) {
                *refusal() = Some((Instant::now() + wait, Outage::answered(status)));
            }
            return Err(outage());
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            body.extend_from_slice(&chunk);
            check_size(body.len())?;
        }
        if status == StatusCode::OK {
            return serde_json::from_slice(&body)
                .map(Some)
                .map_err(|_| outage());
        }
        match serde_json::from_slice(&body) {
            Ok(Refusal { error_code }) if NOT_FOUND_CODES.contains(&error_code) => Ok(None),
            _ => Err(outage()),
        }
    }
}

async fn compile<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> Result<T, FetchError> {
    let compiled = tokio::task::spawn_blocking(work).await.map_err(unusable)?;
    compiled.map_err(|error| unusable(format!("{error:#}")))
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
