//! Steady load: a producer at one end and an app at the other.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rig::{Api, Batch, Record, Topic};
use serde_json::json;

use crate::ledger::{Ledger, Run};

const STEP: Duration = Duration::from_millis(50);
const KEYS_PER_PARTITION: i32 = 8;

/// A thread that repeats a step until it is stopped or dropped.
struct Repeating {
    stopped: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Repeating {
    fn start(mut step: impl FnMut() + Send + 'static) -> Self {
        let stopped = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&stopped);
        let thread = Some(thread::spawn(move || {
            while !flag.load(Ordering::Relaxed) {
                step();
            }
        }));
        Self { stopped, thread }
    }

    fn stop(&mut self) {
        self.stopped.store(true, Ordering::Relaxed);
        if let Some(thread) = self.thread.take().filter(|_| !thread::panicking()) {
            thread.join().expect("a background thread failed");
        }
    }
}

impl Drop for Repeating {
    fn drop(&mut self) {
        self.stop();
    }
}

pub struct Load(Repeating);

impl Load {
    /// Writes `per_step` of `records` at a time.
    pub fn of(
        topic: &Topic,
        mut records: impl Iterator<Item = Record> + Send + 'static,
        per_step: usize,
    ) -> Self {
        let topic = topic.clone();
        Self(Repeating::start(move || {
            topic.produce(records.by_ref().take(per_step));
            thread::sleep(STEP);
        }))
    }

    /// Writes about 40 records a second to each partition.
    pub fn start(topic: &Topic) -> Self {
        let partitions = topic.partitions();
        let records = (0..).map(move |n| {
            let key = n % (partitions * KEYS_PER_PARTITION);
            Record::new(format!("key-{key}"), n.to_string()).partition(n % partitions)
        });
        Self::of(topic, records, 2 * partitions as usize)
    }

    pub fn stop(mut self) {
        self.0.stop();
    }
}

/// What an app does with a batch. Gives the number of records acked, or `None` if the sidecar is
/// down.
pub type Job = Arc<dyn Fn(&Api, Batch) -> Option<usize> + Send + Sync>;

/// The app beside one run of a sidecar. It notes each record, and does its job.
pub struct App {
    pub run: Run,
    api: Api,
    job: Job,
    ledger: Arc<Ledger>,
    worker: Repeating,
}

impl App {
    pub fn start(api: Api, ledger: Arc<Ledger>, job: Job) -> Self {
        let run = ledger.begin_run();
        let worker = Repeating::start({
            let (api, ledger, job) = (api.clone(), Arc::clone(&ledger), Arc::clone(&job));
            move || {
                if work(&api, &ledger, run, &job).is_none() {
                    thread::sleep(STEP);
                }
            }
        });
        Self {
            run,
            api,
            job,
            ledger,
            worker,
        }
    }

    /// Finishes the batch in hand and takes no more.
    pub fn stop(&mut self) {
        self.worker.stop();
    }

    /// The app for the sidecar's next run.
    pub fn successor(&self) -> Self {
        Self::start(self.api.clone(), self.ledger.clone(), self.job.clone())
    }
}

/// One batch; `None` if the sidecar is down or stopping.
fn work(api: &Api, ledger: &Ledger, run: Run, job: &Job) -> Option<()> {
    let reply = api.try_post("/v1/receive", json!({"wait_ms": 250})).ok()?;
    let batch: Batch = (reply.status != 503).then(|| reply.ok())?;
    if !batch.records.is_empty() {
        ledger.note_deliveries(run, &batch.records);
        ledger.note_acks(run, job(api, batch)?);
    }
    Some(())
}

pub fn ack_slowly(api: &Api, batch: Batch) -> Option<usize> {
    // So that most signals and revokes find a lease open.
    thread::sleep(STEP);
    let reply = api.try_post("/v1/ack", json!({"receipts": [batch.receipt]}));
    let is_taken = reply.ok()?.ok::<serde_json::Value>()["refused"] == json!([]);
    Some(if is_taken { batch.records.len() } else { 0 })
}
