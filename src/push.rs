//! Push delivery: workers that receive a batch, POST it to the app, and answer for it.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use axum::http::{HeaderMap, HeaderValue, Method, Request, StatusCode, Uri, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use secrecy::ExposeSecret;

use crate::config::{Config, PushAck};
use crate::engine::{Answer, Batch, Decline, DeclineKind, Receipt, Want};
use crate::hub::Hub;
use crate::lender::{DEFAULT_MAX_BYTES, Encoded, Lender};
use crate::secret::TokenFile;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_AFTER_MAX: Duration = Duration::from_secs(3600);
/// The status is the answer, so a body that takes longer costs only its connection.
const REPLY_BODY_TIMEOUT: Duration = Duration::from_secs(1);
/// Below the 2 s after which the quickest common servers close an idle connection. A request sent
/// just as they do would look like a failure of its record.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1500);

pub struct Push {
    url: Uri,
    config: Arc<Config>,
    hub: Arc<Hub>,
    lender: Arc<Lender>,
    /// Follows no redirect and knows no proxy.
    client: Client<HttpConnector, Encoded>,
    headers: HeaderMap,
    token: Option<TokenFile>,
}

/// What came of a POST.
enum Outcome {
    Answered(StatusCode, Option<Duration>),
    /// The app never saw the request.
    Unreachable(String),
    /// It may have.
    Broken(String),
}

impl Push {
    /// Starts the workers, if `push.url` is set.
    pub fn spawn(config: Arc<Config>, hub: Arc<Hub>, lender: Arc<Lender>) -> std::io::Result<()> {
        let Some(url) = config.push.url.clone() else {
            return Ok(());
        };
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        // Within the lease, so that an unreachable app is never taken for a slow record.
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT.min(config.delivery.lease / 2)));
        let mut client = Client::builder(TokioExecutor::new());
        client
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT);
        let mut headers = config.push.headers.clone();
        headers
            .entry(header::CONTENT_TYPE)
            .or_insert(HeaderValue::from_static("application/json"));
        let token = config
            .push
            .token_file
            .as_deref()
            .map(TokenFile::open)
            .transpose()?;

        let client = client.build(connector);
        let push = Arc::new(Self {
            url,
            config,
            hub,
            lender,
            client,
            headers,
            token,
        });
        (0..push.config.push.concurrency).for_each(|_| _ = tokio::spawn(push.clone().work()));
        Ok(())
    }

    async fn work(self: Arc<Self>) {
        let want = Want {
            min_records: 1,
            max_records: self.config.push.max_records,
            max_per_lane: self.config.delivery.max_per_lane,
            max_bytes: DEFAULT_MAX_BYTES,
            lease: self.config.delivery.lease,
            is_push: true,
        };
        while let Ok(batch) = self
            .lender
            .receive(want, Instant::now() + RETRY_AFTER_MAX)
            .await
        {
            if let Some(batch) = batch {
                self.deliver(batch).await;
            }
        }
    }

    async fn deliver(&self, batch: Batch) {
        let (receipt, request) = (batch.receipt, self.request(batch));
        // With no reply in time, the lease expires by itself, unless the app has extended it.
        let post = tokio::time::timeout(self.config.delivery.lease, self.post(request));
        let Ok((outcome, body)) = post.await else {
            return self.hub.lease_ended(receipt).await;
        };
        let answer = self.answer_for(receipt, outcome);
        if let Some(answer) = &answer {
            self.hub.answer(&[receipt], answer);
        }
        // A connection is kept only if its reply is read to the end.
        if let Some(mut body) = body {
            let to_the_end = async { while let Some(Ok(_)) = body.frame().await {} };
            let _ = tokio::time::timeout(REPLY_BODY_TIMEOUT, to_the_end).await;
        }
        if answer.is_none() {
            self.hub.lease_ended(receipt).await;
        }
    }

    fn request(&self, batch: Batch) -> Request<Encoded> {
        let mut headers = self.headers.clone();
        let bearer = self
            .token
            .as_ref()
            .map(|token| format!("Bearer {}", token.current().expose_secret()));
        if let Some(Ok(bearer)) = bearer.map(HeaderValue::try_from) {
            headers.insert(header::AUTHORIZATION, bearer);
        }
        if let [only] = &batch.records[..]
            && let Some(header) = only
                .record
                .parts()
                .headers
                .filter(|h| h.name == b"traceparent")
                .last()
            && let Some(Ok(value)) = header
                .value
                .filter(|v| is_traceparent(v))
                .map(HeaderValue::from_bytes)
        {
            headers.insert("traceparent", value);
        }
        let mut request = Request::new(self.lender.encode(
            Some(batch),
            self.config.delivery.lease,
            None,
        ));
        (*request.method_mut(), *request.uri_mut()) = (Method::POST, self.url.clone());
        *request.headers_mut() = headers;
        request
    }

    async fn post(&self, request: Request<Encoded>) -> (Outcome, Option<Incoming>) {
        match self.client.request(request).await {
            Ok(response) => {
                let (head, body) = response.into_parts();
                let wait = head.headers.get(header::RETRY_AFTER).and_then(retry_after);
                (Outcome::Answered(head.status, wait), Some(body))
            }
            Err(error) => {
                let outcome = if error.is_connect() {
                    Outcome::Unreachable
                } else {
                    Outcome::Broken
                };
                (
                    outcome(anyhow::Error::new(error).root_cause().to_string()),
                    None,
                )
            }
        }
    }

    /// `None` if the app will answer through the API.
    fn answer_for(&self, receipt: Receipt, outcome: Outcome) -> Option<Answer> {
        let decline = |kind, retry_after, reason: String| {
            Answer::Declined(Decline {
                kind,
                retry_after,
                reason: reason.into(),
            })
        };
        let nack = |reason: String| Answer::Nack {
            delay: None,
            reason: Some(reason.into()),
            unavailable: false,
        };
        let (status, retry_after) = match outcome {
            Outcome::Answered(status, _) if status.is_success() => {
                self.hub
                    .with(|engine, now| engine.handle_push_taken(now, receipt));
                return (self.config.push.ack == PushAck::Response).then_some(Answer::Ack);
            }
            Outcome::Answered(status, retry_after) => (status, retry_after),
            Outcome::Unreachable(cause) => {
                let reason = format!("cannot connect: {cause}");
                return Some(decline(DeclineKind::Unreachable, None, reason));
            }
            Outcome::Broken(cause) => return Some(nack(format!("the push failed: {cause}"))),
        };
        let reason = format!("the app answered {status}");
        Some(match status.as_u16() {
            _ if self.config.push.reject_statuses.contains(&status) => Answer::Reject {
                reason: Some(reason.into()),
            },
            429 | 503 => decline(DeclineKind::Busy, retry_after, reason),
            300..=399 | 401 | 403 | 404 | 502 => {
                decline(DeclineKind::Doubtful, retry_after, reason)
            }
            _ => nack(reason),
        })
    }
}

fn retry_after(value: &HeaderValue) -> Option<Duration> {
    let text = value.to_str().ok()?.trim();
    let date = || {
        httpdate::parse_http_date(text)
            .ok()?
            .duration_since(SystemTime::now())
            .ok()
    };
    text.parse()
        .ok()
        .map(Duration::from_secs)
        .or_else(date)
        .map(|wait| wait.min(RETRY_AFTER_MAX))
}

/// W3C Trace Context: version, trace id, parent id and flags in lower-case hex, the ids not zero.
fn is_traceparent(value: &[u8]) -> bool {
    let fields: Vec<&[u8]> = value.splitn(5, |&byte| byte == b'-').collect();
    let is_hex = |field: &&[u8]| {
        field
            .iter()
            .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    };
    fields.iter().map(|field| field.len()).eq([2, 32, 16, 2])
        && fields.iter().all(is_hex)
        && fields[0] != b"ff"
        && fields[1..3]
            .iter()
            .all(|id| id.iter().any(|&digit| digit != b'0'))
}
