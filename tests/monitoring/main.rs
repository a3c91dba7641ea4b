//! The alert rules, the dashboard and the runbook, held against the real binary.

mod prometheus;

use std::collections::BTreeSet;

use regex_lite::Regex;
use rig::{Settings, Sidecar};
use serde_json::{Value, json};

const ALERTS: &str = include_str!("../../deploy/monitoring/alerts.yaml");
const ALERT_TESTS: &str = include_str!("../../deploy/monitoring/alerts.test.yaml");
const DASHBOARD: &str = include_str!("../../deploy/monitoring/dashboard.json");
const RUNBOOK: &str = include_str!("../../docs/runbook.md");

#[test]
fn rules_panels_and_the_runbook_name_only_exported_metrics() {
    let scrape = sidecar_at_work().metrics().text;
    let exported = captures(r"(?m)^(\w+)[{ ]", &scrape);

    for text in [ALERTS, DASHBOARD, RUNBOOK] {
        let named = captures(r"\b((?:pillion|process)_\w+)", text);
        assert!(!named.is_empty());
        let unknown: Vec<_> = named.difference(&exported).collect();
        assert!(unknown.is_empty(), "{unknown:?} not in:\n{scrape}");
    }
}

#[test]
fn every_alert_has_a_runbook_entry_and_a_unit_test() {
    let alerts = captures(r"- alert: (\w+)", ALERTS);

    assert!(!alerts.is_empty());
    assert_eq!(captures(r"(?m)^### (Pillion\w+)$", RUNBOOK), alerts);
    assert_eq!(captures(r"- alertname: (\w+)", ALERT_TESTS), alerts);
}

/// The demo, with one record on lease and nothing gone wrong: alerts need their series by then.
fn sidecar_at_work() -> Sidecar {
    let sidecar = Settings::default().args(&["demo"]).start();
    sidecar.ack_and_commit(sidecar.take(1));
    sidecar.next_batch(json!({"max_records": 1, "lease_ms": 600_000}));
    sidecar
}

fn dashboard_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    panels
        .filter_map(|panel| panel["targets"].as_array())
        .flatten()
        .map(|target| target["expr"].as_str().unwrap().to_owned())
        .collect()
}

fn captures(pattern: &str, text: &str) -> BTreeSet<String> {
    let pattern = Regex::new(pattern).unwrap();
    let found = pattern.captures_iter(text);
    found.map(|groups| groups[1].to_owned()).collect()
}
