//! What the broker holds for a partition, and whether it is out of date.

use std::time::{Duration, Instant};

use crate::engine::progress::Progress;
use crate::engine::progress::metadata::Pointer;

/// A commit is written again this often, as the Java client's is. Under KIP-848 the broker counts
/// its expiry from then, and a commit that passes shows that the group still has this member.
const RENEWAL_PERIOD: Duration = Duration::from_secs(5);
/// A snapshot that has not changed is written again this often, ahead of its topic's retention.
const SNAPSHOT_LIFE: Duration = Duration::from_secs(3600);
/// The pace of a partition's snapshots, unless something waits for the commit.
const SNAPSHOT_BYTES_PER_SECOND: f64 = 256e3;

pub struct Checkpoint {
    stored: Option<Draft>,
    /// The metadata of `stored`, unless a commit has failed since, and may have been stored.
    stored_text: Option<String>,
    /// When the oldest change that no draft has taken up was made.
    dirty_since: Option<Instant>,
    /// The same for the commit in flight.
    sent_since: Option<Instant>,
    renew_at: Instant,
    drafts: u64,
    snapshot: Snapshot,
    /// When the next snapshot may be written, and when it must.
    next_snapshot: (Instant, Instant),
    is_second_key_free: bool,
}

/// A partition's progress at one moment, on its way to the broker.
#[derive(Clone)]
pub struct Draft {
    /// Counts the ownership's drafts.
    pub version: u64,
    pub offset: i64,
    pub leader_epoch: Option<i32>,
    /// It has all that had settled below this offset.
    pub covered_end: i64,
    /// How many deliveries had had their answer.
    pub answered: usize,
    pub pointer: Option<Pointer>,
    pub may_lose_delays: bool,
    /// `None` for a renewal.
    dirty_since: Option<Instant>,
}

enum Snapshot {
    None,
    Writing(Draft),
    /// No other is written until a commit points at this one, or it could be compacted away.
    Written(Draft),
}

impl Checkpoint {
    /// The first commit is due at once: it says that the partition has a running owner.
    pub fn new(
        now: Instant,
        committed: Option<&Progress>,
        leader_epoch: Option<i32>,
        pointer: Option<Pointer>,
    ) -> Self {
        Self {
            is_second_key_free: pointer.as_ref().is_some_and(|it| !it.is_second_key),
            stored: committed.map(|progress| Draft {
                version: 0,
                offset: progress.offset,
                leader_epoch,
                covered_end: i64::MAX,
                answered: 0,
                may_lose_delays: false,
                pointer,
                dirty_since: None,
            }),
            stored_text: None,
            dirty_since: None,
            sent_since: None,
            renew_at: now,
            drafts: 0,
            snapshot: Snapshot::None,
            next_snapshot: (now, now + RENEWAL_PERIOD),
        }
    }

    /// For an ownership that has gone elsewhere than the commit of the one before.
    pub fn after(now: Instant, earlier: &Self) -> Self {
        Self {
            dirty_since: Some(now),
            is_second_key_free: earlier.is_second_key_free,
            ..Self::new(now, None, None, None)
        }
    }

    /// Which of its two keys the next snapshot takes: not the one that the broker's commit needs.
    pub fn is_second_key_free(&self) -> bool {
        self.is_second_key_free
    }

    pub fn stored(&self) -> Option<&Draft> {
        self.stored.as_ref()
    }

    #[inline]
    pub fn touch(&mut self, now: Instant) {
        self.dirty_since.get_or_insert(now);
    }

    pub fn renew(&mut self, now: Instant) {
        self.renew_at = self.renew_at.min(now);
    }

    /// Has the next commit include the partition. Returns the first draft that will have every
    /// change so far.
    pub fn demand_draft(&mut self, now: Instant) -> u64 {
        self.touch(now);
        self.renew(now);
        self.drafts + 1
    }

    /// Gives up a snapshot that is too old for a transaction. No commit has pointed at it, since a
    /// transaction that fails stores nothing.
    pub fn drop_snapshot_before(&mut self, version: u64) {
        if let Some(mut draft) = self.written().filter(|it| it.version < version).cloned() {
            self.put_back(&mut draft);
            self.snapshot = Snapshot::None;
        }
    }

    /// Those nearly due go along with one that is, so that quiet partitions come to share a commit.
    pub fn is_renewal_due(&self, now: Instant, with_others: bool) -> bool {
        self.renew_at <= now + RENEWAL_PERIOD / 2 * with_others.into()
    }

    pub fn is_dirty(&self) -> bool {
        self.dirty_since.is_some()
    }

    /// When the oldest change that the broker does not hold was made.
    pub fn uncommitted_since(&self) -> Option<Instant> {
        let drafted = match &self.snapshot {
            Snapshot::Writing(draft) | Snapshot::Written(draft) => draft.dirty_since,
            Snapshot::None => None,
        };
        self.sent_since.or(drafted).or(self.dirty_since)
    }

    /// The draft that has every change so far, if one has.
    pub fn complete_version(&self) -> Option<u64> {
        let is_stored = self.uncommitted_since().is_none();
        (!self.is_dirty()).then_some(if is_stored { 0 } else { self.drafts })
    }

    /// A snapshot that waits for its commit.
    pub fn written(&self) -> Option<&Draft> {
        match &self.snapshot {
            Snapshot::Written(draft) => Some(draft),
            _ => None,
        }
    }

    /// Whether there is reason to look at the progress again, given what a snapshot costs.
    pub fn wants_draft(&self, now: Instant, is_urgent: bool) -> bool {
        let (may_at, must_at) = self.next_snapshot;
        match self.snapshot {
            Snapshot::None if self.pointer().is_some() => {
                now >= must_at || (self.is_dirty() && (is_urgent || now >= may_at))
            }
            Snapshot::None => true,
            Snapshot::Writing(_) | Snapshot::Written(_) => false,
        }
    }

    pub fn pointer(&self) -> Option<&Pointer> {
        self.stored.as_ref()?.pointer.as_ref()
    }

    /// Takes up every change so far.
    pub fn draft(&mut self, offset: i64, leader_epoch: Option<i32>, answered: usize) -> Draft {
        let stored = self.stored.as_ref().map(|stored| stored.offset);
        // Going back would redeliver to the next owner what we have said is stored.
        assert!(Some(offset) >= stored, "the commit point went back");
        self.drafts += 1;
        Draft {
            version: self.drafts,
            offset,
            leader_epoch,
            covered_end: i64::MAX,
            answered,
            may_lose_delays: false,
            pointer: None,
            dirty_since: self.dirty_since.take(),
        }
    }

    /// The draft's changes are still to be stored.
    pub fn put_back(&mut self, draft: &mut Draft) {
        self.dirty_since = draft.dirty_since.take().or(self.dirty_since);
    }

    pub fn begin_snapshot(&mut self, now: Instant, draft: Draft, bytes: usize) {
        let rest = Duration::from_secs_f64(bytes as f64 / SNAPSHOT_BYTES_PER_SECOND);
        self.next_snapshot = (now + rest, now + SNAPSHOT_LIFE);
        self.snapshot = Snapshot::Writing(draft);
    }

    /// `parts` says where the snapshot is, if it was written.
    pub fn end_snapshot(&mut self, now: Instant, parts: Option<Vec<(i32, i64)>>) {
        let Snapshot::Writing(mut draft) = std::mem::replace(&mut self.snapshot, Snapshot::None)
        else {
            unreachable!("one result for each write");
        };
        match draft.pointer.as_mut().zip(parts) {
            Some((pointer, parts)) => {
                pointer.parts = parts;
                self.snapshot = Snapshot::Written(draft);
            }
            None => {
                self.put_back(&mut draft);
                self.next_snapshot = (now, now);
            }
        }
    }

    /// True if the broker is known to hold just this already, and the draft counts as stored.
    pub fn absorb(&mut self, draft: &Draft, text: &str) -> bool {
        let is_same = self.stored_text.as_deref() == Some(text)
            && (self.stored.as_ref()).is_some_and(|stored| stored.offset == draft.offset);
        if is_same {
            self.store(draft.clone());
        }
        is_same
    }

    /// True for a renewal.
    pub fn note_sent(&mut self, draft: &Draft) -> bool {
        self.sent_since = draft.dirty_since;
        draft.dirty_since.is_none()
    }

    pub fn note_stored(&mut self, now: Instant, draft: Draft, text: String, is_current: bool) {
        if self.written().is_some_and(|it| it.version == draft.version) {
            self.snapshot = Snapshot::None;
        }
        self.store(draft);
        (self.stored_text, self.sent_since) = (Some(text), None);
        self.renew_at = now + RENEWAL_PERIOD * is_current.into();
    }

    pub fn note_failed(&mut self, mut draft: Draft) {
        if self.written().is_none_or(|it| it.version != draft.version) {
            self.put_back(&mut draft);
        }
        (self.stored_text, self.sent_since) = (None, None);
    }

    fn store(&mut self, mut draft: Draft) {
        draft.dirty_since = None;
        if let Some(pointer) = &draft.pointer {
            self.is_second_key_free = !pointer.is_second_key;
        }
        self.stored = Some(draft);
    }
}
