//! Gets a batch ready for the app. Pull and push both come through here.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use tokio::sync::{Notify, mpsc};

use super::body::Codec;
use super::routes::{self, Route};
use super::{Budget, Spans};
use crate::config::Config;
use crate::engine::{Batch, RouteId, Want};
use crate::hub::{Hub, Stopping};
use crate::metrics::Metrics;
use crate::plumbing::Throttle;

pub const DEFAULT_MAX_BYTES: usize = 4 << 20;
/// While it waits for the budget, a receive looks this often whether the sidecar is stopping.
const STOP_CHECK_PERIOD: Duration = Duration::from_millis(250);
/// A reply smaller than this goes straight into the socket's buffer.
const WATCHED_BYTES: usize = 64 << 10;
/// A very short lease must not cut off a reply that is being read.
const UNREAD_GRACE: Duration = Duration::from_secs(1);

pub struct Lender {
    pub hub: Arc<Hub>,
    pub budget: Arc<Budget>,
    pub spans: Spans,
    pub(super) config: Arc<Config>,
    pub(super) metrics: Arc<Metrics>,
    pub(super) log: Throttle,
    routes: Vec<Route>,
}

/// The body of a reply or a push. It is nearly always one piece. One that a schema has made huge is
/// encoded piece by piece as it is sent.
pub struct Encoded {
    piece: Option<Bytes>,
    /// The batch, and how many of its records have been encoded.
    rest: Option<(Arc<Lender>, Batch, usize)>,
    unsent: Unsent,
}

/// Each piece holds a copy, so the channel closes when the last has been sent.
type Unsent = Option<mpsc::Sender<Infallible>>;

impl Lender {
    pub fn new(config: Arc<Config>, metrics: Arc<Metrics>) -> anyhow::Result<Self> {
        let (routes, settings) = routes::open(&config, &metrics)?;
        Ok(Self {
            hub: Arc::new(Hub::new(settings)),
            budget: Budget::new(config.delivery.buffer_bytes),
            spans: Spans::from_environment(&config),
            log: Throttle::default(),
            routes,
            config,
            metrics,
        })
    }

    pub(super) fn codec(&self, route: RouteId) -> &Codec {
        &self.routes[route.0].codec
    }

    /// Waits for a batch for one of `wants`, and for room for its body. The codec has the schemas
    /// of whatever the engine lends. `idle` is as for [`Hub::receive`].
    pub async fn receive(
        &self,
        (wants, idle): (&mut [Want], impl Fn() -> usize),
        until: Instant,
    ) -> Result<Option<Batch>, Stopping> {
        for want in &mut *wants {
            want.max_bytes = want.max_bytes.min(self.routes[want.route.0].piece_bytes());
        }
        loop {
            let batch = (self
                .hub
                .receive((wants, &idle), until, || self.budget.has_room()))
            .await?;
            if batch.is_some() || Instant::now() >= until {
                batch.iter().for_each(|batch| self.count_deliveries(batch));
                return Ok(batch);
            }
            if self.log.allows_about("budget") {
                tracing::warn!("lending waits for the app to read the replies that it has");
            }
            let look_at = until.min(Instant::now() + STOP_CHECK_PERIOD);
            let _ = tokio::time::timeout_at(look_at.into(), self.budget.freed()).await;
        }
    }

    /// Notifies `hang_up` if the body is still being sent when the batch's lease has ended.
    pub fn encode(
        self: &Arc<Self>,
        batch: Option<Batch>,
        (lease, refused): (Duration, Option<&str>),
        hang_up: Option<Arc<Notify>>,
    ) -> Encoded {
        let route = &self.routes[batch.as_ref().map_or(0, |batch| batch.route.0)];
        let (piece, done) = route.codec.encode(batch.as_ref(), lease, refused);
        if let Some(batch) = batch.as_ref().filter(|_| route.codec.uses_schemas()) {
            let sizes = batch.records[..done].iter().map(|it| it.record.size());
            let grown = piece.len().saturating_sub(Codec::envelope_bytes(done));
            route.note_growth(grown / sizes.sum::<usize>());
        }
        let watched = batch.as_ref().filter(|_| piece.len() > WATCHED_BYTES);
        let unsent = watched.zip(hang_up).map(|(batch, hang_up)| {
            let (hub, receipt) = (self.hub.clone(), batch.receipt);
            let (unsent, mut sent) = mpsc::channel(1);
            let lease_ended = async move {
                tokio::time::sleep(lease + UNREAD_GRACE).await;
                hub.lease_ended(receipt).await;
            };
            tokio::spawn(async move {
                tokio::select! {
                    _ = sent.recv() => {}
                    () = lease_ended => hang_up.notify_one(),
                }
            });
            unsent
        });
        let unfinished = batch.filter(|batch| done < batch.records.len());
        Encoded {
            piece: Some(self.count(piece, &unsent)),
            rest: unfinished.map(|batch| (self.clone(), batch, done)),
            unsent,
        }
    }

    /// A body that is ready as it is.
    pub(super) fn whole(&self, body: Vec<u8>) -> Encoded {
        Encoded {
            piece: Some(self.count(body, &None)),
            rest: None,
            unsent: None,
        }
    }

    fn count_deliveries(&self, batch: &Batch) {
        let delivered = &self.metrics.records_delivered_total;
        let route = &*self.config.routes[batch.route.0].name;
        for same_topic in batch.partitions.chunk_by(|a, b| a.0.topic == b.0.topic) {
            let count: usize = same_topic.iter().map(|(_, count)| count).sum();
            (delivered.with_label_values(&[route, &*same_topic[0].0.topic])).inc_by(count as u64);
        }
    }

    fn count(&self, mut piece: Vec<u8>, unsent: &Unsent) -> Bytes {
        // For text with control characters, the escaper reserves six times its size.
        if piece.len() > WATCHED_BYTES && piece.capacity() > 3 * piece.len() {
            piece.shrink_to_fit();
        }
        self.budget.share().attach(piece, unsent.clone())
    }
}

impl Body for Encoded {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let piece = self.piece.take().or_else(|| {
            let (lender, batch, done) = self.rest.take()?;
            let (piece, done) = lender.codec(batch.route).encode_from(&batch, done);
            let piece = lender.count(piece, &self.unsent);
            self.rest = (done < batch.records.len()).then_some((lender, batch, done));
            Some(piece)
        });
        Poll::Ready(piece.map(|piece| Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.piece.is_none() && self.rest.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        match self.rest {
            None => SizeHint::with_exact(self.piece.as_ref().map_or(0, Bytes::len) as u64),
            Some(_) => SizeHint::new(),
        }
    }
}
