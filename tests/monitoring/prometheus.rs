//! Tests that need `prometheus` and `promtool` on PATH, which `.ci/install-tools` provides:
//!
//! ```sh
//! PATH=$(.ci/install-tools) cargo test --test monitoring -- --include-ignored
//! ```

use std::fs::File;
use std::process::Command;

use rig::{Output, Port, Process, Scratch, Sidecar, wait_for, wait_for_eq};
use serde_json::{Value, json};

use crate::{ALERTS, captures, dashboard_queries, sidecar_at_work};

#[test]
#[ignore = "needs promtool"]
fn promtool_finds_nothing_wrong_with_the_metrics() {
    let scratch = Scratch::create();
    let scrape = scratch.write("metrics", sidecar_at_work().metrics().text);

    let mut promtool = Command::new("promtool");
    promtool.args(["check", "metrics"]);
    Output::of(promtool.stdin(File::open(scrape).unwrap())).ok();
}

#[test]
#[ignore = "needs prometheus"]
fn a_healthy_sidecar_fills_every_panel_and_raises_no_alert() {
    let sidecar = sidecar_at_work();
    let prometheus = Prometheus::scraping(&sidecar);
    let queries = dashboard_queries();
    assert!(!queries.is_empty());

    wait_for_eq("the queries without data", [""; 0], || {
        // Rates and quantiles need something to happen between two scrapes.
        sidecar.ack_and_commit(sidecar.take(1));
        let empty = queries.iter().filter(|query| !prometheus.has_data(query));
        empty.cloned().collect::<Vec<_>>()
    });

    let rules = wait_for("every rule is evaluated", || {
        let groups = prometheus.call("rules", None)?;
        let rules = groups["groups"][0]["rules"].as_array()?.clone();
        let evaluated = rules.iter().all(|rule| rule["health"] != "unknown");
        evaluated.then_some(rules)
    });
    assert_eq!(rules.len(), captures(r"- alert: (\w+)", ALERTS).len());
    for rule in rules {
        assert!(
            rule["health"] == "ok" && rule["state"] != "firing",
            "{rule}"
        );
    }
}

struct Prometheus {
    _process: Process,
    port: Port,
    _scratch: Scratch,
}

impl Prometheus {
    /// Labels the target as the chart's PodMonitor would.
    fn scraping(sidecar: &Sidecar) -> Self {
        let (scratch, port) = (Scratch::create(), Port::claim());
        let labels = json!({"namespace": "shop", "pod": "billing-0"});
        let target = json!({"targets": [sidecar.admin_address], "labels": labels});
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [scratch.write("alerts.yaml", ALERTS)],
            "scrape_configs": [{"job_name": "shop/billing", "static_configs": [target]}],
        });
        scratch.write("prometheus.yml", config.to_string());
        let mut command = Command::new("prometheus");
        command
            .current_dir(scratch.path())
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
            .arg(format!("--web.listen-address={}", port.address()));
        Self {
            _process: Process::spawn(&mut command, &scratch.path().join("log")),
            port,
            _scratch: scratch,
        }
    }

    /// Fills in the variables as Grafana would. NaN is no data.
    fn has_data(&self, panel_query: &str) -> bool {
        let query = panel_query
            .replace("$job", "shop/billing")
            .replace("$__rate_interval", "1m")
            .replace("$__range", "1h");
        let data = self.call("query", Some(&query)).unwrap_or_default();
        let mut series = data["result"].as_array().into_iter().flatten();
        series.any(|series| series["value"][1] != "NaN")
    }

    /// The `data` of a reply; nothing while Prometheus is starting.
    fn call(&self, path: &str, query: Option<&str>) -> Option<Value> {
        let url = format!("http://{}/api/v1/{path}", self.port.address());
        let url = reqwest::Url::parse_with_params(&url, query.map(|query| ("query", query)));
        let client = reqwest::blocking::Client::builder().no_proxy().build();
        let reply = client.unwrap().get(url.unwrap()).send().ok()?;
        Some(reply.json::<Value>().ok()?["data"].take())
    }
}
