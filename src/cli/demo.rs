//! `pillion demo`: the real sidecar on an embedded broker, with sample orders flowing.

use std::net::Ipv4Addr;
use std::time::Duration;

use serde_json::json;

use super::{print, serve};
use crate::config::{Listen, Source};
use crate::kafka::{self, EmbeddedBroker};

const FIRST_ORDERS: u64 = 20;
const ORDER_EVERY: Duration = Duration::from_millis(500);

pub fn run(mut source: Source) -> anyhow::Result<()> {
    let broker = EmbeddedBroker::start()?;
    source.set("kafka.brokers", &broker.address());
    source.remove_table("kafka.tls.");
    source.remove_table("kafka.sasl.");
    source.set_default("kafka.group", "demo");
    if !source.has_table("routes.") {
        source.set_default("kafka.topics", "orders");
    }
    source.set_default("admin.listen", "127.0.0.1:9480");
    source.set_default("dead_letter.topic", "dlq.{topic}");
    source.set_default("produce.topics", "orders");
    // Nothing outlives the demo, so a batch taken with curl and never acked need not delay Ctrl-C.
    source.set_default("member.drain_timeout", "0s");
    let mut config = source.read(kafka::check_property)?;
    // The embedded broker keeps no commit that is made in a transaction. The app's calls are the same.
    config.commit.transactional = false;
    for listen in [&mut config.api.listen, &mut config.admin.listen] {
        if let Listen::Tcp(address) = listen
            && !address.ip().is_loopback()
        {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
    }

    let topics = config.kafka.topics.examples();
    topics
        .iter()
        .try_for_each(|topic| broker.create_topic(topic, 3))?;
    let writer = broker.writer()?;
    std::thread::spawn(move || {
        for (number, topic) in (1..).zip(topics.iter().cycle()) {
            let customer = format!("customer-{}", fastrand::u8(1..=9));
            let order =
                json!({"order": number, "customer": customer, "total": fastrand::u16(5..500)});
            writer.write(topic, &customer, &order.to_string());
            if number >= FIRST_ORDERS {
                std::thread::sleep(ORDER_EVERY);
            }
        }
    });
    let token = config.api.token_file.clone();
    serve(config, |api, admin| {
        let token = token.map(|file| {
            format!(
                " -H \"Authorization: Bearer $(cat {})\"",
                quote(&file.to_string_lossy())
            )
        });
        let _ = print(&instructions(
            &curl(api, &token.unwrap_or_default()),
            &curl(admin, ""),
        ));
    })
}

/// A curl command up to the URL's path.
fn curl(listen: &Listen, options: &str) -> String {
    match listen {
        Listen::Tcp(address) => format!("curl -s{options} http://{address}"),
        Listen::Unix(path) => format!(
            "curl -s{options} --unix-socket {} http://localhost",
            quote(&path.to_string_lossy())
        ),
    }
}

fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

fn instructions(api: &str, admin: &str) -> String {
    format!(
        r#"
Pillion is running on an embedded broker, with two new orders a second. In another terminal:

Receive up to three records:
  batch=$({api}/v1/receive -d '{{"max_records": 3}}'); echo "$batch"

Ack them by the batch's receipt, and wait for the commit:
  {api}/v1/ack -d "{{\"receipts\": [\"$(echo "$batch" | cut -d'"' -f4)\"], \"wait_for_commit\": true}}"

See the commits move, and the metrics:
  {api}/v1/status
  {admin}/metrics | grep -E '^pillion_(records|partition_lag)'

Ctrl-C stops it.

"#
    )
}
