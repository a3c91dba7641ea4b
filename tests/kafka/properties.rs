//! Raw librdkafka settings.

use rig::{Cluster, Record};
use serde_json::json;

use crate::samples::{dead_lettering, kibibyte};

/// If chance decides between two names for one setting, it decides anew in each process.
const STARTS: usize = 10;

#[test]
fn a_raw_setting_wins_over_ours_under_its_other_name() {
    let cluster = Cluster::builder().start();
    let (topic, dead_letters) = (cluster.topic(1), cluster.topic(1));
    let group = topic.group();
    let ours = dead_lettering(&group, &dead_letters);
    let raw = ours
        .clone()
        .set("kafka.properties.compression_codec", "none");

    for settings in [ours].into_iter().chain(vec![raw; STARTS]) {
        topic.produce([Record::default().value(kibibyte())]);
        let mut sidecar = settings.start();
        assert_eq!(sidecar.answer("reject", sidecar.take(1), json!({})), []);
        group.wait_for_log_ends();
        sidecar.stop();
    }

    let batches = cluster.segment(&dead_letters, 0, 0).batches();
    let codecs: Vec<_> = batches.iter().map(|batch| batch.codec).collect();
    assert_eq!(codecs[0], "zstd");
    assert_eq!(codecs[1..], ["none"; STARTS]);
}
