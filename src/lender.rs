//! Gets a batch ready for the app. Pull and push both come through here.

use std::future::ready;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::codec::Codec;
use crate::config::Config;
use crate::engine::{Batch, Reason, Receipt, Want};
use crate::hub::{Hub, Stopping, lock};
use crate::metrics::{Metrics, UNLABELLED};
use crate::throttle::Throttle;

pub const DEFAULT_MAX_BYTES: usize = 4 << 20;
const OUTAGE_RETRY_DELAY: Duration = Duration::from_millis(500);
/// The lease of a batch that waits for its schemas. An expiry would be charged to the records,
/// so this outlasts any fetch.
const LEASE_WHILE_FETCHING: Duration = Duration::from_secs(3600);

pub struct Lender {
    hub: Arc<Hub>,
    metrics: Arc<Metrics>,
    pub codec: Codec,
    /// The schema registry's last failure, until a batch is next ready.
    outage: Mutex<Option<Reason>>,
    outage_log: Throttle,
}

impl Lender {
    pub fn new(config: &Config, hub: Arc<Hub>, metrics: Arc<Metrics>) -> anyhow::Result<Self> {
        Ok(Self {
            hub,
            metrics,
            codec: Codec::new(config)?,
            outage: Mutex::new(None),
            outage_log: Throttle::new(),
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
            match self.prepare(&batch, want.lease).await {
                Ok(true) => {
                    unsent.receipt = None;
                    *lock(&self.outage) = None;
                    return Ok(Some(batch));
                }
                Ok(false) => {}
                Err(outage) => {
                    drop(unsent);
                    self.note_outage(outage);
                    let retry_at = Instant::now() + OUTAGE_RETRY_DELAY;
                    tokio::time::sleep_until(until.min(retry_at).into()).await;
                    if Instant::now() >= until {
                        return Ok(None);
                    }
                }
            }
        }
    }

    /// The body of a reply or a push. Records that it has no room for go back, at no cost.
    pub fn encode(&self, batch: Option<&Batch>, lease: Duration, refused: Option<&str>) -> Vec<u8> {
        let (body, sent) = self.codec.encode(batch, lease, refused);
        if let Some(batch) = batch {
            self.count(batch, sent);
            if sent < batch.records.len() {
                self.hub.with(|engine, _| {
                    for index in sent..batch.records.len() {
                        engine.recall(batch.receipt.for_record(index as u32));
                    }
                });
            }
        }
        body
    }

    /// Why the registry is holding records back, if it is.
    pub fn outage(&self) -> Option<Reason> {
        lock(&self.outage).clone()
    }

    /// Fetches the batch's schemas, and says whether it is still ours to send. The app's lease
    /// starts when they are here.
    async fn prepare(&self, batch: &Batch, lease: Duration) -> Result<bool, String> {
        let mut fetch = pin!(self.codec.prepare(batch));
        tokio::select! {
            biased;
            cached = &mut fetch => return cached.map(|()| true),
            () = ready(()) => {}
        }
        let renew = |lease| {
            self.hub.with(|engine, now| {
                engine.is_lease_open(batch.receipt)
                    && engine
                        .handle_extend(now, &[batch.receipt], lease)
                        .is_empty()
            })
        };
        renew(LEASE_WHILE_FETCHING);
        fetch.await?;
        Ok(renew(lease))
    }

    fn note_outage(&self, reason: String) {
        self.metrics
            .schema_registry_failures_total
            .with_label_values(UNLABELLED)
            .inc();
        if self.outage_log.allows() {
            tracing::warn!(
                ?reason,
                "holding records back until their schemas can be fetched"
            );
        }
        *lock(&self.outage) = Some(reason.into());
    }

    fn count(&self, batch: &Batch, mut sent: usize) {
        for same_topic in batch
            .partitions
            .chunk_by(|(a, _), (b, _)| a.topic == b.topic)
        {
            let count: usize = same_topic.iter().map(|(_, count)| count).sum();
            let count = count.min(sent);
            sent -= count;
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
