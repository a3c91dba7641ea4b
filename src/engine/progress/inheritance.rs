//! What an earlier owner settled, for as long as some of it lies ahead of the reader.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use super::{Head, HeadKind, Note, Progress, metadata};
use crate::engine::ids::KeyHash;

pub struct Inheritance {
    frontier: i64,
    hash_bits: u32,
    /// The heads that have not been read yet.
    heads: VecDeque<Head>,
    unread_runs: usize,
    /// The runs whose key is known.
    runs: BTreeMap<KeyHash, Run>,
    /// Runs whose head is no longer in the log. Any key with such a prefix may be theirs.
    orphans: Vec<Head>,
    orphan_prefixes: BTreeSet<u64>,
    settled: VecDeque<Range<i64>>,
    settled_bits: u64,
}

/// A key's records up to the inherited frontier, all unsettled.
#[derive(Clone, Copy)]
pub struct Run {
    /// The record of that key that they follow.
    pub anchor: i64,
    pub count: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Settled,
    /// Settled, perhaps behind an unsettled record of its lane: format 1 does not say.
    SettledInRange,
    /// Unsettled, and already counted among the heads.
    Head(Head),
    /// Unsettled, as one of a run.
    Follower,
    /// Unsettled, since the earlier owner never got this far.
    New,
}

impl Inheritance {
    /// `None` if the commit point says it all.
    pub fn new(progress: Progress) -> Option<Self> {
        (progress.end() > progress.offset).then(|| Self {
            frontier: progress.frontier,
            hash_bits: progress.hash_bits,
            unread_runs: progress.heads.iter().filter(|it| it.kind.is_run()).count(),
            heads: progress.heads.into(),
            runs: BTreeMap::new(),
            orphans: Vec::new(),
            orphan_prefixes: BTreeSet::new(),
            settled_bits: metadata::bits_for_ranges(progress.frontier, &progress.settled),
            settled: progress.settled.into(),
        })
    }

    pub fn frontier(&self) -> i64 {
        self.frontier
    }

    /// One past the last offset that an earlier owner may have settled.
    pub fn end(&self) -> i64 {
        self.settled.back().map_or(self.frontier, |range| range.end)
    }

    /// How many heads it adds to a commit.
    pub fn head_count(&self) -> usize {
        self.heads.len() + self.runs.len() + self.orphans.len()
    }

    pub fn has_runs(&self) -> bool {
        self.unread_runs + self.runs.len() + self.orphans.len() > 0
    }

    /// What its ranges take of a commit.
    pub fn settled_bits(&self) -> u64 {
        self.settled_bits
    }

    /// The lowest offset of the heads that it adds.
    pub fn floor(&self) -> Option<i64> {
        let firsts = self.heads.front().into_iter().chain(self.orphans.first());
        let anchors = self.runs.values().map(|run| run.anchor);
        firsts.map(|head| head.offset).chain(anchors).min()
    }

    /// The next offset that must be read, if none before it need be.
    pub fn next_wanted(&self) -> Option<i64> {
        let is_sparse = self.runs.is_empty() && self.orphans.is_empty();
        is_sparse.then(|| self.heads.front().map_or(self.frontier, |head| head.offset))
    }

    /// About how many records from `position` on have settled.
    pub fn settled_from(&self, position: i64) -> u64 {
        let heads = self.heads.iter().chain(&self.orphans);
        let unsettled = (heads.map(|head| head.note.followers + 1))
            .chain(self.runs.values().map(|run| run.count))
            .sum();
        let ranges = self.ranges_from(position).map(|it| it.end - it.start);
        ((self.frontier - position).max(0) as u64).saturating_sub(unsettled)
            + ranges.sum::<i64>() as u64
    }

    /// The reader has passed every offset below `position`. Heads that it did not find are gone.
    pub fn advance(&mut self, position: i64) {
        while let Some(head) = self.heads.pop_front_if(|head| head.offset < position) {
            self.unread_runs -= usize::from(head.kind.is_run());
            let key = KeyHash::from_bits(head.key).filter(|_| self.hash_bits == KeyHash::BITS);
            match key {
                _ if !head.kind.is_run() => {}
                Some(key) => self.open_run(key, head),
                None => {
                    self.orphan_prefixes.insert(head.key);
                    self.orphans.push(head);
                }
            }
        }
        if position >= self.frontier {
            (self.runs, self.orphans, self.orphan_prefixes) = Default::default();
        }
        let before = self.settled.len();
        while (self.settled.pop_front_if(|range| range.end <= position)).is_some() {}
        if self.settled.len() < before {
            self.settled_bits = metadata::bits_for_ranges(position, self.settled.make_contiguous());
        }
    }

    /// Call [`Inheritance::advance`] to `offset` first.
    pub fn judge(&self, offset: i64, key: Option<KeyHash>) -> Verdict {
        if offset >= self.frontier {
            return match self.settled.front() {
                Some(range) if range.contains(&offset) => Verdict::SettledInRange,
                _ => Verdict::New,
            };
        }
        let is_in_run = key.is_some_and(|key| {
            self.runs.contains_key(&key)
                || self.orphan_prefixes.contains(&key.prefix(self.hash_bits))
        });
        match self.heads.front().filter(|head| head.offset == offset) {
            Some(&head) if head.kind != HeadKind::After => Verdict::Head(head),
            _ if is_in_run => Verdict::Follower,
            _ => Verdict::Settled,
        }
    }

    /// The record that was judged has been dealt with.
    pub fn pass(&mut self, offset: i64, key: Option<KeyHash>) {
        if let Some(run) = key.and_then(|key| self.runs.get_mut(&key)) {
            (run.anchor, run.count) = (offset, run.count.saturating_sub(1));
        }
        // A record of another key has the head's offset only if the log was cut and filled again.
        let is_anchor = |head: &mut Head| {
            let is_same_key = key.is_some_and(|key| key.prefix(self.hash_bits) == head.key);
            head.offset == offset && head.kind.is_run() && is_same_key
        };
        if let Some((key, head)) = key.zip(self.heads.pop_front_if(is_anchor)) {
            self.unread_runs -= 1;
            self.open_run(key, head);
        }
        self.advance(offset + 1);
    }

    /// Hands over the runs whose key is known, to an owner that keeps lanes by key itself.
    pub fn take_runs(&mut self) -> BTreeMap<KeyHash, Run> {
        std::mem::take(&mut self.runs)
    }

    /// What the next commit must still say of it, and how much of these heads' hashes is known.
    pub fn heads(&self) -> (impl Iterator<Item = Head>, u32) {
        let runs = self.runs.iter().map(|(&key, run)| Head {
            note: Note {
                followers: run.count,
                ..Note::default()
            },
            ..Head::new(run.anchor, HeadKind::After).with_key(Some(key))
        });
        let hash_bits = match (self.unread_runs + self.orphans.len(), self.heads.len()) {
            (0, 0) => KeyHash::BITS,
            // Short of a whole hash, only runs have one.
            (0, _) => self.hash_bits.max(KeyHash::BITS - 1),
            _ => self.hash_bits,
        };
        let unread = self.heads.iter().chain(&self.orphans).copied();
        (unread.chain(runs), hash_bits)
    }

    pub fn ranges_from(&self, position: i64) -> impl Iterator<Item = Range<i64>> {
        let ahead = self.settled.iter().filter(move |it| it.end > position);
        ahead.map(move |range| range.start.max(position)..range.end)
    }

    fn open_run(&mut self, key: KeyHash, head: Head) {
        let (anchor, count) = (head.offset, head.note.followers);
        self.runs.insert(key, Run { anchor, count });
    }
}
