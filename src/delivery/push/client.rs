//! The connections to one route's app, and what it means when one fails.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use hyper::body::Incoming;
use hyper::{Request, Response};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};

use crate::config::Route;
use crate::delivery::Encoded;
use crate::engine::{Answer, Decline, DeclineKind};
use crate::plumbing::lock;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Below the 2 s after which the quickest common servers close an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1500);
/// With the longest retry delay, long enough for an app that has crashed to be tried again.
const WARY_FOR: Duration = Duration::from_secs(60);

/// Follows no redirect and knows no proxy.
pub struct Client {
    pooled: legacy::Client<HttpConnector, Encoded>,
    fresh: legacy::Client<HttpConnector, Encoded>,
    /// A kept connection may break because the app closed it as idle, so that is never charged.
    /// Until then retries use fresh ones, where a break is the record's doing.
    wary_until: Mutex<Instant>,
    wary_for: Duration,
}

impl Client {
    pub fn new(
        Route {
            delivery, retry, ..
        }: &Route,
    ) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        // Within the lease, so that an unreachable app is never taken for a slow record.
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT.min(delivery.lease / 2)));
        // hyper goes on writing a push that has timed out, which would keep its part of the budget.
        #[cfg(target_os = "linux")]
        connector.set_tcp_user_timeout(Some(delivery.lease));
        let mut client = legacy::Client::builder(TokioExecutor::new());
        client
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT);
        Self {
            pooled: client.build(connector.clone()),
            fresh: client.pool_max_idle_per_host(0).build(connector),
            wary_until: Instant::now().into(),
            wary_for: retry
                .delays
                .iter()
                .copied()
                .fold(retry.max_delay, Duration::max)
                + WARY_FOR,
        }
    }

    /// The error is the answer for a push that got no reply.
    pub async fn post(
        &self,
        request: Request<Encoded>,
        is_retry: bool,
    ) -> Result<Response<Incoming>, Answer> {
        let is_fresh = is_retry && *lock(&self.wary_until) > Instant::now();
        let client = if is_fresh { &self.fresh } else { &self.pooled };
        client.request(request).await.map_err(|error| {
            *lock(&self.wary_until) = Instant::now() + self.wary_for;
            let (is_unreachable, error) = (error.is_connect(), anyhow::Error::new(error));
            let cause = error.root_cause();
            match is_unreachable {
                true => Answer::Declined(Decline {
                    kind: DeclineKind::Unreachable,
                    retry_after: None,
                    reason: format!("cannot connect: {cause}").into(),
                }),
                false => Answer::Nack {
                    delay: (!is_fresh).then_some(Duration::ZERO),
                    reason: Some(format!("the push failed: {cause}").into()),
                    unavailable: !is_fresh,
                },
            }
        })
    }
}
