//! Push delivery: workers that receive a batch, POST it to the app, and answer for it.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::http::{HeaderMap, HeaderValue, Method, Request, Uri, header};
use http_body_util::BodyExt;
use hyper::Response;
use hyper::body::Incoming;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::{Client, Error};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use secrecy::ExposeSecret;

use super::{DEFAULT_MAX_BYTES, Encoded, Lender, reason_from};
use crate::config::PushAck;
use crate::engine::{Answer, Batch, Decline, DeclineKind, Want};
use crate::plumbing::http;
use crate::plumbing::lock;
use crate::plumbing::secret::SecretFile;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const RECEIVE_WAIT: Duration = Duration::from_secs(3600);
/// The status is the answer, so a body that takes longer costs only its connection.
const REPLY_BODY_TIMEOUT: Duration = Duration::from_secs(1);
/// More than a reason holds, so that a secret which begins within it is seen whole.
const REPLY_BYTES_KEPT: usize = 16 << 10;
/// Hiding shorter words would garble ordinary text.
const SECRET_BYTES_MIN: usize = 6;
/// Below the 2 s after which the quickest common servers close an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1500);
/// With the longest retry delay, long enough for an app that has crashed to be tried again.
const WARY_FOR: Duration = Duration::from_secs(60);

pub struct Push {
    url: Uri,
    lender: Arc<Lender>,
    /// Follows no redirect and knows no proxy.
    pooled: Client<HttpConnector, Encoded>,
    fresh: Client<HttpConnector, Encoded>,
    /// A kept connection may break because the app closed it as idle, so that is never charged.
    /// Until then retries use fresh ones, where a break is the record's doing.
    wary_until: Mutex<Instant>,
    headers: HeaderMap,
    token: Option<SecretFile>,
}

impl Push {
    /// Starts the workers, if `push.url` is set.
    pub fn spawn(lender: &Arc<Lender>, workers: usize) -> std::io::Result<()> {
        let config = &lender.config;
        let Some(url) = config.push.url.clone() else {
            return Ok(());
        };
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        // Within the lease, so that an unreachable app is never taken for a slow record.
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT.min(config.delivery.lease / 2)));
        // hyper goes on writing a push that has timed out, which would keep its part of the budget.
        #[cfg(target_os = "linux")]
        connector.set_tcp_user_timeout(Some(config.delivery.lease));
        let mut client = Client::builder(TokioExecutor::new());
        client
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT);
        let mut headers = config.push.headers.clone();
        headers
            .entry(header::CONTENT_TYPE)
            .or_insert(HeaderValue::from_static("application/json"));
        let push = Arc::new(Self {
            url,
            lender: lender.clone(),
            pooled: client.build(connector.clone()),
            fresh: client.pool_max_idle_per_host(0).build(connector),
            wary_until: Instant::now().into(),
            headers,
            token: SecretFile::open_if_set(&config.push.token_file)?,
        });
        (0..workers).for_each(|_| _ = tokio::spawn(push.clone().work()));
        Ok(())
    }

    async fn work(self: Arc<Self>) {
        let config = &self.lender.config;
        let want = Want {
            min_records: 1,
            max_records: config.push.max_records,
            max_per_lane: config.delivery.max_per_lane,
            max_bytes: DEFAULT_MAX_BYTES,
            lease: config.delivery.lease,
            is_push: true,
        };
        while let Ok(batch) = self
            .lender
            .receive(want, Instant::now() + RECEIVE_WAIT)
            .await
        {
            if let Some(batch) = batch {
                self.deliver(batch).await;
            }
        }
    }

    async fn deliver(&self, batch: Batch) {
        let (Lender { hub, config, .. }, receipt) = (&*self.lender, batch.receipt);
        let is_retry = batch.records.iter().any(|lent| lent.attempt > 1);
        let is_fresh = is_retry && *lock(&self.wary_until) > Instant::now();
        let client = if is_fresh { &self.fresh } else { &self.pooled };
        // With no reply in time, the lease expires by itself, unless the app has extended it.
        let post = tokio::time::timeout(config.delivery.lease, client.request(self.request(batch)));
        let answer = match post.await {
            Err(_) => return hub.lease_ended(receipt).await,
            Ok(Err(error)) => self.answer_for_error(error, is_fresh),
            Ok(Ok(reply)) if reply.status().is_success() => {
                hub.with(|engine, now| engine.handle_push_taken(now, receipt));
                let is_ack = config.push.ack == PushAck::Response;
                if is_ack {
                    self.lender.answer(&[receipt], &Answer::Ack);
                }
                read_start(reply.into_body()).await;
                return if !is_ack {
                    hub.lease_ended(receipt).await
                };
            }
            Ok(Ok(reply)) => self.answer_for_refusal(reply).await,
        };
        self.lender.answer(&[receipt], &answer);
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
        let head = (self.lender.config.delivery.lease, None);
        let mut request = Request::new(self.lender.encode(Some(batch), head, None));
        (*request.method_mut(), *request.uri_mut()) = (Method::POST, self.url.clone());
        *request.headers_mut() = headers;
        request
    }

    fn answer_for_error(&self, error: Error, is_fresh: bool) -> Answer {
        let retry = &self.lender.config.retry;
        let longest = retry
            .delays
            .iter()
            .copied()
            .fold(retry.max_delay, Duration::max);
        *lock(&self.wary_until) = Instant::now() + longest + WARY_FOR;
        let (is_unreachable, error) = (error.is_connect(), anyhow::Error::new(error));
        let cause = error.root_cause();
        if is_unreachable {
            return Answer::Declined(Decline {
                kind: DeclineKind::Unreachable,
                retry_after: None,
                reason: format!("cannot connect: {cause}").into(),
            });
        }
        Answer::Nack {
            delay: (!is_fresh).then_some(Duration::ZERO),
            reason: Some(format!("the push failed: {cause}").into()),
            unavailable: !is_fresh,
        }
    }

    async fn answer_for_refusal(&self, reply: Response<Incoming>) -> Answer {
        let (status, retry_after) = (reply.status(), http::retry_after(reply.headers()));
        let said = read_start(reply.into_body()).await;
        let said = self.without_secrets(String::from_utf8_lossy(&said).into());
        let said = Vec::from_iter(said.split_whitespace()).join(" ");
        let colon = if said.is_empty() { "" } else { ": " };
        let reason = reason_from(&format!("the app answered {status}{colon}{said}"));
        let kind = match status.as_u16() {
            _ if self.lender.config.push.reject_statuses.contains(&status) => {
                return Answer::Reject {
                    reason: Some(reason),
                };
            }
            429 | 503 => DeclineKind::Busy,
            300..=399 | 401 | 403 | 404 | 502 => DeclineKind::Doubtful,
            _ => {
                return Answer::Nack {
                    delay: None,
                    reason: Some(reason),
                    unavailable: false,
                };
            }
        };
        Answer::Declined(Decline {
            kind,
            retry_after,
            reason,
        })
    }

    /// An app may repeat the token, header or URL that it refuses, and a reason is logged.
    fn without_secrets(&self, text: String) -> String {
        let token = self.token.as_ref().map(SecretFile::current);
        let headers = self.lender.config.push.headers.values();
        let secrets = (headers.filter_map(|value| value.to_str().ok()))
            .chain(token.as_ref().map(ExposeSecret::expose_secret))
            .chain(self.url.query());
        let words = secrets.flat_map(|secret| secret.split([' ', '&', '=']));
        (words.filter(|word| word.len() >= SECRET_BYTES_MIN))
            .fold(text, |text, word| text.replace(word, "(hidden)"))
    }
}

/// Reads on to the end, since only then is the connection kept.
async fn read_start(mut body: Incoming) -> Vec<u8> {
    let mut start = Vec::new();
    let to_the_end = async {
        while let Some(Ok(frame)) = body.frame().await {
            let data = frame.data_ref().map_or(&[][..], |data| data);
            start.extend_from_slice(&data[..data.len().min(REPLY_BYTES_KEPT - start.len())]);
        }
    };
    let _ = tokio::time::timeout(REPLY_BODY_TIMEOUT, to_the_end).await;
    start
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
