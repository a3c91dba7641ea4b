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
    let mut lines = vec![
        format!("| Row | Contender | {names} | Rate to bare loop | Runs | Targets |"),
        format!("| --- | --- |{} --- |", " ---: |".repeat(COLUMNS.len() + 2)),
    ];
    let mut shown = Vec::new();
    for row in &plan.rows {
        for &contender in &row.contenders {
            let trial = Trial::new(contender, row.workload);
            // Many rows share one bare loop; the ratio stands for it after its first line.
            if contender != Contender::Bare || !shown.contains(&trial) {
                lines.push(line(plan, row, &trial));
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

fn line(plan: &Plan, row: &Row, trial: &Trial) -> String {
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
    let rate = |trial| plan.median(trial, Metric::RecordsPerSecond);
    let bare = Trial::new(Contender::Bare, row.workload);
    let to_bare = match rate(trial).zip(rate(&bare)) {
        Some((own, bare)) if row.contenders.contains(&Contender::Bare) => {
            format!("{:.2}x", own / bare)
        }
        _ => String::new(),
    };
    let remarks: Vec<String> = match plan.failure(trial) {
        Some(_) => vec!["**failed**".to_owned()],
        None => verdicts(plan, row)
            .filter(|_| trial.contender == Contender::Pillion)
            .map(|Verdict { met, text }| {
                format!("{}: {text}", if met { "met" } else { "**missed**" })
            })
            .collect(),
    };
    let (figures, runs, remarks) = (figures.join(" | "), plan.runs(trial), remarks.join("; "));
    format!(
        "| {name} | {} | {figures} | {to_bare} | {runs} | {remarks} |",
        trial.contender
    )
}

fn verdicts(plan: &Plan, row: &Row) -> impl Iterator<Item = Verdict> {
    row.targets
        .iter()
        .filter_map(|target| target.judge(row.workload, plan))
}
