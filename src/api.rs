//! The app API: its routes, its layers, and the OpenAPI document made from them.

mod body;
mod control;
mod error;
mod layers;
mod produce;
mod records;
mod shapes;
mod status;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::header;
use axum::middleware::from_fn_with_state;
use axum::routing::get;
use tokio::sync::Notify;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{InfoBuilder, OpenApi, OpenApiBuilder, RefOr, Required};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use self::error::{ApiError, Code};
pub(crate) use self::status::Status;
use crate::config::Config;
use crate::delivery::Lender;
use crate::hub::Hub;
use crate::kafka::{Member, Operator, Producer};
use crate::metrics::Metrics;
use crate::plumbing::secret::SecretFile;

/// Long, since an app leaves its connection idle for as long as it works on a batch.
pub(crate) const IDLE_TIMEOUT: Duration = Duration::from_secs(3600);

pub(crate) struct Api {
    pub config: Arc<Config>,
    pub hub: Arc<Hub>,
    pub metrics: Arc<Metrics>,
    pub lender: Arc<Lender>,
    pub member: Member,
    pub operator: Operator,
    pub producer: Arc<Producer>,
}

/// With each request. Its connection closes when this is notified.
#[derive(Clone, Default)]
pub(crate) struct HangUp(pub Arc<Notify>);

type Shared = State<Arc<Api>>;

fn routes() -> OpenApiRouter<Arc<Api>> {
    let info = InfoBuilder::new()
        .title("Pillion")
        .version(env!("CARGO_PKG_VERSION"))
        .description(Some(
            "The app API of Pillion, a Kafka consumer sidecar. An empty body means `{}`.",
        ));
    OpenApiRouter::with_openapi(OpenApiBuilder::new().info(info).build())
        .routes(routes!(records::receive))
        .routes(routes!(records::ack))
        .routes(routes!(records::nack))
        .routes(routes!(records::reject))
        .routes(routes!(records::extend))
        .routes(routes!(produce::produce))
        .routes(routes!(status::status))
        .routes(routes!(control::pause))
        .routes(routes!(control::resume))
        .routes(routes!(control::seek))
        .routes(routes!(control::skip))
        .routes(routes!(control::leave))
}

/// The text of `GET /openapi.json`.
pub fn openapi() -> String {
    let mut document = routes().into_openapi();
    error::document(&mut document);
    allow_empty_bodies(&mut document);
    let token = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document
        .components
        .get_or_insert_default()
        .add_security_scheme("token", token);
    // Either: the token is needed only where `api.token_file` is set.
    document.security = Some(vec![
        SecurityRequirement::default(),
        SecurityRequirement::new("token", [""; 0]),
    ]);
    document.to_pretty_json().expect("plain data") + "\n"
}

/// These calls have no required field, and an empty body means `{}`.
fn allow_empty_bodies(document: &mut OpenApi) {
    for path in ["/v1/receive", "/v1/pause", "/v1/resume", "/v1/leave"] {
        let call = document.paths.paths.get_mut(path);
        let body = call.and_then(|call| call.post.as_mut()?.request_body.as_mut());
        if let Some(RefOr::T(body)) = body {
            body.required = Some(Required::False);
        }
    }
}

pub(crate) fn router(api: Api) -> std::io::Result<Router> {
    let token = SecretFile::open_if_set(&api.config.api.token_file)?;
    let layers = (
        from_fn_with_state(api.metrics.clone(), layers::count),
        layers::refuse_browsers(),
        layers::require_token(token.map(Arc::new)),
        from_fn_with_state(api.lender.budget.clone(), layers::read_body),
    );
    let document = async || ([(header::CONTENT_TYPE, "application/json")], openapi());
    let no_route = async || {
        ApiError::new(
            Code::NotFound,
            "there is no such call; GET /openapi.json lists them, and metrics and probes are on admin.listen",
        )
    };
    let wrong_method = async || {
        ApiError::new(
            Code::MethodNotAllowed,
            "use GET for /v1/status and POST for the other calls",
        )
    };
    Ok(Router::from(routes())
        .route("/openapi.json", get(document))
        .fallback(no_route)
        .method_not_allowed_fallback(wrong_method)
        .layer(layers)
        .with_state(Arc::new(api)))
}

/// For a connection past the limit.
pub(crate) fn overloaded() -> Router {
    let remedy = "too many connections; close some, or raise the pod's limit on open files";
    Router::new().fallback(async move || ApiError::new(Code::Overloaded, remedy))
}
