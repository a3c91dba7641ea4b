//! Open leases, and a bounded history of ended ones for late and repeated answers.

use std::collections::{BTreeSet, VecDeque};
use std::time::Instant;

use super::receipt::Receipt;
use crate::engine::ids::{RouteId, Ticket};
use crate::engine::store::Hold;

/// How many deliveries of answered leases are remembered, for repeated answers.
const ANSWERED_HISTORY: usize = 16_384;
/// How many deliveries of expired or watched leases are remembered, for late answers.
const LATE_HISTORY: usize = 131_072;
/// What a lease itself costs a history, in deliveries.
const LEASE_WEIGHT: usize = 4;

/// Why an answer was not taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refusal {
    /// An earlier record of its lane went back.
    OutOfOrder,
    /// Too late: its lease is forgotten, or the record has had another answer.
    Expired,
    /// Its ownership has ended.
    Stale,
}

impl Refusal {
    pub const ALL: [Self; 3] = [Self::OutOfOrder, Self::Expired, Self::Stale];

    pub fn name(self) -> &'static str {
        match self {
            Self::OutOfOrder => "out_of_order",
            Self::Expired => "expired",
            Self::Stale => "stale",
        }
    }
}

pub type Refused = Vec<(Receipt, Refusal)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Unanswered, and holding its lane.
    Open,
    /// Unanswered when the lease ended. An answer still counts.
    Expired,
    /// Acked with outputs, and holding its lane until they are written.
    Writing,
    Acked,
    Nacked,
    Rejected,
    /// An earlier record of its run went back.
    OutOfOrder,
}

impl Outcome {
    pub fn is_unanswered(self) -> bool {
        matches!(self, Self::Open | Self::Expired)
    }

    pub fn is_acked(self) -> bool {
        matches!(self, Self::Writing | Self::Acked)
    }

    #[inline]
    pub fn holds_lane(self) -> bool {
        matches!(self, Self::Open | Self::Writing)
    }
}

/// One record's place in a lease.
#[derive(Clone, Copy)]
pub struct Delivery {
    pub ticket: Ticket,
    /// Valid only while it holds its lane and the ownership lasts.
    pub hold: Hold,
    /// The next delivery of the same lane, or 0: a follower is never first.
    pub follower: u32,
    pub outcome: Outcome,
}

pub struct Lease {
    pub route: RouteId,
    pub deliveries: Vec<Delivery>,
    /// How many deliveries hold their lanes.
    pub open: usize,
    /// `None` once the lease has ended.
    deadline: Option<Instant>,
    /// The app is likely to come back to it: it expired, or an ack of it waited for a commit.
    pub keep_longer: bool,
}

impl Lease {
    pub fn is_open(&self) -> bool {
        self.deadline.is_some()
    }
}

pub struct Leases {
    process: u64,
    next_number: u64,
    /// Never iterated, so that a simulation replays exactly.
    by_number: foldhash::HashMap<u64, Lease>,
    /// Of the open ones, each with its number.
    deadlines: BTreeSet<(Instant, u64)>,
    open_deliveries: usize,
    /// How many are open, by route.
    open_counts: Vec<usize>,
    answered: History,
    late: History,
}

/// Ended leases, oldest first, each with its weight.
#[derive(Default)]
struct History {
    leases: VecDeque<(u64, usize)>,
    weight: usize,
}

impl Leases {
    pub fn new(seed: u64, routes: usize) -> Self {
        Self {
            process: fastrand::Rng::with_seed(seed).u64(..Receipt::PROCESSES),
            next_number: 1,
            by_number: Default::default(),
            deadlines: BTreeSet::new(),
            open_deliveries: 0,
            open_counts: vec![0; routes],
            answered: History::default(),
            late: History::default(),
        }
    }

    /// The receipt of the lease that [`Leases::open`] will open next.
    pub fn next_receipt(&self) -> Receipt {
        Receipt {
            process: self.process,
            lease: self.next_number,
            record: None,
        }
    }

    pub fn open(&mut self, route: RouteId, deadline: Instant, mut deliveries: Vec<Delivery>) {
        // Room was made for all that was ready, which a halved or shared-out batch does not use.
        if deliveries.len() < deliveries.capacity() / 2 {
            deliveries.shrink_to_fit();
        }
        self.deadlines.insert((deadline, self.next_number));
        self.open_deliveries += deliveries.len();
        let open = deliveries.len();
        self.open_counts[route.0] += 1;
        let lease = Lease {
            route,
            deliveries,
            open,
            deadline: Some(deadline),
            keep_longer: false,
        };
        self.by_number.insert(self.next_number, lease);
        self.next_number += 1;
    }

    pub fn open_count(&self, route: RouteId) -> usize {
        self.open_counts[route.0]
    }

    pub fn newest(&self) -> u64 {
        self.next_number - 1
    }

    /// The lease that ends first.
    pub fn next_deadline(&self) -> Option<(Instant, u64)> {
        self.deadlines.first().copied()
    }

    /// Does nothing to a lease that has ended.
    pub fn set_deadline(&mut self, number: u64, deadline: Instant) {
        if let Some(old) = (self.by_number.get_mut(&number)).and_then(|it| it.deadline.as_mut()) {
            (self.deadlines).remove(&(std::mem::replace(old, deadline), number));
            self.deadlines.insert((deadline, number));
        }
    }

    /// It stays open with no deadline to watch, unless it is extended.
    pub fn stop_timing(&mut self, number: u64) {
        if let Some(deadline) = self.by_number.get(&number).and_then(|it| it.deadline) {
            self.deadlines.remove(&(deadline, number));
        }
    }

    /// One unanswered record keeps its whole lease, so open leases count against the buffer.
    pub fn open_bytes(&self) -> usize {
        self.open_deliveries * size_of::<Delivery>()
    }

    pub fn by_number(&mut self, number: u64) -> Option<&mut Lease> {
        self.by_number.get_mut(&number)
    }

    /// The receipt's lease, and the deliveries in it that the receipt names.
    pub fn find(
        &mut self,
        receipt: Receipt,
    ) -> Result<(&mut Lease, std::ops::Range<usize>), Refusal> {
        if receipt.process != self.process {
            return Err(Refusal::Stale);
        }
        let lease = self.by_number(receipt.lease).ok_or(Refusal::Expired)?;
        let count = lease.deliveries.len();
        match receipt.record.map(|index| index as usize) {
            None => Ok((lease, 0..count)),
            Some(index) if index < count => Ok((lease, index..index + 1)),
            Some(_) => Err(Refusal::Expired),
        }
    }

    /// Ends the lease if nothing in it is open. True if it ends now.
    pub fn end_if_done(&mut self, number: u64) -> bool {
        let done = (self.by_number.get_mut(&number)).filter(|lease| lease.open == 0);
        let Some((deadline, lease)) = done.and_then(|it| Some((it.deadline.take()?, it))) else {
            return false;
        };
        self.deadlines.remove(&(deadline, number));
        self.open_counts[lease.route.0] -= 1;
        self.open_deliveries -= lease.deliveries.len();
        let weight = lease.deliveries.capacity() + LEASE_WEIGHT;
        let (history, limit) = match lease.keep_longer {
            true => (&mut self.late, LATE_HISTORY),
            false => (&mut self.answered, ANSWERED_HISTORY),
        };
        history.weight += weight;
        while history.weight > limit
            && let Some((oldest, weight)) = history.leases.pop_front()
        {
            history.weight -= weight;
            self.by_number.remove(&oldest);
        }
        history.leases.push_back((number, weight));
        true
    }
}
