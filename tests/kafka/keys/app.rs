//! An app that fails some records, and keeps books on the rest.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use rig::{Api, Batch, Delivery, Group, wait_until};
use serde_json::{Value, json};

use crate::ledger::{Ledger, Run};

const WORKERS: usize = 4;

/// The fields of a record's nack, or `None` to ack it.
pub trait Refuse: Fn(&Delivery) -> Option<Value> + Sync {}
impl<T: Fn(&Delivery) -> Option<Value> + Sync> Refuse for T {}

pub struct App {
    request: Value,
    ack: Value,
    /// Has only the deliveries that were acked.
    pub ledger: Ledger,
    run: Run,
    nacks: AtomicUsize,
}

impl App {
    pub fn new(mut request: Value) -> Self {
        request["wait_ms"] = 100.into();
        let ledger = Ledger::default();
        Self {
            request,
            ack: json!({}),
            run: ledger.begin_run(),
            ledger,
            nacks: AtomicUsize::new(0),
        }
    }

    pub fn waiting_for_commits(mut self) -> Self {
        self.ack = json!({"wait_for_commit": true});
        self
    }

    pub fn acks(&self) -> usize {
        self.ledger.tally(self.run).delivered
    }

    pub fn nacks(&self) -> usize {
        self.nacks.load(Ordering::Relaxed)
    }

    pub fn accept(&self, records: &[Delivery]) {
        self.ledger.note_deliveries(self.run, records);
    }

    /// Works until it has acked `count` records in all.
    pub fn work_up_to(&self, count: usize, sidecar: &Api, refuse: impl Refuse) {
        self.work_until(sidecar, refuse, || self.acks() >= count);
    }

    /// Works until `is_done`, or until the sidecar stops. Every batch that it takes is answered.
    pub fn work_until(
        &self,
        sidecar: &Api,
        refuse: impl Refuse,
        is_done: impl Fn() -> bool + Sync,
    ) {
        let worker = || {
            while let Some(batch) = self.next_batch(sidecar, &is_done) {
                self.answer(sidecar, batch, &refuse);
            }
        };
        thread::scope(|scope| (0..WORKERS).for_each(|_| _ = scope.spawn(worker)));
    }

    /// Acks whatever is left, and checks that each record of the topic was acked once.
    #[track_caller]
    pub fn finish(&self, sidecar: &Api, group: &Group) {
        let stored = group.topic.read();
        self.work_up_to(stored.len(), sidecar, |_: &Delivery| None);
        assert_eq!(self.ledger.repeats().len(), 0, "acked records came again");
        assert_eq!(self.ledger.missing(&group.topic, &stored), 0);
        group.wait_for_log_ends();
    }

    fn next_batch(&self, sidecar: &Api, is_done: impl Fn() -> bool) -> Option<Batch> {
        let mut batch = None;
        wait_until("a batch, since work remains", || {
            let receive = || sidecar.try_post("/v1/receive", self.request.clone()).ok();
            let reply = (!is_done()).then(receive).flatten();
            batch = reply
                .filter(|it| it.status != 503)
                .map(|it| it.ok::<Batch>());
            batch.as_ref().is_none_or(|batch| batch.receipt.is_some())
        });
        batch
    }

    fn answer(&self, sidecar: &Api, batch: Batch, refuse: &impl Refuse) {
        let (mut accepted, mut failed_keys) = (Vec::new(), HashSet::new());
        let mut nacks: Vec<(Value, Vec<String>)> = Vec::new();
        let has_runs = self.request["max_per_lane"].as_u64() > Some(1);
        for record in batch.records {
            let key = (record.partition, record.key.clone());
            if has_runs && failed_keys.contains(&key) {
                continue;
            }
            let Some(fields) = refuse(&record) else {
                accepted.push(record);
                continue;
            };
            failed_keys.insert(key);
            match nacks.iter_mut().find(|(other, _)| *other == fields) {
                Some((_, receipts)) => receipts.push(record.receipt),
                None => nacks.push((fields, vec![record.receipt])),
            }
        }
        // Noted first: once they are answered, another worker may get the next of their keys.
        self.accept(&accepted);
        for (fields, receipts) in nacks {
            assert_eq!(sidecar.answer("nack", &receipts, fields), []);
            self.nacks.fetch_add(receipts.len(), Ordering::Relaxed);
        }
        if !accepted.is_empty() {
            assert_eq!(sidecar.answer("ack", &accepted, self.ack.clone()), []);
        }
    }
}

pub fn is_stuck(record: &Delivery) -> bool {
    let key = record.key.as_str();
    key.is_some_and(|key| key.starts_with("stuck"))
}

/// Fails the keys that begin with `stuck`.
pub fn refuse_stuck(record: &Delivery) -> Option<Value> {
    is_stuck(record).then(|| json!({"reason": "the account is frozen"}))
}

/// Three records in ten are of `stuck_keys` stuck keys, and the rest of 500 others.
pub fn key_of(n: usize, stuck_keys: usize) -> String {
    match n % 10 {
        0..3 => format!("stuck-{}", n / 10 % stuck_keys),
        _ => format!("key-{}", n / 3 % 500),
    }
}
