//! `pillion status`: which partition is stuck, on which record, and why.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::io::IsTerminal;
use std::time::Duration;

use super::control::Client;
use super::{print, printable};
use crate::api::Status;
use crate::config::DEFAULT_ROUTE;

const HEADINGS: [&str; 13] = [
    "ROUTE",
    "TOPIC",
    "PARTITION",
    "COMMITTED",
    "END",
    "LAG",
    "BACKLOG",
    "LEASED",
    "OLDEST",
    "AGE",
    "ATTEMPTS",
    "LIMITED BY",
    "LAST FAILURE",
];
const LANE_HEADINGS: [&str; 8] = [
    "TOPIC",
    "PARTITION",
    "KEY",
    "OFFSET",
    "RECORDS",
    "AGE",
    "FAILURES",
    "WAITS FOR",
];
const LANES_SHOWN: usize = 10;
/// A lane that has had no trouble is shown once it is this old.
const LANE_AGE_MS: u64 = 5_000;
const KEY_CHARACTERS: usize = 48;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

pub fn run(client: &Client, watch: bool) -> anyhow::Result<()> {
    if !watch {
        return Ok(print(&render(&client.get("/v1/status")?))?);
    }
    let between = if std::io::stdout().is_terminal() {
        CLEAR_SCREEN
    } else {
        "\n"
    };
    loop {
        // A watcher wants to see the sidecar come back.
        let shown = client
            .get("/v1/status")
            .map_or_else(|error| format!("{error:#}\n"), |status| render(&status));
        print(&format!("{between}{shown}"))?;
        std::thread::sleep(Duration::from_secs(1));
    }
}

fn render(status: &Status) -> String {
    let mut text = printable(&format!(
        "{} in group {}: {}",
        status.instance_id, status.group, status.state
    )) + "\n";
    for (label, note) in [
        ("because", &status.reason),
        ("commits fail", &status.commit_error),
    ] {
        if let Some(note) = note {
            let _ = writeln!(text, "{label}: {}", printable(note));
        }
    }
    if status.partitions.is_empty() {
        return text + "It owns no partition.\n";
    }

    let mut rows = vec![HEADINGS.map(str::to_owned)];
    // Two partitions with one code may need different remedies.
    let mut legend = BTreeSet::new();
    for partition in &status.partitions {
        let oldest = partition.oldest.as_ref();
        legend.extend(
            partition
                .limited_by
                .as_ref()
                .map(|limit| (&limit.code, &limit.message)),
        );
        rows.push([
            cell(Some(&partition.route)),
            cell(Some(&partition.topic)),
            cell(Some(partition.partition)),
            cell(partition.committed),
            cell(partition.end),
            cell(partition.lag),
            cell(partition.backlog),
            cell(Some(partition.leased)),
            cell(oldest.map(|oldest| oldest.offset)),
            cell(oldest.map(|oldest| seconds(oldest.age_ms))),
            cell(oldest.map(|oldest| oldest.attempts)),
            cell(partition.limited_by.as_ref().map(|limit| &limit.code)),
            cell(oldest.and_then(|oldest| oldest.reason.as_ref())),
        ]);
    }
    let has_routes = status.partitions.iter().any(|it| it.route != DEFAULT_ROUTE);
    text += &table(&rows, usize::from(!has_routes));
    text += &render_lanes(status);
    for (code, message) in legend {
        let _ = write!(text, "\n{}", printable(&format!("{code}: {message}")));
    }
    text.trim_end().to_owned() + "\n"
}

/// The lanes that have waited longest, over all partitions.
fn render_lanes(status: &Status) -> String {
    let all = (status.partitions.iter()).flat_map(|it| it.lanes.iter().map(move |lane| (it, lane)));
    let mut lanes: Vec<_> = all
        .filter(|(_, lane)| {
            lane.age_ms >= LANE_AGE_MS || lane.failures > 0 || lane.retry_in_ms.is_some()
        })
        .collect();
    if lanes.is_empty() {
        return String::new();
    }
    lanes.sort_by_key(|(_, lane)| std::cmp::Reverse(lane.age_ms));
    let rows = lanes.iter().take(LANES_SHOWN).map(|(partition, lane)| {
        let delay = lane
            .retry_in_ms
            .map(|ms| format!(" in {}", seconds(ms.next_multiple_of(1000))));
        [
            cell(Some(&partition.topic)),
            cell(Some(partition.partition)),
            cell(
                lane.key
                    .as_ref()
                    .map(|key| String::from_iter(key.chars().take(KEY_CHARACTERS))),
            ),
            cell(Some(lane.offset)),
            cell(Some(lane.records)),
            cell(Some(seconds(lane.age_ms))),
            cell(Some(lane.failures)),
            cell(Some(lane.waits_for.clone() + &delay.unwrap_or_default())),
        ]
    });
    let headings = [LANE_HEADINGS.map(str::to_owned)];
    table(&Vec::from_iter(headings.into_iter().chain(rows)), 0)
}

fn table<const N: usize>(rows: &[[String; N]], first_column: usize) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let mut text = String::from("\n");
    for row in rows {
        let cells = row.iter().zip(widths).skip(first_column);
        let line: String = cells
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect();
        let _ = writeln!(text, "{}", line.trim_end());
    }
    text
}

fn seconds(ms: u64) -> humantime::FormattedDuration {
    humantime::format_duration(Duration::from_secs(ms / 1000))
}

fn cell(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".into(), |value| printable(&value.to_string()))
}
