//! Every row of the benchmark.

mod keys;
mod routes;
mod transforms;

use std::time::Duration;

use crate::dataset::{Dataset, Keys};
use crate::figures::Metric;
use crate::orders::Encoding;
use crate::row::Row;
use crate::target::Target::{self, AtMost, Cpu, CpuOfRow, Delay, Rate};
use crate::workload::Contender::{Bare, Dapr, Strimzi};
use crate::workload::{Answer, Load, Transport, Workload};

/// Rows under this name run only when a filter names them.
pub const LONG: &str = "long/";

const SMALL: Dataset = Dataset {
    records: 6_000_000,
    partitions: 12,
    keys: Keys::Uniform(100_000),
    value_bytes: 100,
    encoding: Encoding::Json,
    headers: false,
    is_typed: false,
    codec: "none",
    marks: None,
};
const LARGE: Dataset = Dataset {
    records: 2_000_000,
    value_bytes: 1024,
    ..SMALL
};
/// The base of topics that one row reads, which are shorter to save the time of filling them.
const SHORT: Dataset = Dataset {
    records: 2_000_000,
    ..SMALL
};
const ZIPF: Dataset = Dataset {
    records: 4_000_000,
    keys: Keys::Zipf(100_000),
    ..SMALL
};
const AVRO: Dataset = Dataset {
    records: 1_500_000,
    encoding: Encoding::Avro,
    ..SMALL
};
const LIVE: Dataset = Dataset {
    records: 0,
    ..SMALL
};

const FLAT_OUT_MEMORY: Target = AtMost(Metric::PeakMegabytes, 64.0);

pub fn all() -> impl Iterator<Item = Row> {
    [
        headline(),
        record_shapes(),
        app_shapes(),
        bounds(),
        tenfold(),
        features(),
    ]
    .into_iter()
    .flatten()
    .chain(keys::rows())
    .chain(routes::rows())
    .chain(transforms::rows())
}

const fn drain(dataset: Dataset, batch: usize) -> Workload {
    Workload::new(Load::Drain, dataset, batch)
}

const fn whole(dataset: Dataset) -> Workload {
    Workload {
        backlog: Some(dataset.records),
        ..drain(dataset, 1_000)
    }
}

const fn with(key: &'static str, value: &'static str, workload: Workload) -> Workload {
    Workload {
        setting: Some((key, value)),
        ..workload
    }
}

fn headline() -> Vec<Row> {
    let twice_at_half = [Rate(2.0, Strimzi), Cpu(0.5, Strimzi), FLAT_OUT_MEMORY];
    // The hottest key's records come last, so the clock has to run to the end.
    let zipf = Workload {
        timed_until: 1.0,
        ..drain(ZIPF, 1_000)
    };
    vec![
        Row::new("headline/100b-batch-1000", drain(SMALL, 1_000))
            .beside(&[Strimzi, Dapr])
            .expect(&twice_at_half)
            .expect(&[Rate(0.6, Bare)]),
        Row::new("headline/1k-batch-1000", drain(LARGE, 1_000))
            .beside(&[Strimzi, Dapr])
            .expect(&twice_at_half),
        Row::new("headline/100b-batch-100", drain(SMALL, 100))
            .beside(&[Strimzi])
            .expect(&[Rate(3.0, Strimzi), FLAT_OUT_MEMORY]),
        Row::new("headline/1k-batch-100", drain(LARGE, 100))
            .beside(&[Strimzi])
            .expect(&[Rate(2.0, Strimzi), FLAT_OUT_MEMORY]),
        Row::new("headline/100b-single", drain(SMALL, 1))
            .beside(&[Strimzi, Dapr])
            .expect(&[Rate(2.0, Dapr), FLAT_OUT_MEMORY]),
        // As many calls in flight as Dapr has.
        Row::new(
            "headline/100b-single-12",
            Workload {
                workers: 12,
                ..drain(SMALL, 1)
            },
        )
        .beside(&[Dapr])
        .expect(&[Rate(2.0, Dapr), FLAT_OUT_MEMORY]),
        Row::new(
            "headline/zipf-runs",
            Workload {
                max_per_lane: Some(1_000),
                ..zipf
            },
        )
        .beside(&[Strimzi])
        .expect(&[Rate(2.0, Strimzi), FLAT_OUT_MEMORY]),
        Row::new(
            "headline/zipf-default",
            Workload {
                backlog: Some(400_000),
                ..zipf
            },
        )
        .beside(&[Strimzi])
        .expect(&[FLAT_OUT_MEMORY]),
        Row::new("headline/paced", Workload::new(Load::Paced, LIVE, 100))
            .beside(&[Strimzi, Dapr])
            .expect(&[
                AtMost(Metric::PeakMegabytes, 16.0),
                Cpu(3.0, Bare),
                Delay(0.15, Bare),
            ]),
        Row::new(
            "headline/idle",
            Workload {
                workers: 8,
                ..Workload::new(Load::Idle, LIVE, 100)
            },
        )
        .expect(&[AtMost(Metric::PercentOfCore, 0.5)]),
    ]
}

fn record_shapes() -> Vec<Row> {
    let topic = |name, dataset| Row::new(name, whole(dataset));
    let distant = Workload {
        broker_distance: Some(Duration::from_millis(20)),
        ..drain(LARGE, 1_000)
    };
    let format = |name, format| {
        Row::new(
            name,
            with("delivery.value_format", format, drain(LARGE, 1_000)),
        )
    };
    vec![
        topic(
            "shape/100k",
            Dataset {
                records: 10_000,
                value_bytes: 100 << 10,
                ..SMALL
            },
        ),
        topic(
            "shape/null-keys",
            Dataset {
                keys: Keys::Null,
                ..SHORT
            },
        ),
        topic(
            "shape/headers",
            Dataset {
                records: 1_500_000,
                headers: true,
                ..SMALL
            },
        ),
        topic(
            "shape/gzip",
            Dataset {
                codec: "gzip",
                ..SHORT
            },
        ),
        topic(
            "shape/snappy",
            Dataset {
                codec: "snappy",
                ..SHORT
            },
        ),
        topic(
            "shape/lz4",
            Dataset {
                codec: "lz4",
                ..SHORT
            },
        ),
        topic(
            "shape/zstd",
            Dataset {
                codec: "zstd",
                ..SHORT
            },
        ),
        topic(
            "shape/1-partition",
            Dataset {
                partitions: 1,
                ..SHORT
            },
        ),
        topic(
            "shape/500-partitions",
            Dataset {
                partitions: 500,
                ..SHORT
            },
        ),
        format("shape/1k-json", "json"),
        format("shape/1k-base64", "base64"),
        Row::new("shape/1k-broker-20ms", distant),
        Row::new(
            "shape/1k-broker-20ms-256mib",
            with("delivery.buffer", "256MiB", distant),
        ),
    ]
}

fn app_shapes() -> Vec<Row> {
    let base = drain(SMALL, 1_000);
    let by_partition = with("delivery.ordering", "partition", base);
    let nack = |delay_ms| Workload {
        answer: Answer::NackSome { delay_ms },
        ..base
    };
    vec![
        Row::new("shape/order-none", with("delivery.ordering", "none", base)),
        Row::new("shape/order-partition", by_partition),
        Row::new(
            "shape/order-partition-runs",
            Workload {
                max_per_lane: Some(1_000),
                ..by_partition
            },
        ),
        Row::new(
            "shape/record-acks",
            Workload {
                answer: Answer::AckRecords,
                ..base
            },
        ),
        Row::new(
            "shape/nacks",
            Workload {
                backlog: Some(200_000),
                ..nack(None)
            },
        ),
        Row::new("shape/nacks-no-delay", nack(Some(0))),
        Row::new("shape/1-worker", Workload { workers: 1, ..base }),
        Row::new(
            "shape/64-workers",
            Workload {
                workers: 64,
                ..base
            },
        ),
        Row::new(
            "shape/unix",
            Workload {
                transport: Transport::Unix,
                ..base
            },
        ),
        Row::new(
            "shape/unix-single",
            Workload {
                transport: Transport::Unix,
                batch: 1,
                ..base
            },
        ),
    ]
}

fn bounds() -> Vec<Row> {
    let compressed = Dataset {
        records: 2_200_000,
        partitions: 500,
        codec: "zstd",
        ..LARGE
    };
    let slow = |name, dataset, batch| {
        let workload = Workload {
            batch,
            work: Duration::from_millis(20),
            broker_distance: Some(Duration::ZERO),
            ..whole(dataset)
        };
        Row::new(name, workload).expect(&[AtMost(Metric::FetchedPerDelivered, 1.2)])
    };
    let large = |records, partitions| Dataset {
        records,
        partitions,
        ..LARGE
    };
    vec![
        Row::new(
            "bounds/no-answers",
            Workload {
                answer: Answer::Never,
                ..Workload::new(Load::Stalled, compressed, 1_000)
            },
        )
        .expect(&[AtMost(Metric::PeakMegabytes, 128.0)]),
        slow("bounds/slow-app", large(150_000, 12), 1_000),
        slow("bounds/slower-app", large(80_000, 12), 100),
        slow("bounds/slow-app-500-partitions", large(150_000, 500), 1_000),
        Row::new(
            "long/flat-memory",
            Workload::new(Load::Endurance, LIVE, 100),
        )
        .expect(&[AtMost(Metric::MemoryGrowthPercent, 10.0)]),
    ]
}

/// Each base runs just before what is compared with it.
fn tenfold() -> Vec<Row> {
    let over = |base, name, workload| Row::alone(name, workload).expect(&[CpuOfRow(1.3, base)]);
    // Stops the clock while there is still more to fetch than the buffer holds.
    let backlog = |records| Workload {
        backlog: Some(records),
        timed_until: 0.7,
        ..drain(SMALL, 1_000)
    };
    let leases = |held_batches| Workload {
        held_batches,
        ..drain(SMALL, 10)
    };
    let (topic, small_backlog, few_leases) = (
        "tenfold/topic-base",
        "tenfold/backlog-base",
        "tenfold/leases-base",
    );
    vec![
        Row::alone(small_backlog, backlog(SMALL.records / 10)),
        over(small_backlog, "tenfold/backlog", backlog(SMALL.records)),
        Row::alone(
            topic,
            Workload {
                backlog: Some(SHORT.records),
                ..drain(SMALL, 1_000)
            },
        ),
        over(
            topic,
            "tenfold/topic-partitions",
            whole(Dataset {
                partitions: 120,
                ..SHORT
            }),
        ),
        over(
            topic,
            "tenfold/topic-keys",
            whole(Dataset {
                keys: Keys::Uniform(1_000_000),
                ..SHORT
            }),
        ),
        Row::alone(few_leases, leases(50)),
        over(few_leases, "tenfold/leases", leases(500)),
    ]
}

fn features() -> Vec<Row> {
    let workers = SMALL.partitions as usize;
    let push = |batch| Workload {
        transport: Transport::Push,
        workers,
        ..drain(SMALL, batch)
    };
    let produce = |batch| Workload {
        workers,
        ..Workload::new(Load::Produce, LIVE, batch)
    };
    let schema = |name, encoding| {
        let workload = whole(Dataset { encoding, ..AVRO });
        Row::alone(name, with("delivery.value_format", "schema", workload))
    };
    vec![
        Row::new("feature/restart", Workload::new(Load::Restart, LIVE, 100))
            .expect(&[AtMost(Metric::RestartMillis, 250.0)]),
        Row::new("feature/push-single", push(1))
            .beside(&[Dapr])
            .expect(&[Rate(2.0, Dapr)]),
        Row::new("feature/push-batch-1000", push(1_000))
            .beside(&[Dapr])
            .expect(&[Rate(4.0, Dapr)]),
        Row::new("feature/produce-single", produce(1)),
        Row::new("feature/produce-batch-1000", produce(1_000)),
        schema("feature/schema-avro", Encoding::Avro),
        schema("feature/schema-protobuf", Encoding::Protobuf),
        schema("feature/schema-json", Encoding::JsonSchema),
    ]
}
