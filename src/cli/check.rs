//! `pillion check`.

use anyhow::ensure;

use super::{print, printable};
use crate::config::Source;
use crate::kafka::{self, Verdict};

pub fn run(source: &Source, connect: bool) -> anyhow::Result<()> {
    let config = source.read(kafka::check_property)?;
    print(&source.describe())?;
    print(&format!(
        "\n# The config is valid. This member is {:?}.\n",
        config.member.instance_id
    ))?;
    if !connect {
        return Ok(());
    }

    print("\n")?;
    let findings = kafka::inspect(config)?;
    for finding in &findings {
        let label = match finding.verdict {
            Verdict::Ok => "ok",
            Verdict::Warning => "WARNING",
            Verdict::Failure => "FAILED",
        };
        let line = printable(&format!("{}: {}", finding.subject, finding.text));
        print(&format!("{label:<8}{line}\n"))?;
    }
    ensure!(
        findings.iter().all(|it| it.verdict != Verdict::Failure),
        "the check failed; see the lines marked FAILED"
    );
    Ok(())
}
