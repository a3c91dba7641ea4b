//! Getting records to the app and its answers back, as plain calls. The API and push both use them.

mod answer;
pub mod body;
mod budget;
pub mod errands;
mod lender;
pub mod produce;
mod push;
mod routes;
mod sieve;
mod spans;
pub mod trace;

pub use self::answer::{AckError, COMMIT_TIMEOUT, SkipFailure, reason_from};
pub use self::budget::{BODY_BYTES_MAX, Budget, Unread};
pub use self::lender::{DEFAULT_MAX_BYTES, Encoded, Lender};
pub use self::push::Push;
pub use self::spans::Spans;
