//! Pillion.
pub mod engine;
pub mod record;
