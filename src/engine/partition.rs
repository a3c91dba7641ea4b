//! One owned partition: its lanes, and what feeds and records them.

mod checkpoint;
mod intake;
mod queue;
mod reading;
mod table;

use std::time::{Duration, Instant};

pub(super) use self::checkpoint::{Checkpoint, Draft};
use self::intake::Intake;
pub(super) use self::intake::Rules;
pub(super) use self::reading::Reading;
pub use self::reading::{Obstacle, ObstacleKind};
pub(super) use self::table::Partitions;
use super::fetched::{Fetched, Sifted};
use super::ids::{KeyHash, Ownership, ReadId, RouteId, SlotId, Ticket};
use super::policy::Deaths;
use super::progress::metadata::{Metadata, Origin, Owner, Pointer};
use super::progress::{HeadKind, Progress, Room};
use super::settings::{Ordering, RouteSettings};
use super::store::{Lanes, PARKED_BYTES};
use crate::record::{PartitionId, Position};

/// The longest that lending waits for an ownership's first commit.
const OPENING_TIME: Duration = Duration::from_secs(1);
/// A record that is put off for longer than the default `retry.max_delay` is put off on purpose.
pub const LONG_DELAY: Duration = Duration::from_secs(60);
/// Over so few offsets, listing every unsettled record is short, and quick for the next owner.
const SHORT_SPAN: i64 = 20_000;

/// Where a new ownership begins.
#[derive(Clone, Debug, Default)]
pub struct Start {
    pub origin: Origin,
    /// The group's commit, or `None` to read from the start of the log.
    pub committed: Option<Progress>,
    /// The commit's, as are the two below.
    pub leader_epoch: Option<i32>,
    pub owner: Owner,
    pub pointer: Option<Pointer>,
}

impl Start {
    /// With a pointer, `committed` is only the commit point until the caller fills it in.
    pub fn after(origin: Origin, commit: Metadata, leader_epoch: Option<i32>) -> Self {
        Self {
            origin,
            committed: Some(commit.progress),
            leader_epoch,
            owner: commit.owner,
            pointer: commit.pointer,
        }
    }
}

pub struct Partition {
    pub id: PartitionId,
    pub ownership: Ownership,
    /// Its place among the per-topic counts.
    pub topic: usize,
    pub route: RouteId,
    pub origin: Origin,
    pub reading: Reading,
    pub lanes: Lanes,
    pub checkpoint: Checkpoint,
    pub deaths: Deaths,
    intake: Intake,
    stage: Stage,
    is_paused: bool,
    /// When a record last settled, or the partition last went from empty to holding one.
    progressed_at: Instant,
    /// Deliveries so far.
    lent: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// Waiting for its first commit, until a deadline that is set once there is one to make. That
    /// commit shows how much metadata the broker takes, and counts the last owner's death.
    Opening(Option<Instant>),
    Open,
    Draining,
}

impl Partition {
    pub fn new(
        now: Instant,
        (id, topic): (PartitionId, usize),
        (route, settings): (RouteId, &RouteSettings),
        (ownership, read): (Ownership, ReadId),
        start: Start,
        rules: &Rules,
    ) -> Self {
        let committed = start.committed.as_ref();
        let checkpoint = Checkpoint::new(now, committed, start.leader_epoch, start.pointer);
        let mut lanes = Lanes::new(
            settings.ordering,
            rules.seed,
            committed.map_or(0, |it| it.frontier),
        );
        let (intake, position) =
            Intake::new(now, start.committed, settings.delay, &mut lanes, rules);
        lanes.take_news();
        lanes.look_up_oldest();
        Self {
            id,
            ownership,
            topic,
            route,
            origin: start.origin,
            reading: Reading::new(read, position, start.leader_epoch),
            lanes,
            checkpoint,
            deaths: Deaths::after(start.owner),
            intake,
            stage: Stage::Opening(position.map(|_| now + OPENING_TIME)),
            is_paused: false,
            progressed_at: now,
            lent: 0,
        }
    }

    /// Follows an earlier ownership by this process, which a seek or a cut log has ended.
    pub fn take_over(&mut self, now: Instant, earlier: &Self, read_goes_on: bool) {
        self.reading.follow(&earlier.reading, read_goes_on);
        self.checkpoint = Checkpoint::after(now, &earlier.checkpoint);
        if !earlier.is_opening() {
            self.stage = earlier.stage;
        }
    }

    #[inline]
    pub fn ticket(&self, slot: SlotId) -> Ticket {
        Ticket {
            ownership: self.ownership,
            slot,
            offset: self.lanes.slot(slot).offset(),
        }
    }

    /// Whether the ticket's record is still unsettled. The caller has checked the ownership.
    #[inline]
    pub fn holds(&self, ticket: Ticket) -> bool {
        self.lanes.holds(ticket.slot, ticket.offset)
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
    }

    pub fn is_draining(&self) -> bool {
        self.stage == Stage::Draining
    }

    pub fn is_drained(&self) -> bool {
        self.lanes.tally().leased + self.lanes.tally().writing == 0
    }

    /// Stops lending, and has the next commit say that this owner ended cleanly.
    pub fn drain(&mut self, now: Instant) {
        self.stage = Stage::Draining;
        self.checkpoint.renew(now);
        if self.deaths.count() > 0 && self.reading.position().is_some() {
            self.checkpoint.touch(now);
        }
    }

    pub fn is_opening(&self) -> bool {
        matches!(self.stage, Stage::Opening(_))
    }

    pub fn open(&mut self) {
        if self.is_opening() {
            self.stage = Stage::Open;
        }
    }

    pub fn prolong_opening(&mut self, now: Instant) {
        if let Stage::Opening(Some(deadline)) = &mut self.stage {
            *deadline = now + OPENING_TIME;
        }
    }

    #[inline]
    pub fn may_lend(&self) -> bool {
        self.stage == Stage::Open && !self.is_paused
    }

    /// Whether an ordinary batch can take something from it.
    #[inline]
    pub fn has_ready(&self) -> bool {
        self.may_lend() && self.lanes.ready_len() > 0 && self.deaths.allowance() > 0
    }

    pub fn note_lent(&mut self, now: Instant, count: usize, deadline: Instant) {
        self.lent += count;
        self.deaths.note_lent(now, count, deadline);
    }

    pub fn lent(&self) -> usize {
        self.lent
    }

    pub fn note_progress(&mut self, now: Instant) {
        self.progressed_at = now;
    }

    /// For how long it has held records and settled none.
    pub fn stuck_for(&self, now: Instant) -> Duration {
        match self.is_empty() {
            true => Duration::ZERO,
            false => now.saturating_duration_since(self.progressed_at),
        }
    }

    pub fn next_timeout(&self) -> Option<Instant> {
        let own = match self.stage {
            Stage::Opening(deadline) => deadline,
            Stage::Open => self.intake.delayed_until(),
            Stage::Draining => None,
        };
        own.into_iter().chain(self.lanes.next_timeout()).min()
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        if matches!(self.stage, Stage::Opening(Some(deadline)) if deadline <= now) {
            self.open();
        }
        self.lanes.handle_timeout(now);
    }

    /// Takes in the first reader's next record, which is not below the position.
    #[inline]
    pub fn take_in(&mut self, now: Instant, rules: &Rules, fetched: Fetched, read_at: u32) {
        self.move_to(now, fetched.position.offset);
        self.reading.pass(&fetched);
        if fetched.sifted == Sifted::Unwanted && self.is_empty() {
            self.checkpoint.touch(now);
        }
        let is_open = self.stage == Stage::Open;
        (self.intake).take(now, rules, &mut self.lanes, (fetched, read_at), is_open);
    }

    /// The log holds no record from the position up to `offset`.
    #[inline]
    pub fn move_to(&mut self, now: Instant, offset: i64) {
        if self.is_empty() {
            self.progressed_at = now;
        }
        let has_moved = self.reading.position() != Some(offset);
        if (has_moved && self.is_empty()) || self.intake.inherited_end().is_some() {
            self.checkpoint.touch(now);
        }
        if self.stage == Stage::Opening(None) {
            self.stage = Stage::Opening(Some(now + OPENING_TIME));
        }
        self.reading.move_to(offset);
    }

    /// Moves records that were read into their lanes, as far as a commit could record them.
    #[inline]
    pub fn admit(&mut self, now: Instant, rules: &Rules) {
        if let Some(position) = self
            .reading
            .position()
            .filter(|_| self.stage == Stage::Open)
            && self.intake.admit(now, rules, &mut self.lanes, position)
        {
            self.checkpoint.touch(now);
        }
    }

    /// Whether this record shows that the log was cut: it takes an offset that we have passed, or
    /// one that an earlier owner settled before the record's epoch began.
    #[inline]
    pub fn is_cut_at(&self, record: Position) -> bool {
        self.reading.position() > Some(record.offset)
            || (self.reading.is_newer(record) && self.intake.inherited_end() > Some(record.offset))
    }

    /// How far the log must reach for what is known of it to be true.
    pub fn known_end(&self) -> Option<i64> {
        self.reading.position().max(self.intake.inherited_end())
    }

    /// Where the next record that matters is, if an earlier owner settled all before it.
    pub fn next_wanted(&self) -> Option<i64> {
        self.intake.next_wanted()
    }

    /// For how long a commit has had no room for the next record.
    pub fn full_for(&self, now: Instant) -> Option<Duration> {
        self.intake.full_for(now)
    }

    /// When its next record is due, if that waits for the route's `delay`.
    pub fn delayed_until(&self) -> Option<Instant> {
        self.intake.delayed_until()
    }

    /// Drops the records that are in no lane yet. Reading rests, then begins again at the first.
    pub fn drop_queue(&mut self, read: ReadId) {
        if let Some(first) = self.intake.drop_queue() {
            self.reading.jump(read, first);
        }
    }

    /// Whether reading on would bring nothing that can be kept.
    pub fn is_sated(&self) -> bool {
        let is_only_lane_parked =
            self.lanes.ordering() == Ordering::Partition && self.lanes.tally().tails > 0;
        (is_only_lane_parked || self.intake.has_dropped_queue()) && !self.reading.is_doubted()
    }

    /// Whether a commit would still fit if a lane's later records were known only by their key.
    pub fn may_fold(&self, rules: &Rules) -> bool {
        let position = self.frontier().unwrap_or(0);
        self.intake.fits_by_lane(rules, &self.lanes, position)
    }

    /// The records in memory.
    pub fn held(&self) -> usize {
        self.lanes.tally().slots - self.lanes.tally().missing + self.intake.len()
    }

    pub fn held_bytes(&self) -> usize {
        self.lanes.tally().bytes() + self.intake.bytes()
    }

    pub fn queued_bytes(&self) -> usize {
        self.intake.bytes()
    }

    pub fn parked_bytes(&self) -> usize {
        (self.lanes.tally().missing + self.lanes.tally().tails) * PARKED_BYTES
    }

    /// The unsettled records that are in no lane, up to `end`.
    pub fn unread(&self, end: i64) -> u64 {
        let position = self.reading.position().unwrap_or(0);
        let ahead = (end - position).max(0) as u64;
        ahead.saturating_sub(self.intake.settled_from(position)) + self.intake.len() as u64
    }

    pub fn trim(&mut self) {
        self.lanes.trim();
        self.intake.trim();
    }

    /// The first offset that has not reached the lanes.
    pub fn frontier(&self) -> Option<i64> {
        self.intake.next_offset().or(self.reading.position())
    }

    /// Whether something waits for its next commit.
    pub fn is_awaited(&self) -> bool {
        self.stage != Stage::Open || self.deaths.is_wary()
    }

    pub fn is_renewal_due(&self, now: Instant, with_others: bool) -> bool {
        self.reading.position().is_some() && self.checkpoint.is_renewal_due(now, with_others)
    }

    pub fn owner(&self) -> Owner {
        self.deaths.owner(self.is_draining())
    }

    /// Takes up every change so far for a commit.
    pub fn draft(
        &mut self,
        now: Instant,
        rules: &Rules,
        room: Room,
        interval: Duration,
    ) -> Option<(Draft, Progress)> {
        let (progress, position) = (self.progress(rules, room)?, self.reading.position()?);
        if self.deaths.count() > 0 {
            let untried = self.lanes.lowest_untried(now + LONG_DELAY);
            let passed = untried.unwrap_or(i64::MAX).min(self.frontier()?);
            self.deaths.review(now, passed, position, interval);
        }
        let (epoch, answered) = (
            self.reading.leader_epoch(),
            self.lent - self.lanes.tally().leased,
        );
        Some((
            self.checkpoint.draft(progress.offset, epoch, answered),
            progress,
        ))
    }

    /// The broker holds this commit.
    pub fn note_stored(&mut self, now: Instant, draft: Draft, owner: Owner, text: String) {
        self.deaths
            .note_stored(owner.suspect, self.lent - draft.answered);
        let is_current = owner.is_running != self.is_draining();
        self.checkpoint.note_stored(now, draft, text, is_current);
        self.open();
    }

    /// What has settled. `room` only chooses between two ways to say it.
    pub fn progress(&self, rules: &Rules, room: Room) -> Option<Progress> {
        let frontier = self.frontier()?;
        let (lowest, noted_end) = self.lanes.extent();
        let lowest = lowest.unwrap_or(frontier);
        // The next owner can charge a suspect only if it is a head.
        let noted_end = noted_end.max(self.owner().suspect.map(|it| it.offset + 1));
        let end = (self.lanes.settled_end().max(lowest)).max(noted_end.unwrap_or(lowest));
        let inheritance = self.intake.inheritance();
        let with_inherited = |mut heads: Vec<_>, mut hash_bits: u32| {
            if let Some((inherited, known_bits)) = inheritance.map(|it| it.heads()) {
                heads.extend(inherited);
                hash_bits = hash_bits.min(known_bits);
            }
            Progress::new(heads, end, hash_bits)
        };
        let by_record = || with_inherited(self.lanes.heads_by_record(end, rules.clock), 0);
        let by_lane = || {
            let mut heads = self.lanes.heads_by_lane(end, rules.clock);
            if self.lanes.ordering() != Ordering::Key {
                heads.retain(|head| head.start() < end);
                (heads.iter_mut()).for_each(|it| (it.kind, it.key) = (HeadKind::Single, 0));
            }
            with_inherited(heads, KeyHash::BITS)
        };

        let has_runs = self.lanes.tally().tails > 0 || inheritance.is_some_and(|it| it.has_runs());
        let is_short = end - lowest <= SHORT_SPAN && noted_end.is_none() && inheritance.is_none();
        let room = room.without(inheritance.map_or(0, |it| it.settled_bits()));
        let listed = || {
            let progress = (!has_runs).then(by_record);
            progress.filter(|it| room.holds_records(it.heads.len(), it.span()))
        };
        let mut progress = is_short.then(listed).flatten().unwrap_or_else(|| {
            let progress = by_lane();
            // The next owner must have room for any outcome too.
            match room.holds_lanes(progress.heads.len(), progress.span()) {
                true => progress,
                false => listed().unwrap_or(progress),
            }
        });
        (inheritance.iter().flat_map(|it| it.ranges_from(frontier)))
            .for_each(|it| progress.push(it));
        Some(progress)
    }

    fn is_empty(&self) -> bool {
        self.lanes.tally().heads + self.intake.len() == 0
    }
}
