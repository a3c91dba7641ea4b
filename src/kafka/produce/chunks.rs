//! Finding the record that a broker refuses, when one refusal aborts a whole transaction.
//!
//! Records are sent in chunks, and each is confirmed before the next leaves. A chunk that is
//! refused is smaller the next time, until the record at fault is alone.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::engine::WriteId;
use crate::record::Outgoing;

/// librdkafka's largest batch, which fits a topic of Kafka's default limit.
const BYTES_MAX: usize = 1_000_000;
/// The most that a record's lengths, offset and timestamp add to a batch.
const RECORD_FRAME_BYTES: usize = 16;

/// A record, and which it is of which write.
pub type Numbered<'a> = ((WriteId, usize), &'a Outgoing);

#[derive(Default)]
pub struct Chunks {
    /// Of the topics that have refused a batch as too large.
    bytes_max: HashMap<Arc<str>, usize>,
    /// Records that must begin a chunk.
    cuts: BTreeSet<(WriteId, usize)>,
}

impl Chunks {
    /// How many of these records, at least one, go together.
    pub fn next_len(&self, records: &[Numbered<'_>]) -> usize {
        let (mut bytes, mut most) = (0, BYTES_MAX);
        let is_outside = |(place, (number, outgoing)): (usize, &Numbered<'_>)| {
            bytes += outgoing.record.size() + RECORD_FRAME_BYTES;
            most = most.min(self.bytes_max.get(&outgoing.topic).copied().unwrap_or(most));
            place > 0 && (bytes > most || self.cuts.contains(number))
        };
        records
            .iter()
            .enumerate()
            .position(is_outside)
            .unwrap_or(records.len())
    }

    pub fn note_refused(&mut self, chunk: &[Numbered<'_>]) {
        self.cuts.insert(chunk[chunk.len() / 2].0);
    }

    /// The topic's limit lies below this chunk's size, and is remembered for later transactions.
    pub fn note_too_large(&mut self, chunk: &[Numbered<'_>], topic: &Arc<str>) {
        let sizes = chunk
            .iter()
            .map(|(_, it)| it.record.size() + RECORD_FRAME_BYTES);
        self.bytes_max
            .insert(topic.clone(), sizes.sum::<usize>() / 2);
    }

    pub fn note_committed(&mut self) {
        self.cuts.clear();
    }
}
