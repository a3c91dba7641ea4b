//! The results as one SVG: rate, CPU and memory side by side, a group of bars per row.

use crate::figures::Metric;
use crate::plan::Plan;
use crate::row::Row;
use crate::workload::{Contender, Trial};

const PANELS: [(Metric, &str); 3] = [
    (Metric::RecordsPerSecond, "more is better"),
    (Metric::CpuMicrosPerRecord, "less is better"),
    (Metric::PeakMegabytes, "less is better"),
];
const MARGIN: usize = 16;
const LABEL_WIDTH: usize = 260;
const PANEL_WIDTH: usize = 230;
const BAR_WIDTH_MAX: f64 = 160.0;
const LINE_HEIGHT: usize = 16;

/// Shows the rows in which a peer ran or, if there are none, all of them.
pub fn render(plan: &Plan) -> String {
    let any_peer = plan.rows.iter().any(Row::has_peer);
    let mut elements = Vec::new();
    for (panel, (metric, direction)) in PANELS.iter().enumerate() {
        let title = format!(
            r#"<tspan font-weight="bold">{}</tspan> ({direction})"#,
            metric.name()
        );
        elements.push(text(left_of(panel), MARGIN, "start", &title));
    }
    let mut top = MARGIN + 2 * LINE_HEIGHT;
    for row in plan.rows.iter().filter(|row| row.has_peer() || !any_peer) {
        elements.push(text(MARGIN, top, "start", row.name));
        for (line, contender) in row.contenders.iter().enumerate() {
            elements.push(text(
                LABEL_WIDTH - 8,
                top + line * LINE_HEIGHT,
                "end",
                &contender.to_string(),
            ));
        }
        for (panel, &(metric, _)) in PANELS.iter().enumerate() {
            elements.extend(bars(plan, row, metric, left_of(panel), top));
        }
        top += (row.contenders.len() + 1) * LINE_HEIGHT;
    }
    elements.push(text(
        MARGIN,
        top,
        "start",
        "Medians. Each group of bars has its own scale, from zero.",
    ));
    let (width, height) = (left_of(PANELS.len()), top + LINE_HEIGHT + MARGIN);
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" font-family="sans-serif" font-size="11" fill="#24292f">
<title>Records a second, CPU per record and peak memory</title>
<rect width="{width}" height="{height}" fill="#fff"/>
{}
</svg>
"##,
        elements.join("\n")
    )
}

fn bars(plan: &Plan, row: &Row, metric: Metric, left: usize, top: usize) -> Vec<String> {
    let value = |contender| plan.median(&Trial::new(contender, row.workload), metric);
    let longest = row
        .contenders
        .iter()
        .filter_map(|&contender| value(contender))
        .fold(0.0, f64::max);
    let bars = row
        .contenders
        .iter()
        .enumerate()
        .filter_map(|(line, &contender)| {
            let (value, top) = (value(contender)?, top + line * LINE_HEIGHT);
            let (width, colour) = (
                (value / longest * BAR_WIDTH_MAX).ceil() as usize,
                colour(contender),
            );
            let label = text(left + width + 4, top, "start", &metric.show(value));
            Some(format!(
                r#"<rect x="{left}" y="{top}" width="{width}" height="13" fill="{colour}"/>{label}"#
            ))
        });
    bars.collect()
}

fn left_of(panel: usize) -> usize {
    LABEL_WIDTH + panel * PANEL_WIDTH
}

fn text(x: usize, top: usize, anchor: &str, markup: &str) -> String {
    format!(
        r#"<text x="{x}" y="{}" text-anchor="{anchor}">{markup}</text>"#,
        top + 10
    )
}

fn colour(contender: Contender) -> &'static str {
    match contender {
        Contender::Pillion => "#0072b2",
        Contender::Baseline => "#56b4e9",
        Contender::Strimzi => "#e69f00",
        Contender::Dapr => "#cc79a7",
        Contender::Bare => "#b1b8c0",
    }
}
