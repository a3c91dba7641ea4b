//! Reads the snapshots that commits point at.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use super::context::Native;
use crate::config::Config;
use crate::engine::Progress;
use crate::engine::metadata::{self, Pointer};
use crate::group::Found;
use crate::kafka::security::Security;
use crate::kafka::{fetch, lookup};
use crate::metrics::Metrics;
use crate::record::PartitionId;

/// No assigned partition is read until this is decided, so a snapshot is not waited for for ever.
const TRIES: u32 = 3;

pub struct Snapshots {
    config: Arc<Config>,
    metrics: Arc<Metrics>,
    security: Arc<Security>,
    failed_tries: AtomicU32,
}

impl Snapshots {
    pub fn new(config: Arc<Config>, metrics: Arc<Metrics>, security: Arc<Security>) -> Self {
        Self {
            config,
            metrics,
            security,
            failed_tries: AtomicU32::new(0),
        }
    }

    /// Fills in the progress of the starts that have a pointer. An error is worth another try.
    pub fn load(&self, client: &Native, starts: &mut [Found]) -> Result<(), String> {
        // Why some partitions of the overflow topic are not asked again, since each try is slow.
        let (mut lost, mut unreachable) = (Vec::new(), BTreeMap::<i32, String>::new());
        for Found {
            partition, start, ..
        } in starts
        {
            let (Some(pointer), Some(progress)) = (&start.pointer, &mut start.committed) else {
                continue;
            };
            let mut parts = pointer.parts.iter();
            let known = parts.find_map(|(partition, _)| unreachable.get(partition).cloned());
            let read = || self.read(client, progress.offset, pointer);
            let cause = match known.map_or_else(read, Err) {
                Ok(Ok(snapshot)) => {
                    *progress = snapshot;
                    continue;
                }
                Err(cause) if self.failed_tries.fetch_add(1, Ordering::Relaxed) + 1 < TRIES => {
                    return Err(cause);
                }
                Ok(Err(cause)) => cause.to_owned(),
                Err(cause) => {
                    unreachable.extend(pointer.parts.iter().map(|&(it, _)| (it, cause.clone())));
                    cause
                }
            };
            start.pointer = None;
            lost.push((partition, cause));
        }
        self.failed_tries.store(0, Ordering::Relaxed);
        for (partition, cause) in lost {
            self.metrics.count_snapshot("lost");
            tracing::error!(%partition, cause, "cannot read the snapshot that the commit points at, so all records from the committed offset on come again");
        }
        Ok(())
    }

    /// The inner error is why there is no such snapshot.
    fn read(
        &self,
        client: &Native,
        offset: i64,
        pointer: &Pointer,
    ) -> Result<Result<Progress, &'static str>, String> {
        let Some(topic) = &self.config.commit.overflow_topic else {
            return Ok(Err("commit.overflow_topic is not set"));
        };
        let ids = lookup::topic_ids(client, &[PartitionId::new(topic, 0)]);
        if ids.map_err(|error| error.to_string())?.is_empty() {
            return Ok(Err(
                "commit.overflow_topic does not exist, or the ACLs hide it",
            ));
        }
        let mut bytes = Vec::new();
        for &(partition, at) in &pointer.parts {
            let id = PartitionId::new(topic, partition);
            let Some(record) = fetch::record_at(&self.security, &id, at)? else {
                return Ok(Err("it is no longer in commit.overflow_topic"));
            };
            bytes.extend_from_slice(record.parts().value.unwrap_or_default());
        }
        Ok(metadata::read_snapshot(offset, pointer, &bytes).ok_or("it fails its checksum"))
    }
}
