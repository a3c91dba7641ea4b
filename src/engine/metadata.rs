//! Commit metadata, Pillion's one stored format. `docs/commit-metadata.md` specifies it.

use std::ops::Range;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

/// Kafka's default for `offset.metadata.max.bytes`.
pub const DEFAULT_LIMIT: usize = 4096;

const PREFIX: &str = "pillion1:";
const CHECKSUM_BYTES: usize = 4;
/// The length of metadata with no ranges.
const FIXED_CHARACTERS: usize =
    PREFIX.len() + ((size_of::<TopicId>() + CHECKSUM_BYTES) * 4).div_ceil(3);

/// The id that Kafka gives a topic when it is created; all zeros where it is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TopicId(pub [u8; 16]);

impl TopicId {
    /// Whether both ids are known, and name different topics.
    pub fn differs_from(self, other: Self) -> bool {
        self != other && self != Self::default() && other != Self::default()
    }
}

/// A commit point, and the settled offsets past it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    pub offset: i64,
    /// Ascending and not empty, with a gap before each.
    pub settled: Vec<Range<i64>>,
}

impl Progress {
    pub fn at(offset: i64) -> Self {
        Self {
            offset,
            settled: Vec::new(),
        }
    }

    /// Whether the next owner would pass over `offset`.
    pub fn covers(&self, offset: i64) -> bool {
        let after = self.settled.partition_point(|range| range.end <= offset);
        offset < self.offset
            || self
                .settled
                .get(after)
                .is_some_and(|range| range.start <= offset)
    }

    /// Adds a range that begins no earlier than any already added.
    pub fn push(&mut self, range: Range<i64>) {
        let end = self
            .settled
            .last_mut()
            .map_or(&mut self.offset, |last| &mut last.end);
        if range.start <= *end {
            *end = range.end.max(*end);
        } else if !range.is_empty() {
            self.settled.push(range);
        }
    }
}

/// How many ranges a partition may gather before it lends only what closes gaps. A range takes 3
/// or 4 characters; the rest is left for the answers to leases that are already open.
pub(super) fn ranges_that_fit(limit: usize) -> usize {
    limit.saturating_sub(FIXED_CHARACTERS) / 5
}

/// Encodes `progress` in at most `limit` characters, cutting from it the highest ranges that do not fit.
pub fn encode(topic_id: TopicId, progress: &mut Progress, limit: usize) -> String {
    let room = (limit.saturating_sub(PREFIX.len()) * 3 / 4).saturating_sub(CHECKSUM_BYTES);
    let mut bytes = topic_id.0.to_vec();
    if bytes.len() > room {
        progress.settled.clear();
        return String::new();
    }
    let mut end = progress.offset;
    let fitting = progress.settled.iter().take_while(|range| {
        let before = bytes.len();
        put_varint(&mut bytes, range.start - end);
        put_varint(&mut bytes, range.end - range.start);
        end = range.end;
        let fits = bytes.len() <= room;
        if !fits {
            bytes.truncate(before);
        }
        fits
    });
    let fitting = fitting.count();
    progress.settled.truncate(fitting);
    bytes.extend(checksum(progress.offset, &bytes));
    PREFIX.to_owned() + &URL_SAFE_NO_PAD.encode(bytes)
}

/// Reads the metadata of a commit at `offset`. `None` if it is foreign, damaged or another offset's.
pub fn decode(offset: i64, metadata: &[u8]) -> Option<(TopicId, Progress)> {
    let bytes = URL_SAFE_NO_PAD
        .decode(metadata.strip_prefix(PREFIX.as_bytes())?)
        .ok()?;
    let (body, sum) = bytes.split_last_chunk()?;
    if *sum != checksum(offset, body) {
        return None;
    }
    let (topic_id, mut lengths) = body.split_first_chunk()?;
    let mut progress = Progress::at(offset);
    let mut end = offset;
    while !lengths.is_empty() {
        let start = end.checked_add(take_varint(&mut lengths)?)?;
        end = start.checked_add(take_varint(&mut lengths)?)?;
        progress.settled.push(start..end);
    }
    Some((TopicId(*topic_id), progress))
}

fn checksum(offset: i64, body: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&offset.to_be_bytes());
    hasher.update(body);
    hasher.finalize().to_be_bytes()
}

fn put_varint(bytes: &mut Vec<u8>, mut length: i64) {
    while length >= 0x80 {
        bytes.push(length as u8 | 0x80);
        length >>= 7;
    }
    bytes.push(length as u8);
}

/// A positive length of at most 63 bits.
fn take_varint(bytes: &mut &[u8]) -> Option<i64> {
    let mut length = 0;
    for shift in (0..63).step_by(7) {
        let byte = *bytes.split_off_first()?;
        length |= i64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return (length > 0).then_some(length);
        }
    }
    None
}
