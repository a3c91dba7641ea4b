//! Which runs to make, in which order, and what came of them.

use std::process::Command;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};

use crate::dataset::Dataset;
use crate::figures::{Figures, Metric, quantile};
use crate::measure::Bench;
use crate::row::Row;
use crate::workload::Trial;

const ROUNDS_BESIDE_PEERS: usize = 3;

pub struct Plan {
    pub rows: Vec<Row>,
    series: Vec<Series>,
}

/// The runs of one trial.
struct Series {
    trial: Trial,
    /// Names the first row that has the trial.
    label: String,
    rounds: usize,
    runs: Vec<Figures>,
    failure: Option<String>,
}

impl Plan {
    pub fn new(rows: Vec<Row>, rounds: Option<usize>) -> Self {
        let mut all: Vec<Series> = Vec::new();
        for row in &rows {
            let rounds = rounds.unwrap_or(if row.has_peer() {
                ROUNDS_BESIDE_PEERS
            } else {
                1
            });
            for &contender in &row.contenders {
                let (trial, label) = (
                    Trial::new(contender, row.workload),
                    format!("{}, {contender}", row.name),
                );
                match all.iter_mut().find(|series| series.trial == trial) {
                    Some(series) => series.rounds = series.rounds.max(rounds),
                    None => all.push(Series {
                        trial,
                        label,
                        rounds,
                        runs: Vec::new(),
                        failure: None,
                    }),
                }
            }
        }
        Self { rows, series: all }
    }

    /// Each round takes every trial in turn, so that a slow minute falls on all contenders alike.
    pub fn run(&mut self, bench: &mut Bench) -> Result<()> {
        let datasets = self.datasets();
        let steps = datasets.len()
            + self
                .series
                .iter()
                .map(|series| series.rounds)
                .sum::<usize>();
        let style =
            ProgressStyle::with_template("{elapsed_precise} {bar:30} {pos}/{len} {wide_msg}")?;
        let progress = ProgressBar::new(steps as u64).with_style(style);
        let log = |line: String| {
            let seconds = progress.elapsed().as_secs();
            progress.suspend(|| eprintln!("{seconds:4} s  {line}"));
        };
        for dataset in datasets {
            progress.set_message(format!("filling {}", dataset.name()));
            dataset.fill(&bench.kafka);
            log(format!("{} is ready", dataset.name()));
            progress.inc(1);
        }
        // Otherwise the kernel writes the new topics to disk during the first runs.
        Command::new("sync").status()?;

        for round in 0..self
            .series
            .iter()
            .map(|series| series.rounds)
            .max()
            .unwrap_or(0)
        {
            for series in self
                .series
                .iter_mut()
                .filter(|series| round < series.rounds)
            {
                progress.set_message(format!("round {}: {}", round + 1, series.label));
                if series.failure.is_none() {
                    log(series.run(bench));
                }
                progress.inc(1);
            }
        }
        progress.finish_and_clear();
        Ok(())
    }

    /// `None` if the trial did not run, failed in any round, or does not measure this.
    pub fn median(&self, trial: &Trial, metric: Metric) -> Option<f64> {
        let series = self.find(trial).filter(|series| series.failure.is_none())?;
        let values: Option<Vec<f64>> = series
            .runs
            .iter()
            .map(|run| run.get(&metric).copied())
            .collect();
        Some(quantile(&values?, 0.5))
    }

    pub fn runs(&self, trial: &Trial) -> usize {
        self.find(trial).map_or(0, |series| series.runs.len())
    }

    pub fn failure(&self, trial: &Trial) -> Option<&str> {
        self.find(trial)?.failure.as_deref()
    }

    pub fn has_failures(&self) -> bool {
        self.series.iter().any(|series| series.failure.is_some())
    }

    fn find(&self, trial: &Trial) -> Option<&Series> {
        self.series.iter().find(|series| series.trial == *trial)
    }

    fn datasets(&self) -> Vec<Dataset> {
        let mut datasets = Vec::new();
        let workloads = self.series.iter().map(|series| series.trial.workload);
        for dataset in
            workloads.flat_map(|it| [it.dataset].into_iter().chain(it.neighbour.map(|it| it.0)))
        {
            if !datasets.contains(&dataset) {
                datasets.push(dataset);
            }
        }
        datasets
    }
}

impl Series {
    /// Returns a line for the log.
    fn run(&mut self, bench: &mut Bench) -> String {
        let last_rate = self
            .runs
            .last()
            .and_then(|run| run.get(&Metric::RecordsPerSecond).copied());
        match bench.run(&self.trial, last_rate) {
            Ok(figures) => {
                let shown: Vec<String> = figures
                    .iter()
                    .map(|(metric, &value)| metric.show(value))
                    .collect();
                self.runs.push(figures);
                format!("{}: {}", self.label, shown.join(", "))
            }
            Err(error) => format!(
                "{} FAILED: {}",
                self.label,
                self.failure.insert(format!("{error:#}"))
            ),
        }
    }
}
