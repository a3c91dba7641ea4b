//! What a run asks of a contender.

use std::fmt;
use std::time::Duration;

use crate::dataset::Dataset;
use crate::handler::Handler;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Contender {
    Pillion,
    /// Another build of Pillion, such as the last release
    Baseline,
    Strimzi,
    Dapr,
    Bare,
}

impl fmt::Display for Contender {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Pillion => "Pillion",
            Self::Baseline => "baseline",
            Self::Strimzi => "Strimzi",
            Self::Dapr => "Dapr",
            Self::Bare => "bare loop",
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Load {
    /// Read the end of a filled topic as fast as possible.
    Drain,
    /// 500 records a second, each timed from the producer to the app.
    Paced,
    /// Receives wait and nothing is produced.
    Idle,
    /// Ten minutes of steady traffic in which no key repeats.
    Endurance,
    /// The app takes records and never answers.
    Stalled,
    /// The time from starting a stopped member again to its first record.
    Restart,
    /// The app writes through the sidecar as fast as possible.
    Produce,
    /// Read the end of a filled topic, and write an output for each record with its ack.
    Transform,
    /// Read a filled topic whose marked records get nowhere.
    Troubled,
    /// The same, with a restart halfway.
    TroubledRestart,
    /// Read a filled topic, of which a filter keeps the marked records. The rate counts them all.
    Filtered,
    /// Read for a fixed time: from so many seconds after the first record, for so many.
    Steady(u8, u8),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Answer {
    AckBatch,
    AckRecords,
    /// Nacks one record in 20 on its first attempt, and acks the rest by the batch's receipt.
    NackSome {
        delay_ms: Option<u32>,
    },
    /// Nacks the marked records, or answers their pushes with 404.
    NackMarked {
        delay_ms: Option<u32>,
    },
    /// Nacks the whole of any batch that has a marked record. The first batch is a full one.
    NackMarkedBatch,
    /// Answers one push in 20 with 429, at random.
    ShedSome,
    Never,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    Tcp,
    Unix,
    Push,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Workload {
    pub load: Load,
    pub dataset: Dataset,
    /// How many records a drain reads. `None`: as many as this contender needs to fill the time.
    pub backlog: Option<u64>,
    /// The share of the backlog at which the clock stops.
    pub timed_until: f64,
    pub batch: usize,
    /// Calls in flight: the app's threads, or the sidecar's pushes.
    pub workers: usize,
    pub max_per_lane: Option<usize>,
    pub answer: Answer,
    /// Batches that each worker keeps unanswered while it takes the next.
    pub held_batches: usize,
    /// The app's time per batch.
    pub work: Duration,
    pub transport: Transport,
    /// Puts a proxy that counts bytes and adds this round trip in front of the broker.
    pub broker_distance: Option<Duration>,
    /// The one Pillion setting that differs from its default: key and value.
    pub setting: Option<(&'static str, &'static str)>,
    pub has_overflow_topic: bool,
    pub handler: Option<Handler>,
    /// The backlog of a second route, and the rate at which its app takes pushes: 0 if it is down.
    pub neighbour: Option<(Dataset, u32)>,
}

impl Workload {
    pub const fn new(load: Load, dataset: Dataset, batch: usize) -> Self {
        Self {
            load,
            dataset,
            backlog: None,
            timed_until: 0.9,
            batch,
            workers: 2,
            max_per_lane: None,
            answer: Answer::AckBatch,
            held_batches: 0,
            work: Duration::ZERO,
            transport: Transport::Tcp,
            broker_distance: None,
            setting: None,
            has_overflow_topic: false,
            handler: None,
            neighbour: None,
        }
    }
}

/// One contender under one workload. Rows that need equal trials share their runs.
#[derive(Clone, Copy, PartialEq)]
pub struct Trial {
    pub contender: Contender,
    pub workload: Workload,
}

impl Trial {
    /// Keeps only what the contender can tell apart.
    pub fn new(contender: Contender, workload: Workload) -> Self {
        let common = |batch| Workload {
            timed_until: workload.timed_until,
            broker_distance: workload.broker_distance,
            handler: workload.handler,
            ..Workload::new(workload.load, workload.dataset, batch)
        };
        let workload = match contender {
            Contender::Pillion | Contender::Baseline => workload,
            Contender::Strimzi | Contender::Dapr => common(workload.batch),
            Contender::Bare if workload.load == Load::Transform => Workload {
                backlog: workload.backlog,
                ..common(1)
            },
            Contender::Bare => common(1),
        };
        Self {
            contender,
            workload,
        }
    }
}
