//! A contender's process, and what Linux says that it has used.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rig::{Process, Scratch, Signal};

pub struct Watched {
    process: RefCell<Process>,
    scratch: Scratch,
}

impl Watched {
    /// The process runs in `scratch`, which holds its settings and its log.
    pub fn spawn(command: &mut Command, scratch: Scratch) -> Self {
        let process = Process::spawn(
            command.current_dir(scratch.path()),
            &scratch.write("log", ""),
        );
        Self {
            process: RefCell::new(process),
            scratch,
        }
    }

    pub fn check_alive(&self) -> Result<()> {
        match self.process.borrow_mut().exited() {
            Some(status) => bail!("the process ended with {status}"),
            None => Ok(()),
        }
    }

    pub fn terminate(&self) -> Result<()> {
        let mut process = self.process.borrow_mut();
        process.signal(Signal::Term);
        let status = process.wait();
        ensure!(status.success(), "SIGTERM ended the process with {status}");
        Ok(())
    }

    pub fn log_tail(&self) -> String {
        let log = fs::read_to_string(self.scratch.path().join("log")).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(20)..].join("\n")
    }

    /// The scheduler counts nanoseconds per thread, where `stat` has only ticks of 10 ms.
    pub fn cpu(&self) -> Result<CpuTimes> {
        let threads = fs::read_dir(self.proc("task"))?
            .flatten()
            .filter_map(|thread| {
                let line = fs::read_to_string(thread.path().join("schedstat")).ok()?;
                Some((
                    thread.file_name().into_string().ok()?,
                    line.split(' ').next()?.parse().ok()?,
                ))
            });
        let times = CpuTimes(threads.collect());
        ensure!(!times.0.is_empty(), "this kernel has no schedstat in /proc");
        Ok(times)
    }

    pub fn peak_megabytes(&self) -> Result<f64> {
        self.megabytes("VmHWM:")
    }

    pub fn resident_megabytes(&self) -> Result<f64> {
        self.megabytes("VmRSS:")
    }

    /// For a process that serves more than one run.
    pub fn forget_peak(&self) -> Result<()> {
        Ok(fs::write(self.proc("clear_refs"), "5")?)
    }

    fn megabytes(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(self.proc("status"))?;
        let value = status
            .split_whitespace()
            .skip_while(|&word| word != field)
            .nth(1);
        let kibibytes: f64 = value
            .with_context(|| format!("no {field} in /proc"))?
            .parse()?;
        Ok(kibibytes * 1024.0 / 1e6)
    }

    fn proc(&self, file: &str) -> String {
        format!("/proc/{}/{file}", self.process.borrow().id())
    }
}

/// Nanoseconds on a CPU, by thread id.
pub struct CpuTimes(HashMap<String, u64>);

impl CpuTimes {
    /// Leaves out threads that ended in between, such as a JVM's spare compilers.
    pub fn since(&self, earlier: &Self) -> Duration {
        let spent = self
            .0
            .iter()
            .map(|(thread, now)| now - earlier.0.get(thread).unwrap_or(&0));
        Duration::from_nanos(spent.sum())
    }
}
