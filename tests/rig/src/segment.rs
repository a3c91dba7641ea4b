//! A partition's log as the broker keeps it on disk, to look into and to harm.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

/// A segment file.
pub struct Segment(pub(super) PathBuf);

/// A record batch in a segment. The constants are the positions of its fields.
#[derive(Clone, Copy, Debug)]
pub struct StoredBatch {
    /// Where it starts in the file.
    pub position: usize,
    pub size: usize,
    pub base_offset: i64,
    pub leader_epoch: i32,
    pub codec: &'static str,
}

impl StoredBatch {
    pub const BASE_OFFSET: usize = 0;
    /// Counts the bytes from the leader epoch on.
    pub const LENGTH: usize = 8;
    pub const LEADER_EPOCH: usize = 12;
    pub const MAGIC: usize = 16;
    /// The low byte of the attributes.
    const CODEC: usize = 22;

    fn read(file: &[u8], position: usize) -> Option<Self> {
        let bytes = &file[position..];
        let int = |at: usize| Some(i32::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
        let codec = usize::from(bytes.get(Self::CODEC)? & 7);
        Some(Self {
            position,
            size: Self::LEADER_EPOCH + int(Self::LENGTH)? as usize,
            base_offset: i64::from_be_bytes(*bytes.first_chunk()?),
            leader_epoch: int(Self::LEADER_EPOCH)?,
            codec: ["none", "gzip", "snappy", "lz4", "zstd"][codec],
        })
    }
}

impl Segment {
    pub fn bytes(&self) -> Vec<u8> {
        fs::read(&self.0).expect("read a segment")
    }

    /// The batches of a segment whose lengths are intact.
    pub fn batches(&self) -> Vec<StoredBatch> {
        let file = self.bytes();
        let next = |last: &StoredBatch| StoredBatch::read(&file, last.position + last.size);
        std::iter::successors(StoredBatch::read(&file, 0), next).collect()
    }

    #[track_caller]
    pub fn batch_at(&self, base_offset: i64) -> StoredBatch {
        let batches = self.batches();
        let found = batches
            .iter()
            .find(|batch| batch.base_offset == base_offset);
        *found.unwrap_or_else(|| panic!("no batch starts at {base_offset}: {batches:?}"))
    }

    /// Changes bytes in place. A running broker serves them at once; one that recovers from a kill
    /// would cut the log there instead.
    pub fn overwrite(&self, position: usize, bytes: &[u8]) {
        self.open()
            .write_all_at(bytes, position as u64)
            .expect("write to a segment");
    }

    /// Drops the batch that starts at `offset` and all after it, as a power cut drops what was not
    /// flushed. The broker must have been killed.
    #[track_caller]
    pub fn cut_at(&self, offset: i64) {
        let length = self.batch_at(offset).position as u64;
        self.open().set_len(length).expect("shorten a segment");
    }

    fn open(&self) -> File {
        let file = File::options().write(true).open(&self.0);
        file.expect("open a segment")
    }
}
