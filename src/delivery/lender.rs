//! Gets a batch ready for the app. Pull and push both come through here.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use tokio::sync::{Notify, mpsc};

use super::Budget;
use super::body::{Codec, PIECE_GROWTH_BYTES};
use crate::config::Config;
use crate::engine::{Batch, Want};
use crate::hub::{Hub, Stopping};
use crate::metrics::Metrics;
use crate::plumbing::Throttle;

pub const DEFAULT_MAX_BYTES: usize = 4 << 20;
/// Until a batch has shown otherwise, a schema is taken to make this much JSON of each byte.
const FIRST_GROWTH: usize = 64;
/// While it waits for the budget, a receive looks this often whether the sidecar is stopping.
const STOP_CHECK_PERIOD: Duration = Duration::from_millis(250);
/// A reply smaller than this goes straight into the socket's buffer.
const WATCHED_BYTES: usize = 64 << 10;
/// A very short lease must not cut off a reply that is being read.
const UNREAD_GRACE: Duration = Duration::from_secs(1);

pub struct Lender {
    pub codec: Codec,
    pub budget: Arc<Budget>,
    pub(super) config: Arc<Config>,
    pub(super) hub: Arc<Hub>,
    pub(super) log: Throttle,
    /// How many bytes of JSON each byte of the last batch made.
    growth: AtomicUsize,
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
    pub fn new(config: Arc<Config>, hub: Arc<Hub>, metrics: Arc<Metrics>) -> anyhow::Result<Self> {
        Ok(Self {
            codec: Codec::new(&config, metrics)?,
            budget: Budget::new(config.delivery.buffer_bytes),
            growth: AtomicUsize::new(FIRST_GROWTH),
            log: Throttle::default(),
            config,
            hub,
        })
    }

    /// Waits for a batch, and for room for its body. The codec has the schemas of whatever the
    /// engine lends.
    pub async fn receive(&self, mut want: Want, until: Instant) -> Result<Option<Batch>, Stopping> {
        let growth = self.growth.load(Ordering::Relaxed);
        if self.codec.uses_schemas() && growth > 1 {
            want.max_bytes = want.max_bytes.min(PIECE_GROWTH_BYTES / (growth - 1));
        }
        loop {
            let batch = (self.hub.receive(want, until, || self.budget.has_room())).await?;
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
        let (piece, done) = self.codec.encode(batch.as_ref(), lease, refused);
        if let Some(batch) = batch.as_ref().filter(|_| self.codec.uses_schemas()) {
            let sizes = batch.records[..done].iter().map(|it| it.record.size());
            let grown = piece.len().saturating_sub(Codec::envelope_bytes(done));
            (self.growth).store(grown / sizes.sum::<usize>(), Ordering::Relaxed);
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

    fn count_deliveries(&self, batch: &Batch) {
        let delivered = &self.codec.metrics.records_delivered_total;
        for same_topic in batch.partitions.chunk_by(|a, b| a.0.topic == b.0.topic) {
            let count: usize = same_topic.iter().map(|(_, count)| count).sum();
            (delivered.with_label_values(&[&*same_topic[0].0.topic])).inc_by(count as u64);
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
            let (piece, done) = lender.codec.encode_from(&batch, done);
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
