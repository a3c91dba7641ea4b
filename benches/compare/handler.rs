//! What the app does with a push, in the rows where that takes time.

use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

#[derive(Clone, Copy, PartialEq)]
pub struct Handler {
    /// A job takes from the first to the second, evenly on a logarithmic scale.
    pub millis: (f64, f64),
    pub workers: usize,
    /// With every worker busy it answers 429. Otherwise the push waits for one.
    pub sheds: bool,
}

/// A handler at work.
pub struct Pool {
    handler: Handler,
    state: Mutex<State>,
}

struct State {
    /// When each worker is free.
    workers: Vec<Instant>,
    worked: Duration,
    queued: Duration,
}

impl Pool {
    pub fn new(handler: Handler) -> Self {
        let state = Mutex::new(State {
            workers: vec![Instant::now(); handler.workers],
            worked: Duration::ZERO,
            queued: Duration::ZERO,
        });
        Self { handler, state }
    }

    /// False if it was shed.
    pub fn work(&self) -> bool {
        let (now, (least, most)) = (Instant::now(), self.handler.millis);
        let job = Duration::from_secs_f64(least * (most / least).powf(fastrand::f64()) / 1e3);
        let mut state = self.state.lock().unwrap();
        let worker = state.workers.iter_mut().min().expect("it has workers");
        let queued = worker.saturating_duration_since(now);
        if self.handler.sheds && !queued.is_zero() {
            return false;
        }
        *worker = now + queued + job;
        (state.worked, state.queued) = (state.worked + job, state.queued + queued);
        drop(state);
        thread::sleep(queued + job);
        true
    }

    /// The mean latency since the last call, as a multiple of what it is with no load.
    pub fn take_slowdown(&self) -> f64 {
        let state = &mut *self.state.lock().unwrap();
        let [worked, queued] = [&mut state.worked, &mut state.queued].map(std::mem::take);
        1.0 + queued.div_duration_f64(worked)
    }
}
