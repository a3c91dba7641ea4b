//! Moves records from librdkafka's data queue to the engine, as far as flow control allows.

use std::collections::BTreeSet;

use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode;

use super::Shared;
use super::client::Client;
use super::offsets::list_of;
use crate::engine::Fetched;
use crate::record::PartitionId;
use crate::throttle::Throttle;

/// Read between two turns at the engine's lock: enough to amortise it, too little to delay a receive.
const CHUNK_BYTES: usize = 640 << 10;

#[derive(Default)]
pub struct Reader {
    scratch: Vec<u8>,
    /// Records read and not yet handed over, and which partitions they are from.
    records: Vec<Fetched>,
    runs: Vec<Run>,
    /// librdkafka remembers our pauses past a revoke.
    paused: BTreeSet<PartitionId>,
    /// Partitions whose reset has been counted from librdkafka's log, until they are next read.
    counted_resets: BTreeSet<PartitionId>,
    error_log: Throttle,
}

/// Consecutive records of one partition.
struct Run {
    id: PartitionId,
    source: (usize, i32),
    len: usize,
    /// The log ends here, just after them.
    caught_up: Option<i64>,
}

impl Reader {
    /// Reads one chunk, and carries out pauses. True if there may be more to read at once.
    pub fn read(&mut self, client: &Client, shared: &Shared) -> bool {
        let flow = shared.hub.with(|engine, now| engine.poll_flow(now));
        if !flow.resume.is_empty() {
            self.resume(client, &flow.resume);
        }
        if flow.pause.is_empty() {
            return flow.room > 0
                && self.read_chunk(client, shared, flow.room.min(CHUNK_BYTES), usize::MAX);
        }
        // A pause discards what is queued, so take that first.
        self.read_chunk(client, shared, flow.room, client.records.len());
        if let Err(error) = client.consumer.pause(&list_of(&flow.pause)) {
            tracing::warn!(%error, "cannot pause fetching");
        }
        self.paused.extend(flow.pause);
        true
    }

    /// Readies partitions for an assign.
    pub fn prepare(&mut self, client: &Client, ids: &[PartitionId]) {
        ids.iter().for_each(|id| client.records.collect(id));
        self.resume(client, ids);
    }

    pub fn note_reset(&mut self, shared: &Shared, id: PartitionId) {
        shared.count_reset(&id);
        self.counted_resets.insert(id);
    }

    fn resume(&mut self, client: &Client, ids: &[PartitionId]) {
        let list = list_of(ids.iter().filter(|id| self.paused.remove(id)));
        if list.count() > 0
            && let Err(error) = client.consumer.resume(&list)
        {
            tracing::warn!(%error, "cannot resume fetching");
        }
    }

    /// Everything popped reaches the engine before this returns. False if the queue ran dry.
    fn read_chunk(
        &mut self,
        client: &Client,
        shared: &Shared,
        mut room: usize,
        mut messages: usize,
    ) -> bool {
        while room > 0
            && messages > 0
            && let Some(message) = client.records.pop()
        {
            messages -= 1;
            if self
                .runs
                .last()
                .is_none_or(|run| run.source != message.source() || run.caught_up.is_some())
            {
                let Some(id) = message.partition() else {
                    continue;
                };
                self.runs.push(Run {
                    id,
                    source: message.source(),
                    len: 0,
                    caught_up: None,
                });
            }
            let run = self.runs.last_mut().expect("pushed above");
            match message.error() {
                Ok(()) => {
                    let fetched = message.copy(&mut self.scratch);
                    room = room.saturating_sub(fetched.cost());
                    self.records.push(fetched);
                    run.len += 1;
                }
                Err(RDKafkaErrorCode::PartitionEOF) => run.caught_up = Some(message.offset()),
                Err(_) if !self.error_log.allows() => {}
                Err(_) => {
                    tracing::warn!(partition = %run.id, cause = message.error_text(), "cannot fetch; retrying");
                }
            }
        }
        self.hand_over(shared);
        self.scratch.shrink_to(CHUNK_BYTES);
        room == 0 || messages == 0
    }

    fn hand_over(&mut self, shared: &Shared) {
        if self.runs.is_empty() {
            return;
        }
        let mut records = self.records.drain(..);
        let mut uncounted = Vec::new();
        shared.hub.with(|engine, now| {
            for Run {
                id, len, caught_up, ..
            } in self.runs.drain(..)
            {
                let mut run = records.by_ref().take(len);
                let by_record = len > 0 && engine.handle_records(now, &id, &mut run);
                // Those of a partition that is no longer ours.
                run.for_each(drop);
                let by_end = caught_up.is_some_and(|end| engine.handle_caught_up(now, &id, end));
                if !self.counted_resets.remove(&id) && (by_record || by_end) {
                    uncounted.push(id);
                }
            }
        });
        for id in uncounted {
            tracing::warn!(partition = %id, "the log went back, so open receipts for it are stale");
            shared.count_reset(&id);
        }
    }
}
