//! Delivery to a webhook.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use rig::{Batch, Kafka, PATIENCE, Port, Record, Sidecar, Signal, holds_for, wait_until};

use crate::samples::{backlog, contents, dead_lettering, patient};
use crate::webhook::{Answer, Webhook};

const KEYS: i64 = 10;
const RECORDS: i64 = 300;

/// What the app has done, kept across its crash.
#[derive(Default)]
struct Books {
    /// Each key's offsets, in the order in which they were accepted.
    accepted: HashMap<String, Vec<i64>>,
    hanging: bool,
    /// When each offset was turned away, and then how long it stayed away.
    refused: HashMap<i64, Instant>,
    absences: Vec<Duration>,
}

impl Books {
    fn accept(&mut self, batch: Batch) -> Answer {
        for record in batch.records {
            let key = record.key.as_str().unwrap().to_owned();
            self.accepted.entry(key).or_default().push(record.offset);
        }
        Answer::Ok
    }

    fn accept_a_third_then_hang(&mut self, batch: Batch) -> Answer {
        self.hanging |= batch.records[0].offset >= RECORDS / 3;
        if self.hanging {
            Answer::Never
        } else {
            self.accept(batch)
        }
    }

    /// Turns one record away more often than `max_failures` allows failures.
    fn accept_after_three_refusals(&mut self, batch: Batch) -> Answer {
        let offset = batch.records[0].offset;
        self.absences
            .extend(self.refused.remove(&offset).map(|at| at.elapsed()));
        if offset == RECORDS / 2 && self.absences.len() < 3 {
            self.refused.insert(offset, Instant::now());
            return Answer::Busy(1);
        }
        self.accept(batch)
    }
}

#[test]
fn an_app_that_is_down_crashes_and_sheds_load_gets_every_record_in_key_order() {
    let kafka = Kafka::shared();
    let (topic, dead_letters) = (kafka.topic(1), kafka.topic(1));
    topic.produce((0..RECORDS).map(|n| Record::new((n % KEYS).to_string(), "")));
    let group = topic.group();
    let port = Port::claim();
    // The crash may cost a request in flight one failure. Nothing else may cost any.
    let sidecar = dead_lettering(&group, &dead_letters)
        .set("dead_letter.max_failures", 2)
        .set("push.url", Webhook::url(&port))
        .start();
    let books = Arc::new(Mutex::new(Books::default()));
    let start_app = |behave: fn(&mut Books, Batch) -> Answer| {
        let books = Arc::clone(&books);
        Webhook::start(&port, move |batch| {
            behave(&mut books.lock().unwrap(), batch)
        })
    };

    wait_for_refused_connections(&sidecar);
    let app = start_app(Books::accept_a_third_then_hang);
    wait_until("a request is in flight", || books.lock().unwrap().hanging);
    drop(app);
    wait_for_refused_connections(&sidecar);
    let _app = start_app(Books::accept_after_three_refusals);
    group.wait_for_log_ends();

    let mut books = books.lock().unwrap();
    for key in 0..KEYS {
        let offsets = books.accepted.get_mut(&key.to_string()).unwrap();
        // The crash may have cut off a reply, and then that record came again.
        offsets.dedup();
        assert_eq!(
            *offsets,
            (key..RECORDS).step_by(KEYS as usize).collect::<Vec<_>>()
        );
    }
    assert_eq!(books.absences.len(), 3);
    assert!(
        books.absences.iter().all(|absence| absence.as_secs() >= 1),
        "{:?}",
        books.absences
    );
    assert_eq!(contents(&dead_letters), []);
}

/// Waits for enough tries to exhaust some record, were they charged as failures.
fn wait_for_refused_connections(sidecar: &Sidecar) {
    let tries = || {
        let series = sidecar
            .metrics()
            .series("pillion_records_retried_total", &[("cause", "unavailable")]);
        series.iter().sum::<f64>() as i64
    };
    let before = tries();
    wait_until("the sidecar finds the app down", || {
        tries() > before + 2 * KEYS
    });
}

#[test]
fn under_explicit_acks_a_200_alone_commits_nothing() {
    let group = backlog(1, 3);
    let port = Port::claim();
    let (sender, pushes) = mpsc::channel();
    let _app = Webhook::start(&port, move |batch| {
        sender.send(batch).unwrap();
        Answer::Ok
    });
    let sidecar = patient(&group)
        .set("push.url", Webhook::url(&port))
        .set("push.ack", "explicit")
        .start();

    let receipts = [(); 3].map(|()| pushes.recv_timeout(PATIENCE).unwrap().receipt.unwrap());
    holds_for(Duration::from_millis(1_500), "nothing is committed", || {
        group.committed() == [0]
    });
    assert_eq!(sidecar.status().partitions[0].leased, 3);

    sidecar.ack_and_commit(receipts);
    assert_eq!(group.committed(), [3]);
    assert!(pushes.try_recv().is_err(), "a record was pushed twice");
}

#[test]
fn a_push_in_flight_at_sigterm_is_answered_and_committed() {
    let group = backlog(1, 1);
    let port = Port::claim();
    let (finish, finished) = mpsc::channel::<()>();
    let finished = Mutex::new(finished);
    let _app = Webhook::start(&port, move |_| {
        let _ = finished.lock().unwrap().recv_timeout(PATIENCE);
        Answer::Ok
    });
    let mut sidecar = group.sidecar().set("push.url", Webhook::url(&port)).start();
    wait_until("the record is pushed", || {
        sidecar.metric("pillion_records_leased", &[]) == 1.0
    });

    sidecar.signal(Signal::Term);
    wait_until("the sidecar is stopping", || {
        sidecar.status().state == "stopping"
    });
    drop(finish);

    assert!(sidecar.wait().success());
    assert_eq!(group.committed(), [1]);
}
