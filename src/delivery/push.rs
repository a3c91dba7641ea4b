//! Push delivery: for one route, receives each batch, POSTs it to the app, and answers for it.

mod client;
mod cloudevents;
mod concurrency;
mod dapr;
mod envelope;
mod reply;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::http::{HeaderValue, Method, Request, Uri, header};
use hyper::Response;
use hyper::body::Incoming;
use prometheus::Gauge;
use secrecy::ExposeSecret;
use tokio::sync::Notify;

use self::client::Client;
use self::concurrency::{Outcome, Slots};
use self::envelope::Envelope;
use self::reply::Answers;
use super::spans::Span;
use super::trace::TraceContext;
use super::{AckError, DEFAULT_MAX_BYTES, Encoded, Lender};
use crate::config::{Concurrency, PushAck, PushFormat, Route};
use crate::engine::{Answer, Batch, Decline, DeclineKind, NotTaken, Receipt, RouteId, Want};
use crate::plumbing::lock;
use crate::plumbing::secret::SecretFile;
use crate::record::Outgoing;

const RECEIVE_WAIT: Duration = Duration::from_secs(3600);

pub struct Push {
    route: RouteId,
    url: Uri,
    lender: Arc<Lender>,
    client: Client,
    token: Option<SecretFile>,
    slots: Mutex<Slots>,
    slot_freed: Notify,
    gauge: Gauge,
}

/// What is remembered of a batch while the app has it.
struct Sent {
    receipt: Receipt,
    records: usize,
    is_retry: bool,
    /// That of the request, which goes on into its outputs.
    trace: TraceContext,
}

impl Push {
    /// Begins to push the route's records, if it has a `push.url`, at most `most` pushes at once.
    pub fn spawn(lender: &Arc<Lender>, route: RouteId, most: usize) -> std::io::Result<()> {
        let config = &lender.config.routes[route.0];
        let Some(url) = config.push.url.clone() else {
            return Ok(());
        };
        let slots = match config.push.concurrency {
            Concurrency::Fixed(_) => Slots::fixed(most),
            Concurrency::Auto => Slots::auto(Instant::now(), most),
        };
        let gauge = (lender.metrics.push_concurrency).with_label_values(&[&config.name]);
        gauge.set(slots.limit() as f64);
        let push = Self {
            route,
            url,
            lender: lender.clone(),
            client: Client::new(config),
            token: SecretFile::open_if_set(&config.push.token_file)?,
            slots: Mutex::new(slots),
            slot_freed: Notify::new(),
            gauge,
        };
        tokio::spawn(Arc::new(push).dispatch());
        Ok(())
    }

    fn config(&self) -> &Route {
        &self.lender.config.routes[self.route.0]
    }

    /// One receive at a time, so that `max_wait` makes one batch and not one for each free slot.
    async fn dispatch(self: Arc<Self>) {
        let Route { push, delivery, .. } = self.config();
        let want = Want {
            route: self.route,
            min_records: push.min_records,
            max_records: push.max_records,
            max_per_lane: delivery.max_per_lane,
            max_bytes: DEFAULT_MAX_BYTES,
            lease: delivery.lease,
            is_push: true,
            is_overdue: false,
        };
        let wait = if push.min_records > 1 {
            push.max_wait
        } else {
            RECEIVE_WAIT
        };
        loop {
            let free = || lock(&self.slots).free();
            if free() == 0 {
                self.slot_freed.notified().await;
                continue;
            }
            match self
                .lender
                .receive(
                    (&mut [want], || free().saturating_sub(1)),
                    Instant::now() + wait,
                )
                .await
            {
                Ok(Some(batch)) => self.begin(batch),
                Ok(None) => {}
                Err(_stopping) => return,
            }
        }
    }

    /// The body is made here, so that it counts against the budget before the next batch is lent.
    fn begin(self: &Arc<Self>, batch: Batch) {
        let (receipt, records) = (batch.receipt, batch.records.len());
        let is_retry = batch.records.iter().any(|lent| lent.attempt > 1);
        let (request, span, trace) = self.request(batch);
        let sent = Sent {
            receipt,
            records,
            is_retry,
            trace,
        };
        let (push, slot) = (self.clone(), lock(&self.slots).take(Instant::now()));
        tokio::spawn(async move {
            let outcome = push.deliver(request, &sent, &span).await;
            let mut slots = lock(&push.slots);
            slots.give_back(Instant::now(), slot, outcome);
            push.gauge.set(slots.limit() as f64);
            push.slot_freed.notify_one();
        });
    }

    fn request(&self, batch: Batch) -> (Request<Encoded>, Span, TraceContext) {
        let (lender, config) = (&self.lender, self.config());
        let record_trace = match &batch.records[..] {
            [only] => TraceContext::of_record(&only.record.parts()),
            _ => TraceContext::default(),
        };
        let span = lender.spans.process(&batch, &record_trace);
        let mut headers = config.push.headers.clone();
        let trace = span.pass_on(record_trace);
        trace
            .iter()
            .for_each(|(name, value)| _ = headers.insert(name, value.clone()));
        if let Some(token) = self.token.as_ref().map(SecretFile::current) {
            let (name, token) = match config.push.format {
                PushFormat::Dapr => ("dapr-api-token", token.expose_secret().to_owned()),
                _ => ("authorization", format!("Bearer {}", token.expose_secret())),
            };
            HeaderValue::try_from(token)
                .into_iter()
                .for_each(|it| _ = headers.insert(name, it));
        }
        let body = if config.push.format == PushFormat::Batch {
            let json = HeaderValue::from_static("application/json");
            headers.entry(header::CONTENT_TYPE).or_insert(json);
            lender.encode(Some(batch), (config.delivery.lease, None), None)
        } else {
            let envelope = Envelope::new(lender.codec(self.route), &batch, &mut headers);
            lender.whole(match config.push.format {
                PushFormat::CloudEvents => cloudevents::fill(envelope, &lender.config.kafka.group),
                PushFormat::Dapr => dapr::fill(envelope, &config.name, &trace),
                _ => envelope.fill_raw(),
            })
        };
        let mut request = Request::new(body);
        (*request.method_mut(), *request.uri_mut()) = (Method::POST, self.url.clone());
        *request.headers_mut() = headers;
        (request, span, trace)
    }

    async fn deliver(&self, request: Request<Encoded>, sent: &Sent, span: &Span) -> Outcome {
        let deadline = Instant::now() + self.config().delivery.lease;
        let post = self.client.post(request, sent.is_retry);
        let failure = match tokio::time::timeout_at(deadline.into(), post).await {
            Ok(Ok(reply)) if reply.status().is_success() => {
                return self.follow_success(reply, sent, (deadline, span)).await;
            }
            Ok(Ok(reply)) => self.answer_for_refusal(reply).await,
            Ok(Err(answer)) => answer,
            Err(_) => return self.give_up(sent, span).await,
        };
        self.answer(sent.receipt, &failure, span);
        match failure {
            // A record that is refused each time may be the app's only trouble.
            Answer::Declined(Decline {
                kind: DeclineKind::Busy,
                ..
            }) if !sent.is_retry => Outcome::Shed,
            _ => Outcome::Failed,
        }
    }

    async fn follow_success(
        &self,
        reply: Response<Incoming>,
        sent: &Sent,
        (deadline, span): (Instant, &Span),
    ) -> Outcome {
        let (hub, push) = (&self.lender.hub, &self.config().push);
        hub.with(|engine, now| engine.handle_push_taken(now, self.route, sent.receipt));
        if push.ack == PushAck::Body || push.format == PushFormat::Dapr {
            let read = tokio::time::timeout_at(deadline.into(), self.answers_in(reply, sent));
            let Ok((answers, outputs)) = read.await else {
                return self.give_up(sent, span).await;
            };
            answers
                .iter()
                .for_each(|(receipt, it)| self.answer(*receipt, it, span));
            if let Some(outputs) = outputs {
                self.ack_the_rest(sent, &answers, outputs, span).await;
            }
            return Outcome::Taken;
        }
        if push.ack == PushAck::Response {
            self.lender.answer(&[sent.receipt], &Answer::Ack);
        }
        let said = reply::read_start(reply.into_body()).await;
        if reply::has_answers(&said) && self.lender.log.allows_about("unread answers") {
            let key = self.config().key("push.ack");
            tracing::warn!("the app's reply lists answers, which count only if {key} is \"body\"");
        }
        if push.ack == PushAck::Explicit {
            hub.lease_ended(sent.receipt).await;
        }
        Outcome::Taken
    }

    /// The app cannot be told of a refusal, so its records come again at no cost to them.
    async fn ack_the_rest(
        &self,
        sent: &Sent,
        answers: &Answers,
        outputs: (Vec<Outgoing>, Span),
        span: &Span,
    ) {
        let answered = HashSet::<_>::from_iter(answers.iter().map(|&(receipt, _)| receipt));
        let all = (0..sent.records as u32).map(|index| sent.receipt.for_record(index));
        let rest = Vec::from_iter(all.filter(|it| !answered.contains(it)));
        if rest.is_empty() || answered.contains(&sent.receipt) {
            return;
        }
        if let Err(AckError::NotTaken(why)) = self.lender.ack_with_outputs(&rest, outputs).await {
            let reason = Some(match why {
                NotTaken::Full => "too many outputs wait for the broker".into(),
                NotTaken::Refused(refused) => format!(
                    "the reply's outputs were not written, since a receipt is {}",
                    refused[0].1.name()
                )
                .into(),
            });
            self.answer(
                sent.receipt,
                &Answer::Nack {
                    delay: None,
                    reason,
                    unavailable: true,
                },
                span,
            );
        }
    }

    /// With no reply in time, the lease expires by itself, unless the app has extended it.
    async fn give_up(&self, sent: &Sent, span: &Span) -> Outcome {
        span.fail("no reply within the lease");
        self.lender.hub.lease_ended(sent.receipt).await;
        if sent.is_retry {
            Outcome::Failed
        } else {
            Outcome::TimedOut
        }
    }

    fn answer(&self, receipt: Receipt, answer: &Answer, span: &Span) {
        match answer {
            Answer::Ack => {}
            Answer::Declined(decline) => span.fail(&decline.reason),
            Answer::Nack { reason, .. } | Answer::Reject { reason } => {
                span.fail(reason.as_deref().unwrap_or_default());
            }
        }
        self.lender.answer(&[receipt], answer);
    }
}
