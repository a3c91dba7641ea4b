//! Rows in which every ack carries outputs.

use super::{SMALL, with};
use crate::figures::Metric;
use crate::row::Row;
use crate::target::Target::{AtMost, RateOfRow};
use crate::workload::Contender::Bare;
use crate::workload::{Load, Workload};

const PLAIN: &str = "transform/plain";

pub fn rows() -> Vec<Row> {
    let plain = Workload {
        workers: 8,
        backlog: Some(1_000_000),
        ..Workload::new(Load::Transform, SMALL, 100)
    };
    let transactional = with("commit.transactional", "true", plain);
    let lone = Workload {
        workers: 1,
        batch: 1,
        backlog: Some(1_000),
        ..transactional
    };
    vec![
        Row::alone(PLAIN, plain),
        Row::alone("transform/transactional", transactional)
            .beside(&[Bare])
            .expect(&[RateOfRow(0.7, PLAIN)]),
        Row::alone("transform/lone-ack", lone).expect(&[AtMost(Metric::MedianAckMillis, 15.0)]),
    ]
}
