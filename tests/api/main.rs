//! The real binary on the embedded broker, as an app and an operator use it.

mod app;
mod wire;

mod admin;
mod answers;
mod bodies;
mod cli;
mod config;
mod controls;
mod filters;
mod formats;
mod generated;
mod produce;
mod push;
mod push_formats;
mod receive;
mod routes;
mod schemas;
mod trust;
