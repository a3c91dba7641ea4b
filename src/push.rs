//! Push delivery: workers that receive a batch, POST it to the app, and answer for it.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use axum::http::{HeaderMap, HeaderValue, Method, Request, StatusCode, Uri, header};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use secrecy::ExposeSecret;

use crate::config::{Config, PushAck};
use crate::engine::{Answer, Batch, Want};
use crate::hub::{Hub, lock};
use crate::lender::{DEFAULT_MAX_BYTES, Lender};
use crate::secret::TokenFile;

const BACKOFF_MIN: Duration = Duration::from_millis(100);
const BACKOFF_MAX: Duration = Duration::from_secs(5);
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
    client: Client<HttpConnector, Full<Bytes>>,
    headers: HeaderMap,
    token: Option<TokenFile>,
    /// While the app is unavailable: the current back-off, and when it ends.
    outage: Mutex<Option<(Duration, Instant)>>,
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
        connector.set_connect_timeout(Some(BACKOFF_MAX.min(config.delivery.lease / 2)));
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

        let (client, outage) = (client.build(connector), Mutex::new(None));
        let push = Arc::new(Self {
            url,
            config,
            hub,
            lender,
            client,
            headers,
            token,
            outage,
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
        };
        while let Ok(batch) = self
            .lender
            .receive(want, Instant::now() + RETRY_AFTER_MAX)
            .await
        {
            match (batch, self.backoff_end()) {
                // This worker was already waiting when the back-off began.
                (Some(batch), Some(_)) => self.hub.with(|engine, _| engine.recall(batch.receipt)),
                (Some(batch), None) => self.deliver(batch).await,
                (None, _) => {}
            }
            while let Some(end) = self.backoff_end() {
                tokio::time::sleep_until(end.into()).await;
            }
        }
    }

    async fn deliver(&self, batch: Batch) {
        let (receipt, request) = (batch.receipt, self.request(&batch));
        drop(batch);
        // With no reply in time, the lease expires by itself, unless the app has extended it.
        let post = tokio::time::timeout(self.config.delivery.lease, self.post(request));
        let Ok((outcome, body)) = post.await else {
            return self.hub.lease_ended(receipt).await;
        };
        let answer = self.answer_for(outcome);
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

    fn request(&self, batch: &Batch) -> Request<Full<Bytes>> {
        let body = self
            .lender
            .encode(Some(batch), self.config.delivery.lease, None);
        let mut request = Request::new(Full::new(body.into()));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.url.clone();
        let headers = request.headers_mut();
        headers.clone_from(&self.headers);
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
        request
    }

    async fn post(&self, request: Request<Full<Bytes>>) -> (Outcome, Option<Incoming>) {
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
    fn answer_for(&self, outcome: Outcome) -> Option<Answer> {
        let (status, retry_after) = match outcome {
            Outcome::Answered(status, retry_after) => (status, retry_after),
            Outcome::Unreachable(cause) => {
                return Some(self.back_off(format!("cannot connect: {cause}"), None));
            }
            Outcome::Broken(cause) => {
                let reason = Some(format!("the push failed: {cause}").into());
                return Some(Answer::Nack {
                    delay: None,
                    reason,
                    unavailable: false,
                });
            }
        };
        let reason = || format!("the app answered {status}");
        let rejects = self.config.push.reject_statuses.contains(&status);
        if !rejects
            && matches!(
                status.as_u16(),
                300..=399 | 401 | 403 | 404 | 429 | 502 | 503
            )
        {
            return Some(self.back_off(reason(), retry_after));
        }
        if lock(&self.outage)
            .take_if(|(_, end)| *end <= Instant::now())
            .is_some()
        {
            tracing::info!("the app takes pushes again");
        }
        if status.is_success() {
            (self.config.push.ack == PushAck::Response).then_some(Answer::Ack)
        } else if rejects {
            Some(Answer::Reject {
                reason: Some(reason().into()),
            })
        } else {
            Some(Answer::Nack {
                delay: None,
                reason: Some(reason().into()),
                unavailable: false,
            })
        }
    }

    /// Makes every worker wait. The records come back as that wait ends, at no cost to them.
    fn back_off(&self, reason: String, retry_after: Option<Duration>) -> Answer {
        let now = Instant::now();
        let mut outage = lock(&self.outage);
        let (backoff, end) = match *outage {
            // Pushes that were in flight together fail together, and count once.
            Some((backoff, end)) if end > now => (backoff, end),
            Some((backoff, _)) => (
                BACKOFF_MAX.min(backoff * 2),
                now + BACKOFF_MAX.min(backoff * 2),
            ),
            None => {
                tracing::warn!(reason, "the app does not take pushes; backing off");
                (BACKOFF_MIN, now + BACKOFF_MIN)
            }
        };
        let end = end.max(now + retry_after.unwrap_or_default());
        *outage = Some((backoff, end));
        Answer::Nack {
            delay: Some(end - now),
            reason: Some(reason.into()),
            unavailable: true,
        }
    }

    fn backoff_end(&self) -> Option<Instant> {
        lock(&self.outage)
            .map(|(_, end)| end)
            .filter(|&end| end > Instant::now())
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
