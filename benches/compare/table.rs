//! The results as one Markdown table.

use crate::figures::Metric;
use crate::plan::Plan;
use crate::row::Row;
use crate::target::Verdict;
use crate::workload::{Contender, Trial};

const COLUMNS: [Metric; 6] = [
    Metric::RecordsPerSecond,
    Metric::CpuMicrosPerRecord,
    Metric::PeakMegabytes,
    Metric::MedianDelayMillis,
    Metric::P99DelayMillis,
    Metric::RecordsPerBatch,
];

pub fn render(plan: &Plan) -> String {
    let names = COLUMNS.map(Metric::name).join(" | ");
    let yardsticks = yardsticks(plan);
    let ratios: Vec<String> = yardsticks
        .iter()
        .map(|to| format!("Rate to {to}"))
        .collect();
    let numbers = COLUMNS.len() + ratios.len() + 1;
    let mut lines = vec![
        format!(
            "| Row | Contender | {names} | {} | Runs | Targets |",
            ratios.join(" | ")
        ),
        format!("| --- | --- |{} --- |", " ---: |".repeat(numbers)),
    ];
    let mut shown = Vec::new();
    for row in &plan.rows {
        for &contender in &row.contenders {
            let trial = Trial::new(contender, row.workload);
            // Many rows share one bare loop; the ratio stands for it after its first line.
            if contender != Contender::Bare || !shown.contains(&trial) {
                lines.push(line(plan, row, &trial, yardsticks));
                shown.push(trial);
            }
        }
    }
    let met = plan
        .rows
        .iter()
        .flat_map(|row| verdicts(plan, row))
        .filter(|verdict| verdict.met)
        .count();
    let judged = plan.rows.iter().flat_map(|row| verdicts(plan, row)).count();
    let unjudged = plan.rows.iter().map(|row| row.targets.len()).sum::<usize>() - judged;
    format!(
        "{}\n\nTargets: {met} met, {} missed, {unjudged} without the figures to judge.\n",
        lines.join("\n"),
        judged - met
    )
}

/// The contenders that every rate is compared with.
fn yardsticks(plan: &Plan) -> &'static [Contender] {
    let has_baseline = |row: &Row| row.contenders.contains(&Contender::Baseline);
    match plan.rows.iter().any(has_baseline) {
        true => &[Contender::Bare, Contender::Baseline],
        false => &[Contender::Bare],
    }
}

fn line(plan: &Plan, row: &Row, trial: &Trial, yardsticks: &[Contender]) -> String {
    let name = if trial.contender == row.contenders[0] {
        format!("`{}`", row.name)
    } else {
        String::new()
    };
    let figures = COLUMNS.map(|metric| {
        plan.median(trial, metric)
            .map(|value| metric.show(value))
            .unwrap_or_default()
    });
    let rate = |trial: &Trial| plan.median(trial, Metric::RecordsPerSecond);
    let ratio = |&to| match rate(trial).zip(rate(&Trial::new(to, row.workload))) {
        Some((own, other)) if row.contenders.contains(&to) => format!("{:.2}x", own / other),
        _ => String::new(),
    };
    let ratios = yardsticks.iter().map(ratio).collect::<Vec<_>>().join(" | ");
    let mut remarks: Vec<String> = match plan.failure(trial) {
        Some(_) => vec!["**failed**".to_owned()],
        None => verdicts(plan, row)
            .filter(|_| trial.contender == Contender::Pillion)
            .map(|Verdict { met, text }| {
                format!("{}: {text}", if met { "met" } else { "**missed**" })
            })
            .collect(),
    };
    // Too few rows have these to give them columns.
    let ack = |metric: Metric| Some(metric.show(plan.median(trial, metric)?));
    if let Some((median, p99)) = ack(Metric::MedianAckMillis).zip(ack(Metric::P99AckMillis)) {
        remarks.push(format!("acks took {median}, p99 {p99}"));
    }
    let (figures, runs, remarks) = (figures.join(" | "), plan.runs(trial), remarks.join("; "));
    format!(
        "| {name} | {} | {figures} | {ratios} | {runs} | {remarks} |",
        trial.contender
    )
}

fn verdicts(plan: &Plan, row: &Row) -> impl Iterator<Item = Verdict> {
    row.targets
        .iter()
        .filter_map(|target| target.judge(row.workload, plan))
}
