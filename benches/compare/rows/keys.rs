//! Rows in which some keys are in trouble, beside the same traffic with none.

use std::time::Duration;

use super::{AVRO, LARGE, SMALL, drain, whole, with};
use crate::dataset::{Dataset, Keys, Marks};
use crate::figures::Metric;
use crate::row::Row;
use crate::target::Target::{self, AtMost, RateOfRow};
use crate::workload::{Answer, Load, Transport, Workload};

const MEMORY: Target = AtMost(Metric::PeakMegabytes, 96.0);
const RESTART: Target = AtMost(Metric::RestartMillis, 5_000.0);

pub fn rows() -> impl Iterator<Item = Row> {
    [stuck(), waiting(), declined()].into_iter().flatten()
}

pub const fn marked(dataset: Dataset, count: u64, in_each: u64, keys: u64) -> Dataset {
    let marks = Some(Marks {
        count,
        in_each,
        keys,
    });
    Dataset { marks, ..dataset }
}

const fn troubled(dataset: Dataset, answer: Answer) -> Workload {
    Workload {
        answer,
        ..Workload::new(Load::Troubled, dataset, 1_000)
    }
}

const fn restarted(workload: Workload) -> Workload {
    Workload {
        load: Load::TroubledRestart,
        ..workload
    }
}

fn stuck() -> Vec<Row> {
    let gigabyte = Dataset {
        records: 1_000_000,
        partitions: 1,
        ..LARGE
    };
    let huge = Dataset {
        records: 2_200,
        value_bytes: 500_000,
        ..gigabyte
    };
    let eleven_of_twelve = Dataset {
        records: 2 * huge.records,
        partitions: 12,
        ..marked(huge, 11, 22, 77)
    };
    let (base, huge_base) = ("keys/stuck-none", "keys/large-none");
    let mut rows = vec![
        Row::alone(base, whole(gigabyte)),
        Row::alone(huge_base, whole(huge)),
    ];
    for (name, recovery, dataset, base) in [
        (
            "keys/stuck-1",
            "keys/recovery-1",
            marked(gigabyte, 3, 10, 1),
            base,
        ),
        (
            "keys/stuck-200",
            "keys/recovery-200",
            marked(gigabyte, 3, 10, 200),
            base,
        ),
        (
            "keys/large-stuck",
            "keys/large-recovery",
            eleven_of_twelve,
            huge_base,
        ),
    ] {
        let workload = troubled(dataset, Answer::NackMarked { delay_ms: None });
        let counted = Workload {
            broker_distance: Some(Duration::ZERO),
            ..restarted(workload)
        };
        let thrift = AtMost(Metric::FetchedPerDelivered, 3.0);
        rows.push(Row::alone(name, workload).expect(&[RateOfRow(0.7, base), MEMORY]));
        rows.push(Row::alone(recovery, counted).expect(&[RESTART, thrift, MEMORY]));
    }
    rows
}

fn waiting() -> Vec<Row> {
    let one_partition = Dataset {
        records: 2_000_000,
        partitions: 1,
        ..SMALL
    };
    let one_in = |records| {
        let delay_ms = Some(3_600_000);
        let dataset = marked(one_partition, 1, records, u64::MAX);
        troubled(dataset, Answer::NackMarked { delay_ms })
    };
    let overflowing = Workload {
        has_overflow_topic: true,
        ..one_in(20)
    };
    vec![
        Row::alone("keys/waiting-1000", one_in(2_000)).expect(&[MEMORY]),
        Row::alone("keys/waiting-100000", overflowing).expect(&[MEMORY]),
        Row::alone("keys/waiting-100000-restart", restarted(overflowing))
            .expect(&[RESTART, MEMORY]),
    ]
}

fn declined() -> Vec<Row> {
    let strays = |dataset| marked(dataset, 1, 3_000, u64::MAX);
    let pushed = strays(Dataset {
        records: 300_000,
        ..SMALL
    });
    let push = |workload| Workload {
        transport: Transport::Push,
        workers: 12,
        batch: 1,
        ..workload
    };
    let shedding = Workload {
        answer: Answer::ShedSome,
        backlog: Some(pushed.records),
        ..drain(pushed, 1)
    };
    let schema = |workload| with("delivery.value_format", "schema", workload);
    let one_batch = Dataset {
        records: 5_000,
        partitions: 1,
        keys: Keys::Null,
        ..marked(SMALL, 1, 5_000, 1)
    };
    let halving = Workload {
        batch: 5_000,
        workers: 1,
        ..troubled(one_batch, Answer::NackMarkedBatch)
    };
    let (push_base, schema_base) = ("keys/push-none", "keys/registry-none");
    let beside = |base, name, workload| Row::alone(name, workload).expect(&[RateOfRow(0.8, base)]);
    let not_found = troubled(pushed, Answer::NackMarked { delay_ms: None });
    let forbidden = troubled(strays(AVRO), Answer::AckBatch);
    vec![
        Row::alone(push_base, push(whole(pushed))),
        beside(push_base, "keys/push-404", push(not_found)),
        beside(push_base, "keys/push-429", push(shedding)),
        Row::alone(schema_base, schema(whole(AVRO))),
        beside(schema_base, "keys/registry-403", schema(forbidden)),
        Row::alone("keys/halving", halving).expect(&[AtMost(Metric::SecondsToFinish, 15.0)]),
    ]
}
