//! Pillion beside a bare librdkafka loop, Strimzi Bridge and Dapr, on real Kafka.
//! `docs/performance.md` has the method.

mod app;
mod chart;
mod contender;
mod dataset;
mod figures;
mod handler;
mod http;
mod measure;
mod orders;
mod plan;
mod row;
mod rows;
mod table;
mod target;
mod watched;
mod workload;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::{env, fs, thread};

use anyhow::{Result, ensure};
use clap::Parser;
use rig::{Cluster, Kafka};

use crate::contender::{Launcher, Programs, bare, pillion};
use crate::measure::Bench;
use crate::plan::Plan;
use crate::row::Row;
use crate::workload::Contender;

/// Pillion beside a bare librdkafka loop and, given their commands, Strimzi Bridge and Dapr.
#[derive(Parser)]
struct Options {
    /// Run the rows whose name contains one of these [default: all but long/]
    filters: Vec<String>,
    /// Print the names of the selected rows
    #[arg(long)]
    list: bool,
    /// Runs of each contender [default: 3 in rows with a peer or a baseline, else 1]
    #[arg(long)]
    rounds: Option<NonZeroUsize>,
    /// Run only these contenders
    #[arg(long, value_delimiter = ',', value_name = "CONTENDERS")]
    only: Vec<Contender>,
    /// Multiply every topic's size and every run's length
    #[arg(long, default_value_t = 1.0, value_name = "FACTOR")]
    size: f64,
    /// Where results.md and chart.svg go
    #[arg(long, default_value = "target/bench", value_name = "DIRECTORY")]
    out: PathBuf,
    /// Use this broker, and leave the filled topics on it for the next time
    #[arg(long, env = "KAFKA_BROKERS", value_name = "ADDRESS")]
    brokers: Option<String>,
    /// Only start a broker, print its address, and keep it until interrupted
    #[arg(long)]
    serve: bool,
    #[command(flatten)]
    programs: Programs,
    /// `cargo bench` passes this and `cargo test --benches` does not.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    if let Ok(task) = env::var(bare::TASK_VARIABLE) {
        return bare::run(&task);
    }
    let options = Options::parse();
    let rows = select(&options)?;
    if options.list || !options.bench {
        rows.iter().for_each(|row| println!("{}", row.name));
        return Ok(());
    }
    let cluster;
    let kafka = match options
        .brokers
        .as_ref()
        .filter(|brokers| !brokers.is_empty() && !options.serve)
    {
        Some(brokers) => Kafka::at(brokers),
        None => {
            cluster = Cluster::builder().for_benchmark().start();
            Kafka::clone(&cluster)
        }
    };
    if options.serve {
        println!("export KAFKA_BROKERS={}", kafka.brokers());
        loop {
            thread::park();
        }
    }

    let mut plan = Plan::new(rows, options.rounds.map(NonZeroUsize::get));
    plan.run(&mut Bench {
        kafka,
        launcher: Launcher::new(options.programs),
        size: options.size,
    })?;

    let results = table::render(&plan) + &conditions(options.size)?;
    print!("\n{results}");
    fs::create_dir_all(&options.out)?;
    fs::write(options.out.join("results.md"), results)?;
    fs::write(options.out.join("chart.svg"), chart::render(&plan))?;
    eprintln!(
        "Wrote results.md and chart.svg to {}",
        options.out.display()
    );
    ensure!(
        !plan.has_failures(),
        "some runs failed; the log above says why"
    );
    Ok(())
}

fn select(options: &Options) -> Result<Vec<Row>> {
    let Options {
        filters,
        only,
        size,
        programs,
        ..
    } = options;
    ensure!(
        (0.01..=10.0).contains(size),
        "--size must be from 0.01 to 10"
    );
    for filter in filters {
        ensure!(
            rows::all().any(|row| row.name.contains(filter)),
            "no row's name contains {filter:?}; see --list"
        );
    }
    let named = |row: &Row| match &filters[..] {
        [] => !row.name.starts_with(rows::LONG),
        _ => filters.iter().any(|filter| row.name.contains(filter)),
    };
    let scale = |records: u64| (records as f64 * size) as u64;
    let mut rows: Vec<Row> = rows::all().filter(named).collect();
    if programs.has(Contender::Baseline) {
        rows = rows.into_iter().map(Row::with_baseline).collect();
    }
    for Row {
        workload,
        contenders,
        ..
    } in &mut rows
    {
        workload.dataset.records = scale(workload.dataset.records);
        workload.backlog = workload.backlog.map(scale);
        contenders.retain(|&contender| {
            programs.has(contender) && (only.is_empty() || only.contains(&contender))
        });
    }
    rows.retain(|row| !row.contenders.is_empty());
    ensure!(
        !rows.is_empty(),
        "none of these contenders can run in these rows"
    );
    Ok(rows)
}

/// The machine, and whatever makes this run differ from a standard one.
fn conditions(size: f64) -> Result<String> {
    let cpus = fs::read_to_string("/proc/cpuinfo")?;
    let model = cpus
        .lines()
        .find(|line| line.starts_with("model name"))
        .and_then(|line| line.split_once(": "));
    let model = model.map_or(env::consts::ARCH, |(_, model)| model);
    let mut text = format!(
        "Measured on {} cores of {model}.\n",
        thread::available_parallelism()?
    );
    if size != 1.0 {
        text +=
            &format!("Topics, runs and the JVM's warm-up had {size} times their standard size.\n");
    }
    let settings = pillion::inherited_settings();
    if !settings.is_empty() {
        text += &format!(
            "Pillion did not have its defaults: {} came from the environment.\n",
            settings.join(", ")
        );
    }
    Ok(text)
}
