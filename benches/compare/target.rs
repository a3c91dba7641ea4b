//! What Pillion should reach in a row, judged from the figures of the same run.

use crate::figures::Metric;
use crate::plan::Plan;
use crate::workload::{Contender, Trial, Workload};

#[derive(Clone, Copy)]
pub enum Target {
    /// At least this many times a contender's records a second.
    Rate(f64, Contender),
    /// At most this many times its CPU per record.
    Cpu(f64, Contender),
    /// At most this many milliseconds more than its median delay.
    Delay(f64, Contender),
    /// At most this many times Pillion's own CPU per record in the named row.
    CpuOfRow(f64, &'static str),
    /// At least this many times its own records a second there.
    RateOfRow(f64, &'static str),
    AtMost(Metric, f64),
    AtLeast(Metric, f64),
}

pub struct Verdict {
    pub met: bool,
    pub text: String,
}

impl Target {
    /// `None` if a figure that it needs was not measured.
    pub fn judge(self, workload: Workload, plan: &Plan) -> Option<Verdict> {
        let of = |contender, metric| plan.median(&Trial::new(contender, workload), metric);
        let own = |metric| of(Contender::Pillion, metric);
        let to_row = |name, metric| {
            let row = plan.rows.iter().find(|row| row.name == name)?;
            Some(
                own(metric)?
                    / plan.median(&Trial::new(Contender::Pillion, row.workload), metric)?,
            )
        };
        let (met, text) = match self {
            Self::Rate(least, other) => {
                let ratio = own(Metric::RecordsPerSecond)? / of(other, Metric::RecordsPerSecond)?;
                (
                    ratio >= least,
                    format!("rate {ratio:.2}x {other} (≥ {least}x)"),
                )
            }
            Self::Cpu(most, other) => {
                let ratio =
                    own(Metric::CpuMicrosPerRecord)? / of(other, Metric::CpuMicrosPerRecord)?;
                (
                    ratio <= most,
                    format!("CPU {ratio:.2}x {other} (≤ {most}x)"),
                )
            }
            Self::Delay(most, other) => {
                let extra = own(Metric::MedianDelayMillis)? - of(other, Metric::MedianDelayMillis)?;
                (
                    extra <= most,
                    format!("delay {extra:+.2} ms on {other} (≤ {most} ms)"),
                )
            }
            Self::CpuOfRow(most, name) => {
                let ratio = to_row(name, Metric::CpuMicrosPerRecord)?;
                (
                    ratio <= most,
                    format!("CPU {ratio:.2}x `{name}` (≤ {most}x)"),
                )
            }
            Self::RateOfRow(least, name) => {
                let ratio = to_row(name, Metric::RecordsPerSecond)?;
                (
                    ratio >= least,
                    format!("rate {ratio:.2}x `{name}` (≥ {least}x)"),
                )
            }
            Self::AtMost(metric, most) => {
                let (value, name) = (own(metric)?, metric.name().to_lowercase());
                (
                    value <= most,
                    format!("{name} {} (≤ {})", metric.show(value), metric.show(most)),
                )
            }
            Self::AtLeast(metric, least) => {
                let (value, name) = (own(metric)?, metric.name().to_lowercase());
                (
                    value >= least,
                    format!("{name} {} (≥ {})", metric.show(value), metric.show(least)),
                )
            }
        };
        Some(Verdict { met, text })
    }
}
