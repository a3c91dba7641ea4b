//! Membership as a state machine, with no I/O and no clock: joining, assigns, revokes, losses,
//! fencing, leaving, and replacing the Kafka client.
//!
//! [`Membership`] lives as long as the process. It has one client at a time, and a `Session` is
//! that client's time as a subscriber.

mod assignment;
mod departure;
mod errand;
mod handover;
mod leave;
mod messages;
mod seat;
mod session;
mod standing;
mod topics;
mod turn;

use std::time::{Duration, Instant};

use self::departure::{Departure, Purpose};
use self::errand::Errand;
pub use self::messages::{
    Action, Command, CommitFailure, Description, Event, Found, LeaveError, Lookup, Loss, Notice,
    Seat, State, Stop, Survey, View,
};
use self::seat::SeatCheck;
use self::session::{End, Session};
use self::topics::KnownTopics;
use self::turn::Turn;
use crate::engine::Engine;
use crate::plumbing::Backoff;
use crate::subscription::Subscription;

/// What a revoke may take beyond its wait for leases: the commit, and the answer.
pub const REVOKE_MARGIN: Duration = Duration::from_secs(10);
const RETRIES: Backoff = Backoff::millis(1_000, 30_000);

#[derive(Clone, Debug)]
pub struct Settings {
    pub instance_id: String,
    pub topics: Subscription,
    pub protocol: Protocol,
    /// Under KIP-848, until the broker has told us its own.
    pub session_timeout: Duration,
    pub revoke_timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// Classic, where a rebalance revokes every partition.
    Eager,
    /// Classic, where it revokes only those that move.
    Cooperative,
    Kip848,
}

/// Everything that decides which partitions the engine owns, and when it may commit.
///
/// Pass in each [`Command`] and [`Event`], then call [`Membership::poll`] with a fresh [`View`] of
/// the client, and carry out its actions in order. Poll when the engine wakes the member, and a few
/// times a second. Events and look-ups of a client must be dropped once it is closed.
pub struct Membership {
    settings: Settings,
    phase: Phase,
    claim: Claim,
    departure: Option<Departure>,
    /// Clients that have failed since one last joined.
    failures: u32,
    topics: KnownTopics,
    actions: Vec<Action>,
}

enum Phase {
    /// No client, until it is time for the next.
    Waiting(Instant),
    /// No client, until an operator asks for one.
    Left,
    /// The client looks at the topics and the group before it joins.
    Surveying(Errand),
    Subscribed(Box<Session>),
    Stopped,
}

/// Whether the group has a seat under our instance id.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Claim {
    /// An earlier process of this name may have left one.
    Unknown,
    Held,
    GivenUp,
    /// Another process holds it. Joining would fence that one, and it would fence us back.
    Contested,
}

impl Membership {
    pub fn new(settings: Settings, now: Instant) -> Self {
        Self {
            settings,
            phase: Phase::Waiting(now),
            claim: Claim::Unknown,
            departure: None,
            failures: 0,
            topics: KnownTopics::default(),
            actions: Vec::new(),
        }
    }

    /// A departure waits for things that raise no event, so it should be polled more often.
    pub fn is_departing(&self) -> bool {
        self.departure.is_some()
    }

    pub fn handle_command(&mut self, now: Instant, engine: &mut Engine, command: Command) {
        let mut turn = Turn::new(now, engine, &self.settings, &mut self.actions);
        let departure = &mut self.departure;
        match (command, &self.phase) {
            (_, Phase::Stopped) => {}
            (Command::Stop(stop), _) => Departure::begin(departure, &mut turn, Purpose::Stop, stop),
            (Command::Leave, _) => {
                Departure::begin_as_revoke(departure, &mut turn, Purpose::StayOut, true)
            }
            (Command::Reconnect, Phase::Surveying(_) | Phase::Subscribed(_)) => {
                Departure::begin_as_revoke(departure, &mut turn, Purpose::Rejoin, false)
            }
            (Command::Reconnect, _) => {}
            (Command::Rejoin, Phase::Left) if departure.is_none() => {
                turn.notify(Notice::State(State::Joining));
                self.phase = Phase::Waiting(now);
            }
            (Command::Rejoin, _) => departure.iter_mut().for_each(Departure::rejoin_after),
        }
    }

    pub fn handle_event(&mut self, now: Instant, engine: &mut Engine, event: Event) {
        let mut turn = Turn::new(now, engine, &self.settings, &mut self.actions);
        let end = match (event, &mut self.phase) {
            (_, Phase::Waiting(_) | Phase::Left | Phase::Stopped) => None,
            (Event::Fenced(cause), _) => Some(End::Fenced(cause)),
            (Event::Failed(cause), _) => Some(End::Failed(cause)),
            (Event::SessionTimeout(timeout), _) => {
                self.settings.session_timeout = timeout;
                None
            }
            (Event::Surveyed(survey), Phase::Surveying(errand)) => {
                errand.finish(now + RETRIES.first);
                survey
                    .into_iter()
                    .for_each(|it| self.subscribe(now, engine, it));
                return;
            }
            (event, Phase::Subscribed(session)) => {
                session.handle(&mut turn, &mut self.topics, self.departure.is_some(), event)
            }
            (Event::Refused(cause), Phase::Surveying(_)) => {
                turn.notify(Notice::State(State::Joining));
                turn.notify(Notice::Refused(cause));
                None
            }
            (_, Phase::Surveying(_)) => None,
        };
        self.follow_up(now, engine, end);
    }

    /// What to do now. `view` must have been taken after the last event that was passed in.
    pub fn poll(&mut self, now: Instant, engine: &mut Engine, view: &View) -> Vec<Action> {
        let mut turn = Turn::new(now, engine, &self.settings, &mut self.actions);
        // Only a member can leave, so a seat that outlived its client takes another.
        let must_join =
            |departure: &Departure| self.claim == Claim::Held && departure.may_yet_leave(now);
        let is_departed = self.departure.as_ref().is_some_and(|it| !must_join(it));
        let mut end = None;
        match &mut self.phase {
            Phase::Stopped => {}
            Phase::Waiting(_) | Phase::Left if is_departed => self.finish_departure(now),
            Phase::Waiting(until) if now < *until && self.departure.is_none() => {}
            Phase::Waiting(_) => {
                turn.act(Action::Open);
                turn.act(Action::LookUp(Lookup::Survey));
                self.phase = Phase::Surveying(Errand::Running);
            }
            // The leave that led here was not confirmed, and is asked for again.
            Phase::Left if self.departure.is_some() => self.phase = Phase::Waiting(now),
            Phase::Left => {}
            Phase::Surveying(_) if is_departed => end = Some(End::Departed { has_left: false }),
            Phase::Surveying(errand) => {
                if errand.start(now) {
                    turn.act(Action::LookUp(Lookup::Survey));
                }
            }
            Phase::Subscribed(session) => end = session.poll(&mut turn, view, &mut self.departure),
        }
        self.follow_up(now, engine, end);
        std::mem::take(&mut self.actions)
    }

    fn subscribe(&mut self, now: Instant, engine: &mut Engine, survey: Survey) {
        let mut turn = Turn::new(now, engine, &self.settings, &mut self.actions);
        // Under KIP-848 the broker refuses the newcomer, so trying does no harm.
        if self.claim == Claim::Contested && turn.is_classic() {
            let id = &self.settings.instance_id;
            if (survey.group.as_ref()).is_none_or(|group| group.seat_of(id).is_some()) {
                return;
            }
            self.claim = Claim::GivenUp;
        }
        if self.claim != Claim::Held && self.departure.is_some() {
            return;
        }
        if self.claim == Claim::GivenUp {
            self.claim = Claim::Unknown;
        }
        turn.act(Action::Subscribe);
        let missing = survey.missing_topics(&self.settings.topics);
        if !missing.is_empty() {
            turn.notify(Notice::MissingTopics(missing));
        }
        let seat = SeatCheck::before_joining(&survey, &self.settings);
        let session = Session::new(now, seat, !survey.partitions.is_empty());
        self.phase = Phase::Subscribed(Box::new(session));
    }

    /// Takes note of where the session now stands, and ends it if it must.
    fn follow_up(&mut self, now: Instant, engine: &mut Engine, end: Option<End>) {
        if let Phase::Subscribed(session) = &self.phase {
            if session.is_seated() {
                (self.claim, self.failures) = (Claim::Held, 0);
            }
            if let Some(departure) = &mut self.departure {
                departure.note_losses(&self.actions);
            }
        }
        if let Some(end) = end {
            self.close_client(now, engine, end);
        }
    }

    fn close_client(&mut self, now: Instant, engine: &mut Engine, end: End) {
        let mut turn = Turn::new(now, engine, &self.settings, &mut self.actions);
        let mut delay = Duration::ZERO;
        // Under KIP-848 a client that has failed sends no leave, and its seat shuts out the next.
        let may_meet_own_seat = !turn.is_classic()
            && self.claim == Claim::Held
            && matches!(self.phase, Phase::Subscribed(ref it) if !it.is_seated());
        // Told before the close, which may be slow: a dead consumer must not look healthy meanwhile.
        match &end {
            End::Departed { has_left: true } => self.claim = Claim::GivenUp,
            End::Departed { has_left: false } => {}
            End::Evicted => turn.notify(Notice::Evicted),
            End::Fenced(_) if may_meet_own_seat && self.departure.is_some() => {}
            End::Fenced(cause) => {
                turn.lose_all(Loss::Fenced, cause);
                // Under KIP-848 each try to join is refused anew, and is the same fencing.
                let is_new =
                    std::mem::replace(&mut self.claim, Claim::Contested) != Claim::Contested;
                turn.notify(Notice::Fenced { is_new });
                delay = RETRIES.first;
            }
            End::Failed(cause) => {
                turn.lose_all(Loss::Fatal, cause);
                self.failures += 1;
                delay = RETRIES.after(self.failures);
                let cause = cause.clone();
                turn.notify(Notice::ClientFailed { cause, delay });
            }
        }
        match std::mem::replace(&mut self.phase, Phase::Waiting(now + delay)) {
            Phase::Subscribed(session) => session.close(&mut turn, self.departure.as_ref()),
            _ => turn.act(Action::Close),
        }
        if let Some(departure) = &mut self.departure {
            departure.note_losses(&self.actions);
            if matches!(end, End::Departed { .. }) || !departure.retry_leave() {
                self.finish_departure(now);
            }
        }
    }

    fn finish_departure(&mut self, now: Instant) {
        let departure = self.departure.take().expect("only a departure finishes");
        let is_seatless = matches!(self.claim, Claim::GivenUp | Claim::Contested);
        match departure.finish(is_seatless, &mut self.actions) {
            Purpose::Stop => self.phase = Phase::Stopped,
            Purpose::StayOut => self.phase = Phase::Left,
            Purpose::Rejoin if matches!(self.phase, Phase::Left) => {
                self.phase = Phase::Waiting(now)
            }
            Purpose::Rejoin => {}
        }
    }
}
