//! Child processes and scratch directories that end with this process, even if it is killed.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use tempfile::TempDir;

use super::wait_for;

/// A shell that runs a script once this process is gone, which closes the shell's input. It
/// covers what `Drop` cannot: statics, Ctrl-C and SIGKILL. Dropping it cancels the script.
struct Janitor(Child);

impl Janitor {
    fn hire(script: &str, argument: impl AsRef<OsStr>) -> Self {
        let shell = Command::new("sh")
            .args(["-c", &format!("read -r _; {script}"), "janitor"])
            .arg(argument)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn();
        Self(shell.expect("start sh"))
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A temporary directory.
pub struct Scratch {
    directory: TempDir,
    _janitor: Janitor,
}

impl Scratch {
    pub fn create() -> Self {
        let directory = TempDir::with_prefix("pillion-").expect("create a temporary directory");
        // The pause lets the processes that write here die first.
        let janitor = Janitor::hire(r#"sleep 1; rm -rf "$1""#, directory.path());
        Self {
            directory,
            _janitor: janitor,
        }
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// Writes a file here and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        fs::write(&path, contents).expect("write a scratch file");
        path
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Signal {
    Term,
    Int,
    Kill,
    Stop,
    Cont,
}

/// A running child, killed when dropped.
pub struct Process {
    child: Child,
    /// Dismissed once the child is reaped, since its id may then be reused.
    janitor: Option<Janitor>,
}

impl Process {
    /// Starts `command` with its output appended to the file `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        let open = || {
            File::options()
                .create(true)
                .append(true)
                .open(log)
                .expect("open a log")
        };
        let child = command
            .stdin(Stdio::null())
            .stdout(open())
            .stderr(open())
            .spawn();
        let child =
            child.unwrap_or_else(|error| panic!("start {:?}: {error}", command.get_program()));
        let janitor = Janitor::hire(r#"kill -s KILL "$1""#, child.id().to_string());
        Self {
            child,
            janitor: Some(janitor),
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        assert!(
            self.janitor.is_some(),
            "{signal:?} for a process that has exited"
        );
        let name = format!("{signal:?}").to_uppercase();
        Output::of(Command::new("sh").args(["-c", &format!("kill -s {name} {}", self.id())])).ok();
    }

    /// The exit status, if the process has ended.
    pub fn exited(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().expect("ask after a child")?;
        self.janitor = None;
        Some(status)
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("the process exits", || self.exited())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// What a finished command left.
#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Runs `command` to its end.
    pub fn of(command: &mut Command) -> Self {
        let output = command.output();
        let output =
            output.unwrap_or_else(|error| panic!("run {:?}: {error}", command.get_program()));
        Self {
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        let Self {
            code,
            stdout,
            stderr,
        } = self;
        assert_eq!(code, Some(0), "the command failed:\n{stdout}{stderr}");
        stdout
    }
}

/// The text of a log file; empty if nothing has been written.
pub(super) fn read_log(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// Prints the last lines of a log if the test is failing.
pub(super) fn show_on_failure(title: &str, path: &Path, lines_max: usize) {
    if std::thread::panicking() {
        let log = read_log(path);
        let lines: Vec<&str> = log.lines().collect();
        let tail = &lines[lines.len().saturating_sub(lines_max)..];
        eprintln!("---- log of {title} ----\n{}", tail.join("\n"));
    }
}
