//! The engine as its drivers see it.

mod answer;
mod commit;
mod dead_letter;
mod lend;
mod ownership;
mod read;
mod snapshot;
mod suspect;
mod transaction;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use self::answer::Answer;
pub use self::dead_letter::SkipError;
pub use self::read::{Read, Reset, Stream};
pub use self::snapshot::{Limit, PartitionSnapshot, Retention, Snapshot, TopicCounts};
use self::suspect::Suspect;
use super::commits::{Commits, Watches};
use super::flow::{Demand, FirstReads, Passes};
use super::ids::{PartitionIndex, RouteId, RouteSet, Ticket};
use super::outputs::Outputs;
use super::partition::{Partition, Partitions, Rules};
use super::policy::{Pace, Policy, Schemas};
use super::schedule::{Gate, Leases, Pauses, Refusal, Shortage};
use super::settings::{Clock, Settings};
use super::transaction::Transaction;

/// How often memory is given back, and the keys of the oldest parked lanes are looked up.
const TIDY_PERIOD: Duration = Duration::from_secs(2);

/// Which of the engine's drivers have something new to poll for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wakeups {
    /// [`Engine::lend`] may now give a batch of these routes.
    pub receivers: RouteSet,
    /// A lease or an outage of the app has ended, or a commit watch or an ack has its outcome.
    pub watchers: bool,
    /// [`Engine::poll_flow`] has news for the first reader.
    pub reader: bool,
    /// The same for the second.
    pub rereader: bool,
    /// [`Engine::poll_commit`], [`Engine::poll_transaction`] or a drain has news.
    pub member: bool,
    /// [`Engine::poll_letter`] has a record.
    pub letters: bool,
    /// [`Engine::poll_outputs`] has work.
    pub outputs: bool,
    /// [`Engine::poll_overflow`] has a snapshot.
    pub overflow: bool,
    /// [`Engine::poll_schema`] has an id.
    pub schemas: bool,
    /// [`Engine::poll_timeout`] has moved earlier.
    pub timer: bool,
}

/// Events and the time go in through `handle_*`; `poll_*` says what is due now, so nothing stale
/// waits in a queue. After any call, [`Engine::take_wakeups`] says whom to wake.
///
/// - The member's side: `handle_assigned`, then `poll_commit` and `handle_commit`. To give a
///   partition up: `drain`, wait for `is_drained` and `is_committed`, then `handle_ended`. For a
///   loss, `handle_ended` alone. Before a commit: `poll_doom`, then `poll_transaction`.
/// - Each reader's side: `poll_flow` and `reads`, then `handle_records` and whatever else it finds.
/// - The app's side: `lend`, then `handle_answer` or `handle_extend`.
/// - Errands: `poll_letter`, `poll_outputs`, `poll_overflow` and `poll_schema`, each followed by its `handle_*`.
/// - Time: call `handle_timeout` at `poll_timeout`.
pub struct Engine {
    settings: Settings,
    rules: Rules,
    partitions: Partitions,
    leases: Leases,
    pauses: Pauses,
    routes: Vec<Route>,
    suspect: Option<Suspect>,
    commits: Commits,
    watches: Watches,
    demand: Demand,
    first_reads: FirstReads,
    passes: Passes,
    letters: VecDeque<Ticket>,
    outputs: Outputs,
    transaction: Transaction,
    topics: Vec<Topic>,
    refused: [u64; Refusal::ALL.len()],
    tidy_at: Instant,
    /// The time that the timer's driver was last told to wake at.
    alarm: Option<Instant>,
    wakeups: Wakeups,
}

struct Route {
    policy: Policy,
    gate: Gate,
    pace: Option<Pace>,
    /// Why its last batch had fewer than `min_records`.
    shortage: Option<Shortage>,
}

struct Topic {
    name: Arc<str>,
    route: RouteId,
    counts: TopicCounts,
    retention: Retention,
}

impl Route {
    fn next_timeout(&self) -> Option<Instant> {
        let schema = self.gate.schemas.as_ref().and_then(Schemas::next_timeout);
        let pace = self.pace.as_ref().and_then(Pace::next_timeout);
        schema.into_iter().chain(pace).min()
    }
}

impl Engine {
    pub fn new(settings: Settings, clock: Clock) -> Self {
        let now = clock.began();
        let commits = Commits::new(&settings, now);
        let routes = Vec::from_iter(settings.routes.iter().map(|route| Route {
            policy: Policy::new(route, settings.seed, now),
            gate: Gate::new(route, clock),
            pace: route.max_rate.map(|rate| Pace::new(rate, now)),
            shortage: None,
        }));
        Self {
            rules: Rules {
                clock,
                room: commits.room(),
                seed: settings.seed,
            },
            partitions: Partitions::new(routes.len()),
            leases: Leases::new(settings.seed, routes.len()),
            pauses: Pauses::default(),
            suspect: None,
            commits,
            watches: Watches::default(),
            demand: Demand::new(now, settings.buffer_bytes, routes.len()),
            first_reads: FirstReads::new(now),
            passes: Passes::new(now),
            letters: VecDeque::new(),
            outputs: Outputs::default(),
            transaction: Transaction::default(),
            topics: Vec::new(),
            refused: Default::default(),
            tidy_at: now,
            alarm: None,
            wakeups: Wakeups::default(),
            routes,
            settings,
        }
    }

    pub fn take_wakeups(&mut self) -> Wakeups {
        std::mem::take(&mut self.wakeups)
    }

    /// When [`Engine::handle_timeout`] is next due.
    pub fn poll_timeout(&mut self) -> Option<Instant> {
        self.alarm = (self.partitions.iter().filter_map(Partition::next_timeout))
            .chain(self.leases.next_deadline().map(|(at, _)| at))
            .chain(self.routes.iter().filter_map(Route::next_timeout))
            .min();
        self.alarm
    }

    /// Expires leases and ends delays.
    pub fn handle_timeout(&mut self, now: Instant) {
        while let Some((_, number)) = self.leases.next_deadline().filter(|(at, _)| *at <= now) {
            self.expire(now, number);
        }
        let is_due = |partition: &&Partition| partition.next_timeout().is_some_and(|at| at <= now);
        let due = self.partitions.iter().filter(is_due);
        for index in Vec::from_iter(due.map(|partition| partition.ownership.index)) {
            self.partitions[index].handle_timeout(now);
            self.sync(now, index);
        }
        for (id, route) in (0..).map(RouteId).zip(&mut self.routes) {
            if let Some(schemas) = &mut route.gate.schemas {
                schemas.handle_timeout(now);
                self.wakeups.schemas |= schemas.has_questions();
            }
            let is_allowed = route.pace.as_mut().is_some_and(|it| it.handle_timeout(now));
            self.wakeups.receivers.add_if(id, is_allowed);
        }
    }

    /// Carries what has happened in a partition to the other parts. Call it after any change.
    fn sync(&mut self, now: Instant, index: PartitionIndex) {
        let partition = &mut self.partitions[index];
        let was_sated = partition.is_sated();
        partition.admit(now, &self.rules);
        let news = partition.lanes.take_news();
        if news.has_settled {
            partition.note_progress(now);
        }
        if news.has_settled || news.has_notes {
            partition.checkpoint.touch(now);
        }
        self.topics[partition.topic].counts.filtered += news.filtered;
        match self.settings.is_transactional {
            true => self.wakeups.member |= !news.letters.is_empty(),
            false => self.wakeups.letters |= !news.letters.is_empty(),
        }
        self.wakeups.outputs |= self.outputs.has_doubtful();
        let ownership = partition.ownership;
        self.letters
            .extend(news.letters.into_iter().map(|(slot, offset)| Ticket {
                ownership,
                slot,
                offset,
            }));
        self.wakeups.reader |=
            self.demand.note_freed(news.freed_bytes) || (was_sated && !partition.is_sated());
        self.wakeups.rereader |=
            news.has_claims || (news.freed_bytes > 0 && self.passes.is_out_of_room());
        let is_awaited = partition.is_opening() || partition.deaths.is_wary();
        self.wakeups.member |= (partition.is_draining() && partition.is_drained())
            || (is_awaited && partition.checkpoint.is_dirty());

        let (timeout, route) = (partition.next_timeout(), partition.route);
        self.set_alarm(timeout);
        (self.wakeups.receivers).add_if(route, self.partitions.offer(index));
        self.review_suspect(now, index);
    }

    fn sync_all(&mut self, now: Instant) {
        for index in self.partitions.indexes() {
            self.sync(now, index);
        }
    }

    fn set_alarm(&mut self, at: Option<Instant>) {
        if at.is_some_and(|at| self.alarm.is_none_or(|alarm| at < alarm)) {
            (self.alarm, self.wakeups.timer) = (at, true);
        }
    }

    fn tidy(&mut self, now: Instant) {
        if now >= self.tidy_at {
            self.tidy_at = now + TIDY_PERIOD;
            for partition in self.partitions.iter_mut() {
                partition.trim();
                partition.lanes.look_up_oldest();
            }
            self.release_idle_suspect(now);
            self.sync_all(now);
        }
    }
}
