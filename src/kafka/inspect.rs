//! `pillion check --connect`: what the brokers make of the config. It only asks questions, so it
//! is safe beside a running group.

mod brokers;
mod group;
mod topics;

use std::sync::Arc;
use std::time::Duration;

use super::client::Visitor;
use super::produce::Transactions;
use super::security::Security;
use crate::config::Config;
use crate::metrics::Metrics;

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Ok,
    /// The sidecar would consume, but something else may fail later.
    Warning,
    Failure,
}

pub struct Finding {
    pub verdict: Verdict,
    /// Such as `topic orders`.
    pub subject: String,
    pub text: String,
}

struct Inspection<'a> {
    config: &'a Config,
    security: &'a Security,
    /// It has the group's name, to read commits, and never subscribes.
    client: Arc<Visitor>,
    findings: Vec<Finding>,
}

pub fn inspect(config: Config) -> anyhow::Result<Vec<Finding>> {
    let config = Arc::new(config);
    let security = Security::start(config.clone())?;
    let mut settings = security.visitor_settings();
    settings
        .set("group.id", &config.kafka.group)
        .set("enable.auto.commit", "false");
    let mut inspection = Inspection {
        config: &config,
        security: &security,
        client: security.visitor(&settings).map_err(anyhow::Error::msg)?,
        findings: Vec::new(),
    };
    for weakness in security.weaknesses() {
        inspection.note(Verdict::Warning, "security", weakness);
    }
    if let Some(metadata) = inspection.brokers() {
        let partitions = inspection.topics(&metadata);
        inspection.group(&partitions);
        if config.commit.transactional {
            inspection.transactions(config.clone(), security.clone());
        }
    }
    // Closing would wait for brokers that may not answer.
    std::mem::forget(inspection.client);
    Ok(inspection.findings)
}

impl Inspection<'_> {
    /// Under an id beside the pod's own, which it would fence.
    fn transactions(&mut self, config: Arc<Config>, security: Arc<Security>) {
        let id = Transactions::id_of(&config);
        let mut trial = Transactions::new(
            format!("{id}/check"),
            config,
            Metrics::at_zero().into(),
            security,
        );
        let (verdict, text) = match trial.prepare() {
            Ok(()) => (Verdict::Ok, "can be used".into()),
            Err(cause) => (Verdict::Failure, cause),
        };
        self.note(verdict, &format!("transactional id {id}"), text);
        std::mem::forget(trial);
    }

    fn note(&mut self, verdict: Verdict, subject: &str, text: impl ToString) {
        self.findings.push(Finding {
            verdict,
            subject: subject.to_owned(),
            text: text.to_string(),
        });
    }
}
