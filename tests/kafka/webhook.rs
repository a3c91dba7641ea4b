//! An app that takes pushes.

use std::net::TcpListener;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use axum::http::StatusCode;
use axum::http::header::RETRY_AFTER;
use axum::response::IntoResponse;
use axum::{Json, Router, routing::post};
use rig::{Batch, Port};
use tokio::sync::oneshot;

pub enum Answer {
    Ok,
    /// 429, with `Retry-After` in seconds.
    Busy(u64),
    Status(u16),
    Body(serde_json::Value),
    Never,
}

/// Dropping it is a crash: every connection closes, with its request unanswered.
pub struct Webhook {
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Webhook {
    pub fn url(port: &Port) -> String {
        format!("http://{}/records", port.address())
    }

    pub fn start(port: &Port, app: impl Fn(Batch) -> Answer + Send + Sync + 'static) -> Self {
        let app = Arc::new(app);
        let handler = async move |Json(batch): Json<Batch>| match app(batch) {
            Answer::Ok => StatusCode::OK.into_response(),
            Answer::Busy(seconds) => (
                StatusCode::TOO_MANY_REQUESTS,
                [(RETRY_AFTER, seconds.to_string())],
            )
                .into_response(),
            Answer::Status(code) => StatusCode::from_u16(code).unwrap().into_response(),
            Answer::Body(body) => Json(body).into_response(),
            Answer::Never => std::future::pending().await,
        };
        let router = Router::new().route("/records", post(handler));
        let listener = TcpListener::bind(port.address()).unwrap();
        listener.set_nonblocking(true).unwrap();

        let (crash, crashed) = oneshot::channel();
        let thread = thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build();
            runtime.unwrap().block_on(async {
                let listener = tokio::net::TcpListener::from_std(listener).unwrap();
                tokio::spawn(axum::serve(listener, router).into_future());
                let _ = crashed.await;
            });
        });
        Self {
            running: Some((crash, thread)),
        }
    }
}

impl Drop for Webhook {
    fn drop(&mut self) {
        if let Some((crash, thread)) = self.running.take() {
            drop(crash);
            let _ = thread.join();
        }
    }
}
