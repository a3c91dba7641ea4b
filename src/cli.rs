//! The command line, and the exit code.

mod check;
mod control;
mod demo;
mod status;

use std::io::Write;
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Parser, Subcommand};

use crate::config::{Config, Listen, Mistakes, Source};
use crate::kafka;
use crate::process::{self, logs::Logger};

/// A Kafka consumer sidecar: lends records to an app over HTTP, and commits what it acks.
#[derive(Parser)]
#[command(name = "pillion", version)]
struct Arguments {
    /// A TOML or YAML file. Variables such as PILLION__KAFKA__BROKERS override it.
    #[arg(
        long,
        short,
        global = true,
        value_name = "FILE",
        env = "PILLION_CONFIG",
        value_parser = OsStringValueParser::new().map(PathBuf::from)
    )]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the sidecar.
    Run,
    /// Run it on an embedded broker with sample orders flowing, all on loopback.
    Demo,
    /// Print the settings in force, with secrets hidden.
    Check {
        /// Also try the brokers, credentials and topics, and show the group, without joining it.
        #[arg(long)]
        connect: bool,
    },
    /// Show a running sidecar's state and partitions.
    Status {
        /// Show it again every second.
        #[arg(long)]
        watch: bool,
    },
    #[command(flatten)]
    Control(control::Call),
}

pub fn main() -> ! {
    let code = execute(Arguments::parse()).map_or_else(report, |()| 0);
    let _ = std::io::stdout().flush();
    kafka::exit_at_once(code)
}

/// Prints the error, and gives its exit code.
fn report(error: anyhow::Error) -> u8 {
    let _ = writeln!(std::io::stderr(), "pillion: {error:#}");
    if error.is::<Mistakes>() || error.is::<control::BadUsage>() {
        2
    } else {
        1
    }
}

fn execute(arguments: Arguments) -> anyhow::Result<()> {
    // A template may leave the variable behind, empty.
    let file = arguments.config.filter(|path| !path.as_os_str().is_empty());
    let source = Source::gather(file.as_deref())?;
    match arguments.command {
        Command::Run => serve(source.read(kafka::check_property)?, |_, _| ()),
        Command::Demo => demo::run(source),
        Command::Check { connect } => check::run(&source, connect),
        Command::Status { watch } => {
            status::run(&control::Client::new(&source.read_api()?)?, watch)
        }
        Command::Control(call) => call.run(&control::Client::new(&source.read_api()?)?),
    }
}

/// Returns only if it cannot begin.
fn serve(config: Config, on_listening: impl FnOnce(&Listen, &Listen)) -> anyhow::Result<()> {
    let logger = Logger::start(&config.log);
    // One thread: a pod with no CPU limit sees every core of its node.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let result = runtime.block_on(process::run(config, &logger, on_listening));
    if let Err(error) = &result {
        tracing::error!("{error:#}");
    }
    logger.finish();
    // Dropping tasks would close Kafka clients, which waits for brokers that may be down.
    kafka::exit_at_once(result.is_err().into())
}

/// Prints to standard output, which a pipe into `head` may have closed.
fn print(text: &str) -> std::io::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => std::process::exit(0),
        result => result,
    }
}

/// An app's or a broker's text, with nothing in it that a terminal would act on.
fn printable(text: &str) -> String {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars()
        .map(|c| {
            if is_unsafe(c) {
                c.escape_default().to_string()
            } else {
                c.into()
            }
        })
        .collect()
}
