//! What a scrape sees: the counted metrics, and a snapshot of the engine.

use std::sync::Arc;

use prometheus::Registry;
use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;

use super::{Metrics, Observed};
use crate::config::Config;
use crate::engine::{PartitionSnapshot, Snapshot, TopicCounts};
use crate::hub::Hub;

struct Scrape<F> {
    config: Arc<Config>,
    hub: Arc<Hub>,
    metrics: Arc<Metrics>,
    dropped_lines: F,
}

pub fn registry(
    config: Arc<Config>,
    hub: Arc<Hub>,
    metrics: Arc<Metrics>,
    dropped_lines: impl Fn() -> usize + Send + Sync + 'static,
) -> prometheus::Result<Registry> {
    let registry = Registry::new();
    registry.register(Box::new(Scrape {
        config,
        hub,
        metrics,
        dropped_lines,
    }))?;
    #[cfg(target_os = "linux")]
    registry.register(Box::new(
        prometheus::process_collector::ProcessCollector::for_self(),
    ))?;
    Ok(registry)
}

impl<F: Fn() -> usize + Send + Sync> Collector for Scrape<F> {
    fn desc(&self) -> Vec<&Desc> {
        let counted = self.metrics.collectors().into_iter();
        counted.flat_map(Collector::desc).collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let (observed, config) = (Observed::empty(), &self.config);
        let snapshot = self.hub.with(|engine, now| engine.snapshot(now));
        let named = config.routes.iter().flat_map(|route| {
            (route.topics.names().iter()).map(move |name| (route, &**name, TopicCounts::default()))
        });
        let seen =
            (snapshot.topics.iter()).map(|(name, id, it)| (&config.routes[id.0], &**name, *it));
        for (route, topic, counts) in named.chain(seen) {
            let labels = [&*route.name, topic];
            self.metrics
                .records_delivered_total
                .with_label_values(&labels);
            self.metrics.offset_resets_total.with_label_values(&[topic]);
            observed.add_topic(labels, counts);
        }
        observed.add_totals(&snapshot);
        for partition in &snapshot.partitions {
            observed.add_partition(&config.routes[partition.route.0].name, partition);
        }
        (observed.log_lines_dropped_total).inc_by((self.dropped_lines)() as u64);
        let (protocol, state) = (config.kafka.protocol.name(), self.hub.health().state.name());
        let member = [
            &*config.member.instance_id,
            &config.kafka.group,
            protocol,
            state,
        ];
        observed.member_info.with_label_values(&member).inc();
        (observed
            .build_info
            .with_label_values(&[env!("CARGO_PKG_VERSION")]))
        .inc();
        let collectors = [self.metrics.collectors(), observed.collectors()].concat();
        collectors
            .into_iter()
            .flat_map(Collector::collect)
            .collect()
    }
}

impl Observed {
    fn add_totals(&self, snapshot: &Snapshot) {
        self.dead_letters_withheld.set(snapshot.withheld as f64);
        self.buffer_bytes.set(snapshot.buffer_bytes as f64);
        (self.uncommitted_age_seconds).set(snapshot.uncommitted_age.as_secs_f64());
        self.outputs_waiting_bytes.set(snapshot.output_bytes as f64);
        self.outputs_waiting_seconds
            .set(snapshot.output_age.as_secs_f64());
        for (refusal, count) in snapshot.refused {
            (self
                .receipts_refused_total
                .with_label_values(&[refusal.name()]))
            .inc_by(count);
        }
    }

    fn add_partition(&self, route: &str, partition: &PartitionSnapshot) {
        self.partitions_owned.inc();
        self.partitions_paused.add(partition.paused.into());
        self.records_leased.add(partition.leased as f64);
        self.lanes_parked.add(partition.parked_lanes as f64);
        let labels = [
            route,
            &*partition.id.topic,
            &partition.id.number.to_string(),
        ];
        let age = partition.lanes.first().map(|lane| lane.age);
        for (gauge, value) in [
            (&self.partition_lag, partition.lag.map(|it| it as f64)),
            (
                &self.partition_backlog,
                partition.backlog.map(|it| it as f64),
            ),
            (&self.partition_held_up, Some(partition.held_up as f64)),
            (
                &self.partition_retention_used,
                Some(partition.retention_used),
            ),
            (
                &self.oldest_unsettled_age_seconds,
                Some(age.unwrap_or_default().as_secs_f64()),
            ),
        ] {
            value.inspect(|&value| gauge.with_label_values(&labels).set(value));
        }
        if let Some(limit) = &partition.limit {
            let labels = [labels[0], labels[1], labels[2], limit.name()];
            self.partition_limited.with_label_values(&labels).inc();
        }
    }

    fn add_topic(&self, [route, topic]: [&str; 2], counts: TopicCounts) {
        let retried = &self.records_retried_total;
        for (family, labels, count) in [
            (
                &self.records_reread_total,
                &[route, topic][..],
                counts.reread,
            ),
            (
                &self.records_filtered_total,
                &[route, topic],
                counts.filtered,
            ),
            (&self.records_acked_total, &[route, topic], counts.acked),
            (
                &self.records_dead_lettered_total,
                &[route, topic],
                counts.dead_lettered,
            ),
            (retried, &[route, topic, "nack"], counts.retried_nack),
            (retried, &[route, topic, "expired"], counts.retried_expired),
            (
                retried,
                &[route, topic, "unavailable"],
                counts.retried_unavailable,
            ),
        ] {
            family.with_label_values(labels).inc_by(count);
        }
    }
}
