//! Commit metadata, Pillion's one stored format. `docs/commit-metadata.md` specifies it.

mod bits;
mod format1;
mod heads;
mod notes;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

pub(super) use self::bits::bits_for_set;
use self::bits::{Reader, Writer};
pub use self::heads::Kept;
pub(super) use self::heads::bits_for_ranges;
use super::Progress;

/// Kafka's default for `offset.metadata.max.bytes`.
pub const DEFAULT_LIMIT: usize = 4096;
/// A snapshot is written as records of this size, which any topic's default limit takes.
pub const SNAPSHOT_PART_BYTES: usize = 512 << 10;
const SNAPSHOT_PARTS_MAX: usize = 64;

const PREFIX: &str = "pillion2:";
const PADDING: char = '.';
const CHECKSUM_BYTES: usize = 4;
/// The ids, the owner, the checksum and the counts, each at its longest.
const FIXED_BYTES_MAX: usize = 16 + 4 + 17 + CHECKSUM_BYTES + 18;

/// The id that Kafka gives a topic when it is created; all zeros where it is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TopicId(pub [u8; 16]);

/// A checksum of the cluster's id; 0 where it is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClusterId(pub u32);

/// The log that a commit was made for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub cluster: ClusterId,
    pub topic: TopicId,
}

/// How the partition's owner stood when it committed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Owner {
    /// It was not giving the partition up. If this is its last commit, it died.
    pub is_running: bool,
    /// How many owners before it died in a row.
    pub deaths: u32,
    /// The one record that it was about to lend.
    pub suspect: Option<Suspect>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Suspect {
    pub offset: i64,
    pub failures: u32,
}

/// Where in the overflow topic a commit's progress is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pointer {
    /// Snapshots take turns at two keys, so that compaction never removes the one pointed at.
    pub is_second_key: bool,
    pub checksum: u32,
    /// The partition and offset of each part.
    pub parts: Vec<(i32, i64)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Metadata {
    pub origin: Origin,
    pub owner: Owner,
    /// With a pointer, only the commit point.
    pub progress: Progress,
    pub pointer: Option<Pointer>,
}

impl TopicId {
    /// Whether both ids are known, and name different topics.
    pub fn differs_from(self, other: Self) -> bool {
        self != other && self != Self::default() && other != Self::default()
    }
}

impl ClusterId {
    pub fn of(id: &str) -> Self {
        Self(crc32fast::hash(id.as_bytes()).max(1))
    }

    pub fn differs_from(self, other: Self) -> bool {
        self != other && self != Self::default() && other != Self::default()
    }
}

impl Metadata {
    /// What a commit by another program says.
    pub fn at(offset: i64) -> Self {
        Self {
            origin: Origin::default(),
            owner: Owner::default(),
            progress: Progress::at(offset),
            pointer: None,
        }
    }

    /// At most `limit` characters, and how much of the progress they hold.
    pub fn encode(&self, limit: usize) -> (String, Kept) {
        let (offset, owner) = (self.progress.offset, self.owner);
        let suspect = owner.suspect.filter(|suspect| suspect.offset >= offset);
        let mut out = Writer::new();
        out.bytes(&self.origin.topic.0);
        out.bits(32, self.origin.cluster.0.into());
        out.flag(owner.is_running);
        out.flag(suspect.is_some());
        out.flag(self.pointer.is_some());
        out.bits(5, owner.deaths.min(31).into());
        if let Some(suspect) = suspect {
            out.number((suspect.offset - offset) as u64);
            out.number(suspect.failures.into());
        }
        let room = bytes_in(limit).saturating_sub(CHECKSUM_BYTES) as u64 * 8;
        let kept = match &self.pointer {
            Some(pointer) => {
                out.flag(pointer.is_second_key);
                out.bits(7, pointer.parts.len() as u64);
                out.bits(32, pointer.checksum.into());
                for &(partition, offset) in &pointer.parts {
                    out.number(partition as u64);
                    out.number(offset as u64);
                }
                Kept::Everything
            }
            None => heads::write(&mut out, &self.progress, room),
        };
        if out.len() > room {
            let is_all_said = self.pointer.is_none() && self.progress.end() == offset;
            let kept = match is_all_said {
                true => Kept::Everything,
                false => Kept::Below(offset),
            };
            return (String::new(), kept);
        }
        let mut bytes = out.finish();
        bytes.extend(checksum(offset, &bytes).to_be_bytes());
        (PREFIX.to_owned() + &URL_SAFE_NO_PAD.encode(bytes), kept)
    }

    /// Reads the metadata of a commit at `offset`. `None` if it is foreign, damaged or another offset's.
    pub fn decode(offset: i64, text: &[u8]) -> Option<Self> {
        if let Some(text) = text.strip_prefix(format1::PREFIX.as_bytes()) {
            return format1::read(offset, &unseal(offset, text)?);
        }
        let text = str::from_utf8(text).ok()?.strip_prefix(PREFIX)?;
        let bytes = unseal(offset, text.trim_end_matches(PADDING).as_bytes())?;
        let mut reader = Reader::new(&bytes);
        let mut metadata = Self::at(offset);
        metadata.origin.topic = TopicId(reader.array()?);
        metadata.origin.cluster = ClusterId(reader.bits(32)? as u32);
        metadata.owner.is_running = reader.flag()?;
        let (has_suspect, has_pointer) = (reader.flag()?, reader.flag()?);
        metadata.owner.deaths = reader.bits(5)? as u32;
        if has_suspect {
            metadata.owner.suspect = Some(Suspect {
                offset: offset.checked_add_unsigned(reader.number()?)?,
                failures: reader.number()?.try_into().ok()?,
            });
        }
        if has_pointer {
            let (is_second_key, count) = (reader.flag()?, reader.bits(7)?);
            let checksum = reader.bits(32)? as u32;
            let mut part = |_| {
                let partition = reader.number()?.try_into().ok()?;
                Some((partition, reader.number()?.try_into().ok()?))
            };
            metadata.pointer = Some(Pointer {
                is_second_key,
                checksum,
                parts: (0..count).map(&mut part).collect::<Option<_>>()?,
            });
        } else {
            metadata.progress = heads::read(&mut reader, offset)?;
        }
        Some(metadata)
    }
}

/// Fills metadata up to `limit`, which shows whether the broker takes that much.
pub fn pad(text: &mut String, limit: usize) {
    text.extend(std::iter::repeat_n(PADDING, limit - text.len()));
}

/// The bytes of a snapshot for the overflow topic, and their checksum.
pub fn write_snapshot(progress: &Progress) -> (Vec<u8>, u32, Kept) {
    let mut out = Writer::new();
    let room = (SNAPSHOT_PART_BYTES * SNAPSHOT_PARTS_MAX * 8) as u64;
    let kept = heads::write(&mut out, progress, room);
    let bytes = out.finish();
    let checksum = checksum(progress.offset, &bytes);
    (bytes, checksum, kept)
}

/// `None` if these are not the bytes that the commit at `offset` points at.
pub fn read_snapshot(offset: i64, pointer: &Pointer, bytes: &[u8]) -> Option<Progress> {
    let is_sound = checksum(offset, bytes) == pointer.checksum;
    is_sound.then(|| heads::read(&mut Reader::new(bytes), offset))?
}

pub(super) fn bits_for_heads(limit: usize) -> u64 {
    bytes_in(limit).saturating_sub(FIXED_BYTES_MAX) as u64 * 8
}

fn bytes_in(limit: usize) -> usize {
    limit.saturating_sub(PREFIX.len()) * 3 / 4
}

fn unseal(offset: i64, text: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = URL_SAFE_NO_PAD.decode(text).ok()?;
    let sum = bytes.split_off(bytes.len().checked_sub(CHECKSUM_BYTES)?);
    (offset >= 0 && sum == checksum(offset, &bytes).to_be_bytes()).then_some(bytes)
}

fn checksum(offset: i64, body: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&offset.to_be_bytes());
    hasher.update(body);
    hasher.finalize()
}
