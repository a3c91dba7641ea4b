//! Gets a batch ready for the app. Pull and push both come through here.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};

use crate::codec::{Codec, PIECE_GROWTH_BYTES};
use crate::config::Config;
use crate::engine::{Batch, Reason, Want};
use crate::hub::{Hub, Stopping};
use crate::metrics::{Metrics, UNLABELLED};
use crate::throttle::Throttle;

pub const DEFAULT_MAX_BYTES: usize = 4 << 20;
/// Until a batch has shown otherwise, a schema is taken to make this much JSON of each byte.
const FIRST_GROWTH: usize = 64;

pub struct Lender {
    hub: Arc<Hub>,
    metrics: Arc<Metrics>,
    pub codec: Codec,
    /// How many bytes of JSON each byte of the last batch made.
    growth: AtomicUsize,
    outage_log: Throttle,
}

/// The body of a reply or a push. It is nearly always one piece. One that a schema has made huge is
/// encoded piece by piece as it is sent.
pub struct Encoded {
    piece: Option<Bytes>,
    /// The batch, and how many of its records have been encoded.
    rest: Option<(Arc<Lender>, Batch, usize)>,
}

impl Lender {
    pub fn new(config: &Config, hub: Arc<Hub>, metrics: Arc<Metrics>) -> anyhow::Result<Self> {
        Ok(Self {
            hub,
            metrics,
            codec: Codec::new(config)?,
            growth: AtomicUsize::new(FIRST_GROWTH),
            outage_log: Throttle::new(),
        })
    }

    /// Waits for a batch. The codec has the schemas of whatever the engine lends.
    pub async fn receive(&self, mut want: Want, until: Instant) -> Result<Option<Batch>, Stopping> {
        let growth = self.growth.load(Ordering::Relaxed);
        if self.codec.uses_schemas() && growth > 1 {
            want.max_bytes = want.max_bytes.min(PIECE_GROWTH_BYTES / (growth - 1));
        }
        self.hub.receive(want, until).await
    }

    pub fn encode(
        self: &Arc<Self>,
        batch: Option<Batch>,
        lease: Duration,
        refused: Option<&str>,
    ) -> Encoded {
        let (piece, done) = self.codec.encode(batch.as_ref(), lease, refused);
        if let Some(batch) = &batch {
            self.count(batch);
        }
        if let Some(batch) = batch.as_ref().filter(|_| self.codec.uses_schemas()) {
            let sizes = batch.records[..done].iter().map(|it| it.record.size());
            let grown = piece.len().saturating_sub(Codec::envelope_bytes(done));
            (self.growth).store(grown / sizes.sum::<usize>(), Ordering::Relaxed);
        }
        let unfinished = batch.filter(|batch| done < batch.records.len());
        Encoded {
            piece: Some(piece.into()),
            rest: unfinished.map(|batch| (self.clone(), batch, done)),
        }
    }

    pub async fn fetch_schema(&self, id: u32) -> Result<(), Reason> {
        let outage = match self.codec.fetch_schema(id).await {
            Ok(()) => return Ok(()),
            Err(outage) => outage,
        };
        (self.metrics.schema_registry_failures_total)
            .with_label_values(UNLABELLED)
            .inc();
        if self.outage_log.allows() {
            let message = "holding records back until their schema can be fetched";
            tracing::warn!(schema_id = id, reason = ?outage, "{message}");
        }
        Err(outage.into())
    }

    fn count(&self, batch: &Batch) {
        for same_topic in batch
            .partitions
            .chunk_by(|(a, _), (b, _)| a.topic == b.topic)
        {
            let count: usize = same_topic.iter().map(|(_, count)| count).sum();
            let topic = &*same_topic[0].0.topic;
            self.metrics
                .records_delivered_total
                .with_label_values(&[topic])
                .inc_by(count as u64);
        }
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
            self.rest = (done < batch.records.len()).then_some((lender, batch, done));
            Some(piece.into())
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
