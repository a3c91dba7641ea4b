//! The real `pillion` binary, configured through its environment.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use serde_json::Value;

use super::process::{read_log, show_on_failure};
use super::{Api, Output, Port, Process, Scratch, Signal, wait_for, wait_until};

/// A sidecar's whole environment: nothing is inherited. [`super::Group::sidecar`] starts one.
#[derive(Clone, Debug)]
pub struct Settings {
    env: BTreeMap<String, String>,
    args: Vec<String>,
}

impl Default for Settings {
    fn default() -> Self {
        let empty = Self {
            env: BTreeMap::new(),
            args: Vec::new(),
        };
        empty
            .args(&["run"])
            .env("POD_NAMESPACE", "test")
            .pod("app-0")
            .set("log.format", "json")
    }
}

impl Settings {
    /// Sets a config key, such as `delivery.lease` or `kafka.properties.fetch_wait_max_ms`.
    pub fn set(self, key: &str, value: impl Display) -> Self {
        self.env(
            &format!("PILLION__{}", key.replace('.', "__").to_uppercase()),
            value,
        )
    }

    pub fn env(mut self, name: &str, value: impl Display) -> Self {
        self.env.insert(name.to_owned(), value.to_string());
        self
    }

    /// Names the pod, and so the member. The default is `app-0`.
    pub fn pod(self, name: &str) -> Self {
        self.env("POD_NAME", name)
    }

    /// Replaces the arguments that start the sidecar. The default is `run`.
    pub fn args(mut self, args: &[&str]) -> Self {
        self.args = args.iter().map(|&arg| arg.to_owned()).collect();
        self
    }

    /// The binary under this environment, with no arguments.
    pub fn command(&self) -> Command {
        let mut command = Command::new(binary());
        command.env_clear().envs(&self.env);
        command
    }

    /// Runs a subcommand to its end under this environment.
    pub fn cli(&self, args: &[&str]) -> Output {
        Output::of(self.command().args(args))
    }

    /// Starts the sidecar and waits until it has joined its group.
    #[track_caller]
    pub fn start(self) -> Sidecar {
        let mut sidecar = self.spawn();
        sidecar.wait_until_ready();
        sidecar
    }

    /// Starts the sidecar and waits for nothing. Listeners not set by the test get loopback ports.
    pub fn spawn(self) -> Sidecar {
        let ports = [Port::claim(), Port::claim()];
        let api = Api::new(ports[0].address(), ports[1].address());
        let mut settings = self
            .clone()
            .set("api.listen", api.api_address)
            .set("admin.listen", api.admin_address);
        settings.env.extend(self.env);
        let scratch = Scratch::create();
        let log = scratch.write("sidecar.log", "");
        let process = Process::spawn(settings.command().args(&settings.args), &log);
        Sidecar {
            api,
            settings,
            process,
            log,
            _ports: ports,
            _scratch: scratch,
        }
    }
}

/// Cargo builds it for every test and benchmark, and puts those in `deps` beside it.
fn binary() -> PathBuf {
    let caller = std::env::current_exe().expect("this program's path");
    caller
        .parent()
        .expect("a directory")
        .with_file_name("pillion")
}

/// A running sidecar, killed when dropped. Dereferences to its client, [`Api`].
pub struct Sidecar {
    pub api: Api,
    settings: Settings,
    process: Process,
    log: PathBuf,
    _ports: [Port; 2],
    _scratch: Scratch,
}

impl Sidecar {
    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn peak_mb(&self) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let (_, rest) = status.split_once("VmHWM:").expect("a peak");
        let kibibytes: usize = rest.split_whitespace().next().unwrap().parse().unwrap();
        kibibytes * 1024 / 1_000_000
    }

    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    /// The exit status, if the process has ended.
    pub fn exited(&mut self) -> Option<ExitStatus> {
        self.process.exited()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        self.process.wait()
    }

    /// Sends SIGTERM and waits for a clean exit.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::Term);
        assert_eq!(self.wait().code(), Some(0), "the exit code after SIGTERM");
    }

    pub fn kill(&mut self) {
        self.signal(Signal::Kill);
        self.wait();
    }

    /// Changes a config key for the next start.
    pub fn set(&mut self, key: &str, value: impl Display) {
        self.settings = self.settings.clone().set(key, value);
    }

    /// Starts an exited sidecar again, under its name and on its ports, and waits for nothing.
    #[track_caller]
    pub fn respawn(&mut self) {
        assert!(self.exited().is_some(), "the sidecar is still running");
        self.process = Process::spawn(self.settings.command().args(&self.settings.args), &self.log);
    }

    /// Stops the sidecar unless it has exited, starts it again and waits until it has joined.
    #[track_caller]
    pub fn restart(&mut self) {
        if self.exited().is_none() {
            self.stop();
        }
        self.respawn();
        self.wait_until_ready();
    }

    #[track_caller]
    pub fn wait_until_live(&mut self) {
        self.wait_for_probe("/livez");
    }

    #[track_caller]
    pub fn wait_until_ready(&mut self) {
        self.wait_for_probe("/readyz");
    }

    /// Runs a subcommand against this sidecar, as `kubectl exec` would.
    pub fn cli(&self, args: &[&str]) -> Output {
        self.settings.cli(args)
    }

    /// All that the sidecar has printed, in every run.
    pub fn log(&self) -> String {
        read_log(&self.log)
    }

    /// Waits for a log line that contains `text`, and returns its fields.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> Value {
        wait_for(&format!("a log line with {text:?}"), || {
            let log = self.log();
            log.lines()
                .filter(|line| line.contains(text))
                .find_map(|line| serde_json::from_str(line).ok())
        })
    }

    #[track_caller]
    fn wait_for_probe(&mut self, path: &str) {
        wait_until(&format!("{path} gives 200"), || {
            assert_eq!(self.exited(), None, "the sidecar exited");
            self.try_admin(path).is_ok_and(|reply| reply.status == 200)
        });
    }
}

impl Deref for Sidecar {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Drop for Sidecar {
    fn drop(&mut self) {
        show_on_failure(&self.settings.env["POD_NAME"], &self.log, 150);
    }
}
