//! Pillion, a Kafka consumer sidecar. This library exists for the `pillion` binary and its tests;
//! the interfaces that stay stable are the command line, the config and the HTTP API.
//!
//! Imports point one way, and modules of one layer do not import each other:
//!
//! ```text
//! cli > process > api > delivery > kafka, schema > metrics > hub > config
//!     > filter, group > engine > json, plumbing, record, subscription
//! ```

pub mod api;
pub mod cli;
pub mod config;
mod delivery;
pub mod engine;
mod filter;
pub mod group;
mod hub;
mod json;
mod kafka;
pub mod metrics;
mod plumbing;
mod process;
pub mod record;
#[cfg(feature = "schema")]
pub mod schema;
pub mod subscription;
