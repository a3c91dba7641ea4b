//! `pillion status`: which partition is stuck, on which record, and why.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::io::IsTerminal;
use std::time::Duration;

use super::control::Client;
use super::{print, printable};
use crate::api::Status;

const HEADINGS: [&str; 11] = [
    "TOPIC",
    "PARTITION",
    "COMMITTED",
    "END",
    "LAG",
    "LEASED",
    "OLDEST",
    "AGE",
    "ATTEMPTS",
    "LIMITED BY",
    "LAST FAILURE",
];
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
            cell(Some(&partition.topic)),
            cell(Some(partition.partition)),
            cell(partition.committed),
            cell(partition.end),
            cell(partition.lag),
            cell(Some(partition.leased)),
            cell(oldest.map(|oldest| oldest.offset)),
            cell(oldest.map(|oldest| {
                humantime::format_duration(Duration::from_secs(oldest.age_ms / 1000))
            })),
            cell(oldest.map(|oldest| oldest.attempts)),
            cell(partition.limited_by.as_ref().map(|limit| &limit.code)),
            cell(oldest.and_then(|oldest| oldest.reason.as_ref())),
        ]);
    }
    let widths: [usize; HEADINGS.len()] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    text.push('\n');
    for row in rows {
        let line: String = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect();
        let _ = writeln!(text, "{}", line.trim_end());
    }
    for (code, message) in legend {
        let _ = write!(text, "\n{}", printable(&format!("{code}: {message}")));
    }
    text.trim_end().to_owned() + "\n"
}

fn cell(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".into(), |value| printable(&value.to_string()))
}
