//! The app API: its routes, its guards, and the OpenAPI document made from them.

mod body;
mod control;
mod error;
mod produce;
mod records;
mod shapes;
mod status;

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderMap, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use secrecy::ExposeSecret;
use subtle::ConstantTimeEq;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{InfoBuilder, OpenApi, OpenApiBuilder, RefOr, Required};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use self::error::{ApiError, Code};
pub(crate) use self::status::Status;
use crate::config::Config;
use crate::hub::Hub;
use crate::kafka::{Member, Operator, Producer};
use crate::lender::Lender;
use crate::metrics::Metrics;
use crate::secret::TokenFile;

/// Long, since an app leaves its connection idle for as long as it works on a batch.
pub(crate) const IDLE_TIMEOUT: Duration = Duration::from_secs(3600);
/// How long a call waits for its commit.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Api {
    pub config: Arc<Config>,
    pub hub: Arc<Hub>,
    pub metrics: Arc<Metrics>,
    pub lender: Arc<Lender>,
    pub member: Member,
    pub operator: Operator,
    pub producer: Producer,
}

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
    let token = api
        .config
        .api
        .token_file
        .as_deref()
        .map(TokenFile::open)
        .transpose()?;
    let gate = Arc::new(Gate {
        token,
        metrics: api.metrics.clone(),
    });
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
        .layer(middleware::from_fn_with_state(gate, guard_and_count))
        .with_state(Arc::new(api)))
}

struct Gate {
    token: Option<TokenFile>,
    metrics: Arc<Metrics>,
}

async fn guard_and_count(State(gate): State<Arc<Gate>>, request: Request, next: Next) -> Response {
    let began = Instant::now();
    let route = request.extensions().get::<MatchedPath>().cloned();
    let response = match gate.admit(request.headers()) {
        Ok(()) => next.run(request).await,
        Err(error) => error.into_response(),
    };
    // Never the request's own path, which would make a series of each.
    let route = route.as_ref().map_or("other", MatchedPath::as_str);
    let metrics = &gate.metrics;
    metrics
        .http_requests_total
        .with_label_values(&[route, response.status().as_str()])
        .inc();
    metrics
        .http_request_duration_seconds
        .with_label_values(&[route])
        .observe(began.elapsed().as_secs_f64());
    response
}

impl Gate {
    fn admit(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        // A web page can reach loopback, and browsers send this with every POST.
        if headers.contains_key(header::ORIGIN) {
            return Err(ApiError::new(
                Code::BrowserRefused,
                "browsers may not call this API; send no Origin header",
            ));
        }
        let Some(token) = &self.token else {
            return Ok(());
        };
        let given = headers
            .get(header::AUTHORIZATION)
            .and_then(|value| value.as_bytes().split_at_checked(7));
        let is_right = given.is_some_and(|(scheme, given)| {
            scheme.eq_ignore_ascii_case(b"Bearer ")
                // HTTP drops the spaces round a header's value, so a token's could never be sent.
                && given
                    .ct_eq(token.current().expose_secret().trim().as_bytes())
                    .into()
        });
        let remedy = "send the token in api.token_file as `Authorization: Bearer TOKEN`";
        is_right
            .then_some(())
            .ok_or_else(|| ApiError::new(Code::Unauthorized, remedy))
    }
}
