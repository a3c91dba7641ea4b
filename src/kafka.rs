//! Kafka's side. Only this module names rdkafka's types, and only `ffi` in it has `unsafe`.
//!
//! `member` joins the group and commits, and `fetch` reads records. Each has its own threads and
//! clients, and they meet only in the engine. Imports point one way:
//!
//! ```text
//! member, operator, inspect > fetch, produce, embedded > lookup > security > client > ffi
//! ```

mod client;
mod embedded;
mod fetch;
mod ffi;
mod inspect;
mod lookup;
mod member;
mod operator;
mod produce;
mod security;

pub use self::client::check_property;
pub use self::embedded::EmbeddedBroker;
pub use self::fetch::spawn_feeds;
pub use self::ffi::exit_at_once;
pub use self::inspect::{Verdict, inspect};
pub use self::member::Member;
pub use self::operator::{Operator, OperatorError, Seek, SeekTarget};
pub use self::produce::{DeadLetters, Producer, SendError, Snapshots};
pub use self::security::Security;
