//! Work for all three of a sidecar's clients: the consumer, and the producers of dead letters and
//! of the app's records.

use std::time::{Duration, Instant};

use rig::{Group, Record, Settings, Sidecar, Topic};
use serde_json::json;

use super::broker::BROKER;
use crate::samples::FOR_EVER;

pub struct Traffic {
    pub group: Group,
    written: Topic,
}

impl Traffic {
    pub fn new() -> Self {
        Self {
            group: BROKER.group(),
            written: BROKER.topic("Write", 1),
        }
    }

    pub fn complete(&self, settings: Settings) -> Settings {
        settings
            .set("delivery.lease", FOR_EVER)
            .set("dead_letter.topic", &self.written.name)
            .set("produce.topics", &self.written.name)
    }

    /// Takes two new records through the sidecar, which must lend nothing else. One is acked, the
    /// other dead-lettered, and a third is produced.
    #[track_caller]
    pub fn pass_through(&self, sidecar: &Sidecar) {
        let (topic, partition) = (&self.group.topic, sidecar.owned()[0]);
        let next = topic.log_ends()[partition as usize];
        let written = self.written.log_ends()[0];
        topic.produce(["a", "b"].map(|key| Record::new(key, "").partition(partition)));

        let lent = sidecar.take(2);
        let positions = [lent[0].position(), lent[1].position()];
        assert_eq!(positions, [(partition, next), (partition, next + 1)]);
        assert_eq!(sidecar.answer("reject", &lent[..1], json!({})), []);
        sidecar.ack(&lent[1..]);
        let records = json!({"records": [{"topic": self.written.name, "value": "made"}]});
        let reply = sidecar.post("/v1/produce", records);
        assert!(
            reply.json()["records"][0]["offset"].is_i64(),
            "{}",
            reply.text
        );

        self.group.wait_for_log_ends();
        assert_eq!(self.written.log_ends(), [written + 2]);
    }

    #[track_caller]
    pub fn pass_through_for(&self, sidecar: &Sidecar, seconds: u64) {
        let end = Instant::now() + Duration::from_secs(seconds);
        while Instant::now() < end {
            self.pass_through(sidecar);
        }
        self.pass_through(sidecar);
    }
}
