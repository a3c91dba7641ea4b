//! Rows for routes side by side, filters, pacing, push formats and `auto`.

use super::keys::marked;
use super::{LARGE, SMALL, drain, with};
use crate::dataset::Dataset;
use crate::figures::Metric;
use crate::handler::Handler;
use crate::row::Row;
use crate::target::Target::{AtLeast, AtMost, Rate, RateOfRow};
use crate::workload::Contender::Dapr;
use crate::workload::{Load, Transport, Workload};

const HEADLINE: &str = "headline/100b-batch-1000";

pub fn rows() -> impl Iterator<Item = Row> {
    [side_by_side(), filters(), formats(), auto()]
        .into_iter()
        .flatten()
}

fn side_by_side() -> Vec<Row> {
    let gigabyte = Dataset {
        records: 1_000_000,
        ..LARGE
    };
    let beside = |name, rate| {
        let neighbour = Some((gigabyte, rate));
        Row::alone(
            name,
            Workload {
                neighbour,
                ..drain(SMALL, 1_000)
            },
        )
        .expect(&[RateOfRow(0.8, HEADLINE)])
    };
    let paced = Workload::new(Load::Steady(0, 10), SMALL, 100);
    let rate = Metric::RecordsPerSecond;
    vec![
        beside("routes/other-down", 0),
        beside("routes/other-slow", 500),
        Row::alone("routes/max-rate", with("delivery.max_rate", "20000", paced))
            .expect(&[AtLeast(rate, 19_000.0), AtMost(rate, 21_000.0)]),
        Row::alone(
            "routes/delay",
            with("delivery.delay", "1s", drain(SMALL, 1_000)),
        ),
    ]
}

fn filters() -> Vec<Row> {
    let typed = Dataset {
        records: 4_000_000,
        is_typed: true,
        ..marked(SMALL, 1, 50, 100_000)
    };
    let filter = |name, expression| {
        Row::alone(
            name,
            with(
                "delivery.filter",
                expression,
                Workload::new(Load::Filtered, typed, 1_000),
            ),
        )
    };
    vec![
        filter("routes/filter-header", r#"header("type") == "refund""#)
            .expect(&[RateOfRow(0.7, HEADLINE)]),
        filter("routes/filter-key", r#"key.matches("^s[0-9]+$")"#),
        filter(
            "routes/filter-value",
            r#"size(value.items) > 0 && key.startsWith("s")"#,
        ),
    ]
}

fn formats() -> Vec<Row> {
    let push = Workload {
        transport: Transport::Push,
        workers: 12,
        ..drain(SMALL, 1)
    };
    let formats = [
        ("routes/push-raw", "raw"),
        ("routes/push-cloudevents", "cloudevents"),
        ("routes/push-dapr", "dapr"),
    ];
    Vec::from(formats.map(|(name, format)| Row::alone(name, with("push.format", format, push))))
}

/// Each app at the fixed concurrency that suits it best, and then under `auto`.
fn auto() -> Vec<Row> {
    let unlimited = Handler {
        millis: (10.0, 10.0),
        workers: 256,
        sheds: false,
    };
    let pool = Handler {
        workers: 40,
        ..unlimited
    };
    let apps = [
        ("auto/unlimited-fixed", "auto/unlimited", unlimited, 256),
        // A few more than it has workers, so that none waits for its next push.
        ("auto/pool-fixed", "auto/pool", pool, 50),
        (
            "auto/shedding-fixed",
            "auto/shedding",
            Handler {
                sheds: true,
                ..pool
            },
            40,
        ),
        (
            "auto/varied-fixed",
            "auto/varied",
            Handler {
                millis: (1.0, 100.0),
                ..unlimited
            },
            256,
        ),
    ];
    let rows = apps.into_iter().flat_map(|(base, name, handler, workers)| {
        let after = |seconds| Workload {
            transport: Transport::Push,
            handler: Some(handler),
            workers,
            ..Workload::new(Load::Steady(seconds, 3), SMALL, 1)
        };
        let auto = Row::alone(name, with("push.concurrency", "auto", after(7)))
            .expect(&[RateOfRow(0.8, base), AtMost(Metric::Slowdown, 2.0)]);
        let auto = match handler == unlimited {
            true => auto.beside(&[Dapr]).expect(&[Rate(15.0, Dapr)]),
            false => auto,
        };
        [Row::alone(base, after(1)), auto]
    });
    rows.collect()
}
