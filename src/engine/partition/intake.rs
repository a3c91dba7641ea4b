//! The way from the first reader into the lanes. A record enters its lane only if a commit could
//! record any outcome from then on, and if no earlier owner has settled it.

use std::time::{Duration, Instant};

use super::queue::{Queue, Queued};
use crate::engine::fetched::Sifted;
use crate::engine::ids::{KeyHash, SlotId};
use crate::engine::progress::{HeadKind, Inheritance, Note, Progress, Room, Run, Verdict};
use crate::engine::settings::{Clock, DELAY_MAX, Ordering};
use crate::engine::store::Lanes;
use crate::record::Position;

/// What all partitions go by.
pub struct Rules {
    pub clock: Clock,
    pub room: Room,
    pub seed: u64,
}

pub struct Intake {
    queue: Queue,
    inheritance: Option<Inheritance>,
    /// None of the inherited heads lies below this.
    inherited_floor: Option<i64>,
    state: State,
}

#[derive(Clone, Copy)]
enum State {
    Flowing,
    /// The next record waits until then for its route's `delay`.
    Delaying(Instant),
    /// Since then, a commit has had no room for the next record.
    Full(Instant),
    /// The same, and the queue has been dropped.
    Dropped(Instant),
}

impl Intake {
    /// Also returns where reading begins.
    pub fn new(
        now: Instant,
        mut committed: Option<Progress>,
        delay: Duration,
        lanes: &mut Lanes,
        rules: &Rules,
    ) -> (Self, Option<i64>) {
        if let Some(progress) = committed
            .as_mut()
            .filter(|it| names_every_lane(it, lanes.ordering()))
        {
            adopt(now, progress, lanes, rules);
        }
        let first_head = |it: &Progress| it.heads.first().map(|head| head.offset.max(0));
        let position = (committed.as_ref()).map(|it| first_head(it).unwrap_or(it.offset));
        let inheritance = committed.and_then(Inheritance::new);
        let intake = Self {
            queue: Queue::new(delay),
            inherited_floor: inheritance.as_ref().and_then(Inheritance::floor),
            inheritance,
            state: State::Flowing,
        };
        (intake, position)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.queue.len()
    }

    pub fn bytes(&self) -> usize {
        self.queue.bytes()
    }

    pub fn next_offset(&self) -> Option<i64> {
        self.queue.front().map(|it| it.position.offset)
    }

    pub fn inheritance(&self) -> Option<&Inheritance> {
        self.inheritance.as_ref()
    }

    #[inline]
    pub fn inherited_end(&self) -> Option<i64> {
        self.inheritance.as_ref().map(Inheritance::end)
    }

    pub fn settled_from(&self, position: i64) -> u64 {
        (self.inheritance.as_ref()).map_or(0, |it| it.settled_from(position))
    }

    pub fn next_wanted(&self) -> Option<i64> {
        let inheritance = self.inheritance.as_ref().filter(|_| self.queue.is_empty());
        inheritance?.next_wanted()
    }

    pub fn full_for(&self, now: Instant) -> Option<Duration> {
        match self.state {
            State::Flowing | State::Delaying(_) => None,
            State::Full(since) | State::Dropped(since) => {
                Some(now.saturating_duration_since(since))
            }
        }
    }

    pub fn delayed_until(&self) -> Option<Instant> {
        match self.state {
            State::Delaying(until) => Some(until),
            _ => None,
        }
    }

    pub fn has_dropped_queue(&self) -> bool {
        matches!(self.state, State::Dropped(_))
    }

    /// Returns where the queue began.
    pub fn drop_queue(&mut self) -> Option<Position> {
        let (State::Full(since), first) = (self.state, self.queue.front()?) else {
            return None;
        };
        let first = first.position;
        self.queue.clear();
        self.state = State::Dropped(since);
        Some(first)
    }

    pub fn trim(&mut self) {
        self.queue.trim();
    }

    #[inline]
    pub fn take(
        &mut self,
        now: Instant,
        rules: &Rules,
        lanes: &mut Lanes,
        record: Queued,
        is_open: bool,
    ) {
        if record.0.sifted == Sifted::Unwanted {
            lanes.note_filtered();
            // An earlier owner's run may begin at it, and is known by its key.
            if self.inheritance.is_none() {
                return;
            }
        }
        let refused = match is_open && self.queue.lets_by(now, rules.clock, &record.0) {
            true => self.try_admit(now, rules, lanes, record),
            false => Some(record),
        };
        if let Some(record) = refused {
            self.queue.push(now, rules.clock, record);
        }
    }

    /// Lets in as much of the queue as fits. True if that may have moved the commit point.
    #[inline]
    pub fn admit(&mut self, now: Instant, rules: &Rules, lanes: &mut Lanes, position: i64) -> bool {
        let is_idle = self.queue.is_empty() && matches!(self.state, State::Flowing);
        if is_idle && self.inheritance.is_none() {
            return false;
        }
        let (queued, had_inheritance) = (self.queue.len(), self.inheritance.is_some());
        while self.queue.holds_until(now, rules.clock).is_none()
            && let Some(record) = self.queue.pop()
        {
            let offset = record.0.position.offset;
            match self.try_admit(now, rules, lanes, record) {
                None => self.queue.forget(offset),
                Some(record) => {
                    self.queue.put_back(record);
                    if !self.raise_floor(lanes) {
                        break;
                    }
                }
            }
        }
        let has_moved = self.queue.len() < queued;
        self.state = match self.state {
            State::Dropped(since) if self.queue.is_empty() => {
                self.raise_floor(lanes);
                match self.fits(rules, lanes, position, 1) {
                    true => State::Flowing,
                    false => State::Dropped(since),
                }
            }
            _ if self.queue.is_empty() => State::Flowing,
            _ if let Some(until) = self.queue.holds_until(now, rules.clock) => {
                State::Delaying(until)
            }
            State::Full(since) if !has_moved => State::Full(since),
            _ => State::Full(now),
        };
        let frontier = self.next_offset().unwrap_or(position);
        self.advance_inheritance(lanes, frontier);
        had_inheritance && has_moved
    }

    pub fn fits_by_lane(&self, rules: &Rules, lanes: &Lanes, offset: i64) -> bool {
        let (room, inherited, span) = self.measure(rules, lanes, offset);
        let heads = lanes.tally().heads + inherited;
        heads <= 1 || room.holds_lanes(heads, span)
    }

    /// Whether a commit has room for one more record at `offset`, and for `added` more heads.
    #[inline]
    fn fits(&self, rules: &Rules, lanes: &Lanes, offset: i64, added: usize) -> bool {
        let (tally, (room, inherited, span)) = (lanes.tally(), self.measure(rules, lanes, offset));
        let heads = tally.heads + inherited + added;
        let has_runs = tally.tails > 0 || self.inheritance.as_ref().is_some_and(|it| it.has_runs());
        // The commit point alone records one lane, so there is always a way forward.
        tally.heads == 0
            || heads == 1
            || (!has_runs && room.holds_records(tally.slots + inherited + 1, span))
            || room.holds_lanes(heads, span)
    }

    /// The room for heads, how many are inherited, and over how many offsets all of them can lie.
    #[inline]
    fn measure(&self, rules: &Rules, lanes: &Lanes, offset: i64) -> (Room, usize, u64) {
        let floor = lanes.floor().unwrap_or(offset);
        match &self.inheritance {
            None => (rules.room, 0, offset.abs_diff(floor) + 2),
            Some(it) => {
                let floor = floor.min(self.inherited_floor.unwrap_or(floor));
                let span = offset.max(it.frontier()).abs_diff(floor) + 2;
                (rules.room.without(it.settled_bits()), it.head_count(), span)
            }
        }
    }

    fn raise_floor(&mut self, lanes: &mut Lanes) -> bool {
        let floor = self.inheritance.as_ref().and_then(Inheritance::floor);
        (std::mem::replace(&mut self.inherited_floor, floor) != floor) | lanes.raise_floor()
    }

    /// Gives the record back if it must wait.
    #[inline]
    fn try_admit(
        &mut self,
        now: Instant,
        rules: &Rules,
        lanes: &mut Lanes,
        (fetched, read_at): Queued,
    ) -> Option<Queued> {
        if self.inheritance.is_some() {
            return self.try_inherit(now, rules, lanes, (fetched, read_at));
        } else if fetched.sifted == Sifted::Unwanted {
            return None;
        }
        let (offset, key) = (
            fetched.position.offset,
            lanes.ordering().lane_of(&fetched.record),
        );
        let lane = lanes.find(key);
        if !self.fits(rules, lanes, offset, lanes.would_add_head(lane).into()) {
            return Some((fetched, read_at));
        }
        let may_fold = lanes.is_parked(lane) && self.fits_by_lane(rules, lanes, offset);
        lanes.append(
            (lane, key),
            (offset, Some((fetched.record, fetched.sifted))),
            read_at,
            may_fold,
        );
        None
    }

    /// The same, for a record that an earlier owner may have had. What that owner wrote is read by
    /// the record's key, whatever the ordering is now.
    fn try_inherit(
        &mut self,
        now: Instant,
        rules: &Rules,
        lanes: &mut Lanes,
        (fetched, read_at): Queued,
    ) -> Option<Queued> {
        let offset = fetched.position.offset;
        self.advance_inheritance(lanes, offset);
        let Some(inheritance) = &self.inheritance else {
            return self.try_admit(now, rules, lanes, (fetched, read_at));
        };
        let hash = Ordering::Key.lane_of(&fetched.record);
        let key = lanes.ordering().lane_of(&fetched.record);
        let (verdict, lane) = (inheritance.judge(offset, hash), lanes.find(key));
        match verdict {
            Verdict::Settled => {}
            Verdict::SettledInRange => {
                let added = lane.map_or(Some(0), |lane| lanes.heads_to_pin(lane));
                if !added.is_some_and(|added| self.fits(rules, lanes, offset, added)) {
                    return Some((fetched, read_at));
                }
                lane.inspect(|&lane| lanes.pin(lane));
                lanes.note_settled_before(offset);
            }
            _ if fetched.sifted == Sifted::Unwanted || lanes.is_in_tail(lane, offset) => {}
            Verdict::Head(_) | Verdict::Follower | Verdict::New => {
                // Only by key does the earlier owner's order say anything about our lanes.
                let is_pinned = match verdict {
                    Verdict::New => false,
                    Verdict::Head(head) if head.kind == HeadKind::Single => true,
                    _ => lanes.ordering() == Ordering::Partition,
                };
                let added = usize::from(is_pinned || lanes.would_add_head(lane));
                if !matches!(verdict, Verdict::Head(_)) && !self.fits(rules, lanes, offset, added) {
                    return Some((fetched, read_at));
                }
                let may_fold = !is_pinned && self.fits_by_lane(rules, lanes, offset);
                let record = (offset, Some((fetched.record, fetched.sifted)));
                let slot = lanes.append((lane, key), record, read_at, may_fold);
                let pinned = lanes.find(key).filter(|_| is_pinned);
                if let Some(lane) = pinned.filter(|&lane| lanes.heads_to_pin(lane).is_some()) {
                    lanes.pin(lane);
                }
                if let (Some(slot), Verdict::Head(head)) = (slot, verdict) {
                    restore(now, lanes, slot, head.note, rules);
                }
            }
        }
        (self.inheritance.iter_mut()).for_each(|inheritance| inheritance.pass(offset, hash));
        self.advance_inheritance(lanes, offset + 1);
        None
    }

    fn advance_inheritance(&mut self, lanes: &mut Lanes, position: i64) {
        let Some(inheritance) = &mut self.inheritance else {
            return;
        };
        inheritance.advance(position);
        if lanes.ordering() == Ordering::Key {
            for (key, run) in inheritance.take_runs() {
                lanes.adopt(key, run, inheritance.frontier());
            }
        }
        self.inheritance.take_if(|it| position >= it.end());
    }
}

/// Whether the lanes can be rebuilt with no record read, and that is worth a second reader.
fn names_every_lane(progress: &Progress, ordering: Ordering) -> bool {
    let mut heads = progress.heads.iter();
    match ordering {
        Ordering::Key => {
            progress.hash_bits == KeyHash::BITS && heads.all(|head| head.kind != HeadKind::Single)
        }
        Ordering::None => {
            heads.clone().any(|head| head.note.is_troubled()) && heads.all(|it| !it.kind.is_run())
        }
        Ordering::Partition => false,
    }
}

/// Moves the heads into the lanes as parked records, so that reading begins at the frontier.
fn adopt(now: Instant, progress: &mut Progress, lanes: &mut Lanes, rules: &Rules) {
    for head in std::mem::take(&mut progress.heads) {
        let key = KeyHash::from_bits(head.key).filter(|_| lanes.ordering() == Ordering::Key);
        let (lane, read_at) = (lanes.find(key), rules.clock.tenths(now));
        if head.kind != HeadKind::After
            && !lanes.is_in_tail(lane, head.offset)
            && let Some(slot) = lanes.append((lane, key), (head.offset, None), read_at, false)
        {
            restore(now, lanes, slot, head.note, rules);
        }
        if let Some(key) = key.filter(|_| head.kind.is_run()) {
            let (anchor, count) = (head.offset, head.note.followers);
            lanes.adopt(key, Run { anchor, count }, progress.frontier);
        }
    }
    progress.offset = progress.frontier;
}

fn restore(now: Instant, lanes: &mut Lanes, slot: SlotId, note: Note, rules: &Rules) {
    if note.is_troubled() {
        let delay = Duration::from_millis(note.due_ms.saturating_sub(rules.clock.unix_ms(now)));
        // A longer delay comes from a wrong clock.
        lanes.restore(now, slot, note.failures, delay.min(DELAY_MAX));
    }
}
