//! Runs on a topic whose marked records the app does not take. Only the others are timed.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::{Bench, Position, Stopwatch, TIMED_FROM, with_peak};
use crate::contender::Running;
use crate::figures::{Figures, Metric};
use crate::workload::{Answer, Trial};

const QUIET: Duration = Duration::from_millis(300);

pub fn timed(bench: &mut Bench, trial: &Trial) -> Result<Figures> {
    let (position, healthy) = begin(bench, trial);
    let share = |share: f64| (healthy as f64 * share) as u64;
    bench.with_contender(trial, &position.group, |running, _| {
        running.wait_for_records(share(TIMED_FROM), None)?;
        let stopwatch = Stopwatch::start(running)?;
        running.wait_for_records(share(trial.workload.timed_until), None)?;
        let mut figures = stopwatch.throughput(running)?;
        running.wait_for_records(healthy, None)?;
        if trial.workload.answer == Answer::NackMarkedBatch {
            let seconds = running.spawned.elapsed().as_secs_f64();
            figures = Figures::from([(Metric::SecondsToFinish, seconds)]);
        }
        expect_count(running, healthy)?;
        with_peak(running, figures)
    })
}

/// Restarts the sidecar halfway. If the marked records are only failing, they recover at the end.
pub fn restarted(bench: &mut Bench, trial: &Trial) -> Result<Figures> {
    let (position, healthy) = begin(bench, trial);
    let (first_half, first_peak, first_bytes) =
        bench.with_contender(trial, &position.group, |running, proxy| {
            running.wait_for_records(healthy / 2, None)?;
            running.stop_workers();
            let peak = running.process.peak_megabytes()?;
            running.process.terminate()?;
            let bytes = proxy.map_or(0, |proxy| proxy.reply_bytes());
            Ok((running.app.records(), peak, bytes))
        })?;
    ensure!(first_half < healthy, "the restart came too late");

    bench.with_contender(trial, &position.group, |running, proxy| {
        running.wait_for_records(1, None)?;
        let millis = running.spawned.elapsed().as_secs_f64() * 1e3;
        let mut figures = Figures::from([(Metric::RestartMillis, millis)]);
        running.wait_for_records(healthy - first_half, None)?;
        expect_count(running, healthy - first_half)?;
        if trial.workload.answer == (Answer::NackMarked { delay_ms: None }) {
            running.app.recover();
            position.verify(running, position.backlog - first_half)?;
        }
        if let Some(proxy) = proxy {
            let log = position.backlog as f64 * trial.workload.dataset.record_bytes() as f64;
            let fetched = (first_bytes + proxy.reply_bytes()) as f64;
            figures.insert(Metric::FetchedPerDelivered, fetched / log);
        }
        let peak = running.process.peak_megabytes()?.max(first_peak);
        figures.insert(Metric::PeakMegabytes, peak);
        Ok(figures)
    })
}

/// A group at the start of the topic, and how many records the app will take.
fn begin(bench: &Bench, trial: &Trial) -> (Position, u64) {
    let position = bench.group_behind(trial, u64::MAX);
    (position, trial.workload.dataset.unmarked())
}

/// More would be duplicates.
fn expect_count(running: &Running, records: u64) -> Result<()> {
    running.wait_for_records(records + 1, Some(Instant::now() + QUIET))?;
    let counted = running.app.records();
    ensure!(
        counted == records,
        "the app counted {counted} of {records} records"
    );
    Ok(())
}
