//! The log. A thread of its own writes it, so that a pipe which nobody reads holds nothing up.

use std::sync::mpsc;
use std::time::Duration;

use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};

use crate::config::{Log, LogFormat};

/// Lines past so many that wait are dropped.
const QUEUED_LINES_MAX: usize = 2_048;
const FLUSH_TIMEOUT: Duration = Duration::from_millis(300);

pub struct Logger(WorkerGuard, ErrorCounter);

impl Logger {
    pub fn start(log: &Log) -> Self {
        let queue = NonBlockingBuilder::default().buffered_lines_limit(QUEUED_LINES_MAX);
        let (writer, guard) = queue.thread_name("log").finish(std::io::stderr());
        let dropped = writer.error_counter();
        let logger = tracing_subscriber::fmt()
            .with_max_level(log.level)
            .with_target(false)
            .log_internal_errors(false)
            .with_writer(writer);
        match log.format {
            LogFormat::Json => logger.json().flatten_event(true).init(),
            LogFormat::Text => logger.init(),
        }
        Self(guard, dropped)
    }

    pub fn dropped_lines(&self) -> impl Fn() -> usize + Send + Sync + use<> {
        let dropped = self.1.clone();
        move || dropped.dropped_lines()
    }

    /// Gives the last lines a moment to be written. The guard itself can wait on a full pipe.
    pub fn finish(self) {
        let (done, is_done) = mpsc::channel::<()>();
        std::thread::spawn(move || drop((self.0, done)));
        let _ = is_done.recv_timeout(FLUSH_TIMEOUT);
    }
}
