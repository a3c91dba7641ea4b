//! The admin listener: probes and metrics. It changes nothing and shows no record.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use prometheus::{Registry, TextEncoder};

use crate::group;
use crate::hub::Hub;

/// Longer than the usual scrape interval, so that Prometheus keeps its connection.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
/// Far longer than anything that the member or the reader waits for.
const STALLED_AFTER: Duration = Duration::from_secs(60);
const NOT_HERE: &str = "this is /livez, /readyz and /metrics; the app API is on api.listen\n";

pub struct Admin {
    pub hub: Arc<Hub>,
    pub registry: Registry,
}

pub fn router(admin: Admin) -> Router {
    Router::new()
        .route("/livez", get(livez))
        .route("/readyz", get(readyz))
        .route("/metrics", get(metrics))
        .fallback((StatusCode::NOT_FOUND, NOT_HERE))
        .with_state(Arc::new(admin))
}

async fn livez(State(admin): State<Arc<Admin>>) -> (StatusCode, &'static str) {
    let beats = admin.hub.health().beats;
    match beats.iter().all(|at| at.elapsed() < STALLED_AFTER) {
        true => (StatusCode::OK, "ok\n"),
        false => (
            StatusCode::SERVICE_UNAVAILABLE,
            "a Kafka thread has stalled\n",
        ),
    }
}

async fn readyz(State(admin): State<Arc<Admin>>) -> (StatusCode, String) {
    let health = admin.hub.health();
    let state = health.state.name();
    match (health.state, health.reason) {
        (group::State::Running, _) => (StatusCode::OK, "ok\n".into()),
        (_, Some(reason)) => (
            StatusCode::SERVICE_UNAVAILABLE,
            format!("{state}: {reason}\n"),
        ),
        (_, None) => (StatusCode::SERVICE_UNAVAILABLE, format!("{state}\n")),
    }
}

async fn metrics(State(admin): State<Arc<Admin>>) -> impl IntoResponse {
    let format = [(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)];
    let text = TextEncoder::new().encode_to_string(&admin.registry.gather());
    (format, text.expect("gathered families are valid"))
}
