//! Which of a partition's records have settled, in the form that commits store.
//!
//! Only a lane's first unsettled record can settle. So progress is a frontier and, for each lane
//! that lags behind it, that first record: its head.

mod inheritance;
pub mod metadata;
mod room;

use std::ops::Range;

pub(super) use self::inheritance::{Inheritance, Run, Verdict};
pub(super) use self::room::Room;
use super::ids::KeyHash;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    /// The commit point. Everything below it has settled.
    pub offset: i64,
    /// From here on only `settled` has. Below it, everything that no head stands for.
    pub frontier: i64,
    /// Ascending.
    pub heads: Vec<Head>,
    /// How many leading bits of the heads' key hashes are known.
    pub hash_bits: u32,
    /// Ascending and not empty. They come from format 1, and are carried until they are passed.
    pub settled: Vec<Range<i64>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    pub offset: i64,
    pub kind: HeadKind,
    /// The key's hash, with the bits that are not known cleared. 0 for a null key.
    pub key: u64,
    pub note: Note,
}

/// Which unsettled records a head stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HeadKind {
    /// This record. Later ones of its key may have settled.
    Single,
    /// This record. No later one of its key has settled.
    InOrder,
    /// This record, and all of its key up to the frontier.
    From,
    /// All of this record's key up to the frontier, but not the record itself.
    After,
}

/// What is worth knowing about a head, and can be left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Note {
    pub failures: u32,
    /// The end of its retry delay, in milliseconds since 1970. 0 for none.
    pub due_ms: u64,
    /// About how many records wait behind it.
    pub followers: u64,
}

impl Progress {
    pub fn at(offset: i64) -> Self {
        Self {
            offset,
            frontier: offset,
            heads: Vec::new(),
            hash_bits: 0,
            settled: Vec::new(),
        }
    }

    /// Takes heads in any order. Those that the frontier makes needless are left out.
    pub fn new(mut heads: Vec<Head>, frontier: i64, hash_bits: u32) -> Self {
        heads.retain(|head| head.start() < frontier);
        for head in &mut heads {
            head.key = KeyHash::from_bits(head.key).map_or(0, |key| key.prefix(hash_bits));
        }
        heads.sort_unstable_by_key(|head| (head.offset, head.kind));
        // A record that is listed by itself may also be where its key's run begins.
        heads.dedup_by(|run, single| {
            if run.offset == single.offset && run.kind.is_run() {
                (single.kind, single.key) = (HeadKind::From, run.key);
                single.note.followers = run.note.followers;
            }
            run.offset == single.offset
        });
        Self {
            offset: heads.first().map_or(frontier, Head::start),
            frontier,
            heads,
            hash_bits,
            settled: Vec::new(),
        }
    }

    /// Forgets that anything from `end` on has settled.
    pub fn cut(&mut self, end: i64) {
        self.heads.retain(|head| head.start() < end);
        self.settled.retain_mut(|range| {
            range.end = range.end.min(end);
            !range.is_empty()
        });
        (self.offset, self.frontier) = (self.offset.min(end), self.frontier.min(end));
    }

    /// Adds a settled range past the frontier and all other ranges.
    pub fn push(&mut self, range: Range<i64>) {
        match range.start == self.offset && self.end() == self.offset {
            true => *self = Self::at(range.end),
            false => self.settled.push(range),
        }
    }

    /// How many offsets the heads can lie at. One of kind `After` may be just below the commit point.
    pub fn span(&self) -> u64 {
        self.frontier.abs_diff(self.offset - 1)
    }

    /// One past the last offset that may have settled.
    pub fn end(&self) -> i64 {
        self.settled.last().map_or(self.frontier, |range| range.end)
    }
}

impl Head {
    pub fn new(offset: i64, kind: HeadKind) -> Self {
        Self {
            offset,
            kind,
            key: 0,
            note: Note::default(),
        }
    }

    pub(super) fn with_key(self, key: Option<KeyHash>) -> Self {
        Self {
            key: key.map_or(0, |key| key.prefix(KeyHash::BITS)),
            ..self
        }
    }

    /// The lowest offset that it can stand for.
    pub fn start(&self) -> i64 {
        self.offset + i64::from(self.kind == HeadKind::After)
    }
}

impl HeadKind {
    /// Whether it stands for later records too.
    pub fn is_run(self) -> bool {
        matches!(self, Self::From | Self::After)
    }
}

impl Note {
    pub(super) fn is_troubled(&self) -> bool {
        self.failures > 0 || self.due_ms > 0
    }
}
