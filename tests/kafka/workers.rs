//! An app with several workers.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Instant;

use rig::{Api, Batch, PATIENCE};
use serde_json::Value;

/// Runs `workers` threads that receive with `request` and pass each batch to `handle`, until one
/// of them gets `true` back. Fails if no batch arrives for too long.
pub fn work(api: &Api, workers: usize, mut request: Value, handle: impl Fn(Batch) -> bool + Sync) {
    request["wait_ms"] = 200.into();
    let over = AtomicBool::new(false);
    let last_batch = Mutex::new(Instant::now());
    let worker = || {
        let _ends_the_others = SetOnDrop(&over);
        while !over.load(Ordering::Relaxed) {
            let batch = api.receive(request.clone());
            if batch.records.is_empty() {
                let quiet = last_batch.lock().unwrap().elapsed();
                assert!(quiet < PATIENCE, "work remains, but no batch came");
                continue;
            }
            *last_batch.lock().unwrap() = Instant::now();
            if handle(batch) {
                return;
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..workers {
            scope.spawn(worker);
        }
    });
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
