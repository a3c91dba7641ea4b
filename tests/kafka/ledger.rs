//! What the apps of a group were lent and what they acked, to compare with the broker's log.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use rig::{Delivery, Stored, Topic};

/// One life of one sidecar process.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Run(usize);

/// One delivery, as the app saw it.
#[derive(Clone, Debug, PartialEq)]
pub struct Sighting {
    pub run: Run,
    pub at: SystemTime,
    pub record: Identity,
}

/// Has the value too, since a recreated topic uses its offsets again.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Identity {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub delivered: usize,
    pub acked: usize,
}

#[derive(Default)]
pub struct Ledger {
    sightings: Mutex<Vec<Sighting>>,
    tallies: Mutex<Vec<Tally>>,
}

impl Ledger {
    pub fn begin_run(&self) -> Run {
        let mut tallies = self.tallies.lock().unwrap();
        tallies.push(Tally::default());
        Run(tallies.len() - 1)
    }

    pub fn note_deliveries(&self, run: Run, deliveries: &[Delivery]) {
        let mut sightings = self.sightings.lock().unwrap();
        for delivery in deliveries {
            let bytes = delivery.record();
            let record = Identity {
                topic: delivery.topic.clone(),
                partition: delivery.partition,
                offset: delivery.offset,
                key: bytes.key,
                value: bytes.value,
            };
            let at = SystemTime::now();
            sightings.push(Sighting { run, at, record });
        }
        self.tallies.lock().unwrap()[run.0].delivered += deliveries.len();
    }

    pub fn note_acks(&self, run: Run, records: usize) {
        self.tallies.lock().unwrap()[run.0].acked += records;
    }

    pub fn tally(&self, run: Run) -> Tally {
        self.tallies.lock().unwrap()[run.0]
    }

    /// Every delivery, oldest first.
    pub fn sightings(&self) -> Vec<Sighting> {
        self.sightings.lock().unwrap().clone()
    }

    pub fn has_reached(&self, partition: i32, offset: i64) -> bool {
        let sightings = self.sightings.lock().unwrap();
        let mut records = sightings.iter().rev().map(|sighting| &sighting.record);
        records.any(|record| record.partition == partition && record.offset >= offset)
    }

    /// How many of the `stored` records no app has had.
    pub fn missing(&self, topic: &Topic, stored: &[Stored]) -> usize {
        let sightings = self.sightings.lock().unwrap();
        let seen: HashSet<_> = sightings.iter().map(|sighting| &sighting.record).collect();
        let identities = stored.iter().map(|stored| Identity {
            topic: topic.name.clone(),
            partition: stored.partition,
            offset: stored.offset,
            key: stored.record.key.clone(),
            value: stored.record.value.clone(),
        });
        identities.filter(|record| !seen.contains(record)).count()
    }

    /// Each repeated delivery, after the one that it repeats.
    pub fn repeats(&self) -> Vec<(Sighting, Sighting)> {
        let mut latest = HashMap::new();
        let repeat = |sighting: Sighting| {
            let earlier = latest.insert(sighting.record.clone(), sighting.clone())?;
            Some((earlier, sighting))
        };
        self.sightings().into_iter().filter_map(repeat).collect()
    }

    /// Checks that no record came for the first time after a later one of its key.
    #[track_caller]
    pub fn assert_key_order(&self) {
        let mut seen = HashSet::new();
        let mut highest = HashMap::new();
        for Sighting { record, .. } in self.sightings() {
            if seen.insert(record.clone()) {
                let lane = (record.topic.clone(), record.partition, record.key.clone());
                let before = highest.insert(lane, record.offset);
                assert!(before < Some(record.offset), "{record:?} after {before:?}");
            }
        }
    }

    /// Under load: the longest that any partition went without a delivery.
    pub fn longest_stall(&self) -> Duration {
        let mut latest = HashMap::new();
        let stall = |Sighting { at, record, .. }| {
            at.duration_since(latest.insert(record.partition, at)?).ok()
        };
        let stalls = self.sightings().into_iter().filter_map(stall);
        stalls.max().expect("two deliveries")
    }
}
