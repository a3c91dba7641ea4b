//! A thread that keeps a reader on one of the engine's streams, as far as flow control allows.
//!
//! The engine knows where each read has got to, so a reader can be replaced at any time: for new
//! reads, another fetch size, new certificates, a silent connection, or any failure of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::barriers::{Barriers, Checked};
use super::reader::{Chunk, Finding, Reader, Run, Start};
use super::sizing::{Partitions, Sizing};
use super::stalls::Stalls;
use crate::config::Config;
use crate::engine::{Engine, Fetched, Flow, Obstacle, Read, ReadId, Stream};
use crate::hub::{Hub, Loop};
use crate::kafka::security::Security;
use crate::metrics::Metrics;
use crate::plumbing::Throttle;
use crate::record::PartitionId;

/// The longest sleep. Records and the engine both end it early.
const TICK: Duration = Duration::from_millis(100);
/// With nothing to read.
const IDLE_TICK: Duration = Duration::from_secs(1);
/// While a partition waits for the check of a gap.
const CHECK_TICK: Duration = Duration::from_millis(5);
const REOPEN_DELAY: Duration = Duration::from_secs(1);
/// Read between two turns at the engine's lock: enough to amortise it, too little to delay a receive.
const CHUNK_BYTES: usize = 640 << 10;

/// They run for as long as the process.
pub fn spawn_feeds(
    config: &Config,
    hub: Arc<Hub>,
    metrics: Arc<Metrics>,
    security: Arc<Security>,
) -> anyhow::Result<()> {
    spawn(
        Stream::Again,
        config,
        hub.clone(),
        metrics.clone(),
        security.clone(),
    )?;
    spawn(Stream::First, config, hub, metrics, security)
}

fn spawn(
    stream: Stream,
    config: &Config,
    hub: Arc<Hub>,
    metrics: Arc<Metrics>,
    security: Arc<Security>,
) -> anyhow::Result<()> {
    let now = Instant::now();
    // The second reader often starts anew, which throws away what it has fetched ahead.
    let (name, this_loop, buffer_bytes) = match stream {
        Stream::First => ("reader", Loop::Reader, config.delivery.buffer_bytes),
        Stream::Again => ("rereader", Loop::Rereader, config.delivery.buffer_bytes / 4),
    };
    let mut feed = Feed {
        stream,
        this_loop,
        buffer_bytes,
        sizing: Sizing::new(buffer_bytes, now),
        stalls: Stalls::new(config.kafka.session_timeout),
        barriers: Barriers::default(),
        reader: None,
        opened: Opened::default(),
        reopen_at: None,
        reads: BTreeMap::new(),
        chunk: Chunk::default(),
        round_trip: Duration::ZERO,
        tended_at: now,
        fault_log: Throttle::default(),
        hub: hub.clone(),
        metrics,
        security,
    };
    let thread = std::thread::Builder::new().name(name.into());
    let thread = thread.spawn(move || {
        loop {
            feed.turn();
        }
    })?;
    hub.set_thread(this_loop, thread.thread().clone());
    Ok(())
}

struct Feed {
    stream: Stream,
    this_loop: Loop,
    hub: Arc<Hub>,
    metrics: Arc<Metrics>,
    security: Arc<Security>,
    buffer_bytes: usize,
    /// `None` while there is nothing to read, and until `reopen_at`.
    reader: Option<Reader>,
    opened: Opened,
    reopen_at: Option<Instant>,
    /// The reads that the reader is on.
    reads: BTreeMap<PartitionId, ReadId>,
    chunk: Chunk,
    sizing: Sizing,
    stalls: Stalls,
    barriers: Barriers,
    /// Of the last full fetch, by this reader or one before.
    round_trip: Duration,
    tended_at: Instant,
    fault_log: Throttle,
}

/// What is particular to the current reader.
#[derive(Default)]
struct Opened {
    security_generation: u64,
    /// An error about one of these positions may be left over from its earlier start.
    restarted: BTreeSet<PartitionId>,
    /// Paused from the start, and never read.
    unsampled: BTreeSet<PartitionId>,
}

impl Feed {
    fn turn(&mut self) {
        let wait = (self.reader.as_ref()).map(|it| it.meter().longest_wait(Instant::now()));
        let round_trip = self.round_trip.max(wait.unwrap_or_default());
        let (now, flow, reads) = self.hub.with(|engine, now| {
            let flow = engine.poll_flow(now, self.stream, round_trip);
            let reads = flow.have_reads_changed.then(|| engine.reads(self.stream));
            (now, flow, reads)
        });
        if let Some(reads) = reads {
            self.follow(reads);
        }
        if self.reopen_at.is_some_and(|at| at <= now) {
            self.open(now);
        }
        let has_more = self.read(now, flow);
        if now >= self.tended_at + TICK || self.barriers.is_checking() {
            self.tended_at = now;
            self.hub.beat(self.this_loop, now);
            self.tend(now);
        }
        if !has_more && self.reopen_at.is_none_or(|at| at > Instant::now()) {
            std::thread::park_timeout(if self.barriers.is_checking() {
                CHECK_TICK
            } else if self.reads.is_empty() {
                IDLE_TICK
            } else {
                TICK
            });
        }
    }

    /// A read that has ended is stopped. One that has begun takes a new reader, which knows its
    /// topic as it is now and holds nothing from an earlier position, unless it is only a jump.
    fn follow(&mut self, reads: Vec<Read>) {
        let new = (reads.iter()).filter(|read| self.reads.get(&read.partition) != Some(&read.id));
        let may_jump = |read: &Read| read.is_jump && self.sizing.is_sized_for(&read.partition);
        let (are_jumps, new) = (
            new.clone().all(may_jump),
            new.map(|it| it.partition.clone()).collect(),
        );
        let reads = BTreeMap::from_iter(reads.into_iter().map(|read| (read.partition, read.id)));
        for (id, read) in &self.reads {
            if reads.get(id) != Some(read) {
                self.barriers.lift(id);
                self.reader.iter_mut().for_each(|reader| reader.stop(id));
            }
        }
        self.reads = reads;
        match are_jumps
            && !self.reads.is_empty()
            && (self.reader.is_some() || self.reopen_at.is_some())
        {
            true => self.restart(new),
            false => self.replace_reader(Duration::ZERO),
        }
    }

    /// Starts stopped partitions again on the same reader.
    fn restart(&mut self, ids: Vec<PartitionId>) {
        if !ids.is_empty() {
            let mut starts = self.starts();
            starts.retain(|start| ids.contains(&start.partition));
            self.stalls.note_paused(&ids);
            self.opened.restarted.extend(ids);
            self.start(starts);
        }
    }

    fn replace_reader(&mut self, delay: Duration) {
        self.reader.take().into_iter().for_each(Reader::close);
        self.reopen_at = Some(Instant::now() + delay);
    }

    fn fail(&mut self, cause: impl std::fmt::Display) {
        if self.fault_log.allows() {
            tracing::error!(%cause, "the reader has failed; opening another");
        }
        self.replace_reader(REOPEN_DELAY);
    }

    fn open(&mut self, now: Instant) {
        self.reopen_at = None;
        if self.reads.is_empty() {
            return;
        }
        let mut starts = self.starts();
        starts.retain(|start| !self.barriers.is_stopped(&start.partition));
        let is_unsampled = |it: &&Start| it.is_paused && !self.sizing.is_sampled(&it.partition);
        let unsampled = starts.iter().filter(is_unsampled);
        self.opened = Opened {
            security_generation: self.security.generation(),
            restarted: BTreeSet::new(),
            unsampled: unsampled.map(|start| start.partition.clone()).collect(),
        };
        let partitions = starts.iter().map(|start| &start.partition);
        let partitions = partitions.filter(|id| !self.opened.unsampled.contains(id));
        let mut partitions = BTreeSet::from_iter(partitions.cloned());
        // The second reader goes from partition to partition, and must suit them all.
        if self.stream == Stream::Again {
            partitions.extend(self.sizing.partitions().cloned());
        }
        let size = self.sizing.open(now, partitions);
        let wait = self.stalls.open();
        tracing::debug!(?size, ?wait, partitions = starts.len(), "opening a reader");
        match Reader::open(&self.security, self.buffer_bytes, size, wait) {
            Ok(reader) => self.reader = Some(reader),
            Err(cause) => return self.fail(cause),
        }
        self.start(starts);
    }

    /// Each of our reads, from where it has got to.
    fn starts(&self) -> Vec<Start> {
        let reads = self
            .hub
            .with(|engine, _| engine.reads(self.stream))
            .into_iter();
        let ours = reads.filter(|read| self.reads.get(&read.partition) == Some(&read.id));
        let start = |read: Read| Start {
            trusted_gap: self.barriers.trusted_gap(&read.partition.topic),
            partition: read.partition,
            from: read.from,
            is_paused: read.is_paused,
        };
        ours.map(start).collect()
    }

    fn start(&mut self, starts: Vec<Start>) {
        if let Some(Err(code)) = self.reader.as_mut().map(|reader| reader.start(starts)) {
            self.fail(code);
        }
    }

    /// Reads one chunk, and carries out pauses. True if there may be more to read at once.
    fn read(&mut self, now: Instant, flow: Flow) -> bool {
        if flow
            .resume
            .iter()
            .any(|id| self.opened.unsampled.contains(id))
        {
            self.replace_reader(Duration::ZERO);
        }
        self.set_paused(&flow.resume, false);
        let Some(reader) = &mut self.reader else {
            return false;
        };
        // A pause discards what is queued, so take that first.
        let (room, messages) = match flow.pause.is_empty() {
            true => (flow.room.min(CHUNK_BYTES), usize::MAX),
            false => (flow.room, reader.queued()),
        };
        let totals = reader.meter().totals(now);
        let is_dry = !reader.read(&mut self.chunk, room, messages);
        let is_all_read = is_dry && totals.is_unpacked && reader.meter().totals(now) == totals;
        if totals.full_replies > 0 {
            self.round_trip = totals.round_trip;
        }
        self.stalls
            .note_read(!self.chunk.records.is_empty(), is_dry);
        self.hand_over(now);
        self.set_paused(&flow.pause, true);

        if let Some(reader) = &self.reader {
            let partitions = |sizing: &Sizing| Partitions {
                backlogged: reader.backlogged(),
                is_each_sampled: reader.fetching().all(|id| sizing.is_sampled(id)),
            };
            if self.sizing.review(now, totals, is_all_read, partitions) {
                self.replace_reader(Duration::ZERO);
            }
        }
        !flow.pause.is_empty() || (room > 0 && !is_dry)
    }

    fn set_paused(&mut self, ids: &[PartitionId], is_paused: bool) {
        if let Some(reader) = self.reader.as_mut().filter(|_| !ids.is_empty()) {
            self.stalls.note_paused(ids);
            if let Err(code) = reader.set_paused(ids, is_paused) {
                self.fail(code);
            }
        }
    }

    /// Gives the engine the chunk, apart from what belongs to a read that has ended meanwhile.
    fn hand_over(&mut self, now: Instant) {
        if self.chunk.runs.is_empty() {
            return;
        }
        let mut rest = &mut self.chunk.records[..];
        for run in &self.chunk.runs {
            let records = rest.split_off_mut(..run.len).expect("a run's records");
            self.hub.sift(&run.partition, records);
            self.sizing
                .note_read(&run.partition, records.iter().map(queued_cost).sum());
        }
        let mut records = self.chunk.records.drain(..);
        let (mut resets, mut stops) = (Vec::new(), Vec::new());
        self.hub.with(|engine, now| {
            for Run {
                partition: id,
                len,
                then,
            } in self.chunk.runs.drain(..)
            {
                let mut run = records.by_ref().take(len).peekable();
                let first = run.peek().map(|it| it.position.offset);
                let (stream, read) = (self.stream, self.reads.get(&id).copied());
                let is_reading =
                    |engine: &Engine| read.is_some_and(|it| engine.is_reading(&id, it));
                let mut reset = None;
                if len > 0 && is_reading(engine) {
                    reset = engine.handle_records(now, stream, &id, run.by_ref());
                    self.barriers.lift(&id);
                }
                run.for_each(drop);
                let is_trusted = !self.opened.restarted.contains(&id);
                match then.filter(|_| is_reading(engine)) {
                    None => {}
                    Some(Finding::CaughtUp(end)) => {
                        reset = engine.handle_caught_up(now, stream, &id, end).or(reset);
                        self.barriers.lift(&id);
                    }
                    Some(Finding::Truncated(cut)) if is_trusted => {
                        reset = engine.handle_truncated(now, stream, &id, cut).or(reset);
                    }
                    Some(Finding::OutOfRange) if is_trusted => {
                        engine.handle_out_of_range(stream, &id)
                    }
                    Some(finding) => stops.push((id.clone(), finding)),
                }
                resets.extend(reset.map(|_| (id, first)));
            }
        });
        drop(records);
        for (id, resumed_at) in resets {
            tracing::warn!(partition = %id, resumed_at, "the log no longer held our position, after retention or a truncation; reading on from the nearest record that it has");
            self.metrics.count_reset(&id);
        }
        for (id, finding) in stops {
            match finding {
                Finding::Gap(gap) => self.barriers.raise_at_gap(&id, gap),
                Finding::Fault(fault) => {
                    self.barriers.raise(now, &id, &fault);
                    self.report(&id, Some(fault.obstacle));
                }
                // A new reader will find the same, if it is true.
                _ => self.replace_reader(Duration::ZERO),
            }
        }
    }

    /// What need not keep pace with the records.
    fn tend(&mut self, now: Instant) {
        match self.barriers.poll_check(now, &self.security) {
            Some(Checked::Damaged(id, obstacle)) => self.report(&id, Some(obstacle)),
            Some(Checked::Empty(topic)) => {
                let length = self.barriers.trusted_gap(&topic);
                (self.reader.iter_mut()).for_each(|reader| reader.trust_gaps(&topic, length));
            }
            None => {}
        }
        let retries = self.barriers.poll_retries(now);
        self.restart(retries);
        let Some(reader) = &mut self.reader else {
            return;
        };
        let (statistics, error) = reader.poll_news();
        error.into_iter().for_each(|it| self.stalls.note_error(it));
        if self.security.generation() != self.opened.security_generation {
            return self.replace_reader(Duration::ZERO);
        }
        let Some(json) = statistics else {
            return;
        };
        let fetching = Vec::from_iter(reader.fetching());
        let report = self
            .stalls
            .look(now, &json, &reader.meter().replies(), &fetching);
        self.hub.with(|engine, _| {
            for (id, stable, high) in &report.watermarks {
                engine.handle_watermarks(id, *stable, *high);
            }
        });
        for (id, obstacle) in report.obstacles {
            // librdkafka reads on past a fault, so only a record shows that one has gone.
            if obstacle.is_some() || !self.barriers.has(&id) {
                self.report(&id, obstacle);
            }
        }
        if let Some(broker) = &report.silent_broker {
            tracing::warn!(broker, "a fetch has had no answer; connecting again");
            self.metrics.count_fetch_error("timed_out");
        }
        if report.silent_broker.is_some() || report.has_wait_changed {
            self.replace_reader(Duration::ZERO);
        }
    }

    fn report(&self, id: &PartitionId, obstacle: Option<Obstacle>) {
        if let Some(fault) = obstacle.as_ref().filter(|it| it.kind.is_fault()) {
            self.metrics.count_fetch_error(fault.kind.name());
            if self.fault_log.allows() {
                let (reason, offset, cause) =
                    (fault.kind.name(), fault.kind.skippable(), &*fault.detail);
                tracing::error!(partition = %id, reason, offset, cause, "cannot fetch; `pillion status` has the remedy");
            }
        }
        self.hub.with(|engine, _| {
            if (self.reads.get(id)).is_some_and(|&read| engine.is_reading(id, read)) {
                engine.handle_obstacle(self.stream, id, obstacle);
            }
        });
    }
}

/// What a record took while it was in librdkafka's queue.
fn queued_cost(fetched: &Fetched) -> usize {
    fetched.record.size() + 320
}
