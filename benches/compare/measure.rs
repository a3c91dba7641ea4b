//! One run of one trial. A run yields figures only if the broker agrees with the app's count.

mod drain;
mod live;
mod transform;
mod trouble;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use rig::{Group, Kafka, Proxy};

use crate::contender::{Assignment, Launcher, Running};
use crate::dataset::total;
use crate::figures::{Figures, Metric};
use crate::watched::CpuTimes;
use crate::workload::{Load, Trial};

/// The share of a backlog at which the clock starts, with buffers and connections in place.
const TIMED_FROM: f64 = 0.1;
const COMMIT_PATIENCE: Duration = Duration::from_secs(15);

pub struct Bench {
    pub kafka: Kafka,
    pub launcher: Launcher,
    /// Scales every span of time, as it has scaled the rows' backlogs.
    pub size: f64,
}

impl Bench {
    /// `last_rate` is what the trial reached in its last round.
    pub fn run(&mut self, trial: &Trial, last_rate: Option<f64>) -> Result<Figures> {
        match trial.workload.load {
            Load::Drain => drain::timed(self, trial, last_rate),
            Load::Filtered => drain::filtered(self, trial),
            Load::Steady(after, span) => drain::steady(self, trial, [after, span]),
            Load::Stalled => drain::stalled(self, trial),
            Load::Paced => live::paced(self, trial),
            Load::Idle => live::idle(self, trial),
            Load::Endurance => live::endurance(self, trial),
            Load::Restart => live::restart(self, trial),
            Load::Produce => live::produce(self, trial),
            Load::Transform => transform::timed(self, trial),
            Load::Troubled => trouble::timed(self, trial),
            Load::TroubledRestart => trouble::restarted(self, trial),
        }
    }

    fn seconds(&self, seconds: f64) -> Duration {
        Duration::from_secs_f64(seconds * self.size)
    }

    /// A new group whose commits leave about `backlog` records to read, from all partitions alike.
    fn group_behind(&self, trial: &Trial, backlog: u64) -> Position {
        let group = trial.workload.dataset.topic(&self.kafka).group();
        let ends = group.topic.log_ends();
        let share = (backlog as f64 / total(&ends).max(1) as f64).min(1.0);
        let starts: Vec<i64> = ends
            .iter()
            .map(|&end| end - (end as f64 * share).ceil() as i64)
            .collect();
        for (partition, &start) in (0..).zip(&starts).filter(|(_, start)| **start > 0) {
            group.commit(partition, start, "");
        }
        Position {
            group,
            start: total(&starts),
            backlog: total(&ends) - total(&starts),
        }
    }

    /// Starts the contender, lets `measure` watch it and stops it. A failure shows its log.
    fn with_contender<T>(
        &mut self,
        trial: &Trial,
        group: &Group,
        measure: impl FnOnce(&mut Running, Option<&Proxy>) -> Result<T>,
    ) -> Result<T> {
        let Trial {
            contender,
            workload,
        } = *trial;
        let proxy = workload
            .broker_distance
            .map(|distance| self.proxy(distance))
            .transpose()?;
        let brokers = proxy
            .as_ref()
            .map_or(self.kafka.brokers().to_owned(), |proxy| {
                proxy.address().to_string()
            });
        let mut running = self.launcher.start(
            contender,
            &Assignment {
                workload,
                group,
                brokers: &brokers,
            },
        )?;
        measure(&mut running, proxy.as_ref())
            .map_err(|error| anyhow!("{error:#}\n{}", running.process.log_tail()))
    }

    fn proxy(&self, distance: Duration) -> Result<Proxy> {
        let proxy = Proxy::try_to(&self.kafka)
            .context("this row needs a single broker that advertises 127.0.0.1")?;
        proxy.add_round_trip(distance);
        Ok(proxy)
    }
}

/// A group and where it started.
struct Position {
    group: Group,
    /// The sum of its first commits.
    start: u64,
    backlog: u64,
}

impl Position {
    fn committed(&self) -> u64 {
        total(&self.group.committed()).saturating_sub(self.start)
    }

    /// Proves that the group has committed the ends of the log, after exactly `records` reached
    /// this app: fewer is a loss, and more is a duplicate.
    fn verify(&self, running: &Running, records: u64) -> Result<()> {
        running.wait_for_records(records, None)?;
        let (ends, began) = (self.group.topic.log_ends(), Instant::now());
        while self.group.committed() != ends {
            running.check()?;
            ensure!(
                began.elapsed() < COMMIT_PATIENCE,
                "{} of {records} records were committed",
                self.committed()
            );
            thread::sleep(Duration::from_millis(20));
        }
        let counted = running.app.records();
        ensure!(
            counted == records,
            "the app counted {counted} of {records} records"
        );
        running.check()
    }
}

/// The start of the timed part of a run.
struct Stopwatch {
    cpu: CpuTimes,
    records: u64,
    batches: u64,
    started: Instant,
}

impl Stopwatch {
    fn start(running: &Running) -> Result<Self> {
        let (cpu, app) = (running.process.cpu()?, &running.app);
        Ok(Self {
            cpu,
            records: app.records(),
            batches: app.batches(),
            started: Instant::now(),
        })
    }

    fn cpu(&self, running: &Running) -> Result<Duration> {
        Ok(running.process.cpu()?.since(&self.cpu))
    }

    fn rate(&self, running: &Running) -> f64 {
        (running.app.records() - self.records) as f64 / self.started.elapsed().as_secs_f64()
    }

    fn throughput(&self, running: &Running) -> Result<Figures> {
        let (rate, app) = (self.rate(running), &running.app);
        let (records, batches) = (
            (app.records() - self.records) as f64,
            app.batches() - self.batches,
        );
        ensure!(
            records > 0.0,
            "no record came while the clock ran: raise --size"
        );
        let mut figures = Figures::from([
            (Metric::RecordsPerSecond, rate),
            (
                Metric::CpuMicrosPerRecord,
                self.cpu(running)?.as_secs_f64() * 1e6 / records,
            ),
        ]);
        if batches > 0 {
            figures.insert(Metric::RecordsPerBatch, records / batches as f64);
        }
        Ok(figures)
    }
}

/// Adds the peak memory of the whole run.
fn with_peak(running: &Running, figures: impl Into<Figures>) -> Result<Figures> {
    let mut figures = figures.into();
    figures.insert(Metric::PeakMegabytes, running.process.peak_megabytes()?);
    Ok(figures)
}
