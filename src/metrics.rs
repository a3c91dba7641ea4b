//! Every metric's definition. The engine's series come from a snapshot at scrape time, which keeps
//! them off the hot path and lets a partition's series go with its ownership.

use std::fmt::Write;

use prometheus::core::Collector;
use prometheus::{
    GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry, TextEncoder,
};

use crate::engine::{ObstacleKind, PartitionSnapshot, Snapshot};
use crate::group::Loss;
use crate::record::PartitionId;

/// For a metric with no labels.
pub const UNLABELLED: &[&str] = &[];

const LATENCY_BUCKETS: &[f64] = &[0.0005, 0.002, 0.01, 0.05, 0.25, 1.0, 5.0, 20.0, 60.0];

/// Declares the metrics once, as fields, registrations and rows of the reference.
macro_rules! metrics {
    ($($field:ident: $kind:ident [$($label:literal),*] $help:literal,)*) => {
        pub struct Metrics {
            registry: Registry,
            $(pub $field: $kind,)*
        }

        impl Metrics {
            fn register() -> Self {
                let registry = Registry::new();
                Self {
                    $($field: register(&registry, stringify!($field), $help, &[$($label),*]),)*
                    registry,
                }
            }

            /// The table in `docs/metrics.md`.
            pub fn reference() -> String {
                let mut table = String::from("| Metric | Type | Labels | Meaning |\n| --- | --- | --- | --- |\n");
                $(
                    let labels: &[&str] = &[$(concat!("`", $label, "`")),*];
                    let (name, kind) = (stringify!($field), <$kind as Family>::KIND);
                    let _ = writeln!(table, "| `pillion_{name}` | {kind} | {} | {} |", labels.join(", "), $help);
                )*
                table
            }
        }
    };
}

metrics! {
    rebalances_total: IntCounterVec ["kind"] "Group events that moved at least one of this member's partitions: assign, revoke or lost.",
    rebalance_duration_seconds: HistogramVec [] "From a group event to this member's answer, the wait for open leases included.",
    partitions_owned: GaugeVec [] "Partitions that this member owns.",
    partitions_paused: GaugeVec [] "Owned partitions that an operator has paused.",
    partitions_assigned_total: IntCounterVec [] "Partitions assigned to this member.",
    partitions_revoked_total: IntCounterVec [] "Partitions given up in good order.",
    partitions_lost_total: IntCounterVec ["reason"] "Partitions taken away with no chance to commit: evicted, fenced or fatal.",
    member_fenced_total: IntCounterVec [] "Times that another process held this member's instance id.",
    brokers_connected: GaugeVec [] "Brokers to which the member has a connection.",
    commits_total: IntCounterVec [] "Commits that the broker stored, renewals included.",
    commit_failures_total: IntCounterVec ["reason"] "Commits that failed, by the broker's error, or abandoned if the client closed first.",
    commit_duration_seconds: HistogramVec [] "From sending a commit to its result.",
    uncommitted_age_seconds: GaugeVec [] "How long the oldest settled record has waited for a commit.",
    snapshots_total: IntCounterVec ["outcome"] "Snapshots for commit.overflow_topic: written, failed to be written, or lost, which repeats records.",
    offset_resets_total: IntCounterVec ["topic"] "Times that reading resumed elsewhere: after retention, a truncation or a recreated topic.",
    fetch_errors_total: IntCounterVec ["reason"] "Tries to fetch that failed: damaged, unreadable, batch_too_large, fetch_failing, or timed_out for a connection that fell silent.",
    records_delivered_total: IntCounterVec ["topic"] "Deliveries to the app, repeats included.",
    records_acked_total: IntCounterVec ["topic"] "Records that the app acked.",
    records_retried_total: IntCounterVec ["topic", "cause"] "Records that went back: nack, expired or unavailable.",
    records_dead_lettered_total: IntCounterVec ["topic"] "Records confirmed written to the dead-letter topic.",
    records_produced_total: IntCounterVec [] "Records that the app produced and the broker confirmed.",
    records_reread_total: IntCounterVec ["topic"] "Records fetched again for parked lanes, those of other lanes in between included.",
    lanes_parked: GaugeVec [] "Lanes with records whose bytes have been dropped, to be fetched again.",
    records_leased: GaugeVec [] "Records on lease now.",
    receipts_refused_total: IntCounterVec ["reason"] "Answers refused: stale, expired or out_of_order.",
    dead_letter_failures_total: IntCounterVec [] "Failed writes to the dead-letter topic.",
    dead_letters_withheld: GaugeVec [] "Exhausted records that keep retrying because the dead-letter budget is empty.",
    schema_registry_failures_total: IntCounterVec [] "Tries to fetch a schema that the registry did not answer.",
    buffer_bytes: GaugeVec [] "What unsettled records take of delivery.buffer.",
    partition_lag: GaugeVec ["topic", "partition"] "Offsets from the group's commit to the end of the log.",
    partition_backlog: GaugeVec ["topic", "partition"] "Records that are not settled. Each offset that has not been read counts as one.",
    partition_held_up: GaugeVec ["topic", "partition"] "The part of the backlog whose lane's first record has gone back, or waits for its schema or its dead letter. More workers would not move it.",
    partition_retention_used: GaugeVec ["topic", "partition"] "How far the oldest unsettled record is on its way to being deleted, from 0 to 1.",
    partition_limited: GaugeVec ["topic", "partition", "code"] "1 while something holds the partition back, with the code that status gives.",
    oldest_unsettled_age_seconds: GaugeVec ["topic", "partition"] "Time since the record that holds the commit point was read; 0 if there is none.",
    http_requests_total: IntCounterVec ["route", "status"] "Requests to the app API.",
    http_request_duration_seconds: HistogramVec ["route"] "Time to answer them, a receive's wait included.",
    member_info: GaugeVec ["instance_id", "group", "protocol", "state"] "Always 1.",
    build_info: GaugeVec ["version"] "Always 1.",
}

impl Metrics {
    /// What alerts use exists at 0 from the start: `increase()` misses a series' first step.
    pub fn new(topics: &[String]) -> Self {
        let metrics = Self::register();
        #[cfg(target_os = "linux")]
        {
            let process = prometheus::process_collector::ProcessCollector::for_self();
            metrics
                .registry
                .register(Box::new(process))
                .expect("registered once");
        }
        let commit_errors = [
            "coordinator_not_available",
            "group_authorization_failed",
            "illegal_generation",
            "offset_metadata_too_large",
            "rebalance_in_progress",
            "request_timed_out",
            "stale_member_epoch",
            "topic_authorization_failed",
            "unknown_member_id",
        ];
        for (family, values) in [
            (&metrics.rebalances_total, &["assign", "revoke", "lost"][..]),
            (&metrics.partitions_lost_total, &Loss::ALL.map(Loss::name)),
            (&metrics.fetch_errors_total, &ObstacleKind::FAULTS),
            (&metrics.fetch_errors_total, &["timed_out"]),
            (&metrics.commit_failures_total, &commit_errors),
            (&metrics.snapshots_total, &["written", "failed", "lost"]),
        ] {
            values
                .iter()
                .for_each(|value| _ = family.with_label_values(&[value]));
        }
        topics
            .iter()
            .for_each(|topic| metrics.set_topic(topic, &Default::default()));
        metrics
            .build_info
            .with_label_values(&[env!("CARGO_PKG_VERSION")])
            .set(1.0);
        metrics
    }

    pub fn count_reset(&self, id: &PartitionId) {
        self.offset_resets_total
            .with_label_values(&[&*id.topic])
            .inc();
    }

    pub fn count_fetch_error(&self, reason: &str) {
        self.fetch_errors_total.with_label_values(&[reason]).inc();
    }

    pub fn count_snapshot(&self, outcome: &str) {
        self.snapshots_total.with_label_values(&[outcome]).inc();
    }

    /// The text format. `member` has the values of `member_info`'s labels.
    pub fn render(&self, snapshot: &Snapshot, member: [&str; 4]) -> String {
        let partitions = &snapshot.partitions;
        for (gauge, value) in [
            (&self.partitions_owned, partitions.len()),
            (
                &self.partitions_paused,
                partitions.iter().filter(|p| p.paused).count(),
            ),
            (
                &self.records_leased,
                partitions.iter().map(|p| p.leased).sum(),
            ),
            (
                &self.lanes_parked,
                partitions.iter().map(|p| p.parked_lanes).sum(),
            ),
            (&self.dead_letters_withheld, snapshot.withheld),
            (&self.buffer_bytes, snapshot.buffer_bytes),
        ] {
            gauge.with_label_values(UNLABELLED).set(value as f64);
        }
        let uncommitted_age = snapshot.uncommitted_age.as_secs_f64();
        self.uncommitted_age_seconds
            .with_label_values(UNLABELLED)
            .set(uncommitted_age);

        self.member_info.reset();
        self.member_info.with_label_values(&member).set(1.0);
        self.set_partitions(partitions);
        snapshot
            .topics
            .iter()
            .for_each(|(topic, counts)| self.set_topic(topic, counts));
        for (refusal, count) in snapshot.refused {
            raise(&self.receipts_refused_total, &[refusal.name()], count);
        }
        TextEncoder::new()
            .encode_to_string(&self.registry.gather())
            .expect("gathered families are valid")
    }

    fn set_partitions(&self, partitions: &[PartitionSnapshot]) {
        type Value = fn(&PartitionSnapshot) -> Option<f64>;
        let gauges: [(&GaugeVec, Value); 5] = [
            (&self.partition_lag, |p| p.lag.map(|lag| lag as f64)),
            (&self.partition_backlog, |p| p.backlog.map(|it| it as f64)),
            (&self.partition_held_up, |p| Some(p.held_up as f64)),
            (&self.partition_retention_used, |p| Some(p.retention_used)),
            (&self.oldest_unsettled_age_seconds, |p| {
                Some(p.lanes.first().map_or(0.0, |lane| lane.age.as_secs_f64()))
            }),
        ];
        gauges.iter().for_each(|(gauge, _)| gauge.reset());
        self.partition_limited.reset();
        for partition in partitions {
            let labels = [&*partition.id.topic, &partition.id.number.to_string()];
            for (gauge, value) in gauges {
                value(partition).inspect(|&value| gauge.with_label_values(&labels).set(value));
            }
            if let Some(limit) = &partition.limit {
                let labels = [labels[0], labels[1], limit.name()];
                self.partition_limited.with_label_values(&labels).set(1.0);
            }
        }
    }

    fn set_topic(&self, topic: &str, counts: &crate::engine::TopicCounts) {
        raise(&self.records_delivered_total, &[topic], 0);
        raise(&self.offset_resets_total, &[topic], 0);
        raise(&self.records_reread_total, &[topic], counts.reread);
        raise(&self.records_acked_total, &[topic], counts.acked);
        raise(
            &self.records_dead_lettered_total,
            &[topic],
            counts.dead_lettered,
        );
        raise(
            &self.records_retried_total,
            &[topic, "nack"],
            counts.retried_nack,
        );
        raise(
            &self.records_retried_total,
            &[topic, "expired"],
            counts.retried_expired,
        );
        raise(
            &self.records_retried_total,
            &[topic, "unavailable"],
            counts.retried_unavailable,
        );
    }
}

/// Brings a counter up to a total that is kept elsewhere.
fn raise(family: &IntCounterVec, labels: &[&str], total: u64) {
    let counter = family.with_label_values(labels);
    counter.inc_by(total.saturating_sub(counter.get()));
}

trait Family: Collector + Clone + 'static {
    const KIND: &str;
    fn create(options: Opts, labels: &[&str]) -> prometheus::Result<Self>;
    fn show_at_zero(&self);
}

macro_rules! family {
    ($family:ident, $kind:literal, $options:expr) => {
        impl Family for $family {
            const KIND: &str = $kind;
            fn create(options: Opts, labels: &[&str]) -> prometheus::Result<Self> {
                Self::new($options(options), labels)
            }
            fn show_at_zero(&self) {
                self.with_label_values(UNLABELLED);
            }
        }
    };
}

family!(IntCounterVec, "counter", Opts::from);
family!(GaugeVec, "gauge", Opts::from);
family!(HistogramVec, "histogram", |o| HistogramOpts::from(o)
    .buckets(LATENCY_BUCKETS.into()));

fn register<F: Family>(registry: &Registry, name: &str, help: &str, labels: &[&str]) -> F {
    let family =
        F::create(Opts::new(name, help).namespace("pillion"), labels).expect("a valid name");
    registry
        .register(Box::new(family.clone()))
        .expect("registered once");
    if labels.is_empty() {
        family.show_at_zero();
    }
    family
}
