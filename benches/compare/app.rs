//! The one app behind every contender. It counts records and, if their keys carry the time they
//! were sent, notes their delay.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};
use std::thread;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use memchr::memmem::Finder;

use crate::handler::{Handler, Pool};
use crate::http::{Address, Connection};

/// Occurs once per record in the bodies of Pillion and Strimzi, and in no value.
pub static OFFSET_FIELD: LazyLock<Finder> = LazyLock::new(|| Finder::new(r#""offset":"#));

const STAMP_PREFIX: &str = "sent-";
static STAMP: LazyLock<Finder> = LazyLock::new(|| Finder::new(STAMP_PREFIX));

#[derive(Default)]
pub struct App {
    records: AtomicU64,
    batches: AtomicU64,
    /// In nanoseconds, of records or of a transformer's acks. `None` in runs that time neither, to
    /// spare them the search.
    delays: Option<Mutex<Vec<u64>>>,
    failure: Mutex<Option<anyhow::Error>>,
    pub pool: Option<Pool>,
    stopped: AtomicBool,
    has_recovered: AtomicBool,
    /// The last offset of each marked key.
    marked: Mutex<HashMap<Vec<u8>, u64>>,
}

impl App {
    pub fn new(notes_delays: bool, handler: Option<Handler>) -> Self {
        Self {
            delays: notes_delays.then(Mutex::default),
            pool: handler.map(Pool::new),
            ..Self::default()
        }
    }

    /// False if the push is to be answered with 429.
    pub fn work(&self) -> bool {
        self.pool.as_ref().is_none_or(Pool::work)
    }

    pub fn count_batch(&self, records: usize) {
        if records > 0 {
            self.count(records as u64);
            self.batches.fetch_add(1, Relaxed);
        }
    }

    pub fn count(&self, records: u64) {
        self.records.fetch_add(records, Relaxed);
    }

    pub fn records(&self) -> u64 {
        self.records.load(Relaxed)
    }

    pub fn batches(&self) -> u64 {
        self.batches.load(Relaxed)
    }

    /// Notes the delay of each stamped key in `text`.
    pub fn note_delays(&self, text: &[u8]) {
        if self.delays.is_some() {
            let now = now_nanos();
            let sent = |at| leading_number(&text[at + STAMP_PREFIX.len()..]);
            self.add_delays(STAMP.find_iter(text).map(|at| now.saturating_sub(sent(at))));
        }
    }

    pub fn add_delays(&self, nanos: impl IntoIterator<Item = u64>) {
        if let Some(delays) = &self.delays {
            delays.lock().unwrap().extend(nanos);
        }
    }

    pub fn take_delays(&self) -> Vec<u64> {
        self.delays
            .as_ref()
            .map(|delays| delays.lock().unwrap().split_off(0))
            .unwrap_or_default()
    }

    /// From now on the app takes the marked records too.
    pub fn recover(&self) {
        self.has_recovered.store(true, Relaxed);
    }

    pub fn has_recovered(&self) -> bool {
        self.has_recovered.load(Relaxed)
    }

    pub fn check_order(&self, key: &[u8], offset: u64) -> Result<()> {
        let last = self.marked.lock().unwrap().insert(key.to_vec(), offset);
        ensure!(last < Some(offset), "offset {offset} came after {last:?}");
        Ok(())
    }

    /// Tries until the contender listens, often enough not to blur a start-up time.
    pub fn connect(&self, address: &Address) -> Result<Connection> {
        loop {
            if let Ok(connection) = Connection::open(address) {
                return Ok(connection);
            }
            ensure!(self.is_running(), "nothing listened");
            thread::sleep(Duration::from_millis(2));
        }
    }

    /// Keeps the first failure. Those after the stop come from ending the contender.
    pub fn report(&self, outcome: Result<()>) {
        if let Err(error) = outcome
            && self.is_running()
        {
            self.failure.lock().unwrap().get_or_insert(error);
        }
    }

    pub fn check(&self) -> Result<()> {
        self.failure.lock().unwrap().take().map_or(Ok(()), Err)
    }

    pub fn is_running(&self) -> bool {
        !self.stopped.load(Relaxed)
    }

    pub fn stop(&self) {
        self.stopped.store(true, Relaxed);
    }
}

pub fn leading_number(text: &[u8]) -> u64 {
    let digits = text.iter().take_while(|byte| byte.is_ascii_digit());
    digits.fold(0, |number, digit| number * 10 + u64::from(digit - b'0'))
}

/// A key from which the app can tell how long ago it was made.
pub fn stamped_key() -> String {
    format!("{STAMP_PREFIX}{}", now_nanos())
}

/// The wall clock, because the bare loop reads it in another process.
fn now_nanos() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_nanos() as u64
}
