//! The operator's calls as subcommands, for hooks and `kubectl exec` in an image with no shell.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, bail};
use clap::{Args, Subcommand};
use reqwest::blocking::RequestBuilder;
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{print, printable};
use crate::config::{Api, Listen};
use crate::plumbing::secret;

/// A frozen sidecar still accepts connections.
const LOOK_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Subcommand)]
pub enum Call {
    /// Stop lending. Membership is kept, and a restart clears it.
    Pause(Scope),
    /// Lend again. With no topic, also rejoin the group after a leave.
    Resume(Scope),
    /// Replay or pass over records, on the partitions that this member owns.
    Seek {
        #[arg(long)]
        topic: String,
        /// Without it, every owned partition of the topic.
        #[arg(long)]
        partition: Option<u32>,
        /// An offset, `earliest`, `latest`, or a time such as 2027-01-02T09:00:00Z.
        #[arg(long)]
        to: String,
    },
    /// Settle one record without the app, or pass over a batch that cannot be read.
    ///
    /// A record goes through the dead-letter topic if there is one. A batch's records are lost.
    Skip {
        #[arg(long)]
        topic: String,
        #[arg(long)]
        partition: u32,
        #[arg(long)]
        offset: u64,
        /// Skip it even if the dead-letter write fails.
        #[arg(long)]
        discard: bool,
    },
    /// Drain, commit and leave the group, until resumed or restarted.
    Leave,
}

#[derive(Args)]
pub struct Scope {
    /// Without it, everything, later assignments too.
    #[arg(long)]
    topic: Option<String>,
    #[arg(long, requires = "topic")]
    partition: Option<u32>,
}

/// The sidecar found fault with the arguments.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadUsage(String);

impl Call {
    pub fn run(self, client: &Client) -> anyhow::Result<()> {
        let scope = |scope: Scope| json!({"topic": scope.topic, "partition": scope.partition});
        let (name, body) = match self {
            Self::Pause(paused) => ("pause", scope(paused)),
            Self::Resume(resumed) => ("resume", scope(resumed)),
            Self::Seek {
                topic,
                partition,
                to,
            } => {
                let to = to
                    .parse::<u64>()
                    .map_or_else(|_| json!(to), |offset| json!(offset));
                (
                    "seek",
                    json!({"topic": topic, "partition": partition, "to": to}),
                )
            }
            Self::Skip {
                topic,
                partition,
                offset,
                discard,
            } => (
                "skip",
                json!({"topic": topic, "partition": partition, "offset": offset, "discard": discard}),
            ),
            Self::Leave => ("leave", json!({})),
        };
        let reply: Value = client.send(
            client
                .http
                .post(format!("{}/v1/{name}", client.base))
                .json(&body),
        )?;
        Ok(print(&format!("{reply:#}\n"))?)
    }
}

/// Calls the sidecar that has the same config as this process.
pub struct Client {
    http: reqwest::blocking::Client,
    base: String,
    listen: Listen,
    token: Option<SecretString>,
}

impl Client {
    pub fn new(api: &Api) -> anyhow::Result<Self> {
        // A leave lasts as long as the drain. The sidecar bounds every call.
        let http = reqwest::blocking::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .timeout(None);
        let (http, base) = match api.listen.clone() {
            Listen::Unix(path) => (http.unix_socket(path), "http://localhost".into()),
            Listen::Tcp(mut address) => {
                if address.ip().is_unspecified() {
                    address.set_ip(Ipv4Addr::LOCALHOST.into());
                }
                (http, format!("http://{address}"))
            }
        };
        let token = api.token_file.as_deref().map(secret::read).transpose()?;
        Ok(Self {
            http: http.build()?,
            base,
            listen: api.listen.clone(),
            token,
        })
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        let request = self.http.get(format!("{}{path}", self.base));
        self.send(request.timeout(LOOK_TIMEOUT))
    }

    fn send<T: DeserializeOwned>(&self, mut request: RequestBuilder) -> anyhow::Result<T> {
        if let Some(token) = &self.token {
            request = request.bearer_auth(token.expose_secret());
        }
        let listen = &self.listen;
        let reply = request.send().map_err(|error| {
            let cause = anyhow::Error::new(error).root_cause().to_string();
            anyhow::anyhow!("no sidecar answers at {listen} ({cause}); start it with `pillion run`, or give this command its config or environment")
        })?;
        let status = reply.status();
        let not_ours = || {
            format!("{listen} answered {status}, but not as Pillion's API does; check api.listen")
        };
        if status.is_success() {
            return reply.json().with_context(not_ours);
        }
        let body: Value = reply.json().with_context(not_ours)?;
        let message = printable(body["error"]["message"].as_str().with_context(not_ours)?);
        if status == reqwest::StatusCode::UNAUTHORIZED {
            bail!("the sidecar wants its token; give this command the same api.token_file");
        }
        if status == reqwest::StatusCode::BAD_REQUEST {
            bail!(BadUsage(message));
        }
        bail!(message)
    }
}
