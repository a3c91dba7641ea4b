//! What goes into the membership machine, and what comes out.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::engine::metadata::TopicId;
use crate::engine::{Commit, CommitError, Reason, Start, Step, WriteError};
use crate::record::{PartitionId, Place};

/// From an operator, or from the process.
#[derive(Clone, Copy, Debug)]
pub enum Command {
    /// Leave, and stay out. Ends with [`Action::AnswerLeave`].
    Leave,
    Rejoin,
    /// Replace the client in good order, and keep the seat.
    Reconnect,
    /// Ends with [`Action::Exit`]. A later one brings the deadlines forward.
    Stop(Stop),
}

/// From the client, or from a look-up made with it.
#[derive(Clone, Debug)]
pub enum Event {
    Assign(Vec<PartitionId>),
    Revoke {
        partitions: Vec<PartitionId>,
        is_lost: bool,
    },
    Committed(Result<(), CommitFailure>),
    Written(Result<Vec<Vec<Place>>, WriteError>),
    /// The brokers answer, and will not let this member join.
    Refused(Reason),
    /// Another process holds the instance id. The client is dead.
    Fenced(Reason),
    /// Any other error that the client does not recover from.
    Failed(Reason),
    /// `None` if the look-up failed, here and below.
    Surveyed(Option<Survey>),
    Starts(Option<Vec<Found>>),
    /// Whether the coordinator lists the member.
    Listed(Option<bool>),
    /// The id that each owned topic had a moment ago. One that is gone has the unknown id.
    TopicIds(BTreeMap<String, TopicId>),
    /// How long the coordinator is sure to keep a member that it last heard from just now.
    SessionTimeout(Duration),
}

#[derive(Clone, Debug)]
pub enum CommitFailure {
    /// The coordinator has forgotten this member.
    UnknownMember(Reason),
    Other(CommitError),
}

/// Where a partition's new ownership begins.
#[derive(Clone, Debug)]
pub struct Found {
    pub partition: PartitionId,
    pub start: Start,
    /// The group's commit was made for an earlier topic of the same name, and is not followed.
    pub had_stray_commit: bool,
}

/// What the client says of itself when asked. Some evictions show only here.
#[derive(Clone, Debug, Default)]
pub struct View {
    /// Empty while the coordinator has given none.
    pub member_id: String,
    /// Under KIP-848, above 0 while the member is in its group.
    pub member_epoch: i32,
    /// Set from just before a loss's event until some time after its answer.
    pub is_assignment_lost: bool,
}

#[derive(Clone, Debug)]
pub enum Action {
    /// Make a client, which joins nothing yet.
    Open,
    LookUp(Lookup),
    Subscribe,
    /// Replace the subscription by this one topic.
    SubscribeTo(std::sync::Arc<str>),
    /// Replace it by a pattern that matches nothing.
    SubscribeToNothing,
    Unsubscribe,
    AnswerAssign,
    AnswerRevoke,
    /// A write ends with [`Event::Written`].
    Transact(Step),
    /// Ends with [`Event::Committed`]. It commits the open transaction, if there is one.
    Commit(Vec<Commit>),
    /// Close the client. A static member keeps its seat, and an open transaction is aborted.
    Close,
    /// Let go of the client without another call to it, since the process is about to exit.
    Abandon,
    AnswerLeave(Result<(), LeaveError>),
    Exit {
        /// The broker holds everything that was settled.
        is_committed: bool,
    },
    Notify(Notice),
}

/// A question to the brokers. At most one of each kind is open at a time.
#[derive(Clone, Debug)]
pub enum Lookup {
    /// Ends with [`Event::Surveyed`].
    Survey,
    /// Ends with [`Event::Starts`].
    Starts(Vec<PartitionId>),
    /// Takes a member id, and ends with [`Event::Listed`].
    Listed(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaveError {
    CommitFailed,
    Unconfirmed,
}

/// What the log, the metrics and the probes should tell.
#[derive(Clone, Debug)]
pub enum Notice {
    State(State),
    Refused(Reason),
    MissingTopics(Vec<String>),
    /// Ownerships have begun.
    Assigned(Vec<PartitionId>),
    Revoking(Vec<PartitionId>),
    /// Ownerships have ended in good order, or out of time for it.
    HandedOver {
        partitions: Vec<PartitionId>,
        /// False if the member keeps them for its next client or process.
        is_revoke: bool,
        is_drained: bool,
        is_committed: bool,
    },
    /// Ownerships have ended with no chance to commit.
    Lost {
        partitions: Vec<PartitionId>,
        loss: Loss,
        cause: Reason,
        is_committed: bool,
    },
    /// These ownerships have ended, since their topic is another one now.
    Outdated(Vec<PartitionId>),
    /// This partition is read from its start, since its topic has been recreated.
    Recreated(PartitionId),
    /// A group event has been answered, after this long.
    Answered(Duration),
    /// The seat came with partitions that do not fit the topics, so the member leaves and joins.
    StaleSeat,
    Evicted,
    Fenced {
        is_new: bool,
    },
    ClientFailed {
        cause: Reason,
        delay: Duration,
    },
    Left {
        is_confirmed: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    Evicted,
    Fenced,
    Fatal,
    /// Records had settled whose transaction may not have committed.
    Transaction,
}

impl Loss {
    pub const ALL: [Self; 4] = [Self::Evicted, Self::Fenced, Self::Fatal, Self::Transaction];

    pub fn name(self) -> &'static str {
        match self {
            Self::Evicted => "evicted",
            Self::Fenced => "fenced",
            Self::Fatal => "fatal",
            Self::Transaction => "transaction",
        }
    }
}

/// The member, as status and the probes show it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Joining,
    Running,
    /// Fenced, or another fatal error. A new client is on its way.
    Fenced,
    Left,
    Stopping,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Joining => "joining",
            Self::Running => "running",
            Self::Fenced => "fenced",
            Self::Left => "left",
            Self::Stopping => "stopping",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Stop {
    /// Hand the partitions over, rather than keep them for a restart.
    pub leave: bool,
    pub drain_until: Instant,
    pub deadline: Instant,
}

/// The topics and the group, seen without joining.
#[derive(Clone, Debug)]
pub struct Survey {
    /// Every partition of the topics that exist and that the subscription takes.
    pub partitions: Vec<PartitionId>,
    /// `None` under KIP-848, and while any broker is down.
    pub group: Option<Description>,
}

/// A classic group.
#[derive(Clone, Debug, Default)]
pub struct Description {
    pub is_stable: bool,
    pub seats: Vec<Seat>,
}

/// A member as the coordinator knows it.
#[derive(Clone, Debug)]
pub struct Seat {
    pub member_id: String,
    pub topics: BTreeSet<String>,
    pub partitions: Vec<PartitionId>,
}
