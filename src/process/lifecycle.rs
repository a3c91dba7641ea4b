//! The lifecycle, top to bottom: bind, join, serve, drain, commit, stay or leave.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use hyper_util::server::graceful::GracefulShutdown;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::logs::Logger;
use super::pod;
use super::probes::{self, Admin};
use super::server::{Limits, Listener};
use crate::api::{self, Api};
use crate::config::{Config, Listen};
use crate::delivery::{Lender, Push, errands};
use crate::engine::RouteId;
use crate::group::Stop;
use crate::hub::Hub;
use crate::kafka::{self, DeadLetters, Member, Operator, Producer, Security, Snapshots};
use crate::metrics::{self, Metrics};

/// From the end of the drain to giving up on the broker. The promise to users is 8 s.
const COMMIT_AND_LEAVE: Duration = Duration::from_secs(7);
/// For replies that are already written to reach the app.
const LAST_REPLIES: Duration = Duration::from_millis(200);

/// Runs until a signal. `on_listening` gets the addresses of the app API and the admin listener.
pub async fn run(
    config: Config,
    logger: &Logger,
    on_listening: impl FnOnce(&Listen, &Listen),
) -> anyhow::Result<()> {
    let mut signals = Signals {
        terminate: signal(SignalKind::terminate())?,
        interrupt: signal(SignalKind::interrupt())?,
    };
    let config = Arc::new(config);
    let metrics = Arc::new(Metrics::at_zero());
    let lender = Arc::new(Lender::new(config.clone(), metrics.clone())?);
    let hub = lender.hub.clone();
    let security = Security::start(config.clone())?;
    for weakness in security.weaknesses() {
        tracing::warn!("{weakness}");
    }

    // Bind before joining: a second copy started by mistake must fail before it fences the first.
    let (api_listener, api_address) = Listener::bind("api", &config.api.listen)?;
    let (admin_listener, admin_address) = Listener::bind("admin", &config.admin.listen)?;
    kafka::spawn_feeds(&config, hub.clone(), metrics.clone(), security.clone())?;
    let member = Member::spawn(
        config.clone(),
        hub.clone(),
        metrics.clone(),
        security.clone(),
    )?;

    let letters = DeadLetters::new(config.clone(), metrics.clone(), security.clone());
    let snapshots = Snapshots::new(config.clone(), metrics.clone(), security.clone());
    let producer = Arc::new(Producer::new(security.clone()));
    errands::spawn(&hub, producer.clone(), letters, snapshots, lender.clone());
    let limits = Limits::share_out_files(&config)?;
    for (route, &most) in (0..).map(RouteId).zip(&limits.pushes) {
        Push::spawn(&lender, route, most)?;
    }
    let admin = probes::router(Admin {
        hub: hub.clone(),
        registry: metrics::registry(
            config.clone(),
            hub.clone(),
            metrics.clone(),
            logger.dropped_lines(),
        )?,
    });
    let api = api::router(Api {
        producer,
        operator: Operator {
            hub: hub.clone(),
            security,
        },
        config: config.clone(),
        hub: hub.clone(),
        member: member.clone(),
        metrics,
        lender: lender.clone(),
    })?;
    on_listening(&api_address, &admin_address);

    // Serving goes on through the stop, which needs the app's last answers.
    let connections = GracefulShutdown::new();
    let lifetime = async {
        signals.next().await;
        stop(&config, &hub, &member, &mut signals).await
    };
    let committed = tokio::select! {
        committed = lifetime => committed,
        () = api_listener.serve(api, api::IDLE_TIMEOUT, limits.api, &connections) => unreachable!("serves for ever"),
        () = admin_listener.serve(admin, probes::IDLE_TIMEOUT, limits.admin, &connections) => unreachable!("serves for ever"),
        () = hub.keep_time() => unreachable!("runs for ever"),
    };
    let _ = tokio::time::timeout(LAST_REPLIES, connections.shutdown()).await;
    lender.spans.finish();
    ensure!(
        committed,
        "the final commit failed, so some acked records will be delivered again"
    );
    tracing::info!("stopped");
    Ok(())
}

/// Drains, commits, and stays or leaves. True if everything settled was committed.
async fn stop(config: &Config, hub: &Hub, member: &Member, signals: &mut Signals) -> bool {
    let mut drain_until = Instant::now() + config.member.drain_timeout;
    tracing::info!(drain_timeout = ?config.member.drain_timeout, "stopping once open leases are answered; a second signal ends that wait");
    hub.stop();
    if member.cancel_first_join() {
        return true;
    }
    let leave = pod::should_leave(&config.member).await;

    loop {
        let deadline = drain_until + COMMIT_AND_LEAVE;
        let stop = Stop {
            leave,
            drain_until,
            deadline,
        };
        tokio::select! {
            () = member.stop(stop) => break,
            () = tokio::time::sleep_until(deadline.into()) => break,
            () = signals.next() => {
                tracing::info!("signalled again: not waiting for open leases");
                drain_until = drain_until.min(Instant::now());
            }
        }
    }
    !member.has_last_commit_failed() && hub.with(|engine, _| engine.is_committed(&engine.owned()))
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
