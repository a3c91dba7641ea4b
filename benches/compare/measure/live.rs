//! Runs on a topic that is written to meanwhile.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rig::{Producer, Record};

use super::{Bench, Position, Stopwatch, with_peak};
use crate::app::stamped_key;
use crate::contender::Running;
use crate::dataset::total;
use crate::figures::{Figures, Metric, quantile};
use crate::orders;
use crate::workload::Trial;

const PACED_RATE: f64 = 500.0;
const PACED_SECONDS: f64 = 2.0;
const IDLE_SECONDS: f64 = 3.0;
const PRODUCE_SECONDS: f64 = 1.5;
const ENDURANCE_RATE: f64 = 50_000.0;
const ENDURANCE_SECONDS: f64 = 600.0;
const RESTARTS: usize = 5;

/// Untimed traffic before the clock starts. It is faster, to give compilers calls to count.
const WARM_UP_RATE: f64 = 4_000.0;
const WARM_UP_SECONDS: f64 = 0.4;
const JVM_WARM_UP_SECONDS: f64 = 6.0;

pub fn paced(bench: &mut Bench, trial: &Trial) -> Result<Figures> {
    let cold = bench.launcher.is_cold(trial);
    let warm_up = bench.seconds(if cold {
        JVM_WARM_UP_SECONDS
    } else {
        WARM_UP_SECONDS
    });
    let span = bench.seconds(PACED_SECONDS);
    with_feed(bench, trial, |running, feed| {
        feed.flow(running, WARM_UP_RATE, warm_up, plain_key)?;
        running.wait_for_records(feed.sent, None)?;
        let stopwatch = Stopwatch::start(running)?;
        let sent = feed.flow(running, PACED_RATE, span, stamped_key)?;
        let cpu = stopwatch.cpu(running)?;
        running.wait_for_records(feed.sent, None)?;
        let delays: Vec<f64> = running
            .app
            .take_delays()
            .iter()
            .map(|&nanos| nanos as f64 / 1e6)
            .collect();
        ensure!(
            delays.len() as u64 == sent,
            "{} of {sent} records were timed",
            delays.len()
        );
        Ok(Figures::from([
            (
                Metric::CpuMicrosPerRecord,
                cpu.as_secs_f64() * 1e6 / sent as f64,
            ),
            (Metric::MedianDelayMillis, quantile(&delays, 0.5)),
            (Metric::P99DelayMillis, quantile(&delays, 0.99)),
        ]))
    })
}

pub fn idle(bench: &mut Bench, trial: &Trial) -> Result<Figures> {
    let span = bench.seconds(IDLE_SECONDS);
    with_feed(bench, trial, |running, feed| {
        feed.position.verify(running, feed.sent)?;
        let stopwatch = Stopwatch::start(running)?;
        thread::sleep(span);
        let share = stopwatch
            .cpu(running)?
            .div_duration_f64(stopwatch.started.elapsed());
        // A sidecar that had stopped working would be idle too.
        feed.send(1, plain_key);
        Ok(Figures::from([(Metric::PercentOfCore, share * 100.0)]))
    })
}

/// Growth is from the second tenth of the run to the last, by the median of each.
pub fn endurance(bench: &mut Bench, trial: &Trial) -> Result<Figures> {
    let step = bench.seconds(ENDURANCE_SECONDS) / 100;
    with_feed(bench, trial, |running, feed| {
        let stopwatch = Stopwatch::start(running)?;
        let mut resident = Vec::new();
        for _ in 0..100 {
            feed.flow(running, ENDURANCE_RATE, step, plain_key)?;
            resident.push(running.process.resident_megabytes()?);
        }
        let growth = quantile(&resident[90..], 0.5) / quantile(&resident[10..20], 0.5) - 1.0;
        let mut figures = stopwatch.throughput(running)?;
        figures.insert(Metric::MemoryGrowthPercent, growth * 100.0);
        Ok(figures)
    })
}

pub fn restart(bench: &mut Bench, trial: &Trial) -> Result<Figures> {
    let position = bench.group_behind(trial, 0);
    let mut feed = Feed::new(bench, trial, &position);
    let mut millis = Vec::new();
    for _ in 0..=RESTARTS {
        feed.send(1, plain_key);
        millis.push(bench.with_contender(trial, &position.group, |running, _| {
            running.wait_for_records(1, None)?;
            let elapsed = running.spawned.elapsed();
            position.verify(running, 1)?;
            running.app.stop();
            running.process.terminate()?;
            Ok(elapsed.as_secs_f64() * 1e3)
        })?);
    }
    // The first start joins the group, and the others take their seat again.
    Ok(Figures::from([(
        Metric::RestartMillis,
        quantile(&millis[1..], 0.5),
    )]))
}

pub fn produce(bench: &mut Bench, trial: &Trial) -> Result<Figures> {
    let (position, span) = (bench.group_behind(trial, 0), bench.seconds(PRODUCE_SECONDS));
    bench.with_contender(trial, &position.group, |running, _| {
        running.wait_for_records(1, None)?;
        thread::sleep(span / 5);
        let stopwatch = Stopwatch::start(running)?;
        running.wait_for_records(u64::MAX, Some(Instant::now() + span))?;
        let figures = stopwatch.throughput(running)?;
        running.stop_workers();
        let written = total(&position.group.topic.log_ends()) - position.start;
        let confirmed = running.app.records();
        ensure!(
            written == confirmed,
            "{confirmed} records were confirmed and {written} written"
        );
        with_peak(running, figures)
    })
}

/// Runs `measure` once a first record has arrived, then accounts for all that were sent.
fn with_feed(
    bench: &mut Bench,
    trial: &Trial,
    measure: impl FnOnce(&Running, &mut Feed) -> Result<Figures>,
) -> Result<Figures> {
    let position = bench.group_behind(trial, 0);
    let mut feed = Feed::new(bench, trial, &position);
    bench.with_contender(trial, &position.group, |running, _| {
        feed.send(1, plain_key);
        running.wait_for_records(1, None)?;
        let figures = measure(running, &mut feed)?;
        position.verify(running, feed.sent)?;
        with_peak(running, figures)
    })
}

fn plain_key() -> String {
    format!("k{:016x}", fastrand::u64(..))
}

struct Feed<'a> {
    position: &'a Position,
    producer: Producer,
    values: Vec<Vec<u8>>,
    sent: u64,
}

impl<'a> Feed<'a> {
    fn new(bench: &Bench, trial: &Trial, position: &'a Position) -> Self {
        let dataset = trial.workload.dataset;
        Self {
            position,
            producer: bench
                .kafka
                .producer(&[("linger.ms", "0"), ("socket.nagle.disable", "true")]),
            values: orders::values(dataset.value_bytes, dataset.encoding),
            sent: 0,
        }
    }

    fn send(&mut self, records: u64, key: fn() -> String) {
        let values = (0..records).filter_map(|_| fastrand::choice(&self.values));
        self.producer.send(
            &self.position.group.topic,
            values.map(|value| Record::new(key(), value.clone())),
        );
        self.sent += records;
    }

    /// Sends each record when it is due, or with the next ones if we are late. Returns how many.
    fn flow(
        &mut self,
        running: &Running,
        rate: f64,
        span: Duration,
        key: fn() -> String,
    ) -> Result<u64> {
        let (began, records) = (Instant::now(), (rate * span.as_secs_f64()).ceil() as u64);
        let mut sent = 0;
        while sent < records {
            thread::sleep(
                Duration::from_secs_f64(sent as f64 / rate).saturating_sub(began.elapsed()),
            );
            let due = ((began.elapsed().as_secs_f64() * rate) as u64 + 1).clamp(sent + 1, records);
            self.send(due - sent, key);
            sent = due;
            running.check()?;
        }
        Ok(sent)
    }
}
