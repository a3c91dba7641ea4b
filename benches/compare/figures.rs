//! What runs measure, and how it is written down.

use std::collections::BTreeMap;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Metric {
    RecordsPerSecond,
    CpuMicrosPerRecord,
    PeakMegabytes,
    MedianDelayMillis,
    P99DelayMillis,
    RecordsPerBatch,
    PercentOfCore,
    FetchedPerDelivered,
    MemoryGrowthPercent,
    RestartMillis,
    SecondsToFinish,
    Slowdown,
    MedianAckMillis,
    P99AckMillis,
}

pub type Figures = BTreeMap<Metric, f64>;

impl Metric {
    pub fn name(self) -> &'static str {
        match self {
            Self::RecordsPerSecond => "Records a second",
            Self::CpuMicrosPerRecord => "CPU per record",
            Self::PeakMegabytes => "Peak memory",
            Self::MedianDelayMillis => "Median delay",
            Self::P99DelayMillis => "p99 delay",
            Self::RecordsPerBatch => "Mean batch",
            Self::PercentOfCore => "Share of a core",
            Self::FetchedPerDelivered => "Bytes fetched to delivered",
            Self::MemoryGrowthPercent => "Memory growth",
            Self::RestartMillis => "Start to first record",
            Self::SecondsToFinish => "Start to last record",
            Self::Slowdown => "App's latency to unloaded",
            Self::MedianAckMillis => "Median ack",
            Self::P99AckMillis => "p99 ack",
        }
    }

    pub fn show(self, value: f64) -> String {
        match self {
            Self::RecordsPerSecond if value >= 1e6 => format!("{}M", three_digits(value / 1e6)),
            Self::RecordsPerSecond if value >= 1e3 => format!("{}k", three_digits(value / 1e3)),
            Self::RecordsPerSecond | Self::RecordsPerBatch => format!("{value:.0}"),
            Self::CpuMicrosPerRecord => format!("{} µs", three_digits(value)),
            Self::PeakMegabytes => format!("{} MB", three_digits(value)),
            Self::MedianDelayMillis
            | Self::P99DelayMillis
            | Self::RestartMillis
            | Self::MedianAckMillis
            | Self::P99AckMillis => {
                format!("{} ms", three_digits(value))
            }
            Self::PercentOfCore | Self::MemoryGrowthPercent => format!("{}%", three_digits(value)),
            Self::SecondsToFinish => format!("{} s", three_digits(value)),
            Self::FetchedPerDelivered | Self::Slowdown => format!("{value:.2}x"),
        }
    }
}

fn three_digits(value: f64) -> String {
    let decimals = [100.0, 10.0]
        .iter()
        .filter(|&&limit| value.abs() < limit)
        .count();
    format!("{value:.decimals$}")
}

/// Interpolates between neighbours. There must be at least one value.
pub fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = share * (sorted.len() - 1) as f64;
    let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
    below + (above - below) * rank.fract()
}
