//! The real binary on the embedded broker, as an app and an operator use it.

mod wire;

mod admin;
mod answers;
mod bodies;
mod cli;
mod config;
mod controls;
mod formats;
mod generated;
mod produce;
mod push;
mod receive;
mod schemas;
mod trust;
