//! Request bodies: JSON whatever the `Content-Type` says.

use std::convert::Infallible;
use std::fmt;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use bytes::Bytes;
use serde::de::{self, DeserializeOwned, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use utoipa::openapi::schema::{ObjectBuilder, SchemaType, Type};

use super::error::{ApiError, Code};
use crate::delivery::trace::TraceContext;
use crate::engine::Receipt;

/// A parser's message quotes what it could not read, which may be most of the body.
const MESSAGE_BYTES_MAX: usize = 512;

pub struct Body<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        parse(&whole(request).await).map(Self)
    }
}

/// The trace that a call is part of.
pub struct Caller(pub TraceContext);

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Infallible;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self(TraceContext::of_request(&request.headers)))
    }
}

/// A layer has read it already.
pub async fn whole(request: Request) -> Bytes {
    (axum::body::to_bytes(request.into_body(), usize::MAX).await).unwrap_or_default()
}

pub fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, ApiError> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let body = match body.trim_ascii() {
        [] => b"{}",
        [b'{', ..] => body,
        // serde would fill a struct from an array, by position.
        _ => {
            return Err(bad_request(
                "the body must be a JSON object in UTF-8, or empty",
            ));
        }
    };
    serde_json::from_slice(body).map_err(|error| {
        // Tracking the path is slow, so it is done only to explain a failure.
        let explained = serde_path_to_error::deserialize::<_, T>(
            &mut serde_json::Deserializer::from_slice(body),
        );
        let mut message = explained
            .err()
            .map_or_else(|| error.to_string(), |error| error.to_string());
        message.truncate(message.floor_char_boundary(MESSAGE_BYTES_MAX));
        bad_request(message)
    })
}

pub fn bad_request(message: impl Into<String>) -> ApiError {
    ApiError::new(Code::BadRequest, message)
}

/// Receipts, parsed without a copy of their text.
pub struct Receipts(pub Vec<Receipt>);

impl Receipts {
    pub fn required() -> utoipa::openapi::Array {
        let receipt = ObjectBuilder::new()
            .schema_type(Type::String)
            .pattern(Some(Receipt::PATTERN));
        utoipa::openapi::Array::new(receipt)
    }

    pub fn optional() -> utoipa::openapi::Array {
        let mut schema = Self::required();
        schema.schema_type = SchemaType::from_iter([Type::Array, Type::Null]);
        schema
    }
}

impl<'de> Deserialize<'de> for Receipts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Receipts {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of receipts, even for one")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(One(receipt)) = list.next_element()? {
            self.0.push(receipt);
        }
        Ok(self)
    }
}

struct One(Receipt);

impl<'de> Deserialize<'de> for One {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(ReceiptText)
    }
}

struct ReceiptText;

impl Visitor<'_> for ReceiptText {
    type Value = One;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a receipt; an empty batch has none")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<One, E> {
        text.parse().map(One).map_err(E::custom)
    }
}
