//! Which schemas the codec has, and the lanes that wait for the others.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::engine::ids::{LaneId, Ownership, Reason};
use crate::engine::settings::SchemasOf;
use crate::plumbing::Backoff;
use crate::record::{Field, Record, SchemaKey, SchemaName};

/// The codec keeps what it has answered for longer than this.
const KNOWN_FOR: Duration = Duration::from_secs(20);
/// A schema in use is asked for again this long before then, so that no lane waits for it twice.
const ASK_AHEAD: Duration = Duration::from_secs(10);
const RETRIES: Backoff = Backoff::millis(250, 2_000);

pub struct Schemas {
    schemas_of: SchemasOf,
    /// Until when. Never iterated, so that a simulation replays exactly.
    known: foldhash::HashMap<SchemaKey, Instant>,
    /// The last names that needed nothing, when, and in which topic. A batch mostly repeats them.
    last_ready: Option<([Option<SchemaName>; 2], Instant, Arc<str>)>,
    expiries: VecDeque<(Instant, SchemaKey)>,
    wanted: BTreeMap<SchemaKey, Wanted>,
    to_ask: BTreeSet<SchemaKey>,
    retries: BTreeSet<(Instant, SchemaKey)>,
}

#[derive(Default)]
struct Wanted {
    lanes: Vec<(Ownership, LaneId)>,
    failures: u32,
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
    pub fn missing(
        &mut self,
        now: Instant,
        topic: &Arc<str>,
        record: &Record,
    ) -> Option<SchemaKey> {
        let (names, mut missing) = ((self.schemas_of)(record), None);
        if matches!(&self.last_ready, Some(last) if (last.0, last.1) == (names, now) && Arc::ptr_eq(&last.2, topic))
        {
            return None;
        }
        for (field, name) in [Field::Key, Field::Value].into_iter().zip(names) {
            let Some(name) = name else { continue };
            let topic = topic.clone();
            let key = SchemaKey { name, topic, field };
            let until = self.known.get(&key).copied().unwrap_or(now);
            if until <= now + ASK_AHEAD && !self.wanted.contains_key(&key) {
                self.wanted.insert(key.clone(), Wanted::default());
                self.to_ask.insert(key.clone());
            }
            missing = missing.or((until <= now).then_some(key));
        }
        self.last_ready = missing.is_none().then(|| (names, now, topic.clone()));
        missing
    }

    pub fn wait_for(&mut self, key: SchemaKey, lane: (Ownership, LaneId)) {
        self.wanted.entry(key).or_default().lanes.push(lane);
    }

    pub fn has_questions(&self) -> bool {
        !self.to_ask.is_empty()
    }

    pub fn poll_question(&mut self) -> Option<SchemaKey> {
        self.to_ask.pop_first()
    }

    /// Returns the lanes that waited.
    pub fn note_known(&mut self, now: Instant, key: SchemaKey) -> Vec<(Ownership, LaneId)> {
        while let Some((at, old)) = self.expiries.pop_front_if(|(at, _)| *at <= now) {
            if self.known.get(&old) == Some(&at) {
                self.known.remove(&old);
            }
        }
        self.known.insert(key.clone(), now + KNOWN_FOR);
        self.expiries.push_back((now + KNOWN_FOR, key.clone()));
        self.wanted.remove(&key).unwrap_or_default().lanes
    }

    /// It is asked for again only while some lane still waits for it.
    pub fn note_failure(
        &mut self,
        now: Instant,
        key: SchemaKey,
        error: Reason,
        is_waiting: impl Fn(&(Ownership, LaneId)) -> bool,
    ) {
        let mut wanted = self.wanted.remove(&key).unwrap_or_default();
        wanted.lanes.retain(is_waiting);
        if !wanted.lanes.is_empty() || self.known.get(&key).is_some_and(|&until| until > now) {
            wanted.failures = wanted.failures.saturating_add(1);
            wanted.error = Some(error);
            self.retries
                .insert((now + RETRIES.after(wanted.failures), key.clone()));
            self.wanted.insert(key, wanted);
        }
    }

    /// Why a schema that a lane of the partition waits for has not come.
    pub fn error(&self, ownership: Ownership) -> Option<Reason> {
        let mut failed = self.wanted.values().filter(|it| it.error.is_some());
        let wanted = failed.find(|it| it.lanes.iter().any(|lane| lane.0 == ownership))?;
        wanted.error.clone()
    }

    pub fn next_timeout(&self) -> Option<Instant> {
        self.retries.first().map(|&(at, _)| at)
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        while self.next_timeout().is_some_and(|at| at <= now) {
            (self.to_ask).extend(self.retries.pop_first().map(|(_, key)| key));
        }
    }
}
