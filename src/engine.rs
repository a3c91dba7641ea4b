//! Everything that decides what the app gets and what is committed, with no I/O and no clock.
//!
//! Each part owns its state, and imports only from the rows below it:
//!
//! ```text
//! calls                      the engine's public methods, by who calls them
//! outputs, transaction       acks that carry records to write; what goes into the next commit with them
//! commits, flow, schedule    what to commit; what to read and to park; who has which records
//! partition                  one owned partition
//! store                      its lanes and their bytes
//! policy                     what a failure costs, and how fast a route may lend
//! progress                   what has settled, as commits store it
//! settings, fetched, ids
//! ```

mod calls;
mod commits;
mod fetched;
mod flow;
mod ids;
mod outputs;
mod partition;
mod policy;
mod progress;
mod schedule;
mod settings;
mod store;
mod transaction;

pub use calls::{
    Answer, Engine, Limit, PartitionSnapshot, Read, Reset, Retention, SkipError, Snapshot, Stream,
    TopicCounts, Wakeups,
};
pub use commits::{Commit, CommitError, NotStored, OverflowId, OverflowWrite, WatchId};
pub use fetched::{Fetched, Filter, Sifted};
pub use flow::Flow;
pub use ids::{KeyHash, ReadId, Reason, RouteId, RouteSet, Ticket, WriteId};
pub use outputs::{NotTaken, NotWritten, Written};
pub use partition::{Obstacle, ObstacleKind, Start};
pub use policy::{Decline, DeclineKind};
pub use progress::{Head, HeadKind, Note, Progress, metadata};
pub use schedule::{Batch, Lent, MalformedReceipt, Receipt, Refusal, Refused, Shortage, Want};
pub use settings::{
    Clock, DELAY_MAX, DeadLetterSettings, Ordering, RetrySettings, RouteSettings, SchemasOf,
    Settings,
};
pub use store::{LaneReport, Wait};
pub use transaction::{Content, Letter, Step, Write, WriteError};
