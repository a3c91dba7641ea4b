//! Pillion, a Kafka consumer sidecar. This library exists for the `pillion` binary and its tests;
//! the interfaces that stay stable are the command line, the config and the HTTP API.
//!
//! Imports point one way, and modules of one layer do not import each other:
//!
//! ```text
//! cli > sidecar > admin, api, errands, pod, push > kafka, lender, server
//!     > codec, hub, metrics > config > group > engine
//!     > record, secret, subscription, throttle
//! ```

mod admin;
pub mod api;
pub mod cli;
pub mod codec;
pub mod config;
pub mod engine;
mod errands;
pub mod group;
mod hub;
mod kafka;
mod lender;
pub mod metrics;
mod pod;
mod push;
pub mod record;
mod secret;
mod server;
mod sidecar;
pub mod subscription;
mod throttle;
