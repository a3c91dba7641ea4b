//! Every metric's definition. The engine's series come from a snapshot at scrape time, which keeps
//! them off the hot path and lets a partition's series go with its ownership.

mod scrape;

use prometheus::core::Collector;
use prometheus::{
    Gauge, GaugeVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts,
};

pub use self::scrape::registry;
use crate::engine::ObstacleKind;
use crate::group::Loss;
use crate::record::{PartitionId, Undecoded};

const LATENCY_BUCKETS: &[f64] = &[0.0005, 0.002, 0.01, 0.05, 0.25, 1.0, 5.0, 20.0, 60.0];
const COMMIT_ERRORS: &[&str] = &[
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

/// Declares a set of metrics once, as fields, collectors and rows of the reference.
macro_rules! metrics {
    (@new $name:ident Histogram $help:literal) => { Histogram::with_opts(latencies(metrics!(@options $name $help))) };
    (@new $name:ident HistogramVec $help:literal $labels:tt) => { HistogramVec::new(latencies(metrics!(@options $name $help)), &$labels) };
    (@new $name:ident $kind:ident $help:literal) => { $kind::with_opts(metrics!(@options $name $help)) };
    (@new $name:ident $kind:ident $help:literal $labels:tt) => { $kind::new(metrics!(@options $name $help), &$labels) };
    (@options $name:ident $help:literal) => { Opts::new(concat!("pillion_", stringify!($name)), $help) };
    ($(#[$about:meta])* $set:ident { $($name:ident: $kind:ident $([$($label:literal),*])? $help:literal,)* }) => {
        $(#[$about])*
        pub struct $set { $(pub $name: $kind,)* }

        impl $set {
            fn empty() -> Self {
                Self { $($name: metrics!(@new $name $kind $help $([$($label),*])?).expect("a valid name"),)* }
            }

            fn collectors(&self) -> Vec<&dyn Collector> {
                vec![$(&self.$name),*]
            }
        }
    };
}

metrics! {
    /// Counted as things happen.
    Metrics {
        rebalances_total: IntCounterVec ["kind"] "Group events that moved at least one of this member's partitions: assign, revoke or lost.",
        rebalance_duration_seconds: Histogram "From a group event to this member's answer, the wait for open leases included.",
        partitions_assigned_total: IntCounter "Partitions assigned to this member.",
        partitions_revoked_total: IntCounter "Partitions given up in good order.",
        partitions_lost_total: IntCounterVec ["reason"] "Partitions taken away with no chance to commit: evicted, fenced, fatal, or transaction if one could not be committed.",
        member_fenced_total: IntCounter "Times that another process held this member's instance id.",
        brokers_connected: Gauge "Brokers to which the member has a connection.",
        commits_total: IntCounter "Commits that the broker stored, renewals included.",
        commit_failures_total: IntCounterVec ["reason"] "Commits that failed, by the broker's error, or abandoned if the client closed first.",
        commit_duration_seconds: Histogram "From sending a commit to its result.",
        transactions_total: IntCounterVec ["outcome"] "Transactions: committed, aborted, or unknown if the coordinator did not say.",
        snapshots_total: IntCounterVec ["outcome"] "Snapshots for commit.overflow_topic: written, failed to be written, or lost, which repeats records.",
        offset_resets_total: IntCounterVec ["topic"] "Times that reading resumed elsewhere: after retention, a truncation or a recreated topic.",
        fetch_errors_total: IntCounterVec ["reason"] "Tries to fetch that failed: damaged, unreadable, batch_too_large, fetch_failing, or timed_out for a connection that fell silent.",
        records_delivered_total: IntCounterVec ["route", "topic"] "Deliveries to the app, repeats included.",
        filter_errors_total: IntCounterVec ["route"] "Times that delivery.filter could not be evaluated, so that the record was delivered.",
        push_concurrency: GaugeVec ["route"] "The most pushes that may be unanswered now.",
        records_produced_total: IntCounter "Records that the app produced and the broker confirmed.",
        dead_letter_failures_total: IntCounter "Failed writes to the dead-letter topic.",
        schema_registry_failures_total: IntCounter "Tries to fetch a schema that the registry did not answer.",
        http_requests_total: IntCounterVec ["route", "status"] "Requests to the app API.",
        http_request_duration_seconds: HistogramVec ["route"] "Time to answer them, a receive's wait included.",
        records_undecoded_total: IntCounterVec ["reason"] "Keys and values delivered as base64 because they do not fit their format: not_text, not_json, unframed, no_schema, mismatch or ambiguous.",
    }
}

metrics! {
    /// Made anew for each scrape.
    Observed {
        partitions_owned: Gauge "Partitions that this member owns.",
        partitions_paused: Gauge "Owned partitions that an operator has paused.",
        uncommitted_age_seconds: Gauge "How long the oldest settled record has waited for a commit.",
        outputs_waiting_bytes: Gauge "What the outputs of acks take while they wait for the broker. Past 16 MiB an ack with more is refused.",
        outputs_waiting_seconds: Gauge "How long the oldest ack with outputs has waited for the broker.",
        records_acked_total: IntCounterVec ["route", "topic"] "Records that the app acked.",
        records_filtered_total: IntCounterVec ["route", "topic"] "Records that delivery.filter passed over.",
        records_retried_total: IntCounterVec ["route", "topic", "cause"] "Records that went back: nack, expired or unavailable.",
        records_dead_lettered_total: IntCounterVec ["route", "topic"] "Records confirmed written to the dead-letter topic.",
        records_reread_total: IntCounterVec ["route", "topic"] "Records fetched again for parked lanes, those of other lanes in between included.",
        lanes_parked: Gauge "Lanes with records whose bytes have been dropped, to be fetched again.",
        records_leased: Gauge "Records on lease now.",
        receipts_refused_total: IntCounterVec ["reason"] "Answers refused: stale, expired or out_of_order.",
        dead_letters_withheld: Gauge "Exhausted records that keep retrying because the dead-letter budget is empty.",
        buffer_bytes: Gauge "What unsettled records take of delivery.buffer.",
        partition_lag: GaugeVec ["route", "topic", "partition"] "Offsets from the group's commit to the end of the log.",
        partition_backlog: GaugeVec ["route", "topic", "partition"] "Records that are not settled. Each offset that has not been read counts as one.",
        partition_held_up: GaugeVec ["route", "topic", "partition"] "The part of the backlog whose lane's first record has gone back, or waits for its schema, its dead letter or delivery.delay. More workers would not move it.",
        partition_retention_used: GaugeVec ["route", "topic", "partition"] "How far the oldest unsettled record is on its way to being deleted, from 0 to 1.",
        partition_limited: GaugeVec ["route", "topic", "partition", "code"] "1 while something holds the partition back, with the code that status gives.",
        oldest_unsettled_age_seconds: GaugeVec ["route", "topic", "partition"] "Time since the record that holds the commit point was read; 0 if there is none.",
        member_info: GaugeVec ["instance_id", "group", "protocol", "state"] "Always 1.",
        build_info: GaugeVec ["version"] "Always 1.",
        log_lines_dropped_total: IntCounter "Log lines dropped because standard error was not being read.",
    }
}

fn latencies(options: Opts) -> HistogramOpts {
    HistogramOpts::from(options).buckets(LATENCY_BUCKETS.into())
}

impl Metrics {
    /// What alerts use exists at 0 from the start: `increase()` misses a series' first step.
    pub fn at_zero() -> Self {
        let metrics = Self::empty();
        for (family, values) in [
            (&metrics.rebalances_total, &["assign", "revoke", "lost"][..]),
            (&metrics.partitions_lost_total, &Loss::ALL.map(Loss::name)),
            (&metrics.fetch_errors_total, &ObstacleKind::FAULTS),
            (&metrics.fetch_errors_total, &["timed_out"]),
            (&metrics.commit_failures_total, COMMIT_ERRORS),
            (
                &metrics.transactions_total,
                &["committed", "aborted", "unknown"],
            ),
            (&metrics.snapshots_total, &["written", "failed", "lost"]),
            (
                &metrics.records_undecoded_total,
                &Undecoded::ALL.map(Undecoded::name),
            ),
        ] {
            (values.iter()).for_each(|value| _ = family.with_label_values(&[value]));
        }
        metrics
    }

    pub fn count_reset(&self, id: &PartitionId) {
        (self.offset_resets_total.with_label_values(&[&*id.topic])).inc();
    }

    pub fn count_fetch_error(&self, reason: &str) {
        self.fetch_errors_total.with_label_values(&[reason]).inc();
    }

    pub fn count_transaction(&self, outcome: &str) {
        self.transactions_total.with_label_values(&[outcome]).inc();
    }

    pub fn count_snapshot(&self, outcome: &str) {
        self.snapshots_total.with_label_values(&[outcome]).inc();
    }

    /// The table in `docs/metrics.md`.
    pub fn reference() -> String {
        let (counted, observed) = (Self::empty(), Observed::empty());
        let collectors = [counted.collectors(), observed.collectors()].concat();
        let mut rows = Vec::from_iter(collectors.into_iter().map(|collector| {
            let about = collector.desc()[0];
            let kind = format!("{:?}", collector.collect()[0].get_field_type()).to_lowercase();
            let labels = Vec::from_iter(about.variable_labels.iter().map(|it| format!("`{it}`")));
            let (name, labels, help) = (&about.fq_name, labels.join(", "), &about.help);
            format!("| `{name}` | {kind} | {labels} | {help} |\n")
        }));
        rows.sort();
        "| Metric | Type | Labels | Meaning |\n| --- | --- | --- | --- |\n".to_owned()
            + &rows.concat()
    }
}
