//! A model of the group's coordinator, and of librdkafka's side of the protocol with its known
//! quirks. One pod is simulated. Whatever partition is not its own belongs to a peer.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use fastrand::Rng;
use pillion::group::{Protocol, View};

pub const INSTANCE_ID: &str = "app-0";

pub type Partitions = BTreeSet<usize>;

pub struct Coordinator {
    protocol: Protocol,
    session: Duration,
    pub seat: Option<Seat>,
    /// What the assignor wants the pod to have.
    pub target: Partitions,
    pub is_cut_off: bool,
    /// Another process has taken the instance id.
    pub is_contested: bool,
    /// A classic rebalance waits for an absent peer until then, and our commits wait behind it.
    pub join_blocked_until: Option<Instant>,
    /// When it last heard from the pod as a member.
    pub heard_at: Instant,
    joins: u32,
}

pub struct Seat {
    pub member_id: String,
    pub partitions: Partitions,
    /// Under KIP-848, only a seat that its client has closed on can be taken again.
    is_released: bool,
}

/// One librdkafka client.
#[derive(Default)]
pub struct Client {
    pub subscription: Subscription,
    member_id: String,
    /// What its events have given it, less what has been revoked and answered.
    pub held: Partitions,
    pub unanswered: Option<News>,
    /// Answered, and let go once no commit is in flight.
    releasing: Option<Partitions>,
    is_lost: bool,
    /// The next heartbeat owes an eager member its assign.
    owes_assign: bool,
    pub has_commit: bool,
    pub is_dead: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Subscription {
    #[default]
    NotYet,
    Topics,
    /// A pattern that matches nothing, under KIP-848.
    Nothing,
    Ended,
}

#[derive(Clone, Debug)]
pub enum News {
    Assign(Partitions),
    Revoke {
        partitions: Partitions,
        is_lost: bool,
    },
    Fenced,
}

impl Client {
    pub fn view(&self, protocol: Protocol) -> View {
        View {
            member_id: self.member_id.clone(),
            member_epoch: i32::from(protocol == Protocol::Kip848 && !self.member_id.is_empty()),
            is_assignment_lost: self.is_lost,
        }
    }

    pub fn answer(&mut self) {
        if let Some(News::Revoke { partitions, .. }) = self.unanswered.take() {
            self.held.retain(|held| !partitions.contains(held));
            self.releasing = Some(partitions);
        }
    }

    fn tell(&mut self, news: News) -> Option<News> {
        match &news {
            News::Assign(partitions) => self.held.extend(partitions),
            News::Revoke { is_lost, .. } => self.is_lost |= is_lost,
            News::Fenced => self.is_dead = true,
        }
        if !self.is_dead {
            self.unanswered = Some(news.clone());
        }
        Some(news)
    }

    fn revoke_all(&mut self, is_lost: bool) -> Option<News> {
        let partitions = self.held.clone();
        self.tell(News::Revoke {
            partitions,
            is_lost,
        })
    }
}

impl Coordinator {
    pub fn new(protocol: Protocol, session: Duration, partitions: usize, now: Instant) -> Self {
        Self {
            protocol,
            session,
            seat: None,
            target: (0..partitions).collect(),
            is_cut_off: false,
            is_contested: false,
            join_blocked_until: None,
            heard_at: now,
            joins: 0,
        }
    }

    pub fn is_ours(&self, partition: usize) -> bool {
        (self.seat.as_ref()).is_some_and(|seat| seat.partitions.contains(&partition))
    }

    pub fn lists(&self, member_id: &str) -> bool {
        (self.seat.as_ref()).is_some_and(|seat| seat.member_id == member_id)
    }

    pub fn knows(&self, client: &Client) -> bool {
        self.lists(&client.member_id)
    }

    /// Whether a request of this client would wait behind its join.
    pub fn is_blocking(&self, now: Instant, client: &Client) -> bool {
        self.join_blocked_until.is_some_and(|until| now < until)
            && client.subscription == Subscription::Topics
    }

    pub fn close(&mut self, client: &Client) {
        if self.knows(client) && !self.is_cut_off && !client.is_dead {
            self.seat.as_mut().unwrap().is_released = true;
        }
    }

    /// A topic changes, and librdkafka joins again without waiting for the answer to its event.
    pub fn overtake(&mut self, client: &mut Client) -> Option<News> {
        if self.protocol == Protocol::Kip848
            || self.is_cut_off
            || !self.knows(client)
            || client.is_lost
        {
            return None;
        }
        client.unanswered.as_ref()?;
        client.answer();
        let seat = self.seat.as_mut()?;
        let released = client.releasing.take().unwrap_or_default();
        seat.partitions.retain(|held| !released.contains(held));
        if self.protocol == Protocol::Cooperative {
            return client.tell(News::Assign(Partitions::new()));
        }
        // What was draining goes to the peer first.
        client.held.clear();
        seat.partitions = &self.target - &released;
        client.tell(News::Assign(seat.partitions.clone()))
    }

    /// One round of heartbeats. The result is the client's next event.
    pub fn beat(
        &mut self,
        now: Instant,
        rng: &mut Rng,
        client: Option<&mut Client>,
    ) -> Option<News> {
        let is_joining =
            (client.as_ref()).is_some_and(|it| self.knows(it) && self.is_blocking(now, it));
        if is_joining && !self.is_cut_off {
            self.heard_at = now;
            return None;
        }
        if now > self.heard_at + self.session {
            self.seat = None;
        }
        let client = client.filter(|it| !it.is_dead && it.subscription != Subscription::NotYet)?;
        if self.is_cut_off {
            return None;
        }
        if !client.has_commit
            && let Some(released) = client.releasing.take()
        {
            (client.is_lost, client.owes_assign) = (false, self.protocol == Protocol::Eager);
            if self.knows(client) {
                let seat = self.seat.as_mut().unwrap();
                seat.partitions.retain(|held| !released.contains(held));
            }
        }
        let is_busy = client.unanswered.is_some() || client.releasing.is_some();
        if self.knows(client) {
            self.heard_at = now;
            return (!is_busy).then(|| self.rebalance(client))?;
        }
        if self.is_contested && !client.member_id.is_empty() {
            return client.tell(News::Fenced);
        }
        if self.protocol != Protocol::Kip848 {
            client.member_id.clear();
        }
        // During a rebalance, and now and then outside one, a classic loss raises no event.
        let is_silent = self.protocol == Protocol::Cooperative && rng.u8(..4) == 0;
        if is_busy {
            None
        } else if !client.held.is_empty() && (client.is_lost || !is_silent) {
            // librdkafka knows of a loss before its event has been polled.
            let is_event_due = std::mem::replace(&mut client.is_lost, true) || rng.bool();
            is_event_due.then(|| client.revoke_all(true))?
        } else if client.subscription == Subscription::Ended {
            None
        } else {
            self.join(now, client)
        }
    }

    fn join(&mut self, now: Instant, client: &mut Client) -> Option<News> {
        let is_taken = self.is_contested || (self.seat.as_ref()).is_some_and(|it| !it.is_released);
        if self.protocol == Protocol::Kip848 && is_taken {
            return client.tell(News::Fenced);
        }
        self.joins += 1;
        // Under KIP-848 a client makes up its id, and keeps it.
        if client.member_id.is_empty() {
            client.member_id = format!("{INSTANCE_ID}-{:036}", self.joins);
        }
        let partitions = self
            .seat
            .take()
            .map_or_else(Partitions::new, |seat| seat.partitions);
        self.seat = Some(Seat {
            member_id: client.member_id.clone(),
            partitions: partitions.clone(),
            is_released: false,
        });
        (self.heard_at, self.is_contested, client.owes_assign) = (now, false, false);
        let has_event = self.protocol != Protocol::Kip848 || !partitions.is_empty();
        has_event.then(|| client.tell(News::Assign(partitions)))?
    }

    fn rebalance(&mut self, client: &mut Client) -> Option<News> {
        let none = Partitions::new();
        let target = if client.subscription == Subscription::Topics {
            &self.target
        } else {
            &none
        };
        let seat = self.seat.as_mut()?;
        let is_eager = self.protocol == Protocol::Eager;
        let (revoked, added) = (&client.held - target, target - &client.held);
        if is_eager && !client.held.is_empty() && client.held != *target {
            client.revoke_all(false)
        } else if !revoked.is_empty() {
            client.tell(News::Revoke {
                partitions: revoked,
                is_lost: false,
            })
        } else if client.subscription == Subscription::Ended {
            client.member_id.clear();
            self.seat = None;
            None
        } else if !added.is_empty() || std::mem::take(&mut client.owes_assign) {
            client.owes_assign = false;
            seat.partitions.extend(&added);
            client.tell(News::Assign(added))
        } else {
            None
        }
    }
}
