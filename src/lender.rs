//! Gets a batch ready for the app. Pull and push both come through here.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::codec::Codec;
use crate::config::Config;
use crate::engine::{Batch, Reason, Receipt, Want};
use crate::hub::{Hub, Stopping, lock};
use crate::metrics::{Metrics, UNLABELLED};

pub const DEFAULT_MAX_BYTES: usize = 4 << 20;
const OUTAGE_RETRY_DELAY: Duration = Duration::from_millis(500);
/// A batch that took longer than this to prepare has its lease counted afresh.
const SLOW_PREPARATION: Duration = Duration::from_millis(5);

pub struct Lender {
    hub: Arc<Hub>,
    metrics: Arc<Metrics>,
    pub codec: Codec,
    /// The schema registry's last failure and when it was, until a schema is next fetched.
    outage: Mutex<Option<(Reason, Instant)>>,
}

impl Lender {
    pub fn new(config: &Config, hub: Arc<Hub>, metrics: Arc<Metrics>) -> anyhow::Result<Self> {
        Ok(Self {
            hub,
            metrics,
            codec: Codec::new(config)?,
            outage: Mutex::new(None),
        })
    }

    /// Waits for a batch that can be encoded. In a registry outage its records are held back.
    pub async fn receive(&self, want: Want, until: Instant) -> Result<Option<Batch>, Stopping> {
        loop {
            let Some(batch) = self.hub.receive(want, until).await? else {
                return Ok(None);
            };
            let mut unsent = Unsent {
                hub: &self.hub,
                receipt: Some(batch.receipt),
            };
            let lent_at = Instant::now();
            if let Err(outage) = self.codec.prepare(&batch).await {
                drop(unsent);
                self.note_outage(outage);
                tokio::time::sleep_until(until.min(Instant::now() + OUTAGE_RETRY_DELAY).into())
                    .await;
                if Instant::now() >= until {
                    return Ok(None);
                }
                continue;
            }
            let renew = |engine: &mut crate::engine::Engine, now| {
                engine.is_lease_open(batch.receipt)
                    && engine
                        .handle_extend(now, &[batch.receipt], want.lease)
                        .is_empty()
            };
            if lent_at.elapsed() < SLOW_PREPARATION || self.hub.with(renew) {
                unsent.receipt = None;
                *lock(&self.outage) = None;
                self.count(&batch);
                return Ok(Some(batch));
            }
        }
    }

    /// Why the registry is holding records back, if it is.
    pub fn outage(&self) -> Option<Reason> {
        lock(&self.outage)
            .as_ref()
            .map(|(reason, _)| reason.clone())
    }

    fn note_outage(&self, reason: String) {
        self.metrics
            .schema_registry_failures_total
            .with_label_values(UNLABELLED)
            .inc();
        let mut outage = lock(&self.outage);
        if outage
            .as_ref()
            .is_none_or(|(_, logged_at)| logged_at.elapsed().as_secs() >= 30)
        {
            tracing::warn!(
                ?reason,
                "holding records back until their schemas can be fetched"
            );
            *outage = Some((reason.into(), Instant::now()));
        }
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

/// Takes a batch back unless it is sent, as when the caller hangs up during a schema's fetch.
struct Unsent<'a> {
    hub: &'a Hub,
    receipt: Option<Receipt>,
}

impl Drop for Unsent<'_> {
    fn drop(&mut self) {
        if let Some(receipt) = self.receipt {
            self.hub.with(|engine, _| engine.recall(receipt));
        }
    }
}
