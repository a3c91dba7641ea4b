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

/// Writes about 40 records a second to each partition.
pub struct Load(Repeating);

impl Load {
    pub fn start(topic: &Topic) -> Self {
        let (topic, partitions) = (topic.clone(), topic.partitions());
        let mut records = (0..).map(move |n| {
            let key = n % (partitions * KEYS_PER_PARTITION);
            Record::new(format!("key-{key}"), n.to_string()).partition(n % partitions)
        });
        Self(Repeating::start(move || {
            topic.produce(records.by_ref().take(2 * partitions as usize));
            thread::sleep(STEP);
        }))
    }

    pub fn stop(mut self) {
        self.0.stop();
    }
}

/// The app beside one run of a sidecar. It notes each record, works on it and acks it.
pub struct App {
    pub run: Run,
    api: Api,
    ledger: Arc<Ledger>,
    worker: Repeating,
}

impl App {
    pub fn start(api: Api, ledger: Arc<Ledger>) -> Self {
        let run = ledger.begin_run();
        let worker = Repeating::start({
            let (api, ledger) = (api.clone(), Arc::clone(&ledger));
            move || {
                if work(&api, &ledger, run).is_none() {
                    thread::sleep(STEP);
                }
            }
        });
        Self {
            run,
            api,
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
        Self::start(self.api.clone(), Arc::clone(&self.ledger))
    }
}

/// One batch; `None` if the sidecar is down or stopping.
fn work(api: &Api, ledger: &Ledger, run: Run) -> Option<()> {
    let reply = api.try_post("/v1/receive", json!({"wait_ms": 250})).ok()?;
    let batch: Batch = (reply.status != 503).then(|| reply.ok())?;
    if let Some(receipt) = batch.receipt {
        ledger.note_deliveries(run, &batch.records);
        // So that most signals and revokes find a lease open.
        thread::sleep(STEP);
        let reply = api.try_post("/v1/ack", json!({"receipts": [receipt]}));
        if reply.ok()?.ok::<serde_json::Value>()["refused"] == json!([]) {
            ledger.note_acks(run, batch.records.len());
        }
    }
    Some(())
}
