//! What a broker before Kafka 4.0 cannot do.

use rig::{Cluster, wait_until};

const NEEDS: &str = "Kafka 4.0";

#[test]
fn the_consumer_protocol_on_kafka_3_says_that_it_needs_kafka_4() {
    let cluster = Cluster::builder().version("3.9.2").start();
    let classic = cluster.topic(2).group().sidecar();
    classic.cli(&["check", "--connect"]).ok();
    let settings = classic.set("kafka.protocol", "consumer");

    let check = settings.cli(&["check", "--connect"]);
    let printed = check.stdout + &check.stderr;
    assert_eq!(check.code, Some(1), "{printed}");
    assert!(printed.contains(NEEDS), "{printed}");

    let mut sidecar = settings.spawn();
    sidecar.wait_until_live();
    wait_until("/readyz says why", || {
        let reply = sidecar.admin("/readyz");
        reply.status == 503 && reply.text.contains(NEEDS)
    });
    wait_until("an error says why", || {
        let log = sidecar.log();
        let mut errors = log.lines().filter(|line| line.contains("\"ERROR\""));
        errors.any(|line| line.contains(NEEDS))
    });
}
