//! Starting a contender with the app behind it.

pub mod bare;
mod dapr;
pub mod pillion;
mod strimzi;

use std::path::PathBuf;
use std::process::Command;
use std::rc::Rc;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rig::{Group, Port, Topic};

use crate::app::App;
use crate::http::Server;
use crate::watched::Watched;
use crate::workload::{Contender, Load, Trial, Workload};

/// A run fails when the app has seen no record for this long.
const STALL: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[command(next_help_heading = "Contenders")]
pub struct Programs {
    /// The pillion binary
    #[arg(long, env = "PILLION_BINARY", value_name = "PATH", default_value = env!("CARGO_BIN_EXE_pillion"), hide_default_value = true)]
    pillion: PathBuf,
    /// Another pillion binary to run in every row, such as the last release
    #[arg(long, env = "PILLION_BASELINE", value_name = "PATH")]
    baseline: Option<PathBuf>,
    /// The command that starts Strimzi Bridge, without its arguments
    #[arg(
        long,
        env = "STRIMZI_COMMAND",
        value_name = "COMMAND",
        hide_env_values = true
    )]
    strimzi: Option<String>,
    /// The command that starts daprd, without its arguments
    #[arg(
        long,
        env = "DAPR_COMMAND",
        value_name = "COMMAND",
        hide_env_values = true
    )]
    dapr: Option<String>,
}

impl Programs {
    pub fn has(&self, contender: Contender) -> bool {
        match contender {
            Contender::Pillion | Contender::Bare => true,
            Contender::Baseline => self.baseline.is_some(),
            Contender::Strimzi | Contender::Dapr => self.peer(contender).is_ok(),
        }
    }

    /// The shell replaces itself, so that the process we watch is the peer.
    fn peer(&self, contender: Contender) -> Result<Command> {
        let line = if contender == Contender::Strimzi {
            &self.strimzi
        } else {
            &self.dapr
        };
        let line = line
            .as_ref()
            .filter(|line| !line.is_empty())
            .context("no command for this peer")?;
        let mut command = Command::new("sh");
        command.args(["-c", &format!(r#"exec {line} "$@""#), "sh"]);
        Ok(command)
    }
}

/// What a contender is started on.
pub struct Assignment<'a> {
    pub workload: Workload,
    pub group: &'a Group,
    /// The broker, or the proxy in front of it.
    pub brokers: &'a str,
}

impl Assignment<'_> {
    fn app(&self) -> Arc<App> {
        Arc::new(App::new(
            matches!(self.workload.load, Load::Paced | Load::Transform),
            self.workload.handler,
        ))
    }
}

/// Where a transformer in this group writes.
pub fn output_topic(group: &Group) -> Topic {
    group
        .topic
        .kafka
        .topic_named(&format!("{}-outputs", group.name))
}

pub struct Launcher {
    programs: Programs,
    bridges: strimzi::Bridges,
}

impl Launcher {
    pub fn new(programs: Programs) -> Self {
        Self {
            programs,
            bridges: strimzi::Bridges::default(),
        }
    }

    /// Whether this trial would meet a JVM that has compiled nothing yet.
    pub fn is_cold(&self, trial: &Trial) -> bool {
        trial.contender == Contender::Strimzi && !self.bridges.has(&trial.workload)
    }

    pub fn start(&mut self, contender: Contender, assignment: &Assignment) -> Result<Running> {
        match contender {
            Contender::Pillion => pillion::start(&self.programs.pillion, assignment),
            Contender::Baseline => {
                let binary = self.programs.baseline.as_ref().context("no baseline")?;
                pillion::start(binary, assignment)
            }
            Contender::Strimzi => self
                .bridges
                .start(self.programs.peer(contender)?, assignment),
            Contender::Dapr => dapr::start(self.programs.peer(contender)?, assignment),
            Contender::Bare => bare::start(assignment),
        }
    }
}

/// A contender at work. Dropping it stops the app, and the process unless that is shared.
pub struct Running {
    pub app: Arc<App>,
    pub process: Rc<Watched>,
    pub spawned: Instant,
    // Fields drop in order: a worker in a long poll returns only once the process is gone.
    workers: Workers,
    _servers: Vec<Server>,
    _ports: Vec<Port>,
}

impl Running {
    fn new(app: Arc<App>, process: Rc<Watched>, servers: Vec<Server>, ports: Vec<Port>) -> Self {
        Self {
            app,
            process,
            spawned: Instant::now(),
            workers: Workers::default(),
            _servers: servers,
            _ports: ports,
        }
    }

    fn add_worker(&mut self, work: impl FnOnce(&App) -> Result<()> + Send + 'static) {
        let app = self.app.clone();
        self.workers
            .0
            .push(thread::spawn(move || app.report(work(&app))));
    }

    /// Lets each worker finish its call.
    pub fn stop_workers(&mut self) {
        self.app.stop();
        self.workers = Workers::default();
    }

    pub fn check(&self) -> Result<()> {
        self.process.check_alive().and_then(|()| self.app.check())
    }

    /// Waits until the app has counted this many records, or the deadline has come.
    pub fn wait_for_records(&self, records: u64, deadline: Option<Instant>) -> Result<()> {
        let (mut seen, mut seen_at) = (self.app.records(), Instant::now());
        while seen < records && deadline.is_none_or(|deadline| Instant::now() < deadline) {
            self.check()?;
            ensure!(
                seen_at.elapsed() < STALL,
                "stalled at {seen} of {records} records"
            );
            thread::sleep(Duration::from_millis(2));
            if self.app.records() > seen {
                (seen, seen_at) = (self.app.records(), Instant::now());
            }
        }
        Ok(())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.app.stop();
    }
}

#[derive(Default)]
struct Workers(Vec<JoinHandle<()>>);

impl Drop for Workers {
    fn drop(&mut self) {
        for worker in self.0.drain(..) {
            worker.join().expect("a worker of the app panicked");
        }
    }
}
