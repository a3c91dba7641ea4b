//! Runs that write one output for each record of a filled topic.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset, TopicPartitionList};
use rig::Topic;

use super::{Bench, COMMIT_PATIENCE, Stopwatch, TIMED_FROM, with_peak};
use crate::contender::output_topic;
use crate::figures::{Figures, Metric, quantile};
use crate::workload::Trial;

const OUTPUT_PARTITIONS: i32 = 12;

pub fn timed(bench: &mut Bench, trial: &Trial) -> Result<Figures> {
    let position = bench.group_behind(trial, trial.workload.backlog.unwrap_or(u64::MAX));
    let share = |share: f64| (position.backlog as f64 * share) as u64;
    let outputs = output_topic(&position.group);
    outputs.create(OUTPUT_PARTITIONS, &[]);
    let figures = bench.with_contender(trial, &position.group, |running, _| {
        running.wait_for_records(share(TIMED_FROM), None)?;
        running.app.take_delays();
        let stopwatch = Stopwatch::start(running)?;
        running.wait_for_records(share(trial.workload.timed_until), None)?;
        let mut figures = stopwatch.throughput(running)?;
        let nanos = running.app.take_delays();
        let acks = Vec::from_iter(nanos.iter().map(|&nanos| nanos as f64 / 1e6));
        // The bare loop has no acks.
        if !acks.is_empty() {
            figures.insert(Metric::MedianAckMillis, quantile(&acks, 0.5));
            figures.insert(Metric::P99AckMillis, quantile(&acks, 0.99));
        }
        position.verify(running, position.backlog)?;
        let written = count_committed(&outputs, position.backlog)?;
        ensure!(
            written == position.backlog,
            "{written} outputs were written for {} records",
            position.backlog
        );
        with_peak(running, figures)
    });
    outputs.delete();
    figures
}

/// Reads the topic, since its offsets also count markers and aborted records. The last markers
/// may still be on their way, so a count below `expected` is given time to grow.
fn count_committed(topic: &Topic, expected: u64) -> Result<u64> {
    let reader: BaseConsumer = (topic.kafka.config())
        .set("group.id", &topic.name)
        .set("isolation.level", "read_committed")
        .set("enable.auto.commit", "false")
        .set("enable.partition.eof", "true")
        .set("fetch.queue.backoff.ms", "5")
        .set("fetch.wait.max.ms", "10")
        .create()?;
    let mut all = TopicPartitionList::new();
    all.add_partition_range(&topic.name, 0, OUTPUT_PARTITIONS - 1);
    all.set_all_offsets(Offset::Beginning)?;
    reader.assign(&all)?;

    let (mut count, mut unfinished) = (0, HashSet::<_>::from_iter(0..OUTPUT_PARTITIONS));
    let mut heard_at = Instant::now();
    while count < expected || !unfinished.is_empty() {
        match reader.poll(Duration::from_millis(100)) {
            Some(Err(KafkaError::PartitionEOF(partition))) => drop(unfinished.remove(&partition)),
            Some(message) => {
                unfinished.insert(message.context("read the outputs")?.partition());
                (count, heard_at) = (count + 1, Instant::now());
            }
            None if heard_at.elapsed() > COMMIT_PATIENCE => break,
            None => {}
        }
    }
    Ok(count)
}
