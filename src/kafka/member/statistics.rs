//! What the member reads from librdkafka's statistics.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

/// The coordinator's connection is listed under this name, apart from its broker's, with the same
/// address and no id.
const COORDINATOR: &str = "GroupCoordinator";

#[derive(Deserialize)]
pub struct Statistics {
    brokers: BTreeMap<String, Broker>,
}

#[derive(Deserialize)]
struct Broker {
    nodeid: i32,
    nodename: String,
    state: String,
}

impl Statistics {
    pub fn brokers_connected(&self) -> usize {
        let up = self.brokers.values().filter(|it| it.state == "UP");
        let addresses = up.map(|it| &it.nodename).filter(|name| !name.is_empty());
        addresses.collect::<BTreeSet<_>>().len()
    }

    pub fn coordinator(&self) -> Option<i32> {
        let address = &self.brokers.get(COORDINATOR)?.nodename;
        let mut brokers = self.brokers.values().filter(|it| it.nodeid >= 0);
        Some(brokers.find(|it| it.nodename == *address)?.nodeid)
    }
}
