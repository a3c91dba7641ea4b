//! `pillion check`.

use super::print;
use crate::config::Source;
use crate::kafka;

pub fn run(source: &Source, connect: bool) -> anyhow::Result<()> {
    let config = source.read(kafka::check_property)?;
    print(&source.describe())?;
    print(&format!(
        "\n# The config is valid. This member is {:?}.\n",
        config.member.instance_id
    ))?;
    anyhow::ensure!(!connect, "--connect is not available in this build");
    Ok(())
}
