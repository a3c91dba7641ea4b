//! What every call passes through before its handler.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::{MatchedPath, Request, State};
use axum::http::header;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;
use secrecy::ExposeSecret;
use subtle::ConstantTimeEq;
use tower_http::validate_request::{ValidateRequest, ValidateRequestHeaderLayer};

use super::body::bad_request;
use super::error::{ApiError, Code};
use crate::delivery::{BODY_BYTES_MAX, Budget, Unread};
use crate::metrics::Metrics;
use crate::plumbing::secret::SecretFile;

const ARRIVAL_TIMEOUT: Duration = Duration::from_secs(30);

pub async fn count(State(metrics): State<Arc<Metrics>>, request: Request, next: Next) -> Response {
    let began = Instant::now();
    let route = request.extensions().get::<MatchedPath>().cloned();
    let response = next.run(request).await;
    // Never the request's own path, which would make a series of each.
    let route = route.as_ref().map_or("other", MatchedPath::as_str);
    (metrics
        .http_requests_total
        .with_label_values(&[route, response.status().as_str()]))
    .inc();
    (metrics
        .http_request_duration_seconds
        .with_label_values(&[route]))
    .observe(began.elapsed().as_secs_f64());
    response
}

/// A web page can reach loopback, and browsers send `Origin` with every POST.
pub fn refuse_browsers() -> ValidateRequestHeaderLayer<impl Guard> {
    let remedy = "browsers may not call this API; send no Origin header";
    guard(Code::BrowserRefused, remedy, |request| {
        !request.headers().contains_key(header::ORIGIN)
    })
}

pub fn require_token(token: Option<Arc<SecretFile>>) -> ValidateRequestHeaderLayer<impl Guard> {
    let remedy = "send the token in api.token_file as `Authorization: Bearer TOKEN`";
    guard(Code::Unauthorized, remedy, move |request| {
        token.as_ref().is_none_or(|token| {
            let given = request.headers().get(header::AUTHORIZATION);
            let given = given.and_then(|value| value.as_bytes().split_at_checked(7));
            // HTTP drops the spaces round a header's value, so a token's could never be sent.
            given.is_some_and(|(scheme, given)| {
                scheme.eq_ignore_ascii_case(b"Bearer ")
                    && given
                        .ct_eq(token.current().expose_secret().trim().as_bytes())
                        .into()
            })
        })
    })
}

pub trait Guard: ValidateRequest<Body, ResponseBody = Body> + Clone {}
impl<T: ValidateRequest<Body, ResponseBody = Body> + Clone> Guard for T {}

fn guard(
    code: Code,
    remedy: &'static str,
    admits: impl Fn(&Request) -> bool + Clone,
) -> ValidateRequestHeaderLayer<impl Guard> {
    ValidateRequestHeaderLayer::custom(move |request: &mut Request| match admits(request) {
        true => Ok(()),
        false => Err(ApiError::new(code, remedy).into_response()),
    })
}

/// Reads the whole body, within its limits of size and time and within the budget.
pub async fn read_body(
    State(budget): State<Arc<Budget>>,
    request: Request,
    next: Next,
) -> Response {
    let (head, mut body) = request.into_parts();
    let read = tokio::time::timeout(ARRIVAL_TIMEOUT, budget.read(&mut body, BODY_BYTES_MAX)).await;
    let too_slow = "the body did not arrive within 30 s; check its Content-Length";
    match read {
        Ok(Ok(whole)) => next.run(Request::from_parts(head, whole.into())).await,
        Ok(Err(error)) => {
            // Most clients write the whole body before they read, and would see a reset instead of
            // the reply if the connection closed now. So the rest is thrown away as it comes.
            let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
            tokio::spawn(tokio::time::timeout(ARRIVAL_TIMEOUT, discard));
            ApiError::from(error).into_response()
        }
        Err(_) => ApiError::new(Code::BodyTimeout, too_slow).into_response(),
    }
}

impl From<Unread> for ApiError {
    fn from(unread: Unread) -> Self {
        match unread {
            Unread::Overloaded => Self::new(
                Code::Overloaded,
                "too many large requests and unread replies at once; nothing has changed, so try again shortly",
            ),
            Unread::TooLarge => Self::new(
                Code::BodyTooLarge,
                "the body is larger than 8 MiB; split it over several calls",
            ),
            Unread::CutShort => bad_request("the body was cut short; send it again"),
        }
    }
}
