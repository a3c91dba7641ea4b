//! Keys that are stuck, hot or waiting: they hold up no other key, and a restart repeats nothing.

pub mod app;

mod failures;
mod inheritance;
mod pushes;
mod rollouts;
mod stuck;
mod waiting;
