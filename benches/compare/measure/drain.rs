//! Runs on a filled topic.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::{Bench, Stopwatch, TIMED_FROM, with_peak};
use crate::figures::{Figures, Metric};
use crate::workload::Trial;

const RUN_SECONDS: f64 = 2.0;
const PROBE_SECONDS: f64 = 0.3;
const JVM_WARM_UP_SECONDS: f64 = 8.0;
const STALLED_SECONDS: f64 = 4.0;

/// Reads a known backlog to its end, so that every record can be accounted for.
pub fn timed(bench: &mut Bench, trial: &Trial, last_rate: Option<f64>) -> Result<Figures> {
    let workload = &trial.workload;
    let backlog = match workload.backlog {
        Some(backlog) => backlog,
        None => {
            let rate = last_rate.map_or_else(|| estimate_rate(bench, trial), Ok)?;
            (rate * bench.seconds(RUN_SECONDS).as_secs_f64()) as u64
        }
    };
    let position = bench.group_behind(trial, backlog);
    let share = |share: f64| (position.backlog as f64 * share) as u64;
    bench.with_contender(trial, &position.group, |running, proxy| {
        running.wait_for_records(share(TIMED_FROM), None)?;
        let stopwatch = Stopwatch::start(running)?;
        running.wait_for_records(share(workload.timed_until), None)?;
        let mut figures = stopwatch.throughput(running)?;
        position.verify(running, position.backlog)?;
        if let Some(proxy) = proxy {
            let delivered = position.backlog as f64 * workload.dataset.record_bytes() as f64;
            let ratio = proxy.reply_bytes() as f64 / delivered;
            ensure!(ratio >= 1.0, "records went around the proxy");
            figures.insert(Metric::FetchedPerDelivered, ratio);
        }
        with_peak(running, figures)
    })
}

/// Reads for a moment, untimed, to learn which backlog fills a run. A new JVM reads for longer.
fn estimate_rate(bench: &mut Bench, trial: &Trial) -> Result<f64> {
    if bench.launcher.is_cold(trial) {
        let (began, warm_up) = (Instant::now(), bench.seconds(JVM_WARM_UP_SECONDS));
        while began.elapsed() < warm_up {
            probe(bench, trial, warm_up / 4)?;
        }
    }
    probe(bench, trial, Duration::from_secs_f64(PROBE_SECONDS))
}

fn probe(bench: &mut Bench, trial: &Trial, span: Duration) -> Result<f64> {
    let position = bench.group_behind(trial, u64::MAX);
    bench.with_contender(trial, &position.group, |running, _| {
        running.wait_for_records(1, None)?;
        // The first records come from a cold process, or all at once from the first fetch.
        running.wait_for_records(position.backlog / 10, Some(Instant::now() + span / 3))?;
        let stopwatch = Stopwatch::start(running)?;
        running.wait_for_records(position.backlog * 9 / 10, Some(Instant::now() + span))?;
        Ok(stopwatch.rate(running))
    })
}

pub fn stalled(bench: &mut Bench, trial: &Trial) -> Result<Figures> {
    let (position, span) = (
        bench.group_behind(trial, u64::MAX),
        bench.seconds(STALLED_SECONDS),
    );
    bench.with_contender(trial, &position.group, |running, _| {
        running.wait_for_records(1, None)?;
        thread::sleep(span);
        running.check()?;
        ensure!(
            position.committed() == 0,
            "records were committed without an answer"
        );
        with_peak(running, [])
    })
}

pub fn filtered(bench: &mut Bench, trial: &Trial) -> Result<Figures> {
    let (position, dataset) = (bench.group_behind(trial, u64::MAX), trial.workload.dataset);
    let kept = dataset.records - dataset.unmarked();
    bench.with_contender(trial, &position.group, |running, _| {
        running.wait_for_records((kept as f64 * TIMED_FROM) as u64, None)?;
        let stopwatch = Stopwatch::start(running)?;
        running.wait_for_records((kept as f64 * trial.workload.timed_until) as u64, None)?;
        let (mut figures, read_per_kept) = (
            stopwatch.throughput(running)?,
            dataset.records as f64 / kept as f64,
        );
        figures
            .entry(Metric::RecordsPerSecond)
            .and_modify(|it| *it *= read_per_kept);
        figures
            .entry(Metric::CpuMicrosPerRecord)
            .and_modify(|it| *it /= read_per_kept);
        position.verify(running, kept)?;
        with_peak(running, figures)
    })
}

pub fn steady(bench: &mut Bench, trial: &Trial, seconds: [u8; 2]) -> Result<Figures> {
    let [after, span] = seconds.map(|it| bench.seconds(it.into()));
    let position = bench.group_behind(trial, u64::MAX);
    bench.with_contender(trial, &position.group, |running, _| {
        let slowdown = || {
            running
                .app
                .pool
                .as_ref()
                .map(|it| (Metric::Slowdown, it.take_slowdown()))
        };
        running.wait_for_records(1, None)?;
        thread::sleep(after);
        slowdown();
        let stopwatch = Stopwatch::start(running)?;
        thread::sleep(span);
        let mut figures = stopwatch.throughput(running)?;
        figures.extend(slowdown());
        running.check()?;
        let (committed, counted) = (position.committed(), running.app.records());
        ensure!(
            (1..=counted).contains(&committed),
            "{committed} of {counted} records were committed"
        );
        with_peak(running, figures)
    })
}
