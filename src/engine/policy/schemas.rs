//! Which schemas the codec has, and the lanes that wait for the others.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use crate::engine::ids::{LaneId, Ownership, Reason};
use crate::engine::settings::SchemasOf;
use crate::record::Record;

/// The codec keeps what it has answered for longer than this.
const KNOWN_FOR: Duration = Duration::from_secs(20);
/// A schema in use is asked for again this long before then, so that no lane waits for it twice.
const ASK_AHEAD: Duration = Duration::from_secs(10);
const RETRY_MIN_DELAY: Duration = Duration::from_millis(250);
const RETRY_MAX_DELAY: Duration = Duration::from_secs(2);

pub struct Schemas {
    schemas_of: SchemasOf,
    /// Until when. Never iterated, so that a simulation replays exactly.
    known: foldhash::HashMap<u32, Instant>,
    /// The last ids that needed nothing, and when. Most records of a batch have the same.
    last_ready: Option<([Option<u32>; 2], Instant)>,
    expiries: VecDeque<(Instant, u32)>,
    wanted: BTreeMap<u32, Wanted>,
    to_ask: BTreeSet<u32>,
    retries: BTreeSet<(Instant, u32)>,
}

#[derive(Default)]
struct Wanted {
    lanes: Vec<(Ownership, LaneId)>,
    delay: Duration,
    error: Option<Reason>,
}

impl Schemas {
    pub fn new(schemas_of: SchemasOf) -> Self {
        Self {
            schemas_of,
            known: Default::default(),
            last_ready: None,
            expiries: VecDeque::new(),
            wanted: BTreeMap::new(),
            to_ask: BTreeSet::new(),
            retries: BTreeSet::new(),
        }
    }

    /// A schema that the record needs and the codec lacks. It will be asked for.
    #[inline]
    pub fn missing(&mut self, now: Instant, record: &Record) -> Option<u32> {
        let (ids, mut missing) = ((self.schemas_of)(record), None);
        if self.last_ready == Some((ids, now)) {
            return None;
        }
        for id in ids.into_iter().flatten() {
            let until = self.known.get(&id).copied().unwrap_or(now);
            if until <= now + ASK_AHEAD && !self.wanted.contains_key(&id) {
                self.wanted.insert(id, Wanted::default());
                self.to_ask.insert(id);
            }
            missing = missing.or((until <= now).then_some(id));
        }
        self.last_ready = missing.is_none().then_some((ids, now));
        missing
    }

    pub fn wait_for(&mut self, id: u32, lane: (Ownership, LaneId)) {
        self.wanted.entry(id).or_default().lanes.push(lane);
    }

    pub fn has_questions(&self) -> bool {
        !self.to_ask.is_empty()
    }

    pub fn poll_question(&mut self) -> Option<u32> {
        self.to_ask.pop_first()
    }

    /// Returns the lanes that waited.
    pub fn note_known(&mut self, now: Instant, id: u32) -> Vec<(Ownership, LaneId)> {
        while let Some((at, old)) = self.expiries.pop_front_if(|(at, _)| *at <= now) {
            if self.known.get(&old) == Some(&at) {
                self.known.remove(&old);
            }
        }
        self.known.insert(id, now + KNOWN_FOR);
        self.expiries.push_back((now + KNOWN_FOR, id));
        self.wanted.remove(&id).unwrap_or_default().lanes
    }

    /// It is asked for again only while some lane still waits for it.
    pub fn note_failure(
        &mut self,
        now: Instant,
        id: u32,
        error: Reason,
        is_waiting: impl Fn(&(Ownership, LaneId)) -> bool,
    ) {
        let mut wanted = self.wanted.remove(&id).unwrap_or_default();
        wanted.lanes.retain(is_waiting);
        if !wanted.lanes.is_empty() || self.known.get(&id).is_some_and(|&until| until > now) {
            wanted.delay = (wanted.delay * 2).clamp(RETRY_MIN_DELAY, RETRY_MAX_DELAY);
            wanted.error = Some(error);
            self.retries.insert((now + wanted.delay, id));
            self.wanted.insert(id, wanted);
        }
    }

    pub fn error(&self, id: u32) -> Option<Reason> {
        self.wanted.get(&id)?.error.clone()
    }

    pub fn next_timeout(&self) -> Option<Instant> {
        self.retries.first().map(|&(at, _)| at)
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        while self.next_timeout().is_some_and(|at| at <= now) {
            (self.to_ask).extend(self.retries.pop_first().map(|(_, id)| id));
        }
    }
}
