//! Error replies: a stable code, and a message that names the remedy.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::openapi::{Content, OpenApi, Ref, ResponseBuilder};
use utoipa::{PartialSchema, ToSchema};

use crate::delivery::body::BadRecord;
use crate::delivery::body::shape::RefusedReceipt;
use crate::engine::{NotStored, NotWritten};
use crate::hub::Stopping;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ErrorCode)]
pub enum Code {
    BadRequest,
    Unauthorized,
    BrowserRefused,
    TopicNotAllowed,
    NotFound,
    MethodNotAllowed,
    BodyTimeout,
    Refused,
    NoDeadLetterTopic,
    NoSuchRoute,
    NotSubscribed,
    NotOwned,
    NotHeld,
    OutOfRange,
    BodyTooLarge,
    OutputRefused,
    Stopping,
    CommitFailed,
    DeadLetterFailed,
    BrokerUnavailable,
    RegistryUnavailable,
    QueueFull,
    Overloaded,
}

impl Code {
    fn status(self) -> StatusCode {
        match self {
            Self::BadRequest => StatusCode::BAD_REQUEST,
            Self::Unauthorized => StatusCode::UNAUTHORIZED,
            Self::BrowserRefused | Self::TopicNotAllowed => StatusCode::FORBIDDEN,
            Self::NotFound => StatusCode::NOT_FOUND,
            Self::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            Self::BodyTimeout => StatusCode::REQUEST_TIMEOUT,
            Self::Refused
            | Self::NoDeadLetterTopic
            | Self::NoSuchRoute
            | Self::NotSubscribed
            | Self::NotOwned
            | Self::NotHeld
            | Self::OutOfRange => StatusCode::CONFLICT,
            Self::BodyTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::OutputRefused => StatusCode::UNPROCESSABLE_ENTITY,
            Self::Stopping
            | Self::CommitFailed
            | Self::DeadLetterFailed
            | Self::BrokerUnavailable
            | Self::RegistryUnavailable
            | Self::QueueFull
            | Self::Overloaded => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = ErrorReply)]
pub struct ApiError {
    #[schema(inline)]
    error: Detail,
    /// The receipts that were not taken, where the request carried acks.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    refused: Option<Vec<RefusedReceipt>>,
}

#[derive(Serialize, ToSchema)]
struct Detail {
    #[schema(inline)]
    code: Code,
    message: String,
}

impl ApiError {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self {
            error: Detail {
                code,
                message: message.into(),
            },
            refused: None,
        }
    }

    pub fn with_refused(self, refused: Option<Vec<RefusedReceipt>>) -> Self {
        Self { refused, ..self }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let challenge = (self.error.code == Code::Unauthorized)
            .then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (self.error.code.status(), challenge, Json(self)).into_response()
    }
}

impl From<Stopping> for ApiError {
    fn from(_: Stopping) -> Self {
        Self::new(
            Code::Stopping,
            "the sidecar is stopping; answer what you hold, and receive again once it is back",
        )
    }
}

impl From<NotStored> for ApiError {
    fn from(cause: NotStored) -> Self {
        match cause {
            NotStored::OwnershipEnded => Self::new(
                Code::Refused,
                "the partition moved before the commit; its records may come again",
            ),
            NotStored::DeadLetterFailed(cause) => Self::new(
                Code::DeadLetterFailed,
                format!("{cause}; or skip it all the same with --discard (`\"discard\": true`)"),
            ),
            NotStored::CommitFailed(cause) => Self::new(
                Code::CommitFailed,
                format!(
                    "the call was taken but is not committed yet ({cause}); the commit is retried, and so may the call be"
                ),
            ),
        }
    }
}

impl From<BadRecord> for ApiError {
    fn from(bad: BadRecord) -> Self {
        match bad {
            BadRecord::Invalid(cause) => Self::new(Code::BadRequest, cause),
            BadRecord::TopicNotAllowed(cause) => Self::new(Code::TopicNotAllowed, cause),
            BadRecord::RegistryDown(cause) => Self::new(Code::RegistryUnavailable, cause),
        }
    }
}

impl From<NotWritten> for ApiError {
    fn from(why: NotWritten) -> Self {
        let (code, cause) = match &why {
            NotWritten::Refused(cause) => (Code::OutputRefused, &**cause),
            NotWritten::Failed(cause) => (Code::BrokerUnavailable, &**cause),
            NotWritten::OutOfOrder => (Code::Refused, "an earlier record of a lane went back"),
            NotWritten::OwnershipEnded => (
                Code::Refused,
                "a partition moved before the outputs were written",
            ),
            NotWritten::Unknown => {
                let cause = "it is not known whether the outputs will be written; their records come again only if they are not";
                return Self::new(Code::CommitFailed, cause);
            }
        };
        Self::new(code, format!("{cause}; the ack's records come again"))
    }
}

/// Adds the errors that the guards and the body's limits can give to every operation.
pub fn document(openapi: &mut OpenApi) {
    let components = openapi.components.get_or_insert_default();
    components
        .schemas
        .insert(ApiError::name().into(), ApiError::schema());
    let of_any_call = [
        ("401", "The token is missing or wrong."),
        (
            "403",
            "A browser's request, or a topic that is not allowed.",
        ),
    ];
    let of_a_body = [
        ("400", "The body is not as described. Nothing has changed."),
        ("408", "The body did not arrive within 30 s."),
        ("413", "The body is larger than 8 MiB."),
        ("503", "Too much is under way. Nothing has changed."),
    ];
    for path in openapi.paths.paths.values_mut() {
        for operation in [&mut path.get, &mut path.post].into_iter().flatten() {
            let of_its_body = of_a_body
                .iter()
                .filter(|_| operation.request_body.is_some());
            for (status, description) in of_any_call.iter().chain(of_its_body) {
                let content = Content::new(Some(Ref::from_schema_name(ApiError::name())));
                let response = ResponseBuilder::new()
                    .description(*description)
                    .content("application/json", content);
                let responses = &mut operation.responses.responses;
                responses.entry((*status).into()).or_insert(response.into());
            }
        }
    }
}
