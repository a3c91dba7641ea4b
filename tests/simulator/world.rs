//! One run: a storm of faults, then a calm that must drain. Stuck keys outlast the storm, until
//! all the others have drained.
//!
//! Each of the engine's drivers runs only when the real one would: on its wake-up, its own
//! deadline or, for the member and the reader, the tick. So a lost wake-up shows.

mod app;
mod commits;
mod errands;
mod handovers;
mod lookups;
mod member;
mod operator;
mod outputs;
mod pacing;
mod reader;
mod transactions;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant, SystemTime};

use fastrand::Rng;
use pillion::engine::{Clock, Engine, OverflowWrite, Stream, Ticket, Wakeups, WatchId, WriteId};
use pillion::group;
use pillion::record::Record;
use pillion::record::{SchemaKey, SchemaName};

use self::app::{Request, Waiter};
use self::member::Member;
use self::outputs::Ack;
use self::reader::Cursor;
use crate::broker::{BEGAN_MS, Log};
use crate::coordinator::Coordinator;
use crate::ledger::Ledger;
use crate::plan::{Odds, Plan, millis};

const TICK: Duration = Duration::from_millis(100);
const LONGEST_CALM: Duration = Duration::from_secs(120);
const MOST_WAKEUPS_AT_ONCE: usize = 10_000;

pub struct World {
    rng: Rng,
    plan: Plan,
    is_traced: bool,
    began: Instant,
    now: Instant,
    is_calm: bool,
    agenda: BTreeMap<(Instant, u64), Event>,
    events: u64,
    logs: Vec<Log>,
    coordinator: Coordinator,
    ledger: Ledger,

    engine: Engine,
    woken: Wakeups,
    timer: Option<Instant>,
    member: Member,
    /// For each reader, one for each partition while it is read.
    cursors: [Vec<Option<Cursor>>; 2],
    /// What has been fetched and may still be in the engine, each with its `touch` when it is not.
    fetched: Vec<(Record, usize)>,
    /// The schemas that the codec has.
    schemas: BTreeSet<SchemaName>,
    /// A process has had to lend before it knew the broker's limit on metadata.
    was_limit_assumed: bool,
    /// Which partitions an operator has paused.
    paused: Vec<bool>,
    /// By route: when this process lent each record.
    lent_at: [Vec<Instant>; 2],
    waiters: Vec<Waiter>,
    watches: Vec<Watch>,
    acks: BTreeMap<WriteId, Ack>,
}

#[derive(Debug)]
enum Event {
    Tick,
    Timer,
    Produce,
    Fault,
    Calm,
    Receive {
        worker: usize,
    },
    WaitEnds {
        worker: usize,
    },
    Request(Request),
    CommitEnds,
    /// A look-up's.
    Answer(group::Event),
    /// The coordinator is in reach again, and the other holder of the id has gone.
    Mend,
    Rejoin,
    WriteEnds(Write),
    OutputsEnd(WriteId),
    TransactEnds,
    SnapshotEnds(Snapshot),
    SchemaEnds(SchemaKey),
}

/// A dead letter on its way to the broker.
#[derive(Debug)]
struct Write {
    ticket: Ticket,
    ownership: usize,
    offset: i64,
}

struct Snapshot(OverflowWrite);

impl std::fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.parts[0].0.fmt(f)
    }
}

/// What the broker must hold if the watch ends well.
struct Watch {
    id: WatchId,
    /// Ownerships and offsets.
    records: Vec<(usize, i64)>,
    /// A seek's partition and target.
    seek: Option<(usize, i64)>,
}

impl World {
    pub fn new(seed: u64, is_traced: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let plan = Plan::draw(&mut rng);
        let logs: Vec<Log> = (0..plan.partitions)
            .map(|index| Log::new(index, &mut rng))
            .collect();
        let now = Instant::now();
        Self {
            is_traced,
            began: now,
            now,
            is_calm: false,
            agenda: BTreeMap::new(),
            events: 0,
            ledger: Ledger::new(&plan, &logs),
            engine: Engine::new(plan.settings.clone(), clock(now, now)),
            woken: Wakeups::default(),
            timer: None,
            coordinator: Coordinator::new(
                plan.group.protocol,
                plan.group.session_timeout,
                logs.len(),
                now,
            ),
            member: Member::new(&plan, now),
            cursors: [vec![None; logs.len()], vec![None; logs.len()]],
            fetched: Vec::new(),
            schemas: BTreeSet::new(),
            was_limit_assumed: false,
            paused: vec![false; logs.len()],
            lent_at: Default::default(),
            waiters: Vec::new(),
            watches: Vec::new(),
            acks: BTreeMap::new(),
            logs,
            plan,
            rng,
        }
    }

    /// Returns the situations that the run reached.
    pub fn run(mut self) -> BTreeSet<&'static str> {
        self.trace(format_args!("{:#?}", self.plan));
        self.produce(self.plan.backlog);
        if self.plan.has_old_commits {
            self.commit_as_0_1_0();
        }
        for event in [Event::Tick, Event::Produce, Event::Fault] {
            self.after(Duration::ZERO, event);
        }
        for worker in 0..self.plan.wants.len() {
            self.soon(0..20, Event::Receive { worker });
        }
        self.after(self.plan.storm, Event::Calm);
        loop {
            let event = self.next_event();
            let is_tick = matches!(event, Event::Tick);
            if is_tick && self.is_traced {
                for it in self.engine.snapshot(self.now).partitions {
                    let (id, lanes) = (
                        it.id,
                        it.lanes.iter().map(|it| (it.offset, it.records, it.wait)),
                    );
                    self.trace(format_args!(
                        "  {id}: {:?}, {} held, {:?}",
                        it.limit,
                        it.held,
                        Vec::from_iter(lanes)
                    ));
                }
            }
            self.handle(event);
            self.wake_drivers();
            if is_tick && self.is_calm && self.has_stuck_time_passed() && self.has_drained() {
                break;
            }
        }
        self.check_nothing_is_left();
        self.ledger.reached
    }

    fn next_event(&mut self) -> Event {
        let (&(next, _), _) = self
            .agenda
            .first_key_value()
            .expect("there is always a tick");
        let (at, event) = match self.timer {
            Some(timer) if timer <= next => (timer, Event::Timer),
            _ => (next, self.agenda.pop_first().unwrap().1),
        };
        self.now = at;
        self.ledger.check_none_overdue(at);
        self.trace(format_args!("{event:?}"));
        event
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Tick => {
                self.tick();
                self.after(TICK, Event::Tick);
            }
            Event::Timer => {
                self.engine.handle_timeout(self.now);
                self.ledger.expire(self.now);
                self.timer = self.engine.poll_timeout();
                self.check_state("P5");
            }
            Event::Produce | Event::Fault if self.is_calm => {}
            Event::Produce => {
                let count = self.rng.usize(1..6);
                self.produce(count);
                self.soon(1..300, Event::Produce);
            }
            Event::Fault => {
                self.cause_fault();
                self.soon(1..500, Event::Fault);
            }
            Event::Calm => {
                (self.is_calm, self.plan.odds) = (true, Odds::default());
                (self.plan.poison_every, self.plan.is_a_topic_denied) = (None, false);
                self.coordinator.target = (0..self.logs.len()).collect();
                self.set_paused(None, false);
            }
            Event::Receive { worker } => self.receive(worker),
            Event::WaitEnds { worker } => self.end_wait(worker),
            Event::Request(request) => self.send(request),
            Event::CommitEnds => self.end_commit(),
            Event::Answer(answer) => self.tell_machine(answer),
            Event::Mend => {
                (self.coordinator.is_cut_off, self.coordinator.is_contested) = (false, false)
            }
            Event::Rejoin => self.command(group::Command::Rejoin),
            Event::WriteEnds(write) => self.end_write(write),
            Event::OutputsEnd(id) => self.end_outputs(id),
            Event::TransactEnds => self.end_transact(),
            Event::SnapshotEnds(Snapshot(write)) => self.end_snapshot(write),
            Event::SchemaEnds(id) => self.end_schema(id),
        }
    }

    fn wake_drivers(&mut self) {
        for _ in 0..MOST_WAKEUPS_AT_ONCE {
            self.collect_wakeups();
            let woken = &mut self.woken;
            if std::mem::take(&mut woken.watchers) {
                self.poll_watches();
            } else if std::mem::take(&mut woken.timer) {
                self.timer = self.engine.poll_timeout();
            } else if !woken.receivers.is_empty() {
                let routes = std::mem::take(&mut woken.receivers);
                self.wake_receivers(routes);
            } else if std::mem::take(&mut woken.letters) {
                self.write_letters();
            } else if std::mem::take(&mut woken.outputs) {
                self.write_outputs();
            } else if std::mem::take(&mut woken.member) {
                self.run_member();
            } else if std::mem::take(&mut woken.reader) {
                self.read(Stream::First);
            } else if std::mem::take(&mut woken.rereader) {
                self.read(Stream::Again);
            } else if std::mem::take(&mut woken.overflow) | std::mem::take(&mut woken.schemas) {
                self.begin_errands();
            } else {
                let ended = self
                    .watches
                    .iter()
                    .find_map(|w| self.engine.poll_watch(w.id));
                return assert_eq!(ended, None, "wake-up: a watch ended unannounced");
            }
        }
        panic!("wake-up: the drivers keep waking each other");
    }

    fn collect_wakeups(&mut self) {
        let new = self.engine.take_wakeups();
        self.woken.receivers |= new.receivers;
        self.woken.watchers |= new.watchers;
        self.woken.member |= new.member;
        self.woken.reader |= new.reader;
        self.woken.rereader |= new.rereader;
        self.woken.overflow |= new.overflow;
        self.woken.schemas |= new.schemas;
        self.woken.letters |= new.letters;
        self.woken.outputs |= new.outputs;
        self.woken.timer |= new.timer;
    }

    fn poll_watches(&mut self) {
        for watch in std::mem::take(&mut self.watches) {
            let Some(outcome) = self.engine.poll_watch(watch.id) else {
                self.watches.push(watch);
                continue;
            };
            self.engine.cancel_watch(watch.id);
            if outcome.is_err() {
                continue;
            }
            self.reach("watch stored");
            for record in watch
                .records
                .into_iter()
                .filter(|_| !self.was_limit_assumed)
            {
                self.ledger.check_stored(&self.logs, record);
            }
            if let Some((partition, to)) = watch.seek
                && !self.logs[partition].has_lost_records
                && self.ledger.current[partition].is_some()
            {
                let log = &self.logs[partition];
                let commit = log.commit.as_ref().filter(|commit| commit.offset >= to);
                self.ledger
                    .check_no_loss(log, commit.expect("watch: a seek is not stored"));
            }
        }
    }

    fn produce(&mut self, count: usize) {
        for _ in 0..count {
            let partition = self.rng.usize(..self.logs.len());
            self.logs[partition].append(&mut self.rng, &self.plan);
        }
        self.woken.reader = true;
    }

    /// P10: with the stuck keys still failing, all the others drain.
    fn has_stuck_time_passed(&mut self) -> bool {
        let stuck_keys = self.plan.stuck_keys;
        let have_gone_on = |log| self.ledger.have_other_keys_gone_on(log, stuck_keys);
        if stuck_keys > 0 && self.logs.iter().all(have_gone_on) {
            self.plan.stuck_keys = 0;
            self.reach("other keys went on");
        }
        let is_late = self.now > self.began + self.plan.storm + LONGEST_CALM / 2;
        assert!(
            self.plan.stuck_keys == 0 || !is_late,
            "P10: a stuck key holds up the others"
        );
        self.plan.stuck_keys == 0
    }

    fn has_drained(&self) -> bool {
        let is_done = |log: &Log| {
            let commit = log.commit.as_ref().filter(|commit| !log.is_stray(commit));
            commit.is_some_and(|commit| {
                commit.offset == log.end && log.passed_by(commit).count() == log.entries.len()
            })
        };
        let has_drained = self.member.is_at_rest()
            && self.has_read_all()
            && self.logs.iter().all(is_done)
            && self.engine.is_committed(&self.engine.owned())
            && self.timer.is_none()
            && !self.agenda.values().any(|event| {
                matches!(
                    event,
                    Event::WriteEnds(_) | Event::OutputsEnd(_) | Event::TransactEnds
                )
            });
        let is_late = self.now > self.began + self.plan.storm + LONGEST_CALM;
        assert!(has_drained || !is_late, "calm: it does not drain");
        has_drained
    }

    fn check_nothing_is_left(&mut self) {
        self.logs
            .iter()
            .for_each(|log| self.ledger.check_all_finished(log));
        let snapshot = self.engine.snapshot(self.now);
        assert_eq!(
            (
                snapshot.buffer_bytes,
                snapshot.withheld,
                snapshot.output_bytes
            ),
            (0, 0, 0),
            "calm: bytes, withheld and outputs"
        );
        for partition in snapshot.partitions {
            let left = (
                partition.held,
                partition.leased,
                partition.lag,
                partition.backlog,
                partition.limit,
            );
            assert_eq!(
                left,
                (0, 0, Some(0), Some(0), None),
                "calm: held, leased, lag, backlog and limit"
            );
        }
        assert!(self.acks.is_empty(), "P11: an ack never ends");
        assert!(self.watches.is_empty(), "calm: a watch never ends");
        assert!(
            self.engine.poll_timeout().is_none(),
            "calm: a timer is left"
        );
        assert!(
            self.engine.is_drained(&self.engine.owned()),
            "calm: a dead letter is left"
        );
    }

    fn check_state(&self, promise: &str) {
        let snapshot = self.engine.snapshot(self.now);
        self.ledger.check_state(promise, &snapshot);
    }

    fn after(&mut self, delay: Duration, event: Event) {
        self.events += 1;
        self.agenda.insert((self.now + delay, self.events), event);
    }

    fn soon(&mut self, range_ms: std::ops::Range<u64>, event: Event) {
        let delay = millis(&mut self.rng, range_ms);
        self.after(delay, event);
    }

    fn happens(&mut self, percent: fn(&Odds) -> u8) -> bool {
        self.rng.u8(..100) < percent(&self.plan.odds)
    }

    fn reach(&mut self, situation: &'static str) {
        self.trace(format_args!("  {situation}"));
        self.ledger.reached.insert(situation);
    }

    fn trace(&self, what: std::fmt::Arguments) {
        if self.is_traced {
            println!("{:>8.3} {what}", (self.now - self.began).as_secs_f64());
        }
    }
}

/// A wall clock that keeps pace with the virtual one across restarts.
fn clock(began: Instant, now: Instant) -> Clock {
    Clock::new(
        now,
        SystemTime::UNIX_EPOCH + Duration::from_millis(BEGAN_MS as u64) + (now - began),
    )
}
